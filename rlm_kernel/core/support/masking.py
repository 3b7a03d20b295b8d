"""Knows the keys that this process holds, and masks them and the passwords of URLs in text."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

MASK = "[key masked]"
LONGEST = 512  # How far to read past a cut, so that a key across it is masked whole.
_SHORTEST = 16
_WORDS = re.compile(r"[a-z]+([_ .-][a-z]+)+")
# The end of a variable's name, which may go on with a number or a stage, as in API_KEY_2 and DB_PASS_PROD.
_NAME = re.compile(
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
# In any text. The first group stays, and the rest is the secret. Neither takes in the `{name}`, `%s` or `$NAME` of
# code that builds a URL, nor runs on into the next cell of a table.
_IN_ANY_URL = (
    re.compile(
        r"(://[\w.~%+@-]{0,256}+:)(?!\d*[/?#,;()\[]|%s|%\(|\$[A-Z_(]|\*+@)"  # Not a port, or a placeholder.
        r"[^\s@\"'`<>{}\\|]{1,256}+(?:@[\w.!$*%+-]{0,64})?(?=@(?!sha256:)[\w\[])"
    ),
    re.compile(r"(://)[\w-]{20,256}(?=:?@)"),
    re.compile(
        r"([?&](?i:passw(?:or)?d|pwd|(?:api|subscription)[_-]?key|(?:access|auth|api)[_-]?token|(?:client_)?secret"
        r"|(?:key|token|sig|x-\w+-signature)(?==[\w.~%+/-]{16}))=)(?!%s|%\()[\w.~%+/=!@-]+"
    ),
)
_MAYBE_LOGIN = re.compile(r"://[^\s/:@]*+(:[^\s\"@]{0,1536}+)?@")  # In JSON, a letter can take six.
# In a URL of the settings or the environment, which is known to be one from end to end.
_LOGIN = re.compile(r"://([^/:\s]*):(\S+)@")
_PARAMETER = re.compile(
    r"(?i)([?&](?:[\w-]*(?:key|token|secret|password|signature)|code|sig|auth|pass|pwd)=)([^&#\s]+)"
)
_known: tuple[str, ...] = ()
# A short password is known only with the text beside it. Maps each such piece to its masked form.
_known_in_urls: dict[str, str] = {}


def is_secret(name: str) -> bool:
    """Whether the name of a variable, a setting or a header says that it holds a key or a password."""
    return bool(_NAME.search(name.replace("-", "_")))


def is_secret_variable(name: str, value: str) -> bool:
    """Whether an environment variable holds a key or a password, by its name or by what is in its value."""
    if _SECRET_INSIDE.search(value) or any(key in value for key in _known):
        return True
    return _is_secret_by_name(name, value)


def _is_secret_by_name(name: str, value: str) -> bool:
    if not is_secret(name) or _NO_SECRET.fullmatch(value) or _names_a_column(name, value):
        return False
    return not (os.path.isabs(value) and os.path.exists(value))  # It only says where the secret is.


def _names_a_column(name: str, value: str) -> bool:
    """SORT_KEY=customer_account_number is no key, and masking it would rewrite the model's code."""
    return bool(_WORDS.fullmatch(value) and re.fullmatch(r"(?i)(?!.*(api|secret|access|private)).*key", name))


def remember(*keys: str | None) -> None:
    global _known
    if new := {key for key in keys if key and len(key) >= _SHORTEST}.difference(_known):
        _known = tuple(sorted(new.union(_known), key=len, reverse=True))


def _remember_url(url: str) -> None:
    global _known_in_urls
    found: dict[str, str] = {}
    for user, password in _LOGIN.findall(url.partition("?")[0]):
        found |= {f"{user}:{form}@": f"{user}:{MASK}@" for form in (password, unquote(password))}
        header = base64.b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode()
        remember(password, unquote(password), header)
    for name, key in _PARAMETER.findall(url):
        found |= {name + form: name + MASK for form in (key, unquote(key))}
        remember(key, unquote(key))
    _known_in_urls = dict(sorted((_known_in_urls | found).items(), key=lambda pair: -len(pair[0])))


def remember_named(values: Mapping[str, Any] = os.environ) -> None:
    """Remember every value, at any depth, whose name says that it is a key, and the secrets of each URL."""
    for name, value in values.items():
        if isinstance(value, str) and "://" in value and MASK not in value:
            _remember_url(value)
        if isinstance(value, str) and _is_secret_by_name(str(name), value):
            remember(value.strip().removeprefix("Bearer "))
        elif isinstance(value, dict):
            remember_named(value)


def known() -> tuple[str, ...]:
    return _known


def found_in(text: str) -> list[str]:
    """The stretches of a text that hold a secret, for those who must blot them out at the same length."""
    in_urls = [match[0] for pattern in _IN_ANY_URL for match in pattern.finditer(text)]
    return [*(each for each in (*_known_in_urls, *_known) if each in text), *in_urls]


def may_be_in(line: str) -> bool:
    """Whether a line of JSON could hold a secret. This is quicker than masking it."""
    if any(json.dumps(each)[1:-1] in line for each in (*_known_in_urls, *_known)):
        return True
    return bool(_MAYBE_LOGIN.search(line) or _IN_ANY_URL[-1].search(line))


def mask(text: str) -> str:
    for piece, masked in _known_in_urls.items():
        text = text.replace(piece, masked)
    for key in _known:
        text = text.replace(key, MASK)
    if "://" in text or "=" in text:
        for pattern in _IN_ANY_URL:
            text = pattern.sub(rf"\1{MASK}", text)
    return text


def mask_json(value: Any) -> Any:
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {mask_json(name): mask_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return [mask_json(item) for item in value]
    return value
