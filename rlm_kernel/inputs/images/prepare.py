"""Makes an image fit to send: upright, opaque, within what every provider takes, and without its metadata."""

from __future__ import annotations

import hashlib
import io
import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import ConfigError
from ...values import loaded
from . import marks, store

LONGEST_SIDE = 1568  # Claude scales anything larger down, and the others take it.
MOST_PIXELS, MOST_BYTES = 120_000_000, 100_000_000
_MOST_WEBP_PIXELS = 40_000_000  # Its decoder holds four copies.
_MOST_ON_A_SIDE = 65_535  # As in a JPEG.
_STRIP = 64  # Rows that are converted at once, so that a large image is never copied whole.
_ORIENTATION = 0x0112  # In EXIF.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_MOST_LOSSLESS = 700_000  # Bytes. A larger PNG is most likely a photo.
_LEGIBLE = 400  # Pixels on the short side.


class Prepared(NamedTuple):
    """An image that is ready to send. If something of it is lost, `caveat` completes "3 images ..."."""

    id: str
    mark: str
    caveat: str


def is_pil(value: object) -> bool:
    return isinstance(value, loaded("PIL.Image", "Image"))


def is_image(value: object) -> bool:
    if not isinstance(value, Path):
        return is_pil(value) or isinstance(value, loaded("matplotlib.figure", "Figure"))
    if value.suffix or not value.is_file():
        return value.suffix.lower() in marks.SUFFIXES and value.is_file()
    with value.open("rb") as file:  # Piped input has no suffix.
        return store.format_of(file.read(4)) is not None


def id_of(parts: Iterable[bytes]) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    return hashed.hexdigest()[:24]


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow warns below our own limit.
            yield
    except (ConfigError, MemoryError):
        raise
    except Exception as error:  # Its decoders raise whatever the damage leads to.
        reason = "it is no PNG, JPEG, WebP or GIF" if "identify" in str(error) else error
        raise ConfigError(f"Cannot read {name} as an image: {reason}.") from None


def opened(data: bytes, name: str = "it") -> Any:
    """A PIL image, of which only the header is read until the pixels are needed."""
    from PIL import Image

    with _reading(name):
        return _within_limit(Image.open(io.BytesIO(data), formats=_FORMATS), name)


def _within_limit(image: Any, name: str) -> Any:
    most = _MOST_WEBP_PIXELS if image.format == "WEBP" else MOST_PIXELS
    if not 0 < image.width * image.height <= most or max(image.size) > _MOST_ON_A_SIDE:
        raise ConfigError(
            f"Cannot send {name}: it has {image.width:,} x {image.height:,} pixels, and the limit is {most:,}, "
            f"or {_MOST_ON_A_SIDE:,} on a side. Scale it down, or cut it up."
        )
    return image


def image(value: Any) -> Prepared:
    """Prepare a file, PIL image or figure. Its id comes from its bytes or pixels, so no encoder changes it."""
    if isinstance(value, Path):
        if (size := value.stat().st_size) > MOST_BYTES:
            raise ConfigError(f"Cannot send {value}: it has {size:,} bytes, and the limit is {MOST_BYTES:,}.")
        return of_bytes(value.read_bytes(), str(value))
    if not is_pil(value):
        value.savefig(drawn := io.BytesIO(), format="png", bbox_inches="tight")
        value = opened(drawn.getvalue(), "a figure")
    with _reading("a PIL image"):
        upright = _upright(_within_limit(value, "a PIL image"))
        pixels = (strip.tobytes() for strip in _on_white(upright, _STRIP))
        id = id_of(chain([repr(upright.size).encode()], pixels))
        return _one_frame(value, spooled(id, upright.size, upright))


def of_bytes(data: bytes, name: str) -> Prepared:
    found = opened(data, name)
    with _reading(name):
        is_on_its_side = found.getexif().get(_ORIENTATION, 1) > 4
        size = found.size[::-1] if is_on_its_side else found.size
        found.draft("RGB", (2 * LONGEST_SIDE, 2 * LONGEST_SIDE))  # A JPEG can be decoded at a smaller size.
        return _one_frame(found, spooled(id_of([data]), size, found))


def _one_frame(image: Any, prepared: Prepared) -> Prepared:
    """Add a caveat if it has more frames. The second frame of a camera's JPEG is a preview, and no loss."""
    if image.format != "MPO" and getattr(image, "is_animated", False):
        return prepared._replace(caveat="had several frames or pages, of which one was sent")
    return prepared


def flattened(image: Any, side: int) -> Any:
    """Upright and on white, in RGB. A large image is shrunk, to at most three times `side` pixels."""
    from PIL import Image

    factor = math.ceil(max(image.size) / (3 * side))
    flat = Image.new("RGB", (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    rows = math.ceil(_STRIP / factor)
    for nth, strip in enumerate(_on_white(image, rows * factor)):
        flat.paste(strip.reduce(factor), (0, nth * rows))
    flat.getexif()[_ORIENTATION] = image.getexif().get(_ORIENTATION, 1)
    return _upright(flat)


def _upright(image: Any) -> Any:
    from PIL import ImageOps

    return image if image.getexif().get(_ORIENTATION, 1) == 1 else ImageOps.exif_transpose(image)


def _on_white(image: Any, rows: int) -> Iterator[Any]:
    """Strips of so many rows, as they would look on white paper."""
    from PIL import Image

    boxes = [(0, top, image.width, min(top + rows, image.height)) for top in range(0, image.height, rows)]
    is_deep = image.mode.startswith(("I", "F"))  # Converting would cut every value above 255 to white.
    if is_deep:
        extremes = [value for box in boxes for value in image.crop(box).convert("F").getextrema()]
        low, high = min(extremes), max(extremes)
        scale = 255 / (high - low) if high > low else 0
    for strip in map(image.crop, boxes):
        if is_deep:
            strip = strip.convert("F").point(lambda value: (value - low) * scale)
        if strip.has_transparency_data:
            strip = Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip.convert("RGBA"))
        yield strip.convert("RGB")


def spooled(id: str, size: tuple[int, int], image: Any) -> Prepared:
    """Write an image to the spool, unless it is there. `size` is its whole size when upright."""
    from PIL import Image

    scale = min(LONGEST_SIDE / max(size), 1)
    fitted = max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)
    if not store.find(store.spool(), id):
        scaled = flattened(image, LONGEST_SIDE).resize(fitted, Image.Resampling.LANCZOS)
        scaled.info = {}
        scaled.save(encoded := io.BytesIO(), "PNG", compress_level=3)
        if encoded.tell() > _MOST_LOSSLESS:
            scaled.save(encoded := io.BytesIO(), "JPEG", quality=88)
        store.write(store.spool(), id, encoded.getvalue())
    narrow = scale < 0.7 and min(fitted) < _LEGIBLE
    caveat = f"had to shrink to under {_LEGIBLE} pixels across, so text may be illegible; cut a long image up"
    return Prepared(id, marks.mark(id, fitted), caveat if narrow else "")
