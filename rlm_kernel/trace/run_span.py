"""The span of one run: its iterations, answer and usage, as built from its events."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import values
from ..errors import TraceError
from ..models.model import Message
from ..support.text import head, plural
from . import events as ev
from .spans import BatchSpan, Call, Cell, Iteration, Span, Totals, Usage

if TYPE_CHECKING:
    from .trace import Trace

UNSET: Any = object()


@dataclass
class LiveObjects:
    """What a trace cannot hold of a run, and only the process that made it has."""

    value: Any = UNSET
    # The answer as the trace will hold it, from the moment that it is accepted.
    stored: ev.Value | None = None
    variables: dict[str, Any] | None = None
    edited: dict[str, Any] = field(default_factory=dict)  # The variables that it changed in place.
    namespace: dict[str, Any] | None = None
    changes: Any = None  # What a run at the top did to that namespace; see `repl/state/changes.py`.
    read: dict[str, Any] = field(default_factory=dict)  # The user's bindings that it read.
    bindings: Any = None  # Its context, tools and `returns`.
    keywords: Mapping[str, Any] = field(default_factory=dict)  # Those of its call, keys and models included.
    traced: bool = True  # Whether its other settings are known only from a trace.
    resumed: RunSpan | None = None  # The run that this one builds on.
    resumed_by: RunSpan | None = None


class RunSpan(Span):
    """A run as its events describe it. `earlier` is the run that it follows up. Users get the subclass `Run`."""

    def __init__(
        self, event: ev.RunStarted, parent: Span | None, trace: Trace, earlier: RunSpan | None = None
    ):
        super().__init__(event, parent)
        self.query, self.depth, self.earlier = event.query, event.depth, earlier
        self.model, self.sub_model = event.model["name"], event.sub_model["name"]
        self.status: ev.Status = "running"
        self.error: str | None = None
        self.departure: str | None = None
        self.iterations: list[Iteration] = []
        self.own_batches: list[BatchSpan] = []  # Only for a run that is one plain call; others lie in cells.
        self.rebound: list[str] = []
        self.told = list(dict.fromkeys(m["caveat"] for m in (event.model, event.sub_model) if m["caveat"]))
        self.start, self.trace = event, trace
        self.history: list[Message] = list(earlier.history) if earlier else []
        self.stored_value: ev.Value | None = None
        self.objects = LiveObjects()
        self.root_usage = self.sub_usage = Totals()

    @property
    def value(self) -> Any:
        """The returned object; None when there is no answer."""
        if self.objects.value is not UNSET:
            return self.objects.value
        if self.stored_value is None:
            return None
        if "kind" not in self.stored_value:
            raise TraceError(
                f"The answer of run {self.id}, a {self.stored_value['type']}, is not in its trace: only JSON and "
                f"tables of up to {values.VALUE_LIMIT // 10**6} MB are, and it is larger or holds other objects. "
                "replay() computes it again."
            )
        return values.restore(self.stored_value)

    @property
    def notices(self) -> list[str]:
        """What the user was told, and then their notes that it ended too soon to send."""
        unsent = self.trace.notes if self is self.trace.run and self.ended is not None else []
        way = "ask() sends it" if self.status == "returned" else "resume() sends it, and so does ask()"
        if self.start.exports:
            way = "export() again, and send it then"
        why = f"was not delivered, as the run ended before another turn. {way}."
        return self.told + [f"The note “{head(note, 300)}” {why}" for note in unsent]

    @property
    def variables(self) -> dict[str, Any]:
        """What model code bound or changed in place, by name."""
        if self.objects.variables is None:
            raise TraceError(
                f"The variables of run {self.id} are not in this process. replay() rebuilds them."
            )
        return self.objects.edited | self.objects.variables

    @property
    def calls(self) -> list[Call]:
        """Its own sub-calls. Those of its children are in `.children`."""
        return [call for batch in self.batch_spans() for call in batch.calls]

    @property
    def children(self) -> list[RunSpan]:
        return [child for batch in self.batch_spans() for child in batch.children]

    @property
    def parent(self) -> RunSpan | None:
        span = self.enclosing
        while span is not None and not isinstance(span, RunSpan):
            span = span.enclosing
        return span

    @property
    def usage(self) -> Usage:
        # Rebuilding the earlier runs may have needed new calls, and this run paid for them.
        rebuilt = sum((run.sub_usage for run in self.chain()[:-1]), Totals())
        sub = self.sub_usage + replace(rebuilt, reused=0)
        return Usage(self.root_usage, sub, self.root_usage + sub)

    @property
    def path(self) -> Path | None:
        """Its folder, if it has one."""
        return self.trace.path

    @property
    def events(self) -> list[ev.Event]:
        """Its stored events, in order."""
        return (
            list(self.trace.events) if self is self.trace.run else [self.start, *self.trace.within(self.id)]
        )

    def chain(self) -> list[RunSpan]:
        """The runs that this one follows up, oldest first, and itself."""
        return [*self.earlier.chain(), self] if self.earlier else [self]

    def cells(self) -> list[Cell]:
        return [cell for iteration in self.iterations for cell in iteration.all_cells]

    def cells_run(self) -> int:
        """How many cells ran to their end, in this run and those that it follows up."""
        return sum(cell.has_run for run in self.chain() for cell in run.cells())

    def batch_spans(self) -> list[BatchSpan]:
        return self.own_batches + [batch for cell in self.cells() for batch in cell.batches]

    def late_changes(self) -> int:
        """How many answers were corrected or mended after a finished cell had taken them, in children too."""
        own = sum(batch.late_changes for cell in self.cells() if cell.finished for batch in cell.batches)
        return own + sum(child.late_changes() for child in self.children)

    def root_calls(self) -> list[Call]:
        """The requests for its own replies."""
        return [call for iteration in self.iterations for call in iteration.attempts]

    def calls_below(self) -> Iterator[Call]:
        """Its sub-calls, and every call of its children."""
        yield from self.calls
        for child in self.children:
            yield from child.root_calls()
            yield from child.calls_below()

    def __repr__(self) -> str:
        result = self.stored_value.get("preview", "") if self.stored_value else self.error or ""
        counts = f"{plural(len(self.iterations), 'iteration')}, {plural(len(self.calls), 'call')}"
        remarks = "".join(f" {text}" for text in (self.departure, *self.notices) if text)
        if remarks:
            remarks = f" |{remarks}"
        return f"<Run {self.id} {self.status} ({counts}): {head(result, 200)}{remarks}>"
