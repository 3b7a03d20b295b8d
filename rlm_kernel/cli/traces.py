"""The commands that work on stored runs: `runs`, `show`, `resume`, `replay` and `clean`."""

from __future__ import annotations

import json
import shutil
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, cast

import click

from ..errors import TraceError
from ..records import index
from ..run import listed
from ..run.run import Run
from ..settings import resolve
from ..support.text import plural
from ..trace import journal, store, visible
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


class _Stored(NamedTuple):
    """A journal of ours. It has no `run` if it is damaged, or holds a batch that was made outside one."""

    began: float
    written: float
    folder: Path
    run: RunSpan | None

    @property
    def is_export(self) -> bool:
        details = self.run and store.details(self.run)
        return bool(details and details.origin and details.origin["kind"] == "export")


def _newest_first(trace_dir: Path | None, *, of_runs: bool = True) -> list[_Stored]:
    """By when they began: a folder's name has only the local second, and corrections change a journal's mtime."""
    found = []
    for folder in store.folders(trace_dir):
        if journal.is_ours(folder / journal.NAME):
            run, written = None, (folder / journal.NAME).stat().st_mtime
            with suppress(TraceError):
                run = store.listed(str(folder)) if of_runs else None
            found.append(_Stored(run.started if run else written, written, folder, run))
    return sorted(found, reverse=True)


def _latest(stored: list[_Stored], count: int) -> list[_Stored]:
    """Exports do not count: each is stored as a run, but answers no question of the user's."""
    return list(islice((each for each in stored if not each.is_export), count))


def find_run(run: str | None, trace_dir: str | None) -> Run:
    folder = _folder(trace_dir)
    if run:
        return cast(Run, store.load(run, folder))
    if not (latest := _latest(_newest_first(folder), 1)):
        raise TraceError(f"There are no runs in {folder}.")
    return cast(Run, store.load(latest[0].folder, folder))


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
        try:
            put(json.dumps(run.summary()))
        except TraceError as error:
            click.echo(printable(f"A run is left out. {error}"), err=True)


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
            lines += [f"Typed by the user:\n{cell.code}"] if cell.console else []
            lines += [] if cell.proposed is None else [f"Edited by the user to:\n{cell.code}"]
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
        raise TraceError(f"The replay departs from the recorded run. {departure}")


@click.command(cls=Command)
@_trace_dir
@click.option(
    "--older-than", type=click.FloatRange(0), default=0, metavar="DAYS", help="Only runs of this age."
)
@click.option("--keep", type=click.IntRange(0), default=0, metavar="N", help="Spare the latest N runs.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def clean(trace_dir: str | None, older_than: float, keep: int, yes: bool) -> None:
    """Delete stored runs and cached calls. Runs that are still going stay, and those whose notebook you edited."""
    folder, before = _folder(trace_dir), time.time() - older_than * 86_400
    stored = _newest_first(folder)
    spared = stored.index(latest[-1]) + 1 if (latest := _latest(stored, keep)) else 0
    found = [*_newest_first(folder and folder / store.CALLS, of_runs=False), *stored[spared:]]
    old = (each.folder for each in found if each.written <= before)
    doomed = []
    for each in old:
        if edited := next(filter(store.holds_edits, [each, *visible.copies(each)]), None):
            where = "it" if edited == each else edited
            said = f"Kept {each}: a notebook in {where} was edited or run. Delete it yourself."
            click.echo(printable(said), err=True)
        elif not journal.is_running(each / journal.NAME):
            doomed.append(each)
    if doomed and not yes:
        click.confirm(f"Delete {plural(len(doomed), 'trace')} from {folder}?", abort=True, err=True)
    for each in doomed:
        visible.delete_copies(each)
        shutil.rmtree(each)
    if folder and doomed:
        index.delete(folder)
    click.echo(f"Deleted {plural(len(doomed), 'trace')}.", err=True)
