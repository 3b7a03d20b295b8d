"""Serves a trace notebook: gives each of its cells the context and the recorded calls that it had."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Any

from IPython.display import publish_display_data

from ...errors import ConfigError, RLMError, TraceError
from ...inputs import context as contexts
from ...kernels.host import Host
from ...kernels.lease import InProcess, Kernels
from ...models.caller import Caller
from ...records import amend
from ...records.label_files import LabelFolders
from ...repl.compat import takes_input
from ...repl.protocol import Block
from ...repl.scope import state
from ...repl.shell import users_shell
from ...settings import Settings, resolve
from ...trace import events as ev
from ...trace import journal, visible
from ...trace.notebook import ipynb
from ...trace.run_span import LiveObjects, RunSpan
from ...trace.spans import Cell
from ...trace.trace import Trace
from ...views.brief_errors import without_traceback
from ...views.show import ask_for_consent
from .. import builtins, routes
from ..loop.question import Bindings
from ..loop.recorded_turns import RecordedTurns
from ..rlm import rlm
from . import inputs

_FIRST_CELL = "the first code cell, and run all cells again"
# Code that behaves as it did only under a run's guard: it may catch RETURN, start processes or use a loop.
_GUARDED = re.compile(
    r"\b(except|suppress|await|asyncio|subprocess|system|Thread\w*|input|exit)\b|^\s*[!%]", re.M
)
_LIVE = re.compile(r"^live *= *(True|False)\b", re.M)
_playback: Playback | None = None
_notebook_folder: Path | None = None


def start(packed: str, *, live: bool) -> None:
    if (shell := users_shell()) is None:
        raise ConfigError("playback needs a notebook. In a script, use rlm.load(path).replay().")
    try:
        _start(shell, packed, live)
    except BaseException as error:  # Any traceback would print the line that holds the journal.
        raise without_traceback(error) from None


def _start(shell: Any, packed: str, live: bool) -> None:
    global _playback, _notebook_folder
    if _playback:
        _playback.stop()
    _notebook_folder = _notebook_folder or Path.cwd()
    original = visible.original(_notebook_folder)
    folder = original if original and original.is_dir() else _notebook_folder
    # Go to where the run itself worked, and its relative paths lead.
    if (folder / journal.NAME).exists() and folder.parent.name == str(Settings.trace_dir):
        os.chdir(folder.parents[1])
    elif original:
        os.chdir(_notebook_folder.parents[1])
    trace = Trace(journal.unpack(packed, "this notebook"), folder)
    trace.label_folders = LabelFolders.of(resolve(_trace_dir(folder)))
    amend.refresh(trace)
    run = trace.run
    assert run
    if not run.start.exports:
        _playback = Playback(run, shell, live, [_notebook_folder, Path.cwd()])


def _trace_dir(folder: Path | None) -> dict[str, Any]:
    """That setting for a notebook in this folder, which is a run's own only if it has the journal."""
    return {
        "trace_dir": folder.parent if folder and (folder / journal.NAME).exists() else resolve({}).trace_dir
    }


def block(position: int) -> Any:
    assert _playback
    return _playback.run_guarded(position)


