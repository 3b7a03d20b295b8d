"""Decides when each request may go to a server, for every run and batch of the process."""

from __future__ import annotations

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from ..support.per_process import PerProcess
from .allowance import Allowance, Sent
from .model import OUTAGE, Fault, ModelInfo, Reply

_OUTAGE_AFTER = 3  # Faults in a row.
_LONGEST_GAP = 10.0  # Seconds between two probes.


def gap(kind: str, waited: float) -> float:
    """Seconds until the next try, with no hint. A share of the wait so far overshoots any window by that share."""
    least, share = (0.1, 0.15) if kind == "rate_limit" else (0.5, 0.5)
    return min(max(least, share * waited), _LONGEST_GAP)


@dataclass(eq=False)
class Ticket:
    """One attempt. It is let through at `deadline` whatever the server's state, though never above `concurrency`.

    `on_delay` is told why it is held back, and until when. The last fields are set as it is let through.
    """

    model: str
    input_tokens: float
    concurrency: int
    deadline: Callable[[], float]
    on_delay: Callable[[str, float], None]
    number: int = 0
    time: float = 0
    sent: Sent = field(default_factory=Sent)
    is_probe: bool = False


@dataclass
class _Hold:
    """Holds requests back once the server has refused one.

    From `until` requests probe it: one, and twice as many whenever none is refused.

    A refusal comes within `grace` seconds, while a reply may take minutes. Until then `kept` requests may stay
    in flight, as many as it was seen to bear, for a limit on those in flight.
    """

    fault: Fault
    since: float | None  # None once a probe has got through.
    until: float
    grace: float
    kept: int
    probes: int = 0

    @property
    def next_probe(self) -> float:
        return self.until + self.grace * int(math.log2(self.probes + 1))


