"""Tells people's new labels from old ones that a cell gives again, when those may no longer be what they mean."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ..support.text import plural
from ..trace.events import Label
from ..trace.spans import BatchSpan
from . import people
from .table import RecordTable

_MOVED = "its key meant another record when you first made it, and that record keeps your label"
_OVERRULED = "you had made it before, and it has been overruled or disputed since"


def new_corrections(
    batch: BatchSpan, data: dict[int, Any], *, positions: bool, insist: bool
) -> tuple[dict[int, dict[str, Any]], list[str]]:
    """The labels to store for a call of `correct`, and notices of the corrections that are left out."""
    table, coder, call = batch.table, people.coder(batch), "insist" if insist else "correct"
    assert table
    given: dict[int, dict[str, Any]] = {}
    for slot, value in data.items():
        row = people.row_key(slot if positions else table.label(slot), is_position=positions)
        given[slot] = {"value": value, "how": "picked", "row": row, "call": call}
    moved, overruled, new = _moved(table, coder, given), [], {}
    for slot, label in given.items():
        same = [each for each in table.given.get(slot, ()) if _is_same(table, slot, each, label, coder)]
        if same and slot not in table.disputes and table.value(slot) == label["value"]:
            moved.discard(slot)
            if all(each.get("row") != label["row"] and each["how"] == "picked" for each in same):
                new[slot] = label  # So that the next rerun knows this key.
        elif same and _has_given_way(table, slot, max(each["time"] for each in same), coder):
            overruled.append(slot)
        elif slot not in moved:
            new[slot] = label
    way = "choose the label in the table" if insist else "pass insist=True, or choose the label in the table"
    notices = []
    for slots, why in ((sorted(moved), _MOVED), (overruled, _OVERRULED)):
        if slots:
            count, key = plural(len(slots), "correction"), slots[0] if positions else table.label(slots[0])
            notices.append(
                f"Left out {count}, such as that of {key!r}: {why}. If you do mean it today, {way}."
            )
    return new, notices


def _is_same(table: RecordTable, slot: int, old: Label, new: dict[str, Any], coder: str) -> bool:
    """Whether a correction only repeats a label. To repeat one's own verdict does settle a dispute."""
    return (
        old["coder"] == coder
        and not old.keys() & {"judge", "field"}
        and old.get("call", "correct") == new["call"]
        and (old["value"], old.get("choices")) == (new["value"], table.choices_for(new["value"]))
        and (old["how"] == "picked" or slot not in table.disputes)
    )


def _has_given_way(table: RecordTable, slot: int, time: str, coder: str) -> bool:
    """The coder's later calls of `correct` do not count, as those run again too."""
    later = (each for each in table.given[slot] if each["time"] > time and "judge" not in each)
    return slot in table.disputes or any(each["coder"] != coder or "call" not in each for each in later)


def _by_row(table: RecordTable, wanted: Callable[[Label], bool]) -> dict[str, dict[int, list[Any]]]:
    """For each key by which such labels were given: the slots of their records today, with their values."""
    found: dict[str, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for slot, labels in table.given.items():
        for label in labels:
            if "row" in label and wanted(label):
                found[label["row"]][slot].append(label["value"])
    return found


def _moved(table: RecordTable, coder: str, given: dict[int, dict[str, Any]]) -> set[int]:
    """The slots whose keys meant others of these records, if the call repeats what one of those was given.

    That is what a cell does when it runs again after a sort or a new row.
    """
    calls = {label["call"] for label in given.values()}
    earlier = _by_row(table, lambda label: label["coder"] == coder and label.get("call") in calls)
    elsewhere = {
        slot: then for slot, new in given.items() if (then := earlier[new["row"]]) and slot not in then
    }
    is_old_cell = any(
        given[slot]["value"] in each for slot, then in elsewhere.items() for each in then.values()
    )
    return set(elsewhere) if is_old_cell else set()


def is_of_an_earlier_order(table: RecordTable, coder: str, sheet: dict[int, Any]) -> bool:
    """Whether a coder's labels, by slot, repeat their verdicts under keys that have come to mean other records."""
    earlier = _by_row(table, lambda label: label["coder"] == coder and label["how"] == "drawn")
    slot_of = {people.row_key(table.label(slot)): slot for slot in sheet} if earlier else {}
    moved = by_key = by_record = 0
    for row, then in earlier.items():
        if (now := slot_of.get(row)) is not None and now not in then:
            moved += 1
            by_key += any(sheet[now] in values for values in then.values())
            by_record += any(slot in sheet and sheet[slot] in values for slot, values in then.items())
    return by_key > max(by_record, 0.8 * moved, 2)
