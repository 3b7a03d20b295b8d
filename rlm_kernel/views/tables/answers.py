"""A run's whole answer as a sheet, if it is a table or a list of rows."""

from __future__ import annotations

import weakref
from collections import defaultdict
from contextlib import suppress
from typing import Any

from ... import values
from ...support.masking import mask, mask_json
from ...trace.events import StoredQuote, Value
from ...trace.run_span import RunSpan
from ..inspect.objects import fields
from .frames import FrameSheet
from .sheet import Sheet


class RowsSheet(Sheet):
    """Dicts, dataclasses or pydantic models with the same fields. Each quote is in the cell that holds it."""

    def __init__(self, rows: list[dict[str, Any]], quotes: list[StoredQuote]) -> None:
        names = list(rows[0])
        super().__init__(["", *map(mask, names)], len(rows))
        self._rows, self._names = rows, names
        self._quotes: dict[object, dict[int, list[StoredQuote]]] = defaultdict(lambda: defaultdict(list))
        self.other_quotes: list[StoredQuote] = []
        for quote in quotes:
            if len(path := quote.get("path", [])) > 1 and path[1] in names:
                self._quotes[path[0]][names.index(str(path[1])) + 1].append(quote)
            else:
                self.other_quotes.append(quote)

    def cell(self, row: int, column: int) -> Any:
        if not column:
            return row
        field = self._rows[row].get(self._names[column - 1])
        return mask_json(values.jsonable(field, fallback=values.preview))

    def quotes(self, row: int) -> dict[int, list[StoredQuote]]:
        return self._quotes.get(row, {})


_sheets: weakref.WeakKeyDictionary[RunSpan, Sheet | None] = weakref.WeakKeyDictionary()


def of_answer(run: RunSpan) -> Sheet | None:
    """The run's answer as a sheet, if it is a table that the trace or this process still has."""
    if (stored := run.stored_value) is None:
        return None
    if run not in _sheets:
        _sheets[run] = (_frame if "table" in stored else _rows)(run.objects.value, stored)
    return _sheets[run]


def _frame(value: Any, stored: Value) -> FrameSheet | None:
    if values.is_pandas(value):
        value = value.copy(deep=False)  # The user may go on to drop its rows or add columns.
    with suppress(Exception):  # pandas may be missing, and a trace may be damaged.
        value = values.restore(stored) if "kind" in stored else value
    return FrameSheet(value) if values.is_pandas(value) else None


def _rows(value: Any, stored: Value) -> RowsSheet | None:
    if "kind" in stored:
        value = stored["data"] if stored["kind"] == "json" else None
    if not isinstance(value, list | tuple) or len(value) < 2 or not (names := fields(value[0]).keys()):
        return None
    rows = list(map(fields, value))
    alike = all(isinstance(name, str) for name in names) and all(row.keys() == names for row in rows)
    return RowsSheet(rows, stored.get("quotes", [])) if alike else None
