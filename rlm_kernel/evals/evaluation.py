"""`evaluate`: runs every task that has no result yet, scores it, and appends it to the results file."""

from __future__ import annotations

import math
import re
import sys
import time
from collections.abc import Iterable
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

from .. import settings as configuration
from .. import values
from ..errors import ConfigError, whole_number
from ..inputs.files import locate
from ..models import select
from ..repl.scope import refuse_in_model_code
from ..settings import Settings
from ..support import masking
from ..support.text import digest, plural
from ..version import __version__
from ..views.format import printable
from . import scorers
from .attempt import perform
from .dask import connected
from .results import Plan, Results, Setup
from .results_writer import folder_in, mark_latest, writing
from .schedule import TaskQueue
from .strategies import choose
from .tasks import Suite, Task, load
from .total_budget import TotalBudget

_PARALLEL = 4
# These say where and how fast the work is done, so a resume may change them.
_FREE_SETTINGS = frozenset(
    {"model", "sub_model", "api_base", "api_key", "api_key_file", "price", "concurrency", "max_children"}
    | {"sub_api_base", "sub_api_key", "sub_price"}
    | {"call_timeout", "retries", "max_wait", "step", "quiet", "trace_dir", "trace_data", "cache"}
    | {"sandbox", "sandbox_memory", "kernel", "labels_dir", "coder"}
)


def evaluate(
    tasks: Suite | Iterable[Task],
    *,
    strategies: str | Iterable[str] = "rlm",
    limit: int | None = None,
    parallel: int | None = None,
    budget: float | None = None,
    budget_tokens: int | None = None,
    output: str | Path | None = None,
    scheduler: Any = None,
    **settings: Any,
) -> Results:
    """Run and score the first `limit` tasks under each strategy. The same call again resumes.

    `strategies` are any of direct, code and rlm, or all. `parallel` is how many runs go at once.
    `budget` (USD) and `budget_tokens` hold for all the runs in the results file together; `settings` such as
    `max_cost` hold for each. `output` is that file, by default under `trace_dir`.
    `scheduler` is a Dask `Client`, or its scheduler's address.
    """
    refuse_in_model_code("evaluate")
    suite, names = Suite.of(tasks), choose(strategies)
    for name, number in {"limit": limit, "parallel": parallel, "budget_tokens": budget_tokens}.items():
        if number is not None:
            whole_number(name, number, 1)
    if budget is not None and not (isinstance(budget, int | float) and 0 <= budget < math.inf):
        raise ConfigError(f"budget must be a number of USD, not {budget!r}.")
    named = {task.scorer for task in suite if isinstance(task.scorer, str)}
    loaded = {name: scorers.find(name) for name in named}
    resolved = configuration.resolve(settings)
    models = select.choose(resolved)
    setup = _setup(suite, resolved, models)
    path = _path(output, resolved, setup)
    traces = resolved.trace_dir and path.with_name(f"{path.stem}.traces")
    # Workers get the settings and the choice of model that hold here, whatever their own environment says.
    keywords = {**resolved.given, "model": resolved.model or models[0].model, "trace_dir": traces}
    chosen = suite[:limit]
    wanted = [(task, name) for task in chosen for name in names]

    @cache  # So that a caveat is shown once.
    def say(text: str) -> None:
        if text and not resolved.quiet:
            print(printable(text), file=sys.stderr)

    with writing(path, setup) as writer:
        results, total_budget = writer.results, TotalBudget(writer, budget, budget_tokens)
        _check_unchanged(results, suite)
        mark_latest(path, resolved.trace_dir)
        queue = TaskQueue(wanted, loaded, suite.caveat, keywords, writer, total_budget, say)
        say(f"{suite.name} on {setup.model}: {len(queue.pending())} of {plural(len(wanted), 'run')} to do.")
        for text in (models[0].reason, models[1].reason, suite.caveat, f"Results go to {path}"):
            say(text)
        if queue.pending():
            if scheduler is None:
                for model in models:
                    say(model.open().info.notice)  # Importing litellm is only safe on this thread.
            count, now = len(chosen), time.time()
            plan = Plan(tasks=count, strategies=names, revision=suite.revision, version=__version__, time=now)
            writer.append(plan)
            _work(queue, scheduler, parallel)
    if left := queue.pending():
        why = total_budget.refusal or "A worker lost touch with this process."
        more = " with a larger budget" if total_budget.refusal else ""
        results.stopped = f"Stopped with {plural(len(left), 'run')} to do. {why} Run it again{more} to go on."
    for notice in results.notices:  # A mean of zero with no reason would pass for the model's score.
        print(printable(notice), file=sys.stderr)
    return results


def _work(queue: TaskQueue, scheduler: Any, parallel: int | None) -> None:
    """Do the runs in this process, or on the cluster."""
    if scheduler is None:
        queue.work(partial(perform, ask=queue.total_budget.ask), parallel or _PARALLEL)
    else:
        with connected(scheduler, queue.total_budget) as cluster:
            if not cluster.slots:
                queue.say("The Dask scheduler has no workers yet. Waiting for one.")
            queue.work(cluster.perform, parallel or cluster.slots or _PARALLEL)


def _setup(suite: Suite, settings: Settings, models: tuple[select.Choice, select.Choice]) -> Setup:
    model, sub_model = (c.model if isinstance(c.model, str) else c.model.info.name for c in models)
    chosen = {
        name: value
        for name, value in sorted(settings.given.items())
        if name not in _FREE_SETTINGS and value != getattr(Settings, name)
    }
    return Setup(
        suite=suite.name,
        options=values.jsonable(suite.options),
        unit=suite.unit,
        model=model,
        sub_model=sub_model,
        settings=masking.mask_json(values.jsonable(chosen)),
    )


def _path(output: str | Path | None, settings: Settings, setup: Setup) -> Path:
    if output is not None:
        return locate(output)
    if settings.trace_dir is None:
        raise ConfigError("With trace_dir=None the results have no place to go. Give an output file.")
    name = re.sub(r"[^\w]+", "-", f"{Path(setup.suite).stem} {setup.model.rpartition('/')[2]}")[:80]
    identity = digest(asdict(setup) | {"format": None})[:8]
    return (folder_in(settings.trace_dir) / f"{name}-{identity}.jsonl").absolute()


def _check_unchanged(results: Results, suite: Suite) -> None:
    """Raise if a task that has a result is gone from the suite, or has changed."""
    tasks = {task.id: task for task in suite}
    for id, then in {result.task: result.hash for result in results}.items():
        now = load(tasks[id]).hash if id in tasks else None
        if now != then:
            what = f"has changed (its hash was {then}, and is {now})" if now else "is gone"
            revisions = results.revisions()
            back = f"Go back to revision {revisions[0]}" if revisions else "Put it back as it was"
            raise ConfigError(
                f"Task {id!r} of {suite.name} {what} since its result was written to {results.path}. "
                f"{back}, or give another output."
            )
