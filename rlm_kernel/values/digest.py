"""Tells whether a value is still what it was in this process, without keeping it or running code of its own."""

from __future__ import annotations

import dataclasses
import pickle
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

from ..answers.failure import Failure
from ..records.batch import Batch
from ..support.checksum import Checksum
from . import loaded

_MOST_BYTES = 2_000_000  # It is taken after every block, of each variable that the block made.
_MOST_CELLS = 100_000
_MOST_OBJECTS = 10_000  # Of the kinds that take a call of Python code each.
_PLAIN_MODULES = ("datetime", "decimal", "fractions", "numpy", "pathlib", "uuid", "zoneinfo")
_PANDAS_SCALARS = ("Interval", "NAType", "NaTType", "Period", "Timedelta", "Timestamp")


def digest(value: object) -> str | None:
    """None for a value that is large, or that holds an object of an unknown kind."""
    if type(value) in (str, bytes):  # Of any size, as Python remembers their hashes.
        return f"{type(value).__name__} {hash(value)}"
    pickler = _DataPickler(checksum := Checksum(_MOST_BYTES), protocol=5)
    pickler.fast = True  # Equal values must give equal bytes, whichever of their parts are one object.
    try:
        pickler.dump(value)
    except Exception:
        return None
    return f"{checksum.size} {checksum.value}"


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
