"""A run that is one plain call, context included: a child at `max_depth`, or the direct lane of a comparison."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...answers.failure import Failure, find_failure
from ...answers.quotes import answers
from ...answers.quotes.contexts import ContextTexts
from ...answers.returns import ReturnType
from ...errors import Halt
from ...inputs.context import whole
from ...models.caller import Caller
from ...models.route import Route
from ...records.batch_runner import BatchRunner
from ...records.request import BatchRequest
from ...trace.run_span import RunSpan
from . import lifecycle


def answer_directly(
    caller: Caller,
    route: Route,
    run: RunSpan,
    context: Any,
    return_type: ReturnType | None,
    images: Sequence[str] = (),
) -> None:
    """Take a run that has started to its end. `images` are those that a text context has marks for."""
    with lifecycle.ending(caller.tree, run):
        text, its_images = whole(context)
        parts = (text, caller.settings.instructions, run.query)
        if (failure := find_failure(parts)) is not None:
            raise Halt("failed", f"The context holds a failed call ({failure.kind}). Retry its batch first.")
        request = BatchRequest(
            "llm",
            ["\n\n".join(filter(None, parts))],
            max_tokens=caller.settings.max_tokens,
            images=[*images, *its_images],
        )
        results: list[Any] = []
        texts = (return_type and return_type.texts) or ContextTexts(context)
        runner = BatchRunner(caller, request, return_type and return_type.within(texts), route)
        runner.run(run.id, lambda _, given, __: results.extend(given))
        if isinstance(answer := results[-1], Failure):
            raise Halt("failed", answer.message)
        run.objects.value, run.objects.stored = answer, answers.store(answer, texts)
