"""Reads a workbook as CSV, with its numbers unrounded and in their units.

Only the cells that the file stores are visited. openpyxl's loader would make an object for each, and for every cell of
a merged or linked range, so only its helpers for dates and formulas are used.
"""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from ...errors import require
from ...support.text import plural
from .limits import check, check_characters, office_archive
from .marks import raised, struck
from .number_formats import in_its_unit
from .office import Ended, Package, Relation
from .remarks import Reading, ranges

MOST_XML = 200_000_000
MOST_CELLS = 20_000_000
MOST_TEXTS = 3_000_000  # Different ones, which are all held while the sheets are read.
_TRUE = ("1", "true")
_OWN_FONT = "\uffff"  # Stands before text that does not take its cell's font. XML cannot hold it.


def read(path: Path) -> Reading:
    with office_archive(path, MOST_XML) as archive:
        book = _Workbook(Package(path, archive, MOST_XML))
        sheets = [_Sheet(book, attributes) for attributes in book.sheets]
    filled = [sheet for sheet in sheets if sheet.height]
    text = io.StringIO()
    for sheet in filled:
        if len(filled) > 1:
            text.write(f"## {sheet.title}{'' if sheet.is_visible else ' (hidden)'}\n")
        csv.writer(text, lineterminator="\n").writerows(sheet.rows())
    remarks = {}
    if unsolved := sum(sheet.unsolved for sheet in filled):
        remarks["formulas in place of values"] = (
            f"no value is stored for {plural(unsolved, 'formula')}, so the formula itself is given. "
            "To get values, save the file from a spreadsheet program."
        )
    if hidden := [f"{what} {sheet.title!r}" for sheet in filled if (what := sheet.hidden())]:
        remarks["hidden cells"] = f"the text includes what is hidden in Excel: {'; '.join(hidden)}."
    if any(sheet.has_drawings for sheet in sheets):
        remarks["pictures left out"] = "its pictures, charts and text boxes are left out."
    return Reading(text.getvalue(), remarks)


