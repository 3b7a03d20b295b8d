"""Any object as a preview, as JSON data, or as a trace stores it."""

from .floats import as_written
from .json_data import as_text, distinct_names, jsonable, summarised
from .kinds import is_blank, is_pandas, loaded, native
from .previews import described, evenly_spaced, preview, size, table, type_name
from .stored import VALUE_LIMIT, restore, store, whole

__all__ = [
    "VALUE_LIMIT",
    "as_text",
    "as_written",
    "described",
    "distinct_names",
    "evenly_spaced",
    "is_blank",
    "is_pandas",
    "jsonable",
    "loaded",
    "native",
    "preview",
    "restore",
    "size",
    "store",
    "summarised",
    "table",
    "type_name",
    "whole",
]
