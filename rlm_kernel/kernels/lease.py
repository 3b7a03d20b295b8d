"""Where model code runs: in this process, or in a kernel that is leased for the run."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import ConfigError, RLMError
from ..repl.in_process import InProcessRepl
from ..repl.protocol import Crashed, Repl
from ..repl.scope import Child
from ..repl.state.changes import Changes
from ..repl.state.outside import Resource
from ..run.loop.question import Bindings, Tools
from ..run.tree import Tree
from ..settings import Settings
from .rpc import Peer
from .sandbox import Sandbox

if TYPE_CHECKING:
    from .host import Host
    from .pool import Kernel, Pool
    from .remote_repl import RemoteRepl

_claimed: dict[int, InProcess] = {}


class InProcess:
    """A namespace of this process. `changes` records what a run at the top does to it.

    `enter` gets it ready once it is claimed, and gives the variables in it that are earlier runs' own.
    That `to_restore` some things outside it, so that cells can run again. `on_close` is unwound when the runs have ended.
    """

    def __init__(
        self,
        namespace: dict[str, Any],
        changes: Changes | None = None,
        enter: Callable[[], Mapping[str, Any] | None] = lambda: None,
        *,
        shared: bool = False,
        to_restore: Sequence[Resource] = (),
    ):
        self.namespace, self.changes, self._enter, self.to_restore = namespace, changes, enter, to_restore
        self._shared = changes.shared if changes else shared
        self._own: Mapping[str, Any] | None = None
        self.on_close = ExitStack()

    @classmethod
    def recorded(cls, namespace: dict[str, Any], *, shared: bool) -> InProcess:
        return cls(namespace, Changes(namespace, shared=shared))

    def claim(self) -> bool:
        """Take the namespace, unless a run on another thread has it, whose `context` this one would replace."""
        if _claimed.setdefault(id(self.namespace), self) is not self:
            return False
        try:
            self._own = self._enter()
        except BaseException:
            self.close()
            raise
        return True

    def repl(self, bindings: Bindings, host: Host) -> Repl:
        own = host.run.objects.variables if self._own is None and host.run else self._own
        return InProcessRepl(
            bindings,
            host.builtins,
            host,
            self.namespace,
            shared=self._shared,
            rules=host.rules(bindings),
            own=own,
            changes=self.changes,
        )

    def close(self) -> None:
        if _claimed.get(id(self.namespace)) is self:
            del _claimed[id(self.namespace)]
        self.on_close.close()


class Kernels:
    """The kernels of one tree. Each depth has its own `max_children`, so a parent never waits for itself."""

    def __init__(self, settings: Settings, files: Iterable[Path], piped: str | None) -> None:
        """`files` are the context's. Only a sandbox reads them, since finding them walks the whole context."""
        if settings.sandbox and settings.kernel:
            raise ConfigError("sandbox and kernel cannot both be set: the sandbox runs this interpreter.")
        if settings.kernel:
            from .pool import named_spec

            named_spec(settings.kernel)  # Refuses a wrong name before there is a run.
        self.name = settings.kernel
        self.sandbox = Sandbox(files, piped, settings.sandbox_memory) if settings.sandbox else None
        self.tools: Tools = {}  # The user's, which run on the host when their run does not.
        self.most_idle = max(settings.max_children * (settings.max_depth - 1), settings.max_children) + 1
        self._max_children = settings.max_children
        self._semaphores: dict[int, threading.Semaphore] = {}
        self._pool: Pool | None = None
        self._lock = threading.Lock()

    @property
    def pool(self) -> Pool:
        from .pool import Pool, warm

        with self._lock:
            self._pool = self._pool or (Pool(None, self.sandbox) if self.sandbox else warm(self.name))
        return self._pool

    def pickle_bindings(self, bindings: Bindings, whose: str, *, relay: bool) -> bytes:
        """If `relay` is set, the tools stay here with all that they refer to, and stand-ins go instead."""
        from . import serialize

        if relay:
            stubs = {name: serialize.HostTool(name, tool) for name, tool in bindings.tools.items()}
            self.tools |= {stubs[name].key: tool for name, tool in bindings.tools.items()}
            bindings = replace(bindings, tools=dict(stubs))
        return serialize.pickle_bindings(bindings, whose, sandboxed=self.sandbox is not None)

    @contextmanager
    def turn(self, tree: Tree, depth: int) -> Iterator[None]:
        """Wait until there is room for one more child at this depth, and hold that."""
        semaphore = self._semaphores.setdefault(depth, threading.Semaphore(self._max_children))
        while not semaphore.acquire(timeout=0.05):
            tree.check()
        try:
            yield
        finally:
            semaphore.release()

    def __enter__(self) -> Kernels:
        return self

    def __exit__(self, *_: object) -> None:
        if self.sandbox and self._pool:
            self._pool.close()


class KernelLease:
    """A kernel that is taken from the pool when it is first needed, and wiped before it goes back."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self._kernel: Kernel | None = None
        self._repl: RemoteRepl | None = None

    @property
    def sealed(self) -> Any:
        return self._repl and self._repl.sealed

    def repl(self, bindings: Bindings, host: Host) -> Repl:
        """For a run at the top, whose tools stay on the host."""
        pickled = partial(self._kernels.pickle_bindings, bindings, "The run", relay=True)
        return self._remote(host, pickled, bindings.return_type, bindings.context, False)

    def child_repl(self, child: Child, host: Host, *, sealed: bool) -> Repl:
        return self._remote(host, lambda: child.pickled, child.return_type, child.context, sealed)

    def _remote(self, host: Host, pickled: Any, return_type: Any, context: Any, sealed: bool) -> Repl:
        from .remote_repl import RemoteRepl

        def connect() -> Peer:
            kernel = self._kernel = self._kernel or self._kernels.pool.take()
            return kernel.peer

        answer: Any = "data" if self._kernels.sandbox else "pickled"
        if sealed:
            answer = "sealed"
        self._repl = RemoteRepl(connect, host, answer, pickled, return_type, context)
        return self._repl

    def close(self) -> None:
        if kernel := self._kernel:
            self._kernel, clean = None, False
            with suppress(Crashed, RLMError):
                clean = kernel.peer.ask("wipe", seconds=5).body.get("clean") is True
            if clean:
                self._kernels.pool.give_back(kernel, self._kernels.most_idle)
            else:
                kernel.kill()


Workspace = InProcess | KernelLease  # One namespace, which a run and its follow-ups use in turn.
