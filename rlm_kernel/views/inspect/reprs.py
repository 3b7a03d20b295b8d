"""Calls a value's own `repr`, which may raise, be slow or never end."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ...core.data import values
from ...core.support import background
from ...core.support.text import head, without_addresses

_SECONDS = 2.0
_SLOW = 0.5  # Seconds. After one that took so long, a page asks no more values of that type.
_TRUSTED = ("builtins", "datetime", "decimal", "fractions", "numpy", "pandas", "pathlib", "uuid")
_slow: ContextVar[set[type]] = ContextVar("slow_reprs")


def is_trusted(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in _TRUSTED


@contextmanager
def one_reading() -> Iterator[None]:
    token = _slow.set(set())
    try:
        yield
    finally:
        _slow.reset(token)


def written(value: Any, limit: int) -> str:
    kind, slow = type(value), _slow.get(set())
    if kind in (int, float, bool, type(None)) or issubclass(kind, values.loaded("numpy", "generic")):
        return _repr(values.native(value), limit)
    shown: list[str] = []
    if kind not in slow:
        began = time.monotonic()
        background.spawn(lambda: shown.append(_repr_until(value, limit, began + _SECONDS)), "repr").join(
            _SECONDS
        )
        if time.monotonic() - began > _SLOW:
            slow.add(kind)
    return "".join(shown) or f"<{kind.__name__} whose repr is slow>"


def _repr_until(value: object, limit: int, deadline: float) -> str:
    """One that loops in Python is ended, so that it does not go on using the processor."""

    def watch(*_: object) -> Any:
        if time.monotonic() > deadline:
            raise SystemExit
        return watch

    sys.settrace(watch)
    try:
        shown = _repr(value, limit) or " "
    finally:
        sys.settrace(None)
    return shown if time.monotonic() < deadline else ""


def _repr(value: object, limit: int) -> str:
    try:
        return without_addresses(head(repr(value), limit))
    except BaseException as error:  # Even an exit, which would end this thread in silence.
        return f"<{type(value).__name__} whose repr raises {type(error).__name__}>"
