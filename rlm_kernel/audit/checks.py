"""Finds a batch's audits in its labels: which records have a verdict, and which of those are a random sample."""

from __future__ import annotations

import math
import weakref
from array import array
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple

from ..records import keys, labels
from ..records.labels import NO_VALUE
from ..records.table import RecordTable
from ..trace.events import Label

_SLOT_BITS = 32
_audits: weakref.WeakKeyDictionary[RecordTable, Audits] = weakref.WeakKeyDictionary()


class AuditName(NamedTuple):
    """What tells audits apart. The `judge` is in words, and empty for people. Namesakes differ in when they `began`.

    People's audit has the verdicts of all of them, or of one `coder`. A comparison's has the name of its `pair`.
    """

    field: str | None
    judge: str = ""
    seed: int = 0
    began: str = ""
    pair: str = ""
    coder: str = ""

    @classmethod
    def of(cls, label: Label) -> AuditName:
        judge, began, pair = label.get("judge", ""), label.get("began", ""), label.get("pair", "")
        return cls(label.get("field"), judge, label.get("seed", 0), began, pair)

    @property
    def of_all(self) -> AuditName:
        return self._replace(coder="")

    @property
    def is_by_model(self) -> bool:
        return self.judge.startswith("the model")

    @property
    def sees_all(self) -> bool:
        """Whether the judge of matches may name any row. People and models choose from those that they are shown."""
        return bool(self.judge) and not self.is_by_model

    def has(self, label: Label) -> bool:
        """Whether a label is one of its verdicts. One that has no coder's name is anyone's."""
        is_theirs = not self.coder or label["coder"] in (self.coder, "")
        return label["how"] == "drawn" and AuditName.of(label) == self.of_all and is_theirs


@dataclass
class Checks:
    """One audit as it stands. Its `verdicts` are labels as JSON, by slot, in the order of the draw.

    The `sample` is a random one of today's records. Those in it with no verdict were skipped, or came later.
    `tuned` are the records that were checked before this wording was first used. They may have shaped it, so they
    are no part of the draw. Each has its label if that is known, and else `NO_VALUE`.
    """

    audit: AuditName
    verdicts: dict[int, Any] = field(default_factory=dict)
    sample: list[int] = field(default_factory=list)
    tuned: dict[int, Any] = field(default_factory=dict)
    first: list[int] = field(default_factory=list)  # Drawn in another way, and so put before all others.
    time: str = ""
    coders: list[str] = field(default_factory=list)

    @property
    def whose(self) -> str:
        """The judge in words. It is never "you", since what is saved has other readers."""
        return self.audit.judge or " and ".join(self.coders) or self.audit.coder or "a person"

    @property
    def missing(self) -> list[int]:
        return [slot for slot in self.sample if slot not in self.verdicts]


