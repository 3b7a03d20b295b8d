"""Opens a batch in the trace, puts each result there and into the code's own `Batch`, and closes it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..answers.failure import Failure
from ..answers.returns import Answer
from ..errors import BudgetError, ConfigError, Halt, ReturnTypeError
from ..run.tree import Tree
from ..support.text import head
from ..trace import events as ev
from ..trace.spans import BatchSpan
from .chunks import SIZE, UNSTORED, Chunked, assign, compact, pieces
from .request import MISFIT, Fill, Origin, Placement

_MOST_RECORDS = 50_000_000  # Each takes memory here, even one that another kernel only claims to have.


class BatchProgress:
    """One attempt at a batch while it runs. A retry of a batch in this trace fills that batch's slots.

    Its methods take positions in the request. `read` makes the value for one of those from JSON. `new_answers`
    counts the answers that are not reused, and `attempt` the attempts that the run made before this one.
    """

    def __init__(
        self,
        tree: Tree,
        start: ev.BatchStarted,
        place: Placement,
        fill: Fill,
        read: Callable[[int, Any], Answer] = lambda _, data: Answer(data, data),
    ) -> None:
        self.id, self._tree, self._fill, self._place, self._read = start.id, tree, fill, place, read
        self.slots: Sequence[int] = range(start.total)
        if any(each is not None and len(each) != start.total for each in (place.slots, place.labels)):
            raise ConfigError("The request is malformed: it does not place each of its items.")
        if (mended := _mended(tree, start, place)) and place.slots:
            self.slots, start = place.slots, replace(start, mends=mended.id, parent=start.parent or mended.id)
        elif place.total and place.slots:
            if place.total > _MOST_RECORDS or not all(0 <= slot < place.total for slot in place.slots):
                raise ConfigError(f"A sample can be drawn from at most {_MOST_RECORDS:,} records.")
            self.slots, start = place.slots, replace(start, total=place.total, index=place.index)
        else:
            start = replace(start, index=place.index)
        start = replace(start, sample=len(self.slots) if place.sampled else None)
        earlier = mended.attempts if mended else []
        self.attempt = sum(not each.is_late and not each.refused for each in earlier)
        self.new_answers = 0
        # With `dedupe`, the other positions that share each one's result.
        self.twins: dict[int, list[int]] = {}
        self.causes: dict[str, str] = {}
        self._open = bytearray()  # Once the records are in the trace: 1 for each that has no result yet.
        tree.emit(start)
        self.span: BatchSpan = tree.trace.spans[start.id]
        self.batch = self.span.mends or self.span
        assert self.span.table is not None
        self.table = self.span.table

    def add(self, records: Chunked, layouts: list[ev.Layout | None] | None = None) -> None:
        """Store the records, once the batch may start."""
        labels, known = self._place.labels, self.table.records
        for new in pieces(range(len(records))):
            some: Sequence[Any] = records.chunks[new[0] // SIZE]
            if self.span.mends:
                new = [at for at in new if known[self.slots[at]] is UNSTORED]
                some = records.at(new)
            if new:
                added = ev.RecordsAdded(
                    parent=self.id,
                    slots=self.slots_at(new),
                    records=some,
                    labels=[labels[at] for at in new] if labels else None,
                    layouts=[layouts[at] for at in new] if layouts else None,
                )
                self._tree.emit(added)
        self._open = bytearray([1]) * len(records)

    def answer(
        self,
        positions: Sequence[int],
        data: Sequence[Any],
        values: Sequence[Any],
        call: str,
        *,
        reused: bool = False,
    ) -> None:
        """Settle positions with the `values` that code gets, of which the trace holds the `data`."""
        positions, data, values = self._with_twins(positions, data, values)
        with self._tree.lock:
            slots = self.slots_at(positions)
            self._tree.emit(
                ev.RecordsAnswered(parent=self.id, slots=slots, values=list(data), call=call, reused=reused)
            )
            if not reused:
                self.new_answers += len(positions)
            self._deliver(positions, values, "reused" if reused else "answered", call)

    def predict(
        self, positions: Sequence[int], data: Sequence[Any], values: Sequence[Any], tested: dict[int, Any]
    ) -> None:
        """Settle positions with a classifier's labels. Its last ones come with its guesses for the `tested` slots."""
        positions, data, values = self._with_twins(positions, data, values)
        with self._tree.lock:
            predicted = ev.RecordsPredicted(
                parent=self.id,
                slots=self.slots_at(positions),
                values=list(data),
                call=None,
                tested=list(tested),
                guesses=list(tested.values()),
            )
            self._tree.emit(predicted)
            self._deliver(positions, values, "predicted", None)

    def _with_twins(
        self, positions: Sequence[int], data: Sequence[Any], values: Sequence[Any]
    ) -> tuple[Sequence[int], Sequence[Any], Sequence[Any]]:
        if not self.twins:
            return positions, data, values
        shared = [
            (twin, each) for at, each in zip(positions, data, strict=True) for twin in self.twins.get(at, ())
        ]
        return (
            [*positions, *(twin for twin, _ in shared)],
            [*data, *(each for _, each in shared)],
            # Each gets a value of its own, which may be a list that code goes on to change.
            [*values, *(self._read(twin, each).value for twin, each in shared)],
        )

    def fail(self, positions: Sequence[int], kind: str, message: str, call: str | None = None) -> None:
        if self.twins:
            positions = [*positions, *(twin for at in positions for twin in self.twins.get(at, ()))]
        with self._tree.lock:
            slots = self.slots_at(positions)
            self._tree.emit(
                ev.RecordsFailed(parent=self.id, slots=slots, kind=kind, message=message, call=call)
            )
            self.causes.setdefault(kind, head(message, 400))
            self._deliver(positions, [Failure(slot, kind, message) for slot in slots], "failed", call)

    def _deliver(
        self, positions: Sequence[int], results: Sequence[Any], status: str, call: str | None
    ) -> None:
        """Give code these results, and then what people's labels put on top."""
        self._fill(positions, results, Origin(status, call, self.batch.id, self.batch))
        table = self.table
        assign(self._open, positions, bytes(len(positions)))
        for position in positions if table.corrections or table.disputes else ():
            if (slot := self.slots[position]) in table.corrections or slot in table.disputes:
                self._deliver_from_table(position)

    def deliver_the_rest(self) -> None:
        """Give code the values that the table had already, for the positions that were not asked for."""
        for position, is_open in enumerate(self._open) if 1 in self._open else ():
            if is_open and self.table.status(self.slots[position]) != "waiting":
                self._deliver_from_table(position)

    def _deliver_from_table(self, position: int) -> None:
        table, slot = self.table, self.slots[position]
        failure, result = table.failure(slot), table.results[slot]
        try:
            value = (
                Failure(slot, failure.kind, failure.message)
                if failure
                else self._read(position, table.value(slot)).value
            )
        except ReturnTypeError as mismatch:
            value = Failure(slot, "invalid", f"{MISFIT} {mismatch}.")
        self._open[position] = 0
        self._fill(
            [position],
            [value],
            Origin(table.status(slot), result.call if result else None, self.batch.id, self.batch),
        )

    def slots_at(self, positions: Sequence[int]) -> Sequence[int]:
        if self.slots == range(len(self.slots)):
            return compact(positions)
        return compact([self.slots[at] for at in positions])

    def __enter__(self) -> BatchProgress:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.twins = {}
        if 1 in self._open:
            left = [position for position, is_open in enumerate(self._open) if is_open]
            message = "" if isinstance(error, Halt) else str(error or "")
            self.fail(
                left,
                getattr(error, "kind", "interrupted"),
                message or "The batch was stopped.",
            )
        failures: Counter[str] = Counter()
        causes: dict[str, str] = {}
        if self._open and self.table.failures.total():
            for failure in filter(None, map(self.table.failure, self.slots)):
                failures[failure.kind] += 1
                if failure.kind not in causes:
                    causes[failure.kind] = head(failure.message, 400)
        ended = ev.BatchEnded(
            parent=self.id,
            answered=len(self._open) - failures.total(),
            predicted=self.table.predicted,
            failures=dict(failures),
            causes=causes,
            refused=str(error) if isinstance(error, BudgetError) else None,
        )
        self._tree.emit(ended)


def _mended(tree: Tree, start: ev.BatchStarted, place: Placement) -> BatchSpan | None:
    """The batch that a request retries, if this trace holds it and the request fits it."""
    batch = None if place.anew else tree.trace.spans.get(place.mends)
    if not isinstance(batch, BatchSpan) or batch.mends or batch.start.task != start.task or not place.slots:
        return None
    return batch if all(0 <= slot < batch.total for slot in place.slots) else None
