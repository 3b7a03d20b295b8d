"""What a root run and all its children share: one event stream, one budget and one way to stop."""

from __future__ import annotations

import asyncio
import json
import math
import os
import secrets
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any, NoReturn, TypeVar

from ..errors import ConfigError, Halt, SetupError, TraceError
from ..models.budget import Budget
from ..models.route import Route
from ..records.label_files import LabelFolders
from ..records.store import Asked, Store
from ..repl.consent.set_aside import SetAside
from ..settings import Settings
from ..support import background, masking
from ..support.awaiting import if_cancelled
from ..support.text import plural
from ..trace import events as ev
from ..trace.run_span import RunSpan
from ..trace.spans import BatchSpan
from ..trace.trace import Trace
from .steering import Steering

T = TypeVar("T")
_LONGEST_PROMPT = 200_000  # Characters. Dearer price tiers start at 128,000 tokens or more.
_MAX_FILE_NOTICES = 60
_MORE_FILE_NOTICES = "There are more notices about files. They are in the output of the cells that read them."


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def masked(event: ev.Event) -> tuple[ev.Event, str]:
    """The event with no key in it, and its line for a journal."""
    line = ev.encode(event)
    if masking.may_be_in(line):
        event = ev.decode(line := json.dumps(masking.mask_json(json.loads(line))))
    return event, line


