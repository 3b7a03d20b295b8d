"""Finds a record's earlier answer: by what was asked, the record, and how many identical ones came before it."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from ..answers.returns import Answer, ReturnType
from ..support.masking import mask, mask_json
from ..support.text import digest
from ..trace import events as ev
from ..trace.spans import BatchSpan, Call
from .request import BatchRequest
from .table import Correction, RecordTable


def record_key(record: Any) -> str:
    """The text by which identical records are known.

    A text is its own key, so that a million of them need no copies. 3.0 counts as 3, since one missing cell turns
    all of a column's whole numbers into floats.
    """
    if isinstance(record, str) and not record.startswith("\0"):
        return mask(record)
    text = json.dumps(mask_json(record))
    if ".0" in text:
        text = json.dumps(json.loads(text, parse_float=_number))
    return "\0" + text


def _number(text: str) -> float:
    return int(text[:-2]) if text.endswith(".0") else float(text)


def task_key(system: str | None, instruction: str, schema: dict[str, Any] | None) -> str:
    """A hash of what is asked about each record of a batch."""
    return digest("records", [system and mask(system), mask(instruction)], schema)


def batch_key(task: str, kind: str, items: list[Any]) -> str:
    """A hash by which a replay knows a batch again."""
    # Records from a set come in another order in each process, so they are no part of the key.
    first = None if kind == "llm_map" else mask_json(items[:20])
    return digest(task, kind, len(items), first)


def population(table: RecordTable) -> str:
    """A hash of a batch's records in their order, or for a sample of those that were drawn."""
    slots = list(islice(table.in_order(), table.start.sample))
    return population_of(table.start.task, table.start.total, (table.records[slot] for slot in slots))


def population_of(task: str, total: int, records: Iterable[Any]) -> str:
    return digest(task, total, list(map(record_key, records)))


@dataclass(frozen=True)
class Job:
    """A request, with the model that is to answer it. `max_tokens` is the limit in force."""

    request: BatchRequest
    return_type: ReturnType | None
    model: ev.StoredModel
    options: str
    max_tokens: int

    @cached_property
    def task(self) -> str:
        shown = self.return_type.shown if self.return_type else None
        return task_key(self.request.system, self.request.instruction, shown)

    @cached_property
    def keys(self) -> list[str]:
        return list(map(record_key, self.request.items))

    def wanted(self, position: int) -> ReturnType | None:
        """The type that this item's answer must have."""
        return self.request.wanted(self.return_type, position) if self.return_type else None

    def read(self, position: int, data: Any) -> Answer:
        """Stored data as the value that was asked for. Raises `ReturnTypeError`."""
        wanted = self.wanted(position)
        return wanted.answer(data) if wanted else Answer(data, data)

    def is_answered_by(self, model: str, options: str) -> bool:
        return (model, options) == (self.model["name"], self.options)


@dataclass(frozen=True)
class Lookup:
    """A search for the earlier results of a job's records.

    The job is to fill these `slots` of a `batch`, after so many earlier `attempts`. An estimate has no batch.
    The `fresh` positions are being asked for the first time, and the others again.
    """

    job: Job
    fresh: Sequence[int]
    batch: BatchSpan | None = None
    slots: Sequence[int] = ()
    attempts: int = 0

    @cached_property
    def population(self) -> str:
        return population_of(self.job.task, self.batch.total if self.batch else 0, self.job.request.items)


@dataclass(frozen=True, eq=False)
class EarlierCall:
    """A call whose results are used again. What it lacks, a `prompt` or an `end`, is worded anew from them."""

    source: ev.CallSource
    model: str
    options: str
    records: int = 1
    prompt: str | None = None
    end: ev.CallEnded | None = None
    attempt: BatchSpan | None = None

    @classmethod
    def of(cls, call: Call) -> EarlierCall:
        assert isinstance(call.enclosing, BatchSpan)
        return cls(
            "replayed", call.model, call.start.options, call.records, call.prompt, call.end, call.enclosing
        )


class Failed(NamedTuple):
    """A record's failure in an earlier attempt."""

    kind: str
    message: str
    call: EarlierCall | None


@dataclass(eq=False, slots=True)
class Entry:
    """What one slot of an earlier batch came to. It has an answer if it has a `call`.

    `failures` are those of its first attempt and its retries in turn. A `late` answer came from the user's retry.
    """

    batch_size: int  # Without the records that a sample left out.
    call: EarlierCall | None = None
    data: Any = None
    correction: Correction | None = None
    withdrawn: float | None = None  # When the user took a correction back.
    failures: tuple[Failed | None, ...] = ()
    late: bool = False
    taken: bool = False


