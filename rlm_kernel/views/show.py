"""Chooses how a run or a comparison is shown: as a widget, on a terminal, or as lines in a log.

The views are imported only where they are shown: rich and anywidget take longer to load than a short run.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import Event
from typing import TYPE_CHECKING, Any

from ..audit.audit import AuditView, Findings, Review
from ..errors import ConfigError
from ..run.steering import Steering
from ..run.tree import Tree
from ..trace.run_span import RunSpan
from . import unwatched
from .front_end import current_kernel, draws_widgets, hears_clicks
from .terminal import dialogue, log
from .terminal.dialogue import Dialogue

if TYPE_CHECKING:
    from .compare.lanes import Lane
    from .text_table import TextTable

# Seconds to wait for a front end to draw the widget. Notebooks name their cell, and consoles do not.
_NOTEBOOK_PATIENCE, _CONSOLE_PATIENCE = 30, 2


def ask_for_consent(tree: Tree, takes_input: Callable[[Any], bool]) -> Dialogue | None:
    """Let the user be asked by a typed answer whether a batch or an action of model code may go on."""
    steering = tree.steering
    ask = dialogue.way_to_ask(steering, takes_input)
    typed = Dialogue(steering, ask) if ask else None
    steering.asker, steering.is_attended = typed.choose if typed else None, typed is not None
    return typed


def watch_call(tree: Tree, takes_input: Callable[[Any], bool]) -> None:
    """Watch a single call, which has no widget and shows only what holds it up."""
    ask_for_consent(tree, takes_input)
    if not tree.settings.quiet:
        tree.views.append(log.Waits(tree.trace))


@contextmanager
def watch(tree: Tree, *, takes_input: Callable[[Any], bool] = bool, progress: bool = False) -> Iterator[None]:
    """Show `tree` from before its first event until after its last, and set up step mode.

    `takes_input` says whether a kernel's front end can be prompted.
    `progress` is for a command, which prints the answer itself and wants progress lines in a log.
    """
    if on_start := unwatched.on_start.get():
        unwatched.trees.add(tree)
        on_start(tree)
        yield
        return
    kernel, steering, typed = current_kernel(), tree.steering, ask_for_consent(tree, takes_input)
    if tree.settings.step:
        if typed is None:
            lack = "this front end takes no input" if kernel else "this process has no terminal to ask on"
            raise ConfigError(
                f"step=True waits for you before each block, but {lack}, as in a job that runs unattended. "
                "Run it in JupyterLab or in a terminal, or leave out step."
            )
        steering.prompt = typed.review
    with ExitStack() as stack:
        if tree.settings.quiet:
            tree.views.append(log.Lines(tree.trace, "notices"))
        elif kernel:
            from .widget import cell_output

            widget = stack.enter_context(cell_output.live(tree))
            notebook = "cellId" in kernel.get_parent().get("metadata", {})
            patience = _NOTEBOOK_PATIENCE if notebook else _CONSOLE_PATIENCE
            if steering.prompt and hears_clicks() and widget.answered.wait(patience):
                steering.prompt = None
            if hears_clicks():
                steering.asker = partial(_ask, steering, widget.answered, typed, patience)
        elif sys.stderr is not None and sys.stderr.isatty():
            from .terminal.screen import Screen

            screen = Screen(tree, alone=not progress)
            stack.callback(screen.close)
            if typed:
                typed.around = screen.cleared
        else:
            tree.views.append(log.Lines(tree.trace, "progress" if progress else "caveats"))
        yield


def _ask(
    steering: Steering, drawn: Event, typed: Dialogue | None, patience: float, *question: Any
) -> str | None:
    """Ask for consent by the widget's buttons if a front end has drawn it, or else by a typed answer."""
    deadline = time.monotonic() + (patience if typed else 0)
    while time.monotonic() < deadline and not drawn.wait(0.1):
        steering.tree.check()
    if drawn.is_set():
        return steering.wait_for_choice(*question)
    return typed.choose(*question) if typed else None


@contextmanager
def watch_lanes(lanes: list[Lane], draw: Callable[[], TextTable]) -> Iterator[bool]:
    """Show a comparison while it runs. Yields whether its table stays in the cell's output afterwards."""
    quiet = lanes[0].tree.settings.quiet
    if current_kernel() and not quiet:
        from .compare import lanes_widget

        with lanes_widget.live(lanes, draw):
            yield True
    elif sys.stderr is not None and sys.stderr.isatty() and not quiet:
        from .compare import lanes_terminal

        with lanes_terminal.screen(lanes, draw):
            yield False
    else:
        notices = log.Lines(lanes[0].tree.trace, "notices")  # Shared, so that each is printed once.
        for lane in lanes:
            lane.tree.views.append(notices)
        yield False


def display(run: RunSpan) -> None:
    """Show the explorer in a notebook, and text in a terminal."""
    if current_kernel():
        from .widget import cell_output

        cell_output.explore(run)
    else:
        from IPython.display import display as show

        show({"text/plain": log.summary(run.trace, run)}, raw=True)


def audit(findings: Findings, review: Review | None) -> AuditView:
    """Start the user's review, if there is one. On a terminal this returns when that is over."""
    from .audit import report
    from .terminal import review as typed

    text, html = partial(report.text, findings), partial(report.saved, findings)
    if current_kernel():
        from .audit import widget

        if review and not draws_widgets():
            typed.in_input_box(review)
            review = None
        shown = widget.ReviewOutput(review).show if review else partial(widget.show_findings, findings)
        return AuditView(shown, text, html)
    if review and sys.stderr and sys.stderr.isatty() and dialogue.has_terminal():
        typed.on_terminal(review)
    elif review and review.slot is not None:
        raise ConfigError("A review with no judge needs you, in a notebook or on a terminal. Pass judge=.")
    return AuditView(lambda: print(text()), text, html)
