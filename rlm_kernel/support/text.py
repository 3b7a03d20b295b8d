"""Shortens, measures and hashes text."""

from __future__ import annotations

import hashlib
import json
import re

from .masking import LONGEST, end_of, mask, start_of

# As in "| 9/9 [00:01<00:00, 7.50it/s" and "9it [00:01, 1.20s/it".
_TIMES_OF_A_BAR = re.compile(
    r"(\| [\w.]{1,20}/[\w.]{1,20} |\dit )\[\d\d:[\d:]{2,9}(?:<[\d:?]{1,12})?, {1,5}[\d.?]{1,12}"
    r"(?: ?\w{1,20}/s|s/ ?\w{1,20})\b"
)


def head(text: str, limit: int) -> str:
    """The start of `text`, with keys masked."""
    start = start_of(text, limit + 1)
    return start if len(start) <= limit and len(text) <= limit + LONGEST else start[:limit] + "…"


def gap(chars: int) -> str:
    return f"\n[… {chars:,} characters left out …]\n"


def clip(text: str, limit: int) -> str:
    """The start and end of a long `text`, with keys masked."""
    if len(text) <= limit:
        return mask(text)
    half = max(limit // 2, 1)
    return start_of(text, half) + gap(len(text) - 2 * half) + end_of(text, half)


def byte_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "replace"))


def encodable(text: str) -> str:
    """`text` without lone surrogates, which no server or front end accepts."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def without_addresses(text: str) -> str:
    """`text` without the memory addresses that differ between two runs of the same code."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def comparable(text: str) -> str:
    """What code printed, without the addresses and the times of progress bars, which differ in each run of it."""
    return _TIMES_OF_A_BAR.sub(r"\1", without_addresses(text))


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:24]


def fenced(text: str, label: str = "") -> str:
    """A Markdown code block that `text` cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", text))])
    return f"{fence}{label}\n{text}\n{fence}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
