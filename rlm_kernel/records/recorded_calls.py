"""Serves the batches of a run from earlier attempts at it, so that their records are not paid for again."""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from ..errors import BudgetError
from ..run.source import Source
from ..run.tree import Tree
from ..trace import events as ev
from ..trace.run_span import RunSpan
from ..trace.spans import BatchSpan
from .recall import EarlierCall, Entries, Entry, Job, Lookup, Recalled, RecordCounter


def _keyed(batches: Iterable[BatchSpan]) -> Iterable[tuple[str, Any]]:
    """The batches that code made and their children, each with its key."""
    for batch in batches:
        if not batch.is_late:
            yield batch.start.key, batch
            yield from ((child.start.key, child) for child in batch.children)


class Corrections(Source):
    """The source of a follow-up: its calls are made anew, and the corrections to the runs before it still hold."""

    def __init__(self, earlier: Sequence[RunSpan]) -> None:
        batches = (run.batch_spans() for run in earlier)
        self._runs = [Entries(each) for each in batches if any(b.table and b.table.corrections for b in each)]
        self._counter = RecordCounter()

    def recall(self, lookup: Lookup, into: Recalled) -> None:
        runs = [run.of_task(lookup.job.task) for run in self._runs]
        if any(runs):
            for position, entries in self._counter.match(lookup, runs, into):
                into.correct(position, entries)


class RecordedCalls(Source):
    """Finds a record, batch or child by what it is, and by how many identical ones came before it.

    `attempts` are runs of one question, latest first: a resume that was itself cut short has only some answers.
    `exact` is set while a cell that had finished runs again. That cell must do what it did, so it gets its
    recorded failures too, whatever the model and the limits are now. Otherwise an answer must be from the same
    model, or from one that today's `stands_for`.
    """

    def __init__(self, attempts: Sequence[RunSpan], *, exact: bool = False) -> None:
        self.exact = exact
        self.stands_for: dict[str, list[str]] = {}
        self._seen: Counter[str] = Counter()
        self._counter = RecordCounter()
        self._attempts, self._entries = attempts, [Entries(run.batch_spans()) for run in attempts]
        self._by_key: list[dict[str, list[Any]]] = []
        for run in attempts:
            spans = defaultdict(list)
            for key, span in _keyed(run.batch_spans()):
                spans[key].append(span)
            self._by_key.append(spans)

    def place(self) -> Any:
        """How far the run has come, for `go_back`."""
        return copy.deepcopy((self._seen, self._counter))

    def go_back(self, place: Any) -> None:
        self._seen, self._counter = copy.deepcopy(place)
        self._entries = [Entries(run.batch_spans()) for run in self._attempts]

    def _count(self, key: str) -> int:
        """Count a use of `key`, and give how many came before it."""
        self._seen[key] += 1
        return self._seen[key] - 1

    def _next(self, key: str) -> list[Any]:
        """What each attempt has for this use of `key`."""
        nth = self._count(key)
        return [spans[key][nth] for spans in self._by_key if nth < len(spans.get(key, ()))]

    def skip(self, batches: Iterable[BatchSpan]) -> None:
        """Count these batches as having come before, without making them again."""
        for batch in batches:
            self._seen.update(key for key, _ in _keyed([batch]))
            if batch.table and not batch.mends:
                self._counter.skip(batch.table)

    def admit(self, tree: Tree, start: ev.BatchStarted, calls: int) -> None:
        before = self._next(start.key)
        if not (self.exact and before):
            super().admit(tree, start, calls)
        elif before[0].refused:
            raise BudgetError(before[0].refused)

    def estimate(self, key: str) -> dict[str, Any] | None:
        cells = (run.cells() for run in self._attempts)
        found = ([each for cell in run for each in cell.estimates if each.key == key] for run in cells)
        nth = self._count(key)
        return next((same[min(nth, len(same) - 1)].figures for same in found if same), None)

    def recall(self, lookup: Lookup, into: Recalled) -> None:
        job = lookup.job
        fits, runs = partial(self._fits, job), [each.of_task(job.task) for each in self._entries]
        for position, entries in chain(self._history(lookup), self._counter.match(lookup, runs, into)):
            into.correct(position, entries)
            if self.exact:
                _as_recorded(position, entries, lookup.attempts, into)
            else:
                into.take(position, entries, fits)
        if self.exact:
            into.calls = self._same_calls(into)
        else:
            self._counter.take_from_later_batches(lookup, runs, into, fits)
        into.inherit((events for each in self._entries for events in each.audits(job.task)), lookup)

    def _fits(self, job: Job, model: str, options: str) -> bool:
        return job.is_answered_by(model, options) or model in self.stands_for.get(job.model["name"], ())

    def _history(self, lookup: Lookup) -> Iterator[tuple[int, list[Entry]]]:
        """The entries of the slots that are retried, in a batch that ran again or was copied under its own id."""
        if (retry := lookup.batch) and retry.mends and retry.table:
            pairs = zip(self._attempts, self._entries, strict=True)
            copied = [
                each.of_batch(span) for run, each in pairs if (span := run.trace.spans.get(retry.mends.id))
            ]
            for position in sorted(set(range(len(lookup.slots))).difference(lookup.fresh)):
                slot = lookup.slots[position]
                entries = retry.table.history.get(slot) or [each[slot] for each in copied if slot in each]
                yield position, entries

    def _same_calls(self, recalled: Recalled) -> list[EarlierCall]:
        """Every call of the attempt that this one repeats in full, those that failed included."""
        calls = [
            *(call for _, call in recalled.answers.values()),
            *(f.call for f in recalled.failures.values()),
        ]
        for attempt in {call.attempt for call in calls if call and call.attempt}:
            settled = len(recalled.answers) + len(recalled.failures)
            if not attempt.is_late and sum(len(event.slots) for event in attempt.results) == settled:
                entries = self._entries[[run.trace for run in self._attempts].index(attempt.trace)]
                return [entries.call(call) for call in attempt.calls if call.end]
        return []


def _as_recorded(position: int, entries: list[Entry], attempt: int, into: Recalled) -> None:
    """Give a record what it got in this attempt. An answer that the user got later takes a failure's place."""
    for entry in entries:
        if attempt < len(entry.failures) and (failed := entry.failures[attempt]) and not entry.late:
            into.failures[position], into.history[position] = failed, entries
            return
        if entry.call:
            into.answers[position], entry.taken = (entry.data, entry.call), True
            return
