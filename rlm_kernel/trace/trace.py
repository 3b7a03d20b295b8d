"""Folds events into runs, the same way for a live run and a loaded one."""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, cast

from ..inputs.images.store import ImageStore
from ..models.model import Message
from . import events as ev
from .journal import Journal
from .redact import Redactor
from .run_span import RunSpan
from .samples import Samples
from .spans import BatchSpan, Call, Cell, Iteration, Totals

_alive: weakref.WeakSet[Trace] = weakref.WeakSet()
_alive_lock = threading.Lock()


def copies_of(id: str | None, task: str) -> list[BatchSpan]:
    """A batch in every trace of this process that holds it: loaded twice, or repeated by a follow-up."""
    with _alive_lock:
        found = [trace.spans.get(id) for trace in _alive]
    return [each for each in found if isinstance(each, BatchSpan) and each.start.task == task]


class Trace:
    """The events of one tree and the spans that they describe.

    A follow-up's trace starts with the runs that it follows, so `run` is the latest one at the top.
    """

    # `run/run.py` puts `Run` here, which adds the user's methods.
    run_class: ClassVar[type[RunSpan]] = RunSpan

    def __init__(
        self, events: Iterable[ev.Event] = (), path: Path | None = None, *, crashed: bool = False
    ) -> None:
        """`crashed` says that the process that wrote the events is dead, which no event can tell."""
        self.path = path
        self.events: list[ev.Event] = []
        self.spans: dict[str | None, Any] = {None: None}
        self.run: RunSpan | None = None
        self.batches: list[BatchSpan] = []  # Those made outside any run.
        self.usage = Totals()  # Of the batches outside any run.
        self.images = ImageStore(partial(_folder_of, weakref.ref(self)))
        self.notes: list[str] = []  # The user's, that no request has carried yet.
        self.waiting: ev.Waiting | None = None
        self.delay: ev.Delayed | None = None
        self.lock = threading.RLock()  # Held to add an event, and to read a trace that may get one.
        self.lone_file: Path | None = None  # What it was loaded from, if that has no journal to add to.
        self.journal: Journal | None = None
        self.keeps_data = True  # Whether its folder may hold the data: the setting `trace_data`.
        self._redactor = Redactor()
        # Of its journal, if that has nothing from other processes which this trace lacks.
        self.known_size = 0
        self.samples = Samples()
        self.label_folders: Any = None  # Where its batches' labels are kept: see `records/people.py`.
        self.coder: str | None = None  # If its own call named one.
        # Called with each stored event. A view that outlives its run learns of corrections in this way.
        self.watchers: weakref.WeakSet[Callable[[ev.Event], None]] = weakref.WeakSet()
        self._attempts = _SecondAttempts()
        with _alive_lock:
            _alive.add(self)
        for event in events:
            self.apply(event)
        if crashed:
            self._mark_crashed()

    def write(self, line: str) -> str | None:
        """Add encoded events to the journal, if there is one. Gives a warning if that has just stopped working."""
        if self.journal and not self.keeps_data:
            line = self._redactor.lines(line)
        if self.journal is None or not line:
            return None
        before = self.journal.written
        problem = self.journal.add(line)
        self.known_size += self.journal.written - before
        return problem

    def apply(self, event: ev.Event) -> None:
        parent = self.spans.get(event.parent)
        if isinstance(event, ev.Transient):
            self._show(event, parent)
            return
        self.events.append(event)
        if isinstance(event, ev.RunStarted) and event.settings.get("trace_data") is False:
            self.keeps_data = False
        if isinstance(event, ev.Started):
            self.spans[event.id] = self._open(event, parent)
        else:
            self._update(event, parent)
        if self.watchers:
            self.tell_watchers(event)

    def tell_watchers(self, event: ev.Event) -> None:
        for watcher in list(self.watchers):
            watcher(event)

    def within(self, span: str) -> list[ev.Event]:
        """The events that lie in a span, at any depth."""
        inside, found = {span}, []
        for event in self.events:
            if event.parent in inside:
                found.append(event)
                if isinstance(event, ev.Started):
                    inside.add(event.id)
        return found

    def _mark_crashed(self) -> None:
        """Close what a dead process left open."""
        for span in self.spans.values():
            if span is None or span.ended is not None:
                continue
            span.ended = self.events[-1].time
            if isinstance(span, RunSpan):
                way = "" if span.start.exports else " resume() goes on from the journal."
                span.status, span.error = "crashed", f"Its process died.{way}"
            elif isinstance(span, Cell):
                span.status = "interrupted"
            elif isinstance(span, Call):
                span.failure, span.error = "interrupted", "The process died before the reply came."
            elif isinstance(span, BatchSpan) and span.kind != "llm_map" and not span.table:
                span.answered = sum(call.end is not None and not call.failure for call in span.calls)

    def _count(self, call: Call, used: Totals) -> None:
        """Add to the totals of the runs that a call lies in. Usage is counted nowhere else."""
        if self.run is None:
            self.usage += used
        span, is_turn = call.enclosing, isinstance(call.enclosing, Iteration)
        while span is not None:
            if isinstance(span, RunSpan) and is_turn:
                span.root_usage, is_turn = span.root_usage + used, False
            elif isinstance(span, RunSpan):
                span.sub_usage += used
            span = span.enclosing

    def _open(self, event: ev.Started, parent: Any) -> Any:
        span: Any = None
        match event:
            case ev.CallStarted():
                span = Call(event, parent)
                if isinstance(parent, Iteration):
                    parent.attempts.append(span)
                    parent.sent = tuple(cast(RunSpan, parent.enclosing).history)
                elif parent:
                    parent.calls.append(span)
                self._count(span, span.usage_at_start)
            case ev.BatchStarted():
                span = BatchSpan(event, parent, self)
                if span.kind == "llm":
                    span.nth = self.samples.take(_identical(span))
                self._attempts.started(span)
                holder = parent.enclosing if span.is_late else parent
                (holder.own_batches if isinstance(holder, RunSpan) else (holder or self).batches).append(span)
            case ev.CellStarted():
                span = Cell(event, parent)
                parent.all_cells.append(span)
                if not event.console:
                    parent.cells.append(span)
            case ev.IterationStarted():
                span = Iteration(event, parent)
                _end_iteration(parent, event.time)
                parent.iterations.append(span)
            case ev.RunStarted() if parent is None:
                span = self.run = self.run_class(event, None, self, earlier=self.run)
            case ev.RunStarted():
                span = self.run_class(event, parent, self)
                parent.children.append(span)
                parent.children.sort(key=lambda child: child.start.index)
        return span

    def _update(self, event: ev.Event, span: Any) -> None:
        match event:
            case ev.CallEnded():
                span.ended, span.end = event.time, event
                span.failure, span.error = event.failure, event.error
                span.reply, span.reasoning = event.reply, event.reasoning
                self._count(span, span.usage_at_end)
                self.delay = None
            case ev.CallRetried():
                span.retries.append(event.reason)
                span.reply, span.reasoning = None, ""
            case ev.BatchEnded():
                span.close(event)
                if span.kind == "llm" and not event.answered:
                    self.samples.release(_identical(span), span.nth)
                self._attempts.ended(span)
            case ev.RecordsEvent():
                span.note(event)
            case ev.ImagesAdded():
                self.images.ids |= dict.fromkeys(event.ids)
                self.images.embedded |= event.data
            case ev.CostEstimated() if span is not None:
                span.estimates.append(event)
            case ev.CellEnded():
                span.ended, span.status, span.error = event.time, event.status, event.error
                span.outputs, span.variables, span.needs = event.outputs, event.variables, event.needs
                span.fingerprints = event.fingerprints or {}
                span.changed, span.maybe_changed = event.changed or [], event.maybe_changed or []
            case ev.MessageAdded():
                span.history.append(Message(event.role, event.content, event.aside))
            case ev.MessageShortened():
                span.history[event.index] = replace(span.history[event.index], content=event.content)
            case ev.NoteQueued():
                self.notes.append(event.text)
            case ev.NoteAdded():
                span.notes.append(event.text)
                if event.queued:
                    del self.notes[:1]
            case ev.Notice() if span is not None:
                span.told.append(event.text)
            case ev.Departed():
                span.departure = event.text
            case ev.RunEnded():
                span.ended, span.status, span.error = event.time, event.status, event.error
                span.rebound, span.stored_value = event.rebound, event.value
                _end_iteration(span, event.time)

    def _show(self, event: ev.Transient, span: Any) -> None:
        match event:
            case ev.Waiting():
                self.waiting = event if event.reason else None
            case ev.Delayed():
                self.delay = event
            case _ if span.ended is not None:
                pass
            case ev.ReplyStreamed():
                span.reply = (span.reply or "") + event.text
                span.reasoning += event.reasoning
            case ev.OutputChanged():
                span.outputs = event.outputs


