"""What code did to each variable between two moments, in a form that can be taken back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from ...trace.run_span import UNSET
from ..names import MODULE
from .snapshot import Snapshot
from .states import State, Uncopied


class Watch:
    """A value as it is now, which can tell later whether it has been changed in place.

    It copies up to `room` bytes. Of a larger value it keeps a checksum.
    """

    def __init__(self, value: Any, room: int | None = 1_000_000) -> None:
        self.value = value
        self.states = Snapshot().add("", value, room)

    def was_edited(self) -> bool:
        return any_edited(self.states.values())


def any_edited(states: Iterable[State]) -> bool:
    return any(state.shows_edits and state.has_changed() for state in states)


@dataclass(eq=False)
class Edit:
    """What happened to the variable `name`: it went from `old` to `new`, or its objects changed in place."""

    name: str
    old: Any
    new: Any
    aliases: list[str]  # Every name that `old` had.
    before: list[State]  # The earlier states of the objects that changed.
    lost: list[Uncopied]  # Objects that may have changed, and cannot be put back.
    after: Watch = field(default_factory=lambda: Watch(None))  # Of its objects, as the run left them.

    @property
    def rebound(self) -> bool:
        return self.old is not self.new

    @property
    def beyond_undo(self) -> Uncopied | None:
        """An object that seems to have changed, and cannot be put back."""
        return next((state for state in self.lost if state.shows_edits), None)

    @property
    def is_reached_through_code(self) -> bool:
        """Whether a module, a function or a class led to its objects. A new namespace shares those."""
        return self.name.startswith(MODULE) or isinstance(self.old, FunctionType | type)

    def watch(self, *, new_value: bool) -> None:
        """Note how things stand now, so that `is_as_left` can tell. `new_value` covers the insides of `new`."""
        subjects = [state.subject for state in self.before]
        if new_value and self.rebound:
            subjects.append(self.new)
        self.after = Watch(tuple(subjects), room=None)

    def is_as_left(self, namespace: Mapping[str, Any]) -> bool:
        """Whether the variable is as the run left it, so that to revert the edit destroys no later work."""
        now = namespace.get(self.name, UNSET)
        if self.rebound and now is UNSET and not self.before:
            return True
        if self.rebound and now is not self.new:
            return False
        return not self.after.was_edited()

    def builds_on(self, earlier: Edit) -> bool:
        """Whether it must be taken back before an edit of an earlier run can be."""
        replaces = self.rebound and self.name == earlier.name and self.old is earlier.new
        return replaces or any(id(state.subject) in earlier.after.states for state in self.before)

    def revert(self, namespace: dict[str, Any]) -> None:
        _restore(self.before)
        if self.rebound and self.old is UNSET:
            namespace.pop(self.name, None)
        elif self.rebound:
            namespace[self.name] = self.old


def users_names(edits: Iterable[Edit]) -> list[str]:
    """What the user calls the edited variables. It is `context` only if they have no name of their own for it."""
    names = []
    for edit in edits:
        name = edit.name
        if name == "context":
            name = next(alias for alias in edit.aliases if not alias.startswith("_"))
        names.append(name.removeprefix(MODULE))
    return list(dict.fromkeys(names))


def _restore(states: list[State]) -> None:
    for state in reversed(states):  # Two arrays may share memory, and then the earlier state must win.
        state.restore()


@dataclass
class Checkpoint:
    """The variables at one moment, and the states of the objects that code has named since."""

    bindings: dict[str, Any]
    states: dict[str, dict[int, State]] = field(default_factory=dict)

    def edits(self, variables: Mapping[str, Any]) -> dict[str, Edit]:
        """How `variables` and their objects differ from that moment."""
        found = {}
        for name in dict.fromkeys([*self.states, *self.bindings, *variables]):
            old, new = self.bindings.get(name, UNSET), variables.get(name, UNSET)
            changed = [state for state in self.states.get(name, {}).values() if state.has_changed()]
            if changed or old is not new:
                aliases = [each for each, value in self.bindings.items() if value is old] if changed else []
                before = [state for state in changed if not isinstance(state, Uncopied)]
                lost = [state for state in changed if isinstance(state, Uncopied)]
                found[name] = Edit(name, old, new, aliases or [name.removeprefix(MODULE)], before, lost)
        return found


@contextmanager
def rolled_back(edits: Iterable[Edit]) -> Iterator[None]:
    """For a moment, give objects the contents that they had before these edits, which come oldest first."""
    before = [state for edit in edits for state in edit.before]
    now = [type(state)(state.subject) for state in before]
    try:
        _restore(before)
        yield
    finally:
        _restore(now)
