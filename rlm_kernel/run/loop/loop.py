"""The loop: ask the model, run its blocks, show it the output, until code calls RETURN."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial

from ...answers import schemas
from ...audit.basis import Basis
from ...errors import Halt
from ...repl.protocol import Block, BlockResult, Repl
from ...support.text import digest, head
from ...trace import events as ev
from ...trace.spans import Cell, Iteration
from .. import flow
from ..source import Turn
from . import lifecycle, namespaces, prompt, reading
from .conversation import Conversation
from .left_files import LeftFiles
from .question import Question

_MOST_IDLE = 3  # Replies in a row with no code.


class Loop:
    """Takes one run from its question to its end."""

    def __init__(self, conversation: Conversation, repl: Repl) -> None:
        self._conversation, self._repl, self._run = conversation, repl, conversation.run
        caller = conversation.caller
        self._tree, self._settings, self._source = caller.tree, caller.settings, caller.source
        self._files = self._tree.steering.permissions.files
        if not self._run.depth:
            self._files.left_before = LeftFiles(self._tree, self._run)

    def drive(self, question: Question, warning: str = "") -> None:
        """Run the loop, and end the run in the trace. Only an interrupt or a bug of ours is raised.

        `warning` goes to the model with the question.
        """
        tree, repl = self._tree, self._repl
        with (
            namespaces.opened(self._run, repl),
            lifecycle.ending(tree, self._run, cleanup=partial(repl.close, self._run.objects)),
            tree.on_halt(lambda: repl.stop(tree.halted) if tree.halted else None),
        ):
            if not self._run.depth:  # If this run has no new turn, a follow-up takes them.
                for text in self._source.next_notes:
                    tree.steering.note(text)
            message = self._conversation.open(question)
            aside = schemas.legend(question.schema or {}) + prompt.variables(repl.open()) + warning
            if not self._conversation.route.info.compact:
                aside += prompt.sizes(self._settings, tree.longest_prompt(), tree.sub_route.info.price)
                if not self._settings.sandbox:
                    allowed = tree.steering.permissions.allowed()
                    aside += prompt.consent(allowed, attended=tree.steering.is_attended)
            try:
                self._iterate(message, aside)
            finally:
                for code in tree.steering.console.drop(self._run.id):
                    tree.notify(f"Your console line {head(code, 200)!r} did not run, as the run ended first.")

    def _iterate(self, message: str, aside: str) -> None:
        """Return once there is an answer. Any other ending raises `Halt`."""
        run, limit, idle = self._run, self._settings.max_iterations, 0
        turns = self._source.turns
        report: Callable[[], str] | None = None
        for number in range(1, max(len(turns), 0 if self._source.stop_at_end else limit) + 1):
            turn = turns[number - 1] if number <= len(turns) else None
            if turn is None:  # Before the message is worded, so that it has all that the user did in a pause.
                self._tree.steering.rest(run, self._run_typed_line)
            message = report() if report else message
            iteration = self._ask(number, turn, message, aside if number == 1 else "")
            blocks, notes = self._read(iteration, turn)
            self._run_blocks(iteration, blocks, deque(turn.cells if turn else ()))
            report = partial(self._report, iteration, len(blocks), notes)
            idle = idle + 1 if not blocks and turn is None else 0
            if run.objects.stored is not None or idle == _MOST_IDLE:
                break
        message = report() if report else message
        self._conversation.add("user", message, keep=not run.iterations)  # For a follow-up.
        if idle == _MOST_IDLE:
            last = head(run.iterations[-1].reply, 200)
            raise Halt("failed", f"{_MOST_IDLE} replies in a row had no code. The last was: {last!r}")
        if run.objects.stored is None:
            raise Halt(*self._source.ending(run, limit))
        if estimate := Basis.of(run).estimate():
            self._tree.notify(estimate, run)

    def _report(self, iteration: Iteration, blocks: int, notes: list[str]) -> str:
        """What to tell the model of an iteration."""
        observation = prompt.observation(iteration.all_cells, blocks, notes)
        return observation + self._conversation.add_plots(iteration)

    def _ask(self, number: int, turn: Turn | None, message: str, aside: str) -> Iteration:
        """Start an iteration: send the message, the user's notes and what is left of the budget.

        If there is a recorded `turn`, it gives the notes and the reply.
        """
        tree, run, conversation = self._tree, self._run, self._conversation
        tree.check()
        tree.emit(ev.IterationStarted(parent=run.id, id=tree.new_id(), number=number))
        iteration = run.iterations[-1]
        queued = [] if run.depth else tree.trace.notes.copy()
        for text in turn.notes if turn else queued:
            tree.emit(ev.NoteAdded(parent=iteration.id, text=text, queued=turn is None))
            message += f"\n\nA note from the user: {iteration.notes[-1]}"
        left = tree.budget.left(priced=tree.route.is_paid or tree.sub_route.is_paid)
        aside += prompt.repeated(run.iterations[:-1], conversation.route.info)
        aside += prompt.status(number, self._settings, run.depth, left, conversation.route.info)
        if turn and self._source.stop_at_end:
            aside = turn.aside  # A history that stays byte for byte is still in the provider's cache.
        conversation.add("user", message, aside, keep=number == 1)
        if number == self._settings.max_iterations:  # What it says when hurried must not serve a longer run.
            conversation.key = digest(conversation.key, "last")
        if turn:
            tree.budget.count_calls(run.depth > 0)
            call, key = tree.new_id(), conversation.key
            tree.emit(
                ev.CallStarted(parent=iteration.id, id=call, model=turn.model, key=key, source=turn.source)
            )
            tree.emit(ev.repeated(turn.end, call))
        else:
            conversation.ask_model(iteration.id)
        return iteration

    def _read(self, iteration: Iteration, turn: Turn | None) -> tuple[list[str], list[str]]:
        """The reply's blocks, and notes for the model on the parts of it that will not run."""
        parsed = reading.of(iteration)
        self._conversation.add_reply(parsed)
        # The recorded cells win, since today's parser may read the reply otherwise than it did then.
        cells = [cell for cell in turn.cells if not cell.console] if turn else []
        recorded = [cell.code if cell.proposed is None else cell.proposed for cell in cells]
        return recorded + parsed.blocks[len(recorded) :], parsed.notes

    def _run_blocks(self, iteration: Iteration, blocks: list[str], recorded: deque[Cell]) -> None:
        """Run the blocks in order, until one fails or calls RETURN. Only those not `recorded` wait for the user."""
        tree = self._tree
        self._repeat_lines(recorded)
        for proposed in blocks:
            tree.check()
            then = recorded.popleft() if recorded else None
            if self._source.stop_at_end and not (then and then.finished):
                return
            if then:
                code = None if then.status == "skipped" else then.code
            else:
                code = tree.steering.review(self._run, proposed, self._run_typed_line)
                tree.check()  # To quit at a block is not to skip it.
            if code is None:
                tree.emit(ev.CellStarted(parent=iteration.id, id=(cell := tree.new_id()), code=proposed))
                tree.emit(ev.CellEnded(parent=cell, status="skipped"))
            else:
                self._run_cell(code, then, proposed=None if code == proposed else proposed)
            if (status := iteration.cells[-1].status) != "returned":
                self._repeat_lines(recorded)
            if status not in ("ok", "skipped"):
                return

    def _repeat_lines(self, recorded: deque[Cell]) -> None:
        """Run again the console lines that come next in a recorded turn. One that was stopped might never end."""
        while recorded and recorded[0].console:
            if (line := recorded.popleft()).is_stopped_line:
                self._source.skip(line.batches)
            else:
                self._run_cell(line.code, line, console=True)

    def _run_typed_line(self, code: str) -> None:
        with self._tree.steering.console.running(self._repl.cancel):
            cell = self._run_cell(code, None, console=True)
        left = cell.changed + cell.maybe_changed
        if cell.status == "skipped" and left:
            self._tree.notify(
                f"A console line was stopped, and what it did to {', '.join(left)} cannot be taken back. "
                "A replay leaves that line out, so it may differ."
            )

    def _run_cell(
        self, code: str, recorded: Cell | None, *, proposed: str | None = None, console: bool = False
    ) -> Cell:
        tree, iteration = self._tree, self._run.iterations[-1]
        tree.check()
        id = tree.new_id()
        tree.emit(ev.CellStarted(parent=iteration.id, id=id, code=code, proposed=proposed, console=console))
        self._source.execute(tree, self._run, recorded, partial(self._execute, iteration))
        if (cell := iteration.all_cells[-1]).status == "interrupted":
            tree.check()
            raise KeyboardInterrupt
        return cell

    def _execute(self, iteration: Iteration) -> None:
        """Run the iteration's latest cell in the REPL, and end it even if the REPL raises."""
        cell, emit = iteration.all_cells[-1], self._tree.emit
        block = Block(cell.code, self._settings.cell_timeout, self._settings.max_output_chars, cell.console)
        result = BlockResult("interrupted")
        try:
            result = self._repl.execute(
                block, lambda shown: emit(ev.OutputChanged(parent=cell.id, outputs=shown))
            )
        finally:
            held = result.status == "returned" and _is_a_guess(iteration)
            if result.status == "returned" and not held:
                self._run.objects.value, self._run.objects.stored = result.value, result.stored
            ended = ev.CellEnded(
                parent=cell.id,
                status="held" if held else result.status,
                outputs=result.outputs,
                error=prompt.HELD if held else result.error,
                variables=result.variables,
                needs=result.needs,
                fingerprints=result.fingerprints,
                changed=result.changed,
                maybe_changed=result.maybe_changed,
                wrote=self._files.end_block(self._run.id),
            )
            kept = [] if self._run.depth else self._tree.set_aside.put_back()
            namespaces.remember(self._run, cell, result.digests)
            emit(ended)
            self._tree.notify_of_files(result.notices + kept)


def _is_a_guess(iteration: Iteration) -> bool:
    """Whether the model wrote its answer out as a literal, before it could see this reply's earlier output."""
    *earlier, cell = iteration.cells
    return cell.proposed is None and any(c.outputs for c in earlier) and flow.returns_literal(cell.code)
