"""Stores a DataFrame as Arrow in base64, so that it comes back with the labels and categories that it had.

pyarrow turns column labels into text, from which only strings and integers come back, and it cannot read the
categories that `pandas.cut` makes. A table with those is taken apart into its cells, its index and its columns.
"""

from __future__ import annotations

import base64
import json
import sys
from typing import Any

from ..errors import require
from ..support import masking

Stored = dict[str, Any]


def write(frame: Any, limit: int) -> Stored | None:
    """The stored frame, or None if it is over `limit` bytes or has no Arrow form, as with mixed columns."""
    if frame.size > limit // 2 or frame.memory_usage(deep=True).sum() > 8 * limit:
        return None
    try:
        if _survives_whole(frame):
            stored: Stored = {"arrow": _encode(frame)}
        else:
            stored = _cells(frame) | {"index": _labels(frame.index), "columns": _labels(frame.columns)}
        return stored if size(stored) <= limit else None
    except (ImportError, ValueError, TypeError, NotImplementedError, OverflowError):
        return None


def size(stored: Stored) -> int:
    """The size of a stored frame in bytes, before base64."""
    return len(stored["arrow"]) * 3 // 4 + len(json.dumps(stored | {"arrow": ""}, allow_nan=False))


def read(stored: Stored) -> Any:
    if "columns" not in stored:
        return _decode(stored["arrow"])
    frame = _read_cells(stored)
    frame.index, frame.columns = _read_labels(stored["index"]), _read_labels(stored["columns"])
    return frame


def _survives_whole(frame: Any) -> bool:
    levels = [frame.index.get_level_values(at) for at in range(frame.index.nlevels)]
    return (
        frame.columns.inferred_type in ("string", "integer", "empty")
        and not any(map(_has_odd_categories, [*frame.dtypes, *(level.dtype for level in levels)]))
        and not any(map(_is_mixed, levels))
    )


def _has_odd_categories(dtype: Any) -> bool:
    return dtype.name == "category" and dtype.categories.inferred_type in ("interval", "period")


def _is_mixed(labels: Any) -> bool:
    """Whether labels mix text with numbers, as the "All" of a table's margins does."""
    return labels.dtype == object and set(map(type, labels)) in ({str, int}, {str, float}, {str, bool})


def _cells(frame: Any) -> Stored:
    """A frame's cells without its labels. Odd categories are stored apart, by the position of their column."""
    bare = frame.reset_index(drop=True).set_axis([*map(str, range(frame.shape[1]))], axis="columns")
    categories = {}
    for name, dtype in bare.dtypes.items():
        if _has_odd_categories(dtype):
            categories[name] = {"labels": _labels(dtype.categories), "ordered": bool(dtype.ordered)}
            bare[name] = bare[name].cat.codes
    return {"arrow": _encode(bare), "categories": categories}


def _read_cells(stored: Stored) -> Any:
    frame = _decode(stored["arrow"])
    for name, kept in stored["categories"].items():
        labels = _read_labels(kept["labels"])
        frame[name] = sys.modules["pandas"].Categorical.from_codes(frame[name], labels, kept["ordered"])
    return frame


def _labels(index: Any) -> list[Stored]:
    """Each level of an index."""
    stored = []
    for level in map(index.get_level_values, range(index.nlevels)):
        labels = {"items": list(level)} if _is_mixed(level) else _cells(level.to_frame(index=False))
        stored.append({"name": level.name} | labels)
    return stored


def _read_labels(stored: list[Stored]) -> Any:
    pandas = sys.modules["pandas"]
    levels = []
    for each in stored:
        name = tuple(each["name"]) if isinstance(each["name"], list) else each["name"]
        levels.append(pandas.Index(each["items"] if "items" in each else _read_cells(each)["0"]))
        levels[-1].name = name
    return levels[0] if len(levels) == 1 else pandas.MultiIndex.from_arrays(levels)


def _encode(frame: Any) -> str:
    import pyarrow

    contents = pyarrow.Table.from_pandas(frame)
    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, contents.schema) as writer:
        writer.write_table(contents)
    data = sink.getvalue().to_pybytes()
    # In the bytes one cell runs on into the next, so the secrets of URLs are looked for in the cells.
    cells = frame.to_csv() if masking.may_be_in(data.decode(errors="replace")) else ""
    for key in (*masking.found_in(cells), *masking.known()):
        data = data.replace(key.encode(), b"*" * len(key.encode()))  # Offsets must stay as they are.
    return base64.b64encode(data).decode()


def _decode(text: str) -> Any:
    pyarrow = require("pyarrow", "tables")
    require("pandas", "tables")
    contents = pyarrow.ipc.open_stream(base64.b64decode(text)).read_all()
    contents.validate(full=True)
    return contents.to_pandas()
