"""Makes a call through litellm. Importing this module imports litellm, which takes seconds."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import aiohttp
import httpx

from ..support import background
from ..support.text import head
from . import faults, http
from .model import UNSTATED, Fault, Reply
from .openai_wire import ReplyBuilder

# Without these, litellm fetches lists from GitHub, and loads any .env file above the working folder.
os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("LITELLM_MODE", "PRODUCTION")

import litellm as _litellm

litellm: Any = _litellm
litellm.suppress_debug_info = True
# These are about litellm's own types, and would land in the user's notebook.
warnings.filterwarnings("ignore", r"Items? '.*' on TypedDict class .* `ReadOnly`", UserWarning)
background.at_exit(litellm.close_litellm_async_clients)

# What a user may set on the module, or in the environment, that changes how litellm makes a call.
_SETTINGS = """
    callbacks input_callback success_callback failure_callback service_callback _async_input_callback
    _async_success_callback _async_failure_callback pre_call_rules post_call_rules cache max_budget headers api_base
    api_key openai_key anthropic_key openrouter_key organization project client_session aclient_session
    ssl_certificate ssl_security_level ssl_ecdh_curve force_ipv4 modify_params use_litellm_proxy proxy_auth
    model_alias_map model_fallbacks custom_provider_map custom_prompt_dict secret_manager_client
    route_all_chat_openai_to_responses enable_anthropic_prompt_caching disable_aiohttp_transport
""".split()  # noqa: SIM905
_VARIABLES = ("SSL_VERIFY", "SSL_CERTIFICATE", "SSL_SECURITY_LEVEL", "USE_LITELLM_PROXY", "LITELLM_LOG")
_ONE_ATTEMPT = {"num_retries": 0, "max_retries": 0, "timeout": 86_400}

_refused_redirects: ContextVar[list[Fault]] = ContextVar("refused_redirects")  # Set during a call of ours.


def provider_of(name: str) -> str | None:
    with suppress(litellm.BadRequestError):
        return str(litellm.get_llm_provider(name)[1])
    return None


def _guard_redirects(client: Any) -> None:
    """litellm's many HTTP clients follow any redirect with the key, and it has no setting that reaches them all."""
    build = client._build_redirect_request

    def guarded(self: Any, request: httpx.Request, response: httpx.Response) -> Any:
        refused = _refused_redirects.get(None)
        is_our_call = refused is not None and request.method == "POST"
        if is_our_call and (fault := http.refused_redirect(str(request.url), response.headers["Location"])):
            _refused_redirects.get().append(fault)  # litellm rewords what is raised.
            raise fault
        return build(self, request, response)

    client._build_redirect_request = guarded


for _library in filter(None, (httpx, sys.modules.get("httpx2"))):  # OpenAI's newer clients use the second.
    _guard_redirects(_library.Client)
    _guard_redirects(_library.AsyncClient)


def is_customised() -> bool:
    """Whether the user has set something of litellm's own, and so expects calls to go through it."""
    settings = vars(litellm)
    return (
        # litellm's Gemini route registers this callback by itself. A cache of the user's is in `cache`.
        any(value and value != ["cache"] for value in map(settings.get, _SETTINGS))
        or settings.get("ssl_verify", True) is not True
        or any(map(os.environ.get, _VARIABLES))
    )


class _ProviderReply:
    """What litellm loses of a reply: the provider's word for why it ended, and in a stream OpenRouter's bill.

    It says "stop" for errors, and for any new word.
    """

    def __init__(self) -> None:
        self.reason: str | None = None
        self.bill: dict[str, Any] = {}
        self.error: dict[str, Any] | None = None  # One that came with the status 200.

    def log(self, details: dict[str, Any]) -> None:
        """litellm's `logger_fn`, which is given the body of a whole response."""
        with suppress(TypeError, ValueError):
            body = details.get("original_response")
            self._read(body if isinstance(body, dict) else json.loads(body or ""), UNSTATED)

    def watch(self, stream: Any) -> None:
        """See each chunk before it is translated. Where there is no such parser, litellm keeps the reason."""
        if parser := getattr(stream.completion_stream, "chunk_parser", None):

            def watched(chunk: Any) -> Any:
                self._read(chunk, None)
                return parser(chunk)

            stream.completion_stream.chunk_parser = watched

    def _read(self, body: Any, default: str | None) -> None:
        match body:
            case {"error": {"code": int()}}:
                self.error = body
            case {"usage": {"cost": _} as usage}:
                self.bill = {
                    name: usage[name] for name in ("cost", "is_byok", "cost_details") if name in usage
                }
        match body:
            case (
                {"choices": [{"finish_reason": str(reason)}, *_]}  # OpenAI
                | {"stop_reason": str(reason)}  # Anthropic
                | {"delta": {"stop_reason": str(reason)}}
                | {"candidates": [{"finishReason": str(reason)}, *_]}  # Gemini
                | {"stopReason": str(reason)}  # Bedrock
                | {"done_reason": str(reason)}  # Ollama
                | {"finish_reason": str(reason)}  # Cohere
            ) if reason:
                self.reason = reason
            case {"choices": [_, *_]} | {"candidates": [_, *_]} | {"stop_reason": None}:
                self.reason = self.reason or default


