"""Turns the events of trace formats 1 and 2 into today's, as they are read. No other module knows those formats.

Format 1 stored a batch's calls and none of its records, so the records are parsed out of the prompts, and their
answers out of the replies. A record that was never sent is in no prompt, and stays unknown. It stored no index either.

Format 2 sent fewer records with their index than today's does. They gain it here, so that they are known again.
Its corrections and verdicts were events of their own that went by slot, and become labels.

The events decide what is upgraded, and not the journal's header: a later release may have copied old batches into its
own journal, or added corrections to an old one. Nothing is written back.
"""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from ..answers import reasoning
from ..answers.quotes.records import strings
from ..answers.returns import ReturnType
from ..errors import ConfigError, ReturnTypeError, require
from ..records import indexes, keys, labels, lines, rows, unpacking
from ..records.chunks import Chunked
from ..records.table import RecordTable
from ..support.text import digest
from . import events as ev

_TEXT = {"type": "string"}
_ASKS_FOR_LABEL = "Answer with exactly one of: "
_ASKS_FOR_JSON = "Answer with JSON only, to this JSON Schema: "
_NEVER_ASKED_AGAIN = ("unreachable", "budget", "rate_limit", "interrupted")
_SERIES_VALUE = "(value)"  # In the place of a Series' name, which format 2 did not store.


class RecordsCorrected(ev.RecordsEvent):
    """`made` has the time of each correction, if the batch took them over from an earlier one."""

    values: list[Any]
    made: list[float] | None = None
    undoes: bool = False


class AuditEvent(ev.RecordsEvent):
    field: str | None
    judge: str
    seed: int


class AuditBegun(AuditEvent):
    """`anew` drops the judge's verdicts. The batch had `sampled` records."""

    anew: bool
    sampled: int
    inherited: int
    population: str


class RecordsChecked(AuditEvent):
    values: list[Any]


def decode(line: str | bytes) -> ev.Event:
    """The event on one line of a journal of any format."""
    fields = json.loads(line)
    old = {"order": fields.pop("order")} if "order" in fields else {}
    event = ev.from_fields(fields)
    vars(event).update(old)  # As in a pickle, it marks a `BatchStarted` of format 1 or 2.
    return event


def upgraded(events: list[ev.Event]) -> list[ev.Event]:
    """These events as they would be written today. Today's own come back as they are."""
    # Today's batches have a task. One that was saved without its data has no key, and nothing to parse.
    batches = {
        event.id: _Batch(event, position)
        for position, event in enumerate(events)
        if isinstance(event, ev.BatchStarted) and event.key and not event.task
    }
    events = _with_todays_fields(list(_with_index_in_records(events)))
    return _with_labels(_with_parsed_records(events, batches) if batches else events)


def _with_parsed_records(events: list[ev.Event], batches: dict[str, _Batch]) -> list[ev.Event]:
    _gather(events, batches)
    had_pandas = _shows_pandas(events)
    changes: dict[int, list[ev.Event]] = {}  # By position, the events that take the place of one.
    for batch in batches.values():
        if had_pandas and batch.start.kind not in ("llm", "rlm"):
            batch.start = replace(batch.start, index=ev.IndexForm(names=[indexes.UNKNOWN], dtypes=["object"]))
        # Masking a key may have broken a prompt's JSON. Such a batch keeps its calls, and has no records.
        with suppress(ValueError, LookupError, ConfigError):
            changes |= _upgrade_children(batch) if batch.start.model is None else _upgrade_calls(batch)
    return [new for position, event in enumerate(events) for new in changes.get(position, [event])]


def _shows_pandas(events: list[ev.Event]) -> bool:
    """Whether any context, code or variable names pandas. If none does, the records are taken to have had no index."""
    shown = (event for event in events if isinstance(event, ev.RunStarted | ev.CellStarted | ev.CellEnded))
    return any(re.search(r"pandas|\bpd\.|DataFrame|Series", ev.encode(event)) for event in shown)


