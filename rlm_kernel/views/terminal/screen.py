"""Draws a tree on a terminal's stderr as it grows."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text
from rich.tree import Tree as Branch

from ...run.tree import Tree
from ...support.text import plural
from ...trace import events as ev
from ...trace.run_span import RunSpan
from ...trace.spans import BatchSpan, Iteration
from .. import format
from ..html.call_grid import Grid
from ..redraw import Redrawer, harmless
from . import log

_MARKS = {
    "running": ("●", "blue"),
    "returned": ("✓", "green"),
    "failed": ("✗", "red"),
    "crashed": ("✗", "red"),
}
_BAR = 20
_CHILDREN = 6


def transient(console: Console) -> Live:
    """A region of the terminal that is redrawn on request, and erased when it is stopped."""
    return Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
    )


def row(*parts: str | tuple[str, str]) -> Text:
    """One row from texts or (text, style) pairs. Rich markup and escape sequences in them have no effect."""
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    pieces = ((format.printable(text).replace("\n", " "), style) for text, style in styled)
    return Text.assemble(*pieces, no_wrap=True, overflow="ellipsis")


def _style(remark: str) -> str:
    return "dim" if remark == ev.REUSED else "yellow"


def _title(run: RunSpan, name: str) -> Text:
    answer = f" → {format.line(format.result(run), 200)}" if run.depth and run.ended else ""
    mark = _MARKS.get(run.status, ("■", "yellow"))
    return row(mark, " ", (format.line(name, 60 if run.depth else 200), "bold"), answer)


def add_batches(branch: Branch, batches: list[BatchSpan]) -> None:
    for grid in Grid.of(batches):
        last = grid.batches[-1]
        filled = _BAR * (last.answered + last.failed) // max(format.asked(last), 1)
        ended = all(attempt.ended for attempt in last.attempts)
        bar = "" if ended else f"{'━' * filled}{'·' * (_BAR - filled)} "
        node = branch.add(row((f"{grid.name} ", "cyan"), (bar, "blue"), format.progress(*grid.batches)))
        if len(grid.batches) == 1:
            for counts in format.label_counts(last):
                node.add(row(counts))
        for cause in filter(None, (last.refusal, *format.causes(*grid.batches))):
            node.add(row((format.line(cause, 200), "red")))
        children = grid.children
        names = format.child_names(children)
        for child in sorted(children, key=lambda child: child.ended is not None)[:_CHILDREN]:
            below = node.add(_title(child, names[child.id]))
            if child.ended is None and child.iterations:
                add_iteration(below, child.iterations[-1])
        if len(children) > _CHILDREN:
            node.add(row((f"and {len(children) - _CHILDREN:,} more", "dim")))


def add_iteration(branch: Branch, iteration: Iteration) -> None:
    call = iteration.call
    mark = f" [{call.source}]" if call and call.source != "live" else ""
    node = branch.add(row((f"{iteration.number}{mark} ", "dim"), format.gist(iteration)))
    for note in iteration.notes:
        node.add(row((f"Your note: {format.line(note)}", "cyan")))
    if call and call.ended is None and (call.retries or call.reply):
        latest = call.reply.strip().rpartition("\n")[2] if call.reply else f"Retrying: {call.retries[-1]}"
        node.add(row((format.line(latest), "dim")))
    for cell in iteration.cells:
        add_batches(node, cell.batches)
        if cell.status not in ("running", "ok", "returned"):
            node.add(row((f"{cell.status}: {format.line(cell.error or '')}".rstrip(": "), "red")))
        elif output := cell.output.strip():
            node.add(row((format.line(output.rpartition("\n")[2]), "dim")))


class Screen:
    """The terminal view. If `alone` is set it ends with the answer and the trace's path, as a command does."""

    def __init__(self, tree: Tree, *, alone: bool) -> None:
        self._tree, self._alone = tree, alone
        self._console = Console(file=sys.stderr, force_terminal=True)
        self._live: Live | None = None
        self._drawing = threading.RLock()
        self._told: set[str] = set()
        self._redrawer = Redrawer(self._draw, tree)

    @harmless()
    def close(self) -> None:
        self._redrawer.close()
        self._clear()
        if self._tree.trace.run or self._tree.trace.batches:
            self._console.print(self._render(None))

    @contextmanager
    def cleared(self) -> Iterator[None]:
        """Erase the view and stop drawing, so that a prompt can use the terminal."""
        with self._drawing:
            Context().run(self._clear)
            yield

    def _clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _draw(self) -> None:
        if not self._drawing.acquire(blocking=False):
            return
        try:
            if self._live is None:
                self._live = transient(self._console)
                self._live.start()
            self._tell()
            self._live.update(self._render(max(self._console.height // 6, 1)), refresh=True)
        finally:
            self._drawing.release()

    def _tell(self) -> None:
        """Print new notices above the tree. In it, they would be repeated by any frame that is not erased."""
        if (run := self._tree.trace.run) is None or run.ended:
            return
        for text in tuple(run.notices):
            if text not in self._told:
                self._told.add(text)
                self._console.print(Text(format.printable(text), _style(text)))

    def _render(self, most: int | None) -> Group:
        """The tree with its latest `most` iterations, as a terminal cannot redraw what has scrolled away.

        With no `most` it is the last drawing, which has the remarks that are still to be told.
        """
        with self._tree.lock:
            trace, only = self._tree.trace, self._tree.retrying
            if (run := trace.run) is None or only:
                branch = Branch("", hide_root=True, guide_style="dim")
                add_batches(branch, format.lone_batches(trace, only))
                remarks = format.delay(trace) + format.batch_remarks(trace, only)
                return Group(branch, *(Text(format.printable(text), _style(text)) for text in remarks))
            branch = Branch(_title(run, run.query), guide_style="dim")
            if most and len(run.iterations) > most:
                branch.add(row((plural(len(run.iterations) - most, "earlier iteration"), "dim")))
            for iteration in run.iterations[-most:] if most else run.iterations:
                add_iteration(branch, iteration)
            add_batches(branch, run.own_batches)
            below = [(text, "") for text in log.grounds(run)]
            below.append((f"{format.status(run, run.status)} · {run.model} · {log.figures(run)}", "dim"))
            below += [(text, "yellow") for text in format.delay(trace)]
            if most is None:
                below += [(text, _style(text)) for text in format.remarks(run) if text not in self._told]
            if self._alone and run.ended:
                below.insert(0, (format.line(format.result(run), 400), "bold"))
                if run.path:
                    below.append((f"Trace: {format.place(run.path)}", "dim"))
            return Group(branch, *(Text(format.printable(text), style) for text, style in below))
