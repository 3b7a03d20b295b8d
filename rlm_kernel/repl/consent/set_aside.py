"""Lets code that runs again write its files as it did, while the real ones wait under another name."""

from __future__ import annotations

import os
import secrets
import shutil
import threading
from collections.abc import Iterable
from pathlib import Path

from ...trace import events as ev
from .attempts import Attempt
from .own_files import working_folder, written

_OF_FILES = ("create", "overwrite", "change", "delete")  # A database cannot be moved under its connections.


class SetAside:
    """The files that one tree has moved aside. The code works on a copy at the file's own path, until `put_back`.

    If `everything` is set, as for export's check, no change to a file lasts.
    """

    def __init__(self) -> None:
        self.everything = False
        self._start, self._lock = working_folder(), threading.Lock()
        self._written: dict[str, bool] = {}
        self._aside: dict[str, str | None] = {}  # Where each path's contents wait, if it had any.

    def inherit(self, events: Iterable[ev.Event]) -> None:
        for name, made in written(events).items():
            path = os.path.normpath(os.path.join(self._start, name))
            self._written[path] = made or self._written.get(path, False)

    def covers(self, attempt: Attempt, *, repeated: bool) -> bool:
        """Whether it repeats a write of the earlier run's, and needs no consent if that goes to a copy."""
        if self.everything:
            return attempt.verb in _OF_FILES and attempt.target in self._written
        # After anything but a whole new file, the code would read the user's edits, or its own rows twice.
        return repeated and attempt.verb == "overwrite" and self._written.get(attempt.target, False)

    def takes(self, attempt: Attempt, *, repeated: bool, allowed: bool) -> bool:
        """Set the target aside, if the attempt is to go ahead on a copy."""
        is_undone = self.everything and attempt.verb in _OF_FILES
        wanted = is_undone if allowed else self.covers(attempt, repeated=repeated)
        with self._lock:
            if wanted and not any(map(Path(attempt.target).is_relative_to, self._aside)):
                self._move(attempt.target)
        return wanted

    def _move(self, path: str) -> None:
        if not os.path.lexists(path):
            self._aside[path] = None
            return
        # The name is in plain view, in case the process is killed before the cell ends.
        aside = self._aside[path] = f"{path}.yours-{secrets.token_hex(3)}"
        os.rename(path, aside)
        if _is_folder(aside):
            shutil.copytree(aside, path, symlinks=True)
        else:
            shutil.copy2(aside, path, follow_symlinks=False)

    def put_back(self) -> list[str]:
        """Return the real files to their places, as the cell ends, and give a notice for each."""
        notices = []
        while self._aside:
            path, aside = self._aside.popitem()
            if aside and not os.path.lexists(aside):  # It could not be moved.
                continue
            if _is_folder(path):
                shutil.rmtree(path)
            Path(path).unlink(missing_ok=True)
            if aside:
                os.rename(aside, path)
            notices.append(
                f"{path.removeprefix(self._start + os.sep)} has changed since the run wrote it, so it is left as "
                'it is, and the rebuild did not write it. To write it anew, pass allow=["overwrite"].'
            )
        return notices


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
