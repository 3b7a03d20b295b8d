"""Temporary folders that go when their process ends, or if it was killed, when a later one needs a folder.

A process holds a lock on each of its folders, and the system lets go of that however the process ends.
"""

from __future__ import annotations

import atexit
import os
import platform
import shutil
import sys
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

# Ends the name of a folder that was locked. Machines may share a disk without seeing each other's locks.
_SUFFIX = f".held-{zlib.crc32(os.fsencode(platform.node())):08x}"
_made: dict[Path, tuple[int, int | None]] = {}  # Each with its process, and the descriptor of its lock.


def folder(*, for_sockets: bool = False) -> Path:
    """A new folder that only the user can read."""
    sweep()
    path, lock = Path(tempfile.mkdtemp(prefix="rlm-", dir=_short_folder() if for_sockets else None)), None
    with suppress(OSError):
        lock = _lock(path)
        path = path.rename(path.with_name(path.name + _SUFFIX))
    _made[path] = os.getpid(), lock
    return path


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    if (made := _made.pop(path, None)) and made[1] is not None:
        os.close(made[1])


def sweep() -> None:
    """Remove the user's folders whose process is gone."""
    for parent in {tempfile.gettempdir(), _short_folder()}:
        with suppress(OSError):
            for path in Path(parent).glob(f"rlm-*{_SUFFIX}"):
                with suppress(OSError):
                    os.close(_lock(path))
                    if path.lstat().st_uid == os.getuid():
                        shutil.rmtree(path)


def _short_folder() -> str:
    """A temporary folder with a short path, as a socket needs. On macOS the default one is too long."""
    return "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()


def _lock(path: Path) -> int:
    """Lock a folder, and give the lock's descriptor. Raises `OSError` if it is locked already, or cannot be."""
    if sys.platform == "win32":
        raise OSError("Windows has no lock for a folder.")
    import fcntl

    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


@atexit.register
def _remove_all() -> None:
    for path, (owner, _) in list(_made.items()):
        if owner == os.getpid():  # A forked process leaves its parent's alone.
            remove(path)
