"""Hears a block use files and URLs with polars, pyarrow (as pandas does) or DuckDB, which raise no audit events.

The block's calls are rewritten and the libraries left alone, as they look for tables in the frame that calls them.
"""

from __future__ import annotations

import ast
import glob
import os
import re
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .. import rewriting, scope
from . import callers
from .attempts import IN_MEMORY, Attempt, Verb
from .own_files import paths_under

ANNOUNCED = "rlm_kernel.attempt"  # Our own event, for what native code does to a file.
_LIBRARIES = ("polars", "pyarrow", "duckdb")
_NATIVE_IN_PANDAS = ("_parquet", "_feather", "_orc", "_hdf", "to_sql")
_WRITERS = re.compile(
    r"(write|sink)_(csv|parquet|(nd)?json|ipc(_stream)?|avro|table|feather|(to_)?dataset)"
    r"|to_(csv|parquet|feather|orc|hdf)|serialize|output_stream|new_(file|stream)"
)
_READERS = re.compile(r"(read|scan)_\w+")
_WRITER_CLASSES = ("ParquetWriter", "CSVWriter", "ORCWriter", "OSFile")
_FILE_KEYWORDS = ("file", "path", "output_file", "dest", "where", "sink", "file_name")
_OTHER_KEYWORDS = ("base_dir", "root_path", "source", "database", "query", "table_name")
_RUN_SQL = ("execute", "executemany", "sql", "query")
_MAKE_A_TABLE = ("create", "to_table", "create_view", "to_view")
_FILL_A_TABLE = (*_MAKE_A_TABLE, "insert_into", "to_sql", "append", "insert", "update")
_CHANGE_TABLES = ("INSERT", "UPDATE", "DELETE", "MERGE_INTO", "CREATE", "DROP", "ALTER", "COPY")
_TEMPORARY = re.compile(r"\s*create\s+(or\s+replace\s+)?temp")
_REPLACES_TABLE = re.compile(r"\s*(create|drop)\b(?!.*\bif\s+not\s+exists)")
_TOKEN = re.compile(r"""(?s)('[^']*'|"[^"]*")|--[^\n]*|/\*.*?\*/|(\?|\$\w+)""")
_TARGET = re.compile(r"""(?i)\b(?:to|database)\s+['"]([^'"]+)""")
_SOURCES = re.compile(r"(?i)\b(?:(?:from|join)\s+|(?:read_\w+|\w+_scan)\s*\(\s*)('[^']+'|\[[^]]+)")
_ATTACH = re.compile(r"""(?i)\s*attach\b[^']*'([^']+)'(?:\s+as\s+"?(\w+))?""")
_NAME = r'("[^"]+"|\w+)'
_WRITTEN = re.compile(
    rf"\b(?:use|into|update|table|view|delete\s+from|truncate|copy)\s+(?:table\s+|if\s+(?:not\s+)?exists\s+)?{_NAME}"
)
_DUCKDB_CLASSES = ("DuckDBPyConnection", "DuckDBPyRelation")
_WRITE: Verb = "write to the database"
_DATABASES = "select lower(database_name), path, database_name = current_database() from duckdb_databases()"
_TABLES = "select lower(table_name), table_catalog = 'temp' from information_schema.tables"
_import_aliases: dict[str, str] = {}  # The readers and writers that blocks have imported under another name.

callers.look_through(__name__)


class Rewriter(ast.NodeTransformer):
    """Turns a call `f(...)` that may use a file into `checked("f", f, ...)()`, and wraps a writer that is passed on."""

    def visit_Call(self, call: ast.Call) -> ast.AST:
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        if not _may_use_a_file(name) and not isinstance(call.func, ast.Attribute):
            name = _import_aliases.get(name, "")
        is_of_a_list = name == "append" and len(call.args) == 1 and not call.keywords  # Loops stay fast.
        if is_of_a_list or not _may_use_a_file(name):
            return self.generic_visit(call)
        inner = _call_of(checked, name, self.generic_visit(call.func))
        inner.args += map(self.visit, call.args)
        inner.keywords += map(self.visit, call.keywords)
        call.func, call.args, call.keywords = inner, [], []
        return call

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        is_writer = isinstance(node.ctx, ast.Load) and _WRITERS.fullmatch(node.attr)
        return _call_of(wrapped, node.attr, node) if is_writer else node

    def visit_alias(self, node: ast.alias) -> ast.AST:
        if node.asname and _may_use_a_file(node.name):
            _import_aliases[node.asname] = node.name
        return node

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node  # A pattern cannot hold a call.


