"""Reads files as the release that wrote trace format 1 did.

The fingerprints and sub-calls of its runs rest on this very text, flaws included, so it must never change.
"""

from __future__ import annotations

import codecs
import csv
import io
from pathlib import Path

from ...errors import ConfigError, require

_DOCUMENTS = {".pdf", ".docx", ".xlsx"}


def _is_binary(start: bytes) -> bool:
    return b"\0" in start and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def _decode(data: bytes) -> str | None:
    """The text of UTF-8, UTF-16 or Windows-1252 bytes, with Unix line ends; None if it is not text."""
    from charset_normalizer import from_bytes

    if _is_binary(data[:8192]):
        return None
    found = from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100, preemptive_behaviour=False
    )
    # Bytes that are valid UTF-8 or carry a BOM mean it, however odd their text looks.
    best = min(
        found, key=lambda match: "utf_8" not in match.could_be_from_charset and not match.bom, default=None
    )
    return None if best is None else str(best).replace("\r\n", "\n").replace("\r", "\n")


def read(path: Path) -> str | Path:
    """A text file or document as text, and any other file as its path."""
    try:
        with path.open("rb") as file:
            if path.suffix.lower() in _DOCUMENTS:
                return _workbook(path) if path.suffix.lower() == ".xlsx" else _document(path)
            text = None if _is_binary(file.peek(8192)[:8192]) else _decode(file.read())
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    return path if text is None else text


def _workbook(path: Path) -> str:
    """Each sheet as CSV with its values as they are: markitdown would round numbers and drop leading zeros."""
    openpyxl, text = require("openpyxl", "documents"), io.StringIO()
    try:
        book = openpyxl.load_workbook(path, data_only=True)
    except Exception as error:  # Its reader raises whatever the damage leads to.
        raise ConfigError(f"Cannot read {path} as a .xlsx document: {error}") from None
    sheets = {sheet.title: rows for sheet in book.worksheets if (rows := list(sheet.values))}
    for title, rows in sheets.items():
        text.write(f"## {title}\n" if len(sheets) > 1 else "")
        csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _document(path: Path) -> str:
    markitdown = require("markitdown", "documents")
    # With all its converters it would pass a damaged document off as plain text.
    reader, converters = (
        markitdown.MarkItDown(enable_builtins=False),
        require("markitdown.converters", "documents"),
    )
    reader.register_converter(converters.PdfConverter())
    reader.register_converter(converters.DocxConverter())
    try:
        text: str = reader.convert_local(path).markdown
    except markitdown.MarkItDownException as error:
        raise ConfigError(f"Cannot read {path} as a {path.suffix} document: {error}") from None
    if not text.strip():
        raise ConfigError(f"{path} holds no text. If it is a scan, run OCR on it first.")
    return text
