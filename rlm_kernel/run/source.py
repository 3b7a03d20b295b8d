"""Where a run's replies, cells and calls come from: made live, or taken from an earlier attempt.

The loop, the caller, batches and the host ask a `Source` and never know which they have. This class is the
live one. `RecordedLabels`, `RecordedCalls` and `RecordedTurns` override it for replay, resume, fork and follow-ups.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..records.job import Found, Job, Wanted
from ..trace import events as ev
from ..trace.run_span import RunSpan
from ..trace.spans import BatchSpan, Iteration
from .steering import RunLine
from .tree import Tree


class Source:
    exact = False  # Whether a cell that had finished is running again.

    def iterations(self, limit: int) -> Iterable[int]:
        """The numbers of the iterations that the run may have."""
        return range(1, limit + 1)

    def begin(self, tree: Tree, run: RunSpan) -> None:
        """Queue the notes that the run inherits."""

    def before_turn(self, tree: Tree, run: RunSpan, run_line: RunLine) -> None:
        """Wait out a pause before the next message is worded, so that it has all that the user did meanwhile."""
        tree.steering.rest(run, run_line)

    def notes(self, tree: Tree, run: RunSpan) -> None:
        """Put the user's notes into the run's latest iteration."""
        for text in () if run.depth else tuple(tree.trace.notes):
            tree.emit(ev.NoteAdded(parent=run.iterations[-1].id, text=text, queued=True))

    def aside(self, iteration: Iteration, current: str) -> str:
        """What is sent with an iteration's message: the user's variables, what is left of the budget and the like."""
        return current

    def reply(self, tree: Tree, run: RunSpan, key: str, ask_model: Callable[[], None]) -> None:
        """Put a reply into the run's latest iteration. `key` identifies the history that it answers."""
        ask_model()

    def blocks(self, iteration: Iteration, parsed: list[str]) -> list[str]:
        """The blocks of an iteration's reply, given those that the parser found."""
        return parsed

    def lines(self, iteration: Iteration) -> list[str]:
        """The console lines to repeat, now that the iteration has come so far."""
        return []

    def review(self, tree: Tree, run: RunSpan, blocks: list[str], run_line: RunLine) -> Iterator[str | None]:
        """For each block in turn, the code to run, which the user may have edited, or None to skip it."""
        for block in blocks:
            tree.check()
            code = tree.steering.review(run, block, run_line)
            tree.check()  # To quit at a block is not to skip it.
            yield code

    def execute(self, tree: Tree, run: RunSpan, run_block: Callable[[], None]) -> None:
        """Bring the run's latest cell to its end."""
        run_block()

    def ending(self, run: RunSpan, limit: int) -> tuple[ev.Status, str]:
        """The status and error of a run that used up its iterations with no answer."""
        advice = f"Go on with resume(max_iterations={2 * limit})."
        return "max_iterations", f"There was no RETURN in {limit} iterations. {advice}"

    def next_batch(self, start: ev.BatchStarted) -> list[BatchSpan]:
        """The batches that earlier attempts had in this one's place. Raises `BudgetError` if it is refused again."""
        return []

    def find(self, placed: list[BatchSpan], job: Job, wanted: Wanted) -> Iterable[Found]:
        """The stage that serves what earlier attempts hold for a batch's records."""
        return ()

    def labels(self, question: str) -> Iterable[ev.Label]:
        """The labels that earlier attempts hold for a question. A trace has them wherever it is sent."""
        return ()

    def estimate(self, key: str) -> dict[str, Any] | None:
        """The figures that the same use of `estimate` gave in an earlier attempt."""
        return None

    def child(self, key: str) -> Source:
        """The source of the next child run with this key."""
        return self
