"""Checksums of values, which tell whether one is still what it was in this process without keeping a copy."""

from __future__ import annotations

import dataclasses
import pickle
import warnings
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from types import SimpleNamespace
from typing import Any

from ..answers.failure import Failure
from ..records.batch import Batch
from . import loaded

_MOST_BYTES = 2_000_000  # It is taken after every block, of each variable that the block made.
_MOST_PICKLED = 2**30  # Bytes.
_MOST_CELLS = 100_000
_MOST_OBJECTS = 10_000  # Of the kinds that take a call of Python code each.
_PLAIN_MODULES = ("datetime", "decimal", "fractions", "numpy", "pathlib", "uuid", "zoneinfo")
_PANDAS_SCALARS = ("Interval", "NAType", "NaTType", "Period", "Timedelta", "Timestamp")


def digest(value: object) -> str | None:
    """A checksum of plain data, which runs no code of the value's. None if it is large or of an unknown kind."""
    if type(value) in (str, bytes):  # Of any size, as Python remembers their hashes.
        return f"{type(value).__name__} {hash(value)}"
    # With no memo, equal values give equal bytes, whichever of their parts are one object.
    return _checksum(value, _DataPickler, _MOST_BYTES, memoize=False)


def digest_of_pickle(value: object, *, memoize: bool) -> str | None:
    """A checksum of any object, by its own way of being pickled. None if it has none."""
    with warnings.catch_warnings(action="ignore"):
        return _checksum(value, pickle.Pickler, _MOST_PICKLED, memoize=memoize)


def _checksum(value: object, kind: type[pickle.Pickler], most_bytes: int, *, memoize: bool) -> str | None:
    size = checksum = 0

    def write(data: Any) -> None:
        nonlocal size, checksum
        view = pickle.PickleBuffer(data).raw()
        size += view.nbytes
        if size > most_bytes:
            raise OverflowError
        checksum = zlib.crc32(view, checksum)

    pickler = kind(SimpleNamespace(write=write), protocol=5)
    pickler.fast = not memoize
    try:
        pickler.dump(value)
    except Exception:  # An object's own code may raise anything.
        return None
    return f"{size} {checksum}"


class _DataPickler(pickle.Pickler):
    objects = 0

    def reducer_override(self, value: Any) -> Any:
        """It is not asked about Python's own scalars and containers. What it writes is never read back."""
        kind, self.objects = type(value), self.objects + 1
        is_large = issubclass(kind, loaded("numpy", "ndarray")) and value.nbytes > _MOST_BYTES
        if is_large or self.objects > _MOST_OBJECTS:
            raise OverflowError
        if _package(kind) in _PLAIN_MODULES or _is_part_of_a_pickle(value):
            return NotImplemented
        return tuple, (kind.__name__, _data(value))


def _is_part_of_a_pickle(value: Any) -> bool:
    """The classes and functions by which `pickle` would rebuild a plain value."""
    is_code = issubclass(type(value), (type, type(len), type(digest)))
    return is_code and _package(value) in ("builtins", "copyreg", *_PLAIN_MODULES)


def _package(code: Any) -> str:
    return str(code.__module__).partition(".")[0]


def _data(value: Any) -> Any:
    kind = type(value)
    if kind is loaded("pandas", "DataFrame") or kind is loaded("pandas", "Series"):
        if max(value.size, len(value)) > _MOST_CELLS or value.shape[1:] > (200,):
            raise OverflowError
        columns = value.items() if value.ndim == 2 else [(value.name, value)]
        indexes = [(name, value.index.get_level_values(at)) for at, name in enumerate(value.index.names)]
        return [(name, str(each.dtype), _cells(each)) for name, each in (*indexes, *columns)]
    if _package(kind) == "pandas" and kind.__name__ in _PANDAS_SCALARS:
        return repr(value)
    if kind in (Counter, OrderedDict, defaultdict, deque) and len(value) <= _MOST_CELLS:
        return list(value if kind is deque else value.items())
    if kind is Batch:
        return list.copy(value)
    if kind is Failure:
        return value.kind, value.message
    if issubclass(kind, str):
        return str.__hash__(value)
    if dataclasses.is_dataclass(kind) or issubclass(kind, loaded("pydantic", "BaseModel")):
        return vars(value)
    raise TypeError(kind)


def _cells(column: Any) -> Any:
    """The bytes of dates are quicker to read than an object for each."""
    counts = getattr(column.array, "asi8", None)
    return column.tolist() if counts is None else counts.tobytes()
