"""The plots of a report, as PNG images."""

from __future__ import annotations

import io
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ..errors import require
from . import statistics, tables
from .tables import Groups


@dataclass
class Plot:
    title: str
    png: bytes = field(repr=False)

    def _repr_png_(self) -> bytes:
        return self.png


def draw(groups: Groups, unit: str, caveats: list[str]) -> dict[str, Plot]:
    """A plot for each table that has one, by the table's name."""
    plots = {}
    for name, title, paint in (
        ("distribution", "Score distribution", _distribution),
        ("length", f"Mean score by context length in {unit}, with 95% intervals", _length),
        ("effort", "Time, tokens and cost of each task", _effort),
    ):
        # A bare Figure leaves the user's backend and current figure alone.
        figure = require("matplotlib.figure", "eval").Figure(figsize=(8, 3.2), layout="constrained")
        figure.suptitle(title, fontsize=11, parse_math=False)
        if caveats:  # An image gets copied without the text around it.
            figure.supxlabel("\n".join(caveats), fontsize=8, color="#b35900", parse_math=False, wrap=True)
        paint(figure, groups)
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(image := io.BytesIO(), format="png", dpi=100)
        plots[name] = Plot(title, image.getvalue())
    return plots


def _distribution(figure: Any, groups: Groups) -> None:
    axes, width = figure.subplots(), 0.8 / len(groups)
    for at, (name, group) in enumerate(groups.items()):
        counts = Counter(tables.band(each.score) for each in group)
        places = [band - 0.4 + width * (at + 0.5) for band in range(len(tables.BANDS))]
        axes.bar(places, [counts[band] for band in tables.BANDS], width, label=name)
    axes.set_xticks(range(len(tables.BANDS)), tables.BANDS)
    axes.set_ylabel("Tasks")
    axes.yaxis.get_major_locator().set_params(integer=True)
    figure.legend(loc="outside right center", frameon=False)


def _length(figure: Any, groups: Groups) -> None:
    axes, (rounded, found) = figure.subplots(), tables.by_length(groups)
    sizes = sorted({size for scores in found.values() for size in scores})
    for at, (name, scores) in enumerate(found.items()):
        means, lows, highs = zip(*map(statistics.mean, scores.values()), strict=True)
        places = [sizes.index(size) + 0.06 * (at - (len(found) - 1) / 2) for size in scores]
        (line,) = axes.plot(places, means, marker="o", label=name)
        axes.vlines(places, lows, highs, color=line.get_color(), alpha=0.4)
    axes.set_xticks(range(len(sizes)), [f"{'≤' if rounded else ''}{size:,}" for size in sizes], fontsize=8)
    axes.set(ylim=(-0.05, 1.05), xlim=(-0.5, len(sizes) - 0.5), ylabel="Mean score")
    figure.legend(loc="outside right center", frameon=False)


def _effort(figure: Any, groups: Groups) -> None:
    measures = {"seconds": "Seconds", "tokens": "Tokens", "cost": "USD"}
    for axes, (measure, label) in zip(figure.subplots(1, 3), measures.items(), strict=True):
        for at, group in enumerate(groups.values()):
            known = [number for each in group if (number := getattr(each, measure)) is not None]
            places = [at + 0.4 * ((number + 0.5) / len(known) - 0.5) for number in range(len(known))]
            axes.scatter(places, known, s=14, alpha=0.6)
        axes.set_xticks(range(len(groups)), list(groups), rotation=45 if len(groups) > 3 else 0)
        axes.set(ylabel=label, ylim=(0, None), xlim=(-0.5, len(groups) - 0.5))
