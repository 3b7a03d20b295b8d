"""Shows a comparison on a terminal while it runs, and stops a lane when its number is pressed."""

from __future__ import annotations

import os
import select
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from rich.console import Group
from rich.tree import Tree as Branch

from ...support import background
from ..redraw import Redrawer
from ..terminal.screen import add_batches, add_iteration, row, transient
from ..text_table import TextTable, console
from .lanes import ABOUT, Lane

_CODE_LINES = 3


@contextmanager
def screen(lanes: list[Lane], draw: Callable[[], TextTable]) -> Iterator[None]:
    with transient(console(sys.stderr)) as live, _keys(lanes) as listening:
        hint = "Ctrl-C stops all lanes."
        if listening:
            hint = "Press a lane's number to stop it, or Ctrl-C to stop all."

        def redraw() -> None:
            branches = (_branch(number, lane) for number, lane in enumerate(lanes, 1))
            live.update(Group(draw(), "", *branches, row((hint, "dim"))), refresh=True)

        with closing(Redrawer(redraw, *(lane.tree for lane in lanes))):
            yield


def _branch(number: int, lane: Lane) -> Branch:
    """A lane's latest iteration, with its batches and the first lines of its code."""
    branch = Branch(row((f"{number} {lane.name} ", "bold"), (ABOUT[lane.name], "dim")), guide_style="dim")
    with lane.tree.lock:
        if (run := lane.tree.trace.run) and run.ended is None:
            add_batches(branch, run.own_batches)
            for iteration in run.iterations[-1:]:
                add_iteration(branch, iteration)
                for cell in iteration.cells[-1:]:
                    for line in cell.code.splitlines()[:_CODE_LINES]:
                        branch.add(row((line, "cyan")))
    return branch


@contextmanager
def _keys(lanes: list[Lane]) -> Iterator[bool]:
    """Read keys from the terminal itself, since stdin may hold the context. Yields whether that is possible."""
    done = threading.Event()

    def listen(terminal: int) -> None:
        while not done.is_set():
            if select.select([terminal], [], [], 0.1)[0]:
                pressed = os.read(terminal, 1).decode(errors="ignore")
                for number, lane in enumerate(lanes, 1):
                    if pressed == str(number):
                        lane.tree.steering.stop()

    with ExitStack() as stack:
        listening = False
        with suppress(ImportError, OSError):  # Windows has no termios, and a daemon no terminal.
            import termios
            import tty

            terminal = os.open(os.ttyname(sys.stderr.fileno()), os.O_RDONLY | os.O_NOCTTY)
            stack.callback(os.close, terminal)
            if listening := os.tcgetpgrp(terminal) == os.getpgrp():  # Reading would suspend a background job.
                stack.callback(termios.tcsetattr, terminal, termios.TCSAFLUSH, termios.tcgetattr(terminal))
                tty.setcbreak(terminal)
                stack.callback(background.spawn(lambda: listen(terminal), "keys").join)
                stack.callback(done.set)
        yield listening
