"""Decides which starts of a batch's prompts are worth a place in the provider's prompt cache."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from ..models.model import PromptCache
from ..models.tokens import tokens

_LIFETIME = 300  # Seconds. That of Claude's cache, which is the shortest.
_MOST_REMEMBERED = 1000
_last_sent: dict[int, float] = {}  # By the hash of a start. A loop of single calls shares one too.


class Prefixes:
    """A start is the `system` prompt and the text after it that calls have in common. Keeping one costs extra."""

    def __init__(self, cache: PromptCache | None, system: str | None) -> None:
        self._cache, self._system = cache, system or ""
        self._first_calls: dict[str, asyncio.Lock] = {}
        self._written: set[str] = set()

    def is_kept(self, text: str, calls: int) -> bool:
        """Whether a start is long enough, and likely to be read."""
        is_recent = time.monotonic() < _last_sent.get(hash(self._system + text), -_LIFETIME) + _LIFETIME
        return self._is_long(text) and (calls > 1 or is_recent)

    def _is_long(self, text: str) -> bool:
        """The count of tokens is rough, and a mark on a start that is too short costs nothing."""
        return self._cache is not None and tokens(self._system + text) >= 0.8 * self._cache.least

    def expect(self, starts: Mapping[str, int]) -> None:
        """So many calls are about to be made with each of these starts."""
        for text, calls in starts.items():
            if self.is_kept(text, calls):
                self._first_calls.setdefault(text, asyncio.Lock())
            if self._is_long(text):
                if len(_last_sent) > _MOST_REMEMBERED:
                    _last_sent.clear()
                _last_sent[hash(self._system + text)] = time.monotonic()

    @asynccontextmanager
    async def turn(self, prompt: str) -> AsyncIterator[str | None]:
        """Gives the start to mark in this prompt. Its first call goes alone, or each of a wave would write it."""
        text = max(filter(prompt.startswith, self._first_calls), key=len, default=None)
        if text is not None and text not in self._written:
            async with self._first_calls[text]:
                if text not in self._written:
                    yield text
                    self._written.add(text)
                    return
        yield text
