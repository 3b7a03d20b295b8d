"""Tracks what model code does to a namespace, and puts `context` and the builtins back before each block."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping
from functools import wraps
from types import ModuleType
from typing import Any

from ... import values
from ...inputs.passage import Passage
from ...trace.events import Variable
from ...trace.run_span import LiveObjects
from ...values.digest import digest
from ..compile import Compiled
from . import effects, made, previews
from .changes import Changes
from .edits import Checkpoint, Edit
from .outside import plan_rollback
from .recorder import Recorder
from .snapshot import fingerprint_of_variable

_IPYTHON_NAMES = ("_", "__", "___", "_exit_code")
_MOST_SHOWN = 50


class NamespaceTracker:
    """One run's view of a namespace: which variables are the user's, and which its blocks read and bind.

    `ours` are the names that each block starts with. If the namespace is `shared` with the user, they
    leave it when the run ends.

    `hidden` are bindings in it that are not the user's: the shell's, and those of the runs
    that this one follows up. With `changes`, what each block names is copied before it runs.
    """

    def __init__(
        self,
        namespace: dict[str, Any],
        ours: dict[str, Any],
        hidden: Mapping[str, Any],
        shared: bool,
        changes: Changes | None,
    ):
        self._namespace, self._ours, self._shared = namespace, ours, shared
        self._set_aside = {name: namespace[name] for name in (*ours, *_IPYTHON_NAMES) if name in namespace}
        self._shadowed = {
            name: value for name, value in self._set_aside.items() if name in ours and value is not ours[name]
        }
        self._users = {
            name: value
            for name, value in self._variables().items()
            if not (name in hidden and hidden[name] is value)
        }
        self._bound: dict[str, None] = {}
        self._read: dict[str, Any] = {}
        self._tools: dict[str, Any] = {}
        self._fingerprints: dict[str, str] = {}
        self._files: set[str] = set()  # Those whose fingerprints have been given.
        self._recorder = changes.recorder(self._with_context()) if changes else None
        self._block_recorder: Recorder | None = None  # A console line has one in any namespace.

    def _with_context(self) -> dict[str, Any]:
        return self._variables() | {"context": self._ours["context"]}

    def _variables(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in list(self._namespace.items())
            if isinstance(name, str)
            and name not in self._ours
            and name not in _IPYTHON_NAMES
            and name[:2] != "__"
        }

    def users_variables(self) -> dict[str, str]:
        by_runs = made.by_runs(self._namespace, self._namespace)
        return {
            name: _kind(value)
            for name, value in self._users.items()
            if name[0] != "_" and name not in by_runs
        }

    def wrap_tool(self, name: str, tool: Callable[..., Any]) -> None:
        """Register a tool. One from this namespace must still find the user's own `llm` or `context` there."""
        self._tools[name] = tool
        code = getattr(tool, "__code__", None)
        if code is None or getattr(tool, "__globals__", None) is not self._namespace or not self._shadowed:
            return

        @wraps(tool)
        def with_users_names(*arguments: Any, **options: Any) -> Any:
            self._namespace.update(self._shadowed)
            try:
                return tool(*arguments, **options)
            finally:
                self._namespace.update({name: self._ours[name] for name in self._shadowed})

        self._ours[name] = with_users_names

    def visible(self) -> dict[str, Any]:
        """The namespace as the next block will find it."""
        return self._namespace | self._ours

    def begin(self, *, console: bool) -> None:
        self._namespace.update(self._ours)
        self._before = {name: (value, values.size(value)) for name, value in self._variables().items()}
        self._builtins = dict(vars(builtins))
        self._block_recorder = self._recorder
        if console and not self._block_recorder:
            self._block_recorder = Recorder(
                self._namespace, self._with_context(), Checkpoint({}), effects.Effects()
            )
        if self._block_recorder:
            self._block_recorder.begin_block(self._with_context())

    def protect(self, block: Compiled) -> effects.Listener | None:
        """Copy what the block names, and give what is to note its effects outside Python."""
        if not self._block_recorder:
            return None
        listener = self._block_recorder.protect(block, self._tools)
        for name in self._users.keys() & self._block_recorder.first_read:
            if found := fingerprint_of_variable(self._users[name]):
                self._fingerprints[name] = found
        return listener

    def edits(self) -> list[Edit]:
        """What the latest console line has done to the variables."""
        assert self._block_recorder and self._block_recorder.block
        return list(self._block_recorder.block.edits(self._with_context()).values())

    def digests(self, names: list[str]) -> dict[str, str]:
        visible = self.visible()
        return {name: found for name in names if name in visible and (found := digest(visible[name]))}

    def rebound_of_ours(self) -> list[str]:
        return [name for name, value in self._ours.items() if self._namespace.get(name) is not value]

    def take_back(self) -> list[str]:
        """Undo the latest console line, so that it counts as no block. Gives what stays done outside Python."""
        assert self._block_recorder
        done = self._block_recorder.block_effects
        done.end()
        steps, stuck = plan_rollback(list(done.resources.values()))
        for resource in steps:
            resource.put_back()
        for edit in reversed(self.edits()):
            edit.revert(self._namespace)
        self._block_recorder.blocks -= 1
        return [*done.words, *(f"changed {path}" for path in stuck)]

    def fingerprints(self) -> dict[str, str] | None:
        """The fingerprints of the user's variables that the block was first to read, and of files read and changed."""
        found, self._fingerprints = self._fingerprints, {}
        if self._recorder:
            files = self._recorder.effects.inputs()
            found |= {path: files[path] for path in files.keys() - self._files}
            self._files = set(files)
        return dict(sorted(found.items())) or None

    def restore_builtins(self) -> None:
        """Undo a block's changes to `builtins`, which would break the kernel. So this must use none itself."""
        builtins.__dict__.update(self._builtins)

    def end(self, block: Compiled | None) -> tuple[list[Variable], dict[str, str]]:
        """What the block made or changed, and the user's variables that it read."""
        untouched = {name for name in self._users if name not in self._bound}
        read, bound = block.names(untouched) if block and untouched else (set(), set())
        self._read |= {name: self._users[name] for name in read}
        changed: list[Variable] = []
        for name, value in self._variables().items():
            before = self._before.get(name)
            if before is None or before[0] is not value or name in bound:
                self._bound[name] = None
            elif before[1] == values.size(value):
                continue
            if name[0] != "_" and not isinstance(value, ModuleType) and len(changed) < _MOST_SHOWN:
                changed.append(
                    Variable(
                        name=name,
                        type=_kind(value),
                        size=values.size(value),
                        preview=previews.of_variable(value),
                    )
                )
        self._before = {}
        return changed, {name: _kind(self._users[name]) for name in sorted(read)}

    def close(self, objects: LiveObjects) -> None:
        """Take our names out again, and note in `objects` what the run made."""
        namespace = self._namespace
        if self._recorder:
            self._recorder.see(self._with_context())
        if self._shared:
            for name in (*self._ours, *_IPYTHON_NAMES):
                namespace.pop(name, None)
            namespace.update(self._set_aside)
        objects.namespace = namespace
        objects.read |= self._read
        bound = (*(objects.variables or ()), *self._bound)
        objects.variables = {name: namespace[name] for name in bound if name in namespace}


def _kind(value: Any) -> str:
    if isinstance(value, ModuleType):
        return f"module {value.__name__}"
    return "str" if isinstance(value, Passage) else type(value).__name__
