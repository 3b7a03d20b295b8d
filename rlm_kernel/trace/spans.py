"""The parts of a run: iterations, cells, batches and calls, and what they used."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..models.model import Message
from ..records import lines
from ..records.table import RecordTable
from ..support.text import head
from . import events as ev

if TYPE_CHECKING:
    from .run_span import RunSpan
    from .trace import Trace


@dataclass(frozen=True)
class Totals:
    """What calls used, as the provider reported it. None is unknown. Reused calls add only to `reused`."""

    calls: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cached_tokens: int | None = 0
    cost: float | None = 0
    reused: int = 0

    @property
    def tokens(self) -> int | None:
        if self.input_tokens is None or self.output_tokens is None:
            return None
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Totals) -> Totals:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        sums: list[Any] = [None if one is None or two is None else one + two for one, two in pairs]
        return Totals(*sums)


_NOTHING, _MADE, _REUSED = Totals(), Totals(calls=1), Totals(reused=1)


@dataclass(frozen=True)
class Usage:
    """What a run used. `root` is its own turns, and `sub` every other call below it, its children's turns too."""

    root: Totals
    sub: Totals
    total: Totals


class Span:
    """A part of a trace with a start and an end, in seconds since the epoch, inside the `enclosing` span."""

    def __init__(self, event: ev.Started, parent: Span | None) -> None:
        self.id = event.id
        self.started = event.time
        self.ended: float | None = None
        self.enclosing = parent

    @property
    def seconds(self) -> float:
        return (time.time() if self.ended is None else self.ended) - self.started


class Call(Span):
    """One request to a model. `failure` is the kind of its failure, or None."""

    def __init__(self, event: ev.CallStarted, parent: Span | None) -> None:
        super().__init__(event, parent)
        self.model, self.source = event.model, event.source
        self.index, self.records = event.index, event.records
        self.retries: list[str] = []
        self.reply: str | None = None
        self.reasoning = ""
        self.failure: str | None = None
        self.error: str | None = None
        self.start = event
        self.end: ev.CallEnded | None = None

    @property
    def prompt(self) -> str:
        start, table = self.start, getattr(self.enclosing, "table", None)
        if not (start.slots and table):
            return start.prompt
        return start.prompt[: start.at] + lines.text(table.records.at(start.slots)) + start.prompt[start.at :]

    @property
    def status(self) -> str:
        """running, done or failed."""
        if self.ended is None:
            return "running"
        return "failed" if self.failure else "done"

    @property
    def usage(self) -> Totals:
        return self.usage_at_start + self.usage_at_end

    @property
    def usage_at_start(self) -> Totals:
        if self.source == "live":
            return _MADE
        return _NOTHING if self.source == "user" else _REUSED

    @property
    def usage_at_end(self) -> Totals:
        if (end := self.end) is None or self.source != "live":
            return _NOTHING
        calls = 0 if end.sent else -1  # Its start counted it as made.
        return Totals(calls, end.input_tokens, end.output_tokens, end.cached_tokens, end.cost)

    def __repr__(self) -> str:
        result = self.error if self.failure else self.reply
        return f"<Call {self.status} {head(self.prompt, 40)!r} -> {head(result or '', 40)!r}>"


