"""Reads a PDF page by page, and draws a page as an image."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...errors import ConfigError, require
from . import pdf_text
from .limits import MOST_BYTES, check, check_characters
from .remarks import Reading, ranges

if TYPE_CHECKING:
    from PIL.Image import Image

HOW_TO_SEE = "llm([prompt, path]), with the Path of the PDF, sends such pages as images."
MOST_PAGES = 10_000
ATTACHED = "[attached files left out]"
# A page that pictures fill is a scan if it has less text than this: a stamp, a footer or a page number.
_STAMP_CHARACTERS = 600
_NOTABLE_PICTURE = 0.1  # Of the page. A smaller one is taken for a logo.
_MANY_SHAPES = 100  # Some printers draw each letter as a shape.
_pdfium_lock = threading.Lock()  # PDFium is not thread-safe, even across documents.


class Page(NamedTuple):
    text: str  # It begins with the page's marker line.
    is_scan: bool  # What the page shows is not in its text.
    has_pictures: bool  # It is a page of text, with pictures that its text leaves out.


def read(path: Path) -> Reading:
    pages = pdf_pages(path)
    if all(page.text.count("\n") == 1 for page in pages):
        return Reading(path, {"scanned pages": f"it has no text, so it is given as its Path. {HOW_TO_SEE}"})
    remarks = {}
    if scans := [number for number, page in enumerate(pages, 1) if page.is_scan]:
        remarks["scanned pages"] = (
            f"little or no text was found on {ranges('page', scans)} of {len(pages)}. {HOW_TO_SEE}"
        )
    if marked := [n for n, page in enumerate(pages, 1) if page.has_pictures]:
        remarks["pictures left out"] = f"the pictures on {ranges('page', marked)} are left out."
    if ATTACHED in pages[0].text:
        remarks["attachments left out"] = "the files that are attached to it are left out."
    start = f"[In this PDF, {remarks['scanned pages']}]\n" if scans else ""
    return Reading(start + "\n".join(page.text for page in pages), remarks)


def pdf_pages(path: Path) -> list[Page]:
    pages, characters = [], 0
    with _opened(path) as (pdfium, pdf):
        for index in range(len(pdf)):
            with closing(pdf[index]) as page:
                notes = pdf_text.take_notes(pdfium.raw, page)
                if index == 0 and pdf.count_attachments():
                    notes.append(pdf_text.Note(ATTACHED))
                # This makes filled-in fields and stamps part of the text.
                pdfium.raw.FPDFPage_Flatten(page, pdfium.raw.FLAT_NORMALDISPLAY)
            with closing(pdf[index]) as page:
                pages.append(_read(pdfium, page, notes, f"page {index + 1} of {len(pdf)}"))
            characters += len(pages[-1].text)
            check_characters(path, characters)
    return pages


def render_page(path: Path, index: int, longest_side: int) -> Image:
    """The page at `index`, from 0, with `longest_side` pixels on its longer side."""
    with _opened(path) as (_, pdf), closing(pdf[index]) as page:
        # The size is rounded up, so an exact scale could give one pixel too many.
        with closing(page.render(scale=(longest_side - 0.01) / max(page.get_size()))) as bitmap:
            image: Image = bitmap.to_pil().convert("RGB")
        return image


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    pdfium = require("pypdfium2", "documents")
    try:
        check(path, path.stat().st_size, MOST_BYTES, "bytes")
        with _pdfium_lock, closing(pdfium.PdfDocument(path)) as pdf:
            check(path, len(pdf), MOST_PAGES, "pages")
            pdf.init_forms()
            yield pdfium, pdf
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror or 'it is not a file'}.") from None
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise ConfigError(f"Cannot read {path}: it is encrypted. Save a copy with no password.") from None
        raise ConfigError(f"Cannot read {path}: it is damaged, or no PDF. {error}") from None


def _read(pdfium: Any, page: Any, notes: list[pdf_text.Note], place: str) -> Page:
    with closing(page.get_textpage()) as layer:
        text = pdf_text.of_layer(pdfium.raw, layer, [])  # Comments must not make a scan pass for text.
        whole = pdf_text.of_layer(pdfium.raw, layer, notes) if notes else text
    drawn = list(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE, pdfium.raw.FPDF_PAGEOBJ_PATH]))
    pictures = [each for each in drawn if each.type == pdfium.raw.FPDF_PAGEOBJ_IMAGE]
    covered = min(sum(map(_area, pictures)) / max(page.get_width() * page.get_height(), 1), 1)
    outlined = len(drawn) > _MANY_SHAPES + 2 * len(text) and len(text) < _STAMP_CHARACTERS
    is_scan, has_pictures = True, False
    if not any(map(str.isalnum, text)):
        remark = ": no text"
    elif len(text) < _STAMP_CHARACTERS * covered or outlined:
        remark = ": a scan or picture, with no text but this"
    else:
        is_scan, has_pictures = False, covered > _NOTABLE_PICTURE
        remark = ": its pictures are left out" if has_pictures else ""
    return Page(f"[{place}{remark}]\n{whole}".rstrip() + "\n", is_scan, has_pictures)


def _area(drawn: Any) -> float:
    """The area of an image: a unit square under its own matrix, and those of the forms that it lies in."""
    a, b, c, d, _, _ = drawn.get_matrix().get()
    return float(abs(a * d - b * c)) * (_area(drawn.container) if drawn.container else 1)
