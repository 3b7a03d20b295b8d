"""Finds a folder's files and their sizes, and says why any other entry is left out."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ...errors import ConfigError


class Entries(NamedTuple):
    """By relative path, in order. A stored run knows a folder by its `sizes`, so what they hold must not change."""

    sizes: dict[str, int]
    left_out: dict[str, str]


def is_hidden(name: str) -> bool:
    """`rlm-traces` has the copies of traces that a notebook links to, and grows with each run."""
    return name.startswith((".", "~$")) or name in ("__pycache__", "rlm-traces")


def visible(root: Path) -> Entries:
    unreadable: dict[str, str] = {}
    return measured(root, _names(root, unreadable), unreadable)


def measured(root: Path, names: Iterable[str], left_out: dict[str, str]) -> Entries:
    """The files among `names`. The rest join those that are `left_out` already."""
    sizes, others = {}, {}
    for name in sorted(names):
        path = f"{root}/{name}"
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            others[name] = "a broken link" if os.path.islink(path) else "not on disk"
        except OSError as error:
            others[name] = f"unreadable: {error.strerror}"
        else:
            if stat.S_ISREG(found.st_mode):
                sizes[name] = found.st_size
            else:
                is_linked = stat.S_ISDIR(found.st_mode) and os.path.islink(path)
                others[name] = "a linked folder" if is_linked else "not a regular file"
    return Entries(sizes, dict(sorted((others | left_out).items())))


def _names(root: Path, unreadable: dict[str, str]) -> Iterator[str]:
    waiting = [""]
    while waiting:
        below = waiting.pop()
        try:
            with os.scandir(f"{root}/{below}") as entries:
                for entry in (entry for entry in entries if not is_hidden(entry.name)):
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(f"{below}{entry.name}/")
                    else:
                        yield below + entry.name
        except OSError as error:
            if not below:
                raise ConfigError(f"Cannot read the folder {root}: {error.strerror}.") from None
            unreadable[below[:-1]] = f"an unreadable folder: {error.strerror}"
