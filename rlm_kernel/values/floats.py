"""Gives narrow floats the digits that they were written with: a float32 19.99 is not 19.989999771118164."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..errors import require
from .kinds import is_pandas, loaded

_NUMPY_NAMES = {"float32": "float32", "float": "float32", "float16": "float16", "halffloat": "float16"}


def as_written(items: Any, source: Any) -> Any:
    """`items`, with each narrow float in its shortest digits.

    They are the Python values or rows of `source`, a column or frame of pandas, polars or Arrow.
    """
    if is_pandas(source, "DataFrame"):
        dtype: Any = dict(source.dtypes)
    else:
        names = (name for name in ("dtype", "schema", "type") if hasattr(type(source), name))
        dtype = getattr(source, next(names, "dtype"), None)
    narrow = _narrow(dtype)
    return _shortened(items, narrow) if narrow else items


def _narrow(dtype: Any) -> Any:
    """NumPy's class for the narrow floats in this type, a dict of those by field, or nothing if it has none."""
    if isinstance(dtype, (loaded("pyarrow", "Schema"), loaded("pyarrow", "StructType"))):
        dtype = {field.name: field.type for field in dtype}
    elif hasattr(dtype, "to_schema"):
        dtype = dtype.to_schema()
    elif isinstance(dtype, loaded("pandas", "CategoricalDtype")):
        dtype = dtype.categories.dtype
    if isinstance(dtype, Mapping):
        return {name: narrow for name, each in dtype.items() if (narrow := _narrow(each))}
    for wrapped in ("pyarrow_dtype", "subtype", "value_type", "inner"):
        if hasattr(dtype, wrapped):
            return _narrow(getattr(dtype, wrapped))
    name = _NUMPY_NAMES.get(str(dtype).lower())
    return name and getattr(require("numpy", "tables"), name)


def _shortened(item: Any, narrow: Any) -> Any:
    if isinstance(item, list):
        return [_shortened(each, narrow) for each in item]
    if isinstance(narrow, dict) and isinstance(item, dict):
        return item | {name: _shortened(item[name], each) for name, each in narrow.items()}
    return float(str(narrow(item))) if isinstance(item, float) else item
