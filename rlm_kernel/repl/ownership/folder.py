"""Takes back a run's changes of the working folder, which all threads and runs of a process share."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from .. import hooks
from ..consent import callers
from ..running import current_repl

callers.look_through(__name__)


class _Moves:
    """The changes of folder since the oldest open run began, each with who made it and the folder it left."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.runs: list[object] = []
        self._moves: list[tuple[object, str]] = []
        self._here = ""
        self._go = os.chdir  # The original, so that going back is not noted as a move.

    def watch(self, stack: ExitStack) -> None:
        self._moves, self._here = [], os.getcwd()
        pid = os.getpid()
        hooks.wrap(stack, os, "chdir", _Moves.chdir, lambda: self if os.getpid() == pid else None)

    def chdir(self, original: Callable[[Any], None], path: Any) -> None:
        with self.lock:
            self.note_unseen()
            original(path)
            self.note(current_repl())

    def note(self, mover: object) -> None:
        with suppress(OSError):  # The folder may have been deleted.
            if (now := os.getcwd()) != self._here:
                if not self._moves or self._moves[-1][0] is not mover:
                    self._moves.append((mover, self._here))
                self._here = now

    def note_unseen(self) -> None:
        """A move that did not pass `os.chdir`, as one by a C library, counts as the newest run's."""
        if self.runs:
            self.note(self.runs[-1])

    def enter(self, run: object, folder: str) -> None:
        self.note_unseen()
        if folder:
            self._go(folder)
            self.note(run)
        self.runs.append(run)

    def take_back(self, run: object) -> None:
        """Undo a run's moves. If another has moved since, the process stays, and that one will go back for both."""
        kept, back = [], None
        for mover, left in self._moves:
            if mover is run:
                back = back or left
            else:
                kept.append((mover, back or left))
                back = None
        if back:
            self._here = back
            with suppress(OSError):
                self._go(back)
        self._moves = kept


_moves = _Moves()


@contextmanager
def restored(run: object, start: str) -> Iterator[None]:
    """Take back the run's changes of folder when it ends. If `start` is set, it begins in that folder."""
    with hooks.shared(_moves, _moves.watch):
        with _moves.lock:
            _moves.enter(run, start)
        try:
            yield
        finally:
            with _moves.lock:
                _moves.note_unseen()
                _moves.runs.remove(run)
                _moves.take_back(run)
