"""Says what goes into the report on an audit, and on a comparison of two batches."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import singledispatch
from typing import NamedTuple

from ...audit.audit import Findings
from ...audit.differences import Differences
from ...audit.intervals import NONE
from ...support.text import plural
from .. import format
from .chart import Chart

_CHANGES = {-1: "broken", 1: "fixed", 0: "both wrong"}
_HOW_TO_SETTLE = "Until you settle one with correct({index: label}), it is a Failure of kind disputed."


class Listing(NamedTuple):
    """Records to list. `cells` has, by slot, what stands in the `columns` after the index and the record."""

    title: str
    columns: list[str]
    cells: dict[int, list[str]]
    note: str


@dataclass
class Contents:
    """`confusion` counts the checked records by verdict and by the model's label. `listings` go by a key."""

    title: str
    result: str
    remarks: list[str]
    listings: dict[str, Listing]
    chart: Chart | None = None
    confusion: Counter[tuple[int, int]] = field(default_factory=Counter)


@singledispatch
def of(findings: Findings) -> Contents:
    names, pairs, figures = findings.labelling.names, findings.pairs(), findings.figures()
    remarks = [f"It rests on {findings.rests_on()}.", *left_out(findings)]
    if findings.audit.is_by_model:
        remarks.append("Mistakes that the two models share stay unseen, and outside the intervals.")
    listings = {}
    if disputes := {slot: [said] for slot, said in findings.disputes().items()}:
        title = f"{plural(len(disputes), 'dispute')} to settle"
        listings["disputes"] = Listing(title, ["Dispute"], disputes, _HOW_TO_SETTLE)
    if wrong := {slot: [names[said], names[truth]] for slot, said, truth in pairs if said != truth}:
        title = plural(len(wrong), "disagreement")
        listings["wrong"] = Listing(title, ["Model", "Verdict"], wrong, "All are in .disagreements.")
    chart = Chart.of(figures) if pairs else None
    confusion = Counter((truth, said) for _, said, truth in pairs)
    return Contents("Audit", figures.agreement(), remarks, listings, chart, confusion)


def left_out(findings: Findings) -> list[str]:
    """Which verdicts an audit leaves out, and why."""
    remarks = [format.earlier_verdicts(findings.checks)] if findings.checks.tuned else []
    if others := " and ".join(findings.other_coders()):
        remarks.append(
            f"The verdicts of {others} are not shown here. They count in counts() and agreement()."
        )
    return remarks


@of.register
def _of_comparison(found: Differences) -> Contents:
    """A record with no verdict is not listed, since someone may yet judge it blind."""
    names, truths, gains = found.labelling.names, found.truths(), found.gains()
    cells = {}
    for slot in sorted(gains, key=lambda slot: (list(_CHANGES).index(gains[slot]), slot)):
        change = found.changes[slot]
        old = found.old_labelling.names[change.in_old_type]
        cells[slot] = [old, names[change.new], names[truths[slot]], _CHANGES[gains[slot]]]
    title = f"{plural(len(cells), 'checked record')}, what broke first"
    listing = Listing(title, ["Old", "New", "Verdict", "Change"], cells, "All that differ are in .changed.")
    return Contents("Comparison", found.sentence(), _remarks(found), {"changed": listing} if cells else {})


def _remarks(found: Differences) -> list[str]:
    remarks = []
    if tuned := len(found.tuned() & found.truths().keys()):
        remarks.append(
            f"Seen while tuning: {plural(tuned, 'verdict')}. Such a verdict counts for its own record and no others."
        )
    if found.left_out:
        remarks.append(
            f"Left out: {plural(found.left_out, 'record')} that one of the batches did not answer."
        )
    if lacking := sum(change.old == NONE for change in found.changes.values()):
        remarks.append(
            f"On {plural(lacking, 'record')} the old label is not in the new type, and so is wrong."
        )
    if found.audit.is_by_model:
        remarks.append("The judge was given the new wording, and may share the mistakes of either batch.")
    caveats = (start.model["caveat"] for start in (found.batch.start, found.old.start) if start.model)
    return [*remarks, *dict.fromkeys(filter(None, caveats))]
