"""Tells the user when a batch goes without corrections or verdicts that they gave to the same records."""

from __future__ import annotations

from ..run.tree import Tree
from ..support.text import plural
from ..trace import events as ev
from ..trace.spans import BatchSpan
from . import corrected
from .cache import Cache

_CACHE_IS_OFF = (
    "You corrected some of these records before, for the same question. The cache is off, so they are asked "
    "anew and your corrections are left out. rlm.configure(cache=True) applies them, and reuses the answers."
)


class EarlierWork:
    """A view of a tree that gives those notices as its batches begin and end."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._told = tree, False
        self._corrected: dict[str, set[str]] = {}  # By task.

    def __call__(self, event: ev.Event) -> None:
        match event:
            case ev.RecordsAdded():
                self._tell_of_corrections(self._tree.trace.spans[event.parent], event)
            case ev.RecordsCorrected():  # This journal may outlive the one in which they were made.
                corrected.note(self._tree.trace.spans[event.parent], event.slots)
            case ev.BatchEnded():
                self._tell_of_verdicts(self._tree.trace.spans[event.parent])

    def _tell_of_corrections(self, batch: BatchSpan, added: ev.RecordsAdded) -> None:
        tree, task, run = self._tree, batch.start.task, self._tree.trace.run
        # A run that builds on another has that one's corrections, with no cache.
        builds_on = run is not None and (run.start.origin is not None or run.id != self._own_name)
        if self._told or tree.cache or builds_on or not tree.settings.trace_dir:
            return
        if task not in self._corrected:
            self._corrected[task] = corrected.find(tree.settings.trace_dir, task, but=tree.trace.path)
        if (known := self._corrected[task]) and not known.isdisjoint(
            map(corrected.fingerprint, added.records)
        ):
            self._told = True
            tree.notify(_CACHE_IS_OFF)

    @property
    def _own_name(self) -> str | None:
        """The id of the run that the journal is for. Those that a follow-up repeats first have others."""
        return path.name if (path := self._tree.trace.path) else None

    def _tell_of_verdicts(self, batch: BatchSpan) -> None:
        if isinstance(cache := self._tree.cache, Cache) and batch.table and batch.id in cache.verdicts:
            held = {
                slot for checks in batch.table.audits.all() if not checks.judge for slot in checks.verdicts
            }
            if lost := len(cache.verdicts.pop(batch.id) - held):
                self._tree.notify(
                    f"The counts leave out {plural(lost, 'verdict')} that you gave on these records. Corrected "
                    "records were not put to this model, so that sample is no longer a random one of its "
                    "answers. Your corrections hold, and audit() draws a new sample."
                )