class Tree:
    """The state that a root run shares with its children.

    Every event goes through `emit`, every notice for the user through `notify`, and every stop through `halt`.
    """

    def __init__(self, settings: Settings, route: Route, sub_route: Route) -> None:
        self.settings, self.route, self.sub_route = settings, route, sub_route
        self.budget = Budget(settings, [route.info, sub_route.info])
        self.trace = Trace()
        self.trace.keeps_data = settings.trace_data
        self.trace.label_folders, self.trace.coder = LabelFolders.of(settings), settings.keywords.get("coder")
        self.store: Store | None = None
        self.job = new_run_id()  # Its name in the store.
        # Of a fork: a hash of the reply that it is to differ from, and so must not be served.
        self.unlike = ""
        self._reused: set[str] = set()
        self.retrying: BatchSpan | None = None  # Set if the tree only retries this earlier batch.
        # A view is called under `lock`, on any thread, once the event is in `trace`. It must be quick.
        self.views: list[Callable[[ev.Event], None]] = []
        self.admitting = threading.Lock()  # Held while a batch takes its calls.
        self.announcements: list[str] = []  # Notices from setting up, to be given before the first request.
        self.steering = Steering(self)
        self.set_aside = SetAside()
        self.halted: Halt | None = None
        self.interrupted = False
        self._file_notices: set[str] = set()
        # The first call that was needed with no model at hand, and not recorded.
        self.missed: str | None = None
        self._unwritten: list[str] | None = None  # The journal's lines, during `at_once`.
        self._on_halt: list[Callable[[], object]] = []
        self._prefix, self._numbers, self._pid = secrets.token_hex(3), count(1), os.getpid()

    @property
    def lock(self) -> threading.RLock:
        return self.trace.lock

    def new_id(self) -> str:
        return f"{self._prefix}.{next(self._numbers)}"

    def emit(self, event: ev.Event) -> None:
        if isinstance(event, ev.ImagesAdded):
            event = self._with_images_kept(event)
        event, line = (event, None) if isinstance(event, ev.Transient) else masked(event)
        with self.lock:
            problem = None
            if line and self._unwritten is not None:
                self._unwritten.append(line)
            elif line:
                problem = self.trace.write(line)
            self.trace.apply(event)
            for view in tuple(self.views):
                try:
                    view(event)
                except Exception as error:
                    self.views.remove(view)
                    warnings.warn(f"A view failed and was closed; the run goes on: {error!r}", stacklevel=1)
            if problem:
                self.notify(problem)

    def _with_images_kept(self, event: ev.ImagesAdded) -> ev.ImagesAdded:
        try:
            self.trace.images.keep(event.ids)
        except OSError as error:
            self.notify(
                f"Cannot write images beside the journal: {error.strerror}. To keep them, save() the run."
            )
        return replace(event, data={})

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """Write the events of this block to the journal in one go, so that a crash cannot part them."""
        with self.lock:
            lines: list[str] = []
            self._unwritten = lines
            try:
                yield
            finally:
                self._unwritten = None
                if lines and (problem := self.trace.write("\n".join(lines))):
                    self.notify(problem)

    def notify(self, text: str, run: RunSpan | None = None, *, of_files: bool = False) -> None:
        """Tell the user something once, beside the result of `run`, which is by default the root run."""
        run = run or self.trace.run
        if run is None or text not in run.notices:
            self.emit(ev.Notice(parent=run.id if run else None, text=text, of_files=of_files))

    def notify_of_files(self, notices: list[str]) -> None:
        """Give notices about files, up to a limit for the whole tree, since every child may read its own."""
        for text in notices:
            if text not in self._file_notices and len(self._file_notices) <= _MAX_FILE_NOTICES:
                self._file_notices.add(text)
                told = text if len(self._file_notices) <= _MAX_FILE_NOTICES else _MORE_FILE_NOTICES
                self.notify(told, of_files=True)

    def notify_of_unreported_cost(self) -> None:
        """A total that looks exact must not hide the requests that broke off before they reported their usage."""
        count = self.budget.spent.unreported
        if count and self.trace.usage.cost is not None and (self.route.is_paid or self.sub_route.is_paid):
            self.notify(
                f"The cost leaves out {plural(count, 'request')} cut off in flight, which may still be billed."
            )

    def keep(self, asked: Asked, keys: list[str], values: list[Any]) -> None:
        """Store answers that were paid for."""
        if self.store and (problem := self.store.add(self.job, asked, keys, values)):
            self.notify(problem)

    def note_use(self, reused: set[str], new_wording: str | None = None) -> None:
        """Note the jobs whose answers this one reuses, which `clean` then keeps, and a wording's first use."""
        reused = reused - self._reused - {self.job}
        if self.store and (reused or new_wording):
            self._reused |= reused
            self.store.note(self.job, new_wording or "", reused=reused)
        if reused:
            self.notify(ev.REUSED)

    def choose(self, name: str | None, default: Route) -> Route:
        """The route that model code means by `model=name`."""
        if name is None or name == default.info.name:
            return default
        if not isinstance(name, str):
            raise ConfigError("Inside a run a model is chosen by its name.")
        for route, setting in ((self.sub_route, self.settings.sub_model), (self.route, self.settings.model)):
            if name in (route.info.name, setting):
                return route
        allowed = " or ".join(map(repr, dict.fromkeys([self.route.info.name, self.sub_route.info.name])))
        raise ConfigError(f"Inside a run the model must be {allowed}, not {name!r}.")

    def longest_prompt(self) -> int | None:
        """The characters to advise for one sub-call: within the window, and a tenth of the budget at worst."""
        route, budget = self.sub_route, self.budget
        if not route.window:
            return None
        limits = [2 * route.window, _LONGEST_PROMPT, (budget.max_tokens or math.inf) / 10]
        if budget.max_cost and (per_character := route.cost(1, 0)):
            limits.append(budget.max_cost / 10 / per_character)
        return max(round(min(limits)), min(2 * route.window, 2000))

    def miss(self, what: str | None) -> NoReturn:
        """Raise for a call that was not recorded. With no `what`, raise again for the first such call."""
        self.missed = self.missed or f"{what} was not recorded, and no model is in use."
        raise TraceError(
            f"{self.missed} To pay for such calls, fork the run, or set live=True in its notebook."
        )

    def cannot_call(self, kind: str, message: str) -> NoReturn:
        """Raise for a key, a model's name or an option that is wrong. A run stops, as its model cannot fix that."""
        if self.trace.run and not self.retrying:
            way = "call export() again" if self.trace.run.start.exports else "resume() goes on"
            self.halt("failed", f"{message.rstrip('.')}; once that is mended, {way}.")
            raise asyncio.CancelledError
        raise SetupError(message, kind)

    def start_clock(self) -> None:
        spent = self.budget.spent
        spent.start_clock()
        if (seconds := self.settings.max_seconds) is None:
            return
        halt, message = weakref.WeakMethod(self.halt), f"max_seconds={seconds:g} has passed."
        if spent.seconds >= seconds:
            self.halt("budget", message)
        else:
            background.later(seconds - spent.seconds, lambda: (alive := halt()) and alive("budget", message))

    def halt(self, status: ev.Status, message: str) -> None:
        """End every run of the tree. The first reason stands."""
        with self.lock:
            if self.halted:
                return
            self.halted = Halt(status, message)
            if status == "budget":
                self.budget.spent.refusal = message
            callbacks = tuple(self._on_halt)
        for callback in callbacks:
            callback()
        self.steering.wake()

    def interrupt(self) -> None:
        """Halt for a `KeyboardInterrupt`, which the user must still get once the trace is whole."""
        self.interrupted = True
        self.halt("interrupted", "Interrupted.")

    def check(self) -> None:
        if self.halted:
            raise Halt(self.halted.status, self.halted.message)

    def check_caller(self) -> None:
        """Raise unless the calling code may start a batch."""
        self.check()
        if self._pid != os.getpid():
            raise ConfigError("A forked process cannot make model calls for a run. Use llm_batch or threads.")

    @contextmanager
    def on_halt(self, callback: Callable[[], object]) -> Iterator[None]:
        with self.lock:
            self._on_halt.append(callback)
            halted = self.halted
        try:
            if halted:
                callback()
            yield
        finally:
            with self.lock:
                self._on_halt.remove(callback)

    def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run model calls on the background loop. A halt or an interrupt cancels them."""
        if self.halted:
            coroutine.close()
            self.check()
        pending = background.Pending(coroutine)
        try:
            with (
                self.on_halt(pending.cancel),
                self.steering.console.calling(pending.cancel),
                if_cancelled(pending.cancel),
            ):
                return pending.result()
        except asyncio.CancelledError:
            self.check()
            raise
