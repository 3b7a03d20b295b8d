"""Links from a notebook to the notebooks of runs."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import quote

from ...errors import TraceError
from ...trace import store, visible
from ...trace.run_span import RunSpan
from .. import format
from ..front_end import current_kernel
from ..html.markup import Html, spaced, tag


def href(path: Path, start: Path) -> str:
    return f"./{quote(os.fsencode(Path(os.path.relpath(path, start)).as_posix()))}"


def home() -> Path | None:
    """The folder that links start from, if they are shown in a notebook of a Jupyter server."""
    return visible.notebook_folder() if current_kernel() else None


def to_trace(run: RunSpan) -> Html | None:
    """Where a run is stored, and once it has a notebook, a link that works with no script or kernel."""
    if run.path is None:
        return None
    place = spaced("Trace", tag("code", format.place(run.path)))
    start, top = home(), run.trace.run or run
    # A run of this process writes its notebook just after its end, and is then drawn again.
    is_written = top.ended is not None and (not top.objects.bindings or visible.notebook_in(run.path))
    if start is None or not is_written:
        return place
    try:
        path = store.notebook_within_reach(run.path, start)
    except TraceError as error:
        return spaced(place, "·", str(error))
    return spaced(place, "·", tag("a", "Open as a notebook", href=href(path, start), data_notebook=True))
