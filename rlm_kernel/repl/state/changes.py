"""What one run changed in a namespace: kept for `undo()`, and for a resume or a replay to start from."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...trace.run_span import UNSET, RunSpan
from ..names import MODULE
from . import made, snapshot
from .edits import Checkpoint, Edit, Watch, any_edited, users_names
from .effects import Effects
from .outside import Resource, plan_rollback
from .recorder import RANDOM, Recorder
from .states import TooLarge


class Changes:
    """The edits that a run made to its variables, and its effects outside them.

    A resume in the same namespace goes on with the same object. A follow-up has its own, which points to the
    `earlier` run's. If `shared` is set, the namespace is the user's. If `users_context` is set, so is the
    context, which otherwise is a copy.
    """

    def __init__(
        self,
        namespace: dict[str, Any],
        *,
        shared: bool,
        users_context: bool = True,
        earlier: Changes | None = None,
    ) -> None:
        self.namespace, self.earlier = namespace, earlier
        self.shared, self.users_context = shared, users_context
        # How many cells have their work in the namespace, those of earlier runs included: at its start, and now.
        self.cells_before = self.cells_done = 0
        # By variable, since the run began. Once it has answered, only those that undo or a replay needs.
        self.edits: dict[str, Edit] = {}
        self.users_edits: list[Edit] = []  # The edits to the user's variables, which `undo()` takes back.
        self.stopped_block_edits: dict[str, Edit] = {}  # The edits of a block that was stopped.
        self.effects = Effects()  # What the run did outside its variables.
        self.stopped_block_effects = Effects()
        self.folder = ""  # The working folder to go on in, if it is not today's.
        # The variables that the model knows of, as the run left them. None once the copies are gone.
        self.left: dict[str, Watch | None] = {}
        self._made_by_earlier_runs: set[str] = set()  # The edited variables that earlier runs had made.
        self.undone: set[str] = set()
        self.undo_was_tried = False  # Whether the user has asked to undo it.
        self.is_superseded = False  # Whether a follow-up or an undo has changed what the run left.
        # Once its copies are gone, the variables that it changed in place.
        self.freed: set[str] | None = None
        self._recorder: Recorder | None = None
        self._start = Checkpoint({})  # What a resume knows of the run's start beyond today's variables.
        made.hand_over_edited(namespace)

    def recorder(self, variables: dict[str, Any]) -> Recorder:
        """The recorder of the run that is under way, which starts from `variables` if it is new."""
        self._recorder = self._recorder or Recorder(self.namespace, variables, self._start, self.effects)
        self._start = Checkpoint({})
        return self._recorder

    def rewind(self, *, whole_run: bool) -> None:
        """Get ready to go on: take back the block that was stopped, or all that the run did."""
        made.hand_over_edited(self.namespace)
        self._start = Checkpoint({}) if whole_run else self._at_start()
        for resource in self.effects.resources.values():
            if resource.now() != resource.left:  # The user has changed it since, which no rewind may destroy.
                resource.free()
        to_restore, _ = plan_rollback(self.outside(whole_run=whole_run))
        for resource in to_restore:
            resource.put_back()
        edits, effects = self._of(whole_run)
        for edit in reversed(edits.values()):
            edit.before = [each for each in edit.before if id(each.subject) not in effects.reached_by_tools]
            edit.revert(self.namespace)
        if whole_run:
            self.edits, self.users_edits, self.cells_done = {}, [], self.cells_before
            self.folder, self.effects = self.effects.folder, Effects()
            self.effects.folder = self.folder
        self.stopped_block_edits, self.stopped_block_effects, self.undo_was_tried = {}, Effects(), False
        if self.earlier:
            self.earlier.is_superseded = True

    def _of(self, whole_run: bool) -> tuple[dict[str, Edit], Effects]:
        if whole_run:
            return self.edits, self.effects
        return self.stopped_block_edits, self.stopped_block_effects

    def outside(self, *, whole_run: bool) -> list[Resource]:
        """What the run, or its stopped block, changed outside its variables."""
        _, effects = self._of(whole_run)
        return [each for each in effects.resources.values() if each.before != each.left]

    def _at_start(self) -> Checkpoint:
        """How things stood before the run, but for what the user has changed since it stopped."""
        # The stopped block may have put back what an earlier one changed, so `edits` alone do not tell.
        bindings = {edit.name: edit.new for edit in self.stopped_block_edits.values() if edit.rebound}
        bindings |= {edit.name: edit.old for edit in self.edits.values() if edit.rebound}
        start = Checkpoint(bindings)
        for name, states in self._start.states.items():
            start.states[name] = {key: state for key, state in states.items() if not state.has_changed()}
        for edit in self.edits.values():
            changed = {id(state.subject): state for state in (*edit.before, *edit.lost)}
            start.states[edit.name] = start.states.get(edit.name, {}) | changed
        return start

    def finish(self, run: RunSpan) -> None:
        """Keep only what has changed, now that `run` has ended."""
        recorder, self._recorder = self._recorder, None
        if recorder is None:
            return
        self.edits = recorder.start.edits(recorder.variables)
        self.effects.end()
        self.folder = recorder.folder if run.objects.stored is None else ""
        self.cells_done += recorder.blocks
        if recorder.block and self.cells_done > run.cells_run():
            self.stopped_block_edits = recorder.block.edits(recorder.variables)
            self.stopped_block_effects = recorder.block_effects
            self.stopped_block_effects.end()
            self.folder = self.stopped_block_effects.folder
            self.cells_done -= 1
        self._find_users_edits(recorder, run, self._watch(recorder))
        for edit in self.edits.values():
            if edit.before or edit.beyond_undo:
                names = (name for name in edit.aliases if name[0] != "_" and name in recorder.variables)
                run.objects.edited = run.objects.edited | {name: recorder.variables[name] for name in names}
        if run.objects.stored is None:
            self._start = Checkpoint({}, recorder.start.states)
            watched = [*self.edits.values(), *self.stopped_block_edits.values()]
        else:
            self._drop_what_only_a_resume_needs()
            watched = self.users_edits
        for edit in watched:
            if edit.name != RANDOM:
                edit.watch(new_value=edit in self.users_edits)

    def _drop_what_only_a_resume_needs(self) -> None:
        """Undo needs the edits to the user's variables. A replay needs those made in place to older objects."""
        for name, edit in list(self.edits.items()):
            existed = edit.old is not UNSET or edit.is_reached_through_code
            if edit not in self.users_edits and not (existed and (edit.before or edit.lost)):
                del self.edits[name]
        resources = self.effects.resources.items()
        self.effects.resources = {key: each for key, each in resources if each.is_input or each.is_users}

    def _watch(self, recorder: Recorder) -> dict[str, Watch]:
        """Note how the run leaves its context, and the variables that it or the runs before it have used."""
        inherited = self.earlier.left if self.earlier else {}
        known = {"context", *recorder.used, *self.edits, *self.left, *inherited}
        watches = {name: Watch(value) for name, value in recorder.variables.items() if name in known}
        self.left = dict(watches)
        return watches

    def stale(self, namespace: Mapping[str, Any]) -> list[str]:
        """The variables that may not be as the run left them. `context` is not looked up in the namespace."""
        found = sorted(self.undone - {"context"}) + self.conflicts()
        for name, watch in self.left.items():
            is_bound = watch and (name == "context" or namespace.get(name, UNSET) is watch.value)
            if not watch or not is_bound or watch.was_edited():
                found.append(name)
        return list(dict.fromkeys(found))

    def _find_users_edits(self, recorder: Recorder, run: RunSpan, watches: dict[str, Watch]) -> None:
        before = recorder.start.bindings
        # A resume cannot tell this anew, as the attempt before it has given those variables other values.
        earlier = {*made.by_runs(self.namespace, before), *self._made_by_earlier_runs}
        self._made_by_earlier_runs = earlier & self.edits.keys()
        users = [name for name in before if self._is_users(name, earlier)]
        new = [edit for edit in self.edits.values() if self.shared and edit.old is UNSET and edit.rebound]
        hiding_builtins = [edit for edit in new if edit.name in vars(builtins)]
        seen = [edit for edit in self.edits.values() if edit.rebound or edit.before or edit.beyond_undo]
        named = [edit for name in users for edit in seen if name in edit.aliases]
        modules = [edit for edit in seen if self.users_context and edit.name.startswith(MODULE)]
        self.users_edits = list(dict.fromkeys(hiding_builtins + named + modules))
        if self.shared:
            names = (*earlier, *(edit.name for edit in new))
            made.note(self.namespace, names, watches, run)

    def _is_users(self, name: str, made_by_runs: set[str]) -> bool:
        if name == "context":
            return self.users_context
        return self.shared and name not in made_by_runs

    def has_something_to_undo(self) -> bool:
        return bool(self.users_edits or self.effects.users_files())

    def free(self) -> None:
        """Drop all copies, and remember only the names of what can then no longer be put back."""
        changed = (edit for edit in self.edits.values() if edit.before or any(s.is_data for s in edit.lost))
        self.freed = {name for edit in changed for name in edit.aliases}
        self.is_superseded, self.undo_was_tried = True, not self.has_something_to_undo()
        self.left = dict.fromkeys(self.left)
        self.namespace, self._start = {}, Checkpoint({})
        self.edits, self.users_edits, self.effects.reached_by_tools = {}, [], {}
        self.stopped_block_edits, self.stopped_block_effects = {}, Effects()
        for resource in self.effects.resources.values():
            resource.free()

    def revert(self, edits: list[Edit]) -> list[Edit]:
        """Take back those of the edits that nothing has been built on since, and give them."""
        free = [edit for edit in edits if (edit.before or edit.rebound) and edit.is_as_left(self.namespace)]
        for edit in reversed([edit for edit in self.edits.values() if edit in free]):
            edit.revert(self.namespace)
            del self.edits[edit.name]
            self.users_edits.remove(edit)
            self.undone.add(edit.name.removeprefix(MODULE))
            self.is_superseded = True
        return free

    def rebound(self) -> list[str]:
        """The user's names that are still displaced, by this run or those that it follows up."""
        earlier = self.earlier.rebound() if self.earlier else []
        return list(dict.fromkeys(earlier + [edit.name for edit in self.users_edits if edit.rebound]))

    def notices(self) -> Iterator[str]:
        yield from self.effects.notices()
        if names := users_names(edit for edit in self.users_edits if edit.before):
            yield f"It changed data of yours in place: {', '.join(names)}. undo() puts that back."
        for edit in self.users_edits:
            if state := edit.beyond_undo:
                verb, why = "may have changed", f"it holds {state.describe()}"
                if isinstance(state, TooLarge):
                    verb = verb if state.saved is None else "changed"
                    why = f"a run copies at most {snapshot.LIMIT // 10**6} MB"
                yield f"It {verb} your {users_names([edit])[0]} in place, and that cannot be undone: {why}."

    def lost(self, edits: Iterable[Edit], *, exact: bool) -> dict[str, str]:
        """The variables that cannot be had as they were before these edits, each with the reason.

        Unless `exact` is set, that leaves out objects whose use is no sign of a change, such as a connection.
        """
        found = dict.fromkeys(
            self.freed or (), "which it changed in place, and whose copy has since been freed"
        )
        for edit in edits:
            for state in edit.lost:
                if exact or state.is_data:
                    how = "" if state.subject is edit.old else "which leads to "
                    found |= dict.fromkeys(edit.aliases, how + state.describe())
        return found

    def shared_with_tools(self, *, whole_run: bool) -> dict[str, str]:
        """The variables that either a tool or the code itself has changed, so that it is unsafe to put them back."""
        edits, effects = self._of(whole_run)
        found = {}
        for edit in edits.values():
            keys: set[int | str] = {id(state.subject) for state in edit.before}
            if edit.rebound:
                keys.add(edit.name)
            for key in effects.reached_by_tools.keys() & keys:
                tool, _ = effects.reached_by_tools[key]
                found[edit.aliases[0]] = f"which the tool {tool} may have changed too"
        return found

    def conflicts(self) -> list[str]:
        """The variables that the run changed, and that have been changed again since."""
        edits = [*self.edits.values(), *self.stopped_block_edits.values()]
        return users_names(edit for edit in edits if not edit.is_as_left(self.namespace))

    def edited_inputs(self) -> list[str]:
        """The variables that a stopped run only read, and that have been changed in place since."""
        only_read = (name for name in self._start.states if name in self.left and name not in self.edits)
        return [name for name in only_read if any_edited(self._start.states[name].values())]
