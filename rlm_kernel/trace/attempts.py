"""Notes which failures and refusals a later batch has made good, so that no view shows them as still standing."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .spans import BatchSpan


class SecondAttempts:
    """Follows the batches of one trace. Code may ask again with a new batch, where `.retry()` mends the old one."""

    def __init__(self) -> None:
        self._refused: list[BatchSpan] = []
        self._failed: dict[str, dict[str, list[tuple[BatchSpan, int]]]] = {}  # By task, and then by record.

    def started(self, batch: BatchSpan) -> None:
        for earlier in self._refused:
            if _question(earlier) == _question(batch):
                earlier.was_tried_again = batch.is_second_attempt = True
        self._refused = [each for each in self._refused if not each.was_tried_again]

    def ended(self, attempt: BatchSpan) -> None:
        if attempt.refused:
            self._refused.append(attempt)
        batch, task = attempt.mends or attempt, attempt.start.task
        if batch.table is None or not (batch.failed or self._failed.get(task)):
            return
        failed = self._failed.setdefault(task, defaultdict(list))
        slots = [slot for event in attempt.results for slot in event.slots]
        for slot in slots:
            if batch.table.status(slot) != "failed":
                for earlier, its_slot in failed.pop(_asked(batch, slot), []):
                    earlier.answered_later.add(its_slot)
                    attempt.is_second_attempt = True
        for slot in slots:
            if batch.table.status(slot) == "failed":
                failed[_asked(batch, slot)].append((batch, slot))


def _question(attempt: BatchSpan) -> tuple[str, int]:
    batch = attempt.mends or attempt
    return batch.start.task, batch.total


def _asked(batch: BatchSpan, slot: int) -> str:
    """The record of a slot. That of a child is only its question, so its context is added."""
    assert batch.table
    result = batch.table.results[slot]
    child = batch.trace.spans.get(result.call) if result and batch.kind in ("rlm", "rlm_batch") else None
    return repr((batch.table.records[slot], child and child.start.context))
