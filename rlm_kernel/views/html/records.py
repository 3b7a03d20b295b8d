"""Draws a batch as its records: bars of the label counts over a table."""

from __future__ import annotations

from ...records import amend, people, readable
from ...support.text import plural
from ...trace.spans import BatchSpan
from .. import format
from ..tables import records
from . import table
from .markup import Html, faint, fold, join, spaced, tag

_BARS = 8  # With more labels than this, the commonest are shown and the rest fold away.
_MOST_SAVED_BARS = 100
_NO_FOLDER = "This trace has no folder, so its corrections are not on disk."


def live(batch: BatchSpan) -> Html:
    sheet = records.of_batch(batch)
    trace = batch.trace
    is_in_memory_only = sheet.table.corrections and trace.path is None and not people.folders_of(trace).people
    unsaved = _NO_FOLDER if is_in_memory_only else amend.unwritten(trace)
    shown = table.live(sheet, batch.id, _counts(batch, live=True))
    return join([instruction(batch), shown, faint(unsaved)])


def static(batch: BatchSpan, most: int) -> Html:
    slots, sheet = readable.excerpt(batch, most), records.of_batch(batch)
    caption = (
        f"{len(slots):,} of {plural(len(sheet.listed()), sheet.noun)}" if len(slots) < batch.total else ""
    )
    shown = table.static(sheet, slots, caption) if slots else None
    return join([instruction(batch), _counts(batch, live=False), shown])


def instruction(batch: BatchSpan) -> Html | None:
    text = batch.start.instruction
    return tag("p.instruction", format.line(text, 300)) if text else None


def _counts(batch: BatchSpan, *, live: bool) -> Html:
    groups, fields = [], records.of_batch(batch).fields
    for field, counts in readable.label_counts(batch):
        column = records.FIRST_FIELD + fields.index(field) if live else None
        # A few labels keep the order of their type, so that no bar moves from under the pointer.
        labels = [*counts] if len(counts) <= _BARS else sorted(counts, key=lambda label: -counts[label])
        most, total = max(counts.values()), sum(counts.values())
        bars = [
            _bar(label, counts[label], most, total, column)
            for label in labels[: None if live else _MOST_SAVED_BARS]
        ]
        rest = fold("aside", plural(len(bars) - _BARS, "more label"), tag("div.bars", bars[_BARS:]))
        name = None if field.key is None else tag("div.label", field.name)
        groups.append(tag("div", name, tag("div.bars", bars[:_BARS]), rest if bars[_BARS:] else None))
    return tag("div.counts", groups) if groups else Html()


def _bar(label: str, count: int, most: int, total: int, column: int | None) -> Html:
    """One label's bar. Given the `column` of its field, it is a button that filters the table."""
    parts = spaced(
        tag("span.gist", format.line(label, 80)),
        tag("span.track", tag("i.bar", style=f"width:{100 * count / most:.1f}%") if count else None),
        tag("span", f"{count:,}"),
        tag("span.faint", f"{count / total:.0%}" if total else ""),
    )
    if column is None:
        return tag("div.count", parts)
    where = {"data_key": label, "data_label": label, "data_column": column}
    return tag("button.plain.count", parts, type="button", title=f"Show only {format.line(label)}", **where)
