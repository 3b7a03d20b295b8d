"""A batch's answers with what its audit or its sample shows of the truth: their accuracy and their counts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import values
from ..answers.failure import Failure
from ..answers.returns import ReturnType
from ..errors import ConfigError, ReturnTypeError, require
from ..records.table import RecordTable
from ..views.audit import bars
from . import counts, intervals, matches
from .checks import Audits, Checks
from .counts import Counts, Labelled
from .intervals import NONE, Estimate
from .labelling import Labelling, labelling_of


@dataclass
class Figures:
    """What the figures of a batch, or of one field of it, come from. With no audit there are no `checks`."""

    labelling: Labelling
    labelled: Labelled
    table: RecordTable | None
    checks: Checks | None
    index: Any = None
    example: Any = None  # Of an answer with fields, as JSON.

    def __post_init__(self) -> None:
        table, checks = self.table, self.checks
        self.evidence = self.labelled.evidence(table, checks, self.labelling) if table and checks else None
        if table and table.predicted and not checks:
            self.evidence = self.labelled.of_classifier(table, self.labelling)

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
        if labelling.kind == "match":
            raise ConfigError(
                "Matches have no counts or means. See .to_pandas(), and an audit's .precision and .recall."
            )
        checks = Audits.of(table).latest(field) if table else None
        try:
            codes = [NONE if isinstance(each, Failure) else labelling.of_answer(each) for each in answers]
        except ReturnTypeError as mismatch:
            raise ConfigError(f"The batch holds a value that is none of its labels: {mismatch}.") from None
        now = numpy.array(codes, dtype=int)
        said = Labelled.in_table(table, labelling).said if table and checks else now
        example = next((each for each in answers if not isinstance(each, Failure | None)), None)
        return cls(
            labelling, Labelled(now, said, now != NONE), table, checks, index, values.jsonable(example)
        )

    @classmethod
    def of_audit(cls, table: RecordTable, checks: Checks) -> Figures:
        labelling = labelling_of(table, checks.audit.field)
        return cls(labelling, Labelled.in_table(table, labelling), table, checks)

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
        return Counts(
            *(numpy.column_stack([each[:, 0] for each in column]) for column in zip(*found, strict=True))
        )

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

    @property
    def who(self) -> str:
        """The start of a sentence on accuracy."""
        return (
            "The model and its classifier agree"
            if self.table and self.table.predicted
            else "The model agrees"
        )

    def agreement(self, interval: str = "") -> str:
        """The accuracy in words."""
        estimate, low, high = self.accuracy()
        if math.isnan(estimate):
            return "No answer of the model has been checked."
        return (
            f"{self.who} on {estimate:.1%} ({interval}{low:.1%} to {high:.1%}). {self.how_far_off()}".strip()
        )

    def of_matches(self) -> tuple[Estimate, Estimate]:
        """Precision and recall."""
        if self.labelling.kind != "match":
            raise ConfigError(
                "Only an audit of llm_match has one precision and recall. For labels, call .by_label()."
            )
        assert self.table and self.checks and self.evidence
        return matches.precision_and_recall(self.table, self.labelling, self.evidence, self.checks.audit)

    def how_far_off(self) -> str:
        """In words: for numbers their mean distance from the verdicts, and for matches precision and recall."""
        if self.labelling.kind == "match":
            return " ".join(
                f"{name} is {'unknown' if math.isnan(estimate) else f'{estimate:.1%}'} ({low:.1%} to {high:.1%})."
                for name, (estimate, low, high) in zip(
                    ("Precision", "Recall"), self.of_matches(), strict=True
                )
            )
        if self.labelling.kind != "number" or not self.evidence:
            return ""
        checked = self.evidence.where(self.evidence.drawn).recoded(self.labelling.numbers())
        gaps = [gap for gap in abs(checked.said - checked.truth) if not math.isnan(gap)]
        return f"It is off by {sum(gaps) / len(gaps):,.2f} on average." if gaps else ""

    def counts(self, by: Any, confidence: float) -> Any:
        if self.labelling.kind == "number":
            raise ConfigError(
                "These answers are numbers, with no labels to count. Call .mean() or .regress()."
            )
        keys, groups = counts.grouped(by, self.index, self.labelled.sampled)
        labels, name = self.labelling.shown_options([self.example]), self.labelling.field or "label"
        frame = counts.as_frame(self.count(groups, confidence), labels, name, keys)
        return self.finished(frame, bars.Look("Count", "count", confidence))

    def finished(self, frame: Any, look: bars.Look, notes: Sequence[str] = ()) -> Any:
        """The frame, which now says what it rests on and shows as a chart."""
        frame = frame.rename_axis(columns=counts.caption(self.checks))
        frame.attrs["rests_on"] = counts.rests_on(
            self.labelled, self.checks, self.table.predicted if self.table else 0
        )
        if notes:
            frame.attrs["notes"] = " ".join(notes)
        bars.attach(frame, look)
        return frame
