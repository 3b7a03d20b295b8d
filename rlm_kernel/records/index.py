"""An SQLite index of the calls and records in `trace_dir`. Kernels share it, and it follows the journals."""

from __future__ import annotations

import hashlib
import json
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ..errors import TraceError
from ..inputs.files import locate
from ..trace import events as ev
from ..trace import journal, store
from ..trace.run_span import RunSpan
from ..trace.spans import BatchSpan, Call, Span
from ..trace.trace import Trace
from . import corrected
from .recall import record_key

_FOLDER = "index"
# A change to the tables takes a new name, so that two releases can share the folder.
_FILE = "cache-4.sqlite3"
_TABLES = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS folders (path TEXT PRIMARY KEY, changed INTEGER);
    CREATE TABLE IF NOT EXISTS journals (
        id INTEGER PRIMARY KEY, folder TEXT, name TEXT, size INTEGER, growing INTEGER, UNIQUE (folder, name));
    CREATE INDEX IF NOT EXISTS growing ON journals (growing);
    CREATE TABLE IF NOT EXISTS calls (
        id INTEGER PRIMARY KEY AUTOINCREMENT, journal INTEGER, key TEXT, model TEXT, options TEXT,
        records INTEGER, ended TEXT);
    CREATE INDEX IF NOT EXISTS call_keys ON calls (key);
    CREATE INDEX IF NOT EXISTS call_journals ON calls (journal);
    CREATE TABLE IF NOT EXISTS records (
        address BLOB, journal INTEGER, run INTEGER, batch_size INTEGER, call INTEGER, data TEXT, made REAL,
        correction TEXT);
    CREATE INDEX IF NOT EXISTS addresses ON records (address);
    CREATE INDEX IF NOT EXISTS record_journals ON records (journal);
    CREATE TABLE IF NOT EXISTS audits (task TEXT, journal INTEGER, events TEXT);
    CREATE INDEX IF NOT EXISTS audit_tasks ON audits (task);
    CREATE INDEX IF NOT EXISTS audit_journals ON audits (journal);
