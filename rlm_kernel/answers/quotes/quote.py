"""`Quote`, and how one is found in a single text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import tee
from typing import Any, cast

from ...errors import ConfigError
from ...inputs.passage import page_at, place
from ...support.masking import LONGEST, MASK, end_of, start_of
from ...support.text import head
from ...trace.events import StoredQuote
from ..schemas import QUOTE_SCHEMA
from .words import splits_a_word

WINDOW = 2**20  # Characters that are searched at once, so that a large text is never copied whole.
_AROUND = 120  # Characters that are kept on each side.
_WORD = re.compile(r"\S+")
_STORED = ("start", "line", "source", "page", "part", "before", "after")
_any_made = False


class Quote(str):
    """For `returns`: a passage that must occur in what the model was given, or it is asked for again.

    Its value is the source's own text. `start` and `line`, from 1, are its place in the whole text, `source`
    is its file, and `page` its page in a PDF. `Quote(text, within)` finds the text in a file or a piece. Without
    `within` it has no place until `RETURN` checks it.

    >>> llm({"prompt": "Where is the fee set?", "input": contract}, returns=Quote).line
    """

    start: int | None = None
    line: int | None = None
    source: str | None = None
    page: int | None = None
    part: str = ""  # The key, item or cell of a context that holds it.
    before: str = ""
    after: str = ""

    def __new__(cls, text: str, within: str | None = None) -> Quote:
        if not isinstance(text, str) or not isinstance(within, str | None):
            raise ConfigError(
                "Quote takes a str, and optionally the str in which to find it. A scan or an image has no text to cite."
            )
        if within is not None:
            if not text.strip() or (found := find(text.strip(), within)) is None:
                raise ConfigError(f"{head(text, 80)!r} is empty, or does not occur in that text.")
            return found
        global _any_made
        quote, _any_made = super().__new__(cls, text), True
        if hasattr(text, "line"):
            for name in ("start", "line", "source", "page"):
                setattr(quote, name, getattr(text, name))
        return quote

    def __reduce__(self) -> tuple[Any, ...]:
        return Quote, (str(self),), vars(self)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        def keep(value: Any, as_text: Callable[[Any], str]) -> Quote:
            return value if isinstance(value, Quote) else Quote(as_text(value))

        return core_schema.no_info_wrap_validator_function(keep, core_schema.str_schema())

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        return dict(QUOTE_SCHEMA)


def any_made() -> bool:
    """Whether this process has made or unpickled a `Quote`. Until it has, no value need be searched for one."""
    return _any_made


def stored(quote: Quote) -> StoredQuote:
    return cast(StoredQuote, {"text": str(quote)} | {name: getattr(quote, name) for name in _STORED})


def restored(text: str, kept: StoredQuote) -> Quote:
    quote = Quote(text)
    vars(quote).update({name: kept.get(name) for name in _STORED})
    return quote


def squeezed(text: str) -> str:
    return "".join(text.split())


def find(wanted: str, text: str, *, whole: bool = True) -> Quote | None:
    """Its first exact occurrence, or else the first that differs only in spacing. `wanted` is stripped.

    If `whole`, one that begins or ends inside a word or a number does not count: 640 is not in 6400.
    """
    for start, end in _occurrences(wanted, text):
        if not (whole and (splits_a_word(text, start) or splits_a_word(text, end))):
            return cut(text, start, end)
    return None


def _occurrences(wanted: str, text: str) -> Iterator[tuple[int, int]]:
    yield from ((start, start + len(wanted)) for start in _starts(wanted, text))
    letters = squeezed(wanted)
    for offset in range(0, len(text), WINDOW):
        window = text[offset : offset + WINDOW + reach(wanted)]
        starts, ends = tee(_starts(letters, squeezed(window)))
        lasts = _positions(window, (nth + len(letters) - 1 for nth in ends))
        for first, last in zip(_positions(window, starts), lasts, strict=True):
            yield offset + first, offset + last + 1


def _starts(part: str, text: str) -> Iterator[int]:
    at = -1
    while (at := text.find(part, at + 1)) >= 0:
        yield at


def reach(wanted: str) -> int:
    """How far one window of a large text runs into the next."""
    return WINDOW // 8 + 2 * len(wanted)


def _positions(text: str, wanted: Iterable[int]) -> Iterator[int]:
    """Where the characters stand that have these rising numbers when spacing is not counted."""
    words, count, end = _WORD.finditer(text), 0, 0
    for nth in wanted:
        while count <= nth:
            start, end = next(words).span()
            count += end - start
        yield end - (count - nth)


def cut(text: str, start: int, end: int) -> Quote:
    """This stretch of a text, with its place in the whole and what stands around it."""
    quote, (offset, line, source) = Quote(text[start:end]), place(text)
    quote.start, quote.line, quote.source = offset + start, line + text.count("\n", 0, start), source
    quote.page = page_at(text, start)
    reach = _AROUND + 1 + LONGEST
    before = "\n".join(end_of(text[max(start - reach, 0) : start], _AROUND + 1).split("\n")[-2:])
    after = "\n".join(start_of(text[end : end + reach], _AROUND + 1).split("\n")[:2])
    quote.before = ("…" + before[-_AROUND:] if len(before) > _AROUND else before).lstrip("\n")
    quote.after = (after[:_AROUND] + "…" if len(after) > _AROUND else after).rstrip()
    return quote


def follows_a_mask(quote: Quote, text: str) -> bool:
    """Whether a trace has masked a key before it, which moves its start and leaves its line."""
    return quote.start is not None and MASK in text[: quote.start - place(text)[0]]
