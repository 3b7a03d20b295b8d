"""Reads Python's audit events as attempts, gets consent for those that need it, and reports them for undo."""

from __future__ import annotations

import inspect
import os
import shlex
import socket
import stat
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache
from types import FrameType
from typing import Any

from ...errors import NotAllowedError
from ...support.credentials import is_credentials_file
from .. import scope
from ..frames import INSTALLED
from ..ownership import folder
from ..state import effects
from .attempts import Attempt
from .callers import is_model_code
from .gate import Gate, gate_for
from .native_libraries import ANNOUNCED
from .own_files import paths_under

# Each with the position of its command among the event's arguments.
_COMMANDS = {"os.system": 0, "os.startfile": 0, "subprocess.Popen": 1, "os.posix_spawn": 1, "os.exec": 1}
_COMMANDS |= {"os.spawn": 2}
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}
_SENDS = {"socket.connect", "socket.sendto", "socket.sendmsg"}
_OF_FILES = {"open", "os.truncate", "os.chmod", "os.mkdir", "os.rename", "os.link"}
_OF_FILES |= {"os.remove", "os.rmdir", "shutil.rmtree", "tempfile.mkdtemp", ANNOUNCED}
_EVENTS = {*_COMMANDS, *_LOOKUPS, *_SENDS, *_OF_FILES, *effects.EVENTS, "os.chdir"}


