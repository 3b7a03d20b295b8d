"""Hears a block use files and URLs with polars, pyarrow (as pandas does) or DuckDB, which raise no audit events.

The block's calls are rewritten and the libraries left alone, as they look for tables in the frame that calls them.
"""

from __future__ import annotations

import ast
import glob
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ...core.runtime.permissions import Attempt, Verb
from .. import scope

_LIBRARIES = ("polars", "pyarrow", "duckdb")
_NATIVE_IN_PANDAS = ("_parquet", "_feather", "_orc", "_hdf", "to_sql")
_WRITERS = re.compile(
    r"(write|sink)_(csv|parquet|(nd)?json|ipc(_stream)?|avro|table|feather|(to_)?dataset)"
    r"|to_(csv|parquet|feather|orc|hdf)|serialize|output_stream|new_(file|stream)"
)
_READERS = re.compile(r"(read|scan)_\w+")
_WRITER_CLASSES = ("ParquetWriter", "CSVWriter", "ORCWriter", "OSFile")
_FILE_KEYWORDS = ("file", "path", "output_file", "dest", "where", "sink", "file_name")
_OTHER_KEYWORDS = ("base_dir", "root_path", "source", "database", "query")
_RUN_SQL = ("execute", "executemany", "sql", "query")
_FILL_A_TABLE = ("create", "to_table", "insert_into", "to_sql")
_CHANGE_TABLES = ("INSERT", "UPDATE", "DELETE", "MERGE_INTO", "CREATE", "DROP", "ALTER", "COPY")
_TEMPORARY = re.compile(r"(?i)\bcreate\s+(or\s+replace\s+)?temp")
_TARGET = re.compile(r"""(?i)\b(?:to|database)\s+('[^']+'|"[^"]+"|\?|\$\w+)""")
_SOURCE = re.compile(r"(?i)\b(?:(?:from|join)\s+|(?:read_\w+|\w+_scan)\s*\([\s\[]*)'([^']+)'")
_ATTACH = re.compile(r"(?i)\battach\b[^';]*'([^']+)'(?:\s+as\s+(\w+))?")
_WRITTEN = re.compile(
    r"(?i)\b(?:into|update|table|view|delete\s+from|truncate|copy)\s+(?:if\s+(?:not\s+)?exists\s+)?([\w.]+)"
)
_DATABASES = "select lower(database_name), path, database_name = current_database() from duckdb_databases()"
_TEMPORARY_TABLES = "select lower(table_name) from information_schema.tables where table_catalog = 'temp'"


class Rewriter(ast.NodeTransformer):
    """Turns a call `f(...)` that may use a file into `checked("f", f, ...)()`, and wraps a writer that is passed on."""

    def visit_Call(self, call: ast.Call) -> ast.AST:
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        is_listed = name in (*_RUN_SQL, *_FILL_A_TABLE, *_WRITER_CLASSES, "connect")
        if not (is_listed or _WRITERS.fullmatch(name) or _READERS.fullmatch(name)):
            return self.generic_visit(call)
        inner = _call_of("checked", name, self.generic_visit(call.func))
        inner.args += map(self.visit, call.args)
        inner.keywords += map(self.visit, call.keywords)
        call.func, call.args, call.keywords = inner, [], []
        return call

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        is_writer = isinstance(node.ctx, ast.Load) and _WRITERS.fullmatch(node.attr)
        return _call_of("wrapped", node.attr, node) if is_writer else node

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node  # A pattern cannot hold a call.


def _call_of(ours: str, name: str, function: Any) -> Any:
    call: Any = ast.parse(f"__import__({__name__!r}, fromlist='_').{ours}({name!r})", mode="eval").body
    for part in ast.walk(call):
        ast.copy_location(part, function)
    call.args.append(function)
    return call


def wrapped(name: str, function: Any) -> Any:
    if not _is_native(name, function):
        return function
    return lambda *arguments, **options: checked(name, function, *arguments, **options)()


def checked(name: str, function: Any, /, *arguments: Any, **options: Any) -> Callable[[], Any]:
    """The call, ready to be made, once it has any consent that it needs."""
    if _is_native(name, function):
        _check(name, getattr(function, "__self__", None), arguments, options)
    return partial(function, *arguments, **options)


def _library(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0].lstrip("_")


def _is_native(name: str, function: Any) -> bool:
    library = _library(function)
    if name in (*_RUN_SQL, "connect"):
        return library == "duckdb"
    return library in _LIBRARIES or (library == "pandas" and name.endswith(_NATIVE_IN_PANDAS))


