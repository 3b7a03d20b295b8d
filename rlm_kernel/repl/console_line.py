"""Says what a console line did: which variables it changed, and what became of one that was stopped."""

from __future__ import annotations

from .guard import TimedOut
from .state.edits import Edit
from .state.recorder import RANDOM


def changed(edits: list[Edit], code: str) -> tuple[list[str], list[str]]:
    """The variables that differ, and those that may: an iterator or a huge object shows no state to compare."""
    sure: list[str] = []
    unsure: list[str] = []
    for edit in edits:
        if edit.name == RANDOM:
            continue
        names = [name for name in edit.aliases if name[0] != "_" or name == edit.name]
        if edit.before or any(state.shows_edits and state.saved for state in edit.lost):
            sure += names
        elif edit.rebound:
            sure.append(edit.name)
        elif any(state.is_data for state in edit.lost) and not code.isidentifier():
            unsure += names
    return sorted(set(sure)), sorted(set(unsure).difference(sure))


def note_on_rebound(rebound: list[str]) -> str:
    """The note for a line that rebound names which every block starts with."""
    return "".join(
        f"Note: the next block gets the run's own {name} again. Change it in place, or use another name.\n"
        for name in rebound
    )


def stopped(stop: BaseException | None, timeout: float | None, stays: list[str]) -> str:
    """The message for a line that was taken back. `stays` has its effects that could not be."""
    why = "You stopped it"
    if isinstance(stop, TimedOut):
        why = f"It was stopped after cell_timeout={timeout:g} s"
    rest = f" This was not: it {', '.join(stays)}." if stays else ""
    return f"{why}, so it was taken back.{rest}"
