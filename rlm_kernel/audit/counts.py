"""Counts a batch's labels, by group, with the estimates that its audit or its sample allows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from .. import values
from ..answers.failure import refuse_failures
from ..errors import ConfigError, require
from ..records import indexes
from ..records.labels import NO_VALUE
from ..records.table import RecordTable
from ..support.text import head, plural
from ..trace import events as ev
from . import intervals
from .checks import Checks, known_to_people
from .intervals import AS_LABELLED, NONE, Evidence, Parts
from .labelling import Labelling


@dataclass
class Labelled:
    """NumPy arrays by slot: each record's label `now` and as the model `said` it, and which are `sampled`."""

    now: Any
    said: Any
    sampled: Any

    @classmethod
    def in_table(cls, table: RecordTable, labelling: Labelling) -> Labelled:
        numpy = require("numpy", "tables")
        results = zip(table.results, table.answers, strict=True)
        codes = [
            labelling.of_answer(data) if isinstance(by, ev.RecordsAnswered) else NONE for by, data in results
        ]
        said = numpy.array(codes, dtype=int)
        sampled = numpy.zeros(len(said), dtype=bool)
        sampled[numpy.fromiter(table.in_order(), int)] = True
        return cls(said, said, sampled).with_corrections(table, labelling)

    def with_corrections(self, table: RecordTable, labelling: Labelling) -> Labelled:
        now = self.said.copy()
        for slot, correction in table.corrections.items():
            now[slot] = labelling.of_answer(correction)
        return Labelled(now, self.said, self.sampled)

    def of_classifier(self, table: RecordTable, labelling: Labelling) -> Evidence:
        """What is known of the label that the model would give each record, where a classifier gave some."""
        numpy = require("numpy", "tables")
        is_predicted = numpy.array([isinstance(each, ev.RecordsPredicted) for each in table.results])
        said, drawn = self.now.copy(), numpy.zeros(len(self.now), bool)
        said[list(table.tested)] = list(map(labelling.code, table.tested.values()))
        drawn[list(table.tested)] = True
        truth = numpy.where(is_predicted, NONE, self.now)
        truth[list(table.corrections)] = self.now[list(table.corrections)]
        drawn &= truth != NONE
        return Evidence(said, truth, drawn, self.sampled & ~is_predicted & ~drawn, numpy.zeros_like(drawn))

    def evidence(self, table: RecordTable, checks: Checks, labelling: Labelling) -> Evidence:
        """What is known of each record's true label. A person's label beats another judge's verdict.

        One coder's audit goes without the records that only others have labelled, or it would give those away.
        """
        numpy = require("numpy", "tables")
        truth = numpy.full(len(self.now), NONE)
        of_people = {
            slot: known_to_people(table, slot, labelling.field)
            for slot, given in table.given.items()
            if not checks.audit.coder or any(label["coder"] in (checks.audit.coder, "") for label in given)
        }
        for slot, label in chain(checks.tuned.items(), checks.verdicts.items(), of_people.items()):
            if label is not NO_VALUE:
                truth[slot] = labelling.code(label)

        def among(slots: Iterable[int]) -> Any:
            found = numpy.zeros(len(truth), dtype=bool)
            found[list(slots)] = True
            return found

        missing = among(checks.missing)
        return Evidence(
            self.said, truth, among(checks.sample) & ~missing, among(checks.tuned) & (truth != NONE), missing
        )


class Counts(NamedTuple):
    """Arrays with a row for each group and a column for each label. The last three are NaN with no evidence."""

    labelled: Any
    estimate: Any
    low: Any
    high: Any


def count(
    labelled: Labelled,
    evidence: Evidence | None,
    labels: int,
    groups: Sequence[Any],
    confidence: float,
    among: int = 0,
) -> Counts:
    """Count each label in each of the `groups`, which are arrays of slots, and estimate its true count.

    `among` is how many labels are being counted, if these are not all.
    """
    numpy, everywhere, among = require("numpy", "tables"), labelled.sampled, among or labels
    inside = [group[everywhere[group]] for group in groups]

    def tally(slots: Any) -> Any:
        now = labelled.now[slots]
        return numpy.bincount(now[now != NONE], minlength=labels)

    counted = numpy.reshape(list(map(tally, inside)), (-1, labels))
    if not groups or (not evidence and everywhere.all()):
        return Counts(counted, *[numpy.full(counted.shape, numpy.nan)] * 3)
    evidence, start, is_off = evidence or as_settled(labelled), AS_LABELLED, 0.0
    if len(groups) > 1:
        start, is_off = intervals.rates_of_all(Parts(evidence.where(everywhere), labels), among)
    shares, estimates, cells = tally(everywhere) / max(everywhere.sum(), 1), [], []
    for group, slots in zip(groups, inside, strict=True):
        parts, unsampled = Parts(evidence.where(slots), labels), len(group) - len(slots)
        found = intervals.true_counts(parts, start, is_off, among * len(groups))
        estimates.append(found + unsampled * (found / len(slots) if len(slots) else shares))
        cells.append(numpy.hstack([parts.cells(), [[len(slots) if unsampled else 0, unsampled]] * labels]))
    estimate = numpy.round(estimates, 9)
    low, high = (each.reshape(-1, labels) for each in intervals.count_bounds(numpy.vstack(cells), confidence))
    # Whole numbers that hold the estimate, which Jeffreys' interval alone does not where a rate is 0 or 1.
    low, high = numpy.floor(numpy.minimum(low, estimate)), numpy.ceil(numpy.maximum(high, estimate))
    return Counts(counted, estimate, low, high)


