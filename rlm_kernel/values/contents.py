"""Goes through everything that a value holds, without running a lazy container or using up an iterator."""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Iterable, Iterator, MappingView
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date
from itertools import chain
from numbers import Number
from types import FunctionType, GetSetDescriptorType, MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any

from . import is_pandas, loaded

_EMPTY = frozenset({int, float, bool, bytes, type(None)})
_FLAT = _EMPTY | {str}
_ROW = 100  # The most items of a container that is quicker to look through again than to remember.
_PACKAGE = __name__.partition(".")[0]


def walk(value: Any, *, text: bool) -> Iterator[Any]:
    """The objects in a value, itself included, but for plain data. Strings may be left out unless `text` is set."""
    seen: dict[int, Any] = {}  # Holds the objects too, so that no id is used twice.
    waiting: deque[Iterable[Any]] = deque([[value]])
    while waiting:
        for item in waiting.popleft():
            if (kind := type(item)) in _FLAT:
                if text and kind is str:
                    yield item
                continue
            if kind in (dict, list, tuple) and len(item) <= _ROW:
                row = (*item, *item.values()) if kind is dict else item
                if _FLAT.issuperset(map(type, row)):
                    if text:
                        yield from (part for part in row if type(part) is str)
                    continue
            if id(item) not in seen and not issubclass(kind, (date, Number)):
                seen[id(item)] = item
                yield item
                waiting.append(_parts(item, text))


def _parts(value: Any, text: bool) -> Iterable[Any]:
    if isinstance(value, dict | MappingProxyType):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset | deque | MappingView):
        return list(value)  # type: ignore[arg-type]
    if is_pandas(value, "DataFrame"):
        return [value.index, value.columns, *(column.array for _, column in value.items())]
    if is_pandas(value, "Series"):
        return [value.index, value.array]
    if is_pandas(value, "Index") or isinstance(value, loaded("pandas.api.extensions", "ExtensionArray")):
        holds_objects = value.dtype.kind == "O" and value.dtype.type is not str
        return value.tolist() if holds_objects or (text and value.dtype.kind in "OU") else ()
    if isinstance(value, loaded("numpy", "ndarray")):
        return value.ravel().tolist() if value.dtype.hasobject or (text and value.dtype.kind in "UT") else ()
    if isinstance(value, loaded("polars", "DataFrame")):
        return value.get_columns()  # type: ignore[no-any-return]
    if isinstance(value, loaded("polars", "Series")):
        dtype = str(value.dtype)
        return value.to_list() if dtype == "Object" or (text and dtype == "String") else ()
    if isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools"):
        return _sources(value)
    if isinstance(value, BaseException):
        return value.args
    if isinstance(value, type | ModuleType) or str(type(value).__module__).partition(".")[0] == _PACKAGE:
        return ()  # These lead to whole namespaces, which are no part of the value.
    if isinstance(value, loaded("pydantic", "BaseModel")):
        return [item for _, item in value]
    return _attributes(value)


def _sources(iterator: Iterator[Any]) -> Iterator[Any]:
    """What an iterator draws on: its collections, and the variables that its function names."""
    for source in gc.get_referents(iterator):
        yield source
        if isinstance(source, FunctionType):
            yield from map(source.__globals__.get, source.__code__.co_names)
            yield from gc.get_referents(*source.__closure__ or ())


def _attributes(value: Any) -> Iterator[Any]:
    """An object's attributes, but for the private ones of a library's class."""
    module = type(value).__module__
    is_own = is_dataclass(value) or module == "__main__" or not hasattr(sys.modules.get(module), "__file__")
    return (
        item for name, item in stored_attributes(value).items() if is_own or not str(name).startswith("_")
    )


def stored_attributes(value: object) -> dict[str, Any]:
    """What is in an object's `__dict__` and slots. A property is code, and is not run."""
    for kind in type(value).__mro__:
        if isinstance(reader := vars(kind).get("__dict__"), GetSetDescriptorType | MemberDescriptorType):
            with suppress(AttributeError, TypeError):  # A class that was rebuilt may have another's.
                return {**reader.__get__(value), **filled_slots(value)}
    return filled_slots(value)


def filled_slots(value: object) -> dict[str, Any]:
    found = {}
    slotted = (vars(kind).items() for kind in type(value).__mro__ if "__slots__" in vars(kind))
    for name, slot in chain.from_iterable(slotted):
        if isinstance(slot, MemberDescriptorType):
            with suppress(AttributeError):  # It is empty.
                found[name] = slot.__get__(value)
    return found
