"""The loopback server's profiles: what each provider checks in a request, how it counts, and what it tells.

A profile's attributes are its settings: `Server("vllm", context=2048)`, or `server.profile.context = 2048`.
"""

import json
import math
import re
import time
from contextlib import suppress
from dataclasses import replace

import provider_errors as errors
import provider_wire as wire
import schema_rules
from exchange import Status, tokens_in


class Plain:
    """Takes any request in any protocol."""

    model = "endpoint/scripted"  # As the product names it.
    base = "/v1"  # What follows the address in `api_base`.
    key = None
    price = (1, 2)
    unavailable = Status(503, "Service Unavailable")

    def __init__(self, **habits):
        for name, value in habits.items():
            if not hasattr(self, name):
                raise TypeError(f"The profile {type(self).__name__} has no setting {name}.")
            setattr(self, name, value)

    def settings(self, address):
        given = {"model": self.model, "api_base": address + self.base, "api_key": self.key}
        given["price"] = self.price if self.model.startswith("endpoint/") else None
        return {name: value for name, value in given.items() if value}

    def objections(self, seen):
        """The errors that the request earns, of which the first is sent."""
        return iter(())

    def error(self, code, message):
        return Status(
            code, message, body={"type": "error", "error": {"type": "api_error", "message": message}}
        )

    def wire(self, seen):
        if seen.protocol == "ollama":
            return wire.OllamaWire(chat=seen.path.endswith("/chat"))
        return {"anthropic": wire.AnthropicWire, "gemini": wire.GeminiWire}.get(
            seen.protocol, wire.OpenAIWire
        )()

    def reply(self, seen, say):
        return _reply(say, "scripted", seen.input_tokens, seen.max_tokens if say.thinks else None)

    def charge(self, seen):
        """The tokens that a request counts for under a rate limit."""
        return seen.input_tokens

    def limit_headers(self, reading):
        """OpenAI's rate limits guide."""
        return {
            f"x-ratelimit-limit-{reading.unit}": str(reading.limit),
            f"x-ratelimit-remaining-{reading.unit}": str(reading.remaining),
            f"x-ratelimit-reset-{reading.unit}": errors.go_duration(reading.reset),
        }

    def limited(self, reading):
        """The 429 that says how long to wait."""
        return Status(429, "Rate limit reached.", {"retry-after": str(math.ceil(reading.wait))})

    def limited_without_hints(self, reading):
        return Status(429, "Rate limit reached.")


def _reply(say, model, read, room):
    """Reasoning is paid for first, and the text gets what is left of `room`."""
    written = say.thinks + tokens_in(say.text or "")
    if room is not None and 0 <= room < written:
        thinks = min(say.thinks, room)
        text = (say.text or "")[: (room - thinks) * 4]
        say, written = replace(say, text=text, thinks=thinks, finish="length"), room
    return wire.Reply(say, model, read, written)


class PromptCache:
    """What OpenAI from GPT-5.6 on, and Anthropic, read from and write to their prompt caches.

    Both keep a start of 1,024 tokens or more that ends at a mark, once the request that wrote it has been answered.
    OpenAI adds a mark at the prompt's end unless `prompt_cache_options` is explicit. From the openai SDK's
    PromptCacheOptions, and the two providers' guides to prompt caching.
    """

    def __init__(self):
        self.since, self.read, self.written, self.plain = {}, 0, 0, 0

    @property
    def billed(self):
        """In plain input tokens, at the default models' prices."""
        return self.plain + 1.25 * self.written + 0.05 * self.read

    def bill(self, seen):
        text, starts, marked = "", [], []
        for content in [seen.body.get("system", ""), *(each["content"] for each in seen.body["messages"])]:
            for part in [{"text": content}] if isinstance(content, str) else content:
                starts.append(text := text + part.get("text", ""))
                if part.keys() & {"cache_control", "prompt_cache_breakpoint"}:
                    marked.append(text)
        if seen.protocol == "openai" and seen.body.get("prompt_cache_options") != {"mode": "explicit"}:
            marked.append(text)
        marked = [each for each in marked if tokens_in(each) >= 1024]
        found = (each for each in starts if marked and self.since.get(each, math.inf) <= seen.time)
        read = max(map(tokens_in, found), default=0)
        written = max(tokens_in(marked[-1]) - read, 0) if marked else 0
        for each in marked:
            self.since.setdefault(each, time.monotonic())
        self.read, self.written = self.read + read, self.written + written
        self.plain += seen.input_tokens - read - written
        return {"cached": read, "cache_written": written}


