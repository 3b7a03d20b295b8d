"""A file of lines that only grows, that several processes may add to, and that loses nothing to a full disk."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

APPENDING = os.O_RDWR | os.O_APPEND | getattr(os, "O_BINARY", 0)
_holding: set[AppendOnly] = set()


class AppendOnly:
    """Lines that cannot be written are `held`, and go out with a later line, by `write_held`, or at exit.

    `make_folder` is called whenever the file is missing.
    """

    def __init__(self, path: Path, make_folder: Callable[[], object], mode: int = 0o600) -> None:
        self.path, self._make_folder, self._mode = path, make_folder, mode
        self.held: deque[str] = deque()
        self._lock = threading.RLock()

    def append(self, line: str) -> OSError | None:
        """Add a line. Gives the error if writing has just stopped working."""
        with self._lock:
            was_working = not self.held
            self.held.append(line)
            error = self.flush()
            return error if was_working else None

    def flush(self) -> OSError | None:
        with self._lock:
            try:
                while self.held:
                    self._write(f"{self.held[0]}\n".encode())
                    self.held.popleft()
            except OSError as error:
                _holding.add(self)
                return error
            _holding.discard(self)
            return None

    def text(self) -> str:
        """The lines in the file, and then those that are held."""
        with self._lock:
            written = ""
            with (
                suppress(FileNotFoundError, NotADirectoryError),
                self.path.open(encoding="utf-8", errors="replace") as file,
            ):
                lock(file.fileno(), write=True)  # Or a line that is being written could be read in part.
                written = file.read()
            return "\n".join([written, *self.held])

    def _write(self, data: bytes) -> None:
        if not self.path.exists():
            self._make_folder()
        file = os.open(self.path, APPENDING | os.O_CREAT, self._mode)
        try:
            lock(file, write=True)
            if not os.fstat(file).st_nlink:  # It was replaced while this process waited for the lock.
                self._write(data)
            else:
                write_whole(file, data if ends_a_line(file) else b"\n" + data)
        finally:
            os.close(file)


@atexit.register
def write_held() -> None:
    """Try again to write what any file holds back."""
    for each in list(_holding):
        each.flush()


def ends_a_line(file: int) -> bool:
    size = os.lseek(file, 0, os.SEEK_END)
    os.lseek(file, max(size - 1, 0), os.SEEK_SET)
    return os.read(file, 1) in (b"", b"\n")


def write_whole(file: int, data: bytes) -> None:
    """Append all of `data`, or none of it."""
    written = 0
    try:
        while written < len(data):
            written += os.write(file, data[written:])
    except OSError:
        if written:
            os.ftruncate(file, os.lseek(file, 0, os.SEEK_CUR) - written)
        raise


def lock(file: int, *, write: bool) -> bool | None:
    """Wait for the lock to write, or try for one to read. It is held until the file is closed.

    Gives whether it was taken, or None where there are no locks, as on Windows and some network file systems.
    """
    # Not filelock, which locks a file of its own and would truncate this one.
    if sys.platform == "win32":
        return None
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX if write else fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (ImportError, OSError) as error:
        return False if isinstance(error, BlockingIOError) else None
    return True
