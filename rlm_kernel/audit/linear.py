"""Estimates the linear fit that the true values would give. docs/findings.md explains the method.

`terms` is a NumPy array with a row for each record and a column for each term. A mean is the fit on a column of ones.
In the evidence, `said` and `truth` are values, and a truth that is not known is NaN.
"""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import Any, NamedTuple

from ..errors import require
from .intervals import Evidence, trust

FEWEST = 5  # A term needs the weight of so many checked records.


class Spread(NamedTuple):
    """By term, a variance, and how many records it rests on."""

    variance: Any = 0.0
    records: Any = math.inf

    def margin(self, confidence: float) -> Any:
        """With Student's quantile, by the first terms of its series."""
        z = NormalDist().inv_cdf((1 + confidence) / 2)
        freedom = require("numpy", "tables").maximum(self.records - 1, 1)
        t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
        return t * self.variance**0.5


class Fit(NamedTuple):
    """By term: the `estimate`, and its spread from the records that are `unchecked` and from `sampling` them at all.

    Verdicts that are missing may move it so far `down` or `up`.
    """

    estimate: Any
    unchecked: Spread = Spread()
    sampling: Spread = Spread()
    down: Any = 0.0
    up: Any = 0.0

    def figures(self, labelled: Any, confidence: float, among: int) -> tuple[Any, Any, Any]:
        """An estimate that leaves the `labelled` figure only as far as the checks bear out, and its bounds."""
        gap = self.estimate - labelled
        estimate = labelled + gap * trust(gap, self.unchecked.variance, among)
        margin = (self.unchecked.margin(confidence) ** 2 + self.sampling.margin(confidence) ** 2) ** 0.5
        low, high = self.estimate - margin - self.down, self.estimate + margin + self.up
        return estimate, low.clip(None, estimate), high.clip(estimate)


def weights(terms: Any) -> Any:
    """What each record's value counts for in each coefficient of least squares."""
    numpy = require("numpy", "tables")
    scale = numpy.linalg.norm(terms, axis=0)
    scale[scale == 0] = 1
    return numpy.linalg.pinv(terms / scale, 1e-11).T / scale


def _effective(weighted: Any) -> Any:
    """By column, how many records of equal weight these are worth."""
    squares = weighted**2
    return squares.sum(0) ** 2 / (squares**2).sum(0).clip(1e-300)


def support(terms: Any) -> Any:
    """By term, how many records these rows are worth to it."""
    numpy = require("numpy", "tables")
    if len(terms) < terms.shape[1] + FEWEST - 1:
        return numpy.zeros(terms.shape[1])
    found = weights(terms)
    is_its_own = numpy.isclose((found * terms).sum(0), 1)  # Or among these rows it follows from other terms.
    return (_effective(found) * is_its_own).round(6)


def fit(terms: Any, evidence: Evidence, *, sampling: float = 1, is_sample: bool = False) -> Fit:
    """`sampling` is the share of the records' own sampling variance that counts.

    If they are a sample that could have been larger, it gets the same caution as the checked records do.
    """
    numpy, weight = require("numpy", "tables"), weights(terms)
    values = numpy.where(numpy.isnan(evidence.truth), evidence.said, evidence.truth)
    found, filled, noise = Fit(weight.T @ values), values, 0.0
    if evidence.unknown.any():
        found, filled, noise = _with_unchecked(terms, weight, evidence, values)
    squares = (filled - terms @ found.estimate) ** 2 + noise * evidence.unknown
    hc3 = squares / (1 - (weight * terms).sum(1)).clip(1e-12) ** 2 @ weight**2
    spread = _with_one_more(hc3, weight, values) if is_sample else Spread(hc3)
    return found._replace(sampling=spread._replace(variance=sampling * spread.variance))


def _with_one_more(variance: Any, weight: Any, values: Any) -> Spread:
    """As if one more record had been seen and were far off, since a few may all be alike by luck."""
    far_off = max(values.var(), 0.25) if (values % 1 == 0).all() else values.var()
    if values.min() == values.max():
        far_off = max(far_off, values[0] ** 2 / 4)
    records = _effective(weight)
    return Spread(variance + far_off * (weight**2).sum(0) / records.clip(1), records)


def _with_unchecked(terms: Any, weight: Any, evidence: Evidence, values: Any) -> tuple[Fit, Any, float]:
    """The fit, the values with a prediction for each unchecked record, and the variance of such a prediction."""
    numpy = require("numpy", "tables")
    truth, drawn, unknown = evidence.truth, evidence.drawn, evidence.unknown
    # One that is known to be absurd would sway the fit.
    said = evidence.said.clip(values.min(), values.max())
    # The checked records show how far the truth lies from the model's value, by that value and by each term.
    features = numpy.column_stack([terms, said - said[drawn][0]])
    solver = weights(features[drawn])
    expected = said + features @ (solver.T @ (truth - said)[drawn])
    leverage = (solver * features[drawn]).sum(1).clip(0, 0.9)
    squares = ((truth - expected)[drawn] / (1 - leverage)) ** 2
    filled, noise = numpy.where(unknown, expected, truth), squares.mean()
    carried = solver @ (features[unknown].T @ weight[unknown])  # Each one's weight, through the unchecked.
    # A record with no verdict would have stood for as many as each of the others, and may have any value.
    missing = evidence.missing
    stake = weight[missing] * (unknown | drawn).sum() / (missing | drawn).sum()
    ends = numpy.stack([stake * (end - expected[missing])[:, None] for end in (values.min(), values.max())])
    variance = squares @ carried**2 + noise * (weight[unknown] ** 2).sum(0) + (ends**2).max(0).sum(0)
    found = Fit(
        weight.T @ filled + _beyond_the_sample(weight * (truth - expected)[:, None], drawn, unknown),
        unchecked=_with_one_more(variance, carried, values),
        down=-ends.min(0).clip(None, 0).sum(0),
        up=ends.max(0).clip(0).sum(0),
    )
    return found, filled, noise


def _beyond_the_sample(mistakes: Any, drawn: Any, unknown: Any) -> Any:
    """What the records that a person picked out add. The sample allows for them, but cannot deny what they show."""
    numpy = require("numpy", "tables")
    picked, scale = numpy.nan_to_num(mistakes[unknown]), unknown.sum() / drawn.sum()
    up, down = (
        ((sign * picked).clip(0).sum(0) - scale * (sign * mistakes[drawn]).clip(0).sum(0)).clip(0)
        for sign in (1, -1)
    )
    return up - down
