"""Remembers the files that a run left, so that the same run, served from the cache, may write them again."""

from __future__ import annotations

from ...records.store import ANY_SERVER, Asked
from ...support.text import digest
from ...trace.run_span import RunSpan
from ..tree import Tree


class LeftFiles:
    """Runs are the same if their first turns are: in the question, the description of its data, and the model."""

    def __init__(self, tree: Tree, run: RunSpan) -> None:
        self._tree, self._run = tree, run

    def add(self, fingerprints: dict[str, str]) -> None:
        keys = [digest(*file) for file in fingerprints.items()]
        self._tree.keep(self._asked(), keys, [True] * len(keys))

    def has(self, name: str, fingerprint: str) -> bool:
        """Only while all its turns have come from the cache."""
        store, turns = self._tree.store, [each.call for each in self._run.iterations]
        if not (store and turns and all(call and call.source == "cached" for call in turns)):
            return False
        return bool(store.find(self._asked(), [digest(name, fingerprint)]).keys)

    def _asked(self) -> Asked:
        first = self._run.iterations[0].call
        assert first
        start, repeat = first.start, self._tree.settings.repeat
        return Asked.of(f"files of {start.key}", start.model, start.options, repeat, ANY_SERVER)
