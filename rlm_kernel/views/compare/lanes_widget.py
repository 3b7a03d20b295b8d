"""Shows a comparison in a notebook: its table over a widget for each lane, and then as HTML to be saved."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import ipywidgets

from .. import format
from ..front_end import hears_clicks
from ..html import gone
from ..html.markup import Html, button, spaced, tag
from ..text_table import FileLink, TextTable
from ..widget import buttons, cell_output
from ..widget.run_view import LiveView
from ..widget.transport import ViewWidget
from ..widget.view import Message, View
from .lanes import ABOUT, Lane

_UNDER_WAY = ("Starting", *(format.STATUS[state] for state in format.UNDER_WAY))


class ComparisonView(View):
    """Shows the comparison's table, with a button that stops every lane."""

    def __init__(self, lanes: list[Lane], draw: Callable[[], TextTable]) -> None:
        self.trees, self._draw = [lane.tree for lane in lanes], draw

    def sections(self) -> dict[str, Html]:
        stop = button("Stop all", "stop") if hears_clicks() else buttons.INTERRUPT
        table = self._draw()
        rows = [[name, _marked(status), *rest] for name, status, *rest in table.rows]
        return {"table": replace(table, rows=rows).markup(stop if self.trees else None)}

    def gone_notice(self) -> Html:
        return gone.notice("Each lane below says how to get its run back.")

    def snapshot(self) -> str:
        return _for_saving(self._draw())._repr_html_()

    def text(self) -> str:
        return repr(_for_saving(self._draw()))

    def act(self, message: Message) -> None:
        if message.get("action") == "stop":
            for tree in self.trees:
                tree.steering.stop()

    def finished(self) -> View:
        table = self._draw()
        return ComparisonView([], lambda: table)


def _for_saving(table: TextTable) -> TextTable:
    said = dict.fromkeys(_UNDER_WAY, format.STATUS["unfinished"])
    return replace(
        table, rows=[[name, said.get(str(status), status), *rest] for name, status, *rest in table.rows]
    )


def _marked(status: str | FileLink) -> str | FileLink:
    """A status that ends with the kernel, marked so that the page can change it then."""
    return tag("span", str(status), data_under_way=True) if status in _UNDER_WAY else status


def _heading(lane: Lane) -> Html:
    return tag("div.lane", spaced(lane.name, tag("span", ABOUT[lane.name])))


@contextmanager
def live(lanes: list[Lane], draw: Callable[[], TextTable]) -> Iterator[None]:
    widgets = [ViewWidget(LiveView(lane.tree)) for lane in lanes]
    table = ViewWidget(ComparisonView(lanes, draw))
    titles = [_heading(lane) for lane in lanes]

    def bundle() -> dict[str, Any]:
        """The saved output. This function outlives the comparison, so it must not hold the lanes' data."""
        pairs = zip(titles, widgets, strict=True)
        columns = (tag("div", title, Html(widget.html())) for title, widget in pairs)
        return {"text/plain": table.view.text(), "text/html": table.html() + tag("div.lanes", columns)}

    headings = [ipywidgets.HTML(title) for title in titles]
    boxes = [ipywidgets.VBox([heading, widget]) for heading, widget in zip(headings, widgets, strict=True)]
    grid = ipywidgets.Box(boxes).add_class("rlm-lanes")
    page = ipywidgets.VBox([table, grid])
    try:
        with cell_output.shown("comparison", page, [table, *widgets], bundle):
            yield
    finally:
        for box in (page, grid, *boxes, *headings):
            box.close()
