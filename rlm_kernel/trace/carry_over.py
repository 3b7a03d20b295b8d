"""Copies what earlier releases kept only in journals: answers to the store, and labels to their files."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

from ..errors import TraceError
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


def carry_over(settings: Settings) -> None:
    """Do so for each journal in `trace_dir` that has not had it done. The journals stay as they are."""
    if settings.trace_dir:
        _carry_over(locate(settings.trace_dir), LabelFolders.of(settings))


@cache
def _carry_over(trace_dir: Path, folders: LabelFolders) -> None:
    store, paths = (
        Store.of(trace_dir),
        chain(*(trace_dir.glob(f"{each}/{journal.NAME}") for each in ("*", f"{CALLS}/*"))),
    )
    for path in sorted((each for each in paths if journal.is_older(each)), key=lambda path: path.parent.name):
        # A journal that is damaged has nothing to give.
        with suppress(OSError, TraceError, AttributeError, LookupError, TypeError, ValueError):
            job, found = path.parent.name, path.stat()
            note = f"carried over {job} {found.st_size} {bool(folders.people)}"
            if store.first_noted(note) is None:
                spans = Trace(journal.parse(path.read_bytes(), path)).spans.values()
                batches = [
                    span for span in spans if isinstance(span, BatchSpan) and span.model and not span.mends
                ]
                for batch in batches:
                    _copy_answers(batch, store, job)
                if all([_copy_labels(batch, folders) for batch in batches]):  # noqa: C419
                    store.note(job, note, at=found.st_mtime)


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
