"""Gives a PDF page's text with what PDFium leaves out or reverses: tick boxes, comments, powers and ligatures."""

from __future__ import annotations

import ctypes
import math
import re
import unicodedata
from collections.abc import Callable
from contextlib import closing
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple

from .marks import raised, struck

_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff]")
# A character, and the next, if raised text could begin there and pass for part of a number or a word.
_MAY_RISE = re.compile(r"\d(?=(?:\r\n)?(\S))|\S(?=(?:\r\n)?([-\u2212\u2013\d]))")
_REACH = 30  # Points from a tick box to the text that it stands beside.


class Note(NamedTuple):
    """Text for an annotation. It stands beside the words nearest to `point`, or else at the page's end."""

    text: str
    point: tuple[float, float] | None = None


def take_notes(raw: Any, page: Any) -> list[Note]:
    """The page's tick boxes and comments. Boxes are then hidden, or their ticks would read as stray letters."""
    notes = []
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            if not raw.FPDFAnnot_GetFlags(annotation) & raw.FPDF_ANNOT_FLAG_HIDDEN:
                is_field = raw.FPDFAnnot_GetSubtype(annotation) == raw.FPDF_ANNOT_WIDGET
                notes += _box(raw, page, annotation) if is_field else _comments(raw, page, annotation)
        finally:
            raw.FPDFPage_CloseAnnot(annotation)
    return notes


