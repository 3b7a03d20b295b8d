"""Decides where a run that builds on another runs: in the namespace that is still alive, or in a new one."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...errors import ConfigError, TraceError
from ...kernels.lease import InProcess
from ...repl.shell import users_shell
from ...repl.state import copies, history, outside
from ...repl.state.changes import Changes
from ...repl.state.edits import Edit
from ...repl.state.snapshot import fingerprint_of_variable, mutable
from ...settings import Settings
from ...support.text import plural
from ...trace.run_span import UNSET, LiveObjects, RunSpan
from ...trace.spans import Cell
from ..loop.question import Bindings
from . import inputs


@dataclass
class NewNamespace:
    """Every cell runs again, on copies of the user's data as it was before the run.

    If `exact` is set, objects that cannot be copied, such as a connection, must be supplied too.
    """

    exact: bool = False
    notices: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)  # The variables that are not as the run left them.
    cells_done: int | None = None  # How many cells need not run again; None where the namespace is new.

    def open(
        self, run: RunSpan, cells: list[Cell], bindings: list[Bindings], supplied: Mapping[str, Any]
    ) -> tuple[InProcess, LiveObjects]:
        """The namespace in which `cells` can run, and what the new run inherits."""
        made, shell = history.of_runs(run.chain()), users_shell()
        edits = (edit for each in reversed(made) for edit in each.edits.values())
        replaced = {edit.name: edit.old for edit in edits if edit.rebound and edit.old is not UNSET}
        today = shell.user_ns if shell else {}
        sources = [supplied, *(each.objects.read for each in run.chain()), replaced, today]
        users_namespace = today if run.objects.namespace is None else run.objects.namespace
        found = inputs.variables(cells, sources) | dict(supplied)  # A killed cell has not said what it needs.
        found = _names_of_contexts(users_namespace, bindings) | found
        self._check_follow_ups(run)
        needed = copies.with_their_globals(found, users_namespace, replaced | dict(supplied))
        for changes in made:
            lost = changes.lost(changes.edits.values(), exact=self.exact)
            lost |= changes.shared_with_tools(whole_run=True) if self.exact else {}
            _refuse(run, {name: why for name, why in lost.items() if name in needed and name not in supplied})
        with history.as_before(made):
            namespace, contexts = copies.new_namespace(
                needed, [each.context for each in bindings], users_namespace
            )
        for each, context in zip(bindings, contexts, strict=True):
            each.context = context
        recorded = {name: digest for cell in reversed(cells) for name, digest in cell.fingerprints.items()}
        self._check_variables(run, namespace, recorded)
        steps = self._files_to_restore(run, made, recorded)
        changes = Changes(namespace, shared=False, users_context=False)
        if made and (self.exact or steps):
            changes.folder = changes.effects.folder = _existing(run, made[0].effects.folder)

        def enter() -> None:
            for kept in steps:
                kept.put_back()
            here.on_close.enter_context(history.as_before(made, only_through_code=True))

        here = InProcess(namespace, changes, enter, to_restore=steps)
        return here, LiveObjects()

    def _check_follow_ups(self, run: RunSpan) -> None:
        """Refuse or warn if the user changed variables between two questions, which no trace can repeat."""
        used = (name for each in run.chain() for name in each.start.changed or () if name in _words(each))
        if names := ", ".join(dict.fromkeys(used)):
            said = f"{names} had been changed before a follow-up, and a rebuild cannot repeat that."
            if self.exact:
                raise TraceError(f"Run {run.id} cannot be repeated exactly: {said} Ask the question anew.")
            self.notices.append(f"The answer may differ: {said}")

    def _check_variables(self, run: RunSpan, namespace: dict[str, Any], recorded: dict[str, str]) -> None:
        given = [name for name in recorded if name in namespace]
        other = [name for name in given if fingerprint_of_variable(namespace[name]) != recorded[name]]
        if self.exact:
            _refuse(run, dict.fromkeys(other, "which is not what it was when the run first read it"))
        elif other:
            self.notices.append(
                f"These variables are not the recorded ones, so the recorded calls may not match: {', '.join(other)}."
            )

    def _files_to_restore(
        self, run: RunSpan, made: list[Changes], recorded: dict[str, str]
    ) -> list[outside.Resource]:
        """What to put back outside the variables. A run of another process has left only fingerprints."""
        kept = [each for changes in made for each in changes.outside(whole_run=True)]
        steps, stuck = outside.plan_rollback([each for each in kept if self.exact or each.is_input])
        for path in (name for name in recorded if os.sep in name and not made):
            if outside.file_fingerprint(path) != recorded[path]:
                stuck[path] = "of which no copy is kept"
        _refuse_files(run, stuck)
        if files := ", ".join(dict.fromkeys(each.name for each in steps if each.is_input and each.needed)):
            self.notices.append(f"The run had changed these files, so they were first put back: {files}.")
        return steps


@dataclass(kw_only=True)
class OwnNamespace(NewNamespace):
    """The run's namespace goes on. For a resume, the stopped block or the `whole_run` is first taken back."""

    changes: Changes
    whole_run: bool = False

    def open(
        self, run: RunSpan, cells: list[Cell], bindings: list[Bindings], supplied: Mapping[str, Any]
    ) -> tuple[InProcess, LiveObjects]:
        old, changes = run.objects, self.changes
        if supplied and not self.whole_run:
            raise ConfigError(
                f"Run {run.id} goes on in its own namespace, so it takes none. Set the variables there."
            )

        steps, stuck = outside.plan_rollback(changes.outside(whole_run=self.whole_run))
        _refuse_files(run, stuck)
        _existing(run, changes.effects.folder if self.whole_run else changes.folder)

        def enter() -> dict[str, Any]:
            changes.rewind(whole_run=self.whole_run)
            changes.namespace.update(supplied)
            now = {name: changes.namespace.get(name, UNSET) for name in old.variables or ()}
            if changes is not old.changes:  # A follow-up: what has been rebound since is the user's.
                return old.variables or {}
            return {name: value for name, value in now.items() if value is not old.read.get(name, UNSET)}

        inherited = LiveObjects(variables=old.variables, edited=old.edited, read=dict(old.read))
        to_restore = steps if self.whole_run else []  # Half of a write is taken back unasked.
        return InProcess(changes.namespace, changes, enter, to_restore=to_restore), inherited


