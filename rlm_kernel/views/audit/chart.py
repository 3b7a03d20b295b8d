"""Draws an audit's corrected counts as a table with error bars."""

from __future__ import annotations

from ...audit.audit import Findings
from ...support.text import plural
from .. import format
from ..html.markup import Html, fold, join, tag

_ROWS = 10  # With more labels than this, the commonest are shown and the rest fold away.
_MOST_ROWS = 300


def draw(findings: Findings, *, with_raw: bool) -> Html:
    """Draw the chart. `with_raw` adds the model's own counts, which would sway someone who is still judging."""
    names, counts, raw = findings.labelling.names, findings.counts(), findings.raw()
    estimates, lows, highs = counts.estimate[0], counts.low[0], counts.high[0]
    # The axis changes only by halves, so that an interval is seen to narrow.
    axis, most = float(findings.batch.total), max(*highs, *raw, 1)
    while axis / 2 >= most:
        axis /= 2

    def share(number: float) -> str:
        return f"{100 * number / axis:.1f}%"

    def row(code: int) -> Html:
        estimate, low, high = estimates[code], lows[code], highs[code]
        plot = [
            tag("i.raw", style=f"width:{share(raw[code])}") if with_raw else None,
            tag("i.interval", style=f"left:{share(low)};width:{share(high - low)}"),
            tag("i.point", style=f"left:{share(estimate)}"),
        ]
        return tag(
            "tr",
            tag("th", format.line(names[code], 60)),
            tag("td.faint", format.count(raw[code])) if with_raw else None,
            tag("td", tag("b", format.count(estimate))),
            tag("td", f"{low:,.0f} to {high:,.0f}"),
            tag("td.plot", tag("div", plot)),
            data_key=code,
        )

    def table(codes: list[int]) -> Html:
        columns = ["Label", "Corrected", "95% interval"]
        if with_raw:
            columns.insert(1, "Model's count")
        scale = tag("th.plot", tag("div", tag("span", "0"), " ", tag("span", format.count(axis))))
        top = tag("thead", tag("tr", (tag("th", name) for name in columns), scale))
        return tag("table.estimates", top, tag("tbody", map(row, codes)))

    codes = list(range(len(names)))
    if len(codes) <= _ROWS:
        return table(codes)
    codes.sort(key=lambda code: -estimates[code])
    more = tag("p.faint", "The rest are in counts().") if codes[_MOST_ROWS:] else None
    title = plural(len(codes) - _ROWS, "more label")
    return join([table(codes[:_ROWS]), fold("aside", title, table(codes[_ROWS:_MOST_ROWS]), more)])
