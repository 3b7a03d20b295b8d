"""Looks for a quote among several texts, and refuses one that is not there."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress

from ...errors import ReturnTypeError
from ...support.text import head
from .quote import Quote

_HOW_TO_QUOTE = (
    "Copy one unbroken passage word for word, from the start of a word or number to the end of one, and add nothing. "
    "An image, or another text such as a transcription, cannot be cited: for a scan, give None if the type allows it"
)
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
            raise ReturnTypeError(f"the quote {head(text, 100)!r} is not in {self.name}. {_HOW_TO_QUOTE}")
        return found
