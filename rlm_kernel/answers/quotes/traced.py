"""The quotes that a trace holds: those of a record's answer, and those that a run passed on as plain text."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import TYPE_CHECKING

from ...records.chunks import UNSTORED
from ...records.table import RecordTable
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


def answer_with_quotes(run: RunSpan) -> Value | None:
    """The run's stored answer, with a quote added for each plain text in it that a sub-call had given as a quote.

    A `Quote` that code puts into a frame's column becomes a plain `str`, and this finds its place again.
    """
    answer, bindings = run.objects.stored, run.objects.bindings
    if answer is None or bindings is None or not any(_results_with_quotes(run)):
        return answer
    texts = dict.fromkeys(text for _, text in answers.texts_in(run.objects.value, str))
    already_quoted = {quote["text"] for quote in answer.get("quotes", ())}
    quotes_by_text: dict[str, list[StoredQuote]] = {text: [] for text in texts if text not in already_quoted}
    for quote in _quotes_of_sub_calls(run, quotes_by_text):
        quotes_by_text[quote["text"]].append(quote)
    context = ContextTexts(bindings.context)
    by_place = {}  # Several sub-calls may have quoted the same passage.
    for text, quotes in quotes_by_text.items():
        # Where several files have the same words, the answer may name the file that it means.
        from_named_files = [quote for quote in quotes if quote["source"] in texts]
        for quote in from_named_files or quotes:
            placed = answers.placed_in_context(restored(text, quote), context)
            by_place[text, placed["source"], placed["part"], placed["start"]] = placed
    answer = answer.copy()
    answers.add(answer, list(by_place.values()))
    return answer


def _results_with_quotes(run: RunSpan) -> Iterator[RecordTable | Value]:
    for batch in run.batch_spans():
        if batch.table and not batch.mends and schemas.has_quotes(batch.start.schema):
            yield batch.table
        for child in batch.children:
            if child.stored_value and "quotes" in child.stored_value:
                yield child.stored_value
            else:
                yield from _results_with_quotes(child)


def _quotes_of_sub_calls(run: RunSpan, wanted: Container[str]) -> Iterator[StoredQuote]:
    for each in _results_with_quotes(run):
        if isinstance(each, RecordTable):
            slots = (at for at in each.in_order() if any(text in wanted for text in strings(each.value(at))))
            quotes = [quote for slot in slots for quote in of_record(each, slot)]
        else:
            quotes = each["quotes"]
        yield from (quote for quote in quotes if quote["text"] in wanted)
