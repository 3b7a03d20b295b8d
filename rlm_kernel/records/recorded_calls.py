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
from ..trace.spans import BatchSpan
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
        nth = self._count(key)
        for run in self._attempts:
            if same := [each for cell in run.cells() for each in cell.estimates if each.key == key]:
                return same[min(nth, len(same) - 1)].figures
        return None

    def find(self, placed: list[BatchSpan], job: Job, wanted: Wanted) -> Iterator[Found]:
        """What the batches in this one's place got, and then for the records that are left, what any other got.

        The caller settles each `Found` before it takes the next, so `wanted` shrinks on the way.
        """
        positions = {key: position for chunk in wanted.chunks() for key, position in chunk.items()}
        for attempt in placed:
            if attempt.table and (self.exact or self._has_the_model_of(job, attempt)):
                slots = _answer_keys(attempt.mends or attempt)
                if attempt.kind == "llm":  # Its place already says which of several identical calls this is.
                    slots = dict.fromkeys(slots, next(iter(positions), ""))
                now_at = {slot: positions[key] for slot, key in slots.items() if key in positions}
                yield from self._repeat(attempt, {slot: at for slot, at in now_at.items() if at in wanted})
        chosen: dict[int, Outcome] = {}
        for key, position in positions.items():
            if position in wanted:
                usable = (each for each in self.outcomes(job.task).get(key, ()) if self._serves(job, each))
                if outcome := next(usable, None):
                    chosen[position] = outcome
        yield from grouped(chosen, {})

    def _serves(self, job: Job, outcome: Outcome) -> bool:
        """Whether an outcome from another place may answer this job."""
        # A job that asks afresh wants no answer that this run has been given already.
        if job.afresh and outcome.attempt in self._placed and not outcome.attempt.mends:
            return False
        return isinstance(outcome.event, ev.RecordsAnswered) and self._has_the_model_of(job, outcome.attempt)

    def _has_the_model_of(self, job: Job, attempt: BatchSpan) -> bool:
        assert attempt.model
        model, stood_for = attempt.model["name"], self.stands_for.get(job.model["name"], ())
        return job.is_answered_by(model, attempt.start.options) or model in stood_for

    def _repeat(self, attempt: BatchSpan, now_at: dict[int, int]) -> Iterator[Found]:
        """The results of the attempt in this place. `now_at` gives each of its wanted slots' position in the job.

        A call is shown again if all its records are wanted. If an exact cell wants every record, so are the calls
        that settled none, such as one whose reply had to be asked for again.
        """
        chosen: dict[int, Outcome] = {}
        for slot, outcome in _outcomes(attempt):
            event = outcome.event
            if slot in now_at and (
                isinstance(event, ev.RecordsAnswered) or (self.exact and event.kind != "interrupted")
            ):
                chosen[now_at[slot]] = outcome
        for retry in (attempt.mends or attempt).retries:
            if retry.is_late:  # An answer that the user got later takes a failure's place.
                for slot, outcome in _outcomes(retry):
                    if slot in now_at and isinstance(outcome.event, ev.RecordsAnswered):
                        chosen[now_at[slot]] = outcome
        settled_by: dict[str | None, list[int]] = defaultdict(list)
        for event in attempt.results:
            settled_by[event.call] += event.slots
        is_whole = self.exact and all(slot in now_at for slots in settled_by.values() for slot in slots)
        calls = {}
        for call in attempt.calls:
            slots = [*settled_by[call.id], *(call.start.slots or ())]
            if call.end and all(slot in now_at for slot in slots):
                calls[call.id] = _moved(call.start, now_at), call.end
                if is_whole:
                    yield Found(_source(call.start), [], call=calls[call.id])
        yield from grouped(chosen, calls)

    def outcomes(self, task: str) -> dict[str, list[Outcome]]:
        """All that came of a task's records, by key."""
        if task not in self._outcomes:
            found = self._outcomes[task] = defaultdict[str, list[Outcome]](list)
            for batch in self._by_task.get(task, ()):
                key_of = _answer_keys(batch)
                for slot, outcome in (pair for attempt in batch.attempts for pair in _outcomes(attempt)):
                    if slot in key_of:
                        found[key_of[slot]].append(outcome)
        return self._outcomes[task]


def _answer_keys(batch: BatchSpan) -> dict[int, str]:
    """The key of each slot's answer. Identical records have one each, unless the batch had `dedupe`."""
    assert batch.table
    if not (batch.start.dedupe or batch.kind == "llm"):
        return dict(batch.table.numbered_keys(as_sent=True))
    pairs = (
        pair for slots, found in batch.table.keyed(as_sent=True) for pair in zip(slots, found, strict=True)
    )
    return {slot: keys.numbered(key, batch.nth) for slot, key in pairs}


def _outcomes(attempt: BatchSpan) -> Iterator[tuple[int, Outcome]]:
    """A classifier's answers are left out, so that none is ever served as the model's."""
    for event in (each for each in attempt.results if not isinstance(each, ev.RecordsPredicted)):
        values = event.values if isinstance(event, ev.RecordsAnswered) else [None] * len(event.slots)
        for slot, data in zip(event.slots, values, strict=True):
            yield slot, Outcome(attempt, event, data)


def _moved(start: ev.CallStarted, now_at: dict[int, int]) -> ev.CallStarted:
    """A call's start, with positions in the job for its slots."""
    slots = start.slots and [now_at[slot] for slot in start.slots]
    return replace(start, slots=slots, index=None if start.index is None else now_at.get(start.index))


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