@dataclass
class Recalled:
    """What earlier work gives a job, by position. `calls` are to be repeated even if they settled nothing."""

    answers: dict[int, tuple[Any, EarlierCall]] = field(default_factory=dict)
    failures: dict[int, Failed] = field(default_factory=dict)
    corrections: dict[int, Correction] = field(default_factory=dict)
    calls: list[EarlierCall] = field(default_factory=list)
    history: dict[int, list[Entry]] = field(default_factory=dict)  # For a retry of those in `failures`.
    # The audit events of each earlier batch of the very same records.
    audited: list[list[ev.AuditEvent]] = field(default_factory=list)
    withdrawn: dict[int, float] = field(default_factory=dict, compare=False)
    # What the search has used up, for `undo`.
    taken: list[Entry] = field(default_factory=list, compare=False)
    counted: list[tuple[Counter[Any], list[Any]]] = field(default_factory=list, compare=False)

    def count(self, counter: Counter[Any], key: Any) -> None:
        """Add one to a counter, in a way that `undo` can take back."""
        counter[key] += 1
        self.counted.append((counter, [key]))

    def inherit(self, audits: Iterable[list[ev.AuditEvent]], lookup: Lookup) -> None:
        """Take over those of these audits that are of the same records."""
        if lookup.batch and not lookup.batch.mends:
            for events in audits:
                if isinstance(events[0], ev.AuditBegun) and events[0].population == lookup.population:
                    self.audited.append(events)

    def undo(self) -> None:
        """Leave the sources as they were before the search, for a job that is not carried out after all."""
        for entry in self.taken:
            entry.taken = False
        for counter, keys in self.counted:
            counter.subtract(keys)

    def correct(self, position: int, entries: Iterable[Entry]) -> None:
        """Give the record the latest correction of these entries, unless the user took one back after it."""
        for entry in entries:
            known = self.corrections.get(position)
            if entry.correction and (known is None or entry.correction.made > known.made):
                self.corrections[position] = entry.correction
            if entry.withdrawn:
                self.withdrawn[position] = max(entry.withdrawn, self.withdrawn.get(position, 0))
        if (known := self.corrections.get(position)) and known.made < self.withdrawn.get(position, 0):
            del self.corrections[position]

    def take(self, position: int, entries: Iterable[Entry], fits: Callable[[str, str], bool]) -> bool:
        """Give the record the first answer that no other has got, from a model and options that fit."""
        if position in self.answers:
            return True
        for entry in entries:
            if entry.call and not entry.taken and fits(entry.call.model, entry.call.options):
                self.answers[position], entry.taken = (entry.data, entry.call), True
                self.taken.append(entry)
                return True
        return False


Occurrences = Mapping[str, Sequence[Entry]]  # Of one task in one run: the entries of each record, in order.


class RecordCounter:
    """Counts the records that a run has asked about, so that the nth of its kind gets the nth one's answer."""

    def __init__(self) -> None:
        self.seen: dict[str, Counter[str]] = defaultdict(Counter)
        self._sizes: dict[str, Counter[int]] = defaultdict(Counter)  # Of the batches so far, by task.
        # How often each corrected record has come up within one batch, by that batch's id and the record's key.
        self._seen_in_batch: Counter[tuple[str | None, str]] = Counter()

    def skip(self, table: RecordTable) -> None:
        """Count a batch as having come before."""
        self.seen[table.start.task].update(record_key(table.records[slot]) for slot in table.in_order())
        self._sizes[table.start.task][table.stored] += 1

    def match(
        self, lookup: Lookup, runs: Sequence[Occurrences], into: Recalled
    ) -> Iterator[tuple[int, list[Entry]]]:
        """The position of each fresh record, and its entry in each run that has one."""
        seen, keys = self.seen[lookup.job.task], [lookup.job.keys[position] for position in lookup.fresh]
        self._correct_from_largest_batches(lookup, runs, into)
        into.counted.append((seen, keys))
        for position, key in zip(lookup.fresh, keys, strict=True):
            nth, seen[key] = seen[key], seen[key] + 1
            yield position, [run[key][nth] for run in runs if nth < len(run.get(key, ()))]

    def _correct_from_largest_batches(
        self, lookup: Lookup, runs: Sequence[Occurrences], into: Recalled
    ) -> None:
        """Give this run's largest batch so far the corrections that were made in each earlier run's largest.

        Code often tries a question on a few records, and then asks it of all. If only one of two runs makes that
        trial, a record's first use in one run is its second in the other, so `match` alone would miss its correction.
        """
        task = lookup.job.task
        batch = (lookup.batch.mends or lookup.batch) if lookup.batch else None  # A retry counts as its batch.
        size = batch.total if batch else len(lookup.job.keys)
        is_largest = size > max(self._sizes[task].elements(), default=0)
        into.count(self._sizes[task], len(lookup.fresh))
        if not (is_largest and runs):
            return
        for position in lookup.fresh:
            key = lookup.job.keys[position]
            corrected = [
                run[key] for run in runs if any(e.correction or e.withdrawn for e in run.get(key, ()))
            ]
            if not corrected:
                continue
            place = (batch.id if batch else None, key)
            nth_in_run, nth_in_batch = self.seen[task][key], self._seen_in_batch[place]
            into.count(self._seen_in_batch, place)
            for entries in corrected:
                largest_first = sorted(entries, key=lambda entry: -entry.batch_size)
                size_then = entries[nth_in_run].batch_size if nth_in_run < len(entries) else 0
                # At this point the earlier run made a trial too, and this batch is no larger: it repeats that trial.
                if size <= size_then < largest_first[0].batch_size:
                    continue
                into.correct(position, largest_first[nth_in_batch : nth_in_batch + 1])

    def take_from_later_batches(
        self, lookup: Lookup, runs: Sequence[Occurrences], into: Recalled, fits: Callable[[str, str], bool]
    ) -> None:
        """Give a record that failed the answer of a later batch, if the earlier run asked for it again there."""
        seen, spare = self.seen[lookup.job.task], {}
        for position in lookup.fresh:
            key = lookup.job.keys[position]
            if position not in into.answers and any(seen[key] < len(run.get(key, ())) for run in runs):
                if key not in spare:
                    spare[key] = iter([entry for run in runs for entry in run.get(key, ())[seen[key] :]])
                into.take(position, spare[key], fits)


