"""Runs jobs on Dask workers, which ask the caller's `TotalBudget` through queues and send their traces back."""

from __future__ import annotations

import secrets
import tempfile
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import ConfigError, require
from ..support import background
from ..support.text import head
from .attempt import Job, Outcome, perform
from .total_budget import Amount, BudgetRequest, TotalBudget, Verdict

_REPLY_TIMEOUT = 60  # Seconds after which a worker takes the caller for dead, and stops its run.


class Cluster:
    """Submits jobs and answers their budget requests. `slots` is how many threads the workers had at the start."""

    def __init__(self, client: Any, total_budget: TotalBudget) -> None:
        self._distributed = require("distributed", "dask")
        self._client, self._total_budget = client, total_budget
        self.slots = sum(client.nthreads().values())
        self._futures: set[Any] = set()
        self._inbox = self._distributed.Queue(f"rlm-{secrets.token_hex(8)}", client=client)
        self._server = background.spawn(self._serve, "budget")

    def perform(self, job: Job) -> Outcome:
        # Inside a partial, Dask does not search the context for keys and futures.
        future = self._client.submit(partial(rlm_task, job, self._inbox.name), pure=False)
        self._futures.add(future)
        try:
            outcome: Outcome = future.result()
        except self._distributed.KilledWorker:
            error = "Dask gave it up, after each worker that ran it had died."
            return Outcome({"status": "crashed", "cause": "crashed", "error": error})
        except (CancelledError, OSError) as error:
            raise _lost(error) from None
        finally:
            self._futures.discard(future)
            future.release()  # Or Dask runs it again, and pays again, when the worker that holds it dies.
        return outcome

    def close(self) -> None:
        with suppress(Exception):  # The scheduler may be what ended the evaluation.
            self._client.cancel(list(self._futures))
            self._inbox.put(None)
            self._server.join(5)
            self._inbox.close()

    def _serve(self) -> None:
        replies: dict[str, Any] = {}
        try:
            while (message := self._inbox.get()) is not None:
                name, attempt, spent, holds, wants, ended = message
                request = BudgetRequest(attempt, Amount(*spent), Amount(*holds), Amount(*wants), ended)
                verdict = self._total_budget.ask(request)
                if name not in replies:
                    replies[name] = self._distributed.Queue(name, client=self._client)
                replies[name].put(verdict)
                if ended:
                    replies.pop(name).close()
        except Exception as error:
            self._total_budget.error = _lost(error)
            self._total_budget.stopped = True


def _lost(error: BaseException) -> ConfigError:
    cause = head(repr(error), 200)
    return ConfigError(f"The Dask cluster dropped the work ({cause}). Run this again to resume.")


@contextmanager
def connected(scheduler: Any, total_budget: TotalBudget) -> Iterator[Cluster]:
    """A cluster from a `Client`, which stays open, or from its scheduler's address."""
    distributed = require("distributed", "dask")
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(scheduler, distributed.Client):
            try:
                client = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
            except (OSError, ValueError, TypeError) as error:
                raise ConfigError(f"Cannot reach a Dask scheduler at {scheduler!r}: {error}") from None
        yield stack.enter_context(closing(Cluster(client, total_budget)))


class _BudgetClient:
    """On a worker, passes each request to the `TotalBudget` in the caller's process and waits for its verdict."""

    def __init__(self, inbox: str) -> None:
        distributed = require("distributed", "dask")
        queue = partial(distributed.Queue, client=distributed.get_client())
        self._inbox, self._replies = queue(inbox), queue()
        self._dead = False

    def ask(self, request: BudgetRequest) -> Verdict:
        if not self._dead:
            attempt, *amounts, ended = astuple(request)
            try:
                self._inbox.put([self._replies.name, attempt, *map(list, amounts), ended])
                verdict: Verdict = self._replies.get(timeout=_REPLY_TIMEOUT)
                return verdict
            except Exception:
                self._dead = True  # A late reply would be taken for that of the next question.
        return "stop"

    def close(self) -> None:
        self._inbox.close()
        self._replies.close()


def rlm_task(job: Job, inbox: str) -> Outcome:
    """What a worker runs. Dask's dashboard shows this name."""
    budget = _BudgetClient(inbox)
    with tempfile.TemporaryDirectory(prefix="rlm-eval-") as folder:
        keywords = job.keywords | {"trace_dir": job.keywords["trace_dir"] and Path(folder)}
        with closing(budget):
            outcome = perform(replace(job, keywords=keywords), budget.ask)
        if trace := outcome.trace:
            outcome.files = {path.name: path.read_bytes() for path in trace.iterdir() if path.is_file()}
            outcome.trace = job.keywords["trace_dir"] / trace.name
    return outcome
