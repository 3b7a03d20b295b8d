"""Calls a value's own `repr`, which may raise, be slow or never end."""

from __future__ import annotations

import time
from contextvars import ContextVar
from typing import Any

from ... import values
from ...repl.guard import raise_stop_in
from ...support import background
from ...support.text import head, without_addresses

_SECONDS = 2.0
_SLOW = 0.5  # Seconds. After one that took so long, a page asks no more values of that type.
_TRUSTED = ("builtins", "datetime", "decimal", "fractions", "numpy", "pandas", "pathlib", "uuid")
slow_types: ContextVar[set[type]] = ContextVar("slow_types")  # Each reading of a page starts it anew.


def is_trusted(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in _TRUSTED


def written(value: Any, limit: int) -> str:
    kind, slow = type(value), slow_types.get(set())
    if kind in (int, float, bool, type(None)) or issubclass(kind, values.loaded("numpy", "generic")):
        return _repr(values.native(value), limit)
    shown: list[str] = []
    if kind not in slow:
        began = time.monotonic()
        thread = background.spawn(lambda: shown.append(_repr(value, limit)), "repr")
        thread.join(_SECONDS)
        if time.monotonic() - began > _SLOW:
            slow.add(kind)
        if not thread.is_alive():
            return "".join(shown)
        raise_stop_in(thread.ident or 0)  # One that loops in Python must not go on using the processor.
    return f"<{kind.__name__} whose repr is slow>"


def _repr(value: object, limit: int) -> str:
    try:
        return without_addresses(head(repr(value), limit))
    except BaseException as error:  # Even an exit, which would end this thread in silence.
        return f"<{type(value).__name__} whose repr raises {type(error).__name__}>"
