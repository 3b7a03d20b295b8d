"""Names the kind of a run's column, and reads the cells of another file as that kind.

A kind may have options after it, as in "number, decimal comma".
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from ...core.data.documents import remarks
from ...core.data.tables import Row, Table
from ...core.errors import ConfigError, require
from ...core.support.text import head

_KINDS = {"string": "text", "datetime64": "date", "datetime": "date", "date": "day", "boolean": "boolean"}
_KINDS |= {"integer": "integer", "floating": "number", "mixed-integer-float": "number"}
# What pandas reads as a missing value, unless it is told otherwise.
_MISSING = {"", "N/A", "n/a", "NA", "<NA>", "#N/A", "#N/A N/A", "#NA", "NULL", "null", "None", "NaN", "-NaN"}
_MISSING |= {"nan", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SPACERS = " '\u00a0\u2009\u202f\u2019"  # They group digits with either decimal mark.
_NUMBERS = {
    mark: re.compile(
        rf"""[+-]?(inf | (?=[{point}]?\d)
            ([1-9]\d{{0,2}} (?P<gap>[{group}{_SPACERS}]) \d{{3}} ((?P=gap)\d{{3}})* | \d*)
            ([{point}]\d*)? (e[+-]?\d+)?)""",
        re.ASCII | re.IGNORECASE | re.VERBOSE,
    )
    for mark, point, group in [("decimal point", ".", ","), ("decimal comma", ",", ".")]
}
_OFFSET = re.compile(r":\d\d(?:\.\d+)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$")
_STAYS_TEXT = re.compile(r"0\d|yes$|no$|.*,", re.IGNORECASE)  # Such as 007, or the choices 1,3.
_ORDERS = ("month first", "day first")
_MONTHS = dict(enumerate("Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(), 1))  # noqa: SIM905
_YEAR = re.compile(r"\d{4}|\d+[./-]\w+[./-]\d\d")
_TO_PLAIN = {
    "decimal point": str.maketrans("", "", f",{_SPACERS}"),
    "decimal comma": str.maketrans(",", ".", f".{_SPACERS}"),
}


def kind_of(column: Any) -> str:
    """The kind with which the file that gave this Series gives it again."""
    present = column.dropna()
    if present.dtype == "category":
        present = present.astype(present.cat.categories.dtype)
    inferred = require("pandas", "tables").api.types.infer_dtype(present)
    kind = _KINDS.get(inferred, "other") if len(present) else "other"
    if kind == "text":
        has_gaps, has_words = column.hasnans, present.isin(_MISSING).any()
        # Only a gap can have been a word such as N/A. If the words are there, they were not read as gaps.
        kinds = {(True, False): "text", (False, True): "verbatim"}
        return kinds.get((has_gaps, has_words), "literal") + line_ends(present)
    if kind == "date" and (zone := str(present.iloc[0].tzinfo)) and re.fullmatch(r"UTC|\w+/[\w/+-]+", zone):
        return f"date, in {zone}"
    return "number, float32" if present.dtype == "float32" else kind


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
        self.cells = [row.get(self.name) for row in self.rows]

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
            f"The column {self.name!r} has the kind {self.kind!r}. "
            "Use text, literal, verbatim, integer, number, boolean, date, day or other."
        )

    def texts(self) -> list[str | None]:
        texts = list(map(_as_text, self.cells))
        self._require("text", texts)
        if "CRLF" in self.options:
            texts = [text and re.sub("\r?\n", "\r\n", text) for text in texts]
        if self.kind == "verbatim":
            return [text or "" for text in texts]
        if self.table.is_typed:
            return texts
        missing = _MISSING if self.kind == "text" else {""}
        if words := sorted(missing.intersection(texts) - {""}):
            remark = (
                f"{' and '.join(words)} in it count as missing, as pandas has it, because the run's column had "
                'gaps. To keep them as text, give it the kind "literal" at the end of the module.'
            )
            remarks.tell(f"The column {self.name!r}", {"words for gaps": remark})
        return [None if text in missing else text for text in texts]

    def _inferred(self, pandas: Any) -> Any:
        """The run says nothing of this column, so it is numbers or truth values only if all its cells are."""
        if self.table.is_typed:
            return pandas.Series(self.cells)
        if not any(_STAYS_TEXT.match(str(cell)) for cell in self.cells):
            for kind in ("number" if all(map(_is_missing, self.cells)) else "integer", "boolean"):
                with suppress(ConfigError):
                    return Column(self.name, kind, self.table, self.rows).series()
        return pandas.Series([None if cell == "" else cell for cell in self.cells])

    def _numbers(self, pandas: Any) -> Any:
        """They keep the run's type whatever cells are missing, so that code words each record as it did."""
        marks = [mark for mark in _NUMBERS if mark in self.options] or list(_NUMBERS)
        readings = [[_as_number(cell, mark) for cell in self.cells] for mark in marks]
        fitting = [each for each in readings if each.count(None) == self.cells.count(None)]
        numbers = fitting[0] if fitting else min(readings, key=lambda each: each.count(None))
        self._require("numbers", numbers)
        for at, (one, other) in enumerate(zip(numbers, fitting[-1], strict=True)):
            # The usual 1,250 among whole numbers and 1.250 among others are taken so, except between semicolons.
            is_usual = self.table.delimiter != ";" and ("," in str(self.cells[at])) == (
                self.kind == "integer"
            )
            if one != other and not is_usual:
                raise self._ambiguous(at, f"{one} or {other}", *_NUMBERS)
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
        texts = [
            cell.isoformat() if isinstance(cell, date) else cell and str(cell).strip() for cell in self.cells
        ]
        orders = [order for order in _ORDERS if order in self.options] or _ORDERS
        spelled = ([text and _with_named_month(text, order) for text in texts] for order in orders)
        readings = [
            pandas.to_datetime(pandas.Series(each, dtype=object), format="mixed", errors="coerce", utc=True)
            for each in spelled
        ]
        dates = max(readings, key=lambda each: each.count())
        # Without its year, pandas would make one up.
        years = [
            _YEAR.search(text) if is_date else None
            for text, is_date in zip(texts, dates.notna(), strict=True)
        ]
        self._require("dates such as 2025-12-31", years)
        for other in readings:
            if other.count() == dates.count() and not other.equals(dates):
                at = int((dates.notna() & (dates != other)).argmax())
                raise self._ambiguous(at, f"{dates[at].date()} or {other[at].date()}", *_ORDERS)
        return self._in_their_zone(dates, [_OFFSET.search(text or "") for text in texts])

    def _in_their_zone(self, dates: Any, offsets: list[re.Match[str] | None]) -> Any:
        """`dates` are in UTC. A Series has one zone: the run's if that had a name, or else its first row's."""
        zone = next((each.removeprefix("in ") for each in self.options if each.startswith("in ")), None)
        if not any(offsets):
            return dates.dt.tz_localize(None).dt.tz_localize(
                zone, ambiguous=True, nonexistent="shift_forward"
            )
        self._require("times that all have an offset, or none", offsets)
        first, *others = dict.fromkeys(found[1] for found in offsets if found)
        if others and not zone:
            remark = (
                f"its times have several offsets, and are all given at {first}. "
                'For local times, use a kind such as "date, in Europe/Oslo".'
            )
            remarks.tell(f"The column {self.name!r}", {"several offsets": remark})
        return dates.dt.tz_convert(
            zone or require("pandas", "tables").Timestamp(f"2000-01-01 00:00 {first}").tzinfo
        )

    def _require(self, wanted: str, values: Sequence[Any]) -> None:
        """Each cell that holds anything must have given a value."""
        for row, cell, value in zip(self.rows, self.cells, values, strict=True):
            if value is None and cell is not None:
                raise row.error(
                    f"the column {self.name!r} must hold {wanted}, and has {head(repr(cell), 60)}. "
                    "Mend the cell, or change the column's kind at the end of the module"
                )

    def _ambiguous(self, at: int, readings: str, *options: str) -> ConfigError:
        kinds = " or ".join(f'"{self.declared}, {option}"' for option in options)
        return self.rows[at].error(
            f"{self.cells[at]!r} in the column {self.name!r} may be {readings}. "
            f"Say which at the end of the module, with the kind {kinds}"
        )


def _is_missing(cell: Any) -> bool:
    return cell.strip() in _MISSING if isinstance(cell, str) else cell != cell


def _as_text(cell: Any) -> str | None:
    if cell is None or isinstance(cell, list | dict | bytes):
        return None
    is_a_day = isinstance(cell, datetime) and cell.time() == time()  # A workbook has no dates without a time.
    return str(cell.date() if is_a_day else cell)


def _with_named_month(text: str, order: str) -> str:
    """Given 31/12/2025, pandas would take the day first whatever it was told, and not for the next row."""
    if not (found := re.search(r"(?<![\d.:/-])(\d\d?)[./-] ?(\d\d?)[./-] ?(?=\d\d)", text)):
        return text
    day, month = found.groups() if order == "day first" else reversed(found.groups())
    return text.replace(found[0], f"{day} {_MONTHS.get(int(month), 'no month')} ", 1)


def _as_number(cell: Any, mark: str) -> str | None:
    """The number as Python writes it, or None if the cell is none with this decimal mark."""
    if not isinstance(cell, str):
        return str(cell) if type(cell) in (int, float, Decimal) else None
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    return text.translate(_TO_PLAIN[mark]) if _NUMBERS[mark].fullmatch(text) else None
