"""Answers what the widget's scripts ask for: a call, a child, a page of a table, or a correction."""

from __future__ import annotations

from functools import partial
from typing import Any

from ...audit.audit import Findings
from ...audit.basis import Basis
from ...audit.labelling import labelling_of
from ...errors import ConfigError, ReturnTypeError
from ...records import amend
from ...trace.run_span import RunSpan
from ...trace.spans import BatchSpan
from ...trace.trace import Trace
from .. import thumbnails
from ..audit import report
from ..html import call_grid, record_detail, records, table
from ..html.answer import Recomputed
from ..html.markup import Html, join, tag
from ..html.renderer import RunRenderer
from ..inspect import rows
from ..tables import answers
from ..tables.records import RecordSheet, of_batch
from ..tables.sheet import Query, Sheet


def answer(trace: Trace, again: Recomputed | None, message: dict[str, Any]) -> object:
    """Answer one request of the page. Raises `LookupError` for what is not in the trace."""
    what, id = message["ask"], message["id"]
    if id.startswith(rows.PREFIX):
        from ..inspect import pages

        return pages.answer(trace, message)
    if what == "rows":
        return _rows(trace, again, id, Query(**message["query"]))
    if what == "image":
        return thumbnails.in_full(trace.images, id)
    span = trace.spans[id]
    if what == "correct":
        return _correct(span, message["row"], message["column"], message["choice"])
    if what == "findings":
        return _findings(span)
    with trace.lock:
        if what == "messages":
            return RunRenderer(trace, live=True).messages(span)
        if what == "child":
            return RunRenderer(trace, live=True).child(span)
        if what == "records":
            return records.live(span)
        grid = call_grid.Grid([span])
        if not message.get("alone"):
            grid = {each.id: each for each in call_grid.Grid.of(_batches_beside(span))}[id]
        if what == "find":
            return grid.find(message["text"])
        calls, at = grid.calls, message["position"]
        return grid.describe(calls[at], {}) if at < len(calls) else None


def _findings(run: RunSpan) -> Html:
    found = (
        Findings(batch, each.audit, labelling_of(batch.table, each.audit.field))
        for batch, each in Basis.of(run).audits()
        if batch.table
    )
    try:
        return join(map(report.draw, found))
    except ConfigError as lacking:  # Counts need NumPy and pandas.
        return tag("p.problem", str(lacking))


def _batches_beside(batch: BatchSpan) -> list[BatchSpan]:
    holder: Any = batch.enclosing or batch.trace
    return list(holder.own_batches if isinstance(holder, RunSpan) else holder.batches)


def _sheet(trace: Trace, again: Recomputed | None, id: str) -> Sheet | None:
    if again and again.id == id:
        return again.sheet
    return answers.of_answer(span) if isinstance(span := trace.spans[id], RunSpan) else of_batch(span)


def _rows(trace: Trace, again: Recomputed | None, id: str, query: Query) -> Html | None:
    if (sheet := _sheet(trace, again, id)) is None:
        return None
    detail = partial(record_detail.draw, sheet.batch) if isinstance(sheet, RecordSheet) else None
    found = sheet.select(query)  # It may read a million rows, so the run is not kept waiting for the lock.
    with trace.lock:
        return table.page(sheet, query, query.rows_shown(found), len(found), detail)


def _correct(batch: BatchSpan, row: int, column: int, choice: int) -> str:
    """Store the label that the user chose. Gives the reason if the answer was not changed."""
    sheet = of_batch(batch)
    if not sheet.can_change(row):
        return "This record has no answer to change."
    try:
        label = sheet.changed(row, column, choice)
    except ReturnTypeError as mismatch:
        return f"The answer was not changed, since it would not fit its type: {mismatch}"
    amend.label(batch, {row: label}, notebook=False)
    return ""