def for_follow_up(run: RunSpan, settings: Settings) -> NewNamespace:
    """The namespace for a follow-up: the run's own if that is alive and up to date, or else a new one."""
    earlier: Changes | None = run.objects.changes
    if earlier is None or (namespace := run.objects.namespace) is None or settings.elsewhere:
        return _rebuilt(run, "", exact=False)
    if earlier.cells_done < run.cells_run():  # It was stopped while it rebuilt the earlier runs.
        return _rebuilt(run, "", exact=False)
    if corrected := _corrected(run):
        return _rebuilt(run, corrected, exact=False)
    rebound = _rebound_since(run)
    changed = list(dict.fromkeys(rebound + earlier.stale(namespace)))
    names = ", ".join(name for name in rebound if name not in earlier.undone)
    notices = []
    if names:
        notices.append(f"Since run {run.id} ended, these variables of it were rebound or deleted: {names}.")
    changes = Changes(namespace, shared=earlier.shared, users_context=earlier.users_context, earlier=earlier)
    changes.cells_before = changes.cells_done = run.cells_run()
    return OwnNamespace(changes=changes, cells_done=changes.cells_done, changed=changed, notices=notices)


def for_resume(run: RunSpan, settings: Settings, supplied: Collection[str]) -> NewNamespace:
    """The namespace for a resume. `supplied` names the variables, and `context`, that the user gave anew."""
    changes: Changes | None = run.objects.changes
    if changes is None or run.objects.namespace is None or settings.elsewhere:
        return _rebuilt(run, f"The namespace of run {run.id} is gone." if users_shell() else "", exact=True)
    corrected = _corrected(run)
    if corrected and (run.status == "returned" or _corrected(run.earlier)):
        return _rebuilt(run, corrected, exact=True)
    changed = ", ".join(dict.fromkeys(_rebound_since(run) + changes.conflicts()))
    if changed or changes.is_superseded:
        since = "other runs have followed"
        if changes.undone:
            since = f"undo() has put back {', '.join(sorted(changes.undone))}"
        elif changed:
            since = f"these variables of it were changed or deleted: {changed}"
        return _rebuilt(run, f"Since run {run.id} ended, {since}.", exact=True)
    stuck = changes.lost(changes.stopped_block_edits.values(), exact=True)
    stuck |= changes.shared_with_tools(whole_run=False)
    lost = _used(run, changes.lost(changes.edits.values(), exact=True))
    lost |= changes.shared_with_tools(whole_run=True)
    if not stuck and not corrected and not any(name in supplied for name in _aliases(changes.edits.values())):
        notices = [
            *_edited_inputs(run, changes),
            *_repeated(changes.stopped_block_effects.words, "The stopped block runs again"),
        ]
        return OwnNamespace(changes=changes, cells_done=changes.cells_done, notices=notices)
    _refuse(run, {name: why for name, why in lost.items() if name not in supplied})
    if stuck:
        name, why = next(iter(stuck.items()))
        opening = f"The stopped block used {name}, {why}. So the"
    elif corrected:
        opening = f"{corrected} So the"
    else:
        opening = "The"
    notice = f"{opening} variables were put back as they were before the run, and all its cells ran again."
    notices = [notice, *_repeated(changes.effects.words, "The cells run again")]
    return OwnNamespace(changes=changes, whole_run=True, cells_done=changes.cells_before, notices=notices)


