"""A list of runs that shows as a browser in a notebook, and as a table of text elsewhere."""

from __future__ import annotations

from typing import TypeVar

from ...support.text import head
from ...trace.listing import Summary
from ...trace.run_span import RunSpan
from ..format import marked_estimate
from ..front_end import current_kernel, draws_widgets
from . import rows

_COLUMNS = ["id", "origin", "status", "model", "iterations", "calls made", "cost", "query", "answer"]


R = TypeVar("R", bound=RunSpan)


class Runs(list[R]):
    def __repr__(self) -> str:
        if not self:
            return "No runs."
        lines = [_COLUMNS, *(_line(Summary.of(run)) for run in self)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def _repr_html_(self) -> str:
        return rows.picture(rows.newest_first(self))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """The output for a notebook. It is saved there, so it has only the newest runs."""
        if not (self and current_kernel()):
            return {}
        text = repr(Runs(self[-rows.PAGE :]))
        if len(self) > rows.PAGE:
            text += f"\nThese are the last {rows.PAGE} of {len(self):,}."
        if not draws_widgets():
            return {"text/plain": text}
        from .browser import RunBrowser

        return {"text/plain": text, "text/html": RunBrowser(self).html()}


def _line(run: Summary) -> list[str]:
    origin = f"{run.origin['kind']} of {run.origin['run'][-6:]}" if run.origin else ""
    cost = "unknown" if run.cost is None else f"${run.cost:.4f}"
    query, answer = head(run.query, 50), head(marked_estimate(run.answer or "", run.is_estimate), 30)
    cells = [run.id, origin, run.status, run.model, run.iterations, run.calls, cost, query, answer]
    return ["".join(char if char.isprintable() else " " for char in str(cell)) for cell in cells]
