"""Where a run's replies, cells and calls come from: made live, or taken from an earlier attempt.

The loop takes a `Source`'s recorded turns, if it has any, and the caller, batches and the host ask it for answers. This
class is the live one. `RecordedLabels`, `RecordedCalls` and `RecordedTurns` override it for reruns and follow-ups.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..records.job import Found, Job, Wanted
from ..support.text import fenced
from ..trace import events as ev
from ..trace.run_span import RunSpan
from ..trace.spans import BatchSpan, Cell
from .tree import Tree


@dataclass(frozen=True)
class Turn:
    """A reply that needs no model: one from an earlier run, or code that the user wrote in its place."""

    model: str
    source: ev.CallSource
    end: ev.CallEnded
    notes: Sequence[str] = ()
    cells: Sequence[Cell] = ()  # With the user's console lines.
    aside: str = ""

    @classmethod
    def of_code(cls, code: str, notes: Sequence[str] = ()) -> Turn:
        return cls("user", "user", ev.CallEnded(parent=None, reply=fenced(code, "repl")), notes)


class Source:
    turns: Sequence[Turn] = ()  # The run begins with these.
    stop_at_end = False  # Whether it ends with them too, so that no model is asked.
    next_notes: Sequence[str] = ()  # The user's notes for the first turn after them.
    exact = False  # Whether a cell that had finished is running again.

    def execute(self, tree: Tree, run: RunSpan, recorded: Cell | None, run_block: Callable[[], None]) -> None:
        """Bring the run's latest cell to its end. It repeats the `recorded` cell of a turn, if there is one."""
        run_block()

    def skip(self, batches: Iterable[BatchSpan]) -> None:
        """Count these recorded batches as having come before, without making them again."""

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
