"""The texts of a run's context, which are read only as far as a search must go."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

from ... import values
from ...errors import ConfigError
from ...inputs import files
from ...inputs.documents import remarks
from ...inputs.folder import Folder
from ...inputs.passage import Passage, place
from ...support.credentials import is_credentials_file
from .quote import WINDOW, Quote, cut, find, reach, squeezed
from .search import Texts

_MOST_KEPT = 30_000_000  # Characters of files that stay in memory from one quote to the next.
_DEEPEST = 50
_NEIGHBOURS, _FEWEST_NEIGHBOURS = (
    (120, 40, 12),
    6,
)  # Characters beside a quote: to try, and the fewest that tell.


@dataclass(slots=True)
class _Entry:
    """A text of the context, or with `read` a file. `letters` is a short text without its spacing."""

    part: str
    source: str | None
    text: str | None = None
    read: Callable[[], Any] | None = None
    letters: str | None = None


class ContextTexts(Texts):
    name = "the context"

    def __init__(self, context: Any) -> None:
        super().__init__()
        self._context, self._room, self.is_absent = context, _MOST_KEPT, context is None
        self._latest: dict[str | None, int] = {}  # By source, the entry that held the last quote.

    @cached_property
    def _entries(self) -> list[_Entry]:
        return list(_entries(self._context, "", 0))

    @cached_property
    def _by_source(self) -> dict[str | None, list[_Entry]]:
        found: dict[str | None, list[_Entry]] = {}
        for entry in self._entries:
            found.setdefault(entry.source, []).append(entry)
        return found

    def find(self, text: str) -> Quote | None:
        """Find a text in the context. A quote or a piece keeps its own place if the context has it there.

        One that was found in some other text, such as a longer prompt or a transcription, is the context's only
        where the same words stand beside it.
        """
        if not (wanted := text.strip()) or not isinstance(text, Quote | Passage):
            return super().find(text)
        entries = self._of_file(text.source)
        if found := self._confirmed(text, entries):
            return found
        if isinstance(text, Quote) and (text.before.strip() or text.after.strip()):
            among = entries if text.source and entries else self._entries
            return self._beside(among, wanted, text.before.lstrip("…"), text.after.rstrip("…"))
        return (text.source and self._among(entries, wanted)) or super().find(text)

    def _of_file(self, source: str | None) -> list[_Entry]:
        """The entries of a file. A folder names its files from its own root, so `source` may be a longer path."""
        steps = Path(source or "").parts
        names = [source, *("/".join(steps[nth:]) for nth in range(len(steps)))]
        return next((self._by_source[name] for name in names if name in self._by_source), [])

    def _beside(self, entries: list[_Entry], wanted: str, before: str, after: str) -> Quote | None:
        for most in _NEIGHBOURS:
            left, right = before[-most:], after[:most]
            for one, other in dict.fromkeys([(left, right), ("", right), (left, "")]):
                telling = len(squeezed(one + other)) >= min(_FEWEST_NEIGHBOURS, len(squeezed(before + after)))
                if telling and (wider := self._among(entries, f"{one}{wanted}{other}".strip(), whole=False)):
                    claim = find(wanted, wider) or find(wanted, wider, whole=False)
                    assert claim is not None
                    claim.part = wider.part
                    return self._confirmed(claim, self._by_source.get(claim.source, []))
        return None

    def why_not(self, text: str) -> str:
        if not (isinstance(text, Quote) and text.start is not None):
            return super().why_not(text)
        return (
            "It comes from another text, such as a transcription or an edited copy, and only the context's own text "
            "can be cited. Pass that unchanged as a record or an `input`. For a scan, give None if the type allows it"
        )

    def first(self, wanted: str) -> Quote | None:
        return self._among(self._entries, wanted)

    def in_files(self, wanted: str, names: Iterable[str]) -> Quote | None:
        return self._among([entry for name in names for entry in self._by_source.get(name, ())], wanted)

    def in_memory(self) -> Iterator[str]:
        return (entry.text for entry in self._entries if entry.text)

    def _confirmed(self, claim: Quote | Passage, entries: list[_Entry]) -> Quote | None:
        """The quote, if it is at the place that it claims. Of several such entries, the same surroundings decide."""
        if not isinstance(claim.start, int):
            return None
        wanted, latest, fallback = claim.strip(), self._latest.get(claim.source, 0), None
        start = claim.start + len(claim) - len(claim.lstrip())
        before, after, part = (getattr(claim, name, "") for name in ("before", "after", "part"))
        # Quotes mostly come in the order of their records.
        for nth in chain(range(latest, len(entries)), range(latest)):
            for text in self._texts(entries[nth], wanted):
                if (at := start - place(text)[0]) < 0:
                    break
                if text.startswith(wanted, at):
                    found = cut(text, at, at + len(wanted))
                    found.part, fallback = entries[nth].part, fallback or found
                    if (
                        found.before.endswith(before)
                        and found.after.startswith(after)
                        and part in ("", found.part)
                    ):
                        self._latest[claim.source] = (nth + 1) % len(entries)
                        return found
        return fallback

    def _among(self, entries: list[_Entry], wanted: str, *, whole: bool = True) -> Quote | None:
        letters = squeezed(wanted)
        for entry in entries:
            if entry.letters is not None and letters not in entry.letters:
                continue
            for text in self._texts(entry, wanted):
                if found := find(wanted, text, whole=whole):
                    found.part = entry.part
                    return found
            if entry.letters is None and entry.text is not None and len(entry.text) < WINDOW:
                entry.letters = squeezed(entry.text)
        return None

    def _texts(self, entry: _Entry, wanted: str) -> Iterator[str]:
        found = entry.text
        if found is None and entry.read:
            # Model code could not read it either. Remarks are for whoever reads a file for its contents.
            with suppress(ConfigError), remarks.collected():
                found = entry.read()
            if isinstance(found, str) and len(found) <= self._room:
                entry.text, self._room = found, self._room - len(found)
        if isinstance(found, Path):
            with suppress(OSError):
                yield from _windows(found, entry.source, reach(wanted))
        elif isinstance(found, str):
            yield found


def _entries(value: Any, part: str, depth: int) -> Iterator[_Entry]:
    def inside(name: object, item: Any) -> Iterator[_Entry]:
        return _entries(item, f"{part}, {name}" if part else str(name), depth + 1)

    if isinstance(value, str):
        yield _Entry(part, place(value)[2], value)
    elif isinstance(value, int | float):
        yield _Entry(part, None, str(value))
    elif value is None or isinstance(value, bytes | Iterator) or depth > _DEEPEST:
        return
    elif isinstance(value, Folder):
        tracked = value.tracking.files or value
        files_first = sorted(tracked, key=lambda name: (value.root / name).is_symlink())
        for folder, names in (
            (tracked, files_first),
            (value, (name for name in value if name not in tracked)),
        ):
            yield from (_Entry(part, name, read=partial(folder.__getitem__, name)) for name in names)
    elif isinstance(value, Path):
        if value.is_dir():
            yield from _entries(Folder(value), part, depth)
        elif not is_credentials_file(value):
            yield _Entry(part, str(value), read=partial(_read_file, value))
    elif values.is_pandas(value):
        frame = value.to_frame("" if value.name is None else value.name) if value.ndim == 1 else value
        for label, *cells in frame.itertuples(name=None):
            for column, cell in zip(frame.columns, cells, strict=True):
                yield from inside(f"row {label}, {column}".removesuffix(", "), cell)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from inside(key, item)
    elif isinstance(value, list | tuple):
        for nth, item in enumerate(value):
            yield from inside(f"item {nth}", item)
    else:
        yield from _entries(values.jsonable(value, lambda _: None), part, depth + 1)


def _read_file(path: Path) -> Passage | Path:
    found = files.read(path)
    return Passage(found, source=str(path)) if isinstance(found, str) else found


def _windows(path: Path, source: str | None, overlap: int) -> Iterator[Passage]:
    """A text file that is too large to hold, in stretches that overlap. Any other file has none."""
    with path.open("rb") as raw:
        encoding = files.likely_encoding(raw.read(WINDOW))
    if encoding is None:
        return
    with path.open(encoding=encoding, errors="replace") as file:
        text, start, line = "", 0, 1
        while more := file.read(WINDOW):
            text += more
            yield Passage(text, start, line, source)
            passed = max(len(text) - overlap, 0)
            text, start, line = text[passed:], start + passed, line + text.count("\n", 0, passed)