class Playback:
    """Hooks into a notebook's kernel, so that each cell gets its recorded calls.

    `beside` are the folders in which a context's file is looked for, if it is not at its path.
    """

    def __init__(self, run: RunSpan, shell: Any, live: bool, beside: list[Path]) -> None:
        self._shell, self._cells, self._last = shell, ipynb.runnable(run), run
        self._wrote = {e.parent for e in run.trace.events if isinstance(e, ev.CellEnded) and e.wrote}
        run.start.settings.pop("sandbox", None)  # The notebook warns of this.
        self._bindings = {each.id: self._gather(each, beside) for each in run.chain()}
        cells = [cell for _, _, cell in self._cells]
        shell.user_ns.update(inputs.variables(cells, [shell.user_ns]))
        self._wants_live = bool(live)
        self._why_offline: RLMError | None = None  # Though the reader has set `live` since.
        self._must_rebind = False  # The first code cell has run again, and set `context` to what it supplies.
        self._connect()
        self._position, self._run = -1, run.chain()[0]
        self._places: dict[str, Any] = {}
        self._enter(RecordedTurns([self._run]), exact=False)
        self._bind()
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)
        shell.input_transformers_post.append(self._guard)
        shell.set_custom_exc((RLMError,), lambda *caught, **_: self._explain(caught[2]))

    def stop(self) -> None:
        global _playback
        self._shell.events.unregister("pre_run_cell", self._before)
        self._shell.events.unregister("post_run_cell", self._after)
        self._shell.input_transformers_post.remove(self._guard)
        self._shell.set_custom_exc((), None)
        state.ambient = _playback = None

    def _connect(self) -> None:
        run, live = self._last, self._wants_live
        given = {"sandbox": False, "kernel": None, "step": False, "max_seconds": None} | _trace_dir(run.path)
        settings = inputs.settings(run, given, offline=not live)
        self._tree = routes.online(settings) if live else routes.offline(settings, run)
        for notice in self._tree.announcements:
            print(notice, file=sys.stderr)
        self._kernels, self._live = Kernels(settings, [], None), live
        self._tree.steering.permissions.files.inherit(run.trace.events)
        self._tree.set_aside.inherit(run.trace.events)

    def _follow_live(self, code: str, recorded: Cell | None) -> None:
        """Take up a line `live = True` of the reader's. The model's own variable of that name must cost nothing."""
        written = _LIVE.findall(code) if recorded is None or not _LIVE.search(recorded.code) else []
        if written:
            self._wants_live = written[-1] == "True"
        self._why_offline = None
        # A cell such as the first may go on to choose the model, so it takes effect with the next one.
        if self._wants_live != self._live and (recorded or not written):
            try:
                self._connect()
            except RLMError as error:
                self._why_offline = error

    def _gather(self, run: RunSpan, beside: list[Path]) -> Bindings:
        context = self._context(run, beside)
        piped, tools = inputs.piped(run, context), inputs.tools(run, None)
        return Bindings(context, tools, None, str(piped) if piped else None)

    def _context(self, run: RunSpan, beside: list[Path]) -> Any:
        recorded = inputs.recorded(inputs.holder(run))
        wanted = ipynb.wanted_contexts(self._last).items()
        name = next((name for name, each in wanted if each["fingerprint"] == recorded["fingerprint"]), None)
        given = self._shell.user_ns.get(name)
        try:
            if given is None:
                return inputs.stored_context(run, beside)
            return contexts.verify(contexts.load_again(given, recorded), recorded)
        except TraceError:
            if name is None:
                raise TraceError(
                    "This file does not hold the context's images, so open one that run.save() wrote."
                ) from None
        what = f"the run's context ({contexts.first_line(recorded).rstrip('.:')})"
        if given is not None:
            raise TraceError(f"{name} lacks the fingerprint of {what}, so set it in {_FIRST_CELL}.")
        files = " and ".join(ipynb.file_names(recorded).values())
        put = f"put {files} as it was then beside this notebook or " if files else ""
        raise TraceError(f"This file does not hold {what}, so {put}set {name} in {_FIRST_CELL}.")

    def _explain(self, error: BaseException) -> None:
        """Show an error of ours by its message alone, and for a call that was not recorded, what to do here."""
        if isinstance(error, TraceError) and (missed := self._tree.missed) and str(error).startswith(missed):
            advice = "to send it to a model, set live=True in the first code cell, and run that cell and then this one"
            what = missed.partition(" was not recorded")[0]
            error.args = (str(self._why_offline or f"{what} was not recorded: {advice}."),)
        self._shell.showtraceback((type(error), without_traceback(error), error.__traceback__))

    def _find(self, code: str, cell_id: str | None) -> int | None:
        """The position of the recorded cell with this id. nbclient gives no id, so then the next with this code."""
        order = [*range(self._position + 1, len(self._cells)), *range(self._position + 1)]
        by_id = [at for at in order if self._cells[at][0] == cell_id]
        by_code = [at for at in order if self._cells[at][2].code.strip() == code.strip()]
        return next(iter(by_id or by_code), None)

    def _before(self, info: Any) -> None:
        """Put the recorded calls where they stood before this cell, so that running a cell twice gives the same."""
        position = self._find(info.raw_cell, info.cell_id)
        self._follow_live(info.raw_cell, None if position is None else self._cells[position][2])
        self._tree.missed = self._tree.halted = None
        if position is None:
            if self._must_rebind and not ipynb.holds_journal(info.raw_cell):
                self._bind()
            self._must_rebind = ipynb.is_first_cell(info.raw_cell, info.cell_id)
            recorded: RecordedTurns = self._recorded
            recorded.go_back(self._places.setdefault(info.cell_id or info.raw_cell, recorded.place()))
            self._enter(recorded, exact=False)
            return
        self._position, (_, self._run, cell) = position, self._cells[position]
        recorded = RecordedTurns([self._run])
        recorded.skip(
            batch for _, run, each in self._cells[:position] if run is self._run for batch in each.batches
        )
        self._enter(recorded, exact=cell.finished and cell.code.strip() == info.raw_cell.strip())
        self._bind()

    def _enter(self, recorded: RecordedTurns, *, exact: bool) -> None:
        self._recorded, recorded.exact, settings = recorded, exact, self._tree.settings
        # A colleague's models stand for the recorded ones, so that only calls that are new are sent.
        tree, run = self._tree, self._run
        recorded.stands_for = {tree.route.info.name: [run.model]}
        recorded.stands_for |= {
            tree.sub_route.info.name: [run.sub_model, *recorded.stands_for.get(tree.sub_route.info.name, ())]
        }
        names = builtins.for_blocks(rlm, calls=settings.max_calls != 0)
        state.ambient = self._host = Host(Caller(self._tree, settings, recorded), self._kernels, names)

    def _bind(self) -> None:
        bindings = self._bindings[self._run.id]
        self._must_rebind = False
        self._shell.user_ns.update(
            builtins.for_blocks(rlm, calls=True), **bindings.tools, context=bindings.context
        )

    def _after(self, result: Any) -> None:
        """A call that was not recorded stops the notebook, even if the cell caught the error."""
        for notice in self._tree.set_aside.put_back():
            print(notice, file=sys.stderr)
        if self._tree.missed and result is not None and result.success:
            try:
                self._tree.miss(None)
            except TraceError as error:
                result.error_in_exec = error
                self._explain(error)

    def _guard(self, lines: list[str]) -> list[str]:
        """Rewrite a recorded cell that needs the run's guard into a call of `block`."""
        transform = self._shell.input_transformer_manager.transform_cell
        for position, (_, _, cell) in enumerate(self._cells):
            needs_guard = cell.status == "error" or cell.id in self._wrote or _GUARDED.search(cell.code)
            if needs_guard and transform(cell.code).strip() == "".join(lines).strip():
                return [f"__import__({__name__!r}, fromlist='_').block({position})\n"]
        return lines

    def run_guarded(self, position: int) -> Any:
        """Run a cell as the run did. An error that it had then too is shown, and stops nothing."""
        cell, settings = self._cells[position][2], self._tree.settings
        if self._cells[self._position][2].code == cell.code:
            cell = self._cells[self._position][2]
        repl = InProcess(self._shell.user_ns, shared=True).repl(self._bindings[self._run.id], self._host)
        ask_for_consent(self._tree, takes_input)
        repl.open()
        try:
            outcome = repl.execute(
                Block(cell.code, settings.cell_timeout, settings.max_output_chars), lambda _: None
            )
        finally:
            repl.close(LiveObjects())
            self._tree.steering.permissions.next_cell()
        for output in outcome.outputs:
            _show(output)
        if outcome.status == "interrupted":
            raise KeyboardInterrupt
        if outcome.status == "error" and cell.status != "error" and not self._tree.missed:
            raise RLMError(f"This cell did not fail in the recorded run. Now: {outcome.error}")
        return outcome.value


def _show(output: ev.Output) -> None:
    if output["output_type"] == "stream":
        print(output["text"], end="", file=getattr(sys, output["name"]), flush=True)
    elif output["output_type"] == "error":
        print("\n".join(output["traceback"]), file=sys.stderr, flush=True)
    else:
        publish_display_data(ipynb.bundle(output["data"]))
