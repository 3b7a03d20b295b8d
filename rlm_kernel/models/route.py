"""A model as one tree uses it, with what its replies and errors have taught of its limits and price."""

from __future__ import annotations

import asyncio
import re
from dataclasses import replace

from ..settings import Settings
from ..support.masking import mask, mask_json
from ..support.text import digest
from .model import Fault, Model, ModelInfo, OnText, Reply, Request
from .scheduler import Scheduler

_LOGIN = re.compile(r"//[^/]*@")
_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")
_MOST_OUTPUT_PREMIUM = 8  # No listed model charges more for a token out, in tokens in.


class Route:
    """A model and what is known of it. With no `model`, as in a replay, only recorded calls can be served."""

    def __init__(self, model: Model | None, info: ModelInfo, settings: Settings) -> None:
        self.model = model
        self.info = replace(
            info, price=info.price or settings.price, window=info.window or settings.context_window
        )
        options = settings.model_options or {}
        self.options = {name: item for name, item in options.items() if name not in _LIMIT_NAMES}
        self.options_key = digest(sorted(mask_json(options).items())) if options else ""
        # A hash of its server's address, by which the store knows it, and whether answers are served from there.
        self.address = digest(mask(_LOGIN.sub("//", info.address)).rstrip("/"))
        self.is_cached = settings.cache
        self.scheduler = Scheduler.of(info)
        self.concurrency = min(settings.concurrency, info.concurrency or settings.concurrency)
        self.window = self.info.window
        self.max_output: int | None = options.get("max_completion_tokens") or self.info.max_output
        self.thinking_room = 0  # Tokens added to each reply's limit, once one was spent on reasoning.
        self.given_up: Fault | None = None  # With which the calls that are left of a batch fail at once.
        self.has_given_up = asyncio.Event()
        self.first_call = asyncio.Lock()
        self._limit_name = "max_completion_tokens" if "max_completion_tokens" in options else "max_tokens"
        self._refused_schemas: set[str] = set()
        self._seen_price: tuple[float, float] | None = None

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        """Make one attempt. A schema that the server refuses is left out, as the prompt states it too."""
        assert self.model is not None
        request = replace(request, limit_name=self._limit_name)
        if request.schema and self.info.takes_schema and str(request.schema) not in self._refused_schemas:
            try:
                return await self.model.complete(request, on_text)
            except Fault as fault:
                # Gemini does not say that it is the schema that it rejects, and Ollama says so with a 500.
                is_named = fault.kind == "server" and "schema" in fault.message.lower()
                may_be = fault.kind in ("rejected", "option") and not (fault.max_output or fault.limit_name)
                if not (is_named or may_be):
                    raise
            reply = await self.model.complete(replace(request, schema=None), on_text)
            self._refused_schemas.add(str(request.schema))
            return reply
        return await self.model.complete(replace(request, schema=None), on_text)

    def give_up(self, fault: Fault | None) -> None:
        """Make the remaining calls fail at once with this fault. With None, calls are made again."""
        self.given_up = fault
        if fault:
            self.has_given_up.set()
        else:
            self.has_given_up.clear()

    def learn(self, fault: Fault) -> None:
        self.window = min(filter(None, (fault.window, self.window)), default=None)
        self.max_output = min(filter(None, (fault.max_output, self.max_output)), default=None)
        self._limit_name = fault.limit_name or self._limit_name

    def shape(self, wanted: int, prompt_bytes: int) -> tuple[int, str]:
        """The `max_tokens` to ask for, and its name. It is no more than the model writes, or than fits the window."""
        room = min(wanted, self.max_output or wanted)
        if self.window is not None:
            room = min(room, max(self.window - prompt_bytes // 3, self.window // 16))
        return room, self._limit_name

    def cost(self, input_tokens: int | None, output_tokens: int | None) -> float | None:
        return _cost(self.info.price, input_tokens, output_tokens)

    def most_cost(self, input_tokens: int, output_tokens: int) -> float | None:
        """As `cost`, but for a model with no price, a bound from what its replies have cost."""
        return _cost(self.info.price or self._seen_price, input_tokens, output_tokens)

    @property
    def is_paid(self) -> bool:
        return self.info.is_paid

    @property
    def awaits_cost(self) -> bool:
        """Whether only a reply can tell what a call costs."""
        return self.info.reports_cost and not (self.info.price or self._seen_price)

    def note_cost(self, reply: Reply) -> None:
        if self.info.price is None and reply.cost is not None and reply.input_tokens:
            read, written, before = reply.input_tokens, reply.output_tokens or 0, self._seen_price or (0, 0)
            bounds = 1 / (read + written), 1 / (read / _MOST_OUTPUT_PREMIUM + written)
            most_in, most_out = (
                max(old, 1e6 * reply.cost * new) for old, new in zip(before, bounds, strict=True)
            )
            self._seen_price = most_in, most_out


def _cost(
    price: tuple[float, float] | None, input_tokens: int | None, output_tokens: int | None
) -> float | None:
    if price == (0, 0):
        return 0.0
    if price is None or input_tokens is None or output_tokens is None:
        return None
    return (input_tokens * price[0] + output_tokens * price[1]) / 1e6
