"""Opens a batch in the trace, puts each result there and into the code's own `Batch`, and closes it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..answers.failure import Failure
from ..answers.returns import Answer
from ..errors import BudgetError, ConfigError, Halt
from ..run.tree import Tree
from ..support.text import head
from ..trace import events as ev
from ..trace.spans import BatchSpan
from .request import Fill, Origin, Placement
from .table import UNSTORED

_MOST_RECORDS = 50_000_000  # Each takes memory here, even one that another kernel only claims to have.
_CHUNK = 10_000  # Records in one event, so that no line of a journal is huge.


class BatchProgress:
    """One attempt at a batch while it runs. A retry of a batch in this trace fills that batch's slots.

    Its methods take positions in the request. `new_answers` counts the answers that are not reused, and `attempt`
    the attempts that the run made before this one.
    """

    def __init__(self, tree: Tree, start: ev.BatchStarted, place: Placement, fill: Fill) -> None:
        self.id, self._tree, self._fill, self._place = start.id, tree, fill, place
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
        self.new_answers = self._answered = 0
        self._failures: Counter[str] = Counter()
        self.causes: dict[str, str] = {}
        self._open = bytearray()  # Once the records are in the trace: 1 for each that has no result yet.
        tree.emit(start)
        self.span: BatchSpan = tree.trace.spans[start.id]
        self._batch = self.span.mends or self.span
        assert self.span.table is not None
        self.table = self.span.table

    def add(self, records: Sequence[Any], layouts: list[ev.Layout | None] | None = None) -> None:
        """Store the records, once the batch may start."""
        labels, slots, known = self._place.labels, self.slots, self.table.records
        for at in range(0, len(records), _CHUNK):
            if new := [nth for nth in range(len(records))[at : at + _CHUNK] if known[slots[nth]] is UNSTORED]:
                added = ev.RecordsAdded(
                    parent=self.id,
                    slots=[slots[nth] for nth in new],
                    records=[records[nth] for nth in new],
                    labels=[labels[nth] for nth in new] if labels else None,
                    layouts=[layouts[nth] for nth in new] if layouts else None,
                )
                self._tree.emit(added)
        self._open = bytearray([1]) * len(records)

    def answer(self, answers: Mapping[int, Answer], call: str | None, *, reused: bool = False) -> None:
        data = [answer.data for answer in answers.values()]
        with self._tree.lock:
            slots = self._slots(answers)
            self._tree.emit(
                ev.RecordsAnswered(parent=self.id, slots=slots, values=data, call=call, reused=reused)
            )
            if not reused:
                self.new_answers += len(answers)
            self.deliver(answers, "reused" if reused else "answered", call)

    def correct(self, answers: Mapping[int, Answer], made: list[float]) -> None:
        data = [answer.data for answer in answers.values()]
        with self._tree.lock:
            self._tree.emit(
                ev.RecordsCorrected(parent=self.id, slots=self._slots(answers), values=data, made=made)
            )
            for position, answer in answers.items():
                result = self.table.results[self.slots[position]]
                self.deliver({position: answer}, "corrected", result.call if result else None)

    def deliver(self, answers: Mapping[int, Answer], status: str, call: str | None) -> None:
        """Give code these answers, which are in the trace."""
        origin = Origin(status, call, self._batch.id, self._batch)
        for position, answer in answers.items():
            self._answered += self._open[position]
            self._open[position] = 0
            self._fill(position, answer.value, origin)

    def fail(self, positions: Sequence[int], kind: str, message: str, call: str | None = None) -> None:
        origin = Origin("failed", call, self._batch.id, self._batch)
        with self._tree.lock:
            slots = self._slots(positions)
            self._tree.emit(
                ev.RecordsFailed(parent=self.id, slots=slots, kind=kind, message=message, call=call)
            )
            self._failures[kind] += len(positions)
            self.causes.setdefault(kind, head(message, 400))
            for position in positions:
                self._open[position] = 0
                self._fill(position, Failure(position, kind, message), origin)

    def _slots(self, positions: Any) -> list[int]:
        return list(positions) if isinstance(self.slots, range) else [self.slots[at] for at in positions]

    def __enter__(self) -> BatchProgress:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        refused = str(error) if isinstance(error, BudgetError) else None
        if left := [position for position, is_open in enumerate(self._open) if is_open]:
            message = "" if isinstance(error, Halt) else str(error or "")
            self.fail(left, getattr(error, "kind", "interrupted"), message or "The batch was stopped.")
        ended = ev.BatchEnded(
            parent=self.id,
            answered=self._answered,
            failures=dict(self._failures),
            causes=self.causes,
            refused=refused,
        )
        self._tree.emit(ended)


def _mended(tree: Tree, start: ev.BatchStarted, place: Placement) -> BatchSpan | None:
    """The batch that a request retries, if this trace holds it and the request fits it."""
    batch = tree.trace.spans.get(place.mends)
    if not isinstance(batch, BatchSpan) or batch.mends or batch.start.task != start.task or not place.slots:
        return None
    return batch if all(0 <= slot < batch.total for slot in place.slots) else None
