"""Reads a run's entry from the two ends of its journal, for a run that has no listing beside it.

It knows lines only as every release has written them. Quotes inside JSON strings are escaped, so no text in a
journal can pass for the marks below.
"""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from typing import IO, Any

from . import events as ev
from . import journal
from .listing import Entry

_BLOCK, _LARGEST_BLOCK = 4096, 2**20
_OPENING = re.compile(rb'\{"format": (\d+), [^\n]*\n(?=\{"event": "RunStarted", )')
_TOP_RUN = b'\n{"event": "RunStarted", "parent": null, '
_END_OF = b'\n{"event": "RunEnded", "parent": "%s", '
_AFTER_MODEL = b', "sub_model": {'  # The context follows, which may be a megabyte.
_CRASHED = "Its process died. resume() goes on from the journal."


def entry(folder: str, size: int) -> Entry | None:
    """The entry of a journal of `size` bytes. None if its run is still going, or only all of it can tell."""
    path = f"{folder}/{journal.NAME}"
    with suppress(OSError, ValueError, LookupError, TypeError), open(path, "rb", buffering=_BLOCK) as file:
        opening = _OPENING.match(file.read(_BLOCK // 16))
        if not opening or int(opening[1]) > ev.FORMAT:
            return None
        start = _start(file, begins := opening.end())
        # A follow-up's journal first repeats the runs that it follows.
        if not folder.endswith(start["id"]) and (last := _last(file, _TOP_RUN, begins, size)):
            start = _start(file, begins := last)
        known = start["id"], start["time"], start["query"], start["model"]["name"]
        if ends := _last(file, _END_OF % start["id"].encode(), begins, size):
            file.seek(ends)
            end = json.loads(file.readline().decode())
            answer = end["value"].get("preview", "") if end["value"] else None
            return Entry(*known, end["status"], end["error"], answer)
        has_begun = _last(file, b"\n", begins, size)  # Or its first line is torn.
        if has_begun and not journal.is_running(path) and os.stat(path).st_size == size:
            return Entry(*known, "crashed", _CRASHED, None)
    return None


def _start(file: IO[bytes], at: int) -> Any:
    """The first fields of the `RunStarted` at this place."""
    file.seek(at)
    line = file.readline(_BLOCK // 2)
    if _AFTER_MODEL not in line:  # The question is long.
        line += file.readline()
    return json.loads(line[: line.index(_AFTER_MODEL)].decode() + "}")


def _last(file: IO[bytes], mark: bytes, start: int, end: int) -> int | None:
    """Where the last line between these places begins that opens with `mark`, which holds the newline before it."""
    block = _BLOCK
    while end > start:
        at = file.seek(max(end - block, start))
        if (found := file.read(end - at + len(mark) - 1).rfind(mark)) >= 0:
            return at + found + 1
        end, block = at, min(4 * block, _LARGEST_BLOCK)
    return None