class Entries:
    """What each slot of one run's batches came to. A batch is read when it is first asked for."""

    def __init__(self, batches: Iterable[BatchSpan]) -> None:
        self.batches: dict[str, list[BatchSpan]] = defaultdict(list)  # By task.
        for batch in batches:
            if batch.table and not batch.mends and batch.kind not in ("rlm", "rlm_batch"):
                self.batches[batch.start.task].append(batch)
        self._calls: dict[str | None, EarlierCall] = {}
        self._by_batch: dict[str, dict[int, Entry]] = {}
        self._by_task: dict[str, Occurrences] = {}

    def call(self, call: Call) -> EarlierCall:
        if call.id not in self._calls:
            self._calls[call.id] = EarlierCall.of(call)
        return self._calls[call.id]

    def of_task(self, task: str) -> Occurrences:
        if task not in self._by_task:
            found: dict[str, list[Entry]] = defaultdict(list)
            for batch in self.batches.get(task, ()):
                assert batch.table
                entries = self.of_batch(batch)
                for slot in batch.table.in_order():
                    found[record_key(batch.table.records[slot])].append(entries[slot])
            self._by_task[task] = dict(found)
        return self._by_task[task]

    def audits(self, task: str) -> Iterator[list[ev.AuditEvent]]:
        tables = (batch.table for batch in self.batches.get(task, ()))
        return (table.audits.events for table in tables if table and table.audits.events)

    def of_batch(self, batch: BatchSpan) -> dict[int, Entry]:
        if batch.id not in self._by_batch:
            self._by_batch[batch.id] = self._read(batch)
        return self._by_batch[batch.id]

    def _read(self, batch: BatchSpan) -> dict[int, Entry]:
        assert batch.table and batch.model
        entries = {
            slot: Entry(
                batch.table.stored,
                correction=batch.table.corrections.get(slot),
                withdrawn=batch.table.withdrawn.get(slot),
            )
            for slot in batch.table.in_order()
        }
        before = 0  # The attempts that the run's own code has made so far.
        for attempt in batch.attempts:
            calls = {call.id: self.call(call) for call in attempt.calls}
            for event in attempt.results:
                call = calls.get(event.call or "")
                if isinstance(event, ev.RecordsAnswered):
                    # With no call, it was made in another run, which retried this batch.
                    call = call or EarlierCall("replayed", batch.model["name"], batch.start.options)
                    for slot, data in zip(event.slots, event.values, strict=True):
                        entry = entries[slot]
                        entry.call, entry.data, entry.late = call, data, attempt.is_late
                elif event.kind != "interrupted" and not attempt.is_late:
                    failed = (Failed(event.kind, event.message, call),)
                    for slot in event.slots:
                        entries[slot].failures += (None,) * (before - len(entries[slot].failures)) + failed
            if not attempt.is_late and not attempt.refused:
                before += 1
        return entries
