"""The commands that work on stored runs: `runs`, `show`, `resume`, `replay` and `clean`."""

from __future__ import annotations

import json
import shutil
import time
from pathlib import Path
from typing import Any, cast

import click

from ..errors import TraceError
from ..records.store import Store
from ..run import listed
from ..run.run import Run
from ..settings import resolve
from ..support.text import plural
from ..trace import journal, store, visible
from ..trace.carry_over import CALLS, carry_over
from ..trace.listing import Summary
from ..trace.run_span import RunSpan
from ..views.format import printable
from ..views.runs.run_list import Runs
from ..views.terminal import log
from .asking import json_option
from .options import Command, conclude, given, put, put_json, setting_options

_run = click.argument("run", required=False)
_trace_dir = click.option("--trace-dir", metavar="FOLDER", help="Folder of the traces.  [default: .rlm]")
_context = click.option(
    "--context", type=click.Path(exists=True, path_type=Path), help="If it has moved, or is a changed folder."
)


def _folder(trace_dir: str | None) -> Path | None:
    return resolve(given({"trace_dir": trace_dir})).trace_dir


def _from_latest(trace_dir: Path | None, count: int) -> list[Path]:
    """The folders of the latest `count` runs, newest first, with those of the exports that began after them.

    An export is stored as a run, but answers no question of the user's, so it does not count. A damaged run does,
    or a command would act on an older one in its place.
    """
    folders, exports = [], []
    for _, folder, summary in reversed(store.stored_runs(trace_dir)):
        if count == 0:
            break
        if isinstance(summary, Summary) and summary.origin and summary.origin["kind"] == "export":
            exports.append(Path(folder))
        elif journal.is_ours(Path(folder, journal.NAME)):
            folders += [*exports, Path(folder)]
            exports, count = [], count - 1
    return folders


def find_run(run: str | None, trace_dir: str | None) -> Run:
    folder = _folder(trace_dir)
    if run:
        return cast(Run, store.load(run, folder))
    if not (latest := _from_latest(folder, 1)):
        raise TraceError(f"There are no runs in {folder}.")
    return cast(Run, store.load(latest[-1], folder))


@click.command(cls=Command)
@_trace_dir
@click.option("--json", "as_json", is_flag=True, help="Print a summary of each run, one a line.")
def runs(trace_dir: str | None, as_json: bool) -> None:
    """List the stored runs."""
    found = Runs(listed.runs(_folder(trace_dir)))
    if not as_json:
        put(repr(found))
        return
    for run in found:
        put(json.dumps(run.summary()))


@click.command(cls=Command)
@_run
@_trace_dir
@json_option
def show(run: str | None, trace_dir: str | None, as_json: bool) -> None:
    """Print a run's code, output and answer. RUN is an id, folder or notebook; by default the latest begun."""
    found = find_run(run, trace_dir)
    if as_json:
        put_json(found.summary())
    else:
        put(printable(_transcript(found)))


def _transcript(run: RunSpan) -> str:
    lines = [f"Question: {run.query}"]
    for iteration in run.iterations:
        notes = (f"Note: {note}" for note in iteration.notes)
        lines += [f"\n--- Iteration {iteration.number}", *notes, iteration.reply]
        for cell in iteration.all_cells:
            if cell.console:
                lines.append(f"Typed by the user:\n{cell.code}")
            if cell.proposed is not None:
                lines.append(f"Edited by the user to:\n{cell.code}")
            lines += [f"[{cell.status}]", *map(repr, cell.batches[:20]), cell.output.rstrip()]
    return "\n".join([*filter(None, lines), "", log.summary(run.trace, run)])


@click.command(cls=Command)
@_run
@_context
@json_option
@setting_options
def resume(run: str | None, as_json: bool, **keywords: Any) -> None:
    """Go on with a run that was cut short. Its cells run again; its finished calls are not paid again."""
    from ..run.rerun import plan

    conclude(plan.resume(find_run(run, keywords["trace_dir"]), given(keywords)), as_json=as_json)


@click.command(cls=Command)
@_run
@_context
@json_option
@setting_options
def replay(run: str | None, as_json: bool, **keywords: Any) -> None:
    """Execute a run's code again with no model. The exit status is 1 if it departs from the recorded run."""
    from ..run.rerun import plan

    launch = plan.replay(find_run(run, keywords["trace_dir"]), given(keywords))
    if departure := conclude(launch, as_json=as_json).departure:
        untold = f" {departure}" if launch.tree.settings.quiet else ""  # Otherwise its view has said where.
        raise TraceError(f"The replay departs from the recorded run.{untold}")


@click.command(cls=Command)
@_trace_dir
@click.option(
    "--older-than", type=click.FloatRange(0), default=0, metavar="DAYS", help="Only runs of this age."
)
@click.option(
    "--keep",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Spare the latest N runs, and N batches outside a run.",
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def clean(trace_dir: str | None, older_than: float, keep: int, yes: bool) -> None:
    """Delete stored runs and answers. People's labels stay, as do runs that are going or whose notebook you edited."""
    folder, before = _folder(trace_dir), time.time() - older_than * 86_400
    with_labels = carry_over(resolve({"trace_dir": folder}))
    for each in sorted(with_labels):
        why = "it may hold people's labels from an earlier release, which could not be copied out"
        click.echo(printable(f"Kept {each}: {why}. Try again, or delete it yourself."), err=True)
    runs, answers = store.folders(folder), Store.of(folder)
    names, jobs = {each.name for each in (*runs, *with_labels)}, answers.jobs()
    batches = sorted(jobs.keys() - names, key=lambda job: -jobs[job])
    old_batches = {job for job in batches[keep:] if jobs[job] <= before}
    spared = {*_from_latest(folder, keep), *with_labels}
    old_runs = [each for each in runs if each not in spared and _may_go(each, before)]
    what = f"{plural(len(old_runs), 'trace')} and the answers of {len(old_batches):,} other "
    what += "batch" if len(old_batches) == 1 else "batches"
    if folder and (old_runs or old_batches):
        if not yes:
            click.confirm(f"Delete {what} from {folder}?", abort=True, err=True)
        for each in old_runs + [each for each in store.folders(folder / CALLS) if each.name in old_batches]:
            visible.delete_copies(each)
            shutil.rmtree(each)
        answers.delete(old_batches | {each.name for each in old_runs})
    click.echo(f"Deleted {what}.", err=True)


def _may_go(folder: Path, before: float) -> bool:
    events = folder / journal.NAME
    if not journal.is_ours(events) or events.stat().st_mtime > before:
        return False
    if edited := next(filter(store.holds_edits, [folder, *visible.copies(folder)]), None):
        where = "it" if edited == folder else edited
        click.echo(
            printable(f"Kept {folder}: a notebook in {where} was edited or run. Delete it yourself."),
            err=True,
        )
        return False
    return not journal.is_running(events)
