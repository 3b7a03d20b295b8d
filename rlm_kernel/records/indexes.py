"""Writes a pandas index as JSON labels, builds it again from them, and finds a label's position."""

from __future__ import annotations

import operator
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import Any

from .. import values
from ..errors import ConfigError, require
from ..trace.events import IndexForm

UNKNOWN = "index not stored"  # The name of an index that stands in for one which the trace lacks.
POSITION = "position"  # The name of the index of our tables of records that have none of their own.


def require_known(index: Any) -> None:
    if index is not None and index.name == UNKNOWN:
        raise ConfigError(
            "This run's trace does not hold the index of these records, so their answers cannot be matched to your "
            "rows. The run's replay().batches have it. list(batch) gives the answers in the records' order, and "
            "correct() takes the labels of batch.table(), such as 'record 0'."
        )


def is_positions(index: Any) -> bool:
    return index is None or (
        isinstance(index, values.loaded("pandas", "RangeIndex"))
        and (index.start, index.step, index.name) == (0, 1, None)
    )


def form(index: Any) -> IndexForm | None:
    """The names and types of an index, or None where its labels are only the positions."""
    if is_positions(index):
        return None
    levels = index.levels if index.nlevels > 1 else [index]
    return IndexForm(names=values.jsonable(list(index.names), str), dtypes=list(map(_dtype, levels)))


def _dtype(level: Any) -> str:
    if level.inferred_type == "categorical" and level.categories.inferred_type == "interval":
        level = level.categories  # As `pandas.cut` gives. Categories would be built again as text.
    return "date" if level.inferred_type == "date" else str(level.dtype)


def labels(index: Any, slots: Sequence[int]) -> list[Any] | None:
    if is_positions(index):
        return None
    chosen = index.take(slots).tolist()
    return [label if type(label) in (int, str) else values.jsonable(label, str) for label in chosen]


def rebuild(stored: IndexForm, found: list[Any]) -> Any:
    pandas = require("pandas", "tables")
    several = len(stored["names"]) > 1
    levels = []
    for level, (name, dtype) in enumerate(zip(stored["names"], stored["dtypes"], strict=True)):
        column = [_hashable(label[level] if several and label else label) for label in found]
        if dtype == "date":  # Which pandas keeps as objects.
            with suppress(TypeError, ValueError):
                column, dtype = [day and date.fromisoformat(day) for day in column], "object"
        if dtype.startswith("interval"):
            with suppress(TypeError, ValueError):
                column = [text and _interval(text, pandas.IntervalDtype(dtype)) for text in column]
        built = pandas.Index(column, name=_hashable(name), dtype=object, tupleize_cols=False)
        with suppress(TypeError, ValueError), warnings.catch_warnings(action="ignore"):
            built = pandas.Index(column, name=built.name, dtype=dtype, tupleize_cols=False)
        levels.append(built)
    return pandas.MultiIndex.from_arrays(levels) if several else levels[0]


def _interval(text: str, dtype: Any) -> Any:
    pandas = require("pandas", "tables")
    return pandas.Interval(*pandas.Index(text[1:-1].split(", ")).astype(dtype.subtype), dtype.closed)


def _hashable(label: Any) -> Any:
    return tuple(map(_hashable, label)) if isinstance(label, list) else label


def require_positions(given: Any, count: int, name: str) -> None:
    """Raise unless a Series' labels are positions. Only then can it be matched with records that have no index."""
    if list(given) != list(range(count)):
        raise ConfigError(
            f"The {count:,} records have no index, and that of {name} is not 0 to {count - 1} in order, so it could "
            "go by its order or by its labels. If it has a value for each record, in their order, add "
            ".reset_index(drop=True). Or give llm_map a Series, so that the records have labels too."
        )


def position(index: Any, count: int, label: Any) -> int:
    """The one slot that a label means. With no index, it is a position."""
    if index is None:
        with suppress(TypeError):
            if not isinstance(label, bool) and 0 <= (slot := operator.index(label)) < count:
                return slot
        raise ConfigError(f"With no index to go by, {label!r} must be a position from 0 to {count - 1}.")
    slots: Sequence[int] = []
    with suppress(KeyError, TypeError, values.loaded("pandas.errors", "InvalidIndexError")):
        found = index.get_loc(label)  # A position, a slice or a mask.
        slots = sys.modules["numpy"].arange(count)[found].ravel()
    if len(slots) != 1:
        require_known(index)
        how = f"{len(slots):,} records have" if len(slots) else "No record has"
        advice = "Use a label of .table().index."
        if len(slots):
            advice = f"Give the position of one, such as {slots[0]} or {slots[1]}, with positions=True."
        raise ConfigError(f"{how} the label {label!r} in their index. {advice}")
    return int(slots[0])


def look_up(known: Any, index: Any, count: int, slots: Sequence[int], name: str) -> dict[int, Any]:
    """By slot, what a Series or mapping has for these records. It goes by their `index`, or with none by position."""
    is_series = values.is_pandas(known)
    if is_series and index is None and known.index.name != POSITION:
        require_positions(known.index, count, name)
    if is_series and known.index.equals(index):
        return dict(zip(slots, known.iloc[list(slots)], strict=True))
    if is_series and known.index.nlevels == 1:
        known = known[known.index.notna()]  # A spreadsheet may end in empty rows.
    wanted = slots if index is None else index.take(slots).tolist()
    if len(set(wanted)) < len(wanted) or (is_series and not known.index.is_unique):
        raise ConfigError(f"{name} goes by the records' index, and a label is repeated there or in its own.")
    known = dict(known.items()) if is_series else known
    return {slot: known[label] for slot, label in zip(slots, wanted, strict=True) if label in known}
