"""Decides which model a name or a missing name means, and which key goes to it."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

from ..errors import ConfigError
from ..settings import Settings, prefix
from ..support import masking
from .model import Model, ModelInfo

DEFAULTS = {
    "openrouter": "openrouter/openai/gpt-6.2-sol",
    "anthropic": "anthropic/claude-sonnet-5-5",
    "openai": "openai/gpt-6.2-sol",
    "gemini": "gemini/gemini-3.8-flash",
}
# Makers whose models OpenRouter lists under the same prefix, or that litellm has no provider for.
_ON_OPENROUTER = (
    "anthropic",
    "openai",
    "google",
    "meta-llama",
    "mistralai",
    "qwen",
    "deepseek",
    "x-ai",
    "moonshotai",
    "z-ai",
)


@dataclass(frozen=True)
class Choice:
    """A model that has not been opened yet. `reason` is set when we chose rather than the user."""

    model: str | Model
    api_base: str | None = None
    api_key: str | None = None
    reason: str = ""
    key_setting: str = "api_key"  # Where the user would set another key for it.

    def open(self, context_window: int | None = None, options: dict[str, Any] | None = None) -> Model:
        if not isinstance(self.model, str):
            return self.model
        if masking.MASK in (self.api_base or ""):
            setting = self.key_setting.replace("key", "base")
            raise ConfigError(
                f"The address {self.api_base} was stored without its password or key. Give all of it, as "
                f"{setting} or in RLM_{setting.upper()}, and name the model {self.model} with it."
            )
        provider, _, rest = self.model.partition("/")
        if provider == "local":
            try:
                from .local.model import open_local

                return open_local(rest)
            except ConfigError as error:
                if not self.reason:
                    raise
                keys = ", ".join(f"{name.upper()}_API_KEY" for name in DEFAULTS)
                raise ConfigError(
                    f"No model is set. Set one of {keys}, or use the local model. {error}"
                ) from None
        if provider == "endpoint":
            from .endpoint import Endpoint

            if not self.api_base:
                raise ConfigError(
                    f"{self.model} needs api_base, such as http://localhost:8000/v1, "
                    "or sub_api_base if it is the sub_model of another kind of model."
                )
            info = ModelInfo(self.model, address=self.api_base, key_name=self.key_setting)
            return Endpoint(info, rest, self.api_base, self.api_key)
        if provider == "scripted":
            raise ConfigError("The replies of a scripted model are not in its trace: pass model= to go on.")
        from .hosted import Hosted

        return Hosted(self.model, self.api_base, self.api_key, context_window, self.key_setting, options)


def choose(settings: Settings) -> tuple[Choice, Choice]:
    """The model and the sub-model."""
    model = _choose(settings.model, settings, settings.api_base, settings.api_key)
    same = settings.sub_model in (None, settings.model) and not (
        settings.sub_api_base or settings.sub_api_key
    )
    return model, model if same else choose_sub(settings)


def choose_sub(settings: Settings) -> Choice:
    """The sub-model alone, for calls outside a run. `api_key` never goes to `sub_api_base`."""
    name = settings.model if settings.sub_model is None else settings.sub_model
    base, key = settings.sub_api_base, settings.sub_api_key
    if name is None and (base or key):
        raise ConfigError(
            "sub_api_base or sub_api_key is set and sub_model is not: say which model it is for."
        )
    alike = settings.model is None or prefix(settings.model) == prefix(name)
    shares_server = alike and base in (None, settings.api_base)
    if shares_server:
        base, key = settings.api_base, key or settings.api_key
    key_setting = "api_key" if shares_server and not settings.sub_api_key else "sub_api_key"
    return replace(_choose(name, settings, base, key), key_setting=key_setting)


def _choose(
    model: str | Model | None, settings: Settings, api_base: str | None, api_key: str | None
) -> Choice:
    for name in ("model_options", "sub_model_options"):
        if masking.MASK in str(getattr(settings, name)):
            raise ConfigError(f"{name} was stored without the key in it. Give all of it, as {name}.")
    if model is None:
        if api_base or api_key:
            raise ConfigError(
                "api_base or api_key is set and model is not: say which model it is for, such as endpoint/NAME."
            )
        for provider, name in DEFAULTS.items():
            if found := _key(provider, settings):
                return Choice(
                    name, None, found[0], f"Using {name}, because no model is set and {found[1]} has a key."
                )
        return Choice(
            "local", reason="Using the local model, because no model is set and no provider key was found."
        )
    if not isinstance(model, str) or api_base or api_key:
        return Choice(model, api_base, api_key)
    provider = model.partition("/")[0]
    if provider == "openrouter" and (found := _key(provider, settings)):
        return Choice(model, None, found[0])
    has_no_own_key = provider in _ON_OPENROUTER and not _key(provider, settings)
    if has_no_own_key and (found := _key("openrouter", settings)):
        reason = f"Using {model} through OpenRouter, with the key in {found[1]}."
        return Choice(f"openrouter/{model}", None, found[0], reason)
    return Choice(model)


def _key(provider: str, settings: Settings) -> tuple[str | None, str] | None:
    """The provider's key, or None in its place if litellm finds it by itself, and where it is."""
    names = ["GOOGLE_API_KEY", "GEMINI_API_KEY"] if provider == "gemini" else [f"{provider.upper()}_API_KEY"]
    if name := next(filter(os.environ.get, names), None):
        return None, name
    path = settings.api_key_file
    if provider != "openrouter" or path is None:
        return None
    try:
        key = path.expanduser().read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        if "api_key_file" in settings.given and not isinstance(error, FileNotFoundError):
            raise ConfigError(f"Cannot read api_key_file {path}: {error}.") from None
        return None
    masking.remember(key)
    return (key, str(path)) if key else None
