"""Settles the records of a batch that need no new call, and shows in the trace where their answers came from."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ..answers.returns import Answer
from ..audit import checks
from ..errors import ReturnTypeError, SetupError
from ..models.caller import Caller
from ..models.model import FATAL
from ..trace import events as ev
from ..trace import upgrade
from .progress import BatchProgress
from .recall import EarlierCall, Failed, Job, Lookup, Recalled
from .table import UNSTORED


def share(recalled: Recalled, twins: Iterable[list[int]]) -> None:
    """Give each group of identical records the first answer that one of them has."""
    if not recalled.answers:
        return
    for same in twins:
        if shared := next((recalled.answers[at] for at in same if at in recalled.answers), None):
            recalled.answers |= dict.fromkeys(same, shared)


@dataclass
class Reuse:
    """The earlier results of one batch: `find` looks them up, and `settle` puts them in place.

    `prompt` words a call for some positions, and `reply` one for their answers. `calls` counts those repeated.
    """

    caller: Caller
    job: Job
    progress: BatchProgress
    prompt: Callable[[Sequence[int]], str]
    reply: Callable[[Sequence[Any]], str]
    calls: int = 0
    recalled: Recalled = field(default_factory=Recalled)
    _unwanted: set[int] = field(default_factory=set)
    _answers: dict[int, Answer] = field(default_factory=dict)
    _corrections: dict[int, Answer] = field(default_factory=dict)
    _failures: dict[int, Failed] = field(default_factory=dict)

    def find(self, wanted: Sequence[int], twins: Iterable[list[int]]) -> Sequence[int]:
        """Give the positions that must still be asked for. Each group of `twins` shares one answer."""
        recalled, progress, records = self.recalled, self.progress, self.progress.table.records
        everything = range(len(progress.slots))
        fresh: Sequence[int] = everything
        if progress.span.mends:
            fresh = [at for at in everything if records[progress.slots[at]] is UNSTORED]
        lookups = [
            Lookup(job, fresh, progress.span, progress.slots, progress.attempt)
            for job in upgrade.forms_of(self.job)
        ]
        for lookup in lookups:
            self.caller.source.recall(lookup, recalled)
        if (cache := self.caller.tree.cache) and not self.job.request.place.anew:
            for lookup in lookups:
                cache.recall(lookup, recalled)
        share(recalled, twins)
        self._unwanted = set(everything).difference(wanted) if len(wanted) < len(everything) else set()
        if recalled == Recalled():
            return wanted
        left = set(wanted)
        self._answers = self._read({at: data for at, (data, _) in recalled.answers.items() if at in left})
        self._corrections = self._read({at: each.data for at, each in recalled.corrections.items()})
        left = left - self._answers.keys() - self._corrections.keys()
        self._failures = {at: each for at, each in recalled.failures.items() if at in left}
        return sorted(left - self._failures.keys())

    async def settle(self) -> None:
        """Put what `find` found into the trace and the batch."""
        recalled, progress, corrections = self.recalled, self.progress, self._corrections
        progress.table.history |= {progress.slots[at]: each for at, each in recalled.history.items()}
        self._settle_unasked(self._unwanted, corrections)
        await self._repeat(recalled, self._answers, self._failures)
        if corrections:
            progress.correct(corrections, [recalled.corrections[at].made for at in corrections])
        # If the model was never asked for a record because an audit corrected it, that audit is no longer fair.
        unasked = {
            progress.slots[at] for at in corrections.keys() - self._answers.keys() - recalled.failures.keys()
        }
        audits = checks.merged(recalled.audited)
        if audits and unasked <= set(audits[0].slots):
            for event in audits:
                self.caller.tree.emit(replace(event, parent=progress.id))
        if fatal := next((each for each in self._failures.values() if each.kind in FATAL), None):
            raise SetupError(fatal.message, fatal.kind)

    def _read(self, stored: dict[int, Any]) -> dict[int, Answer]:
        """Stored data as answers. What a validator refuses today is left out, and so is asked for anew."""
        answers = {}
        for position in sorted(stored):
            with suppress(ReturnTypeError):
                answers[position] = self.job.read(position, stored[position])
        return answers

    def _settle_unasked(self, positions: set[int], corrections: dict[int, Answer]) -> None:
        """Settle those that are unreadable, or that the batch has an answer to already."""
        progress, table = self.progress, self.progress.table
        unreadable, by_reason = dict(self.job.request.unreadable), defaultdict(list)
        for position in sorted(positions - corrections.keys()):
            slot = progress.slots[position]
            if (status := table.status(slot)) in ("failed", "waiting"):
                by_reason[unreadable[position]].append(position)
            else:
                result = table.results[slot]
                answer = self.job.read(position, table.value(slot))
                progress.deliver({position: answer}, status, result.call if result else None)
        for reason, same in by_reason.items():
            progress.fail(same, "unreadable", reason)

    async def _repeat(
        self, recalled: Recalled, answers: dict[int, Answer], failures: dict[int, Failed]
    ) -> None:
        """Put each earlier call into the trace, followed by the results that it gave."""
        answered: dict[EarlierCall | None, dict[int, Answer]] = defaultdict(dict)
        failed: dict[EarlierCall | None, dict[Failed, list[int]]] = defaultdict(lambda: defaultdict(list))
        for position, answer in answers.items():
            answered[recalled.answers[position][1]][position] = answer
        for position in sorted(failures):
            failed[failures[position].call][failures[position]].append(position)
        whole = dict.fromkeys(recalled.calls)
        for call in whole | dict.fromkeys([*answered, *failed]):
            await asyncio.sleep(0)  # Lets an interrupt into a long stretch of reused calls.
            await self.caller.tree.steering.unpaused()
            taken = answered.get(call, {})
            positions = [*taken, *(at for same in failed.get(call, {}).values() for at in same)]
            id = self._show(call, positions, taken, whole=call in whole) if call else None
            if taken:
                self.progress.answer(taken, id, reused=True)
            for failure, same in failed.get(call, {}).items():
                self.progress.fail(same, failure.kind, failure.message, id)

    def _show(self, call: EarlierCall, positions: list[int], taken: dict[int, Answer], *, whole: bool) -> str:
        """Put an earlier call into the trace, and give its new id.

        A pack that this batch takes only a part of is shown as that part, so no other data gets into its trace.
        """
        tree, prompt, end, records = self.caller.tree, call.prompt, call.end, call.records
        keys = self.job.keys
        distinct = {keys[at]: at for at in positions}.values() if self.job.request.dedupe else positions
        if taken and not whole and (records != len(distinct) or end is None or prompt is None):
            shown = [at for at in distinct if at in taken]
            if end is None or records > 1:
                end = ev.CallEnded(parent=None, reply=self.reply([taken[at].data for at in shown]))
            prompt, records = self.prompt(shown), len(shown)
        start = ev.CallStarted(
            parent=self.progress.id,
            id=tree.new_id(),
            model=call.model,
            key="",
            options=call.options,
            prompt=prompt or "",
            index=self.progress.slots[positions[0]] if records == 1 and positions else None,
            records=records,
            source=call.source,
        )
        tree.emit(start)
        tree.emit(ev.repeated(end or ev.CallEnded(parent=None), start.id))
        self.calls += 1
        return start.id
