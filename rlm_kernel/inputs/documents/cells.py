"""Streams the cells of a workbook with their values as they are stored.

Only the cells that the file stores are visited. openpyxl's loader would make an object for each, and for every cell of
a merged or linked range, so only its helpers for dates and formulas are used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from ...errors import require
from .limits import check
from .office import Ended, Package

MOST_XML = 200_000_000
MOST_CELLS = 20_000_000
MOST_TEXTS = 3_000_000  # Different ones, which are all held while the sheets are read.
TRUE = ("1", "true")


class Cell(NamedTuple):
    """A cell's value and its look.

    `kind` is "e" for an error such as #REF!, and "f" for a formula with no stored value. Their text is the value.
    """

    value: Any
    kind: str
    number_format: str
    is_struck: bool


class Workbook:
    """What the sheets share: texts and styles. `texts_of` may rewrite the elements that hold cells' text."""

    def __init__(
        self, package: Package, texts_of: Callable[[Iterator[Ended]], Iterator[Ended]] = iter
    ) -> None:
        self.package, self.openpyxl = package, require("openpyxl", "documents")
        require("openpyxl.utils.escape", "documents")
        self._texts_of = texts_of
        self.cells = self.characters = 0  # Counted by whoever keeps them.
        main = [each.target for each in package.relations("").values() if each.kind == "officeDocument"]
        part = main[0] if main else "xl/workbook.xml"
        self.relations = package.relations(part)
        self.sheets: list[dict[str, str]] = []
        settings: dict[str, str] = {}
        for tag, _, attributes, _ in package.elements(part):
            if tag == "sheet" and relation_id(attributes):
                self.sheets.append(attributes)
            elif tag in ("workbookPr", "calcPr"):
                settings |= attributes
        if not self.sheets:
            raise ValueError("it has no sheets")
        self._dates = self.openpyxl.utils.datetime
        self._epoch = self._dates.MAC_EPOCH if settings.get("date1904") in TRUE else self._dates.WINDOWS_EPOCH
        # Programs that cannot calculate may store 0, and ask Excel to calculate on opening.
        self._no_values = ("", "0", "0.0") if settings.get("fullCalcOnLoad") in TRUE else ("",)
        self._texts: list[str] = []
        for _, text in self.texts_in(texts_of(package.linked(self.relations, "sharedStrings")), "si"):
            self._texts.append(text)
            check(package.path, len(self._texts), MOST_TEXTS, "different texts or more")
        self.styles = self._read_styles()
        self._is_date = lru_cache(1024)(self.openpyxl.styles.numbers.is_date_format)

    def _read_styles(self) -> dict[int, tuple[str, bool]]:
        """The number format of each style, and whether its font is struck out."""
        codes, used = dict(self.openpyxl.styles.numbers.BUILTIN_FORMATS), []
        font, struck_fonts = 0, set()
        for tag, parent, attributes, _ in self.package.linked(self.relations, "styles"):
            if (tag, parent) == ("numFmt", "numFmts"):
                codes[int(attributes["numFmtId"])] = attributes["formatCode"]
            elif (tag, parent) == ("strike", "font") and attributes.get("val", "1") in TRUE:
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

    def rows(
        self, sheet: dict[str, str], note: Callable[[str, dict[str, str]], None] = lambda *_: None
    ) -> Iterator[tuple[int, dict[int, Cell]]]:
        """Each row's number, and its cells by column, from 1. `note` gets the sheet's other tags and attributes."""
        row, column, stored, formula = 0, 0, "", None
        cells: dict[int, Cell] = {}  # A row may give its number only as it ends.
        shared: dict[str, tuple[str, str]] = {}  # A formula and its cell, by id.
        elements = self.package.elements(self.relations[relation_id(sheet)].target)
        for tag, parent, attributes, text in self._texts_of(elements):
            if tag == "v" or (tag == "t" and parent != "rPh"):
                stored += text
            elif tag == "f" and parent == "c":
                formula = attributes.get("si", ""), text
            elif tag == "c":
                name, kind = attributes.get("r", "").rstrip("0123456789"), attributes.get("t", "n")
                column = self.openpyxl.utils.column_index_from_string(name) if name else column + 1
                if formula and all(formula):
                    shared[formula[0]] = f"={formula[1]}", attributes.get("r", "A1")
                if formula and stored in self._no_values and kind not in ("str", "s", "inlineStr"):
                    kind, stored = "f", f"={formula[1] or 'TABLE()'}"
                    if not formula[1] and formula[0] in shared:
                        translator = self.openpyxl.formula.translate.Translator(*shared[formula[0]])
                        stored = translator.translate_formula(attributes.get("r"))
                if stored:
                    check(self.package.path, column, 16_384, "columns or more")
                    style = self.styles.get(int(attributes.get("s") or 0), ("General", False))
                    cells[column] = Cell(self._value(stored, kind, style[0]), kind, *style)
                stored, formula = "", None
            elif tag == "row" and parent == "sheetData":
                row = int(float(attributes.get("r", row + 1)))
                if cells:
                    check(self.package.path, row, 1_048_576, "rows or more")
                note(tag, attributes | {"r": str(row)})
                yield row, cells
                column, cells = 0, {}
            else:
                note(tag, attributes)

    def _value(self, stored: str, kind: str, number_format: str) -> Any:
        if kind == "s":
            return self._texts[int(stored)]
        if kind == "b":
            return stored in TRUE
        if kind == "d":
            return self._dates.from_ISO8601(stored)
        if kind != "n":
            return self._unescaped(stored)
        number = int(stored) if stored.strip().lstrip("+-").isdigit() else float(stored)
        if not self._is_date(number_format):
            return number
        is_duration = self.openpyxl.styles.numbers.is_timedelta_format(number_format)
        try:
            return self._dates.from_excel(number, self._epoch, timedelta=is_duration)
        except (OverflowError, ValueError):
            return str(number)  # No date is that large.


def relation_id(attributes: dict[str, str]) -> str:
    return next((value for name, value in attributes.items() if name.endswith(":id")), "")
