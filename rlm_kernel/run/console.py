"""The lines that the user types into a waiting run, until the run's own thread takes them."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ..errors import ConfigError
from ..trace.spans import Cell, Span

_for_a_line = ContextVar("for_a_line", default=False)


class Line(NamedTuple):
    run: str  # The id of the run in whose namespace it is to run.
    code: str


class Console:
    """The queue of lines. One runs only between two blocks, since no replay could find a place within one again."""

    def __init__(self) -> None:
        self.queued: list[Line] = []
        self._lock = threading.Lock()
        self._stops: list[Callable[[], None]] = []  # Of the line that is running, and then of its calls.
        self._is_cancelled = False

    @property
    def is_running(self) -> bool:
        return bool(self._stops)

    def add(self, line: Line) -> None:
        with self._lock:
            self.queued = [*self.queued, line]

    def take(self, run: str) -> str | None:
        with self._lock:
            for at, line in enumerate(self.queued):
                if line.run == run:
                    self.queued = self.queued[:at] + self.queued[at + 1 :]
                    return line.code
        return None

    def drop(self, run: str) -> list[str]:
        """Remove the lines that still wait for a run, and give them."""
        return list(iter(lambda: self.take(run), None))

    def cancel(self) -> None:
        """Drop the lines that wait, and stop the one that is running."""
        with self._lock:
            self.queued, stops = [], tuple(self._stops)
            self._is_cancelled = bool(stops)
        for stop in stops:
            stop()

    @contextmanager
    def running(self, stop: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            self._stops.append(stop)
        try:
            yield
        finally:
            with self._lock:
                self._stops.remove(stop)
                self._is_cancelled &= bool(self._stops)

    @contextmanager
    def calling(self, cancel: Callable[[], None]) -> Iterator[None]:
        """Around model calls. Those of a line end when it is stopped, and raise."""
        if not (_for_a_line.get() and self.is_running):
            yield
            return
        with self.running(cancel):
            if self._is_cancelled:
                cancel()
            try:
                yield
            except asyncio.CancelledError:
                if self._is_cancelled:
                    raise ConfigError("The console line that asked for this was stopped.") from None
                raise


@contextmanager
def working_for(span: Span | None) -> Iterator[None]:
    """Tell `Console.calling` whose calls this thread makes, as other runs of the tree may be making theirs."""
    token = _for_a_line.set(is_inside_a_line(span))
    try:
        yield
    finally:
        _for_a_line.reset(token)


def is_inside_a_line(span: Span | None) -> bool:
    """Whether a console line started this batch or child."""
    while span is not None and not (isinstance(span, Cell) and span.console):
        span = span.enclosing
    return span is not None
