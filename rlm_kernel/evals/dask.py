"""Runs jobs on Dask workers, which ask the caller's `TotalBudget` through queues and send their traces back."""

from __future__ import annotations

import pickle
import secrets
import tempfile
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import ConfigError, require
from ..support import background
from ..support.text import head
from .attempt import Job, Outcome, perform
from .total_budget import BudgetRequest, TotalBudget, Verdict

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
            for message in iter(self._inbox.get, None):
                name, request = pickle.loads(message)
                if name not in replies:
                    replies[name] = self._distributed.Queue(name, client=self._client)
                replies[name].put(self._total_budget.ask(request))
                if request.ended:
                    replies.pop(name).close()
        except Exception as error:
            self._total_budget.error = _lost(error)


def _lost(error: BaseException) -> ConfigError:
    cause = head(repr(error), 200)
    return ConfigError(f"The Dask cluster dropped the work ({cause}). Run this again to resume.")


@contextmanager
def connected(scheduler: Any, total_budget: TotalBudget) -> Iterator[Cluster]:
    """A cluster from a `Client`, which stays open, or from its scheduler's address."""
    kind = require("distributed", "dask").Client
    try:
        opened = (
            nullcontext(scheduler) if isinstance(scheduler, kind) else kind(scheduler, set_as_default=False)
        )
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(f"Cannot reach a Dask scheduler at {scheduler!r}: {error}") from None
    with opened as client, closing(Cluster(client, total_budget)) as cluster:
        yield cluster


def rlm_task(job: Job, inbox: str) -> Outcome:
    """What a worker runs. Dask's dashboard shows this name."""
    distributed = require("distributed", "dask")
    queue = partial(distributed.Queue, client=distributed.get_client())
    is_connected = True

    def ask(request: BudgetRequest) -> Verdict:
        nonlocal is_connected
        if is_connected:
            try:
                requests.put(pickle.dumps((replies.name, request)))
                verdict: Verdict = replies.get(timeout=_REPLY_TIMEOUT)
                return verdict
            except Exception:
                is_connected = False  # A late reply would be taken for that of the next question.
        return "stop"

    with tempfile.TemporaryDirectory(prefix="rlm-eval-") as folder:
        keywords = job.keywords | {"trace_dir": job.keywords["trace_dir"] and Path(folder)}
        with closing(queue(inbox)) as requests, closing(queue()) as replies:
            outcome = perform(replace(job, keywords=keywords), ask)
        if trace := outcome.trace:
            files = filter(Path.is_file, trace.rglob("*"))
            outcome.files = {path.relative_to(trace).as_posix(): path.read_bytes() for path in files}
            outcome.trace = job.keywords["trace_dir"] / trace.name
    return outcome
