"""Gives each batch that the user calls outside a run a tree of its own, with the same limits as a run."""

from __future__ import annotations

import multiprocessing
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ..errors import BudgetError, Halt
from ..inputs import context
from ..kernels.host import Host
from ..kernels.lease import Kernels
from ..models.caller import Caller
from ..models.spending import Spending
from ..repl import compat
from ..run.cell_samples import of_this_cell
from ..run.tree import Tree, new_run_id
from ..settings import LIMITS
from ..support.per_process import PerProcess
from ..trace import events as ev
from ..trace import store
from ..trace.samples import Samples
from ..trace.spans import BatchSpan
from ..views.brief_errors import without_traceback
from ..views.show import watch, watch_call
from ..views.terminal import log
from . import amend, map_plan
from .batch_settings import BatchSettings
from .estimate import CostEstimate
from .ledger import Ledger
from .request import BatchRequest, Fill

_announced: set[str] = set()
# They are one job in the store, so that a loop of them does not crowd out what `clean` keeps.
_job_of_single_calls = PerProcess(new_run_id)
_of_exported_calls: weakref.WeakKeyDictionary[Spending, Samples] = weakref.WeakKeyDictionary()


def sub_calls(
    request: BatchRequest,
    ledger: Ledger,
    fill: Fill,
    keywords: dict[str, Any],
    kept: BatchSettings,
    causes: set[str],
) -> None:
    """Make a request's calls. `causes` are the kinds of the failures that are being retried, if any."""
    tree = kept.open(keywords | {"step": False}, causes, ledger)
    if request.kind == "llm" and multiprocessing.parent_process():
        # A pool's workers cannot count each other's identical calls, so each would be served the same sample.
        request = replace(request, afresh=True)
    with _running(tree, request.kind, ledger.span):
        map_plan.runner(Caller(tree, tree.settings), request, ledger.return_type).run(None, fill)


def estimate(request: BatchRequest, ledger: Ledger, keywords: dict[str, Any]) -> CostEstimate:
    tree = BatchSettings(calls_only=True).open(keywords, set(), ledger)
    return map_plan.runner(Caller(tree, tree.settings), request, ledger.return_type).estimate(None)


def children(
    run: Callable[..., None],
    contexts: list[Any],
    ledger: Ledger,
    keywords: dict[str, Any],
    kept: BatchSettings,
    causes: set[str],
) -> None:
    tree = kept.open(keywords, causes, ledger)
    settings, own = tree.settings, kept.for_children(keywords)
    files = (item for given in contexts for item in context.files_in(given))
    with Kernels(settings, files, None) as kernels, _running(tree, "rlm_batch", ledger.span):
        if settings.trace_dir and not tree.trace.run:
            tree.views.append(store.ChildTraces(tree, settings.trace_dir))
        run(Host(Caller(tree, settings), kernels, {}), own, keep=True)  # No block runs in this process.


@contextmanager
def _running(tree: Tree, kind: str, mended: BatchSpan | None) -> Iterator[None]:
    """Give a tree its views and clock while it runs. A retry goes into the trace of the `mended` batch."""
    spent = tree.budget.spent
    for notice in (*tree.announcements, tree.sub_route.info.caveat if kind == "llm" else ""):
        _announce(notice)
    with ExitStack() as stack:
        if mended:
            tree.trace, tree.retrying = mended.trace, mended
            amend.refresh(mended.trace, mended)
            if problem := amend.reopen(mended.trace):
                _announce(problem)
            stack.callback(amend.write_notebook, mended.trace)
        elif kind == "llm":
            tree.trace.samples, tree.job = _samples_so_far(tree), _job_of_single_calls()
        if kind != "llm":
            stack.enter_context(watch(tree, takes_input=compat.takes_input))
        else:
            watch_call(tree, compat.takes_input)
            tree.views.append(partial(_tell_of_call, tree))
        tree.start_clock()
        if kind != "llm":
            stack.callback(tree.notify_of_unreported_cost)
        if spent.of_one_batch:
            stack.callback(spent.stop_clock)
        try:
            yield
        except (Halt, BudgetError) as stop:
            if isinstance(stop, BudgetError) or stop.status == "budget":
                spent.refusal = stop.message if isinstance(stop, Halt) else str(stop)
                advice = _how_to_go_on(spent.refusal) if spent.of_one_batch and kind != "llm" else ""
                raise without_traceback(BudgetError(spent.refusal + advice)) from None


def _how_to_go_on(refusal: str) -> str:
    met = ", ".join(f"{name}=..." for name in (*LIMITS, "confirm_cost") if name in refusal)
    return f" What finished is in rlm.last_batch. To go on, raise its limit: rlm.last_batch.retry({met})."


def _announce(notice: str) -> None:
    """Print a notice once in a process, since a loop would repeat it."""
    if notice and notice not in _announced:
        _announced.add(notice)
        log.write(notice)


def _tell_of_call(tree: Tree, event: ev.Event) -> None:
    """Print a single call's notices. Each cell that reuses an answer says so once, even if this process paid."""
    if isinstance(event, ev.Notice) and event.text != ev.REUSED:
        _announce(event.text)
    is_reused = isinstance(event, ev.RecordsAnswered) and event.reused
    if is_reused and not tree.settings.quiet and of_this_cell(tree.store).take(ev.REUSED) == 0:
        log.write(ev.REUSED)


def _samples_so_far(tree: Tree) -> Samples:
    """The single calls that count as coming before this one: those of this cell or script, or this exported call."""
    if not tree.budget.spent.of_one_batch:
        return _of_exported_calls.setdefault(tree.budget.spent, Samples())
    return of_this_cell(tree.store)
