"""Finds the JSON in a reply. Mending may fix its punctuation, but never drops, joins or guesses a value."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

_FENCE = re.compile(r"```\w*\s*(.*?)```", re.DOTALL)
_START = re.compile(r"(?:^|[:\n])\s*(?=[{\[])")
_TOKEN = re.compile(
    r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|([{}\[\]])|([^\s{}\[\]:,]+)(\s*:)?""", re.DOTALL
)
_LITERAL = re.compile(r"(?i)-?\d+(\.\d+)?(e[-+]?\d+)?|true|false|null|none")


class Misfit(ValueError):
    """A reply or a value does not fit. The message is written for the model."""


def read_json(text: str) -> Any:
    """Never give it a cut-off reply: missing closing brackets are taken for a slip."""
    text = text.strip()
    if not text.startswith(("{", "[", '"')) and (fences := set(map(str.strip, _FENCE.findall(text)))):
        if len(fences) > 1:
            raise Misfit("it has several code blocks, and must have one answer")
        text = fences.pop()
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_constant=str, object_pairs_hook=_without_conflicts)
    if not re.search(r"[{\[]", text):
        word = text.rstrip(".")
        with suppress(ValueError):
            return json.loads(word.lower(), parse_constant=str)
        return {"yes": True, "no": False, "none": None}.get(word.lower(), word)
    import json_repair

    with suppress(ValueError, RecursionError):
        text, count = _isolate(text)
        if _count(data := json_repair.loads(text)) == count:
            return data
    raise Misfit("it is not one valid JSON value")


def _isolate(text: str) -> tuple[str, int]:
    """The one array or object in the text, and how many keys and values it spells."""
    if (start := _START.search(text)) is None or re.search(r"[{\[]", text[: start.start()]):
        raise ValueError
    depth, count, end = 0, 0, len(text)
    for token in _TOKEN.finditer(text, start.end()):
        _, bracket, word, is_key = token.groups()
        if word and not is_key and not _LITERAL.fullmatch(word):
            raise ValueError
        count += not bracket
        if not (depth := depth + (0 if not bracket else 1 if bracket in "{[" else -1)):
            end = token.end()
            break
    if not re.fullmatch(r"\.?\s*|\.?[ \t]*\n[^{\[]*", text[end:]):
        raise ValueError
    return text[start.end() : end], count


def _count(data: Any) -> int:
    if isinstance(data, dict):
        return len(data) + sum(map(_count, data.values()))
    return sum(map(_count, data)) if isinstance(data, list) else 1


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError
    return found
