"""Copies what earlier releases kept only in journals: answers to the store, and labels to their files."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

from ..errors import RLMError
from ..inputs.files import locate
from ..records import keys, labels
from ..records.label_files import LabelFolders
from ..records.store import ANY_SERVER, Asked, Store
from ..settings import Settings
from . import events as ev
from . import journal
from .spans import BatchSpan
from .trace import Trace

CALLS = "calls"  # In `trace_dir`, it holds their journals of batches outside a run.


def carry_over(settings: Settings) -> frozenset[Path]:
    """Do so for each journal in `trace_dir` that has not had it done. The journals stay as they are.

    Gives the folders of those for which it failed, as their labels may be nowhere else.
    """
    if settings.trace_dir is None:
        return frozenset()
    return _once(locate(settings.trace_dir), LabelFolders.of(settings))


@cache
def _once(trace_dir: Path, folders: LabelFolders) -> frozenset[Path]:
    paths = [*trace_dir.glob(f"*/{journal.NAME}"), *trace_dir.glob(f"{CALLS}/*/{journal.NAME}")]
    oldest_first = sorted(filter(journal.is_older, paths), key=lambda path: path.parent.name)
    return frozenset(path.parent for path in oldest_first if not _copy(path, Store.of(trace_dir), folders))


def _copy(path: Path, store: Store, folders: LabelFolders) -> bool:
    """Gives whether all of the journal's labels are now in their files."""
    # One damaged journal, or file of labels, must not stop the calls that have nothing to do with it.
    with suppress(OSError, RLMError, AttributeError, LookupError, TypeError, ValueError):
        job, found = path.parent.name, path.stat()
        note = f"carried over {job} {found.st_size} {bool(folders.people)}"
        if store.first_noted(note) is not None:
            return True
        is_whole = True
        for span in Trace(journal.parse(path.read_bytes(), path)).spans.values():
            if isinstance(span, BatchSpan) and span.model and not span.mends:
                _copy_answers(span, store, job)
                is_whole &= _copy_labels(span, folders)
        if is_whole:
            store.note(job, note, at=found.st_mtime)
        return is_whole
    return False


def _copy_answers(batch: BatchSpan, store: Store, job: str) -> None:
    """No journal says which server gave them, so they are served whatever the server."""
    if batch.table is None:
        return
    key_of, wording = dict(batch.table.numbered_keys()), keys.wording(batch.start)
    store.note(job, wording, at=batch.started)
    for event in chain.from_iterable(attempt.results for attempt in batch.attempts):
        if isinstance(event, ev.RecordsAnswered) and (call := batch.trace.spans.get(event.call)):
            asked = Asked.of(wording, call.model, call.start.options, 1, ANY_SERVER)
            store.add(
                job, asked, [keys.numbered(key_of[slot], batch.nth) for slot in event.slots], event.values
            )


def _copy_labels(batch: BatchSpan, folders: LabelFolders) -> bool:
    """Gives whether they are all on disk."""
    by_judge: dict[bool, dict[object, ev.Label]] = defaultdict(dict)
    for label in chain.from_iterable(batch.table.given.values() if batch.table else ()):
        by_judge["judge" in label][labels.identity(label)] = label
    problems = []
    for of_judges, found in by_judge.items():
        if file := folders.file(keys.question(batch.start), of_judges=of_judges):
            known = set(map(labels.identity, file.read()))
            if new := [label for identity, label in found.items() if identity not in known]:
                problems.append(file.add(new))
    return not any(problems)
