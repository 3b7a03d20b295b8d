"""The records on which two batches differ, a random sample of them to check, and what their verdicts show."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import ConfigError, ReturnTypeError
from ..records import keys
from ..records.labels import NO_VALUE
from ..records.table import RecordTable
from ..support.text import digest, plural
from ..trace.events import RecordsAnswered
from . import intervals
from .audit import Findings
from .checks import AuditName, Audits, Checks, best_start, known_to_people
from .counts import Labelled
from .intervals import NONE, Estimate
from .labelling import Labelling


class Change(NamedTuple):
    """A record on which the batches differ, with its two labels as the new type numbers them.

    `old` is NONE for a label that the new type lacks, so `in_old_type` has it as the old type numbers it.
    """

    key: str
    old_slot: int
    in_old_type: int
    old: int
    new: int

    def gain(self, truth: int) -> int:
        """1 if the new batch fixed it, -1 if it broke it, and 0 if both are wrong."""
        return (truth == self.new) - (truth == self.old)


def pair_of(new: RecordTable, old: RecordTable) -> str:
    """Names a comparison, and seeds its draw.

    Each has a draw of its own. If they shared one, each would start with the records that the last was tuned on.
    """
    starts = (new.start, old.start)
    asked = (
        digest(
            keys.wording(each), each.model and each.model["name"], each.options, each.repeat, each.per_call
        )
        for each in starts
    )
    return digest(sorted(asked))[:12]


def refuse_shared_answers(new: RecordTable, old: RecordTable) -> None:
    """The store does not tell pack sizes apart, so one of two would be compared with the other's answers."""
    one, other = (
        (keys.wording(each), each.model, each.options, each.repeat) for each in (new.start, old.start)
    )
    results = (result for table in (new, old) for result in table.results)
    is_reused = any(isinstance(result, RecordsAnswered) and result.reused for result in results)
    if one == other and new.start.per_call != old.start.per_call and is_reused:
        raise ConfigError(
            "These batches differ only in per_call, and the cache serves every pack size the same answers. "
            "Map one of them with repeat=2, so that it has answers of its own."
        )


