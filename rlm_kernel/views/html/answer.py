"""Draws a run's answer, what was corrected after it, and the answer that Recompute then gave."""

from __future__ import annotations

from dataclasses import dataclass

from ...records import readable
from ...support.text import clip, plural
from ...trace import events as ev
from ...trace.run_span import RunSpan
from .. import format, quotes
from ..tables import answers
from ..tables.sheet import Sheet
from . import header, table
from .markup import Html, badge, block, button, join, passing, spaced, tag

_SHORT = 80
_SAVED_ROWS = 20


@dataclass(frozen=True)
class Recomputed:
    """A replay that the widget made when the trace had so many `events`. With no outcome it is under way."""

    events: int
    id: str = ""
    value: ev.Value | None = None
    sheet: Sheet | None = None
    problem: str = ""
    notices: tuple[str, ...] = ()
    is_estimate: bool = False

    @property
    def is_running(self) -> bool:
        return self.value is None and not self.problem


def outcome(run: RunSpan, *, live: bool) -> Html:
    """The answer, or why there is none."""
    if (stored := run.stored_value) is None:
        # Once the kernel is gone, the line at the top takes its place.
        way = join(format.how_to_continue(run))
        said = spaced(clip(run.error or "", 4000), passing(way))
        return join(tag("p.no-answer", said) if said else None)
    if run.start.exports:
        return tag("div.answer", block(stored.get("preview", ""), "pre.prose"))
    # A snapshot needs no more of a frame than the corner that is stored with it.
    sheet = answers.of_answer(run) if live or "table" not in stored else None
    return _answer("Answer", stored, sheet, run.id, format.is_estimate(run), live=live)


def later_changes(run: RunSpan, again: Recomputed | None, *, live: bool) -> Html:
    """What was corrected or retried after the answer, with the Recompute button or what that gave."""
    if not (said := readable.late_changes_sentence(run)):
        return Html()
    current = again is not None and again.events == len(run.trace.events)
    offer = None
    if again and again.is_running:
        if live:
            offer = spaced(tag("span.faint.passing", "Recomputing…"), button("Stop", "stop-recompute"))
    elif not live or run.status != "returned":
        said = said if current else readable.late_changes_and_advice(run)
    elif not (current and again and again.value):
        offer = button("Recompute", "recompute", "button.primary", title="Replay the run, with no model call")
    remark = tag("div.remark.line.news", tag("span.grow", said), offer)
    if again is None or again.is_running:
        return remark
    if again.value is None:
        return join([remark, tag("p.no-answer", clip(again.problem, 4000)) if current else None])
    title = "Recomputed answer" if current else "Recomputed answer, before the latest changes"
    shown = _answer(title, again.value, again.sheet, again.id, again.is_estimate, live=live)
    origin = spaced("A replay with no model call. In Python:", tag("code", ".replay().value"))
    return join([remark, shown, tag("p.faint.origin", origin), header.remarks(again.notices)])


def _answer(
    title: str, stored: ev.Value, sheet: Sheet | None, id: str, is_estimate: bool, *, live: bool
) -> Html:
    text = stored.get("preview", "")
    if isinstance(sheet, answers.RowsSheet):
        stored = stored | {"quotes": sheet.other_quotes}
    if sheet and live:
        shown = table.live(sheet, id)
    elif "table" in stored:
        shown = table.preview(stored["table"])
    elif sheet:
        caption = f"The start of {plural(sheet.size, 'row')}" if sheet.size > _SAVED_ROWS else ""
        shown = table.static(sheet, range(min(sheet.size, _SAVED_ROWS)), caption)
    elif len(text) <= _SHORT and "\n" not in text:
        shown = block(text or "''", "pre.short")
    else:
        shown = block(text, "pre.prose" if stored.get("type") in ("str", "Quote") else "pre.text")
    label = spaced(title, tag("code", stored.get("type")), badge("estimate", "warn") if is_estimate else None)
    return tag("div.answer", tag("div.label", label), shown, quotes.of_answer(stored))
