"""Hears a block write files with polars, pyarrow (as pandas does) or DuckDB, whose native code raises no audit event.

The block's calls are rewritten and the libraries left alone, as they look for tables in the frame that calls them.
"""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ...core.runtime.permissions import Attempt
from .. import scope

_LIBRARIES = ("polars", "pyarrow", "duckdb", "_duckdb")
_WRITERS = re.compile(
    r"(write|sink)_(csv|parquet|(nd)?json|ipc(_stream)?|avro|table|feather)|to_(csv|parquet|feather|orc|hdf)|(Parquet|CSV)Writer"
)
_FILE_KEYWORDS = ("file", "path", "output_file", "dest", "where", "sink", "file_name", "database", "query")
_OF_DUCKDB = ("connect", "execute", "executemany", "sql", "query")
_COPY_TO = re.compile(r"(?is)(?:^|;)\s*copy\s+(?:\(.*?\)|[^;]*?)\s*\bto\s+'([^']+)'", re.MULTILINE)
_ATTACH = re.compile(r"(?i)\battach\b[^';]*'([^']+)'")
_CHANGES_TABLES = re.compile(
    r"(?im)(^|;)\s*(insert|update|delete|truncate|merge|drop|alter|create(?!\s+(or\s+replace\s+)?temp))\s"
)
_DATABASES = "select database_name, path, database_name = current_database() from duckdb_databases()"


def adapt(tree: ast.Module) -> None:
    """Turn each `f(...)` that may be such a write into `checked("f", f, ...)()`."""
    for call in [node for node in ast.walk(tree) if isinstance(node, ast.Call)]:
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        if name in _OF_DUCKDB or _WRITERS.fullmatch(name):
            inner: Any = ast.parse(
                f"__import__({__name__!r}, fromlist='_').checked({name!r})", mode="eval"
            ).body
            for part in ast.walk(inner):
                ast.copy_location(part, call)
            inner.args, inner.keywords = [*inner.args, call.func, *call.args], call.keywords
            call.func, call.args, call.keywords = inner, [], []


def checked(name: str, function: Any, /, *arguments: Any, **options: Any) -> Callable[[], Any]:
    """The call, ready to be made, once it has any consent that it needs."""
    owner = getattr(function, "__self__", None)
    library = str(getattr(function, "__module__", "")).partition(".")[0]
    given = (*arguments[:2], *map(options.get, _FILE_KEYWORDS))
    text = next((os.fsdecode(each) for each in given if isinstance(each, str | os.PathLike)), "")
    if text and (library in _LIBRARIES or (library == "pandas" and name != "to_csv")):
        if name not in _OF_DUCKDB:
            _announce(text)
        elif library.endswith("duckdb"):
            _note_new_database(text) if name == "connect" else _check_sql(owner, text)
    return partial(function, *arguments, **options)


def _announce(file: str) -> None:
    """Raise the audit event that Python's own `open` would, so that the file is also copied for `undo()`."""
    if "://" not in file:
        sys.audit("open", os.path.expanduser(file), "w", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)


def _note_new_database(file: str) -> None:
    if not os.path.exists(os.path.expanduser(file)) and (gate := scope.gate()):
        gate.require(Attempt("create", os.path.realpath(os.path.expanduser(file))))


def _check_sql(owner: Any, sql: str) -> None:
    for file in _COPY_TO.findall(sql):
        _announce(file)
    for file in _ATTACH.findall(sql):
        _note_new_database(file)
    if not (_CHANGES_TABLES.search(sql) and (gate := scope.gate())):
        return
    duckdb, databases = sys.modules["duckdb"], []
    with suppress(duckdb.Error):  # The call itself will report what is wrong with the connection.
        databases = (
            (owner if isinstance(owner, duckdb.DuckDBPyConnection) else duckdb).sql(_DATABASES).fetchall()
        )
    for name, path, is_current in databases:
        is_written = is_current or re.search(
            rf"(?i)\b(into|update|table|delete\s+from)\s+{re.escape(name)}\.", sql
        )
        if path and is_written and os.path.isfile(path):
            gate.require(Attempt("write to the database", os.path.realpath(path)))
