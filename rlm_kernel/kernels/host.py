"""Does what a run's code asks for, in the process that holds the keys, the budget and the journal."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, Literal

from ..answers.returns import ReturnType
from ..errors import Halt
from ..models.caller import Caller
from ..records import map_plan
from ..records.chunks import Chunked
from ..records.estimate import CostEstimate
from ..records.progress import BatchProgress
from ..records.request import BatchRequest, Fill, Placement
from ..repl.consent.attempts import Attempt, Rules
from ..repl.consent.callers import functions_of
from ..repl.protocol import Repl
from ..repl.scope import Child
from ..run.console import working_for
from ..run.loop import lifecycle
from ..run.loop.conversation import Conversation
from ..run.loop.direct import answer_directly
from ..run.loop.loop import Loop
from ..run.loop.question import Bindings
from ..run.tree import new_run_id
from ..settings import for_child
from ..support import background
from ..support.text import digest
from ..trace import events as ev
from ..trace.run_span import RunSpan
from .lease import InProcess, KernelLease, Kernels


class Host:
    """Serves the calls and children of one run, or with no `run`, those of code outside any.

    `builtins` are the names that its blocks start with.
    """

    def __init__(
        self, caller: Caller, kernels: Kernels, builtins: dict[str, Any], run: RunSpan | None = None
    ) -> None:
        self.caller, self.kernels, self.builtins, self.run = caller, kernels, builtins, run
        self.depth, self.max_depth = run.depth if run else 0, caller.settings.max_depth

    @property
    def _cell(self) -> str | None:
        """The latest cell, in which new batches lie."""
        return cells[-1].id if self.run and (cells := self.run.cells()) else None

    @property
    def console_line(self) -> Literal["typed", "repeated"] | None:
        """Whether its code is a line of the user's, and if so, whether that was typed just now."""
        if not (self.run and (cells := self.run.cells()) and cells[-1].console):
            return None
        return "typed" if self.caller.tree.steering.console.is_running else "repeated"

    def sub_calls(self, request: BatchRequest, return_type: ReturnType | None, fill: Fill) -> None:
        with working_for(self.caller.tree.trace.spans.get(cell := self._cell)):
            map_plan.runner(self.caller, request, return_type).run(cell, fill)

    def estimate(self, request: BatchRequest, return_type: ReturnType | None) -> CostEstimate:
        return map_plan.runner(self.caller, request, return_type).estimate(self._cell)

    def refusal(self, attempt: Attempt, ask: bool) -> str | None:
        permissions, set_aside = self.caller.tree.steering.permissions, self.caller.tree.set_aside
        if self.console_line == "typed" and attempt.verb != "create":
            permissions.keep_copy(attempt, False)
            return None
        repeated = self.caller.source.exact
        decide = partial(permissions.refusal, attempt, self.run, repeated=repeated)
        refusal = decide(ask=ask and not set_aside.covers(attempt, repeated=repeated))
        if set_aside.takes(attempt, repeated=repeated, allowed=refusal is None):
            permissions.files.add(attempt.target, self.run.id if self.run else None)
            return None
        return refusal

    def rules(self, bindings: Bindings | None = None) -> Rules:
        """The rules of consent. Tools that come from no run's code are the user's, and are added to them."""
        rules = self.caller.tree.steering.permissions.rules
        if bindings and not self.depth:
            rules.tools += functions_of(bindings.tools).difference(rules.tools)
        return rules

    def child(self, child: Child, bindings: Bindings) -> RunSpan:
        """`rlm(...)` in this process. In a sandboxed tree only a tool can ask that, and its child is sandboxed too."""
        workspace = KernelLease(self.kernels) if self.caller.settings.elsewhere else InProcess({})
        with closing(workspace):
            return self.nested(child, lambda host: workspace.repl(bindings, host))

    def pickle_bindings(self, bindings: Bindings, whose: str) -> bytes:
        if self.run is None:
            self.rules(bindings)
        return self.kernels.pickle_bindings(bindings, whose, relay=self.kernels.sandbox is not None)

    def nested(self, child: Child, repl: Callable[[Host], Repl]) -> RunSpan:
        """Run one child on this thread, in the REPL that `repl` makes for it."""
        caller = self._caller_for(child)
        with self._batch("rlm", [child], Placement(), lambda *_: None) as progress:
            run = self._run_child(caller, child, progress.id, 0, repl)
            _record_result(progress, 0, run, None)
        self.caller.tree.check()
        return run

    def children(self, children: list[Child], place: Placement, fill: Fill, *, sealed: bool = False) -> None:
        """`rlm_batch(...)`. If `sealed` is set, the answers are for another kernel, so they stay pickled."""
        # Callers are made in input order, so that identical children each find their own earlier attempt.
        tree, callers = self.caller.tree, [self._caller_for(child) for child in children]
        waiting = iter(range(len(children)))

        def work() -> None:
            with suppress(Halt):
                for at in waiting:
                    tree.check()
                    self._in_kernel(callers[at], children[at], progress, at, sealed)

        plain = all(child.text is not None for child in children)
        most = tree.settings.concurrency if plain else tree.settings.max_children
        with self._batch("rlm_batch", children, place, fill) as progress:
            workers = [background.submit(work, "child") for _ in children[:most]]
            try:
                _wait_for(workers)
            except BaseException as stop:
                if isinstance(stop, KeyboardInterrupt):
                    tree.interrupt()
                tree.halt("interrupted", "Stopped.")
                _wait_for(workers)
                raise
        for worker in workers:
            worker.result()
        tree.check()

    def _caller_for(self, child: Child) -> Caller:
        tree = self.caller.tree
        settings = for_child(tree.settings, self.caller.settings, self.depth + 1, child.keywords)
        source = self.caller.source.child(key := child.question.key)
        tree.choose(settings.model, tree.route)  # Refuses a third model before any child starts.
        # An identical child is a new sample, and so is the retry of one that failed.
        nth = tree.trace.samples.take(self.caller.place + key)
        return Caller(tree, settings, source, place=digest(self.caller.place, key, nth))

    @contextmanager
    def _batch(
        self, kind: ev.BatchKind, children: list[Child], place: Placement, fill: Fill
    ) -> Iterator[BatchProgress]:
        tree, source = self.caller.tree, self.caller.source
        tree.check()
        key = digest(kind, len(children), [child.question.key for child in children[:20]])
        start = ev.BatchStarted(
            parent=self._cell, id=tree.new_id(), kind=kind, total=len(children), key=key, task="children"
        )
        with BatchProgress(tree, start, place, fill) as progress:
            if not (source.next_batch(start) and source.exact):
                tree.budget.check_calls(len(children))
            progress.add(Chunked.of(child.question.query for child in children))
            yield progress

    def _run_child(
        self, caller: Caller, child: Child, batch: str, index: int, repl: Callable[[Host], Repl]
    ) -> RunSpan:
        tree, plain = caller.tree, child.text is not None
        route = tree.choose(caller.settings.model, tree.route)
        id = tree.new_id() if self.run else new_run_id()  # With no parent, it gets a folder.
        place = {"id": id, "parent": batch, "depth": self.depth + 1, "index": index, "plain": plain}
        run = lifecycle.start(caller, route, child.question, **place)
        with working_for(run):
            if plain:
                answer_directly(caller, route, run, child.text, child.return_type, child.images)
            else:
                host = Host(caller, self.kernels, self.builtins, run)
                Loop(Conversation(caller, route, run), repl(host)).drive(child.question)
        return run

    def _in_kernel(
        self, caller: Caller, child: Child, progress: BatchProgress, at: int, sealed: bool
    ) -> None:
        turn = self.kernels.turn(caller.tree, self.depth + 1) if child.text is None else nullcontext()
        with turn, closing(KernelLease(self.kernels)) as lease:
            repl = partial(lease.child_repl, child, sealed=sealed)
            run = self._run_child(caller, child, progress.id, progress.slots[at], repl)
        is_sealed = sealed and child.text is None
        value = lease.sealed if is_sealed or run.status != "returned" else run.value
        _record_result(progress, at, run, value)


def _wait_for(workers: list[Future[None]]) -> None:
    while wait(workers, timeout=0.1).not_done:  # A wait with no timeout ignores Ctrl-C on Windows.
        pass


def _record_result(progress: BatchProgress, at: int, run: RunSpan, value: Any) -> None:
    if run.status == "returned":
        progress.answer([at], [None], [value], run.id)
    else:
        kind = next((call.failure for call in reversed(run.calls) if run.start.plain), None)
        progress.fail([at], kind or run.status, run.error or "", run.id)
