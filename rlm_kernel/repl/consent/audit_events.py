"""Reads Python's audit events as attempts that need consent."""

from __future__ import annotations

import os
import shlex
import socket
import stat
from types import FrameType
from typing import Any

from ...core.errors import NotAllowedError
from ...core.runtime.permissions import Attempt, Verb
from ...core.settings import Action
from ...core.support.credentials import is_credentials_file
from .callers import INSTALLED, gate_for
from .gate import Gate

WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
# Each with the position of its command among the event's arguments.
_COMMANDS = {"os.system": 0, "os.startfile": 0, "subprocess.Popen": 1, "os.posix_spawn": 1, "os.exec": 1}
_COMMANDS |= {"os.spawn": 2}
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}
_SENDS = {"socket.connect", "socket.sendto", "socket.sendmsg"}
_OF_FILES = {"open", "os.truncate", "os.chmod", "os.mkdir", "os.rename", "os.link"}
_OF_FILES |= {"os.remove", "os.rmdir", "shutil.rmtree"}
EVENTS = {*_COMMANDS, *_LOOKUPS, *_SENDS, *_OF_FILES, "os.putenv"}


def hear(event: str, arguments: tuple[Any, ...], caller: FrameType | None) -> None:
    """Return if the action may go ahead, and raise if not."""
    if event == "os.putenv":
        name, value = map(os.fsdecode, arguments)
        if name.upper() == "RLM_ALLOW" and value != os.environ.get(name) and gate_for("shell", caller):
            raise NotAllowedError("Model code cannot set RLM_ALLOW: only the user can give consent.")
        return
    if event in _OF_FILES and isinstance(arguments[0], int):
        return
    if event in ("open", "os.link") and (gate := gate_for("secrets", caller)):
        _read(gate, os.fsdecode(arguments[0]), arguments[2] if event == "open" else os.O_RDONLY)
    if event == "open" and not arguments[2] & WRITES:
        return
    action: Action = "overwrite" if event in _OF_FILES else "shell" if event in _COMMANDS else "network"
    if (gate := gate_for(action, caller)) is None:
        return
    if action == "shell":
        gate.require(Attempt("run", _command(arguments[_COMMANDS[event]])))
    elif action == "network":
        _connect(gate, event, arguments)
    else:
        for attempt in _of_files(gate, event, arguments):
            gate.require(attempt)


def _read(gate: Gate, name: str, flags: int) -> None:
    if flags & (os.O_WRONLY | os.O_TRUNC) or not os.path.isfile(name):
        return
    gate.read.add(path := os.path.realpath(name))
    if path == gate.rules.key_file or (
        not path.startswith(INSTALLED) and is_credentials_file(os.path.abspath(name))
    ):
        gate.require(Attempt("read", path))


def _command(words: Any) -> str:
    if isinstance(words, str | bytes | os.PathLike):
        return os.fsdecode(words)
    match [os.fsdecode(word) for word in words]:
        case [shell, "-c", script] if os.path.basename(shell) in ("sh", "bash"):
            return script.strip()
        case whole:
            return shlex.join(whole)


def _connect(gate: Gate, event: str, arguments: tuple[Any, ...]) -> None:
    """A look-up sends a name out. It is asked about in place of the connection, which has only a number."""
    address = arguments if event in _LOOKUPS else arguments[1]
    host, port, *_ = (*address, None) if isinstance(address, tuple) else (address, None)
    if event in _LOOKUPS and not port and host in ("localhost", "127.0.0.1", socket.gethostname()):
        return
    if host is None or (event in _SENDS and str(port) in gate.ports):
        return
    host = os.fsdecode(host) if isinstance(host, bytes) else host
    gate.require(Attempt("connect to", f"{host}:{port}" if port else str(host)))
    if event in _LOOKUPS and port:
        gate.ports.add(str(port))


def _of_files(gate: Gate, event: str, arguments: tuple[Any, ...]) -> list[Attempt]:
    if event == "open":
        name, flags = os.fsdecode(arguments[0]), arguments[2]
        if name.startswith(("/dev/std", "/dev/fd/")) or _holds_no_data(path := os.path.realpath(name)):
            return []
        if flags & os.O_EXCL and os.path.exists(path):  # The call fails by itself.
            return []
        return [_write(gate, path, whole=bool(flags & os.O_TRUNC))]
    if event in ("os.truncate", "os.chmod", "os.link"):  # A hard link is a second way to change the file.
        return _if_there("change", os.path.realpath(os.fsdecode(arguments[0])))
    if arguments[-1] not in (-1, None):  # The path starts at an open folder, as within `rmtree`.
        return []
    path = entry(arguments[0])
    if event == "os.mkdir":
        return [] if os.path.lexists(path) else [Attempt("create", path)]
    attempts = _if_there("delete", path)
    if attempts and event == "os.rename":
        attempts.append(_write(gate, entry(arguments[1]), whole=True))
    return attempts


def _write(gate: Gate, path: str, *, whole: bool) -> Attempt:
    if not os.path.lexists(path):
        return Attempt("create", path)
    return Attempt("overwrite" if whole and path not in gate.read else "change", path)


def _if_there(verb: Verb, path: str) -> list[Attempt]:
    return [Attempt(verb, path)] if os.path.lexists(path) else []


def _holds_no_data(path: str) -> bool:
    """As /dev/null or a pipe. A folder is opened for writing to make a temporary file in it."""
    mode = os.stat(path).st_mode if os.path.exists(path) else 0
    return stat.S_ISCHR(mode) or stat.S_ISFIFO(mode) or stat.S_ISDIR(mode)


def entry(path: Any) -> str:
    """The absolute path. If it is that of a link, the link is not followed."""
    folder, name = os.path.split(os.path.abspath(os.fsdecode(path)))
    return os.path.join(os.path.realpath(folder), name)
