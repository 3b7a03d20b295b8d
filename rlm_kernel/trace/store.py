"""The folder of traces: makes a run's folder, and finds runs in it again."""

from __future__ import annotations

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import TraceError
from ..inputs.context import PIPED
from ..inputs.files import locate, why_too_large
from ..run.tree import Tree
from ..support.append_only import write_held
from . import events as ev
from . import listing, visible
from .journal import NAME, Journal, events_after, is_running, parse, unwritable
from .notebook import ipynb
from .private import make_folder as make_folder
from .redact import Redactor
from .run_span import RunSpan
from .trace import Trace

NOTEBOOK = "trace.ipynb"


def keep_input(piped: Path, folder: Path) -> Path:
    """Copy piped input into a run's folder. A failure is ignored, since the journal then fails and warns."""
    with suppress(OSError):
        copy = make_folder(folder.parent, folder.name) / PIPED
        if why_too_large(piped.stat().st_size):
            with suppress(OSError):  # A link takes no time or space, but cannot cross file systems.
                copy.hardlink_to(piped)
                return copy
        return Path(shutil.copyfile(piped, copy))
    return piped


def write_notebook(run: RunSpan, folder: Path) -> str | None:
    """Write what is derived from a run's journal. Gives a notice if the notebook is not where it belongs."""
    data = run.trace.keeps_data
    if data:  # Otherwise the summary is made from the journal, when runs are first listed.
        listing.update(run, folder)
    try:
        path, notice = ipynb.TRACE.write_or_beside(ipynb.notebook(run, data=data), folder / NOTEBOOK)
    except OSError as error:
        return unwritable(folder, error)
    visible.refresh(path)
    return notice


def notebook_within_reach(folder: Path, start: Path) -> Path:
    """The notebook of the run in `folder`, at a place that a notebook in `start` can link to."""
    problem = None
    if visible.notebook_in(folder) is None:  # It was killed, or is still going.
        if (folder / NAME).exists() and is_running(folder / NAME):
            raise TraceError(f"Run {folder.name} is still going, and gets its notebook when it ends.")
        problem = write_notebook(read(folder / NAME), folder)
    if (notebook := visible.notebook_in(folder)) is None:
        raise TraceError(problem)
    try:
        return visible.reach(notebook, start)
    except OSError as error:
        raise TraceError(f"Cannot copy {notebook} to {start / visible.FOLDER}: {error.strerror}.") from None


def receive(files: dict[str, bytes], folder: Path) -> str | None:
    """Store a run's files that were written on another machine. Gives a notice as `write_notebook` does."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in files.keys() - {NOTEBOOK}:
        (folder / name).parent.mkdir(exist_ok=True)
        with suppress(FileExistsError), (folder / name).open("xb") as file:
            file.write(files[name])
    if NOTEBOOK not in files:
        return None
    return ipynb.TRACE.write_or_beside(json.loads(files[NOTEBOOK]), folder / NOTEBOOK)[1]


def holds_edits(folder: Path) -> bool:
    """Whether a run's folder has a notebook that the user changed or put there."""
    return any(ipynb.TRACE.reason_to_keep(path) for path in folder.glob("*.ipynb") if path.is_file())


class ChildTraces:
    """Listens to the events of an `rlm_batch` made outside any run, and stores each of its runs in its own folder."""

    def __init__(self, tree: Tree, trace_dir: Path) -> None:
        self._tree, self._trace_dir = tree, trace_dir
        self._journals: dict[str | None, Journal] = {}  # By the id of each span written to one.
        self._redactor = Redactor()

    def __call__(self, event: ev.Event) -> None:
        own = self._journals.get(event.parent)
        if own is None and isinstance(event, ev.RunStarted):
            try:
                own = Journal(locate(self._trace_dir) / event.id).start()
            except OSError as error:
                self._tree.notify(unwritable(self._trace_dir, error))
        if own is None or isinstance(event, ev.Transient):
            return
        if isinstance(event, ev.Started):
            self._journals[event.id] = own
        keeps_data = self._tree.trace.keeps_data
        if keeps_data and isinstance(event, ev.ImagesAdded):
            with suppress(OSError):  # The journal then fails too, and warns.
                self._tree.trace.images.keep(event.ids, own.folder)
        kept = [event] if keeps_data else self._redactor([event])
        problem = own.add(ev.encode(kept[0])) if kept else None
        if isinstance(event, ev.RunEnded) and (run := self._tree.trace.spans[event.parent]).parent is None:
            own.close()
            problem = problem or write_notebook(run, own.folder)
        if problem:
            self._tree.notify(problem)


