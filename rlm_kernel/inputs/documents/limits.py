"""Refuses a document that is too large, encrypted or damaged, before it takes time or memory."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import ConfigError, RLMError

MOST_BYTES = 500_000_000
MOST_CHARACTERS = 100_000_000
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # How Office stores an encrypted document, and its formats before 2007.


def check(path: Path, count: int, most: int, what: str) -> None:
    if count > most:
        raise ConfigError(
            f"Cannot read {path}: it has {count:,} {what}, and the limit is {most:,}. Split it."
        )


def check_size(path: Path) -> None:
    check(path, path.stat().st_size, MOST_BYTES, "bytes")


def check_characters(path: Path, count: int) -> None:
    check(path, count, MOST_CHARACTERS, "characters or more")


@contextmanager
def office_archive(path: Path, most_xml: int) -> Iterator[zipfile.ZipFile]:
    """Open a Word or Excel file. Any error in the body is taken for damage to it."""
    check_size(path)
    with path.open("rb") as file:
        if file.read(4) == _COMPOUND_FILE:
            raise ConfigError(
                f"Cannot read {path}: it is encrypted, or in the format of Office 2003. "
                f"Save a copy as {path.suffix} with no password."
            )
        try:
            with zipfile.ZipFile(file) as archive:
                parts = archive.infolist()  # zipfile never unpacks more than the size that is stated here.
                xml = sum(part.file_size for part in parts if part.filename.endswith((".xml", ".rels")))
                check(path, xml, most_xml, "bytes of XML when unpacked")
                check(path, sum(part.file_size for part in parts), MOST_BYTES, "bytes when unpacked")
                yield archive
        except RLMError:
            raise
        except Exception as error:  # The readers raise whatever the damage leads to.
            raise ConfigError(
                f"Cannot read {path}: it is damaged, or no {path.suffix} document ({type(error).__name__}: {error})."
            ) from None
