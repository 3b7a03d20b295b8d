"""The store of answers: a log that only grows, and an SQLite index that can always be built again from it.

A line of the log has the answers of one call, or notes on a job. A job is one run, or one batch outside a run.
The store holds hashes and answers, and no record or prompt.
"""

from __future__ import annotations

import io
import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

from ..inputs.files import locate
from ..support import append_only, masking
from ..support.drafts import replacing
from ..support.per_process import PerProcess
from ..support.text import digest
from ..trace.private import make_folder

T = TypeVar("T")
ANY_SERVER = "*"
_LOG = Path("answers", "answers.jsonl")
# A change to the tables takes a new name, so that two releases can share the folder.
_INDEX = Path("index", "answers-1.sqlite3")
_TABLES = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS progress (size INTEGER, ending BLOB);
    CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, time REAL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS jobs (id INTEGER PRIMARY KEY, name TEXT UNIQUE);
    CREATE TABLE IF NOT EXISTS requests (id INTEGER PRIMARY KEY, question TEXT, server TEXT, UNIQUE (question, server));
    CREATE TABLE IF NOT EXISTS answers (
        request INTEGER, key TEXT, value TEXT, job INTEGER, PRIMARY KEY (request, key)) WITHOUT ROWID;
"""
_SORTED_AT_ONCE = 100_000  # Rows go into the index in the order of their keys, which is many times quicker.
_ENDING = 256  # Bytes, by which the index tells that the log is still the one that it has read.
_encode = json.JSONEncoder().encode


class Asked(NamedTuple):
    """What an answer is found by, beside its record: a hash of the `question` and the model, and the `server`."""

    question: str
    server: str

    @classmethod
    def of(cls, wording: str, model: str, options: str, repeat: int, server: str) -> Asked:
        return cls(digest(wording, model, options, repeat), server)


class Hits(NamedTuple):
    """The `keys` that the store has answers to, those `values`, and the `jobs` that paid for them."""

    keys: list[str]
    values: list[Any]
    jobs: set[str]


class Store:
    """The answers in one `trace_dir`, or with none, those of this process. The latest answer to a key is served."""

    def __init__(self, root: Path | None) -> None:
        self._root, self._lock = root, threading.RLock()
        self._log: append_only.AppendOnly | None = None
        if root:
            self._log = append_only.AppendOnly(root / _LOG, partial(make_folder, root, _LOG.parent.name))
        # Takes the place of the index on disk once either file cannot be written.
        self._in_memory = None if root else _connect(":memory:")
        self._has_held = False  # Whether that has lines which the log did not take.

    @staticmethod
    def of(trace_dir: Path | None) -> Store:
        return _shared(trace_dir and locate(trace_dir))

    def add(self, job: str, asked: Asked, keys: list[str], values: list[Any]) -> str | None:
        """Store answers. Gives a notice if the disk has just stopped taking them."""
        return self._append({"job": job, **asked._asdict(), "keys": keys, "values": values})

    def note(self, job: str, name: str = "", *, reused: Iterable[str] = (), at: float | None = None) -> None:
        """Note that something happened, for `first_noted`, and the jobs whose answers this one `reused`."""
        self._append({"job": job, "note": name, "reused": sorted(reused), "time": at or time.time()})

    def _append(self, row: dict[str, Any]) -> str | None:
        line = json.dumps({"time": time.time()} | row)
        if masking.may_be_in(line):
            line = json.dumps(masking.mask_json(json.loads(line)))
        error = self._log.append(line) if self._log else None
        if self._log is None or self._log.held:
            with self._lock, (database := self._memory()):
                self._catch_up(database)
                _index(database, [json.loads(line)])
                self._has_held = True
        if error:
            return (
                f"Cannot write answers to {self._root}: {error.strerror}. They are held until there is room."
            )
        return None

    def find(self, asked: Asked, keys: list[str]) -> Hits:
        return self._query(partial(_find, asked, keys))

    def first_noted(self, name: str) -> float | None:
        query = "SELECT time FROM notes WHERE name = ?"
        found = self._query(lambda database: database.execute(query, [name]).fetchone())
        return found[0] if found else None

    def noted_after(self, start: str) -> set[str]:
        """The rest of each note that has this start."""
        query = "SELECT name FROM notes WHERE name > ?1 AND name < ?1 || '~'"
        found = self._query(lambda database: database.execute(query, [start]).fetchall())
        return {name.removeprefix(start) for (name,) in found}

    def update_index(self) -> None:
        self._query(lambda _: None)

    def _query(self, query: Callable[[sqlite3.Connection], T]) -> T:
        if self._log and self._has_held and not self._log.flush():
            self._in_memory, self._has_held = None, False  # There is room again.
        for _ in range(2):
            if self._root is None or self._in_memory:
                break
            file = self._root / _INDEX
            try:
                if not file.exists():
                    make_folder(self._root, _INDEX.parent.name)
                with closing(_connect(file)) as database:
                    with database:
                        self._catch_up(database)
                    return query(database)
            except (OSError, sqlite3.Error, ValueError):  # It is damaged, or cannot be written.
                with suppress(OSError):
                    file.unlink()
        with self._lock, (database := self._memory()):
            self._catch_up(database)
            return query(database)

    def _memory(self) -> sqlite3.Connection:
        self._in_memory = self._in_memory or _connect(":memory:")
        return self._in_memory

    def _open_log(self) -> IO[bytes]:
        with suppress(OSError):
            if self._log:
                return self._log.path.open("rb")
        return io.BytesIO()

    def _catch_up(self, database: sqlite3.Connection) -> None:
        """Index the lines that the log has gained. If it was cleaned or replaced, start again."""
        with self._open_log() as log:
            if _indexed_size(database, log) == log.seek(0, os.SEEK_END):
                return
            database.execute("BEGIN IMMEDIATE")
            if (size := _indexed_size(database, log)) is None:
                for table in ("notes", "jobs", "requests", "answers"):
                    database.execute(f"DELETE FROM {table}")
            log.seek(size or 0)
            _index(database, _rows(log))
            size = log.tell()
            database.execute("DELETE FROM progress")
            database.execute("INSERT INTO progress VALUES (?, ?)", (size, _ending(log, size)))

    def jobs(self) -> dict[str, float]:
        """When each job last added or reused an answer."""
        with self._open_log() as log:
            return {row["job"]: row["time"] for row in _rows(log)}

    def delete(self, jobs: set[str]) -> None:
        """Delete the answers of these jobs, but for those of a job that another one reused."""
        assert self._root and self._log
        if not self._log.path.exists():
            return
        with self._log.path.open("r+b") as log, replacing(self._log.path, 0o600) as draft:
            append_only.lock(log.fileno(), write=True)
            reused = {job for row in _rows(log) if row["job"] not in jobs for job in row.get("reused", ())}
            log.seek(0)
            with draft.open("w") as kept:
                for row in _rows(log):
                    if row["job"] not in jobs or (row["job"] in reused and "keys" in row):
                        print(json.dumps(row), file=kept)
            if os.name == "nt":  # There an open file cannot be replaced.
                log.close()
        for index in (self._root / _INDEX.parent).glob("*.sqlite3"):  # They hold answers too.
            index.unlink(missing_ok=True)


_shared = PerProcess(Store)


def _connect(file: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(file, timeout=600, isolation_level=None, check_same_thread=False)
    try:
        database.executescript(_TABLES)
    except sqlite3.Error:
        database.close()
        raise
    return database


def _ending(log: IO[bytes], size: int) -> bytes:
    log.seek(max(size - _ENDING, 0))
    return log.read(min(size, _ENDING))


def _indexed_size(database: sqlite3.Connection, log: IO[bytes]) -> int | None:
    """How much of this log the index has, or None if it is of another."""
    size, ending = database.execute("SELECT * FROM progress").fetchone() or (0, b"")
    return size if _ending(log, size) == ending else None


def _rows(log: IO[bytes]) -> Iterator[dict[str, Any]]:
    """The rest of the log, up to a line that is still being written. A line that a crash tore is passed over."""
    while (line := log.readline()).endswith(b"\n"):
        with suppress(ValueError, LookupError, TypeError):
            row = json.loads(line)
            fields = ("job", "time", "question", "server") if "keys" in row else ("job", "time")
            if all(map(row.get, fields)) and len(row.get("keys", ())) == len(row.get("values", ())):
                yield row
    log.seek(-len(line), os.SEEK_CUR)


def _index(database: sqlite3.Connection, rows: Iterable[dict[str, Any]]) -> None:
    def with_answers() -> Iterator[dict[str, Any]]:
        for row in rows:
            if row.get("note"):
                database.execute("INSERT OR IGNORE INTO notes VALUES (?, ?)", (row["note"], row["time"]))
            if "keys" in row:
                yield row

    for (job, question, server), same in groupby(with_answers(), itemgetter("job", "question", "server")):
        ids = _id(database, "requests", question=question, server=server), _id(database, "jobs", name=job)
        pairs = chain.from_iterable(
            zip(row["keys"], map(_encode, row["values"]), strict=True) for row in same
        )
        while answers := dict(islice(pairs, _SORTED_AT_ONCE)):
            # Texts, since millions of tuples would keep the garbage collector busy.
            texts = sorted(map("{} {}".format, answers, answers.values()))
            database.execute(
                "REPLACE INTO answers SELECT ?, substr(value, 1, instr(value, ' ') - 1), "
                "substr(value, instr(value, ' ') + 1), ? FROM json_each(?)",
                (*ids, json.dumps(texts)),
            )


def _id(database: sqlite3.Connection, table: str, **columns: str) -> int:
    """The id of the row with these values, which is added if it is new."""
    names, marks, given = ", ".join(columns), ", ".join("?" * len(columns)), list(columns.values())
    database.execute(f"INSERT OR IGNORE INTO {table} ({names}) VALUES ({marks})", given)
    return int(database.execute(f"SELECT id FROM {table} WHERE ({names}) = ({marks})", given).fetchone()[0])


def _find(asked: Asked, keys: list[str], database: sqlite3.Connection) -> Hits:
    requests = database.execute(
        "SELECT id FROM requests WHERE question = ?1 AND (?2 IN (server, ?3) OR server = ?3) "
        "ORDER BY server = ?3, id DESC",
        (*asked, ANY_SERVER),
    ).fetchall()
    hits = Hits([], [], set())
    for (request,) in requests:
        # One row of JSON, since Python would take longer over a row for each answer than SQLite takes to find it.
        found, values, jobs = database.execute(
            "SELECT json_group_array(answers.key), group_concat(answers.value), json_group_array(DISTINCT job) "
            "FROM json_each(?) AS wanted CROSS JOIN answers ON request = ? AND answers.key = wanted.value",
            (json.dumps([*set(keys).difference(hits.keys)] if hits.keys else keys), request),
        ).fetchone()
        hits.keys.extend(json.loads(found))
        hits.values.extend(json.loads(f"[{values or ''}]"))
        names = database.execute("SELECT name FROM jobs WHERE id IN (SELECT value FROM json_each(?))", [jobs])
        hits.jobs.update(name for (name,) in names)
    return hits
