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
from pathlib import Path
from typing import Any

from ...core.runtime.permissions import Attempt, Verb
from .. import scope

_LIBRARIES = ("polars", "pyarrow", "duckdb")
_WRITERS = re.compile(
    r"(write|sink)_(csv|parquet|(nd)?json|ipc(_stream)?|avro|table|feather|(to_)?dataset)"
    r"|to_(csv|parquet|feather|orc|hdf)|serialize|output_stream|new_(file|stream)"
)
_WRITER_CLASSES = ("ParquetWriter", "CSVWriter", "ORCWriter", "OSFile")
_FILE_KEYWORDS = ("file", "path", "output_file", "dest", "where", "sink", "file_name")
_OTHER_KEYWORDS = ("base_dir", "root_path", "database", "query")
_RUN_SQL = ("execute", "executemany", "sql", "query")
_FILL_A_TABLE = ("create", "to_table", "insert_into", "to_sql")
_CHANGE_TABLES = ("INSERT", "UPDATE", "DELETE", "MERGE_INTO", "CREATE", "DROP", "ALTER", "COPY")
_TEMPORARY = re.compile(r"(?i)\bcreate\s+(or\s+replace\s+)?temp")
_TARGET = re.compile(r"""(?i)\b(?:to|database)\s+('[^']+'|"[^"]+"|\?|\$\w+)""")
_ATTACH = re.compile(r"(?i)\battach\b[^';]*'([^']+)'(?:\s+as\s+(\w+))?")
_WRITTEN = re.compile(
    r"(?i)\b(?:into|update|table|view|delete\s+from|truncate|copy)\s+(?:if\s+(?:not\s+)?exists\s+)?([\w.]+)"
)
# Where a name leads: that of a database to its file, and a temporary table's to none. "" is for any other.
_PLACES = """
select lower(database_name), path from duckdb_databases()
union all select '', path from duckdb_databases() where database_name = current_database()
union all select lower(table_name), null from duckdb_tables() where temporary
union all select lower(view_name), null from duckdb_views() where temporary
"""


class Rewriter(ast.NodeTransformer):
    """Turns a call `f(...)` that may write into `checked("f", f, ...)()`, and wraps a writer that is passed on."""

    def visit_Call(self, call: ast.Call) -> ast.AST:
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        if not (name in (*_RUN_SQL, *_FILL_A_TABLE, *_WRITER_CLASSES, "connect") or _WRITERS.fullmatch(name)):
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
    return library in _LIBRARIES or (library == "pandas" and name != "to_csv")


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
    elif name != "OSFile" or any(mode in ("w", "wb", "a", "ab") for mode in (*arguments, *options.values())):
        _announce(text)


def _require(verb: Verb, path: str) -> None:
    if gate := scope.gate():
        gate.require(Attempt(verb, os.path.realpath(os.path.expanduser(path))))


def _announce(file: str) -> None:
    """Raise the audit event that Python's own `open` would. In a folder, any file may be replaced."""
    if os.path.isdir(path := os.path.expanduser(file)):
        _require("overwrite" if os.listdir(path) else "create", path)
    elif file and "://" not in file:
        sys.audit("open", path, "w", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)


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
    """`owner` is a connection, a relation, or neither for the default connection."""
    duckdb, places = sys.modules["duckdb"], dict(attached)
    with suppress(duckdb.Error):
        if isinstance(owner, duckdb.DuckDBPyRelation):
            places.update(owner.query("_rlm_relation", _PLACES).fetchall())
        else:
            connection = owner if isinstance(owner, duckdb.DuckDBPyConnection) else duckdb
            places.update(connection.sql(_PLACES).fetchall())
    table = _WRITTEN.search(re.sub(r'''(?s)'[^']*'|--[^\n]*|/\*.*?\*/|"''', "", sql))
    path = places.get(table[1].partition(".")[0].lower() if table else "", places.get(""))
    if path and os.path.isfile(path):
        _require("write to the database", path)
