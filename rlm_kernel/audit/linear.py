"""Estimates the linear fit that the true values would give. docs/findings.md explains the method.

`terms` is a NumPy array with a row for each record and a column for each term. A mean is the fit on a column of ones.
"""

from __future__ import annotations

from statistics import NormalDist
from typing import Any, NamedTuple

from ..errors import require
from .intervals import Evidence, trust

FEWEST = 5  # A term needs the weight of so many checked records.


class Fit(NamedTuple):
    """By term: the `estimate`, and its variances from what is `unchecked` and from `sampling` the records at all.

    The first rests on so many `records`. Verdicts that are missing may move the estimate `down` or `up` so far.
    """

    estimate: Any
    unchecked: Any
    sampling: Any
    records: Any
    down: Any
    up: Any
    held_back: Any = 0

    def toward(self, labelled: Any, among: int) -> Fit:
        """With an estimate that leaves the labelled figure only as far as the checks bear out."""
        gap = self.estimate - labelled
        return self._replace(held_back=gap * (1 - trust(gap, self.unchecked, among)))

    def bounded(self, confidence: float, sampled: float = 1) -> tuple[Any, Any, Any]:
        """The estimate with its bounds. `sampled` is the share of the sampling variance that counts."""
        z, freedom = NormalDist().inv_cdf((1 + confidence) / 2), (self.records - 1).clip(1)
        # Student's quantile, by the first terms of its series.
        t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
        half = (t**2 * self.unchecked + z**2 * sampled * self.sampling) ** 0.5
        low, high, estimate = (
            self.estimate - half - self.down,
            self.estimate + half + self.up,
            self.estimate - self.held_back,
        )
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


def unsupported(terms: Any, evidence: Evidence) -> Any:
    """By term, whether too few of the records that bear on it have been checked. It reads no verdict's value."""
    numpy = require("numpy", "tables")
    if not evidence.unknown.any():
        return numpy.zeros(terms.shape[1], bool)
    checked = terms[evidence.drawn]
    if len(checked) < terms.shape[1] + FEWEST - 1:
        return numpy.ones(terms.shape[1], bool)
    found = weights(checked)
    is_blurred = ~numpy.isclose((found * checked).sum(0), 1)  # Among these records, it follows from others.
    return is_blurred | (_effective(found) < FEWEST - 1e-6)


def fit(terms: Any, evidence: Evidence) -> Fit:
    """`said` and `truth` are values here, and a truth that is not known is NaN."""
    numpy = require("numpy", "tables")
    said, truth, drawn, _, missing = evidence
    weight, unknown = weights(terms), evidence.unknown
    filled, noise, zeros = truth, 0.0, numpy.zeros(terms.shape[1])
    found = Fit(weight.T @ truth, zeros, zeros, zeros + numpy.inf, zeros, zeros)
    if unknown.any():
        values = numpy.where(numpy.isnan(truth), said, truth)
        said = said.clip(values.min(), values.max())  # One that is known to be absurd would sway the fit.
        # The checked records show how far the truth lies from the model's value, by that value and by each term.
        features = numpy.column_stack([terms, said])
        solver = weights(features[drawn])
        expected = said + features @ (solver.T @ (truth - said)[drawn])
        leverage = (solver * features[drawn]).sum(1).clip(0, 0.9)
        squares = ((truth - expected)[drawn] / (1 - leverage)) ** 2
        filled, noise = numpy.where(unknown, expected, truth), squares.mean()
        carried = solver @ (features[unknown].T @ weight[unknown])  # Each one's weight, through the others.
        records = _effective(carried)
        # As if one more had been checked and were far off, since a few may all be right by luck.
        far_off = max(values.var(), 0.25 if (values % 1 == 0).all() else 0)
        variance = squares @ carried**2 + far_off * (carried**2).sum(0) / records.clip(1)
        # A record with no verdict would have stood for as many as each of the others.
        stake = weight[missing] * (unknown | drawn).sum() / (missing | drawn).sum()
        ends = numpy.stack(
            [stake * (end - expected[missing])[:, None] for end in (values.min(), values.max())]
        )
        found = Fit(
            weight.T @ filled + _beyond_the_sample(weight * (truth - expected)[:, None], drawn, unknown),
            variance + noise * (weight[unknown] ** 2).sum(0) + (ends**2).max(0).sum(0),
            zeros,
            records,
            -ends.min(0).clip(None, 0).sum(0),
            ends.max(0).clip(0).sum(0),
        )
    squares = (filled - terms @ found.estimate) ** 2 + noise * unknown
    sampling = squares / (1 - (weight * terms).sum(1)).clip(1e-12) ** 2 @ weight**2  # HC3.
    return found._replace(sampling=sampling)


def _beyond_the_sample(mistakes: Any, drawn: Any, unknown: Any) -> Any:
    """What the records that a person picked out add. The sample allows for them, but cannot deny what they show."""
    numpy = require("numpy", "tables")
    picked, scale = numpy.nan_to_num(mistakes[unknown]), unknown.sum() / drawn.sum()
    up, down = (
        ((sign * picked).clip(0).sum(0) - scale * (sign * mistakes[drawn]).clip(0).sum(0)).clip(0)
        for sign in (1, -1)
    )
    return up - down
