"""Reads a workbook as CSV, with its numbers unrounded and in their units."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from ...support.text import plural
from .cells import MOST_CELLS, MOST_XML, TRUE, Cell, Workbook, relation_id
from .limits import check, check_characters
from .marks import raised, struck
from .number_formats import in_its_unit
from .office import Ended, opened
from .remarks import Reading, ranges

_OWN_FONT = "\uffff"  # Stands before text that does not take its cell's font. XML cannot hold it.


def read(path: Path) -> Reading:
    with opened(path, MOST_XML) as package:
        book = Workbook(package, _marked)
        sheets = [_Sheet(book, attributes) for attributes in book.sheets]
    filled = [sheet for sheet in sheets if sheet.height]
    text = io.StringIO()
    for sheet in filled:
        if len(filled) > 1:
            text.write(f"## {sheet.title}{'' if sheet.is_visible else ' (hidden)'}\n")
        csv.writer(text, lineterminator="\n").writerows(sheet.rows())
    remarks = {}
    if uncalculated := sum(sheet.uncalculated for sheet in filled):
        remarks["formulas in place of values"] = (
            f"no value is stored for {plural(uncalculated, 'formula')}, so the formula itself is given. "
            "To get values, save the file from a spreadsheet program."
        )
    if hidden := [f"{what} {sheet.title!r}" for sheet in filled if (what := sheet.hidden())]:
        remarks["hidden cells"] = f"the text includes what is hidden in Excel: {'; '.join(hidden)}."
    if any(sheet.has_drawings for sheet in sheets):
        remarks["pictures left out"] = "its pictures, charts and text boxes are left out."
    return Reading(text.getvalue(), remarks)


class _Sheet:
    """The text of a sheet's cells. A finished row is kept as one string, since a list would take ten times the memory."""

    def __init__(self, book: Workbook, attributes: dict[str, str]) -> None:
        self.title, self.is_visible = attributes["name"], attributes.get("state", "visible") == "visible"
        self.height = self._width = self.uncalculated = 0
        self._book, self._utils = book, book.openpyxl.utils
        self._finished: dict[int, str] = {}
        self._row_number, self._row = 0, [""]
        self._hidden_rows: list[int] = []
        self._hidden_columns: dict[str, None] = {}
        self._relations = book.package.relations(book.relations[relation_id(attributes)].target)
        self.has_drawings = any(each.kind == "drawing" for each in self._relations.values())
        for row, cells in book.rows(attributes, self._note):
            for column, cell in cells.items():
                self.uncalculated += cell.kind == "f"
                self._put(row, column, _shown(cell))
        for comment, text in book.texts_in(book.package.linked(self._relations, "comments"), "comment"):
            place = self._place(comment["ref"])
            self._put(*place, f"{self._get(*place)} [comment: {text.strip()}]".lstrip())

    def _note(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "row" and attributes.get("hidden") in TRUE:
            self._hidden_rows.append(int(attributes["r"]))
        elif tag == "col" and attributes.get("hidden") in TRUE:
            first, last = (self._utils.get_column_letter(int(attributes[end])) for end in ("min", "max"))
            self._hidden_columns[f"column {first}" if first == last else f"columns {first}-{last}"] = None
        elif tag == "hyperlink" and (link := self._relations.get(relation_id(attributes))):
            shown = self._get(*(place := self._place(attributes["ref"])))
            if not shown or shown not in link.target:
                self._put(*place, f"{shown} <{link.target}>" if shown else link.target)

    def _place(self, reference: str) -> tuple[int, int]:
        """The row and column of a cell, or of the first cell of a range."""
        column, row, _, _ = self._utils.range_boundaries(reference)
        return row or 1, column or 1

    def _open_row(self, row: int) -> list[str]:
        if row != self._row_number:
            self._finished[self._row_number] = "\0".join(self._row)
            self._row_number, self._row = row, self._finished.pop(row, "").split("\0")
        return self._row

    def _get(self, row: int, column: int) -> str:
        return "".join(self._open_row(row)[column - 1 : column])

    def _put(self, row: int, column: int, text: str) -> None:
        book = self._book
        if row > self.height or column > self._width:
            book.cells -= self.height * self._width
            self.height, self._width = max(row, self.height), max(column, self._width)
            book.cells += self.height * self._width
            check(book.package.path, book.cells, MOST_CELLS, "or more cells")
            check(book.package.path, row, 1_048_576, "rows or more")
        book.characters += len(text)
        check_characters(book.package.path, book.characters)
        cells = self._open_row(row)
        cells += [""] * (column - len(cells))
        cells[column - 1] = text

    def rows(self) -> Iterator[list[str]]:
        """All rows, each as wide as the widest. They can be taken only once."""
        self._open_row(-1)
        for row in range(1, self.height + 1):
            cells = self._finished.pop(row, "").split("\0")
            yield cells + [""] * (self._width - len(cells))

    def hidden(self) -> str:
        """What is hidden, in words that the sheet's title completes."""
        if not self.is_visible:
            return "the sheet"
        parts = [ranges("row", sorted(self._hidden_rows))] if self._hidden_rows else []
        parts += self._hidden_columns
        return f"{' and '.join(parts)} of" if parts else ""


def _marked(elements: Iterator[Ended]) -> Iterator[Ended]:
    """The same elements, with marks on the parts of a text that are raised or struck out."""
    font: dict[str, str] = {}
    for tag, parent, attributes, text in elements:
        if "rPr" in (tag, parent):
            font[tag] = attributes.get("val", "1")
        elif font and tag == "t":
            text = raised(text) if font.get("vertAlign") == "superscript" else text
            text, font = _OWN_FONT + (struck(text) if font.get("strike") in TRUE else text), {}
        yield tag, parent, attributes, text


def _shown(cell: Cell) -> str:
    text = (
        in_its_unit(cell.value, cell.number_format) if type(cell.value) in (int, float) else str(cell.value)
    )
    start, *rest = text.split(_OWN_FONT)
    return (struck(start) if cell.is_struck else start) + "".join(rest)
