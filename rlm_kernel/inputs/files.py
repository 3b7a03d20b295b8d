"""Turns a file into text, or leaves it as its path."""

from __future__ import annotations

import codecs
import os
from contextlib import suppress
from pathlib import Path

from ..errors import ConfigError
from ..support.masking import LONGEST, end_of
from ..support.text import head, plural
from .documents import excel, pdf, word
from .documents.remarks import Reading, tell
from .images.marks import SUFFIXES

LARGEST_TEXT = 250_000_000
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # The first that fits is taken.
_SAMPLE_BYTES = 8192  # How much of a file is read to judge or describe it.
_CHARACTER_BYTES = 4  # The most that a character takes in any of the encodings.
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
    """The absolute path, with ~ expanded. `Path.expanduser` would raise for a name such as Excel's ~$book.xlsx."""
    return Path(os.path.expanduser(path)).absolute()


def read(path: Path, name: str | None = None) -> str | Path:
    """A text file or document as text, and any other file as its path. Remarks on it call it `name`."""
    path = locate(path)
    try:
        content, remarks = _read(path)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    tell(name or path.name, remarks)
    return content


def read_text(path: Path) -> str:
    """The text of a file of any size, for a reader that has no use for a path."""
    try:
        text, remarks = _text_and_remarks(locate(path).read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if text is None:
        raise ConfigError(
            f"{path} has NUL bytes, or is not in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 text or CSV."
        )
    tell(path.name, remarks)
    return text


def decode(data: bytes) -> str | None:
    """The text of UTF-8, UTF-16 or Windows-1252 bytes, with Unix line ends; None if it is not text."""
    text, _ = _text_and_remarks(data)
    return text


def likely_encoding(start: bytes) -> str | None:
    """The encoding of a text file too large to decode whole, judged by its start. None if it is binary."""
    # The sample may end inside a character, so it is also tried without its last bytes.
    cuts = range(min(_CHARACTER_BYTES, len(start) or 1))
    fitting = [_try_encodings(start[: len(start) - cut])[0] for cut in cuts]
    encoding = min(filter(None, fitting), key=_ENCODINGS.index, default=None)
    return "utf-8-sig" if encoding == "utf_8" else encoding


def why_too_large(size: int) -> str | None:
    """Why a text file of `size` bytes is not read into a str, or None if it is."""
    return f"it is over {LARGEST_TEXT // 10**6} MB" if size > LARGEST_TEXT else None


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
    with path.open("rb") as file:
        if read_document := _DOCUMENTS.get(path.suffix.lower()):
            return read_document(path)
        if _is_binary(file.peek(_SAMPLE_BYTES)):
            remark = "this format is not read, so it is given as its Path. Save it as PDF, .docx or .xlsx."
            is_document = path.suffix.lower() in _UNREAD_DOCUMENTS
            return Reading(path, {"a format that is not read": remark} if is_document else {})
        if why := why_too_large(size := path.stat().st_size):
            remark = f"{why} ({size:,} bytes), so it is given as its Path and not as text."
            return Reading(path, {"too much text to load": remark})
        text, remarks = _text_and_remarks(file.read())
    return Reading(path if text is None else text, remarks)


def _is_binary(start: bytes) -> bool:
    wide = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)
    return b"\0" in start[:_SAMPLE_BYTES] and not start.startswith(wide)


def _try_encodings(data: bytes) -> tuple[str | None, str]:
    """The first of `_ENCODINGS` that fits, or None, and the text in it. All detection of encodings is here."""
    from charset_normalizer import from_bytes

    # Valid bytes count however odd their text looks, so the library's rating of the text is switched off.
    found = from_bytes(
        data, steps=1, chunk_size=4, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    best = min(found, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if best is None or (b"\0" in data[:_SAMPLE_BYTES] and not best.bom):
        return None, ""
    return best.encoding, str(best)


def _text_and_remarks(data: bytes) -> tuple[str | None, dict[str, str]]:
    """The text with Unix line ends, or None if no encoding fits, and remarks on how it was read."""
    encoding, text = _try_encodings(data.removeprefix(codecs.BOM_UTF8))
    if encoding is None:
        remark = "its encoding is not known, so it is given as its Path. If it is text, save it as UTF-8."
        return None, {"an unknown encoding": remark}
    remarks = {}
    if encoding == "cp1252":
        try:
            data.decode()
        except UnicodeDecodeError as error:
            remarks["text read as Windows-1252"] = (
                f"it is not valid UTF-8 at byte {error.start:,}, so it was read as Windows-1252. If that is "
                "not its encoding, letters outside ASCII are garbled and searches miss them: save it as UTF-8."
            )
    return text.replace("\r\n", "\n").replace("\r", "\n"), remarks


def _sample(path: Path) -> str | None:
    """The encoding, start and end of a text file, as the model is shown them. None if it is binary."""
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
        if (encoding := likely_encoding(start)) is None:
            return None
        # Begin early enough that a key which reaches into the sample is seen whole, and so masked.
        offset = max(path.stat().st_size - _SAMPLE_BYTES - LONGEST, 0)
        offset -= offset % _CHARACTER_BYTES  # From mid-character, all of UTF-16 or UTF-32 would be garbled.
        file.seek(offset)
        end = file.read(2 * _SAMPLE_BYTES + LONGEST)  # All the rest, but with a limit in case the file grows.
    decoder = codecs.getincrementaldecoder(encoding)("replace")  # It keeps the byte order for the end.
    first, last = decoder.decode(start), decoder.decode(end)
    return f"Encoding of this sample: {encoding}\nIt starts: {head(first, 500)!r}\nIt ends: {end_of(last, 200)!r}"
