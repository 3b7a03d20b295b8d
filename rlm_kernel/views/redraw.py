"""Redraws a view on a thread of its own, so that an event costs the run next to nothing."""

from __future__ import annotations

import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..run.tree import Tree
from ..support import background
from ..trace import events as ev

_FASTEST = 0.1  # The fewest seconds between two drawings.
_REST = 120  # Drawing holds the GIL, so it is followed by a pause this many times as long.


@contextmanager
def harmless() -> Iterator[None]:
    """Turn a view's exception into a warning, so that it cannot end a run that was paid for."""
    try:
        yield
    except Exception as error:
        warnings.warn(f"A view failed and was closed; the run is not affected: {error!r}", stacklevel=1)


class Redrawer:
    """Calls `draw` soon after each event of `trees`, and once a second to keep the times shown current.

    `draw` may return the seconds to wait before it is called again.
    """

    def __init__(self, draw: Callable[[], float | None], *trees: Tree) -> None:
        self._draw = draw
        self._changed = self._closed = False
        self._woken = threading.Event()
        self._thread = background.spawn(self._work, "view")
        for tree in trees:
            tree.views.append(self)

    def __call__(self, event: ev.Event) -> None:
        self._changed = True
        if isinstance(event, ev.Waiting):
            self.wake()

    def wake(self) -> None:
        """Draw at once: the user is waiting for it."""
        self._woken.set()

    def close(self) -> None:
        self._closed = True
        self.wake()
        self._thread.join()

    @harmless()
    def _work(self) -> None:
        rest, drawn = _FASTEST, 0.0
        while True:
            woken = self._woken.wait(rest)
            self._woken.clear()
            if self._closed:
                return
            if woken or self._changed or time.monotonic() - drawn >= 1:
                self._changed, drawn, before = False, time.monotonic(), time.thread_time()
                extra = self._draw() or 0
                rest = min(max(_FASTEST, _REST * (time.thread_time() - before), extra), 2)


class Debouncer:
    """Calls `draw` soon after a `request`, once for many that come together. Idle, it has no thread."""

    def __init__(self, draw: Callable[[], object]) -> None:
        self._draw = draw
        self._lock = threading.Lock()
        self._wanted = self._working = False

    def request(self) -> None:
        with self._lock:
            idle, self._wanted, self._working = not self._working, True, True
        if idle:
            background.spawn(self._work, "view")

    def _work(self) -> None:
        while True:
            with self._lock:
                self._working, self._wanted = self._wanted, False
                if not self._working:
                    return
            before = time.thread_time()
            with harmless():
                self._draw()
            time.sleep(min(max(_FASTEST, _REST * (time.thread_time() - before) / 10), 2))
