"""`Run`: the trace of one question, and what a user can do with it.

Its methods import what they need when they are called, so that importing the package stays quick.
"""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from .. import values
from ..audit.basis import Basis
from ..errors import RLMError, TraceError
from ..repl import compat
from ..repl.scope import state
from ..repl.state import history
from ..trace.events import Event
from ..trace.run_span import UNSET, RunSpan
from ..trace.trace import Trace

if TYPE_CHECKING:
    from ..records.batch import Batch
    from .launch import Launch


class RunError(RLMError):
    """A run ended without an answer. `.run` is the `Run`."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"The run ended with no answer ({run.status}). {run.error}")
        self.run = run

    def __reduce__(self) -> tuple[Any, ...]:
        return RunError, (self.run,)


class Run(RunSpan):
    """The trace of one question: its answer, iterations, calls, children and cost.

    `status` is running, returned, max_iterations, budget, interrupted, failed or crashed, and `error` says
    why there is no answer. `rebound` names the user's variables that the run replaced or deleted.
    `departure` is where a replay first differed from the original.
    Only the attributes in docs/api.md are public.
    """

    @property
    def batches(self) -> list[Batch]:
        """What its uses of `llm_map`, `llm_batch` and `rlm_batch` gave, with retries and corrections, in order."""
        from ..records.batches import of_run

        return of_run(self)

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
        from ..records import amend
        from ..trace.notebook import ipynb

        amend.refresh(self.trace)  # Other processes may have corrected it.
        return ipynb.save(self, Path(path), data=data)

    def undo(self) -> list[str]:
        """Put back the user's variables and files that the run replaced, deleted or changed, and give their names.

        One that the user has changed since is left as it is, with a warning. It works for the last ten runs.
        """
        objects = _original(self).objects
        if objects.namespace is None:
            raise TraceError(
                f"The namespace of run {self.id} is not in this process. replay() builds a new one."
            )
        return history.undo(objects.changes) if objects.changes else []

    def ask(self, query: str, **settings: Any) -> Run:
        """Follow up, with the history and variables in place. Takes `context=`, `returns=`, `tools=`, settings."""
        from .rerun import plan

        return perform(plan.ask(_original(self), query, settings))

    def resume(self, **settings: Any) -> Run:
        """Go on after a crash, an interrupt or a spent limit, paying only for calls that had not finished.

        The answer and your data come out as if it had never stopped; where that cannot be, it raises
        `TraceError` before anything runs. If the namespace is gone, the recorded cells run again first.
        """
        from .rerun import plan

        run = _original(self)
        while run.objects.resumed_by:  # The same line, run again, goes on from where it got to.
            run = run.objects.resumed_by
        launch = plan.resume(run, settings)
        try:
            return perform(launch)
        finally:
            run.objects.resumed_by = launch.tree.trace.run

    def replay(self, **settings: Any) -> Run:
        """Re-execute the cells in a new namespace with no model call. See `.departure` of the result."""
        from .rerun import plan

        return perform(plan.replay(self, settings))

    def recompute(self) -> Run:
        """The widget's Recompute: a replay whose answer goes where this run's went.

        It is not stored, since the user goes on working on this run, which must stay the latest in its folder.
        """
        from .rerun import plan

        launch = plan.replay(_original(self), {"step": False, "trace_dir": None})
        launch.plan.output = self.start.output
        return perform(launch)

    def fork(self, at: int, *, code: str | None = None, note: str | None = None, **settings: Any) -> Run:
        """Keep the iterations before `at` (counted from 1), then go on differently in a new namespace.

        `code` stands in for the model's reply in iteration `at`; `note` is sent to the model there.
        """
        from .rerun import plan

        return perform(plan.fork(_original(self), at, code, note, settings))

    def export(self, path: str | Path, **settings: Any) -> Path:
        """Have the root write this analysis as a module with `answer(context)`, which makes no root calls.

        It is saved only once it has given this run's answer on this run's context, with every sub-call served
        from the trace. Raises `RunError` if four tries do not. `python FILE.py PATH` prints a file's answer.
        """
        from ..views.brief_errors import without_traceback
        from ..views.show import watch
        from .export import plan
        from .rlm import rlm

        launch = plan.export(self, Path(path), settings, rlm)
        # Not by `perform`, as `rlm.last` stays the run that has the answer.
        with watch(launch.tree, takes_input=compat.takes_input):
            tries = cast(Run, launch.run(rlm))
        if tries.status != "returned":
            raise without_traceback(RunError(tries))
        return Path(path)

    @property
    def _lost(self) -> bool:
        return (
            self.objects.value is UNSET and self.stored_value is not None and "kind" not in self.stored_value
        )

    def require_answer(self) -> Any:
        if self.status != "returned":
            raise RunError(self)
        return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.events, self.path, self.status == "crashed")

    def _ipython_display_(self) -> None:
        from ..views.show import display

        display(self)

    def _repr_html_(self) -> str:
        from ..views.html.snapshot import render

        return render(self)


Trace.run_class = Run


def perform(launch: Launch, *, progress: bool = False) -> Run:
    """Run in view of the user, and keep the result as `rlm.last` whatever happens."""
    from ..views import unwatched
    from ..views.show import watch
    from . import output
    from .rlm import rlm

    try:
        with output.delivered(launch), watch(launch.tree, takes_input=compat.takes_input, progress=progress):
            return cast(Run, launch.run(rlm))
    finally:
        if launch.tree not in unwatched.trees:
            state.last = launch.tree.trace.run or state.last


def _original(run: RunSpan) -> RunSpan:
    """A run that was loaded in the process that made it stands for the original, which has the live objects."""
    found = history.find(run.id)
    if found is None or found.status != run.status or run.trace.lone_file or run.objects.bindings:
        return run
    folders = {each.path and each.path.resolve() for each in (found, run)}
    return found if len(folders) == 1 else run


def _rebuild(events: list[Event], path: Path | None, crashed: bool = False) -> RunSpan | None:
    """Pickles name this function, older ones without `crashed`."""
    from ..trace.upgrade import upgraded

    return Trace(upgraded(events), path, crashed=crashed).run