def _with_index_in_records(events: list[ev.Event]) -> Iterator[ev.Event]:
    """Give the records of format 2 the index that they are sent with today."""
    starts: dict[str | None, ev.BatchStarted] = {}  # By the id of a batch, or of a retry of it.
    for event in events:
        match event:
            case ev.BatchStarted(kind="llm_map") if hasattr(event, "order"):
                if event.mends in starts or event.index:
                    starts[event.id] = starts.get(event.mends, event)
            case ev.RecordsAdded() if event.parent in starts:
                # Without pandas the trace still opens, and nothing could ask for these records again.
                with suppress(ConfigError, ImportError):
                    event = _with_records(event, _indexed(event, starts[event.parent]))
        yield event


def _with_records(added: ev.RecordsAdded, records: list[Any]) -> ev.RecordsAdded:
    """The event with records that have gained fields in front. A layout counts a record's texts, so it moves too."""
    layouts = deepcopy(added.layouts)
    for layout, old, new in zip(layouts or (), added.records, records, strict=False):
        if layout:
            for piece in layout["pieces"]:
                piece["text"] += len(list(strings(new))) - len(list(strings(old)))
    return replace(added, records=records, layouts=layouts)


def _indexed(added: ev.RecordsAdded, start: ev.BatchStarted) -> list[Any]:
    """Records of format 2, each after its index. A text goes without one, and a row had its named levels already."""
    assert start.index
    records, names = list(added.records), start.index["names"]
    if all(isinstance(record, str | None) for record in records):
        return records
    named = {str(name) for name in names if name is not None}
    as_rows = [record if isinstance(record, dict) else {_SERIES_VALUE: record} for record in records]
    if None not in names and any(named <= row.keys() for row in as_rows):
        return records
    # A column of this name decides what an unnamed level is called.
    columns = {"index": [row.get("index") for row in as_rows]} if "index" in as_rows[0] else None
    index = indexes.rebuild(start.index, added.labels or [])
    frame = rows.read(require("pandas", "tables").DataFrame(columns, index=index), "records", by_row=True)
    if not frame.index_fields:
        return records
    rendered = list(rows.Records(frame, at_once=True).rendered)
    indexed = ({name: row[name] for name in frame.index_fields} for row in rendered)
    return [label | row for label, row in zip(indexed, as_rows, strict=True)]


def former_keys(index: ev.IndexForm | None, records: Chunked, slots: Sequence[int]) -> list[list[str]]:
    """If these records may be a Series': the keys that they have where they are upgraded from format 2."""
    if not index:
        return []
    items, former = records.at(slots), []
    if not all(type(item) is dict and 1 < len(item) <= len(index["names"]) + 1 for item in items):
        return []
    for item in items:
        *label, (_, value) = item.items()
        former.append(dict(label) | (value if isinstance(value, dict) else {_SERIES_VALUE: value}))
    return [] if former == items else [keys.record_keys(former)]


def _with_labels(events: list[ev.Event]) -> list[ev.Event]:
    """Turn corrections and verdicts into labels. They have no coder, as none was stored."""
    if not any(isinstance(event, RecordsCorrected | AuditEvent) for event in events):
        return events
    tables: dict[str | None, RecordTable] = {}  # By the id of a batch, or of a retry of it.
    audits: dict[object, dict[str, Any]] = {}  # What the labels of each share.
    drawn: dict[object, list[tuple[int, Any]]] = {}  # The labels of each, with their slots.
    updated: list[ev.Event] = []
    for event in events:
        if isinstance(event, ev.BatchStarted):
            tables[event.id] = tables.get(event.mends) or RecordTable(event)
        elif isinstance(event, ev.RecordsAdded):
            tables[event.parent].apply(event)
        elif isinstance(event, RecordsCorrected):
            times = event.made or [event.time] * len(event.slots)
            event = _labelled(tables[event.parent], event, times, {"how": "picked"}, late=event.made is None)
        elif isinstance(event, AuditEvent):
            table = tables[event.parent]
            audit = (table, event.field, event.judge, event.seed)
            if isinstance(event, RecordsChecked):
                event = _labelled(table, event, [event.time] * len(event.slots), audits[audit], late=False)
                drawn[audit] += zip(event.slots, event.labels, strict=True)
            else:
                if audit not in audits or getattr(event, "anew", False):
                    audits[audit], drawn[audit] = _of_an_audit(table, event), []
                continue
        updated.append(event)
    for verdicts in drawn.values():
        rows = Counter(label["record"] for label in dict(verdicts).values())
        for _, label in verdicts:
            label |= {"size": rows.total(), "rows": rows[label["record"]]}
    return updated


