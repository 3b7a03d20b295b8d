"""The loop: ask the model, run its blocks, show it the output, until code calls RETURN."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ...answers import schemas
from ...audit.basis import Basis
from ...errors import Halt
from ...repl.protocol import Block, BlockResult, Repl
from ...support.text import digest, head
from ...trace import events as ev
from ...trace.spans import Iteration
from . import lifecycle, namespaces, prompt, reading, replies
from .conversation import Conversation
from .question import Question

_MOST_IDLE = 3  # Replies in a row with no code.


class Loop:
    """Takes one run from its question to its end."""

    def __init__(self, conversation: Conversation, repl: Repl) -> None:
        self._conversation, self._repl, self._run = conversation, repl, conversation.run
        caller = conversation.caller
        self._tree, self._settings, self._source = caller.tree, caller.settings, caller.source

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
            self._source.begin(tree, self._run)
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
        report: Callable[[], str] | None = None
        for number in self._source.iterations(limit):
            self._source.before_turn(self._tree, run, self._run_typed_line)
            message = report() if report else message
            iteration = self._ask(number, message, aside if number == 1 else "")
            blocks, notes = self._read(iteration)
            self._run_blocks(iteration, blocks)
            report = partial(self._report, iteration, len(blocks), notes)
            idle = idle + 1 if not blocks and iteration.reply_is_new else 0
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

    def _ask(self, number: int, message: str, aside: str) -> Iteration:
        """Start an iteration: send the message, the user's notes and what is left of the budget."""
        tree, run, conversation = self._tree, self._run, self._conversation
        tree.check()
        tree.emit(ev.IterationStarted(parent=run.id, id=tree.new_id(), number=number))
        iteration = run.iterations[-1]
        self._source.notes(tree, run)
        for note in iteration.notes:
            message += f"\n\nA note from the user: {note}"
        left = tree.budget.left(priced=tree.route.is_paid or tree.sub_route.is_paid)
        aside += prompt.repeated(run.iterations[:-1], conversation.route.info)
        aside += prompt.status(number, self._settings, run.depth, left, conversation.route.info)
        conversation.add("user", message, self._source.aside(iteration, aside), keep=number == 1)
        if number == self._settings.max_iterations:  # What it says when hurried must not serve a longer run.
            conversation.key = digest(conversation.key, "last")
        self._source.reply(tree, run, conversation.key, partial(conversation.ask_model, iteration.id))
        return iteration

    def _read(self, iteration: Iteration) -> tuple[list[str], list[str]]:
        """The reply's blocks, and notes for the model on the parts of it that will not run."""
        parsed = reading.of(iteration)
        self._conversation.add_reply(parsed)
        return self._source.blocks(iteration, parsed.blocks), parsed.notes

    def _run_blocks(self, iteration: Iteration, blocks: list[str]) -> None:
        """Run the blocks in order, until one fails or calls RETURN."""
        tree = self._tree
        self._repeat_lines(iteration)
        reviewed = self._source.review(tree, self._run, blocks, self._run_typed_line)
        for proposed, code in zip(blocks, reviewed, strict=False):
            ran, cell = proposed if code is None else code, tree.new_id()
            replaced = None if ran == proposed else proposed
            tree.emit(ev.CellStarted(parent=iteration.id, id=cell, code=ran, proposed=replaced))
            if code is None:
                tree.emit(ev.CellEnded(parent=cell, status="skipped"))
            else:
                self._source.execute(tree, self._run, partial(self._execute, iteration))
                self._end_if_interrupted(iteration)
            if (status := iteration.cells[-1].status) != "returned":
                self._repeat_lines(iteration)
            if status not in ("ok", "skipped"):
                return

    def _repeat_lines(self, iteration: Iteration) -> None:
        """Run again the console lines that the user typed at this point of a recorded run."""
        for code in self._source.lines(iteration):
            self._start_line(iteration, code)
            self._source.execute(self._tree, self._run, partial(self._execute, iteration))
            self._end_if_interrupted(iteration)

    def _run_typed_line(self, code: str) -> None:
        iteration = self._run.iterations[-1]
        with self._tree.steering.console.running(self._repl.cancel):
            self._start_line(iteration, code)
            self._source.execute(self._tree, self._run, partial(self._execute, iteration))
        self._end_if_interrupted(iteration)
        cell = iteration.all_cells[-1]
        left = cell.changed + cell.maybe_changed
        if cell.status == "skipped" and left:
            self._tree.notify(
                f"A console line was stopped, and what it did to {', '.join(left)} cannot be taken back. "
                "A replay leaves that line out, so it may differ."
            )

    def _start_line(self, iteration: Iteration, code: str) -> None:
        self._tree.check()
        self._tree.emit(ev.CellStarted(parent=iteration.id, id=self._tree.new_id(), code=code, console=True))

    def _end_if_interrupted(self, iteration: Iteration) -> None:
        if iteration.all_cells[-1].status == "interrupted":
            self._tree.check()
            raise KeyboardInterrupt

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
                wrote=self._tree.steering.permissions.files.end_block(self._run.id),
            )
            kept = [] if self._run.depth else self._tree.set_aside.put_back()
            namespaces.remember(self._run, cell, result.digests)
            emit(ended)
            self._tree.notify_of_files(result.notices + kept)


def _is_a_guess(iteration: Iteration) -> bool:
    """Whether the model wrote its answer out as a literal, before it could see this reply's earlier output."""
    *earlier, cell = iteration.cells
    return cell.proposed is None and any(c.outputs for c in earlier) and replies.returns_literal(cell.code)
