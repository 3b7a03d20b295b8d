"""Copies the state of everything mutable that some variables lead to, up to a limit."""

from __future__ import annotations

import array
import dataclasses
import datetime
import enum
import functools
import hashlib
import io
import numbers
import random
import re
import sys
import types
import uuid
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any, TypeGuard

from ...inputs.fingerprint import fingerprint
from ...values import loaded
from ..frames import INSTALLED, OURS, PACKAGE
from ..names import global_names, mentioned_names, rebound_names
from . import states
from .states import State

LIMIT = 100_000_000  # Bytes of copies in one snapshot.
_OVERHEAD = 150  # Bytes that a state takes beside its copy.

_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
_IMMUTABLE: tuple[Any, ...] = (str, bytes, numbers.Number, range, slice, enum.Enum, PurePath, uuid.UUID)
_IMMUTABLE += (re.Pattern, re.Match, datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo)
_IMMUTABLE += (types.GenericAlias, types.UnionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_IMMUTABLE += (types.MemberDescriptorType, types.GetSetDescriptorType, types.ModuleType, random.SystemRandom)
_DICT_VIEWS: tuple[Any, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_IMMUTABLE_FROM = ("typing", "typing_extensions", "pyarrow", PACKAGE)
_LIBRARIES = (OURS, *INSTALLED)
_PLAIN_OBJECTS = (types.SimpleNamespace, UserDict, UserList, ChainMap)
# The attributes through which a callable, or a view of a dict, leads to other objects.
_WRAPPED_ATTRIBUTES = ("__self__", "__func__", "__wrapped__", "func", "args", "keywords", "fget", "fset")
WRAPPERS: tuple[Any, ...] = (types.MethodType, types.BuiltinFunctionType, functools.partial, property)
WRAPPERS += (staticmethod, classmethod, type(functools.cache(len)), functools.cached_property)


class Snapshot:
    """The states of all mutable objects that some variables lead to.

    `states` has each object once, by identity, under the first variable that led to it.

    Given the `namespace` that code runs in, it also follows functions and classes to the data that they use,
    and a module of the user's to those of its variables that the code `mentions`.
    """

    def __init__(self, namespace: Mapping[str, Any] | None = None, mentions: Iterable[str] = ()) -> None:
        self.states: dict[str, dict[int, State]] = {}
        self.size = 0
        self._namespace = namespace
        self._seen: set[int] = set()
        self.mentions = set(mentions)  # It grows by the names in the functions that are found.
        self.uses: set[str] = set()  # The variables of the namespace that those functions read,
        self.rebinds: set[str] = set()  # and those that they bind.
        self._state_class: Any = functools.cache(_state_class)

    def add(self, name: str, value: Any, room: int | None = None) -> dict[int, State]:
        """Copy what `value` leads to, if that fits in `room`."""
        before = self.size
        limit = before + (LIMIT if room is None else room)
        try:
            found = {id(subject): state for subject, state in self.walk(value, limit) if state}
            self._seen.update(found)
        except OverflowError:
            found, self.size = {id(value): states.TooLarge(value)}, before
        self.states[name] = found
        return found

    def walk(self, value: Any, most: float) -> Iterator[tuple[Any, State | None]]:
        """Each object that `value` leads to, with its state if it has one. Raises `OverflowError` past `most`."""
        passed, waiting = {}, mutable([value])
        while waiting:
            subject, state = waiting.pop(), None
            key = id(subject)
            if key in self._seen or key in passed:
                continue
            passed[key] = subject  # Held, so that no temporary object's id is given out again.
            if kind := self._kind(subject):
                self.size += kind.size(subject) + _OVERHEAD
                if self.size > most:
                    raise OverflowError
                try:
                    state = kind(subject)
                    waiting += mutable(state.parts())
                except Exception:  # A subclass may refuse to be read in the usual way.
                    state = states.Uncopied(subject)
            if type(subject) not in (list, dict):
                waiting += mutable(self._links(subject))
            yield subject, state

    def _kind(self, subject: Any) -> type[State] | None:
        """The class of state that fits an object. None if it has no state of its own."""
        found: type[State] | None = self._state_class(type(subject))
        if found is states.Attributes and isinstance(subject, type | types.FunctionType):
            return found if self._namespace is not None and _is_own_code(subject) else None
        if found is states.Array and not subject.flags.writeable:
            return None
        return None if found is states.Uncopied and _is_finished(subject) else found

    def _links(self, subject: Any) -> Iterator[Any]:
        """What an object leads to beside the parts of its state."""
        if isinstance(subject, tuple | frozenset):
            yield from subject
        elif isinstance(subject, WRAPPERS):
            yield from wrapped_by(subject)
        elif isinstance(subject, list | dict | set | deque):
            yield getattr(subject, "__dict__", None) or None
        elif self._namespace is None:
            return
        elif isinstance(subject, types.FunctionType) and _is_own_code(subject):
            yield from (subject.__closure__, subject.__defaults__, subject.__kwdefaults__)
            code = subject.__code__
            self.mentions |= mentioned_names(code)
            if subject.__globals__ is self._namespace:
                self.uses |= global_names(code)
                self.rebinds |= rebound_names(code)
            else:
                yield from _globals(subject.__globals__, global_names(code) | rebound_names(code))
        elif is_own_module(subject) and vars(subject) is not self._namespace:
            yield from _globals(vars(subject), self.mentions)
        elif isinstance(subject, types.FunctionType):
            yield getattr(subject, "__wrapped__", None)
        elif self._state_class(type(subject)) is states.Attributes and _is_own_code(subject):
            yield subject.__bases__ if isinstance(subject, type) else type(subject)


def _globals(variables: dict[str, Any], names: Iterable[str]) -> Iterator[Any]:
    for name in sorted(name for name in names if name.isidentifier() and name[:2] != "__"):
        value = variables.get(name)
        yield value if isinstance(value, types.ModuleType) else states.Global.of(variables, name)


def wrapped_by(wrapper: Any) -> list[Any]:
    """What one of `WRAPPERS` holds: a method's object and function, a partial's arguments, and so on."""
    return [getattr(wrapper, name, None) for name in _WRAPPED_ATTRIBUTES]


def fingerprint_of_variable(value: Any) -> str | None:
    """A hash for the trace, by which another process can recognise a variable. None if reading it raises.

    It is a context's fingerprint, except that it also looks inside arrays and instances.
    """
    kind_of: Any = functools.cache(_state_class)

    def contents(subject: Any) -> Any:
        kind = kind_of(type(subject))
        if kind is states.Array and not subject.dtype.hasobject:
            data = subject.ravel().view("u1")
            return f"{subject.dtype} {subject.shape} {hashlib.sha256(data).hexdigest()}"
        if kind in (states.Array, states.Items):
            return list(subject)
        if kind is states.Bytes:
            return bytes(subject)
        if kind is states.Polars:
            table = subject.to_frame() if hasattr(subject, "to_frame") else subject
            numbers = [column.to_numpy() for column in table if column.dtype.is_numeric()]
            return [table.columns, numbers, table.gather_every(len(table) // 1000 + 1).rows()]
        if (
            callable(subject)
            or isinstance(subject, types.ModuleType)
            or kind in (states.Uncopied, states.Randomness)
        ):
            return "no data"
        return states.Attributes(subject).saved if kind is states.Attributes else None

    with suppress(Exception):
        return fingerprint(value, contents)
    return None


def mutable(items: Iterable[Any]) -> list[Any]:
    """The items that are not plain scalars, and so may be or hold something mutable."""
    return [item for item in items if type(item) not in _ATOMS]


def _state_class(kind: type) -> type[State] | None:
    generators = [loaded("numpy.random", name) for name in ("Generator", "RandomState")]
    stateless = (tuple, frozenset, *_DICT_VIEWS, *WRAPPERS, *_IMMUTABLE)
    scalars = [loaded("numpy", name) for name in ("generic", "dtype", "ufunc")]
    scalars += [loaded("pandas", name) for name in ("Index", "Period", "Interval")]
    known: list[tuple[Any, type[State] | None]] = [
        ((*stateless, *scalars), None),
        ((list, deque), states.Items),
        (set, states.Members),
        (dict, states.Entries),
        ((bytearray, array.array), states.Bytes),
        (types.CellType, states.Closure),
        (states.Global, states.Binding),
        ((random.Random, *generators), states.Randomness),
        (loaded("numpy", "ndarray"), states.Array),
        ((loaded("pandas", "DataFrame"), loaded("pandas", "Series")), states.Pandas),
        ((loaded("polars", "DataFrame"), loaded("polars", "Series")), states.Polars),
        ((type, types.FunctionType, *_PLAIN_OBJECTS), states.Attributes),
    ]
    for bases, state in known:
        if issubclass(kind, bases):
            return state
    if str(kind.__module__).partition(".")[0] in _IMMUTABLE_FROM:
        return None
    # The insides of a library's object may be locks, sockets or caches, which must not be put back.
    return states.Attributes if _is_own_code(kind) or dataclasses.is_dataclass(kind) else states.Uncopied


def _is_finished(subject: Any) -> bool:
    """Whether it is a finished generator or a closed file, which can change no further."""
    if isinstance(subject, types.GeneratorType):
        return subject.gi_frame is None
    return isinstance(subject, io.IOBase) and subject.closed


def is_own_module(subject: Any) -> TypeGuard[types.ModuleType]:
    """Whether it is a module of the user's, as opposed to an installed one or ours."""
    file = vars(subject).get("__file__") if type(subject) is types.ModuleType else None
    return isinstance(file, str) and not file.startswith(_LIBRARIES)


def _is_own_code(subject: Any) -> bool:
    """Whether a function, a class or an instance's class was written by the user or the model."""
    if isinstance(subject, types.FunctionType):
        return not subject.__code__.co_filename.startswith(_LIBRARIES)
    module = (subject if isinstance(subject, type) else type(subject)).__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    return module == "__main__" or bool(file and not file.startswith(_LIBRARIES))
