"""Knows where the variables of this process's runs are, while they run and afterwards."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ...repl.protocol import Crashed, Read, Repl
from ...trace.run_span import RunSpan
from ...trace.spans import Cell


@dataclass
class Place:
    """Where one run's variables are. The run is held weakly, so that its data can be freed."""

    run: weakref.ref[RunSpan]
    repl: Repl | None
    users: dict[str, Any] | None = None  # The notebook's own namespace, which outlives the run.
    # For each cell, the digests of the variables as it left them.
    digests: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def has_only_copies(self) -> bool:
        """Whether its kernel is gone, and left some variables as data."""
        return not self.repl and (run := self.run()) is not None and run.objects.namespace is None

    def look(self, read: Read, request: dict[str, Any]) -> dict[str, Any]:
        """Inspect a variable with `read`. Raises `Crashed`, with the reason, if it is out of reach."""
        if repl := self.repl:  # Read once, as the run may end on another thread.
            return repl.look(read, request)
        run, name = self.run(), request["name"]
        if run is None:
            if self.users is None or name == "context":
                raise Crashed("Nothing refers to this run any more, so its variables were freed. " + _KEEP)
            return read(self.users, request)
        objects = run.objects
        if name == "context" and objects.bindings:
            return read({name: objects.bindings.context}, request)
        if objects.namespace is None and name not in (objects.variables or ()):
            raise Crashed(
                "This run's code ran in another kernel, which has ended, and this variable with it. "
                "It can be opened while such a run is paused or waits for a step."
            )
        if objects.namespace is None:
            return read(objects.variables or {}, request)
        return read(objects.namespace, request)


_KEEP = "To keep them, write run = rlm.run(...)."
# The key is the identity of the run's first event. A widget's copy of a trace shares it, and a loaded run does not.
_places: dict[int, Place] = {}


def find(run: RunSpan) -> Place | None:
    return _places.get(id(run.start))


def remember(run: RunSpan, cell: Cell, digests: dict[str, str]) -> None:
    _places[id(run.start)].digests[cell.id] = digests


@contextmanager
def opened(run: RunSpan, repl: Repl) -> Iterator[None]:
    place = _places[id(run.start)] = Place(weakref.ref(run), repl)
    weakref.finalize(run.start, _places.pop, id(run.start), None)
    try:
        yield
    finally:
        namespace = run.objects.namespace
        place.users = namespace if namespace is vars(sys.modules["__main__"]) else None
        place.repl = None
