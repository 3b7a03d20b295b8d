"""Stores a value that is JSON, a table or both, and brings it back."""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from ..answers.quotes.quote import restored
from ..trace.events import StoredQuote, Value
from . import arrow
from .json_data import jsonable
from .kinds import is_pandas, native
from .previews import described, table, type_name

VALUE_LIMIT = 16_000_000
_DEEPEST = 100


def _room_after(value: Any, room: int, tables: dict[int, Value], depth: int = 0) -> int:
    """What is left of `room` once `value` is written; negative if it is too large, or not JSON and tables.

    The `tables` in it are stored on the way, each under the `id` of the object.
    """
    value = native(value)
    if isinstance(value, str):
        return room - len(value) - 2
    if value is None or isinstance(value, bool) or (isinstance(value, float) and math.isfinite(value)):
        return room - len(repr(value))
    if isinstance(value, int) and value.bit_length() < 10_000:
        return room - len(repr(value))
    if not isinstance(value, list | dict):
        if not is_pandas(value) or "kind" not in (stored := whole(value, room)):
            return -1
        tables[id(value)] = Value(type=stored["type"], preview="", table=table(value)) | stored
        return room - arrow.size(stored["data"])
    if depth > _DEEPEST or 2 * len(value) > room:
        return -1
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            return -1
        room -= sum(len(key) + 3 for key in value)
    for item in value.values() if isinstance(value, dict) else value:
        if (room := _room_after(item, room - 1, tables, depth + 1)) < 0:
            break
    return room


def store(value: Any, limit: int = VALUE_LIMIT, describe: Callable[[Any], Value] = described) -> Value:
    """A value as a trace holds it: described, and whole if it can be."""
    return Value(type=type_name(value)) | describe(value) | whole(value, limit)


def whole(value: Any, limit: int = VALUE_LIMIT) -> Value:
    """Its type, and its data if it is up to `limit` bytes of JSON, a table, or JSON with tables in it."""
    stored = Value(type=type_name(value))
    tables: dict[int, Value] = {}
    if is_pandas(value):
        is_series = is_pandas(value, "Series")
        if data := arrow.write(value.to_frame() if is_series else value, limit):
            stored["kind"] = "series" if is_series else "frame"
            stored["data"] = data | {"named": is_series and value.name is not None}
        return stored
    if _room_after(value, limit, tables) < 0:
        return stored
    if tables:
        placed: list[Any] = []
        rest = _without_tables(value, [], tables, placed)
        stored["kind"], stored["data"] = "tables", {"rest": rest, "tables": placed}
    else:
        stored["kind"], stored["data"] = "json", jsonable(value)
    return stored


def _without_tables(value: Any, path: list[Any], tables: dict[int, Value], placed: list[Any]) -> Any:
    """`value` as JSON with None for each table, which is added to `placed` with the path that leads to it."""
    if id(value) in tables:
        placed.append([path, tables[id(value)]])
        return None
    if isinstance(value, dict):
        return {
            str(key): _without_tables(item, [*path, str(key)], tables, placed) for key, item in value.items()
        }
    if isinstance(value, list):
        return [_without_tables(item, [*path, at], tables, placed) for at, item in enumerate(value)]
    return jsonable(value)


def put(data: Any, path: list[Any], item: Any) -> None:
    """Set what `path` leads to in nested lists and dicts."""
    *parents, last = path
    reduce(getitem, parents, data)[last] = item


def restore(stored: Value) -> Any:
    """The value that `whole` stored, with its quotes as `Quote` objects again."""
    data, quotes = stored["data"], stored.get("quotes", [])
    if stored["kind"] not in ("json", "tables"):
        return _with_quoted_cells(_restore_table(stored), quotes)
    rest, tables = (data, []) if stored["kind"] == "json" else (data["rest"], data["tables"])
    value = copy.deepcopy(rest)
    for quote in quotes:
        if "path" in quote:
            value = _with_quote(value, quote["path"], quote)
    for path, inner in tables:
        inside = [each for each in quotes if each.get("path", [])[: len(path)] == path]
        cells: list[StoredQuote] = [each | {"path": each["path"][len(path) :]} for each in inside]
        try:
            put(value, path, _with_quoted_cells(_restore_table(inner), cells))
        except IndexError:
            raise ValueError(f"A table has no place at {path}.") from None
    return value


def _with_quote(data: Any, path: list[Any], quote: StoredQuote) -> Any:
    if not path:
        return restored(data, quote) if isinstance(data, str) else data
    with suppress(LookupError, TypeError):
        data[path[0]] = _with_quote(data[path[0]], path[1:], quote)
    return data


def _with_quoted_cells(table: Any, quotes: list[StoredQuote]) -> Any:
    columns: dict[Any, list[Any]] = {}
    for quote in quotes:
        if len(path := quote.get("path", [])) == 2:
            if path[1] not in columns:
                columns[path[1]] = list(table if table.ndim == 1 else table.iloc[:, path[1]])
            _with_quote(columns[path[1]], path[:1], quote)
    for at, cells in columns.items():
        column = sys.modules["pandas"].Series(cells, index=table.index, dtype=object)
        if table.ndim == 1:
            return column.rename(table.name)
        table.isetitem(at, column)
    return table


def _restore_table(stored: Value) -> Any:
    frame = arrow.read(stored["data"])
    if stored["kind"] == "frame":
        return frame
    return frame.iloc[:, 0] if stored["data"]["named"] else frame.iloc[:, 0].rename(None)