class _SecondAttempts:
    """Notes the failures and refusals that a later batch has made good, so that no view still shows them.

    This is for code that asks again with a new batch. `.retry()` updates the old batch itself.
    """

    def __init__(self) -> None:
        self._refused: list[BatchSpan] = []
        self._failed: dict[str, dict[str, list[tuple[BatchSpan, int]]]] = {}  # By task, and then by record.

    def started(self, batch: BatchSpan) -> None:
        for earlier in self._refused:
            if _question(earlier) == _question(batch):
                earlier.was_tried_again = batch.is_second_attempt = True
        self._refused = [each for each in self._refused if not each.was_tried_again]

    def ended(self, attempt: BatchSpan) -> None:
        if attempt.refused:
            self._refused.append(attempt)
        batch, task = attempt.mends or attempt, attempt.start.task
        if batch.table is None or not (batch.failed or self._failed.get(task)):
            return
        failed = self._failed.setdefault(task, defaultdict(list))
        answered = (event for event in attempt.results if isinstance(event, ev.RecordsAnswered))
        for slot in (slot for event in answered for slot in event.slots) if failed else ():
            for earlier, its_slot in failed.pop(_asked(batch, slot), []):
                earlier.answered_later.add(its_slot)
                attempt.is_second_attempt = True
        for event in attempt.results:
            for slot in event.slots if isinstance(event, ev.RecordsFailed) else ():
                if batch.table.failure(slot) is event:
                    failed[_asked(batch, slot)].append((batch, slot))


def _identical(call: BatchSpan) -> tuple[object, ...]:
    """What identical uses of `llm` share."""
    return call.start.key, call.model and call.model["name"], call.start.options


def _question(attempt: BatchSpan) -> tuple[str, int]:
    batch = attempt.mends or attempt
    return batch.start.task, batch.total


def _asked(batch: BatchSpan, slot: int) -> str:
    """The record of a slot. That of a child is only its question, so its context is added."""
    assert batch.table
    result = batch.table.results[slot]
    child = batch.trace.spans.get(result.call) if result and batch.kind in ("rlm", "rlm_batch") else None
    return repr((batch.table.records[slot], child and child.start.context))


def _folder_of(trace: Callable[[], Trace | None]) -> Path | None:
    alive = trace()
    return alive.path if alive and alive.keeps_data else None


def _end_iteration(run: RunSpan, time: float) -> None:
    if run.iterations:
        run.iterations[-1].ended = time
