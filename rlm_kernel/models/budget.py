"""The limits of a tree. What a call could use is reserved before it starts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..errors import BudgetError, ConfigError
from ..settings import Settings
from ..support.text import plural
from .model import ModelInfo
from .spending import Spending

UNPRICED_TOKENS = 5_000_000


class Budget:
    """Holds a tree to the limits in its settings. Other trees may add to the same `spent`."""

    def __init__(self, settings: Settings, models: Sequence[ModelInfo]) -> None:
        self.max_calls, self.max_seconds = settings.max_calls, settings.max_seconds
        self.max_tokens, self.max_cost = settings.max_total_tokens, settings.max_cost
        self.spent = settings.spending or Spending()
        self.notice = ""
        self._cost_was_set = "max_cost" in settings.given
        self._calls_were_set = "max_calls" in settings.given
        self._sub_model = models[-1]
        unpriced = [model.name for model in models if model.price is None and not model.reports_cost]
        if unpriced and (refusal := self.do_without_price(unpriced[0])):
            raise ConfigError(refusal)
        if len(unpriced) == len(models):
            self.max_cost = None

    def do_without_price(self, model: str) -> str | None:
        """Limit tokens in the place of cost, and set `notice`. Gives the reason if the user's limit forbids that."""
        if self.max_cost is not None and self._cost_was_set:
            return (
                f"max_cost cannot be held, because {model} has no listed price. Set price=(input, output) "
                "in USD per million tokens, or sub_price for a sub_model, or use max_total_tokens."
            )
        if self.max_cost is not None and self.max_tokens is None:
            self.max_tokens = UNPRICED_TOKENS
            self.notice = (
                f"{model} has no listed price, so the limit is {UNPRICED_TOKENS:,} tokens "
                "instead of max_cost. Set price to count its cost."
            )
        return None

    def limits(self) -> dict[str, float | None]:
        return {
            "max_calls": self.max_calls,
            "max_total_tokens": self.max_tokens,
            "max_cost": self.max_cost,
            "max_seconds": self.max_seconds,
        }

    @property
    def cost_left(self) -> float:
        if self.max_cost is None:
            return math.inf
        return max(self.max_cost, self.spent.agreed_cost) - self.spent.cost

    @property
    def tokens_left(self) -> float:
        return math.inf if self.max_tokens is None else self.max_tokens - self.spent.tokens

    def counts_packs(self, *, paid: bool) -> bool:
        """Whether each call of a map counts. The default `max_calls` leaves a paid map's size to `max_cost`."""
        return self._calls_were_set or self.max_cost is None or not paid

    @contextmanager
    def raised_for(self, cost: float) -> Iterator[None]:
        """Let one batch spend this much. The work that comes after it has what was left before."""
        spent = self.spent
        before, left = spent.cost, self.cost_left
        spent.agreed_cost = before + cost
        try:
            yield
        finally:
            if not spent.of_one_batch:
                spent.agreed_cost = min(spent.cost, before + cost) + left

    def check_calls(self, count: int) -> None:
        if self.max_calls is not None and count > (left := max(self.max_calls - self.spent.calls, 0)):
            raise BudgetError(
                f"This needs {plural(count, 'call')}, and max_calls leaves {left:,} of {self.max_calls:,}. "
                "None was sent. Put more into each call (llm_map packs records), filter with code first, "
                "or use llm_map's sample=2000 or distill=0.95."
            )

    def take_calls(self, count: int) -> None:
        with self.spent.counting:
            self.check_calls(count)
            self.spent.calls += count

    def count_calls(self, count: int) -> None:
        """Count calls that need no permission, or give back (if negative) those that were never made."""
        with self.spent.counting:
            self.spent.calls += count

    def affords(self, tokens: int, cost: float) -> bool:
        return tokens <= self.tokens_left and cost <= self.cost_left

    async def reserve(self, tokens: int, cost: float) -> None:
        """Wait until so much is free. Raises `BudgetError` only once no call is in flight."""
        spent = self.spent
        while not self.affords(tokens + spent.held_tokens, cost + spent.held_cost):
            if not spent.in_flight:
                raise BudgetError(self._refusal(tokens, cost))
            await spent.settled.wait()
        spent.in_flight += 1
        spent.held_tokens += tokens
        spent.held_cost += cost

    def settle(self, reserved: tuple[int, float], used: tuple[int, float] | None) -> None:
        """Replace a reservation of tokens and USD with what the call used. If that is unknown, all of it stands."""
        spent = self.spent
        if used is None:
            spent.unreported += 1
            used = reserved
        spent.in_flight -= 1
        spent.held_tokens -= reserved[0]
        spent.held_cost = spent.held_cost - reserved[1] if spent.in_flight else 0.0
        spent.tokens += used[0]
        spent.cost += used[1]
        spent.settled.set()
        spent.settled.clear()

    def _refusal(self, tokens: int, cost: float) -> str:
        spent = self.spent
        if tokens > self.tokens_left:
            text = (
                f"The next call could use {tokens:,} tokens, and {spent.tokens:,} of "
                f"max_total_tokens={self.max_tokens:,} are spent."
            )
        else:
            limit = spent.cost + self.cost_left
            text = (
                f"The next call could cost ${cost:.4f}, and ${spent.cost:.4f} of max_cost={limit:g} is spent."
            )
        if spent.unreported:
            text += (
                f" That is an estimate, and may be far too high: {plural(spent.unreported, 'request')} "
                "reported no usage, and each counts as the most that it could have used."
            )
        return f"{text} Raise the limit, or lower max_tokens and sub_max_tokens."

    def left(self, *, priced: bool) -> list[str]:
        """What remains, in words for the model."""
        parts = []
        if self.max_calls:
            calls = plural(max(self.max_calls - self.spent.calls, 0), "sub-call")
            counts_all = self.counts_packs(paid=self._sub_model.is_paid)
            parts.append(calls if counts_all else f"{calls} (a whole llm_map is one)")
        if self.max_tokens is not None:
            parts.append(plural(max(self.max_tokens - self.spent.tokens, 0), "token"))
        if self.max_cost is not None and priced:
            spent = f" (${self.spent.cost:.4f} spent)" if self.spent.cost else ""
            parts.append(f"${max(self.cost_left, 0):.2f}{spent}")
        if self.max_seconds is not None:
            parts.append(f"{max(self.max_seconds - self.spent.seconds, 0):.0f} seconds")
        return parts
