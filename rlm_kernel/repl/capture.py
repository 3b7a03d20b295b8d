"""Collects a block's outputs in bounded memory, keeping only forms that cannot carry markup."""

from __future__ import annotations

import base64
import copy
import io
import re
import threading
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any

from .. import values
from ..support.masking import LONGEST, mask
from ..support.text import clip, encodable, gap, head
from ..trace.events import TABLE, Output
from .frames import CELL_PREFIX, OURS
from .screen import Piece, Screen

IMAGES = ("image/png", "image/jpeg")
_IMAGE_BYTES = 20_000_000  # For one block.
_DISPLAY_WEIGHT = 100  # The least that a display counts for, so that their number is bounded too.


class Capture:
    """Keeps the first and last `limit / 2` characters of what a terminal would show. Any thread may write."""

    def __init__(self, limit: int, changed: Callable[[], None]) -> None:
        self.limit = limit
        self.has_unread = False  # Whether anything came since `outputs` was last read.
        self._changed = changed
        self._ends = _HeadAndTail(limit // 2 + LONGEST)
        self._screen = Screen(self._ends.add)
        self._image_bytes = 0
        self._lock = threading.RLock()

    def write(self, name: str, text: str) -> None:
        if text:
            with self._lock:
                self._screen.write(name, text)
                self._mark_unread()

    def display(self, bundle: Mapping[str, Any], kind: str = "display_data") -> None:
        data = inert(bundle, self.limit)
        with self._lock:
            self._image_bytes += sum(len(data.get(form, "")) for form in IMAGES)
            if self._image_bytes > _IMAGE_BYTES:
                data = {form: item for form, item in data.items() if form not in IMAGES}
            size = min(max(len(data["text/plain"]), _DISPLAY_WEIGHT), self._ends.side)
            self._screen.show((kind, data, size))
            self._mark_unread()

    def _mark_unread(self) -> None:
        if not self.has_unread:
            self.has_unread = True
            self._changed()

    def outputs(self) -> list[Output]:
        with self._lock:
            self.has_unread = False
            visible, ends = self._screen.visible(), self._ends.copy()
        for piece in visible:
            ends.add(piece)
        first, last, total = ends.head, list(ends.tail), ends.total
        whole = total == sum(size for *_, size in first + last)
        if whole and total <= self.limit + 2 * _DISPLAY_WEIGHT:
            return [output(name, content) for name, content, _ in _merged(first + last)]
        half = self.limit // 2
        start = _take(_merged(first), half, from_end=False)
        end = _take(_merged(first + last if whole else last), min(half, total - half), from_end=True)
        displayed = {id(content) for _, content, _ in start if isinstance(content, dict)}
        end = [piece for piece in end if id(piece[1]) not in displayed]
        left_out = total - sum(size for *_, size in start + end)
        between = [("stdout", gap(left_out), 0)] if left_out > 0 else []
        return [output(name, content) for name, content, _ in _merged(start + between + end)]


class _HeadAndTail:
    """The first and the last `side` characters of the pieces that were added, and the size of them all."""

    def __init__(self, side: int) -> None:
        self.side = side
        self.head: list[Piece] = []
        self.tail: deque[Piece] = deque()
        self.total = self._head_size = self._tail_size = 0

    def add(self, piece: Piece) -> None:
        name, content, size = piece
        self.total += size
        room = 0 if self.tail else max(self.side - self._head_size, 0)
        if not isinstance(content, str):
            self._keep(piece, first=room > 0)
            return
        if start := content[:room]:
            self._keep((name, start, len(start)), first=True)
        if rest := content[max(room, size - self.side) :]:
            self._keep((name, rest, len(rest)), first=False)

    def _keep(self, piece: Piece, *, first: bool) -> None:
        if first:
            self.head.append(piece)
            self._head_size += piece[2]
        else:
            self.tail.append(piece)
            self._tail_size += piece[2]
            while self._tail_size - self.tail[0][2] >= self.side:
                self._tail_size -= self.tail.popleft()[2]

    def copy(self) -> _HeadAndTail:
        twin = copy.copy(self)
        twin.head, twin.tail = self.head.copy(), self.tail.copy()
        return twin


def _merged(pieces: list[Piece]) -> list[Piece]:
    merged: list[Piece] = []
    for name, group in groupby(pieces, key=lambda piece: piece[0]):
        if name in ("stdout", "stderr"):
            text = mask("".join(content for _, content, _ in group))
            merged.append((name, text, len(text)))
        else:
            merged.extend(group)
    return merged


def _take(pieces: list[Piece], room: int, *, from_end: bool) -> list[Piece]:
    taken: list[Piece] = []
    for name, content, size in reversed(pieces) if from_end else pieces:
        if room <= 0:
            break
        if isinstance(content, str) and size > room:
            content, size = content[-room:] if from_end else content[:room], room
        taken.append((name, content, size))
        room -= size
    return taken[::-1] if from_end else taken


def output(name: str, content: str | dict[str, Any]) -> Output:
    """An nbformat output, from a stream's name and text or from an output type and its data."""
    if isinstance(content, str):
        return {"output_type": "stream", "name": name, "text": encodable(content)}
    counted = {"execution_count": None} if name == "execute_result" else {}
    return {"output_type": name, "data": content, "metadata": {}, **counted}


def inert(bundle: Mapping[str, Any], limit: int) -> dict[str, Any]:
    """Of a MIME bundle, only text, raster images and our own table form: no HTML, SVG or script."""
    data: dict[str, Any] = {
        "text/plain": encodable(clip(str(bundle.get("text/plain", "[a rich output]")), limit))
    }
    for form in IMAGES:
        image = bundle.get(form)
        if isinstance(image, bytes):
            data[form] = base64.b64encode(image).decode()
        elif isinstance(image, str) and re.fullmatch(r"[A-Za-z0-9+/=\n]*", image):
            data[form] = image
    match bundle.get(TABLE):
        case {"columns": list(columns), "rows": list(rows), "shape": [int(height), int(width)]}:
            cells = [
                [head(str(cell), 201) for cell in row[:21]]
                for row in [columns, *rows[:20]]
                if isinstance(row, list)
            ]
            data[TABLE] = {"columns": cells[0], "rows": cells[1:], "shape": [height, width]}
    return data


def bundle_of(value: Any, limit: int, formatter: Callable[..., Any]) -> dict[str, Any]:
    """The MIME bundle that shows a value. `formatter` is IPython's."""
    if isinstance(value, str | bytes) and len(value) > limit:
        half = limit // 2 + LONGEST  # A repr of the whole could double the memory in use.
        start, end = (mask(repr(part)) for part in (value[:half], value[-half:]))
        return {"text/plain": start[: limit // 3] + gap(len(value) - 2 * (limit // 3)) + end[-(limit // 3) :]}
    if isinstance(value, values.loaded("matplotlib.figure", "Figure")):
        image = io.BytesIO()
        value.savefig(image, format="png", bbox_inches="tight")
        return {"text/plain": "[a figure, shown to the user]", "image/png": image.getvalue()}
    if values.is_pandas(value):
        return {"text/plain": repr(value), **({TABLE: values.table(value)} if value.ndim == 2 else {})}
    data: dict[str, Any] = formatter(value, include=("text/plain", *IMAGES))[0]
    return data


def error_output(name: str, message: str, lines: list[str] | None = None) -> Output:
    return {
        "output_type": "error",
        "ename": name,
        "evalue": message,
        "traceback": lines or [f"{name}: {message}"],
    }


def describe_error(error: BaseException, limit: int) -> Output:
    """An error with a traceback of model code and the place that raised, without the driver's frames."""
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link:
        cells = [frame for frame in link.stack if frame.filename.startswith(CELL_PREFIX)]
        raiser = [f for f in link.stack[-1:] if cells and f not in cells and not f.filename.startswith(OURS)]
        link.stack[:] = cells + raiser
        link = link.__cause__ or link.__context__
    text = encodable(clip("".join(report.format()).rstrip(), limit))
    return error_output(type(error).__name__, encodable(head(str(report), 1000)), text.split("\n"))
