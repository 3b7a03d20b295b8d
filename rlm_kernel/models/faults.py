"""Reads a server's error as a `Fault`: what kind it is, what it teaches, and what the user can do."""

from __future__ import annotations

import json
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..support.text import head
from . import rate_limits
from .model import Fault, ModelInfo, Request


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_OVERFLOW = _any_of(
    r"(\b\w{1,20} )?context[ _]?(length|window|size|limit)[ _]?\w*",
    r"prompt is too long|too many (input )?tokens|input token count|maximum model length|request_too_large",
    r"n_keep\W+\d* ?>= ?n_ctx|max_model_len|input tokens exceed",
)
_WINDOW = _any_of(
    r"(?:context (?:length|size|window)(?: is| of(?: only)?| \()? ?|n_ctx\W+|tokens > |allowed \(?)(\d{3,})",
    r"max_model_len\W+(?:max_total_tokens\W+)?(\d{3,})",
    r"exceed context limit: \d+ \+ \d+ > (\d+)",
    r"exceed the configured limit of (\d+)",
)
_OUTPUT = _any_of(
    r"(?:supports at most|max_tokens: \d+ >|max_tokens\W.*?(?:less than or equal to|<=|\[1,)) ?\W?(\d+)"
)
_OUTPUT_BELOW = _any_of(r"maxOutputTokens.*? to (\d+) \(exclusive\)")
_AFFORDABLE = _any_of(r"can only afford (\d+)")
_TOKENS_PER_MINUTE = _any_of(r"request too large.*?tokens per min.*?Limit:? (\d+)")
_NO_MODEL = _any_of(
    r"model_not_found|DeploymentNotFound|not a valid model|(unknown|invalid) model",
    r"\bmodel\W+[\w./:@-]*\W*(is |was )?(not found|does not exist)",
)
_BAD_KEY = _any_of(r"api.key.(not.valid|expired)|invalid.api.key|API_KEY_INVALID")
_NO_CREDIT = _any_of(
    r"insufficient_quota|credit.balance.(is too low( to access)?|exhausted)|prepayment credits are depleted",
    r"exceeded your current quota.*platform\.openai",
)
_QUOTA_SPENT = _any_of(
    r"API usage limits|(spend|usage)_limit_(reached|exceeded)|PerDay|[ -]per[ -]day|limit: 0\b"
)
_REGION = _any_of(r"location is not supported")
_FLAGGED = _any_of(r"moderation|was flagged|flagged_input|content_filter|content management policy")
# A guardrail or a firewall may answer one record with a 403 in any words, so only these end a job.
_BARRED = _any_of(
    r"\b(key|token|credentials?|account|project|region|country|budget|subscription|deployment)\b",
    r"not (allowed|authorized)|permission|access to|virtual network",
)
_BLOCKED = _any_of(r"guardrail|request blocked|<html|<!doctype")
_LIMIT_NAME = _any_of(r"use .?max_completion_tokens")
_OUT_OF_ROOM = _any_of(r"could not finish the message because max_tokens")
_COUNTS_THE_REPLY = _any_of(r"max_tokens|output tokens|in the (output|completion)")
_MOST_CHARS_READ = 10_000  # Characters of an error. One that quotes its request may be far longer.
_FEWEST_TOKENS = 64  # Credit for a shorter reply than this is as good as none.


