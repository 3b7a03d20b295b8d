"""The three ways to put a question to a model: direct, code only, and RLM."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import ConfigError, suggestion
from ..run import launch
from ..run.launch import Launch

STRATEGIES = ("direct", "code", "rlm")


def choose(given: str | Iterable[str]) -> list[str]:
    words = ",".join([given] if isinstance(given, str) else given).replace("all", ",".join(STRATEGIES))
    names = [word.strip() for word in words.split(",")]
    for name in names:
        if name not in STRATEGIES:
            raise ConfigError(
                f"There is no strategy named {name!r}.{suggestion(name, STRATEGIES)} "
                f"Choose from {', '.join(STRATEGIES)}, or all."
            )
    return [name for name in STRATEGIES if name in names]


def prepare(
    strategy: str,
    query: str,
    context: Any,
    keywords: Mapping[str, Any],
    returns: Any = None,
    tools: Any = None,
) -> Launch:
    """A run whose code, if it has any, gets a clean kernel of its own."""
    keywords = {**keywords, "step": False}  # Nobody is there to review a block.
    if strategy == "direct":
        ready = launch.prepare(query, context, keywords | {"max_calls": None}, returns=returns, plain=True)
    else:
        if strategy == "code":
            keywords["max_calls"] = 0
        ready = launch.prepare(query, context, keywords, returns=returns, tools=tools, isolated=True)
    ready.plan.lane = strategy
    return ready
