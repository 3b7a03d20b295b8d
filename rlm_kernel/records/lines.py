"""Records as the text that a prompt has for them. A trace stores prompts without that, and puts it back from here."""

from __future__ import annotations

import json
import operator
import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from json.encoder import encode_basestring
from typing import Any

_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_encode = json.JSONEncoder(ensure_ascii=False).encode


@cache
def record_id(position: int) -> int:
    """A number with a check digit, so that an id with one wrong digit is no other record's."""
    body = position + 10
    return body * 10 + sum(int(digit) * (3, 7, 9, 1)[place % 4] for place, digit in enumerate(str(body))) % 10


def line(record: Any) -> str:
    """A record as one line of JSON, so that its text cannot pose as another record."""
    text = encode_basestring(record) if type(record) is str else _encode(record)
    return text if text.isascii() else text.translate(_LINE_BREAKS)


def text(records: Sequence[Any]) -> str:
    """One record as it is, and several as a line each, under an id."""
    if len(records) == 1:
        return records[0] if isinstance(records[0], str) else line(records[0])
    return "\n".join(map(operator.add, _starts(len(records)), map(line, records)))


@lru_cache(maxsize=8)
def _starts(count: int) -> list[str]:
    return [f"{record_id(position)} " for position in range(count)]


def left_out(prompt: str, records: Sequence[Any], slots: Sequence[int]) -> dict[str, Any]:
    """The fields of `CallStarted` for a prompt that is about the records in these slots."""
    own = text(records)
    if (at := prompt.rfind(own)) < 0:
        return {"prompt": prompt}
    rest = sys.intern(prompt[:at] + prompt[at + len(own) :])  # The calls of a batch share one copy.
    return {"prompt": rest, "at": at, "slots": slots}
