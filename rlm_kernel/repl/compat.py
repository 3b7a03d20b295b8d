"""Every use of a private name of asyncio, IPython, ipykernel, matplotlib or multiprocessing, each with its reason.

`tests/repl/test_compat.py` shows at once when a new release of one of them breaks any.
"""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


@contextmanager
def outside_event_loop() -> Iterator[None]:
    """Hide the kernel's loop, which is blocked anyway, so that `await` and `asyncio.run` work in a block.

    asyncio has no public way to run one loop inside another.
    """
    tasks: Any = asyncio.tasks
    if (loop := running_loop()) is None:
        yield
        return
    if task := asyncio.current_task():
        tasks._leave_task(loop, task)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)
        asyncio.set_event_loop(loop)
        if task:
            tasks._enter_task(loop, task)


def answer_for_shell(shell_class: Any, find: Callable[[], Any]) -> None:
    """Let `find` say which shell `get_ipython()` gives, until the program makes a shell of its own.

    The public way to register a shell does so for every thread, and keeps any other from being made.
    """
    shell_class._instance = type("FoundShell", (), {"__get__": lambda *_: find()})()


def abandon(pool: Any) -> None:
    """Let a `multiprocessing` pool whose `__init__` never ran be collected without an error."""
    pool._state = None


def open_figures() -> dict[int, Any]:
    """pyplot's open figures by identity. Its public way to get one also makes it the current figure."""
    registry = getattr(sys.modules.get("matplotlib._pylab_helpers"), "Gcf", None)
    return {id(each): each.canvas.figure for each in registry.get_all_fig_managers()} if registry else {}


def takes_input(kernel: Any) -> bool:
    """Whether the front end answers `input()`. The only public way to learn that is to prompt the user."""
    return bool(kernel._allow_stdin)


def publish_status(kernel: Any, status: str, request: Any) -> None:
    """A front end waits for busy and idle around each request, and ipykernel sends them only for its own."""
    kernel._publish_status(status, "shell", request)
