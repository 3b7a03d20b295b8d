"""Estimates how many records truly have each label. docs/counts.md explains the method.

Labels are numbers from 0, and every argument is a NumPy array with one entry for each record of one group.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from ..errors import require

NONE = -1  # In the place of a label that is not known.
AS_LABELLED = [[1.0], [0.0]]  # The rates of a model that makes no mistakes.
DRAWS = 4000
_MANY_CELLS = 2000
_ENOUGH = 20  # Checked records in a group.


class Estimate(NamedTuple):
    estimate: float
    low: float
    high: float


class Evidence(NamedTuple):
    """What is known of each record: `said` is the model's label, and `truth` the true one.

    The records that were `drawn` and those that are `missing` are a random sample. The missing have no verdict,
    and may be unlike the others. Those that were `settled` are known too, but were no part of the draw.
    """

    said: Any
    truth: Any
    drawn: Any
    settled: Any
    missing: Any

    @property
    def unknown(self) -> Any:
        return ~self.drawn & ~self.settled

    def recoded(self, by_code: Any) -> Evidence:
        """With each label replaced by its entry in an array, whose last entry is the one that NONE picks."""
        return self._replace(said=by_code[self.said], truth=by_code[self.truth])

    def where(self, chosen: Any) -> Evidence:
        return Evidence(*(column[chosen] for column in self))


class Parts:
    """For each label (columns), counts in two rows: of the records that the model gave it, and of the rest."""

    def __init__(self, evidence: Evidence, labels: int) -> None:
        numpy = require("numpy", "tables")
        said, truth, drawn, _, missing = evidence

        def count(labelled: Any) -> Any:
            return numpy.bincount(labelled[labelled != NONE], minlength=labels)

        def size(chosen: Any) -> Any:
            given = count(said[chosen])
            return numpy.stack([given, chosen.sum() - given])

        def hits(chosen: Any) -> Any:
            right = count(truth[chosen & (said == truth)])
            return numpy.stack([right, count(truth[chosen]) - right])

        unchecked, self.records = evidence.unknown, len(said)
        picked = unchecked & (truth != NONE)
        self.known = count(truth[~unchecked])
        self.checked, self.hits, self.unchecked = size(drawn), hits(drawn), size(unchecked)
        self.missing = size(missing)
        # Records that the user picked out say nothing of the rates, but the rates cannot deny them.
        self.least = hits(picked)
        self.most = self.unchecked - size(picked) + self.least

    def rates(self, fallback: Any) -> Any:
        numpy = require("numpy", "tables")
        return numpy.where(self.checked > 0, self.hits / numpy.maximum(self.checked, 1), fallback)

    def counts(self, rates: Any) -> Any:
        """The counts that these rates give, scaled so that they add up to the records."""
        numpy, floor = require("numpy", "tables"), self.known + self.least.sum(0)
        rest = (numpy.clip(rates * self.unchecked, self.least, self.most) - self.least).sum(0)
        rest = rest if rest.sum() else (self.most - self.least)[0] + 1e-9
        return floor + rest * (self.records - floor.sum()) / rest.sum()

    def trust(self, rates: Any, among: int) -> Any:
        """By label, how far the checked records speak against these rates, as they are or as corrections move them."""
        numpy, misses = require("numpy", "tables"), self.checked - self.hits
        moved = numpy.clip(rates * self.unchecked, self.least, self.most) / numpy.maximum(self.unchecked, 1)
        both = numpy.stack(numpy.broadcast_arrays(rates, numpy.where(self.unchecked > 0, moved, rates)))
        spread = (self.hits * (1 - both) ** 2 + misses * both**2).sum(1)
        return trust((self.hits - self.checked * both).sum(1), spread, among).max(0)

    def cells(self) -> Any:
        """All that a label's interval depends on, as a row for each."""
        both = (self.checked, self.hits, self.unchecked, self.missing, self.least, self.most)
        return require("numpy", "tables").vstack([*both, self.known]).T


