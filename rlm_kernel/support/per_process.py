"""Makes things of which a process must have only one."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """Calls a function once for the same arguments. A forked process starts afresh.

    `functools.cache` would not do: threads that ask at the same moment each get a value of their own.
    """

    def __init__(self, make: Callable[..., T]) -> None:
        self._make = make
        self._made: dict[Hashable, T] = {}
        # By process, since a fork may copy one that is held. Reentrant, since a signal's handler may call too.
        self._locks: dict[int, threading.RLock] = {}

    def __call__(self, *arguments: Hashable) -> T:
        pid = os.getpid()
        with self._locks.setdefault(pid, threading.RLock()):
            if (pid, arguments) not in self._made:
                self._made[pid, arguments] = self._make(*arguments)
            return self._made[pid, arguments]

    def cache_clear(self) -> None:
        self._made.clear()
