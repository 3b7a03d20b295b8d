"""Percentiles, and 95% intervals that stay honest for few tasks and for scores that are all alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

_Z = 1.959964


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


def mean(scores: Sequence[float]) -> Estimate:
    """The mean, with Wilson's interval. That errs wide for partial credit, which varies less."""
    count, average = len(scores), math.fsum(scores) / len(scores)
    weight = _Z**2 / count
    centre = (average + weight / 2) / (1 + weight)
    half = math.sqrt(weight * average * (1 - average) + weight**2 / 4) / (1 + weight)
    return Estimate(average, max(min(centre - half, average), 0), min(max(centre + half, average), 1))


def difference(differences: Sequence[float]) -> Estimate:
    """The mean, with Agresti and Min's interval, which adds half a win, half a loss and one tie to the pairs."""
    count, total = len(differences) + 2, math.fsum(differences)
    average, centre = total / len(differences), total / count
    variance = (math.fsum(each**2 for each in differences) + 1) / count - centre**2
    half = _Z * math.sqrt(variance / count)
    return Estimate(average, max(min(centre - half, average), -1), min(max(centre + half, average), 1))


def percentile(numbers: Sequence[float], percent: int) -> float:
    """A percentile by nearest rank, so it is always a value that was seen."""
    return sorted(numbers)[max(math.ceil(len(numbers) * percent / 100), 1) - 1]
