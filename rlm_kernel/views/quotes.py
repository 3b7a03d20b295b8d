"""Draws a quote in HTML, marked in its surroundings, with its file and line."""

from __future__ import annotations

from ..answers.quotes import wording
from ..answers.quotes.answers import MOST_SHOWN
from ..trace.events import StoredQuote, Value
from .html.markup import Content, Html, faint, fold, tag

_OPEN = 5
_MOST_IN_A_CELL = 3
_AROUND_IN_A_CELL = 30


def draw(quote: StoredQuote, *, brief: bool = False) -> Html:
    before, text, after = wording.parts(quote)
    if brief:
        before, after = before.rpartition("\n")[2], after.partition("\n")[0]
        if len(before) > _AROUND_IN_A_CELL:
            before = f"…{before[-_AROUND_IN_A_CELL:]}"
        if len(after) > _AROUND_IN_A_CELL:
            after = f"{after[:_AROUND_IN_A_CELL]}…"
    marked = tag("span.missing", text) if quote["line"] is None else tag("mark", text)
    passage = tag("div.passage", before, marked, after)
    return tag("div.quote", tag("div.place", wording.place(quote)), passage)


def in_cell(quotes: list[StoredQuote], data: object, plain: Content) -> Content:
    """A table's cell with its quotes. Its `plain` content stays above them, unless they are all that it holds."""
    texts, rest = [quote["text"] for quote in quotes], len(quotes) - _MOST_IN_A_CELL
    drawn = [draw(quote, brief=True) for quote in quotes[:_MOST_IN_A_CELL]]
    more = tag("div.faint", f"and {rest:,} more") if rest > 0 else None
    return [None if texts in (data, [data]) else plain, drawn, more]


def of_answer(value: Value) -> Html | None:
    quotes, rest = wording.first(value, MOST_SHOWN)
    drawn = list(map(draw, quotes))
    folded = drawn[_OPEN:]
    more = fold("aside", "More quotes", tag("div.quotes", folded, faint(rest))) if folded else None
    return tag("div.quotes", drawn[:_OPEN], more) if drawn else None
