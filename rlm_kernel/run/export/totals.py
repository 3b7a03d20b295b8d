"""Finds a row of a table that is a total of the rows above it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from ...inputs.tables import NoValue
from .columns import NUMBERS, as_number

_WORD = re.compile(r"\b((grand |sub-?)?tota+l[set]?|sum|summe|gesamt(summe|ergebnis)?)\b:?", re.IGNORECASE)


def find_total(rows: list[list[Any]]) -> int | None:
    """The position of a row that is a total of others, if there is one.

    A few small numbers add up by chance, so those count only with a word such as Total, or an empty cell.
    """
    for at, cells in enumerate(rows):
        label = next((str(cell).strip() for cell in cells if str(cell).strip()), "")
        if len(cells) > 1 and _WORD.fullmatch(label) and sum(map(_has_letters, cells)) == 1:
            return at  # Whatever its numbers are: they may be formulas, or count rows that are not here.
    for place, column in enumerate(zip_longest(*rows, fillvalue="")):
        for at, terms, total in _sums(column):
            cells, is_last = rows[at], at == len(rows) - 1
            labels = [text for text in map(str, cells) if len(text) < 40 and _WORD.search(text)]
            if place and any(map(_WORD.fullmatch, labels)):
                return at
            has_gap = any(
                not str(cell) and all(str(row[other]) for row in rows[:at])
                for other, cell in enumerate(cells if is_last else cells[:1])
            )
            if place and (labels or has_gap) and terms > 1 and abs(total) > 5:
                return at
            if is_last and terms > 2 and abs(total) > 20:
                return at
    return None


def _has_letters(cell: Any) -> bool:
    return not isinstance(cell, NoValue) and any(map(str.isalpha, str(cell)))


def _sums(column: tuple[Any, ...]) -> Iterator[tuple[int, int, float]]:
    """Each number that is the sum of all above it: its row, how many of those are not 0, and the number."""
    for mark in NUMBERS:
        total, terms = 0.0, 0
        for at, cell in enumerate(column):
            if number := float(as_number(cell, mark) or 0):
                rounding = 0 if number.is_integer() else min(0.005 * terms, abs(number) / 1000)
                if math.isclose(number, total, abs_tol=rounding):
                    yield at, terms, number
                total, terms = total + number, terms + 1
