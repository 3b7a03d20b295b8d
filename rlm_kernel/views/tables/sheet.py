"""What any table gives the views, and how its rows are searched, filtered and sorted."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from ...inputs.images.store import ImageStore
from ...records.readable import ABSENT, text
from ...trace.events import StoredQuote

PAGE = 10
COLUMNS = 40  # An opened row shows them all.
UNLISTED = "not sampled"  # The status of the rows that are not `listed`.
_SCALARS = {str, int, float, bool, type(None)}


@dataclass(frozen=True)
class Query:
    """What the user chose in one table. widgets/table.js holds it, and sends it with each request."""

    text: str = ""
    label: str | None = None  # Only rows that have this in the column `labelled`.
    labelled: int = 0
    only: str | None = None  # Only rows of this status.
    sort: int | None = None
    descending: bool = False
    page: int = 0
    opened: int | None = None
    # The row, the column and the earlier choice of each cell that the user has corrected under this query.
    # Such a row keeps its place.
    held: Sequence[Sequence[int]] = ()

    def page_among(self, count: int) -> int:
        """The page to show of so many rows: the one asked for, or the nearest that there is."""
        return max(min(self.page, (count - 1) // PAGE), 0)

    def rows_shown(self, found: Sequence[int]) -> Sequence[int]:
        first = self.page_among(len(found)) * PAGE
        return found[first : first + PAGE]


def phrase(wanted: str) -> str:
    """A pattern that finds the text with any spacing between its words, as a table shows all spacing alike."""
    words = r"\s+".join(map(re.escape, wanted.split()))
    before = r"\s" if wanted[:1].isspace() else ""
    after = r"\s" if words and wanted[-1].isspace() else ""
    return before + words + after


class Sheet(ABC):
    """A table whose rows go by position. Column 0 is the index. `version` changes whenever a cell does."""

    images: ImageStore | None = None  # Those that its cells have marks for.

    def __init__(self, columns: list[str], size: int, noun: str = "row") -> None:
        self.columns, self.size, self.noun = columns, size, noun
        self._searched: tuple[str, list[str]] | None = None
        self._selected: tuple[str, Query, Sequence[int]] | None = None

    @property
    def version(self) -> str:
        return "fixed"

    @abstractmethod
    def cell(self, row: int, column: int) -> Any: ...

    def column(self, column: int) -> Sequence[Any]:
        return [self.cell(row, column) for row in range(self.size)]

    def listed(self) -> Sequence[int]:
        """The rows that are shown and searched, unless a status asks for others."""
        return range(self.size)

    def statuses(self) -> dict[str, int]:
        """The statuses that rows can be filtered by, and how many have each."""
        return {}

    def quotes(self, row: int) -> dict[int, list[StoredQuote]]:
        """A row's quotes, by column."""
        return {}

    def status(self, row: int) -> str:
        return ""

    def note(self, row: int) -> str:
        return ""

    def choices(self) -> dict[int, list[str]]:
        """By column, the labels that a cell can be changed to."""
        return {}

    def can_change(self, row: int) -> bool:
        return False

    def chosen(self, column: int, choice: int) -> Any:
        """The value that one of a column's `choices` stands for."""
        return ABSENT

    def select(self, query: Query) -> Sequence[int]:
        """The rows that pass, in order. Turning a page or opening a row does not compute them again."""
        version, query = self.version, replace(query, page=0, opened=None)
        if (known := self._selected) is None or known[:2] != (version, query):
            known = self._selected = (version, query, self._sorted(self._filtered(query, version), query))
        return known[2]

    def _filtered(self, query: Query, version: str) -> Sequence[int]:
        rows = self.listed()
        if query.only == UNLISTED:
            if query.text or query.label is not None:
                return []  # They hold nothing that a search or a label could find.
            inside = set(rows)
            return [row for row in range(self.size) if row not in inside]
        if wanted := query.text.casefold():
            word, search = max(wanted.split(), key=len, default=""), re.compile(phrase(wanted)).search
            texts, is_word = zip(rows, self._texts(version), strict=False), word == wanted
            rows = [row for row, whole in texts if word in whole and (is_word or search(whole))]
        if query.label is not None:
            values = self.column(query.labelled)
            rows = [row for row in rows if values[row] is not ABSENT and text(values[row]) == query.label]
        if query.only:
            rows = [row for row in rows if self.status(row) == query.only]
        if query.held and len(rows) < self.size:
            rows = sorted({*rows, *(row for row, _, _ in query.held)})
        return rows

    def _texts(self, version: str) -> list[str]:
        if (known := self._searched) is None or known[0] != version:
            rows = map("\0".join, zip(*map(self._written, range(len(self.columns))), strict=True))
            known = self._searched = (version, list(map(str.casefold, rows)))
        return known[1]

    def _written(self, column: int) -> Iterable[str]:
        values, rows = self.column(column), self.listed()
        if len(rows) < self.size:
            values = [values[row] for row in rows]
        kinds = set(map(type, values))
        # Most columns need no call of a Python function for each of their cells.
        return values if kinds == {str} else map(str if kinds <= _SCALARS else text, values)

    def _sorted(self, rows: Sequence[int], query: Query) -> Sequence[int]:
        """Numbers by size, then the rest as text. Missing values come last in both directions."""
        if query.sort is None:
            return rows
        values = list(self.column(query.sort))
        for row, column, choice in reversed(query.held):
            if column == query.sort:
                values[row] = self.chosen(column, choice)
        numbers, words, missing = list[int](), list[int](), list[int]()
        for row in rows:
            value = values[row]
            if type(value) is str:
                words.append(row)
            elif isinstance(value, Real):
                (numbers if value == value else missing).append(row)
            else:
                (missing if value is None or value is ABSENT else words).append(row)
        numbers.sort(key=values.__getitem__, reverse=query.descending)
        words.sort(key=lambda row: text(values[row]).casefold(), reverse=query.descending)
        return numbers + words + missing


class PartialSheet(Sheet):
    """A table of `size` rows, of which only the given `rows` are known. It can be drawn, but not searched."""

    def __init__(self, columns: list[str], rows: Mapping[int, Sequence[Any]], size: int, noun: str = "row"):
        super().__init__(columns, size, noun)
        self._rows = rows

    def cell(self, row: int, column: int) -> Any:
        cells = self._rows.get(row, ())
        return cells[column] if column < len(cells) else ""
