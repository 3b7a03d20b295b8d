"""Takes back a run's changes of the working folder, which all threads and runs of a process share."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ...support.per_process import PerProcess
from ..consent.own_files import working_folder
from ..running import Owner, RunningRepl, acting_as, current_repl

_lock = PerProcess(threading.RLock)
_open: list[RunningRepl] = []
# The changes of folder since the oldest open run began, each with who made it and the folder that it left.
_moves: list[tuple[RunningRepl | None, str]] = []


def note_move(target: Any) -> None:
    """Hear that the calling code is about to change the working folder."""
    with _lock():
        is_same_mover = bool(_moves) and _moves[-1][0] is current_repl()
        if _open and not is_same_mover and os.path.isdir(target) and not os.path.samefile(target, "."):
            _moves.append((current_repl(), working_folder()))


def users() -> str:
    """The working folder, but for the moves that open runs will take back."""
    with _lock():
        found = working_folder()
        for mover, left in reversed(_moves):
            if mover not in _open:
                break
            found = left
        return found


def go(folder: str) -> None:
    with suppress(OSError):  # It may have been deleted.
        os.chdir(folder)


@contextmanager
def restored(run: RunningRepl, start: str) -> Iterator[None]:
    """Take back the run's changes of folder when it ends. If `start` is set, it begins in that folder."""
    with _lock():
        if not _open:  # It counts as having moved, since a C library may do so unheard.
            _moves[:] = [(run, working_folder())]
        _open.append(run)
    try:
        if start:
            with acting_as(Owner(run)):
                os.chdir(start)
        yield
    finally:
        with _lock():
            _open.remove(run)
            _take_back(run)


def _take_back(run: RunningRepl) -> None:
    """Undo a run's moves. If another has moved since, the process stays, and that one will go back for both."""
    kept, back = [], None
    for mover, left in _moves:
        if mover is run:
            back = back or left
        else:
            kept.append((mover, back or left))
            back = None
    if back:
        go(back)
    _moves[:] = kept
