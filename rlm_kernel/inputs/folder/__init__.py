"""A folder as a lazy mapping of its files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import ConfigError
from .. import files
from ..documents.remarks import tell
from ..passage import Passage
from . import git, walk


class Unread(type(Path())):  # type: ignore[misc]
    """A folder's file that has no text, or is damaged. Its name must not be taken for its contents."""

    def __repr__(self) -> str:
        return repr(Path(self))


class Private(Passage):
    """The text of a hidden file or of credentials, which no sample or preview shows."""

    def stand_in(self) -> str:
        return f"<the text of the hidden file {self.source!r}>"


class Tracking(NamedTuple):
    """The files that git tracks in a folder, if it is in a repository. `remark` is for the user and the model."""

    files: Folder | None = None
    remark: str = ""
    failed: bool = False


class Folder(Mapping[str, Any]):
    """A folder's files by relative path, each read when it is looked up. Hidden files are left out.

    So are files of credentials and links that lead out of it, unless the user has allowed secrets.
    """

    allows_secrets = False

    def __init__(self, root: Path, without: Iterable[str] = ()) -> None:
        self.root = root
        self._without = {Path(os.path.relpath(path, root.resolve())).as_posix() for path in without}

    @cached_property
    def _entries(self) -> walk.Entries:
        return walk.visible(self.root, self._without)

    @cached_property
    def ordinary_sizes(self) -> dict[str, int]:
        """The sizes of the files that need no permission, by which a stored run knows the folder."""
        return {name: size for name, size in self._entries.sizes.items() if name not in self.withheld}

    @property
    def sizes(self) -> dict[str, int]:
        return self._entries.sizes if self.allows_secrets else self.ordinary_sizes

    @property
    def withheld(self) -> dict[str, str]:
        """The files that are in the mapping only if secrets are allowed, and why."""
        return self._entries.withheld

    def allow_secrets(self, allowed: bool) -> None:
        self.allows_secrets = allowed
        if self.tracking.files is not None:
            self.tracking.files.allows_secrets = allowed

    @property
    def left_out(self) -> dict[str, str]:
        """Why each file of credentials, linked folder, broken link and the like is not in the mapping."""
        return self._entries.left_out | ({} if self.allows_secrets else self.withheld)

    @property
    def tracked(self) -> Folder:
        """What git tracks or would track here, hidden files included. Outside a repository, the folder itself."""
        if self.tracking.failed:
            raise ConfigError(f"{self.root}: {self.tracking.remark}")
        return self if self.tracking.files is None else self.tracking.files

    @cached_property
    def tracking(self) -> Tracking:
        if (top := git.top_of(self.root)) is None:
            return Tracking()
        try:
            listed = git.listing(self.root)
        except ConfigError as error:
            return Tracking(
                remark=f"It is in a repository, but `.tracked` is not available: {error}.", failed=True
            )
        if not listed.names and top != self.root.resolve():
            return Tracking(
                remark="The repository around it tracks nothing here, so `.tracked` is the whole folder."
            )
        entries = walk.measured(self.root, set(listed.names) - self._without, listed.left_out)
        remark = f"`.tracked` may be wrong, as git said: {listed.warnings[0]}" if listed.warnings else ""
        return Tracking(Tracked(self.root, entries), remark)

    def __getstate__(self) -> dict[str, Any]:
        """Git is asked before the folder goes to another kernel, since the sandbox has no .git."""
        return vars(self) | {"tracking": self.tracking}

    def __getitem__(self, name: str) -> Any:
        if name not in self.sizes:
            why = self.withheld.get(name)
            raise KeyError(f"{name} is left out, as it is {why}. Do without it." if why else name)
        try:
            found = files.read(self.root / name, name)
        except ConfigError as error:
            if isinstance(error.__cause__, ImportError):  # Code that catches it must not hide it.
                tell(name, {"a missing extra": f"it was not read. {error}"})
                raise
            found = self.root / name  # One damaged file must not end a loop over the rest.
            reason = str(error).removeprefix(f"Cannot read {found}: ")
            tell(name, {"errors": f"it cannot be read, so it is given as its Path: {reason}"})
        is_hidden = any(map(walk.is_hidden, name.removeprefix(".github/").split("/")))
        kind = Private if is_hidden or name in self.withheld else Passage
        return Unread(found) if isinstance(found, Path) else kind(found, source=name)

    def __contains__(self, name: object) -> bool:
        return name in self.sizes

    def __iter__(self) -> Iterator[str]:
        return iter(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def __repr__(self) -> str:
        return f"<Folder {self.root.name!r} of {len(self):,} files>"


class Tracked(Folder):
    """A folder's `.tracked`."""

    def __init__(self, root: Path, entries: walk.Entries) -> None:
        super().__init__(root)
        self._entries, self.tracking = entries, Tracking()