class BatchSpan(Span):
    """One use of `llm`, `llm_batch`, `llm_map`, `rlm` or `rlm_batch`, or a retry that `mends` one.

    Counts are of slots, not calls. Those of a batch include what its `retries` did; `end` has its own alone.
    `table` is shared with its retries. There is none in a trace that was saved without data.
    """

    def __init__(self, event: ev.BatchStarted, parent: Span | None, trace: Trace) -> None:
        super().__init__(event, parent)
        self.kind, self.total, self.system, self.model = event.kind, event.total, event.system, event.model
        self.calls: list[Call] = []
        self.children: list[RunSpan] = []
        self.answered = 0
        self.failures: dict[str, int] = {}
        self.causes: dict[str, str] = {}
        self.refused: str | None = None
        self.nth = 0  # Of a use of `llm`: how many identical ones were answered before it.
        self.was_tried_again = False  # Since it was refused.
        self.is_second_attempt = False  # At what an earlier batch was refused, or failed to answer.
        self.answered_later: set[int] = set()  # Failed slots whose records another batch has answered.
        self.start, self.trace = event, trace
        self.end: ev.BatchEnded | None = None
        self.mends: BatchSpan | None = trace.spans.get(event.mends) if event.mends else None
        self.retries: list[BatchSpan] = []
        self.results: list[ev.RecordsAnswered | ev.RecordsFailed] = []
        self.added: list[int] = []  # For a retry, the slots that were not in the sample before.
        self.table: RecordTable | None = None
        if self.mends:
            self.mends.retries.append(self)
            self.table = self.mends.table
        elif event.task:
            self.table = RecordTable(event)

    @property
    def failed(self) -> int:
        return sum(self.failures.values())

    @property
    def predicted(self) -> int:
        """How many of its answers are a classifier's."""
        if self.mends:
            return 0
        return (
            self.table.predicted
            if self.table
            else max(each.end.predicted if each.end else 0 for each in self.attempts)
        )

    @property
    def failures_left(self) -> dict[str, int]:
        """By kind, its failures that no retry, correction or later batch has made good."""
        batch = self.mends or self
        if self.table is None:
            return {
                kind: min(count, batch.failures[kind])
                for kind, count in self.failures.items()
                if kind in batch.failures
            }
        if not batch.failed or not (self.mends or self.answered_later):
            return batch.failures
        left: Counter[str] = Counter()
        for event, slots in self.failure_events():
            left[event.kind] += len(slots)
        return left

    def failure_events(self) -> Iterator[tuple[ev.RecordsFailed, Sequence[int]]]:
        """The events behind `failures_left`, each with the slots that it still stands for."""
        batch, table = self.mends or self, self.table
        if table is None or not batch.failed:
            return
        yield from ((event, [slot]) for slot, event in table.disputes.items() if not self.mends)
        for event in (each for attempt in self.attempts for each in attempt.results):
            if isinstance(event, ev.RecordsFailed):
                slots = [
                    at for at in event.slots if table.failure(at) is event and at not in batch.answered_later
                ]
                if slots:
                    yield event, slots

    @property
    def refusal(self) -> str | None:
        """Why its latest attempt was refused, unless that was tried again or nothing is left to ask for."""
        batch, latest = self.mends or self, self.attempts[-1]
        return None if latest.was_tried_again or batch.answered == batch.total else latest.refused

    @property
    def not_sampled(self) -> int:
        """How many records of a batch lie outside its sample, and have not been asked for since."""
        if self.mends or not self.start.sample:
            return 0
        if self.table is None:
            return self.total - self.answered - self.failed
        return self.total - max(self.table.stored, self.start.sample)

    @property
    def is_late(self) -> bool:
        """Whether it is a retry that the user made outside the run or the call that made the batch."""
        return self.mends is not None and self.enclosing is self.mends

    @property
    def attempts(self) -> list[BatchSpan]:
        return [self, *self.retries]

    @property
    def late_changes(self) -> int:
        """How many of its answers the user has corrected, or got by a retry, since code took it."""
        if self.mends or not self.table or self.kind in ("rlm", "rlm_batch"):
            return 0
        late = (event for retry in self.retries if retry.is_late for event in retry.results)
        answered = (slot for event in late if isinstance(event, ev.RecordsAnswered) for slot in event.slots)
        # A replay draws the same sample, so it has no use for the records that the user added to it.
        added = (slot for retry in self.retries if retry.is_late for slot in retry.added)
        return len({*self.table.changes, *answered}.difference(added))

    @property
    def changed_at(self) -> list[float]:
        """When labels changed the answers that code had taken."""
        return list(self.table.changes.values()) if self.table and self.late_changes else []

    def note(self, event: ev.RecordsEvent) -> None:
        assert self.table
        self.table.apply(event)
        if isinstance(event, ev.RecordsAnswered | ev.RecordsFailed):
            self.results.append(event)
        if self.mends and isinstance(event, ev.RecordsAdded):
            self.added += event.slots
        if self.mends and isinstance(event, ev.RecordsAnswered):
            self.answered += len(event.slots)
        batch, table = self.mends or self, self.table
        batch.answered, batch.failures = table.answered, +table.failures
        batch.causes = {kind: table.causes[kind] for kind in batch.failures}

    def close(self, event: ev.BatchEnded) -> None:
        self.ended, self.end, self.refused = event.time, event, event.refused
        if self.mends or not self.table:
            self.answered, self.failures, self.causes = event.answered, event.failures, event.causes
        if (batch := self.mends) and not self.table and not event.refused:
            batch.answered += event.answered
            batch.failures, batch.causes = event.failures, event.causes

    def __repr__(self) -> str:
        return f"<{self.kind}: {self.answered} of {self.total} answered, {self.failed} failed>"


