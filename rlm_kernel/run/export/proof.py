"""Runs a module on a run's context with no model, and refuses it unless it does what the run did."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from os.path import commonprefix
from typing import Any

from ... import values
from ...errors import Halt, TraceError
from ...inputs import context as contexts
from ...kernels.lease import InProcess
from ...records.job import Found, Job, Wanted
from ...records.keys import record_text
from ...records.label_files import LabelFolders
from ...records.recorded_calls import RecordedCalls, grouped
from ...settings import Settings
from ...support.text import head, plural
from ...trace import events as ev
from ...trace.run_span import UNSET, RunSpan
from ...trace.spans import BatchSpan
from ...trace.trace import Trace
from .. import routes
from ..flow import used_batches
from ..launch import Launch, plan_run
from ..loop.recorded_turns import RecordedTurns
from ..rerun import inputs
from ..rerun.namespace import NewNamespace
from ..source import Turn
from ..tree import Tree
from . import module as modules
from .module import Module, Refused

_NO_LIMITS: dict[str, Any] = {
    "max_calls": None,
    "max_total_tokens": None,
    "max_cost": None,
    "confirm_cost": None,
}


class Proof:
    """`supplied` has the user's variables, and like `context` and `tools` is for what the trace does not hold."""

    def __init__(
        self,
        run: RunSpan,
        settings: Settings,
        context: Any,
        tools: Any,
        supplied: Mapping[str, Any],
        rlm: object,
    ) -> None:
        self._rlm = rlm
        self._run, self._ended, self._supplied = run, _as_it_ended(run), supplied
        self._settings = replace(settings, trace_dir=None, step=False, max_iterations=1, **_NO_LIMITS)
        self._expected = _comparable(self._ended.value if "kind" in (run.stored_value or {}) else run.value)
        self._recorded = inputs.recorded(run)
        self._context = (
            inputs.context(run, run, alive=False)
            if context is UNSET
            else contexts.accept(context, self._recorded)
        )
        self.tools = {name: tool for each in run.chain() for name, tool in inputs.tools(each, tools).items()}
        self.used = used_batches(self._ended)
        # How many answers the user has corrected or retried since the run's end.
        self.left_out = sum(each.late_changes() for each in run.chain()) - sum(
            e.late_changes() for e in self._ended.chain()
        )
        self._tree: Tree | None = None
        namespace = self._launch(None)[1]
        needs = (item for each in run.chain() for cell in each.cells() for item in cell.needs.items())
        read = [name for name, kind in dict(needs).items() if name in namespace and not ev.module_of(kind)]
        # Where the run had no context, the data was in the user's variables.
        self.data = [name for name in read if self._context is None and not callable(namespace[name])]
        self.data = [name for name in self.data if not _is_a_constant(namespace[name])] or self.data
        self.offered = [name for name in dict.fromkeys([*self.tools, *read]) if name not in self.data]
        if self._context is None and not self.data:
            raise TraceError(
                f"Run {run.id} had no context and read no variable of yours, so a function would have nothing "
                "to take. Ask again with the data as context, and export that run."
            )
        named = {name: namespace[name] for name in self.data}
        self.context = self._context if not named else named if len(named) > 1 else named[self.data[0]]

    def check(self, module: Module) -> RunSpan:
        """Give the run in which the module was called, or raise `Refused`."""
        named = ", ".join(f"{name!r}: {name}" for name in self.data)
        argument = f"{{{named}}}" if len(self.data) > 1 else self.data[0] if self.data else "context"
        tried, missed = self._call(module, argument)
        if missed or tried.status != "returned":
            told = [cell.output.rstrip() or cell.error or "" for cell in tried.cells()]
            raise Refused(
                missed or f"It gave no answer on the run's context.\n{''.join(told) or tried.error}"
            )
        if left_out := next(_left_out(self.used, tried), None):
            raise Refused(left_out)
        if difference := next(_differences(self._answer(tried), self._expected, "answer(context)"), None):
            raise Refused(f"{difference} It must give the run's answer exactly, in the same form.")
        blind, _ = self._call(module, "object()")
        if blind.status == "returned" and not any(_differences(self._answer(blind), self._expected, "")):
            raise Refused(
                "It gives the same answer when `context` is an empty object. Compute it from the data."
            )
        return tried

    def stop(self, reason: Halt) -> None:
        if tree := self._tree:
            tree.halt(reason.status, reason.message)

    def _answer(self, tried: RunSpan) -> Any:
        try:
            return _comparable(tried.value)
        except TraceError:
            raise Refused(f"It returns a {values.type_name(tried.value)}, and the run did not.") from None

    def _call(self, module: Module, argument: str) -> tuple[RunSpan, str | None]:
        """Also gives the first sub-call that the record does not hold, in words."""
        extras = ", ".join(f"{name!r}: {name}" for name in module.extras)
        call = f"__import__({modules.__name__!r}, fromlist='_').call"
        source = _FromTheRecord(
            self._ended, self.used, f"RETURN({call}({module.code!r}, {argument}, {{{extras}}}))"
        )
        launch, _ = self._launch(source)
        self._tree = launch.tree
        return launch.run(self._rlm), source.missed or launch.tree.missed

    def _launch(self, source: _FromTheRecord | None) -> tuple[Launch, dict[str, Any]]:
        """Each gets new copies of the context and of the user's variables, as they were before the run."""
        run, settings, here = self._run, self._settings, None
        plan = plan_run(run.query, self._context, None, self.tools, settings, self._recorded)
        plan.source = source or plan.source
        if not settings.elsewhere:
            cells = [cell for each in run.chain() for cell in each.cells()]
            here = InProcess(NewNamespace().open(run, cells, [plan.bindings], self._supplied)[0].namespace)
        tree = routes.offline(settings, run)
        tree.trace.label_folders = LabelFolders()  # The answer shows only the labels that the run had.
        tree.set_aside.everything = True
        tree.set_aside.inherit(run.trace.events)
        return Launch(tree, [plan], here, None), here.namespace if here else {}


