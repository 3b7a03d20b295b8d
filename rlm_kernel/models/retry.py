"""Sends one request until it has a reply or must give up, each attempt in its turn and within the budget."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ..errors import BudgetError
from ..inputs.images import marks
from ..run.tree import Tree
from ..support.masking import mask
from ..support.text import byte_length, head
from ..trace import events as ev
from .model import TRANSIENT, Fault, Reply, Request
from .patience import Patience
from .route import Route
from .scheduler import Ticket

_MESSAGE_TOKENS = 32  # The most that a chat template adds to a message.
_TEMPLATE_TOKENS = 128
_SCHEMA_TOKENS = 600  # Some providers answer a schema with a tool, and bill its preamble.
_NOTHING = (0, 0.0)

Expected = Callable[[], tuple[int, int]]  # Gives the tokens in and out that a call is likely to use.


class Retrier:
    """Sends one request as often as it takes. `call` is the id of its span."""

    def __init__(
        self, tree: Tree, route: Route, call: str, request: Request, expected: Expected | None
    ) -> None:
        self._tree, self._route, self._call, self._request = tree, route, call, request
        self._expected = expected
        self.patience = Patience(route, tree.settings)
        texts, name = [message["content"] for message in request.messages], route.info.name
        # An image counts as the text that would take as many tokens.
        usual, self._most_for_images = (
            sum(marks.tokens(text, request.images, name, worst=worst) for text in texts if request.images)
            for worst in (False, True)
        )
        self._text_bytes = sum(map(byte_length, texts))
        self._bytes = self._text_bytes + 4 * usual
        self.has_sent = False
        self._streamed = False  # Whether some of the reply to the latest attempt has come.

    async def reply(self) -> Reply:
        """Send the request until it has a reply. Raises the last `Fault` if it gets none."""
        route, wanted = self._route, self._request.max_tokens
        while True:
            shape = route.shape(wanted, self._bytes)
            ticket = Ticket(
                route.info.name, self._bytes / 4, route.concurrency, self.patience.deadline, self._held_back
            )
            try:
                return await self._attempt(replace(self._request, max_tokens=shape[0]), ticket)
            except Fault as fault:
                if fault is route.given_up:
                    raise
                route.learn(fault)
                if fault.kind not in TRANSIENT and route.shape(wanted, self._bytes) != shape:
                    continue  # The error said what the server takes, and that may fit.
                if fault.counts_the_reply and shape[0] >= 1024 and self._bytes < 4 * (route.window or 0):
                    wanted = shape[0] // 4  # The prompt has more tokens than most text of its length.
                    continue
                if fault.kind == "overflow":
                    raise self._too_large(fault.message) from None
                delay, reason = self.patience.delay(fault, ticket), head(fault.message, 300)
            self._tree.emit(ev.CallRetried(parent=self._call, reason=reason, delay=delay))
            self._show_wait(reason, time.monotonic() + delay)
            with suppress(TimeoutError):
                await asyncio.wait_for(route.has_given_up.wait(), delay)

    def has_more_room(self, tokens: int) -> bool:
        """Whether the model and the budget would allow a longer reply, if it were given so many more tokens."""
        usual, more = (
            self._route.shape(self._request.max_tokens + each, self._bytes)[0] for each in (0, tokens)
        )
        return more > usual and self._tree.budget.affords(
            *self._worst_case(replace(self._request, max_tokens=more))
        )

    def _held_back(self, reason: str, until: float) -> None:
        self.patience.begin()
        self._show_wait(reason, until)

    def _show_wait(self, reason: str, until: float) -> None:
        """Tell the user of a wait, once for all the calls that wait together."""
        shown, now = self._tree.trace.delay, time.time()
        until += now - time.monotonic()
        if until > now + 0.4 and (shown is None or until > shown.until + 0.4):
            self._tree.emit(ev.Delayed(parent=None, reason=head(reason, 300), until=until))

    def _worst_case(self, request: Request) -> tuple[int, float]:
        """The tokens and USD that it could use. A token is at least a byte, for any text and tokenizer."""
        most = self._text_bytes + self._most_for_images
        most += _MESSAGE_TOKENS * len(request.messages) + _TEMPLATE_TOKENS
        if request.schema:
            most += len(str(request.schema)) + _SCHEMA_TOKENS
        return most + request.max_tokens, self._route.most_cost(most, request.max_tokens) or 0.0

    async def _attempt(self, request: Request, ticket: Ticket) -> Reply:
        tree, route = self._tree, self._route
        if route.window is not None and self._bytes > 8 * route.window:  # No tokenizer is that tight.
            raise Fault("overflow", "")
        if tree.budget.max_cost is not None and route.awaits_cost:
            async with route.first_call:  # It goes alone, to learn what the others must reserve.
                if route.awaits_cost:
                    reply = await self._within_budget(request, ticket)
                    if route.awaits_cost:
                        self._do_without_cost()
                    return reply
        return await self._within_budget(request, ticket)

    def _do_without_cost(self) -> None:
        tree, route = self._tree, self._route
        route.info = replace(route.info, reports_cost=False)
        if refusal := tree.budget.do_without_price(route.info.name):
            tree.halt("budget", refusal)
        elif tree.budget.notice:
            tree.notify(tree.budget.notice)

    async def _within_budget(self, request: Request, ticket: Ticket) -> Reply:
        tree = self._tree
        request, worst, shortage = await self._reserve(request)
        used: tuple[int, float] | None = _NOTHING  # None if the provider may have done the work unreported.
        try:
            await self._wait_for_turn(ticket)
            used = None
            reply = await self._send(request, ticket)
            if reply.input_tokens is not None and reply.output_tokens is not None:
                cost = worst[1] if reply.cost is None else reply.cost
                used = (reply.input_tokens + reply.output_tokens, cost)
            if shortage and reply.finish == "length":
                tree.halt("budget", shortage)
            return reply
        except Fault as fault:
            used = None if ticket.number and (fault.may_be_billed or self._streamed) else _NOTHING
            raise
        finally:
            tree.budget.settle(worst, used)

    async def _reserve(self, request: Request) -> tuple[Request, tuple[int, float], str | None]:
        """Gives the request to send, what is held for it, and the reason if its reply had to be made shorter."""
        tree, worst, shortage = self._tree, self._worst_case(request), None
        try:
            try:
                await tree.budget.reserve(*worst)
            except BudgetError as error:
                if not (last := self._within_what_is_left(request)):
                    raise
                shortage = str(error) if last[0].max_tokens < request.max_tokens else None
                request, worst = last
                await tree.budget.reserve(*worst)
        except BudgetError as error:
            tree.halt("budget", str(error))
        if tree.halted:
            raise asyncio.CancelledError
        return request, worst, shortage

    def _within_what_is_left(self, request: Request) -> tuple[Request, tuple[int, float]] | None:
        """For a call whose worst case cannot fit: its reply gets the room that the budget still pays for.

        None if that is less than it is expected to need.
        """
        if self._expected is None:
            return None
        budget, cost = self._tree.budget, self._route.most_cost
        sent, written = self._expected()
        room = min(request.max_tokens, budget.tokens_left - sent)
        if per_token := cost(0, 1):
            room = min(room, (budget.cost_left - (cost(sent, 0) or 0)) / per_token - 1e-6)  # For rounding.
        if room < min(written, request.max_tokens):
            return None
        most = math.floor(room)
        return replace(request, max_tokens=most), (sent + most, cost(sent, most) or 0.0)

    async def _wait_for_turn(self, ticket: Ticket) -> None:
        """Wait for the scheduler. A paused tree keeps no place that another could use."""
        route, steering = self._route, self._tree.steering
        while True:
            await steering.unpaused()
            if route.given_up:
                raise route.given_up
            await route.scheduler.enter(ticket)
            if not steering.paused and not route.given_up:
                return
            route.scheduler.leave(ticket, None)
            ticket.number = 0

    async def _send(self, request: Request, ticket: Ticket) -> Reply:
        def stream(text: str, reasoning: str) -> None:
            self._streamed = True
            if not silence.expired():
                silence.reschedule(asyncio.get_running_loop().time() + seconds)
            self._tree.emit(ev.ReplyStreamed(parent=self._call, text=text, reasoning=reasoning))

        self._streamed, self.has_sent = False, True
        route, seconds = self._route, self._tree.settings.call_timeout
        outcome: Reply | Fault | None = None
        try:
            async with asyncio.timeout(seconds) as silence:
                outcome = reply = await route.complete(request, stream if request.root else None)
        except TimeoutError:
            message = f"{route.info.name} did not answer within call_timeout={seconds:g} s."
            raise Fault("timeout", message) from None
        except Fault as fault:
            outcome = fault
            if fault.kind != "truncated":
                raise
            reply = Reply("", "length")  # OpenAI sometimes gives an error for a reply that ran out of room.
        finally:
            counts = isinstance(outcome, Fault) and self.patience.should_wait_out(outcome)
            route.scheduler.leave(ticket, outcome, counts=counts)
        route.note_cost(reply)
        cost = route.cost(reply.input_tokens, reply.output_tokens) if reply.cost is None else reply.cost
        return replace(reply, text=mask(reply.text), cost=cost)

    def _too_large(self, said: str) -> Fault:
        route, chars = self._route, sum(len(message["content"]) for message in self._request.messages)
        window = f"a window of {route.window:,} tokens" if route.window else f"a smaller window ({said})"
        if route.window and "per min" not in said and said and self._bytes < route.window:
            return Fault(
                "overflow", f"{route.info.name} refused a prompt of only {chars:,} characters: {said}"
            )
        if route.window and "per min" in said:
            window = f"a rate limit of {route.window:,} tokens a minute"
        size = f"The prompt has {chars:,} characters (about {self._bytes // 4:,} tokens)"
        advice = "Cut it with partition(text, max_chars)."
        if self._request.images:
            advice = "Send fewer or smaller images."
        return Fault("overflow", f"{size}, and {route.info.name} has {window}. {advice}")
