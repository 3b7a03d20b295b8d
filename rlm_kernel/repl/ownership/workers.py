"""Makes the threads, processes and pool tasks that model code starts belong to its run.

A thread or process belongs to whoever started it. A pool's workers may serve the user and several runs in
turn, so there each task and callback carries its owner along.
"""

from __future__ import annotations

import asyncio
import inspect
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from multiprocessing import spawn
from multiprocessing.pool import Pool, ThreadPool
from multiprocessing.process import BaseProcess
from types import FunctionType
from typing import Any

from ...errors import ConfigError, Halt, RLMError
from .. import compat, hooks, running, scope
from ..consent import audit_events, callers, environment, sqlite
from ..consent.gate import Gate
from ..consent.own_files import working_folder
from ..frames import CELL_PREFIX
from ..guard import Stop
from ..running import USER, Owner
from . import folder, subprocesses
from .subprocesses import POSIX

_POOL_METHODS = ["apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"]
_POPEN_PARAMETERS = list(inspect.signature(subprocess.Popen).parameters)
_forked_from_blocks: weakref.WeakSet[Any] = weakref.WeakSet()  # Pools whose workers have a run's namespace.
_until_exit = ExitStack()

callers.look_through(__name__, subprocesses.__name__)


def hooks_installed() -> AbstractContextManager[None]:
    """Keep the hooks in place. What a run leaves behind holds them too, as it may start more after the run."""
    return hooks.shared(__name__, _install)


@contextmanager
def working_for(owner: Owner) -> Iterator[None]:
    with hooks_installed(), running.acting_as(owner):
        yield


def _install(stack: ExitStack) -> None:
    def wrap(target: Any, name: str, hook: hooks.Hook) -> None:
        hooks.wrap(stack, target, name, hook, _owner_of_new_work)

    def follow(kind: type) -> None:
        is_lokys_executor = _is_lokys(kind) and Executor in kind.__bases__
        if kind in (ThreadPoolExecutor, ProcessPoolExecutor) or is_lokys_executor:
            wrap(kind, "__init__", _make_pool)
            wrap(kind, "submit", _submit)

    def follow_new(kind: Any, /, **options: Any) -> None:
        super(Executor, kind).__init_subclass__(**options)
        follow(kind)

    audit_events.listen()
    environment.install(stack)
    sqlite.install(stack)
    _expose_in_main(stack)
    for kind in Executor.__subclasses__():
        follow(kind)
    hooks.replace(stack, Executor, "__init_subclass__", classmethod(follow_new))  # A block may import joblib.
    wrap(Future, "add_done_callback", _add_callback)
    wrap(Pool, "__init__", _make_pool)
    for name in _POOL_METHODS:
        wrap(Pool, name, _give_to_pool)
    wrap(asyncio.BaseEventLoop, "create_task", _create_task)
    wrap(threading.Thread, "start", _start_thread)
    wrap(BaseProcess, "start", _start_process)
    hooks.wrap(stack, BaseProcess, "start", _start_lokys_worker, folder.users)
    wrap(spawn, "get_preparation_data", _prepare_process)
    wrap(subprocess.Popen, "__init__", _popen)
    for name in {"posix_spawn", "posix_spawnp"} & vars(os).keys():
        wrap(os, name, _posix_spawn)


def _owner_of_new_work() -> Owner | None:
    """To whom new work belongs, if not to the user. What a tool starts needs no consent."""
    owner = running.owner.get()
    if owner.gate and callers.is_in_tool(owner.gate.rules.tools):
        owner = owner._replace(gate=None)
    return None if owner == USER else owner


def _is_lokys(code: Any) -> bool:
    """Whether it is from loky. joblib keeps one set of its workers for the process, so no run may end them."""
    return "loky" in code.__module__.split(".")


def _expose_in_main(stack: ExitStack) -> None:
    """For model code and its forks, look up a name that `__main__` lacks in the run's namespace.

    Pickle names what a block defined as a member of `__main__`, which outside a notebook is not where blocks run.
    """

    def find(name: str) -> Any:
        repl = running.current_repl()
        if repl is None or name not in repl.namespace:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        return repl.namespace[name]

    if "__getattr__" not in vars(main := sys.modules["__main__"]):
        hooks.replace(stack, main, "__getattr__", find)


def _is_from_block(function: object) -> bool:
    if isinstance(function, partial):
        return any(map(_is_from_block, [function.func, *function.args]))  # `Executor.map` wraps it so.
    return isinstance(function, FunctionType) and function.__code__.co_filename.startswith(CELL_PREFIX)


class _OnArrival:
    """Unpickles as the result of a call, which so is made in the process that it is sent to."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class _OwnedFunction:
    """A function that runs for its owner on any thread. In another process, it can make no model calls."""

    def __init__(self, owner: Owner, function: Callable[..., Any], pool: object = None) -> None:
        self._owner, self._function = owner, function
        self._needs_copy = _is_from_block(function) and pool not in _forked_from_blocks
        self._block = owner.repl and owner.repl.capture

    @callers.runs_model_code
    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        repl = self._owner.repl
        with working_for(self._owner), repl.borrowing(threading.current_thread()) if repl else nullcontext():
            return self._function(*arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        function: Any = self._function
        if self._needs_copy:  # The worker was not forked from the block, so it lacks the function's globals.
            import cloudpickle

            function = _OnArrival(pickle.loads, cloudpickle.dumps(function))
        return partial, (_in_worker, self._owner.gate if POSIX else None, function)


class _Task(_OwnedFunction):
    """A pool's task, which does not begin once its block was stopped."""

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        if self._owner.repl and self._block in self._owner.repl.aborted:
            raise Stop
        return super().__call__(*arguments, **options)


