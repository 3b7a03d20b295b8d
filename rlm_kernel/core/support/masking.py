"""Knows the keys that this process holds, and masks them in text."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

MASK = "[key masked]"
LONGEST = 512  # How far to read past a cut, so that a key across it is masked whole.
_SHORTEST = 16
_NAME = re.compile(r"(?i)(api[_-]?key|[_-]key|token|secret|password|authorization)$")
_WORDS = re.compile(r"[a-z]+([_ .-][a-z]+)+")
# The end of a variable's name, which may go on with a number or a stage, as in API_KEY_2 and DB_PASS_PROD.
_VARIABLE = re.compile(
    r"(?i)(passw(or)?d|passphrase|secrets?|token|(api|access|secret|private)_?keys?|authorization|sshpass"
    r"|(^|_)(pass|pw|pat|auth|credentials?|creds|cookie|webhook(_url)?|key_base)|_(key|pwd))"
    r"(_?\d+|_(prod|production|dev|staging|test|live|old|new|json|b64|base64))?$"
)
_NO_SECRET = re.compile(r"(?i)|[01]|true|false|yes|no|on|off|none|null")
_SECRET_INSIDE = re.compile(
    r"(?i)://[^\s/@:]*:[^\s/]+@|://[\w-]{20,}@|PRIVATE KEY-----"
    r"|(^|[?&;,\s])[\w-]*(password|pwd|secret|token|(api|account|access)[_-]?key|authorization)[=:] ?[^\s&;]"
    r"|[?&](key|sig|signature)=[^\s&]"
)
_known: tuple[str, ...] = ()


def is_secret(name: str) -> bool:
    return bool(_NAME.search(name))


def is_secret_variable(name: str, value: str) -> bool:
    """Whether an environment variable holds a key or a password, by its name or by what is in its value."""
    if _SECRET_INSIDE.search(value) or any(key in value for key in _known):
        return True
    if not _VARIABLE.search(name) or _NO_SECRET.fullmatch(value) or _names_a_column(name, value):
        return False
    return not (os.path.isabs(value) and os.path.exists(value))  # It only says where the secret is.


def _names_a_column(name: str, value: str) -> bool:
    """SORT_KEY=customer_account_number is no key, and masking it would rewrite the model's code."""
    return bool(_WORDS.fullmatch(value) and re.fullmatch(r"(?i)(?!.*(api|secret|access|private)).*key", name))


def remember(*keys: str | None) -> None:
    global _known
    if new := {key for key in keys if key and len(key) >= _SHORTEST}.difference(_known):
        _known = tuple(sorted(new.union(_known), key=len, reverse=True))


def remember_named(values: Mapping[str, Any] = os.environ) -> None:
    """Remember every value, at any depth, whose name says that it is a key."""
    for name, value in values.items():
        if isinstance(value, str) and is_secret(str(name)):
            if not _names_a_column(str(name), value):
                remember(value.strip().removeprefix("Bearer "))
        elif isinstance(value, dict):
            remember_named(value)


def known() -> tuple[str, ...]:
    return _known


def mask(text: str) -> str:
    for key in _known:
        text = text.replace(key, MASK)
    return text


def mask_json(value: Any) -> Any:
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {mask_json(name): mask_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return [mask_json(item) for item in value]
    return value
