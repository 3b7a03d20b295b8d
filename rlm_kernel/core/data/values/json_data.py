"""Turns any object into the JSON data nearest to it."""

from __future__ import annotations

import dataclasses
import json
import math
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import Any

from ...quotes.quote import Quote
from ..passage import Passage
from .kinds import is_pandas, loaded, native
from .previews import preview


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
