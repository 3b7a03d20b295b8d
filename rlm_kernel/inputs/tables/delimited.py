"""Reads CSV and TSV. The delimiter is the one with which a line names the columns."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from ...errors import ConfigError
from ..documents import remarks
from . import grid
from .grid import Line
from .rows import Table

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\x1f"
_STRAY_QUOTE = re.compile(r'(^|\t)"(?!([^"\t]|"")*"(\t|$))')  # It starts a cell, and does not wrap it.


def read(path: Path, text: str, columns: Sequence[str], *, all_rows: bool) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), len(text) + 1))  # A cell may be a whole context.
    lines = [f"{line}\n" for line in text.rstrip("\x1a").split("\n")]
    delimiter, header = _find_header(path, lines, columns)
    start = header[0] - 1
    as_written = _row_at(lines, start, delimiter=delimiter)
    # Spaces after the delimiter are layout if the header has them too, and the columns were not named with them.
    spaced = as_written != header[1] and not set(as_written) - set(header[1]) <= set(columns)
    if len(header[1]) == 1:
        delimiter = _NO_DELIMITER
    header, *body = _split(path, lines, start, len(header[1]), delimiter=delimiter, skipinitialspace=spaced)
    _check_widths(path, header[1], [line for line in body if grid.filled(line[1])], columns, delimiter)
    if any(line.strip(f"{delimiter} \n") for line in lines[:start]):
        remark = f"its header is on line {header[0]}, and what is above is left out."
        remarks.tell(path.name, {"a title": remark})
    return Table(grid.records(path, f"{path}, line", header, body, columns, all_rows=all_rows))


def _row_at(lines: list[str], start: int, **dialect: Any) -> list[str]:
    return next(csv.reader(islice(lines, start, None), **dialect), [])


def _find_header(path: Path, lines: list[str], columns: Sequence[str]) -> tuple[str, Line]:
    tops = {
        delimiter: [
            (at + 1, _row_at(lines, at, delimiter=delimiter, skipinitialspace=True))
            for at in range(min(len(lines), grid.TITLE_LINES))
        ]
        for delimiter in _DELIMITERS + _NO_DELIMITER
    }
    headers = {each: header for each, top in tops.items() if (header := grid.find_header(top, columns))}
    if not headers:
        raise grid.no_header(path, [line for top in tops.values() for line in top], columns)

    def fit(delimiter: str) -> tuple[bool, int, int]:
        number, cells = headers[delimiter]
        return len(cells) > 1, -number, sum(len(row) == len(cells) for _, row in tops[delimiter])

    best = max(headers, key=fit)
    return best, headers[best]


def _split(path: Path, lines: list[str], start: int, width: int, **dialect: Any) -> list[Line]:
    """The rows from the header on. A quotation mark that merely starts a text would join rows into one."""
    delimiter, joined = dialect["delimiter"], None

    def are_whole_rows(some: list[str]) -> bool:
        return width > 1 and all(line.count(delimiter) == width - 1 for line in some if line.strip())

    if delimiter == "\t" and are_whole_rows(lines[start:]) and any(map(_STRAY_QUOTE.search, lines[start:])):
        remark = "its quotation marks do not wrap cells, so they are read as text."
        remarks.tell(path.name, {"plain quotes": remark})
        return list(enumerate(csv.reader(lines[start:], quoting=csv.QUOTE_NONE, **dialect), start + 1))
    rows: list[Line] = []
    reader, number = csv.reader(islice(lines, start, None), strict=True, **dialect), start + 1
    try:
        for cells in reader:
            rows.append((number, cells))
            last = start + reader.line_num
            if last > number and not joined and are_whole_rows(lines[number - 1 : last]):
                joined = f"lines {number} to {last}"
            number = last + 1
    except csv.Error:
        raise ConfigError(
            f"{path}, line {number}: its quotes do not pair up. "
            "Put quotes around a cell that starts with one, and double each one inside it."
        ) from None
    if joined:
        remark = (
            f"quotes join {joined} into one row, though each would be a whole row. Check that they should."
        )
        remarks.tell(path.name, {"joined lines": remark})
    return rows


def _check_widths(
    path: Path, header: list[str], body: list[Line], columns: Sequence[str], delimiter: str
) -> None:
    """Refuse a row whose width shows shifted cells, or a note. All rows may end in the same empty cells."""
    named = max(
        at for at, name in enumerate(grid.names(header), 1) if header[at - 1].strip() or name in columns
    )
    are_even = len({len(cells) for _, cells in body if cells[: len(header)] != header}) == 1
    for number, cells in body:
        if grid.filled(cells[named:]) or (len(cells) > len(header) and not are_even):
            raise ConfigError(
                f"{path}, line {number} has {len(cells)} cells and the header has {named}. "
                f"Put quotes around a cell that holds {delimiter!r}."
            )
        if len(cells) == 1 < named:
            raise ConfigError(
                f"{path}, line {number} has one cell and the header has {named}. "
                "Delete it if it is a note, or put quotes around a cell that holds a line break."
            )
    if short := [number for number, cells in body if len(cells) < named]:
        remark = f"the last cells are missing on {remarks.ranges('line', short)}, and are read as empty."
        remarks.tell(path.name, {"short rows": remark})
