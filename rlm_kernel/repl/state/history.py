"""This process's recent runs and their changes, and `undo()` over them, newest first."""

from __future__ import annotations

import warnings
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple

from ...errors import TraceError
from ...trace.run_span import RunSpan
from .changes import Changes
from .edits import rolled_back, users_names
from .recorder import RANDOM

KEPT_RUNS = 10


class _Entry(NamedTuple):
    """A recent run. Only one with something to undo is `held`, so that any other's data goes with its `Run`."""

    changes: weakref.ref[Changes]
    held: RunSpan | None


_recent: deque[_Entry] = deque()
_alive: weakref.WeakValueDictionary[str, RunSpan] = weakref.WeakValueDictionary()  # By id.
_resumable: deque[RunSpan] = deque(maxlen=KEPT_RUNS)  # Held, so that they can be resumed by their ids.
# For a run that is loaded by its id: what it, and those before it, did to the user's objects.
_by_run: dict[str, list[Changes]] = {}


def add(run: RunSpan, changes: Changes | None) -> None:
    """Note a run that has ended, and free the copies of the one that is now too old."""
    _alive[run.id] = run
    if loaded := run.objects.resumed:  # It knows what has resumed it, which the next copy would not.
        _alive.setdefault(loaded.id, loaded)
    if run.status != "returned":
        _resumable.append(run)
    if changes is None:
        return
    earlier = _by_run.get(run.objects.resumed.id, []) if run.objects.resumed else []
    if changes.users_edits or changes.outside(whole_run=True):
        _by_run[run.id] = [*earlier, changes]
    elif earlier:
        _by_run[run.id] = earlier
    for entry in [entry for entry in _recent if entry.changes() is changes]:  # A resume takes its place.
        _recent.remove(entry)
    _recent.append(_Entry(weakref.ref(changes), run if changes.has_something_to_undo() else None))
    if len(_recent) > KEPT_RUNS and (oldest := _recent.popleft().changes()):
        oldest.free()


def find(id: str) -> RunSpan | None:
    """The run with this id, if this process made or built on it, and still has it."""
    return _alive.get(id)


def _after(earlier: Changes | None) -> list[Changes]:
    """The recent runs' changes that came after these, oldest first. With None, all of them."""
    recent = [changes for entry in list(_recent) if (changes := entry.changes())]
    if earlier is None:
        return recent
    return recent[recent.index(earlier) + 1 :] if earlier in recent else []


def latest_to_undo() -> Changes | None:
    """The newest run with something of the user's to put back, that they have not yet tried to undo."""
    untried = (each for each in reversed(_after(None)) if not each.undo_was_tried)
    return next(filter(Changes.has_something_to_undo, untried), None)


def undo(changes: Changes) -> list[str]:
    """Take back a run's edits and those of the runs that it follows up, and give the names."""
    if changes.freed is not None and not changes.undo_was_tried:
        raise TraceError(f"This run can no longer be undone: copies are kept for the last {KEPT_RUNS} runs.")
    changes.undo_was_tried, edits = True, list(changes.users_edits)
    for later in reversed(_after(changes)):
        later.revert([each for each in later.users_edits if any(map(each.builds_on, edits))])
    undone = changes.revert(edits)
    files, left = changes.effects.undo()
    changes.is_superseded |= bool(files)
    changes.undone.update(files)
    for edit in (edit for edit in edits if edit not in undone):
        reason = "has changed since the run" if edit.before or edit.rebound else "cannot be copied"
        left.append(f"{users_names([edit])[0]} {reason}")
    if left:
        warnings.warn(f"Left as it is: {'; '.join(left)}.", stacklevel=4)
    earlier = undo(changes.earlier) if changes.earlier and changes.earlier.freed is None else []
    return list(dict.fromkeys(earlier + users_names(undone) + files))


def of_runs(runs: Iterable[RunSpan]) -> list[Changes]:
    """What these runs changed, oldest first, if they ran in this process."""
    found: list[Changes] = []
    for run in runs:
        changes, position = run.objects.changes, len(found)
        if changes is None:
            found += _by_run.get(run.id, [])
        while changes and changes not in found:
            found.insert(position, changes)
            changes = changes.earlier
    return list(dict.fromkeys(found))


def as_before(runs: list[Changes], *, only_through_code: bool = False) -> AbstractContextManager[None]:
    """For a while, give the user's objects the contents that they had before the first of these runs."""
    since = dict.fromkeys(each for changes in runs for each in (changes, *_after(changes)))
    edits = (edit for each in since for name, edit in each.edits.items() if name != RANDOM)
    return rolled_back([edit for edit in edits if edit.is_reached_through_code or not only_through_code])
