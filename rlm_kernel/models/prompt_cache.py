"""Marks what a provider should keep in its prompt cache, for the providers that charge for keeping it."""

from __future__ import annotations

from typing import Any

from . import openai_wire
from .direct import Json, parts_of
from .model import PromptCache, Request

_EXPLICIT = {"mode": "explicit"}
_MARKS = {
    "claude": {"cache_control": {"type": "ephemeral"}},
    "openai": {"prompt_cache_breakpoint": _EXPLICIT},
}


def of_model(name: str, listed: Json, maker: Json) -> PromptCache | None:
    """From a model's entry in litellm's list, and its `maker`'s own entry if it is reached through another provider."""
    listed = maker | listed
    if not ("claude" in name.lower() or listed.get("supports_prompt_cache_breakpoint")):
        return None
    price = listed.get("input_cost_per_token")
    write, read = (
        listed[key] / price if price and key in listed else usual
        for key, usual in (("cache_creation_input_token_cost", 1.25), ("cache_read_input_token_cost", 0.1))
    )
    return PromptCache(
        "claude" if "claude" in name.lower() else "openai",
        listed.get("prompt_cache_min_tokens", 1024),
        write,
        read,
    )


def marked(request: Request, cache: PromptCache | None) -> tuple[list[Json], Json]:
    """The request's messages with their marks, and the fields that its body needs for them.

    Claude keeps only what comes before a mark. OpenAI keeps a whole prompt, which suits a run's history, unless
    it is told to go by marks.
    """
    messages = openai_wire.messages(request)
    if cache is None or (cache.rules == "openai" and request.root):
        return messages, {}
    first = int(messages[0]["role"] == "system")

    def mark(message: Json, rest: list[Any]) -> None:
        *before, last = parts_of(message)
        message["content"] = [*before, last | _MARKS[cache.rules], *rest]

    if request.root:
        for message in [*messages[:first], messages[-1]]:
            mark(message, [])
    elif request.shared is not None:
        whole = request.messages[first]["content"]
        text = whole.removeprefix(request.shared)
        if text != whole and text.strip() and request.shared.strip():  # Claude refuses a blank part.
            messages[first]["content"] = openai_wire.content(request.shared, request.images)
            mark(messages[first], parts_of({"content": openai_wire.content(text, request.images)}))
        elif first:
            mark(messages[0], [])
    return messages, {"prompt_cache_options": _EXPLICIT} if cache.rules == "openai" else {}
