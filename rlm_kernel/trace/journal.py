"""The journal format: a header line, then one event a line. A notebook carries the same lines, compressed."""

from __future__ import annotations

import base64
import json
import os
import socket
import sys
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil

from ..errors import TraceError
from ..version import __version__
from . import events as ev
from . import upgrade

NAME = "events.jsonl"
# Added to a journal's name, for the file that names its process for as long as it is open.
_WRITER = ".writer"
_DAY = 86_400
_HEADER = json.dumps({"format": ev.FORMAT, "writer": f"rlm-kernel {__version__}"})
_APPENDING = os.O_RDWR | os.O_APPEND | getattr(os, "O_BINARY", 0)  # A correction may be added in mid-run.


def _lock(file: int, *, write: bool) -> bool | None:
    """Lock a journal. A writer holds the lock for as long as it lives, which tells a running run from a crashed one.

    Gives whether it was taken, or None where there are no locks, as on Windows and some network file systems.
    """
    # Not filelock: the format locks the journal itself, which filelock would truncate.
    if sys.platform == "win32":
        return None
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX if write else fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (ImportError, OSError) as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


class Journal:
    """Writes lines unbuffered, so that they survive a crash. `append` returns a warning once if writing fails."""

    def __init__(self, make_folder: Callable[[], Path] | None, problem: str | None = None) -> None:
        self.folder: Path | None = None
        self._make_folder, self._problem = make_folder, problem
        self._file: int | None = None
        if make_folder:
            self._file = self._create()
            self._problem = self.append(_HEADER)

    def _create(self) -> int:
        assert self._make_folder
        self.folder = self._make_folder()
        self._path = self.folder / NAME
        file = os.open(self._path, _APPENDING | os.O_CREAT | os.O_EXCL, 0o600)
        writer = {"host": socket.gethostname(), "pid": os.getpid(), "has_lock": _lock(file, write=True)}
        with suppress(OSError):  # The journal then fails too, and warns.
            Path(f"{self._path}{_WRITER}").write_text(json.dumps(writer | {"time": time.time()}))
        return file

    def append(self, line: str) -> str | None:
        try:
            if self._file is not None and not os.access(self._path, os.F_OK):
                self._write_again(self._file)
            self._write(f"{line}\n".encode())
        except OSError as error:
            self.close()
            self._problem = unwritable(self.folder, error)
        problem, self._problem = self._problem, None
        return problem

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and self._file is not None:
            rest = rest[os.write(self._file, rest) :]

    def _write_again(self, deleted: int) -> None:
        """Make the journal anew after it was deleted. The deleted file can be read for as long as it is open."""
        self._file = self._create()
        with open(deleted, "rb") as old:
            old.seek(0)
            while data := old.read(2**20):
                self._write(data)
        self._problem = (
            f"{self._path} was deleted or moved during the run, and has been written again in full."
        )

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            os.close(file)
            with suppress(OSError):
                os.remove(f"{self._path}{_WRITER}")

    def __enter__(self) -> Journal:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def append_to(path: Path, line: str) -> int:
    """Add a line to a journal, in place of one that a crash left incomplete, and give how much it has grown."""
    with open(os.open(path, _APPENDING), "r+b") as file:
        before = file.seek(0, os.SEEK_END)
        if before and file.seek(-1, os.SEEK_END) and file.read(1) != b"\n" and not is_running(path):
            file.seek(0)
            whole, _, last = file.read().rpartition(b"\n")
            try:
                upgrade.decode(last)
                file.write(b"\n")
            except (ValueError, KeyError, TypeError):
                file.truncate(len(whole) + 1)
        file.write(f"{line}\n".encode())
        file.flush()
        return file.seek(0, os.SEEK_END) - before


def events_after(path: Path, known: list[ev.Event]) -> list[ev.Event]:
    """What a journal has beyond the `known` events, if it is theirs."""
    with path.open("rb") as file:
        header, first = file.readline(), file.readline()
        if parse(header + first, path) != known[:1]:
            return []
        if json.loads(header)["format"] < ev.FORMAT:  # Once upgraded, it may have more events than lines.
            return parse(header + first + file.read(), path)[len(known) :]
        return parse(b"".join([header, *islice(file, len(known) - 1, None)]), path)


def unwritable(place: Path | None, error: OSError) -> str:
    return f"Cannot write the trace to {place}: {error.strerror}. The run is kept in memory: save() it elsewhere."


def is_ours(path: Path) -> bool:
    """Whether rlm-kernel wrote this file. Other programs use the name events.jsonl too."""
    with path.open("rb") as file:
        return b'"writer": "rlm-kernel ' in file.readline(200)


def is_running(path: str | Path) -> bool:
    """Whether a journal's writer is alive. The lock tells, and where there is none, its process is looked for."""
    with open(path, "rb", buffering=0) as file:
        if (is_free := _lock(file.fileno(), write=False)) is False:
            return True
    with suppress(OSError, ValueError, KeyError, psutil.Error):
        writer = json.loads(Path(f"{path}{_WRITER}").read_bytes())
        if is_free and writer["has_lock"]:
            return False
        if writer["host"] != socket.gethostname():
            return time.time() - os.stat(path).st_mtime < _DAY
        process = psutil.Process(writer["pid"])
        # A later process may have got the same id. Its start is known only to a second or so.
        return bool(process.create_time() < writer["time"] + 2 and process.status() != psutil.STATUS_ZOMBIE)
    return False


def parse(data: bytes, name: object) -> list[ev.Event]:
    """The events of a journal, without a last line that a crash left incomplete. `name` is for errors."""
    header, *lines = data.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    try:
        version = json.loads(header)["format"]
        newer = version > ev.FORMAT
    except (ValueError, KeyError, TypeError):
        raise TraceError(f"{name} is not a journal of rlm-kernel: its first line gives no format.") from None
    if newer:
        raise TraceError(
            f"{name} has trace format {version}, and this rlm-kernel reads up to {ev.FORMAT}. Upgrade it."
        )
    events = []
    for number, line in enumerate(lines, 2):
        try:
            if line.strip():
                events.append(upgrade.decode(line))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            if number <= len(lines):
                raise TraceError(f"Line {number} of {name} is damaged: {error!r}.") from None
    return upgrade.upgraded(events)


def pack(events: Iterable[ev.Event]) -> str:
    lines = "".join(f"{line}\n" for line in (_HEADER, *map(ev.encode, events)))
    return base64.b64encode(zlib.compress(lines.encode(), 3)).decode()


def unpack(packed: str, name: object) -> list[ev.Event]:
    try:
        return parse(zlib.decompress(base64.b64decode(packed)), name)
    except (ValueError, zlib.error):
        raise TraceError(
            f"The journal in the second code cell of {name} is damaged: save() the run again, or get a new copy."
        ) from None
