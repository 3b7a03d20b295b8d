"""Reads the files of an exported module's command into the form of context that its run had."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ... import values
from ...errors import ConfigError, require
from ...inputs import context as contexts
from ...inputs import files, tables
from ...inputs.folder import Folder
from .columns import Column, kind_of, line_ends
from .totals import find_total

_A_TABLE = "a CSV, TSV, Parquet, Excel or JSON Lines file"
# By the name that a module gives them: what `answer` takes, and from what it is read.
FORMS = {
    "files": ("text, or a folder", "a file or a folder"),
    "table": ("a DataFrame", _A_TABLE),
    "column": ("a Series", _A_TABLE),
    "lines": ("a list of texts", "a text file with one on each line, or JSON"),
    "rows": ("a list of dicts of text", _A_TABLE),
    "list": ("a list", "a JSON or JSON Lines file"),
    "dict": ("a dict", "a JSON file"),
    "json": ("JSON data", "a JSON or JSON Lines file"),
}
_UNNAMED = "Unnamed: 0"  # The first column, if its heading is empty.


def form_of(context: Any, *, from_files: bool) -> dict[str, Any] | None:
    """The fields of the `Form` that gives a context like this one, or None if no file holds such a thing."""
    if from_files or isinstance(context, str | Folder):
        return {}
    if values.is_pandas(context):
        frame = context.to_frame() if context.ndim == 1 else context
        if frame.index.names == [None] and frame.index.dtype.kind != "i":  # These are no row numbers.
            frame = frame.rename_axis(_UNNAMED)
        index = [name for name in frame.index.names if name is not None]
        frame = frame.reset_index(index, allow_duplicates=True) if index else frame
        if not all(isinstance(name, str) for name in frame.columns) or frame.columns.has_duplicates:
            return None
        columns = {name: kind_of(column) for name, column in frame.items()}
        form = {"reads": "column" if context.ndim == 1 else "table", "columns": columns}
        rows = frame.astype(object).where(frame.notna(), "").values.tolist()
        return form | ({"index": index} if index else {}) | _all_rows(rows)
    if isinstance(context, list) and all(map(_is_a_line, context)):
        return {"reads": "lines"}
    if isinstance(context, list) and all(
        _is_a_row(row) and row.keys() == context[0].keys() for row in context
    ):
        columns = {name: "verbatim" + line_ends([row[name] for row in context]) for name in context[0]}
        return {"reads": "rows", "columns": columns} | _all_rows([list(row.values()) for row in context])
    if values.store(context, 10**10).get("kind") != "json":
        return None
    if isinstance(context, list | dict):
        return {"reads": "list" if isinstance(context, list) else "dict", "depth": _depth(context)}
    return {"reads": "json"}


def _depth(data: Any) -> int:
    if not isinstance(data, list | dict):
        return 0
    return 1 + max(map(_depth, data.values() if isinstance(data, dict) else data), default=0)


def _is_a_line(item: Any) -> bool:
    return isinstance(item, str) and bool(item.strip()) and "\n" not in item.strip()


def _is_a_row(item: Any) -> bool:
    return isinstance(item, dict) and all(isinstance(each, str) for each in [*item, *item.values()])


def _all_rows(rows: list[list[Any]]) -> dict[str, Any]:
    """If the run had headings or totals among its rows, its code expects them."""
    had_them = any(map(tables.is_survey_heading, rows)) or find_total(rows) is not None
    return {"all_rows": True} if had_them else {}


@dataclass(frozen=True)
class Form:
    """How a file becomes a context. These are arguments of `command_line`."""

    reads: str = "files"
    columns: Mapping[str, str] = field(default_factory=dict)
    index: Sequence[str] = ()
    sheet: str | None = None
    all_rows: bool = False
    depth: int | None = None

    def read(self, given: Any) -> Any:
        """The context from what the command was `given`: a `Path`, or several by name."""
        if self.reads == "files":
            return contexts.load(given)[0]
        if not isinstance(given, Path) or given.is_dir():
            raise self._refusal("Give it one file.")
        if self.reads in ("lines", "list", "dict", "json"):
            return self._checked(given, self._data(given))
        try:
            return self._table(given)
        except tables.NoHeader as error:
            raise ConfigError(
                f"{error} A column that answer() does not use can be taken out of `columns`, at the end of the module."
            ) from None

    def _refusal(self, why: str) -> ConfigError:
        takes, source = FORMS[self.reads]
        return ConfigError(f"answer() takes {takes}, from {source}. {why}")

    def _checked(self, path: Path, data: Any) -> Any:
        """`data`, if it has the shape of the run's context. The run may have had only a part of its file."""
        depth = 1 if self.reads == "lines" else self.depth
        if not isinstance(data, {"lines": list, "list": list, "dict": dict}.get(self.reads, object)):
            has = f"a {type(data).__name__}"
        elif depth and _depth(data) > depth:
            has = f"lists or dicts {_depth(data)} deep, and the run's were {depth} deep"
        else:
            return data
        raise self._refusal(
            f"{path} has {has}. Save only the part that the run had. If answer() can take the whole file, "
            'put reads="json" and no depth at the end of the module.'
        )

    def _data(self, path: Path) -> Any:
        suffix = path.suffix.lower()
        if suffix in (".csv", ".tsv", ".xlsx", ".parquet"):
            raise self._refusal(f"{path} is a table.")
        document = files.read(path)
        text = document if isinstance(document, str) else files.read_text(path)
        lines = [line for line in text.split("\n") if line.strip()]
        try:
            if suffix in (".jsonl", ".ndjson"):
                return list(map(json.loads, lines))
            return lines if self.reads == "lines" and suffix != ".json" else json.loads(text)
        except json.JSONDecodeError as error:
            raise self._refusal(
                f"{path} is not JSON: {error.msg}, in {error.doc[error.pos :][:60]!r}. "
                'Save the data as JSON. For a file with one text on each line, the module needs reads="lines".'
            ) from None

    def _table(self, path: Path) -> Any:
        table = tables.read(path, list(self.columns), sheet=self.sheet, all_rows=self.all_rows)
        rows = list(table.rows)
        for name in self.columns:
            if rows and all(row.key(name) is None for row in rows):
                raise tables.NoHeader(f"{path} has no column {name!r}, only {list(rows[0].cells)}.")
        if not (self.all_rows or table.is_typed):
            total = find_total([list(row.cells.values()) for row in rows])
            if total is not None:
                raise rows[total].error(
                    "it looks like a total of other rows. Delete it, or if it is a record, "
                    "put all_rows=True at the end of the module"
                )
        if self.reads == "rows" and not self.columns:
            return [{name: row.get(name) for name in row.cells} for row in rows]
        columns = {name: Column(name, kind, table, rows) for name, kind in self.columns.items()}
        if self.reads == "rows":
            texts = zip(*(column.texts() for column in columns.values()), strict=True)
            return [dict(zip(columns, cells, strict=True)) for cells in texts]
        frame = require("pandas", "tables").DataFrame({name: each.series() for name, each in columns.items()})
        if self.index:
            frame = frame.set_index(list(self.index))
        elif rows and _UNNAMED in rows[0].cells and _UNNAMED not in columns:  # pandas saves an index so.
            labels = Column(_UNNAMED, "other", table, rows).series()
            frame = frame if labels.hasnans else frame.set_axis(labels)
        frame = frame.rename_axis(None) if frame.index.name == _UNNAMED else frame
        return frame.iloc[:, 0] if self.reads == "column" else frame
