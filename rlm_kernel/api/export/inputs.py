"""Reads the files of an exported module's command into the form of context that its run had."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...core.data import context as contexts
from ...core.data import values
from ...core.data.documents import remarks
from ...core.data.folder import Folder
from ...core.errors import ConfigError, require

# By the name that a module gives them: what `answer` takes, and from what it is read.
FORMS = {
    "files": ("text, or a folder", "a file or a folder"),
    "table": ("a DataFrame", "a CSV, TSV, Parquet, Excel or JSON Lines file"),
    "column": ("a Series", "a CSV, TSV, Parquet, Excel or JSON Lines file"),
    "lines": ("a list of texts", "a text file with one on each line, or JSON"),
    "rows": ("a list of dicts of text", "a CSV, TSV, JSON or JSON Lines file"),
    "json": ("JSON data", "a JSON or JSON Lines file"),
}
_DELIMITED = (".csv", ".tsv")
_COLUMN_KINDS = {"string": "text", "datetime64": "date", "integer": "integer", "floating": "number"}
# What pandas reads as a missing value, unless it is told otherwise.
_MISSING = ["", "N/A", "n/a", "NA", "<NA>", "#N/A", "#N/A N/A", "#NA", "NULL", "null", "None", "NaN", "-NaN"]
_MISSING += ["nan", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"]


def form_of(context: Any, *, from_files: bool) -> dict[str, Any] | None:
    """The arguments with which `read` gives a context like this one, or None if no file holds such a thing."""
    if from_files or isinstance(context, str | Folder):
        return {}
    if values.is_pandas(context):
        frame = context.to_frame() if context.ndim == 1 else context
        index = [name for name in frame.index.names if name is not None]
        frame = frame.reset_index(allow_duplicates=True) if index else frame
        if not all(isinstance(name, str) for name in frame.columns):
            return None
        columns = {name: _kind(column) for name, column in frame.items()}
        form = "column" if context.ndim == 1 else "table"
        return {"reads": form, "columns": columns} | ({"index": index} if index else {})
    if isinstance(context, list) and all(isinstance(item, str) for item in context):
        return {"reads": "lines"}
    if isinstance(context, list) and all(map(_is_a_row, context)):
        return {"reads": "rows"}
    return {"reads": "json"} if values.store(context, 10**10).get("kind") == "json" else None


def _kind(column: Any) -> str:
    """Text that holds a word such as N/A was read verbatim, so the next file's must be."""
    kind = _COLUMN_KINDS.get(require("pandas", "tables").api.types.infer_dtype(column), "other")
    return "verbatim" if kind == "text" and column.isin(_MISSING).any() else kind


def _is_a_row(item: Any) -> bool:
    return isinstance(item, dict) and all(isinstance(cell, str) for cell in item.values())


def read(given: Any, form: str, columns: Mapping[str, str], index: list[str]) -> Any:
    """`given` is what the command was given: a `Path`, or several by name."""
    if form == "files":
        return contexts.load(given)[0]
    takes, source = FORMS[form]
    name = "the input" if isinstance(given, contexts.Piped | dict) else given
    try:
        if not isinstance(given, Path) or given.is_dir():
            raise ValueError("it is not one file")
        return _table(given, columns, index, form) if form in ("table", "column") else _data(given, form)
    except (ValueError, csv.Error) as error:
        raise ConfigError(f"answer() takes {takes}, from {source}. Cannot read {name} so: {error}.") from None


def _text(path: Path) -> str:
    if not isinstance(text := contexts.load(path)[0], str):
        raise ValueError("it is not text")
    return text


def _lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.strip()]


def _delimiter(text: str) -> str:
    return max(",;\t", key=text.partition("\n")[0].count)


def _data(path: Path, form: str) -> Any:
    text, suffix = _text(path), path.suffix.lower()
    if suffix in (".jsonl", ".ndjson"):
        return list(map(json.loads, _lines(text)))
    if form == "lines" and suffix not in (".json", ".xlsx", *_DELIMITED):
        return _lines(text)
    if form == "rows" and suffix in _DELIMITED:
        rows = list(csv.DictReader(io.StringIO(text), delimiter=_delimiter(text), skipinitialspace=True))
        if uneven := [at for at, row in enumerate(rows, 1) if None in row or None in row.values()]:
            raise ValueError(f"row {uneven[0]} has not as many cells as the header")
        return [row for row in rows if any(row.values())]
    if suffix in (".xlsx", *_DELIMITED):
        raise ValueError("it is a table")
    return json.loads(text)


def _numbers(column: Any, *, whole: bool) -> Any:
    """They keep the run's type whatever cells are missing, so that code words each record as it did."""
    if not whole or (column.dropna() % 1).any():
        return column.astype(float)
    return column.astype("Int64" if column.hasnans else "int64")


def _table(path: Path, columns: Mapping[str, str], index: list[str], form: str) -> Any:
    pandas, suffix = require("pandas", "tables"), path.suffix.lower()
    as_typed = {
        "dtype": {
            name: str for name, kind in columns.items() if kind in ("text", "verbatim")
        },  # 007 stays 007.
        "keep_default_na": False,
        "na_values": {name: _MISSING for name, kind in columns.items() if kind != "verbatim"},
    }
    if suffix == ".parquet":
        frame = pandas.read_parquet(path)
        frame = frame.reset_index() if any(frame.index.names) else frame
    elif suffix == ".xlsx":
        frame = pandas.read_excel(path, **as_typed)
    elif suffix in (".jsonl", ".ndjson"):
        frame = pandas.DataFrame(_data(path, "json"))
    else:
        text = _text(path)
        frame = pandas.read_csv(io.StringIO(text), sep=_delimiter(text), skipinitialspace=True, **as_typed)
    frame = frame[(frame.notna() & (frame != "")).any(axis=1)].reset_index(drop=True)
    if missing := [name for name in columns if name not in frame]:
        raise ValueError(
            f"it has no column {', '.join(map(repr, missing))}, only {list(frame.columns)}. "
            "One that answer() does not use can be taken out of `columns`, at the end of the module"
        )
    if len(frame) and str(frame.iloc[-1, 0]).strip(" :").lower() in ("total", "sum", "grand total"):
        remarks.tell(path.name, {"a total": "its last row looks like a total, and is read as a record."})
    for name, kind in columns.items():
        try:
            if kind == "date":
                frame[name] = pandas.to_datetime(frame[name], format="ISO8601")
            elif kind in ("number", "integer"):
                frame[name] = _numbers(pandas.to_numeric(frame[name]), whole=kind == "integer")
        except ValueError as error:
            wanted = "dates such as 2025-12-31" if kind == "date" else "numbers"
            found = str(error).partition(". You might")[0].partition("\n")[0]
            raise ValueError(f"the column {name!r} must hold {wanted} ({found})") from None
    frame = frame[list(columns)].set_index(index) if index else frame[list(columns)]
    return frame.iloc[:, 0] if form == "column" else frame
