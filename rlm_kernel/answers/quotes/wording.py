"""Puts a quote's place into words, for the views and the trace notebook."""

from __future__ import annotations

from ...support.text import head, plural
from ...trace.events import StoredQuote, Value

_MOST_CHARS = 600


def place(quote: StoredQuote) -> str:
    if quote["line"] is None:
        return "not found in the context"
    if page := quote.get("page"):  # The lines of a PDF's text mean nothing to its reader.
        within = [quote["source"], f"page {page}"]
    else:
        within = [f"{quote['source']}:{quote['line']}" if quote["source"] else f"line {quote['line']}"]
    return head(", ".join(filter(None, [quote["part"], *within])), 300)


def parts(quote: StoredQuote) -> tuple[str, str, str]:
    """What stands before it, its text and what stands after it."""
    return head(quote["before"], 200), head(quote["text"], _MOST_CHARS), head(quote["after"], 200)


def first(value: Value | None, most: int) -> tuple[list[StoredQuote], str]:
    """An answer's first quotes, and a remark on the rest if there are any."""
    quotes = value.get("quotes", []) if value else []
    rest = len(quotes) - most
    if rest <= 0:
        return quotes, ""
    return quotes[:most], f'{plural(rest, "more quote")}: see .summary()["quotes"], or --json.'


def lines(value: Value | None, most: int = 20) -> list[str]:
    """For a terminal: a line for each quote, which is marked in its own line of the source."""
    quotes, rest = first(value, most)
    found = []
    for quote in quotes:
        before, text, after = parts(quote)
        before, after = before.rpartition("\n")[2], after.partition("\n")[0]
        found.append(" ".join(f"{place(quote)}: {before}«{text}»{after}".split()))
    return [*found, rest] if rest else found