def _of_an_audit(table: RecordTable, begun: AuditEvent) -> dict[str, Any]:
    shared = {
        "how": "drawn",
        "seed": begun.seed,
        "among": table.stored,
        "wording": keys.wording(table.start),
        "size": 0,
    }
    if begun.field is not None:
        shared["field"] = begun.field
    if begun.judge:
        # A model's name says who it is, so the same call goes on with its audit.
        is_named = re.fullmatch(r"the model \S+", begun.judge)
        shared |= {"judge": begun.judge, "began": "" if is_named else labels.stamp(begun.time)}
    return shared


def _labelled(
    table: RecordTable,
    event: RecordsCorrected | RecordsChecked,
    times: list[float],
    shared: dict[str, Any],
    *,
    late: bool,
) -> ev.RecordsLabelled:
    shared = shared | {
        "question": keys.question(table.start),
        "coder": "",
        "choices": keys.choices(table.start),
    }
    found: list[Any] = [
        shared | {"record": key, "value": value, "time": labels.stamp(time)}
        for key, value, time in zip(table.records.keys(event.slots), event.values, times, strict=True)
    ]
    return ev.RecordsLabelled(
        parent=event.parent, time=event.time, slots=event.slots, labels=found, late=late
    )


def _with_todays_fields(events: list[ev.Event]) -> list[ev.Event]:
    retried = {event.parent for event in events if isinstance(event, ev.CallRetried)}
    updated = []
    for event in events:
        if isinstance(event, ev.BatchStarted):
            event = replace(event)  # The copy has no `order`.
        elif isinstance(event, ev.CallEnded) and event.failure == "budget" and event.parent not in retried:
            event = replace(event, sent=False)  # Format 1 had no `sent`.
        updated.append(event)
    return updated


@dataclass(eq=False)
class _Span:
    """A span's first and last event, with their positions in the trace."""

    start: Any
    started_at: int
    end: Any = None
    ended_at: int | None = None


@dataclass(eq=False)
class _Batch(_Span):
    """A batch of format 1. `parts` are its calls or its children, and `code` is that of its cell."""

    parts: list[_Span] = field(default_factory=list)
    code: str = ""


def _gather(events: list[ev.Event], batches: dict[str, _Batch]) -> None:
    """Give each batch its end, its parts and its code."""
    spans: dict[str | None, _Span] = {batch.start.id: batch for batch in batches.values()}
    code: dict[str | None, str] = {}
    for position, event in enumerate(events):
        match event:
            case ev.CellStarted():
                code[event.id] = event.code
            case ev.BatchStarted() if event.id in batches:
                batches[event.id].code = code.get(event.parent, "")
            case ev.CallStarted() | ev.RunStarted() if event.parent in batches:
                spans[event.id] = _Span(event, position)
                batches[event.parent].parts.append(spans[event.id])
            case ev.CallEnded() | ev.RunEnded() | ev.BatchEnded() if event.parent in spans:
                spans[event.parent].end, spans[event.parent].ended_at = event, position


