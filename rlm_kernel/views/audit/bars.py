"""Draws figures as a table with error bars."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from ...support.text import head, plural
from ..html.markup import Html, faint, fold, framed, join, spaced, tag

_ROWS = 12  # Any more fold away.
MOST_ROWS = 300
_RARE = 25  # If one figure is so many times another, the axis goes by square roots.
_COLUMNS = ["labelled", "estimate", "low", "high"]


class Row(NamedTuple):
    """A figure. What is not known is NaN."""

    name: str
    labelled: float
    estimate: float
    low: float
    high: float


class Look(NamedTuple):
    """The terms of a fit have units of their own, so each has its own axis, around zero."""

    title: str
    kind: Literal["count", "share", "mean", "fit"]
    confidence: float = 0.95

    @property
    def is_fit(self) -> bool:
        return self.kind == "fit"

    def number(self, value: float, row: Row) -> str:
        """With two digits of the interval's width, or three of the value."""
        if math.isnan(value):
            return ""
        if self.kind == "count":
            return f"{value:,.0f}"
        scale, unit = (100, "%") if self.kind == "share" else (1, "")
        size = scale * (row.high - row.low if row.high > row.low else abs(value) / 10)
        digits = min(max(1 - math.floor(math.log10(size)), 0), 9) if size else 0
        return f"{value * scale:{'+' if self.is_fit and row.name != 'intercept' else ''}z,.{digits}f}{unit}"


def attach(frame: Any, look: Look) -> None:
    """Have a notebook show this one DataFrame as a chart. Any frame that is made from it shows as a table."""
    vars(frame)["_repr_html_"] = partial(_of_frame, frame, look)


def _of_frame(frame: Any, look: Look) -> str | None:
    if list(frame.columns) != _COLUMNS or any(kind.kind not in "if" for kind in frame.dtypes):
        return type(frame)._repr_html_(frame)  # type: ignore[no-any-return]
    rows = [
        Row(" · ".join(map(str, key)) if isinstance(key, tuple) else str(key), *figures)
        for key, *figures in frame.head(MOST_ROWS).itertuples()
    ]
    name = " · ".join(str(each) for each in frame.index.names if each is not None)
    rests_on = f"It rests on {frame.attrs.get('rests_on')}."
    if frame.attrs.get("rests_on") == "none checked":
        rests_on = "These are the model's answers, with its mistakes. audit() gives corrected figures."
    more = f"{len(frame) - len(rows):,} more rows are in the DataFrame." if len(frame) > len(rows) else ""
    body = [
        tag("p", spaced(tag("b", look.title), tag("span.faint", rests_on))),
        draw(rows, look, (name, "Labelled", "Estimate")),
        faint(f"{frame.attrs.get('notes', '')} {more}".strip()),
    ]
    return framed(tag("div.audit", body), "audit", "bars")


def draw(rows: Sequence[Row], look: Look, headings: tuple[str, str, str], *, top: float = 0) -> Html:
    """A column with no figure is left out. With a `top` the axis is a halving of that, so it seldom moves."""
    has_raw, has_estimate = (any(not math.isnan(row[1:][at]) for row in rows) for at in (0, 1))
    least, most = _span(rows)
    while most and top / 2 >= most:
        top /= 2
    most = max(most, top)
    sizes = [size for row in rows if (size := _span([row])[1])]
    is_rooted = not look.is_fit and least == 0 and _RARE * min(sizes, default=most) < most

    def place(value: float, row: Row) -> float:
        reach = max(map(abs, _span([row])))
        start, end = (-reach, reach) if look.is_fit else (least, most)
        share = max((value - start) / (end - start or 1), 0)
        return 100 * (math.sqrt(share) if is_rooted else share)

    def mark(selector: str, row: Row, *ends: float) -> Html | None:
        if any(map(math.isnan, ends)):
            return None
        left, *right = sorted(place(each, row) for each in ends)
        return tag(
            selector, style=f"left:{left:.1f}%" + "".join(f";width:{each - left:.1f}%" for each in right)
        )

    def line(row: Row) -> Html:
        marks = [mark("i.raw", row, 0, row.labelled), mark("i.zero", row, 0)]
        if row.low < row.high:
            marks.append(mark("i.interval", row, row.low, row.high))
        marks.append(mark("i.point", row, row.estimate))
        interval = (
            "" if math.isnan(row.low) else f"{look.number(row.low, row)} to {look.number(row.high, row)}"
        )
        cells = [
            tag("th", head(row.name, 60), title=head(row.name, 300)),
            tag("td.faint" if has_estimate else "td", look.number(row.labelled, row)) if has_raw else None,
            [tag("td", tag("b", look.number(row.estimate, row))), tag("td", interval)]
            if has_estimate
            else None,
        ]
        return tag("tr", cells, tag("td.plot", tag("div", marks)), data_key=row.name)

    ticks = ["", "0", ""]
    if not look.is_fit:
        ends = [least, most / 4, most] if is_rooted else [least, most]
        ticks = [look.number(each, Row("", 0, 0, least, most)) for each in ends]
    names = [headings[0], *([headings[1]] if has_raw else [])]
    names += [headings[2], f"{100 * look.confidence:g}% interval"] if has_estimate else []
    scale = tag("th.plot", tag("div", spaced(*(tag("span", tick) for tick in ticks))))

    def table(part: Sequence[Row]) -> Html:
        top = tag("thead", tag("tr", (tag("th", name) for name in names), scale))
        return tag("table.estimates", top, tag("tbody", map(line, part)))

    rest = rows[_ROWS:MOST_ROWS]
    more = fold("aside", plural(len(rest), "more row"), table(rest)) if rest else None
    axis = "Each term has its own scale." if look.is_fit else "Square-root scale." if is_rooted else ""
    return join([table(rows[:_ROWS]), tag("p.axis.faint", axis) if axis else None, more])


def _span(rows: Sequence[Row]) -> tuple[float, float]:
    found = [0, *(value for row in rows for value in row[1:] if not math.isnan(value))]
    return min(found), max(found)
