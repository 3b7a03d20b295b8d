"""The texts of one record or prompt, each with its place in the whole that it was cut from."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

from ...inputs.passage import Passage, place
from ...trace.events import Layout, Piece
from ...values.contents import walk
from .quote import Quote, find, follows_a_mask
from .search import Texts


def layout(item: Any, record: Any, *, is_prompt: bool, documents: Sequence[str] = ()) -> Layout | None:
    """What rendering `item` as `record` has lost: which of its texts are pieces, and whether it ends in JSON.

    `documents` are the texts of the files in it.
    """
    given = item.get("input") if is_prompt and isinstance(item, Mapping) else None
    # A quote from an `input` is counted from there, and not from the prompt before it.
    parts = [given] if isinstance(given, str) else []
    parts += (
        each for each in walk(item, text=False) if isinstance(each, Passage | Quote) and each is not given
    )
    parts += documents
    if (is_prompt or documents) and isinstance(item, list):  # Each of its texts is a whole of its own.
        parts += (each for each in item if type(each) is str)
    has_json = given is not None and not isinstance(given, str) and _ending(record) is not None
    texts, pieces, taken = _texts(record, has_json), [], set()
    equal: dict[str, list[int]] = {}
    if parts:
        for nth, text in enumerate(texts):
            equal.setdefault(text, []).append(nth)
    for part in filter(None, parts):
        same = (nth for nth in equal.get(part, ()) if nth not in taken)
        around = (nth for nth, text in enumerate(texts) if part in text)
        index = next(chain(same, around), None)
        if index is not None:
            taken.add(index)
            at, (start, line, source) = texts[index].rfind(part), place(part)
            rest = len(texts[index]) - at - len(part)
            page = getattr(part, "page", None)
            pieces.append(
                Piece(text=index, before=at, after=rest, start=start, line=line, source=source, page=page)
            )
    return Layout(pieces=pieces, has_json=has_json) if pieces or has_json else None


def file_names(laid_out: Layout | None) -> str:
    """The files that a record was read from, for a view."""
    sources = (piece["source"] for piece in laid_out["pieces"]) if laid_out else ()
    return ", ".join(dict.fromkeys(filter(None, sources)))


def strings(data: Any) -> Iterator[str]:
    """The fields of JSON data as text, without escapes."""
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from strings(item)
    elif isinstance(data, str):
        yield str(data)
    elif isinstance(data, int | float):
        yield json.dumps(data)


def _ending(prompt: str) -> Any:
    with suppress(ValueError):
        return json.loads(prompt.rpartition("\n\n")[2])
    return None


def _texts(record: Any, has_json: bool) -> list[str]:
    if has_json and isinstance(record, str):
        return [*strings(_ending(record)), record.rpartition("\n\n")[0]]
    return list(strings(record))


class RecordTexts(Texts):
    """The texts of one record. They alone decide a quote's place, so an answer is right wherever it is reused."""

    def __init__(self, kind: str, record: Any, laid_out: Layout | None, system: str | None = None) -> None:
        super().__init__()
        self.name = "the record" if kind == "llm_map" else "the text that was given"
        self._record, self._layout = record, laid_out or Layout(pieces=[], has_json=False)
        self._system = [system] if system and kind != "llm_map" else []

    @cached_property
    def _all(self) -> list[str]:
        texts = _texts(self._record, self._layout["has_json"])
        pieces = [
            Passage(
                text[each["before"] : len(text) - each["after"]],
                each["start"],
                each["line"],
                each["source"],
                each.get("page"),
            )
            for each in self._layout["pieces"]
            for text in texts[each["text"] :][:1]
        ]
        return [*pieces, *(text for text in texts if text not in pieces), *self._system]

    def first(self, wanted: str) -> Quote | None:
        for text in self._all:
            if found := find(wanted, text):
                found.start = None if follows_a_mask(found, text) else found.start
                return found
        return None

    def in_memory(self) -> list[str]:
        return self._all
