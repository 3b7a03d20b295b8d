"""The loop: ask the model, run its blocks, show it the output, until code calls RETURN."""

from __future__ import annotations

from functools import partial

from .. import events as ev
from ..audit.basis import Basis
from ..data import schemas
from ..errors import Halt
from ..repl import Block, BlockResult, Repl
from ..spans import Iteration
from ..support.text import head
from . import lifecycle, prompt, reading, replies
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
        """Only an interrupt or a bug of ours is raised. `warning` goes to the model with the question."""
        tree, repl = self._tree, self._repl
        with (
            lifecycle.ending(tree, self._run, cleanup=partial(repl.close, self._run.objects)),
            tree.on_halt(lambda: repl.stop(tree.halted) if tree.halted else None),
        ):
            message, older = self._conversation.open(question)
            aside = schemas.legend(question.schema or {}) + prompt.variables(repl.open()) + warning
            if not self._conversation.route.info.compact:
                aside += prompt.sizes(self._settings, tree.longest_prompt(), tree.sub_route.info.price)
            self._iterate(message, older, aside)

    def _iterate(self, message: str, older: str, aside: str) -> None:
        """Return once there is an answer. Any other ending raises `Halt`. `older` is `message` in format 1."""
        run, limit, idle = self._run, self._settings.max_iterations, 0
        for number in self._source.iterations(limit):
            iteration = self._ask(number, message, older, aside if number == 1 else "")
            blocks, notes = self._read(iteration)
            self._run_blocks(iteration, blocks)
            older = prompt.observation(iteration.cells, len(blocks), notes)
            message = older + self._conversation.plots.drawn_in(iteration)
            idle = idle + 1 if not blocks and iteration.reply_is_new else 0
            if run.objects.stored is not None or idle == _MOST_IDLE:
                break
        self._conversation.add("user", message, keep=not run.iterations, older=older)  # For a follow-up.
        if idle == _MOST_IDLE:
            last = head(run.iterations[-1].reply, 200)
            raise Halt("failed", f"{_MOST_IDLE} replies in a row had no code. The last was: {last!r}")
        if run.objects.stored is None:
            raise Halt(*self._source.ending(run, limit))
        if estimate := Basis.of(run).estimate():
            self._tree.emit(ev.Notice(parent=run.id, text=estimate))

    def _ask(self, number: int, message: str, older: str, aside: str) -> Iteration:
        """Start an iteration: send the message, the user's notes and what is left of the budget."""
        tree, run, conversation = self._tree, self._run, self._conversation
        tree.check()
        tree.emit(ev.IterationStarted(parent=run.id, id=tree.new_id(), number=number))
        iteration = run.iterations[-1]
        for note in self._source.notes(tree, run):
            tree.emit(ev.NoteAdded(parent=iteration.id, text=note))
            message, older = (f"{text}\n\nA note from the user: {note}" for text in (message, older))
        left = tree.budget.left(priced=tree.route.is_paid or tree.sub_route.is_paid)
        aside += prompt.repeated(run.iterations[:-1], conversation.route.info)
        aside += prompt.status(number, self._settings, run.depth, left, conversation.route.info)
        conversation.add("user", message, aside, keep=number == 1, older=older)
        self._source.reply(tree, run, conversation.key, partial(conversation.ask_model, iteration.id))
        return iteration

    def _read(self, iteration: Iteration) -> tuple[list[str], list[str]]:
        """The reply's blocks, and notes for the model on the parts of it that will not run."""
        parsed = reading.of(iteration)
        self._conversation.add("assistant", parsed.text or "(no reply)")
        return self._source.blocks(iteration, parsed.blocks), parsed.notes

    def _run_blocks(self, iteration: Iteration, blocks: list[str]) -> None:
        """Run the blocks in order, until one fails or calls RETURN."""
        tree = self._tree
        for proposed, code in zip(blocks, self._source.review(tree, iteration, blocks), strict=False):
            ran, cell = proposed if code is None else code, tree.new_id()
            replaced = None if ran == proposed else proposed
            tree.emit(ev.CellStarted(parent=iteration.id, id=cell, code=ran, proposed=replaced))
            if code is None:
                tree.emit(ev.CellEnded(parent=cell, status="skipped"))
                continue
            self._source.execute(tree, self._run, partial(self._execute, iteration))
            if (status := iteration.cells[-1].status) == "interrupted":
                tree.check()
                raise KeyboardInterrupt
            if status != "ok":
                return

    def _execute(self, iteration: Iteration) -> None:
        """Run the iteration's latest cell in the REPL, and end it even if the REPL raises."""
        cell, emit = iteration.cells[-1], self._tree.emit
        block = Block(cell.code, self._settings.cell_timeout, self._settings.max_output_chars)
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
            )
            emit(ended)
            self._tree.notify_of_files(result.notices)


def _is_a_guess(iteration: Iteration) -> bool:
    """Whether the model wrote its answer out as a literal, before it could see this reply's earlier output."""
    *earlier, cell = iteration.cells
    return cell.proposed is None and any(c.outputs for c in earlier) and replies.returns_literal(cell.code)
