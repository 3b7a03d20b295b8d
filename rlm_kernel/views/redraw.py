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
        warnings.warn(f"A view failed; the run is not affected: {error!r}", stacklevel=1)


class Redrawer:
    """Calls `draw` soon after a `request`, once for many that come together. Idle, it has no thread.

    Until it is closed, it also draws after each event of `trees`, and once a second to keep the times current.
    `draw` may return the seconds to wait before it is called again.
    """

    def __init__(self, draw: Callable[[], float | None], *trees: Tree) -> None:
        self._draw, self._trees = draw, trees
        self._lock, self._woken = threading.Lock(), threading.Event()
        self._is_wanted = False
        self._thread: threading.Thread | None = None
        for tree in trees:
            tree.views.append(self)
            self.request()

    def __call__(self, event: ev.Event) -> None:
        self.request(at_once=isinstance(event, ev.Waiting))

    def request(self, *, at_once: bool = False) -> None:
        """Ask for a drawing. Pass `at_once` if the user is waiting for it."""
        with self._lock:
            self._is_wanted = True
            self._thread = self._thread or background.spawn(self._work, "view")
        if at_once:
            self._woken.set()

    def close(self) -> None:
        """Let go of the trees, and wait for a drawing that is under way."""
        for tree in self._trees:
            with tree.lock:
                tree.views.remove(self)
        with self._lock:
            self._trees, self._is_wanted, thread = (), False, self._thread
        self._woken.set()
        if thread:
            thread.join()

    def _work(self) -> None:
        rest, drawn = _FASTEST, 0.0
        while True:
            self._woken.wait(rest)
            self._woken.clear()
            with self._lock:
                is_wanted, self._is_wanted = self._is_wanted, False
                if not (is_wanted or self._trees):
                    self._thread = None
                    return
            if is_wanted or time.monotonic() - drawn >= 1:
                drawn, before = time.monotonic(), time.thread_time()
                with harmless():
                    extra = self._draw() or 0
                    factor = _REST if self._trees else _REST / 10
                    rest = min(max(_FASTEST, factor * (time.thread_time() - before), extra), 2)
