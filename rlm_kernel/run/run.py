"""The methods of a `Run` that need the disk, a model, a REPL or a screen. `trace/run_span.py` finds them by name."""

from pathlib import Path
from typing import Any

from ..errors import RunError, TraceError
from ..records.batches import of_run as batches  # noqa: F401
from ..repl import compat
from ..repl.state import history
from ..trace.events import Event
from ..trace.notebook.ipynb import save as save
from ..trace.run_span import Run
from ..trace.trace import Trace
from ..views.brief_errors import without_traceback
from ..views.html.snapshot import render as render
from ..views.show import display as display
from ..views.show import watch
from .rerun import plan
from .rlm import perform, rlm


def ask(run: Run, query: str, keywords: dict[str, Any]) -> Run:
    return perform(plan.ask(_original(run), query, keywords))


def resume(run: Run, keywords: dict[str, Any]) -> Run:
    run = _original(run)
    while run.objects.resumed_by:  # The same line, run again, goes on from where it got to.
        run = run.objects.resumed_by
    launch = plan.resume(run, keywords)
    try:
        return perform(launch)
    finally:
        run.objects.resumed_by = launch.tree.trace.run


def replay(run: Run, keywords: dict[str, Any]) -> Run:
    return perform(plan.replay(run, keywords))


def recompute(run: Run) -> Run:
    # It is not stored: the user goes on working on `run`, which must stay the latest in its folder.
    launch = plan.replay(_original(run), {"step": False, "trace_dir": None})
    launch.plan.output = run.start.output
    return perform(launch)


def fork(run: Run, at: int, code: str | None, note: str | None, keywords: dict[str, Any]) -> Run:
    return perform(plan.fork(_original(run), at, code, note, keywords))


def export(run: Run, path: Path, keywords: dict[str, Any]) -> Path:
    from .export.plan import export

    launch = export(run, path, keywords)
    with watch(launch.tree, takes_input=compat.takes_input):  # `rlm.last` stays the run that has the answer.
        tries = launch.run(rlm)
    try:
        tries.require_answer()
    except RunError as error:
        raise without_traceback(error) from None
    return path


def undo(run: Run) -> list[str]:
    run = _original(run)
    if run.objects.namespace is None:
        raise TraceError(f"The namespace of run {run.id} is not in this process. replay() builds a new one.")
    return history.undo(run.objects.changes) if run.objects.changes else []


def _original(run: Run) -> Run:
    """A run that was loaded in the process that made it stands for the original, which has the live objects."""
    found = history.find(run.id)
    if found is None or found.status != run.status or run.trace.lone_file or run.objects.bindings:
        return run
    folders = {each.path and each.path.resolve() for each in (found, run)}
    return found if len(folders) == 1 else run


def unpickle(events: list[Event], path: Path | None, crashed: bool) -> Run | None:
    trace = Trace(events, path)
    if crashed:
        trace.mark_crashed()
    return trace.run
