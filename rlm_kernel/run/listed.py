"""The runs of a folder of traces, each of which reads its journal only when that is needed."""

import threading
import warnings
from pathlib import Path
from typing import Any

from ..errors import TraceError
from ..trace import journal, store
from ..trace.listing import Summary
from ..trace.run_span import RunSpan
from .run import Run

_loading = threading.Lock()


class ListedRun(Run):
    """A run known only by its summary. When more is asked of it, it reads its journal and becomes a plain `Run`."""

    def __init__(self, summary: Summary, folder: str) -> None:
        self.stored_summary, self._folder = summary, folder
        self.id, self.started, self.query = summary.id, summary.started, summary.query
        self.status, self.error, self.model = summary.status, summary.error, summary.model

    @property
    def path(self) -> Path:
        return Path(self._folder)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Displays and copies probe for such names.
            raise AttributeError(name)
        with _loading:
            if isinstance(self, ListedRun):  # Another thread may have read it meanwhile.
                self._become(store.read(self.path / journal.NAME))
        return getattr(self, name)

    def _become(self, run: RunSpan) -> None:
        trace = run.trace
        for span in trace.spans.values():
            if span is not None and span.enclosing is run:
                span.enclosing = self
        trace.run = trace.spans[run.id] = self
        vars(self).update(vars(run))
        self.__class__ = Run  # type: ignore[assignment]
        del self.stored_summary


def runs(trace_dir: Path | None) -> list[Run]:
    found: list[Run] = []
    for _, folder, summary in store.stored_runs(trace_dir):
        if isinstance(summary, TraceError):
            warnings.warn(f"A run is left out. {summary}", stacklevel=3)
        else:
            found.append(ListedRun(summary, folder))
    return found
