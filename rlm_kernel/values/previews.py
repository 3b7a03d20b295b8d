"""Describes any object within bounds."""

from __future__ import annotations

from collections import deque
from itertools import islice
from typing import Any

from ..inputs.folder import Folder, Private
from ..inputs.passage import Passage
from ..support import masking
from ..support.text import head, plural, without_addresses
from ..trace.events import TablePreview, Value
from .kinds import is_pandas, loaded, native


def type_name(value: Any) -> str:
    return "str" if isinstance(value, Passage) else type(native(value)).__name__


def size(value: Any) -> str:
    if isinstance(value, str):
        return plural(len(value), "character")
    if isinstance(value, bytes | bytearray):
        return plural(len(value), "byte")
    if isinstance(value, Folder):
        return plural(len(value), "file")
    if isinstance(value, list | tuple | set | frozenset | dict | deque):
        return plural(len(value), "item")
    if is_pandas(value) or isinstance(value, loaded("numpy", "ndarray")):
        return " x ".join(f"{side:,}" for side in value.shape)
    return ""


def preview(value: Any, limit: int = 200, depth: int = 4) -> str:
    """Like `repr`, but reading only as much of a container as fits in about `limit` characters."""
    if isinstance(value, str):
        return value.stand_in() if isinstance(value, Private) else repr(head(value, limit))
    if isinstance(value, bytes | bytearray):
        return head(repr(value[: limit + masking.LONGEST]), limit)
    if not isinstance(value, list | tuple | set | frozenset | dict | deque):
        try:
            return head(without_addresses(repr(native(value))), limit)
        except Exception as error:
            return f"<{type(value).__name__} whose repr raises {type(error).__name__}>"
    pairs = isinstance(value, dict)
    opening, closing = "()" if isinstance(value, tuple) else "[]" if isinstance(value, list | deque) else "{}"
    parts: list[str] = []
    left, share = limit, max(limit // max(min(len(value), 4), 1), 20)
    for item in value.items() if isinstance(value, dict) else value:
        if left <= 0 or depth == 0:
            parts.append("…")
            break
        shown = [preview(part, min(share, max(left, 20)), depth - 1) for part in (item if pairs else [item])]
        parts.append(": ".join(shown))
        left -= len(parts[-1]) + 2
    return opening + ", ".join(parts) + closing


def table(value: Any, rows: int = 20, columns: int = 20) -> TablePreview:
    frame = value.to_frame() if is_pandas(value, "Series") else value
    corner = frame.iloc[:rows, :columns]
    return TablePreview(
        columns=[head(str(name), 100) for name in (frame.index.name or "", *corner.columns)],
        rows=[[head(str(item), 200) for item in row] for row in corner.itertuples(name=None)],
        shape=list(frame.shape),
    )


def evenly_spaced(items: Any, count: int) -> Any:
    """At most about `count` evenly spaced items of a sized iterable."""
    return islice(items, 0, None, max(len(items) // count, 1))


def described(value: Any) -> Value:
    """What a trace shows of a value. It calls the value's own `repr`, and those of its parts."""
    shown = Value(preview=head(value, 4000) if isinstance(value, str) else preview(value, 4000))
    if is_pandas(value):
        shown["table"] = table(value)
    return shown
