"""`compare`: runs one task under all three strategies at once, each in a lane of its own."""

from __future__ import annotations

import sys
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from typing import Any

from .. import values
from ..errors import ConfigError, require
from ..repl.scope import state
from ..support import background
from ..trace.run_span import RunSpan
from ..views.compare import lanes as view
from ..views.compare.lanes import Lane
from ..views.show import watch_lanes
from ..views.text_table import TextTable
from . import outcomes, scorers, strategies
from .scorers import Scorer

_GRACE = 15  # Seconds that the lanes get to end after an interrupt.


class Comparison(dict[str, RunSpan]):
    """The `Run` of "direct", "code" and "rlm". It shows as a table.

    `scores` has each lane's score from 0 to 1, or None if nothing was expected. A lane with no answer scores 0.
    """

    def __init__(self, lanes: list[Lane], table: TextTable, shown_in: int | None) -> None:
        super().__init__({lane.name: run for lane in lanes if (run := lane.tree.trace.run)})
        self.scores = {lane.name: lane.score for lane in lanes}
        self.table, self._shown_in = table, shown_in

    def summary(self) -> dict[str, dict[str, Any]]:
        """Each lane in brief, as JSON data."""
        return {
            name: {"answer": outcomes.answer(run), "score": self.scores[name]}
            | outcomes.facts(run)
            | {"trace": run.path and str(run.path)}
            for name, run in self.items()
        }

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each lane."""
        return require("pandas", "tables").DataFrame.from_dict(self.summary(), orient="index")

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if self._shown_in != _execution_count():  # The cell that ran it shows the table already.
            display({"text/plain": repr(self), "text/html": self._repr_html_()}, raw=True)


def _execution_count() -> int:
    return int(sys.modules["IPython"].get_ipython().execution_count)


def compare(rlm: object, query: str, context: Any, **options: Any) -> Comparison:
    """`rlm.compare`. It takes the `options` of `run_lanes`, and passes an interrupt on."""
    comparison, interrupted = run_lanes(rlm, query, context, **options)
    if interrupted:
        state.last = comparison.get("rlm", state.last)  # The other lanes are in rlm.runs().
        raise KeyboardInterrupt
    return comparison


def run_lanes(
    rlm: object,
    query: str,
    context: Any,
    *,
    expected: Any = None,
    scorer: str | Scorer = "auto",
    returns: Any = None,
    tools: Any = None,
    **settings: Any,
) -> tuple[Comparison, bool]:
    """Run the three lanes side by side. Each has the limits in `settings` to itself. `rlm` is as for `Launch.run`.

    Returns the comparison, which may be unfinished, and whether an interrupt ended it.
    """
    score = scorers.find(scorer)
    if expected is None and scorer != "auto":
        raise ConfigError("A scorer needs the expected answer: give expected too.")
    launches = {
        name: strategies.prepare(name, query, context, settings, returns, tools)
        for name in strategies.STRATEGIES
    }
    lanes = [Lane(name, launch.tree) for name, launch in launches.items()]
    draw = partial(view.table, query, lanes, None if expected is None else values.preview(expected, 200))

    def work(lane: Lane) -> None:
        with suppress(KeyboardInterrupt):  # No signal reaches this thread: it can only be model code's.
            launches[lane.name].run(rlm)
        run = lane.tree.trace.run
        if expected is not None and run:
            answered = run.status == "returned"
            judged = scorers.judge(score, outcomes.answer(run), expected) if answered else (0.0, None)
            lane.score, lane.problem = judged

    running, interrupted = [], False
    with watch_lanes(lanes, draw) as stays:
        try:
            for lane in lanes:
                running.append(background.submit(partial(work, lane), lane.name))
            while wait(running, 0.1).not_done:
                if any(each.done() and each.exception() for each in running):
                    _stop(lanes)
        except KeyboardInterrupt:
            interrupted = True
            _stop(lanes)
        for ended in wait(running, _GRACE).done:
            ended.result()
    return Comparison(lanes, draw(), _execution_count() if stays else None), interrupted


def _stop(lanes: list[Lane]) -> None:
    for lane in lanes:
        lane.tree.steering.stop()
