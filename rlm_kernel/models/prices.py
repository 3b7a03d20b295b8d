"""What a hosted call cost by litellm's prices, which know of caches, regions, service tiers and long prompts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from .direct import WIRES
from .litellm import litellm
from .model import ModelInfo


class Prices:
    """Works out the cost of one model's calls.

    litellm's sum takes a quarter of a call's processor time, and mostly comes to the plain price. Once it has
    for a prompt, it is not asked about shorter ones that used the same kinds of tokens. That holds for the main
    providers only: others have prices that depend on the hour.
    """

    def __init__(self, info: ModelInfo, provider: str, options: Mapping[str, Any]) -> None:
        """`price` is that of the service which the `options` ask for, so that estimates and budgets have it too."""
        self._name, self._provider, self.price = info.name, provider, info.price
        self._plain_up_to: dict[frozenset[str], int] = {}  # Input tokens, by the kinds that were used.
        options = {**options, **(options.get("extra_body") or {})}
        self._tier = options.get("service_tier")
        if (provider, self._tier) == ("gemini", "auto"):
            self._tier = "priority"  # That is what litellm sends for it.
        self._service = {name: options[name] for name in ("speed", "inference_geo") if name in options}
        if self.price and (self._tier or self._service):
            costs = self._costs({"prompt_tokens": 1000, "completion_tokens": 1000}, self._tier)
            self.price = (costs[0] * 1000, costs[1] * 1000) if any(costs) else self.price

    def cost(self, usage: Mapping[str, Any], tier: str | None = None) -> float | None:
        """A call's cost, or None if the plain price must stand in. `tier` is the one that served it, if known."""
        if (price := self.price) is None:
            return None
        tier = tier or self._tier
        read, kinds = usage["prompt_tokens"], frozenset(_kinds({**usage, "service_tier": tier}))
        plain: float = (read * price[0] + (usage.get("completion_tokens") or 0) * price[1]) / 1e6
        if read <= self._plain_up_to.get(kinds, 0):
            return plain
        costs = self._costs(usage, tier)
        if self._provider in WIRES and math.isclose(sum(costs), plain):
            self._plain_up_to[kinds] = read
        return sum(costs) or None

    def _costs(self, usage: Mapping[str, Any], tier: str | None) -> tuple[float, float]:
        """The costs of the input and the output, or zeros if litellm cannot tell."""
        used = {**usage} | {name: usage.get(name) or asked for name, asked in self._service.items()}
        try:
            read, written = litellm.cost_per_token(
                model=self._name,
                custom_llm_provider=self._provider,
                usage_object=litellm.Usage(**used),
                service_tier=tier,
            )
        except Exception:
            return 0, 0
        return read, written


def _kinds(usage: Mapping[str, Any]) -> Iterator[str]:
    """The counts that are not zero, and words such as a region."""
    for name, item in usage.items():
        if isinstance(item, Mapping):
            yield from (f"{name}.{kind}" for kind in _kinds(item))
        elif item:
            yield f"{name}={item}" if isinstance(item, str) else name
