"""`Audit`: a checked random sample of a batch, and what it shows."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from ..errors import ConfigError, require
from ..records import amend, indexes, keys, readable
from ..records.labels import NO_VALUE, dispute, of_field, stamp, standing
from ..records.table import RecordTable
from ..trace.events import Label
from ..trace.spans import BatchSpan
from . import counts, intervals, matches
from .checks import AuditName, Audits, Checks
from .counts import Labelled
from .figures import Figures
from .intervals import NONE, Estimate, Evidence
from .labelling import Labelling


@dataclass
class Findings:
    """An audit as numbers, for views. Labels are their numbers in `labelling`. It follows the verdicts as they come."""

    batch: BatchSpan
    audit: AuditName
    labelling: Labelling
    _known: dict[tuple[int, int], Labelled] = field(default_factory=dict)

    @property
    def checks(self) -> Checks:
        with self.batch.trace.lock:
            return Audits.of(self.table).get(self.audit)

    def begin(self, size: int) -> list[int]:
        """Make this the audit that counts, and give the slots with no verdict among the first `size` of its draw."""
        Audits.of(self.table).chosen[self.audit.of_all] = stamp(time.time())
        # What this coder has judged in a comparison was judged blind too, and is not asked again.
        own = {slot: self.last_label(slot) for slot in self.unchecked(size)}
        judged = {slot: label for slot, label in own.items() if label and "pair" in label}
        if judged and self.audit.coder:
            self.store({slot: self.labelling.code(label["value"]) for slot, label in judged.items()}, size)
        return self.unchecked(size)

    def unchecked(self, size: int) -> list[int]:
        checks = self.checks
        return [
            slot for slot in islice(Audits.of(self.table).order(checks), size) if slot not in checks.verdicts
        ]

    def distinct(self, slots: list[int]) -> list[int]:
        """These slots, with only the first of identical records, since those share a person's label."""
        first: dict[str, int] = {}
        for slot, key in zip(slots, self.table.keys_of(slots), strict=True):
            first.setdefault(key, slot)
        return list(first.values())

    def last_label(self, slot: int, *, drawn: bool = False) -> Label | None:
        """The coder's latest label of a record among today's choices, or with `drawn` their latest verdict."""
        table, name = self.table, self.audit.field
        own = (
            label
            for label in table.given.get(slot, ())
            if label["coder"] == self.audit.coder
            and "judge" not in label
            and (label["how"] == "drawn" or not drawn)
            and of_field(label, name) is not NO_VALUE
            and not table.had_other_choices(label, name)
        )
        return max(own, key=lambda label: label["time"], default=None)

    def store(self, codes: Mapping[int, int], size: int) -> None:
        """Store verdicts by slot. People's hold for identical records too, and a judge's for its own."""
        table, audit = self.table, self.audit
        shared: dict[str, Any] = {"how": "drawn", "seed": audit.seed, "size": size}
        if audit.field is not None:
            shared["field"] = audit.field
        if audit.pair:
            shared["pair"] = audit.pair
        if audit.coder:
            shared["coder"] = audit.coder
        given = {slot: {"value": self.labelling.labels[code]} | shared for slot, code in codes.items()}
        if table.rows is not None and not audit.sees_all:
            given = {slot: label | matches.what_was_offered(table, slot) for slot, label in given.items()}
        if audit.judge:
            before = keys.twins_before(table.keyed)
            for slot, label in given.items():
                label |= {"judge": audit.judge, "began": audit.began, "nth": before.get(slot, 0)}
        amend.label(self.batch, given, notebook=False)

    @property
    def table(self) -> RecordTable:
        assert self.batch.table
        return self.batch.table

    def labelled(self) -> Labelled:
        table = self.table
        with self.batch.trace.lock:
            state = (table.stored, sum(len(each.results) for each in self.batch.attempts))
            # Reading a million answers takes too long to do at each verdict.
            if state not in self._known:
                self._known = {state: Labelled.in_table(table, self.labelling)}
            return self._known[state].with_corrections(table, self.labelling)

    def evidence(self) -> Evidence:
        with self.batch.trace.lock:
            return self.labelled().evidence(self.table, self.checks, self.labelling)

    def pairs(self) -> list[tuple[int, int, int]]:
        """The slot, the model's label and the verdict of each checked record that the model answered."""
        evidence = self.evidence()
        said, truth = evidence.said, evidence.truth
        return [
            (at, int(said[at]), int(truth[at])) for at in sorted(self.checks.verdicts) if said[at] != NONE
        ]

    def figures(self) -> Figures:
        with self.batch.trace.lock:
            return Figures(self.labelling, self.labelled(), self.table, self.checks)

    def rests_on(self) -> str:
        return counts.rests_on(self.labelled(), self.checks)

    def other_coders(self) -> list[str]:
        """Who else has given verdicts in this coder's audit."""
        with self.batch.trace.lock:
            coders = Audits.of(self.table).get(self.audit.of_all).coders
        return [name for name in coders if name != self.audit.coder] if self.audit.coder else []

    def disputes(self) -> dict[int, str]:
        """What is disputed, by slot. A coder is told only of records that they have judged."""
        table, judged = self.table, self.checks.verdicts
        slots = (slot for slot in sorted(table.disputes) if slot in judged or not self.audit.coder)
        return {slot: dispute(standing(table.given[slot])) or "" for slot in slots}


