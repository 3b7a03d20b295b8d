"""What running model code can reach of its REPL, and for whom each thread or task is working."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import ConfigError
from ..inputs.documents.remarks import Remarks
from .capture import Capture
from .guard import Guard, Returned
from .ownership.subprocesses import Processes
from .screen import as_printed
from .shell_commands import Commands

if TYPE_CHECKING:
    from ..run.loop.question import Bindings
    from .consent.gate import Gate
    from .scope import Scope
    from .state.effects import Listener


class RunningRepl:
    """The part of an `InProcessRepl` that hooks, builtins and threads use while its blocks run."""

    shell: Any  # IPython's, once it is open.

    def __init__(
        self, bindings: Bindings, scope: Scope, namespace: dict[str, Any], commands: Commands
    ) -> None:
        self.bindings, self.scope, self.namespace, self.commands = bindings, scope, namespace, commands
        self.is_open = False
        self.in_console = False  # Whether the block under way is a line of the user's.
        self.gate: Gate | None = None
        self.listener: Listener | None = None  # Of the latest block. A child has its parent's.
        self.remarks = Remarks()
        self.capture = Capture(1000, lambda: None)  # There is one for each block, so it also identifies that.
        self.aborted: weakref.WeakSet[Capture] = weakref.WeakSet()
        self.processes = Processes(lambda name, text: self.capture.write(name, text), commands.environment)
        self.guard = Guard(self.processes.kill)
        self._threads: dict[threading.Thread, Capture] = {}  # Each with the block in which it began its work.
        self._driver: threading.Thread | None = None  # The thread that runs the blocks.
        self._answer: list[Any] = []
        self._pid = os.getpid()

    @property
    def threads(self) -> list[threading.Thread]:
        """The threads that model code started, and those of pools while they do its tasks."""
        return list(self._threads)

    def adopt(self, thread: threading.Thread) -> None:
        """Count a thread as the current block's, so that it is stopped with that."""
        self._threads[thread] = self.capture

    @contextmanager
    def borrowing(self, thread: threading.Thread) -> Iterator[None]:
        """Adopt a pool's thread for the time of one task."""
        if thread in self._threads or thread is self._driver:
            yield
            return
        self.adopt(thread)
        try:
            yield
        finally:
            self._threads.pop(thread, None)

    def write(self, name: str, text: str) -> None:
        if self.processes.pipes:
            if os.getpid() != self._pid:
                os.write(self.processes.pipes[name], text.encode("utf-8", "replace"))
                return
            self.processes.drain()
        self.capture.write(name, as_printed(text))

    def set_answer(self, value: Any) -> None:
        """Note the answer before stopping the block, so that it survives whatever catches the stop."""
        if os.getpid() != self._pid:
            raise ConfigError("RETURN cannot end the run from another process. Call it in the block itself.")
        if self.in_console:
            raise ConfigError("The console cannot end the run. Edit a block to call RETURN, or send a note.")
        if self.guard.pending is None:
            self._answer.append(value)
            self.guard.abort(Returned(), after=0.05 if threading.current_thread() is not self._driver else 1)


class Owner(NamedTuple):
    """For whom a thread or task is working."""

    repl: RunningRepl | None = None  # Model code in this process.
    serving: Scope | None = None  # The run whose tool this is, for model code in another kernel.
    elsewhere: bool = False  # Model code whose run is in another process, and out of reach.
    gate: Gate | None = None  # Where it gets consent. A tool's threads and the sandbox need none.


USER = Owner()
owner = ContextVar("rlm_owner", default=USER)


@contextmanager
def acting_as(new: Owner) -> Iterator[None]:
    token = owner.set(new)
    try:
        yield
    finally:
        owner.reset(token)


def current_repl() -> RunningRepl | None:
    """The REPL whose model code this thread or task is running."""
    return owner.get().repl
