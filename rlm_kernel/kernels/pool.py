"""Starts kernels through jupyter_client, carries a `Connection` over their channels, and keeps them warm.

Messages to a kernel go on the control channel, which is read while a cell runs; its own come on iopub.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psutil
import zmq
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager, NoSuchKernel
from jupyter_client.manager import AsyncKernelManager
from traitlets import Instance

from ..errors import ConfigError
from ..repl.ownership.subprocesses import POSIX
from ..support import background, masking, scratch
from ..support.per_process import PerProcess
from ..support.text import head
from .rpc import MESSAGE, MOST_BYTES, PROTOCOL, Connection, Peer
from .sandbox import Sandbox

T = TypeVar("T")
_START_SECONDS = 120
_BOOT = "__import__('rlm_kernel.kernels.guest', fromlist='_').serve({}, tied={})"
_LAUNCH = ["-P", "-m", "ipykernel_launcher", "-f", "{connection_file}", "--HistoryManager.enabled=False"]
# A machine's IPython settings may name a kernel and extensions that wait for a front end, as Colab's do.
_DEFAULT_KERNEL = [
    "--IPKernelApp.kernel_class=ipykernel.ipkernel.IPythonKernel",
    "--IPKernelApp.extensions=[]",
]
_alive: set[Kernel] = set()


@PerProcess
def _launcher() -> asyncio.AbstractEventLoop:
    """The loop of the one lasting thread that starts all kernels, as Linux ties a child's life to its starter."""
    loop = asyncio.new_event_loop()
    background.spawn(loop.run_forever, "launcher")
    atexit.register(_kill_all, os.getpid())
    return loop


def _on_launcher_thread(method: Callable[[], Awaitable[T]]) -> T:
    """Call a manager's method on the launcher's thread, outside any block, which would own the process."""

    async def call() -> T:
        return await method()

    return Context().run(asyncio.run_coroutine_threadsafe, call(), _launcher()).result()


def _kill_all(owner: int) -> None:
    if owner == os.getpid():
        for kernel in list(_alive):
            kernel.kill()


class _Manager(AsyncKernelManager):
    """A kernel manager for a given spec. It is async, as jupyter_client 7's blocking one patches asyncio."""

    context = Instance(zmq.Context)  # So that its sockets block.
    spec: KernelSpec

    @property
    def kernel_spec(self) -> KernelSpec:
        return self.spec


def _own_spec(sandbox: Sandbox | None, folder: Path) -> KernelSpec:
    python = sandbox.command(folder) if sandbox else [sys.executable]
    return KernelSpec(argv=[*python, *_LAUNCH, *_DEFAULT_KERNEL], language="python", interrupt_mode="message")


def named_spec(name: str) -> KernelSpec:
    try:
        spec: KernelSpec = KernelSpecManager().get_kernel_spec(name)
    except NoSuchKernel:
        installed = ", ".join(sorted(KernelSpecManager().find_kernel_specs()))
        raise ConfigError(
            f"There is no kernelspec named {name!r}. These are installed: {installed}."
        ) from None
    if spec.language.lower() != "python":
        raise ConfigError(f"The kernelspec {name!r} runs {spec.language}, and model code needs Python.")
    return spec