class Review:
    """The user's review of an audit's sample: `slots` are those to check, and `at` is the one on screen.

    Identical records share a verdict, so each is shown once.
    """

    def __init__(self, findings: Findings, size: int) -> None:
        self.findings, self._size = findings, size
        unchecked = findings.begin(size)
        checked = list(findings.checks.verdicts)
        self.slots = findings.distinct([*checked, *unchecked])
        self.at = len(set(self.slots).intersection(checked))

    @property
    def slot(self) -> int | None:
        """The slot of the record on screen, or None once the review is past its last one."""
        return self.slots[self.at] if self.at < len(self.slots) else None

    @property
    def skipped(self) -> int:
        checks = self.findings.checks
        unchecked = set(self.slots[: self.at]).difference(checks.verdicts)
        return sum(checks.tuned.get(slot, NO_VALUE) is NO_VALUE for slot in unchecked)

    def verdict(self) -> int | None:
        """What the user said before of the record on screen."""
        verdicts = self.findings.checks.verdicts
        return self.findings.labelling.code(verdicts[self.slot]) if self.slot in verdicts else None

    def choices(self) -> list[tuple[int, str]]:
        """The number and name of each label that the record on screen may get."""
        labelling, slot = self.findings.labelling, self.slot
        if labelling.kind != "match" or slot is None:
            return list(enumerate(labelling.option_names))
        rows = matches.offered(self.findings.table, slot).items()
        return [
            *((labelling.code(key), readable.text(row)) for key, row in rows),
            (labelling.code(None), "none of these"),
        ]

    def give(self, code: int) -> None:
        """Store a verdict on the record on screen, and go on."""
        if (slot := self.slot) is not None:
            self.findings.store({slot: code}, self._size)
            self.skip()

    def skip(self) -> None:
        self.at = min(self.at + 1, len(self.slots))

    def back(self) -> None:
        self.at = max(self.at - 1, 0)


class AuditView(NamedTuple):
    """How an audit shows: `display` puts it into the output, and the others give it as text and as HTML."""

    display: Callable[[], None]
    text: Callable[[], str]
    html: Callable[[], str]


class Report:
    """What an audit and a comparison share: how they show, and tables that have the records' index."""

    def __init__(self, findings: Findings, index: Any, view: AuditView) -> None:
        self._findings, self._index, self._view = findings, index, view

    def _frame(self, slots: list[int], **columns: list[Any]) -> Any:
        pandas = require("pandas", "tables")
        index = (
            pandas.Index(slots, dtype=int, name=indexes.POSITION)
            if self._index is None
            else self._index.take(slots)
        )
        return pandas.DataFrame(
            {"record": list(map(self._findings.table.subject, slots)), **columns}, index, dtype=object
        )

    def _labels(self) -> list[Any]:
        return self._findings.labelling.shown(self._findings.table.answers)

    def __str__(self) -> str:
        return self._view.text()

    def _ipython_display_(self) -> None:
        self._view.display()

    def _repr_html_(self) -> str:
        return self._view.html()


