"""Brings people's labels from their files to a batch, and takes new ones back."""

from __future__ import annotations

import getpass
import time
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..answers import schemas
from ..answers.returns import ReturnType
from ..errors import ConfigError, ReturnTypeError
from ..settings import resolve
from ..support import masking
from ..support.text import digest, head, plural
from ..trace import events as ev
from ..trace import upgrade
from ..trace.spans import BatchSpan
from ..trace.trace import Trace
from . import keys, labels
from .label_files import LabelFolders
from .request import OF_A_JUDGE
from .table import RecordTable

_TICK = 1e-5  # Seconds.


def folders_of(trace: Trace) -> LabelFolders:
    """Where a trace's labels are kept. For one that was loaded, that follows from its place and today's settings."""
    if trace.label_folders is None:
        trace.label_folders = LabelFolders.of(resolve({"trace_dir": trace.path.parent} if trace.path else {}))
    folders: LabelFolders = trace.label_folders
    return folders


def takes_labels(batch: BatchSpan) -> bool:
    return bool(batch.table and batch.model) and batch.start.repeat != OF_A_JUDGE


def stored(batch: BatchSpan) -> list[list[ev.Label]]:
    """The labels in the files of a batch's question. Each list stays the same object until its file changes."""
    folders, question = folders_of(batch.trace), keys.question(batch.start)
    files = (folders.file(question), folders.file(question, of_judges=True))
    return [file.read() for file in files if file]


def lacking(batch: BatchSpan, known: Iterable[ev.Label], *, late: bool) -> list[ev.RecordsLabelled]:
    """An event with those of these labels that are of the batch's records, fit its type and are new to it, if any."""
    assert batch.table
    pairs = [pair for pair in _placed(batch.table, known) if not batch.table.has(*pair)]
    if not pairs:
        return []
    slots, found = map(list, zip(*pairs, strict=True))
    return [ev.RecordsLabelled(parent=batch.id, slots=slots, labels=found, late=late)]


def _placed(table: RecordTable, known: Iterable[ev.Label]) -> Iterator[tuple[int, ev.Label]]:
    """Each label that fits, with each slot of its record. A judge's is for one alone, as known answers go by row."""
    by_record: dict[str, dict[object, ev.Label]] = defaultdict(dict)
    for label in known:
        by_record[label["record"]][labels.identity(label)] = label
    if not by_record:
        return
    fit, before = _Fit(table), dict[str, int]()
    fitting: dict[str, list[ev.Label]] = {}
    for slots, found in table.keyed():
        for forms in (found, *upgrade.former_keys(table.start.index, table.records, slots)):
            for slot, key in [pair for pair in zip(slots, forms, strict=True) if pair[1] in by_record]:
                nth = before[key] = before.get(key, -1) + 1
                if key not in fitting:
                    fitting[key] = fit.those_that_do(labels.without_reruns(by_record[key].values()))
                yield from (
                    (slot, label)
                    for label in fitting[key]
                    if label.get("nth", nth) == nth and not table.is_outdated(slot, label)
                )


class _Fit:
    """Tells which labels a batch's type allows."""

    def __init__(self, table: RecordTable) -> None:
        self._schema = table.start.schema
        self._types: dict[str | None, ReturnType] = {}

    def those_that_do(self, of_one_record: list[ev.Label]) -> list[ev.Label]:
        """Those that fit, spelled as the type spells them.

        One that was taken back under the same wording does not return because its successor fits no more.
        """
        parts = (part for label in of_one_record for part in self._whole_or_by_field(label))
        fitted = [(label, self._fitted(label)) for label in parts]
        misfits = [label for label, fit in fitted if not fit]
        return [
            fit
            for label, fit in fitted
            if fit
            and not any(
                labels.replaces(each, label) and each.get("wording") == label.get("wording")
                for each in misfits
            )
        ]

    def _whole_or_by_field(self, label: ev.Label) -> list[ev.Label]:
        """A whole answer that fits no more, as when the type has gained a field, still holds for each of its own."""
        if "field" in label or not isinstance(label["value"], dict) or self._fitted(label):
            return [label]
        parts: list[Any] = [
            label | {"field": field, "value": value} for field, value in label["value"].items()
        ]
        return [label, *parts]

    def _fitted(self, label: ev.Label) -> ev.Label | None:
        field = label.get("field")
        if self._schema is None:
            return label if field is None and isinstance(label["value"], str) else None
        with suppress(KeyError, ReturnTypeError):
            if field not in self._types:
                schema = self._schema if field is None else schemas.fields(self._schema)[field]
                self._types[field] = ReturnType(schema, patterns=False)
            fitted = label.copy()
            fitted["value"] = self._types[field].answer(label["value"]).data
            return fitted
        return None