class Kernel:
    """A kernel that serves runs. `session` is its lasting request, within which the host makes its own."""

    def __init__(self, name: str | None, sandbox: Sandbox | None) -> None:
        self.name, self.sandbox = name, sandbox
        self.connection = Connection(self._send)
        self.session = ""
        self._folder = scratch.folder(for_sockets=True)
        self._sending = threading.Lock()
        self._sockets: list[Any] = []
        self._process: Any = None
        self._reader: threading.Thread | None = None
        self._context: Any = zmq.Context()
        self._context.linger = 0
        if sandbox:
            self._context.maxmsgsize, self._context.rcvhwm = MOST_BYTES, 16
        _alive.add(self)
        try:
            with tempfile.TemporaryFile() as log:
                self._launch(log)
                self._boot(log)
        except BaseException:
            self.kill()
            raise
        if sandbox:  # Connected sockets outlive their names, and the sandbox loses its one host folder.
            scratch.remove(self._folder)
        self._reader = background.spawn(self._read, "relay")

    def _launch(self, log: Any) -> None:
        local = {"transport": "ipc", "ip": str(self._folder / "k")} if POSIX and self.name is None else {}
        manager = _Manager(kernel_name=self.name or "rlm-child", context=self._context, **local)
        manager.spec = named_spec(self.name) if self.name else _own_spec(self.sandbox, self._folder)
        manager.connection_file = str(self._folder / "kernel.json")
        self._manager: Any = manager
        environment = {name: value for name, value in os.environ.items() if not _holds_key(name, value)}
        if self.sandbox:  # bubblewrap is process 1 inside, where its environment can be read.
            environment = {"PATH": os.defpath}
        streams = {"stdout": subprocess.DEVNULL, "stderr": log}
        try:
            _on_launcher_thread(partial(manager.start_kernel, env=environment, **streams))
        except OSError as error:
            raise ConfigError(f"Cannot start the kernel {self.name or ''}: {error}") from None
        self._process = getattr(manager.provisioner, "process", None)
        self._sockets = [manager.connect_iopub(), manager.connect_shell(), manager.connect_control()]

    def _boot(self, log: Any) -> None:
        """Ask until iopub carries an answer, so that nothing is lost on it later; then start the guest."""
        session, (iopub, shell, _) = self._manager.session, self._sockets
        deadline, booted, problem = time.monotonic() + _START_SECONDS, False, None
        while not self.session and problem is None:
            if not booted:
                session.send(shell, "kernel_info_request", {})
            if not iopub.poll(100):
                if not self.is_alive() or time.monotonic() > deadline:
                    log.seek(0)
                    problem = f"it did not come up. {log.read().decode(errors='replace')[-600:].strip()}"
                continue
            message = session.recv(iopub)[1]
            if not booted:
                code = _BOOT.format(PROTOCOL, self.name is None and not self.sandbox)
                session.send(
                    shell, "execute_request", {"code": code, "silent": False, "store_history": False}
                )
                booted = True
            elif message["msg_type"] == "error":
                problem = (
                    f"{head(message['content']['evalue'], 300)}. Install this version of rlm-kernel there."
                )
            elif message["msg_type"] == MESSAGE:
                self.session = message["content"]["id"]
        if problem:
            named = f"the kernel {self.name!r}" if self.name else "a child kernel"
            raise ConfigError(
                f"Model code cannot run in {'the sandbox' if self.sandbox else named}: {problem}"
            )

    @property
    def peer(self) -> Peer:
        return Peer(self.connection, self.session, self.kill)

    def is_alive(self) -> bool:
        if self._process:
            return self._process.poll() is None
        return bool(_on_launcher_thread(self._manager.is_alive))

    def _send(self, content: dict[str, Any], buffers: list[bytes]) -> None:
        with self._sending:
            if not self.connection.broken:
                self._manager.session.send(self._sockets[2], MESSAGE, content, buffers=buffers)

    def _read(self) -> None:
        iopub = self._sockets[0]
        while not self.connection.broken:
            try:
                if iopub.poll(100):
                    message = self._manager.session.recv(iopub)[1]
                    if message["msg_type"] == MESSAGE:
                        self.connection.receive(
                            message["content"], [bytes(part) for part in message["buffers"]]
                        )
                    elif message["msg_type"] == "error":
                        self.connection.broken = "The kernel stopped serving the run."
                elif not self.is_alive():
                    code = f" with status {self._process.poll()}" if self._process else ""
                    self.connection.broken = (
                        self.connection.broken or f"The kernel died{code}, and its variables are lost."
                    )
            except Exception:
                self.connection.broken = self.connection.broken or "The kernel sent a malformed message."

    def kill(self, reason: str = "The kernel was shut down.") -> None:
        with self._sending:
            self.connection.broken = self.connection.broken or reason
            if self not in _alive:
                return
            _alive.discard(self)
        if self._process and self._process.poll() is None:
            with suppress(psutil.Error):
                for child in psutil.Process(self._process.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        child.kill()
            if self.name is None:
                self._process.kill()
                self._process.wait()
        if self._reader:
            self._reader.join()
        if self.name is not None and self._sockets:  # Only its provisioner knows how to end it.
            with suppress(Exception):
                _on_launcher_thread(partial(self._manager.shutdown_kernel, now=True))
        self._context.destroy()
        scratch.remove(self._folder)
        scratch.sweep()  # It had no time to remove its own.


def _holds_key(name: str, value: str) -> bool:
    return name.upper().endswith("API_KEY") or (masking.is_secret(name) and value in masking.known())


class Pool:
    """Idle kernels of one kind."""

    def __init__(self, name: str | None = None, sandbox: Sandbox | None = None) -> None:
        self.name, self.sandbox = name, sandbox
        self._idle: list[Kernel] = []
        self._lock = threading.Lock()

    def take(self) -> Kernel:
        while True:
            with self._lock:
                kernel = self._idle.pop() if self._idle else None
            if kernel is None:
                return Kernel(self.name, self.sandbox)
            if not kernel.connection.broken and kernel.is_alive():
                return kernel
            kernel.kill()

    def give_back(self, kernel: Kernel, most: int) -> None:
        """Keep the `most` kernels that were used last."""
        with self._lock:
            self._idle.append(kernel)
            surplus = [self._idle.pop(0) for _ in self._idle[most:]]
        for each in surplus:
            each.kill()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().kill()


@PerProcess
def warm(name: str | None) -> Pool:
    """The pool that lasts as long as this process. Sandboxes are never in it: each tree gets its own."""
    return Pool(name)
