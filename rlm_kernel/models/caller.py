"""Makes one call: asks the model, or the cache for a turn, and then judges the reply."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from typing import Any

from ..answers import reasoning
from ..errors import BudgetError, ReturnTypeError
from ..inputs.images import marks
from ..records.store import Asked
from ..run.loop import reading
from ..run.source import Source
from ..run.tree import Tree
from ..settings import Settings
from ..support.masking import mask
from ..support.text import digest, encodable, head
from ..trace import events as ev
from ..trace import redact
from .model import FATAL, OF_THE_SERVER, UNSTATED, Fault, Lines, Message, Reply, Request
from .retry import Expected, Retrier
from .route import Route

_KEPT = ("finish", "reasoning", "input_tokens", "output_tokens", "cached_tokens", "cost")
_THINKING_ROOM = 16_384  # Tokens.
_OVERTHOUGHT = (
    "The model used up its token limit on reasoning. Lower its reasoning effort in {0}model_options, "
    "ask for less at a time, or raise {0}max_tokens."
)
_PROMPT_CUT = (
    "The server read only {:,} tokens of the prompt, and dropped the rest with no error. "
    "Cut it with partition(text, max_chars), or give the model a larger window (for Ollama, context_window)."
)


@dataclass
class CallSpec:
    """A call before it is made.

    `read` takes the reply and whether it is known to have ended, and gives a value or raises `ReturnTypeError`.
    `take` gets the call's id and that value as the call ends, so that no crash leaves a paid reply unused.
    Only a turn of a run has a `key`, by which the cache knows it.
    """

    route: Route
    messages: list[Message]
    max_tokens: int
    key: str = ""
    schema: dict[str, Any] | None = None
    lines: Lines | None = None
    is_free_text: bool = False
    choices: tuple[str, ...] = ()
    read: Callable[[str, bool], Any] | None = None
    take: Callable[[str, Any], None] | None = None
    index: int | None = None
    records: int = 1
    root: bool = False
    unreserved: bool = True  # False if its batch has already taken it from `max_calls`, or it is exempt.
    images: Container[str] = ()  # The ids whose marks are sent as images. Other marks are only text.
    options: str | None = None  # Stands in the trace for the route's own key of its options.
    may_think: bool = True  # Whether reasoning may get room beyond `max_tokens`.
    stored: dict[str, Any] = field(default_factory=dict)  # Its prompt, as the fields of `CallStarted`.
    expected: Expected | None = None  # With it, the call may go though its worst case does not fit.
    shared: str | None = None  # As a `Request` has it.


@dataclass
class CallResult:
    end: ev.CallEnded
    value: Any = None
    overthought: bool = False  # Reasoning left no room for the reply.
    has_more_room: bool = False
    failed_alone: bool = False  # It met a passing fault while later requests got through.


@dataclass
class Caller:
    """Makes the calls of one run, and puts each into the trace."""

    tree: Tree
    settings: Settings
    source: Source = field(default_factory=Source)
    counts_calls: bool = True  # Whether `max_calls` applies to them.
    place: str = ""  # Of a child: a hash that tells it from the tree's others, and is the same in a rerun.
    has_new_history: bool = False  # Once a turn was new, no later one can be in the store.

    def count_calls(self, count: int) -> None:
        if self.counts_calls:
            self.tree.budget.count_calls(count)

    async def call(self, parent: str | None, spec: CallSpec) -> CallResult:
        """A reply whose limit went on reasoning is asked for once more, with room that later calls keep."""
        route = spec.route
        if spec.root:
            route.give_up(None)
        room = route.thinking_room if spec.may_think else 0
        result = await self._call(parent, replace(spec, max_tokens=spec.max_tokens + room) if room else spec)
        if room or not spec.may_think or not result.has_more_room:
            return result
        route.thinking_room = _THINKING_ROOM
        again = await self.call(parent, replace(spec, unreserved=spec.unreserved or not spec.root))
        return result if again.end.failure == "budget" else again

    async def _call(self, parent: str | None, spec: CallSpec) -> CallResult:
        tree, route = self.tree, spec.route
        await tree.steering.unpaused()
        start = ev.CallStarted(
            parent=parent,
            id=tree.new_id(),
            model=route.info.name,
            key=spec.key,
            options=route.options_key if spec.options is None else spec.options,
            index=spec.index,
            records=spec.records,
            **spec.stored,
        )
        turn = _StoredTurn(tree, route, start, self.place) if spec.root else None
        cached = turn.find() if turn and not self.has_new_history else None
        if route.model is None and not cached:
            tree.miss(f"The call {head('' if spec.root else spec.messages[-1].content, 80)!r}")
        tree.emit(replace(start, source="cached") if cached else start)
        result = self._repeat(start.id, spec, cached) if cached else await self._ask(start.id, spec)
        with tree.at_once():
            if spec.take and not result.end.failure:
                spec.take(start.id, result.value)
            tree.emit(result.end)
        if turn and not cached:
            turn.keep(result.end)
            self.has_new_history |= not result.end.failure
        if spec.root and result.end.failure in FATAL:
            tree.cannot_call(result.end.failure, result.end.error or "")
        return result

    def _repeat(self, call: str, spec: CallSpec, stored: dict[str, str]) -> CallResult:
        self.count_calls(spec.unreserved)
        return _judge(call, spec, Reply(stored["reply"], stored["finish"], stored["reasoning"], 0, 0, 0, 0.0))

    async def _ask(self, call: str, spec: CallSpec) -> CallResult:
        messages = [
            sent | {"content": encodable(mask(sent["content"]))} for sent in Message.wire(spec.messages)
        ]
        request = Request(
            messages,
            spec.max_tokens,
            spec.schema,
            spec.route.options,
            spec.root,
            spec.lines,
            choices=spec.choices,
            shared=spec.shared and encodable(mask(spec.shared)),
        )
        taken = int(spec.unreserved or not spec.root)  # From `max_calls`.
        try:
            request = replace(request, images=self._images(spec, messages)) if spec.images else request
        except Fault as fault:
            self.count_calls(-(not spec.unreserved and not spec.root))
            return CallResult(ev.CallEnded(parent=call, failure=fault.kind, error=fault.message, sent=False))
        retrier = Retrier(self.tree, spec.route, call, request, spec.expected)
        try:
            self.tree.budget.take_calls(spec.unreserved and self.counts_calls)
            result = _judge(call, spec, await retrier.reply())
            result.has_more_room = result.overthought and retrier.has_more_room(_THINKING_ROOM)
            return result
        except asyncio.CancelledError:
            self.count_calls(0 if retrier.has_sent else -taken)
            why = self.tree.halted.message if self.tree.halted else "It was cancelled."
            self.tree.emit(ev.CallEnded(parent=call, failure="interrupted", error=why, sent=retrier.has_sent))
            raise
        except BudgetError as error:
            return CallResult(ev.CallEnded(parent=call, failure="budget", error=str(error), sent=False))
        except Fault as fault:
            if fault.kind in OF_THE_SERVER | FATAL:
                self.count_calls(-taken)
            end = ev.CallEnded(
                parent=call, failure=fault.kind, error=mask(fault.message), sent=retrier.has_sent
            )
            return CallResult(end, failed_alone=retrier.patience.failed_alone)

    def _images(self, spec: CallSpec, messages: list[dict[str, str]]) -> dict[str, bytes]:
        ids = [id for message in messages for id in marks.ids(message["content"]) if id in spec.images]
        found = {id: self.tree.trace.images.read(id) or b"" for id in ids[: marks.MOST_IN_A_CALL]}
        if not all(found.values()):
            raise Fault(
                "unreadable", "Its image is not in this trace, so it was not sent. Pass it in a new batch."
            )
        if len(ids) > marks.MOST_IN_A_CALL or sum(len(found[id]) for id in ids) > marks.MOST_BYTES_IN_A_CALL:
            limit = f"{marks.MOST_IN_A_CALL} images of {marks.MOST_BYTES_IN_A_CALL // 10**6} MB in all"
            raise Fault(
                "overflow",
                f"The prompt has {len(ids):,} images, and a call takes {limit}. Send fewer at once.",
            )
        return found


class _StoredTurn:
    """A turn of a run in the store. Identical children each have their own."""

    def __init__(self, tree: Tree, route: Route, start: ev.CallStarted, place: str) -> None:
        self._tree, self._route, self._key = tree, route, digest(place, start.key)
        self._asked = Asked.of(
            f"turn {tree.unlike}", start.model, start.options, tree.settings.repeat, route.address
        )

    def find(self) -> dict[str, str] | None:
        tree = self._tree
        if not (
            tree.store and self._route.is_cached and (hits := tree.store.find(self._asked, [self._key])).keys
        ):
            return None
        tree.note_use(hits.jobs)
        stored: dict[str, str] = hits.values[0]
        return stored

    def keep(self, end: ev.CallEnded) -> None:
        trace = self._tree.trace
        if end.failure:
            return
        stored = {"reply": end.reply, "finish": end.finish, "reasoning": end.reasoning}
        if not trace.keeps_data:
            parsed = reading.of(trace.spans[end.parent].enclosing)
            stored = {"reply": redact.only_code(parsed), "finish": redact.known_finish(end), "reasoning": ""}
        self._tree.keep(self._asked, [self._key], [stored])


def _judge(call: str, spec: CallSpec, reply: Reply) -> CallResult:
    """Read the reply's value, or find why it is a failure."""
    failure = error = value = None
    prompt = "".join(each.content for each in spec.messages if each.role != "assistant")
    answer = reasoning.split(reply.text, prompt=prompt)[1]
    overthought = reply.finish == "length" and (
        not answer.strip() or 2 * reply.reasoning_tokens > (reply.output_tokens or 0)
    )
    if reply.prompt_was_cut:
        failure, error = "overflow", _PROMPT_CUT.format(reply.input_tokens)
    elif reply.finish == "refusal":
        failure, error = "refusal", f"The model refused. {head(reply.text, 200)}".strip()
    elif overthought:
        failure, error = "truncated", _OVERTHOUGHT.format("" if spec.root else "sub_")
    elif reply.finish == "length":
        failure = "truncated"
        error = "The reply was cut off at the token limit. Ask for less, or raise max_tokens."
    elif reply.finish not in ("stop", UNSTATED):
        failure = "truncated"
        error = f"The reply did not end normally: the provider gave the reason {reply.finish!r}. Ask again."
    elif not (text := reply.text if spec.root else answer).strip():
        thought = reply.reasoning or reply.text.strip()
        failure, error = "empty", "The reply held only reasoning." if thought else "The reply was empty."
    elif spec.is_free_text and reply.finish == UNSTATED and text[-1].isdigit():
        failure = "truncated"
        error = "The reply ends in a number that may be cut off, as the server gave no finish_reason. Pass returns."
    else:
        try:
            value = spec.read(text, reply.finish == "stop") if spec.read else text
        except ReturnTypeError as mismatch:
            failure, error = "invalid", f"The reply does not fit: {mismatch}."
    end = ev.CallEnded(
        parent=call,
        reply=None if reply.prompt_was_cut else reply.text,
        failure=failure,
        error=error,
        **{name: getattr(reply, name) for name in _KEPT},
    )
    return CallResult(end, value, overthought and failure == "truncated")
