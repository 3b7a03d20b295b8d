"""Folds a batch's events into a table of its records, each with its answer or failure, and people's labels on top."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, Literal

from ..answers import schemas
from ..trace import events as ev
from . import keys, labels
from .chunks import UNSTORED, Chunked, assign
from .labels import NO_VALUE

Status = Literal["answered", "reused", "predicted", "corrected", "failed", "waiting", "not_sampled"]


class RecordTable:
    """The records of one batch and what came of them. Each list has an entry for each slot, and holds JSON data."""

    def __init__(self, start: ev.BatchStarted) -> None:
        self.start = start
        self.records = Chunked(start.total)
        # In the records' index.
        self.labels: list[Any] | None = [None] * start.total if start.index else None
        self.layouts: dict[int, ev.Layout] = {}
        self.answers: list[Any] = [None] * start.total  # The model's, whatever people say.
        self.results: list[ev.RecordsAnswered | ev.RecordsFailed | None] = [None] * start.total
        self.given: dict[int, list[ev.Label]] = {}  # The labels of people, and the verdicts of other judges.
        self.corrections: dict[int, Any] = {}  # Where people's labels differ from the model's answer.
        self.disputes: dict[int, ev.RecordsFailed] = {}
        self.changes: dict[int, float] = {}  # When a label changed an answer that code had taken already.
        self._taken: dict[int, Any] = {}  # What code took, for the slots that were labelled since.
        self.added: list[Sequence[int]] = []  # The slots in the order in which they were asked for.
        self.version = self.stored = self.answered = self.predicted = 0
        # A classifier's guesses for a random sample, which the model answered.
        self.tested: dict[int, Any] = {}
        self.failures: Counter[str] = Counter()
        self.causes: dict[str, str] = {}
        # Only in the process that made the batch, which has its classes and its model.
        self.ledger: Any = None
        self.wider: dict[int, Any] = {}  # For matches: what an audit found beyond the candidates.
        # For each `Batch` of these records, the method by which it learns that some slots have changed.
        self.followers: list[weakref.WeakMethod[Callable[[Sequence[int]], None]]] = []

    @cached_property
    def choices(self) -> dict[str, str]:
        return keys.choices(self.start)

    def choices_for(self, value: Any) -> dict[str, str]:
        """What a label with this value was chosen from. A row that matches stays a match, whatever rows come."""
        return self.choices if self.rows is None or value is None else {}

    def had_other_choices(self, label: ev.Label, field: str | None) -> bool:
        """Whether a label for a field was chosen from others than today's. With today's it might have been another."""
        then = label.get("choices", {}).get(field or "")
        return then is not None and then != self.choices.get(field or "")

    def label(self, slot: int) -> Any:
        return slot if self.labels is None else self.labels[slot]

    def value(self, slot: int) -> Any:
        """The correction if there is one, and else the answer."""
        return self.corrections.get(slot, self.answers[slot])

    def failure(self, slot: int) -> ev.RecordsFailed | None:
        """Why a slot has no value, if it was asked for."""
        result = self.disputes.get(slot) or self.results[slot]
        return result if isinstance(result, ev.RecordsFailed) and slot not in self.corrections else None

    def status(self, slot: int) -> Status:
        if slot in self.corrections:
            return "corrected"
        if result := self.disputes.get(slot) or self.results[slot]:
            if isinstance(result, ev.RecordsFailed):
                return "failed"
            if isinstance(result, ev.RecordsPredicted):
                return "predicted"
            return "reused" if result.reused else "answered"
        return "not_sampled" if self.start.sample and self.records[slot] is UNSTORED else "waiting"

    def in_order(self) -> Iterator[int]:
        """The slots of the stored records, as identical ones are counted."""
        return chain.from_iterable(self.added)

    @cached_property
    def rows(self) -> dict[str, Any] | None:
        """For matches: by key, the label of each row that an answer may name."""
        return (self.start.schema or {}).get(schemas.ROWS)

    def subject(self, slot: int) -> Any:
        """A record, and for a match without its candidates."""
        return self.records[slot] if self.rows is None else self.records[slot]["record"]

    def candidates(self, slot: int) -> dict[str, Any]:
        """A match's, by key."""
        rows = list(self.records[slot]["candidates"].values())
        return dict(zip(keys.record_keys(rows), rows, strict=True))

    def is_outdated(self, slot: int, label: ev.Label) -> bool:
        """A verdict that none of some rows is the match says nothing of a candidate that was not among them."""
        is_none_of_those = label["value"] is None and "offered" in label
        return is_none_of_those and not {key[:8] for key in self.candidates(slot)}.issubset(label["offered"])

    def keys_of(self, slots: Sequence[int]) -> list[str]:
        """The keys by which people's labels know these records. A match's candidates may change, and are left out."""
        if self.rows is None:
            return self.records.keys(slots)
        return keys.record_keys([record["record"] for record in self.records.at(slots)])

    def keyed(self, *, as_sent: bool = False) -> Iterator[tuple[Sequence[int], list[str]]]:
        """The slots of the stored records with their keys, a chunk at a time. Answers go by a record `as_sent`."""
        keys_of = self.records.keys if as_sent else self.keys_of
        return ((slots, keys_of(slots)) for slots in list(self.added))

    def numbered_keys(self, *, as_sent: bool = False) -> Iterator[tuple[int, str]]:
        """Each stored slot with a key that is its own, even among identical records."""
        before = keys.twins_before(partial(self.keyed, as_sent=as_sent))
        for slots, found in self.keyed(as_sent=as_sent):
            for slot, key in zip(slots, found, strict=True):
                yield slot, keys.numbered(key, before.get(slot, 0))

    def apply(self, event: ev.RecordsEvent) -> None:
        self.version += 1
        if isinstance(event, ev.RecordsPredicted):
            self.predicted += len(event.slots)
            self.tested.update(zip(event.tested, event.guesses, strict=True))
        match event:
            case ev.RecordsAdded():
                self._add(event)
            case ev.RecordsAnswered() if self._are_untouched(event.slots):
                # The usual case, which a million records cannot afford to count one by one.
                assign(self.results, event.slots, [event] * len(event.slots))
                assign(self.answers, event.slots, event.values)
                self.answered += len(event.slots)
            case ev.RecordsAnswered():
                for slot, data in zip(event.slots, event.values, strict=True):
                    self._count(slot, -1)
                    self.results[slot], self.answers[slot] = event, data
                    self._settle(slot)
            case ev.RecordsFailed():
                self.causes.setdefault(event.kind, event.message[:400])
                for slot in event.slots:
                    if not isinstance(self.results[slot], ev.RecordsAnswered):
                        self._count(slot, -1)
                        self.results[slot] = event
                        self._count(slot, 1)
            case ev.RecordsLabelled():
                self._label(event)

    def _are_untouched(self, slots: Sequence[int]) -> bool:
        return not any(map(self.results.__getitem__, slots)) and not (
            self.given and self.given.keys() & slots
        )

    def _add(self, event: ev.RecordsAdded) -> None:
        self.added.append(event.slots)
        self.stored += len(event.slots)
        self.records.put(event.slots, event.records)
        laid_out = zip(event.slots, event.layouts or (), strict=False)
        self.layouts |= {slot: layout for slot, layout in laid_out if layout}
        if self.labels is not None and event.labels is not None:
            for slot, label in zip(event.slots, event.labels, strict=True):
                self.labels[slot] = label

    def _label(self, event: ev.RecordsLabelled) -> None:
        before = {slot: self._outcome(slot) for slot in event.slots}
        for slot, label in zip(event.slots, event.labels, strict=True):
            if not self.has(slot, label):
                self._count(slot, -1)
                self.given.setdefault(slot, []).append(label)
                self._settle(slot)
        changed = [slot for slot, outcome in before.items() if self._outcome(slot) != outcome]
        if not (event.late and changed):
            return
        for slot in changed:
            self.changes[slot] = event.time
            if self._taken.setdefault(slot, before[slot]) == self._outcome(slot):
                del self.changes[slot]
        for follower in self.followers:
            if follow := follower():
                follow(changed)

    def has(self, slot: int, label: ev.Label) -> bool:
        return labels.identity(label) in map(labels.identity, self.given.get(slot, ()))

    def _outcome(self, slot: int) -> Any:
        return self.value(slot) if self._has_value(slot) else NO_VALUE

    def _has_value(self, slot: int) -> bool:
        is_answered = isinstance(self.results[slot], ev.RecordsAnswered) and slot not in self.disputes
        return is_answered or slot in self.corrections

    def _settle(self, slot: int) -> None:
        """Put people's labels on top of a slot's answer, and count it."""
        if slot in self.given:
            standing = labels.standing(self.given[slot])
            answer = self.answers[slot] if isinstance(self.results[slot], ev.RecordsAnswered) else NO_VALUE
            self.corrections.pop(slot, None)
            self.disputes.pop(slot, None)
            if said := labels.dispute(standing):
                message = f"{said} Settle it with .correct({{{self.label(slot)!r}: ...}})."
                self.disputes[slot] = ev.RecordsFailed(
                    parent=None, slots=[slot], kind="disputed", message=message
                )
                self.causes["disputed"] = message
            elif (value := labels.on_top(standing, answer)) != answer:
                self.corrections[slot] = value
        self._count(slot, 1)

    def _count(self, slot: int, step: int) -> None:
        if failure := self.failure(slot):
            self.failures[failure.kind] += step
        elif self._has_value(slot):
            self.answered += step
