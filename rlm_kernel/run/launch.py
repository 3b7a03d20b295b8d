"""Sets a tree up from a user's arguments, runs it, and leaves its trace."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..answers.returns import ReturnType
from ..errors import ConfigError
from ..inputs import context as contexts
from ..inputs.documents import remarks
from ..inputs.files import locate
from ..kernels.host import Host
from ..kernels.lease import InProcess, KernelLease, Kernels, Workspace
from ..models.caller import Caller
from ..models.model import Message
from ..records.label_files import LabelFolders
from ..repl import scope
from ..repl.protocol import Repl
from ..repl.shell import users_shell
from ..repl.state import history
from ..settings import Settings, resolve
from ..support.awaiting import if_cancelled
from ..support.credentials import is_credentials_file
from ..trace import events as ev
from ..trace import store
from ..trace.journal import Journal, unwritable
from ..trace.run_span import LiveObjects, RunSpan
from ..views.brief_errors import without_traceback
from . import builtins, routes
from .loop import lifecycle, prompt
from .loop.conversation import Conversation
from .loop.direct import answer_directly
from .loop.loop import Loop
from .loop.question import Bindings, Question, check_query, name_tools
from .source import Source
from .tree import Tree, new_run_id

_SHORT, _LONG = 500, 20_000  # A question is short and data is long, so the reverse is a slip.


@dataclass(eq=False)
class PlannedRun:
    """One run of a trace: the new one, or one that it follows up and that is repeated first."""

    question: Question
    bindings: Bindings
    id: str = field(default_factory=new_run_id)
    source: Source = field(default_factory=Source)
    origin: ev.Origin | None = None
    objects: LiveObjects = field(default_factory=LiveObjects)
    plain: bool = False
    output: str | None = None  # The notebook variable that is to get its answer.
    lane: str | None = None
    changed: list[str] | None = None  # Variables that are no longer what the history shows.
    must_answer: bool = False  # It repeats a run that had an answer, on which a follow-up builds.
    history: Sequence[Message] = ()  # Another run's, which this one goes on with though it repeats nothing.
    brief: str = ""  # Goes to the model with the question.
    repl: Repl | None = None  # Takes the blocks in place of the workspace.


class Launch:
    """Runs that are ready to start. Their code runs `here`, unless that is None or the settings say otherwise."""

    def __init__(self, tree: Tree, plans: list[PlannedRun], here: InProcess | None, piped: Path | None):
        self.tree, self._plans = tree, plans
        settings = tree.settings
        self._here = None if settings.elsewhere else here
        self._folder = settings.trace_dir and locate(settings.trace_dir) / plans[-1].id
        if piped and self._folder and settings.trace_data and not isinstance(piped, contexts.Redirected):
            piped = store.keep_input(piped, self._folder)
        for plan in plans:
            if plan.question.context.get("input") == contexts.PIPED and piped:
                plan.bindings.input = str(piped)
        files = [item for plan in plans for item in contexts.files_in(plan.bindings.context)]
        if settings.sandbox:
            files += (pdf for plan in plans for pdf in contexts.pdfs_behind(plan.question.context))
        self._kernels = Kernels(settings, tuple(files), plans[-1].bindings.input)
        self._conversation: Conversation | None = None
        permissions = tree.steering.permissions
        for plan in plans:
            if source := plan.question.context.get("source"):
                files += map(Path, [source] if isinstance(source, str) else source.values())
        permissions.passed.update(os.path.realpath(path) for path in files if _is_credentials(path))
        earlier = plans[-1].objects.resumed
        while earlier:
            permissions.files.inherit(earlier.trace.events)
            tree.set_aside.inherit(earlier.trace.events)
            earlier = earlier.objects.resumed

    @property
    def plan(self) -> PlannedRun:
        """The plan of the new run, which comes after any that are repeated."""
        return self._plans[-1]

    @property
    def resumable(self) -> bool:
        return self._plans[-1].repl is None

    def keep_no_copies(self) -> None:
        """Keep nothing for undo(), which a process that ends with the run could never call."""
        if self._here and self._here.changes:
            self._here.changes.effects.room = -1

    def run(self, rlm: object) -> RunSpan:
        """Run the plans in order, and return the new run.

        `rlm` is what model code calls to start a child. It is handed in, since it is built on this module.
        """
        tree, names = self.tree, builtins.for_blocks(rlm, calls=self.tree.settings.max_calls != 0)
        workspace, tree.job = self._workspace(), self.plan.id
        if self.plan.lane:  # What is measured must be the model's own work.
            tree.store, tree.trace.label_folders = None, LabelFolders()
        with ExitStack() as stack:
            if self._folder:
                self._start_journal(self._folder, stack)
            # This stops the calls of threads that the run left behind.
            stack.callback(tree.halt, "interrupted", "The run has ended.")
            stack.callback(tree.set_aside.put_back)
            stack.enter_context(self._kernels)
            stack.enter_context(closing(workspace))
            stack.callback(self._keep_changes)
            stack.enter_context(if_cancelled(partial(tree.halt, "interrupted", "It was cancelled.")))
            tree.start_clock()
            for plan in self._plans:
                try:
                    self._run(plan, workspace, names)
                except KeyboardInterrupt:  # The later runs end at once, so that the trace is whole.
                    tree.interrupt()
                    if (run := tree.trace.run) and run.status == "running":  # It came outside the loop.
                        tree.emit(ev.RunEnded(parent=run.id, status="interrupted", error="Interrupted."))
        if tree.interrupted:
            raise without_traceback(KeyboardInterrupt())
        assert tree.trace.run
        return tree.trace.run

    def _start_journal(self, folder: Path, stack: ExitStack) -> None:
        trace = self.tree.trace
        try:
            trace.journal = stack.enter_context(closing(Journal(folder).start()))
        except OSError as error:
            self.tree.announcements.append(unwritable(self.tree.settings.trace_dir, error))
            return
        trace.path, trace.known_size = folder, trace.journal.written
        stack.callback(self._write_notebook)

    def _workspace(self) -> Workspace:
        if self._here is None:
            return KernelLease(self._kernels)
        permissions = self.tree.steering.permissions
        permissions.require_for_rebuild(each.name for each in self._here.to_restore if each.is_users)
        if not self._here.claim():
            if self._plans[-1].origin:
                raise ConfigError("A run on another thread is using this run's namespace. Wait for its end.")
            self._here = InProcess.recorded({}, shared=False)
        self._plans[-1].objects.changes = changes = self._here.changes
        if changes:
            permissions.keep_copy = changes.effects.note_allowed
        return self._here

    def _run(self, plan: PlannedRun, workspace: Workspace, names: dict[str, Any]) -> None:
        tree, settings, bindings = self.tree, self.tree.settings, plan.bindings
        if plan is not self._plans[0]:
            tree.budget.spent.calls = 0  # Those of earlier runs were counted when they were made.
        caller = Caller(tree, settings, plan.source)
        run = lifecycle.start(
            caller,
            tree.route,
            plan.question,
            id=plan.id,
            parent=None,
            depth=0,
            origin=plan.origin,
            plain=plan.plain,
            output=plan.output,
            lane=plan.lane,
            changed=plan.changed,
            step=settings.step,
        )
        run.objects = replace(
            plan.objects, bindings=bindings, keywords=settings.keywords, traced=settings.traced
        )
        if plan is self._plans[-1]:
            for notice in tree.announcements:
                tree.notify(notice)
        if run.earlier:
            self._carry_over(run, run.earlier, plan)
        if plan.plain:
            answer_directly(caller, tree.route, run, bindings.context, bindings.return_type)
            return
        self._conversation = Conversation(caller, tree.route, run, self._conversation)
        for at, message in enumerate(plan.history):
            self._conversation.add(message.role, message.content, keep=at < 2)
        repl = plan.repl or workspace.repl(bindings, Host(caller, self._kernels, names, run))
        Loop(self._conversation, repl).drive(plan.question, plan.brief)

    def _carry_over(self, run: RunSpan, earlier: RunSpan, plan: PlannedRun) -> None:
        """A follow-up inherits the variables of the run before it, and whatever went wrong in rebuilding it."""
        if run.objects.variables is None:
            run.objects.variables = earlier.objects.variables
        departures = [each.departure for each in earlier.chain() if each.departure]
        if departures:
            self.tree.emit(ev.Departed(parent=run.id, text=f"In the earlier run: {departures[0]}"))
            plan.brief += prompt.changed([*(earlier.objects.variables or ())])
        if self._plans[self._plans.index(plan) - 1].must_answer and earlier.status != "returned":
            self.tree.halt("failed", f"The earlier run could not be rebuilt. {earlier.error}")

    def _keep_changes(self) -> None:
        if run := self.tree.trace.run:
            history.add(run, run.objects.changes)

    def _write_notebook(self) -> None:
        run = self.tree.trace.run
        if run and run.path and (problem := store.write_notebook(run, run.path)):
            self.tree.notify(problem)


def _is_credentials(path: Path) -> bool:
    """Whether it is a file of credentials, or a folder that holds nothing else."""
    return is_credentials_file(path) or is_credentials_file(path / "any")


def prepare(
    query: str,
    context: Any,
    keywords: dict[str, Any],
    *,
    returns: Any = None,
    tools: Any = None,
    namespace: dict[str, Any] | None = None,
    isolated: bool = False,
    plain: bool = False,
) -> Launch:
    """Check everything that can be checked before a request. If `isolated`, the code gets a child kernel."""
    scope.refuse_in_model_code("a run that is not its child")
    settings = resolve(keywords)
    plan = plan_run(check_query(query), context, ReturnType.of(returns), tools, settings)
    short = isinstance(context, str) and len(context) < _SHORT
    if short and len(query) > _LONG:
        raise ConfigError(
            f"The query has {len(query):,} characters and the context {len(context)}. The data goes second."
        )
    plan.plain = plain
    if plain and plan.bindings.return_type:
        plan.bindings.return_type.require_json("A direct reply")
    here = None if isolated else _namespace(namespace, settings)
    tree = routes.online(settings)
    if short and context.strip("./") and os.path.exists(context):
        tree.announcements.append(
            f"The context is the text {context!r}, not that file. To read it, pass Path({context!r})."
        )
    return Launch(tree, [plan], here, contexts.piped_in(context))


def plan_run(
    query: str,
    given: Any,
    return_type: ReturnType | None,
    tools: Any,
    settings: Settings,
    stored: ev.Context | None = None,
    *,
    without: Sequence[str] = (),
) -> PlannedRun:
    """Load the context and plan one run over it.

    If `stored` is what a trace already says of this context, it is not hashed and stored again.
    `without` names files that a folder leaves out.
    """
    if stored is not None:
        context, source = contexts.load_again(given, stored), None
    else:
        with remarks.collected() as made:
            context, source = contexts.load(given, made=without)
    contexts.allow_secrets(context, "secrets" in settings.allow)
    bindings = Bindings(context, name_tools(tools), return_type)
    if stored is None:
        contexts.rewrite_piped(given, context)
        stored = contexts.store(context, keep=True, source=source)
        if notices := made.take():
            stored["remarks"] = notices
            stored["description"] += "".join(f"\nNote: {text}" for text in notices)
        if without:
            stored["made"] = list(without)
        if source:
            stored["source"] = source
        if piped := contexts.piped_in(given):
            stored["input"], bindings.input = contexts.PIPED, str(piped)
    if return_type and settings.sandbox:
        return_type.require_json("What leaves the sandbox")
    return PlannedRun(Question.of(query, stored, bindings), bindings)


def _namespace(given: dict[str, Any] | None, settings: Settings) -> InProcess:
    if given is None:
        shell = users_shell()
        return InProcess.recorded(shell.user_ns if shell else {}, shared=shell is not None)
    if not isinstance(given, dict):
        raise ConfigError(f"namespace must be a dict, not a {type(given).__name__}.")
    if settings.elsewhere:
        raise ConfigError(
            "With sandbox or kernel the code runs elsewhere, and cannot use namespace. Pass a context."
        )
    return InProcess.recorded(given, shared=True)
