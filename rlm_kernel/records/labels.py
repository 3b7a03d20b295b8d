"""What the labels of one record come to: which stand, whether they are disputed, and the answer that they give."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import combinations
from typing import Any

from ..trace.events import Label

NO_VALUE: Any = object()


def stamp(seconds: float) -> str:
    """A time as labels have it, in a form that sorts as text."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")


def seconds(label: Label) -> float:
    return datetime.fromisoformat(label["time"]).timestamp()


def identity(label: Label) -> tuple[object, ...]:
    """What two copies of one label share."""
    return (
        label["record"],
        label["coder"],
        label["time"],
        label.get("field"),
        label.get("judge"),
        label.get("nth"),
    )


def signature(label: Label) -> str:
    """How a later label of the same record names this one."""
    return f"{label['coder']} {label['time']}"


def _prevails(later: Label, earlier: Label) -> bool:
    """A coder may change their mind, or overrule a label that they have seen. One with no coder gives way to any."""
    return earlier["coder"] in (later["coder"], "") or signature(earlier) in later.get("overrules", ())


def replaces(one: Label, other: Label) -> bool:
    """Whether `one` person's label leaves nothing of the `other`. One of a field leaves the rest of a whole answer."""
    if "judge" in one or "judge" in other or one["time"] <= other["time"]:
        return False
    return one.get("field") in (None, other.get("field")) and _prevails(one, other)


def standing(labels: Sequence[Label]) -> list[Label]:
    """People's labels that none has replaced, oldest first."""
    people = sorted((each for each in labels if "judge" not in each), key=lambda each: each["time"])
    return [label for label in people if not any(replaces(other, label) for other in people)]


def without_reruns(labels: Iterable[Label]) -> list[Label]:
    """Of one record's labels, all that matter. A function that judges is asked again whenever its cell runs.

    Its latest verdict counts, and its first says since when the record may have shaped a wording.
    """
    kept, reruns = [], defaultdict(list)
    for label in sorted(labels, key=lambda each: each["time"]):
        if label.get("began"):
            reruns[tuple(map(label.get, ("judge", "field", "seed", "pair", "wording", "nth")))].append(label)
        else:
            kept.append(label)
    for first, *later in reruns.values():
        kept += [first, *later[-1:]]
    return kept


def of_field(label: Label, field: str | None) -> Any:
    """What a label says of a field, or with None, of the whole answer. `NO_VALUE` if it says nothing."""
    if label.get("field") == field:
        return label["value"]
    if "field" not in label and isinstance(label["value"], dict):
        return label["value"].get(field, NO_VALUE)
    return NO_VALUE


def _is_same(one: Any, other: Any, *labels: Label) -> bool:
    """A verdict ticks the labels that apply, so the order of its list says nothing."""
    if isinstance(one, list) and isinstance(other, list) and any(each["how"] == "drawn" for each in labels):
        return all(each in other for each in one) and all(each in one for each in other)
    return bool(one == other)


def dispute(labels: Sequence[Label]) -> str | None:
    """Who disagrees among these `standing` labels, in words, or None."""
    for earlier, later in combinations(labels, 2):
        field = later.get("field") or earlier.get("field")
        one, other = of_field(earlier, field), of_field(later, field)
        if field is None and isinstance(one, dict) and isinstance(other, dict):
            # A field that was labelled since, as in the table, goes by that label.
            since = {each.get("field") for each in labels if each["time"] > earlier["time"]}
            one, other = ({key: each[key] for key in each if key not in since} for each in (one, other))
        if (
            NO_VALUE not in (one, other)
            and not _is_same(one, other, earlier, later)
            and not _prevails(later, earlier)
        ):
            return f"{earlier['coder']} gave {one!r} and {later['coder']} gave {other!r}."
    return None


def on_top(labels: Sequence[Label], answer: Any) -> Any:
    """The model's answer, which may be `NO_VALUE`, with these `standing` labels on top."""
    for label in labels:
        if "field" not in label:
            answer = answer if _is_same(answer, label["value"], label) else label["value"]
        elif isinstance(answer, dict) and not _is_same(
            answer.get(label["field"], NO_VALUE), label["value"], label
        ):
            answer = answer | {label["field"]: label["value"]}
    return answer
