"""The REPL that runs model code in this process, in the user's namespace or a new one."""

from __future__ import annotations

import asyncio
import sys
import threading
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from .. import values
from ..answers.failure import refuse_failures
from ..answers.quotes import answers
from ..answers.quotes.contexts import ContextTexts
from ..answers.returns import ReturnType
from ..errors import CallError, Halt, ReturnTypeError, RLMError
from ..inputs.context import Inputs
from ..run.loop.question import Bindings
from ..support import background
from ..support.text import head
from ..trace.run_span import LiveObjects
from . import console_line, idioms, patches, running
from .capture import Capture, describe_error, error_output
from .compat import open_figures, running_loop
from .compile import Compiled
from .consent import environment, sqlite
from .consent.attempts import Attempt, Rules
from .consent.gate import Gate
from .guard import Cancelled, Stop, TimedOut, sees_interrupts, stop_threads
from .ownership import folder, workers
from .protocol import Block, BlockResult, Crashed, OnOutput, Read
from .running import Owner, RunningRepl
from .scope import Scope, open_repls, repl_worked_for
from .shell import block_builtins, get_shell
from .shell_commands import Commands
from .state import previews
from .state.changes import Changes
from .state.namespace import NamespaceTracker

_SHOW_EVERY = 0.2


class InProcessRepl(RunningRepl):
    """Runs blocks in `namespace`. They start with `builtins`, whose model calls go to `scope`.

    With no `rules` for consent, as in the sandbox, blocks need none.
    """

    def __init__(
        self,
        bindings: Bindings,
        builtins: dict[str, Any],
        scope: Scope,
        namespace: dict[str, Any],
        *,
        shared: bool,
        rules: Rules | None,
        own: Mapping[str, Any] | None = None,
        changes: Changes | None = None,
    ) -> None:
        super().__init__(bindings, scope, namespace, Commands(self._answer_command, bindings.input))
        self.gate = Gate(scope, self.commands.address, rules) if rules else None
        self._builtins, self._shared, self._own, self._changes = builtins, shared, own or {}, changes
        self._stack = ExitStack()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._cancelling = threading.Lock()
        self._tracker: NamespaceTracker | None = None

    def open(self) -> dict[str, str]:
        self.shell = get_shell()
        self.namespace.setdefault("__name__", "__main__")
        ours = {"get_ipython": self.shell.get_ipython, "context": self.bindings.context}
        ours |= self._builtins | self.bindings.tools
        self._tracker = NamespaceTracker(
            self.namespace, ours, {**self.shell.user_ns_hidden, **self._own}, self._shared, self._changes
        )
        for name, tool in self.bindings.tools.items():
            self._tracker.wrap_tool(name, tool)
        patches.install(self.shell, self._stack)
        start = self._changes.folder if self._changes else ""
        for needed in (workers.hooks_installed(), folder.restored(self, start), block_builtins()):
            self._stack.enter_context(needed)
        open_repls.append(self)
        self._stack.callback(open_repls.remove, self)
        self._stack.callback(self.guard.close)
        self.guard.open()
        self.is_open = True
        return self._tracker.users_variables()

    def close(self, objects: LiveObjects) -> None:
        with self._stack:
            if self._tracker:
                self._tracker.close(objects)
            self.is_open, self._tracker, self.listener = False, None, None
            self.processes.close()
            self.commands.close()
            stop_threads(self.threads)
            if running_loop() is None:
                self._runner.close()
            else:
                background.spawn(self._runner.close, "cleanup")

    def stop(self, reason: Halt) -> None:
        self.guard.abort(reason)

    def cancel(self) -> None:
        with self._cancelling:
            if self.in_console:
                self.guard.abort(Cancelled())

    def look(self, read: Read, request: dict[str, Any]) -> dict[str, Any]:
        tracker = self._tracker  # The run may end meanwhile, on its own thread.
        if tracker is None:
            raise Crashed("The run is starting or ending.")
        return read(tracker.visible(), request)

    def execute(self, block: Block, on_output: OnOutput) -> BlockResult:
        assert self._tracker
        self._begin(block, on_output)
        compiled = error = None
        streams, figures = (sys.stdin, sys.stdout, sys.stderr), open_figures()
        parent = repl_worked_for()
        token = running.owner.set(running.owner.get()._replace(repl=self, gate=self.gate))
        try:
            compiled = Compiled(block.code, self.shell)
            self.listener = self._tracker.protect(compiled) or (parent.listener if parent else None)
            with sqlite.watched([*self.namespace.values()]):
                self.guard.run(lambda: self._run(block, compiled, figures), block.timeout)
        except BaseException as raised:
            error = raised
        finally:
            self._tracker.restore_builtins()
            sys.stdin, sys.stdout, sys.stderr = streams
            running.owner.reset(token)
            with self._cancelling:
                self.in_console = False
        if isinstance(error, KeyboardInterrupt) and not sees_interrupts():
            self.guard.abort(error)
        stop = self.guard.pending or error
        if self.guard.pending:
            self.aborted.add(self.capture)
            self.processes.kill()
            stop_threads([thread for thread, began in self._threads.copy().items() if began is self.capture])
        self.processes.drain()
        if not self._answer:
            self.capture.write("stderr", idioms.note_on_ready(block.code))
        notices = self.remarks.take()
        self.capture.write("stderr", "".join(f"Note: {text}\n" for text in notices))
        taken_back = block.console and isinstance(stop, Cancelled | TimedOut)
        stays = self._tracker.take_back() if taken_back else []
        variables, needs = self._tracker.end(None if taken_back else compiled)
        if block.console:
            self.capture.write("stderr", console_line.note_on_rebound(self._tracker.rebound_of_ours()))
        outcome = BlockResult("ok", self.capture.outputs(), variables=variables, needs=needs, notices=notices)
        outcome.fingerprints = self._tracker.fingerprints()
        self.capture = Capture(1000, lambda: None)  # For threads that print between two blocks.
        if isinstance(self.guard.pending, KeyboardInterrupt) or isinstance(stop, Halt):
            outcome.status = "interrupted"
        elif taken_back:
            outcome.status, outcome.error = "skipped", console_line.stopped(stop, block.timeout, stays)
        elif self._answer:
            self._check_answer(outcome, self._answer[0])
        elif stop is not None:
            shown = _describe_stop(stop, error, block)
            outcome.status, outcome.error = "error", f"{shown['ename']}: {shown['evalue']}"
            outcome.outputs.append(shown)
        if block.console:
            outcome.changed, outcome.maybe_changed = console_line.changed(self._tracker.edits(), block.code)
        listed = [*(each["name"] for each in variables), *needs, *outcome.changed]
        if "context" in block.code:
            listed.append("context")
        outcome.digests = self._tracker.digests(listed)
        if isinstance(self.guard.pending, Stop):
            self.guard.pending = None
        return outcome

    def _begin(self, block: Block, on_output: OnOutput) -> None:
        def show() -> None:
            capture = alive()
            if capture is self.capture and capture.has_unread:
                on_output(capture.outputs())

        assert self._tracker
        self.capture = Capture(block.max_chars, lambda: background.later(_SHOW_EVERY, show))
        alive = weakref.ref(self.capture)
        self._answer = []
        self._driver = threading.current_thread()
        for thread in self.threads:
            if not thread.is_alive():
                self._threads.pop(thread, None)
        self.processes.begin_block()
        self._tracker.begin(console=block.console)
        self.in_console = block.console

    def _run(self, block: Block, compiled: Compiled, figures: dict[int, Any]) -> None:
        assert self._tracker
        value = None
        if self.gate:
            self.gate.looked_up.clear()
            environment.check_source(self.gate, block.code)
        try:
            value = compiled.run(self.namespace, self._runner, self._tracker.restore_builtins)
            if value is not None and (data := self.shell.display_formatter.format(value)[0]):
                self.processes.drain()
                self.capture.display(data, "execute_result")
        finally:
            for key, figure in open_figures().items():
                if key not in figures:
                    sys.modules["matplotlib.pyplot"].close(figure)
                    if figure is not value:
                        self.capture.display(self.shell.display_formatter.format(figure)[0])

    def _answer_command(self, request: dict[str, Any]) -> str:
        """Serve a request of a shell command or a worker process. Each comes on a thread of its own."""
        running.owner.set(Owner(self))
        command = request["command"]
        if command == "consent" and self.gate:
            return self.gate.refusal(Attempt(**request["attempt"]), ask=request["ask"]) or ""
        if command == "RETURN":
            value, return_type = request["value"], self.bindings.return_type
            # The shell has only text, which may spell the type that was asked for.
            with suppress(ReturnTypeError):
                value = return_type.parse(value) if return_type else value
            self.set_answer(value)
            self.processes.kill()
            return ""
        if "llm" not in self._builtins:
            raise RLMError("This run may make no model calls.")
        if command == "llm":
            return values.as_text(self._builtins["llm"](request["prompt"], **request["options"]))
        inputs = Inputs({name: Path(path) for name, path in request["paths"].items()})
        context = inputs.as_context()
        # In a kernel of its own, since a pipeline may start several at once.
        children = self._builtins["rlm_batch"]([(request["query"], context)], **request["options"])
        if children.failures:
            raise RLMError(children[0].message)
        return values.as_text(children[0])

    def _check_answer(self, outcome: BlockResult, value: Any) -> None:
        return_type = self.bindings.return_type
        try:
            refuse_failures(value)
            texts = ContextTexts(self.bindings.context)
            outcome.value = return_type.within(texts).check(value) if return_type else value
            outcome.stored = answers.store(outcome.value, texts, previews.of_answer)
            outcome.status = "returned"
        except Exception as mismatch:  # A validator of the user's may raise anything.
            outcome.status, outcome.error = "rejected", rejection(return_type, mismatch)


def rejection(return_type: ReturnType | None, reason: Exception) -> str:
    if isinstance(reason, CallError):
        return f"RETURN was refused, as the answer holds a failed call. {reason} Then RETURN again."
    wanted = head(return_type.label, 100) if return_type else "an answer"
    return f"RETURN was refused, as it needs {wanted}: {reason}. Fix that and RETURN again."


def _describe_stop(stop: BaseException, error: BaseException | None, block: Block) -> dict[str, Any]:
    if isinstance(stop, TimedOut):
        name = "TimeoutError"
        message = f"The block was stopped after cell_timeout={block.timeout:g} s. Variables are kept."
    elif isinstance(stop, SystemExit):
        name, message = "SystemExit", "exit does not end the run. Call RETURN(value) with the answer."
    else:
        if hint := idioms.hint(stop):
            stop.args = (f"{stop}. {hint}",)
        return describe_error(stop, block.max_chars // 2 + 200)
    where = describe_error(error, 2000)["traceback"][:-1] if isinstance(error, SystemExit) else []
    return error_output(name, message, [*where, f"{name}: {message}"])