def _upgrade_children(batch: _Batch) -> dict[int, list[ev.Event]]:
    queries = {child.start.index: child.start.query for child in batch.parts}
    changes = _open_and_close(batch, replace(batch.start, task="children"), queries)
    for child in batch.parts:
        if child.ended_at is None:
            continue
        end = child.end
        where = {"parent": batch.start.id, "time": end.time, "slots": [child.start.index], "call": end.parent}
        if end.status == "returned":
            changes[child.ended_at] = [end, ev.RecordsAnswered(values=[None], **where)]
        else:
            changes[child.ended_at] = [
                end,
                ev.RecordsFailed(kind=end.status, message=end.error or "", **where),
            ]
    return changes


def _open_and_close(
    batch: _Batch, start: ev.BatchStarted, records: dict[int, Any]
) -> dict[int, list[ev.Event]]:
    """Add the known records after the batch's start, and fail the others before its end."""
    slots = sorted(records)
    added = ev.RecordsAdded(
        parent=start.id, time=start.time, slots=slots, records=[records[at] for at in slots]
    )
    if start.index:  # Labels that no row of the user's has, so that nothing is joined to the wrong one.
        added = replace(added, labels=[f"record {slot}" for slot in slots])
    changes: dict[int, list[ev.Event]] = {batch.started_at: [start, added]}
    unsent = [slot for slot in range(start.total) if slot not in records]
    if unsent and batch.ended_at is not None and not batch.end.refused:
        stopped = ev.RecordsFailed(
            parent=start.id,
            time=batch.end.time,
            slots=unsent,
            kind="interrupted",
            message="The batch was stopped.",
        )
        changes[batch.ended_at] = [stopped, batch.end]
    return changes


def _upgrade_calls(batch: _Batch) -> dict[int, list[ev.Event]]:
    old, parsed = batch.start, _parse(batch)
    question, records = parsed.question, parsed.records
    task = keys.task_key(old.system, question.instruction, question.schema)
    start = replace(
        old,
        task=task,
        key=keys.batch_key(
            task, old.kind, old.total, [records.get(slot) for slot in range(min(old.total, 20))]
        ),
        instruction=question.instruction,
        schema=question.schema,
        options=batch.parts[0].start.options if batch.parts else "",
    )
    changes = _open_and_close(batch, start, records)
    for call in batch.parts:
        changes[call.started_at] = [replace(call.start, key="")]  # Today only a turn has a key.
        if call.ended_at is not None:
            changes[call.ended_at] = [call.end, *parsed.results(call)]
    return changes


class _Question(NamedTuple):
    """What a batch asked about each record.

    The prompt for a single record ends in `suffix`. With `is_json`, it holds the record as JSON and not as a text.
    """

    instruction: str = ""
    schema: dict[str, Any] | None = None
    suffix: str = ""
    is_json: bool = False


def _parse(batch: _Batch) -> _Parsed:
    """Prompts can often be read in several ways. The right one gives the batch's old key, which hashed its records.

    No way does if records are missing, or the key hashed an argument that was not stored. Then the likeliest is taken.
    """
    likeliest = None
    for question in _questions(batch):
        parsed = _Parsed(batch, question)
        if parsed.gives_old_key():
            return parsed
        likeliest = likeliest or parsed
    return likeliest or _Parsed(batch, _Question())


