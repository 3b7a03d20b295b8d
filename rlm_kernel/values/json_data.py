"""Turns any object into the JSON data nearest to it."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import sys
from array import array
from collections import UserList, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any

from ..answers.quotes.quote import Quote
from ..inputs.passage import Passage
from .floats import as_written
from .kinds import loaded, native
from .previews import preview


def jsonable(
    value: Any, fallback: Callable[[Any], Any] = repr, lossy: Callable[[Any], Any] | None = None
) -> Any:
    """The JSON data nearest to `value`; what has no JSON form goes through `fallback`.

    Bytes become base64, a path its name, a named tuple a list, a member of an Enum its value, and keys that are
    the same as text are numbered, unless `lossy` is given: then it gets those, and gives what to write for them.
    """
    if type(value) in (str, int):
        return value
    if isinstance(value, Passage | Quote):
        return str(value)
    value = lossy(value) if lossy and isinstance(value, Enum) else native(value)
    if isinstance(value, float):
        if math.isnan(value):
            return None
        return value if math.isfinite(value) else json.dumps(value)
    if value is None or isinstance(value, str | int):
        return value
    convert = partial(jsonable, fallback=fallback, lossy=lossy)
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: convert(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [convert(item) for item in value]
    if isinstance(value, os.PathLike) and not isinstance(value, PurePath):
        value = Path(os.fsdecode(value))
    if lossy and _loses_meaning(value):
        return convert(lossy(value))
    if isinstance(value, Mapping):
        return dict(zip(distinct_names(value, fallback), map(convert, value.values()), strict=True))
    if isinstance(value, set | frozenset):  # Equal sets must give equal data, in any process.
        return sorted(
            map(convert, value),
            key=lambda item: (item, "") if isinstance(item, int | float) else (0, str(item)),
        )
    if isinstance(value, list | tuple | deque | UserList | array | MappingView | Iterator):
        return [convert(item) for item in value]  # type: ignore[union-attr]
    if lossy and isinstance(value, loaded("pydantic", "BaseModel")):
        return convert(value.model_dump(by_alias=True))
    if (contents := _contents(value)) is not value:
        return convert(contents)
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(
        value, fallback=lambda part: fallback(part) if part is value else convert(part), bytes_mode="base64"
    )


def _loses_meaning(value: Any) -> bool:
    if isinstance(value, Mapping):
        return len({key if isinstance(key, str) else _key(key) for key in value}) < len(value)
    if isinstance(value, tuple):
        return hasattr(value, "_asdict")
    return isinstance(value, bytes | bytearray | memoryview | PurePath)


def _contents(value: Any) -> Any:
    """What a library's container or an object with fields holds, as a list or a dict. Else the value itself."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if fields := getattr(type(value), "__attrs_attrs__", None):
        return {field.name: getattr(value, field.name) for field in fields}
    if type(value) is SimpleNamespace:
        return vars(value)
    if isinstance(value, loaded("numpy", "ndarray")):
        is_plain = value.dtype.kind not in "mMV" and value.dtype.name not in ("float16", "float32")
        return value.tolist() if is_plain else list(value) if value.ndim else value[()]
    if type(value).__module__.startswith(("pyarrow", "polars")):
        for method in ("as_py", "to_pylist", "to_dicts", "to_list"):
            if hasattr(value, method):
                return as_written(getattr(value, method)(), value)
    return _pandas_contents(value)


def _pandas_contents(value: Any) -> Any:
    if not (loaded("pandas", "Series") and loaded("pandas", "api")):  # Another thread may be importing it.
        return value
    pandas = sys.modules["pandas"]
    if value is pandas.NA or value is pandas.NaT:
        return None
    if isinstance(value, pandas.Timestamp | pandas.Timedelta):
        is_finer_than_python = value.nanosecond if isinstance(value, pandas.Timestamp) else value.nanoseconds
        return value.isoformat() if is_finer_than_python else value
    if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return as_written(list(value), value)
    if isinstance(value, pandas.Series) and value.index.is_unique:
        return dict(zip(_pandas_contents(value.index), as_written(list(value), value), strict=True))
    if isinstance(value, pandas.Series):
        return value.reset_index(allow_duplicates=True)
    if isinstance(value, pandas.DataFrame):
        frame = value.reset_index(allow_duplicates=True) if _has_labels(value.index) else value
        frame = frame.set_axis(distinct_names(frame.columns), axis="columns")
        return as_written(frame.to_dict("records"), frame)
    return value


def _has_labels(index: Any) -> bool:
    return any(index.names) or index.dtype.kind != "i"


def distinct_names(keys: Iterable[Any], fallback: Callable[[Any], Any] = repr) -> list[str]:
    """The keys as JSON's strings. One that is taken gets a number, as in pandas: `n`, `n.1`."""
    names = [
        key if isinstance(key, str) and not isinstance(key, Passage | Quote) else _key(key, fallback)
        for key in keys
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


def _key(key: Any, fallback: Callable[[Any], Any] = repr) -> str:
    plain = jsonable(key, fallback)
    return plain if isinstance(plain, str) else json.dumps(plain)


def as_text(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(jsonable(value), ensure_ascii=False)
