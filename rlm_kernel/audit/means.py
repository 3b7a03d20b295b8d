"""A batch's `mean` and `regress`, and the rule by which they give no figure."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

from .. import values
from ..errors import ConfigError, ReturnTypeError, require
from ..support.text import head, plural
from ..views.audit.bars import Look
from . import counts, linear, terms
from .checks import Audits
from .counts import Counts
from .figures import Figures
from .intervals import NONE
from .labelling import Labelling
from .linear import FEWEST

_NO_FIGURES = (math.nan,) * 3


class Outcome:
    """What is averaged: a number, or 1 for each record that has one `option`. Its arrays have NaN for None."""

    def __init__(self, figures: Figures, label: Any = None) -> None:
        numpy, labelled, labelling = require("numpy", "tables"), figures.labelled, figures.labelling
        self._figures, self.sampled = figures, labelled.sampled
        self.option = _option(labelling, label)
        self.title = f"Mean {labelling.field or ''}".strip()
        if self.option is not None:
            self.title = f"Share of {labelling.option_names[self.option]}"
        codes = figures.evidence or counts.as_settled(labelled)
        numbers = labelling.numbers(self.option)
        self.now, self.is_known = numbers[labelled.now], codes.truth != NONE
        # A record that only a person answered has their value.
        said = numpy.where(codes.said == NONE, self.now, numbers[codes.said])
        self.evidence = codes._replace(said=said, truth=numbers[codes.truth])
        self.has_value = ~numpy.isnan(numpy.where(self.is_known, self.evidence.truth, said))
        self.is_estimated = figures.evidence is not None or not self.sampled.all()

    def mean(self, by: Any, confidence: float) -> Any:
        numpy, pandas, figures = require("numpy", "tables"), require("pandas", "tables"), self._figures
        keys, groups = counts.grouped(by, figures.index, self.sampled)
        if self.option is None:
            rows = numpy.reshape([self.mean_of(group, confidence, len(groups)) for group in groups], (-1, 4))
        else:
            found = numpy.column_stack([each[:, self.option] for each in figures.count(groups, confidence)])
            sizes = [[self.sampled[group].sum() or math.nan, *[len(group)] * 3] for group in groups]
            rows = found / numpy.reshape(sizes, (-1, 4))

        def support(drawn: Any) -> Any:
            return numpy.array([self._support_of_mean(group, drawn) for group in groups])

        notes = []
        if self.is_estimated and (few := support(self.evidence.drawn) < FEWEST).any():
            rows[few, 1:] = math.nan
            where = "" if by is None else f" for {few.sum():,} of {plural(len(groups), 'group')}"
            notes.append(f"There is no estimate{where}. {self._advice(support)}")
            print(notes[0], file=sys.stderr)
        index = pandas.Index(["all"]) if keys is None else keys.set_index([*keys.columns]).index
        look = Look(self.title, "mean" if self.option is None else "share", confidence)
        return figures.finished(pandas.DataFrame(rows, index, list(Counts._fields)), look, notes)

    def mean_of(self, group: Any, confidence: float, among: int) -> list[float]:
        """The figures of a number in one group, `among` so many."""
        numpy, slots = require("numpy", "tables"), group[self.sampled[group]]
        given = self.now[slots][~numpy.isnan(self.now[slots])]
        labelled = given.mean() if len(given) else math.nan
        support = self._support_of_mean(group, self.evidence.drawn)
        if not (self.is_estimated and len(given) and support >= FEWEST):
            return [labelled, *_NO_FIGURES]
        part, ones = self.evidence.where(slots), numpy.ones((len(slots), 1))
        unsampled = 1 - len(slots) / len(group)

        def fit(change: Callable[[Any], Any]) -> linear.Fit:
            truth = numpy.where(self.is_known[slots], change(part.truth), math.nan)
            changed = part._replace(said=change(part.said), truth=truth)
            return linear.fit(ones, changed, sampling=unsampled, is_sample=unsampled > 0)

        if self.has_value[slots].all():
            found = fit(lambda each: numpy.nan_to_num(each, nan=labelled))
        else:  # Which records have a number is uncertain too, so this is a ratio of two estimates.
            share = max(fit(lambda each: 1.0 * ~numpy.isnan(each)).estimate[0], 1 / len(slots))
            mean = labelled + fit(lambda each: numpy.nan_to_num(each - labelled)).estimate[0] / share
            found = fit(lambda each: numpy.nan_to_num(each - mean) / share)
            unchecked = found.unchecked._replace(records=numpy.minimum(found.unchecked.records, support))
            found = found._replace(estimate=found.estimate + mean, unchecked=unchecked)
        return [labelled, *(each[0] for each in found.figures(labelled, confidence, among))]

    def regress(self, on: Any, confidence: float) -> Any:
        numpy, pandas, figures = require("numpy", "tables"), require("pandas", "tables"), self._figures
        given = counts.by_record(on, figures.index, self.sampled, "on")
        names, columns, rows, notes = terms.read(given, self.sampled)
        if nones := int((numpy.isnan(self.now) | ~self.has_value)[rows].sum()):
            raise ConfigError(
                f"{plural(nones, 'record')} of these have None for a number, and a fit needs one for each. Leave "
                "them out of `on`, as with on.where(batch.to_pandas().notna()), or use .mean(by=...)."
            )
        labelled, is_sample = linear.weights(columns).T @ self.now[rows], not self.sampled.all()
        found = dict(zip(Counts._fields, (labelled, *_NO_FIGURES), strict=True))
        part = self.evidence.where(rows)

        def support(drawn: Any) -> Any:
            if (part.unknown & ~drawn[rows]).any():
                return linear.support(columns[drawn[rows]])
            return linear.support(columns) if is_sample else numpy.full(len(names), math.inf)

        if self.is_estimated:
            few = (
                repr(name)
                for name, worth in zip(names, support(self.evidence.drawn), strict=True)
                if worth < FEWEST
            )
            if listed := ", ".join(few):
                raise ConfigError(f"There is no estimate for {head(listed, 200)}. {self._advice(support)}")
            part = part._replace(said=numpy.where(numpy.isnan(part.said), self.now[rows], part.said))
            fit = linear.fit(columns, part, is_sample=is_sample)
            found["estimate"], found["low"], found["high"] = fit.figures(labelled, confidence, len(names))
        frame = pandas.DataFrame(found, pandas.Index(names, name="term"))
        return figures.finished(frame, Look(f"{self.title}, by a linear fit", "fit", confidence), notes)

    def _support_of_mean(self, group: Any, drawn: Any) -> float:
        """How many records a group's mean would rest on, if these were drawn."""
        slots = group[self.sampled[group]]
        if (~self.evidence.settled[slots] & ~drawn[slots]).any():
            return int((drawn[slots] & self.has_value[slots]).sum())
        return math.inf if len(slots) == len(group) else int(self.has_value[slots].sum())

    def _advice(self, support: Callable[[Any], Any]) -> str:
        """How many more records would be enough. The order of an audit's draw is fixed, so that can be tried out."""
        numpy, table, checks = require("numpy", "tables"), self._figures.table, self._figures.checks
        if (least := support(self.sampled).min()) < FEWEST:
            have = int(self.sampled.sum())
            size = min(math.ceil(have * 2 * FEWEST / max(least, 1)), len(self.sampled))
            return f"Too few sampled records bear on that. About {size - have:,} more would do: pass sample={size}."
        if not (table and checks):
            return "Too few of the records that tested the classifier bear on that. Call audit(), or map without distill."
        order, drawn = numpy.fromiter(Audits.of(table).order(checks), int), self.evidence.drawn.copy()
        size = have = int(drawn.sum())
        while size < len(order) and support(drawn).min() < FEWEST:
            size = min(10 * math.ceil((size * 1.1 + 1) / 10), len(order))
            drawn[order[:size]] = True
        field = f", field={checks.audit.field!r}" if checks.audit.field else ""
        seed = f", seed={checks.audit.seed}" if checks.audit.seed else ""
        judge = ", with the same judge" if checks.audit.judge else ""
        call = f"audit({size}{field}{seed}){judge}"
        return f"Too few checked records bear on that. Check {drawn.sum() - have:,} more: {call}."


def _option(labelling: Labelling, label: Any) -> int | None:
    """The option whose share is meant, or None for the mean of numbers."""
    options = labelling.options
    kinds = {type(option) for option in options if option is not None}
    if label is None and labelling.kind != "labels":
        if kinds <= {int, float}:
            return None
        if kinds == {bool}:
            label = True
    if labelling.kind == "number":
        raise ConfigError("These answers are numbers, so they have no labels. Leave out label.")
    try:
        code = labelling.code([label] if labelling.kind == "labels" else label)
    except ReturnTypeError:
        code = NONE
    if label is None or code == NONE:
        wrong = (
            "Say whose share is meant" if label is None else f"{values.preview(label, 60)} is no label here"
        )
        raise ConfigError(f"{wrong}: label= takes one of {head(', '.join(map(repr, options)), 300)}.")
    return next(at for at in range(len(options)) if labelling.has(code, at))
