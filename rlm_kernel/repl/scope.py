"""Where the work of `llm` and `rlm` goes: to the run whose code called them, or to a tree of its own."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from ..errors import ConfigError
from ..inputs.documents import remarks
from .guard import namespace_of_block
from .running import USER, Owner, RunningRepl, acting_as, owner

if TYPE_CHECKING:
    from ..answers.returns import ReturnType
    from ..records.batch import Batch
    from ..records.estimate import CostEstimate
    from ..records.request import BatchRequest, Fill, Placement
    from ..run.loop.question import Bindings, Question
    from ..trace.run_span import RunSpan
    from .consent.attempts import Attempt
    from .consent.gate import Gate

T = TypeVar("T")
MARK = "RLM_INSIDE_RUN"  # In the environment of a process that model code started.


@dataclass
class Child:
    """A child that is asked for. It carries its whole `text` if it is one plain call."""

    question: Question
    keywords: dict[str, Any]
    return_type: ReturnType | None = None
    text: str | None = None
    pickled: bytes = b""  # Its pickled bindings, if it is to run in another kernel.
    images: list[str] = field(default_factory=list)  # The ids of those in its `text`.
    context: Any = None  # Only in the process that asked for it.


class Scope(Protocol):
    """What serves the calls of a run's code: the `Host`, or in another kernel the `Guest` that relays to it."""

    depth: int
    max_depth: int

    def sub_calls(self, request: BatchRequest, return_type: ReturnType | None, fill: Fill) -> None:
        """Make sub-calls."""

    def estimate(self, request: BatchRequest, return_type: ReturnType | None) -> CostEstimate:
        """Tell what sub-calls would cost."""

    def child(self, child: Child, bindings: Bindings) -> RunSpan:
        """Run one child in this process."""

    def pickle_bindings(self, bindings: Bindings, whose: str) -> bytes:
        """Pickle a child's bindings."""

    def children(self, children: list[Child], place: Placement, fill: Fill) -> None:
        """Run children side by side in other kernels."""

    def refusal(self, attempt: Attempt, ask: bool) -> str | None:
        """Why model code may not do this, or None if it may. Unless `ask` is set, the user is not asked."""


@dataclass
class State:
    """What this process remembers between calls."""

    last: RunSpan | None = None
    last_batch: Batch | None = None
    ambient: Scope | None = None  # For code that is no block: that of a trace notebook.


state = State()
open_repls: list[RunningRepl] = []
_waited_for_by: ContextVar[RunningRepl | None] = ContextVar("rlm_waited_for_by", default=None)


def mark_process() -> None:
    """From now on, this process and those that it starts make no calls outside a run."""
    os.environ[MARK] = "1"


def _caller() -> Owner:
    """The owner of the calling code. A block's function is the run's even on a thread of the user's."""
    if (found := owner.get()) != USER:
        return found
    namespace = namespace_of_block(inspect.currentframe()) if open_repls else None
    repl = next((each for each in open_repls[::-1] if each.namespace is namespace), None)
    return Owner(repl, gate=repl.gate) if repl else Owner(elsewhere=MARK in os.environ)


def gate() -> Gate | None:
    """Where the calling code gets consent. None if it needs none."""
    return _caller().gate


def gate_waited_for() -> Gate | None:
    """The gate of the block for which the host is working."""
    return repl.gate if (repl := _waited_for_by.get()) else None


def find() -> Scope | None:
    """The scope of the run that the calling code belongs to, if any."""
    repl, serving, elsewhere, _ = _caller()
    if elsewhere:
        raise ConfigError(
            "This process works for a run's code, and its calls would escape that run's limits and trace. "
            "Call from the block itself or its threads: llm_batch, llm_map and rlm_batch are parallel already. "
            "In a shell, use the commands rlm and rlm-kernel llm."
        )
    if repl is None:
        return serving or state.ambient
    if not repl.is_open:
        raise ConfigError("The run that started this thread has ended, so it can make no more calls.")
    return repl.scope


def waiting(work: Callable[[], T]) -> T:
    """Do the host's part of a call, during which a block's clock stands still."""
    repl = _caller().repl
    token = _waited_for_by.set(repl)
    try:
        with acting_as(USER):
            return work() if repl is None else repl.guard.wait(work)
    finally:
        _waited_for_by.reset(token)


def is_model_code() -> bool:
    return _caller() != USER


def is_console_line() -> bool:
    return (repl := _caller().repl) is not None and repl.in_console


def repl_worked_for() -> RunningRepl | None:
    """The REPL whose block is running here, or is waiting for what the host does here."""
    return _caller().repl or _waited_for_by.get()


def _remarks_of_block() -> remarks.Remarks | None:
    return repl.remarks if (repl := repl_worked_for()) and repl.is_open else None


remarks.finders.append(_remarks_of_block)


def refuse_in_model_code(what: str) -> None:
    if is_model_code():
        raise ConfigError(
            f"Model code cannot call {what}: a run keeps to the settings and limits that it has."
        )


def _after_fork() -> None:
    open_repls.clear()
    if owner.get() != USER:
        owner.set(owner.get()._replace(elsewhere=True))
        mark_process()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
