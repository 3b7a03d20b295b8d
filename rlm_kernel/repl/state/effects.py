"""Notes what a block does outside its variables, as the audit hook reports it, so that it can be taken back."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from ...support.text import head
from ..consent.attempts import Attempt, Function
from ..consent.callers import is_model_code
from ..consent.own_files import paths_under, working_folder
from . import snapshot
from .outside import EnvironmentVariable, File, FirstImport, Kept, way_back

_WORDS = {
    "subprocess.Popen": "started processes",
    "socket.connect": "used the network",
    "sqlite3.connect": "opened a database",
}
_NAMED = {"os.putenv": EnvironmentVariable, "os.unsetenv": EnvironmentVariable, "import": FirstImport}
EVENTS = {*_WORDS, *_NAMED}


class Effects:
    """Those of one block, or of a whole run."""

    def __init__(self) -> None:
        self.folder = working_folder()  # Where it began.
        self.words: dict[str, None] = {}  # What cannot be taken back. It is a dict for the sake of its order.
        self.kept: dict[tuple[type, str], Kept] = {}
        self.read: set[str] = set()
        self.room = snapshot.LIMIT  # For copies of files.
        # What its tools lead to: objects by id, and the variables that they rebind. Each with the tool's name.
        self.of_tools: dict[int | str, tuple[str, Any]] = {}

    def note(self, attempt: Attempt) -> None:
        verb, top = attempt.verb, attempt.target
        if verb == "read":
            self.read.add(os.path.realpath(top))
        elif verb == "create":  # Native code may have made it already.
            self.kept.setdefault((File, top), File(top, 0, is_new=True))
        elif not top.startswith(("/dev/", "/proc/", "/sys/")):
            for path in paths_under(top) if verb == "delete" else [top]:
                self.keep_file(path, replaced=verb == "overwrite")

    def keep_file(self, path: str, *, replaced: bool) -> Kept:
        """If it is `replaced` whole and was not read, then to do that twice does no harm."""
        if (File, path) not in self.kept:
            file = self.kept[File, path] = File(path, self.room)
            file.is_input = path in self.read and file.before is not None
            file.needed = file.is_input or not replaced
            self.room -= len(file.saved)
        return self.kept[File, path]

    def keep_users_file(self, attempt: Attempt) -> None:
        """Model code in any process is about to change it. A database cannot be put back under its connections."""
        if attempt.verb == "write to the database":
            return
        for path in paths_under(attempt.target):
            if (earlier := self.kept.get((File, path))) and not earlier.is_users:
                del self.kept[File, path]  # The run made it, and the user has edited it since.
            self.keep_file(path, replaced=attempt.verb == "overwrite").is_users = True

    def users_files(self) -> list[Kept]:
        """Those that the run has changed or deleted, in that order."""
        return [each for each in self.kept.values() if each.is_users and each.before != each.left]

    def notices(self) -> Iterator[str]:
        files = self.users_files()
        if names := self._names(each for each in files if each.can_put_back):
            yield f"It changed or deleted files of yours: {head(', '.join(names), 300)}. undo() puts them back."
        if names := self._names(each for each in files if not each.can_put_back):
            yield f"It changed or deleted files of yours, of which no copy is kept: {head(', '.join(names), 300)}."

    def undo(self) -> tuple[list[str], list[str]]:
        """Put the user's files back. Gives their names, and for each one that is left as it is, why."""
        files = self.users_files()
        for file in (steps := way_back(files)[0]):
            file.put_back()
        stuck = [each for each in files if each.now() != each.before]
        reasons = {True: "has changed since the run", False: "could not be copied"}
        left = zip(self._names(stuck), stuck, strict=True)
        return self._names(reversed(steps)), [f"{name} {reasons[file.can_put_back]}" for name, file in left]

    def _names(self, files: Iterable[Kept]) -> list[str]:
        return [each.name.removeprefix(self.folder + os.sep) for each in files]

    def inputs(self) -> dict[str, str]:
        """The fingerprints of the files that were read and then changed, by their paths from `folder`."""
        read = (each for each in list(self.kept.values()) if isinstance(each, File) and each.is_input)
        return {os.path.join(".", f.name.removeprefix(self.folder + os.sep)): f.before for f in read}

    def end(self) -> None:
        for each in list(self.kept.values()):
            each.left = each.now()


class Listener:
    """Notes what one block does in its own `Effects` and in its run's."""

    def __init__(self, block: Effects, run: Effects) -> None:
        self.both = block, run
        self.tools: set[Function] = set()

    def keep(self, kind: type[Kept], name: str) -> None:
        for effects in self.both:
            if (kind, name) not in effects.kept:
                effects.kept[kind, name] = kind(name)

    def say(self, words: str) -> None:
        for effects in self.both:
            effects.words[words] = None

    def hear(self, event: str, arguments: tuple[Any, ...], caller: FrameType | None) -> None:
        if event in _WORDS:
            self.say(_WORDS[event])
        if event in _NAMED and is_model_code(self.tools, "import" if event == "import" else "effect", caller):
            self.keep(_NAMED[event], os.fsdecode(arguments[0]))

    def note(self, attempt: Attempt, caller: FrameType | None) -> None:
        is_blocks = is_model_code(self.tools, "secrets" if attempt.verb == "read" else "effect", caller)
        is_write = attempt.verb in ("change", "overwrite")
        for effects in self.both:
            if is_blocks:
                effects.note(attempt)
            elif is_write and (file := effects.kept.get((File, attempt.target))):
                file.free()  # A tool writes to it too, and to put it back would destroy that.
