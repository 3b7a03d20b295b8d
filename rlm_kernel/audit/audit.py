"""`Audit`: a checked random sample of a batch, and what it shows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from ..answers.returns import ReturnType
from ..errors import ReturnTypeError, require
from ..records.recall import population
from ..records.table import UNSTORED, RecordTable
from ..support.sampling import shuffled
from ..trace import events as ev
from ..trace.spans import BatchSpan
from . import counts, intervals
from .checks import Checks
from .counts import Counts, Labelled
from .intervals import NONE, Estimate, Evidence
from .labelling import Labelling

Store = Callable[[list[ev.Event]], None]  # Adds events to the batch's trace and its journal.


def labelling_of(batch: BatchSpan, field_name: str | None) -> Labelling:
    """The labels of a batch. They have the batch's own type if this process has it, and else its stored schema."""
    ledger, schema = batch.table and batch.table.ledger, batch.start.schema
    wanted = ledger.return_type if ledger else schema and ReturnType(schema, patterns=False)
    return Labelling(wanted or None, field_name)


def begin(
    batch: BatchSpan, field_name: str | None, judge: str, seed: int, store: Store, *, anew: bool = False
) -> Checks:
    """Start an audit, or go on with this judge's. It is the one that counts from now on."""
    table = batch.table
    assert table
    first = table.audits.first is None
    # A correction from an earlier job may stem from an audit that drew these very slots. Where the model has
    # answered the record too, it counts as one made after this audit, which no sample can be biased by.
    inherited = table.corrections.keys() - table.new_corrections
    answered = {slot for slot in inherited if isinstance(table.results[slot], ev.RecordsAnswered)}
    begun = ev.AuditBegun(
        parent=batch.id,
        field=field_name,
        judge=judge,
        seed=seed,
        anew=anew,
        slots=sorted(table.corrections.keys() - answered) if first else [],
        sampled=table.stored,
        inherited=sum(table.results[slot] is None for slot in inherited),
        population=population(table) if first else "",
    )
    store([begun])
    checks = table.audits.find(field_name, judge, seed)
    assert checks
    return checks


def draw(table: RecordTable, checks: Checks, size: int) -> list[int]:
    """The slots with no verdict yet that bring an audit to this size, in their random order."""
    first = table.audits.first
    slots = [slot for slot, record in enumerate(table.records) if record is not UNSTORED]
    # Records that the model was not asked, for a correction from an earlier job, may be the mistakes that its audit
    # found. The same draw would then meet none, so it must be another.
    order = (
        slots[at] for at in shuffled(len(slots), f"audit {checks.seed} {first.inherited if first else 0}")
    )
    return list(
        islice((slot for slot in order if slot not in checks.verdicts), max(size - len(checks.verdicts), 0))
    )


@dataclass
class Findings:
    """An audit as numbers, for views. Labels are their numbers in `labelling`. It follows the verdicts as they come."""

    batch: BatchSpan
    checks: Checks
    labelling: Labelling
    _known: dict[tuple[int, int], Labelled] = field(default_factory=dict)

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
        said, truth, drawn, _ = self.evidence()
        return [(int(at), int(said[at]), int(truth[at])) for at in (drawn & (said != NONE)).nonzero()[0]]

    def accuracy(self) -> Estimate:
        pairs, labelled = self.pairs(), self.labelled()
        total = int((labelled.said != NONE).sum() + (~labelled.sampled).sum())
        return intervals.share(sum(said == truth for _, said, truth in pairs), len(pairs), total)

    def raw(self) -> list[float]:
        """The model's own count of each label, scaled up if it labelled a sample."""
        labelled = self.labelled()
        scale = len(labelled.said) / max(labelled.sampled.sum(), 1)
        return [float((labelled.said == code).sum() * scale) for code in range(len(self.labelling.labels))]

    def counts(self) -> Counts:
        """The corrected counts of the whole batch, as one group."""
        labelled = self.labelled()
        _, groups = counts.grouped(None, None, labelled.sampled)
        return counts.count(labelled, self.evidence(), len(self.labelling.labels), groups, 0.95)

    def rests_on(self) -> str:
        return counts.rests_on(self.labelled(), self.checks)


