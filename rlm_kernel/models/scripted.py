"""A model of fixed replies, for lessons and tests."""

from __future__ import annotations

import asyncio
import secrets
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from ..errors import ConfigError, RLMError
from .model import Fault, ModelInfo, OnText, Reply, Request

Responder = Callable[[Any], str]


class Scripted:
    """Fixed replies in place of a model. Results are marked as scripted wherever they are shown.

    `replies` is a list that is used up in order, or one function that answers every call. A function, in
    the list or alone, takes the text of the last message and gives the reply; if it raises, the call fails,
    and an `RLMError` gives the failure its message. With `history=True` it takes all the messages instead,
    as dicts of role and content. `delay` is the seconds that each reply takes.

    >>> rlm("How long is it?", "abc", model=Scripted(["```repl\\nRETURN(len(context))\\n```"]))
    3
    """

    info = ModelInfo("scripted", price=(0, 0), caveat="Scripted replies: no model wrote them.")

    def __init__(
        self, replies: Iterable[str | Responder] | Responder, *, history: bool = False, delay: float = 0
    ) -> None:
        if isinstance(replies, str):
            raise ConfigError("Scripted takes a list of replies, not one str.")
        self._responder = replies if callable(replies) else None
        self._replies = deque(() if callable(replies) else replies)
        self._history, self._delay = history, delay
        self.is_function, self.identity = callable(replies), secrets.token_hex(8)

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        if not self._responder and not self._replies:
            raise Fault("exhausted", "The scripted model has no replies left.")
        reply = self._responder or self._replies.popleft()
        await asyncio.sleep(self._delay)
        asked = request.messages if self._history else request.messages[-1]["content"]
        try:
            text = reply(asked) if callable(reply) else reply
        except RLMError as error:
            raise Fault("error", str(error)) from error
        except Exception as error:
            raise Fault("error", f"The scripted reply raised {error!r}.") from error
        text = "" if text is None else str(text)
        if on_text:
            on_text(text, "")
        return Reply(text, input_tokens=0, output_tokens=0, cached_tokens=0)

    def __repr__(self) -> str:
        return "Scripted(a function)" if self._responder else f"Scripted({len(self._replies)} replies left)"