def trust(gap: Any, variance: Any, among: int) -> Any:
    """How much of a correction to make, from 0 to 1. One that chance would give to one `among` so many gets none,
    and one twice as large gets all.

    A single mistake in a sample of 100 would else move a count by a hundredth of all records.
    """
    numpy = require("numpy", "tables")
    by_chance = (2 * math.log(max(among, 2)) * variance) ** 0.5 + 1e-150
    return numpy.clip(2 - 2 * by_chance / numpy.maximum(abs(gap), 1e-150), 0, 1)


def rates_of_all(parts: Parts, among: int) -> tuple[Any, Any]:
    """How often each label is true where the model gave it and where not, and how surely its count is off."""
    is_off = parts.trust(AS_LABELLED, among)
    return AS_LABELLED + is_off * (parts.rates(AS_LABELLED) - AS_LABELLED), is_off


def true_counts(parts: Parts, start: Any, is_off: Any, among: int) -> Any:
    """The estimate of each label's count. It leaves that of the `start` rates only as far as the checks bear out.

    Where a label's count `is_off` in the whole batch, a group with enough checks goes by its own.
    """
    numpy, has_enough = require("numpy", "tables"), min(parts.checked[:, 0].sum() / _ENOUGH, 1)
    before = parts.counts(start)
    gap = parts.counts(parts.rates(start)) - before
    moved = (
        numpy.maximum(
            parts.trust(start, among), has_enough * numpy.maximum(is_off, parts.trust(AS_LABELLED, among))
        )
        * gap
    )
    # What one label gains, others lose: those whose own evidence points that way.
    room = (gap - moved) * (gap * moved.sum() < 0)
    return before + moved - (room * moved.sum() / room.sum() if room.sum() else 0)


def count_bounds(cells: Any, confidence: float) -> tuple[Any, Any]:
    """The bounds of true counts. Each row of `cells` has `Parts.cells`, and how many records are in a sample and not."""
    numpy = require("numpy", "tables")
    distinct, places = numpy.unique(cells, axis=0, return_inverse=True)  # In a large table most are alike.
    rng, found = numpy.random.default_rng(0), numpy.zeros((2, len(distinct)))
    size = DRAWS if len(distinct) <= _MANY_CELLS else DRAWS // 4
    for at, (*parts, known, sampled, unsampled) in enumerate(distinct):
        checked, hits, unchecked, missing, least, most = numpy.reshape(parts, (6, 2))
        for side in (0, 1):  # The low one takes each missing verdict for a miss, and the high one for a hit.
            if not side or missing.any():
                taken, draws = hits + side * missing, numpy.full(size, known)
                for part in numpy.flatnonzero(unchecked):
                    shares = rng.beta(taken[part] + 0.5, (checked + missing - taken)[part] + 0.5, size)
                    more = side * missing[part] + rng.binomial((unchecked - missing)[part], shares)
                    draws = draws + more.clip(least[part], most[part])
            whole = draws
            if unsampled:  # Clopper and Pearson's, since Jeffreys' falls short for a rare label.
                shares = rng.beta(draws + side + 1e-9, sampled - draws + 1 - side + 1e-9)
                whole = draws + rng.binomial(unsampled, shares)
            found[side, at] = numpy.quantile(whole, (1 - confidence) / 2 + side * confidence)
    return found[0, places.ravel()], found[1, places.ravel()]