def _box(raw: Any, page: Any, annotation: Any) -> list[Note]:
    form, boxes = page.formenv, (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
    if not form or raw.FPDFAnnot_GetFormFieldType(form, annotation) not in boxes:
        return []
    state = "ticked" if raw.FPDFAnnot_IsChecked(form, annotation) else "not ticked"
    name = _string(raw, partial(raw.FPDFAnnot_GetFormFieldName, form, annotation))
    if raw.FPDFAnnot_GetFormFieldType(form, annotation) == raw.FPDF_FORMFIELD_RADIOBUTTON:
        name += " = " + _string(raw, partial(raw.FPDFAnnot_GetFormFieldExportValue, form, annotation))
    raw.FPDFAnnot_GetRect(annotation, box := raw.FS_RECTF())
    raw.FPDFAnnot_SetFlags(annotation, raw.FPDF_ANNOT_FLAG_HIDDEN)
    return [Note(f"[{state}: {name}]", ((box.left + box.right) / 2, (box.top + box.bottom) / 2))]


def _comments(raw: Any, page: Any, annotation: Any) -> list[Note]:
    kind, notes = raw.FPDFAnnot_GetSubtype(annotation), []
    if kind == raw.FPDF_ANNOT_STRIKEOUT:
        notes.append(Note(struck(_covered(raw, page, annotation))))
    is_drawn = kind == raw.FPDF_ANNOT_FREETEXT and raw.FPDFAnnot_HasKey(annotation, b"AP")
    comment = _string(raw, partial(raw.FPDFAnnot_GetStringValue, annotation, b"Contents"))
    if comment and not is_drawn and kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
        about = _covered(raw, page, annotation)
        notes.append(Note(f'[comment on "{about}": {comment}]' if about else f"[comment: {comment}]"))
    return notes


def _covered(raw: Any, page: Any, annotation: Any) -> str:
    """The words that are highlighted, underlined or struck out."""
    lines, corners = [], raw.FS_QUADPOINTSF()
    if count := raw.FPDFAnnot_CountAttachmentPoints(annotation):
        with closing(page.get_textpage()) as layer:
            for index in range(count):
                raw.FPDFAnnot_GetAttachmentPoints(annotation, index, corners)
                xs, ys = ([getattr(corners, f"{axis}{nth}") for nth in "1234"] for axis in "xy")
                edge = (max(ys) - min(ys)) / 5  # The edges may touch the lines above and below.
                lines.append(layer.get_text_bounded(min(xs), min(ys) + edge, max(xs), max(ys) - edge))
    return " ".join(" ".join(lines).split())


def _string(raw: Any, get: Callable[[Any, int], int]) -> str:
    buffer = ctypes.create_string_buffer(size := get(None, 0))
    get(ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return " ".join(buffer.raw[:-2].decode("utf-16-le", "replace").split())


def of_layer(raw: Any, layer: Any, notes: list[Note]) -> str:
    characters = [chr(raw.FPDFText_GetUnicode(layer, at)) for at in range(layer.count_chars())]
    _turn_ligatures(layer, characters)
    _mark_raised(raw, layer, characters)
    text = _with_notes(layer, characters, notes).replace("\0", "")
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
    # PDFium joins a word that is split over two lines, and puts U+0002 for its hyphen.
    return text.replace("\r\n", "\n").replace("\x02", "-").strip()


def _mark_raised(raw: Any, layer: Any, characters: list[str]) -> None:
    """Mark superscripts. One follows closely on a character, is no larger, and stands part of a line higher."""
    text, end = "".join(characters), 0

    @cache
    def place(at: int) -> tuple[complex, complex]:
        """A character's origin, and the step from there to the top of its font."""
        raw.FPDFText_GetCharOrigin(layer, at, x := ctypes.c_double(), y := ctypes.c_double())
        raw.FPDFText_GetMatrix(layer, at, matrix := raw.FS_MATRIX())
        turn = complex(-matrix.b, matrix.a) / (math.hypot(matrix.a, matrix.b) or 1)
        size = math.hypot(matrix.c, matrix.d) * raw.FPDFText_GetFontSize(layer, at)
        return complex(x.value, y.value), turn * size or 1j

    def is_above(at: int, base: int, reach: float) -> bool:
        (origin, up), (base_origin, base_up) = place(at), place(base)
        step = (origin - base_origin) / base_up  # The real part points up, and the other along the line.
        return 0.2 < step.real < 0.7 and abs(step.imag) < reach and abs(up) < 1.01 * abs(base_up)

    for match in _MAY_RISE.finditer(text):
        base, start = match.start(), max(match.start(1), match.start(2))
        if base >= end and is_above(start, base, 1.2):
            end = start + 1
            while end < len(text) and text[end] != "\r" and is_above(end, base, 1.2 + end - start):
                end += 1
            characters[base + 1 : end] = [""] * (end - base - 2) + [raised(text[start:end])]


def _with_notes(layer: Any, characters: list[str], notes: list[Note]) -> str:
    before, last = [""] * (len(characters) + 1), ""
    for text, point in notes:
        at = layer.get_index(*point, 2 * _REACH, 8) if point else None
        if point is None or at is None:
            last += f"\n{text}"
        elif (layer.get_charbox(at)[0] > point[0]) != bool(_RIGHT_TO_LEFT.match(characters[at])):
            before[at] += f"{text} "
        else:
            before[at + 1] += f" {text}"
    return "".join(map(str.__add__, before, [*characters, last]))


def _turn_ligatures(layer: Any, characters: list[str]) -> None:
    """Put right-to-left ligatures in order. PDFium reverses those that the font has no one Unicode code for."""
    places = (each.start() for each in _RIGHT_TO_LEFT.finditer("".join(characters)))
    glyphs = (list(same) for _, same in groupby(places, layer.get_charbox))
    ligatures = {at[0]: "".join(characters[at[0] : at[-1] + 1]) for at in glyphs if len(at) > 1}
    known = _ligatures_of_unicode()
    any_reversed = not known.issuperset(ligatures.values())  # That decides for those that exist both ways.
    for at, letters in ligatures.items():
        if letters not in known or (any_reversed and letters[::-1] in known):
            characters[at : at + len(letters)] = letters[::-1]


@cache
def _ligatures_of_unicode() -> frozenset[str]:
    codes = (*range(0xFB1D, 0xFE00), *range(0xFE70, 0xFEFF))
    spelled = (unicodedata.normalize(form, chr(code)) for code in codes for form in ("NFKC", "NFKD"))
    return frozenset(word for each in spelled for word in each.split())
