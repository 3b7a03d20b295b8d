"""Simulates a person's audit of made-up records that are then sorted, added to or asked about in better words."""

from collections import defaultdict
from typing import Literal

import numpy as np

from helpers import by_record
from rlm_kernel import llm_map
from rlm_kernel.audit.audit import Findings
from rlm_kernel.audit.checks import AuditName
from rlm_kernel.audit.labelling import labelling_of

LABELS = ("a", "b", "c")


def _records(count, shares, right, seed):
    """Each is its true label, the model's and a number. The model is `right` on a share, and else guesses a or b."""
    chance = np.random.default_rng(seed)
    truth = chance.choice(LABELS, count, p=shares)
    said = np.where(chance.random(count) < right, truth, chance.choice(["a", "b"], count))
    return [f"{one} {other} {seed}-{at}" for at, (one, other) in enumerate(zip(truth, said, strict=True))]


class _Question:
    """The draw goes by the question's `name`, so each name gives another sample."""

    def __init__(self, server, name, results):
        self._server, self._name, self._results = server, name, results

    def label(self, rows, mended=frozenset()):
        """The `mended` records are those that the wording was tuned on. It is no better for any other."""
        self._rows, self._said = rows, [row[0 if row in mended else 2] for row in rows]
        self._server.sub = by_record(lambda row: row[0 if row in mended else 2])
        wording = f"Label, minding {self._name}." if mended else "Label."
        self._batch = llm_map(wording, rows, returns=Literal[LABELS], name=self._name, quiet=True)
        span = self._batch._ledger.span
        self._findings = Findings(span, AuditName(None), labelling_of(span.table, None))
        return self

    def review(self, size):
        """Give the verdicts that the review would ask a person for, all at once."""
        slots = self._findings.begin(size)
        self._findings.store({slot: LABELS.index(self._rows[slot][0]) for slot in slots}, size)
        return self

    def mistakes(self):
        return {self._rows[slot] for slot, said, truth in self._findings.pairs() if said != truth}

    def measure(self, title):
        found, tuned = self._batch.counts(), self._findings.checks.tuned
        true = [sum(row[0] == label for row in self._rows) for label in LABELS]
        right = [row[0] == self._said[at] for at, row in enumerate(self._rows) if at not in tuned]
        _, low, high = self._findings.figures().accuracy()
        covered = [*(found.low <= true) & (true <= found.high), low <= np.mean(right) <= high]
        self._results[title].append([*covered, (found.high - found.low).mean() / len(self._rows)])


def simulate(server, draws, records, checked):
    """For each case: how often the interval of each label held its count, that for accuracy, and the mean width.

    The width is a share of all records. Most new rows have the rarest label, and the model gets few of them right.
    """
    old, new = _records(records, [0.6, 0.3, 0.1], 0.75, 0), _records(records, [0.1, 0.1, 0.8], 0.3, 1)
    ranks = np.random.default_rng(2).zipf(1.3, records) % records
    repeated = ["c a the commonest" if rank == 1 else old[rank] for rank in ranks]
    grown = {percent: old + new[: records * percent // 100] for percent in (1, 10, 100)}
    results = defaultdict(list)
    for draw in range(draws):
        question = _Question(server, f"growing-{draw}", results)
        question.label(old).review(checked).label(sorted(old)).measure("sorted")
        for percent, rows in grown.items():
            question.label(rows).measure(f"{percent}% new")
        for percent, rows in grown.items():
            question.label(rows).review(checked * len(rows) // records).measure(f"{percent}% new, extended")

        question = _Question(server, f"repeated-{draw}", results)
        question.label(repeated).review(checked).measure("many identical")
        question.label(repeated[::-1] + new[: records // 20] * 2).measure("many identical, 10% new")

        question = _Question(server, f"tuned-{draw}", results)
        mistakes = question.label(old).review(checked).mistakes()
        question.label(old, mistakes).review(checked).measure("reworded, audited afresh")
    return {title: np.mean(rows, axis=0) for title, rows in results.items()}
