"""Copies what each block names before it runs, and at the end works out what the run and its last block did."""

from __future__ import annotations

import random
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from ...trace.run_span import UNSET
from ..compile import Compiled
from ..consent.callers import functions_of
from ..consent.own_files import working_folder
from ..names import MODULE
from . import snapshot
from .edits import Checkpoint
from .effects import Effects, Listener
from .outside import ImportPath
from .snapshot import Snapshot
from .states import RAW_ACCESS, Array, Pandas, State, TooLarge, Uncopied

RANDOM = "<random>"  # Stands for the global random generators, which a block uses without naming them.
# Without these, a change to `sys.path` is a library's as it is imported, and would not be made again.
_LEAD_TO_IMPORT_PATH = {"sys", "site", MODULE + "sys", MODULE + "site"}


class Recorder:
    """Keeps two checkpoints: `start`, for the whole run, and `block`, for its latest block.

    A resumed run passes what the `earlier` attempts knew of their start, and their `effects`.
    """

    def __init__(
        self, namespace: Mapping[str, Any], variables: dict[str, Any], earlier: Checkpoint, effects: Effects
    ) -> None:
        bindings = variables | earlier.bindings
        self.start = Checkpoint({name: value for name, value in bindings.items() if value is not UNSET})
        self.start.states = earlier.states
        self.block: Checkpoint | None = None
        self.blocks = 0
        self.variables, self.folder = variables, ""  # As they were last seen.
        self.effects, self.block_effects = effects, Effects()
        self.used: set[str] = set()  # The variables that its blocks have led to.
        self.first_read: list[str] = []  # Those that the latest block was first to read, as the run got them.
        self._namespace = namespace
        self._copied: set[tuple[str, int]] = set()  # The values that `start` has copied, by name and id.
        self._rebound_by_tools: set[str] = set()  # Variables that only this block's tools can rebind.
        self._size = 0

    def begin_block(self, variables: dict[str, Any]) -> None:
        self.see(variables)
        self.block, self.block_effects, self.blocks = Checkpoint(variables), Effects(), self.blocks + 1
        self.effects.block = self.block_effects
        self.first_read, self._rebound_by_tools = [], set()

    def see(self, variables: dict[str, Any]) -> None:
        """Note the variables as they are now. What only a tool can have rebound counts as never changed."""
        self.variables, self.folder = variables, working_folder()
        self.start.bindings["context"] = variables["context"]  # A follow-up may have another.
        for name in self._rebound_by_tools & variables.keys():
            assert self.block
            self.start.bindings[name] = self.block.bindings[name] = variables[name]

    def protect(self, block: Compiled, tools: Mapping[str, Any]) -> Listener:
        """Copy what the block's names lead to, and give what is to hear its other effects."""
        assert self.block
        used, read_first = block.uses()
        values = {**self.block.bindings, RANDOM: _global_generators()}
        taken = Snapshot(self._namespace, block.mentions())
        self.block.states, called = taken.states, {}
        for name in self._reached(deque([RANDOM, *used]), values, taken):
            if name in tools:
                called[name] = tools[name]
            elif name in values and name not in taken.states:
                self._copy(taken, name, values[name], unread=name in used and name not in read_first)
        self.used |= taken.states.keys()
        if not RAW_ACCESS.isdisjoint(taken.mentions):
            self._unshare(snapshot.LIMIT - max(taken.size, self._size))
        listener = Listener(self.block_effects, self.effects)
        if not _LEAD_TO_IMPORT_PATH.isdisjoint(taken.mentions):
            listener.keep(ImportPath, "sys.path")
        for name, tool in called.items():
            self._note_tools_reach(name, tool, listener, taken.mentions)
        return listener

    @staticmethod
    def _reached(names: deque[str], values: dict[str, Any], taken: Snapshot) -> Iterator[str]:
        """The names, with those that their functions turn out to use, and last the user's modules."""
        seen, modules = set(), []
        while names:
            if (name := names.popleft()) in seen:
                continue
            seen.add(name)
            if snapshot.is_own_module(values.get(name)):
                modules.append(values[name])
            else:
                yield name
                names.extendleft(sorted(taken.uses - seen))
        imported = (name.removeprefix(MODULE) for name in sorted(taken.mentions) if name.startswith(MODULE))
        for module in [*modules, *filter(snapshot.is_own_module, map(sys.modules.get, imported))]:
            name = MODULE + module.__name__
            values[name] = module
            yield name

    def _copy(self, taken: Snapshot, name: str, value: Any, *, unread: bool) -> None:
        """Copy one variable for the block, and for the run if this is the first use of the value that it began with.

        It is `unread` if the block binds it before it reads it.
        """
        assert self.block
        original = name not in self.block.bindings or self.start.bindings.get(name, UNSET) is value
        first = original and (name, id(value)) not in self._copied
        size = taken.size
        states = taken.add(name, value, snapshot.LIMIT - max(size, self._size if first else 0))
        if unread:  # A state that cannot be put back would stand in the way of a resume for nothing.
            states = taken.states[name] = {key: s for key, s in states.items() if not isinstance(s, Uncopied)}
        if first:
            if name != RANDOM and not unread and not self._was_changed(name, value, states):
                self.first_read.append(name)
            self._copied.add((name, id(value)))
            self._size += taken.size - size
            self._add_to_start(name, states)

    def _was_changed(self, name: str, value: Any, states: dict[int, State]) -> bool:
        """Whether the run may have changed a variable already, through another name, a view or a tool."""
        assert self.block
        if name in self.effects.reached_by_tools or id(value) in self.effects.reached_by_tools:
            return True
        keys = {id(value), *states}
        buffers = {state.buffer for state in states.values() if isinstance(state, Array)}
        for each, known in self.start.states.items():
            related = known.keys() & keys
            if buffers:
                related |= {key for key, s in known.items() if isinstance(s, Array) and s.buffer in buffers}
            fresh = self.block.states.get(each, {})
            for key in related:
                if known[key] is not fresh.get(key) and known[key].has_changed():
                    return True
        return False

    def _add_to_start(self, name: str, states: dict[int, State]) -> None:
        """Add states to the run's checkpoint. An object that another name has led to keeps its earlier state."""
        known = {key for each in self.start.states.values() for key in each.keys() & states.keys()}
        fresh = {key: state for key, state in states.items() if key not in known}
        self.start.states[name] = self.start.states.get(name, {}) | fresh

    def _unshare(self, room: int) -> None:
        """Give the copies of tables data of their own. Past `room`, a checksum tells if theirs gets written to."""
        assert self.block
        for states in (*self.block.states.values(), *self.start.states.values()):
            for table in [state for state in states.values() if isinstance(state, Pandas) and state.shares]:
                if (size := table.full_size()) <= room:
                    table.unshare()
                    room -= size
                elif id(table.saved) not in states:
                    states[id(table.saved)] = TooLarge(table.saved)

    def _note_tools_reach(self, name: str, tool: Any, listener: Listener, mentions: set[str]) -> None:
        """Note what a tool can reach. Its effects outside are not taken back, so its memory of them must stay too."""
        assert self.block
        reach, values = Snapshot(self._namespace), self.block.bindings | {name: tool}
        for each in self._reached(deque([name]), values, reach):
            if each in values:
                reach.add(each, values[each])
        subjects = [state.subject for states in reach.states.values() for state in states.values()]
        for effects in listener.block_and_run:
            effects.reached_by_tools |= {id(subject): (name, subject) for subject in subjects}
            effects.reached_by_tools |= dict.fromkeys(reach.rebinds, (name, None))
        self._rebound_by_tools |= reach.rebinds - mentions
        listener.tools |= functions_of({name: tool})
        listener.note_irreversible(f"called the tool {name}")


def _global_generators() -> tuple[Any, ...]:
    """The random number generators behind `random.random` and, if it is imported, `numpy.random.rand`."""
    methods = (random.random, getattr(sys.modules.get("numpy.random"), "rand", None))
    return tuple(getattr(method, "__self__", None) for method in methods)
