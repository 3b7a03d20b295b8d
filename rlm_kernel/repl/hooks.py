"""Replaces attributes of other modules for as long as any run needs that, and then puts them back."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

from ..support.per_process import PerProcess
from .consent import callers

Hook = Callable[..., Any]  # Takes whom it acts for, the original, and the original's arguments.

_lock = PerProcess(threading.RLock)
_users: Counter[Hashable] = Counter()
_undo: dict[Hashable, ExitStack] = {}

callers.look_through(__name__)


@contextmanager
def shared(key: Hashable, install: Callable[[ExitStack], object]) -> Iterator[None]:
    """Keep hooks installed while anyone needs them: the first to enter with a key installs, the last removes."""
    with _lock():
        if key not in _undo:
            with ExitStack() as stack:
                install(stack)
                _undo[key] = stack.pop_all()
        _users[key] += 1
    try:
        yield
    finally:
        with _lock():
            _users[key] -= 1
            if not _users[key]:
                del _users[key]
                _undo.pop(key).close()


def replace(stack: ExitStack, target: Any, name: str, value: Any) -> None:
    """Set an attribute until `stack` closes. If someone else has replaced it by then, theirs stays."""
    was_own, original = name in vars(target), vars(target).get(name)

    def restore() -> None:
        if vars(target).get(name) is not value:
            return
        if was_own:
            setattr(target, name, original)
        else:
            delattr(target, name)

    setattr(target, name, value)
    stack.callback(restore)


def wrap(stack: ExitStack, target: Any, name: str, hook: Hook, whom: Callable[[], object]) -> None:
    """Send calls to `hook`, except those for which `whom` gives None."""
    original = getattr(target, name)

    @wraps(original)
    def hooked(*arguments: Any, **options: Any) -> Any:
        if (found := whom()) is None:
            return original(*arguments, **options)
        return hook(found, original, *arguments, **options)

    replace(stack, target, name, hooked)
