"""The OpenAI chat protocol, which litellm also speaks: request bodies, replies and streams."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Mapping
from typing import Any

from ..inputs.images import marks
from ..inputs.images.store import format_of
from ..support.text import head
from . import faults, rate_limits
from .model import UNSTATED, Fault, ModelInfo, OnText, Reply, Request
from .tokens import tokens

# The providers' words for why a reply ended, in lower case. Any other one is an early end.
_FINISH = {
    **dict.fromkeys(("stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete"), "stop"),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use", "function_call"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "recitation", "blocklist"), "refusal"),
    **dict.fromkeys(("prohibited_content", "spii", "language", "image_safety"), "refusal"),
}


def url(base: str) -> str:
    """The address of a server's chat completions. A query, in which Azure wants its version, stays at the end."""
    path, mark, query = base.partition("?")
    return f"{path.rstrip('/').removesuffix('/chat/completions')}/chat/completions{mark}{query}"


def messages(request: Request) -> list[dict[str, Any]]:
    """A request's messages. One with images has a list of parts as its content."""
    return [each | {"content": content(each["content"], request.images)} for each in request.messages]


def content(text: str, images: Mapping[str, bytes]) -> str | list[dict[str, Any]]:
    if not images:
        return text
    parts: list[dict[str, Any]] = []
    at = 0
    for mark in marks.MARK.finditer(text):
        if data := images.get(mark[3]):
            url = f"data:image/{format_of(data)};base64,{base64.b64encode(data).decode()}"
            parts += [*_text_part(text[at : mark.start()]), {"type": "image_url", "image_url": {"url": url}}]
            at = mark.end()
    return [*parts, *_text_part(text[at:])] if parts else text


def _text_part(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text}] if text.strip() else []  # Anthropic refuses a blank one.


def options(model: str, request: Request, *, stream: bool) -> dict[str, Any]:
    """The body of a chat completion request, but for its model and messages."""
    sent = {**request.options, request.limit_name: request.max_tokens}
    if stream:
        sent |= {"stream": True, "stream_options": {"include_usage": True}}
    # Claude is given only closed objects, and all that fits a closed `dict` is {}. A proxy may lead to it too.
    if (schema := request.schema) and not ("claude" in model.lower() and is_open(schema)):
        named = {"name": "answer", "schema": schema, "strict": _is_strict(schema)}
        sent["response_format"] = {"type": "json_schema", "json_schema": named}
    return sent


def is_open(schema: Any) -> bool:
    """Whether some object in a schema may have fields that it does not list."""
    if not isinstance(schema, dict):
        return isinstance(schema, list) and any(map(is_open, schema))
    kinds = schema.get("type")
    if kinds == "object" or (isinstance(kinds, list) and "object" in kinds):
        more = schema.get("additionalProperties", not schema.get("properties"))
        if more is not False or "patternProperties" in schema:
            return True
    return any(map(is_open, schema.values()))


def _is_strict(schema: Any) -> bool:
    """OpenAI's strict mode takes only closed objects whose every field is required and typed."""
    if not isinstance(schema, dict) or not schema.keys() & {"type", "$ref", "anyOf", "enum"}:
        return False
    if "$ref" in schema:
        return len(schema) == 1
    fields = schema.get("properties", {})
    if schema.get("type") == "object" and (
        schema.get("additionalProperties") is not False or set(schema.get("required", ())) != set(fields)
    ):
        return False
    items = [schema.get("items")] if schema.get("type") == "array" else []
    parts = [*fields.values(), *items, *schema.get("anyOf", ()), *schema.get("$defs", {}).values()]
    return all(map(_is_strict, parts))


class ReplyBuilder:
    """Builds a model's reply to one request, from a whole response or from the chunks of a stream."""

    def __init__(self, model: ModelInfo, request: Request, on_text: OnText | None) -> None:
        self.begun = False
        self.usage: Mapping[str, Any] = {}
        self.tier: str | None = None  # The service tier that the server says it used.
        self.model, self.request, self.on_text = model, request, on_text
        self._by_ollama = model.name.startswith("ollama")
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._finish: str | None = None
        self._refused = False

    def add(self, chunk: Mapping[str, Any]) -> None:
        self.begun = True
        if error := chunk.get("error"):
            code = error.get("code") if isinstance(error, dict) else None
            status, said = code if isinstance(code, int) else 500, json.dumps({"error": error})
            raise faults.of_response(self.model, self.request, status, said, {})
        self.usage = chunk.get("usage") or self.usage
        self.tier = chunk.get("service_tier") or self.usage.get("service_tier") or self.tier
        self._by_ollama |= chunk.get("system_fingerprint") == "fp_ollama"
        for choice in (chunk.get("choices") or ())[:1]:
            part = choice.get("delta") or choice.get("message") or {}
            text = part.get("content") or part.get("refusal") or ""
            if isinstance(text, list):
                text = "".join(piece.get("text") or "" for piece in text)
            reasoning = part.get("reasoning_content") or part.get("reasoning") or ""
            self._text.append(text)
            self._reasoning.append(reasoning)
            self._refused |= bool(part.get("refusal"))
            self._finish = (
                choice.get("finish_reason") or self._finish or (UNSTATED if choice.get("message") else None)
            )
            if self.on_text and (text or reasoning):
                self.on_text(text, reasoning)

    def reply(self, headers: Mapping[str, str], original_finish: str | None = None) -> Reply:
        """`original_finish` is the provider's own reason, if the chunks have been through a translation."""
        finish = self._finish
        if original_finish and _FINISH.get(str(finish).lower()) == "stop":
            finish = original_finish
        finish = "error" if finish is None else str(finish).lower()
        if finish == "error":
            raise Fault("broken_stream", f"The reply of {self.model.name} broke off before its end.")
        if finish == UNSTATED and (self.usage.get("completion_tokens") or 0) >= self.request.max_tokens:
            finish = "length"
        # Some servers, and litellm, write zeros where nothing was counted.
        is_counted = self.usage.get("prompt_tokens") and (
            finish != "length" or self.usage.get("completion_tokens")
        )
        usage = self.usage if is_counted else {}
        read = usage.get("prompt_tokens")
        return Reply(
            "".join(self._text),
            "refusal" if self._refused else _FINISH.get(finish, head(finish, 60)),
            "".join(self._reasoning),
            read,
            usage.get("completion_tokens"),
            (usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
            _billed(usage) if self.model.reports_cost else None,
            (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
            rate_limits.read(headers),
            bool(read and _was_cut(self.request, read, by_ollama=self._by_ollama)),
        )


def _billed(usage: Mapping[str, Any]) -> float | None:
    """What OpenRouter says that a call cost. With one's own key for the provider, `cost` is only its fee."""
    if not isinstance(cost := usage.get("cost"), int | float):
        return None
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") or 0
    return float(cost + upstream if usage.get("is_byok", upstream > cost) else cost)


def _was_cut(request: Request, read: int, *, by_ollama: bool) -> bool:
    """Whether a server counted so few tokens that it cannot have read the whole prompt."""
    text = "\n".join(message["content"] for message in request.messages)
    if by_ollama:  # It cuts a prompt to its window, or to half of it.
        window = request.options.get("num_ctx", math.inf)
        return read >= window - 8 or read < 0.6 * tokens(text) - 200
    # No window is smaller, and a stand-in server may report any small number.
    return read >= 1024 and len(text) > 5 * read and len(text.split()) > 2 * read
