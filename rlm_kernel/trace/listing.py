"""What a list of runs shows of each. It is kept beside the journal, so that listing reads no journal."""

from __future__ import annotations

import json
import os
import secrets
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..audit.basis import Basis
from . import events as ev
from . import journal
from .run_span import RunSpan

NAME = "listing.json"


class Entry(NamedTuple):
    """What the ends of a journal tell. `answer` is the preview of the value, or None if there is none."""

    id: str
    started: float
    query: str
    model: str
    status: ev.Status
    error: str | None
    answer: str | None

    @classmethod
    def of(cls, run: RunSpan) -> Entry:
        answer = run.stored_value.get("preview", "") if run.stored_value else None
        return cls(run.id, run.started, run.query, run.model, run.status, run.error, answer)


class Details(NamedTuple):
    """What only the whole journal tells. Calls and cost are the run's total."""

    origin: ev.Origin | None
    iterations: int
    calls: int
    cost: float | None
    is_estimate: bool

    @classmethod
    def of(cls, run: RunSpan) -> Details:
        used, is_estimate = run.usage.total, bool(run.stored_value and Basis.of(run).samples)
        return cls(run.start.origin, len(run.iterations), used.calls, used.cost, is_estimate)


class Version(NamedTuple):
    format: int
    size: int
    changed: int


def version(folder: str | Path) -> Version:
    """A listing holds only for the journal as it was when the listing was made."""
    found = os.stat(f"{folder}/{journal.NAME}")  # Joining paths would take as long as the call.
    return Version(ev.FORMAT, found.st_size, found.st_mtime_ns)


def read(folder: str, current: Version) -> tuple[Entry, Details] | None:
    """None if there is none, or if it is damaged or out of date."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        with open(f"{folder}/{NAME}", "rb", buffering=0) as file:
            kept = json.loads(file.read().decode())
        if tuple(kept["journal"]) == current:
            return Entry(*kept["run"]), Details(*kept["details"])
    return None


def write(run: RunSpan, folder: Path, current: Version) -> None:
    """A run that is still going gets none: it can die with no change to its journal."""
    if run.status == "running":
        return
    draft = folder / f".{secrets.token_hex(4)}.draft"
    with suppress(OSError):  # Then the journal is read each time.
        try:
            with open(draft, "w", opener=partial(os.open, mode=0o600)) as file:
                file.write(json.dumps({"journal": current, "run": Entry.of(run), "details": Details.of(run)}))
            os.replace(draft, folder / NAME)
        finally:
            draft.unlink(missing_ok=True)


def update(run: RunSpan, folder: Path) -> None:
    """Write the listing of a run in memory, unless its journal has more or less than it does."""
    with suppress(OSError), run.trace.lock, (folder / journal.NAME).open("rb") as file:
        current = version(folder)
        lines = sum(block.count(b"\n") for block in iter(partial(file.read, 2**20), b""))
        if lines == 1 + len(run.trace.events):
            write(run, folder, current)
