"""Reads the XML parts of a Word or Excel file as streams, so that no part is held as a tree."""

from __future__ import annotations

import posixpath
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat

from ...errors import ConfigError, RLMError
from .limits import MOST_BYTES, check

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # How Office stores an encrypted document, and its formats before 2007.
_DEEPEST = 1000
_LONGEST_TAG = 5_000_000  # Bytes.

# An element that has ended: its name and its parent's, without prefixes, its attributes and its text.
Ended = tuple[str, str, dict[str, str], str]


class Relation(NamedTuple):
    """A link from one part to another, or to a URL. `kind` is such as "worksheet" or "styles"."""

    kind: str
    target: str


class Package:
    """The parts of one file, of which at most `most_xml` bytes are read, whatever their names."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, most_xml: int) -> None:
        self.path, self.archive, self._most_xml = path, archive, most_xml
        self._names = {name.lower(): name for name in archive.namelist()}
        self._read = 0

    def elements(self, part: str) -> Iterator[Ended]:
        """Each element of a part as it ends, so that children come before their parent."""
        name = self._names.get(part.lower(), part)
        self._read += self.archive.getinfo(name).file_size
        check(self.path, self._read, self._most_xml, "bytes of XML when unpacked")
        parents: list[tuple[str, dict[str, str]]] = [("", {})]
        ended: list[Ended] = []
        text: list[str] = []

        def start(tag: str, attributes: dict[str, str]) -> None:
            parents.append((tag.rpartition(":")[2], attributes))
            text.clear()

        def end(_: str) -> None:
            tag, attributes = parents.pop()
            ended.append((tag, parents[-1][0], attributes, "".join(text)))
            text.clear()

        parser = expat.ParserCreate()
        parser.buffer_text, parser.StartDoctypeDeclHandler = True, _refuse_doctype
        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.CharacterDataHandler = text.append
        with self.archive.open(name) as file:
            while chunk := file.read(2**16):
                parser.Parse(chunk)
                if len(parents) > _DEEPEST or file.tell() - parser.CurrentByteIndex > _LONGEST_TAG:
                    raise ValueError(f"{name} is nested too deeply, or has too long a tag")
                yield from ended
                ended.clear()
        parser.Parse(b"", True)
        yield from ended

    def relations(self, part: str) -> dict[str, Relation]:
        """What a part links to, by id. The part "" is the file itself."""
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        found: dict[str, Relation] = {}
        if listing.lower() not in self._names:
            return found
        for tag, _, attributes, _ in self.elements(listing):
            if tag == "Relationship":
                target = attributes["Target"]
                if attributes.get("TargetMode") != "External":
                    target = posixpath.normpath(posixpath.join("/", folder, target)).lstrip("/")
                found[attributes["Id"]] = Relation(posixpath.basename(attributes["Type"]), target)
        return found

    def linked(self, relations: dict[str, Relation], kind: str) -> Iterator[Ended]:
        """The elements of the parts of one kind."""
        for relation in relations.values():
            if relation.kind == kind and relation.target.lower() in self._names:
                yield from self.elements(relation.target)


@contextmanager
def opened(path: Path, most_xml: int) -> Iterator[Package]:
    """Open a Word or Excel file. Any error in the body is taken for damage to it."""
    check(path, path.stat().st_size, MOST_BYTES, "bytes")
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
                yield Package(path, archive, most_xml)
        except RLMError:
            raise
        except Exception as error:  # The readers raise whatever the damage leads to.
            raise ConfigError(
                f"Cannot read {path}: it is damaged, or no {path.suffix} document ({type(error).__name__}: {error})."
            ) from None


def _refuse_doctype(*_: object) -> None:
    raise ValueError("it has a DOCTYPE, which Office does not allow")
