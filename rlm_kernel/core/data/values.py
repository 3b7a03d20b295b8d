"""Describes any object within bounds, and stores those that are JSON, tables or both."""

from __future__ import annotations

import copy
import dataclasses
import json
import math
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial, reduce
from itertools import islice
from operator import getitem
from pathlib import PurePath
from typing import Any

from ..events import StoredQuote, TablePreview, Value
from ..quotes.quote import Quote, restored
from ..support import masking
from ..support.text import head, plural, without_addresses
from . import arrow
from .folder import Folder, Private
from .passage import Passage

VALUE_LIMIT = 16_000_000
_DEEPEST = 100


def is_pandas(value: object, *names: str) -> bool:
    """Whether `value` is a DataFrame or a Series, without importing pandas."""
    return any(isinstance(value, loaded("pandas", name)) for name in names or ("DataFrame", "Series"))


def loaded(module: str, name: str) -> Any:
    """A class for `isinstance`, or none if its module is not imported, since then nothing is one."""
    return getattr(sys.modules.get(module), name, ())


def native(value: Any) -> Any:
    """A NumPy scalar as the Python value that it stands for."""
    if not isinstance(value, loaded("numpy", "generic")):
        return value
    plain = value.item()
    if value.dtype.kind not in "mM" or not isinstance(plain, int):
        return plain
    # Python has no type for so fine a time, and its count of units would pass for a number.
    coarse = value.astype(f"{value.dtype.kind}8[us]")
    return coarse.item() if coarse == value and not isinstance(coarse.item(), int) else str(value)


def type_name(value: Any) -> str:
    return "str" if isinstance(value, Passage) else type(native(value)).__name__


def size(value: Any) -> str:
    if isinstance(value, str):
        return plural(len(value), "character")
    if isinstance(value, bytes | bytearray):
        return plural(len(value), "byte")
    if isinstance(value, Folder):
        return plural(len(value), "file")
    if isinstance(value, list | tuple | set | frozenset | dict | deque):
        return plural(len(value), "item")
    if is_pandas(value) or isinstance(value, loaded("numpy", "ndarray")):
        return " x ".join(f"{side:,}" for side in value.shape)
    return ""


