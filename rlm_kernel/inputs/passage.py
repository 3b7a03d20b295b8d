"""A text that knows where it comes from, and `partition`, which cuts a text into such pieces."""

from __future__ import annotations

import re
from typing import Any

from ..errors import ConfigError, whole_number

_PAGE_MARKER = re.compile(r"\[page (\d{1,5}) of \d+[]:]")  # See documents/pdf.py.


class Passage(str):
    """A piece of a longer text.

    `start`, `line` from 1, and a PDF's `page` are where it begins in the whole text. `source` is its file.
    """

    __slots__ = ("line", "page", "source", "start")
    start: int
    line: int
    source: str | None
    page: int | None

    def __new__(
        cls, text: str, start: int = 0, line: int = 1, source: str | None = None, page: int | None = None
    ) -> Passage:
        passage = super().__new__(cls, text)
        passage.start, passage.line, passage.source, passage.page = start, line, source, page
        return passage

    def __reduce__(self) -> tuple[Any, ...]:
        return Passage, (str(self), self.start, self.line, self.source, self.page)


def page_at(text: str, at: int, since: int = 0) -> int | None:
    """The page of a PDF on which this position lies. Only the markers from `since` on are looked at."""
    end = at + len("[page ")
    while (end := text.rfind("[page ", since, end)) >= 0:
        if (end == 0 or text[end - 1] == "\n") and (marker := _PAGE_MARKER.match(text, end)):
            return int(marker[1])
    return None if since else getattr(text, "page", None)


def place(text: str) -> tuple[int, int, str | None]:
    """The start, line and source of a piece, a file or a quote. Any other text is a whole of its own."""
    start, line = getattr(text, "start", None), getattr(text, "line", None)
    if isinstance(start, int) and isinstance(line, int):
        return start, line, getattr(text, "source", None)
    return 0, 1, None


def partition(text: str, max_chars: int, *, separator: str = "\n", overlap: int = 0) -> list[Passage]:
    """Cut `text` after a `separator` into pieces of at most `max_chars` that join back to exactly `text`.

    A stretch of more than `max_chars` with no separator is cut where it must be. With `overlap`, a piece begins
    with up to so many characters of the one before, from after a separator if there is one among them. A piece
    is a `str` with its `.start` and `.line` in the whole text, and the `.source` of a folder's file.

    >>> partition("a\\nbb\\nccc\\n", 5)
    ['a\\nbb\\n', 'ccc\\n']
    """
    if not isinstance(text, str):
        raise ConfigError(f"partition cuts a str, not a {type(text).__name__}. For records, use llm_map.")
    max_chars, overlap = whole_number("max_chars", max_chars, 1), whole_number("overlap", overlap, 0)
    if overlap >= max_chars:
        raise ConfigError(f"overlap must be less than max_chars, which is {max_chars:,}, not {overlap:,}.")
    if not isinstance(separator, str) or not separator:
        raise ConfigError(f"separator must be a str that is not empty, not {separator!r}.")
    offset, line, source = place(text)
    pieces, start, covered, page = [], 0, 0, page_at(text, 0)
    while covered < len(text):
        end = start + max_chars
        if end < len(text) and (last := text.rfind(separator, covered, end)) >= 0:
            end = last + len(separator)
        pieces.append(Passage(text[start:end], offset + start, line, source, page))
        following = max(end - overlap, start + 1)
        if overlap and (first := text.find(separator, max(following - len(separator), start), end - 1)) >= 0:
            following = first + len(separator)
        line += text.count("\n", start, following)
        page = page_at(text, following, start) or page
        start, covered = following, end
    return pieces
