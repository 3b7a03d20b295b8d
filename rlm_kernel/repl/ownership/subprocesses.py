"""Gives a block the output of the processes that it starts, and leaves none of them behind."""

from __future__ import annotations

import codecs
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.pool import Pool
from multiprocessing.process import BaseProcess
from typing import Any

from ...support import background

POSIX = os.name == "posix"
_KILL = signal.SIGKILL if POSIX else signal.SIGTERM
_POOL_GRACE = 2  # Seconds that a pool gets to end its workers itself.


class Processes:
    """The processes and pools that one REPL's blocks have started, and the pipes for their output."""

    def __init__(
        self, write: Callable[[str, str], None], environment: Callable[[dict[str, str]], dict[str, str]]
    ):
        self.pipes: dict[str, int] = {}
        self._write, self._environment = write, environment
        self._readers: dict[int, tuple[str, codecs.IncrementalDecoder]] = {}
        self._adopted: dict[Any, int] = {}  # Processes and pools, each with the number of its block.
        self._block = 0
        self._lock = threading.RLock()
        self._closed = False

    def open_pipes(self) -> None:
        with self._lock:
            if self.pipes or self._closed:
                return
            for name in ("stdout", "stderr"):
                reader, self.pipes[name] = os.pipe()
                os.set_blocking(reader, False)
                self._readers[reader] = (name, codecs.getincrementaldecoder("utf-8")("replace"))
            background.spawn(self._pump, "output")

    def start(
        self, process: subprocess.Popen[Any], launch: Callable[..., None], options: dict[str, Any]
    ) -> None:
        """Launch `process` in a group of its own, with no input, and its output ours unless it is redirected."""
        if options.get("stdin") is None:
            options["stdin"] = subprocess.DEVNULL
        options["env"] = self._environment(options["env"])
        if POSIX:
            self.open_pipes()
            for name, pipe in self.pipes.items():
                if options.get(name) in (None, getattr(sys, name)):
                    options[name] = pipe
            if options.get("process_group") is None and options.get("preexec_fn") is None:
                options["start_new_session"] = True
        launch(**options)
        self.adopt(process)

    def adopt(self, pool_or_process: Any) -> None:
        self._adopted[pool_or_process] = self._block

    def has(self, pool: Any) -> bool:
        return pool in self._adopted

    def drain(self) -> None:
        with self._lock:
            for reader, (name, decoder) in self._readers.items():
                with suppress(BlockingIOError):
                    self._write(name, decoder.decode(os.read(reader, 2**20)))

    def _pump(self) -> None:
        poll = select.poll()
        for reader in self._readers:
            poll.register(reader, select.POLLIN)
        while not self._closed:
            if poll.poll(200):
                self.drain()
        with self._lock:
            for reader in self._readers:
                os.close(reader)
            self._readers = {}

    def begin_block(self) -> None:
        self._block += 1
        for each in self._adopted.copy():
            if isinstance(each, subprocess.Popen) and not _signal(each, 0):  # Its id may get reused.
                del self._adopted[each]

    def kill(self, *, everything: bool = False) -> None:
        to_end = [each for each, block in self._adopted.copy().items() if everything or block == self._block]
        for process in to_end:
            if isinstance(process, subprocess.Popen) and _signal(process, _KILL):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
        for pool in to_end:
            if isinstance(pool, Pool):
                background.spawn(pool.terminate, "cleanup").join(_POOL_GRACE)
        for child in to_end:
            # An idle worker holds its pool's lock. Killing it would hang the pool, and Python's exit with it.
            if isinstance(child, BaseProcess) and (everything or "PoolWorker" not in child.name):
                with suppress(ValueError):  # It was closed.
                    child.kill()
                    child.join(0.2)

    def close(self) -> None:
        self.kill(everything=True)
        self._adopted.clear()
        with self._lock:
            self._closed = True
            while self.pipes:
                os.close(self.pipes.popitem()[1])


def _signal(process: subprocess.Popen[Any], number: int) -> bool:
    """Signal the process's group, and say whether anything of it is left."""
    if POSIX:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
            return True
    if process.poll() is not None:
        return False
    if number:
        process.kill()
    return True
