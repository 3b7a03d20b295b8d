"""The side of another kernel: runs the host's blocks, and sends their model calls to the host."""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from .. import values
from ..answers.failure import Failure
from ..answers.quotes import answers
from ..answers.returns import ReturnType
from ..errors import ConfigError, Halt, ReturnTypeError
from ..inputs.images import store
from ..records.estimate import CostEstimate
from ..records.request import BatchRequest, Fill, Origin, Placement
from ..repl.consent.attempts import Attempt, Rules
from ..repl.in_process import InProcessRepl, rejection
from ..repl.protocol import Block
from ..repl.scope import Child, mark_process
from ..repl.shell import get_shell
from ..run import builtins
from ..run.loop.question import Bindings
from ..run.rlm import rlm
from ..support import background
from ..trace import events as ev
from ..trace.run_span import UNSET, LiveObjects, RunSpan
from ..trace.trace import Trace
from . import serialize
from .rpc import MESSAGE, PROTOCOL, Connection, Incoming, Packet

_PR_SET_PDEATHSIG = 1
_VARIABLE_BYTES = 1_000_000
_MOST_VARIABLES = 50
_IMAGES_AT_ONCE = 16
_open_repls: dict[str, InProcessRepl] = {}


def serve(protocol: int, tied: bool) -> None:
    """Serve the host until it ends this kernel. If `tied`, it is to die with its parent process."""
    if protocol != PROTOCOL:
        raise ConfigError(f"The host speaks protocol {protocol}, and this kernel protocol {PROTOCOL}")
    if tied and sys.platform == "linux":  # Unlike a watching thread, this also ends a call that hangs in C.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    mark_process()
    kernel = get_shell().kernel
    connection = Connection(
        lambda content, buffers: kernel.session.send(kernel.iopub_socket, MESSAGE, content, buffers=buffers)
    )

    def receive(_: Any, __: Any, message: dict[str, Any]) -> None:
        content = message["content"]
        op = content["op"]
        if op not in ("stop", "cancel", "look"):  # These cannot wait for a block's end.
            connection.receive(content, [bytes(part) for part in message["buffers"]])
            return
        body = json.loads(content["body"])
        if op == "look":
            background.spawn(partial(connection.answer, Incoming(body, id=content["id"]), _look), "inspect")
        elif repl := _open_repls.get(body["token"]):
            if op == "cancel":
                repl.cancel()
            else:
                repl.stop(Halt("interrupted", body["message"]))

    kernel.control_handlers[MESSAGE] = receive
    connection.call("", "session", Packet(), serve=Guest(connection).serve)


def _look(request: Incoming) -> Packet:
    from ..views.inspect.reader import read

    if (repl := _open_repls.get(request.body["token"])) is None:
        raise ConfigError("The run has just ended.")
    return Packet(repl.look(read, request.body["request"]))


