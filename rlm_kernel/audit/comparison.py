"""`Comparison`: which of two batches is right more often."""

from __future__ import annotations

from typing import Any

from .audit import AuditView, Report
from .differences import Differences
from .intervals import Estimate


class Comparison(Report):
    """Two batches, with verdicts on records on which they differ. While you review, it follows your verdicts."""

    def __init__(self, differences: Differences, index: Any, view: AuditView) -> None:
        super().__init__(differences, index, view)
        self._differences = differences

    @property
    def changed(self) -> Any:
        """A DataFrame of the records on which they differ: `record`, `old`, `new`, and `verdict` or else missing."""
        found = self._differences
        slots, truths = sorted(found.changes), found.truths()
        labels, olds = self._labels(), found.old_labelling.shown(found.old.answers)
        changes = [found.changes[slot] for slot in slots]
        return self._frame(
            slots,
            old=[olds[change.in_old_type] for change in changes],
            new=[labels[change.new] for change in changes],
            verdict=[labels[truths[slot]] if slot in truths else float("nan") for slot in slots],
        )

    @property
    def fixed(self) -> int:
        """On how many of the records with a verdict only the new batch is right."""
        return sum(gain > 0 for gain in self._differences.gains().values())

    @property
    def broken(self) -> int:
        """On how many of the records with a verdict only the old batch is right."""
        return sum(gain < 0 for gain in self._differences.gains().values())

    @property
    def gain(self) -> Estimate:
        """The change in the share of all records that are right: `.estimate`, `.low` and `.high`."""
        return self._differences.gain()

    def __repr__(self) -> str:
        return f"<Comparison: {self._differences.sentence()}>"