class Scheduler:
    """The requests to one server with one key, in order of arrival. It lives on the background loop."""

    def __init__(self) -> None:
        self.has_answered = False  # Only then is an outage waited out.
        self.last_answer: dict[str, float] = defaultdict(float)  # Its time, by model.
        self._last_through: Counter[str] = Counter()  # The latest ticket that got an answer, by model.
        self._allowances: dict[str, Allowance] = defaultdict(Allowance)
        self.in_flight: Counter[str] = Counter()
        self._queue: dict[Ticket, asyncio.Future[None]] = {}
        self._numbers = 0
        # The tickets that met an outage, and were sent after all that got through.
        self._failed: list[int] = []
        self._hold: _Hold | None = None
        self._longest_hold = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @staticmethod
    def of(model: ModelInfo) -> Scheduler:
        return _shared(model.server) if model.server else Scheduler()

    @property
    def is_down(self) -> bool:
        return len(self._failed) >= _OUTAGE_AFTER

    def answered_after(self, ticket: Ticket) -> bool:
        """Whether its model has answered a request that was sent later, and so was not down."""
        return self._last_through[ticket.model] > ticket.number

    async def enter(self, ticket: Ticket) -> None:
        """Wait until the request may be sent. It must then `leave`."""
        self._queue[ticket] = admitted = asyncio.get_running_loop().create_future()
        self._dispatch()
        try:
            await admitted
        except asyncio.CancelledError:
            if ticket.number:
                self.leave(ticket, None)
            self._queue.pop(ticket, None)
            raise

    def leave(self, ticket: Ticket, outcome: Reply | Fault | None, *, counts: bool = True) -> None:
        """Free a request's place. `counts` is off for a fault that nobody waits out, or that may be its own."""
        self.in_flight[ticket.model] -= 1
        if outcome is not None:
            reply = outcome if isinstance(outcome, Reply) else None
            self._allowances[ticket.model].read(outcome.limits, ticket.sent, ticket.time, reply)
        if isinstance(outcome, Reply):
            self._answered(ticket)
        elif outcome is not None and counts:
            self._refused(ticket, outcome)
        self._dispatch()

    def give_up(self) -> None:
        """A call has waited as long as it may. What is sent from now on finds out for itself."""
        self.has_answered, self._hold, self._failed = False, None, []
        self._dispatch()

    def _answered(self, ticket: Ticket) -> None:
        self.has_answered, self.last_answer[ticket.model] = True, time.monotonic()
        self._last_through[ticket.model] = max(self._last_through[ticket.model], ticket.number)
        self._failed = [number for number in self._failed if number > ticket.number]
        if (hold := self._hold) and hold.fault.kind in OUTAGE and not self.is_down:
            self._hold = None
        elif hold and hold.since is not None and ticket.is_probe and ticket.time > hold.since:
            self._longest_hold = max(self._longest_hold, ticket.time - hold.since)
            hold.since = None

    def _refused(self, ticket: Ticket, fault: Fault) -> None:
        if fault.kind in OUTAGE and not self.answered_after(ticket):
            self._failed.append(ticket.number)
        if not (fault.kind == "rate_limit" or (fault.kind in OUTAGE and self.is_down)):
            return
        now, hold = time.monotonic(), self._hold
        since = hold.since if hold and hold.since is not None else now
        grace, kept = 2 * (now - ticket.time) + 0.02, 0
        wait = gap(fault.kind, now - since)
        if fault.retry_after:
            wait = fault.retry_after
        elif fault.kind == "rate_limit":
            # Refusals may count against the limit, so a window that is known to be long is probed less often.
            wait, kept = max(wait, 0.03 * self._longest_hold), self.in_flight.total()
        until = now + wait
        if hold and hold.fault.retry_after and hold.until > until and not hold.probes:
            fault, until, kept = hold.fault, hold.until, 0
        self._hold = _Hold(fault, since, until, min(grace, 1) if fault.kind == "rate_limit" else grace, kept)

    def _dispatch(self) -> None:
        now, wake, blocked = time.monotonic(), math.inf, set()
        for ticket, admitted in list(self._queue.items()):
            if admitted.done() or self.in_flight[ticket.model] >= ticket.concurrency:
                continue
            deadline, (ready, why) = ticket.deadline(), self._ready(ticket)
            if deadline <= now or (ready <= now and ticket.model not in blocked):
                self._admit(ticket, now)
                self._queue.pop(ticket).set_result(None)
                continue
            blocked.add(ticket.model)  # Or small requests would starve a large one.
            if ready > now:
                ticket.on_delay(why, min(ready, deadline))
            wake = min(wake, deadline, ready if ready > now else math.inf)
        if self._timer:
            self._timer.cancel()
        if wake < math.inf:
            self._timer = asyncio.get_running_loop().call_later(wake - now, self._dispatch)

    def _ready(self, ticket: Ticket) -> tuple[float, str]:
        """From when it may be sent, and why not before."""
        room, limit = self._allowances[ticket.model].room_at(ticket.input_tokens)
        if room > ticket.deadline():
            room = 0  # It is a prediction, and the server may know better.
        if (hold := self._hold) and self.in_flight.total() >= hold.kept and hold.next_probe >= room:
            return hold.next_probe, hold.fault.message
        if limit is None:
            return room, ""
        return room, f"{ticket.model} has a rate limit of {limit.limit:,.0f} {limit.unit.replace('-', ' ')}."

    def _admit(self, ticket: Ticket, now: float) -> None:
        if (hold := self._hold) and self.in_flight.total() >= hold.kept and now >= hold.until:
            hold.until = hold.until if hold.probes else now
            hold.probes, ticket.is_probe = hold.probes + 1, True
            if hold.since is None and hold.probes >= ticket.concurrency:
                self._hold = None
        allowance = self._allowances[ticket.model]
        self._numbers += 1
        self.in_flight[ticket.model] += 1
        ticket.sent = allowance.sent = allowance.sent.plus(ticket.input_tokens)
        ticket.number, ticket.time = self._numbers, now


@PerProcess
def _shared(server: str) -> Scheduler:
    return Scheduler()
