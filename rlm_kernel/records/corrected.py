"""Notes which records have corrections, so that a batch can tell of them without reading any journal.

`corrected/<task>/<name>` in `trace_dir` has a hash of each record that the journal of this name corrects.
A note counts only while that journal is there.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..inputs.files import locate
from ..support.text import digest
from ..trace import journal, store
from ..trace.spans import BatchSpan
from .recall import record_key

FOLDER = "corrected"
_TAKEN_BACK = "-"  # Before the hash of a record whose correction no longer stands.


def fingerprint(record: Any) -> str:
    return digest(record_key(record))


def note(batch: BatchSpan, slots: Iterable[int]) -> None:
    """Note that these slots were corrected or restored. A failure is ignored, as the journal then fails and warns."""
    if (folder := batch.trace.path) is None or (table := batch.table) is None:
        return
    lines = []
    for slot in slots:
        mark = "" if slot in table.corrections else _TAKEN_BACK
        lines.append(f"{mark}{fingerprint(table.records[slot])}\n")
    trace_dir = folder.parents[1] if folder.parent.name == store.CALLS else folder.parent
    with suppress(OSError):
        task = store.make_folder(trace_dir, FOLDER) / digest(batch.start.task)
        task.mkdir(exist_ok=True)
        with (task / folder.name).open("a") as file:
            file.writelines(lines)


def find(trace_dir: Path, task: str, *, but: Path | None) -> set[str]:
    """The fingerprints of the records that have a correction for this task, in journals other than `but`."""
    root, found = locate(trace_dir), set[str]()
    with suppress(OSError):
        for file in (root / FOLDER / digest(task)).iterdir():
            if _has_journal(root, file.name) and not (but and but.name == file.name):
                stands = {
                    line.lstrip(_TAKEN_BACK): line[0] != _TAKEN_BACK for line in file.read_text().split()
                }
                found.update(filter(stands.get, stands))
    return found


def prune(trace_dir: Path) -> None:
    """Delete the notes of journals that are gone."""
    root = locate(trace_dir)
    for task in (each for each in (root / FOLDER).glob("*") if each.is_dir()):
        for file in task.iterdir():
            if not _has_journal(root, file.name):
                file.unlink()
        if not any(task.iterdir()):
            task.rmdir()


def _has_journal(root: Path, name: str) -> bool:
    return any((root / below / name / journal.NAME).exists() for below in ("", store.CALLS))