class Provider(Plain):
    """The checks that all providers make: path, key, model, sizes."""

    key = "sk-loopback-0123456789"  # None lets any request in.
    path = "/v1/chat/completions"  # A regular expression.
    context = max_output = None
    takes_schema = True
    prompt_cache = None  # A `PromptCache`, for a test of what is billed.
    other_models = ()  # Served beside `model`, named as the provider names them.

    @property
    def unavailable(self):
        return self.errors.unavailable

    def objections(self, seen):
        if not re.fullmatch(self.path, seen.path):
            yield self.error(404, f"Invalid URL (POST {seen.path})")
        if self.key and self.key not in self._keys(seen):
            yield self.errors.bad_key
        if not self._serves(self._model(seen)):
            yield self.errors.unknown_model(self._model(seen))
        yield from self._field_objections(seen)
        if seen.schema is not None and not self.takes_schema:
            yield getattr(self.errors, "no_schemas", errors.OpenAIErrors.no_schemas)
        if seen.schema is not None:
            yield from self._schema_objections(seen)
        yield from self._size_objections(seen)

    def error(self, code, message):
        return errors.openai(code, message, kind="server_error" if code >= 500 else "invalid_request_error")

    def reply(self, seen, say):
        if seen.protocol == "openai" and seen.is_turn and not self._streams_usage(seen):
            say = replace(say, usage=False)
        if self.prompt_cache:
            say = replace(say, **self.prompt_cache.bill(seen))
        return _reply(say, self._model(seen), seen.input_tokens, seen.max_tokens)

    def _streams_usage(self, seen):
        return seen.body.get("stream_options", {}).get("include_usage")

    def _keys(self, seen):
        scheme, _, key = seen.headers.get("authorization", "").partition(" ")
        return [key] if scheme == "Bearer" else []

    def _model(self, seen):
        return seen.body.get("model")

    def _serves(self, model):
        return model in (self.model.partition("/")[2], *self.other_models)

    def _field_objections(self, seen):
        return ()

    def _schema_objections(self, seen):
        return ()

    def _size_objections(self, seen):
        if self.max_output and (seen.max_tokens or 0) > self.max_output:
            yield self.errors.max_tokens(seen.max_tokens, self.max_output)
        if seen.input_tokens > self.context:
            yield self.errors.overflow(seen.input_tokens, self.context)


def _default_model(provider):
    from rlm_kernel.models.select import DEFAULTS  # Not at the top: the plain profile needs no product.

    return DEFAULTS[provider]


class OpenAI(Provider):
    errors = errors.OpenAIErrors
    context, max_output = 922_000, 128_000  # The hosted models' sizes are from litellm's list.
    reasons = True  # Whether the model is a reasoning model.
    FIELDS = re.compile(  # The openai SDK's CompletionCreateParams.
        "messages|model|audio|frequency_penalty|function_call|functions|logit_bias|logprobs|max_tokens|"
        "max_completion_tokens|metadata|modalities|moderation|n|parallel_tool_calls|prediction|presence_penalty|"
        "prompt_cache_(key|options|retention)|reasoning_effort|response_format|safety_identifier|seed|stop|store|"
        "service_tier|stream|stream_options|temperature|tool_choice|tools|top_logprobs|top_p|user|verbosity|"
        "web_search_options"
    )

    def __init__(self, **habits):
        super().__init__(**{"model": _default_model("openai"), **habits})

    def charge(self, seen):
        """The larger of the two, says the rate limits guide."""
        return max(seen.input_tokens, seen.max_tokens or 0)

    def limited(self, reading):
        if reading.asked > reading.limit:
            return self.errors.above_the_minute(reading.asked, reading.limit)
        used = reading.limit - reading.remaining
        return self.errors.per_minute(reading.unit, reading.wait, reading.limit, used, reading.asked)

    def limited_without_hints(self, reading):
        if reading.asked > reading.limit:
            return self.limited(reading)
        return errors.openai(429, "Rate limit reached.", "rate_limit_exceeded", kind=reading.unit)

    def _field_objections(self, seen):
        body = seen.body
        for name in body:
            if not self.FIELDS.fullmatch(name):
                yield errors.openai(400, f"Unrecognized request argument supplied: {name}")
        if "stream_options" in body and not seen.is_turn:
            message = "The 'stream_options' parameter is only allowed when 'stream' is enabled."
            yield errors.openai(400, message, param="stream_options")
        if self.reasons and "max_tokens" in body:
            yield errors.OpenAIErrors.wants_max_completion_tokens
        if self.reasons and body.get("temperature") not in (None, 1):
            yield errors.OpenAIErrors.temperature(body["temperature"])

    def _schema_objections(self, seen):
        return _openai_schema_objections(self.errors, seen)


