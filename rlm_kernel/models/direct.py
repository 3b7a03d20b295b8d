"""Sends sub-calls to the four main providers ourselves, as litellm would, for a tenth of its processor time.

litellm still words the options. Replies are read into the OpenAI form, which is also what litellm gives.
tests/models/test_both_paths.py holds the two together.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import openai_wire

Json = dict[str, Any]


@dataclass(frozen=True)
class Wire:
    """A provider's protocol. `body` takes the model, its messages, and the options as litellm has worded them."""

    base: str
    base_variables: tuple[str, ...]
    key_variables: tuple[str, ...]
    url: Callable[[str, str], str]  # Takes the base and the model.
    headers: Callable[[str], dict[str, str]]  # Takes the key.
    body: Callable[[str, list[Json], Json], Json]
    read: Callable[[Json], Json]
    other_variables: tuple[str, ...] = ()  # That litellm obeys, and we do not.

    def find_base(self) -> str:
        return next(filter(None, map(os.environ.get, self.base_variables)), self.base)

    def find_key(self) -> tuple[str, str] | None:
        """The variable that holds the key, and the key."""
        return next(((name, key) for name in self.key_variables if (key := os.environ.get(name))), None)


def _completion(text: str, reasoning: str, finish: str | None, usage: Json | None) -> Json:
    message = {"content": text, "reasoning_content": reasoning}
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


def parts_of(message: Json) -> list[Json]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _without_system(messages: list[Json]) -> tuple[list[Json], list[Json]]:
    system = [each for each in messages if each["role"] == "system"]
    return system, [each for each in messages if each["role"] != "system"]


def _image(part: Json) -> tuple[str, str]:
    """The media type of a message's image, and its bytes as base64."""
    kind, _, data = part["image_url"]["url"].removeprefix("data:").partition(";base64,")
    return kind, data


def _anthropic_block(part: Json) -> Json:
    if part["type"] == "text":
        return part
    kind, data = _image(part)
    return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}


def _anthropic_body(model: str, messages: list[Json], options: Json) -> Json:
    system, turns = _without_system(messages)
    turns = [each | {"content": list(map(_anthropic_block, parts_of(each)))} for each in turns]
    return {"model": model, "messages": turns} | options | ({"system": parts_of(system[0])} if system else {})


def _anthropic_reply(reply: Json) -> Json:
    if "error" in reply:
        return reply
    text, reasoning = (
        "".join(each.get(kind) or "" for each in reply["content"]) for kind in ("text", "thinking")
    )
    used = reply.get("usage") or {}
    read, written = (used.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
    usage = {
        "prompt_tokens": (used.get("input_tokens") or 0) + read + written,
        "completion_tokens": used.get("output_tokens") or 0,
        "prompt_tokens_details": {"cached_tokens": read, "cache_creation_tokens": written},
        "completion_tokens_details": {
            "reasoning_tokens": (used.get("output_tokens_details") or {}).get("thinking_tokens")
        },
        "inference_geo": used.get("inference_geo"),
    }
    return _completion(text, reasoning, reply.get("stop_reason"), usage)


def _gemini_part(part: Json) -> Json:
    if part["type"] == "text":
        return {"text": part["text"]}
    kind, data = _image(part)
    return {"inline_data": {"mime_type": kind, "data": data}}


def _gemini_body(model: str, messages: list[Json], options: Json) -> Json:
    system, turns = _without_system(messages)
    contents = [
        {
            "role": "user" if each["role"] == "user" else "model",
            "parts": list(map(_gemini_part, parts_of(each))),
        }
        for each in turns
    ]
    body = {"contents": contents, "generationConfig": options}
    return body | ({"system_instruction": {"parts": [{"text": system[0]["content"]}]}} if system else {})


def _gemini_reply(reply: Json) -> Json:
    if "error" in reply:
        return reply
    blocked = (reply.get("promptFeedback") or {}).get("blockReason")
    candidate: Json = {"finishReason": "content_filter"} if blocked else (reply.get("candidates") or [{}])[0]
    parts = (candidate.get("content") or {}).get("parts") or []
    text, reasoning = (
        "".join(each.get("text") or "" for each in parts if bool(each.get("thought")) is thought)
        for thought in (False, True)
    )
    used = reply.get("usageMetadata") or {}
    read, written, thoughts = (
        used.get(f"{kind}TokenCount") or 0 for kind in ("prompt", "candidates", "thoughts")
    )
    usage = {
        "prompt_tokens": read,
        # Some versions count the thoughts among the candidates' tokens.
        "completion_tokens": written if read + written == used.get("totalTokenCount") else written + thoughts,
        "prompt_tokens_details": {"cached_tokens": used.get("cachedContentTokenCount") or 0},
        "completion_tokens_details": {"reasoning_tokens": thoughts},
    }
    return _completion(text, reasoning, candidate.get("finishReason"), usage)


def _bearer(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"}


WIRES = {
    "openai": Wire(
        "https://api.openai.com/v1",
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        ("OPENAI_API_KEY",),
        lambda base, _: openai_wire.url(base),
        _bearer,
        lambda model, messages, options: {"model": model, "messages": messages} | options,
        dict,
        ("OPENAI_ORGANIZATION", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS"),
    ),
    "openrouter": Wire(
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_BASE",),
        ("OPENROUTER_API_KEY",),
        lambda base, _: openai_wire.url(base),
        _bearer,
        lambda model, messages, options: (
            {"model": model, "messages": messages, "usage": {"include": True}} | options
        ),
        dict,
        ("OR_SITE_URL", "OR_APP_NAME"),
    ),
    "anthropic": Wire(
        "https://api.anthropic.com",
        ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
        ("ANTHROPIC_API_KEY",),
        lambda base, _: base.rstrip("/").removesuffix("/v1/messages") + "/v1/messages",
        lambda key: {"x-api-key": key, "anthropic-version": "2023-06-01"},
        _anthropic_body,
        _anthropic_reply,
        ("ANTHROPIC_AUTH_TOKEN", "LITELLM_ANTHROPIC_DISABLE_URL_SUFFIX"),
    ),
    "gemini": Wire(
        "https://generativelanguage.googleapis.com/v1beta",
        ("GEMINI_API_BASE",),
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        lambda base, model: f"{base.rstrip('/')}/models/{model}:generateContent",
        lambda key: {"x-goog-api-key": key},
        _gemini_body,
        _gemini_reply,
    ),
}