def _names_of_contexts(namespace: dict[str, Any], bindings: list[Bindings]) -> dict[str, Any]:
    """The user's variables that hold a context, so that `.variables` has its copy under those names too."""
    contexts = {id(context) for context in mutable(each.context for each in bindings)}
    own = (item for item in list(namespace.items()) if item[0][0] != "_" and item[0] != "context")
    return {name: value for name, value in own if id(value) in contexts}


def _corrected(run: RunSpan | None) -> str:
    """A sentence on the answers that were corrected since the run, whose cells must run again. Empty if none."""
    amended = sum(each.late_changes() for each in run.chain()) if run else 0
    return (
        f"You have corrected or retried {plural(amended, 'answer')} that the run had used." if amended else ""
    )


def _aliases(edits: Iterable[Edit]) -> set[str]:
    return {name for edit in edits if edit.before or edit.lost for name in edit.aliases}


def _words(run: RunSpan) -> set[str]:
    return {word for cell in run.cells() for word in re.findall(r"\w+", cell.code)}


def _used(run: RunSpan, lost: dict[str, str]) -> dict[str, str]:
    """Those of the `lost` variables that the run used. An object may have other names, which need no value."""
    words = _words(run)
    return {name: why for name, why in lost.items() if name in words or name in run.objects.changes.edits}


def _refuse(run: RunSpan, lost: dict[str, str]) -> None:
    if lost:
        used = "; ".join(f"{name}, {why}" for name, why in lost.items())
        variables = ", ".join(f"{name!r}: ..." for name in lost if name != "context")
        arguments = ["context=..."] if "context" in lost else []
        if variables:
            arguments.append(f"namespace={{{variables}}}")
        raise TraceError(
            f"Run {run.id} cannot be repeated exactly, so nothing ran. It used {used}. "
            f"Pass each as it was before the run: {', '.join(arguments)}."
        )


def _refuse_files(run: RunSpan, stuck: dict[str, str]) -> None:
    if stuck:
        files = "; ".join(f"{path}, {why}" for path, why in list(stuck.items())[:10])
        raise TraceError(
            f"Run {run.id} cannot be repeated exactly, so nothing ran. It changed {files}. "
            "Put each back as it was before that, or start a new run."
        )


def _existing(run: RunSpan, folder: str) -> str:
    if folder and not os.path.isdir(folder):
        raise TraceError(
            f"Run {run.id} worked in {folder}, which is gone, so nothing ran. Put that folder back."
        )
    return folder


def _repeated(effects: Collection[str], what: str) -> list[str]:
    return [f"{what}, and this was not taken back: it {', '.join(effects)}."] if effects else []


def _edited_inputs(run: RunSpan, changes: Changes) -> list[str]:
    read, now = run.objects.read, changes.namespace
    rebound = [name for name in read if name not in changes.edits and now.get(name, UNSET) is not read[name]]
    own = run.objects.variables or {}
    names = ", ".join(name for name in dict.fromkeys(rebound + changes.edited_inputs()) if name not in own)
    notice = f"You have changed {names} since the run stopped. Only the cells from here on see that."
    return [notice] if names else []


def _rebuilt(run: RunSpan, why: str, *, exact: bool) -> NewNamespace:
    """A new namespace. `why` is a sentence for the user, or empty where that needs no saying."""
    notices = [f"{why} So it is rebuilt in a new namespace: see .variables."] if why else []
    if tools := ", ".join(dict.fromkeys(name for each in run.chain() for name in each.start.tools)):
        notices.append(
            f"The earlier cells ran again to rebuild the variables, and so did their calls to {tools}."
        )
    return NewNamespace(exact, notices)


def _rebound_since(run: RunSpan) -> list[str]:
    """The run's variables that no longer hold what it left in them."""
    now, then = run.objects.namespace or {}, run.objects.variables or {}
    return [name for name, value in then.items() if now.get(name, UNSET) is not value]