def preview(value: Any, limit: int = 200, depth: int = 4) -> str:
    """Like `repr`, but reading only as much of a container as fits in about `limit` characters."""
    if isinstance(value, str):
        return value.stand_in() if isinstance(value, Private) else repr(head(value, limit))
    if isinstance(value, bytes | bytearray):
        return head(repr(value[: limit + masking.LONGEST]), limit)
    if not isinstance(value, list | tuple | set | frozenset | dict | deque):
        try:
            return head(without_addresses(repr(native(value))), limit)
        except Exception as error:
            return f"<{type(value).__name__} whose repr raises {type(error).__name__}>"
    pairs = isinstance(value, dict)
    opening, closing = (
        "{}" if isinstance(value, dict | set | frozenset) else "()" if isinstance(value, tuple) else "[]"
    )
    parts: list[str] = []
    left, share = limit, max(limit // max(min(len(value), 4), 1), 20)
    for item in value.items() if isinstance(value, dict) else value:
        if left <= 0 or depth == 0:
            parts.append("…")
            break
        shown = [preview(part, min(share, max(left, 20)), depth - 1) for part in (item if pairs else [item])]
        parts.append(": ".join(shown))
        left -= len(parts[-1]) + 2
    return opening + ", ".join(parts) + closing


def table(value: Any, rows: int = 20, columns: int = 20) -> TablePreview:
    frame = value.to_frame() if is_pandas(value, "Series") else value
    corner = frame.iloc[:rows, :columns]
    return TablePreview(
        columns=[head(str(name), 100) for name in (frame.index.name or "", *corner.columns)],
        rows=[[head(str(item), 200) for item in row] for row in corner.itertuples(name=None)],
        shape=list(frame.shape),
    )


def jsonable(
    value: Any, fallback: Callable[[Any], Any] = repr, lossy: Callable[[Any], Any] | None = None
) -> Any:
    """The JSON data nearest to `value`; what has no JSON form goes through `fallback`.

    Bytes become base64, a path its name, and keys that are the same as text are numbered, unless
    `lossy` is given: then it gets those.
    """
    if type(value) in (str, int):
        return value
    if isinstance(value, Passage | Quote):
        return str(value)
    value = native(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    convert = partial(jsonable, fallback=fallback, lossy=lossy)
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: convert(item) for key, item in value.items()}
    if lossy and isinstance(value, bytes | bytearray | memoryview | PurePath):
        return lossy(value)
    if is_pandas(value, "DataFrame"):
        frame = value.reset_index(allow_duplicates=True) if _has_labels(value.index) else value
        names = _distinct(frame.columns)
        return convert(frame.set_axis(names, axis="columns").to_dict("records"))
    if is_pandas(value, "Series"):
        return convert(value.to_dict() if value.index.is_unique else value.reset_index(allow_duplicates=True))
    if isinstance(value, Mapping):
        if lossy and len({key if isinstance(key, str) else _key(key) for key in value}) < len(value):
            return lossy(value)
        return dict(zip(_distinct(value), map(convert, value.values()), strict=True))
    if isinstance(value, set | frozenset):  # Equal sets must give equal data, in any process.
        return sorted(
            map(convert, value),
            key=lambda item: (item, "") if isinstance(item, int | float) else (0, str(item)),
        )
    if isinstance(value, list | tuple | deque):
        return [convert(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: convert(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if value is getattr(sys.modules.get("pandas"), "NA", None) or type(value).__name__ == "NaTType":
        return None
    if isinstance(value, loaded("numpy", "ndarray")):
        return convert(list(value) if value.ndim and value.dtype.kind in "mM" else value.tolist())
    if type(value).__module__.startswith(("pyarrow", "polars")):
        for method in ("as_py", "to_pylist", "to_dicts", "to_list"):  # Their reprs leave rows out.
            if hasattr(value, method):
                return convert(getattr(value, method)())
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=fallback, bytes_mode="base64")


def _has_labels(index: Any) -> bool:
    return any(index.names) or index.dtype.kind != "i"


def _distinct(keys: Iterable[Any]) -> list[str]:
    """The keys as JSON's strings. One that is taken gets a number, as in pandas: `n`, `n.1`."""
    names = [
        key if isinstance(key, str) and not isinstance(key, Passage | Quote) else _key(key) for key in keys
    ]
    if len(taken := set(names)) < len(names):
        repeats: dict[str, int] = {}
        for at, name in enumerate(list(names)):
            while name in repeats and names[at] in taken:
                repeats[name] += 1
                names[at] = f"{name}.{repeats[name]}"
            repeats.setdefault(name, 0)
            taken.add(names[at])
    return names


def summarised(value: Any) -> Any:
    """`value` as JSON data, or a preview if it has no such form or reading it would use it up."""
    with suppress(Exception):  # It may hold itself, and its own methods may raise anything.
        if not isinstance(value, Iterator):
            return jsonable(value)
    return preview(value, 4000)


def _key(key: Any) -> str:
    plain = jsonable(key)
    return plain if isinstance(plain, str) else json.dumps(plain)


def as_text(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(jsonable(value), ensure_ascii=False)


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
        if not is_pandas(value) or "kind" not in (stored := store(value, room)):
            return -1
        tables[id(value)] = stored | {"preview": ""}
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


def store(value: Any, limit: int = VALUE_LIMIT) -> Value:
    """Describe `value`, and keep it whole if it is up to `limit` bytes of JSON, a table, or JSON with tables in it."""
    stored = Value(type=type_name(value))
    tables: dict[int, Value] = {}
    stored["preview"] = head(value, 4000) if isinstance(value, str) else preview(value, 4000)
    if is_pandas(value):
        stored["table"] = table(value)
        is_series = is_pandas(value, "Series")
        if data := arrow.write(value.to_frame() if is_series else value, limit):
            stored["kind"] = "series" if is_series else "frame"
            stored["data"] = data | {"named": is_series and value.name is not None}
    elif _room_after(value, limit, tables) < 0:
        pass
    elif tables:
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
    *way, last = path
    reduce(getitem, way, data)[last] = item


def restore(stored: Value) -> Any:
    value, quotes = _restore(stored), stored.get("quotes", [])
    if stored["kind"] not in ("json", "tables"):
        return _with_quoted_cells(value, quotes)
    for quote in quotes:
        if "path" in quote:
            value = _with_quote(value, quote["path"], quote)
    for path, inner in stored["data"]["tables"] if stored["kind"] == "tables" else ():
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


def _restore(stored: Value) -> Any:
    if stored["kind"] == "json":
        return copy.deepcopy(stored["data"])
    return copy.deepcopy(stored["data"]["rest"]) if stored["kind"] == "tables" else _restore_table(stored)


def _restore_table(stored: Value) -> Any:
    frame = arrow.read(stored["data"])
    if stored["kind"] == "frame":
        return frame
    return frame.iloc[:, 0] if stored["data"]["named"] else frame.iloc[:, 0].rename(None)


def evenly_spaced(items: Any, count: int) -> Any:
    """At most about `count` evenly spaced items of a sized iterable."""
    return islice(items, 0, None, max(len(items) // count, 1))
