"""Knows which files a run made, and whether they are still as it left them."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from ...trace import events as ev

FOLDER, OTHER = "a folder", "a link or a device"
# Stored in place of a fingerprint, so that no later attempt takes the file for its own.
_USERS = "the user's"
_MOST_STORED = 1000  # Paths in one event.
# How rebuilds in this process have left their runs' files, which those runs' traces cannot know.
_rewritten: dict[str, str] = {}


class Remembered(Protocol):
    """The files that the same run left when it was made before, by name and fingerprint."""

    def add(self, fingerprints: dict[str, str]) -> None: ...
    def has(self, name: str, fingerprint: str) -> bool: ...


class OwnFiles:
    """The files that one tree made. Paths are absolute, except in events, where they start at the run's folder."""

    def __init__(self) -> None:
        self._start = working_folder()
        self._writing: dict[str, str | None] = {}  # Each with the run whose block may still change it.
        self._left: dict[str, str] = {}  # The fingerprints of the others.
        self._users_files: dict[str | None, set[str]] = {}  # By run: what its block has changed with consent.
        # Of the run that this one builds on: each fingerprint that a path had, and if that cell finished.
        self._inherited: dict[str, dict[str, bool]] = {}
        self.left_before: Remembered | None = None

    def inherit(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            if isinstance(event, ev.CellEnded):
                for name, fingerprint in (event.wrote or {}).items():
                    path = os.path.normpath(os.path.join(self._start, name))
                    self._inherited.setdefault(path, {})[fingerprint] = event.status != "interrupted"
        for path in self._inherited.keys() & _rewritten.keys():
            self._inherited[path].setdefault(_rewritten[path], True)

    def add(self, path: str, run: str | None) -> None:
        self._writing[path] = run

    def add_users(self, path: str, run: str | None) -> None:
        self._users_files.setdefault(run, set()).add(path)

    def has(self, top: str, *, replaced: bool, repeated: bool) -> bool:
        """Whether a file, or a folder with all that is in it, is the run's own.

        An earlier attempt's file may be `replaced`. To add to it is safe only if that is not being `repeated`.
        """
        for path in paths_under(top):
            if self._is_being_written(path):
                continue
            now, earlier = file_fingerprint(path) or "", self._inherited.get(path, {})
            is_inherited = now in earlier and (replaced or (earlier[now] and not repeated))
            if now != self._left.get(path) and not is_inherited:
                return False
        return True

    def was_left_before(self, top: str) -> bool:
        """Whether a file, or a folder with all that is in it, is as the same run left it when it was made before."""
        found = ((self.name(path), file_fingerprint(path) or "") for path in paths_under(top))
        return self.left_before is not None and all(self.left_before.has(*file) for file in found)

    def _is_being_written(self, path: str) -> bool:
        """Whether a block is writing it, or it lies in a block's temporary folder, whose path ends in a separator."""
        return path in self._writing or any(f"{each}{os.sep}" in self._writing for each in Path(path).parents)

    def end_block(self, run: str | None) -> dict[str, str] | None:
        """Note how a run's block has left the files that it wrote, and give that for the trace."""
        tops = [path for path, writer in list(self._writing.items()) if writer == run]
        users_files = dict.fromkeys(sorted(self._users_files.pop(run, ())), _USERS)
        if not (tops or users_files):
            return None
        paths = dict.fromkeys(
            path for top in tops for path in (paths_under(top) if top[-1] == os.sep else [top])
        )
        left = {path: fingerprint for path in paths if (fingerprint := file_fingerprint(path))}
        self._left |= left
        _rewritten.update({path: left[path] for path in left.keys() & self._inherited.keys()})
        for path in tops:
            self._writing.pop(path, None)
        self._writing |= dict.fromkeys(_open_files() & left.keys(), run)
        stored = list((left | users_files).items())[:_MOST_STORED]
        if left and self.left_before:
            self.left_before.add({self.name(path): fingerprint for path, fingerprint in left.items()})
        return {self.name(path): fingerprint for path, fingerprint in stored} or None

    def name(self, path: str) -> str:
        return path.removeprefix(self._start + os.sep)


def _open_files() -> set[str]:
    """The files open for writing, which a later block can change through a handle that it already has."""
    import psutil

    with suppress(psutil.Error, OSError):
        return {file.path for file in psutil.Process().open_files() if getattr(file, "mode", "") != "r"}
    return set()


def written(events: Iterable[ev.Event]) -> dict[str, bool]:
    """The paths that a trace's cells wrote, from where the run began, each with whether the run made it."""
    found: dict[str, bool] = {}
    for event in events:
        if isinstance(event, ev.CellEnded):
            for name, fingerprint in (event.wrote or {}).items():
                found.setdefault(name, fingerprint != _USERS)
    return found


def paths_under(top: str) -> Iterator[str]:
    """The path itself, and all that is in it if it is a folder."""
    yield top
    if not os.path.islink(top):
        for folder, folders, names in os.walk(top):
            yield from (os.path.join(folder, name) for name in folders + names)


def file_fingerprint(path: str) -> str | None:
    try:
        if not stat.S_ISREG(mode := os.lstat(path).st_mode):
            return FOLDER if stat.S_ISDIR(mode) else OTHER
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return OTHER if os.path.lexists(path) else None


def working_folder() -> str:
    with suppress(OSError):  # It may have been deleted.
        return os.getcwd()
    return ""
