"""Lets a coroutine wait for a blocking call of ours, and stop that call by being cancelled."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from . import background

P = ParamSpec("P")
T = TypeVar("T")
_GRACE = 1  # Seconds for a stopped call to close its trace. A block that is busy may take longer.


class _Waiter:
    def __init__(self) -> None:
        self.is_cancelled = False
        self.stops: list[Callable[[], object]] = []


_waiter: ContextVar[_Waiter | None] = ContextVar("rlm_waiter", default=None)


@contextmanager
def if_cancelled(stop: Callable[[], object]) -> Iterator[None]:
    """Call `stop` if a coroutine waits for this work and is cancelled, now or before."""
    waiter = _waiter.get() or _Waiter()
    waiter.stops.append(stop)
    try:
        if waiter.is_cancelled:
            stop()
        yield
    finally:
        waiter.stops.remove(stop)


def awaitable(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The function on a thread of its own, since a pool's few threads would limit how many calls can wait."""

    @wraps(function)
    async def aio(*arguments: P.args, **options: P.kwargs) -> T:
        waiter, context = _Waiter(), copy_context()
        context.run(_waiter.set, waiter)
        work = partial(context.run, partial(function, *arguments, **options))
        result = asyncio.wrap_future(background.submit(work, "aio"))
        try:
            return await asyncio.shield(result)
        except asyncio.CancelledError:
            waiter.is_cancelled = True
            for stop in waiter.stops.copy():
                stop()
            result.add_done_callback(lambda _: result.exception())  # Or asyncio would log it.
            await asyncio.wait([result], timeout=_GRACE)
            raise

    return aio
