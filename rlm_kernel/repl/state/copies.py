"""Copies the user's data for a rerun, so that running recorded cells again cannot change it."""

from __future__ import annotations

import copy
import sys
from collections import defaultdict
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from ..names import global_names
from . import states
from .snapshot import Snapshot, mutable


def with_their_globals(
    variables: dict[str, Any], original: Mapping[str, Any], then: Mapping[str, Any]
) -> dict[str, Any]:
    """`variables`, and those of `original` that their functions use. `then` has the earlier values of some."""
    found, waiting = dict(variables), list(variables.values())
    for value in waiting:
        if isinstance(value, FunctionType) and value.__globals__ is original:
            names = global_names(value.__code__) & original.keys()
            used = {name: then.get(name, original[name]) for name in names}
            waiting += [used[name] for name in used.keys() - found.keys()]
            found = used | found
    return found


def new_namespace(
    variables: dict[str, Any], contexts: list[Any], original: Mapping[str, Any]
) -> tuple[dict[str, Any], list[Any]]:
    """Copies of both, which share what the originals share. Functions from `original` get the copies as globals."""
    namespace, contexts = _deep_copy((variables, contexts))
    for name, old in variables.items():
        if isinstance(old, FunctionType) and old.__globals__ is original:
            new = namespace[name] = FunctionType(
                old.__code__, namespace, old.__name__, old.__defaults__, old.__closure__
            )
            new.__kwdefaults__, new.__doc__, new.__dict__ = old.__kwdefaults__, old.__doc__, dict(vars(old))
    return namespace, contexts


def _deep_copy(value: Any) -> Any:
    """A deep copy, which shares code and the objects that cannot be copied."""
    found = list(Snapshot().walk(value, float("inf")))
    memo: dict[int, Any] = {}
    for subject, state in found:
        if isinstance(state, states.Pandas) and state.shares:
            state.unshare()
        if isinstance(state, states.Pandas | states.Polars):
            memo[id(subject)] = state.saved
        elif isinstance(state, states.Uncopied) or not (state or isinstance(subject, tuple | frozenset)):
            memo[id(subject)] = subject
    memo |= _arrays(
        [state for _, state in found if isinstance(state, states.Array) and not state.saved.dtype.hasobject]
    )
    for table in (state.saved for _, state in found if isinstance(state, states.Pandas)):
        for at, cells in states.object_columns(table).items():  # pandas itself shares the lists in its cells.
            if mutable(cells):
                column = slice(None) if table.ndim == 1 else (slice(None), at)
                table.iloc[column] = copy.deepcopy(cells, memo)
    return copy.deepcopy(value, memo)


def _arrays(arrays: list[states.Array]) -> dict[int, Any]:
    """A copy of each array by its id. Views of one buffer become views of one copy of it."""
    made, views = {id(state.subject): state.saved for state in arrays}, defaultdict(list)
    for array in (state.subject for state in arrays):
        base = array if array.base is None else array.base
        if type(base) is type(array) and base.flags.forc:
            views[id(base)].append((base, array))
    for same in views.values():
        if len(same) == 1:
            continue
        buffer = same[0][0].ravel(order="K").copy()
        for base, array in same:
            offset = array.ctypes.data - base.ctypes.data
            made[id(array)] = sys.modules["numpy"].ndarray(
                array.shape, array.dtype, buffer, offset, array.strides
            )
    return made
