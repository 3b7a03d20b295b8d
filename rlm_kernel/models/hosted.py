"""Any model that litellm knows: its limits, price and key, and whether a call goes through litellm or directly."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from functools import lru_cache

from ..errors import SetupError
from ..support import masking
from . import http, openai_wire, prompt_cache
from . import litellm as through_litellm
from .direct import WIRES, Json
from .litellm import litellm
from .model import ModelInfo, OnText, Reply, Request
from .prices import Prices

_LISTED_IN_FULL = ("openai", "anthropic", "deepseek")
_OLLAMA = ("ollama", "ollama_chat")
# Ollama's own default cuts prompts short, and a model's whole window may not fit in memory.
_OLLAMA_WINDOW = 16_384
# How litellm's variables for a server end, and how they start if that is not with the provider's name.
_NAMES_A_SERVER = ("API_BASE", "BASE_URL", "URL", "ENDPOINT", "HOST", "PROJECT")
_VARIABLE_PREFIXES = {
    "azure_text": "AZURE",
    "bedrock": "AWS_BEDROCK_RUNTIME",
    "cohere_chat": "COHERE",
    "huggingface": "HF",
    "ollama_chat": "OLLAMA",
    "text-completion-openai": "OPENAI",
    "vertex_ai": "VERTEXAI",
}
# Options that litellm only rewords. With any other, the call goes through it.
_KNOWN_OPTIONS = {
    "temperature",
    "top_p",
    "seed",
    "stop",
    "reasoning_effort",
    "frequency_penalty",
    "presence_penalty",
}


class Hosted:
    """A model of one of litellm's providers."""

    def __init__(
        self,
        name: str,
        api_base: str | None,
        api_key: str | None,
        window: int | None,
        key_setting: str = "api_key",
        options: Json | None = None,
    ) -> None:
        """`window` is the user's `context_window`. The `model_options` may ask for a service with another price."""
        try:
            self._model, self._provider, _, found_base = litellm.get_llm_provider(name)
        except litellm.BadRequestError:
            raise SetupError(
                f"The model {name!r} names no known provider: write it as provider/model, as endpoint/NAME or as local.",
                "unknown_model",
            ) from None
        wire = WIRES.get(self._provider)
        key_name, key = self._find_key(name, api_base, api_key, key_setting)
        # Given no key, litellm would send the provider's own from the environment to `api_base`.
        given_key = key if api_base or api_key else None
        self._connection: Json = {"model": name, "api_base": api_base, "api_key": given_key}
        if api_base and not api_key:
            self._connection |= _sign_in(self._provider, options or {})
        googles = os.environ.get("GOOGLE_GEMINI_BASE_URL", "").rstrip("/")  # litellm does not read it.
        if self._provider == "gemini" and googles and not (api_base or os.environ.get("GEMINI_API_BASE")):
            api_base = self._connection["api_base"] = googles.removesuffix("/v1beta") + "/v1beta"
        base = api_base or (wire.find_base() if wire else self._provider)
        self._headers = _anthropics_headers() if self._provider == "anthropic" else {}
        listed = self._listing(name)
        prices = (listed.get("input_cost_per_token") or 0, listed.get("output_cost_per_token") or 0)
        free = self._provider in _OLLAMA or (listed and name.endswith(":free"))
        self.info = ModelInfo(
            name,
            (window or _OLLAMA_WINDOW) if self._provider in _OLLAMA else listed.get("max_input_tokens"),
            listed.get("max_output_tokens"),
            (prices[0] * 1e6, prices[1] * 1e6) if any(prices) or free else None,
            takes_schema=bool(
                listed.get("supports_response_schema", not listed or self._provider in _OLLAMA)
            ),
            takes_images=_takes_images(listed, self._provider),
            address=api_base or litellm.api_base or (base if wire else _address(self._provider, found_base)),
            server=http.server_key(base, key),
            key_name=key_name,
            reports_cost=self._provider == "openrouter",
            prompt_cache=prompt_cache.of_model(name, listed, self._makers_listing()),
        )
        self._prices = Prices(self.info, self._provider, options or {})
        self.info = replace(self.info, price=self._prices.price)
        self._poster = None
        is_plain_chat = listed.get("mode", "chat") == "chat" and not self._model.startswith("responses/")
        # Anthropic's OAuth tokens, and Gemini's previews, need other headers or addresses.
        is_special = (key or "").startswith("sk-ant-oat") or listed.get("gemini_uses_v1alpha_api")
        if wire and key and is_plain_chat and not (is_special or any(map(os.getenv, wire.other_variables))):
            headers = self._headers | wire.headers(key)
            self._poster = http.Poster(name, wire.url(base, self._model), headers)

    def _find_key(
        self, name: str, api_base: str | None, api_key: str | None, setting: str
    ) -> tuple[str, str | None]:
        """Where the user sets the key, and the key if we know it."""
        if api_key or api_base:
            return setting, api_key or "none"
        variable, wire = f"{self._provider.upper()}_API_KEY", WIRES.get(self._provider)
        if found := wire and wire.find_key():
            return found
        if wire and not litellm.validate_environment(name)["keys_in_environment"]:
            raise SetupError(f"There is no key for {name}: set {variable}, or pass {setting}.", "auth")
        return variable, os.environ.get(variable)

    def _listing(self, name: str) -> Json:
        """The entry in litellm's bundled list. `get_model_info` would ask some providers over the network."""
        for candidate in (f"{self._provider}/{self._model}", name, self._model):
            listed: Json = litellm.model_cost.get(candidate, {})
            if listed.get("litellm_provider", "").startswith(self._provider):
                return listed
        return {}

    def _makers_listing(self) -> Json:
        """OpenRouter passes a maker's cache marks on, and its entries do not say so."""
        listed: Json = litellm.model_cost.get(self._model.partition("/")[2], {})
        return listed if self._provider == "openrouter" else {}

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        if self._provider in _OLLAMA:
            # Old versions cut the prompt anyway.
            uncut = {"num_ctx": self.info.window, "extra_body": {"truncate": False}}
            request = replace(request, options=uncut | request.options)
        if self._provider not in ("openai", "azure") and openai_wire.is_open(request.schema):
            request = replace(request, schema=None)  # litellm or the provider may close it, which leaves {}.
        builder = openai_wire.ReplyBuilder(self.info, request, on_text)
        options = openai_wire.options(self.info.name, request, stream=bool(on_text))
        messages, fields = prompt_cache.marked(request, self.info.prompt_cache)
        own = {*request.options, *options.get("extra_body", ())}
        if fields and not own & {"prompt_cache_options", "prompt_cache_retention"}:
            options["extra_body"] = fields | options.get("extra_body", {})
        if self._poster and not on_text and (worded := self._direct_options(request, options)) is not None:
            wire = WIRES[self._provider]
            reply = await self._poster.post(wire.body(self._model, messages, worded), builder, wire.read)
        else:
            arguments = self._for_litellm(options) | self._connection | {"messages": messages}
            reply = await through_litellm.complete(arguments, builder)
        if reply.input_tokens is None:
            return reply
        cost = self._prices.cost(builder.usage, builder.tier) if reply.cost is None else reply.cost
        return replace(reply, cost=cost, cached_tokens=reply.cached_tokens or 0)

    def _direct_options(self, request: Request, options: Json) -> Json | None:
        """The options in the provider's words, or None if only litellm can make this call as the user expects."""
        if request.options.keys() - _KNOWN_OPTIONS or through_litellm.is_customised():
            return None
        # litellm has rules of its own for blank messages.
        if not all(message["content"].strip() for message in request.messages):
            return None
        worded = self._provider_options(options)
        return None if "tools" in worded else worded  # Older models get a schema as a tool.

    def _for_litellm(self, options: Json) -> Json:
        if self._headers:
            options = options | {"extra_headers": self._headers | (options.get("extra_headers") or {})}
        if self._provider == "azure":  # A deployment's name says nothing of its model.
            options = {"allowed_openai_params": ["reasoning_effort"]} | options
        if self._provider != "anthropic" or "response_format" not in options or "output_config" in options:
            return options
        known = {name: item for name, item in options.items() if name in (*_KNOWN_OPTIONS, "response_format")}
        config = self._provider_options(known).get("output_config", {})
        if "format" not in config:
            return options
        others = {name: item for name, item in options.items() if name != "response_format"}
        return others | {"output_config": config}

    def _provider_options(self, options: Json) -> Json:
        try:
            return _translate_options(self._model, self._provider, json.dumps(options), litellm.drop_params)
        except litellm.BadRequestError as error:
            raise through_litellm.refused_option(self.info.name, error) from None


