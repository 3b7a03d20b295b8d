"""Describes the values that a block has made, and gives up on one whose `repr` is slow or never ends."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, TypeVar

from ... import values
from ...trace.events import Value
from ..guard import Guard, Stop, TimedOut

T = TypeVar("T")
_SECONDS = 5.0
# These have no code of their own, and a guard takes time.
_PLAIN = (str, bytes, int, float, bool, type(None))


def of_variable(value: Any) -> str:
    found = _in_time(values.preview, value)
    return _slow(value) if found is None else found


def of_answer(value: Any) -> Value:
    return _in_time(values.described, value) or Value(preview=_slow(value))


def _in_time(describe: Callable[[Any], T], value: Any) -> T | None:
    """`describe(value)`, or None if that is slow. It runs on the block's thread, to which a connection may be tied."""
    if type(value) in _PLAIN:
        return describe(value)
    with closing(Guard(lambda: None)) as guard, suppress(Stop):
        guard.open()
        found = guard.run(lambda: describe(value), _SECONDS)
        # A library may have turned the stop into an error of its own.
        return None if isinstance(guard.pending, TimedOut) else found
    return None


def _slow(value: Any) -> str:
    return f"<{type(value).__name__} whose repr is slow>"
