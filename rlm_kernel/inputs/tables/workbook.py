"""Reads the sheet of an Excel file that has the columns, with its values as they are stored."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...errors import ConfigError
from ..documents import remarks
from ..documents.cells import MOST_CELLS, MOST_XML, Cell, Workbook
from ..documents.limits import check
from ..documents.office import opened
from ..files import locate
from . import grid
from .grid import Line
from .rows import NoValue, Table


def read(path: Path, columns: Sequence[str], sheet: str | None, *, all_rows: bool) -> Table:
    sheets = _sheets(path)
    if sheet is not None:
        if sheet not in sheets:
            raise ConfigError(f"{path} has no sheet {sheet!r} with cells, only {list(sheets)}.")
        sheets = {sheet: sheets[sheet]}
    tops = {title: lines[: grid.TITLE_LINES] for title, lines in sheets.items()}
    headers = {title: header for title, top in tops.items() if (header := grid.find_header(top, columns))}
    if not headers:
        raise grid.no_header(path, [line for top in tops.values() for line in top], columns)
    if len(headers) > 1:
        raise ConfigError(
            f"{path} has the table on several sheets: {list(headers)}. Put all its rows on one and delete the "
            'others, or name one with sheet="..." at the end of an exported module.'
        )
    ((title, header),) = headers.items()
    if others := [each for each in sheets if each != title]:
        remarks.tell(path.name, {"other sheets": f"only the sheet {title!r} is read, and not {others}."})
    body = [line for line in sheets[title] if line[0] > header[0]]
    if body and len(header[1]) == 1:  # An empty cell is a record here, and a sheet does not store it.
        stored = dict(body)
        body = [(number, stored.get(number, [""])) for number in range(header[0] + 1, body[-1][0] + 1)]
    return Table(
        grid.records(path, f"{path}, sheet {title!r}, row", header, body, columns, all_rows=all_rows)
    )


def _sheets(path: Path) -> dict[str, list[Line]]:
    """The rows that hold anything, by sheet."""
    sheets: dict[str, list[Line]] = {}
    with opened(locate(path), MOST_XML) as package:
        book = Workbook(package)
        for sheet in book.sheets:
            for number, row in book.rows(sheet):
                width = max(row, default=1)
                book.cells += width
                check(path, book.cells, MOST_CELLS, "or more cells")
                cells = [_value(row[at]) if at in row else "" for at in range(1, width + 1)]
                if grid.filled(cells):
                    sheets.setdefault(sheet["name"], []).append((number, cells))
    return sheets


def _value(cell: Cell) -> Any:
    if cell.kind == "f":
        return NoValue("is a formula with no stored value. Save the file from a spreadsheet program")
    if cell.kind == "e" and cell.value != "#N/A":
        return NoValue(f"is the error {cell.value}. Mend it in the workbook")
    return cell.value
