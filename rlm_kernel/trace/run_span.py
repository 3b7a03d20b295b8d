"""`Run`: the trace of one question, and what a user can do with it."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from .. import values
from ..audit.basis import Basis
from ..errors import RunError, TraceError
from ..models.model import Message
from ..support.text import head, plural
from . import events as ev
from .spans import BatchSpan, Call, Cell, Iteration, Span, Totals, Usage

if TYPE_CHECKING:
    from ..records.batch import Batch
    from .trace import Trace

UNSET: Any = object()


class _Methods(Protocol):
    """The methods of a `Run` that need more than its events: the disk, a model, a REPL or a screen."""

    def save(self, run: Run, path: Path, *, data: bool) -> Path: ...
    def ask(self, run: Run, query: str, keywords: dict[str, Any]) -> Run: ...
    def resume(self, run: Run, keywords: dict[str, Any]) -> Run: ...
    def replay(self, run: Run, keywords: dict[str, Any]) -> Run: ...
    def recompute(self, run: Run) -> Run: ...
    def fork(
        self, run: Run, at: int, code: str | None, note: str | None, keywords: dict[str, Any]
    ) -> Run: ...
    def export(self, run: Run, path: Path, keywords: dict[str, Any]) -> Path: ...
    def undo(self, run: Run) -> list[str]: ...
    def batches(self, run: Run) -> list[Batch]: ...
    def display(self, run: Run) -> None: ...
    def render(self, run: Run) -> str: ...
    def unpickle(self, events: list[ev.Event], path: Path | None, crashed: bool) -> Run | None: ...


def _methods() -> _Methods:
    # Found by name, because an unpickled run has no maker that could hand them over.
    return cast(_Methods, pkgutil.resolve_name("rlm_kernel.run.run"))


@dataclass
class LiveObjects:
    """What a trace cannot hold of a run, and only the process that made it has."""

    value: Any = UNSET
    stored: ev.Value | None = (
        None  # The answer as the trace will hold it, from the moment that it is accepted.
    )
    variables: dict[str, Any] | None = None
    edited: dict[str, Any] = field(default_factory=dict)  # The variables that it changed in place.
    namespace: dict[str, Any] | None = None
    changes: Any = None  # What a run at the top did to that namespace; see `repl/state/changes.py`.
    read: dict[str, Any] = field(default_factory=dict)  # The user's bindings that it read.
    bindings: Any = None  # Its context, tools and `returns`.
    keywords: Mapping[str, Any] = field(default_factory=dict)  # Those of its call, keys and models included.
    traced: bool = True  # Whether its other settings are known only from a trace.
    resumed: Run | None = None  # The run that this one builds on.
    resumed_by: Run | None = None


class Run(Span):
    """The trace of one question: its answer, iterations, calls, children and cost.

    `status` is running, returned, max_iterations, budget, interrupted, failed or crashed, and `error` says
    why there is no answer. `rebound` names the user's variables that the run replaced or deleted.
    `departure` is where a replay first differed from the original. `earlier` is the run that this one
    follows up. Only the attributes in docs/api.md are public.
    """

    def __init__(self, event: ev.RunStarted, parent: Span | None, trace: Trace, earlier: Run | None = None):
        super().__init__(event, parent)
        self.query, self.depth, self.earlier = event.query, event.depth, earlier
        self.model, self.sub_model = event.model["name"], event.sub_model["name"]
        self.status: ev.Status = "running"
        self.error: str | None = None
        self.departure: str | None = None
        self.iterations: list[Iteration] = []
        self.own_batches: list[BatchSpan] = []  # Only for a run that is one plain call; others lie in cells.
        self.rebound: list[str] = []
        self.notices = list(dict.fromkeys(m["caveat"] for m in (event.model, event.sub_model) if m["caveat"]))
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
    def batches(self) -> list[Batch]:
        """What its uses of `llm_map`, `llm_batch` and `rlm_batch` gave, with retries and corrections, in order."""
        return _methods().batches(self)

    @property
    def children(self) -> list[Run]:
        return [child for batch in self.batch_spans() for child in batch.children]

    @property
    def parent(self) -> Run | None:
        span = self.enclosing
        while span is not None and not isinstance(span, Run):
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

    def summary(self) -> dict[str, Any]:
        """The run in brief, as JSON data."""
        basis, quotes = Basis.of(self), (self.stored_value or {}).get("quotes")
        return {
            "id": self.id,
            "query": self.query,
            "status": self.status,
            "value": self.stored_value and self.stored_value.get("preview")
            if self._lost
            else values.summarised(self.value),
            **({"quotes": list(map(dict, quotes))} if quotes else {}),
            "error": self.error,
            "model": self.model,
            "iterations": len(self.iterations),
            "seconds": round(self.seconds, 3),
            "usage": asdict(self.usage),
            "notices": self.notices,
            "departure": self.departure,
            "estimate": bool(basis.samples),
            "labels": {"count": basis.labels, "checked": basis.checked, "text": basis.sentence()},
            "path": self.path and str(self.path),
        }

    def save(self, path: str | Path, *, data: bool = True) -> Path:
        """Write the run as a notebook that stands alone and that Run All re-executes.

        `data=False` keeps code, counts and the answer, and leaves out the context, outputs and sub-call text.
        """
        return _methods().save(self, Path(path), data=data)

    def undo(self) -> list[str]:
        """Put back the user's variables that the run rebound, deleted or changed in place, and give their names.

        One that the user has changed since is left as it is, with a warning. It works for the last ten runs.
        """
        return _methods().undo(self)

    def ask(self, query: str, **settings: Any) -> Run:
        """Follow up, with the history and variables in place. Takes `context=`, `returns=`, `tools=`, settings."""
        return _methods().ask(self, query, settings)

    def resume(self, **settings: Any) -> Run:
        """Go on after a crash, an interrupt or a spent limit, paying only for calls that had not finished.

        The answer and your data come out as if it had never stopped; where that cannot be, it raises
        `TraceError` before anything runs. If the namespace is gone, the recorded cells run again first.
        """
        return _methods().resume(self, settings)

    def replay(self, **settings: Any) -> Run:
        """Re-execute the cells in a new namespace with no model call. See `.departure` of the result."""
        return _methods().replay(self, settings)

    def recompute(self) -> Run:
        """The widget's Recompute: a replay that is not stored, and whose answer goes where this run's went."""
        return _methods().recompute(self)

    def fork(self, at: int, *, code: str | None = None, note: str | None = None, **settings: Any) -> Run:
        """Keep the iterations before `at` (counted from 1), then go on differently in a new namespace.

        `code` stands in for the model's reply in iteration `at`; `note` is sent to the model there.
        """
        return _methods().fork(self, at, code, note, settings)

    def export(self, path: str | Path, **settings: Any) -> Path:
        """Have the root write this analysis as a module with `answer(context)`, which makes no root calls.

        It is saved only once it has given this run's answer on this run's context, with every sub-call served
        from the trace. Raises `RunError` if four tries do not. `python FILE.py PATH` prints a file's answer.
        """
        return _methods().export(self, Path(path), settings)

    @property
    def _lost(self) -> bool:
        return (
            self.objects.value is UNSET and self.stored_value is not None and "kind" not in self.stored_value
        )

    def require_answer(self) -> Any:
        if self.status != "returned":
            raise RunError(self)
        return self.value

    def chain(self) -> list[Run]:
        """The runs that this one follows up, oldest first, and itself."""
        return [*self.earlier.chain(), self] if self.earlier else [self]

    def cells(self) -> list[Cell]:
        return [cell for iteration in self.iterations for cell in iteration.all_cells]

    def cells_run(self) -> int:
        """How many cells ran to their end, in this run and those that it follows up."""
        return sum(cell.finished and cell.status != "skipped" for run in self.chain() for cell in run.cells())

    def batch_spans(self) -> list[BatchSpan]:
        return self.own_batches + [batch for cell in self.cells() for batch in cell.batches]

    def news(self) -> int:
        """How many answers were corrected or mended after a finished cell had taken them, in children too."""
        own = sum(batch.news for cell in self.cells() if cell.finished for batch in cell.batches)
        return own + sum(child.news() for child in self.children)

    def root_calls(self) -> list[Call]:
        """The requests for its own replies."""
        return [call for iteration in self.iterations for call in iteration.attempts]

    def calls_below(self) -> Iterator[Call]:
        """Its sub-calls, and every call of its children."""
        yield from self.calls
        for child in self.children:
            yield from child.root_calls()
            yield from child.calls_below()

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.events, self.path, self.status == "crashed")

    def __repr__(self) -> str:
        result = self.stored_value.get("preview", "") if self.stored_value else self.error or ""
        counts = f"{plural(len(self.iterations), 'iteration')}, {plural(len(self.calls), 'call')}"
        remarks = "".join(f" {text}" for text in (self.departure, *self.notices) if text)
        return f"<Run {self.id} {self.status} ({counts}): {head(result, 200)}{remarks and ' |'}{remarks}>"

    def _ipython_display_(self) -> None:
        _methods().display(self)

    def _repr_html_(self) -> str:
        return _methods().render(self)


def _rebuild(events: list[ev.Event], path: Path | None, crashed: bool = False) -> Run | None:
    """Pickles name this function, older ones without `crashed`. No event tells of a crash."""
    return _methods().unpickle(events, path, crashed)
