"""Finds a folder's files and their sizes, and says why any other entry is left out."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...errors import ConfigError
from ...support.credentials import is_credentials_file

CREDENTIALS, LEADS_OUT = "a file of credentials", "a link that leads out of the folder"
OURS = ("rlm-traces", "rlm-labels")  # They grow as the user works, which must not make the folder another.


class Entries(NamedTuple):
    """A folder's entries, sorted by relative path. `sizes` is its fingerprint, so its form must not change."""

    sizes: dict[str, int]
    left_out: dict[str, str]
    withheld: dict[str, str]  # Why, for each of the files that only the user can allow.


def is_hidden(name: str) -> bool:
    """Whether a folder leaves this entry out."""
    return name.startswith((".", "~$")) or name in ("__pycache__", *OURS)


def visible(root: Path, without: set[str]) -> Entries:
    unreadable: dict[str, str] = {}
    return measured(root, set(_names(root, unreadable)) - without, unreadable)


def measured(root: Path, names: Iterable[str], left_out: dict[str, str]) -> Entries:
    """The files among `names`. The rest join those that are `left_out` already."""
    sizes, others, withheld = {}, {}, {}
    real_folder = cache(os.path.realpath)
    inside = os.path.join(real_folder(root), "")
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
                # git lists a file even if a folder on the way to it has become a link.
                place = os.path.realpath(path) if os.path.islink(path) else real_folder(os.path.dirname(path))
                if is_credentials_file(path):
                    withheld[name] = CREDENTIALS
                elif not os.path.join(place, "").startswith(inside):
                    withheld[name] = LEADS_OUT
            else:
                is_linked = stat.S_ISDIR(found.st_mode) and os.path.islink(path)
                others[name] = "a linked folder" if is_linked else "not a regular file"
    return Entries(sizes, dict(sorted((others | left_out).items())), withheld)


def _names(root: Path, unreadable: dict[str, str]) -> Iterator[str]:
    waiting = [""]
    while waiting:
        below = waiting.pop()
        try:
            with os.scandir(f"{root}/{below}") as entries:
                for entry in entries:
                    if is_hidden(entry.name) and not is_credentials_file(entry.path):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(f"{below}{entry.name}/")
                    else:
                        yield below + entry.name
        except OSError as error:
            if not below:
                raise ConfigError(f"Cannot read the folder {root}: {error.strerror}.") from None
            unreadable[below[:-1]] = f"an unreadable folder: {error.strerror}"
