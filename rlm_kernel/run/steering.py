"""How a user steps into a tree while it runs: pause, review blocks, send notes, type into its console."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from ..repl.consent.permissions import Permissions
from ..trace import events as ev
from .console import Console, Line, is_inside_a_line

if TYPE_CHECKING:
    from ..trace.run_span import RunSpan
    from .tree import Tree

RunLine = Callable[[str], None]  # Runs a console line, on the thread of the run that waits.


class Steering:
    """One tree's controls. Any thread may call `stop`, `pause`, `proceed`, `note`, `evaluate` and `decide`."""

    def __init__(self, tree: Tree) -> None:
        self.pause_is_on = False
        self.pauses_after_block = False
        self._stepping = tree.settings.step
        # For a front end that prompts instead of calling `decide`: takes a block, gives its code or None.
        self.prompt: Callable[[str], str | None] | None = None
        # Takes a span's id, a question and its choices, and gives the key of one, or None if nobody is there.
        self.asker: Callable[[str | None, str, dict[str, str]], str | None] | None = None
        self.is_attended = False  # Whether somebody is expected to be there.
        self.tree = tree
        self.permissions = Permissions(self)
        self.console = Console()
        self.between_blocks: set[str] = set()  # The runs that wait there, and so can take a line.
        self._reviewing = threading.Lock()
        self._changed = threading.Condition()
        self._open: set[str] = set()  # Tickets. A console line may ask about a cost while a block waits.
        self._decisions: dict[str, str | None] = {}

    @property
    def paused(self) -> bool:
        """Whether requests are held back. Not while a console line runs, or one that calls a model could never end."""
        return self.pause_is_on and not self.console.is_running

    @property
    def stepping(self) -> bool:
        """Whether each block waits for the user. The trace has it, so that a resume waits too."""
        return self._stepping

    @stepping.setter
    def stepping(self, on: bool) -> None:
        if on != self._stepping and (run := self.tree.trace.run):
            self.tree.emit(ev.StepChanged(parent=run.id, on=on))
        self._stepping = on

    def stop(self) -> None:
        self.tree.halt("interrupted", "Stopped by the user.")

    def pause(self) -> None:
        """Start no further request or block. Those under way finish."""
        self.pauses_after_block = False
        if not self.pause_is_on and not self._open:
            self.pause_is_on = True
            self.tree.emit(ev.Waiting(parent=None, reason="paused"))

    def proceed(self, *, to_end_of_block: bool = False) -> None:
        if self.pause_is_on:
            self.pauses_after_block = to_end_of_block
            self.tree.emit(ev.Waiting(parent=None, reason=None))
            self.pause_is_on = False
            self.wake()

    def note(self, text: str) -> None:
        """Queue a note for the root's next turn."""
        if text.strip() and (run := self.tree.trace.run):
            self.tree.emit(ev.NoteQueued(parent=run.id, text=text))

    def evaluate(self, run: str, code: str) -> None:
        """Run a console line in this run's namespace, as soon as it is between two blocks."""
        if code.strip():
            self.console.add(Line(run, code.strip()))
            self.wake()

    def decide(self, ticket: str, code: str | None) -> None:
        """Answer the `Waiting` event with this ticket: run `code`, or skip the block if it is None."""
        with self._changed:
            if ticket in self._open:
                self._decisions[ticket] = code
                self._open.remove(ticket)
                self._changed.notify_all()

    async def unpaused(self) -> None:
        while self.paused:
            await asyncio.sleep(0.05)

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def rest(self, run: RunSpan, run_line: RunLine) -> None:
        """Between two blocks: run the user's lines, and wait for as long as the tree is paused."""
        if is_inside_a_line(run):
            return
        if self.pauses_after_block and not run.depth and run.iterations:
            self.pause()
        self._wait(lambda: not self.pause_is_on, run, run_line)

    def review(self, run: RunSpan, code: str, run_line: RunLine) -> str | None:
        """Wait until a block of the run's latest iteration may run, and give its code, or None to skip it."""
        self.rest(run, run_line)
        if not self.stepping or is_inside_a_line(run):
            return code
        with self._reviewing:
            self.tree.check()
            if not self.stepping:  # The user ended step mode while this block waited its turn.
                return code
            if self.prompt:
                return self.prompt(code)
            waiting = ev.Waiting(parent=run.iterations[-1].id, reason="step", code=code)
            return self._decision(waiting, run, run_line)

    def confirm(self, batch: str, question: str) -> bool | None:
        """Whether the user agrees to a cost; None if nobody can be asked."""
        with self.turn(batch):
            answer = self.ask(batch, question, {"y": "Go on", "n": "Decline"})
        return None if answer is None else answer == "y"

    def turn(self, span: str | None) -> AbstractContextManager[object]:
        """Hold this to `ask`, so that the user has one thing to answer at a time."""
        # The block that waits for review while a line runs holds the lock.
        return nullcontext() if is_inside_a_line(self.tree.trace.spans.get(span)) else self._reviewing

    def ask(self, span: str | None, question: str, choices: dict[str, str]) -> str | None:
        self.tree.check()
        return self.asker(span, question, choices) if self.asker else None

    def wait_for_choice(self, span: str | None, question: str, choices: dict[str, str]) -> str:
        """Show a question, and give the key that `decide` is then called with."""
        return (
            self._decision(ev.Waiting(parent=span, reason="consent", code=question, choices=choices)) or "n"
        )

    def _decision(
        self, waiting: ev.Waiting, run: RunSpan | None = None, run_line: RunLine | None = None
    ) -> str | None:
        """Show what is `waiting` until `decide` answers it, and then what was shown before, if that still waits."""
        self._open.add(ticket := self.tree.new_id())
        before = self.tree.trace.waiting
        self.tree.emit(replace(waiting, ticket=ticket))
        try:
            self._wait(lambda: ticket not in self._open, run, run_line)
        finally:
            self._open.discard(ticket)
            if before and (before.ticket in self._open or (before.reason == "paused" and self.pause_is_on)):
                self.tree.emit(before)
            else:
                self.tree.emit(ev.Waiting(parent=waiting.parent, reason=None))
        return self._decisions.pop(ticket)

    def _wait(
        self, ready: Callable[[], bool], run: RunSpan | None = None, run_line: RunLine | None = None
    ) -> None:
        """Wait until `ready`, and run the user's lines meanwhile. One typed before the wait ended still runs."""
        resting = {run.id} if run and run.iterations else set()
        self.between_blocks.update(resting)
        try:
            while True:
                self.tree.check()
                with self._changed:
                    is_over = ready()
                    code = self.console.take(run.id) if run and run.iterations else None
                    if code is None:
                        if is_over:
                            return
                        self._changed.wait(0.1)
                if code and run_line:
                    run_line(code)
        finally:
            self.between_blocks.difference_update(resting)