def _openai_schema_objections(catalogue, seen):
    named = seen.body["response_format"]["json_schema"]
    for why in schema_rules.openai_objections(seen.schema, named.get("strict")):
        yield catalogue.schema(why, named.get("name"))


class Azure(OpenAI):
    errors = errors.AzureErrors
    base = ""
    path = "/openai/(deployments/[^/]+|v1)/chat/completions"

    def __init__(self, **habits):
        super().__init__(**{"model": _default_model("openai").replace("openai/", "azure/"), **habits})

    def objections(self, seen):
        if "/deployments/" in seen.path and "api-version" not in seen.query:
            yield errors.azure(404, "Resource not found")
        yield from super().objections(seen)

    def error(self, code, message):
        return errors.azure(code, message)

    def wire(self, seen):
        return wire.AzureWire()

    def charge(self, seen):
        """Both, says Microsoft's page on managing quota."""
        return seen.input_tokens + (seen.max_tokens or 0)

    def limit_headers(self, reading):
        """OpenAI's names, but the reset is in bare seconds. From replies that users logged."""
        return super().limit_headers(reading) | {
            f"x-ratelimit-reset-{reading.unit}": str(math.ceil(reading.reset)),
            f"x-ratelimit-renewalperiod-{reading.unit}": str(math.ceil(reading.window)),
        }

    def limited(self, reading):
        return self.errors.per_minute(reading.unit, reading.wait)

    def limited_without_hints(self, reading):
        return errors.azure(429, "Rate limit is exceeded.")

    def _keys(self, seen):
        return [seen.headers.get("api-key"), *super()._keys(seen)]

    def _model(self, seen):
        return seen.path.split("/")[3] if "/deployments/" in seen.path else super()._model(seen)


class Anthropic(Provider):
    errors = errors.AnthropicErrors
    base, path = "", "/v1/messages"
    context, max_output = 1_000_000, 128_000
    # The docs allow `output_format` under its beta header "for a transition period". False ends that period.
    takes_output_format = True
    FIELDS = re.compile(  # The anthropic SDK's MessageCreateParams, and the older fields that it has dropped.
        "max_tokens|messages|model|cache_control|container|diagnostics|inference_geo|metadata|output_config|"
        "service_tier|speed|stop_sequences|system|thinking|tool_choice|tools|stream|"
        "output_format|temperature|top_k|top_p"
    )

    def __init__(self, **habits):
        super().__init__(**{"model": _default_model("anthropic"), **habits})

    def error(self, code, message):
        return errors.anthropic(code, message)

    def reply(self, seen, say):
        if seen.schema is not None and say.finish == "stop":
            with suppress(ValueError):
                meant = json.loads(say.text or "")
                if (allowed := schema_rules.constrained(meant, seen.schema)) != meant:
                    say = replace(say, text=json.dumps(allowed))
        return super().reply(seen, say)

    def limit_headers(self, reading):
        """platform.claude.com/docs/en/api/rate-limits, by which `max_tokens` counts for nothing."""
        reset = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(math.ceil(time.time() + reading.reset)))
        remaining = round(reading.remaining, -3) if reading.unit == "tokens" else reading.remaining
        return {
            f"anthropic-ratelimit-{unit}-{name}": str(value)
            for unit in (["input-tokens", "tokens"] if reading.unit == "tokens" else ["requests"])
            for name, value in {"limit": reading.limit, "remaining": remaining, "reset": reset}.items()
        }

    def limited(self, reading):
        return self.errors.per_minute(reading.unit, reading.wait, reading.limit)

    def _keys(self, seen):
        return [seen.headers.get("x-api-key")]

    def _field_objections(self, seen):
        body = seen.body
        if "anthropic-version" not in seen.headers:
            yield self.error(400, "anthropic-version: header is required")
        if "max_tokens" not in body:
            yield self.error(400, "max_tokens: Field required")
        for name in body:
            if not self.FIELDS.fullmatch(name):
                yield self.error(400, f"{name}: Extra inputs are not permitted")
        has_beta = "structured-outputs-2025-11-13" in seen.headers.get("anthropic-beta", "")
        if "output_format" in body and not (has_beta and self.takes_output_format):
            yield self.errors.old_output_format
        if body.get("temperature") not in (None, 1):
            yield self.errors.temperature
        if not body.get("messages"):
            yield self.error(400, "messages: at least one message is required")
        if body["messages"][0]["role"] == "system":  # The wording is unchecked.
            yield self.error(
                400, "messages.0: use the top-level 'system' parameter for the initial system prompt"
            )
        if not all(seen.texts):
            yield self.error(400, "messages: text content blocks must be non-empty")
        for name, texts in {"messages": seen.texts, "system": [seen.system]}.items():
            if any(text.isspace() for text in texts):
                yield self.error(400, f"{name}: text content blocks must contain non-whitespace text")
        if body["messages"][-1]["role"] == "assistant":
            yield self.errors.prefill

    def _schema_objections(self, seen):
        field = "output_format" if "output_format" in seen.body else "output_config.format"
        return map(self.errors.schema, schema_rules.anthropic_objections(seen.schema, field))


