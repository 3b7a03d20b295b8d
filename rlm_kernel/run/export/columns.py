"""Names the kind of a run's column, and reads the cells of another file as that kind.

A kind may have options after it, as in "number, decimal comma".
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from ...errors import ConfigError, require
from ...inputs.documents import remarks
from ...inputs.tables import Row, Table, as_text
from ...support.text import head

_KINDS = {"string": "text", "datetime64": "date", "datetime": "date", "date": "day", "boolean": "boolean"}
_KINDS |= {"integer": "integer", "floating": "number", "mixed-integer-float": "number"}
# These are refused, since a cell does not give them.
_KINDS |= {"timedelta64": "duration", "period": "period"}
# What pandas reads as a missing value, unless it is told otherwise.
_MISSING = {"", "N/A", "n/a", "NA", "<NA>", "#N/A", "#N/A N/A", "#NA", "NULL", "null", "None", "NaN", "-NaN"}
_MISSING |= {"nan", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SPACERS = " '\u00a0\u2009\u202f\u2019"  # They group digits with either decimal mark.
NUMBERS = {
    mark: re.compile(
        rf"""[+-]?(inf | (?=[{point}]?\d)
            ([1-9]\d{{0,2}} (?P<gap>[{group}{_SPACERS}]) \d{{3}} ((?P=gap)\d{{3}})* | \d*)
            ([{point}]\d*)? (e[+-]?\d+)?)""",
        re.ASCII | re.IGNORECASE | re.VERBOSE,
    )
    for mark, point, group in [("decimal point", ".", ","), ("decimal comma", ",", ".")]
}
_CODE = re.compile(r"-[19]|-?99+")  # What is often written for a missing number.
_STAYS_TEXT = re.compile(r"0\d|yes$|no$|.*,", re.IGNORECASE)  # Such as 007, or the choices 1,3.
_ORDERS = {"month first": "%m %d %Y", "day first": "%d %m %Y", "year first": "%y %m %d"}
_SHORT_DATE = re.compile(r"(?<![\d.:/-])(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{4}|\d\d?)(?!\d)")
_YEAR = re.compile(r"\d{4}|\d+[./-]\w+[./-]\d\d")
_TO_PLAIN = {
    "decimal point": str.maketrans("", "", f",{_SPACERS}"),
    "decimal comma": str.maketrans(",", ".", f".{_SPACERS}"),
}


def kind_of(column: Any) -> str:
    """The kind with which the file that gave this Series gives it again."""
    present = column.dropna()
    if present.dtype == "category":
        if present.cat.ordered:
            return "ordered category"
        present = present.astype(present.cat.categories.dtype)
    inferred = require("pandas", "tables").api.types.infer_dtype(present)
    kind = _KINDS.get(inferred, "other") if len(present) else "other"
    if kind == "text":
        has_gaps, has_words = column.hasnans, present.isin(_MISSING).any()
        # Only a gap can have been a word such as N/A. If the words are there, they were not read as gaps.
        kinds = {(True, False): "text", (False, True): "verbatim"}
        return kinds.get((has_gaps, has_words), "literal") + line_ends(present)
    if kind == "date":
        zone = str(present.iloc[0].tzinfo)
        if re.fullmatch(r"UTC|[CEW]ET|\w+/[\w/+-]+", zone):
            return f"date, in {zone}"
    if kind in ("integer", "number") and column.hasnans:
        kind += ", gaps"
    return f"{kind}, float32" if present.dtype == "float32" else kind


def line_ends(texts: Sequence[str]) -> str:
    return ", CRLF" if any("\r\n" in text for text in texts) else ""


@dataclass
class Column:
    """One column of a file, whose `rows` are those of `table`."""

    name: str
    declared: str
    table: Table
    rows: list[Row]

    def __post_init__(self) -> None:
        self.kind, *self.options = map(str.strip, self.declared.split(","))
        codes = {each.removeprefix("missing ") for each in self.options if each.startswith("missing ")}
        cells = (row.get(self.name) for row in self.rows)
        self.cells = [None if str(cell).removesuffix(".0") in codes else cell for cell in cells]

    def series(self) -> Any:
        pandas = require("pandas", "tables")
        if self.kind in ("text", "literal", "verbatim"):
            texts = [float("nan") if text is None else text for text in self.texts()]
            return pandas.Series(texts, dtype=str)
        if self.kind == "other":
            return self._inferred(pandas)
        self.cells = [None if _is_missing(cell) else cell for cell in self.cells]
        if self.kind in ("integer", "number"):
            return self._numbers(pandas)
        if self.kind in ("date", "day"):
            dates = self._dates(pandas)
            return dates.dt.date if self.kind == "day" else dates
        if self.kind == "boolean":
            truths = [_TRUTHS.get(str(cell).strip().lower().removesuffix(".0")) for cell in self.cells]
            self._require("true or false", truths)
            return pandas.Series(truths, dtype="boolean" if None in truths else bool)
        raise ConfigError(
            f"The column {self.name!r} has the kind {self.kind!r}, which cannot be read. At the end of the module, "
            "use text, literal, verbatim, integer, number, boolean, date, day or other, and convert it in answer()."
        )

    def texts(self) -> list[str | None]:
        texts = list(map(as_text, self.cells))
        self._require("text", texts)
        if "CRLF" in self.options:
            texts = [text and re.sub("\r?\n", "\r\n", text) for text in texts]
        if self.kind == "verbatim":
            return [text or "" for text in texts]
        if self.table.is_typed:
            return texts
        for at, text in enumerate(texts):
            if self.kind == "text" and text and text in _MISSING:
                raise self._gap_or_value(at, self.declared.replace("text", "literal", 1))
        return [text or None for text in texts]

    def _inferred(self, pandas: Any) -> Any:
        """The run says nothing of this column, so it is numbers or truth values only if all its cells are."""
        if self.table.is_typed:
            return pandas.Series(self.cells)
        if all(cell == "" for cell in self.cells):
            return pandas.Series(float("nan"), range(len(self.cells)))
        stays_text = any(_STAYS_TEXT.match(str(cell)) for cell in self.cells)
        if not stays_text and not all(map(_is_missing, self.cells)):
            for kind in ("integer", "boolean"):
                with suppress(ConfigError):
                    return Column(self.name, kind, self.table, self.rows).series()
        return pandas.Series([None if cell == "" else cell for cell in self.cells])

    def _numbers(self, pandas: Any) -> Any:
        """The cells as numbers, of the run's type whatever is missing, so that code words each record as it did."""
        marks = [mark for mark in NUMBERS if mark in self.options] or list(NUMBERS)
        readings = [[as_number(cell, mark) for cell in self.cells] for mark in marks]
        fitting = [each for each in readings if each.count(None) == self.cells.count(None)]
        numbers = fitting[0] if fitting else min(readings, key=lambda each: each.count(None))
        self._require("numbers", numbers)
        for at, (one, other) in enumerate(zip(numbers, fitting[-1], strict=True)):
            if one != other:
                raise self._ambiguous(at, f"{one} or {other}", *NUMBERS)
        if "gaps" in self.options and None not in numbers:  # Then they may be written as a number.
            for at, number in enumerate(numbers):
                if _CODE.fullmatch(str(number).removesuffix(".0")):
                    raise self._gap_or_value(at, self.declared.replace(", gaps", ""))
        if self.kind == "integer":
            exact = [None if each is None else Decimal(each) for each in numbers]
            if all(each is None or (each.is_finite() and each == each.to_integral()) for each in exact):
                # A spreadsheet writes a long id as 1.87654E+18, which has lost its digits.
                self._require(
                    "all the digits of its numbers", [None if "e" in str(n).lower() else n for n in numbers]
                )
                whole = pandas.Series([None if each is None else int(each) for each in exact], dtype=object)
                with suppress(OverflowError, TypeError):
                    return whole.astype("Int64" if whole.hasnans else "int64")
                return whole
        # pandas rounds the last digit of a text in its own way, as it did for the run.
        stored = [
            n if isinstance(cell, str | None) else float(cell)
            for n, cell in zip(numbers, self.cells, strict=True)
        ]
        floats = pandas.to_numeric(pandas.Series(stored, dtype=object))
        return floats.astype("float32" if "float32" in self.options else float)

    def _dates(self, pandas: Any) -> Any:
        texts = [str(cell).strip() for cell in self.cells]
        orders = [order for order in _ORDERS if order in self.options] or list(_ORDERS)
        if not any(map(_SHORT_DATE.search, texts)):
            del orders[1:]
        readings = {order: [_as_time(pandas, text, order) for text in texts] for order in orders}
        times = min(readings.values(), key=lambda each: each.count(None))
        self._require("dates such as 2025-12-31", times)
        fitting = {order: each for order, each in readings.items() if each.count(None) == times.count(None)}
        for at, meanings in enumerate(zip(*fitting.values(), strict=True)):
            if len(set(meanings)) > 1:
                raise self._ambiguous(at, " or ".join(str(each.date()) for each in meanings), *fitting)
        # A Series has one zone: the run's if that had a name, or else its first row's.
        zone = next((each.removeprefix("in ") for each in self.options if each.startswith("in ")), None)
        dates = pandas.to_datetime(pandas.Series(times, dtype=object), utc=True)
        offsets = [each and each.tzinfo for each in times]
        if not any(offsets):
            return dates.dt.tz_localize(None).dt.tz_localize(
                zone, ambiguous=True, nonexistent="shift_forward"
            )
        self._require("times that all have an offset, or none", offsets)
        first = next(filter(None, offsets))
        if not zone and len({each.utcoffset() for each in times if each}) > 1:
            remark = (
                f"its times have several offsets, and are all given at {first}. "
                'For local times, use a kind such as "date, in Europe/Oslo".'
            )
            remarks.tell(f"The column {self.name!r}", {"several offsets": remark})
        return dates.dt.tz_convert(zone or first)

    def _require(self, wanted: str, values: Sequence[Any]) -> None:
        """Raise unless each cell that holds anything has given a value."""
        for row, cell, value in zip(self.rows, self.cells, values, strict=True):
            if value is None and cell is not None:
                raise row.error(
                    f"the column {self.name!r} must hold {wanted}, and has {head(repr(cell), 60)}. "
                    "Mend the cell, or change the column's kind at the end of the module"
                )

    def _gap_or_value(self, at: int, as_value: str) -> ConfigError:
        as_gap = f"{self.declared}, missing {str(self.cells[at]).removesuffix('.0')}"
        return self._unsure(at, "a value or a gap", f'"{as_value}" or "{as_gap}"')

    def _ambiguous(self, at: int, readings: str, *options: str) -> ConfigError:
        return self._unsure(at, readings, " or ".join(f'"{self.declared}, {option}"' for option in options))

    def _unsure(self, at: int, readings: str, kinds: str) -> ConfigError:
        return self.rows[at].error(
            f"{self.cells[at]!r} in the column {self.name!r} may be {readings}. "
            f"Say which at the end of the module, with the kind {kinds}"
        )


def _is_missing(cell: Any) -> bool:
    return cell.strip() in _MISSING if isinstance(cell, str) else cell != cell


def _as_time(pandas: Any, text: str, order: str) -> Any:
    """The Timestamp, or None. Left to itself, pandas guesses the order and the year, and takes GMT+1 for -1."""
    with suppress(ValueError, OverflowError):
        if found := _SHORT_DATE.search(text):
            layout = _ORDERS[order] if len(found[3]) == 4 else _ORDERS[order].lower()
            text = text.replace(found[0], str(datetime.strptime(" ".join(found.groups()), layout).date()), 1)
        if _YEAR.search(text):
            return pandas.Timestamp(re.sub(r"(GMT|UTC) ?(?=[+-]\d)", "", text))
    return None


def as_number(cell: Any, mark: str) -> str | None:
    """The number as Python writes it, or None if the cell is none with this decimal mark."""
    if not isinstance(cell, str):
        return str(cell) if type(cell) in (int, float, Decimal) else None
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    return text.translate(_TO_PLAIN[mark]) if NUMBERS[mark].fullmatch(text) else None
