"""`rlm_batch`, and `rlm` as model code calls it: turns their arguments into children."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .. import values
from ..answers.failure import refuse_failures
from ..answers.quotes.contexts import ContextTexts
from ..answers.returns import ReturnType
from ..errors import ConfigError
from ..records.batch import Batch
from ..records.request import Fill, Placement
from ..repl import scope
from ..repl.scope import Child, Scope
from ..trace.run_span import RunSpan
from .loop.question import Bindings, Question, name_tools


def rlm_batch(tasks: Iterable[Any], *, returns: Any = None, tools: Any = None, **settings: Any) -> Batch:
    """Run several child runs side by side, and give a `Batch` of their answers in input order.

    An item is a query or `(query, context)`. Each child works in a kernel of its own, `max_children` at
    a time, on a copy of its context and tools. One with no answer leaves a `Failure`.

    >>> rlm_batch([("List the decisions.", chapter) for chapter in chapters], returns=list[str])
    """
    from ..records import rows, standalone
    from ..records.batch_settings import BatchSettings
    from ..records.batches import gather
    from ..records.ledger import Ledger

    refuse_failures(settings.get("instructions"))
    given = rows.read(tasks, "tasks")
    pairs = [(item, None) if isinstance(item, str) else item for item in given.items()]
    for at, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ConfigError(
                f"Item {at} of tasks must be a query or (query, context), not {values.preview(pair, 80)}."
            )
    return_type = ReturnType.of(returns)
    kept = BatchSettings(calls_only=False)

    def send(ledger: Ledger, place: Placement, fill: Fill, causes: set[str]) -> None:
        positions = place.slots or range(len(pairs))

        def run(inside: Scope, keywords: dict[str, Any], *, keep: bool = False) -> None:
            children = []
            for at in positions:
                child, bindings = _describe(
                    inside, pairs[at][0], pairs[at][1], return_type, tools, keywords, keep=keep
                )
                if child.text is None:
                    child.pickled = inside.pickle_bindings(bindings, f"Item {at} of tasks")
                children.append(child)
            inside.children(children, place, fill)

        if (inside := scope.find()) is None:
            standalone.children(run, [pairs[at][1] for at in positions], ledger, settings, kept, causes)
        else:
            kept.enter(inside, None, causes)
            scope.waiting(lambda: run(inside, kept.for_children(settings)))

    return gather(Ledger("rlm_batch", rows.Records.of([query for query, _ in pairs]), given.index), send)


def run_child(
    inside: Scope, query: str, context: Any, returns: Any, tools: Any, keywords: dict[str, Any]
) -> RunSpan:
    return scope.waiting(
        lambda: inside.child(*_describe(inside, query, context, ReturnType.of(returns), tools, keywords))
    )


def _describe(
    inside: Scope,
    query: str,
    given: Any,
    return_type: ReturnType | None,
    tools: Any,
    keywords: dict[str, Any],
    *,
    keep: bool = False,
) -> tuple[Child, Bindings]:
    """A child and its bindings. Set `keep` if it has no parent to rebuild its context, so its trace must hold it."""
    from ..inputs import context
    from ..settings import validate

    refuse_failures([query, given, keywords.get("instructions")])
    loaded, source = context.load(given)
    bindings = Bindings(loaded, name_tools(tools), return_type)
    stored = context.store(loaded, keep=keep, source=source)
    question = Question.of(query, stored, bindings)
    child = Child(question, keywords, return_type, context=bindings.context)
    if inside.depth + 1 >= validate({"max_depth": keywords.get("max_depth", inside.max_depth)})["max_depth"]:
        if return_type:
            return_type.require_json("At max_depth a child is one plain call, whose reply")
        child.text, child.images = context.whole(bindings.context)
        child.return_type = return_type and return_type.within(ContextTexts(bindings.context))
    return child, bindings
