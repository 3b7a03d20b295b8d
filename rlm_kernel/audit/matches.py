"""The precision and recall of `llm_match`, which allow for matches that its shortlist missed."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..errors import require
from ..records import keys
from ..records.table import RecordTable
from .checks import AuditName
from .intervals import DRAWS, NONE, Estimate, Evidence
from .labelling import Labelling

SEARCHED = 20  # An audit looks more widely for so many of its unmatched records.
_LEAST_REACH = 3  # Searches that add up to fewer whole ones give no estimate.
# What a verdict shows of a record: it got its match, it has another, or it has none among its candidates.
_RIGHT, _MISSED, _BLANK = range(3)


class Wider(NamedTuple):
    """The rows that the model `found` for a record, when it was shown this `share` of all rows."""

    found: list[Any]
    share: float


class _Ends(NamedTuple):
    """A figure as it is expected, and draws of it for the low and the high end of an interval."""

    expected: Any
    low: Any
    high: Any

    def estimate(self) -> Estimate:
        numpy = require("numpy", "tables")
        low = numpy.quantile(numpy.nan_to_num(self.low, nan=0), 0.025)
        high = numpy.quantile(numpy.nan_to_num(self.high, nan=1), 0.975)
        return Estimate(
            *map(float, (self.expected, numpy.fmin(low, self.expected), numpy.fmax(high, self.expected)))
        )


def offered(table: RecordTable, slot: int) -> dict[str, Any]:
    """By key, the rows that a judge chooses from: the candidates, and what a wider search found."""
    found = table.wider[slot].found if slot in table.wider else []
    return table.candidates(slot) | dict(zip(keys.record_keys(found), found, strict=True))


def what_was_offered(table: RecordTable, slot: int) -> dict[str, Any]:
    """The fields of a verdict by a judge who saw only those."""
    searched = {"searched": table.wider[slot].share} if slot in table.wider else {}
    return {"offered": [key[:8] for key in offered(table, slot)], **searched}


def precision_and_recall(
    table: RecordTable, labelling: Labelling, evidence: Evidence, audit: AuditName
) -> tuple[Estimate, Estimate]:
    numpy, none = require("numpy", "tables"), labelling.code(None)
    said, truth, rng = evidence.said, evidence.truth, numpy.random.default_rng(0)
    outcomes = numpy.where(truth == none, _BLANK, numpy.where(said == truth, _RIGHT, _MISSED))
    searches, found_beyond = [], 0
    for slot in numpy.flatnonzero(evidence.drawn & (said == none)).tolist():
        share = max((label.get("searched", 0) for label in table.given[slot] if audit.has(label)), default=0)
        if share and labelling.labels[truth[slot]] not in table.candidates(slot):
            searches.append(share)
            found_beyond += outcomes[slot] == _MISSED
            outcomes[slot] = _BLANK
    beyond = _Ends(0, 0, 0) if audit.sees_all else _share_beyond(searches, found_beyond, rng)
    is_fresh, scale = (said != NONE) & ~evidence.settled, table.start.total / max(table.stored, 1)

    def counts(part: Any, possible: list[int]) -> _Ends:
        """How many of these records have each outcome. One with no verdict may have the worst or the best."""
        seen = numpy.bincount(outcomes[part & evidence.drawn], minlength=3)
        size, skipped = round(part.sum() * scale), (part & evidence.missing).sum()
        ends = []
        for outcome in (_MISSED, possible[0]):
            known, shares = seen.copy(), numpy.zeros((DRAWS, 3))
            known[outcome] += skipped
            shares[:, possible] = rng.dirichlet(known[possible] + 0.5, DRAWS)
            ends.append((known + rng.multinomial(size - known.sum(), shares)).T)
        return _Ends(seen * size / seen.sum() if size else seen, *ends)

    with numpy.errstate(invalid="ignore", divide="ignore"):
        matched = counts(is_fresh & (said != none), [_RIGHT, _MISSED, _BLANK])
        unmatched = counts(is_fresh & (said == none), [_BLANK, _MISSED])
        recall = []
        for some, others, share in zip(matched, unmatched, beyond, strict=True):
            right, missed, blank = some + others
            recall.append(right / (right + missed + numpy.where(blank > 0, blank * share, 0)))
        precision = (each[_RIGHT] / each.sum(0) for each in matched)
        return _Ends(*precision).estimate(), _Ends(*recall).estimate()


def _share_beyond(searches: list[float], found: int, rng: Any) -> _Ends:
    """What share of the records with no true candidate have a match among the other rows."""
    if not (reach := sum(searches)):
        return _Ends(math.nan, 1, 0)
    draws = (rng.beta(found + 0.5, len(searches) - found + 0.5, DRAWS) * len(searches) / reach).clip(0, 1)
    return _Ends(
        min(found / reach, 1) if reach >= min(_LEAST_REACH, len(searches)) else math.nan, draws, draws
    )
