"""Stops a block: on RETURN, at its time limit, or when the user or the tree says so."""

from __future__ import annotations

import ctypes
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from itertools import takewhile
from types import FrameType
from typing import Any, TypeVar

from ..support import background
from .frames import is_in_block, outward

T = TypeVar("T")
HAS_ALARM = hasattr(signal, "SIGALRM")
_CLEANUP_SECONDS = 0.5  # Seconds that cleanup code gets before a swallowed stop is raised again.


class Stop(SystemExit):
    """Unwinds model code. As a `SystemExit` it passes `except Exception`, and ends a thread silently."""


class Returned(Stop):
    pass


class TimedOut(Stop):
    pass


class Cancelled(Stop):
    """The user stopped a console line."""


def _model_code(work: Callable[[], T]) -> T:
    return work()  # This frame marks the stack: a stop may be raised above it and nowhere else.


def _not_waiting(frame: FrameType | None) -> Iterator[FrameType]:
    """The stack from `frame` outward, as far as the point where a block began to wait for the host."""
    return takewhile(lambda each: each.f_code is not Guard.wait.__code__, outward(frame))


def _in_model_code(frame: FrameType | None) -> bool:
    return any(each.f_code is _model_code.__code__ for each in _not_waiting(frame))


def namespace_of_block(frame: FrameType | None) -> dict[str, Any] | None:
    """The globals of the nearest code on a stack that a block defined, unless the host is working for it."""
    return next((each.f_globals for each in _not_waiting(frame) if is_in_block(each)), None)


def raise_stop_in(thread: int) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(Stop))


def stop_threads(threads: list[threading.Thread]) -> None:
    """Raise a stop in those of the threads that are inside model code."""
    frames = sys._current_frames()
    for thread in threads:
        if any(map(is_in_block, outward(frames.get(thread.ident or 0)))):
            raise_stop_in(thread.ident or 0)


_lock = threading.RLock()
_on_main_thread: list[Guard] = []  # Guards of nested runs on the main thread. The alarm serves the last.


class Guard:
    """Raises `pending` in one REPL's block: by a signal on the main thread, elsewhere between two bytecodes."""

    def __init__(self, unblock: Callable[[], None]) -> None:
        self.pending: BaseException | None = None
        self._unblock = unblock
        self._thread = threading.get_ident()
        self._handlers: dict[int, Any] = {}
        self._running = False
        self._deadline: float | None = None
        self._waiters = 0
        self._waiting_since = 0.0

    def open(self) -> None:
        self._thread = threading.get_ident()
        if HAS_ALARM and threading.current_thread() is threading.main_thread():
            with _lock:
                self._timer, self._opened = signal.setitimer(signal.ITIMER_REAL, 0), time.monotonic()
                self._handlers = {
                    signal.SIGALRM: signal.signal(signal.SIGALRM, lambda _, frame: self._alarm(frame)),
                    signal.SIGINT: signal.signal(signal.SIGINT, _interrupt),
                }
                _on_main_thread.append(self)

    def close(self) -> None:
        self.pending, self._unblock = None, lambda: None
        if self in _on_main_thread:
            with _lock:
                _on_main_thread.remove(self)
                signal.setitimer(signal.ITIMER_REAL, 0)
                for number, handler in self._handlers.items():
                    signal.signal(number, signal.SIG_DFL if handler is None else handler)
                if left := self._timer[0]:  # The host program had an alarm of its own.
                    signal.setitimer(
                        signal.ITIMER_REAL, max(left - time.monotonic() + self._opened, 0.001), self._timer[1]
                    )

    def run(self, work: Callable[[], T], timeout: float | None) -> T:
        with _lock:
            self._waiting_since = time.monotonic()
            self._deadline = None if timeout is None else self._waiting_since + timeout
            self._running = True
            self._arm()
        try:
            self.check()
            return _model_code(work)
        finally:
            self._running = False
            self._arm()

    def wait(self, work: Callable[[], T]) -> T:
        """Run the host's own code for a block. The clock stands still, and no alarm lands in it."""
        self.check()
        with _lock:
            self._waiters += 1
            if self._waiters == 1:
                self._waiting_since = time.monotonic()
        try:
            return work()
        finally:
            with _lock:
                self._waiters -= 1
                if not self._waiters and self._deadline is not None:
                    self._deadline += time.monotonic() - self._waiting_since
                self._arm()

    def abort(self, reason: BaseException, *, after: float = 0.001) -> None:
        """Stop the block, from any thread."""
        with _lock:
            if self.pending is None or not isinstance(reason, Stop):
                self.pending = reason
            self._arm(after)

    def check(self) -> None:
        if self.pending is not None:
            raise self.pending.with_traceback(None)

    def _arm(self, after: float = _CLEANUP_SECONDS) -> None:
        with _lock:
            delay = None
            if self._running and self.pending is not None:
                delay = after
            elif self._running and self._deadline is not None and not self._waiters:
                delay = max(self._deadline - time.monotonic(), 0.001)
            if _on_main_thread and _on_main_thread[-1] is self:
                signal.setitimer(signal.ITIMER_REAL, min(delay or 0, 1e8))
            elif delay is not None and self not in _on_main_thread:
                background.later(delay, self._tick)

    def _is_stop_due(self) -> bool:
        late = self._deadline is not None and not self._waiters and time.monotonic() >= self._deadline
        if self._running and late and self.pending is None:
            self.pending = TimedOut()
        return self._running and self.pending is not None

    def _alarm(self, frame: FrameType | None) -> None:
        due = self._is_stop_due()
        self._arm()
        if due and _in_model_code(frame):
            self.check()

    def _tick(self) -> None:
        if self._is_stop_due():
            self._unblock()
            if _in_model_code(sys._current_frames().get(self._thread)):
                raise_stop_in(self._thread)
            self._arm()


def sees_interrupts() -> bool:
    """Whether a real interrupt would be pending by now, unlike one that model code raised itself."""
    return (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is _interrupt
    )


def _interrupt(*_: object) -> None:
    for guard in _on_main_thread:
        guard.abort(KeyboardInterrupt(), after=_CLEANUP_SECONDS)
    raise KeyboardInterrupt