class Review:
    """The user's review of an audit's sample: `slots` are those to check, and `at` is the one on screen."""

    def __init__(self, findings: Findings, size: int, store: Store) -> None:
        self.findings, self._store = findings, store
        verdicts = findings.checks.verdicts
        self.slots, self.at = [*verdicts, *draw(findings.table, findings.checks, size)], len(verdicts)
        self._skip_repeats()

    @property
    def slot(self) -> int | None:
        """The slot of the record on screen, or None once the review is past its last one."""
        return self.slots[self.at] if self.at < len(self.slots) else None

    @property
    def skipped(self) -> int:
        return sum(slot not in self.findings.checks.verdicts for slot in self.slots[: self.at])

    def verdict(self) -> int | None:
        """What the user said before of the record on screen."""
        verdicts = self.findings.checks.verdicts
        return self.findings.labelling.code(verdicts[self.slot]) if self.slot in verdicts else None

    def give(self, code: int) -> None:
        """Store a verdict on the record on screen, and go on. It holds for the identical ones in the sample."""
        if (slot := self.slot) is not None:
            records, verdicts = self.findings.table.records, self.findings.checks.verdicts
            twins = (other for other in verdicts if _same(records[other], records[slot]))
            self._store_verdicts(dict.fromkeys([slot, *twins], code))
            self.skip()

    def skip(self) -> None:
        self.at = min(self.at + 1, len(self.slots))
        self._skip_repeats()

    def back(self) -> None:
        self.at = max(self.at - 1, 0)

    def _skip_repeats(self) -> None:
        """Move past records that are identical to a checked one, and give them its verdict.

        Each gets it only in its turn, so that a half-finished review is still a random sample.
        """
        records, verdicts = self.findings.table.records, self.findings.checks.verdicts
        while (slot := self.slot) is not None and slot not in verdicts:
            twin = next((each for each in verdicts if _same(records[each], records[slot])), None)
            if twin is None:
                return
            self._store_verdicts({slot: self.findings.labelling.code(verdicts[twin])})
            self.at += 1

    def _store_verdicts(self, codes: Mapping[int, int]) -> None:
        findings, corrections = self.findings, {}
        table, labelling = findings.table, findings.labelling
        for slot, code in codes.items():
            answer, has_answer = table.value(slot), table.status(slot) in ("answered", "reused", "corrected")
            differs = not has_answer or labelling.of_answer(answer) != code
            if differs and (labelling.field is None or isinstance(answer, dict)):
                try:
                    corrections[slot] = labelling.return_type.answer(labelling.put(answer, code)).data
                except ReturnTypeError:  # A validator refuses it beside the other fields. The verdict stands.
                    continue
        events: list[ev.Event] = [checked(findings, codes)]
        if corrections:
            events.append(
                ev.RecordsCorrected(
                    parent=findings.batch.id, slots=[*corrections], values=[*corrections.values()]
                )
            )
        self._store(events)


def _same(one: Any, other: Any) -> bool:
    return type(one) is type(other) and bool(one == other)


def checked(findings: Findings, codes: Mapping[int, int]) -> ev.RecordsChecked:
    checks, labels = findings.checks, findings.labelling.labels
    return ev.RecordsChecked(
        parent=findings.batch.id,
        field=checks.field_name,
        judge=checks.judge,
        seed=checks.seed,
        slots=[*codes],
        values=[labels[code] for code in codes.values()],
    )


class AuditView(NamedTuple):
    """How an audit shows: `display` puts it into the output, and the others give it as text and as HTML."""

    display: Callable[[], None]
    text: Callable[[], str]
    html: Callable[[], str]


class Audit:
    """A random sample of a batch's records that a judge has checked. While you review, it follows your verdicts.

    `Batch.counts()` gives the corrected counts.
    """

    def __init__(self, findings: Findings, index: Any, view: AuditView) -> None:
        self._findings, self._index, self._view = findings, index, view

    @property
    def checked(self) -> int:
        """How many records have a verdict."""
        return len(self._findings.checks.verdicts)

    @property
    def accuracy(self) -> Estimate:
        """The share of the batch that the model labelled as the judge would: `.estimate`, `.low` and `.high`."""
        return self._findings.accuracy()

    @property
    def disagreements(self) -> Any:
        """A DataFrame with the records' index, and the columns `record`, `model` and `verdict`."""
        pandas, findings = require("pandas", "tables"), self._findings
        pairs, labels = [pair for pair in findings.pairs() if pair[1] != pair[2]], self._labels()
        slots = [slot for slot, _, _ in pairs]
        columns = {
            "record": [findings.table.records[slot] for slot in slots],
            "model": [labels[said] for _, said, _ in pairs],
            "verdict": [labels[truth] for _, _, truth in pairs],
        }
        index = pandas.Index(slots, dtype=int) if self._index is None else self._index.take(slots)
        return pandas.DataFrame(columns, index, dtype=object).rename_axis(
            columns=counts.caption(findings.checks)
        )

    def confusion(self) -> Any:
        """A DataFrame of counts in the sample, with a row for each verdict and a column for each label of the model."""
        pandas, labels = require("pandas", "tables"), self._labels()
        cells = [[0] * len(labels) for _ in labels]
        for _, said, truth in self._findings.pairs():
            cells[truth][said] += 1
        names = (f"checked by {self._findings.checks.whose}", "model")
        return pandas.DataFrame(cells, *(pandas.Index(labels, dtype=object, name=name) for name in names))

    def _labels(self) -> list[Any]:
        return self._findings.labelling.shown(self._findings.table.answers)

    def __repr__(self) -> str:
        estimate, low, high = self.accuracy
        agreed = f": the model agrees on {estimate:.1%} ({low:.1%} to {high:.1%})" if self.checked else ""
        return f"<Audit of {self._findings.rests_on()}{agreed}>"

    def __str__(self) -> str:
        return self._view.text()

    def _ipython_display_(self) -> None:
        self._view.display()

    def _repr_html_(self) -> str:
        return self._view.html()