async def complete(arguments: dict[str, Any], builder: ReplyBuilder) -> Reply:
    """One attempt."""
    original = _ProviderReply()
    refused: list[Fault] = []
    watching = _refused_redirects.set(refused)
    try:
        if builder.on_text:
            response = await litellm.acompletion(**arguments | _ONE_ATTEMPT)
            original.watch(response)
            await _drain(response, builder)
            original.reason = original.reason or response.received_finish_reason
        else:
            response = await litellm.acompletion(**arguments | _ONE_ATTEMPT, logger_fn=original.log)
            builder.add(_as_chunk(response))
            fields = getattr(response.choices[0], "provider_specific_fields", None) or {}
            original.reason = original.reason or fields.get("native_finish_reason")
    except Fault:
        raise
    except Exception as error:
        if refused:
            raise refused[0] from None
        has_http_error = any(isinstance(each, httpx.HTTPStatusError) for each in faults.causes(error))
        if original.error and not has_http_error:
            builder.add(original.error)
        raise _fault(error, arguments["api_base"], builder) from None
    finally:
        _refused_redirects.reset(watching)
    builder.usage = {**builder.usage, **original.bill}
    return builder.reply(_headers(response), original.reason)


def _as_chunk(response: Any) -> dict[str, Any]:
    message, usage = response.choices[0].message, getattr(response, "usage", None)
    part = {
        "content": message.content,
        "reasoning_content": getattr(message, "reasoning_content", None),
        "refusal": (getattr(message, "provider_specific_fields", None) or {}).get("refusal"),
    }
    choice = {"message": part, "finish_reason": response.choices[0].finish_reason}
    tier = getattr(response, "service_tier", None)
    return {"choices": [choice], "usage": usage and usage.model_dump(), "service_tier": tier}


async def _drain(stream: Any, builder: ReplyBuilder) -> None:
    try:
        async for chunk in stream:
            # Where the provider counted nothing, litellm ends with its own estimate, which is not among `chunks`.
            usage = getattr(chunk, "usage", None)
            usage = usage if usage and any(map(_counts_the_prompt, stream.chunks)) else None
            builder.add(chunk.model_dump() | {"usage": usage and usage.model_dump()})
    finally:
        with suppress(Exception):
            await stream.aclose()
    # When a stream just ends, litellm makes up a last chunk that says "stop".
    if not (stream.received_finish_reason or getattr(stream, "intermittent_finish_reason", None)):
        raise Fault("broken_stream", f"The reply of {builder.model.name} broke off before its end.")


def _counts_the_prompt(chunk: Any) -> bool:
    return bool((usage := getattr(chunk, "usage", None)) and usage.prompt_tokens)


def _headers(response: Any) -> Mapping[str, str]:
    """The provider's own headers, which litellm passes on under a prefix."""
    passed = getattr(response, "_hidden_params", {}).get("additional_headers") or {}
    prefix = "llm_provider-"
    return {name.removeprefix(prefix): str(text) for name, text in passed.items() if name.startswith(prefix)}


def refused_option(name: str, error: Exception) -> Fault:
    said = head(str(error).partition("Error: ")[2].partition(" To drop")[0], 300)
    advice = "Leave that out. A sub-model gets them too, unless it has sub_model_options."
    return Fault("option", f"{name} does not take its model_options: {said.rstrip('.')}. {advice}")


def _fault(error: Exception, api_base: str | None, builder: ReplyBuilder) -> Fault:
    name, chain = builder.model.name, faults.causes(error)
    if isinstance(error, litellm.UnsupportedParamsError):
        return refused_option(name, error)
    url = api_base or "https://"
    if of_proxy := next((cause for cause in chain if isinstance(cause, http.PROXY_ERRORS)), None):
        return http.proxy_fault(name, url, getattr(of_proxy, "status", None))
    if any(isinstance(cause, httpx.ConnectError | aiohttp.ClientConnectorError) for cause in chain):
        return faults.of_connecting(name, api_base, error)
    if builder.begun or any(isinstance(cause, httpx.TransportError | aiohttp.ClientError) for cause in chain):
        return faults.of_breaking(name, chain[-1], begun=builder.begun)
    # litellm remaps status codes, rewords bodies and drops headers, so prefer the provider's own response.
    answers = [cause.response for cause in chain if isinstance(cause, httpx.HTTPStatusError)]
    status = answers[-1].status_code if answers else getattr(error, "status_code", 400)
    if status == 407:
        return http.proxy_fault(name, url, status)
    headers = answers[-1].headers if answers else getattr(error, "litellm_response_headers", None) or {}
    body = str(error).removeprefix("litellm.")
    for answer in answers:
        with suppress(httpx.ResponseNotRead):
            body = answer.text or body
    return faults.of_response(builder.model, builder.request, status, body, headers)
