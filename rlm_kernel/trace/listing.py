"""The summary that a list of runs shows of each. It is stored beside the journal, so that listing is quick."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..audit.basis import Basis
from ..support.drafts import replacing
from . import events as ev
from . import journal
from .run_span import RunSpan

NAME = "listing.json"


class Summary(NamedTuple):
    """A run's row in the list. `answer` is the preview of its value, if any. Calls and cost are its totals."""

    id: str
    started: float
    query: str
    model: str
    status: ev.Status
    error: str | None
    answer: str | None
    is_estimate: bool
    origin: ev.Origin | None
    iterations: int
    calls: int
    cost: float | None

    @classmethod
    def of(cls, run: RunSpan) -> Summary:
        if isinstance(stored := vars(run).get("stored_summary"), Summary):  # See `ListedRun`.
            return stored
        value, used = run.stored_value, run.usage.total
        return cls(
            run.id,
            run.started,
            run.query,
            run.model,
            run.status,
            run.error,
            answer=value.get("preview", "") if value else None,
            is_estimate=bool(value and Basis.of(run).samples),
            origin=run.start.origin,
            iterations=len(run.iterations),
            calls=used.calls,
            cost=used.cost,
        )


class Version(NamedTuple):
    """The state of a journal. A stored summary is valid only for the version from which it was made."""

    format: int
    size: int
    changed: int


def version(folder: str | Path) -> Version:
    found = os.stat(f"{folder}/{journal.NAME}")  # Joining paths would take as long as the call.
    return Version(ev.FORMAT, found.st_size, found.st_mtime_ns)


def read(folder: str, current: Version) -> Summary | None:
    """The stored summary, or None if it is missing, damaged or out of date."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        with open(f"{folder}/{NAME}", "rb", buffering=0) as file:
            stored = json.loads(file.read().decode())
        if tuple(stored["journal"]) == current:
            return Summary(*stored["summary"])
    return None


def write(summary: Summary, folder: Path, current: Version) -> None:
    """Store a summary, unless its run is still going: that can die with no change to its journal."""
    if summary.status == "running":
        return
    # If it cannot be written, the journal is read each time.
    with suppress(OSError), replacing(folder / NAME, 0o600) as draft:
        draft.write_text(json.dumps({"journal": current, "summary": summary}))


def update(run: RunSpan, folder: Path) -> None:
    """Store the summary of a run in memory, unless its journal has more or less than it does."""
    with suppress(OSError), run.trace.lock, (folder / journal.NAME).open("rb") as file:
        current = version(folder)
        lines = sum(block.count(b"\n") for block in iter(partial(file.read, 2**20), b""))
        if lines == 1 + len(run.trace.events):
            write(Summary.of(run), folder, current)
