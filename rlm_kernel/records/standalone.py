"""Gives each batch that the user calls outside a run a tree of its own, with the same limits as a run."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from ..errors import BudgetError, Halt
from ..inputs import context
from ..kernels.host import Host
from ..kernels.lease import Kernels
from ..models.caller import Caller
from ..repl import compat
from ..run.tree import Tree, new_run_id
from ..settings import LIMITS
from ..trace import events as ev
from ..trace import store
from ..trace.journal import Journal
from ..trace.spans import BatchSpan
from ..views.brief_errors import without_traceback
from ..views.show import watch, watch_call
from . import amend, index, mapping
from .batch_settings import BatchSettings
from .earlier_work import EarlierWork
from .estimate import CostEstimate
from .ledger import Ledger
from .request import BatchRequest, Fill

_announced: set[str] = set()


def sub_calls(
    request: BatchRequest,
    ledger: Ledger,
    fill: Fill,
    model: Any,
    kept: BatchSettings,
    causes: set[str],
) -> None:
    """Make a request's calls. `causes` are the kinds of the failures that are being retried, if any."""
    tree = kept.open({"step": False} | ({} if model is None else {"sub_model": model}), causes, ledger)
    if not kept.is_judge:
        tree.views.append(EarlierWork(tree))
    with _running(tree, request.kind, ledger.span):
        mapping.runner(Caller(tree, tree.settings), request, ledger.return_type).run(None, fill)


def estimate(request: BatchRequest, ledger: Ledger, model: Any) -> CostEstimate:
    tree = BatchSettings(calls_only=True).open({} if model is None else {"sub_model": model}, set(), ledger)
    return mapping.runner(Caller(tree, tree.settings), request, ledger.return_type).estimate(None)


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
    """Give a tree its journal, views and clock while it runs. A retry goes into the trace of the `mended` batch."""
    settings, spent = tree.settings, tree.budget.spent
    for notice in (*tree.announcements, tree.sub_route.info.caveat if kind == "llm" else ""):
        _announce(notice)
    with ExitStack() as stack:
        if mended:
            tree.trace, tree.retrying = mended.trace, mended
            tree.journal = stack.enter_context(closing(amend.Appender(mended.trace)))
            stack.callback(amend.write_notebook, mended.trace)
        elif settings.trace_dir and kind in ("llm_batch", "llm_map"):
            tree.journal = journal = stack.enter_context(_journal(settings.trace_dir))
            tree.trace.path = journal.folder
        elif settings.trace_dir and kind == "llm" and tree.cache:
            stack.callback(_write_journal_if_paid, tree, settings.trace_dir)
        if kind != "llm":
            stack.enter_context(watch(tree, takes_input=compat.takes_input))
        else:
            watch_call(tree, compat.takes_input)
            tree.views.append(lambda event: _announce(event.text if isinstance(event, ev.Notice) else ""))
        tree.start_clock()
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
        print(notice, file=sys.stderr)


def _journal(trace_dir: Path) -> Journal:
    journal = store.journal(trace_dir, f"{store.CALLS}/{new_run_id()}")
    if journal.folder:
        index.note_change(journal.folder)
    return journal


def _write_journal_if_paid(tree: Tree, trace_dir: Path) -> None:
    """Write a single call's journal. That is only for the cache, so a call that the cache served needs none."""
    if tree.trace.usage.calls:
        with _journal(trace_dir) as journal:
            if problem := journal.append("\n".join(map(ev.encode, tree.trace.events))):
                warnings.warn(problem, stacklevel=1)
