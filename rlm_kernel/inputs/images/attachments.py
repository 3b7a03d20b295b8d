"""Turns the images and files among a batch's items into text with marks, and notes what the user must be told."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ... import values
from ...errors import ConfigError
from ...support.text import plural
from .. import faithful
from ..documents import pdf
from ..documents.remarks import Remarks, collected
from ..faithful import Unreadable
from ..folder import Unread
from ..passage import Passage
from . import marks, prepare

_PICTURES = "had pictures on pages of text, which were left out; to send those, draw the pages with pypdfium2"


class Attachments:
    """The images and files of one batch. `ids` are those of its images."""

    def __init__(self, ids: Iterable[str] = ()) -> None:
        self.ids = dict.fromkeys(ids)
        self.count = 0  # Of the images and files that it has taken.
        self.documents: list[str] = []  # The texts of the files that it has taken, until someone clears them.
        self._of_files = Remarks()
        self._caveats: Counter[tuple[str, str]] = Counter()

    def convert(self, value: Any) -> Any:
        """`value` as JSON data, in which a list of texts, images and files is one text. Raises `Unreadable`."""

        def other(part: Any) -> Any:
            if (text := self._take(part)) is not None:
                return text
            if isinstance(part, Unread):
                raise Unreadable(f"The file {part} could not be read as text, so it was not sent.")
            return faithful.content(part)

        before, data = self.count, values.jsonable(value, other, other)
        is_mixed = (
            self.count > before and isinstance(data, list) and all(isinstance(each, str) for each in data)
        )
        return "\n\n".join(data) if is_mixed else data

    def text(self, value: Any) -> str:
        """A text, an image or a list of those as it is, and anything else as JSON."""
        before, data = self.count, self.convert(value)
        is_text = isinstance(value, str) or (self.count > before and isinstance(data, str))
        return str(data) if is_text else json.dumps(data, ensure_ascii=False)

    def _take(self, value: Any) -> str | None:
        """The text for an image or the `Path` of a file, and None for anything else."""
        try:
            if prepare.is_image(value):
                text = self._mark(prepare.image(value))
            elif isinstance(value, Path) and value.suffix.lower() == ".pdf" and value.is_file():
                text = self._pdf(value)
            elif isinstance(value, Path) and not isinstance(value, Unread) and value.is_file():
                with collected(self._of_files):
                    text = faithful.file_text(value)
            else:
                return None
        except OSError as error:
            raise Unreadable(f"Cannot read {value}: {error.strerror}.") from None
        except ConfigError as error:
            raise (error if isinstance(error.__cause__, ImportError) else Unreadable(error)) from None
        self.count += 1
        if isinstance(value, Path):
            self.documents.append(Passage(text, source=str(value)))
        return text

    def among(self, items: Iterable[Any]) -> list[str]:
        """The ids that these rendered items need."""
        return [id for id in dict.fromkeys(marks.ids(str([*items]))) if id in self.ids] if self.ids else []

    def remarks(self) -> dict[str, str]:
        """What was left out or assumed, by kind. The model is told too, so that it can fix its call."""
        found = {what: f"{plural(count, noun)} {what}." for (noun, what), count in self._caveats.items()}
        return found | {notice: notice for notice in self._of_files.take()}

    def _mark(self, prepared: prepare.Prepared) -> str:
        self.ids[prepared.id] = None
        if prepared.caveat:
            self._caveats["image", prepared.caveat] += 1
        return prepared.mark

    def _pdf(self, path: Path) -> str:
        pages, parts = pdf.pdf_pages(path), []
        if (scans := sum(page.is_scan for page in pages)) > marks.MOST_IN_A_CALL:
            raise ConfigError(
                f"{path} has {scans:,} scanned pages, and a call takes {marks.MOST_IN_A_CALL} images. Pass each "
                "page as a record: (page.render(scale=2).to_pil() for page in pypdfium2.PdfDocument(path))."
            )
        if any(page.has_pictures for page in pages):
            self._caveats["PDF", _PICTURES] += 1
        if pdf.ATTACHED in pages[0].text:
            self._caveats["PDF", "had attached files, which were left out"] += 1
        with path.open("rb") as file:
            whole = hashlib.file_digest(file, "sha256").digest()
        for index, page in enumerate(pages):
            if page.is_scan:
                rendered = pdf.render_page(path, index, prepare.LONGEST_SIDE)
                mark = self._mark(
                    prepare.spooled(prepare.id_of([whole, b"%d" % index]), rendered.size, rendered)
                )
            parts.append(f"{page.text}{mark}\n" if page.is_scan else page.text)
        return "\n".join(parts)