class Audits:
    """All the audits of one batch. `chosen` has when each was last asked for in this process, and `judges` by whom."""

    def __init__(self, table: RecordTable) -> None:
        self._table: RecordTable = weakref.proxy(table)
        self.chosen: dict[AuditName, str] = {}
        self.judges: dict[AuditName, object] = {}
        self._version, self._checks = -1, dict[AuditName, Checks]()
        self._orders: dict[tuple[int, int], array[int]] = {}

    @classmethod
    def of(cls, table: RecordTable) -> Audits:
        return _audits.get(table) or _audits.setdefault(table, cls(table))

    def all(self) -> list[Checks]:
        """The audits that have a verdict, the latest first.

        Last come those whose sample mostly lacks verdicts, as when it was drawn from a pilot of these records.
        """
        names = dict.fromkeys(AuditName.of(label) for _, label in self._drawn() if "pair" not in label)
        found = [checks for checks in map(self.get, names) if checks.verdicts]
        return sorted(found, key=self._rank, reverse=True)

    def _rank(self, checks: Checks) -> tuple[bool, str]:
        return 2 * len(checks.missing) <= len(checks.sample), max(
            checks.time, self.chosen.get(checks.audit, "")
        )

    def latest(self, field_name: str | None) -> Checks | None:
        return next((checks for checks in self.all() if checks.audit.field == field_name), None)

    def get(self, audit: AuditName) -> Checks:
        if self._version != self._table.version:
            self._version, self._checks = self._table.version, {}
        if audit not in self._checks:
            self._checks[audit] = self._read(audit)
        return self._checks[audit]

    def order(self, checks: Checks) -> Iterator[int]:
        """The slots in the order of an audit's draw. A record's place depends on the seed, the question and itself."""
        table, seed = self._table, checks.audit.seed
        if (seed, table.stored) not in self._orders:
            start = f"{seed} {keys.question(table.start)} "
            places = (
                (blake2b(f"{start}{key}".encode(), digest_size=6), slot)
                for slot, key in table.numbered_keys()
            )
            ranked = sorted(int.from_bytes(place.digest()) << _SLOT_BITS | slot for place, slot in places)
            self._orders = {(seed, table.stored): array("I", (each % 2**_SLOT_BITS for each in ranked))}
        apart = {*checks.tuned, *checks.first}
        fresh = (slot for slot in self._orders[seed, table.stored] if slot not in apart)
        # What another judge checked, or with other choices, comes last, so that an audit of all leaves none out.
        return chain(checks.first, fresh, (slot for slot, known in checks.tuned.items() if known is NO_VALUE))

    def _drawn(self) -> Iterator[tuple[int, Label]]:
        given = list(self._table.given.items())
        return ((slot, label) for slot, each in given for label in each if label["how"] == "drawn")

    def first_used(self) -> str:
        """When this wording was. The store forgets that with `clean`, and never knew of a colleague's use."""
        start, wording = self._table.start, keys.wording(self._table.start)
        given = chain.from_iterable(list(self._table.given.values()))
        checked = (label["time"] for label in given if label.get("wording") == wording)
        return min([labels.stamp(start.since or start.time), *checked])

    def _read(self, audit: AuditName) -> Checks:
        table, checks, first_used = self._table, Checks(audit), self.first_used()
        drawn = [pair for pair in self._drawn() if pair[1].get("field") == audit.field]
        own, coders = dict[int, Label](), set[str]()
        for slot, label in sorted(drawn, key=lambda pair: pair[1]["time"]):
            is_current = not table.had_other_choices(label, audit.field)
            is_known = is_current and label.get("judge", "") in ("", audit.judge)
            # A comparison's records are the hard ones. Unless they are known, the draw must not go without them.
            if label["time"] < first_used and (is_known or "pair" not in label):
                checks.tuned.setdefault(slot, NO_VALUE)
            if not is_current:
                continue
            if slot in checks.tuned:
                if is_known:
                    checks.tuned[slot] = self._verdict(slot, label)
            elif audit.has(label) and (audit.coder or slot not in table.disputes):
                own[slot] = label
                coders.add(label["coder"])
        if not own:
            return checks
        checks.time = max(label["time"] for label in own.values())
        checks.coders = sorted(coders - {""})
        checks.first = _drawn_by_position(own, table.stored)
        size = max(label.get("size", 0) for label in own.values())
        walked = _as_far_as_checked(self.order(checks), own, size)
        checks.verdicts = {slot: self._verdict(slot, own[slot]) for slot in walked if slot in own}
        candidates = [walked]
        if table.start.sample and table.stored > table.start.sample:  # What was sampled first is random too.
            sampled = set(islice(table.in_order(), table.start.sample))
            candidates.append([slot for slot in walked if slot in sampled])
        # A finished audit takes in no row that is unchecked, since the same audit() would never ask about it.
        if 0 < size <= len(finished := list(takewhile(own.__contains__, walked))):
            candidates = [finished]
        _, checks.sample = min(best_start(each, own) for each in candidates)
        return checks

    def _verdict(self, slot: int, label: Label) -> Any:
        """People may have corrected a record since their verdict on it."""
        if "judge" in label:
            return label["value"]
        known = known_to_people(self._table, slot, label.get("field"))
        return label["value"] if known is NO_VALUE else known


def known_to_people(table: RecordTable, slot: int, field_name: str | None) -> Any:
    """What people's labels say of one field of a record's answer, or `NO_VALUE`.

    One that was chosen from other labels than today's does not tell which of today's is true.
    """
    current = (
        each for each in labels.standing(table.given[slot]) if not table.had_other_choices(each, field_name)
    )
    said = [labels.of_field(label, field_name) for label in current]
    return next(
        (each for each in said[::-1] if each is not NO_VALUE and slot not in table.disputes), NO_VALUE
    )


def _drawn_by_position(verdicts: dict[int, Label], records: int) -> list[int]:
    """The slots of verdicts that were drawn by position, if the records are as good as the same as they were then.

    Identical records share a verdict, but only as many of them were in the sample as its `rows` says.
    """
    slots, met = [], Counter[str]()
    for slot, label in verdicts.items():
        met[label["record"]] += 1
        if met[label["record"]] <= label.get("rows", 0):
            slots.append(slot)
    if not slots:
        return []
    label = verdicts[slots[-1]]
    is_same = abs(label["among"] - records) <= records / 100 and len(slots) >= 0.95 * label["size"]
    return slots if is_same else []


def _as_far_as_checked(order: Iterable[int], verdicts: dict[int, Label], size: int) -> list[int]:
    """The start of the order that has each verdict. Identical records share one, and each counts only in its turn."""
    unseen, walked = set(map(labels.identity, verdicts.values())), list[int]()
    for slot in order:
        if not unseen and (slot not in verdicts or len(walked) >= size):
            break
        if slot in verdicts:
            unseen.discard(labels.identity(verdicts[slot]))
        walked.append(slot)
    return walked


def best_start(order: list[int], verdicts: Container[int]) -> tuple[float, list[int]]:
    """Any start of the order is a random sample. Gives the one with about the narrowest interval, after that width.

    A longer one has less chance in it, but each record in it with no verdict may have any label.
    """
    best, missing = (math.inf, 0), 0
    for size, slot in enumerate(order, 1):
        missing += slot not in verdicts
        if slot in verdicts:
            best = min(best, (missing / size + 2 / math.sqrt(size), size))
    return best[0], order[: best[1]]