class _PoolTask(_Task):
    """A task for a `Pool`, which passes on only an `Exception`. Anything else would end its worker."""

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        try:
            return super().__call__(*arguments, **options)
        except (SystemExit, Halt):
            raise RLMError("This task was stopped, or the block that started it was.") from None


@callers.runs_model_code
def _in_worker(gate: Gate | None, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    with working_for(running.owner.get()._replace(elsewhere=True, gate=gate)):
        return function(*arguments, **options)


def _in_folder(path: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    back = working_folder()
    folder.go(path)
    try:
        return function(*arguments, **options)
    finally:
        folder.go(back)


def _callback(owner: Owner, function: Callable[[Any], object]) -> Callable[[Any], None]:
    """Wrap a callback, so that no error of model code ends the thread that delivers all of a pool's results."""

    def reporting(result: Any) -> None:
        try:
            function(result)
        except Exception:
            traceback.print_exc()

    def call(result: Any) -> None:
        with suppress(SystemExit, Halt):
            _OwnedFunction(owner, reporting)(result)

    return call


def _items(owner: Owner, items: Iterable[Any]) -> Iterator[Any]:
    """The items, read for their owner, as `imap` reads them on a thread of the pool's."""
    source, take, end = _PoolTask(owner, iter)(items), _PoolTask(owner, next), object()
    while (item := take(source, end)) is not end:
        yield item


def _make_pool(owner: Owner, original: Any, pool: Any, /, *arguments: Any, **options: Any) -> None:
    call = inspect.signature(original).bind(pool, *arguments, **options)
    given = call.arguments
    outlives_run = isinstance(pool, ThreadPool | ThreadPoolExecutor) or _is_lokys(original)
    repl = None if outlives_run else owner.repl
    initializer = given.get("initializer")
    context = given.get("context") or given.get("mp_context") or multiprocessing
    if repl and context.get_start_method() == "fork":
        _forked_from_blocks.add(pool)
    elif repl and _is_from_block(initializer):
        compat.abandon(pool)
        raise ConfigError(
            "Workers that are not forked get a separate copy of each function, so tasks would not see what "
            "this initializer sets. Do its work in the task, or pass its values as arguments."
        )
    if callable(initializer):
        given["initializer"] = _OwnedFunction(owner, initializer)
    with running.acting_as(owner if repl else USER):
        original(*call.args, **call.kwargs)
    if repl:
        repl.processes.adopt(pool)


def _submit(owner: Owner, original: Any, pool: Any, /, *arguments: Any, **options: Any) -> Any:
    """An executor starts its workers at this point. They are the run's only if the executor is."""
    function, *rest = arguments or [options.pop("fn")]
    if _is_lokys(original):  # Its workers stay in the folder in which they began, perhaps many runs ago.
        function = partial(_in_folder, working_folder(), function)
    with running.acting_as(owner if owner.repl and owner.repl.processes.has(pool) else USER):
        return original(pool, _Task(owner, function, pool), *rest, **options)


def _add_callback(owner: Owner, original: Any, future: Any, fn: Any) -> None:
    original(future, _callback(owner, fn))


def _give_to_pool(owner: Owner, original: Any, /, *arguments: Any, **options: Any) -> Any:
    call = inspect.signature(original).bind(*arguments, **options)
    given = call.arguments
    given["func"] = _PoolTask(owner, given["func"], given["self"])
    for name in ("callback", "error_callback"):
        if given.get(name):
            given[name] = _callback(owner, given[name])
    if original.__name__.startswith("imap"):
        given["iterable"] = _items(owner, given["iterable"])
    return original(*call.args, **call.kwargs)


def _create_task(owner: Owner, original: Any, /, *arguments: Any, **options: Any) -> Any:
    with running.acting_as(owner):
        return original(*arguments, **options)


def _start_thread(owner: Owner, original: Any, thread: Any) -> None:
    work = thread.run

    @callers.runs_model_code
    def run() -> None:
        with suppress(Stop, Halt), working_for(owner):
            work()

    thread.run = run
    if owner.repl:
        owner.repl.adopt(thread)
    original(thread)


def _start_process(owner: Owner, original: Any, process: BaseProcess) -> None:
    with running.acting_as(owner):
        original(process)
    if owner.repl and not _is_lokys(type(process)):
        owner.repl.processes.adopt(process)


def _start_lokys_worker(users_folder: str, original: Any, process: Any) -> None:
    """It will serve the user after the run, so it begins in their folder, wherever a block has gone."""
    if _is_lokys(type(process)):
        process.rlm_folder = _OnArrival(folder.go, users_folder)
    original(process)


def _mark_process(gate: Gate | None) -> None:
    scope.mark_process()
    running.owner.set(running.owner.get()._replace(gate=gate))
    _until_exit.enter_context(hooks_installed())


def _prepare_process(owner: Owner, original: Any, name: str) -> Any:
    """A spawned process reads this first, even before it imports the user's script again."""
    return original(name) | {scope.MARK: _OnArrival(_mark_process, owner.gate if POSIX else None)}


def _marked(variables: Any) -> dict[Any, Any]:
    """The environment for a new process. For model code, `os.environ` lists secrets only with consent."""
    return {**(os.environ if variables is None else variables), scope.MARK: "1"}


def _popen(owner: Owner, original: Any, process: Any, /, *arguments: Any, **options: Any) -> None:
    options |= zip(_POPEN_PARAMETERS, arguments, strict=False)
    options["env"] = _marked(options.get("env"))
    if owner.repl and owner.repl.is_open:
        owner.repl.processes.start(process, partial(original, process), options)
    else:
        original(process, **options)


def _posix_spawn(_: Owner, original: Any, path: Any, words: Any, variables: Any, /, **options: Any) -> Any:
    return original(path, words, _marked(variables), **options)
