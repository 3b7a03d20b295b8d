"""Reads the files of an exported module's command into the form of context that its run had."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.data import context as contexts
from ...core.data import files, tables, values
from ...core.data.folder import Folder
from ...core.errors import ConfigError, require
from .columns import Column, kind_of, line_ends

_A_TABLE = "a CSV, TSV, Parquet, Excel or JSON Lines file"
# By the name that a module gives them: what `answer` takes, and from what it is read.
FORMS = {
    "files": ("text, or a folder", "a file or a folder"),
    "table": ("a DataFrame", _A_TABLE),
    "column": ("a Series", _A_TABLE),
    "lines": ("a list of texts", "a text file with one on each line, or JSON"),
    "rows": ("a list of dicts of text", _A_TABLE),
    "json": ("JSON data", "a JSON or JSON Lines file"),
}
_TOTAL = re.compile(r"\s*((grand |sub-?)?totals?|sum|summe|gesamt|totaal|totale)[\s:]*", re.IGNORECASE)


def form_of(context: Any, *, from_files: bool) -> dict[str, Any] | None:
    """The fields of the `Form` that gives a context like this one, or None if no file holds such a thing."""
    if from_files or isinstance(context, str | Folder):
        return {}
    if values.is_pandas(context):
        frame = context.to_frame() if context.ndim == 1 else context
        index = [name for name in frame.index.names if name is not None]
        frame = frame.reset_index(index, allow_duplicates=True) if index else frame
        if not all(isinstance(name, str) for name in frame.columns) or frame.columns.has_duplicates:
            return None
        columns = {name: kind_of(column) for name, column in frame.items()}
        form = {"reads": "column" if context.ndim == 1 else "table", "columns": columns}
        rows = frame.astype(object).where(frame.notna(), "").itertuples(index=False)
        return form | ({"index": index} if index else {}) | _all_rows(rows)
    if isinstance(context, list) and all(isinstance(item, str) for item in context):
        return {"reads": "lines"}
    if isinstance(context, list) and all(map(_is_a_row, context)):
        if any(row.keys() != context[0].keys() for row in context):
            return {"reads": "rows"}
        columns = {name: "verbatim" + line_ends([row[name] for row in context]) for name in context[0]}
        return {"reads": "rows", "columns": columns} | _all_rows(list(row.values()) for row in context)
    return {"reads": "json"} if values.store(context, 10**10).get("kind") == "json" else None


def _is_a_row(item: Any) -> bool:
    return isinstance(item, dict) and all(isinstance(each, str) for each in [*item, *item.values()])


def _all_rows(rows: Iterable[Sequence[Any]]) -> dict[str, Any]:
    """If the run had headings or totals among its rows, its code expects them."""
    return (
        {"all_rows": True} if any(tables.is_survey_heading(row) or _is_a_total(row) for row in rows) else {}
    )


def _is_a_total(cells: Iterable[Any]) -> bool:
    """Whether a row has a word such as Total, and then nothing but numbers."""
    texts = (str(cell) for cell in cells if not isinstance(cell, tables.NoValue) and str(cell).strip())
    return bool(_TOTAL.fullmatch(next(texts, ""))) and not any(re.search(r"[^\W\d]", text) for text in texts)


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
        """`given` is what the command was given: a `Path`, or several by name."""
        if self.reads == "files":
            return contexts.load(given)[0]
        if not isinstance(given, Path) or given.is_dir():
            raise self._refusal("Give it one file.")
        if self.reads in ("lines", "json"):
            return self._data(given)
        try:
            return self._table(given)
        except tables.NoHeader as error:
            raise ConfigError(
                f"{error} A column that answer() does not use can be taken out of `columns`, at the end of the module."
            ) from None

    def _refusal(self, why: str) -> ConfigError:
        takes, source = FORMS[self.reads]
        return ConfigError(f"answer() takes {takes}, from {source}. {why}")

    def _data(self, path: Path) -> Any:
        suffix = path.suffix.lower()
        if suffix in (".csv", ".tsv", ".xlsx", ".parquet"):
            raise self._refusal(f"{path} is a table.")
        text = document if isinstance(document := files.read(path), str) else files.read_text(path)
        lines = [line for line in text.split("\n") if line.strip()]
        try:
            if suffix in (".jsonl", ".ndjson"):
                return list(map(json.loads, lines))
            return lines if self.reads == "lines" and suffix != ".json" else json.loads(text)
        except json.JSONDecodeError as error:
            raise self._refusal(
                f"{path} is not JSON: {error.msg}, in {error.doc[error.pos :][:60]!r}."
            ) from None

    def _table(self, path: Path) -> Any:
        table = tables.read(path, list(self.columns), sheet=self.sheet, all_rows=self.all_rows)
        rows = list(table.rows)
        for name in self.columns:
            if rows and all(row.key(name) is None for row in rows):
                raise tables.NoHeader(f"{path} has no column {name!r}, only {list(rows[0].cells)}.")
        for row in rows:
            if (
                not (self.all_rows or table.is_typed)
                and len(row.cells) > 1
                and _is_a_total(row.cells.values())
            ):
                raise row.error(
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
        frame = frame.set_index(list(self.index)) if self.index else frame
        return frame.iloc[:, 0] if self.reads == "column" else frame
