"""A run's whole answer as a sheet, if it is a table or a list of rows."""

from __future__ import annotations

import dataclasses
import weakref
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ... import values
from ...support.masking import mask, mask_json
from ...trace.events import StoredQuote, Value
from ...trace.run_span import RunSpan
from .frames import FrameSheet
from .sheet import Sheet


class RowsSheet(Sheet):
    """Dicts, dataclasses or pydantic models with the same fields. Each quote is in the cell that holds it."""

    def __init__(self, rows: Sequence[Any], names: list[str], quotes: list[StoredQuote]) -> None:
        super().__init__(["", *map(mask, names)], len(rows))
        self._rows, self._names = list(rows), names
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
        item, name = self._rows[row], self._names[column - 1]
        field = item.get(name) if isinstance(item, dict) else getattr(item, name, None)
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
    if not isinstance(value, list | tuple) or len(value) < 2 or not (names := _fields(value[0])):
        return None
    first = value[0]
    if isinstance(first, dict):
        alike = all(isinstance(row, dict) and row.keys() == first.keys() for row in value)
    else:
        alike = all(type(row) is type(first) for row in value)
    return RowsSheet(value, names, stored.get("quotes", [])) if alike else None


def _fields(row: Any) -> list[str]:
    if isinstance(row, dict):
        return list(row) if all(isinstance(key, str) for key in row) else []
    if isinstance(row, values.loaded("pydantic", "BaseModel")):
        return list(type(row).model_fields)
    is_instance = dataclasses.is_dataclass(row) and not isinstance(row, type)
    return [field.name for field in dataclasses.fields(row)] if is_instance else []
