"""Draws a page of the stored runs, and searches them."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...support.text import plural
from ...trace.listing import Summary
from ...trace.run_span import RunSpan
from .. import format
from ..html.markup import Html, badge, button, framed, spaced, tag, text_box

PAGE = 20
_ORIGINS = {"ask": "follow-up", "resume": "resumed", "replay": "replay", "fork": "fork", "export": "export"}


class Row(NamedTuple):
    """A run's summary, with its position in the list as `key`."""

    key: int
    summary: Summary


def newest_first(runs: Iterable[RunSpan]) -> list[Row]:
    rows = (Row(key, Summary.of(run)) for key, run in enumerate(runs))
    return sorted(rows, key=lambda row: (row.summary.started, row.key), reverse=True)


def matching(rows: Sequence[Row], search: str) -> Sequence[Row]:
    """The rows that have every word of `search`, in any case."""
    words = search.casefold().split()

    def has_all(run: Summary) -> bool:
        said = [run.query, run.answer or "", run.error or "", run.status, format.STATUS[run.status]]
        text = "\n".join(said).casefold()
        wider = "\n".join([text, run.model.casefold(), run.id, _date(run)])
        # A short number is in nearly every date and id.
        return all(word in (text if word.isdigit() and len(word) < 4 else wider) for word in words)

    return [row for row in rows if has_all(row.summary)] if words else rows


def picture(rows: Sequence[Row]) -> str:
    """The newest runs, as HTML that needs no script or kernel."""
    count = plural(len(rows), "run") if len(rows) <= PAGE else f"The newest {PAGE} of {len(rows):,} runs"
    how = spaced(tag("code", "rlm.load(id)"), "opens one.") if rows else None
    top = tag("div.line.top", spaced(tag("b", count if rows else "No runs"), tag("span.faint", how)))
    return framed(tag("div.runs", top, _table(rows[:PAGE], live=False)), "runs/runs")


def browser(rows: Sequence[Row]) -> Html:
    """What widgets/runs/runs.js puts in the picture's place."""
    search = text_box("Search questions, answers, dates and status", "search", "input.search")
    top = tag("div.line.top", tag("b", plural(len(rows), "run")), search)
    return tag("div.runs", top, tag("div.listed", page(rows, "", 0)))


def page(rows: Sequence[Row], search: str, start: int) -> Html:
    found = matching(rows, search)
    shown = found[start : start + PAGE]
    if not shown:
        return tag("div", tag("p.faint.bottom", "No run has all of these words.", role="status"))
    place = f"{start + 1:,} to {start + len(shown):,} of {len(found):,}"
    turns = [
        button("Newer", "newer", data_start=start - PAGE, disabled=start == 0),
        button("Older", "older", data_start=start + PAGE, disabled=start + PAGE >= len(found)),
    ]
    bottom = tag(
        "div.line.bottom", tag("span.faint.grow", place, role="status"), turns if len(found) > PAGE else None
    )
    return tag("div", _table(shown, live=True), bottom)


def _table(rows: Sequence[Row], *, live: bool) -> Html | None:
    names = {"date": "Date", "asked": "Question", "gave": "Answer", "ended": "Status", "cost": "Cost"}
    names |= {"open": ""} if live else {"id": "Id"}
    head = tag("thead", tag("tr", (tag(f"th.{kind}", name, scope="col") for kind, name in names.items())))
    return tag("table", head, tag("tbody", (_row(row, live) for row in rows))) if rows else None


def _row(row: Row, live: bool) -> Html:
    run = row.summary
    marks = [_ORIGINS[run.origin["kind"]]] if run.origin else []
    if run.model == "scripted":
        marks.append("scripted")
    query = tag("span.clamp", format.line(run.query, 200), dir="auto")
    result = (run.error or "") if run.answer is None else format.marked_estimate(run.answer, run.is_estimate)
    said = format.line(result, 200)
    last = tag("td.id", tag("code", run.id[-6:], title=run.id))
    if live:
        query = tag("button.opener", query, type="button", data_action="run", aria_expanded="false")
        label = f"Open the notebook of run {run.id}"
        last = tag("td.open", button("Notebook", "notebook", aria_label=label))
    return tag(
        "tr",
        tag("td.date.faint", _date(run)),
        tag("td.asked", spaced(query, *map(badge, marks))),
        tag("td.gave" if run.answer is not None else "td.gave.faint", tag("span.clamp", said, dir="auto")),
        tag("td.ended", tag("span.status", format.STATUS[run.status], data_state=run.status)),
        tag("td.cost", None if run.cost is None else format.money(run.cost)),
        last,
        data_key=row.key,
    )


def _date(run: Summary) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started))
