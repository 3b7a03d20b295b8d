"""Keeps images by id: those that this process has prepared, and those of a trace."""

from __future__ import annotations

import base64
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path

from ...support import scratch
from ...support.drafts import replacing
from ...support.per_process import PerProcess
from .marks import ID

FOLDER = "images"  # Beside a journal.
_FORMATS = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}
_stores: weakref.WeakSet[ImageStore] = weakref.WeakSet()


def format_of(data: bytes) -> str | None:
    return next((name for start, name in _FORMATS.items() if data.startswith(start)), None)


@PerProcess
def spool() -> Path:
    """The temporary folder where prepared images wait, since those of a large batch would not fit in memory."""
    return scratch.folder()


def find(folder: Path, id: str) -> Path | None:
    if not ID.fullmatch(id):
        return None
    files = (folder / f"{id}.{name}" for name in _FORMATS.values())
    return next(filter(Path.is_file, files), None)


def write(folder: Path, id: str, data: bytes) -> None:
    if ID.fullmatch(id) and (name := format_of(data)):
        folder.mkdir(mode=0o700, exist_ok=True)
        with replacing(folder / f"{id}.{name}", 0o600) as draft:
            draft.write_bytes(data)


class ImageStore:
    """The images of one trace. `trace_folder` gives its folder, if it has one."""

    def __init__(self, trace_folder: Callable[[], Path | None]) -> None:
        self.ids: dict[str, None] = {}  # Those that its events name, in order.
        self.embedded: dict[str, str] = {}  # From a saved notebook, as base64.
        self._trace_folder = trace_folder
        self._received: Path | None = None
        _stores.add(self)

    def receive(self, id: str, data: bytes) -> None:
        """Take an image from another kernel. Its id cannot be checked, so only this trace uses it."""
        if self._received is None:
            self._received = Path(tempfile.mkdtemp(dir=spool()))
            weakref.finalize(self, shutil.rmtree, self._received, ignore_errors=True)
        write(self._received, id, data)

    def read(self, id: str) -> bytes | None:
        trace_folder = self._trace_folder()
        for folder in filter(None, (trace_folder and trace_folder / FOLDER, spool(), self._received)):
            if file := find(folder, id):
                return file.read_bytes()
        return base64.b64decode(self.embedded[id]) if id in self.embedded else None

    def keep(self, ids: Iterable[str], trace_folder: Path | None = None) -> None:
        """Put images beside a journal. One from a cell or a batch of another trace is in that trace's store."""
        trace_folder = trace_folder or self._trace_folder()
        for id in ids:
            if find(trace_folder / FOLDER if trace_folder else spool(), id):
                continue
            holders = (self, *(store for store in list(_stores) if id in store.ids))
            data = next(filter(None, (store.read(id) for store in holders)), None)
            if data and trace_folder:
                write(trace_folder / FOLDER, id, data)
            elif data:
                self.receive(id, data)