class _Error:
    """A server's error. `said` is its own sentence."""

    def __init__(self, body: str, request: Request) -> None:
        self.body = re.sub(r"\\+[nrt]", "\n", body[:_MOST_CHARS_READ])
        self.said = head(" ".join(" ".join(_messages(body))[:_MOST_CHARS_READ].split()), 300)
        self._sent = "\n".join(each["content"] for each in request.messages).lower()

    def says(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Some errors quote the request, so words that were sent do not count."""
        return next((each for each in pattern.finditer(self.body) if each[0].lower() not in self._sent), None)

    def number(self, pattern: re.Pattern[str]) -> int | None:
        found = self.says(pattern)
        return int(found[found.lastindex or 0]) if found else None


def _messages(body: str) -> Iterator[str]:
    """The sentences in an error's JSON. OpenRouter holds the provider's whole error in its own."""
    parsed: Any = None
    with suppress(ValueError, RecursionError):
        parsed = json.loads(body)
    match parsed[0] if isinstance(parsed, list) and parsed else parsed:
        case {"error": {"message": str(message), "metadata": {"raw": str(raw)}}}:
            yield f"{message}:"
            yield from _messages(raw)
        case {"error": {"message": str(message)} | str(message)} | {"message": str(message)}:
            yield message
        case _:
            yield body


def of_response(
    model: ModelInfo, request: Request, status: int, body: str, headers: Mapping[str, str]
) -> Fault:
    """An HTTP error as a fault."""
    error, wait = _Error(body, request), rate_limits.retry_after(headers, body[:_MOST_CHARS_READ])
    fault = (
        _account_fault(model.name, status, error, wait, model.key_name)
        or _overflow_fault(status, error)
        or _transient_fault(model.name, status, error, wait)
        or _request_fault(model.name, status, error)
    )
    fault.limits = rate_limits.read(headers)
    return fault


def _account_fault(name: str, status: int, error: _Error, wait: float | None, key: str) -> Fault | None:
    if status >= 500 or "in_flight_budget_exhausted" in error.body:
        return None
    if status == 402 or error.says(_NO_CREDIT):
        message = f"The account behind {key} has no credit for {name}: add some, or use another key."
        affordable = error.number(_AFFORDABLE) or 0
        return Fault("auth", message, max_output=affordable if affordable >= _FEWEST_TOKENS else None)
    # Gemini names a wait of seconds even for a day's quota. Others have days that slide, and mean their wait.
    if (spent := error.says(_QUOTA_SPENT)) and (wait is None or wait > 3600 or "per day" not in spent[0]):
        return Fault("auth", f"The quota of {name} is used up, and waiting will not help: {error.said}")
    if status == 401 or error.says(_BAD_KEY):
        return Fault(
            "auth", f"The key for {name} is missing or was refused (HTTP {status}): set a valid one in {key}."
        )
    is_barred = _BARRED.search(error.said) and not (_BLOCKED.search(error.said) or error.says(_FLAGGED))
    if (status == 403 and is_barred) or error.says(_REGION):
        return Fault("auth", f"{name} may not be used from here or with this key: {error.said}")
    if status == 404 or error.says(_NO_MODEL):
        cause = "has nothing that may serve" if "policy" in error.said else "does not know the model"
        advice = "" if "policy" in error.said else " (check its name, and api_base if set)"
        return Fault("unknown_model", f"The server {cause} {name}{advice}: {error.said}")
    return None


def _overflow_fault(status: int, error: _Error) -> Fault | None:
    minute = error.number(_TOKENS_PER_MINUTE)
    if not (minute or status == 413 or (status != 429 and error.says(_OVERFLOW))):
        return None
    window = minute or error.number(_WINDOW)
    return Fault("overflow", error.said, window=window, counts_the_reply=bool(error.says(_COUNTS_THE_REPLY)))


def _transient_fault(name: str, status: int, error: _Error, wait: float | None) -> Fault | None:
    if status == 402 and wait and wait > 10:
        wait = None  # OpenRouter names two minutes, but frees its budget as each call ends.
    if status in (402, 429):
        return Fault("rate_limit", f"{name} is rate limited: {error.said}", retry_after=wait)
    if status >= 500 or status in (408, 409):
        message = f"{name} failed with HTTP {status}: {error.said}"
        return Fault("server", message, retry_after=wait, status=status)
    return None


def _request_fault(name: str, status: int, error: _Error) -> Fault:
    if error.says(_OUT_OF_ROOM):
        return Fault("truncated", error.said)
    if status == 403 or error.says(_FLAGGED):
        return Fault("refusal", f"The provider refused the input: {error.said}")
    fault = Fault("rejected", f"{name} rejected the request (HTTP {status}): {error.said}")
    below = error.number(_OUTPUT_BELOW)
    fault.max_output = below - 1 if below else error.number(_OUTPUT)
    fault.limit_name = "max_completion_tokens" if error.says(_LIMIT_NAME) else None
    return fault


def of_connecting(name: str, address: str | None, error: BaseException) -> Fault:
    """The fault for a connection that could not be made."""
    where = f"at {address}" if address else "at its provider"
    ssl_error = next((each for each in reversed(causes(error)) if isinstance(each, ssl.SSLError)), None)
    reason = getattr(ssl_error, "verify_message", None) or getattr(ssl_error, "reason", None)
    is_untrusted = isinstance(ssl_error, ssl.SSLCertVerificationError)
    if is_untrusted:
        text = f"its certificate is not trusted ({reason}). If you trust its issuer, set SSL_CERT_FILE."
    elif ssl_error:
        text = f"no secure connection could be made ({reason}). Check that it serves https."
    else:
        text = "check that the server is up, and api_base and the network."
    return Fault("unreachable", f"Cannot reach {name} {where}: {text}", lasting=is_untrusted)


def of_breaking(name: str, error: BaseException, *, begun: bool) -> Fault:
    """The fault for a connection that broke once the request was sent. `begun` says if some reply had come."""
    kind = "broken_stream" if begun else "connection"
    return Fault(kind, f"The connection to {name} broke: {type(error).__name__}.")


def causes(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain
