"""Draws one record in full, and the call that answered it with the record's own lines marked."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from ...answers.quotes import traced
from ...answers.quotes.answers import MOST_SHOWN
from ...answers.quotes.records import file_names
from ...records import readable
from ...records.lines import line
from ...records.table import RecordTable
from ...trace import events as ev
from ...trace.spans import BatchSpan, Call
from .. import quotes, thumbnails
from . import call_grid
from .markup import Html, TextRange, join, tag
from .table import entry


def draw(batch: BatchSpan, slot: int) -> Html:
    assert batch.table
    if batch.table.status(slot) == "not_sampled":
        return tag("div.call", tag("p.faint", "This record was not sampled, so the trace does not hold it."))
    return join([tag("div.call", tag("dl", _facts(batch.table, slot))), _call(batch, batch.table, slot)])


def in_full(data: object) -> str:
    if isinstance(data, dict) and data:
        return "\n".join(f"{key}: {readable.text(item, inner=True)}" for key, item in data.items())
    return readable.text(data)


def _facts(table: RecordTable, slot: int) -> Html:
    result, corrected = table.results[slot], slot in table.corrections or slot in table.disputes
    names = file_names(table.layouts.get(slot))
    facts: dict[str, object] = {"File": names} if names else {}
    facts["Record"] = table.subject(slot)
    if table.rows is not None:
        facts["Candidates"] = "\n".join(readable.candidates(table, slot))
    if slot in table.disputes:
        facts["Disputed"] = table.disputes[slot].message
    elif corrected:
        facts["Corrected"] = readable.answer(table, slot)
    if isinstance(result, ev.RecordsPredicted):
        facts["Predicted by a classifier"] = table.answers[slot]
    elif isinstance(result, ev.RecordsAnswered):
        facts["Model said" if corrected else "Answer"] = readable.shown(table, slot, table.answers[slot])
    elif result:
        facts["Failure"] = f"{result.kind}: {result.message}"
    drawn = list(map(quotes.draw, traced.of_record(table, slot)[:MOST_SHOWN]))
    quoted = [tag("dt", "Quoted"), tag("dd", tag("div.quotes", drawn))] if drawn else None
    return join([(entry(name, in_full(data), data) for name, data in facts.items()), quoted])


def _call(batch: BatchSpan, table: RecordTable, slot: int) -> Html | None:
    result = table.results[slot]
    call = batch.trace.spans.get(result.call) if result else None
    record = table.records[slot]
    if result is None or not isinstance(call, Call) or not call.prompt:
        # A call shows its own images, and an answer that was reused has none.
        pictures = thumbnails.in_text(batch.trace.images, readable.text(record), thumbnails.LARGE)
        said = call_grid.no_prompt(call) if isinstance(call, Call) else None
        return join([pictures, tag("div.call", said) if said else None])
    if call.records == 1:
        own = record if isinstance(record, str) else line(record)
        marks = {"Prompt": lambda text: [(at, at + len(own))] if (at := text.rfind(own)) >= 0 else []}
        return call_grid.Grid([batch]).describe(call, marks)
    ids = _ids(call.prompt, table, slot, result.slots)
    lines = {"Prompt": lambda text: _lines(text, ids), "Reply": lambda text: _results(text, ids)}
    return call_grid.Grid([batch]).describe(call, lines)


def _ids(prompt: str, table: RecordTable, slot: int, settled: Sequence[int]) -> list[str]:
    """The record's id in its pack. Identical records go by their order, or else all their ids are given."""
    own = line(table.records[slot])
    lines = (each.partition(" ") for each in prompt.split("\n"))
    ids = [id for id, _, rest in lines if rest == own and id.isdigit()]
    same = sorted(each for each in settled if line(table.records[each]) == own)
    return [ids[same.index(slot)]] if len(ids) == len(same) else ids


def _lines(text: str, ids: list[str]) -> list[TextRange]:
    pattern = rf"(?m)^[^\w\n]*(?:{'|'.join(ids)})\b.*"
    return [found.span() for found in re.finditer(pattern, text)] if ids else []


def _results(reply: str, ids: list[str]) -> list[TextRange]:
    """The results with these ids, in a reply of JSON or of lines."""
    if not ids:
        return []
    stretches = []
    for found in re.finditer(rf'\{{\s*"id"\s*:\s*"?(?:{"|".join(ids)})\b', reply):
        end = found.end()
        with suppress(ValueError, RecursionError):
            end = json.JSONDecoder().raw_decode(reply, found.start())[1]
        stretches.append((found.start(), end))
    return stretches or _lines(reply, ids)
