"""Requests and replies in both directions between the host and a kernel, over any transport.

Requests nest. Each is made `within` a request of the peer's that is still open, and is served by the thread
that waits for that one's reply. So a block runs on the thread that asked for its run, and a request that
arrives after its enclosing one has ended is dropped.
"""

from __future__ import annotations

import json
import queue
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from .. import errors
from ..repl.protocol import Crashed
from ..support.masking import mask

MESSAGE = "rlm_relay"
PROTOCOL = 9  # Raise it when a message changes, or a class that is pickled between kernels changes or moves.
MOST_BYTES = 64_000_000  # Of one message from a sandbox.
_ERRORS = {kind.__name__: kind for kind in (errors.BudgetError, errors.ConfigError, errors.TraceError)}


@dataclass
class Packet:
    """JSON, and beside it bytes that only their receiver interprets."""

    body: dict[str, Any] = field(default_factory=dict)
    buffers: list[bytes] = field(default_factory=list)


@dataclass
class Incoming(Packet):
    id: str = ""
    op: str = ""


class Connection:
    """One end of a connection. `broken` says why it can no longer be used, once that is so."""

    def __init__(self, send: Callable[[dict[str, Any], list[bytes]], None]) -> None:
        self.broken: str | None = None
        self._send = send
        self._inboxes: dict[str, queue.Queue[tuple[dict[str, Any], list[bytes]]]] = {}

    def receive(self, content: dict[str, Any], buffers: list[bytes]) -> None:
        if inbox := self._inboxes.get(str(content.get("within"))):
            inbox.put((content, buffers))

    def tell(self, within: str, op: str, body: dict[str, Any]) -> None:
        self._post(within, op, Packet(body))

    def _post(self, within: str, op: str, packet: Packet, id: str = "") -> None:
        self._send({"within": within, "id": id, "op": op, "body": json.dumps(packet.body)}, packet.buffers)

    def call(
        self,
        within: str,
        op: str,
        packet: Packet,
        serve: Callable[[Incoming], None] | None = None,
        watch: Callable[[], None] | None = None,
    ) -> Packet:
        """Wait for the reply, passing the peer's requests to `serve`. `watch` may raise to end the wait."""
        id = secrets.token_hex(8)
        inbox = self._inboxes[id] = queue.Queue()
        try:
            self._post(within, op, packet, id)
            while not self.broken:
                with suppress(queue.Empty):
                    content, buffers = inbox.get(timeout=0.05)
                    body = _body(content)
                    if content.get("op") == "reply":
                        return Packet(body, buffers)
                    if content.get("op") == "error":
                        raise _error(body)
                    if serve:
                        serve(Incoming(body, buffers, str(content.get("id")), str(content.get("op"))))
                if watch:
                    watch()
            raise Crashed(self.broken)
        finally:
            del self._inboxes[id]

    def answer(self, request: Incoming, handler: Callable[[Incoming], Packet]) -> None:
        try:
            self._post(request.id, "reply", handler(request))
        except (Exception, errors.Halt) as error:
            body = {
                "type": type(error).__name__,
                "message": mask(str(getattr(error, "message", error))),
                "kind": getattr(error, "kind", ""),
            }
            self.tell(request.id, "error", body)


@dataclass
class Peer:
    """The other end of a connection, whose request `within` stays open while we make ours."""

    connection: Connection
    within: str
    kill: Callable[[str], None]

    def ask(self, op: str, packet: Packet | None = None, *, seconds: float) -> Packet:
        deadline = time.monotonic() + seconds

        def watch() -> None:
            if time.monotonic() > deadline:
                self.kill("The kernel stopped answering and was killed.")

        return self.connection.call(self.within, op, packet or Packet(), watch=watch)


def _body(content: dict[str, Any]) -> dict[str, Any]:
    """Parse a body. It travels as a string, since Jupyter's encoder refuses huge integers and lone surrogates."""
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        if isinstance(body := json.loads(content["body"]), dict):
            return body
    raise Crashed("The kernel sent a malformed message.")


def _error(body: dict[str, Any]) -> BaseException:
    name, message = str(body.get("type")), str(body.get("message"))[:2000]
    if name == "Halt":
        return errors.Halt("interrupted", message)
    if name in ("CallError", "SetupError"):
        return (errors.CallError if name == "CallError" else errors.SetupError)(
            message, str(body.get("kind"))
        )
    return _ERRORS[name](message) if name in _ERRORS else errors.RLMError(f"{name}: {message}")
