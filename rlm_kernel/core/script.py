"""The iterations that a run repeats from a record before it goes its own way."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile, zip_longest

from . import events as ev
from . import replies
from .run import Run
from .spans import Cell
from .text import fenced, head, steady


@dataclass(frozen=True)
class Turn:
    start: ev.CallStarted
    end: ev.CallEnded
    notes: Sequence[str] = ()
    cells: Sequence[Cell] = ()

    @classmethod
    def by_user(cls, code: str, notes: Sequence[str]) -> Turn:
        start = ev.CallStarted(parent=None, id="", model="user", key="", source="user")
        return cls(start, ev.CallEnded(parent=None, reply=fenced(code, "repl")), notes)


@dataclass
class Script:
    """`closed`: end where the turns end, as `source` did. `copied`: the namespace still holds their work."""

    source: Run | None = None
    turns: list[Turn] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # For the first iteration after the turns.
    closed: bool = False
    copied: bool = False

    @classmethod
    def of(cls, attempts: Sequence[Run], *, closed: bool = False) -> Script:
        """The turns of whichever attempt at a run got furthest."""
        if not attempts:
            return cls()
        source = max(
            attempts, key=lambda run: (len(_turns(run)), sum(cell._finished for cell in run._cells()))
        )
        turns = _turns(source)
        unsent = [note for iteration in source.iterations[len(turns) :] for note in iteration.notes]
        return cls(source, turns, unsent, closed)

    def turn(self, number: int) -> Turn | None:
        return self.turns[number - 1] if number <= len(self.turns) else None


def _turns(run: Run) -> list[Turn]:
    calls = ((iteration, iteration.call) for iteration in run.iterations)
    answered = takewhile(lambda pair: pair[1] and pair[1]._end and pair[1]._end.reply is not None, calls)
    return [Turn(call._start, call._end, it.notes, it.cells) for it, call in answered if call and call._end]


def half_done(run: Run) -> bool:
    """Whether a cell that was cut short may have changed what earlier cells made.

    Running only that cell again would then add its part twice, as in a loop that appends to a list.
    """
    cells = [cell for each in run._chain() for cell in each._cells()]
    if not cells or cells[-1]._finished:
        return False
    made = {variable["name"] for cell in cells[:-1] for variable in cell.variables}
    changed = {variable["name"] for variable in cells[-1].variables}
    for node in ast.walk(replies.syntax(cells[-1].code) or ast.Pass()):
        target: ast.expr | None = node.target if isinstance(node, ast.AugAssign) else None
        if isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            target = node
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            target = node.value.func
        changed |= {part.id for part in ast.walk(target or ast.Pass()) if isinstance(part, ast.Name)}
    return not made.isdisjoint(changed)


def difference(now: Cell, then: Cell) -> str | None:
    """How a cell's result departs from the record, in words."""
    if (now.status, steady(now.error or "")) != (then.status, steady(then.error or "")):
        return f"it ended as {now.error or now.status!r}, and in the record as {then.error or then.status!r}"
    for line, recorded in zip_longest(_lines(now), _lines(then), fillvalue=""):
        if line != recorded:
            return f"it printed {head(line, 120)!r} where the record has {head(recorded, 120)!r}"
    return None


def _lines(cell: Cell) -> list[str]:
    # Tracebacks name this machine's files, and the two streams of a subprocess interleave freely.
    outputs = sorted(cell.outputs, key=lambda output: output.get("name") == "stderr")
    text = "".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)
    return re.split(r"\r?\n", steady(text))
