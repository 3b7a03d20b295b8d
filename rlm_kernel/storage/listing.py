"""What a list of runs shows of each. It is kept beside the journal, so that listing reads no journal."""

from __future__ import annotations

import json
import os
import secrets
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..core import events as ev
from ..core.audit.basis import Basis
from ..core.run import Run
from . import journal

NAME = "listing.json"


class Entry(NamedTuple):
    """`answer` is the preview of the value, or None if there is none. Calls and cost are the run's total."""

    id: str
    started: float
    query: str
    status: ev.Status
    error: str | None
    model: str
    origin: ev.Origin | None
    iterations: int
    calls: int
    cost: float | None
    answer: str | None
    is_estimate: bool

    @classmethod
    def of(cls, run: Run) -> Entry:
        used, stored = run.usage.total, run.stored_value
        return cls(
            id=run.id,
            started=run.started,
            query=run.query,
            status=run.status,
            error=run.error,
            model=run.model,
            origin=run.start.origin,
            iterations=len(run.iterations),
            calls=used.calls,
            cost=used.cost,
            answer=stored.get("preview", "") if stored else None,
            is_estimate=bool(stored and Basis.of(run).samples),
        )


def version(folder: str | Path) -> list[int]:
    """An entry holds only for the journal as it was when the entry was made."""
    found = os.stat(os.path.join(folder, journal.NAME))
    return [ev.FORMAT, found.st_size, found.st_mtime_ns]


def read(folder: str, current: list[int]) -> Entry | None:
    """None if there is none, or if it is damaged or out of date."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        with open(os.path.join(folder, NAME), "rb", buffering=0) as file:
            kept = json.loads(file.read())
        if kept["journal"] == current:
            return Entry(**kept["run"])
    return None


def write(run: Run, folder: Path, current: list[int]) -> None:
    """A run that is still going gets none: it can die with no change to its journal."""
    if run.status == "running":
        return
    draft = folder / f".{secrets.token_hex(4)}.draft"
    with suppress(OSError):  # Then the journal is read each time.
        try:
            with open(draft, "w", opener=partial(os.open, mode=0o600)) as file:
                file.write(json.dumps({"journal": current, "run": Entry.of(run)._asdict()}))
            os.replace(draft, folder / NAME)
        finally:
            draft.unlink(missing_ok=True)


def update(run: Run, folder: Path) -> None:
    """Write the entry of a run in memory, unless its journal has more or less than it does."""
    with suppress(OSError), run.trace.lock, (folder / journal.NAME).open("rb") as file:
        current = version(folder)
        lines = sum(block.count(b"\n") for block in iter(partial(file.read, 2**20), b""))
        if lines == 1 + len(run.trace.events):
            write(run, folder, current)
