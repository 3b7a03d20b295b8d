"""Turns a file into text, or leaves it as its path."""

from __future__ import annotations

import codecs
import io
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import ConfigError
from ..images.marks import SUFFIXES
from ..support.masking import LONGEST, mask
from ..support.memory import free_memory
from ..support.text import head, plural
from .documents import excel, pdf, remarks, word
from .documents.remarks import Reading

LARGEST_TEXT = 1_000_000_000
_ALWAYS_FITS = 10_000_000
# One emoji makes Python copy a str of up to two bytes a character into one of four.
_MEMORY_PER_BYTE = 6
_SNIFFED = 8192
_DOCUMENTS = {".pdf": pdf.read, ".docx": word.read, ".xlsx": excel.read}
_UNREAD_DOCUMENTS = (
    ".doc",
    ".xls",
    ".xlsm",
    ".xlsb",
    ".ppt",
    ".pptx",
    ".odt",
    ".ods",
    ".odp",
    ".msg",
    ".epub",
)


def locate(path: str | Path) -> Path:
    """`Path.expanduser` would raise for a name such as Excel's ~$book.xlsx."""
    return Path(os.path.expanduser(path)).absolute()


def read(path: Path, within: Path | None = None) -> str | Path:
    """A text file or document as text, and any other file as its path. `within` is the folder that it is part of."""
    path = locate(path)
    name = path.relative_to(within).as_posix() if within and path.is_relative_to(within) else path.name
    try:
        content, made = _read(path)
    except ConfigError as error:
        if within and isinstance(error.__cause__, ImportError):  # Code that catches it must not hide it.
            remarks.tell(name, {"a missing extra": f"it was not read. {error}"})
        elif within:  # A folder goes on without the file.
            reason = str(error).removeprefix(f"Cannot read {path}: ")
            remarks.tell(name, {"errors": f"it cannot be read, so it is given as its Path: {reason}"})
        raise
    remarks.tell(name, made)
    return content


def decode(data: bytes) -> str | None:
    """The text of UTF-8, UTF-16 or Windows-1252 bytes, with Unix line ends; None if it is not text."""
    return _decode(io.BytesIO(data))[0]


def likely_encoding(start: bytes) -> str | None:
    """That of a text file too large to decode whole, judged by its start. None if it is binary."""
    if (encoding := _encoding(start)) != "utf-8":
        return encoding
    try:
        codecs.getincrementaldecoder(encoding)().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


def why_too_large(size: int) -> str | None:
    """Why a text file of `size` bytes is not read into a str, or None if it is."""
    if size > LARGEST_TEXT:
        return f"it is over {LARGEST_TEXT // 10**9} GB"
    if size > _ALWAYS_FITS and size * _MEMORY_PER_BYTE > free_memory():
        return "it may not fit in free memory"
    return None


def describe(path: Path) -> str:
    """What the model is told of a file that it gets as its `Path`."""
    if path.suffix.lower() == ".pdf":
        return f"the Path of a PDF, whose pages may be scans. {pdf.HOW_TO_SEE}\nPath: {path}"
    if path.suffix.lower() in SUFFIXES:
        return f"the Path of an image, which `llm([prompt, path])` reads.\nPath: {path}"
    with suppress(OSError):
        if path.is_file() and (sample := _sample(path)):
            return (
                f"the Path of a text file of {plural(path.stat().st_size, 'byte')}. Do not read it whole: "
                f"go through it line by line, or use grep or DuckDB.\nPath: {path}\n{sample}"
            )
    return f"the Path of a file that is not text; open it with a suitable library.\nPath: {path}"


def _read(path: Path) -> Reading:
    try:
        with path.open("rb") as file:
            if read_document := _DOCUMENTS.get(path.suffix.lower()):
                return read_document(path)
            size = os.fstat(file.fileno()).st_size
            if _encoding(file.peek(_SNIFFED)) and (why := why_too_large(size)):
                remark = f"{why} ({size:,} bytes), so it is given as its Path and not as text."
                return Reading(path, {"too much text to load": remark})
            text, made = _decode(file if file.seekable() else io.BytesIO(file.read()))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if text is None and path.suffix.lower() in _UNREAD_DOCUMENTS:
        remark = "this format is not read, so it is given as its Path. Save it as PDF, .docx or .xlsx."
        return Reading(path, {"a format that is not read": remark})
    return Reading(path if text is None else text, made)


def _encoding(start: bytes) -> str | None:
    """The encoding to try first for a file that starts so, or None if it is binary."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-32" if start.startswith(codecs.BOM_UTF32_LE) else "utf-16"
    return None if b"\0" in start[:_SNIFFED] else "utf-8"


def _decode(file: BinaryIO) -> tuple[str | None, dict[str, str]]:
    start = file.read(_SNIFFED)
    if (encoding := _encoding(start)) is None:
        return None, {}
    skipped = len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0
    try:
        return _text(file, skipped, encoding), {}
    except UnicodeDecodeError as error:
        offset = file.tell() - len(error.object) + error.start  # The error counts within the last piece read.
        problem = f"it is not valid {encoding.upper()} at byte {offset:,}"
    if encoding == "utf-8":
        with suppress(UnicodeDecodeError):
            return _text(file, skipped, "cp1252"), {
                "text read as Windows-1252": f"{problem}, so it was read as Windows-1252. If that is not its "
                "encoding, letters outside ASCII are garbled and searches miss them: save it as UTF-8."
            }
    return None, {
        "an unknown encoding": f"{problem}, so it is given as its Path. If it is text, save it as UTF-8."
    }


def _text(file: BinaryIO, start: int, encoding: str) -> str:
    """CPython grows a local str in place, so neither all the bytes nor a second copy of the text is held."""
    file.seek(start)
    reader, text = io.TextIOWrapper(file, encoding), ""
    try:
        for piece in iter(lambda: reader.read(2**16 + file.tell() // 128), ""):
            text += piece
    finally:
        reader.detach()
    return text


def _sample(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(_SNIFFED)
        if (encoding := _encoding(start)) is None:
            return None
        file.seek(max(path.stat().st_size - _SNIFFED - LONGEST, 0) // 4 * 4)
        end = file.read(2 * _SNIFFED + LONGEST)
    if encoding != "utf-8":
        end = start[: 2 if encoding == "utf-16" else 4] + end  # The mark of its byte order.
    elif start.startswith(codecs.BOM_UTF8):
        encoding = "utf-8-sig"
    first, last = start.decode(encoding, "replace"), end.decode(encoding, "replace")
    # The cuts may have split a character.
    judged = f"not valid {encoding}; try cp1252" if "\ufffd" in first[:-1] + last[4:] else encoding
    return (
        f"Encoding of this sample: {judged}\nIt starts: {head(first, 500)!r}\nIt ends: {mask(last)[-200:]!r}"
    )
