"""Recognises the values of NumPy, pandas and their like, without importing them."""

from __future__ import annotations

import math
import sys
from typing import Any


def is_pandas(value: object, *names: str) -> bool:
    """Whether `value` is a DataFrame or a Series, without importing pandas."""
    return any(isinstance(value, loaded("pandas", name)) for name in names or ("DataFrame", "Series"))


def loaded(module: str, name: str) -> Any:
    """A class for `isinstance`, or none if its module is not imported, since then nothing is one."""
    return getattr(sys.modules.get(module), name, ())


def is_blank(value: Any) -> bool:
    """Whether it is what an empty cell of a spreadsheet becomes."""
    if isinstance(value := native(value), str):
        return not value.strip()
    return (
        value is None or type(value).__name__ == "NAType" or (isinstance(value, float) and math.isnan(value))
    )


def native(value: Any) -> Any:
    """A NumPy scalar as the Python value that it stands for."""
    if not isinstance(value, loaded("numpy", "generic")):
        return value
    if value.dtype.kind == "f" and value.dtype.itemsize < 8:
        return float(str(value))  # With the digits that it was written with.
    if value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    plain = value.item()
    if value.dtype.kind not in "mM" or not isinstance(plain, int):
        return plain
    # Python has no type for so fine a time, and its count of units would pass for a number.
    coarse = value.astype(f"{value.dtype.kind}8[us]")
    return coarse.item() if coarse == value and not isinstance(coarse.item(), int) else str(value)
