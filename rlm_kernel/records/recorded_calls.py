"""Serves the batches of a run from earlier attempts at it, so that their records are not paid for again."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import BudgetError
from ..run.source import Source
from ..trace import events as ev
from ..trace.run_span import RunSpan
from ..trace.spans import BatchSpan, Call
from . import keys
from .job import Found, Job, Wanted


def _keyed(batches: Iterable[BatchSpan]) -> Iterable[tuple[str, Any]]:
    """The batches that code made and their children, each with its key."""
    for batch in batches:
        if not batch.is_late:
            yield batch.start.key, batch
            yield from ((child.start.key, child) for child in batch.children)


class Outcome(NamedTuple):
    """What came of one record in an `attempt`: the event that settled it, and its answer if it got one."""

    attempt: BatchSpan
    event: ev.RecordsAnswered | ev.RecordsFailed
    data: Any


class RecordedLabels(Source):
    """The source of a follow-up: its calls are made anew, and the labels in the runs before it still hold."""

    def __init__(self, earlier: Sequence[RunSpan]) -> None:
        self._labels: dict[str, list[ev.Label]] = defaultdict(list)
        for batch in (batch for run in earlier for batch in run.batch_spans()):
            if batch.table and batch.table.given and not batch.mends:
                for label in (label for each in batch.table.given.values() for label in each):
                    self._labels[label["question"]].append(label)

    def labels(self, question: str) -> Iterable[ev.Label]:
        return self._labels.get(question, ())


class RecordedCalls(RecordedLabels):
    """Finds a batch or a child by its place: what it is, and how many identical ones came before it.

    `attempts` are runs of one question, latest first: a resume that was itself cut short has only some answers.
    `exact` is set while a cell that had finished runs again. That cell must do what it did, so it gets its
    recorded failures too, whatever the model and the limits are now. A record that the batch in this place lacks
    gets the answer that any other had, from the same model or from one that today's `stands_for`.
    """

    def __init__(self, attempts: Sequence[RunSpan], *, exact: bool = False) -> None:
        super().__init__(attempts)
        self.exact, self._attempts = exact, attempts
        self.stands_for: dict[str, list[str]] = {}
        self._seen: Counter[str] = Counter()
        self._placed: set[BatchSpan] = set()
        self._keys: dict[BatchSpan, dict[int, str]] = {}
        self._outcomes: dict[str, dict[str, list[Outcome]]] = {}
        self._use([run.batch_spans() for run in attempts])

    def _use(self, batches: list[list[BatchSpan]]) -> None:
        """Serve from these batches of each attempt."""
        self._by_key: list[dict[str, list[Any]]] = []
        self._by_task: dict[str, list[BatchSpan]] = defaultdict(list)
        for of_attempt in batches:
            self._by_key.append(spans := defaultdict(list))
            for key, span in _keyed(of_attempt):
                spans[key].append(span)
            for batch in of_attempt:
                if batch.table and batch.model and not batch.mends:
                    self._by_task[batch.start.task].append(batch)

    def place(self) -> Counter[str]:
        """How far the run has come, for `go_back`."""
        return self._seen.copy()

    def go_back(self, place: Counter[str]) -> None:
        self._seen = place.copy()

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
            self._placed.add(batch)

    def next_batch(self, start: ev.BatchStarted) -> list[BatchSpan]:
        placed = self._next(start.key)
        if self.exact and placed and placed[0].refused:
            raise BudgetError(placed[0].refused)
        self._placed.update(placed)
        return placed

    def estimate(self, key: str) -> dict[str, Any] | None:
        cells = (run.cells() for run in self._attempts)
        found = ([each for cell in run for each in cell.estimates if each.key == key] for run in cells)
        nth = self._count(key)
        return next((same[min(nth, len(same) - 1)].figures for same in found if same), None)

    def find(self, placed: list[BatchSpan], job: Job, wanted: Wanted) -> Iterator[Found]:
        positions = {key: position for chunk in wanted.chunks() for key, position in chunk.items()}
        for attempt in placed:
            if attempt.table and (self.exact or self._fits(job, attempt)):
                yield from self._repeat(attempt, {key: at for key, at in positions.items() if at in wanted})
        chosen = {}
        for key, position in positions.items():
            for outcome in self.outcomes(job.task).get(key, ()) if position in wanted else ():
                is_used_up = job.afresh and outcome.attempt in self._placed and not outcome.attempt.mends
                if (
                    isinstance(outcome.event, ev.RecordsAnswered)
                    and self._fits(job, outcome.attempt)
                    and not is_used_up
                ):
                    chosen[position] = outcome
                    break
        yield from grouped(chosen, {})

    def _fits(self, job: Job, attempt: BatchSpan) -> bool:
        assert attempt.model
        model = attempt.model["name"]
        return job.is_answered_by(model, attempt.start.options) or model in self.stands_for.get(
            job.model["name"], ()
        )

    def _repeat(self, attempt: BatchSpan, positions: dict[str, int]) -> Iterator[Found]:
        """The results of the attempt in this place, with those of its calls whose records are all wanted."""
        batch = attempt.mends or attempt
        if batch.kind == "llm":  # Its place already says which of several identical calls this is.
            positions = {keys.numbered(key.partition(".")[0], batch.nth): at for key, at in positions.items()}
        moved = {slot: positions[key] for slot, key in self._keys_of(batch).items() if key in positions}
        late = [each for each in batch.retries if each.is_late]
        chosen: dict[int, Outcome] = {}
        for source in (attempt, *late):  # An answer that the user got later takes a failure's place.
            for slot, outcome in _outcomes(source):
                is_failure = isinstance(outcome.event, ev.RecordsFailed)
                repeats = (
                    self.exact and source is attempt and getattr(outcome.event, "kind", "") != "interrupted"
                )
                if slot in moved and (repeats or not is_failure):
                    chosen[moved[slot]] = outcome
        settled: dict[str | None, list[int]] = defaultdict(list)
        for event in attempt.results:
            settled[event.call] += event.slots
        is_whole = self.exact and all(slot in moved for slots in settled.values() for slot in slots)
        calls = {}
        for call in attempt.calls:
            if (
                call.end
                and (is_whole or settled[call.id])
                and (start := _moved(call, settled[call.id], moved))
            ):
                calls[call.id] = start, call.end
                if is_whole:  # Those that failed are repeated too.
                    yield Found(_source(start), [], call=calls[call.id])
        yield from grouped(chosen, calls)

    def _keys_of(self, batch: BatchSpan) -> dict[int, str]:
        """The key of each slot's answer."""
        if batch not in self._keys:
            assert batch.table
            found = dict(batch.table.numbered_keys())
            if batch.start.dedupe or batch.kind == "llm":
                found = {slot: keys.numbered(key.partition(".")[0], batch.nth) for slot, key in found.items()}
            self._keys[batch] = found
        return self._keys[batch]

    def outcomes(self, task: str) -> dict[str, list[Outcome]]:
        """All that came of a task's records, by key."""
        if task not in self._outcomes:
            found = self._outcomes[task] = defaultdict[str, list[Outcome]](list)
            for batch in self._by_task.get(task, ()):
                key_of = self._keys_of(batch)
                for slot, outcome in (pair for attempt in batch.attempts for pair in _outcomes(attempt)):
                    if slot in key_of:
                        found[key_of[slot]].append(outcome)
        return self._outcomes[task]


