"""The journal format: a header line, then one event a line. A notebook carries the same lines, compressed."""

from __future__ import annotations

import base64
import json
import os
import socket
import time
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from ..errors import TraceError
from ..support.append_only import APPENDING, AppendOnly, ends_a_line, lock, write_whole
from ..version import __version__
from . import events as ev
from . import upgrade
from .private import make_folder

NAME = "events.jsonl"
# Added to a journal's name, for the file that names its process for as long as it is open.
_WRITER = ".writer"
_DAY = 86_400
_HEADER = json.dumps({"format": ev.FORMAT, "writer": f"rlm-kernel {__version__}"})


class Journal(AppendOnly):
    """Writes a run's events unbuffered, so that they survive a crash. Once it is closed, it can still be added to.

    While it is open it holds the file's lock, which tells a running run from a crashed one.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / NAME, partial(make_folder, folder.parent, folder.name))
        self.folder = folder
        self.written = 0  # Bytes.
        self._file: int | None = None
        self._problem: str | None = None

    def start(self) -> Journal:
        """Make the file, and keep it open. Raises `OSError`."""
        self._file = self._create()
        self._problem = self.add(_HEADER)
        return self

    def _create(self) -> int:
        self._make_folder()
        file = os.open(self.path, APPENDING | os.O_CREAT | os.O_EXCL, 0o600)
        writer = {"host": socket.gethostname(), "pid": os.getpid(), "has_lock": lock(file, write=True)}
        with suppress(OSError):  # The journal then fails too, and warns.
            Path(f"{self.path}{_WRITER}").write_text(json.dumps(writer | {"time": time.time()}))
        return file

    def add(self, line: str) -> str | None:
        """Store an encoded event. Gives a warning for the user if that has just stopped working."""
        if error := self.append(line):
            self._problem = unwritable(self.folder, error)
        problem, self._problem = self._problem, None
        return problem

    def _write(self, data: bytes) -> None:
        if self._file is None:
            self._write_later(data)
        else:
            if not os.access(self.path, os.F_OK):
                self._write_again(self._file)
            write_whole(self._file, data)
        self.written += len(data)

    def _write_later(self, data: bytes) -> None:
        """Add to a journal that this process has not open, in place of a line that a crash left incomplete."""
        with open(os.open(self.path, APPENDING), "r+b", buffering=0) as file:
            if not ends_a_line(file.fileno()) and not is_running(self.path):
                file.seek(0)
                whole, _, last = file.read().rpartition(b"\n")
                try:
                    json.loads(last)
                    data = b"\n" + data
                except ValueError:
                    file.truncate(len(whole) + 1)
            write_whole(file.fileno(), data)

    def _write_again(self, deleted: int) -> None:
        """Make the journal anew after it was deleted. The deleted file can be read for as long as it is open."""
        self._file = self._create()
        with open(deleted, "rb") as old:
            old.seek(0)
            while data := old.read(2**20):
                write_whole(self._file, data)
        self._problem = (
            f"{self.path} was deleted or moved during the run, and has been written again in full."
        )

    def close(self) -> None:
        with self._lock:
            self.flush()
            file, self._file = self._file, None
        if file is not None:
            os.close(file)
            with suppress(OSError):
                os.remove(f"{self.path}{_WRITER}")


def events_after(path: Path, known: list[ev.Event]) -> list[ev.Event]:
    """What a journal has beyond the `known` events, if it is theirs. Other processes may have added to it in between."""
    events = parse(path.read_bytes(), path)
    if events[:1] != known[:1]:
        return []
    left = Counter(map(_identity, known))
    new = []
    for event in events:
        left[_identity(event)] -= 1
        if left[_identity(event)] < 0:
            new.append(event)
    return new


def _identity(event: ev.Event) -> tuple[object, ...]:
    return type(event), event.parent, event.time


def unwritable(place: Path | None, error: OSError) -> str:
    return (
        f"Cannot write the trace to {place}: {error.strerror}. The run is kept in memory: "
        "save() it elsewhere, or make room."
    )


def is_older(path: Path) -> bool:
    """Whether a file is a journal in an earlier format."""
    with suppress(OSError, ValueError, LookupError, TypeError), path.open("rb") as file:
        return bool(json.loads(file.readline(200))["format"] < ev.FORMAT)
    return False


def is_ours(path: Path) -> bool:
    """Whether rlm-kernel wrote this file. Other programs use the name events.jsonl too."""
    with path.open("rb") as file:
        return b'"writer": "rlm-kernel ' in file.readline(200)


def is_running(path: str | Path) -> bool:
    """Whether a journal's writer is alive. The lock tells, and where there is none, its process is looked for."""
    with open(path, "rb", buffering=0) as file:
        if (is_free := lock(file.fileno(), write=False)) is False:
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
