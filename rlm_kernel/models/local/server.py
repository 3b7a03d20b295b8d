"""Keeps a llama.cpp server running in a child process for as long as this process lives."""

from __future__ import annotations

import json
import os
import secrets
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import psutil

from ...errors import SetupError
from ...support import masking
from ...support.text import head

SLOTS = 2  # Each has a window of its own in memory, and on a CPU more of them add little speed.


@dataclass(frozen=True)
class Serving:
    """What a started server reports. `window` is that of one request."""

    address: str
    window: int
    parameters: int


class Server:
    def __init__(self, path: Path, window: int) -> None:
        self.key = secrets.token_hex(24)
        masking.remember(self.key)
        self._path, self._window = path, window
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        if os.name == "posix":
            os.register_at_fork(after_in_child=self._disown)

    def ensure(self) -> Serving:
        """Start the server unless it is running. Not on a block's thread, whose subprocesses end with it."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._release()
                self._serving = self._start()
            return self._serving

    def _start(self) -> Serving:
        options = {"path": str(self._path), "key": self.key, "window": self._window, "slots": SLOTS}
        with TemporaryFile() as log:
            self._process = process = subprocess.Popen(
                # Without -P, modules beside the program would hide installed ones of the same name.
                [sys.executable, "-P", Path(__file__).with_name("llama_program.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                # Threads that spin while they wait are many times slower once other work shares the cores.
                env={"OMP_WAIT_POLICY": "passive", **os.environ},
                start_new_session=True,  # An interrupt goes to the kernel's whole process group.
            )
            assert process.stdin and process.stdout
            # The key goes by pipe, because anyone on the machine can read a command line.
            process.stdin.write(json.dumps(options | {"threads": _threads()}).encode() + b"\n")
            with process.stdout:
                if answer := process.stdout.readline():
                    return Serving(**json.loads(answer))
            status = process.wait()
            log.seek(0)
            said = log.read().decode(errors="replace").strip().partition("\n")[0] or f"exit status {status}"
        advice = "check that it is a whole GGUF file, and that it fits in memory"
        if "libgomp" in said:  # The wheel does not bundle it, and slim images lack it.
            advice = "install the OpenMP library, as with apt-get install libgomp1"
        raise SetupError(
            f"llama.cpp cannot load {self._path} ({head(said, 300)}): {advice}.", "unknown_model"
        )

    def _release(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
        self._process = None

    def _disown(self) -> None:
        """In a forked process, close the inherited pipe, which would keep the server alive after its owner."""
        self._lock = threading.Lock()
        self._release()


def _threads() -> int:
    """llama.cpp's threads wait for each other at every step, so more of them than cores only slows it."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 8
    return min(psutil.cpu_count(logical=False) or 1, allowed, 8)
