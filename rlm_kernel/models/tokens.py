"""Counts the tokens of a text, with no tokenizer."""

from __future__ import annotations

import math
import re

_PIECE = re.compile(
    r"[A-Z]?[a-zà-ãè-êìíò-õùúýăđơư\u1ea0-\u1ef9]{1,9}"  # With the letters of Vietnamese.
    r"|[A-Z]{1,3}|\d{1,3}|[!-/:-@\[-`{-~]{1,3}\n?|\n+| {2,}"
    r"|[\u0400-\u052f]{1,5}|[\u0900-\u097f]{1,4}|[\u3040-\u30ff]{1,2}"  # Cyrillic, Devanagari and kana.
    r"|[\u0370-\u0e7f\u10a0-\u10ff]{1,3}|[^\x00-\x7f]"  # Other alphabets, such as Greek, Arabic and Thai.
)
_MOST_CHARS = 20_000


def tokens(text: str) -> float:
    """Close to what common tokenizers give: a token for a word, for three digits and for a run of marks."""
    step = max(math.ceil(len(text) / _MOST_CHARS), 1)
    read = "".join(text[at : at + 1000] for at in range(0, len(text), 1000 * step))
    return len(_PIECE.findall(read)) * len(text) / max(len(read), 1)
