"""Tables, arrays, lists of records and batches as sheets, and the one page of a sheet that is sent."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, takewhile
from typing import Any

from ...answers.failure import Failure
from ...errors import ConfigError
from ...inputs.folder import Private
from ...records.batch import Batch
from ...records.chunks import UNSTORED
from ...records.readable import ABSENT, text
from ...support.text import clip, head
from ...values import loaded, native
from ..tables.frames import FrameSheet
from ..tables.sheet import COLUMNS, Query, Sheet, phrase
from . import objects, parts
from .objects import is_a, window
from .reprs import is_trusted


def _cell(value: Any) -> Any:
    """A value in a form that can be searched, sorted and written without running code of its own."""
    if type(value) in (str, int, float, bool, type(None)) or value is ABSENT:
        return value
    if is_a(value, Failure):
        return f"Failed ({value.kind}): {value.message}" if value.kind != "not_sampled" else "Not sampled"
    if is_a(value, str) and not is_a(value, Private):
        return str(value)
    if objects.is_simple(value) and is_trusted(value):
        return native(value)
    return objects.brief(value, parts.TEXT_CHARS)


class _Frame(FrameSheet):
    def cell(self, row: int, column: int) -> Any:
        return _cell(super().cell(row, column))

    def column(self, column: int) -> Sequence[Any]:
        return list(map(_cell, super().column(column)))


class _Columns(Sheet):
    """A sheet that is read by columns. `read` gives some rows of one, counted from 0 without the index."""

    def __init__(
        self, names: Sequence[object], size: int, read: Callable[[int, slice], Sequence[Any]]
    ) -> None:
        super().__init__(["", *map(str, names)], size)
        self._read = read

    def cell(self, row: int, column: int) -> Any:
        return _cell(self._read(column - 1, slice(row, row + 1))[0]) if column else row

    def column(self, column: int) -> Sequence[Any]:
        return list(map(_cell, self._read(column - 1, slice(0, self.size)))) if column else range(self.size)


class _Records(Sheet):
    """A batch as its list is now, which code may have changed since the trace saw it."""

    def __init__(self, batch: Batch) -> None:
        ledger = batch._lined_up()
        self._answers, self._records = list.copy(batch), ledger.records.rendered
        self._index = range(len(batch)) if ledger.index is None else ledger.index
        answered = [objects.fields(each) for each in self._answers if not is_a(each, Failure)]
        have_fields = all(answered)
        self._names = list(dict.fromkeys(name for each in answered for name in each)) if have_fields else []
        super().__init__(["index", "record", *map(str, self._names or ["answer"])], len(batch), "record")

    def cell(self, row: int, column: int) -> Any:
        if column == 0:
            return _cell(self._index[row])
        if column == 1:
            record = self._records[row]
            return ABSENT if record is UNSTORED else text(record)
        answer = self._answers[row]
        if is_a(answer, Failure) or not self._names:
            return _cell(answer) if column == 2 else ABSENT
        return _cell(objects.fields(answer).get(self._names[column - 2], ABSENT))

    def status(self, row: int) -> str:
        answer = self._answers[row]
        return "failed" if is_a(answer, Failure) and answer.kind != "not_sampled" else ""

    def statuses(self) -> dict[str, int]:
        return {"failed": sum(self.status(row) == "failed" for row in range(self.size))}


def of(value: Any) -> Sheet | None:
    if is_a(value, Batch):
        with suppress(ConfigError):  # Once it is reordered, it is a list like any other.
            return _Records(value)
    if type(value) in (list, tuple):
        return _of_records(value)
    if is_a(value, loaded("pandas", "Index")):
        return _Frame(value.to_frame(index=False))
    if is_a(value, loaded("pandas", "DataFrame"), loaded("pandas", "Series")):
        return _Frame(value.copy(deep=False))  # Code may go on to drop its rows or add columns.
    if is_a(value, loaded("polars", "DataFrame"), loaded("polars", "Series")):
        frame = value.to_frame() if is_a(value, loaded("polars", "Series")) else value.clone()
        return _Columns(frame.columns, len(frame), lambda at, rows: frame.to_series(at)[rows].to_list())
    if is_a(value, loaded("pyarrow", "Table"), loaded("pyarrow", "RecordBatch")):
        return _Columns(value.schema.names, len(value), lambda at, rows: value.column(at)[rows].to_pylist())
    if is_a(value, loaded("pyarrow", "Array"), loaded("pyarrow", "ChunkedArray")):
        return _Columns(["value"], len(value), lambda _, rows: value[rows].to_pylist())
    if not is_a(value, loaded("numpy", "ndarray")) or value.ndim not in (1, 2):
        return None
    if value.ndim == 2:
        return _Columns(range(value.shape[1]), len(value), lambda at, rows: list(value[rows, at].flat))
    names = value.dtype.names
    return _Columns(
        names or ["value"], len(value), lambda at, rows: list((value[names[at]] if names else value)[rows])
    )


def _of_records(items: Sequence[Any]) -> Sheet | None:
    """Dicts, or objects with fields, make a table if they would fill at least a quarter of its cells."""
    records = list(takewhile(bool, map(objects.fields, items)))
    if len(records) < max(len(items), 2):
        return None
    names = list(dict.fromkeys(chain.from_iterable(records)))
    if 4 * sum(map(len, records)) < len(names) * len(records):
        return None
    titles = [name if type(name) is str else objects.brief(name, 80, 1) for name in names]
    return _Columns(
        titles, len(records), lambda at, rows: [each.get(names[at], ABSENT) for each in records[rows]]
    )


def page(sheet: Sheet, query: Query) -> parts.Rows:
    found = sheet.select(query)
    columns, rows = range(min(len(sheet.columns), parts.MOST_COLUMNS + 1)), query.rows_shown(found)
    room = parts.ROW_CHARS // len(columns)
    cut = f"Only the first {parts.MOST_COLUMNS:,} of its {len(sheet.columns) - 1:,} columns are shown."
    return parts.Rows(
        columns=[head(sheet.columns[at], 200) for at in columns],
        size=sheet.size,
        noun="record" if isinstance(sheet, _Records) else "row",
        found=len(found),
        rows=[(row, [_excerpt(sheet.cell(row, at), query) for at in columns[: COLUMNS + 1]]) for row in rows],
        opened=[
            clip(text(sheet.cell(row, at)), room) for row in rows if row == query.opened for at in columns
        ],
        failed=sheet.statuses().get("failed", 0),
        remark=cut if len(columns) < len(sheet.columns) else "",
    )


def _excerpt(cell: Any, query: Query) -> str:
    """A cell's start, and what the search found if that lies beyond."""
    whole = text(cell)
    found = re.search(phrase(query.text), whole, re.IGNORECASE) if query.text else None
    if found is None or found.end() <= parts.CELL_CHARS:
        return head(whole, parts.CELL_CHARS)
    return head(whole, 300) + window(whole, max(found.start() - 100, 0), parts.CELL_CHARS)
