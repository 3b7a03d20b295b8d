"""What model code changed outside its variables, kept so that it can be put back before that code runs again."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...support.drafts import replacing
from ..consent.own_files import FOLDER, OTHER
from ..consent.own_files import file_fingerprint as file_fingerprint
from . import snapshot


class Resource:
    """A file, a setting or an import: how it was `before` model code first changed it, and how the run `left` it."""

    is_input = True  # Whether the code read it first, so that any repetition must start from `before`.
    needed = False  # Whether a resume must refuse if it cannot be put back.
    can_put_back = True
    is_users = False  # Whether it is a file that needed consent, and so one that `undo()` is for.

    def __init__(self, name: str) -> None:
        self.name = name
        self.before = self.left = self.now()

    def now(self) -> Any:
        raise NotImplementedError

    def put_back(self) -> None:
        raise NotImplementedError

    def free(self) -> None:
        self.can_put_back = False


class EnvironmentVariable(Resource):
    def now(self) -> str | None:
        return os.environ.get(self.name)

    def put_back(self) -> None:
        if self.before is None:
            del os.environ[self.name]
        else:
            os.environ[self.name] = self.before


class ImportPath(Resource):
    def now(self) -> list[str]:
        return list(sys.path)

    def put_back(self) -> None:
        sys.path[:] = self.before


class FirstImport(Resource):
    """A module of the user's that a block was first to import. With no snapshot of it, it is imported anew."""

    is_input = False

    def now(self) -> bool:
        module = sys.modules.get(self.name)
        return snapshot.is_own_module(module) and str(vars(module)["__file__"]).endswith(".py")

    def put_back(self) -> None:
        del sys.modules[self.name]
        package, _, last = self.name.rpartition(".")
        getattr(sys.modules.get(package), "__dict__", {}).pop(last, None)


class File(Resource):
    """A path, whatever is or is not there. Its bytes are copied if they fit in `room`."""

    is_input = False

    def __init__(self, name: str, room: int, *, is_new: bool = False) -> None:
        self.name = name
        self.before = self.left = None if is_new else self.now()
        self.saved, self._mode = b"", 0
        if self.before not in (None, FOLDER):
            self.can_put_back = False
            with suppress(OSError):
                found = os.stat(name)
                if self.before != OTHER and found.st_size <= room:
                    self.saved, self._mode = Path(name).read_bytes(), stat.S_IMODE(found.st_mode)
                    self.can_put_back = True

    def now(self) -> str | None:
        return file_fingerprint(self.name)

    def put_back(self) -> None:
        path = Path(self.name)
        if self.now() == FOLDER:
            with suppress(OSError):  # Something else has put files there.
                path.rmdir()
        elif self.before in (None, FOLDER):
            path.unlink(missing_ok=True)
        if self.before == FOLDER:
            path.mkdir(parents=True, exist_ok=True)
        elif self.before is not None:
            # As a new file, so that a handle which the stopped block left open cannot write to it.
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, 0o600) as draft:
                draft.write_bytes(self.saved)
                draft.chmod(self._mode)

    def free(self) -> None:
        self.saved, self.can_put_back = b"", False


def plan_rollback(resources: Sequence[Resource]) -> tuple[list[Resource], dict[str, str]]:
    """Which of the resources (oldest first) to put back, in order, and for each that blocks a rerun, why."""
    steps, stuck = [], {}
    planned: dict[tuple[type, str], Any] = {}
    for each in reversed(resources):
        if each.before == each.left:
            continue
        key = type(each), each.name
        now = planned[key] if key in planned else each.now()
        if now == each.before:
            continue
        if now == each.left and each.can_put_back:
            steps.append(each)
            planned[key] = each.before
        elif each.needed:
            stuck[each.name] = "of which no copy is kept" if now == each.left else "which has changed since"
    return steps, stuck
