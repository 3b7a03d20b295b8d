"""Shows a widget as a cell's output, and replaces it with an HTML snapshot that a notebook can save.

A saved widget says "model not found" when it is reopened, and HTML does not. While the kernel lives, the
widget finds its snapshot on the page and adopts it: it draws itself there, so the output stays interactive.
Where no widget can be drawn, the output is a snapshot from the start, and is replaced as the run goes on.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from ...run.tree import Tree
from ...trace.run_span import RunSpan
from ..front_end import current_kernel, draws_widgets, hears_clicks
from ..redraw import harmless
from .run_view import LiveView, StoredView
from .transport import ViewWidget, save_changed

_WIDGET = "application/vnd.jupyter.widget-view+json"
_SAVE_EVERY = 10  # Seconds between two snapshots of a run under way, which is what an autosave keeps.
_SHOW_EVERY = 1  # The same where snapshots are all that the user sees. Large ones come less often.
_BYTES_A_SECOND = 100_000
_in_this_cell: weakref.WeakSet[ViewWidget] = weakref.WeakSet()


@contextmanager
def live(tree: Tree) -> Iterator[ViewWidget]:
    widget, trace = ViewWidget(LiveView(tree)), tree.trace
    with shown("run", widget, [widget], widget.bundle, ready=lambda: trace.run or trace.batches):
        _in_this_cell.add(widget)
        yield widget


@contextmanager
def shown(
    noun: str,
    page: Any,
    widgets: list[ViewWidget],
    bundle: Callable[[], dict[str, Any]],
    ready: Callable[[], object] = lambda: True,
) -> Iterator[None]:
    """Display `page`, which holds `widgets`. At the end, finish them and leave `bundle()` as the output."""
    first, drawable = widgets[0], draws_widgets()
    cell, publishing, began, due = copy_context(), threading.Lock(), time.monotonic(), 0.0

    def refresh() -> None:
        # An autosave or a reloaded page misses the last update, so switch to HTML as soon as it can be adopted.
        nonlocal due
        with publishing:
            is_known = first.adopts or not drawable
            if (is_known or not hears_clicks()) and time.monotonic() >= due and ready():
                picture = bundle()
                to_arrive = len(picture["text/html"]) / _BYTES_A_SECOND
                pause = _SAVE_EVERY if drawable else max(_SHOW_EVERY, to_arrive)
                # A page misses the offers that come before its script has loaded, so the first are repeated soon.
                due = time.monotonic() + (pause if is_known else min(pause, time.monotonic() - began))
                cell.run(first.output.update if is_known else first.output.offer, picture)

    try:
        first.output.display({"text/plain": "Started."} | (reference(page) if drawable else {}))
        first.after_frame = refresh
        _keep_current(widgets, bundle)
        yield
    finally:
        with publishing:
            due, first.after_frame = float("inf"), lambda: None
        last = {"text/plain": f"The {noun} could not be drawn."}
        with harmless():
            for widget in widgets:
                widget.finish()
            last = bundle()
        first.output.update(last)


def reference(widget: Any) -> dict[str, Any]:
    """The part of an output by which a front end draws a widget."""
    return {_WIDGET: {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}}


def explore(run: RunSpan) -> None:
    """Display a run's snapshot. Its widget is not displayed, but adopts the snapshot once that is on the page."""
    # The hook has a message only while it shows a cell's value, and before the first not even the attribute.
    is_cells_value = getattr(current_kernel().shell.displayhook, "msg", None) is not None
    drawn = [each.view.run_id for each in _in_this_cell if isinstance(each.view, StoredView)]
    if is_cells_value and run.id in drawn:
        display({"text/plain": f"<Run {run.id} {run.status}>"}, raw=True)  # This cell has drawn it already.
        return
    widget = ViewWidget(StoredView(run.trace, run))
    widget.output.display(widget.bundle())
    _in_this_cell.add(widget)
    _keep_current([widget], widget.bundle)


def _keep_current(widgets: list[ViewWidget], bundle: Callable[[], dict[str, Any]]) -> None:
    """Replace the snapshot when a correction or a retry changes it: after a click, or at the end of a cell."""
    for widget in widgets:
        widget.replace_output = lambda: widgets[0].output.update(bundle())
    shell = get_ipython()
    if shell and _end_cell not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", _end_cell)


def _end_cell(_: object) -> None:
    _in_this_cell.clear()
    save_changed()
