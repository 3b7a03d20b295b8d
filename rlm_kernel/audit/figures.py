"""A batch's `counts`, `mean` and `regress`: its answers, with what its audit or its sample shows of the truth."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from .. import values
from ..answers.failure import Failure
from ..answers.returns import ReturnType
from ..errors import ConfigError, ReturnTypeError, require
from ..records.table import RecordTable
from ..support.sampling import shuffled
from ..support.text import head, plural
from ..views.audit import bars
from . import counts, intervals, linear, terms
from .checks import Audits, Checks
from .counts import Counts, Labelled
from .intervals import NONE, Estimate, Evidence
from .labelling import Labelling


def check_confidence(confidence: Any) -> None:
    if isinstance(confidence, bool) or not isinstance(confidence, float | int) or not 0 < confidence < 1:
        raise ConfigError(f"confidence must lie between 0 and 1, as 0.95 does, not {confidence!r}.")


@dataclass
class Figures:
    """What the figures of a batch, or of one field of it, come from. With no audit there are no `checks`."""

    labelling: Labelling
    labelled: Labelled
    table: RecordTable | None
    checks: Checks | None
    index: Any = None
    examples: Iterable[Any] = ()  # Of the answers, as JSON.

    def __post_init__(self) -> None:
        table, checks = self.table, self.checks
        self.evidence = self.labelled.evidence(table, checks, self.labelling) if table and checks else None

    @classmethod
    def of(
        cls,
        answers: list[Any],
        wanted: ReturnType | None,
        table: RecordTable | None,
        index: Any,
        field: str | None,
    ) -> Figures:
        """`answers` has no failures but for records outside the sample."""
        numpy, labelling = require("numpy", "tables"), Labelling(wanted, field)
        checks = Audits.of(table).latest(field) if table else None
        try:
            codes = [NONE if isinstance(each, Failure) else labelling.of_answer(each) for each in answers]
        except ReturnTypeError as mismatch:
            raise ConfigError(f"The batch holds a value that is none of its labels: {mismatch}.") from None
        now = numpy.array(codes, dtype=int)
        said = Labelled.in_table(table, labelling).said if table and checks else now
        examples = (values.jsonable(each) for each in answers if not isinstance(each, Failure))
        return cls(labelling, Labelled(now, said, now != NONE), table, checks, index, examples)

    def count(self, groups: list[Any], confidence: float) -> Counts:
        """Each of the labelling's options in each group."""
        numpy, labelling, labelled = require("numpy", "tables"), self.labelling, self.labelled
        options = len(labelling.options)
        if labelling.kind == "label":
            return counts.count(labelled, self.evidence, options, groups, confidence)
        found = []
        for option in range(options):
            codes = counts.as_yes_or_no(labelling, option)
            evidence = self.evidence and self.evidence.recoded(codes)
            own = Labelled(codes[labelled.now], codes[labelled.said], labelled.sampled)
            found.append(counts.count(own, evidence, 2, groups, confidence, among=options))
        return Counts(*numpy.array(found)[..., 0].transpose(1, 2, 0))

    def count_of_all(self) -> Counts:
        return self.count([require("numpy", "tables").arange(len(self.labelled.now))], 0.95)

    def accuracy(self) -> Estimate:
        """The share of right answers among the records that were not tuned on. The interval holds that of all too."""
        evidence, labelled = self.evidence, self.labelled
        assert evidence
        answered, right = evidence.said != NONE, evidence.said == evidence.truth
        checked, tuned = evidence.drawn & answered, evidence.settled & answered
        fresh = int((answered & ~tuned).sum() + (~labelled.sampled).sum())
        missing = int((evidence.missing & answered).sum())
        estimate, low, high = intervals.share(
            int((checked & right).sum()), int(checked.sum()), fresh, missing=missing
        )
        if tuned.any():
            of_all = [(each * fresh + (tuned & right).sum()) / (fresh + tuned.sum()) for each in (low, high)]
            low, high = float(min(low, of_all[0])), float(max(high, of_all[1]))
        return Estimate(estimate, low, high)

    def raw(self) -> list[float]:
        """The model's own count of each option, scaled up if it labelled a sample."""
        labelled, labelling = self.labelled, self.labelling
        scale = len(labelled.said) / max(labelled.sampled.sum(), 1)
        codes, sizes = require("numpy", "tables").unique(
            labelled.said[labelled.said != NONE], return_counts=True
        )
        return [
            float(
                scale
                * sum(size for code, size in zip(codes, sizes, strict=True) if labelling.has(code, option))
            )
            for option in range(len(labelling.options))
        ]

    def agreement(self, interval: str = "") -> str:
        """The accuracy in words."""
        estimate, low, high = self.accuracy()
        if math.isnan(estimate):
            return "No answer of the model has been checked."
        return f"The model agrees on {estimate:.1%} ({interval}{low:.1%} to {high:.1%}). {self.how_far_off()}".strip()

    def how_far_off(self) -> str:
        """For numbers, their mean distance from the verdicts, in words."""
        if self.labelling.kind != "number" or not self.evidence:
            return ""
        checked = self.evidence.where(self.evidence.drawn).recoded(self._numbers(None))
        gaps = [gap for gap in abs(checked.said - checked.truth) if not math.isnan(gap)]
        return f"It is off by {sum(gaps) / len(gaps):,.2f} on average." if gaps else ""

    def counts(self, by: Any, confidence: float) -> Any:
        check_confidence(confidence)
        if self.labelling.kind == "number":
            raise ConfigError(
                "These answers are numbers, with no labels to count. Call .mean() or .regress()."
            )
        keys, groups = counts.grouped(by, self.index, self.labelled.sampled)
        labels, name = self.labelling.shown_options(self.examples), self.labelling.field or "label"
        frame = counts.as_frame(self.count(groups, confidence), labels, name, keys)
        return self._finished(frame, "Count", confidence)

    def mean(self, by: Any, label: Any, confidence: float) -> Any:
        check_confidence(confidence)
        numpy, pandas = require("numpy", "tables"), require("pandas", "tables")
        option, what = self._outcome(label)
        keys, groups = counts.grouped(by, self.index, self.labelled.sampled)
        now, evidence = self._values(option)
        if option is None:
            rows = numpy.array(
                [self._mean(now, evidence, group, len(groups), confidence) for group in groups]
            )
        else:
            sizes = [[self.labelled.sampled[group].sum() or math.nan, *[len(group)] * 3] for group in groups]
            rows = numpy.array(self.count(groups, confidence))[..., option].T / numpy.reshape(sizes, (-1, 4))

        def lacking(known: Evidence) -> Any:
            parts = (self._pool(known, group) for group in groups)
            return numpy.array(
                [part.drawn.sum() < linear.FEWEST and part.unknown.any() for part in parts], bool
            )

        rows, notes = rows.reshape(-1, 4), []
        if evidence and (few := lacking(evidence)).any():
            rows[few, 1:] = math.nan
            where = "" if by is None else f" for {few.sum():,} of {plural(len(groups), 'group')}"
            notes.append(f"There is no estimate{where}. {self._advice(evidence, lacking)}")
            print(notes[0], file=sys.stderr)
        index = pandas.Index(["all"]) if keys is None else keys.set_index([*keys.columns]).index
        frame = pandas.DataFrame(rows, index, list(Counts._fields))
        return self._finished(frame, what, confidence, notes, is_share=option is not None)

    def mean_of_all(self) -> list[float]:
        """The model's own mean of a number, and the corrected one with its bounds."""
        numpy, (now, evidence) = require("numpy", "tables"), self._values(None)
        said = self._numbers(None)[self.labelled.said]
        own = numpy.nanmean(said) if numpy.isfinite(said).any() else math.nan
        return [own, *self._mean(now, evidence, numpy.arange(len(now)), 1, 0.95)[1:]]

    def _mean(
        self, now: Any, evidence: Evidence | None, group: Any, among: int, confidence: float
    ) -> list[float]:
        """The figures of one group. Records whose number is None count for nothing, so their share is estimated too."""
        numpy = require("numpy", "tables")
        given = now[group][~numpy.isnan(now[group])]
        labelled = given.mean() if len(given) else math.nan
        part = evidence and self._pool(evidence, group)
        ones = numpy.ones((len(part.said) if part else 0, 1))
        if not part or not len(given) or linear.unsupported(ones, part).any():
            return [labelled, *[math.nan] * 3]
        is_known = (self.evidence.truth != NONE)[group] if self.evidence else part.drawn
        is_known = is_known[self.labelled.sampled[group]] if self.evidence else is_known

        def fit(change: Callable[[Any], Any]) -> linear.Fit:
            truth = numpy.where(is_known, change(part.truth), math.nan)
            return linear.fit(ones, part._replace(said=change(part.said), truth=truth))

        share = fit(lambda each: 1.0 * ~numpy.isnan(each)).estimate[0]
        if share <= 0:
            return [labelled, *[math.nan] * 3]
        if share > 1 - 1e-12:
            mean, found = 0.0, fit(lambda each: numpy.nan_to_num(each, nan=labelled))
        else:
            mean = labelled + fit(lambda each: numpy.nan_to_num(each - labelled)).estimate[0] / share
            found = fit(lambda each: numpy.nan_to_num(each - mean) / share)
        found = found._replace(estimate=found.estimate + mean)
        found = found.toward(labelled, among) if self.checks else found
        return [labelled, *(each[0] for each in found.bounded(confidence, 1 - len(ones) / len(group)))]

    def regress(self, on: Any, label: Any, confidence: float) -> Any:
        check_confidence(confidence)
        numpy, pandas, sampled = (
            require("numpy", "tables"),
            require("pandas", "tables"),
            self.labelled.sampled,
        )
        option, what = self._outcome(label)
        now, evidence = self._values(option)
        frame = counts.by_record(on, self.index, sampled, "on")
        # A loaded sample has no index for the other records, and they would add little.
        names, columns, rows, notes = terms.read(frame, sampled)
        nones = numpy.isnan(now) | (self.evidence is not None and self._is_none(self.evidence.truth, option))
        if count := int(nones[rows].sum()):
            raise ConfigError(
                f"{plural(count, 'record')} of these have None for a number, and a fit needs one for each. Leave "
                "them out of `on`, as with on.where(batch.to_pandas().notna()), or use .mean(by=...)."
            )
        labelled = linear.weights(columns).T @ now[rows]
        found = [labelled, *[numpy.full(len(names), math.nan)] * 3]
        if evidence:
            everyone = terms.read(frame, numpy.ones(len(sampled), bool)) if not self.checks else None
            names, pool, rows = (
                everyone[:3] if everyone and everyone.names == names else (names, columns, rows)
            )

            def lacking(known: Evidence) -> Any:
                return linear.unsupported(pool, known.where(rows))

            if (few := lacking(evidence)).any():
                listed = ", ".join(repr(name) for name, is_few in zip(names, few, strict=True) if is_few)
                raise ConfigError(
                    f"There is no estimate for {head(listed, 200)}. {self._advice(evidence, lacking)}"
                )
            fit = linear.fit(pool, evidence.where(rows))
            found[1:] = (fit.toward(labelled, len(names)) if self.checks else fit).bounded(confidence)
        frame = pandas.DataFrame(
            numpy.transpose(found), pandas.Index(names, name="term"), list(Counts._fields)
        )
        return self._finished(frame, f"{what}, by a linear fit", confidence, notes, is_fit=True)

    def _outcome(self, label: Any) -> tuple[int | None, str]:
        """The option whose share is meant, or None for the mean of numbers, and that in words."""
        labelling, options = self.labelling, self.labelling.options
        given = [option for option in options if option is not None]
        if label is None and labelling.kind != "labels":
            if all(type(option) in (int, float) for option in given):
                return None, f"Mean {labelling.field or ''}".strip()
            if all(type(option) is bool for option in given):
                label = True
        if labelling.kind == "number":
            raise ConfigError("These answers are numbers, so they have no labels. Leave out label.")
        try:
            code = labelling.code([label] if labelling.kind == "labels" else label)
        except ReturnTypeError:
            code = NONE
        if label is None or code == NONE:
            wrong = (
                "Say whose share is meant"
                if label is None
                else f"{values.preview(label, 60)} is no label here"
            )
            raise ConfigError(f"{wrong}: label= takes one of {head(', '.join(map(repr, options)), 300)}.")
        option = next(at for at in range(len(options)) if labelling.has(code, at))
        return option, f"Share of {labelling.option_names[option]}"

    def _is_none(self, codes: Any, option: int | None) -> Any:
        return (codes != NONE) & require("numpy", "tables").isnan(self._numbers(option)[codes])

    def _numbers(self, option: int | None) -> Any:
        """The value of each label. The last entry is the one that NONE picks."""
        labels = self.labelling.labels
        found = (
            labels if option is None else [self.labelling.has(code, option) for code in range(len(labels))]
        )
        return require("numpy", "tables").array([*found, None], dtype=float)

    def _values(self, option: int | None) -> tuple[Any, Evidence | None]:
        """Each record's value now, and the evidence as values. With only a sample, the model's stand for the truth."""
        numpy, numbers, sampled = require("numpy", "tables"), self._numbers(option), self.labelled.sampled
        now, evidence = numbers[self.labelled.now], self.evidence
        if evidence:
            # A record that only a person answered has their value.
            said = numpy.where(evidence.said == NONE, now, numbers[evidence.said])
            return now, evidence._replace(said=said, truth=numbers[evidence.truth])
        none = numpy.zeros(len(now), bool)
        return now, None if sampled.all() else Evidence(none * 0.0, now, sampled, none, none)

    def _pool(self, evidence: Evidence, group: Any) -> Evidence:
        """The evidence of those of a group that the checked ones were drawn from."""
        return evidence.where(group[self.labelled.sampled[group]] if self.checks else group)

    def _advice(self, evidence: Evidence, lacking: Callable[[Evidence], Any]) -> str:
        """How much larger a sample would be enough. The order of the draw is fixed, so that can be tried out."""
        numpy, table, checks, total = require("numpy", "tables"), self.table, self.checks, len(evidence.said)
        drawn = Audits.of(table).order(checks) if table and checks else shuffled(total, "sample")
        order = numpy.fromiter(islice(drawn, total), int)
        size = have = int(evidence.drawn.sum())
        while True:
            size = min(10 * math.ceil((size * 1.1 + 1) / 10), len(order))
            larger = evidence.drawn.copy()
            larger[order[:size]] = True
            if size == len(order) or not lacking(evidence._replace(drawn=larger)).any():
                break
        more = int(larger.sum()) - have
        if not checks:
            return (
                f"Too few records of the sample bear on that. {more:,} more would do: map with sample={size}."
            )
        field = f", field={checks.audit.field!r}" if checks.audit.field else ""
        seed = f", seed={checks.audit.seed}" if checks.audit.seed else ""
        judge = ", with the same judge" if checks.audit.judge else ""
        return (
            f"Too few checked records bear on that. Check {more:,} more: audit({size}{field}{seed}){judge}."
        )

    def _finished(
        self, frame: Any, title: str, confidence: float, notes: Iterable[str] = (), **look: bool
    ) -> Any:
        frame = frame.rename_axis(columns=counts.caption(self.checks))
        frame.attrs["rests_on"] = counts.rests_on(self.labelled, self.checks)
        if notes:
            frame.attrs["notes"] = " ".join(notes)
        bars.attach(frame, bars.Look(title, confidence, **look))
        return frame
