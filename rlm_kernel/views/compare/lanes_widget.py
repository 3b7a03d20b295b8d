"""Shows a comparison in a notebook: its table over a widget for each lane, and then as HTML to be saved."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import ipywidgets

from .. import format
from ..html import gone
from ..html.markup import Html, button, spaced, tag
from ..redraw import Redrawer
from ..text_table import FileLink, TextTable
from ..widget import buttons, cell_output
from ..widget.run_widget import RunWidget
from .lanes import ABOUT, Lane

_UNDER_WAY = ("Starting", *(format.STATUS[state] for state in format.UNDER_WAY))


class ComparisonWidget(RunWidget):
    """Shows the comparison's table in place of a run, with a button that stops every lane."""

    def __init__(self, lanes: list[Lane], draw: Callable[[], TextTable]) -> None:
        super().__init__()
        self._lanes, self._draw = lanes, draw
        self._redrawer = Redrawer(self._frame, *(lane.tree for lane in lanes))

    def finish(self) -> None:
        self._redrawer.close()
        table = self._draw()
        self._lanes, self._draw = [], lambda: table
        self.finished.append(self)
        self._frame()

    def text(self) -> str:
        return repr(_lasting(self._draw()))

    def _snapshot(self) -> str:
        return _lasting(self._draw())._repr_html_()

    def _lock(self) -> Any:
        return nullcontext()

    def _sections(self) -> dict[str, Any]:
        stop = button("Stop all", "stop") if self.steerable else buttons.INTERRUPT
        table = self._draw()
        rows = [[name, _marked(status), *rest] for name, status, *rest in table.rows]
        return {"table": replace(table, rows=rows).markup(stop if self._lanes else None)}

    def _last_words(self) -> Html:
        return gone.notice("Each lane below says how to get its run back.")

    def _receive(self, message: dict[str, Any]) -> None:
        if message.get("action") == "stop":
            for lane in self._lanes:
                lane.tree.steering.stop()
        elif message.get("action") in ("hello", "output"):
            super()._receive(message)


def _lasting(table: TextTable) -> TextTable:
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
    widgets, table = [RunWidget(lane.tree) for lane in lanes], ComparisonWidget(lanes, draw)
    titles = [*map(_heading, lanes)]

    def bundle() -> dict[str, Any]:
        """It outlives the comparison, so it must not hold the lanes and their data."""
        pairs = zip(titles, widgets, strict=True)
        columns = (tag("div", title, Html(widget.html())) for title, widget in pairs)
        return {"text/plain": table.text(), "text/html": table.html() + tag("div.lanes", columns)}

    headings = [*map(ipywidgets.HTML, titles)]
    grid = ipywidgets.Box([*map(ipywidgets.VBox, zip(headings, widgets, strict=True))]).add_class("rlm-lanes")
    page = ipywidgets.VBox([table, grid])
    try:
        with cell_output.shown("comparison", page, [table, *widgets], bundle):
            yield
    finally:
        for box in (page, grid, *grid.children, *headings):
            box.close()
