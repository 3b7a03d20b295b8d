"""Describes a context to the model, within bounds."""

from __future__ import annotations

import math
import os
import sys
from pathlib import Path
from typing import Any

from ... import values
from ...support.masking import end_of, mask
from ...support.text import head, plural
from .. import files
from ..folder import Folder, Private
from . import folders, tables

_ROOM, _ROOM_OF_A_PART = 1200, 400
_READ_FROM = "It was read from: "
_MASKED = "The sandbox masks .git and hidden files not yet added to it: their value is a Path that cannot be opened."


def describe(value: Any, room: int = _ROOM, source: str | dict[str, str] | None = None) -> str:
    """Type and size on the first line, with no data or path; then a sample of about `room` characters.

    `source` is the path that it was read from, or one for each key. Small models get only the first two lines.
    """
    if _has_parts(value, room):
        paths = source if isinstance(source, dict) else {}
        parts = (
            f"- {values.preview(key, 60)}: {describe(item, _ROOM_OF_A_PART, paths.get(key))}"
            for key, item in value.items()
        )
        return "\n".join([_headline(value), *parts])
    text = _whole(value, room)
    # The name of piped input is relative, and no place that code could use.
    if isinstance(source, dict):
        located = {key: path for key, path in source.items() if os.path.isabs(path)}
        return f"{text}\n{_READ_FROM}{values.preview(located, room)}" if located else text
    if source and os.path.isabs(source) and not isinstance(value, Path | Folder):
        return f"{text}\n{_READ_FROM}{mask(source)!r}"
    return text


def in_sandbox(description: str) -> str:
    """Adapt a description to the sandbox, which lacks hidden files and, but for PDFs, the file of a text."""
    lines = (
        line for line in description.split("\n") if not line.startswith(_READ_FROM) or ".pdf" in line.lower()
    )
    return "\n".join(f"{line} {_MASKED}" if line == folders.HIDDEN_TOO else line for line in lines)


def notices(context: Any) -> list[str]:
    """What the user is told of the folders in a context."""
    items = context.values() if isinstance(context, dict) else [context]
    return [
        f"The folder {item.root.name!r}: {remark}"
        for item in items
        if type(item) is Folder
        for remark in folders.remarks(item)
    ]


def _has_parts(value: Any, room: int) -> bool:
    is_small = isinstance(value, dict) and 0 < len(value) <= 8
    return is_small and room > _ROOM_OF_A_PART and any(map(_is_sizable, value.values()))


def _is_sizable(value: Any) -> bool:
    return bool(values.size(value)) or _library(value) in ("polars", "pyarrow", "dask", "duckdb")


def _whole(value: Any, room: int) -> str:
    if value is None:
        return "None."
    if isinstance(value, str):
        return _text(value, room)
    if isinstance(value, Path):
        return files.describe(value)
    if isinstance(value, Folder):
        return folders.describe(value, room, "context" if room > _ROOM_OF_A_PART else "")
    return tables.describe(value, room) or f"{_headline(value)}\nSample: {values.preview(value, room // 2)}"


def _text(value: str, room: int) -> str:
    lines = value.count("\n") + (not value.endswith("\n") and value != "")
    start = f"a str of {values.size(value)} in {plural(lines, 'line')}."
    if isinstance(value, Private):
        return f"{start}\nIt is {value.stand_in()}."
    if len(value) <= room // 2:
        return f"{start}\nAll of it: {mask(value)!r}"
    end = end_of(value, math.ceil(room / 6))
    return f"{start}\nIt starts: {head(value, room // 3)!r}\nIt ends: {end!r}"


def _headline(value: Any) -> str:
    name = type(value).__name__
    if count := values.size(value):
        return f"a {name} of {count}."
    return f"a {library} {name}." if (library := _library(value)) else f"a {name}."


def _library(value: Any) -> str:
    """The package that defines a value's type, unless that is Python's own or the user's session."""
    package = str(type(value).__module__).partition(".")[0]
    return "" if package in sys.stdlib_module_names or package == "__main__" else package.lstrip("_")
