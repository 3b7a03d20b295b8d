"""Draws the console of a run that waits, and the lines that were run in it."""

from __future__ import annotations

from collections.abc import Callable

from ...run.tree import Tree
from ...trace.run_span import RunSpan
from ...trace.spans import Cell
from .. import format
from ..html.markup import Content, Html, badge, button, faint, fold, spaced, tag, text_box


def line(cell: Cell, drawn: Content) -> Html:
    """A line in its iteration, folded, as the console itself shows the latest."""
    summary = spaced("The user ran", tag("code.gist", format.line(cell.code)), _effect(cell))
    return fold("aside", summary, tag("div.cell", drawn), data_key=cell.id)


def _effect(cell: Cell) -> Html:
    changed, maybe = ", ".join(cell.changed), ", ".join(cell.maybe_changed)
    return spaced(
        badge("stopped", "warn") if cell.status in ("skipped", "interrupted") else None,
        badge("error", "bad") if cell.status == "error" else None,
        badge(format.line(f"changed {changed}", 40), "yours") if changed else None,
        badge(format.line(f"may have changed {maybe}", 50), "yours") if maybe else None,
    )


def waiting_run(tree: Tree) -> RunSpan | None:
    """The run that a line is for: the one whose block waits for review, or else the root."""
    waiting, run = tree.trace.waiting, tree.trace.run
    if waiting and waiting.reason == "step":
        run = tree.trace.spans[waiting.parent].enclosing
    return run if run and not run.start.plain and not tree.retrying and not tree.halted else None


def panel(tree: Tree, draw: Callable[[Cell], Content]) -> dict[str, Html]:
    steering, waiting = tree.steering, tree.trace.waiting
    console, run = steering.console, waiting_run(tree)
    waits = steering.pause_is_on or (waiting and waiting.reason == "step")
    if run is None or not (waits or console.queued or console.is_running or steering.pauses_after_block):
        return {}
    shown: list[Content] = []
    for cell in [cell for cell in run.cells()[-1:] if cell.console]:
        told = "The model will be told of this change." if cell.changed or cell.maybe_changed else None
        shown += [tag("div.cell", draw(cell), data_key=cell.id), faint(told)]
    shown += [tag("p.faint", "Waits its turn: ", tag("code", each.code)) for each in console.queued]
    if console.queued and run.id not in steering.between_blocks:
        shown.append(_why_it_waits(tree, run))
    whose = f"the child “{format.line(run.query, 40)}”" if run.depth else "the run"
    as_typed = {"spellcheck": "false", "autocomplete": "off", "autocapitalize": "off"}
    label = f"Python, in the namespace of {whose}"
    entry = text_box(label, "text", "input.entry.python", data_enter="evaluate", **as_typed)
    cancel = button("Cancel", "cancel", title="Stop the line and take it back", data_key="cancel")
    form = spaced(
        entry, button("Evaluate", "evaluate"), cancel if console.queued or console.is_running else None
    )
    latest = tag("div.cell", shown, role="log", data_key="latest") if shown else None
    return {"console": tag("div.panel.console", latest, tag("div.line", form, data_key="entry"))}


def _why_it_waits(tree: Tree, run: RunSpan) -> Html:
    in_block = any(cell.ended is None for cell in run.cells()[-1:])
    if in_block:
        why, label = "Lines run between blocks, and the run is in the middle of a block.", "Go to its end"
    else:
        why, label = "The run has not reached its next block yet.", "Go there"
    go = button(label, "finish-block") if tree.steering.pause_is_on else None
    return tag("div.line", tag("span.grow", why), go, data_key="why")
