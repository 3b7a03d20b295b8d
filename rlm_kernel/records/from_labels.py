"""Makes a `Batch` of labels that no call of ours gave, with a trace of its own to keep people's labels in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

from .. import values
from ..answers.failure import refuse_failures
from ..answers.returns import ReturnType
from ..audit.methods import GIVEN
from ..errors import ConfigError, ReturnTypeError
from ..run.tree import masked, new_run_id
from ..settings import resolve
from ..support.text import digest, plural
from ..trace import events as ev
from ..trace.trace import Trace
from ..views.terminal import log
from . import batches, indexes, keys, people, rows
from .batch import Batch
from .chunks import pieces
from .ledger import Ledger
from .request import BatchRequest
from .store import ANY_SERVER, Asked, Store

_SOURCE = ev.StoredModel(name=GIVEN, caveat="", window=None, max_output=None)
_MISSING = "No label was given for it. Give one with .correct(), or leave the record out."


def batch(records: Any, given: Any, returns: Any, name: str | None) -> Batch:
    BatchRequest("llm_map", [], name=name)  # Checks the name.
    if (return_type := ReturnType.of(returns)) is None:
        raise ConfigError("from_labels needs the type of the labels, such as returns=Literal['a', 'b'].")
    return_type.require_json("A label")
    read = rows.read(records, "records", by_row=True)
    texts = rows.Records(read, at_once=True, quoted=return_type.has_quotes)
    ledger = Ledger("llm_map", texts, read.index, return_type, ask=_cannot_retry)
    data = _fitted(ledger, _by_slot(given, read))
    items = texts.at()
    store, job = Store.of(resolve({}).trace_dir), new_run_id()
    own_keys = keys.all_numbered(items.keys(range(len(items))))
    content = _name_of_set(store, job, name, {own_keys[at]: label for at, label in data.items()})
    instruction = f"Give this record its {f'{name!r} ' if name else ''}label. (Set {content})"
    start = ev.BatchStarted(
        parent=None,
        id=job,
        kind="llm_map",
        total=read.count,
        model=_SOURCE,
        task=keys.task_key(None, instruction, return_type.shown),
        instruction=instruction,
        schema=return_type.marked,
        index=indexes.form(read.index),
        name=name,
    )
    wording = keys.wording(start)
    if (since := store.first_noted(wording)) is None:
        store.note(start.id, wording)
    events: list[ev.Event] = [replace(start, since=since)]
    if images := texts.attachments.among(items):
        events.append(ev.ImagesAdded(parent=start.id, ids=images))
    for slots in pieces(range(read.count)):
        labels = indexes.labels(read.index, slots)
        events.append(ev.RecordsAdded(parent=start.id, slots=slots, records=items.at(slots), labels=labels))
    events.append(ev.RecordsAnswered(parent=start.id, slots=list(data), values=[*data.values()], call=None))
    if missing := [slot for slot in range(read.count) if slot not in data]:
        events.append(ev.RecordsFailed(parent=start.id, slots=missing, kind="unlabelled", message=_MISSING))
    events.append(ev.BatchEnded(parent=start.id, answered=len(data)))
    span = Trace(masked(event)[0] for event in events).spans[start.id]
    known = [label for file in people.stored(span) for label in file]
    for event in people.lacking(span, known, late=False):
        span.trace.apply(event)
    for notice in people.notices(span, known):
        log.write(notice)
    span.table.ledger = batches.linked(ledger)
    return batches.of_span(span)


def _name_of_set(store: Store, job: str, name: str | None, labels: dict[str, Any]) -> str:
    """Other labels are another wording, which verdicts may have shaped. With no name they are another question.

    Under a name, labels are still the same set if only records have come or gone.
    """
    own = digest(sorted(f"{key} {each!r}" for key, each in labels.items()))[:12]
    sets = f"sets of {digest(name)} "
    if name is None or own in (earlier := store.noted_after(sets)):
        return own
    for each in sorted(earlier):
        hits = store.find(Asked(sets + each, ANY_SERVER), list(labels))
        if hits.keys and hits.values == [labels[key] for key in hits.keys]:
            own, labels = each, {key: labels[key] for key in labels.keys() - set(hits.keys)}
            break
    store.add(job, Asked(sets + own, ANY_SERVER), list(labels), list(labels.values()))
    store.note(job, sets + own)
    return own


def _by_slot(given: Any, records: rows.Rows) -> list[Any]:
    """A Series or mapping goes by the records' index, and anything else by position."""
    refuse_failures(given)
    if isinstance(given, Mapping) or values.is_pandas(given, "Series"):
        found = indexes.look_up(given, records.index, records.count, range(records.count), "values")
        if records.count and len(given) and not found:
            raise ConfigError("values has no label of the records' index. Pass a list to go by position.")
        return [found.get(slot, float("nan")) for slot in range(records.count)]
    listed = rows.read(given, "values").items()
    if len(listed) != records.count:
        raise ConfigError(f"There are {plural(len(listed), 'value')} for {plural(records.count, 'record')}.")
    return listed


def _fitted(ledger: Ledger, given: list[Any]) -> dict[int, Any]:
    """The labels as JSON, by slot. A blank is left out, unless the type takes it as it is."""
    data = {}
    for slot, value in enumerate(given):
        try:
            data[slot] = ledger.fitted(slot, value, spelled=True).data
        except ReturnTypeError as mismatch:
            if not values.is_blank(value):
                label = slot if ledger.index is None else ledger.index[slot]
                raise ConfigError(
                    f"The label {values.preview(value, 60)} of record {values.native(label)!r} does not fit: {mismatch}."
                ) from None
    return data


def _cannot_retry(*_: object, **__: object) -> NoReturn:
    raise ConfigError("These labels were given, so there is no model to ask. Fill the gaps with .correct().")