class Gemini(Provider):
    """Counts only input tokens, and sends no rate-limit headers: ai.google.dev/gemini-api/docs/rate-limits."""

    errors = errors.GeminiErrors
    base, path = "/v1beta", "/v1beta/models/[^/:]+:(generateContent|streamGenerateContent)"
    context, max_output = 1_048_576, 65_536
    FIELDS = re.compile(  # What google-genai sends, in either spelling.
        "model|contents|tools|tool_?config|safety_?settings|system_?instruction|generation_?config|"
        "cached_?content|service_?tier",
        re.IGNORECASE,
    )

    def __init__(self, **habits):
        super().__init__(**{"model": _default_model("gemini"), **habits})

    def error(self, code, message):
        return errors.gemini(code, message)

    def limit_headers(self, reading):
        return {}

    def limited(self, reading):
        return self.errors.per_minute(reading.unit, reading.wait, reading.limit)

    def limited_without_hints(self, reading):
        return self.errors.exhausted

    def _keys(self, seen):
        return [seen.headers.get("x-goog-api-key"), seen.query.get("key")]

    def _model(self, seen):
        return seen.path.rpartition("/")[2].partition(":")[0]

    def _field_objections(self, seen):
        """The first two wordings are unchecked."""
        for name in seen.body:
            if not self.FIELDS.fullmatch(name):
                yield self.error(
                    400, f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.'
                )
        roles = [content.get("role", "user") for content in seen.body["contents"]]
        if not set(roles) <= {"user", "model"}:
            yield self.error(400, "Please use a valid role: user, model.")
        if roles[-1] == "model":
            yield self.error(400, "Requests ending with a model turn are not supported.")


