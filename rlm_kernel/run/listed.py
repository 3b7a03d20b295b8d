"""The runs of a folder of traces, each of which reads its journal only when that is needed."""

from pathlib import Path
from typing import cast

from ..trace import store
from .run import Run


class ListedRun(store.ListedSpan, Run):
    """A `Run` of which only the entry in the list has been read yet."""


def runs(trace_dir: Path | None) -> list[Run]:
    return cast(list[Run], store.runs(trace_dir, ListedRun))