def _is_a_constant(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and len(value) < 200)


def _as_it_ended(run: RunSpan) -> RunSpan:
    """The run without the corrections, retries and audits that came after its answer, which that does not show."""
    events = run.trace.events
    end = next(
        at for at, event in enumerate(events) if isinstance(event, ev.RunEnded) and event.parent == run.id
    )
    trace = Trace(events[: end + 1], run.path)
    found: RunSpan = trace.spans[run.id]
    return found


class _FromTheRecord(RecordedCalls):
    """One turn that runs `code`. A record gets what it last came to in the run, in a `used` batch if one had it."""

    def __init__(self, run: RunSpan, used: list[BatchSpan], code: str) -> None:
        super().__init__(run.chain()[::-1])
        made = [batch for each in run.chain() for batch in each.batch_spans()]
        self._use([[*used, *(batch for batch in reversed(made) if batch not in used and not batch.refused)]])
        self.turns = [Turn.of_code(code)]
        self.missed: str | None = None

    def _has_the_model_of(self, job: Job, attempt: BatchSpan) -> bool:
        return True

    def find(self, placed: list[BatchSpan], job: Job, wanted: Wanted) -> Iterator[Found]:
        yield from super().find(placed, job, wanted)
        known = self.outcomes(job.task)
        left = {at: key for each in wanted.chunks() for key, at in each.items()}
        yield from grouped({at: known[key][-1] for at, key in left.items() if known.get(key)}, {})
        labelled = {label["record"] for labels in self._labels.values() for label in labels}
        if missing := [at for at in left if at in wanted and labelled.isdisjoint(job.items.keys([at]))]:
            self.missed = self.missed or self._why(job, missing)

    def _why(self, job: Job, missing: list[int]) -> str:
        request, tables = job.request, (batch.table for batch in self._by_task.get(job.task, ()))
        known = {record_text(table.records[slot]) for table in tables if table for slot in table.in_order()}
        if not known:
            return (
                f"The run made no call like its {request.kind}{_quoted(request.instruction)}. "
                "The instruction, `system` and `returns`, with the order of its labels, must be the run's own."
            )
        first = record_text(job.items[missing[0]])
        if first in known:
            return f"Its {request.kind} asks more often than the run did about {_excerpt(first, first)}."
        nearest = max(sorted(known), key=lambda text: _shared_start(text, first))
        return (
            f"Its {request.kind} sends what the run never sent, in {len(missing):,} of {len(job.items):,} places. "
            f"The first is {_excerpt(first, nearest)}, and the run's nearest was {_excerpt(nearest, first)}. "
            "Build them just as the run did."
        )

    def child(self, key: str) -> RecordedCalls:
        if not (attempts := self._next(key)):
            self.missed = (
                self.missed or "It starts a child with a query or a context that the run did not use."
            )
            return RecordedCalls([])
        child = RecordedTurns(attempts, stop_at_end=True)
        child.exact = True
        return child


