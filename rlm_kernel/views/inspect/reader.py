"""Reads one page of a variable, in the process that holds it, and changes nothing."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

from ... import values
from ...inputs.folder import Folder, Private
from ...records.batch import Batch
from ...support import background
from ...support.text import head
from ...values.digest import digest
from ..tables.sheet import Query, Sheet, phrase
from . import objects, parts, reprs, sheets
from .objects import is_a

_MOST_MATCHES = 10_000
_LEAD = 200  # Characters shown before a match.
_LONGEST_SIDE = 1200  # Pixels.
_SHEET_SECONDS = 60
_sheets: dict[str, Sheet] = {}  # So that turning a page does not search and sort again.


def read(namespace: Mapping[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    request = parts.Request(**asked)
    reprs.slow_types.set(set())
    try:
        reading = _reading(namespace, request)
    except BaseException as error:  # Any code of the value's own may raise anything.
        cause = f"{type(error).__name__}: {objects.brief(error.args[0] if error.args else '', 300)}"
        reading = _problem(f"It could not be read. {cause}")
    return reading.model_dump()


def _problem(text: str) -> parts.Reading:
    return parts.Reading(part=parts.Problem(text=head(text, 900)))


def _reading(namespace: Mapping[str, Any], request: parts.Request) -> parts.Reading:
    if request.name not in namespace:
        return _problem(f"There is no variable {request.name} any more.")
    value = namespace[request.name]
    size, request.digest = objects.size(value), digest(value)
    for position, label in request.path:
        inside = objects.contents(value)
        found = [*inside.between(position, position + 1)] if inside and position < inside.size else []
        if not found or _label(found[0][0]) != label:
            return _problem(f"{request.name} has changed since this list was made. Open it anew.")
        key, item = found[0]
        value = value[key] if is_a(value, Folder) else item
    return parts.Reading(part=_part(value, request), size=size, digest=request.digest)


def _part(value: Any, request: parts.Request) -> parts.Part:
    if is_a(value, Private):
        return parts.Words(remark=f"This is {value.stand_in()[1:-1]}, which is not shown.")
    if is_a(value, str):
        return _text(value, request.query)
    if request.between is None and (sheet := _sheet(value, f"{request.opening} {request.digest}")):
        rows = sheets.page(sheet, request.query)
        rows.is_list = is_a(value, list, tuple)
        return rows
    if draw := _drawing(value):
        if request.busy:  # matplotlib cannot draw on two threads.
            return parts.Problem(text="A picture opens while the run waits between blocks, or after its end.")
        draw(file := io.BytesIO())
        return parts.Picture(png=base64.b64encode(file.getvalue()).decode())
    if (inside := objects.contents(value)) is None:
        return _words(value)
    start, stop = request.between or (0, inside.size)
    start, stop = min(start, inside.size), min(stop, inside.size)
    pairs = inside.between(start, stop) if stop - start <= parts.ENTRIES else ()
    entries = [_entry(value, at, label, item) for at, (label, item) in enumerate(pairs, start)]
    words = (
        parts.Words() if request.between or objects.size(value) or objects.is_record(value) else _words(value)
    )
    if is_a(value, Batch) and not request.between:
        words.remark = "This batch was reordered, resized or copied, so it no longer knows its records."
    return parts.Tree(start=start, stop=stop, entries=entries, head=words)


def _sheet(value: Any, opening: str) -> Sheet | None:
    if (sheet := _sheets.get(opening)) is None and (sheet := sheets.of(value)):
        _sheets[opening] = sheet
        background.later(_SHEET_SECONDS, partial(_sheets.pop, opening, None))
    return sheet


def _words(value: Any) -> parts.Words:
    name = head(type(value).__name__, 100)
    if is_a(value, bytes, bytearray):
        return parts.Words(text=objects.brief(value, parts.TEXT_CHARS))
    if is_a(value, values.loaded("numpy", "ndarray")):
        return parts.Words(text=objects.brief(value[()], parts.TEXT_CHARS))
    if objects.is_simple(value) or not objects.may_fetch(value):
        return parts.Words(text=reprs.written(value, parts.TEXT_CHARS))
    risk = "use it up" if is_a(value, Iterator) else "compute or fetch them"
    return parts.Words(remark=f"The items of this {name} are not shown, since reading them may {risk}.")


def _label(label: str) -> str:
    return head(label, 200)


def _entry(holder: Any, position: int, label: str, value: Any) -> parts.Entry:
    place: dict[str, Any] = {"position": position, "label": _label(label)}
    if is_a(holder, Folder):
        return parts.Entry(**place, about=f"{value:,} bytes", preview="", opens=True)
    preview = objects.brief(value)
    is_all = objects.is_simple(value) or (is_a(value, str) and len(value) <= 40)
    shown = "" if preview == f"<{type(value).__name__}>" else preview  # The type is beside it already.
    return parts.Entry(
        **place, about=objects.about(value), preview=shown, opens=not is_all or len(preview) > 60
    )


def _text(text: str, query: Query) -> parts.Text:
    starts: list[int] | range = range(0, len(text), parts.TEXT_CHARS)
    if query.text:
        matches = islice(re.finditer(phrase(query.text), text, re.IGNORECASE), _MOST_MATCHES + 1)
        starts = [match.start() for match in matches]
    pages = min(len(starts), _MOST_MATCHES) if query.text else len(starts)
    page = max(min(query.page, pages - 1), 0)
    start = at = starts[page] if starts else 0
    if query.text:  # From the start of its line, if that is near.
        start = max(str.rfind(text, "\n", max(at - _LEAD, 0), at) + 1, at - _LEAD, 0)
    return parts.Text(
        text=objects.window(text, start, parts.TEXT_CHARS) if starts else "",
        start=start,
        match=at - start,
        line=str.count(text, "\n", 0, start) + 1,
        length=len(text),
        page=page,
        pages=pages,
        has_more=len(starts) > pages,
    )


def _drawing(value: Any) -> Callable[[io.BytesIO], object] | None:
    """What writes the value as a PNG, if it is a figure or an image."""
    if is_a(value, values.loaded("matplotlib.axes", "Axes"), values.loaded("seaborn.axisgrid", "_BaseGrid")):
        value = value.figure.figure
    if is_a(value, values.loaded("matplotlib.figure", "Figure")):
        dpi = min(100, _LONGEST_SIDE / max(value.get_size_inches()))
        return partial(value.savefig, format="png", dpi=dpi, bbox_inches="tight")
    if is_a(value, values.loaded("PIL.Image", "Image")):
        return partial(_thumbnail, value)
    return None


def _thumbnail(image: Any, file: io.BytesIO) -> None:
    small = image.convert("RGBA")
    small.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    small.save(file, "PNG")