def notices(batch: BatchSpan, known: list[ev.Label]) -> Iterator[str]:
    """What the user must know of labels that a new batch goes without, or that may be out of date."""
    table, question = batch.table, keys.question(batch.start)
    assert table
    labelled = {label["record"] for label in known if "judge" not in label}
    applied = {label["record"] for given in table.given.values() for label in given if "judge" not in label}
    if left_out := labelled - applied:
        present = {key for _, found in table.keyed() for key in left_out.intersection(found)}
        if present:
            why = (
                "do not fit this type"
                if table.rows is None
                else "are of other candidates, or of a changed row"
            )
            yield f"People's labels for {plural(len(present), 'record')} of these {why}, and are left out."
        if edited := _edited_rows(table, known, left_out - present):
            yield (
                f"Since people labelled them, {plural(len(edited), 'record')} of these changed, such as "
                f"{table.label(edited[0])!r}. Those labels are left out: look at the rows, and correct() them again."
            )
        elif not present and not applied and batch.kind == "llm_map" and not table.start.sample:
            yield (
                f"People have labelled {plural(len(labelled), 'record')} for {question!r}, and none is among these. "
                "With a new or changed column, a row is another record: map the same columns as then."
            )
    standing = {slot: labels.standing(table.given[slot]) for slot in table.corrections}
    if count := sum(
        any(table.had_other_choices(each, field) for each in found for field in table.choices)
        for found in standing.values()
    ):
        yield (
            f"In {plural(count, 'record')} the model is overruled by a label that was chosen when the type had other "
            "choices. Look at the corrected rows, and correct() those that one of today's choices fits better."
        )
    yield from _elsewhere(batch)


def _edited_rows(table: RecordTable, known: list[ev.Label], gone: set[str]) -> list[int]:
    """The slots with no label whose place in the index had one, for a record that is now `gone`."""
    rows = {label["row"] for label in known if label["record"] in gone and "row" in label}
    if not (rows and table.start.index and any(table.start.index["names"])):  # Mere numbers may mean any row.
        return []
    return [
        slot for slot in table.in_order() if row_key(table.label(slot)) in rows and slot not in table.given
    ]


def _elsewhere(batch: BatchSpan) -> Iterator[str]:
    """For a question with no name and no labels: a notice of each other question that has labels for its records."""
    assert batch.table
    if batch.start.name or batch.kind == "llm" or any(map(labels.standing, batch.table.given.values())):
        return
    for file in folders_of(batch.trace).peoples_files():
        with suppress(ConfigError, OSError):  # A damaged file stops only its own question.
            found, rows = dict(_placed(batch.table, file.read())), batch.table.rows
            if rows is not None:  # That a record has no match says nothing of which table was meant.
                found = {
                    slot: each | {"value": rows[each["value"]]}
                    for slot, each in found.items()
                    if each["value"]
                }
            if found:
                latest = max(found.values(), key=lambda label: label["time"])
                yield (
                    f"People have labelled {plural(len(found), 'record')} of these for another question or wording, "
                    f"last on {latest['time'][:10]} with {head(repr(latest['value']), 40)}. Those labels are not "
                    f"applied. If it is the same question, {_how_to_name(batch, latest['question'])}."
                )


def _how_to_name(batch: BatchSpan, question: str) -> str:
    """In a run the model writes the call, so the user can only ask for it."""
    if batch.trace.run is None:
        return f"pass name={question!r}"
    follow_up = f"Call {batch.kind} again with name={question!r}, and answer again."
    return f"follow up with run.ask({follow_up!r})"


def row_key(label: Any, *, is_position: bool = False) -> str:
    """How a label remembers where its record stood. An index may hold names, so it is a hash."""
    return digest(label, is_position)[:8]


def write(batch: BatchSpan, given: Mapping[int, Mapping[str, Any]]) -> list[ev.RecordsLabelled]:
    """Store a new label for each of these slots, and give the event that brings them to the batch.

    Each has its `value` and `how`, and may have the other fields of a label. One that was picked overrules those
    that the batch shows.
    """
    table, question = batch.table, keys.question(batch.start)
    assert table
    name, new = coder(batch), []
    wording, first_of = keys.wording(table.start), dict[str, int]()
    # A new label comes after those that it follows, even if this clock is behind the one that they were given by.
    earlier = (labels.seconds(each) + _TICK for slot in given for each in table.given.get(slot, ()))
    now = labels.stamp(max([time.time(), *earlier]))
    for (slot, own), key in zip(given.items(), table.keys_of(list(given)), strict=True):
        label: Any = {
            "question": question,
            "record": key,
            "coder": name,
            **({} if "judge" in own else {"row": row_key(table.label(slot))}),
            **own,
            "wording": wording,
            "choices": {} if "offered" in own else table.choices_for(own["value"]),
            "time": now,
        }
        standing = labels.standing(table.given.get(slot, ()))
        seen = [each for each in standing if each["coder"] not in ("", name)]
        if seen and label["how"] == "picked":
            label["overrules"] = list(map(labels.signature, seen))
        if "judge" not in label and given[first := first_of.setdefault(key, slot)]["value"] != own["value"]:
            raise ConfigError(
                f"Nothing was stored: records {table.label(first)!r} and {table.label(slot)!r} are identical, "
                "so they share a label, and were given two. To tell them apart, map them with a column that differs."
            )
        new.append(masking.mask_json(label))
    file = folders_of(batch.trace).file(question, of_judges=any("judge" in label for label in new))
    if new and file and (problem := file.add(new)):
        warnings.warn(problem, stacklevel=1)
    return lacking(batch, new, late=True)


def coder(batch: BatchSpan) -> str:
    """The name of the person who is labelling."""
    try:
        return batch.trace.coder or resolve({}).coder or getpass.getuser()
    except (KeyError, OSError):  # As in a container whose user has no name.
        return "unknown"