@cache
def listen() -> None:
    """Add the audit hook, once. Python has no way to remove it."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS:
        return
    caller = getattr(inspect.currentframe(), "f_back", None)
    repl = scope.repl_worked_for()
    listener = repl.listener if repl and repl in scope.open_repls else None  # A fork has only a copy of it.
    if event == "os.chdir":
        folder.note_move(arguments[0])
    elif event not in _OF_FILES:
        _get_consent(event, arguments, caller)
        if listener and scope.is_model_code():  # The host's own databases are no effects of the block.
            listener.hear(event, arguments, caller)
    elif scope.open_repls or scope.gate():
        _hear_of_files(event, arguments, caller, listener)


def _hear_of_files(
    event: str, arguments: tuple[Any, ...], caller: FrameType | None, listener: effects.Listener | None
) -> None:
    """Each attempt is noted before the next, so that a file opened to read and write counts as read first."""
    attempts = []
    with suppress(OSError, ValueError):  # A bad path is for the call itself to report.
        attempts = _of_files(event, arguments)
    for attempt in attempts:
        if gate := gate_for(attempt.action, caller):
            is_unheard = not listener and is_model_code(gate.rules.tools, "effect", caller) is not False
            _require(gate, attempt, is_unheard=is_unheard)
        if listener:
            listener.note(attempt, caller)


def _get_consent(event: str, arguments: tuple[Any, ...], caller: FrameType | None) -> None:
    """Raise if a command, a connection or a change to the environment may not go ahead."""
    if event == "os.putenv":
        name, value = map(os.fsdecode, arguments)
        if name.upper() == "RLM_ALLOW" and value != os.environ.get(name) and gate_for("shell", caller):
            raise NotAllowedError("Model code cannot set RLM_ALLOW: only the user can give consent.")
    elif event in _COMMANDS and (gate := gate_for("shell", caller)):
        gate.require(Attempt("run", _command(arguments[_COMMANDS[event]])))
    elif (event in _LOOKUPS or event in _SENDS) and (gate := gate_for("network", caller)):
        _connect(gate, event, arguments)


def _require(gate: Gate, attempt: Attempt, *, is_unheard: bool) -> None:
    verb, path = attempt.verb, attempt.target
    if verb == "read":
        gate.read.add(real := os.path.realpath(path))
        if real == gate.rules.key_file or (not real.startswith(INSTALLED) and is_credentials_file(path)):
            gate.require(Attempt("read", real))
        return
    if is_unheard:
        attempt = replace(attempt, unheard=verb, was_read=path in gate.read)
    if not os.path.lexists(path):
        attempt = replace(attempt, verb="create")
    elif verb == "overwrite" and path in gate.read:
        attempt = replace(attempt, verb="change")
    gate.require(attempt)


def _command(words: Any) -> str:
    if isinstance(words, str | bytes | os.PathLike):
        return os.fsdecode(words)
    match [os.fsdecode(word) for word in words]:
        case [shell, "-c", script] if os.path.basename(shell) in ("sh", "bash"):
            return script.strip()
        case whole:
            return shlex.join(whole)


def _connect(gate: Gate, event: str, arguments: tuple[Any, ...]) -> None:
    """Get consent to use the network. It is asked at the look-up, as the connection has only a number for a host."""
    address = arguments if event in _LOOKUPS else arguments[1]
    parts = address if isinstance(address, tuple) else (address,)
    host, port = parts[0], parts[1] if len(parts) > 1 else None
    if event in _LOOKUPS and not port and host in ("localhost", "127.0.0.1", socket.gethostname()):
        return
    if host is None:
        return
    host = os.fsdecode(host) if isinstance(host, bytes) else host
    attempt = Attempt("connect to", f"{host}:{port}" if port else str(host))
    if event in _LOOKUPS or not (gate.allows(attempt) or _was_looked_up(gate, host, str(port))):
        gate.require(attempt)
    if event in _LOOKUPS and port:
        gate.looked_up.add((host, str(port)))


def _was_looked_up(gate: Gate, number: str, port: str) -> bool:
    for name in [name for name, its_port in list(gate.looked_up) if its_port == port]:
        with suppress(OSError):
            if any(address[0] == number for *_, address in socket.getaddrinfo(name, port)):
                return True
    return False


def _of_files(event: str, arguments: tuple[Any, ...]) -> list[Attempt]:
    """The attempts in an event about files. A read keeps the name as opened, which may show it holds credentials."""
    if event == ANNOUNCED:
        return list(arguments)
    if isinstance(arguments[0], int):
        return []
    name = os.fsdecode(arguments[0])
    if event == "open":
        return _opened(name, arguments[2])
    if event in ("os.truncate", "os.chmod", "os.link"):  # A hard link is a second way to the file.
        reads = _opened(name, os.O_RDONLY) if event == "os.link" else []
        return [*reads, Attempt("change", os.path.realpath(name))] if os.path.exists(name) else []
    path = _entry(name)
    if event == "tempfile.mkdtemp":
        return [Attempt("create", path + os.sep)]
    if arguments[-1] not in (-1, None):  # The path starts at an open folder, as within `rmtree`.
        return []
    if os.path.lexists(path) == (event == "os.mkdir"):  # The call fails by itself.
        return []
    moved = paths_under(path) if event == "os.rename" else ()
    targets = (Attempt("overwrite", _entry(arguments[1]) + each.removeprefix(path)) for each in moved)
    return [Attempt("change" if event == "os.mkdir" else "delete", path), *targets]


def _opened(name: str, flags: int) -> list[Attempt]:
    is_read = not flags & (os.O_WRONLY | os.O_TRUNC) and os.path.isfile(name)
    reads = [Attempt("read", os.path.abspath(name))] if is_read else []
    if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT) or name.startswith(("/dev/std", "/dev/fd/")):
        return reads
    if _holds_no_data(path := os.path.realpath(name)) or (flags & os.O_EXCL and os.path.exists(path)):
        return reads
    return [*reads, Attempt("overwrite" if flags & os.O_TRUNC else "change", path)]


def _holds_no_data(path: str) -> bool:
    """Whether it is a device, a pipe, or a folder, which is opened for writing to make a temporary file in it."""
    mode = os.stat(path).st_mode if os.path.exists(path) else 0
    return stat.S_ISCHR(mode) or stat.S_ISFIFO(mode) or stat.S_ISDIR(mode)


def _entry(path: Any) -> str:
    """The absolute path. If it is that of a link, the link is not followed."""
    parent, name = os.path.split(os.path.abspath(os.fsdecode(path)))
    return os.path.join(os.path.realpath(parent), name)
