"""Keeps a number of an evaluation's runs going, and scores and stores each as it ends."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .. import values
from ..errors import RLMError
from ..support import background
from ..support.text import head
from ..trace import redact, store
from ..views.format import money
from . import scorers
from .attempt import Job, Outcome
from .results import Result
from .results_writer import Writer
from .tasks import Loaded, Task, load
from .total_budget import TotalBudget

_STORED_CHARS = 2000
_GRACE = 15  # Seconds that runs get to end and report, once the evaluation stops.


@dataclass
class TaskQueue:
    """Works through the `wanted` runs. Scoring happens here, so the expected answers stay in this process."""

    wanted: list[tuple[Task, str]]
    named_scorers: dict[str, scorers.Scorer]  # Loaded once, since a scorer may be a file to execute.
    caveat: str
    keywords: dict[str, Any]
    writer: Writer
    total_budget: TotalBudget
    say: Callable[[str], None]
    running: dict[Future[Outcome], tuple[Task, str, Loaded]] = field(default_factory=dict)
    _done: int = 0

    def pending(self) -> list[tuple[Task, str]]:
        """The tasks and strategies that have no result yet."""
        done = {(result.task, result.strategy) for result in self.writer.results}
        return [(task, strategy) for task, strategy in self.wanted if (task.id, strategy) not in done]

    def work(self, perform: Callable[[Job], Outcome], parallel: int) -> None:
        waiting, budget = deque(self.pending()), self.total_budget
        self._done = len(self.wanted) - len(waiting)
        latest: tuple[Task, Loaded] | None = None
        try:
            while self.running or (waiting and not budget.refusal):
                while waiting and not budget.refusal and len(self.running) < parallel:
                    task, strategy = waiting.popleft()
                    latest = latest if latest and latest[0] is task else (task, load(task))
                    job = Job(strategy, task.query, latest[1].context, self.keywords, budget.cost is not None)
                    self.running[background.submit(partial(perform, job), "eval")] = task, strategy, latest[1]
                for future in wait(self.running, 0.2, FIRST_COMPLETED).done:
                    self._collect(future)
                if budget.error:
                    raise budget.error
        finally:
            self._wind_down()

    def _wind_down(self) -> None:
        """Stop what still runs, and keep the answers that came in the meantime."""
        self.total_budget.stopped = True
        try:
            for future in wait(self.running, _GRACE).done:
                with suppress(RLMError):
                    self._collect(future)
        finally:
            self.total_budget.close()

    def _collect(self, future: Future[Outcome]) -> None:
        task, strategy, loaded = self.running.pop(future)
        outcome = future.result()
        if outcome.files and outcome.trace:
            self.say(store.receive(outcome.files, outcome.trace) or "")
        if outcome.cut_short:
            return
        facts, score = dict(outcome.facts), 0.0
        if facts["status"] == "returned":
            scorer = self.named_scorers[task.scorer] if isinstance(task.scorer, str) else task.scorer
            score, problem = scorers.judge(scorers.find(scorer), outcome.answer, task.answer)
            if problem:
                facts |= {"cause": "scorer", "error": problem}
        if facts["error"] and self.keywords.get("trace_data") is False:
            facts["error"] = redact.LEFT_OUT
        facts["caveats"] = list(dict.fromkeys(filter(None, [*facts.get("caveats", ()), self.caveat])))
        result = Result(
            task=task.id,
            strategy=strategy,
            hash=loaded.hash,
            length=loaded.length,
            score=score,
            answer=_brief(outcome.answer),
            expected=_brief(values.jsonable(task.answer)),
            trace="/".join(outcome.trace.parts[-2:]) if outcome.trace else None,
            **facts,
        )
        self.writer.append(result)
        self._done += 1
        self._show(result)

    def _show(self, result: Result) -> None:
        for caveat in result.caveats:
            self.say(caveat)
        results, total = self.writer.results, len(self.wanted)
        cause = f" ({result.cause})" if result.cause else ""
        self.say(
            f"[{self._done}/{total}] {result.task} {result.strategy}: {result.score:.2f}{cause} | "
            f"mean {results.scores[result.strategy]:.3f}, cost {money(results.cost)}"
        )


def _brief(data: Any) -> Any:
    """JSON data as it is, or the start of its text. The trace has the whole of an answer."""
    return data if len(text := values.as_text(data)) <= _STORED_CHARS else head(text, _STORED_CHARS)
