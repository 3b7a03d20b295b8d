"""Carries what a reader left out or assumed to the run that had the file read."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ...support.text import head, plural

_IN_FULL = 5  # Files with one kind of remark. The rest are counted.
_NAMED = 20


class Reading(NamedTuple):
    """A file's text, or its path if it has none, and what the reader left out or assumed.

    A key of `remarks` completes "3 more files with ...", and its value follows the file's name.
    """

    content: str | Path
    remarks: dict[str, str]


class Remarks:
    """Gathers remarks from any thread, each once."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, str, str]] = set()
        self._new: dict[str, list[tuple[str, str]]] = {}
        self._lock = threading.Lock()

    def add(self, name: str, kind: str, text: str) -> None:
        with self._lock:
            if (name, kind, text) not in self._seen:
                self._seen.add((name, kind, text))
                self._new.setdefault(kind, []).append((name, text))

    def take(self) -> list[str]:
        """Notices of the remarks since the last call, of a bounded length."""
        with self._lock:
            new, self._new = self._new, {}
        notices = []
        for kind, found in sorted(new.items()):  # Threads must not change the order, or a replay departs.
            found.sort()
            notices += [head(f"{name}: {text}", 600) for name, text in found[:_IN_FULL]]
            if rest := [name for name, _ in found[_IN_FULL:]]:
                notices.append(head(f"{plural(len(rest), 'more file')} with {kind}: {_listed(rest)}.", 600))
        return notices


# The REPL adds a function that gives the running block's collector. This module cannot import the REPL.
finders: list[Callable[[], Remarks | None]] = []
_collecting: ContextVar[Remarks | None] = ContextVar("rlm_remarks", default=None)
_outside_runs = Remarks()


@contextmanager
def collected(remarks: Remarks | None = None) -> Iterator[Remarks]:
    """Collect the remarks on the files that are read in this block, so that nobody else gets them."""
    remarks = remarks or Remarks()
    token = _collecting.set(remarks)
    try:
        yield remarks
    finally:
        _collecting.reset(token)


def tell(name: str, remarks: dict[str, str]) -> None:
    """Hand a file's remarks to whoever had it read. With no run to take them, they go to stderr."""
    for kind, text in remarks.items():
        _listener().add(name, kind, text)
    for notice in _outside_runs.take():
        print(notice, file=sys.stderr)


def _listener() -> Remarks:
    candidates = [_collecting.get(), *(find() for find in finders)]
    return next(filter(None, candidates), _outside_runs)


def ranges(noun: str, numbers: Sequence[int]) -> str:
    """Rising numbers in short, such as "pages 2-5, 9"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    spans = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return f"{noun}{'s' if len(numbers) > 1 else ''} {_listed(spans)}"


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + (" and others" if len(names) > _NAMED else "")
