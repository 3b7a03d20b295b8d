"""Reads the sheet of an Excel file that has the columns, with its values as they are stored."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...errors import ConfigError, require
from ..documents import excel, remarks
from ..documents.limits import check, office_archive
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
    return Table(
        grid.records(path, f"{path}, sheet {title!r}, row", header, body, columns, all_rows=all_rows)
    )


def _sheets(path: Path) -> dict[str, list[Line]]:
    """The rows that hold anything, by sheet."""
    openpyxl, file = require("openpyxl", "documents"), locate(path)
    sheets: dict[str, list[Line]] = {}
    with (
        office_archive(file, excel.MOST_XML) as archive,
        warnings.catch_warnings(),
        file.open("rb") as stream,
    ):
        warnings.filterwarnings("ignore", module="openpyxl")  # They are about what saving would lose.
        # Programs that cannot calculate may store 0, and ask Excel to calculate on opening.
        is_stale = re.search(rb"fullCalcOnLoad=.(1|true)", archive.read("xl/workbook.xml"))
        no_values, count = (None, 0) if is_stale else (None,), 0
        books = [openpyxl.load_workbook(stream, read_only=True, data_only=only) for only in (True, False)]
        for values, formulas in zip(*(book.worksheets for book in books), strict=True):
            values.reset_dimensions()  # Some programs state a wrong size.
            formulas.reset_dimensions()
            for number, row in enumerate(zip(values.rows, formulas.rows, strict=True), 1):
                count += len(row[0]) or 1
                check(path, count, excel.MOST_CELLS, "or more cells")
                cells = [_value(cell, formula, no_values) for cell, formula in zip(*row, strict=True)]
                if grid.filled(cells):
                    sheets.setdefault(values.title, []).append((number, cells))
    return sheets


def _value(cell: Any, formula: Any, no_values: tuple[int | None, ...]) -> Any:
    if (
        formula.data_type == "f" and cell.value in no_values and cell.data_type != "str"
    ):  # That is a result of "".
        return NoValue("is a formula with no stored value. Save the file from a spreadsheet program")
    if cell.data_type == "e" and cell.value != "#N/A":
        return NoValue(f"is the error {cell.value}. Mend it in the workbook")
    if isinstance(cell.value, str) and "_x" in cell.value:  # Excel stores a carriage return as _x000D_.
        return re.sub("\r\n?", "\n", require("openpyxl.utils.escape", "documents").unescape(cell.value))
    return "" if cell.value is None else cell.value
