"""Knows the keys that this process holds, and masks them and the passwords of URLs in text."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

MASK = "[key masked]"
LONGEST = 512  # How far to read past a cut, so that a key across it is masked whole.
_SHORTEST = 16
# These three are looked for in the words of a name. A password's may end a longer word, as in PGPASSWORD.
_PASSWORD = re.compile(
    r"(pass(word|wd|phrase)|(?<!by)(?<!com)(?<!ask)(?<!over)pass|\bpwd?|secret|authorization"
    r"|(api|access|private|subscription) ?key|(api|access|auth) ?token)s?\b"
)
_KEY = re.compile(r"(token|\b(key|sk|pat|auth|credentials?|creds|cookie|webhook|sig|signature))\b")
# After one of those, these say that the value is only about the secret, as in TOKEN_LIMIT.
_ABOUT = re.compile(
    r"\b(file|path|dir|sock|name|id|type|mode|method|model|backend|provider|host|domain|(?<!webhook )ur[li]"
    r"|header|prefix|column|field|policy|length|size|limit|count|rate|threshold|ttl|timeout|expiry|day)s?\b"
)
_NO_SECRET = re.compile(r"(?i)|[01]|true|false|yes|no|on|off|none|null")
_ISSUED = re.compile(r"\b(?:sk|gh[pous]|github_pat|glpat|hf|xox[bp])[_-][\w-]{16,}|hooks\.slack\.com/\S+")
_PAIR = re.compile(r"""(?<![\w/*.-])([\w.-]++)["']? ?[=:] ?["']?(?=([^\s"'&;,{}]{1,512}))""")
# In any text, the secret is the last group. Code that builds a URL has `{name}`, `%s` or `$NAME` in its place.
_NO_PLACEHOLDER = (
    r"(?!%s|%\(|\$\(|\$[A-Z_][A-Z_\d]*(?![\w!#$%*])|\*+(?![^\s@&;])|[^\s@&;{]{0,64}\{[^\s@]{0,64}\})"
)
_NO_PORT = r"(?!\d*[/?,;()\[|]|\d*#[^\s@]{0,256}[/,;=|])"
_PASSWORD_OF_URL = re.compile(
    rf"(://[\w.~%+@-]{{0,256}}+:){_NO_PORT}{_NO_PLACEHOLDER}"
    r"([^\s@\"'`<>\\]{1,256}+(?:@[\w.!$*%+-]{0,64})?)(?=@(?!sha256:)[\w\[])"
)
_TOKEN_OF_URL = re.compile(r"(://)([\w-]{20,256})(?=:?@)")
_PARAMETER = re.compile(rf"([?&;][\w-]{{1,64}}+=){_NO_PLACEHOLDER}([\w.~%+/=!@$*#^-]++)(?!\()")
_MAYBE_LOGIN = re.compile(r"://[^\s/:@]*+(:[^\s\"@]{0,1536}+)?@")  # In JSON, a letter can take six.
_LOGIN = re.compile(r"://([^/:\s]*):(\S+)@")  # In a setting or a variable, which is a URL from end to end.
_known: tuple[str, ...] = ()
# A short password is known only with the text beside it. Maps each such piece to its masked form.
_known_in_urls: dict[str, str] = {}
_known_headers: list[tuple[str, str]] = []  # However short.


@lru_cache(1024)
def _words(name: str) -> str:
    """`dbPassword_2` gives "db password"."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()


def _is_random(value: str) -> bool:
    """Whether it is long, and not made of words and numbers as `blue-shoes-size-42` is."""
    parts = re.split(r"%[\dA-F]{2}|[\W_]", value)
    return len(value) >= _SHORTEST and not all(re.fullmatch(r".{0,4}|\D{0,15}\d{0,10}", x) for x in parts)


def is_secret(name: str, value: str = "?") -> bool:
    """Whether the name of a variable, a setting or a header says that its value is a key or a password."""
    words = _words(name)
    found = _PASSWORD.search(words) or _KEY.search(words)
    if not found or name == "PWD" or _ABOUT.search(words, found.end()) or _NO_SECRET.fullmatch(value):
        return False
    if os.path.isabs(value) and os.path.exists(value):  # It only says where the secret is.
        return False
    if found.re is _PASSWORD:
        return True
    if found.end() < len(words):  # TOKEN_BUDGET=500 and AUTH_FLOW=device are none.
        return not re.fullmatch(r"[a-z_ ,.-]+|[\d.]+", value)
    return found[0] != "key" or not re.fullmatch(r"[a-z]+([_ .-][a-z]+)+", value)  # SORT_KEY=account_number


def is_secret_in_text(name: str, value: str = "?") -> bool:
    """As `is_secret`, for a name and a value that were found in a text.

    Data is full of `key=`, `secret=` and `pass=`, so those count only before a value that looks random.
    """
    words = _words(name)
    is_sure = re.search(
        r"(password|passwd|pwd|client secret|(api|access|auth|subscription) ?(key|token))$", words
    )
    is_ordinary = re.search(r"\b(page|next|sort|public)\b", words)
    return is_secret(name, value) and bool(is_sure or (_is_random(value) and not is_ordinary))


def secrets_inside(text: str) -> list[str]:
    """The keys in a piece of configuration, by their provider's prefix or by the name before them."""
    named = [value for name, value in _PAIR.findall(text) if is_secret_in_text(name, value)]
    return [*named, *filter(_is_random, _ISSUED.findall(text))]


def is_secret_variable(name: str, value: str) -> bool:
    """Whether an environment variable holds a key or a password, by its name or by what is in its value."""
    if re.search(r"\b(dsn|conn|connection|db)\b", _words(name)) and re.match(r"\w+[:/][^\s/@]+@", value):
        return True  # A login with no scheme, as in scott/tiger@db.
    has_login = "PRIVATE KEY-----" in value or _LOGIN.search(value.partition("?")[0])
    return bool(is_secret(name, value) or has_login or secrets_inside(value) or mask(value) != value)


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
    for name, key in re.findall(r"([?&][\w-]+=)([^&#\s]+)", url):
        if is_secret(name) or name[1:] == "code=":
            found |= {name + form: name + MASK for form in (key, unquote(key))}
            remember(key, unquote(key))
    _known_in_urls = dict(sorted((_known_in_urls | found).items(), key=lambda pair: -len(pair[0])))


def remember_named(values: Mapping[str, Any] = os.environ, *, are_headers: bool = False) -> None:
    """Remember every value, at any depth, whose name says that it is a key, and the secrets of each URL."""
    for name, value in values.items():
        if isinstance(value, dict):
            remember_named(value, are_headers=str(name).endswith("headers"))
        elif isinstance(value, str) and MASK not in value:
            if "://" in value:
                _remember_url(value)
            remember(*filter(_is_random, secrets_inside(value)))
            if is_secret(str(name), value):
                remember(value.strip().removeprefix("Bearer "))
                if are_headers and (name, value) not in _known_headers:
                    _known_headers.append((name, value))


def known() -> tuple[str, ...]:
    return _known


def _in_urls(text: str) -> list[tuple[str, str]]:
    """Each secret of a URL or a connection string, after the text that leads up to it."""
    named = [pair for pair in _PARAMETER.findall(text) if is_secret_in_text(*pair)]
    return [*_PASSWORD_OF_URL.findall(text), *_TOKEN_OF_URL.findall(text), *named]


def found_in(text: str) -> list[str]:
    """The stretches of a text that hold a secret, for those who must blot them out at the same length."""
    in_urls = [start + secret for start, secret in _in_urls(text)]
    return [*(each for each in (*_known_in_urls, *_known) if each in text), *in_urls]


def may_be_in(line: str) -> bool:
    """Whether a line of JSON could hold a secret. This is quicker than masking it."""
    pieces = (*_known_in_urls, *_known, *dict(_known_headers))
    has_known = any(json.dumps(each)[1:-1] in line for each in pieces)
    return bool(has_known or _MAYBE_LOGIN.search(line) or ("=" in line and _in_urls(line)))


def mask(text: str) -> str:
    for piece, masked in _known_in_urls.items():
        text = text.replace(piece, masked)
    for key in _known:
        text = text.replace(key, MASK)
    if "://" in text or "=" in text:
        text = _TOKEN_OF_URL.sub(rf"\1{MASK}", _PASSWORD_OF_URL.sub(rf"\1{MASK}", text))
        text = _PARAMETER.sub(
            lambda pair: pair[1] + MASK if is_secret_in_text(*pair.groups()) else pair[0], text
        )
    return text


def start_of(text: str, size: int) -> str:
    """At most `size` characters, masked. What is read past them may end in half a key, and is never shown."""
    read = text[: size + LONGEST]
    return (mask(read)[:-LONGEST] if len(read) == size + LONGEST else mask(read))[:size]


def end_of(text: str, size: int) -> str:
    """As `start_of`, from the other end."""
    read = text[-size - LONGEST :]
    return (mask(read)[LONGEST:] if len(read) == size + LONGEST else mask(read))[-size:]


def mask_json(value: Any) -> Any:
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        headers = {name: MASK for name, key in _known_headers if str(value.get(name)) == key}
        return {mask_json(name): mask_json(item) for name, item in (value | headers).items()}
    if isinstance(value, list):
        return [mask_json(item) for item in value]
    return value