def _may_use_a_file(name: str) -> bool:
    is_listed = name in (*_RUN_SQL, *_FILL_A_TABLE, *_WRITER_CLASSES, "connect")
    return is_listed or bool(_WRITERS.fullmatch(name) or _READERS.fullmatch(name))


def _call_of(ours: Callable[..., Any], name: str, function: Any) -> ast.Call:
    return rewriting.call(ours, function, rewriting.parsed(repr(name), function), function)


def wrapped(name: str, function: Any) -> Any:
    if not _is_native(name, function):
        return function
    return lambda *arguments, **options: checked(name, function, *arguments, **options)()


def checked(name: str, function: Any, /, *arguments: Any, **options: Any) -> Callable[[], Any]:
    """The call, ready to be made, once it has any consent that it needs."""
    call = partial(function, *arguments, **options)
    if _is_native(name, function):
        for path in _written(name, function, arguments, options):
            _announce_write(path, call)
    return call


def _library(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0].lstrip("_")


def _is_native(name: str, function: Any) -> bool:
    library = _library(function)
    if name in (*_RUN_SQL, "connect"):
        return library == "duckdb"
    return library in _LIBRARIES or (library == "pandas" and name.endswith(_NATIVE_IN_PANDAS))


def _paths(value: Any) -> list[str]:
    if type(value).__name__ == "PartitionBy":
        value = value._pl_partition_by.base_path
    values = value if isinstance(value, list | tuple) else [value]
    return [os.fsdecode(each) for each in values if isinstance(each, str | os.PathLike)]