class Audit(Report):
    """A random sample of a batch's records that a judge has checked. While you review, it follows your verdicts.

    `Batch.counts()` gives the corrected counts.
    """

    def __init__(self, findings: Findings, index: Any, view: AuditView, size: int) -> None:
        super().__init__(findings, index, view)
        self._size = size

    @property
    def checked(self) -> int:
        """How many records have a verdict."""
        return len(self._findings.checks.verdicts)

    @property
    def accuracy(self) -> Estimate:
        """The share of the batch that the model labelled as the judge would: `.estimate`, `.low` and `.high`."""
        return self._findings.figures().accuracy()

    @property
    def precision(self) -> Estimate:
        """Of `llm_match`: the share of its matches that are right."""
        return self._findings.figures().of_matches()[0]

    @property
    def recall(self) -> Estimate:
        """Of `llm_match`: the share of the records with a match that got it, whether or not it was shortlisted."""
        return self._findings.figures().of_matches()[1]

    @property
    def disagreements(self) -> Any:
        """A DataFrame with the records' index, and the columns `record`, `model` and `verdict`."""
        pairs, labels = [pair for pair in self._findings.pairs() if pair[1] != pair[2]], self._labels()
        found = self._frame(
            [slot for slot, _, _ in pairs],
            model=[labels[said] for _, said, _ in pairs],
            verdict=[labels[truth] for _, _, truth in pairs],
        )
        return found.rename_axis(columns=counts.caption(self._findings.checks))

    @property
    def verdicts(self) -> Any:
        """A Series of the verdicts, with the records' index."""
        given = sorted(self._findings.checks.verdicts.items())
        codes, labels = [self._findings.labelling.code(each) for _, each in given], self._labels()
        found = self._frame([slot for slot, _ in given], verdict=[labels[code] for code in codes])
        return found["verdict"].infer_objects()

    @property
    def unchecked(self) -> Any:
        """A DataFrame of each distinct `record` in the sample that has no verdict yet, as for a spreadsheet."""
        slots = sorted(self._findings.distinct(self._findings.unchecked(self._size)))
        table = self._findings.table
        if (rows := table.rows) is None:
            return self._frame(slots)
        offers = (matches.offered(table, slot).items() for slot in slots)
        listed = ["\n".join(f"{rows[key]}: {readable.text(row)}" for key, row in each) for each in offers]
        return self._frame(slots, candidates=listed)

    def by_label(self) -> Any:
        """A DataFrame by label of `precision` and `recall`, each with the `_low` and `_high` of its 95% interval."""
        pandas, findings, labelling = require("pandas", "tables"), self._findings, self._findings.labelling
        if not labelling.options:
            raise ConfigError(
                "These answers are no labels. See .disagreements, and for matches .precision and .recall."
            )
        evidence, sampled = findings.evidence(), findings.labelled().sampled
        fresh = evidence.where((evidence.said != NONE) & ~evidence.settled)
        scale = len(sampled) / sampled.sum()
        if labelling.kind == "label":
            frame = pandas.DataFrame(intervals.precision_and_recall(fresh, len(labelling.options), scale))
        else:
            each = (fresh.recoded(counts.as_yes_or_no(labelling, at)) for at in range(len(labelling.options)))
            frame = pandas.concat(
                pandas.DataFrame(intervals.precision_and_recall(one, 2, scale))[:1] for one in each
            )
        labels = labelling.shown_options(findings.table.answers)
        index = pandas.Index(labels, dtype=object, name=labelling.field or "label")
        return frame.set_axis(index).rename_axis(columns=counts.caption(findings.checks))

    def confusion(self) -> Any:
        """A DataFrame of counts in the sample, with a row for each verdict and a column for each label of the model."""
        pandas, labelling = require("pandas", "tables"), self._findings.labelling
        cells = Counter((truth, said) for _, said, truth in self._findings.pairs())
        labels = labelling.names if labelling.kind == "labels" else self._labels()
        codes = list(range(len(labels)))
        if labelling.kind != "label":
            codes = sorted(set(chain(*cells)), key=lambda code: (labels[code] is None, labels[code]))
        names = (f"checked by {self._findings.checks.whose}", "model")
        axes = (pandas.Index([labels[code] for code in codes], dtype=object, name=name) for name in names)
        return pandas.DataFrame([[cells[truth, said] for said in codes] for truth in codes], *axes)

    def __repr__(self) -> str:
        estimate, low, high = self.accuracy
        agreed = f": the model agrees on {estimate:.1%} ({low:.1%} to {high:.1%})" if self.checked else ""
        return f"<Audit of {self._findings.rests_on()}{agreed}>"
