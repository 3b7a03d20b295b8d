"""Describes a context as format 1 did, whose turns are known by that wording. Frozen: no model sees it."""

from __future__ import annotations

from collections import deque
from itertools import islice
from pathlib import Path
from typing import Any

from ...support.masking import LONGEST, mask
from ...support.text import head, plural, without_addresses
from ...values import is_pandas, loaded
from ..folder import Folder

# The key of a small model's system prompt and worked turns, by whether it may make calls and is sandboxed.
COMPACT_KEYS = {
    (False, False): "e7c75f0cf293a002e0b90f05",
    (False, True): "c78beea60b251a19be26db10",
    (True, False): "e8d4871b35bef9ac53fadc11",
    (True, True): "fb7885f4fc6c94d2f91211c8",
}


def for_small_model(description: str) -> str:
    kept = 1 if description.startswith(("a str ", "a list ")) else 2
    return "\n".join(head(line, 300) for line in description.split("\n")[:kept])


def describe(value: Any, room: int = 1200) -> str:
    """Type, size and shape on the first line; then a sample of about `room` characters."""
    name = type(value).__name__
    if value is None:
        return "None."
    if isinstance(value, str):
        lines = value.count("\n") + (not value.endswith("\n") and value != "")
        start = f"a str of {_size(value)} in {plural(lines, 'line')}."
        if len(value) <= room // 2:
            return f"{start}\nAll of it: {mask(value)!r}"
        end = mask(value[-room // 6 - LONGEST :])[-room // 6 :]
        return f"{start}\nIt starts: {head(value, room // 3)!r}\nIt ends: {end!r}"
    if isinstance(value, Path):
        return f"the Path of a file that is not text; open it with a suitable library.\nPath: {value}"
    if isinstance(value, Folder):
        total = plural(sum(value.sizes.values()), "byte")
        return (
            f"a read-only mapping of relative path to text, with {_size(value)} and {total}.\n"
            f"A value is a str, or a Path for a binary file. {'Keys' if len(value) < 40 else 'Some keys'}: "
            f"{_preview([*islice(value, 0, None, max(len(value) // 20, 1))], room)}"
        )
    if is_pandas(value):
        frame = value.to_frame() if value.ndim == 1 else value
        corner = frame.iloc[:3, :40]
        names = [head(str(title), 100) for title in corner.columns]
        types = [value.dtype] if value.ndim == 1 else value.dtypes.iloc[:40]
        columns = ", ".join(f"{column!r}: {kind}" for column, kind in zip(names, types, strict=True))
        rows = _preview(
            [[head(str(item), 200) for item in row[1:]] for row in corner.itertuples(name=None)], room
        )
        return f"a pandas {name} of shape {value.shape}.\nColumns: {head(columns, room)}\nFirst rows: {rows}"
    start = f"a {name}{f' of {count}' if (count := _size(value)) else ''}."
    if isinstance(value, dict) and 0 < len(value) <= 8 and room > 400 and any(map(_size, value.values())):
        parts = (f"- {_preview(key, 60)}: {describe(item, 400)}" for key, item in value.items())
        return "\n".join([start, *parts])
    return f"{start}\nSample: {_preview(value, room // 2)}"


def _size(value: Any) -> str:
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


def _preview(value: Any, limit: int = 200, depth: int = 4) -> str:
    """Like `repr`, but reading only as much of a container as fits in about `limit` characters."""
    if isinstance(value, str):
        return repr(head(value, limit))
    if isinstance(value, bytes | bytearray):
        return head(repr(value[: limit + LONGEST]), limit)
    if not isinstance(value, list | tuple | set | frozenset | dict | deque):
        try:
            return head(
                without_addresses(
                    repr(value.item() if isinstance(value, loaded("numpy", "generic")) else value)
                ),
                limit,
            )
        except Exception as error:
            return f"<{type(value).__name__} whose repr raises {type(error).__name__}>"
    pairs = isinstance(value, dict)
    opening, closing = (
        "{}" if isinstance(value, dict | set | frozenset) else "()" if isinstance(value, tuple) else "[]"
    )
    parts: list[str] = []
    left, share = limit, max(limit // max(min(len(value), 4), 1), 20)
    for item in value.items() if isinstance(value, dict) else value:
        if left <= 0 or depth == 0:
            parts.append("…")
            break
        shown = [_preview(part, min(share, max(left, 20)), depth - 1) for part in (item if pairs else [item])]
        parts.append(": ".join(shown))
        left -= len(parts[-1]) + 2
    return opening + ", ".join(parts) + closing