def _written(name: str, function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> list[str]:
    """The paths that a call writes to, once it has consent for what it reads and for its tables."""
    given = (*arguments[:2], *map(options.get, _FILE_KEYWORDS + _OTHER_KEYWORDS))
    texts = next(filter(None, map(_paths, given)), [""])
    owners = (getattr(function, "__self__", None), *arguments, options.get("con"), options.get("connection"))
    owner = next((each for each in owners if type(each).__name__ in _DUCKDB_CLASSES), None)
    if name in _RUN_SQL:
        parameters = arguments[1] if len(arguments) > 1 else options.get("params", options.get("parameters"))
        return _check_sql(owner, texts[0], parameters)
    if name in _FILL_A_TABLE:
        if owner is not None or _library(function) == "duckdb":
            table = getattr(owner, "alias", "") if name in ("insert", "update") else texts[0]
            _check_table(owner, f"{'create table' if name in _MAKE_A_TABLE else 'into'} {table.lower()}", {})
    elif name == "connect":
        note_if_new(texts[0])
    elif _READERS.fullmatch(name):
        _announce_reads(texts)
    elif name != "OSFile" or any(mode in ("w", "wb", "a", "ab") for mode in (*arguments, *options.values())):
        return texts[:1]
    return []


def _announce_write(file: str, call: object) -> None:
    """Raise the audit events for a write. The files that it adds to a folder are known once `call` is dropped."""
    if not file or _connect_if_remote(file):
        return
    before = set(paths_under(path := os.path.realpath(os.path.expanduser(file))))
    if not os.path.isdir(path):
        sys.audit("open", path, "w", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    elif len(before) > 1:
        sys.audit(ANNOUNCED, Attempt("change", path))
    else:
        note_if_new(path)
    made = (Attempt("create", each) for each in paths_under(path) if each not in before)
    weakref.finalize(call, lambda: sys.audit(ANNOUNCED, *made))


def _announce_reads(sources: list[str]) -> None:
    for path in (os.path.expanduser(each) for each in sources if each and not _connect_if_remote(each)):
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


def note_if_new(name: str) -> None:
    """Count a database or a folder as the run's own if there is nothing in it yet."""
    if name and not name.startswith(":") and (gate := scope.gate()):
        path = os.path.realpath(os.path.expanduser(name))
        if not (os.listdir(path) if os.path.isdir(path) else os.path.exists(path) and os.path.getsize(path)):
            gate.require(Attempt("create", path))


def _check_sql(owner: Any, sql: str, parameters: Any) -> list[str]:
    """Get consent for what DuckDB statements read and change, and give the paths that they copy to."""
    duckdb, statements, targets = sys.modules["duckdb"], [], []
    with suppress(duckdb.Error):  # The call itself will report what is wrong.
        statements = duckdb.extract_statements(sql)
    attached_files: dict[str, str] = {}  # The file of each name that the earlier statements bring in.
    current = ""
    for statement in statements:
        kind, text = statement.type.name, _with_parameters(statement.query, parameters)
        _announce_reads(re.findall("'([^']+)'", " ".join(_SOURCES.findall(text))))
        bare = re.sub("'[^']*'", "", text).lower()
        if kind in ("COPY", "EXPORT") and (found := _TARGET.findall(text)):
            targets.append(found[-1])
        elif attached := _ATTACH.match(text):
            attached_files[(attached[2] or Path(attached[1]).stem).lower()] = attached[1]
            note_if_new(attached[1])
        elif bare.split()[:1] == ["use"]:
            current = _first_name(bare)
        elif kind in _CHANGE_TABLES and text:  # PIVOT adds one with no text.
            if _TEMPORARY.match(bare):
                attached_files[_first_name(bare)] = ""
            _check_table(owner, bare, attached_files, current)
    return targets


def _with_parameters(sql: str, parameters: Any) -> str:
    """The SQL without comments, and with the paths among the parameters in their places."""
    values = parameters if isinstance(parameters, dict) else {}
    if isinstance(parameters, list | tuple):
        values = {str(at): value for at, value in enumerate(parameters, 1)}
    positions = iter(values)

    def spell(token: re.Match[str]) -> str:
        if not token[2]:
            return token[1] or " "
        paths = _paths(values.get(token[2][1:] or next(positions, "")))
        return f"'{paths[0]}'" if len(paths) == 1 else str(paths)

    return _TOKEN.sub(spell, sql)


def _first_name(sql: str) -> str:
    """The name of the table which a statement changes, or of its database if that comes first."""
    return found[1].strip('"') if (found := _WRITTEN.search(sql)) else ""


def _check_table(owner: Any, sql: str, attached_files: dict[str, str], current: str = "") -> None:
    """Ask for the file that holds the table. One in memory is free unless it is from before a rebuild."""
    if (gate := scope.gate()) is None:
        return
    name, databases = _first_name(sql), _rows(owner, _DATABASES)
    files = {each: path for each, path, _ in databases} | attached_files
    default = next((path for _, path, is_current in databases if is_current), None)
    path = files.get(name, files.get(current, default))
    is_file = path and os.path.isfile(path)
    if gate.allows(attempt := Attempt(_WRITE, os.path.realpath(str(path)) if is_file else IN_MEMORY)):
        return
    tables = dict(_rows(owner, _TABLES))
    words = [word.strip('"') for word in re.findall(_NAME, sql)]
    if is_made := name in words and (name not in tables or _REPLACES_TABLE.match(sql)):
        words.remove(name)
    if is_file and not tables.get(name):
        gate.require(attempt)
    elif tables.keys() & set(words) - gate.tables:
        gate.require(Attempt(_WRITE, IN_MEMORY))
    elif is_made:
        gate.tables.add(name)


def _rows(owner: Any, sql: str) -> list[Any]:
    """Run a query of our own. `owner` is a connection, a relation, or None for the default connection."""
    duckdb = sys.modules["duckdb"]
    with suppress(duckdb.Error):
        if isinstance(owner, duckdb.DuckDBPyRelation):
            return list(owner.query("_rlm_relation", sql).fetchall())
        return list((duckdb if owner is None else owner).execute(sql).fetchall())
    return []
