"""Decides whether a call that met a fault tries again, and when."""

from __future__ import annotations

import math
import random
import time

from ..settings import Settings
from .model import FATAL, OUTAGE, TRANSIENT, Fault
from .route import Route
from .scheduler import Ticket, gap

_JITTER = random.Random()  # Drawing from the shared generator would change a seeded block's results.


class Patience:
    """How long one call keeps trying.

    A rate limit or an outage is waited out for `max_wait`. Any other passing fault uses up one of `retries`.
    """

    def __init__(self, route: Route, settings: Settings) -> None:
        self._route, self._scheduler, self._settings = route, route.scheduler, settings
        max_wait = math.inf if settings.max_wait is None else settings.max_wait
        self._max_wait = max_wait if settings.retries else 0
        self._since = math.inf  # When it was first refused or held back.
        self._retried = 0
        self._first_failed: Ticket | None = None

    def begin(self) -> None:
        self._since = min(self._since, time.monotonic())

    def deadline(self) -> float:
        """When the call stops waiting. That moves on with each answer that any call to the model gets."""
        if not self._max_wait or self._route.given_up:
            return -math.inf
        return self._quiet_since() + self._max_wait

    def _quiet_since(self) -> float:
        return max(min(self._since, time.monotonic()), self._scheduler.last_answer[self._route.info.name])

    @property
    def failed_alone(self) -> bool:
        """Whether later requests got through where this one did not, so that it may be the cause."""
        return self._first_failed is not None and self._scheduler.answered_after(self._first_failed)

    def should_wait_out(self, fault: Fault) -> bool:
        """Whether other calls should hold back for this fault."""
        if not self._max_wait or fault.lasting:
            return False
        if fault.kind == "rate_limit":
            return True
        if fault.kind not in OUTAGE or not self._scheduler.has_answered:
            return False
        return self._scheduler.is_down or not self.failed_alone

    def delay(self, fault: Fault, ticket: Ticket) -> float:
        """The seconds until the next attempt. Raises the fault if there is to be none."""
        if fault.kind in FATAL:
            self._route.give_up(fault)
        if fault.kind not in TRANSIENT:
            raise fault
        waits = self.should_wait_out(fault)
        if fault.kind != "rate_limit":
            self._first_failed = self._first_failed or ticket
        if not waits or fault.kind != "rate_limit":
            self._retried = 0 if waits and self._scheduler.is_down else self._retried + 1
        return self._wait(fault) if waits else self._retry(fault)

    def _wait(self, fault: Fault) -> float:
        self.begin()
        now, asked, limit = time.monotonic(), fault.retry_after or 0, f"max_wait={self._max_wait:g} s"
        if asked > self._max_wait:
            raise self._give_up(fault, f"It asks for a wait of {asked:,.0f} s, which is above {limit}.")
        # A request in flight has not been refused, and so is getting through.
        is_working = fault.kind == "rate_limit" and self._scheduler.in_flight[self._route.info.name]
        if now + asked >= self.deadline() and not is_working:
            raise self._give_up(fault, f"Nothing got through within {limit}.")
        own = _JITTER.uniform(0.5, 1) * gap(fault.kind, now - self._quiet_since())
        return asked or min(own, max(self.deadline() - now, 0.1))

    def _give_up(self, fault: Fault, reason: str) -> Fault:
        ended = Fault(fault.kind, f"{fault.message.rstrip('.')}. {reason}")
        self._route.give_up(ended)
        self._scheduler.give_up()
        return ended

    def _retry(self, fault: Fault) -> float:
        settings = self._settings
        asks_too_long = (fault.retry_after or 0) > settings.call_timeout
        if fault.lasting or asks_too_long or self._retried > settings.retries:
            if fault.kind == "unreachable" and settings.retries:
                self._route.give_up(fault)
            raise fault
        delay: float = _JITTER.uniform(0.5, 1) * min(0.25 * 2**self._retried, 30)
        return delay if fault.retry_after is None else fault.retry_after + delay / 4