def _check(name: str, owner: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    given = (*arguments[:2], *map(options.get, _FILE_KEYWORDS + _OTHER_KEYWORDS))
    text = next((os.fsdecode(each) for each in given if isinstance(each, str | os.PathLike)), "")
    if name in _FILL_A_TABLE:
        for each in (owner, *arguments, options.get("con")):
            if _library(type(each)) == "duckdb":
                _check_databases(each, f"into {text}", {})
    elif name in _RUN_SQL:
        parameters = arguments[1] if len(arguments) > 1 else options.get("params", options.get("parameters"))
        _check_sql(owner, text, parameters)
    elif name == "connect":
        _note_if_new(text)
    elif _READERS.fullmatch(name):
        _announce_read(text)
    elif name != "OSFile" or any(mode in ("w", "wb", "a", "ab") for mode in (*arguments, *options.values())):
        _announce(text)


def _require(verb: Verb, path: str) -> None:
    if gate := scope.gate():
        gate.require(Attempt(verb, os.path.realpath(os.path.expanduser(path))))


def _announce(file: str) -> None:
    """Raise the audit event that Python's own `open` would. In a folder, any file may be replaced."""
    if os.path.isdir(path := os.path.expanduser(file)):
        _require("overwrite" if os.listdir(path) else "create", path)
    elif file and not _connect_if_remote(file):
        sys.audit("open", path, "w", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)


def _announce_read(source: str) -> None:
    if source and not _connect_if_remote(source):
        path = os.path.expanduser(source)
        for file in [path] if os.path.exists(path) else glob.iglob(path, recursive=True, include_hidden=True):
            sys.audit("open", file, "r", os.O_RDONLY)


def _connect_if_remote(text: str) -> bool:
    """Whether it is a URL. It is named as a socket would be, so that the user is asked once."""
    if not re.match(r"\w+://", text):
        return False
    if (url := urlsplit(text)).hostname and (gate := scope.gate()):
        port = url.port or (80 if url.scheme == "http" else 443)
        gate.require(Attempt("connect to", f"{url.hostname}:{port}"))
    return True


def _note_if_new(file: str) -> None:
    if file and not file.startswith(":") and not os.path.exists(os.path.expanduser(file)):
        _require("create", file)


def _check_sql(owner: Any, sql: str, parameters: Any) -> None:
    duckdb, statements = sys.modules["duckdb"], []
    with suppress(duckdb.Error):  # The call itself will report what is wrong.
        statements = duckdb.extract_statements(sql)
    attached = {(name or Path(file).stem).lower(): file for file, name in _ATTACH.findall(sql)}
    for file in attached.values():
        _note_if_new(file)
    for source in _SOURCE.findall(sql):
        _announce_read(source)
    for statement in statements:
        kind, text = statement.type.name, statement.query
        if kind in ("COPY", "EXPORT") and (targets := _TARGET.findall(text)):
            _announce(_spelled_out(targets[-1], parameters))
        elif kind in _CHANGE_TABLES and text and not _TEMPORARY.search(text):  # PIVOT adds one with no text.
            _check_databases(owner, text, attached)


def _spelled_out(target: str, parameters: Any) -> str:
    if target[0] in "'\"" or not parameters:
        return target.strip("'\"")
    return str(parameters.get(target[1:], "") if isinstance(parameters, dict) else parameters[-1])


def _check_databases(owner: Any, sql: str, attached: dict[str, str]) -> None:
    """Ask for the file that holds the table which a statement changes."""
    table = _WRITTEN.search(re.sub(r'''(?s)'[^']*'|--[^\n]*|/\*.*?\*/|"''', "", sql))
    start = table[1].partition(".")[0].lower() if table else ""
    databases = _rows(owner, _DATABASES)
    current = next((path for _, path, is_current in databases if is_current), None)
    path = (attached | {name: path for name, path, _ in databases}).get(start, current)
    if path and os.path.isfile(path) and (gate := scope.gate()):
        attempt = Attempt("write to the database", os.path.realpath(path))
        if not gate.allows(attempt) and (start,) not in _rows(owner, _TEMPORARY_TABLES):
            gate.require(attempt)


def _rows(owner: Any, sql: str) -> list[Any]:
    """`owner` is a connection, a relation, or neither for the default connection."""
    duckdb = sys.modules["duckdb"]
    with suppress(duckdb.Error):
        if isinstance(owner, duckdb.DuckDBPyRelation):
            return list(owner.query("_rlm_relation", sql).fetchall())
        return list((owner if isinstance(owner, duckdb.DuckDBPyConnection) else duckdb).sql(sql).fetchall())
    return []
