"""The precision and recall of `llm_match`, which allow for matches that its shortlist missed."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import require
from ..records import keys
from ..records.table import RecordTable
from .intervals import NONE, Estimate, Evidence
from .labelling import Labelling

SEARCHED = 20  # An audit looks more widely for so many of its unmatched records.
_DRAWS = 4000


class Wider(NamedTuple):
    """The rows that the model `found` for a record, when it was shown this `share` of all rows."""

    found: list[Any]
    share: float


def offered(table: RecordTable, slot: int) -> dict[str, Any]:
    """By key, the rows that a judge chooses from: the candidates, and what a wider search found."""
    found = table.wider[slot].found if slot in table.wider else []
    rows = [*table.records[slot]["candidates"].values(), *found]
    return dict(zip(keys.record_keys(rows), rows, strict=True))


def precision_and_recall(
    table: RecordTable, labelling: Labelling, evidence: Evidence, *, sees_all: bool
) -> tuple[Estimate, Estimate]:
    """A judge that `sees_all` knows every row. Any other's "none" holds only for the rows that it was offered."""
    numpy, none = require("numpy", "tables"), labelling.code(None)
    said, truth, rng = evidence.said, evidence.truth, numpy.random.default_rng(0)
    is_fresh, is_matched = (said != NONE) & ~evidence.settled, said != none
    scale = table.start.total / max(table.stored, 1)  # Of a sample.
    searched = {slot: each for slot, each in table.wider.items() if evidence.drawn[slot] and not sees_all}
    outside = [
        slot
        for slot in searched
        if truth[slot] != none and not _was_candidate(table, slot, labelling.labels[truth[slot]])
    ]
    # 0: rightly matched. 1: it has another match. 2: it has none, as far as the candidates go.
    kinds = numpy.where(truth == none, 2, said != truth)
    kinds[outside] = 2
    expected, draws, sizes = [], [], []
    for part, prior in ((is_matched, [0.5, 0.25, 0.25]), (~is_matched, [1e-9, 0.5, 0.5])):
        seen = numpy.bincount(kinds[part & is_fresh & evidence.drawn], minlength=3)
        size, skipped = round((part & is_fresh).sum() * scale), (part & is_fresh & evidence.missing).sum()
        sizes.append(size)
        expected.append(seen * size / seen.sum() if seen.any() else seen * (math.nan if size else 0))
        # A record with no verdict is taken for a missed match in the low draws, and for right in the high ones.
        ends = (
            seen + skipped * numpy.eye(3, dtype=int)[kind] for kind in (1, 0 if part is is_matched else 2)
        )
        draws.append(
            [end + rng.multinomial(size - end.sum(), rng.dirichlet(end + prior, _DRAWS)) for end in ends]
        )
    beyond = (
        [0.0] * 3
        if sees_all
        else _share_beyond(
            {slot: each for slot, each in searched.items() if kinds[slot] == 2}, len(outside), rng
        )
    )
    counts = [numpy.sum(expected, 0), *numpy.sum(draws, 0).transpose(0, 2, 1)]
    with numpy.errstate(invalid="ignore", divide="ignore"):
        precision = [right / sizes[0] for right, _, _ in counts]
        recall = [
            right / (right + missed + numpy.where(blank > 0, blank * share, 0))
            for (right, missed, blank), share in zip(counts, beyond, strict=True)
        ]
    return _estimate(*precision), _estimate(*recall)


def _was_candidate(table: RecordTable, slot: int, key: str) -> bool:
    return key in keys.record_keys(list(table.records[slot]["candidates"].values()))


def _share_beyond(searched: Mapping[int, Wider], found: int, rng: Any) -> list[Any]:
    """What share of the records with no true candidate have a match elsewhere: estimated, at most and at least."""
    if not (reach := sum(each.share for each in searched.values())):
        return [math.nan, 1, 0]
    draws = (rng.beta(found + 0.5, len(searched) - found + 0.5, _DRAWS) * len(searched) / reach).clip(0, 1)
    return [min(found / reach, 1), draws, draws]


def _estimate(estimate: Any, low: Any, high: Any) -> Estimate:
    numpy = require("numpy", "tables")
    low, high = (
        numpy.quantile(numpy.nan_to_num(low, nan=0), 0.025),
        numpy.quantile(numpy.nan_to_num(high, nan=1), 0.975),
    )
    return Estimate(float(estimate), float(numpy.fmin(low, estimate)), float(numpy.fmax(high, estimate)))