def folders(trace_dir: Path | None) -> list[Path]:
    """The folders of runs, by name."""
    return sorted(path.parent for path in locate(trace_dir).glob(f"*/{NAME}")) if trace_dir else []


class StoredRun(NamedTuple):
    """A run's folder and its summary, or the error that says why its journal holds no run that can be read."""

    started: float
    folder: str
    summary: listing.Summary | TraceError


def stored_runs(trace_dir: Path | None) -> list[StoredRun]:
    """The runs in the order in which they began. A journal is read only if it has no summary that is up to date."""
    if trace_dir is None:
        return []
    found = []
    # Not pathlib, which would take most of the time.
    with suppress(OSError), os.scandir(locate(trace_dir)) as entries:
        for entry in entries:
            with suppress(OSError):  # It has no journal.
                found.append(_stored_run(entry.path))
    return sorted(found)


def _stored_run(folder: str) -> StoredRun:
    version = listing.version(folder)
    summary = listing.read(folder, version)
    if summary is None:
        try:
            summary = listing.Summary.of(read(Path(folder, NAME)))
        except TraceError as error:
            return StoredRun(version.changed / 1e9, folder, error)
        listing.write(summary, Path(folder), version)
    return StoredRun(summary.started, folder, summary)


def load(id_or_path: str | Path, trace_dir: Path | None) -> RunSpan:
    """Open a notebook, journal or folder, or find a run by its id or a unique prefix or suffix of that."""
    path, name = locate(id_or_path), str(id_or_path)
    for file in (path, path / NAME, Path(f"{path}.ipynb")):
        if file.is_file():
            return read(file)
    found = [each for each in folders(trace_dir) if each.name.startswith(name) or each.name.endswith(name)]
    if len(found) > 1:
        raise TraceError(f"{name!r} fits {len(found)} runs, such as {found[0].name} and {found[1].name}.")
    if not found:
        raise TraceError(f"There is no file {path}, and no run {name!r} in trace_dir={trace_dir}.")
    return read(found[0] / NAME)


def read(path: Path) -> RunSpan:
    """The run in a journal or a notebook."""
    write_held()
    try:
        running = path.suffix != ".ipynb" and is_running(path)
        data = path.read_bytes()
    except OSError as error:
        raise TraceError(f"Cannot read {path}: {error.strerror}.") from None
    events = ipynb.events(data, path) if path.suffix == ".ipynb" else parse(data, path)
    if path.suffix == ".ipynb":  # One that was opened or edited has not been given the later corrections.
        with suppress(OSError, TraceError):
            events += events_after((visible.original(path.parent) or path.parent) / NAME, events)
    in_folder = path.name in (NAME, NOTEBOOK) and (path.parent / NAME).exists()
    try:
        trace = Trace(events, path.parent if in_folder else None, crashed=not running)
    except (AttributeError, KeyError, TypeError, IndexError):
        raise TraceError(f"{path} is damaged: an event names a parent that is not in it.") from None
    if trace.run is None and trace.batches:
        raise TraceError(
            f"{path.parent} holds no run, but the journal of an {trace.batches[0].kind} that was made outside one. "
            "To get its answers and corrections back at no cost, make the same call again."
        )
    if trace.run is None:
        raise TraceError(f"{path} holds no run: its process died before the run began.")
    trace.lone_file, trace.known_size = None if in_folder else path, len(data) if path.name == NAME else 0
    return trace.run
