"""Enforces one budget over all the runs of an evaluation, even those on other machines or that crash.

No call is sent until the `TotalBudget`, in the caller's process, has granted its worst-case cost and written
that to the results file. Each run's `RunBudget` reports its totals, and never differences, so a run that
stops reporting stays charged for all that it was granted.
"""

from __future__ import annotations

import asyncio
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ..errors import BudgetError, ConfigError
from ..models.budget import Budget
from ..run.tree import Tree
from .results import Spend
from .results_writer import Writer

_HEARTBEAT = 0.25  # Seconds between two reports of a run that asks for nothing.
_SILENCE = 20  # Seconds without a report, after which other runs stop waiting for a run to free its grants.
_MARGIN = 1.25  # What is written down is rounded up, so that most grants need no new line.

Verdict = Literal["go", "wait", "stop"]


class Amount(NamedTuple):
    tokens: int = 0
    cost: float = 0.0

    def plus(self, *others: Amount) -> Amount:
        amounts = (self, *others)
        return Amount(sum(each.tokens for each in amounts), sum(each.cost for each in amounts))


@dataclass(frozen=True)
class BudgetRequest:
    """What one attempt at a task has `spent`, `holds` for calls under way, and `wants` for its next call."""

    attempt: str
    spent: Amount
    holds: Amount = Amount()
    wants: Amount = Amount()
    ended: bool = False


AskBudget = Callable[[BudgetRequest], Verdict]


class TotalBudget:
    """Grants calls. `refusal` is set once a call does not fit, and no call under way could free enough for it."""

    def __init__(self, writer: Writer, cost: float | None, tokens: int | None) -> None:
        self.refusal: str | None = None
        self.error: ConfigError | None = None
        self.stopped = False
        self._writer, self.cost, self.tokens = writer, cost, tokens
        self._closed = Amount(*writer.results.spent)
        self._open: dict[str, tuple[BudgetRequest, float]] = {}
        self._written: dict[str, Amount] = {}
        self._lock = threading.Lock()

    def ask(self, request: BudgetRequest) -> Verdict:
        with self._lock:
            try:
                return self._decide(request)
            except ConfigError as error:  # The results file cannot be written, so nothing more may be spent.
                self.error = error
                return "stop"

    def close(self) -> None:
        """Grant nothing more, and charge each run that did not report its end all that it held."""
        self.stopped = True
        for request, _ in list(self._open.values()):
            self.ask(replace(request, ended=True))

    def _decide(self, request: BudgetRequest) -> Verdict:
        attempt, now = request.attempt, time.monotonic()
        if attempt in self._written and attempt not in self._open:
            return "stop"
        self._open[attempt] = request, now
        if request.ended:
            del self._open[attempt]
            used = request.spent.plus(request.holds)
            self._closed = self._closed.plus(used)
            self._write(attempt, used)
        if request.ended or self.stopped or self.error:
            return "stop"
        if not any(request.wants):
            return "go"
        taken = self._closed.plus(*(each.spent.plus(each.holds) for each, _ in self._open.values()))
        if refusal := self._refusal(taken, request.wants):
            if any(any(each.holds) and now - heard < _SILENCE for each, heard in self._open.values()):
                return "wait"
            self.refusal = self.refusal or refusal
            return "stop"
        holds = request.holds.plus(request.wants)
        most, written = request.spent.plus(holds), self._written.get(attempt, Amount())
        if most.tokens > written.tokens or most.cost > written.cost:
            self._write(attempt, Amount(int(most.tokens * _MARGIN), most.cost * _MARGIN))
        self._open[attempt] = replace(request, holds=holds), now
        return "go"

    def _refusal(self, taken: Amount, wants: Amount) -> str | None:
        if self.cost is not None and taken.cost + wants.cost > self.cost:
            return (
                f"The next call could cost ${wants.cost:.4f}, and ${taken.cost:.4f} of the total budget of "
                f"${self.cost:g} is spent."
            )
        if self.tokens is not None and taken.tokens + wants.tokens > self.tokens:
            return (
                f"The next call could use {wants.tokens:,} tokens, and {taken.tokens:,} of the total "
                f"budget of {self.tokens:,} are spent."
            )
        return None

    def _write(self, attempt: str, amount: Amount) -> None:
        self._writer.append(Spend(attempt=attempt, tokens=amount.tokens, cost=amount.cost))
        self._written[attempt] = amount


class RunBudget(Budget):
    """A run's own budget, which also asks the `TotalBudget` for each call. `cut_short` is set if that says stop."""

    def __init__(self, tree: Tree, ask: AskBudget) -> None:
        super().__init__(tree.settings, [tree.route.info, tree.sub_route.info])
        self.cut_short = False
        self._tree, self._ask = tree, ask
        self._attempt = secrets.token_hex(8)
        self._granted: list[Amount] = []
        self._reporting = asyncio.Lock()
        # One thread keeps reports in order, even past one whose sender was cancelled.
        self._sender = ThreadPoolExecutor(1, "rlm-budget")

    async def reserve(self, tokens: int, cost: float) -> None:
        await super().reserve(tokens, cost)
        try:
            async with self._reporting:
                while (verdict := await self._report(Amount(tokens, cost))) == "wait":
                    await asyncio.sleep(0.05)
                if verdict == "stop":
                    raise BudgetError("The evaluation has stopped.")
                self._granted.append(Amount(tokens, cost))
        except BaseException:
            super().settle((tokens, cost), (0, 0.0))
            raise

    def settle(self, reserved: tuple[int, float], used: tuple[int, float] | None) -> None:
        super().settle(reserved, used)
        self._granted.remove(Amount(*reserved))

    async def heartbeat(self) -> None:
        """Report until cancelled. This frees the grants of finished calls, and learns of a stop."""
        while True:
            await asyncio.sleep(_HEARTBEAT)
            async with self._reporting:
                await self._report(Amount())

    async def end(self) -> None:
        async with self._reporting:
            await self._report(Amount(), ended=True)
        self._sender.shutdown(wait=False)

    async def _report(self, wants: Amount, *, ended: bool = False) -> Verdict:
        spent, holds = Amount(self.spent.tokens, self.spent.cost), Amount().plus(*self._granted)
        request = BudgetRequest(self._attempt, spent, holds, wants, ended)
        verdict = await asyncio.wrap_future(self._sender.submit(self._ask, request))
        if verdict == "stop" and not ended and not self._tree.halted:
            self.cut_short = True
            self._tree.halt("interrupted", "The evaluation stopped, or its total budget is spent.")
        return verdict
