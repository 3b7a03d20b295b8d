"""Draws variables as rows, which in the widget are folds that widgets/inspect.js fills when they are opened."""

from __future__ import annotations

import json
import re

from ...trace import events as ev
from ...trace.run_span import RunSpan
from ...trace.spans import Cell
from ..html.markup import Content, Html, fold, spaced, tag

PREFIX = "variable "  # Before the JSON of a `parts.Target`, where that stands in place of a span's id.


def of_cell(cell: Cell, *, live: bool, most: int) -> Html | None:
    """What a cell made or changed. The widget adds what it read: `context`, and the user's variables."""
    made = cell.variables[:most]
    if not live:
        rows = [
            tag("tr", tag("th", v["name"]), tag("td.faint", _about(v)), tag("td", v["preview"])) for v in made
        ]
        return tag("table.variables", tag("tbody", rows), aria_label="Variables") if rows else None
    shown: dict[str, tuple[Content, str]] = {each["name"]: (_about(each), each["preview"]) for each in made}
    for name in cell.changed:
        if name.isidentifier():
            shown.setdefault(name, ("changed", ""))
    for name, kind in _read(cell).items():
        shown.setdefault(name, (spaced(kind, "·" if kind else None, "read"), ""))
    folds = [row(name, *shown[name], {"span": cell.id, "name": name}) for name in shown]
    return (
        tag("div.values", folds, role="group", aria_label="Variables", data_key="values") if folds else None
    )


def of_run(run: RunSpan) -> Html:
    """Every variable that the run has used. The `moment` changes whenever its code may have changed one."""
    cells = run.cells()
    kinds = {"context": ""}
    for cell in (cell for each in run.chain() for cell in each.cells()):
        kinds |= _read(cell) | {each["name"]: each["type"] for each in cell.variables}
    folds = [row(name, kind, "", {"span": run.id, "name": name}) for name, kind in kinds.items()]
    moment = f"{len(cells)} {sum(cell.ended is not None for cell in cells)} {run.status}"
    inside = tag("div.values", folds, role="group", aria_label="All variables")
    return tag("div.all-values", fold("aside", f"Variables · {len(kinds)}", inside), data_moment=moment)


def row(label: str, about: Content, preview: str, target: dict[str, object] | None) -> Html:
    """A value's row, which opens to show its `target` if it has one."""
    line = spaced(tag("span.name", label), tag("span.faint.about", about), tag("span.gist", preview))
    if target is None:
        return tag("div.value.line", line)
    waiting = tag("div.inside", tag("p.faint", "This opens as soon as the kernel is free."), data_own=True)
    return fold("value", line, waiting, data_key=label, data_inspect=PREFIX + json.dumps(target))


def _about(variable: ev.Variable) -> Html:
    return spaced(variable["type"], variable["size"] and f"· {variable['size']}")


def _read(cell: Cell) -> dict[str, str]:
    given = {"context": ""} if cell.status != "skipped" and re.search(r"\bcontext\b", cell.code) else {}
    return given | {name: kind for name, kind in cell.needs.items() if ev.module_of(kind) is None}
