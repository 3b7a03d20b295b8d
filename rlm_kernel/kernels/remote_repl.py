"""The REPL whose code runs in another kernel. Nothing that the kernel sends is taken on trust."""

from __future__ import annotations

import asyncio
import inspect
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from .. import values
from ..answers.failure import Failure
from ..answers.quotes import answers
from ..answers.quotes.contexts import ContextTexts
from ..answers.returns import ReturnType
from ..errors import ConfigError, Halt, RLMError
from ..records.request import BatchRequest, Origin, Placement
from ..repl.consent.attempts import Attempt
from ..repl.in_process import rejection
from ..repl.ownership import workers
from ..repl.protocol import Block, BlockResult, Crashed, OnOutput, Read
from ..repl.running import Owner
from ..repl.scope import Child
from ..run.loop.question import Question
from ..support import background
from ..trace import events as ev
from ..trace.run_span import UNSET, LiveObjects
from . import serialize, validate
from .rpc import Incoming, Packet, Peer

if TYPE_CHECKING:
    from .host import Host

_GRACE = 2.0  # Seconds that a kernel gets to stop a block by itself.
_LOOK_SECONDS = 60
_MOST_AT_ONCE = 256  # Requests from one block.

# How the answer comes back: "pickled" is unpickled here; "sealed" is passed on to another kernel still pickled;
# "data" is JSON or Arrow, from the sandbox; "kept" stays in the kernel, whose code started this child.
Answer = Literal["pickled", "sealed", "data", "kept"]


@dataclass
class RemoteRepl:
    """A `Repl` in another kernel. `pickled` gives the run's bindings."""

    connect: Callable[[], Peer]
    host: Host
    answer: Answer
    pickled: Callable[[], bytes] = bytes
    return_type: ReturnType | None = None
    context: Any = None  # In which the quotes of an answer that is data are checked again.
    sealed: Packet | None = None
    _peer: Peer | None = None
    _stopped: float | None = None

    def open(self) -> dict[str, str]:
        host, pickled = self.host, self.pickled()
        peer, self._token = self.connect(), host.caller.tree.new_id()
        settings = host.caller.settings
        body: dict[str, Any] = {"token": self._token, "answer": self.answer, "sandboxed": settings.sandbox}
        body |= {"depth": host.depth, "max_depth": host.max_depth, "calls": settings.max_calls != 0}
        body |= {"rules": None if settings.sandbox else vars(host.rules())}
        if self.answer != "kept" and not (host.kernels.sandbox or host.kernels.name):  # It is this Python's.
            body |= {"folder": os.getcwd(), "path": sys.path}
        peer.ask("open", Packet(body, [pickled]), seconds=max(settings.cell_timeout or 0, 300))
        self._peer = peer
        return {}

    def execute(self, block: Block, on_output: OnOutput) -> BlockResult:
        peer, tree = self._peer, self.host.caller.tree
        assert peer
        relay, last, used = Relay(peer, self.host), time.monotonic(), 0.0

        def serve(request: Incoming) -> None:
            if request.op == "output":
                on_output(validate.outputs(request.body.get("outputs"), block.max_chars))
            else:
                relay.start(request)

        def watch() -> None:
            nonlocal last, used
            now = time.monotonic()
            if not relay.busy:
                used += now - last
            last = now
            if self._stopped is not None and now > self._stopped + _GRACE:
                peer.kill("The kernel did not stop and was killed.")
            elif block.timeout is not None and used > block.timeout + _GRACE:
                peer.kill(
                    f"The block could not be stopped at cell_timeout={block.timeout:g} s, so its kernel was killed."
                )

        try:
            reply = peer.connection.call(peer.within, "execute", Packet(asdict(block)), serve, watch)
        except Crashed:
            tree.check()
            raise
        except KeyboardInterrupt:
            tree.interrupt()
            peer.kill("The run was interrupted.")
            raise
        finally:
            relay.settle(_GRACE if tree.halted else 0)
        outcome = validate.outcome(reply.body, block.max_chars)
        if not block.console and outcome.status == "skipped":
            raise Crashed("The kernel sent a malformed result.")
        if block.console and outcome.status == "returned":
            raise Crashed("The kernel answered the run from the console.")
        if outcome.status == "interrupted" and not tree.halted:  # It must not pass for the user's interrupt.
            raise Crashed("The kernel was interrupted from outside.")
        if outcome.status == "returned":
            try:
                outcome.value = self._read_answer(outcome, reply)
            except Exception as mismatch:  # A validator of the user's may raise anything.
                outcome.status, outcome.error = "rejected", rejection(self.return_type, mismatch)
        return outcome

    def _read_answer(self, outcome: BlockResult, reply: Packet) -> Any:
        assert outcome.stored
        if self.answer == "pickled":
            return serialize.loads(reply.buffers[0], "The answer")
        if self.answer != "data":
            self.sealed = Packet({}, reply.buffers[:1])
            return UNSET
        value, texts = values.restore(outcome.stored), ContextTexts(self.context)
        if self.return_type:
            value = self.return_type.within(texts).check(value)
        outcome.stored = answers.store(value, texts)
        return value

    def stop(self, reason: Halt) -> None:
        self._stopped = time.monotonic()
        if self._peer:
            self._peer.connection.tell("", "stop", {"token": self._token, "message": reason.message})

    def cancel(self) -> None:
        if self._peer:
            self._peer.connection.tell("", "cancel", {"token": self._token})

    def look(self, read: Read, request: dict[str, Any]) -> dict[str, Any]:
        """The kernel has its own `read`. Only JSON comes back, which the caller must check."""
        if self._peer is None:
            raise Crashed("Its kernel is still starting.")
        deadline = time.monotonic() + _LOOK_SECONDS

        def watch() -> None:
            if time.monotonic() > deadline:
                raise Crashed(f"Its kernel gave no answer in {_LOOK_SECONDS} s.")

        packet = Packet({"token": self._token, "request": request})
        return self._peer.connection.call("", "look", packet, watch=watch).body

    def close(self, objects: LiveObjects) -> None:
        if self._peer:
            with suppress(Crashed, RLMError):
                reply = self._peer.ask("close", Packet({"variables": not self.host.depth}), seconds=30)
                if not self.host.depth:
                    objects.variables = validate.variables(reply.body.get("variables"))


