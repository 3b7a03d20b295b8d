"""Notes what a block does outside its variables, as the audit hook reports it, so that it can be taken back."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, Literal

from ...support.text import head
from ..consent.attempts import Attempt, Function
from ..consent.callers import is_model_code
from ..consent.own_files import paths_under, working_folder
from . import snapshot
from .outside import EnvironmentVariable, File, FirstImport, Resource, plan_rollback

_IRREVERSIBLE = {
    "subprocess.Popen": "started processes",
    "socket.connect": "used the network",
    "sqlite3.connect": "opened a database",
}
_RESOURCE_BY_EVENT = {
    "os.putenv": EnvironmentVariable,
    "os.unsetenv": EnvironmentVariable,
    "import": FirstImport,
}
EVENTS = {*_IRREVERSIBLE, *_RESOURCE_BY_EVENT}


class Effects:
    """What one block, or a whole run, did to files, the environment and imports."""

    def __init__(self) -> None:
        self.folder = working_folder()  # Where it began.
        self.words: dict[str, None] = {}  # Phrases for what cannot be taken back, as an ordered set.
        self.resources: dict[tuple[type, str], Resource] = {}
        self.read: set[str] = set()
        self.room = snapshot.LIMIT  # For copies of files.
        # What its tools lead to: objects by id, and the variables that they rebind. Each with the tool's name.
        self.reached_by_tools: dict[int | str, tuple[str, Any]] = {}
        self.block: Effects | None = None  # While a run is under way, its latest block's.
        self._lock = threading.RLock()  # No worker may write to a file while it is being copied for another.

    def note(self, attempt: Attempt) -> None:
        verb, top = attempt.verb, attempt.target
        if verb == "read":
            self.read.add(os.path.realpath(top))
        elif verb == "create":  # Native code may have made it already.
            self.resources.setdefault((File, top), File(top, 0, is_new=True))
        elif not top.startswith(("/dev/", "/proc/", "/sys/")):
            for path in paths_under(top) if verb == "delete" else [top]:
                self.keep_file(path, replaced=verb == "overwrite")

    def keep_file(self, path: str, *, replaced: bool) -> Resource:
        """Copy a file that is about to change. If it is `replaced` whole and unread, a resume needs no copy."""
        with self._lock:
            if (File, path) not in self.resources:
                file = self.resources[File, path] = File(path, self.room)
                file.is_input = path in self.read and file.before is not None
                file.needed = file.is_input or not replaced
                self.room -= len(file.saved)
            return self.resources[File, path]

    def note_allowed(self, attempt: Attempt, is_users: bool) -> None:
        """Note an attempt that may go ahead. This is all that a run learns of what its other processes do."""
        if block := self.block:
            block.note_allowed(attempt, is_users)
        if attempt.was_read:
            self.read.add(attempt.target)
        if is_users:
            self._keep_for_undo(attempt)
        elif attempt.unheard:
            self.note(Attempt(attempt.unheard, attempt.target))

    def _keep_for_undo(self, attempt: Attempt) -> None:
        """Copy a user's file before model code changes it. A database cannot be put back under its connections."""
        if attempt.verb == "write to the database":
            return
        with self._lock:
            for path in paths_under(attempt.target):
                if (earlier := self.resources.get((File, path))) and not earlier.is_users:
                    del self.resources[File, path]  # The run made it, and the user has edited it since.
                self.keep_file(path, replaced=attempt.verb == "overwrite").is_users = True

    def users_files(self) -> list[Resource]:
        """The user's files that the run has changed or deleted, oldest change first."""
        return [each for each in self.resources.values() if each.is_users and each.before != each.left]

    def notices(self) -> Iterator[str]:
        files = self.users_files()
        if names := self._names(each for each in files if each.can_put_back):
            yield f"It changed or deleted files of yours: {head(', '.join(names), 300)}. undo() puts them back."
        if names := self._names(each for each in files if not each.can_put_back):
            yield f"It changed or deleted files of yours, of which no copy is kept: {head(', '.join(names), 300)}."

    def undo(self) -> tuple[list[str], list[str]]:
        """Put the user's files back. Gives their names, and for each one that is left as it is, why."""
        files = self.users_files()
        steps, _ = plan_rollback(files)
        for file in steps:
            file.put_back()
        stuck = [each for each in files if each.now() != each.before]
        reasons = [
            f"{name} has changed since the run" if file.can_put_back else f"{name} could not be copied"
            for name, file in zip(self._names(stuck), stuck, strict=True)
        ]
        return self._names(reversed(steps)), reasons

    def _names(self, files: Iterable[Resource]) -> list[str]:
        return [each.name.removeprefix(self.folder + os.sep) for each in files]

    def inputs(self) -> dict[str, str]:
        """The fingerprints of the files that were read and then changed, by their paths from `folder`."""
        read = (each for each in list(self.resources.values()) if isinstance(each, File) and each.is_input)
        return {os.path.join(".", f.name.removeprefix(self.folder + os.sep)): f.before for f in read}

    def end(self) -> None:
        self.block = None
        for each in list(self.resources.values()):
            each.left = each.now()


class Listener:
    """Notes what one block does in its own `Effects` and in its run's."""

    def __init__(self, block: Effects, run: Effects) -> None:
        self.block_and_run = block, run
        self.tools: set[Function] = set()

    def keep(self, kind: type[Resource], name: str) -> None:
        for effects in self.block_and_run:
            if (kind, name) not in effects.resources:
                effects.resources[kind, name] = kind(name)

    def note_irreversible(self, words: str) -> None:
        for effects in self.block_and_run:
            effects.words[words] = None

    def hear(self, event: str, arguments: tuple[Any, ...], caller: FrameType | None) -> None:
        if event in _IRREVERSIBLE:
            self.note_irreversible(_IRREVERSIBLE[event])
        action: Literal["import", "effect"] = "import" if event == "import" else "effect"
        if event in _RESOURCE_BY_EVENT and is_model_code(self.tools, action, caller):
            self.keep(_RESOURCE_BY_EVENT[event], os.fsdecode(arguments[0]))

    def note(self, attempt: Attempt, caller: FrameType | None) -> None:
        is_blocks = is_model_code(self.tools, "secrets" if attempt.verb == "read" else "effect", caller)
        is_write = attempt.verb in ("change", "overwrite")
        for effects in self.block_and_run:
            if is_blocks:
                effects.note(attempt)
            elif is_write and (file := effects.resources.get((File, attempt.target))):
                file.free()  # A tool writes to it too, and to put it back would destroy that.
