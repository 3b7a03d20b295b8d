"""How far coders agree with each other and with the model."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any

from ..errors import require
from ..records import labels
from ..records.labels import NO_VALUE
from ..records.table import RecordTable
from ..support.text import plural
from ..trace.events import Label, RecordsAnswered
from .checks import Audits
from .counts import Labelled
from .intervals import NONE
from .labelling import Labelling

Codes = Mapping[int, int]  # One coder's labels, by slot.


def frame(table: RecordTable, labelling: Labelling) -> Any:
    """The frame of `Batch.agreement`."""
    own, said = _own_labels(table, labelling.field), Labelled.in_table(table, labelling).said
    first_used = Audits.of(table).first_used()
    codes = {
        coder: {
            slot: labelling.code(labels.of_field(label, labelling.field)) for slot, label in given.items()
        }
        for coder, given in sorted(own.items())
    }
    rows = [(a, b, *_figures(codes[a], codes[b])) for a, b in combinations(codes, 2)]
    for coder in codes:
        # Corrections and comparisons seek out mistakes, and earlier verdicts may have shaped the wording.
        fair = (
            slot
            for slot, label in own[coder].items()
            if label["how"] == "drawn" and "pair" not in label and label["time"] >= first_used
        )
        model = {slot: said[slot] for slot in fair if said[slot] != NONE}
        rows.append((coder, "model", *_figures(codes[coder], model)))
    columns = ["a", "b", "records", "agreement", "kappa", "alpha"]
    found = require("pandas", "tables").DataFrame(rows, columns=columns)
    found.attrs["alpha"] = alpha(codes.values())
    return found


def _own_labels(table: RecordTable, field: str | None) -> dict[str, dict[int, Label]]:
    """By coder and slot, the label that they gave without seeing another's: their latest verdict, or else correction.

    Identical records share one decision, so only the first of them has it here.
    """
    found: dict[str, dict[int, Label]] = defaultdict(dict)
    distinct = {
        given[0]["record"]: (slot, given) for slot, given in sorted(table.given.items(), reverse=True)
    }
    for slot, given in distinct.values():
        for label in sorted(
            given, key=lambda each: (each["how"] == "drawn", "pair" not in each, each["time"])
        ):
            is_own = "judge" not in label and "overrules" not in label
            has_field = labels.of_field(label, field) is not NO_VALUE
            if is_own and has_field and not table.had_other_choices(label, field):
                found[label["coder"] or "an unnamed coder"][slot] = label
    return found


def _figures(one: Codes, other: Codes) -> tuple[int, float, float, float]:
    """How many records both labelled, and on those the share of agreement, Cohen's kappa and Krippendorff's alpha."""
    if not (both := one.keys() & other.keys()):
        return 0, math.nan, math.nan, math.nan
    agreed = sum(one[slot] == other[slot] for slot in both) / len(both)
    ones, others = (Counter(each[slot] for slot in both) for each in (one, other))
    by_chance = sum(ones[code] * others[code] for code in ones) / len(both) ** 2
    kappa = (agreed - by_chance) / (1 - by_chance) if by_chance < 1 else math.nan
    return len(both), agreed, kappa, alpha([one, other])


def alpha(coders: Iterable[Codes]) -> float:
    """Krippendorff's alpha for labels with no order. A record counts if two coders or more have labelled it."""
    by_record: dict[int, Counter[int]] = defaultdict(Counter)
    for codes in coders:
        for slot, code in codes.items():
            by_record[slot][code] += 1

    def unlike(given: Counter[int]) -> float:
        """The pairs of these labels that differ, for each label that one can be paired with."""
        return (given.total() ** 2 - sum(count**2 for count in given.values())) / (given.total() - 1)

    paired = [given for given in by_record.values() if given.total() > 1]
    pooled = Counter(code for given in paired for code in given.elements())
    return 1 - sum(map(unlike, paired)) / unlike(pooled) if len(pooled) > 1 else math.nan


def with_people(table: RecordTable) -> str:
    """How a new batch of a named question does on the labels that people have given. Empty if there are none."""
    given = {
        slot: standing
        for slot, each in list(table.given.items())
        if type(table.results[slot]) is RecordsAnswered  # A classifier's answer is not the model's.
        and slot not in table.disputes
        and (standing := labels.standing(each))
    }
    if not (table.start.name and given):
        return ""
    agreed, first_used = len(given.keys() - table.corrections.keys()), Audits.of(table).first_used()
    text = (
        f"People have labelled {plural(len(given), 'record')} of these for {table.start.name!r}, "
        f"and the model agrees on {agreed:,} ({agreed / len(given):.0%})."
    )
    if seen := sum(standing[0]["time"] < first_used for standing in given.values()):
        return (
            f"{text} {seen:,} of them were seen while tuning, before this wording, so that may flatter it. "
            "For a fair figure, call .compare() with the earlier batch, or .audit()."
        )
    if any(each["how"] == "picked" or "pair" in each for standing in given.values() for each in standing):
        return f"{text} They are no random sample, so that is not its accuracy."
    return text
