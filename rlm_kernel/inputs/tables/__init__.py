"""The one reader of a user's table: CSV, TSV, Excel, Parquet, JSON or JSON Lines."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...errors import ConfigError, require
from ...support.text import head
from .. import files
from . import delimited, workbook
from .grid import NoHeader, is_survey_heading
from .rows import NoValue, Row, Table, as_text

__all__ = ["NoHeader", "NoValue", "Row", "Table", "as_text", "is_survey_heading", "read"]

_BETWEEN_ROWS = re.compile(r"[\s,\[\]\ufeff\x1a]*")
_STARTS_AS_JSON = re.compile(r"\s*\[?\s*\{")


def read(path: Path, columns: Sequence[str], *, sheet: str | None = None, all_rows: bool = False) -> Table:
    """The table whose header names all of `columns`. If `all_rows` is set, headings below it count as rows."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return Table(_parquet(path), is_typed=True)
    if suffix in (".xlsx", ".xlsm"):
        return workbook.read(path, columns, sheet, all_rows=all_rows)
    text = files.read_text(path)
    if not text.strip():
        raise ConfigError(f"{path} is empty.")
    if suffix in (".jsonl", ".json", ".ndjson") or _STARTS_AS_JSON.match(text):
        return Table(_json(path, text), is_typed=True)
    return delimited.read(path, text, columns, all_rows=all_rows)


def _json(path: Path, text: str) -> Iterator[Row]:
    """Objects one after another: one a line, spread over lines, or in an array."""
    if text.lstrip().startswith("[") and not text.rstrip().rstrip("\x1a").endswith("]"):
        raise ConfigError(f"{path} is not JSON: its array has no end. Was it cut off?")
    decoder, line, counted, end = json.JSONDecoder(), 1, 0, 0
    while (gap := _BETWEEN_ROWS.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        where = f"{path}, line {line}"
        try:
            cells, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            raise ConfigError(f"{where} is not JSON ({error.msg.removesuffix(' at')} at {place}).") from None
        if not isinstance(cells, dict):
            raise ConfigError(f"{where}: a row must be a JSON object, not {head(text[start:end], 60)}.")
        yield Row(where, cells)


def _parquet(path: Path) -> Iterator[Row]:
    parquet = require("pyarrow.parquet", "tables")
    try:
        file = parquet.ParquetFile(files.locate(path))
        # pandas stores an index of evenly spaced numbers as a note, and not as a column.
        indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        ranges = [each for each in indexes if isinstance(each, dict) and each["name"]]
        batches = file.iter_batches(batch_size=64)
        for at, cells in enumerate(cells for batch in batches for cells in batch.to_pylist()):
            index = {str(each["name"]): each["start"] + at * each["step"] for each in ranges}
            if "__index_level_0__" in cells:  # An index with no name, which is called so in CSV too.
                index["Unnamed: 0"] = cells.pop("__index_level_0__")
            yield Row(f"{path}, row {at + 1}", index | cells)
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read {path} as Parquet: {error}") from None
