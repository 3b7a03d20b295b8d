"""Looks for a quote among several texts, and says why one that is not there was refused."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress

from ...errors import ReturnTypeError
from ...support.text import head
from .quote import WINDOW, Quote, find, squeezed

_SHORTEST_HINT = 10  # Characters of a quote that must match for the rest to be worth showing.
_OUR_MARKER = re.compile(r"\[(page \d+ of \d+(: [^]]*)?|In this PDF, [^]]*)\]")  # See documents/pdf.py.


class Texts(ABC):
    """What a quote must occur in. `name` is for errors."""

    name: str
    is_absent = False  # Whether they stand for the context of a run that has none.

    def __init__(self) -> None:
        self._found: dict[str, Quote | None] = {}

    @abstractmethod
    def first(self, wanted: str) -> Quote | None:
        """The first occurrence of a stripped text."""

    @abstractmethod
    def in_memory(self) -> Iterable[str]:
        """The texts that need no reading."""

    def find(self, text: str) -> Quote | None:
        if (wanted := text.strip()) not in self._found:
            found = self.first(wanted) if wanted else None
            if found is None and "\\" in wanted:  # A model may copy the escapes of a record's JSON.
                with suppress(ValueError):
                    unescaped = json.loads(f'"{wanted}"', strict=False).strip()
                    found = self.first(unescaped) if unescaped else None
            self._found[wanted] = found
        return self._found[wanted]

    def in_files(self, wanted: str, names: Iterable[str]) -> Quote | None:
        """The first occurrence in those of these names that are files."""
        return None

    def locate(self, text: str, beside: Iterable[str] = ()) -> Quote:
        """Find a quote, or raise with the reason why it is refused.

        `beside` are the other fields of its row. Where several files have the words, one of those may name the file.
        """
        if not text.strip():
            raise ReturnTypeError(f"a quote cannot be empty: copy a passage of {self.name}")
        if _OUR_MARKER.fullmatch(text.strip()):
            raise ReturnTypeError(
                f"{head(text, 100)!r} only marks a page, and is not the document's own words"
            )
        named = self.in_files(text.strip(), beside) if type(text) is str else None
        if (found := named or self.find(text)) is None:
            raise ReturnTypeError(
                f"the quote {head(text, 100)!r} is not in {self.name}. {self.why_not(text)}"
            )
        return found

    def why_not(self, text: str) -> str:
        return f"{self._hint(text)}Copy one unbroken passage word for word, and add nothing to it"

    def _hint(self, text: str) -> str:
        texts, room = [], WINDOW
        for each in self.in_memory():
            texts.append(each[:room])
            if (room := room - len(each) - 1) <= 0:
                break
        if any("<image " in each for each in texts):
            return "A quote cannot be checked against an image, so it must come from the text. "
        if near := next(filter(None, (find(text.strip(), each, whole=False) for each in texts)), None):
            return f"It begins or ends inside a word or a number of {near.before[-30:] + near + near.after[:30]!r}. "
        letters, whole = squeezed(text), squeezed("\0".join(texts))
        fitting = bisect_left(range(1, len(letters)), True, key=lambda size: letters[:size] not in whole)
        if fitting < _SHORTEST_HINT:
            return ""
        for each in texts:
            if near := find(letters[:fitting], each, whole=False):
                return f"Where it begins alike, the text has {(near[-40:] + near.after[:60])!r}. "
        return ""
