"""The quotes that a trace holds: those of a record's answer, and those that a run passed on as plain text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...records.table import UNSTORED, RecordTable
from ...trace.events import StoredQuote, Value
from .. import schemas
from ..fitting import Distance, Fitter
from . import answers
from .contexts import ContextTexts
from .quote import Quote, restored, stored
from .records import RecordTexts, strings

if TYPE_CHECKING:
    from ...trace.run_span import RunSpan


def of_record(table: RecordTable, slot: int) -> list[StoredQuote]:
    start, record, data = table.start, table.records[slot], table.value(slot)
    if data is None or record is UNSTORED or not start.schema or not schemas.has_quotes(start.schema):
        return []
    texts = RecordTexts(start.kind, record, table.layouts.get(slot), start.system)
    fitted = Fitter(start.schema, locate=texts.locate).fit(data, start.schema)
    if fitted.distance is Distance.MISLEADING:
        return []
    return [stored(quote) | {"path": path} for path, quote in answers.texts_in(fitted.value, Quote)]


def completed(run: RunSpan) -> Value | None:
    """The stored answer, with the quotes of sub-calls whose text it holds. A frame's columns keep only that."""
    kept, objects = run.objects.stored, run.objects
    if kept is None or objects.bindings is None or not any(_results_with_quotes(run)):
        return kept
    texts = dict.fromkeys(text for _, text in answers.texts_in(objects.value, str))
    known = {quote["text"] for quote in kept.get("quotes", ())}
    made: dict[str, list[StoredQuote]] = {text: [] for text in texts if text not in known}
    for quote in _quotes_of_sub_calls(run, made):
        made[quote["text"]].append(quote)
    context, found = ContextTexts(objects.bindings.context), {}
    for text, quotes in made.items():
        # Where several files have the same words, the answer may say which of them it means.
        for quote in [each for each in quotes if each["source"] in texts] or quotes:
            placed = answers.placed_in_context(restored(text, quote), context)
            found[text, placed["source"], placed["part"], placed["start"]] = placed
    kept = kept.copy()
    answers.add(kept, list(found.values()))
    return kept


def _results_with_quotes(run: RunSpan) -> Iterator[RecordTable | Value]:
    for batch in run.batch_spans():
        if batch.table and not batch.mends and schemas.has_quotes(batch.start.schema):
            yield batch.table
        for child in batch.children:
            if child.stored_value and "quotes" in child.stored_value:
                yield child.stored_value
            else:
                yield from _results_with_quotes(child)


def _quotes_of_sub_calls(run: RunSpan, wanted: dict[str, list[StoredQuote]]) -> Iterator[StoredQuote]:
    for each in _results_with_quotes(run):
        if isinstance(each, RecordTable):
            slots = (at for at in each.in_order() if any(text in wanted for text in strings(each.value(at))))
            quotes = [quote for slot in slots for quote in of_record(each, slot)]
        else:
            quotes = each["quotes"]
        yield from (quote for quote in quotes if quote["text"] in wanted)