def _questions(batch: _Batch) -> Iterator[_Question]:
    """Every question that could have given the batch's prompts, the likeliest first."""
    singles: dict[int, str] = {}  # A second call for one slot only asks the model to mend its reply.
    packs = []
    for call in batch.parts:
        if call.start.index is None:
            packs.append(call.start)
        else:
            singles.setdefault(call.start.index, call.start.prompt)
    types = _types(list(singles.values()))
    if batch.start.kind != "llm_map":
        yield from (_Question("", schema, suffix) for schema, suffix in types)
    elif packs:
        instruction, stated, records = _split_pack(packs[0])
        # A pack asked for text in the same words with `returns=str` as with no `returns`.
        is_typed = types[0][0] is not None if singles else re.search(r"returns=str\s*[,)]", batch.code)
        is_json = not all(isinstance(record, str) for record in records)
        question = _Question(instruction, None, "", is_json)
        if stated != _TEXT or is_typed:
            question = _Question(instruction, stated, types[0][1], is_json)
        yield from (question, question._replace(is_json=not is_json))
    else:
        first, *others = singles.values() or [""]
        for schema, suffix in types:
            # The instruction ends at a blank line, and may hold blank lines itself.
            for gap in re.finditer(r"(?=\n\n)", first.removesuffix(suffix)):
                instruction = first[: gap.start()]
                if all(prompt.startswith(f"{instruction}\n\n") for prompt in others):
                    yield from (_Question(instruction, schema, suffix, is_json) for is_json in (True, False))


def _types(prompts: list[str]) -> list[tuple[dict[str, Any] | None, str]]:
    """The schemas that prompts for single records may have asked for, each with the suffix that asked."""
    types: list[tuple[dict[str, Any] | None, str]] = []
    _, gap, last = prompts[0].rpartition("\n\n") if prompts else ("", "", "")
    if gap and all(prompt.endswith(gap + last) for prompt in prompts):
        if last.startswith(_ASKS_FOR_LABEL):
            types.append(({"enum": last.removeprefix(_ASKS_FOR_LABEL).split(", ")} | _TEXT, gap + last))
        elif last.startswith(_ASKS_FOR_JSON):
            with suppress(ValueError):
                types.append((json.loads(last.removeprefix(_ASKS_FOR_JSON)), gap + last))
    return [*types, (None, "")]  # The code may have written those words itself.


def _split_pack(call: ev.CallStarted) -> tuple[str, dict[str, Any], list[Any]]:
    """A pack's instruction, schema and records. Each record was on one line, after its id."""
    instruction, _, _, fits, _, *packed = call.prompt.rsplit("\n", call.records + 4)
    schema = json.loads(fits.removeprefix("VALUE fits: "))
    return instruction, schema, [json.loads(line.partition(" ")[2]) for line in packed]


@lru_cache(maxsize=32)
def _return_type(schema: str) -> ReturnType:
    """Building one takes most of an upgrade's time, and the runs of one folder share few."""
    return ReturnType(json.loads(schema), patterns=False)


