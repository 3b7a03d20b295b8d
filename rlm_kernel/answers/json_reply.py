"""Finds the JSON in a reply. A repair may fix its punctuation, but never drops, joins or guesses a value."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..errors import ReturnTypeError
from . import reasoning

# Every repeat is possessive, so that no reply can make a pattern go back over what it has read.
_LABEL = re.compile(r"[A-Za-z][\w+-]*+(?=[ \t\r]*+\n|[ \t]*+[{\[\"])|json\b")
_BRACKET = re.compile(r"[{\[]")
_ANOTHER_VALUE = re.compile(r"[:\n][ \t]*+[{\[]")
_AFTER_VALUE = re.compile(r"\.?+[ \t\r]*+(?:\n[^{\[]*+)?+")
_TOKEN = re.compile(
    r"""\s*+("(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|[{}\[\]:,]|[^\s{}\[\]:,"']++|\Z)""", re.DOTALL
)
_ONLY_CLOSERS = re.compile(r"[\s}\]]*+\Z")
_COLON = re.compile(r"\s*+:")
_WORDS = {"true": "true", "false": "false", "null": "null", "none": "null"}
_CLOSER = {"{": "}", "[": "]"}
_DEEPEST = 200
FULL_STOPS = ".。｡．।॥۔։።။។"  # noqa: RUF001  (Of Latin, Chinese, Indian, Arabic and other scripts.)
# A full stop after a digit may be a decimal point.
_CLOSING_MARK = re.compile(rf"""(?:[\n}}\]"”」!?\uff01\uff1f؟]|```|(?<!\d)[{FULL_STOPS}])[ \t]*+\Z""")


@dataclass(frozen=True)
class Number:
    """A number with a fraction or an exponent, as it was written. Only its type says whether it is a float."""

    text: str


def loads(text: str) -> Any:
    """Valid JSON and nothing else. Raises `ValueError`."""
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise ValueError from None


def unfenced(text: str) -> str:
    """What is in the code block, if that is all of the text."""
    text = text.strip()
    inside = text[3:-3]
    whole = len(text) > 6 and text.startswith("```") and text.endswith("```") and "\n```" not in inside
    return _without_label(inside) if whole else text


def read_json(text: str, *, ended: bool = True, in_prose: bool = True) -> Any:
    """The one value in a reply.

    Brackets that were left open are closed only if the reply is known to have `ended` by itself. If
    `in_prose` is set, there may be other text around the value.
    """
    text = unfenced(text)
    with suppress(ValueError):
        return loads(text)
    if in_prose and not text.startswith(("{", "[", '"')):
        text = _in_fence(text)
    with suppress(ValueError):
        if not (bracket := _BRACKET.search(text)) or text.startswith('"'):
            word = text.rstrip(FULL_STOPS)
            return (
                word.lower() == "yes"
                if word.lower() in ("yes", "no")
                else loads(_WORDS.get(word.lower(), word))
            )
        repaired, end = _repaired(text, bracket.start(), ended)
        value, before, after = loads(repaired), text[: bracket.start()], text[end:]
        introduced = not before or before.rstrip(" \t").endswith((":", "\n"))
        alone = not before and after in ("", ".")
        if introduced and _AFTER_VALUE.fullmatch(after) and (alone or in_prose):
            _refuse_drafts(before + after)
            return value
    raise ReturnTypeError("it is not one valid JSON value")


def refuse_unclosed(text: str) -> None:
    """For a reply that may have been cut off: what it opens with, and each code block, must be closed."""
    text = unfenced(text)
    if text.startswith('"'):
        unclosed = not _TOKEN.match(text)
    elif text[:1] in _CLOSER:
        unclosed = _CLOSER[text[0]] not in text
    else:
        # A second mark in mid-line may be inside a string.
        unclosed = text.count("```") % 2 == 1 or (text.startswith("```") and "\n```" not in text)
    if unclosed:
        raise ReturnTypeError("it is not closed, and may have been cut off")


def has_an_end(text: str) -> bool:
    """Whether it ends as a whole reply does: with a sentence, a line, a bracket, a quote or a code block."""
    return bool(_CLOSING_MARK.search(text[-100:]))


def _without_label(block: str) -> str:
    label = _LABEL.match(block)
    return (label and block[label.end() :].strip()) or block.strip()


def _in_fence(text: str) -> str:
    """The code block among the prose, or all of the text if it has none."""
    parts = text.split("```")
    if not (blocks := {_without_label(block) for block in parts[1::2] if block.strip()}):
        return text
    prose = "\n".join(parts[::2])
    if len(blocks) > 1 or _ANOTHER_VALUE.search(prose):
        raise ReturnTypeError("it has several code blocks or values, and must have one answer")
    _refuse_drafts(prose)
    return blocks.pop()


def _refuse_drafts(prose: str) -> None:
    if reasoning.has_tag(prose):
        raise ReturnTypeError("it has reasoning around its JSON, which may be only a draft")


def _repaired(text: str, at: int, ended: bool) -> tuple[str, int]:
    """The array or object that starts here with JSON's punctuation, and where it ends. Raises `ValueError`.

    It mends Python's quotes and words, keys with no quotes, a comma too many at the end, a comma that is
    missing beside a quote or a bracket, and brackets that were left open. Other faults stay in, for `loads`.
    """
    written, closers = [text[at]], [_CLOSER[text[at]]]
    at += 1
    while closers:
        if not (found := _TOKEN.match(text, at)) or len(closers) > _DEEPEST:
            raise ValueError
        token, previous = found[1], written[-1]
        follows_a_value = previous not in ("{", "[", ":", ",")
        if token == closers[-1]:
            if previous == ",":
                written.pop()
            written.append(closers.pop())
        elif token in ("", "}", "]"):
            if not (ended and follows_a_value and _ONLY_CLOSERS.match(text, at)):
                raise ValueError
            written.append(closers.pop())
            continue  # The token may yet close an outer bracket.
        elif token in (":", ","):
            if not follows_a_value:
                raise ValueError
            written.append(token)
        else:
            if follows_a_value and _are_two_values(previous, text[at : found.start(1)], token):
                written.append(",")
            written.append(_as_json(token, is_key=bool(_COLON.match(text, found.end()))))
            if token in _CLOSER:
                closers.append(_CLOSER[token])
        at = found.end()
    return " ".join(written), at


def _are_two_values(previous: str, gap: str, token: str) -> bool:
    """Whether they surely are, as `"a" "b"` and `{}{}` are. `12 500` and `"a""b"` may be one."""
    return previous in ("}", "]") or "\n" in gap or bool(gap and token[0] in "\"'")


def _as_json(token: str, *, is_key: bool) -> str:
    if token[0] == "'":
        swaps = {"\\'": "'", '"': '\\"'}
        token = '"' + re.sub(r'\\.|"', lambda found: swaps.get(found[0], found[0]), token[1:-1]) + '"'
    if token[0] == '"':
        return json.dumps(json.loads(token, strict=False))  # It may hold a line break as it is.
    return json.dumps(token) if is_key and token not in _CLOSER else _WORDS.get(token.lower(), token)


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError
    return found


def _no_constant(name: str) -> None:
    raise ValueError


_DECODER = json.JSONDecoder(
    parse_float=Number, parse_constant=_no_constant, object_pairs_hook=_without_conflicts
)