def _sign_in(provider: str, options: Json) -> Json:
    """litellm's arguments to use a cloud's sign-in, with no fallback to a key in the environment."""
    names = ("azure_ad_token", "tenant_id", "client_id", "client_secret")
    variables = ("AZURE_AD_TOKEN", "AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET")
    given = list(map(options.get, names, map(os.environ.get, variables)))
    if provider == "azure" and (given[0] or all(given[1:])):
        return dict(zip(names, given, strict=True), api_key=None)
    return {"api_key": ""} if provider == "bedrock" else {}


def _anthropics_headers() -> dict[str, str]:
    """The headers in the variable of Anthropic's SDK, which litellm does not read."""
    lines = (line.partition(":") for line in os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines())
    headers = {name.strip().lower(): text.strip() for name, colon, text in lines if colon}
    masking.remember_named(headers, are_headers=True)
    return {name: text for name, text in headers.items() if name != "x-api-key"}


def _address(provider: str, found_base: str | None) -> str:
    """What tells a provider's servers apart where litellm chooses one. Most bases it finds only as it calls."""
    prefixes = (provider.upper(), _VARIABLE_PREFIXES.get(provider, provider.upper()))
    named = (os.environ.get(f"{prefix}_{ending}") for prefix in prefixes for ending in _NAMES_A_SERVER)
    return found_base or " ".join(dict.fromkeys(filter(None, named)))


def _takes_images(listed: Json, provider: str) -> bool | None:
    """Whether a model takes images, or None if that is not known.

    litellm's list says nothing of a model that takes none, and for most providers also of some that do.
    """
    if "supports_vision" in listed:
        return bool(listed["supports_vision"])
    return False if listed and provider in _LISTED_IN_FULL else None


@lru_cache(maxsize=64)
def _translate_options(model: str, provider: str, options: str, drop_params: bool) -> Json:
    worded: Json = litellm.get_optional_params(
        model=model, custom_llm_provider=provider, drop_params=drop_params, **json.loads(options)
    )
    if schema := worded.pop("output_format", None):  # litellm uses a field that Anthropic has deprecated.
        worded["output_config"] = worded.get("output_config", {}) | {"format": schema}
    worded |= worded.pop("extra_body", None) or {}
    return {name: item for name, item in worded.items() if name not in ("stream", "json_mode")}