def _outcomes(attempt: BatchSpan) -> Iterator[tuple[int, Outcome]]:
    for event in attempt.results:
        values = event.values if isinstance(event, ev.RecordsAnswered) else [None] * len(event.slots)
        for slot, data in zip(event.slots, values, strict=True):
            yield slot, Outcome(attempt, event, data)


def _moved(call: Call, settled: list[int], moved: dict[int, int]) -> ev.CallStarted | None:
    """A call's start with positions in the place of its slots, or None if some of its records are not wanted."""
    start = call.start
    if not all(slot in moved for slot in (*settled, *(start.slots or ()))):
        return None
    slots = start.slots and [moved[slot] for slot in start.slots]
    return replace(start, slots=slots, index=None if start.index is None else moved.get(start.index))


def _source(start: ev.CallStarted) -> ev.CallSource:
    return "cached" if start.source == "cached" else "replayed"


def grouped(
    chosen: dict[int, Outcome], calls: dict[str, tuple[ev.CallStarted, ev.CallEnded]]
) -> Iterator[Found]:
    """Outcomes by position, as a `Found` for each event that they come from."""
    by_event: dict[int, list[int]] = defaultdict(list)
    for position, outcome in chosen.items():
        by_event[id(outcome.event)].append(position)
    for positions in by_event.values():
        event = chosen[positions[0]].event
        call = calls.get(event.call or "")
        source = _source(call[0]) if call else "replayed"
        if isinstance(event, ev.RecordsFailed):
            yield Found(source, positions, failure=event, call=call)
        else:
            yield Found(source, positions, [chosen[at].data for at in positions], call=call)
