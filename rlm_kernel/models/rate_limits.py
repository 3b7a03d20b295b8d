"""Reads what a server says of its rate limits, in headers and in the body of an error."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime

from .model import RateLimit

_PART = r"(\d+(?:\.\d+)?) ?(ms|milliseconds?|h|m|s|seconds?)"
_DURATION = rf"(?:{_PART})+(?![a-z])"
_IN_BODY = re.compile(rf"(?:retryDelay\W+|(?:try again|retry) (?:in|after) )({_DURATION})", re.IGNORECASE)
_RESET_IN_BODY = re.compile(r"X-RateLimit-Reset\W+(\d{10,13})", re.IGNORECASE)
_SECONDS = {"h": 3600, "m": 60, "ms": 0.001, "millisecond": 0.001, "milliseconds": 0.001}
# Each limit's headers, with a place for "limit", "remaining" or "reset".
_HEADERS = (
    *((unit, f"x-ratelimit-{{}}-{unit}") for unit in ("requests", "tokens")),
    *(
        (unit, f"anthropic-ratelimit-{unit}-{{}}")
        for unit in ("requests", "tokens", "input-tokens", "output-tokens")
    ),
    ("tokens", "x-ratelimit-{}-project-tokens"),
    ("requests", "x-ratelimit-{}"),
)
_NAMES = [(unit, *map(form.format, ("limit", "remaining", "reset"))) for unit, form in _HEADERS]


def read(headers: Mapping[str, str]) -> tuple[RateLimit, ...]:
    """The limits that `headers` state in full, and not as -1. The mapping must find names in lower case."""
    found = []
    for unit, limit, remaining, reset in _NAMES:
        if limit in headers:
            with suppress(KeyError, ValueError):
                found.append(
                    RateLimit(
                        unit, float(headers[limit]), float(headers[remaining]), _seconds_until(headers[reset])
                    )
                )
    return tuple(each for each in found if 0 <= each.remaining <= each.limit < 1e18 and each.limit)


def retry_after(headers: Mapping[str, str], body: str) -> float | None:
    """The seconds that an error asks for, if it names any."""
    for name, unit in (("retry-after-ms", "ms"), ("retry-after", "")):
        with suppress(KeyError, ValueError):
            if seconds := _seconds_until(headers[name] + unit):
                return seconds
    # Gemini states its wait twice, once rounded down.
    waits = [found[1] for pattern in (_IN_BODY, _RESET_IN_BODY) for found in pattern.finditer(body)]
    return max(map(_seconds_until, waits), default=None)


def _seconds_until(text: str) -> float:
    """The seconds until a moment that is given as a duration, a Unix time in s or ms, or a date."""
    if re.fullmatch(_DURATION, text := text.strip(), re.IGNORECASE):
        parts = re.findall(r"([\d.]+) ?([a-z]+)", text.lower())
        return sum(float(number) * _SECONDS.get(unit, 1) for number, unit in parts)
    if re.fullmatch(r"\d+(\.\d+)?", text):
        if (moment := float(text)) < 1e9:
            return moment
        moment /= 1000 if moment > 1e12 else 1
    else:
        date = datetime.fromisoformat(text) if text[:1].isdigit() else parsedate_to_datetime(text)
        moment = date.timestamp()
    return max(moment - time.time(), 0)
