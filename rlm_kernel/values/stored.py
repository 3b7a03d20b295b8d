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
from .json_data import distinct_names, jsonable
from .kinds import is_pandas, native
from .previews import described, table, type_name

VALUE_LIMIT = 16_000_000
_DEEPEST = 100


class _CannotStore(Exception):
    """A value is too large, or is not made of JSON and tables."""


def store(value: Any, limit: int = VALUE_LIMIT, describe: Callable[[Any], Value] = described) -> Value:
    """A value as a trace holds it: described, and whole if it can be."""
    return Value(type=type_name(value)) | describe(value) | whole(value, limit)


def whole(value: Any, limit: int = VALUE_LIMIT) -> Value:
    """Its type, and its data if it is up to `limit` bytes of JSON, a table, or JSON with tables in it."""
    stored = Value(type=type_name(value))
    if is_pandas(value):
        is_series = is_pandas(value, "Series")
        if data := arrow.write(value.to_frame() if is_series else value, limit):
            stored["kind"] = "series" if is_series else "frame"
            stored["data"] = data | {"named": is_series and value.name is not None}
        return stored
    with suppress(_CannotStore):
        rest, tables = _taken_apart(value, limit)
        stored["kind"] = "tables" if tables else "json"
        stored["data"] = {"rest": rest, "tables": tables} if tables else rest
    return stored


def _taken_apart(value: Any, room: int) -> tuple[Any, list[Any]]:
    """`value` as JSON with None for each table, and each stored table with the path that leads to it."""
    tables: list[Any] = []

    def take(size: int) -> None:
        nonlocal room
        room -= size
        if room < 0:
            raise _CannotStore

    def convert(item: Any, path: tuple[Any, ...]) -> Any:
        item = native(item)
        if isinstance(item, str):
            take(len(item) + 2)
            return jsonable(item)
        if _is_scalar(item):
            take(len(repr(item)))
            return item
        if isinstance(item, list | dict) and len(path) <= _DEEPEST and 2 * len(item) <= room:
            take(len(item))
            if isinstance(item, list):
                return [convert(each, (*path, at)) for at, each in enumerate(item)]
            if all(isinstance(key, str) for key in item):
                take(sum(len(key) + 3 for key in item))
                pairs = zip(distinct_names(item), item.values(), strict=True)
                return {name: convert(each, (*path, name)) for name, each in pairs}
        if not is_pandas(item) or "kind" not in (stored := whole(item, room)):
            raise _CannotStore
        take(arrow.size(stored["data"]))
        tables.append([list(path), Value(type=stored["type"], preview="", table=table(item)) | stored])
        return None

    return convert(value, ()), tables


def _is_scalar(value: Any) -> bool:
    if isinstance(value, int):
        return value.bit_length() < 10_000
    return value is None or (isinstance(value, float) and math.isfinite(value))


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
            reduce(getitem, path[:-1], value)[path[-1]] = _with_quoted_cells(_restore_table(inner), cells)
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
