"""Stores a context that is an image, or a list or dict with images among plain data, and restores it."""

from __future__ import annotations

import io
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from ... import values
from ...trace.events import Value
from . import prepare, store

LIMIT = 20_000_000  # Bytes of a context's images, and of all that a saved notebook holds.
_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def stored(context: Any, data_limit: int) -> Value | None:
    """The context as a trace stores it, with its images written whole to the spool.

    None if it has no images, or would not come back the same.
    """
    items = dict(enumerate(context)) if type(context) is list else context
    items = items if type(items) is dict else {None: context}
    if len(items) > 10_000:
        return None
    found = {key: item for key, item in items.items() if not isinstance(item, str) and prepare.is_image(item)}
    if not found:
        return None
    rest = {key: None if key in found else item for key, item in items.items()}
    plain = values.whole(rest if type(context) is dict else [*rest.values()], data_limit)
    images, room = [], LIMIT
    for key, item in found.items():
        if plain.get("kind") != "json" or (data := _whole(item, room)) is None:
            return None
        room, id = room - len(data), prepare.id_of([b"whole", data])
        store.write(store.spool(), id, data)
        images.append([key, id, str(item.absolute()) if isinstance(item, Path) else None])
    return Value(type=type(context).__name__, kind="images", data={"rest": plain["data"], "images": images})


def _whole(item: Any, room: int) -> bytes | None:
    data, is_still = b"", prepare.is_pil(item) and not getattr(item, "is_animated", False)
    if isinstance(item, Path) and item.stat().st_size <= room:
        data = item.read_bytes()
    elif is_still and item.mode in _PNG_MODES and 0 < item.width * item.height <= 2 * room:
        # Its file may be damaged or closed, which the run's code will find out for itself.
        with suppress(OSError, ValueError):
            item.save(encoded := io.BytesIO(), "PNG", compress_level=1, exif=item.getexif())
            data = encoded.getvalue()
    return data if len(data) <= room and store.format_of(data) else None


def pixels(value: Any) -> Any:
    """What stands for a PIL image in a fingerprint. One that is still in its file is not loaded for that."""
    if not prepare.is_pil(value):
        return None
    name = getattr(value, "filename", "")
    file = Path(name) if name else value.tobytes()
    return [value.mode, value.size, file]


def ids(value: Value | None) -> list[str]:
    return [id for _, id, _ in value["data"]["images"]] if value and value.get("kind") == "images" else []


def restore(value: Value, images: store.ImageStore) -> Any:
    """The context that was stored, or None if one of its images is no longer there."""
    rest = values.restore(Value(kind="json", data=value["data"]["rest"]))
    for key, id, path in value["data"]["images"]:
        if (data := images.read(id)) is None:
            return None
        item = prepare.opened(data) if path is None else _file(Path(path), data)
        if key is None:
            return item
        rest[key] = item
    return rest


def _file(path: Path, data: bytes) -> Path:
    """The file itself if it is as it was, and otherwise a copy of the same name."""
    if not (path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data):
        path = Path(tempfile.mkdtemp(dir=store.spool()), path.name)
        path.write_bytes(data)
    return path
