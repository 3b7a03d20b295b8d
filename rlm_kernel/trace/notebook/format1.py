"""The wording of trace notebooks of format 1. They have no stamp, so an untouched one is known by its text."""

from __future__ import annotations

import re
from typing import Any

from . import prose

_HOLDS = {
    True: "your data: the context, outputs and the text of sub-calls",
    False: "code, counts and the answer",
}
_OPENING = {
    True: "# Run All executes the code below again, and serves its sub-calls from the record.",
    False: "# This trace was saved without its data, so its sub-calls can only be made anew.",
}
_DEPARTS = "> The replay departs from the record."
_LIVE = "live = False  # True sends calls that are not in the record to a model."


def reworded(cell: dict[str, Any], packed: str, data: bool) -> dict[str, Any]:
    """One of today's cells as format 1 had it."""
    source = cell["source"]
    if cell["id"] == "record":
        source = f'# The record of this run.\n__import__("rlm_kernel").playback("{packed}", live=live)'
    elif cell["id"] == "supply":
        source = "\n".join([_OPENING[data], _LIVE, *source.partition("\nlive = ")[2].split("\n")[1:]])
        source = re.sub(r"(?m)^# If it is not there, .*\n", "", source)
    elif cell["id"] == "summary":
        top = source.rpartition("\n\n")[0].replace("> The replay departs from the recorded run.", _DEPARTS)
        source = f"{top}\n\n*This notebook holds {_HOLDS[data]}. Look through it before you share it.*"
    elif cell["cell_type"] == "markdown":
        source = source.replace(prose.PROMPT, "").replace(prose.REPLY, "")
        source = source.replace(" more are in the journal: <code>", " more are in the record: <code>")
    return cell | {"source": source}
