"""Hears model code write to a SQLite file, on a connection that it opens or finds in a variable."""

from __future__ import annotations

import gc
import inspect
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from ...errors import NotAllowedError
from .. import hooks, scope
from . import callers
from .attempts import Attempt
from .gate import gate_for
from .native_libraries import note_if_new

_SMALL = 20
_CHANGES_ROWS = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
_ALTER = sqlite3.SQLITE_ALTER_TABLE
_CHANGES_SCHEMA = {_ALTER} | {
    getattr(sqlite3, f"SQLITE_{verb}_{what}")
    for verb in ("CREATE", "DROP")
    for what in ("TABLE", "VTABLE", "INDEX", "VIEW", "TRIGGER")
}

callers.look_through(__name__)


def install(stack: ExitStack) -> None:
    for module in (sqlite3, sqlite3.dbapi2):
        hooks.wrap(stack, module, "connect", _connect, scope.gate)


@contextmanager
def watched(variables: list[Any]) -> Iterator[None]:
    """For a while, hear the connections and cursors among the variables, or directly inside a small one."""
    small = [each for each in variables if type(each) in (dict, list, tuple) and len(each) <= _SMALL]
    inside = [item for each in small for item in (each.values() if type(each) is dict else each)]
    with ExitStack() as stack:
        for value in variables + inside:
            connection = value.connection if issubclass(type(value), sqlite3.Cursor) else value
            if issubclass(type(connection), sqlite3.Connection):
                with suppress(sqlite3.Error):  # It is closed, or another thread's.
                    stack.callback(_restore, connection, _Authorizer(connection).earlier)
        yield


def _restore(connection: sqlite3.Connection, authorizer: Any) -> None:
    with suppress(sqlite3.Error):
        connection.set_authorizer(authorizer)


def _connect(_: Any, original: Any, /, *arguments: Any, **options: Any) -> Any:
    connection = original(*arguments, **options)
    with suppress(sqlite3.Error):  # The file is no database, which its first use will report.
        note_if_new(_Authorizer(connection).files["main"])
    return connection


class _Authorizer:
    """An authorizer, which SQLite asks about each part of a statement. One that was set `earlier` is asked first."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        before = gc.get_referents(connection)  # There is no other way to get the authorizer that is set.
        connection.set_authorizer(None)
        after = set(map(id, gc.get_referents(connection)))
        self.earlier = next((each for each in before if id(each) not in after), None)
        self.files, self._attached = {"temp": ""}, ""
        try:
            for _, name, file in sqlite3.Cursor(connection).execute("pragma database_list"):
                self.files[os.fsdecode(name)] = os.fsdecode(file)
        finally:
            connection.set_authorizer(self.earlier)
        connection.set_authorizer(self)

    def __call__(self, code: int, first: Any, second: Any, database: Any, trigger: Any) -> int:
        if self.earlier and (verdict := self.earlier(code, first, second, database, trigger)):
            return int(verdict)
        # Merely to read a virtual table counts as an update of sqlite_master.
        writes = code in _CHANGES_SCHEMA or (code in _CHANGES_ROWS and not first.startswith("sqlite_"))
        if not writes and code != sqlite3.SQLITE_ATTACH:
            return sqlite3.SQLITE_OK
        gate = gate_for("overwrite", inspect.currentframe())
        if gate is None:
            return sqlite3.SQLITE_OK
        if code == sqlite3.SQLITE_ATTACH:  # SQLite does not say under which name.
            self._attached = "" if first == ":memory:" else first or ""
            note_if_new(self._attached)
        elif file := self.files.get(first if code == _ALTER else database, self._attached):
            try:
                gate.require(Attempt("write to the database", os.path.realpath(file)))
            except NotAllowedError as refusal:
                print(refusal, file=sys.stderr)  # SQLite's own error says only "not authorized".
                return sqlite3.SQLITE_DENY
        return sqlite3.SQLITE_OK
