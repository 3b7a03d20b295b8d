"""Runs one task under one strategy, in this process or on a worker, without seeing its expected answer."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import ConfigError, SetupError
from ..models.model import FATAL
from ..run.rlm import rlm
from ..run.tree import Tree
from ..support import background
from ..trace.run_span import RunSpan
from . import strategies
from .outcomes import answer, cause, facts
from .total_budget import AskBudget, RunBudget


@dataclass(frozen=True)
class Job:
    strategy: str
    query: str
    context: Any = field(repr=False)
    keywords: dict[str, Any] = field(repr=False)
    priced: bool  # Whether there is a total budget in USD, so that each model needs a price.


@dataclass
class Outcome:
    """What a job came to. `facts` are fields of a `Result`. `answer` is JSON, which scores alike anywhere."""

    facts: dict[str, Any]
    answer: Any = None
    trace: Path | None = None
    files: dict[str, bytes] = field(default_factory=dict)  # The trace, if it was written on another machine.
    cut_short: bool = False  # The evaluation stopped the run, so it is not scored.


def perform(job: Job, ask: AskBudget) -> Outcome:
    launch = strategies.prepare(job.strategy, job.query, job.context, job.keywords)
    tree = launch.tree
    for info in (tree.route.info, tree.sub_route.info):
        if job.priced and info.price is None and not info.reports_cost:
            raise ConfigError(
                f"A total budget in USD cannot be held, because {info.name} has no listed price. "
                "Set price=(input, output) in USD per million tokens, or use budget_tokens."
            )
    tree.budget = budget = RunBudget(tree, ask)
    heartbeat = background.Pending(budget.heartbeat()).start()
    try:
        with suppress(KeyboardInterrupt):  # No signal reaches this thread: it can only be model code's.
            launch.run(rlm)
    finally:
        heartbeat.cancel()
        background.Pending(budget.end()).result()
    run = tree.trace.run
    assert run is not None
    _check_reached(tree, run)
    return Outcome(facts(run), answer(run), run.path, cut_short=budget.cut_short and run.status != "returned")


def _check_reached(tree: Tree, run: RunSpan) -> None:
    """Raise if the model was never usable. Otherwise a bad key would store a zero for every task."""
    for call in (*run.root_calls(), *run.calls_below()):
        if call.failure in FATAL:
            raise SetupError(call.error or "", call.failure)
    if run.status == "failed" and not run.iterations and not run.start.plain:  # Its kernel did not start.
        raise ConfigError(run.error or "")
    if cause(run) == "unreachable":
        raise SetupError(run.error or f"{tree.route.info.name} cannot be reached.", "unreachable")
