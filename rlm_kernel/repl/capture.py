"""Collects a block's outputs in bounded memory, keeping only forms that cannot carry markup."""

from __future__ import annotations

import base64
import io
import re
import threading
import traceback
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any

from .. import values
from ..support.masking import LONGEST, end_of, mask, start_of
from ..support.text import clip, encodable, gap, head
from ..trace.events import TABLE, Output
from .frames import CELL_PREFIX, OURS
from .screen import Piece, Screen

IMAGES = ("image/png", "image/jpeg")
_IMAGE_BYTES = 20_000_000  # For one block.
_DISPLAY_WEIGHT = 100  # The least that a display counts for, so that their number is bounded too.
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Capture:
    """Keeps the first and last `limit / 2` characters of what a terminal would show. Any thread may write."""

    def __init__(self, limit: int, changed: Callable[[], None]) -> None:
        self.limit = limit
        self.has_unread = False  # Whether anything came since `outputs` was last read.
        self.was_cleared = False  # If so, the next display replaces the one just before it, as a frame does.
        self._changed = changed
        self._side = limit // 2 + LONGEST  # The least that is kept at each end.
        self._pieces: list[Piece] = []  # What has left the screen, without the middle of a flood.
        self._total = self._dropped = 0  # The size of all that has left it, and of that middle.
        self._screen = Screen(self._keep)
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
            if self.was_cleared and (frame := self._screen.take_last_display()):
                self._image_bytes -= _image_size(frame[1])
            self.was_cleared = False
            self._image_bytes += _image_size(data)
            if self._image_bytes > _IMAGE_BYTES:
                data = {form: item for form, item in data.items() if form not in IMAGES}
            size = min(max(len(data["text/plain"]), _DISPLAY_WEIGHT), self._side)
            self._screen.show((kind, data, size))
            self._mark_unread()

    def _mark_unread(self) -> None:
        if not self.has_unread:
            self.has_unread = True
            self._changed()

    def _keep(self, piece: Piece) -> None:
        self._pieces.append(piece)
        self._total += piece[2]
        if self._total - self._dropped > 4 * self._side:
            start = _take(self._pieces, self._side, from_end=False)
            self._pieces = start + _take(self._pieces, self._side, from_end=True)
            self._dropped = self._total - _size(self._pieces)

    def outputs(self) -> list[Output]:
        with self._lock:
            self.has_unread = False
            visible = self._screen.visible()
            pieces, total = self._pieces + visible, self._total + _size(visible)
        if total > self.limit + 2 * _DISPLAY_WEIGHT:
            pieces = _shortened(pieces, self.limit // 2, total)
        return [output(name, content) for name, content, _ in _merged(pieces)]


def _image_size(data: Mapping[str, Any]) -> int:
    return sum(len(data.get(form, "")) for form in IMAGES)


def _size(pieces: list[Piece]) -> int:
    return sum(size for *_, size in pieces)


def _shortened(pieces: list[Piece], half: int, total: int) -> list[Piece]:
    """The first and last `half` characters, and between them how many of the `total` are left out."""
    start, end = _masked_end(pieces, half, from_end=False), _masked_end(pieces, half, from_end=True)
    displayed = {id(content) for _, content, _ in start if isinstance(content, dict)}
    end = [piece for piece in end if id(piece[1]) not in displayed]
    left_out = total - _size(start + end)
    return [*start, ("stdout", gap(left_out), 0), *end] if left_out > 0 else start + end


def _masked_end(pieces: list[Piece], room: int, *, from_end: bool) -> list[Piece]:
    """One end of the output. It is read past the cut, so that a key across that is masked whole."""
    read = _take(pieces, room + LONGEST, from_end=from_end)
    masked = _merged(read)
    # Masks make the text shorter. What was read past the cut may end in half a key, and must not move up.
    return _take(masked, room - max(_size(read) - _size(masked), 0), from_end=from_end)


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
    text = _COLOUR.sub("", str(bundle.get("text/plain", "[a rich output]")))
    data: dict[str, Any] = {"text/plain": encodable(clip(text, limit))}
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
        third = limit // 3
        read = third + LONGEST  # A repr of the whole could double the memory in use.
        start, end = start_of(repr(value[:read]), third), end_of(repr(value[-read:]), third)
        return {"text/plain": start + gap(len(value) - 2 * third) + end}
    if isinstance(value, values.loaded("matplotlib.figure", "Figure")):
        image = io.BytesIO()
        value.savefig(image, format="png", bbox_inches="tight")
        return {"text/plain": "[a figure, shown to the user]", "image/png": image.getvalue()}
    # The repr of a widget would stay as it began, such as 0% done.
    if isinstance(value, values.loaded("ipywidgets", "Widget")):
        return {"text/plain": "[a widget, which is not shown]"}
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