def as_settled(labelled: Labelled) -> Evidence:
    """With only a sample, the model's labels stand for the truth."""
    none = require("numpy", "tables").zeros(len(labelled.now), bool)
    return Evidence(labelled.now, labelled.now, drawn=none, settled=labelled.sampled, missing=none)


def as_yes_or_no(labelling: Labelling, option: int) -> Any:
    """For `Evidence.recoded`: 0 for each answer that has this option, and 1 for the others."""
    lacks = [not labelling.has(code, option) for code in range(len(labelling.labels))]
    return require("numpy", "tables").array([*lacks, NONE])


def rests_on(labelled: Labelled, checks: Checks | None, predicted: int = 0) -> str:
    """Whose word the estimates rest on, in a few words."""
    sampled, total = int(labelled.sampled.sum()), len(labelled.sampled)
    checked = "none checked"
    if checks:
        checked = f"{plural(len(checks.verdicts), 'record')} checked by {checks.whose}"
        if (random := len(checks.sample) - len(checks.missing)) < len(checks.verdicts):
            checked += f", {random:,} of them in the sample"
        if checks.missing:
            checked += f" ({len(checks.missing):,} more in the sample, new or skipped, wait for audit())"
    if predicted:
        checked = f"{plural(predicted, 'prediction')} of a classifier, {checked}"
    return f"a sample of {sampled:,} of {total:,}, {checked}" if sampled < total else checked


def caption(checks: Checks | None) -> str | None:
    """Names the judge in the corner of a table. It is short, or pandas would leave out the middle columns."""
    if checks is None:
        return None
    judge = checks.whose.removeprefix("the model ").removeprefix("the function ")
    return f"checked by {head(judge, 20)}"


def as_frame(counts: Counts, labels: list[Any], name: str, keys: Any) -> Any:
    """The counts as a DataFrame. `keys` is a DataFrame with a row for each group, or None."""
    pandas, numpy = require("pandas", "tables"), require("numpy", "tables")
    index = pandas.Index(labels, dtype=None if len(set(map(type, labels))) == 1 else object, name=name)
    if keys is not None:
        repeated = keys.iloc[numpy.repeat(numpy.arange(len(keys)), len(labels))]
        levels = [repeated.iloc[:, at] for at in range(keys.shape[1])]
        tiled = index.take(numpy.tile(numpy.arange(len(labels)), len(keys)))
        index = pandas.MultiIndex.from_arrays([*levels, tiled], names=[*keys.columns, name])
    frame = pandas.DataFrame({column: found.ravel() for column, found in counts._asdict().items()}, index)
    return frame.astype({"labelled": int})


def grouped(by: Any, index: Any, sampled: Any) -> tuple[Any, list[Any]]:
    """A DataFrame of the groups' keys, a missing one included, and the slots of each group."""
    numpy = require("numpy", "tables")
    if by is None:
        return None, [numpy.arange(len(sampled))]
    keys = by_record(by, index, sampled, "by")
    columns = [keys.iloc[:, at] for at in range(keys.shape[1])]
    numbers = keys.groupby(columns, dropna=False, observed=True).ngroup().to_numpy()
    order = numpy.argsort(numbers, kind="stable")
    groups = numpy.split(order, numpy.flatnonzero(numpy.diff(numbers[order])) + 1) if len(keys) else []
    return keys.iloc[[group[0] for group in groups]], groups


def by_record(given: Any, index: Any, sampled: Any, argument: str) -> Any:
    """The value of the `argument` by or on, as a DataFrame with a row for each slot."""
    pandas, unnamed = require("pandas", "tables"), "group" if argument == "by" else "x"
    if isinstance(given, str | bytes | dict) or not hasattr(given, "__iter__"):
        raise ConfigError(
            f"{argument} takes a value for each record, such as a column, not {values.preview(given, 60)}."
        )
    refuse_failures(given)
    if values.is_pandas(given):
        frame = given.to_frame(unnamed if given.name is None else given.name) if given.ndim == 1 else given
        frame = _aligned(frame, index, sampled, argument)
    else:
        column = pandas.Series(given.to_pylist() if hasattr(given, "to_pylist") else list(given))
        frame = column.to_frame(getattr(given, "name", None) or unnamed)
    if len(frame) != len(sampled):
        raise ConfigError(
            f"{argument} has {plural(len(frame), 'value')}, and the batch {plural(len(sampled), 'record')}. "
            "For several columns, pass a DataFrame of them."
        )
    return frame.reset_index(drop=True)


def _aligned(keys: Any, index: Any, stored: Any, argument: str) -> Any:
    """`keys` in the order of the records' index. A loaded sample has the index of only its `stored` records."""
    if index is None:
        indexes.require_positions(keys.index, len(stored), argument)
        return keys
    if keys.index.equals(index) or (
        len(keys) == len(index) and list(keys.index[stored]) == list(index[stored])
    ):
        return keys
    if not keys.index.is_unique or not index.isin(keys.index).all():
        raise ConfigError(
            f"{argument} must have one value for each label of the records' index. Pass a list to go by position."
        )
    return keys.loc[index]
