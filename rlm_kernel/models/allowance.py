"""Predicts from a server's rate-limit headers when it will take another request."""

from __future__ import annotations

from dataclasses import dataclass

from .model import RateLimit, Reply


@dataclass(frozen=True)
class Sent:
    """What has been sent to a model so far."""

    requests: int = 0
    input_tokens: float = 0

    def plus(self, input_tokens: float) -> Sent:
        return Sent(self.requests + 1, self.input_tokens + input_tokens)


class Allowance:
    """One model's limits. They are taken to refill evenly, as at OpenAI and Anthropic.

    Where a limit comes back all at once, that sends a request too early, whose refusal says how long to wait.
    """

    def __init__(self) -> None:
        self.sent = Sent()
        self._limits: tuple[RateLimit, ...] = ()
        self._as_of, self._time = Sent(), 0.0
        self._usual_output = 0.0  # The tokens of a usual reply.

    def read(self, limits: tuple[RateLimit, ...], as_of: Sent, time: float, reply: Reply | None) -> None:
        """Take the headers that answered a request. `as_of` and `time` are of its sending."""
        if reply and reply.output_tokens:
            self._usual_output += (reply.output_tokens - self._usual_output) / (
                5 if self._usual_output else 1
            )
        if limits and as_of.requests > self._as_of.requests:
            self._limits, self._as_of, self._time = limits, as_of, time

    def room_at(self, input_tokens: float) -> tuple[float, RateLimit | None]:
        """The time from which a request fits, and the limit that decides it."""
        then, now = self._as_of, self.sent.plus(input_tokens)
        requests, read = now.requests - then.requests, now.input_tokens - then.input_tokens
        written = requests * self._usual_output
        wanted = {
            "requests": requests,
            "tokens": read + written,
            "input-tokens": read,
            "output-tokens": written,
        }
        times: list[tuple[float, RateLimit | None]] = [(0.0, None)]
        for limit in self._limits:
            short, used = wanted[limit.unit] - limit.remaining, limit.limit - limit.remaining
            if short > 0 and used:
                times.append((self._time + limit.reset * min(short / used, 1), limit))
        return max(times, key=lambda each: each[0])