class _Workbook:
    """What the sheets share: texts, number formats, and the count of what has been read."""

    def __init__(self, package: Package) -> None:
        self.package, self.openpyxl = package, require("openpyxl", "documents")
        require("openpyxl.utils.escape", "documents")
        self.cells = self.characters = 0
        main = [each.target for each in package.relations("").values() if each.kind == "officeDocument"]
        part = main[0] if main else "xl/workbook.xml"
        self.relations = package.relations(part)
        self.sheets: list[dict[str, str]] = []
        settings: dict[str, str] = {}
        for tag, _, attributes, _ in package.elements(part):
            if tag == "sheet" and _relation_id(attributes):
                self.sheets.append(attributes)
            elif tag in ("workbookPr", "calcPr"):
                settings |= attributes
        if not self.sheets:
            raise ValueError("it has no sheets")
        self._dates = self.openpyxl.utils.datetime
        self._epoch = (
            self._dates.MAC_EPOCH if settings.get("date1904") in _TRUE else self._dates.WINDOWS_EPOCH
        )
        # Programs that cannot calculate may store 0, and ask Excel to calculate on opening.
        self.no_values = ("", "0", "0.0") if settings.get("fullCalcOnLoad") in _TRUE else ("",)
        self._texts: list[str] = []
        for _, text in self.texts_in(_marked(package.linked(self.relations, "sharedStrings")), "si"):
            self._texts.append(text)
            check(package.path, len(self._texts), MOST_TEXTS, "different texts or more")
        self._styles = self._read_styles()
        self._is_date = lru_cache(1024)(self.openpyxl.styles.numbers.is_date_format)

    def _read_styles(self) -> dict[int, tuple[str, bool]]:
        """The number format of each style, and whether its font is struck out."""
        codes, used = dict(self.openpyxl.styles.numbers.BUILTIN_FORMATS), []
        font, struck_fonts = 0, set()
        for tag, parent, attributes, _ in self.package.linked(self.relations, "styles"):
            if (tag, parent) == ("numFmt", "numFmts"):
                codes[int(attributes["numFmtId"])] = attributes["formatCode"]
            elif (tag, parent) == ("strike", "font") and attributes.get("val", "1") in _TRUE:
                struck_fonts.add(font)
            elif (tag, parent) == ("font", "fonts"):
                font += 1
            elif (tag, parent) == ("xf", "cellXfs"):
                used.append(
                    (int(attributes.get("numFmtId", 0)), int(attributes.get("fontId", 0)) in struck_fonts)
                )
        return {style: (codes.get(id, "General"), is_struck) for style, (id, is_struck) in enumerate(used)}

    def texts_in(self, elements: Iterator[Ended], name: str) -> Iterator[tuple[dict[str, str], str]]:
        """The attributes and the text of each element of this name."""
        whole = ""
        for tag, parent, attributes, text in elements:
            if tag == "t" and parent != "rPh":  # That is a guide to pronunciation.
                whole += text
            elif tag == name:
                yield attributes, self._unescaped(whole)
                whole = ""

    def _unescaped(self, text: str) -> str:
        """Excel stores a carriage return as _x000D_, and so on."""
        if "_x" not in text:
            return text
        text = self.openpyxl.utils.escape.unescape(text).replace("\r\n", "\n").replace("\r", "\n")
        return str(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\0", "")

    def shown(self, stored: str, kind: str, style: int) -> str:
        """The text for a cell's stored value."""
        number_format, is_struck = self._styles.get(style, ("General", False))
        start, *rest = self._text(stored, kind, number_format).split(_OWN_FONT)
        return (struck(start) if is_struck else start) + "".join(rest)

    def _text(self, stored: str, kind: str, number_format: str) -> str:
        if kind == "s":
            return self._texts[int(stored)]
        if kind == "b":
            return str(stored in _TRUE)
        if kind == "d":
            return str(self._dates.from_ISO8601(stored))
        if kind != "n":
            return self._unescaped(stored)
        number = int(stored) if stored.strip().lstrip("+-").isdigit() else float(stored)
        if not self._is_date(number_format):
            return in_its_unit(number, number_format)
        is_duration = self.openpyxl.styles.numbers.is_timedelta_format(number_format)
        try:
            return str(self._dates.from_excel(number, self._epoch, timedelta=is_duration))
        except (OverflowError, ValueError):
            return str(number)


class _Sheet:
    """The text of a sheet's cells. A finished row is kept as one string, since a list would take ten times the memory."""

    def __init__(self, book: _Workbook, attributes: dict[str, str]) -> None:
        self.title, self.is_visible = attributes["name"], attributes.get("state", "visible") == "visible"
        self.height = self._width = self.unsolved = 0
        self._book, self._utils = book, book.openpyxl.utils
        self._finished: dict[int, str] = {}
        self._row_number, self._row = 0, [""]
        self._hidden_rows: list[int] = []
        self._hidden_columns: dict[str, None] = {}
        self._shared_formulas: dict[str, tuple[str, str]] = {}  # The formula and its cell, by id.
        part = book.relations[_relation_id(attributes)].target
        relations = book.package.relations(part)
        self.has_drawings = any(each.kind == "drawing" for each in relations.values())
        self._read(_marked(book.package.elements(part)), relations)
        for comment, text in book.texts_in(book.package.linked(relations, "comments"), "comment"):
            place = self._place(comment["ref"])
            self._put(*place, f"{self._get(*place)} [comment: {text.strip()}]".lstrip())

    def _read(self, elements: Iterator[Ended], relations: dict[str, Relation]) -> None:
        row, column, stored, formula = 0, 0, "", None
        waiting: dict[int, str] = {}  # By column. A row may give its number only as it ends.
        for tag, parent, attributes, text in elements:
            if tag == "v" or (tag == "t" and parent != "rPh"):
                stored += text
            elif tag == "f" and parent == "c":
                formula = attributes, text
            elif tag == "c":
                name = attributes.get("r", "").rstrip("0123456789")
                column = self._utils.column_index_from_string(name) if name else column + 1
                if (shown := self._cell(attributes, stored, formula)) is not None:
                    waiting[column] = shown
                    check(self._book.package.path, column, 16_384, "columns or more")
                stored, formula = "", None
            elif tag == "row" and parent == "sheetData":
                row, column = int(float(attributes.get("r", row + 1))), 0
                for at, shown in waiting.items():
                    self._put(row, at, shown)
                waiting.clear()
                if attributes.get("hidden") in _TRUE:
                    self._hidden_rows.append(row)
            elif tag == "col" and attributes.get("hidden") in _TRUE:
                first, last = (self._utils.get_column_letter(int(attributes[end])) for end in ("min", "max"))
                self._hidden_columns[f"column {first}" if first == last else f"columns {first}-{last}"] = None
            elif tag == "hyperlink" and (link := relations.get(_relation_id(attributes))):
                shown = self._get(*(place := self._place(attributes["ref"])))
                if not shown or shown not in link.target:
                    self._put(*place, f"{shown} <{link.target}>" if shown else link.target)

    def _cell(
        self, cell: dict[str, str], stored: str, formula: tuple[dict[str, str], str] | None
    ) -> str | None:
        kind = cell.get("t", "n")
        if formula:
            details, text = formula
            if text and "si" in details:
                self._shared_formulas[details["si"]] = f"={text}", cell.get("r", "A1")
            if stored in self._book.no_values and kind not in ("str", "s", "inlineStr"):
                self.unsolved += 1
                if not text and (shared := self._shared_formulas.get(details.get("si", ""))):
                    translator = self._book.openpyxl.formula.translate.Translator(*shared)
                    return str(translator.translate_formula(cell.get("r")))
                return f"={text or 'TABLE()'}"
        return self._book.shown(stored, kind, int(cell.get("s") or 0)) if stored else None

    def _place(self, reference: str) -> tuple[int, int]:
        """The row and column of a cell, or of the first cell of a range."""
        column, row, _, _ = self._utils.range_boundaries(reference)
        return row or 1, column or 1

    def _turn_to(self, row: int) -> list[str]:
        if row != self._row_number:
            self._finished[self._row_number] = "\0".join(self._row)
            self._row_number, self._row = row, self._finished.pop(row, "").split("\0")
        return self._row

    def _get(self, row: int, column: int) -> str:
        return "".join(self._turn_to(row)[column - 1 : column])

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
        cells = self._turn_to(row)
        cells += [""] * (column - len(cells))
        cells[column - 1] = text

    def rows(self) -> Iterator[list[str]]:
        """All rows, each as wide as the widest. They can be taken only once."""
        self._turn_to(-1)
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
            text, font = _OWN_FONT + (struck(text) if font.get("strike") in _TRUE else text), {}
        yield tag, parent, attributes, text


def _relation_id(attributes: dict[str, str]) -> str:
    return next((value for name, value in attributes.items() if name.endswith(":id")), "")
