"""The one event loop on which model calls run, and how a synchronous caller waits for it."""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextvars import Context
from typing import Any, Generic, TypeVar

from .per_process import PerProcess

T = TypeVar("T")


@PerProcess
def loop() -> asyncio.AbstractEventLoop:
    started = asyncio.new_event_loop()
    spawn(started.run_forever, "calls")
    return started


def spawn(target: Callable[[], object], name: str) -> threading.Thread:
    """Start a thread of our own, which belongs to no block even if model code caused it."""
    thread = threading.Thread(target=target, name=f"rlm-{name}", daemon=True)
    Context().run(thread.start)
    return thread


def submit(work: Callable[[], T], name: str) -> Future[T]:
    """Run `work` on a thread of our own. An executor's thread would keep the process from exiting."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    spawn(run, name)
    return future


def soon(callback: Callable[..., object], *arguments: Any) -> None:
    loop().call_soon_threadsafe(callback, *arguments, context=Context())


def later(seconds: float, callback: Callable[[], object]) -> None:
    soon(loop().call_later, seconds, callback)


def at_exit(close: Callable[[], Coroutine[Any, Any, object]]) -> None:
    pid = os.getpid()
    atexit.register(lambda: pid == os.getpid() and Pending(close()).start().done.wait(1))


def wait(*events: threading.Event) -> None:
    while not all(event.wait(0.1) for event in events):  # A wait with no timeout ignores Ctrl-C on Windows.
        pass


class Pending(Generic[T]):
    """A coroutine for the loop. If its waiter is interrupted, it is cancelled and has cleaned up first."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self.done = threading.Event()
        self._coroutine = coroutine
        self._task: asyncio.Task[T] | None = None

    def _begun(self) -> asyncio.Task[T]:
        if self._task is None:
            self._task = asyncio.ensure_future(self._coroutine)
            self._task.add_done_callback(lambda _: self.done.set())
        return self._task

    def start(self) -> Pending[T]:
        soon(self._begun)
        return self

    def cancel(self) -> None:
        soon(lambda: self._begun().cancelling() or self._begun().cancel())

    def result(self) -> T:
        """Start it and wait. It starts only here, so that no interrupt leaves it running with nobody to cancel it."""
        try:
            wait(self.start().done)
        except BaseException:
            self.cancel()
            self.done.wait(2)
            raise
        return self._begun().result()


async def together(work: Iterable[Awaitable[None]]) -> None:
    """Run all of `work`. The first error cancels the rest and is raised as it is."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise
