"""A list of runs that shows as a browser in a notebook, and as a table of text elsewhere."""

from __future__ import annotations

from typing import TypeVar

from ...support.text import head
from ...trace import store
from ...trace.listing import Details, Entry
from ...trace.run_span import RunSpan
from ..front_end import current_kernel, draws_widgets
from . import rows

_COLUMNS = ["id", "origin", "status", "model", "iterations", "calls made", "cost", "query", "answer"]


R = TypeVar("R", bound=RunSpan)


class Runs(list[R]):
    def __repr__(self) -> str:
        if not self:
            return "No runs."
        lines = [_COLUMNS, *(_line(store.entry(run), store.details(run)) for run in self)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def _repr_html_(self) -> str:
        return rows.picture(rows.newest_first(self))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """A notebook saves this, so it has the newest runs only."""
        if not (self and current_kernel()):
            return {}
        text = repr(Runs(self[-rows.PAGE :]))
        text += f"\nThese are the last {rows.PAGE} of {len(self):,}." * (len(self) > rows.PAGE)
        if not draws_widgets():
            return {"text/plain": text}
        from .browser import RunBrowser

        return {"text/plain": text, "text/html": RunBrowser(self).html()}


def _line(run: Entry, details: Details | None) -> list[str]:
    origin, iterations, calls, cost, _ = details or (None, "?", "?", None, False)
    made_by = f"{origin['kind']} of {origin['run'][-6:]}" if origin else ""
    cells = [run.id, made_by, run.status, run.model, iterations, calls]
    cells += [
        "unknown" if cost is None else f"${cost:.4f}",
        head(run.query, 50),
        head(rows.answer(run, details), 30),
    ]
    return ["".join(char if char.isprintable() else " " for char in str(cell)) for cell in cells]
