"""Describes the tables and arrays of pandas, polars, pyarrow, Dask, DuckDB and NumPy, and computes no lazy one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from ... import values
from ...support.text import head, plural

_COLUMNS, _ROWS = 40, 3
_CELLS = 2_000_000  # In a larger pandas table, missing values are counted in a sample of about this size.


def describe(value: Any, room: int) -> str | None:
    """Describe a table or array, or return None if the value is of no library that is known here."""
    for module, library, names, lines in _KINDS:
        if any(isinstance(value, values.loaded(module, name)) for name in names.split()):
            start = f"a {library} {type(value).__name__}"
            try:
                size, *rest = lines(value, room)
            except Exception as error:  # A lazy frame may name a file that is gone, or a closed connection.
                return f"{start}.\nReading its columns raises {type(error).__name__}: {head(str(error), 200)}"
            return "\n".join([f"{start}{size}.", *rest])
    return None


def _columns(pairs: Iterable[tuple[Any, Any]], room: int) -> str:
    listed = ", ".join(f"{head(str(name), 100)!r}: {kind}" for name, kind in islice(pairs, _COLUMNS))
    return f"Columns: {head(listed, room)}"


def _missing(counts: Iterable[tuple[Any, int | str]], columns: int, room: int) -> str:
    listed = ", ".join(f"{head(str(name), 100)!r}: {count}" for name, count in counts if count)
    where = f" in the first {_COLUMNS} columns" if columns > _COLUMNS else ""
    return f"Missing values{where}: {head(listed, room // 2) or 'none'}"


def _pandas(value: Any, room: int) -> list[str]:
    shown = values.table(value, rows=_ROWS, columns=_COLUMNS)
    names = shown["columns"][1:]
    columns = [value] if value.ndim == 1 else [value.iloc[:, at] for at in range(len(names))]
    index = value.index
    titles = ""
    if any(name is not None for name in index.names):
        titles = f" named {values.preview(list(index.names), 200)}"
    kind = type(index).__name__ + (f" of {head(str(index.dtype), 60)}" if index.nlevels == 1 else "")
    return [
        f" of shape {value.shape}",
        _columns(zip(names, (column.dtype for column in columns), strict=True), room),
        f"First rows: {values.preview(list(map(list, zip(*map(_first_cells, columns), strict=True))), room)}",
        f"Index: {kind}{titles}, first labels: {values.preview(index[:_ROWS].tolist(), room // 2)}",
        _missing(zip(names, _count_missing(columns), strict=True), shown["shape"][1], room),
        *_duplicates(value),
    ]


def _first_cells(column: Any) -> list[Any]:
    """Numbers as numbers, so that they can be told from texts of digits."""
    cells = column.iloc[:_ROWS].tolist()
    return [cell if isinstance(cell, int | float) else head(str(cell), 200) for cell in cells]


def _duplicates(value: Any) -> Iterator[str]:
    if 0 < value.size <= _CELLS:
        with suppress(Exception):  # A cell may be of any class, and so have no hash.
            yield f"Rows that repeat an earlier one: {int(value.duplicated().sum())}"


def _count_missing(columns: list[Any]) -> Iterator[int | str]:
    for column in columns:
        step = len(column) * len(columns) // _CELLS + 1
        sample = column.iloc[::step]
        count = int(sample.isna().to_numpy().sum())
        yield count if step == 1 else f"{count} of {len(sample)} sampled"


def _polars(value: Any, room: int) -> list[str]:
    frame = value.to_frame() if len(value.shape) == 1 else value
    columns = frame.get_columns()[:_COLUMNS]
    rows = zip(*(column.head(_ROWS).to_list() for column in columns), strict=True)
    return [
        f" of shape {value.shape}",
        _columns(frame.schema.items(), room),
        f"First rows: {values.preview(list(rows), room)}",
        _missing(((column.name, column.null_count()) for column in columns), frame.width, room),
    ]


def _polars_lazy(value: Any, room: int) -> list[str]:
    schema = value.collect_schema()
    return [f" of {plural(len(schema), 'column')}, not yet collected", _columns(schema.items(), room)]


def _arrow(value: Any, room: int) -> list[str]:
    columns = [value.column(at) for at in range(min(value.num_columns, _COLUMNS))]
    rows = zip(*(column.slice(0, _ROWS).to_pylist() for column in columns), strict=True)
    nulls = zip(value.schema.names, (column.null_count for column in columns), strict=False)
    return [
        f" of shape {(value.num_rows, value.num_columns)}",
        _columns(((field.name, field.type) for field in value.schema), room),
        f"First rows: {values.preview(list(rows), room)}",
        _missing(nulls, value.num_columns, room),
    ]


def _arrow_array(value: Any, room: int) -> list[str]:
    import pyarrow

    return _arrow(pyarrow.table({"value": value}), room)


def _arrow_lazy(value: Any, room: int) -> list[str]:
    columns = _columns(((field.name, field.type) for field in value.schema), room)
    return [f" of {plural(len(value.schema), 'column')}, not yet read", columns]


def _dask(value: Any, room: int) -> list[str]:
    columns = [(value.name, value.dtype)] if value.ndim == 1 else value.dtypes.items()
    return [f" in {plural(value.npartitions, 'partition')}, not yet computed", _columns(columns, room)]


def _duckdb(value: Any, room: int) -> list[str]:
    columns = _columns(zip(value.columns, value.types, strict=True), room)
    return [f" of {plural(len(value.columns), 'column')}, not yet fetched", columns]


def _numpy(value: Any, room: int) -> list[str]:
    first = values.preview([*map(values.native, value.flat[:10])], room // 2)
    return [f" of shape {value.shape}", f"Type: {head(str(value.dtype), room)}", f"First items: {first}"]


_KINDS: list[tuple[str, str, str, Callable[[Any, int], list[str]]]] = [
    ("pandas", "pandas", "DataFrame Series", _pandas),
    ("polars", "polars", "DataFrame Series", _polars),
    ("polars", "polars", "LazyFrame", _polars_lazy),
    ("pyarrow", "pyarrow", "Table RecordBatch", _arrow),
    ("pyarrow", "pyarrow", "Array ChunkedArray", _arrow_array),
    ("pyarrow", "pyarrow", "RecordBatchReader", _arrow_lazy),
    ("pyarrow.dataset", "pyarrow", "Dataset", _arrow_lazy),
    ("dask.dataframe", "Dask", "DataFrame Series", _dask),
    ("duckdb", "DuckDB", "DuckDBPyRelation", _duckdb),
    ("numpy", "NumPy", "ndarray", _numpy),
]
