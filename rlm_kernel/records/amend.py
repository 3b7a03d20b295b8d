"""Adds to a trace after its run has ended: the user's corrections, and what a later retry brings."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ..errors import TraceError
from ..run.tree import masked
from ..trace import events as ev
from ..trace import journal, store
from ..trace.run_span import RunSpan
from ..trace.spans import BatchSpan
from ..trace.trace import Trace, copies_of
from . import corrected, index

# Traces that were loaded from a file with no journal, and have been added to since.
_with_unsaved_events: weakref.WeakSet[Trace] = weakref.WeakSet()


def unwritten(trace: Trace) -> str | None:
    """A warning, if the trace has events that the file it was loaded from lacks."""
    if trace.lone_file and trace in _with_unsaved_events:
        return (
            f"What you add to this run is not written to {trace.lone_file.name}. To keep it, save() the run."
        )
    return None


def refresh(trace: Trace) -> None:
    """Take in what has been added to the journal through another `Run`, or by another process."""
    with trace.lock, suppress(OSError, TraceError):
        if trace.path and trace.events and (size := (trace.path / journal.NAME).stat().st_size) != trace.size:
            for event in journal.events_after(trace.path / journal.NAME, trace.events):
                trace.apply(event)
            trace.size = size


class Appender:
    """A `Journal` for a trace that already has one."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._failed = trace, False
        refresh(trace)

    def append(self, line: str) -> str | None:
        trace = self._trace
        if trace.lone_file and trace not in _with_unsaved_events:
            _with_unsaved_events.add(trace)
            return unwritten(trace)
        if trace.path is None or self._failed:
            return None
        try:
            trace.size += journal.append_to(trace.path / journal.NAME, line)
        except OSError as error:
            self._failed = True
            return journal.unwritable(trace.path, error)
        return None

    def close(self) -> None:
        if self._trace.path:
            index.note_change(self._trace.path)


def correct(batch: BatchSpan, data: Mapping[int, Any], *, notebook: bool = True) -> None:
    """Store the user's corrections by slot. They are JSON, and have been checked."""
    add(
        batch,
        [ev.RecordsCorrected(parent=batch.id, slots=[*data], values=[*data.values()])],
        notebook=notebook,
    )


def add(batch: BatchSpan, events: Iterable[ev.Event], *, notebook: bool = True) -> None:
    """Add events to every trace that holds the batch. Without `notebook`, call `write_notebook` later."""
    added, written = list(map(masked, events)), set()
    for trace in (copy.trace for copy in copies_of(batch)):
        with trace.lock:
            appender = Appender(trace)
            if trace.path in written:  # It has just read them from that journal.
                continue
            for event, line in added:
                _warn(appender.append(line))
                trace.apply(event)
                if isinstance(event, ev.RecordsCorrected):
                    corrected.note(trace.spans[batch.id], event.slots)
            appender.close()
        if trace.path:
            written.add(trace.path)
        if notebook:
            write_notebook(trace)


def add_note(run: RunSpan, text: str) -> None:
    """Keep a note that came just after the run's end, so that it is shown as not delivered."""
    event, line = masked(ev.NoteQueued(parent=run.id, text=text))
    with run.trace.lock:
        appender = Appender(run.trace)
        _warn(appender.append(line))
        run.trace.apply(event)
        appender.close()


def write_notebook(trace: Trace) -> None:
    """Bring `trace.ipynb` up to date. A run that is still going writes it at its end."""
    if (run := trace.run) and trace.path and run.ended is not None:
        _warn(store.write_notebook(run, trace.path))
        with trace.lock:  # It may be a new file, to which their links must now lead.
            trace.tell_watchers(trace.events[-1])


def _warn(problem: str | None) -> None:
    if problem:
        warnings.warn(problem, stacklevel=2)