class OpenRouter(Provider):
    errors = errors.OpenRouterErrors
    base, path = "/api/v1", "/api/v1/chat/completions"
    context = 1_050_000
    price = (2, 10)  # Dollars for a million tokens, from which each reply's cost is reported.
    byok = False  # With the user's own key upstream, `cost` is only OpenRouter's fee, here none.
    affords = None  # The most output tokens that the credit covers.

    def __init__(self, **habits):
        super().__init__(**{"model": _default_model("openrouter"), **habits})

    def error(self, code, message):
        return errors.openrouter(code, message)

    def wire(self, seen):
        return wire.OpenRouterWire()

    def reply(self, seen, say):
        """The openrouter SDK's ChatUsage and CostDetails."""
        reply = super().reply(seen, say)
        read, written = reply.read * self.price[0] / 1e6, reply.written * self.price[1] / 1e6
        details = {
            "upstream_inference_cost": read + written,
            "upstream_inference_prompt_cost": read,
            "upstream_inference_completions_cost": written,
        }
        cost = 0 if self.byok else read + written
        return replace(reply, more_usage={"cost": cost, "is_byok": self.byok, "cost_details": details})

    def limit_headers(self, reading):
        return {}

    def limited(self, reading):
        if reading.unit == "tokens":  # OpenRouter limits only requests itself.
            return self.errors.upstream_limit
        return self.errors.per_minute(reading.wait, reading.limit)

    def limited_without_hints(self, reading):
        return self.errors.upstream_limit

    def _streams_usage(self, seen):
        return True

    def _schema_objections(self, seen):
        return _openai_schema_objections(self.errors, seen) if self._model(seen).startswith("openai/") else ()

    def _size_objections(self, seen):
        if seen.input_tokens + (seen.max_tokens or 0) > self.context:
            yield self.errors.overflow(seen.input_tokens, self.context, seen.max_tokens or 0)
        if self.affords is not None and (asked := seen.max_tokens or 65_536) > self.affords:
            yield self.errors.can_only_afford(self.affords, asked)


class Ollama(Provider):
    errors = errors.OllamaErrors
    model, key = "ollama_chat/qwen3", None
    base, path = "", "/api/(chat|generate)"
    context = 4096  # Unless the request has `options.num_ctx`.
    trained_context = 40_960  # The most that `num_ctx` can give.

    def error(self, code, message):
        return errors.bare(code, message)

    def show(self):
        """The answer of /api/show, whose context length is not the one in use."""
        sizes = {"general.architecture": "qwen3", "qwen3.context_length": self.trained_context}
        return {"template": "", "model_info": sizes, "capabilities": ["completion"]}

    def reply(self, seen, say):
        return replace(super().reply(seen, say), read=self._kept(seen))

    def _window(self, seen):
        return min(seen.body.get("options", {}).get("num_ctx", self.context), self.trained_context)

    def _kept(self, seen):
        """The tokens that reach the model.

        Old messages go first, but never the system prompt or the last message (Ollama's server/prompt.go).
        If that is not enough, half the window is kept: its log says "limit=2050" for a window of 4096.
        """
        window, texts, kept = self._window(seen), seen.texts, seen.input_tokens
        for message, text in zip(seen.body.get("messages", [])[:-1], texts, strict=False):
            if kept > window and message["role"] != "system":
                kept -= len(text) // 4
        return kept if kept <= window else window // 2 + 2

    def _size_objections(self, seen):
        seen.cut = self._kept(seen) < seen.input_tokens
        if seen.cut and seen.body.get("truncate") is False:
            yield self.errors.overflow(seen.input_tokens, self._window(seen))


class VLLM(Provider):
    errors = errors.VLLMErrors
    model = "endpoint/Qwen/Qwen3-8B"
    context = 32_768  # max_model_len, which the prompt and `max_tokens` share.

    def error(self, code, message):
        return errors.vllm(code, message)

    def _size_objections(self, seen):
        asked = seen.max_tokens or 0
        if asked > self.context:
            yield self.errors.max_tokens(asked, self.context)
        if seen.input_tokens + asked > self.context:
            yield self.errors.overflow(seen.input_tokens, self.context, asked)


class LMStudio(Provider):
    errors = errors.LMStudioErrors
    model, key = "endpoint/qwen/qwen3-8b", None
    context = 4096

    def error(self, code, message):
        return errors.bare(code, message)

    def _field_objections(self, seen):
        if seen.body.get("response_format", {}).get("type") == "json_object":
            yield self.errors.json_object

    def _size_objections(self, seen):
        if seen.input_tokens >= self.context:
            yield self.errors.overflow(seen.input_tokens, self.context)


class LlamaCpp(Provider):
    """Serves its one model under any name, and checks only the prompt's size."""

    errors = errors.LlamaCppErrors
    model, key = "endpoint/qwen3-8b.gguf", None
    path = "(/v1)?/chat/completions"
    context = 8192

    def error(self, code, message):
        return errors.llamacpp(code, message)

    def _serves(self, model):
        return True


PROFILES = {
    profile.__name__.lower(): profile
    for profile in (Plain, OpenAI, Azure, Anthropic, Gemini, OpenRouter, Ollama, VLLM, LMStudio, LlamaCpp)
}