@dataclass(kw_only=True)
class Differences(Findings):
    """A comparison as numbers. Its verdicts are stored for the new batch's question, as an audit's are.

    `changes` go by the new batch's slots. `shared` is how many records both batches answered.
    """

    old: RecordTable
    old_labelling: Labelling
    size: int = 0

    def __post_init__(self) -> None:
        said, before = self.labelled().said, Labelled.in_table(self.old, self.old_labelling).said
        as_new = list(map(self._as_new, self.old_labelling.labels))
        old_slots = {key: slot for slot, key in self.old.numbered_keys() if before[slot] != NONE}
        self.changes: dict[int, Change] = {}
        self.shared = 0
        for slot, key in self.table.numbered_keys():
            if key in old_slots and said[slot] != NONE:
                self.shared += 1
                code = before[old_slots[key]]
                if as_new[code] != said[slot]:
                    self.changes[slot] = Change(key, old_slots[key], int(code), as_new[code], int(said[slot]))
        self.left_out = max(len(said), len(before)) - self.shared
        if not self.shared:
            raise ConfigError(
                f"These batches have no record in common among the {(said != NONE).sum():,} and "
                f"{len(old_slots):,} that they answered. With another column, a row is another record."
            )
        self._shuffled = sorted(
            self.changes, key=lambda slot: digest(self.audit.pair, self.changes[slot].key)
        )

    def _as_new(self, label: Any) -> int:
        """The new type's number for an old label. A list or a number may be one that no new answer has."""
        if self.labelling.kind == "label":
            return self.labelling.find(label)
        with suppress(ReturnTypeError):
            return self.labelling.code(label)
        return NONE

    @property
    def checks(self) -> Checks:
        """The verdicts that this judge or coder gave in this comparison."""
        with self.batch.trace.lock:
            return Checks(self.audit, self._verdicts(self.audit))

    def _verdicts(self, audit: AuditName) -> dict[int, Any]:
        given = [
            (slot, label) for slot, each in self.table.given.items() for label in each if audit.has(label)
        ]
        given.sort(key=lambda pair: pair[1]["time"])
        return {slot: label["value"] for slot, label in given if slot in self.changes}

    def truths(self) -> dict[int, int]:
        """The true label of each change that has one. People's labels, of either batch, beat another judge's."""
        table, name = self.table, self.labelling.field
        is_same_choice = table.choices.get(name or "") == self.old.choices.get(name or "")
        with self.batch.trace.lock:
            found = self._verdicts(self.audit) if self.audit.judge else {}
            for slot, change in self.changes.items():
                known = known_to_people(table, slot, name) if slot in table.given else NO_VALUE
                is_open = known is NO_VALUE and slot not in table.disputes
                if is_open and is_same_choice and change.old_slot in self.old.given:
                    known = known_to_people(self.old, change.old_slot, name)
                if known is not NO_VALUE:
                    found[slot] = known
        return {slot: self.labelling.code(label) for slot, label in found.items()}

    def tuned(self) -> set[int]:
        """The changes that were checked before the later of the two wordings was first used."""
        name = AuditName(self.labelling.field)
        with self.batch.trace.lock:
            new, old = (Audits.of(table).get(name).tuned for table in (self.table, self.old))
        return {slot for slot, change in self.changes.items() if slot in new or change.old_slot in old}

    def _order(self, known: Set[int]) -> tuple[list[int], int]:
        """The changes in the order of the draw, and how many at its start are from people's audit.

        Those that were tuned on are known, and no part of it. If some are not known, the audit cannot stand for them.
        """
        tuned = self.tuned()
        with self.batch.trace.lock:
            audits = [each for each in Audits.of(self.table).all() if not each.audit.judge]
        sample = next((each.sample for each in audits if each.audit.field == self.labelling.field), [])
        audited = [slot for slot in sample if slot in self.changes] if tuned <= known else []
        apart = {slot for slot in tuned if slot in known}
        first = [slot for slot in audited if slot not in apart]
        apart.update(first)
        return first + [slot for slot in self._shuffled if slot not in apart], len(first)

    def begin(self, size: int) -> list[int]:
        """Give the slots that nobody has labelled among the first `size` of the draw."""
        self.size, truths = size, self.truths()
        drawn = self._order(truths.keys())[0][:size]
        return [slot for slot in drawn if slot not in truths and slot not in self.table.disputes]

    def gain(self) -> Estimate:
        """The change in the share of the `shared` records that are right.

        The changes that were tuned on count as they are. The sample, a start of the draw, stands for the others.
        """
        gains = self.gains()
        order, audited = self._order(gains.keys())
        with self.batch.trace.lock:
            asked = self._verdicts(self.audit._replace(coder=""))
        # A label that was picked out counts only where the draw, as far as it was asked for, comes to it.
        reach = max(self.size, audited, *(at for at, slot in enumerate(order, 1) if slot in asked))
        _, sample = best_start(order[:reach], gains)
        checked = Counter(gains[slot] for slot in sample if slot in gains)
        picked = [gains[slot] for slot in order[len(sample) :] if slot in gains]
        found = intervals.net_gain(checked, len(sample) - checked.total(), picked, len(order))
        of_tuned = sum(gains[slot] for slot in gains.keys() - set(order))
        return Estimate(*((of_tuned + each) / self.shared for each in found))

    def gains(self) -> dict[int, int]:
        return {slot: self.changes[slot].gain(truth) for slot, truth in self.truths().items()}

    def sentence(self) -> str:
        records, gains = plural(self.shared, "record"), Counter(self.gains().values())
        if not self.changes:
            return f"The two batches give the same label to all {records}."
        estimate, low, high = (100 * each for each in self.gain())
        outcome = "is better" if low > 0 else "is worse" if high < 0 else "is not shown to be better or worse"
        points = f"{estimate:+.1f} points (95% interval {low:+.1f} to {high:+.1f})"
        if low == high:
            points = f"{estimate:+.1f} points"
        elif math.isnan(estimate):
            points = f"anything from {low:+.1f} to {high:+.1f} points, as no random sample has been checked"
        whose = f"{self.audit.judge} or people" if self.audit.judge else "people"
        if self.audit.judge and gains.total() == len(self.checks.verdicts):
            whose = self.audit.judge
        return (
            f"The new batch {outcome}: it differs on {len(self.changes):,} of {records}, fixes {gains[1]:,} and "
            f"breaks {gains[-1]:,} of the {gains.total():,} checked by {whose}, and changes accuracy by {points}."
        )