def _shared_start(one: str, other: str) -> int:
    return len(commonprefix([one, other]))  # noqa: RUF071  These are texts, and no paths.


def _excerpt(key: str, other: str) -> str:
    """A record, from shortly before where it differs from another."""
    start = max(_shared_start(key, other) - 80, 0) if key != other else 0
    shown = repr(head(key[start:].lstrip("\0"), 200))
    return f"…{shown}" if start else shown


def _quoted(instruction: str) -> str:
    return f" with the instruction {head(instruction, 300)!r}" if instruction else ""


def _answered(batch: BatchSpan) -> set[str]:
    """What a batch has answers to: records, or for children their questions."""
    if batch.kind in ("rlm", "rlm_batch"):
        return {child.start.key for each in batch.attempts for child in each.children}
    assert batch.table
    slots = (slot for slot in batch.table.in_order() if batch.table.status(slot) not in ("failed", "waiting"))
    return {record_text(batch.table.records[slot]) for slot in slots}


def _left_out(used: Iterable[BatchSpan], tried: RunSpan) -> Iterator[str]:
    asked: dict[str, set[str]] = defaultdict(set)
    for batch in tried.batch_spans():
        asked[batch.start.task] |= _answered(batch)
    for batch in used:
        if missing := (records := _answered(batch)) - asked[batch.start.task]:
            part = "" if missing == records else f"{plural(len(missing), 'record')} of "
            yield (
                f"It leaves out {part}a batch that the answer used: the {batch.kind} of "
                f"{plural(batch.total, 'record')}{_quoted(batch.start.instruction)}. "
                "New data will need that call, so its results cannot be constants."
            )


def _comparable(value: Any) -> Any:
    def refuse(part: Any) -> Any:
        raise TraceError(
            f"The answer holds a {type(part).__name__}, which cannot be compared with another, so no function "
            "could be checked. Follow up with ask() for the data behind it, and export that run."
        )

    return values.jsonable(value, refuse)


def _differences(got: Any, wanted: Any, place: str) -> Iterator[str]:
    """Between two pieces of JSON data. Floats may differ as sums in another order do."""
    if isinstance(got, dict) and isinstance(wanted, dict) and got.keys() == wanted.keys():
        for key in wanted:
            yield from _differences(got[key], wanted[key], f"{place}[{key!r}]")
    elif isinstance(got, list) and isinstance(wanted, list) and len(got) == len(wanted):
        for at, pair in enumerate(zip(got, wanted, strict=True)):
            yield from _differences(*pair, f"{place}[{at}]")
    elif not _same(got, wanted):
        now, then = (
            values.preview(each, 600) + (f" ({values.size(each)})" if isinstance(each, list | dict) else "")
            for each in (got, wanted)
        )
        yield f"{place} is {now}, and in the run it was {then}."


def _same(one: Any, other: Any) -> bool:
    if type(one) is type(other) is float:
        return math.isclose(one, other, rel_tol=1e-12)
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
