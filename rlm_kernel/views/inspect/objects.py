"""Describes objects and lists what they hold, without using up an iterator or running a lazy query."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import numbers
import types
import uuid
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count, islice
from pathlib import PurePath
from typing import Any, NamedTuple

from ... import values
from ...answers.failure import Failure
from ...inputs.folder import Folder
from ...support import masking
from ...support.text import encodable, head
from ...values.contents import stored_attributes
from .reprs import written

_CONTAINERS: tuple[Any, ...] = (dict, list, tuple, set, frozenset, deque)
_SIMPLE: tuple[Any, ...] = (numbers.Number, type(None), range, enum.Enum, PurePath, uuid.UUID, Failure)
_SIMPLE += (datetime.date, datetime.time, datetime.timedelta, type, types.ModuleType, types.FunctionType)
_FETCHING = ("__iter__", "__getitem__", "__len__", "__next__", "__await__", "__aiter__")


class Contents(NamedTuple):
    """What a container holds, to be read once. `pairs` are its keys and values, and `label` writes a key."""

    size: int
    pairs: Iterable[tuple[Any, Any]]
    label: Callable[[Any], str] = str

    def between(self, start: int, stop: int) -> Iterator[tuple[str, Any]]:
        # They are all taken first, since a running block may change the container while one is written.
        return ((self.label(key), item) for key, item in list(islice(self.pairs, start, stop)))


def is_a(value: object, *kinds: Any) -> bool:
    """Like `isinstance`, but never asks for `__class__`, which a lazy proxy answers by loading itself."""
    return issubclass(type(value), kinds)


def is_simple(value: object) -> bool:
    return is_a(value, *_SIMPLE, values.loaded("numpy", "generic"))


def may_fetch(value: object) -> bool:
    """Whether it is a collection of an unknown kind. The `repr` of a query, say, may run it."""
    return any(name in vars(base) for base in type(value).__mro__ for name in _FETCHING)


def size(value: Any) -> str:
    if is_a(value, values.loaded("polars", "DataFrame"), values.loaded("pyarrow", "Table")):
        return " x ".join(f"{side:,}" for side in value.shape)
    known = (str, bytes, bytearray, Folder, *_CONTAINERS, values.loaded("numpy", "ndarray"))
    return (
        values.size(value)
        if is_a(value, *known, values.loaded("pandas", "DataFrame"), values.loaded("pandas", "Series"))
        else ""
    )


def about(value: object) -> str:
    return " · ".join(filter(None, [head(type(value).__name__, 100), size(value)]))


def brief(value: Any, limit: int = 200, depth: int = 3) -> str:
    """Like `repr`, in at most about `limit` characters."""
    name = type(value).__name__
    if is_a(value, str, bytes, bytearray):
        return head(values.preview(value, limit), limit + 2)
    if is_simple(value) or (found := contents(value)) is None:
        return f"<{name}>" if may_fetch(value) and not is_simple(value) else written(value, limit)
    if not is_a(value, *_CONTAINERS) and not is_record(value):
        return f"<{name}>"
    parts, left = [], limit
    shown = min(found.size, limit // 3) if depth else 0
    for label, item in found.between(0, shown):
        parts.append(_prefix(value, label) + brief(item, max(left, 20), depth - 1))
        left -= len(parts[-1]) + 2
        if left <= 0:
            break
    if len(parts) < found.size:
        parts.append("…")
    return head(_enclosed(value, ", ".join(parts)), limit)


def _prefix(holder: object, label: str) -> str:
    if is_a(holder, dict):
        return f"{label}: "
    return "" if is_a(holder, *_CONTAINERS) else f"{label}="


def _enclosed(holder: object, inside: str) -> str:
    if is_a(holder, dict, set, frozenset):
        return f"{{{inside}}}"
    if is_a(holder, list, deque):
        return f"[{inside}]"
    return f"({inside})" if is_a(holder, tuple) else f"{type(holder).__name__}({inside})"


def contents(value: Any) -> Contents | None:
    """The entries of a container. A subclass's own methods are not called: they may load or add entries."""
    if is_a(value, Folder):  # Its sizes stand for its files, which are read only when they are opened.
        return Contents(len(value), ((name, value.sizes[name]) for name in value))
    if is_a(value, dict):
        ordered = OrderedDict if is_a(value, OrderedDict) else dict
        return Contents(dict.__len__(value), ordered.items(value), lambda key: brief(key, 80, 1))
    if base := next((base for base in _CONTAINERS if is_a(value, base)), None):
        fields = getattr(type(value), "_fields", ()) if base is tuple else ()
        keys = chain(fields, count(len(fields)))
        return Contents(base.__len__(value), zip(keys, base.__iter__(value), strict=False))
    if is_a(value, values.loaded("numpy", "ndarray")) and value.ndim:
        return Contents(len(value), enumerate(value))
    if is_simple(value) or not (found := attributes(value)):
        return None
    return Contents(len(found), found.items())


def is_record(value: object) -> bool:
    kinds = (types.SimpleNamespace, values.loaded("pydantic", "BaseModel"))
    return is_a(value, *kinds) or dataclasses.is_dataclass(type(value))


def fields(row: Any) -> dict[Any, Any]:
    """What a dict, a dataclass or their like holds. It is empty for anything else."""
    if is_a(row, dict):
        return dict(dict.items(row))
    return attributes(row) if is_record(row) else {}


def attributes(value: object) -> dict[str, Any]:
    """The public attributes that an object stores."""
    return {name: item for name, item in stored_attributes(value).items() if not str(name).startswith("_")}


def window(text: str, start: int, length: int) -> str:
    """A stretch of a text, with keys masked even across its ends, and every other character in its place."""
    before = min(start, masking.LONGEST)
    wide = text[start - before : start + length + masking.LONGEST]
    for key in masking.found_in(wide):
        wide = wide.replace(key, "*" * len(key))
    return encodable(wide[before : before + length])
