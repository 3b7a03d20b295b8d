"""What has been spent under one set of limits."""

from __future__ import annotations

import asyncio
import threading
import time
from dataclasses import dataclass, field


@dataclass(eq=False)
class Spending:
    """The spending of a run and its children, of a batch and its retries, or of one call of an exported function.

    Calls are counted from any thread; tokens and cost only on the background loop.
    """

    of_one_batch: bool = False
    calls: int = 0
    tokens: int = 0
    cost: float = 0.0
    unreported: int = 0  # Attempts that are charged at their worst case.
    in_flight: int = 0
    held_tokens: int = 0
    held_cost: float = 0.0
    agreed_cost: float = 0.0  # What the user's consent has raised `max_cost` to.
    refusal: str | None = None  # Why a limit last stopped a tree, or refused a batch outside a run.
    counting: threading.Lock = field(default_factory=threading.Lock)
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    _seconds: float = 0.0
    _started: float | None = None

    @property
    def seconds(self) -> float:
        return self._seconds + (0 if self._started is None else time.monotonic() - self._started)

    def start_clock(self) -> None:
        self._seconds, self._started = self.seconds, time.monotonic()

    def stop_clock(self) -> None:
        self._seconds, self._started = self.seconds, None
