"""Estimates the tokens and cost of calls that have not been made, with no tokenizer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean, median
from typing import Any

from .. import values
from ..answers import schemas
from ..answers.fitting import spelling
from ..inputs.images import marks
from ..models.route import Route
from ..models.tokens import tokens
from ..support.text import plural
from ..trace.spans import Call
from .job import Job
from .lines import line

_MOST_PACKS = 200  # That are read. They stand for the rest.
_MOST_MEASURED = 9
_MESSAGE_TOKENS = 7
_FREE_TEXT = (20, 300)  # A free text is taken to be as long as its record, within these tokens.


@dataclass(frozen=True)
class CostEstimate:
    """What a batch would use if no call failed. `cost` is in USD, or None for a model with no price.

    `reused` is how many of its records the cache has answers to. The other figures leave those out. With `distill`
    they are the most that it could use, and `least_cost` is the cost of what it is sure to ask for.
    """

    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    reused: int
    least_cost: float | None = None

    def __str__(self) -> str:
        cost = "an unknown price"
        if self.cost is not None:
            cost = f"${self.cost:.2f}" if self.cost >= 0.1 else f"${self.cost:.4f}"
        tokens = f"{self.input_tokens:,} tokens in and {self.output_tokens:,} out"
        reused = f"; {plural(self.reused, 'record')} reused" if self.reused else ""
        if self.least_cost is not None:
            cost = f"${self.least_cost:.4f} to {cost}"
        return f"about {cost} ({plural(self.calls, 'call')}, {tokens}{reused})"


def estimate(
    job: Job,
    packs: Sequence[Sequence[int]],
    prompt: Callable[[Sequence[int]], str],
    route: Route,
    reused: int,
    shared: str | None = None,
) -> CostEstimate:
    """`shared` is what the calls have in the provider's prompt cache, as a `Request` has that."""
    read = list(values.evenly_spaced(packs, _MOST_PACKS))
    scale = sum(map(len, packs)) / max(sum(map(len, read)), 1)
    sent = round(scale * sum(_input_tokens(job, map(prompt, read), route)))
    written = round(scale * sum(min(_reply(job, pack), job.max_tokens) for pack in read))
    billed = sent
    if (cache := route.info.prompt_cache) and shared is not None:
        billed += round(
            tokens((job.request.system or "") + shared)
            * (cache.write + cache.read * (len(packs) - 1) - len(packs))
        )
    return CostEstimate(len(packs), sent, written, route.cost(billed, written), reused)


def next_call(
    job: Job, pack: Sequence[int], prompt: str, route: Route, earlier: Sequence[Call]
) -> tuple[int, int]:
    """The tokens in and out of one call, corrected by what the latest calls of its batch have used."""
    [sent], written = _input_tokens(job, [prompt], route), _reply(job, pack)
    ended = ((call, call.usage) for call in reversed(earlier) if call.end and not call.failure)
    if seen := list(islice(((call, used) for call, used in ended if used.input_tokens), _MOST_MEASURED)):
        guesses = _input_tokens(job, (call.prompt for call, _ in seen), route)
        counts = zip(guesses, (used.input_tokens or 0 for _, used in seen), strict=True)
        # The server may count more for each word, or add the same to every prompt.
        sent = median(max(sent * count / guess, sent + count - guess) for guess, count in counts)
        written = len(pack) * median((used.output_tokens or 0) / call.records for call, used in seen)
    return math.ceil(sent), max(math.ceil(written), 1)


def _input_tokens(job: Job, prompts: Iterable[str], route: Route) -> list[float]:
    fixed, images = _MESSAGE_TOKENS + tokens(job.request.system or ""), set(job.request.images)
    return [fixed + tokens(text) + marks.tokens(text, images, route.info.name) for text in prompts]


def _reply(job: Job, pack: Sequence[int]) -> float:
    wanted = job.return_type
    schema = (wanted and wanted.shown) or {"type": "string"}
    text = min(max(tokens(line(job.items[pack[0]])), _FREE_TEXT[0]), _FREE_TEXT[1])
    around = 0  # The id and its marks, which only a pack has.
    if len(pack) > 1:
        around = 2 if wanted and wanted.is_brief else 7
    return len(pack) * (around + _value(schema, schema, text, 0))


def _value(schema: Any, root: dict[str, Any], text: float, depth: int) -> float:
    """The tokens of a usual value of this schema."""
    if not isinstance(schema, dict) or depth > 4:
        return text
    if branches := schemas.alternatives(schema, root):
        return max(_value(branch, root, text, depth + 1) for branch in branches)
    if options := schemas.members(schema):
        return fmean(max(tokens(spelling(value).replace("_", " ")), 1) for _, value in options)
    if fields := schema.get("properties"):
        return sum(
            tokens(name) + 2 + _value(node, root, text / 2, depth + 1) for name, node in fields.items()
        )
    if schema.get("type") == "array":
        return 1 + 2 * (1 + _value(schema.get("items"), root, text / 4, depth + 1))
    return {"boolean": 1, "null": 1, "integer": 1.5, "number": 3}.get(str(schema.get("type")), text)