class _Parsed:
    """A batch's records and answers by slot, if it asked this `question`.

    Packs did not store their slots. They were cut from the records in order, and what one left unanswered was asked
    again in packs of at most half its size.
    """

    def __init__(self, batch: _Batch, question: _Question) -> None:
        self._batch, self.question = batch, question
        self._type = None if question.schema is None else _return_type(json.dumps(question.schema))
        self.records: dict[int, Any] = {}
        self._answers: dict[int, Any] = {}
        self._slots: dict[_Span, list[int]] = {}
        self._last_call: dict[int, _Span] = {}
        self._slots_by_line: dict[str, list[int]] = defaultdict(list)
        asked_alone: dict[int, list[int]] = {}
        for call in batch.parts:
            index = call.start.index
            slots = asked_alone.get(index) or self._place(call)
            if index is not None:
                asked_alone[index] = slots
            self._slots[call] = slots
            answers = self._read_reply(call)
            for nth, slot in enumerate(slots):
                self._last_call[slot] = call
                self._answers.pop(slot, None)
                if nth in answers:
                    self._answers[slot] = answers[nth]

    def _place(self, call: _Span) -> list[int]:
        """The slots of a call's records, which are stored if they are new."""
        index, total = call.start.index, self._batch.start.total
        if index is None:
            records = _split_pack(call.start)[2]
        else:
            text = call.start.prompt.removesuffix(self.question.suffix)
            if self._batch.start.kind != "llm_map":
                self.records[index] = text
                return [index]
            text = text.removeprefix(f"{self.question.instruction}\n\n")
            if index in self.records and text in (self.records[index], lines.line(self.records[index])):
                return [index]
            records = [_as_record(text, self.question.is_json)]
        new = list(range(len(self.records), len(self.records) + len(records)))
        earlier = [] if index in new else self._asked_before(call, records)
        # A short last pack may repeat earlier records too, but those have their answers.
        is_last_pack = new[-1] == total - 1 and all(slot in self._answers for slot in earlier)
        if earlier and not is_last_pack:
            return earlier
        if new[-1] >= total:
            raise ValueError("The packs hold more records than their batch.")
        for slot, record in zip(new, records, strict=True):
            self.records[slot] = record
            self._slots_by_line[lines.line(record)].append(slot)
        return new

    def _asked_before(self, call: _Span, records: list[Any]) -> list[int]:
        """The slots of these records in an earlier pack that this call may be asking again. Empty if there is none."""
        texts = list(map(lines.line, records))
        candidates = sorted(self._slots_by_line.get(texts[0], []), key=lambda slot: slot in self._answers)
        for pack in dict.fromkeys(self._last_call[slot] for slot in candidates):
            if pack.ended_at is None or pack.ended_at > call.started_at:
                continue
            if pack.end.failure in _NEVER_ASKED_AGAIN or len(records) > (pack.start.records + 1) // 2:
                continue
            left = defaultdict(list)
            for slot in sorted(self._slots[pack], key=lambda slot: slot in self._answers):
                if self._last_call[slot] is pack:
                    left[lines.line(self.records[slot])].append(slot)
            with suppress(IndexError):
                return [left[line].pop(0) for line in texts]
        return []

    def _read_reply(self, call: _Span) -> dict[int, Any]:
        """The answers in a reply as JSON data, by their position in the call."""
        if call.end is None or call.end.failure:
            return {}
        text = reasoning.split(call.end.reply or "")[1]
        if call.start.index is not None:
            with suppress(ReturnTypeError):
                return {0: self._type.read(text).data if self._type else text}
            return {}
        written, answers = unpacking.in_json(text, call.end.finish == "stop"), {}
        for nth in range(call.start.records):
            if answer := unpacking.sole_answer(written.get(str(lines.record_id(nth)), []), self._type):
                answers[nth] = answer.data
        return answers

    def gives_old_key(self) -> bool:
        start = self._batch.start
        records = [self.records.get(slot) for slot in range(start.total)]
        hashed = sorted(map(digest, records)) if start.kind == "llm_map" else records[:20]
        limits = map(int, re.findall(r"max_tokens=(\d+)", self._batch.code))
        for model, max_tokens in product((None, start.model["name"]), (None, *limits)):
            arguments = digest(start.system, model, max_tokens)
            if digest(arguments, start.kind, self.question.instruction, start.total, hashed) == start.key:
                return True
        return False

    def results(self, call: _Span) -> Iterator[ev.Event]:
        """What came of the records for which this call was the last."""
        end = call.end
        where = {"parent": self._batch.start.id, "time": end.time, "call": end.parent}
        slots = [slot for slot in self._slots[call] if self._last_call[slot] is call]
        if answered := [slot for slot in slots if slot in self._answers]:
            values = [self._answers[slot] for slot in answered]
            yield ev.RecordsAnswered(
                slots=answered, values=values, reused=call.start.source != "live", **where
            )
        if failed := [slot for slot in slots if slot not in self._answers]:
            message = end.error or "The reply has no result that fits."
            yield ev.RecordsFailed(slots=failed, kind=end.failure or "invalid", message=message, **where)


def _as_record(text: str, is_json: bool) -> Any:
    """The record that a prompt for one holds. A record that is a text was sent with no quotes."""
    with suppress(ValueError):
        record = json.loads(text)
        if is_json and not isinstance(record, str) and lines.line(record) == text:
            return record
    return text