class Cell(Span):
    """One block of a reply as it ran, or a line of the user's `console`. `outputs` are nbformat outputs."""

    def __init__(self, event: ev.CellStarted, parent: Span | None) -> None:
        super().__init__(event, parent)
        self.code, self.proposed, self.console = event.code, event.proposed, event.console
        self.changed: list[str] = []
        self.maybe_changed: list[str] = []
        self.status: ev.CellStatus = "running"
        self.outputs: list[ev.Output] = []
        self.error: str | None = None
        self.variables: list[ev.Variable] = []
        self.needs: dict[str, str] = {}
        self.fingerprints: dict[str, str] = {}
        self.batches: list[BatchSpan] = []
        self.estimates: list[ev.CostEstimated] = []

    @property
    def output(self) -> str:
        """The outputs as the text that the model reads."""
        return "".join(map(_as_text, self.outputs))

    @property
    def calls(self) -> list[Call]:
        return [call for batch in self.batches for call in batch.calls]

    @property
    def finished(self) -> bool:
        return self.status not in ("running", "interrupted")

    @property
    def has_run(self) -> bool:
        return self.finished and self.status != "skipped"

    @property
    def is_stopped_line(self) -> bool:
        return self.console and self.status not in ("ok", "error")

    def __repr__(self) -> str:
        return f"<Cell {self.status} {head(self.code, 60)!r}>"


def _as_text(output: ev.Output) -> str:
    if output["output_type"] == "stream":
        return str(output["text"])
    if output["output_type"] == "error":
        return "\n".join(output["traceback"]) + "\n"
    return f"{output['data'].get('text/plain', '[an image]')}\n"


class Iteration(Span):
    """One reply of the model and the cells that it ran. `call` is the request that gave the reply."""

    def __init__(self, event: ev.IterationStarted, parent: Span | None) -> None:
        super().__init__(event, parent)
        self.number = event.number
        self.notes: list[str] = []
        self.cells: list[Cell] = []
        self.all_cells: list[Cell] = []  # With the user's console lines, in the order in which they ran.
        self.attempts: list[Call] = []
        self.sent: tuple[Message, ...] = ()

    @property
    def call(self) -> Call | None:
        return self.attempts[-1] if self.attempts else None

    @property
    def reply(self) -> str:
        return (self.call and self.call.reply) or ""

    @property
    def messages(self) -> list[dict[str, str]]:
        """Exactly what the model was sent."""
        return Message.wire(self.sent)

    @property
    def calls(self) -> list[Call]:
        """The sub-calls of its cells."""
        return [call for cell in self.all_cells for call in cell.calls]

    def console_lines(self, after: int) -> list[Cell]:
        """The console lines that the user typed when so many of its cells had run."""
        found, before = [], 0
        for cell in self.all_cells:
            if not cell.console:
                before += 1
            elif before == after:
                found.append(cell)
        return found

    def __repr__(self) -> str:
        return f"<Iteration {self.number}: {len(self.cells)} cells, {len(self.calls)} calls>"
