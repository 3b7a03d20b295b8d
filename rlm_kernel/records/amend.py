"""Adds to a trace from outside its run: people's labels, and what a later retry brings."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

from ..errors import TraceError
from ..run.tree import masked
from ..support.append_only import write_held
from ..trace import events as ev
from ..trace import journal, store
from ..trace.run_span import RunSpan
from ..trace.spans import BatchSpan
from ..trace.trace import Trace, copies_of
from . import people

# Traces that were loaded from a file with no journal, and have been added to since.
_with_unsaved_events: weakref.WeakSet[Trace] = weakref.WeakSet()
# What was last read for each batch from its files of labels.
_read: weakref.WeakKeyDictionary[BatchSpan, list[list[ev.Label]]] = weakref.WeakKeyDictionary()


def unwritten(trace: Trace) -> str | None:
    """A warning, if the trace has events that the file it was loaded from lacks."""
    if trace.lone_file and trace in _with_unsaved_events:
        return f"What you add to this run is not written to {trace.lone_file.name}. To keep it there, save() the run."
    return None


def refresh(trace: Trace, only: BatchSpan | None = None) -> None:
    """Take in what has been added to the journal and the files of labels, through another `Run` or process."""
    write_held()
    with trace.lock:
        with suppress(OSError, TraceError):
            if trace.path and (size := (trace.path / journal.NAME).stat().st_size) != trace.known_size:
                for event in journal.events_after(trace.path / journal.NAME, trace.events):
                    trace.apply(event)
                trace.known_size = size
        for span in [only] if only else list(trace.spans.values()):
            if isinstance(span, BatchSpan) and not span.mends and people.takes_labels(span):
                _take_in_labels(span)


def _take_in_labels(batch: BatchSpan) -> None:
    """They are on disk already, so the journal is left as it is."""
    if (found := people.stored(batch)) != _read.get(batch):
        _read[batch] = found
        for event in people.lacking(batch, chain(*found), late=True):
            batch.trace.apply(event)


def reopen(trace: Trace) -> str | None:
    """Let a trace be added to. Gives a warning the first time, if it has no journal for that."""
    if trace.path and trace.journal is None:
        trace.journal = journal.Journal(trace.path)
    if trace.lone_file and trace not in _with_unsaved_events:
        _with_unsaved_events.add(trace)
        return unwritten(trace)
    return None


def label(batch: BatchSpan, given: Mapping[int, Mapping[str, Any]], *, notebook: bool = True) -> set[int]:
    """Store labels by slot, as `people.write` takes them, and give the slots that got one."""
    events = people.write(batch, given)
    add(batch, events, notebook=notebook)
    return {slot for event in events for slot in event.slots}


def add(batch: BatchSpan, events: Iterable[ev.Event], *, notebook: bool = True) -> None:
    """Add events to every trace that holds the batch. Without `notebook`, call `write_notebook` later."""
    added, written = list(map(masked, events)), set()
    for copy in copies_of(batch.id, batch.start.task):
        trace = copy.trace
        with trace.lock:
            for event, line in added:
                if trace.path is None or trace.path not in written:
                    _warn(reopen(trace) or trace.write(line))
                trace.apply(event)
            refresh(trace, copy)
        written.add(trace.path)
        if notebook:
            write_notebook(trace)


def add_note(run: RunSpan, text: str) -> None:
    """Keep a note that came just after the run's end, so that it is shown as not delivered."""
    event, line = masked(ev.NoteQueued(parent=run.id, text=text))
    with run.trace.lock:
        _warn(reopen(run.trace) or run.trace.write(line))
        run.trace.apply(event)


def write_notebook(trace: Trace) -> None:
    """Bring `trace.ipynb` up to date. A run that is still going writes it at its end."""
    if (run := trace.run) and trace.path and run.ended is not None:
        _warn(store.write_notebook(run, trace.path))
        with trace.lock:  # It may be a new file, to which their links must now lead.
            trace.tell_watchers(trace.events[-1])


def _warn(problem: str | None) -> None:
    if problem:
        warnings.warn(problem, stacklevel=2)
