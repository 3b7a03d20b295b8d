"""Describes the lanes of a comparison, one for each strategy, and builds their table."""

from __future__ import annotations

from dataclasses import dataclass

from ...run.tree import Tree
from ...trace.run_span import RunSpan
from ...trace.spans import Usage
from .. import format
from ..text_table import FileLink, TextTable

ABOUT = {"direct": "all in one prompt", "code": "no sub-calls", "rlm": "code and sub-calls"}
_COLUMNS = ["Lane", "Status", "Answer", "Score", "Root tokens", "Sub tokens", "Total tokens", "Cost", "Time"]


@dataclass
class Lane:
    """One strategy's run. `score` is set at its end if there is an expected answer, or `problem` if that fails."""

    name: str
    tree: Tree
    score: float | None = None
    problem: str | None = None


def usage(run: RunSpan) -> Usage:
    """As `run.usage`, except that the one call of a direct run is the root's own work."""
    used = run.usage
    return Usage(used.sub, used.root, used.total) if run.start.plain else used


def status(run: RunSpan) -> str:
    if run.start.plain and any(call.failure == "overflow" for call in run.calls):
        return "Context too large"
    return format.STATUS[format.state(run)]


def table(query: str, lanes: list[Lane], expected: str | None) -> TextTable:
    """The lanes as they stand. `expected` is the expected answer in words, if there is one."""
    columns = list(_COLUMNS)
    rows: list[list[str | FileLink]] = []
    remarks: list[str] = []
    for lane in lanes:
        with lane.tree.lock:
            run = lane.tree.trace.run
            rows.append(_row(lane, run) if run else [lane.name, "Starting", *[""] * (len(columns) - 2)])
            remarks += [*format.delay(lane.tree.trace), *(run.notices if run else ())]
            error = run.error if run and run.status != "interrupted" else None
        if problem := lane.problem or error:
            remarks.append(f"{lane.name}: {format.line(problem, 400)}")
    if expected is None:
        columns, rows = columns[:3] + columns[4:], [row[:3] + row[4:] for row in rows]
    note = "" if expected is None else f"Expected: {expected}"
    prose = tuple(columns.index(name) for name in ("Lane", "Status", "Answer"))
    return TextTable(format.line(query, 300), columns, rows, note, list(dict.fromkeys(remarks)), prose)


def _row(lane: Lane, run: RunSpan) -> list[str | FileLink]:
    used = usage(run)
    return [
        lane.name,
        status(run),
        format.line(format.result(run), 80) if run.status == "returned" else "",
        "" if lane.score is None else f"{lane.score:.2f}",
        *(format.count(part.tokens) for part in (used.root, used.sub, used.total)),
        format.money(used.total.cost),
        format.duration(run.seconds),
    ]
