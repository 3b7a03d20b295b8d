"""Lets a block's shell commands join its run: `rlm`, `rlm-kernel llm` and `RETURN` talk to it over a socket.

Its worker processes ask for consent on the same socket.
"""

from __future__ import annotations

import json
import os
import shlex
import socket
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import values
from ..errors import Halt, ReturnTypeError, RLMError
from ..inputs.context import Inputs
from ..support import background, scratch
from .consent.permissions import Attempt
from .guard import Stop, current
from .ownership.subprocesses import POSIX

if TYPE_CHECKING:
    from .in_process import InProcessRepl

ADDRESS = "RLM_RELAY"
_COMMANDS = {"rlm": "ask", "rlm-kernel": "main", "RETURN": "give"}


def send(request: dict[str, Any], address: str | None = None) -> str:
    """Make a request of the run that started this command or worker, and give the answer as text."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(os.environ[ADDRESS] if address is None else address)
            connection.sendall(json.dumps(request).encode() + b"\n")
            answer = json.loads(connection.makefile("rb").readline())
    except (OSError, ValueError):
        raise RLMError("The run that started this command has ended.") from None
    if "error" in answer:
        raise RLMError(answer["error"])
    return str(answer["text"])


class Commands:
    """The run's side. It starts listening when a block first starts a process."""

    def __init__(self, repl: InProcessRepl) -> None:
        self._repl = repl
        self._folder: Path | None = None
        self._lock = threading.Lock()

    def environment(self, base: dict[str, str]) -> dict[str, str]:
        if self._repl.bindings.input:
            base["RLM_INPUT"] = self._repl.bindings.input
        if not POSIX:
            return base
        return base | {ADDRESS: self.address(), "PATH": f"{self._folder}:{base.get('PATH', os.defpath)}"}

    def address(self) -> str:
        if self._folder is None and self._repl.is_open:
            with self._lock:
                self._folder = self._folder or self._listen()
        return str(self._folder / "socket") if self._folder else ""

    def close(self) -> None:
        if self._folder:
            with suppress(OSError), socket.socket(socket.AF_UNIX) as waker:
                waker.connect(str(self._folder / "socket"))
            scratch.remove(self._folder)

    def _listen(self) -> Path:
        folder = scratch.folder(for_sockets=True)
        for name, function in _COMMANDS.items():
            python = f"from rlm_kernel.cli import {function}; {function}(prog_name={name!r})"
            (folder / name).write_text(
                f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", "-c", python])} "$@"\n'
            )
            (folder / name).chmod(0o700)
        server = socket.socket(socket.AF_UNIX)
        server.bind(str(folder / "socket"))
        server.listen()
        background.spawn(partial(self._accept, server), "commands")
        return folder

    def _accept(self, server: socket.socket) -> None:
        with server:
            while self._repl.is_open:
                background.spawn(partial(self._serve, server.accept()[0]), "command")

    def _serve(self, connection: socket.socket) -> None:
        current.set(self._repl)
        with connection, suppress(OSError, Halt, Stop, KeyboardInterrupt):
            try:
                answer = {"text": self._answer(json.loads(connection.makefile("rb").readline()))}
            except (RLMError, ValueError, KeyError) as error:
                answer = {"error": str(error)}
            connection.sendall(json.dumps(answer).encode() + b"\n")

    def _answer(self, request: dict[str, Any]) -> str:
        repl, command = self._repl, request["command"]
        if command == "consent" and repl.gate:
            return repl.gate.refusal(Attempt(**request["attempt"]), ask=request["ask"]) or ""
        if command == "RETURN":
            value, return_type = request["value"], repl.bindings.return_type
            with suppress(
                ReturnTypeError
            ):  # The shell has only text, which may spell the type that was asked for.
                value = return_type.parse(value) if return_type else value
            repl.set_answer(value)
            repl.processes.kill()
            return ""
        if "llm" not in repl.builtins:
            raise RLMError("This run may make no model calls.")
        if command == "llm":
            return values.as_text(repl.builtins["llm"](request["prompt"], **request["options"]))
        inputs = Inputs({name: Path(path) for name, path in request["paths"].items()})
        context = inputs.as_context()
        # In a kernel of its own, since a pipeline may start several at once.
        children = repl.builtins["rlm_batch"]([(request["query"], context)], **request["options"])
        if children.failures:
            raise RLMError(children[0].message)
        return values.as_text(children[0])
