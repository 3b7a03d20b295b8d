"""Folds a batch's events into a table of its records, each with its answer, failure or correction."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, Literal, NamedTuple

from ..audit.checks import Audits
from ..trace import events as ev

UNSTORED: Any = object()  # Stands for a record that the trace does not hold.
Status = Literal["answered", "reused", "corrected", "failed", "waiting", "not_sampled"]


class Correction(NamedTuple):
    """A user's answer for a record, and the time at which it was `made`."""

    made: float
    data: Any


class RecordTable:
    """The records of one batch and what came of them. Each list has an entry for each slot, and holds JSON data."""

    def __init__(self, start: ev.BatchStarted) -> None:
        self.start = start
        self.records: list[Any] = [UNSTORED] * start.total
        self.labels: list[Any] | None = [None] * start.total if start.index else None
        self.layouts: dict[int, ev.Layout] = {}
        self.answers: list[Any] = [None] * start.total  # The model's, whatever the corrections.
        self.results: list[ev.RecordsAnswered | ev.RecordsFailed | None] = [None] * start.total
        self.corrections: dict[int, Correction] = {}
        self.new_corrections: set[int] = set()  # Those that came after code had taken the answer.
        self.withdrawn: dict[int, float] = {}  # When the user took its correction back.
        self.first_corrected: dict[int, float] = {}
        self.restoring: set[int] = set()  # Those that `followers` are being given the model's answer for.
        self._judged: set[int] = set()  # By the user, just now.
        self._by_verdict: set[int] = set()  # Those whose correction comes from verdicts alone.
        self.added: list[list[int]] = []  # The slots in the order in which they were asked for.
        self.audits = Audits()
        self.stored = self.answered = 0
        self.failures: Counter[str] = Counter()
        self.causes: dict[str, str] = {}
        # Only in the process that made the batch: its `Ledger`, and what earlier runs hold for failed slots.
        self.ledger: Any = None
        self.history: dict[int, Any] = {}
        # For each `Batch` of these records, the method by which it learns of a correction.
        self.followers: list[weakref.WeakMethod[Callable[[ev.RecordsCorrected], None]]] = []

    def label(self, slot: int) -> Any:
        return slot if self.labels is None else self.labels[slot]

    def value(self, slot: int) -> Any:
        """The correction if there is one, and else the answer."""
        return self.corrections[slot].data if slot in self.corrections else self.answers[slot]

    def status(self, slot: int) -> Status:
        if slot in self.corrections:
            return "corrected"
        if isinstance(result := self.results[slot], ev.RecordsAnswered):
            return "reused" if result.reused else "answered"
        if self.start.sample and self.records[slot] is UNSTORED:
            return "not_sampled"
        return "failed" if result else "waiting"

    def in_order(self) -> Iterator[int]:
        """The slots of the stored records, as identical ones are counted."""
        return chain.from_iterable(self.added)

    def apply(self, event: ev.RecordsEvent) -> None:
        match event:
            case ev.AuditEvent():
                self.audits.apply(event)
                is_users_verdict = isinstance(event, ev.RecordsChecked) and not event.judge
                self._judged = set(event.slots) if is_users_verdict else set()
            case ev.RecordsAdded():
                self.added.append(event.slots)
                self.stored += len(event.slots)
                for slot, record in zip(event.slots, event.records, strict=True):
                    self.records[slot] = record
                laid_out = zip(event.slots, event.layouts or (), strict=False)
                self.layouts |= {slot: layout for slot, layout in laid_out if layout}
                if self.labels is not None and event.labels is not None:
                    for slot, label in zip(event.slots, event.labels, strict=True):
                        self.labels[slot] = label
            case ev.RecordsAnswered():
                for slot, data in zip(event.slots, event.values, strict=True):
                    self._settle(slot)
                    self.results[slot], self.answers[slot] = event, data
            case ev.RecordsFailed():
                self.causes.setdefault(event.kind, event.message[:400])
                for slot in event.slots:
                    self._fail(slot, event)
            case ev.RecordsCorrected():
                self._correct(event)

    def _correct(self, event: ev.RecordsCorrected) -> None:
        """Store corrections. A verdict that returns to the model's own answer undoes an earlier verdict's."""
        judged = self._judged if event.made is None else set()
        self._judged = set()
        for nth, (slot, data) in enumerate(zip(event.slots, event.values, strict=True)):
            is_models = isinstance(self.results[slot], ev.RecordsAnswered) and data == self.answers[slot]
            if is_models and (event.undoes or (slot in judged and slot in self._by_verdict)):
                self.corrections.pop(slot, None)
                self._by_verdict.discard(slot)
                self.withdrawn[slot] = event.time
                self.restoring.add(slot)
                continue
            if slot not in judged:
                self._by_verdict.discard(slot)
            elif slot not in self.corrections:
                self._by_verdict.add(slot)
            self._settle(slot)
            self.withdrawn.pop(slot, None)
            self.corrections[slot] = Correction(event.made[nth] if event.made else event.time, data)
            self.first_corrected.setdefault(slot, self.corrections[slot].made)
        if event.made is None:
            self.new_corrections.update(event.slots)
            self.new_corrections -= self.restoring
            for follower in self.followers:
                if take := follower():
                    take(event)
        self.restoring.clear()

    def _settle(self, slot: int) -> None:
        """Count a slot as answered, before it is given its answer."""
        result = self.results[slot]
        if slot not in self.corrections and not isinstance(result, ev.RecordsAnswered):
            self.answered += 1
            if result:
                self.failures[result.kind] -= 1

    def _fail(self, slot: int, event: ev.RecordsFailed) -> None:
        if isinstance(result := self.results[slot], ev.RecordsAnswered):
            return
        self.results[slot] = event
        if slot not in self.corrections:
            self.failures[event.kind] += 1
            if result:
                self.failures[result.kind] -= 1
