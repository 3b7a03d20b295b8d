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
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import Halt, RLMError
from ..support import background, scratch
from .guard import Stop
from .ownership.subprocesses import POSIX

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
    """The socket on which a run serves its commands. It starts listening when a block first starts a process.

    `answer` takes a request and gives the reply. `piped` is the path of what was piped to the run, if anything was.
    """

    def __init__(self, answer: Callable[[dict[str, Any]], str], piped: str | None) -> None:
        self._answer, self._piped = answer, piped
        self._is_closed = False
        self._folder: Path | None = None
        self._lock = threading.Lock()

    def environment(self, base: dict[str, str]) -> dict[str, str]:
        if self._piped:
            base["RLM_INPUT"] = self._piped
        if not POSIX:
            return base
        return base | {ADDRESS: self.address(), "PATH": f"{self._folder}:{base.get('PATH', os.defpath)}"}

    def address(self) -> str:
        if self._folder is None and not self._is_closed:
            with self._lock:
                self._folder = self._folder or self._listen()
        return str(self._folder / "socket") if self._folder else ""

    def close(self) -> None:
        self._is_closed = True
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
            while not self._is_closed:
                background.spawn(partial(self._serve, server.accept()[0]), "command")

    def _serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError, Halt, Stop, KeyboardInterrupt):
            try:
                answer = {"text": self._answer(json.loads(connection.makefile("rb").readline()))}
            except (RLMError, ValueError, KeyError) as error:
                answer = {"error": str(error)}
            connection.sendall(json.dumps(answer).encode() + b"\n")
