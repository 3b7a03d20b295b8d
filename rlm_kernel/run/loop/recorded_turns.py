"""Repeats the iterations of an earlier run, and reports the first result that differs."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from ...errors import Halt, NotAllowedError
from ...records.recorded_calls import RecordedCalls
from ...support.text import comparable, head, plural, without_addresses
from ...trace import events as ev
from ...trace.run_span import UNSET, RunSpan
from ...trace.spans import BatchSpan, Cell
from ..source import Source, Turn
from ..tree import Tree

_AFTER_A_MISS = (
    "If the data now reads differently, pass it as it was as context=, or fork() to pay for the call."
)


def _turns(run: RunSpan) -> Iterator[Turn]:
    for iteration in run.iterations:
        if not ((call := iteration.call) and call.end and call.end.reply is not None):
            return
        source: ev.CallSource = "user" if call.source == "user" else "replayed"
        aside = iteration.sent[-1].aside if iteration.sent else ""
        yield Turn(call.model, source, call.end, iteration.notes, iteration.all_cells, aside)


def _progress(run: RunSpan) -> tuple[int, int]:
    return len(list(_turns(run))), sum(cell.finished for cell in run.cells())


class RecordedTurns(RecordedCalls):
    """Repeats the turns of `original`, the attempt that got furthest, and then goes on live.

    The work of the first `cells_done` cells is still in the namespace, so they are copied into the trace and do
    not run again.
    """

    def __init__(
        self, attempts: Sequence[RunSpan], *, stop_at_end: bool = False, cells_done: int = 0
    ) -> None:
        super().__init__(attempts)
        self.stop_at_end, self._to_copy = stop_at_end, cells_done
        self.is_built_on = False  # Whether new work will follow, in the variables that these turns leave.
        self.original = max(attempts, key=_progress)
        self.turns = list(_turns(self.original))
        latest = attempts[0]  # Each attempt queues anew the notes that those before it left.
        self.next_notes = [note for each in latest.iterations[len(self.turns) :] for note in each.notes]
        self.next_notes += latest.trace.notes if latest is latest.trace.run else []
        self._answer = self.original.stored_value

    def branch(self, at: int, code: str | None, note: str | None) -> None:
        """Keep the turns before iteration `at`. There, `code` replaces the reply and `note` is sent."""
        self.turns, self.next_notes = self.turns[: at - 1], [note] if note else []
        self.stop_at_end, self._answer = False, None
        if code is not None:
            self.turns, self.next_notes = [*self.turns, Turn.of_code(code, self.next_notes)], []

    def execute(self, tree: Tree, run: RunSpan, recorded: Cell | None, run_block: Callable[[], None]) -> None:
        cell = run.iterations[-1].all_cells[-1]
        then = recorded if recorded and recorded.finished else None
        if then and self._to_copy > 0 and (then.status != "returned" or self._answer is not None):
            self._to_copy -= 1
            self._copy(tree, run, then, cell)
            return
        self.exact = then is not None
        run_block()
        lost = _corrections_left_out(cell, recorded) if recorded else 0
        if lost:
            notice = (
                f"This run goes without {plural(lost, 'correction')} that you made, since those records now read "
                f"differently. Find them in the .batches of run {self.original.id}, and correct them here again."
            )
            tree.notify(notice)
            tree.announcements.append(notice)  # For the follow-up, if this run is only rebuilt for one.
        if then:
            self._note_departure(tree, run, cell, then, lost)
        if tree.missed:  # The block may have caught the error, so what it returned cannot be trusted.
            run.objects.value, run.objects.stored = UNSET, None
            raise Halt("failed", f"{tree.missed} {_AFTER_A_MISS}")
        if then and (why := self._cut_short(cell, then)):
            tree.halt("failed", f"A cell did not run to its end, so the variables would be wrong. {why}")
            tree.check()

    def _note_departure(self, tree: Tree, run: RunSpan, now: Cell, then: Cell, lost: int) -> None:
        """Note in the trace how a cell's result differs from the recorded one, if it does."""
        difference = tree.missed or _difference(now, then, self.original) or self._other_answer(run)
        if how := _with_cause(difference, then, self.original, lost):
            iteration = run.iterations[-1]
            where = (
                f"the console line {head(now.code, 60)!r}" if now.console else f"cell {len(iteration.cells)}"
            )
            _depart(tree, run, f"Iteration {iteration.number}, {where}: {how}")

    def _cut_short(self, now: Cell, then: Cell) -> str | None:
        """Why a cell that once ran to its end did not this time, or None."""
        if _was_refused(now) and not _was_refused(then):  # The last sentence is advice for a model.
            return (now.error or "").partition(": ")[2].rpartition(". ")[0] + "."
        if self.is_built_on and now.status == "error" and then.status == "ok" and not now.console:
            return f"Remove the cause and try again, or start a new run: {now.error}"
        return None

    def _copy(self, tree: Tree, run: RunSpan, then: Cell, cell: Cell) -> None:
        """Copy the events of the recorded cell `then` into the trace as those of `cell`, running nothing."""
        for event in self.original.trace.within(then.id):
            parent = cell.id if event.parent == then.id else event.parent
            event = replace(event, parent=parent, time=time.time())
            if isinstance(event, ev.CallStarted):
                tree.budget.count_calls(not self.stop_at_end and event.source != "cached")
                event = event if event.source == "cached" else replace(event, source="replayed")
            tree.emit(ev.repeated(event, parent) if isinstance(event, ev.CallEnded) else event)
        self.skip(then.batches)
        for child in (child for batch in then.batches for child in batch.children):
            tree.trace.samples.take(child.start.key)  # A later, identical child is a new sample.
        if then.status == "returned":
            run.objects.value, run.objects.stored = self.original.objects.value, self._answer

    def _other_answer(self, run: RunSpan) -> str | None:
        now, then = run.objects.stored, self._answer
        if now is None or then is None:
            return None
        field = "data" if now.get("kind") == then.get("kind") == "json" else "preview"
        if now.get(field) == then.get(field):
            return None
        return f"it returned {head(now['preview'], 120)} where the earlier run returned {head(then['preview'], 120)}"

    def ending(self, run: RunSpan, limit: int) -> tuple[ev.Status, str]:
        if not self.stop_at_end:
            return super().ending(run, limit)
        if self.original.status == "returned":
            return "failed", f"The recorded cells gave no answer this time. {run.departure or ''}".strip()
        if self.original.status == "running":
            return "interrupted", "The earlier run's trace ends here."
        return self.original.status, self.original.error or ""

    def child(self, key: str) -> Source:
        if not (attempts := self._next(key)):
            return Source()
        child = RecordedTurns(attempts, stop_at_end=self.exact)
        child.exact = self.exact  # For a child that is one plain call, and so has no cell to set it.
        return child