def _either_way(draws: Callable[[Any, Any], Any], hits: Any, misses: Any, missing: Any) -> Any:
    """Draws whose lower half takes every missing verdict for a miss, and whose upper half takes it for a hit."""
    numpy = require("numpy", "tables")
    if not numpy.any(missing):
        return draws(hits, misses)
    low = numpy.sort(draws(hits, misses + missing), axis=0)
    high = numpy.sort(draws(hits + missing, misses), axis=0)
    return numpy.concatenate([low[: DRAWS // 2], high[DRAWS // 2 :]])


def bounds(estimate: Any, draws: Any, confidence: float) -> tuple[Any, Any]:
    """Whole numbers that hold the estimate, which Jeffreys' interval alone does not where a rate is 0 or 1."""
    numpy = require("numpy", "tables")
    low, high = numpy.quantile(draws, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)
    estimate = numpy.round(estimate, 6)
    return numpy.floor(numpy.minimum(low, estimate)), numpy.ceil(numpy.maximum(high, estimate))


def share(hits: int, checked: int, total: int, confidence: float = 0.95, missing: int = 0) -> Estimate:
    """Estimate a share of `total` records, from the `hits` in a random sample of them."""
    if not checked:
        return Estimate(float("nan"), 0.0, 1.0)
    rng = require("numpy", "tables").random.default_rng(0)

    def draws(right: int, wrong: int) -> Any:
        return right + rng.binomial(total - right - wrong, rng.beta(right + 0.5, wrong + 0.5, DRAWS))

    low, high = bounds(hits / checked * total, _either_way(draws, hits, checked - hits, missing), confidence)
    return Estimate(hits / checked, float(low / total), float(high / total))


def net_gain(checked: Counter[int], missing: int, picked: list[int], total: int) -> Estimate:
    """Estimate the sum of `total` gains, each 1, -1 or 0, from a random sample that has these and some `missing`.

    Other gains that are known were `picked` out. With no sample there is no estimate, and the bounds are certain.
    """
    numpy, size = require("numpy", "tables"), checked.total()
    rng, known, unchecked = numpy.random.default_rng(0), checked[1] - checked[-1], total - size
    unknown = unchecked - len(picked)
    least, most = known + sum(picked) - unknown, known + sum(picked) + unknown
    if not size:
        return Estimate(float("nan") if unknown else least, least, most)

    def draws(fixed: int, broken: int) -> Any:
        shares = rng.dirichlet([fixed + 0.5, broken + 0.5, checked[0] + 0.5], DRAWS)
        return numpy.clip(
            fixed - broken + rng.multinomial(unchecked - missing, shares) @ [1, -1, 0], least, most
        )

    estimate = min(max(known * total / size, least), most)
    low, high = bounds(estimate, _either_way(draws, checked[1], checked[-1], missing), 0.95)
    return Estimate(estimate, float(low), float(high))


def precision_and_recall(evidence: Evidence, labels: int, scale: float) -> dict[str, Any]:
    """Each with its bounds, as arrays by label. The records stand for `scale` times as many, if they are a sample."""
    numpy, parts = require("numpy", "tables"), Parts(evidence, labels)
    rng = numpy.random.default_rng(0)
    sizes = numpy.rint((parts.checked + parts.unchecked) * scale).astype(int)

    def draws(hits: Any) -> Any:
        """How many truly have each label in each part, if so many of the sample do."""
        shares = rng.beta(hits + 0.5, parts.checked + parts.missing - hits + 0.5, (DRAWS, 2, labels))
        return (hits + rng.binomial(sizes - parts.checked - parts.missing, shares)).swapaxes(0, 1)

    def figures(found: Any, missed: Any) -> Any:
        return numpy.stack([found / sizes[0], found / (found + missed)])

    fewest, most = draws(parts.hits), draws(parts.hits + parts.missing)
    with numpy.errstate(invalid="ignore", divide="ignore"):
        estimate = figures(*numpy.where(sizes > 0, parts.rates(numpy.nan) * sizes, 0))
        # A draw in which no record has the label says nothing of its recall, and so widens the interval.
        low = numpy.quantile(numpy.nan_to_num(figures(fewest[0], most[1]), nan=0), 0.025, axis=1)
        high = numpy.quantile(numpy.nan_to_num(figures(most[0], fewest[1]), nan=1), 0.975, axis=1)
    found = {"": estimate, "_low": numpy.fmin(low, estimate), "_high": numpy.fmax(high, estimate)}
    return {name + end: found[end][at] for at, name in enumerate(("precision", "recall")) for end in found}