class Guest:
    """One namespace in this kernel, and the scope of the code that runs in it."""

    def __init__(self, connection: Connection, bindings: Bindings | None = None) -> None:
        self.depth = self.max_depth = 0
        self.objects = LiveObjects()
        self._connection, self._bindings = connection, bindings
        self._namespace: dict[str, Any] = {}
        self._repl: InProcessRepl | None = None
        self._block = ""  # The host's request for the block that is running.
        self._initial_state = (os.getcwd(), dict(os.environ), list(sys.path))

    def serve(self, request: Incoming) -> None:
        handlers = {
            "open": self._on_open,
            "execute": self._on_execute,
            "close": self._on_close,
            "wipe": self._on_wipe,
        }
        self._connection.answer(request, handlers[request.op])

    def _on_open(self, request: Incoming) -> Packet:
        body = self._open_request = request.body
        self.depth, self.max_depth = body["depth"], body["max_depth"]
        if "folder" in body:
            os.chdir(body["folder"])
            sys.path[:] = body["path"]
        bindings = self._bindings or serialize.loads(request.buffers[0], "The context, a tool or returns")
        names = builtins.for_blocks(rlm, calls=body["calls"])
        given = body["rules"]
        rules = Rules(list(map(tuple, given["tools"])), given["key_file"]) if given else None
        self._repl = _open_repls[body["token"]] = InProcessRepl(
            bindings, names, self, self._namespace, shared=False, rules=rules
        )
        self._repl.open()
        return Packet()

    def _on_execute(self, request: Incoming) -> Packet:
        assert self._repl
        self._block = request.id
        try:
            outcome = self._repl.execute(
                Block(**request.body),
                lambda outputs: self._connection.tell(request.id, "output", {"outputs": outputs}),
            )
        finally:
            self._block = ""
        buffers, answer = [], self._open_request["answer"]
        if outcome.status == "returned":
            self.objects.value, return_type = outcome.value, self._repl.bindings.return_type
            try:
                if answer == "data":
                    typed = return_type and not return_type.is_frame
                    quotes = (outcome.stored or {}).get("quotes", [])
                    outcome.stored = serialize.as_data(
                        values.jsonable(outcome.value) if typed else outcome.value
                    )
                    answers.add(outcome.stored, quotes)
                elif answer != "kept":
                    buffers.append(serialize.dumps(outcome.value, "it"))
            except (ReturnTypeError, ConfigError) as mismatch:
                outcome.status, outcome.error = "rejected", rejection(return_type, mismatch)
        return Packet(vars(replace(outcome, value=None)), buffers)

    def _on_close(self, request: Incoming) -> Packet:
        _open_repls.pop(self._open_request["token"]).close(self.objects)
        made = self.objects.variables if request.body["variables"] else None
        stored = {
            name: values.whole(value, _VARIABLE_BYTES)
            for name, value in list((made or {}).items())[:_MOST_VARIABLES]
        }
        return Packet({"variables": {name: value for name, value in stored.items() if "kind" in value}})

    def _on_wipe(self, request: Incoming) -> Packet:
        threads = self._repl.threads if self._repl else []
        self._repl = None
        self._namespace.clear()
        self._namespace, self.objects = {}, LiveObjects()
        folder, environment, sys.path[:] = self._initial_state
        with suppress(OSError):
            os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        return Packet({"clean": not _open_repls and not any(thread.is_alive() for thread in threads)})

    def _ask(self, op: str, packet: Packet, serve: Callable[[Incoming], None] | None = None) -> Packet:
        block, heard = self._block, False

        def hear(request: Incoming) -> None:
            nonlocal heard
            heard = True
            assert serve
            serve(request)

        def watch() -> None:
            if not heard and not (block and block == self._block):
                raise ConfigError(
                    "The block that started this thread has ended, so it can make no more calls."
                )

        return self._connection.call(block, op, packet, hear, watch)

    def _send_images(self, ids: list[str]) -> None:
        """Send images ahead of the request that needs them, a few at a time, as a message has a limit."""
        files = [(id, file) for id in ids if (file := store.find(store.spool(), id))]
        for at in range(0, len(files), _IMAGES_AT_ONCE):
            some = files[at : at + _IMAGES_AT_ONCE]
            self._ask(
                "images", Packet({"ids": [id for id, _ in some]}, [file.read_bytes() for _, file in some])
            )

    def sub_calls(self, request: BatchRequest, return_type: ReturnType | None, fill: Fill) -> None:
        self._send_images(request.images)
        reply = self._ask("work", _packet(request, return_type))
        _fill(reply, lambda at: return_type and request.wanted(return_type, at), fill)

    def estimate(self, request: BatchRequest, return_type: ReturnType | None) -> CostEstimate:
        return CostEstimate(**self._ask("estimate", _packet(request, return_type)).body)

    def refusal(self, attempt: Attempt, ask: bool) -> str | None:
        reply = self._ask("consent", Packet({"attempt": vars(attempt), "ask": ask}))
        refusal: str | None = reply.body["refusal"]
        return refusal

    def child(self, child: Child, bindings: Bindings) -> RunSpan:
        self._send_images(child.images)
        inner = Guest(self._connection, bindings)
        reply = self._ask("child", Packet(_body(child)), inner.serve)
        run = Trace(map(ev.decode, reply.body["events"])).run
        assert run
        if run.status != "returned":
            inner.objects.value = UNSET
        elif child.text is not None:
            inner.objects.value = child.return_type.convert(run.value) if child.return_type else run.value
        run.objects = inner.objects
        return run

    def pickle_bindings(self, bindings: Bindings, whose: str) -> bytes:
        return serialize.pickle_bindings(bindings, whose, sandboxed=False)

    def children(self, children: list[Child], place: Placement, fill: Fill) -> None:
        self._send_images([id for child in children for id in child.images])
        packet = Packet(
            {"children": list(map(_body, children)), "place": vars(place)},
            [child.pickled for child in children],
        )
        _fill(self._ask("children", packet), lambda at: children[at].return_type, fill)

    def tool(self, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        packet = Packet({"name": name})
        if self._open_request["sandboxed"]:
            packet.body["arguments"] = list(map(serialize.as_data, arguments))
            packet.body["options"] = {key: serialize.as_data(each) for key, each in options.items()}
        else:
            packet.buffers.append(serialize.dumps((arguments, options), "A tool's argument"))
        return serialize.loads(self._ask("tool", packet).buffers[0], "A tool's result")


def _packet(request: BatchRequest, return_type: ReturnType | None) -> Packet:
    fields = vars(request) | {"items": list(request.items), "place": vars(request.place)}
    return Packet({"request": fields, "schema": return_type and return_type.marked})


def _body(child: Child) -> dict[str, Any]:
    return {
        "question": vars(child.question),
        "keywords": values.jsonable(child.keywords),
        "text": child.text,
        "images": child.images,
    }


def _fill(reply: Packet, wanted: Callable[[int], ReturnType | None], fill: Fill) -> None:
    for slot in reply.body["slots"]:
        at = slot["at"]
        try:
            if "failure" in slot:
                result: Any = Failure(at, *slot["failure"])
            elif "sealed" in slot:
                result = serialize.loads(reply.buffers[slot["sealed"]], "The answer")
            else:
                return_type = wanted(at)
                result = return_type.convert(slot["data"]) if return_type else slot["data"]
        except (ReturnTypeError, ConfigError) as mismatch:
            result = Failure(at, "invalid", f"The reply does not fit: {mismatch}.")
        fill([at], [result], Origin(*slot["origin"]))