"""
_NEW = "INSERT INTO journals VALUES (NULL, ?, ?, -1, 1)"
# A loop of `llm` adds a journal with each call, and notes it. Listing them all each time would be quadratic, so what
# other processes do to a folder of many calls is seen this many seconds later for each.
_MANY_JOURNALS, _SECONDS_PER_JOURNAL = 200, 1e-4
_next_listing: dict[Path, float] = {}
_NOT_JOURNALS = {_FOLDER, corrected.FOLDER, store.CALLS, ".gitignore"}
_AT_ONCE = 900  # SQLite limits the parameters of a statement.
_checked: set[Path] = set()  # The folders whose every journal this process has compared with the index.


def address(task: str, key: str) -> bytes:
    return hashlib.blake2b(f"{task}{key}".encode("utf-8", "surrogatepass"), digest_size=16).digest()


def delete(trace_dir: Path) -> None:
    """Delete the index. It holds answers, so it must not outlive the journals that a user deletes."""
    for file in (locate(trace_dir) / _FOLDER).glob("cache-*.sqlite3"):
        file.unlink(missing_ok=True)
    corrected.prune(trace_dir)


def note_change(folder: Path) -> None:
    """Have a journal read that is new, or has grown since its run ended."""
    if folder.parent.name == store.CALLS:
        trace_dir, place = folder.parents[1], (store.CALLS, folder.name)
    else:
        trace_dir, place = folder.parent, ("", folder.name)
    file = trace_dir / _FOLDER / _FILE
    if file.exists():
        with suppress(sqlite3.Error), closing(_connect(file)) as database:
            database.execute(f"{_NEW} ON CONFLICT (folder, name) DO UPDATE SET growing = 1", place)


def _connect(file: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(file, timeout=120, isolation_level=None, check_same_thread=False)


class Index:
    """The index of one `trace_dir`, updated when it is opened. `notice` says if it had to be built in memory."""

    def __init__(self, trace_dir: Path) -> None:
        self._root, self._lock, self.notice = locate(trace_dir), threading.Lock(), ""
        try:
            file = store.make_folder(self._root, _FOLDER) / _FILE
            try:
                self._open(file)
            except sqlite3.DatabaseError as error:
                if type(error) is not sqlite3.DatabaseError:  # Only this class itself means damage.
                    raise
                file.unlink()
                self._open(file)
        except (OSError, sqlite3.Error) as error:
            self.notice = (
                f"The cache cannot keep its index in {self._root} ({error}), so it reads every journal."
            )
            self._open(":memory:")

    def _open(self, file: Path | str) -> None:
        self._database = _connect(file)
        weakref.finalize(self, self._database.close)
        self._database.executescript(_TABLES)
        for folder in ("", store.CALLS):
            self._list(folder)
        query = "SELECT id, folder, name, size, growing FROM journals"
        if self._root in _checked:
            query += " WHERE growing = 1"
        for row in self._rows(query):
            self._update(*row)
        _checked.add(self._root)

    def _rows(self, query: str, given: Iterable[Any] = ()) -> list[Any]:
        with self._lock:
            return self._database.execute(query, tuple(given)).fetchall()

    def turns(self, key: str, model: str, options: str) -> list[Any]:
        """The journal and the end of each turn with this key, from the earliest journal on."""
        return self._rows(
            "SELECT name, ended FROM calls JOIN journals ON journals.id = journal "
            "WHERE key = ? AND model = ? AND options = ? ORDER BY name, calls.id",
            (key, model, options),
        )

    def records(self, addresses: list[bytes], *, largest_first: bool) -> Iterator[Any]:
        """Every slot that has held one of these records, with its call, by journal or by its batch's size."""
        order = "batch_size DESC, records.rowid" if largest_first else "records.rowid"
        for at in range(0, len(addresses), _AT_ONCE):
            some = addresses[at : at + _AT_ONCE]
            yield from self._rows(
                "SELECT address, name, run, batch_size, data, made, correction, "
                "call, model, options, calls.records, ended FROM records LEFT JOIN calls ON calls.id = call "
                f"JOIN journals ON journals.id = records.journal WHERE address IN ({','.join('?' * len(some))}) "
                f"ORDER BY {order}",
                some,
            )

    def audits(self, task: str) -> Iterator[list[Any]]:
        """The audit events of each batch that had this task."""
        for (lines,) in self._rows("SELECT events FROM audits WHERE task = ?", [task]):
            yield list(map(ev.decode, lines.split("\n")))

    def _list(self, folder: str) -> None:
        """Note the journals that have come and gone, if the folder has changed."""
        path, database = self._root / folder, self._database
        changed = path.stat().st_mtime_ns if path.is_dir() else 0
        if self._rows("SELECT 1 FROM folders WHERE path = ? AND changed = ?", (folder, changed)):
            return
        if (
            changed
            and time.monotonic() < _next_listing.get(path, 0)
            and self._rows("SELECT 1 FROM folders WHERE path = ?", [folder])
        ):
            return
        # A folder that changes twice within one tick of its file system's clock keeps its time.
        settled = time.time_ns() - changed > (2 * 10**7 if changed % 10**9 else 2 * 10**9)
        with database:
            database.execute("BEGIN IMMEDIATE")
            names = set(os.listdir(path) if changed else ()) - _NOT_JOURNALS
            known = dict(self._rows("SELECT name, id FROM journals WHERE folder = ?", [folder]))
            for name in known.keys() - names:
                self._forget(known[name])
                database.execute("DELETE FROM journals WHERE id = ?", [known[name]])
            new = [(folder, name) for name in names - known.keys()]
            database.executemany(_NEW, new)
            database.execute("REPLACE INTO folders VALUES (?, ?)", (folder, changed if settled else -1))
        if folder == store.CALLS and len(names) > _MANY_JOURNALS:
            _next_listing[path] = time.monotonic() + _SECONDS_PER_JOURNAL * len(names)

    def _forget(self, id: int) -> None:
        for table in ("calls", "records", "audits"):
            self._database.execute(f"DELETE FROM {table} WHERE journal = ?", [id])

    def _update(self, id: int, folder: str, name: str, size: int, was_growing: int) -> None:
        """Index a journal anew, if it has changed. One that is damaged serves nothing."""
        path, database, trace = self._root / folder / name / journal.NAME, self._database, Trace()
        try:
            if path.stat().st_size == size and not was_growing:
                return
            growing, now = journal.is_running(path), path.stat().st_size
        except OSError:  # A folder is made just before its journal.
            growing, now = path.parent.is_dir() and time.time() - path.parent.stat().st_mtime < 60, 0
        with database:
            database.execute("BEGIN IMMEDIATE")
            if self._rows("SELECT 1 FROM journals WHERE id = ? AND size != ?", (id, now)):
                with suppress(OSError, TraceError, AttributeError, LookupError, TypeError, ValueError):
                    trace = Trace(journal.parse(path.read_bytes(), path))
                self._forget(id)
                self._add(id, trace)
            database.execute("UPDATE journals SET size = ?, growing = ? WHERE id = ?", (now, growing, id))

    def _add(self, id: int, trace: Trace) -> None:
        rows: dict[str | None, int | None] = {}
        for call in (span for span in trace.spans.values() if isinstance(span, Call)):
            if isinstance(call.enclosing, BatchSpan):
                key = None  # It is found through its records.
            elif call.end and not call.failure and call.source in ("live", "cached"):
                key = call.start.key
            else:  # A replayed turn is left out too, as it was written for another history than the one in its key.
                continue
            ended = ev.encode(call.end) if call.end and call.records == 1 else None
            row = (id, key, call.model, call.start.options, call.records, ended)
            rows[call.id] = self._database.execute(
                "INSERT INTO calls VALUES (NULL,?,?,?,?,?,?)", row
            ).lastrowid
        runs: dict[Span | None, int] = {}
        for batch in (span for span in trace.spans.values() if isinstance(span, BatchSpan)):
            if batch.table and not batch.mends and batch.kind not in ("rlm", "rlm_batch"):
                run = runs.setdefault(_top(batch), len(runs))
                slots = ((at, id, run, batch.table.stored, *rest) for at, *rest in _slots(batch, rows))
                self._database.executemany("INSERT INTO records VALUES (?,?,?,?,?,?,?,?)", slots)
                if lines := "\n".join(map(ev.encode, batch.table.audits.events)):
                    self._database.execute("INSERT INTO audits VALUES (?,?,?)", (batch.start.task, id, lines))


def _top(span: Span) -> RunSpan | None:
    """The outermost run around a span. A follow-up's journal has several, and each counts identical records anew."""
    while span.enclosing is not None:
        span = span.enclosing
    return span if isinstance(span, RunSpan) else None


def _slots(batch: BatchSpan, calls: dict[str | None, int | None]) -> Iterator[tuple[Any, ...]]:
    """A row for each stored record. Those with no answer count too, as identical records that came before."""
    table = batch.table
    assert table
    for slot in table.in_order():
        record, result = table.records[slot], table.results[slot]
        call = calls.get(result.call) if isinstance(result, ev.RecordsAnswered) else None
        correction = table.corrections.get(slot)
        data = json.dumps(table.answers[slot]) if call else None
        yield (
            address(table.start.task, record_key(record)),
            call,
            data,
            correction.made if correction else table.withdrawn.get(slot),
            json.dumps(correction.data) if correction else None,
        )