class Slots(Packet):
    """The slots of a batch as a packet: each is data, a failure, or the position of a sealed answer."""

    def __init__(self) -> None:
        super().__init__({"slots": []})

    def fill(self, positions: Sequence[int], results: Sequence[Any], origin: Origin) -> None:
        for position, result in zip(positions, results, strict=True):
            slot = {"at": position, "origin": origin[:3]}
            if isinstance(result, Failure):
                slot["failure"] = [result.kind, result.message]
            elif isinstance(result, Packet):
                slot["sealed"] = len(self.buffers)
                self.buffers.append(b"".join(result.buffers))
            else:
                slot["data"] = result
            self.body["slots"].append(slot)


class Relay:
    """Serves a block's sub-calls, children and tools. Each gets a thread, as model code may call from several."""

    def __init__(self, peer: Peer, host: Host) -> None:
        self._peer, self._host = peer, host
        self._serving: dict[Future[None], str] = {}
        self._handlers = {"work": self._sub_calls, "estimate": self._estimate, "images": self._images}
        self._handlers |= {"child": self._child, "children": self._children, "tool": self._tool}
        if not host.kernels.sandbox:  # Its code needs none, and must learn nothing of the host's files.
            self._handlers["consent"] = self._consent

    @property
    def busy(self) -> bool:
        """Whether the block is waiting on models or the user."""
        return any(op != "tool" and not work.done() for work, op in self._serving.items())

    def start(self, request: Incoming) -> None:
        self._serving = {work: op for work, op in self._serving.items() if not work.done()}
        answer = partial(self._peer.connection.answer, request)
        if len(self._serving) >= _MOST_AT_ONCE:
            answer(self._refuse)
        else:
            handler = self._handlers.get(request.op, self._refuse)
            self._serving[background.submit(partial(answer, handler), "request")] = request.op

    def settle(self, seconds: float) -> None:
        """Let requests that were cut short close their spans before their cell does."""
        wait(self._serving, seconds)

    def _refuse(self, request: Incoming) -> Packet:
        raise ConfigError(
            f"The host serves at most {_MOST_AT_ONCE} requests at once. Use llm_batch, not threads."
        )

    def _sub_calls(self, request: Incoming) -> Packet:
        slots = Slots()
        self._host.sub_calls(*_read_batch(request.body), slots.fill)
        return slots

    def _images(self, request: Incoming) -> Packet:
        for id, data in zip(validate.parse(list[str], request.body["ids"]), request.buffers, strict=True):
            self._host.caller.tree.trace.images.receive(id, validate.image(data))
        return Packet()

    def _consent(self, request: Incoming) -> Packet:
        attempt = validate.parse(Attempt, request.body["attempt"])
        return Packet({"refusal": self._host.refusal(attempt, request.body["ask"])})

    def _estimate(self, request: Incoming) -> Packet:
        return Packet(vars(self._host.estimate(*_read_batch(request.body))))

    def _child(self, request: Incoming) -> Packet:
        peer = Peer(self._peer.connection, request.id, self._peer.kill)
        run = self._host.nested(
            self._read_child(request.body, b""), lambda host: RemoteRepl(lambda: peer, host, "kept")
        )
        return Packet({"events": list(map(ev.encode, run.events))})

    def _children(self, request: Incoming) -> Packet:
        children = [
            self._read_child(*each) for each in zip(request.body["children"], request.buffers, strict=True)
        ]
        place, slots = validate.parse(Placement, request.body["place"]), Slots()
        self._host.children(children, place, slots.fill, sealed=True)
        return slots

    def _read_child(self, body: dict[str, Any], pickled: bytes) -> Child:
        question = validate.parse(Question, body["question"])
        if question.context.keys() != {"description", "fingerprint"}:  # A path there would be read on replay.
            raise ConfigError("A child's context must be described, not located.")
        text = validate.parse(str | None, body["text"])
        if text is None and self._host.depth + 1 >= self._host.max_depth:
            raise ConfigError("At max_depth a child is one plain call.")
        wanted = _return_type(question.schema)
        return Child(
            question,
            validate.parse(dict[str, Any], body["keywords"]),
            wanted.within(ContextTexts(_as_given(text))) if wanted and wanted.has_quotes and text else wanted,
            text,
            pickled,
            validate.parse(list[str], body["images"]),
        )

    def _tool(self, request: Incoming) -> Packet:
        name = request.body["name"]
        if self._host.kernels.sandbox:
            arguments = [validate.value(each) for each in request.body["arguments"]]
            options = {key: validate.value(each) for key, each in request.body["options"].items()}
        else:
            arguments, options = serialize.loads(request.buffers[0], "A tool's argument")
        with workers.working_for(Owner(serving=self._host)):  # Its own model calls belong to the run.
            result = self._host.kernels.tools[name](*arguments, **options)
            result = asyncio.run(result) if inspect.iscoroutine(result) else result
        return Packet({}, [serialize.dumps(result, "A tool's result")])


def _read_batch(body: dict[str, Any]) -> tuple[BatchRequest, ReturnType | None]:
    return validate.parse(BatchRequest, body["request"]), _return_type(body["schema"])


def _as_given(text: str) -> Any:
    """A plain child's context, without the escapes that it got if it was sent as JSON."""
    with suppress(ValueError, RecursionError):
        return [json.loads(text), text]
    return text


def _return_type(schema: Any) -> ReturnType | None:
    return None if schema is None else ReturnType(validate.parse(dict[str, Any], schema), patterns=False)
