"""Starts a run in the trace, and ends it there with the right status whatever happens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from ...answers.quotes import traced
from ...errors import BudgetError, Halt, RLMError
from ...inputs.images import contexts as image_contexts
from ...models.caller import Caller
from ...models.route import Route
from ...repl.protocol import Crashed
from ...trace import events as ev
from ...trace.run_span import RunSpan
from ..tree import Tree
from .question import Question


def start(caller: Caller, route: Route, question: Question, **place: Any) -> RunSpan:
    """Start a run in the trace. `place` has more fields of `RunStarted`: its id, parent, depth and so on."""
    tree, settings = caller.tree, caller.settings
    started = ev.RunStarted(
        model=route.info.stored(),
        sub_model=tree.sub_route.info.stored(),
        settings=settings.stored(),
        limits=tree.budget.limits() | {"max_iterations": settings.max_iterations},
        key=question.key,
        query=question.query,
        context=question.context,
        returns=question.returns,
        schema=question.schema,
        tools=question.tools,
        **place,
    )
    tree.emit(started)
    if ids := image_contexts.ids(question.context.get("value")):
        tree.emit(ev.ImagesAdded(parent=started.id, ids=ids))
    tree.notify_of_files(question.notices)
    return cast(RunSpan, tree.trace.spans[started.id])


@contextmanager
def ending(tree: Tree, run: RunSpan, cleanup: Callable[[], None] = lambda: None) -> Iterator[None]:
    """End the run as `returned` unless the body raises. Only an interrupt or a bug of ours is raised again."""
    status: ev.Status = "failed"
    error, rebound = None, []
    try:
        yield
        run.objects.stored = traced.answer_with_quotes(run)
        status = "returned"
    except Halt as halt:
        status, error = halt.status, halt.message
    except Crashed as crash:
        status, error = "crashed", str(crash)
    except RLMError as problem:
        status, error = "budget" if isinstance(problem, BudgetError) else "failed", str(problem)
    except KeyboardInterrupt:
        status, error = "interrupted", "Interrupted."
        tree.interrupt()
        raise
    except BaseException as bug:
        error = repr(bug)
        raise
    finally:
        try:
            cleanup()
            if changes := run.objects.changes:
                changes.finish(run)
                rebound = changes.rebound()
                for text in changes.notices():
                    tree.notify(text, run)
            if not run.depth:
                tree.notify_of_unreported_cost()
        finally:
            value = run.objects.stored
            tree.emit(ev.RunEnded(parent=run.id, status=status, error=error, value=value, rebound=rebound))
