"""Replays a run for the widget's Recompute button, on a thread of its own and with no view."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...errors import RLMError
from ...run.tree import Tree
from ...support import background
from ...trace.run_span import RunSpan
from .. import format
from ..html.answer import Recomputed
from ..tables import answers
from ..unwatched import on_start


class Recomputer:
    """Makes one replay at a time, and calls `changed` whenever there is a new `result`."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self.result: Recomputed | None = None
        self._changed = changed
        self._tree: Tree | None = None

    def start(self, run: RunSpan) -> None:
        if not (self.result and self.result.is_running):
            self.result = begun = Recomputed(len(run.trace.events))
            self._changed()
            background.spawn(lambda: self._work(run, begun.events), "recompute")

    def stop(self) -> None:
        if tree := self._tree:
            tree.steering.stop()

    def _work(self, run: Any, events: int) -> None:
        """`run` is a `Run`, which imports this module in its turn."""
        on_start.set(lambda tree: setattr(self, "_tree", tree))
        try:
            self.result = self._outcome(run, run.recompute(), events)
        except (Exception, KeyboardInterrupt) as error:
            reason = str(error) if isinstance(error, RLMError) else repr(error)
            self.result = Recomputed(events, problem=f"The run cannot be replayed from here. {reason}")
        self._tree = None
        self._changed()

    def _outcome(self, run: RunSpan, again: RunSpan, events: int) -> Recomputed:
        if self._tree and (missed := self._tree.missed):
            problem = (
                f"With these changes the code needs a call that was never made, so nothing was sent. {missed} "
                f"To pay for it, fork the run: rlm.load({run.id!r}).fork({len(run.iterations)})."
            )
            return Recomputed(events, problem=problem if run.path else problem.rpartition(": ")[0] + ".")
        if again.stored_value is None:
            return Recomputed(events, problem=f"The replay gave no answer. {again.error or ''}")
        notices = tuple(text for text in again.notices if text not in run.notices)
        return Recomputed(
            events,
            again.id,
            again.stored_value,
            answers.of_answer(again),
            notices=notices,
            is_estimate=format.is_estimate(again),
        )
