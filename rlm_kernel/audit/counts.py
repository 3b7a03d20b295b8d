"""Counts a batch's labels, by group, with the estimates that its audit or its sample allows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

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
from .intervals import NONE, Evidence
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


@dataclass
class Counts:
    """Arrays with a row for each group and a column for each label. The last three are NaN with no evidence."""

    labelled: Any
    estimate: Any
    low: Any
    high: Any


def count(
    labelled: Labelled, evidence: Evidence | None, labels: int, groups: Sequence[Any], confidence: float
) -> Counts:
    """Count each label in each of the `groups`, which are arrays of slots, and estimate its true count."""
    numpy = require("numpy", "tables")
    rng, everywhere = numpy.random.default_rng(0), labelled.sampled

    def tally(slots: Any) -> Any:
        now = labelled.now[slots]
        return numpy.bincount(now[now != NONE], minlength=labels)

    fallback = evidence and intervals.pooled_rates(evidence.where(everywhere), labels)
    shares, rows = tally(everywhere) / max(everywhere.sum(), 1), []
    for group in groups:
        inside = group[labelled.sampled[group]]
        estimate = draws = counted = tally(inside)
        if evidence:
            estimate, draws = intervals.true_counts(evidence.where(inside), labels, fallback, rng)
        if not everywhere.all():
            unsampled = len(group) - len(inside)
            estimate, draws = intervals.with_unsampled(estimate, draws, len(inside), unsampled, shares, rng)
        elif not evidence:
            rows.append([counted, *[numpy.full(labels, numpy.nan)] * 3])
            continue
        rows.append([counted, estimate, *intervals.bounds(estimate, draws, confidence)])
    return Counts(*(numpy.array([row[column] for row in rows]).reshape(-1, labels) for column in range(4)))


def rests_on(labelled: Labelled, checks: Checks | None) -> str:
    """Whose word the estimates rest on, in a few words."""
    sampled, total = int(labelled.sampled.sum()), len(labelled.sampled)
    checked = "none checked"
    if checks:
        checked = f"{plural(len(checks.verdicts), 'record')} checked by {checks.whose}"
        if (random := len(checks.sample) - len(checks.missing)) < len(checks.verdicts):
            checked += f", {random:,} of them in the sample"
        if checks.missing:
            checked += f" ({len(checks.missing):,} more in the sample, new or skipped, wait for audit())"
    return f"a sample of {sampled:,} of {total:,}, {checked}" if sampled < total else checked


def caption(checks: Checks | None) -> str | None:
    """Names the judge in the corner of a table. It is short, or pandas would leave out the middle columns."""
    if checks is None:
        return None
    judge = checks.whose.removeprefix("the model ").removeprefix("the function ")
    return f"checked by {head(judge, 20)}"


def as_frame(counts: Counts, labels: list[Any], name: str, keys: Any, corner: str | None) -> Any:
    """The counts as a DataFrame. `keys` is a DataFrame with a row for each group, or None."""
    pandas, numpy = require("pandas", "tables"), require("numpy", "tables")
    index = pandas.Index(labels, dtype=None if len(set(map(type, labels))) == 1 else object, name=name)
    if keys is not None:
        repeated = keys.iloc[numpy.repeat(numpy.arange(len(keys)), len(labels))]
        levels = [repeated.iloc[:, at] for at in range(keys.shape[1])]
        tiled = index.take(numpy.tile(numpy.arange(len(labels)), len(keys)))
        index = pandas.MultiIndex.from_arrays([*levels, tiled], names=[*keys.columns, name])
    frame = pandas.DataFrame({column: found.ravel() for column, found in vars(counts).items()}, index)
    return frame.astype({"labelled": int}).rename_axis(columns=corner)


def grouped(by: Any, index: Any, sampled: Any) -> tuple[Any, list[Any]]:
    """A DataFrame of the groups' keys, a missing one included, and the slots of each group."""
    pandas, numpy = require("pandas", "tables"), require("numpy", "tables")
    count = len(sampled)
    if by is None:
        return None, [numpy.arange(count)]
    if isinstance(by, str | bytes | dict) or not hasattr(by, "__iter__"):
        raise ConfigError(
            f"by takes a value for each record, such as a column, not {values.preview(by, 60)}."
        )
    refuse_failures(by)
    if values.is_pandas(by):
        keys = _aligned(
            by.to_frame("group" if by.name is None else by.name) if by.ndim == 1 else by, index, sampled
        )
    else:
        column = pandas.Series(by.to_pylist() if hasattr(by, "to_pylist") else list(by))
        keys = column.to_frame(getattr(by, "name", None) or "group")
    if len(keys) != count:
        raise ConfigError(f"by has {plural(len(keys), 'value')}, and the batch {plural(count, 'record')}.")
    keys = keys.reset_index(drop=True)
    columns = [keys.iloc[:, at] for at in range(keys.shape[1])]
    numbers = keys.groupby(columns, dropna=False, observed=True).ngroup().to_numpy()
    order = numpy.argsort(numbers, kind="stable")
    groups = numpy.split(order, numpy.flatnonzero(numpy.diff(numbers[order])) + 1) if count else []
    return keys.iloc[[group[0] for group in groups]], groups


def _aligned(keys: Any, index: Any, stored: Any) -> Any:
    """`keys` in the order of the records' index. A loaded sample has the index of only its `stored` records."""
    if index is None:
        indexes.require_positions(keys.index, len(stored), "by")
        return keys
    if keys.index.equals(index) or (
        len(keys) == len(index) and list(keys.index[stored]) == list(index[stored])
    ):
        return keys
    if not keys.index.is_unique or not index.isin(keys.index).all():
        raise ConfigError(
            "by must have one value for each label of the records' index. Pass a list to go by position."
        )
    return keys.loc[index]
