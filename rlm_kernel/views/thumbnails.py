"""Draws the images that a text's marks stand for."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable
from functools import lru_cache

from ..errors import ConfigError
from ..inputs.images import marks, prepare
from ..inputs.images.store import ImageStore
from ..inputs.passage import page_at
from .html.markup import Html, fold, tag

SMALL, LARGE = 96, 640  # Pixels on the long side.
_MOST = 6


def in_text(images: ImageStore | None, text: str, side: int = SMALL) -> Html | None:
    """Thumbnails of the images that a text marks. Large ones are for the live widget, and open at full size."""
    if not images or not images.ids:
        return None
    if side == SMALL:
        return draw(images, marks.ids(text), side)
    found = [mark for mark in marks.MARK.finditer(text) if mark[3] in images.ids]
    folds, side = [], side if len(found) <= 2 else side // 3
    for nth, mark in enumerate(found, 1):
        name = f"Page {page}" if (page := page_at(text, mark.start())) else f"Image {nth}"
        label = [tag("span", name), _one(images, mark[3], side) if nth <= _MOST else None]
        asks = {"data_ask": "image", "data_id": mark[3], "data_version": mark[3]}
        folds.append(fold("picture", label, tag("div", data_own=True), data_key=f"{nth} {mark[3]}", **asks))
    return tag("div.thumbnails", folds) if folds else None


def in_full(images: ImageStore, id: str) -> Html:
    """An image at full size, as the summary of an empty fold, which the styles magnify while it is open."""
    return fold("zoom", _one(images, id, prepare.LONGEST_SIDE), title="Click to zoom in or out")


def draw(images: ImageStore, ids: Iterable[str], side: int) -> Html | None:
    if not (known := [id for id in dict.fromkeys(ids) if id in images.ids]):
        return None
    more = tag("span.faint", f"and {len(known) - _MOST:,} more") if known[_MOST:] else None
    return tag("div.thumbnails", (_one(images, id, side) for id in known[:_MOST]), more)


def _one(images: ImageStore, id: str, side: int) -> Html:
    try:
        if id in images.ids and (data := images.read(id)):
            return tag("img", src=_address(data, side), alt=f"Image {id[:6]}")
    except (ConfigError, OSError, ValueError):
        return tag("span.faint", "A damaged image")
    return tag("span.faint", "An image that is not in this trace")


@lru_cache(maxsize=64)
def _address(data: bytes, side: int) -> str:
    image = prepare.opened(data)
    image.draft("RGB", (side, side))
    (image := prepare.flattened(image, side)).thumbnail((side, side))
    image.save(encoded := io.BytesIO(), "JPEG", quality=75)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