def _was_refused(cell: Cell) -> bool:
    return (cell.error or "").startswith(NotAllowedError.__name__)


def _corrections_left_out(now: Cell, then: Cell) -> int:
    """How many corrections to a recorded cell's batches found no record to apply to when it ran again."""
    before = [batch.table for batch in then.batches if batch.table]
    after = [batch.table for batch in now.batches if batch.table]
    corrected = {
        label["record"] for table in before for slot in table.corrections for label in table.given[slot]
    }
    applied = {label["record"] for table in after for given in table.given.values() for label in given}
    return len(corrected - applied) if after else 0


def _with_cause(difference: str | None, then: Cell, original: RunSpan, lost: int) -> str | None:
    """Add to a difference that the user's corrections may have caused it, or that `lost` of them did not apply."""
    if lost:
        cause = (
            f"it went without {plural(lost, 'correction')} of yours, as those records now read differently"
        )
        return f"{cause}, and {difference}" if difference else cause
    amended = sum(batch.late_changes for batch in then.batches)
    if not amended:
        return difference
    cause = f"it was given {plural(amended, 'answer')} that you corrected or retried since it last ran"
    if difference:
        return f"{cause}, and {difference}"
    # What a console line corrected, the earlier run had too.
    typed = sum(_corrections_by(line, then.batches) for line in original.cells() if line.console)
    return cause if amended > typed else None


def _corrections_by(line: Cell, batches: Iterable[BatchSpan]) -> int:
    """How many of the batches' corrections were made while a console line ran, and still stand."""
    made = (at for batch in batches for at in batch.changed_at)
    return sum(line.started <= at <= (line.ended or 0) for at in made)


def _depart(tree: Tree, run: RunSpan | None, text: str) -> None:
    """Note the first departure in this run and in those above it."""
    while run is not None and run.departure is None:
        tree.emit(ev.Departed(parent=run.id, text=text))
        text, run = f"In the child {head(run.query, 60)!r}: {text}", run.parent


def _difference(now: Cell, then: Cell, original: RunSpan) -> str | None:
    """How a cell's result differs from the recorded one, in words."""
    if now.console and not now.changed and _corrections_by(then, original.batch_spans()):
        return None  # The batch had them from the start, this time.
    changed, before = now.changed + now.maybe_changed, then.changed + then.maybe_changed
    if now.console and changed != before:
        return f"it changed {', '.join(changed) or 'nothing'}, and in the earlier run {', '.join(before) or 'nothing'}"
    if now.console and not now.changed:  # Neither the model nor later code saw anything of it.
        return None
    if now.status != then.status or without_addresses(now.error or "") != without_addresses(then.error or ""):
        return f"it ended as {now.error or now.status!r}, and in the earlier run as {then.error or then.status!r}"
    for line, recorded in zip_longest(_lines(now), _lines(then), fillvalue=""):
        if line != recorded:
            return f"it printed {head(line, 120)!r} where the earlier run printed {head(recorded, 120)!r}"
    return None


def _lines(cell: Cell) -> list[str]:
    # Tracebacks name this machine's files, and the two streams of a subprocess interleave freely.
    outputs = sorted(cell.outputs, key=lambda output: output.get("name") == "stderr")
    text = "".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)
    return re.split(r"\r?\n", comparable(text))
