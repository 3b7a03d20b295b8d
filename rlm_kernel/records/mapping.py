"""Runs `llm_map`: sends records in packs, and asks again in smaller packs for those that get no result."""

from __future__ import annotations

import asyncio
import random
from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .. import values
from ..answers.returns import Answer, ReturnType
from ..models.caller import Caller
from ..models.model import FATAL, OF_THE_SERVER, Message
from ..models.scripted import Scripted
from ..support import background
from ..support.text import head, plural
from ..trace import events as ev
from . import keys, lines, pack_check, packing, unpacking
from .batch_runner import BatchRunner
from .estimate import CostEstimate, estimate
from .request import BatchRequest
from .store import Asked

_SMALLER_PACKS_CANNOT_HELP = (*OF_THE_SERVER, *FATAL, "budget")
_PROBES = 6
_FIRST_PACKS, _CHECKED_PACKS = 4, 3
_MANY_SPLITS = 20


def runner(caller: Caller, request: BatchRequest, return_type: ReturnType | None) -> BatchRunner:
    """What carries out a request of any kind."""
    return (MapRunner if request.kind == "llm_map" else BatchRunner)(caller, request, return_type)


class MapRunner(BatchRunner):
    """Carries out one `llm_map`, with many records in each call."""

    def __init__(self, caller: Caller, request: BatchRequest, return_type: ReturnType | None) -> None:
        super().__init__(caller, request, return_type)
        # A replay pays nothing, and must have room for what its run did.
        paid = self._route.is_paid or self._route.model is None
        self._caller = replace(caller, counts_calls=caller.tree.budget.counts_packs(paid=paid))
        self._probing, self._probes = asyncio.Lock(), 0
        self._lost = 0  # Packs that failed whole, and were not split.
        self._stopped_by: tuple[ev.CallEnded, str] | None = None  # The last failure, and why it is the last.
        self._under_way = asyncio.Event()  # Set once there is an answer, or no more to wait for.
        self._splits: list[ev.CallEnded] = []  # Of the packs that were asked again in smaller ones.
        question = keys.question(self._start(None)) if self._gives_labels else ""
        self._about_packs = Asked.of(
            f"packs {question}", self._route.info.name, self._job.options, 1, self._route.address
        )
        self._size: int | None = None  # The most records in a pack, once that is known to be safe.
        if question and not request.per_call and (store := caller.tree.store):
            self._size = next(iter(store.find(self._about_packs, ["size"]).values), None)

    async def _carry_out(self) -> None:
        planned = len(self._waiting)
        await super()._carry_out()
        splits, self._splits = self._splits, []
        if len(splits) >= max(planned, _MANY_SPLITS):
            why = next((end.error for end in splits if end.error), "Its replies left records out.")
            self._caller.tree.notify(
                f"An llm_map that was planned as {plural(planned, 'call')} had to split {len(splits):,} packs "
                f"and ask again, so it cost more. A smaller per_call, or another model, may help. {head(why, 200)}"
            )

    def _plan(self, pieces: Iterable[Sequence[int]]) -> list[Sequence[int]]:
        most = 1 if self._images else self._route.info.pack_size  # Models mix up the images of a pack.
        return list(packing.plan(self._job, pieces, min(most or packing.MOST, self._size or packing.MOST)))

    def _estimate(self, packs: Sequence[Sequence[int]], reused: int) -> CostEstimate:
        found = super()._estimate(packs, reused)
        if not (calls := self._calls_to_check(packs)):
            return found
        more = super()._estimate([[packs[0][0]]] * round(calls * pack_check.FIRST_SHARE), 0)
        sums = {
            name: getattr(found, name) + getattr(more, name)
            for name in ("calls", "input_tokens", "output_tokens")
        }
        return replace(found, **sums, cost=found.cost and found.cost + (more.cost or 0))

    def _calls_to_check(self, packs: Sequence[Sequence[int]]) -> int:
        """How many calls of one record the check of these packs may make. 0 if they are not to be checked."""
        request, model = self._request, self._route.model
        is_open = self._gives_labels and not (self._size or request.per_call)
        if not is_open or model is None or isinstance(model, Scripted) or max(map(len, packs), default=0) < 2:
            return 0
        if sum(map(len, packs)) < pack_check.LEAST_RECORDS:
            return 0
        some = [[pack[0]] for pack in values.evenly_spaced(packs, _PROBES)]
        whole, one = super()._estimate(packs, 0), estimate(self._job, some, self._prompt, self._route, 0)
        ratio = (whole.input_tokens + whole.output_tokens) / (one.input_tokens + one.output_tokens)
        ratio = whole.cost / one.cost if whole.cost and one.cost else ratio
        calls = min(int(pack_check.SHARE * ratio * len(some)), pack_check.MOST_CALLS)
        return calls if calls >= pack_check.FEWEST_CALLS else 0

    def _make_calls(self) -> None:
        if self._waiting and self._size and self._size < packing.MOST and not self._progress.new_answers:
            self._tell_of_smaller_packs("Large packs have changed its answers before.")
        if calls := self._calls_to_check(self._waiting):
            self._check_packs(calls)
        super()._make_calls()

    def _check_packs(self, calls: int) -> None:
        """Ask for a few packs first, and go on in smaller ones if packing changed their answers."""
        waiting, progress, tree = list(self._waiting), self._progress, self._caller.tree
        size, first = (
            max(map(len, waiting)),
            {len(waiting) * at // _CHECKED_PACKS for at in range(_CHECKED_PACKS)},
        )
        rest = [pack for at, pack in enumerate(waiting) if at not in first]
        self._waiting = deque(waiting[at] for at in sorted(first))
        self._prefixes.expect(self._starts(waiting) + self._starts([[0]] * calls))
        try:
            super()._make_calls()
        finally:
            self._waiting += rest
        slots = {position: progress.slots[position] for at in sorted(first) for position in waiting[at]}
        answered = [at for at in slots if isinstance(progress.table.results[slots[at]], ev.RecordsAnswered)]
        random.Random(0).shuffle(answered)
        packed = {at: progress.table.answers[slots[at]] for at in answered}
        best, harm = tree.wait(pack_check.best_size(packed, size, calls, self._try))
        self._size = best if harm else packing.MOST
        if harm or (calls >= pack_check.ENOUGH_CALLS and packed):
            tree.keep(self._about_packs, ["size"], [self._size])
        if harm:
            self._tell_of_smaller_packs(
                f"Packs of {size} changed about {harm:.0%} of its answers, so the first {len(packed):,} are asked again."
            )
            self._caller.count_calls(-len(rest))
            self._waiting.clear()
            self._queue(self._plan([sorted(packed)]))
            super()._make_calls()
            self._check_cost(smaller := self._plan(rest), 0)
            self._queue(smaller)

    def _tell_of_smaller_packs(self, why: str) -> None:
        self._caller.tree.notify(
            f"For this question {self._route.info.name} gets {plural(self._size or 1, 'record')} a call, which costs "
            f"more. {why} per_call overrules this."
        )

    async def _try(self, pack: Sequence[int]) -> dict[int, Any]:
        """Ask about some records for the check alone. Their slots stay as they are."""
        how = self._how_to_ask(pack[0]) if len(pack) == 1 else self._how_to_ask_pack(pack)
        found = (await self._call(pack, [Message("user", self._prompt(pack))], **how)).value or {}
        return {
            pack[nth]: answer.data
            for nth, answer in (found if isinstance(found, dict) else {0: found}).items()
        }

    def _starts(self, packs: Collection[Sequence[int]]) -> Counter[str]:
        if not self._route.info.prompt_cache:
            return Counter()
        alone, instruction = sum(len(pack) == 1 for pack in packs), self._request.instruction
        return +Counter(
            {
                f"{instruction}\n\n": alone,
                packing.prompt(instruction, [], self._return_type): len(packs) - alone,
            }
        )

    def _text(self, position: int) -> str:
        record, instruction = self._job.items[position], self._request.instruction
        if self._is_yes_or_no:  # Asked before it has read the record, a small model says yes to most.
            return f"{lines.line(record)}\n\n{instruction}"
        return f"{instruction}\n\n{lines.text([record])}"

    def _prompt(self, pack: Sequence[int]) -> str:
        if len(pack) == 1:
            return super()._prompt(pack)
        return packing.prompt(self._request.instruction, self._job.items.at(pack), self._return_type)

    async def _work(self, worker: int) -> None:
        """Ask for packs until none waits. A long map starts with only a few, in case it cannot succeed."""
        if worker >= _FIRST_PACKS and len(self._waiting) + _FIRST_PACKS > self._caller.settings.concurrency:
            await self._under_way.wait()
        await super()._work(worker)
        self._under_way.set()

    def _answer(self, call: str, answers: dict[int, Answer]) -> None:
        super()._answer(call, answers)
        self._under_way.set()

    async def _ask(self, pack: Sequence[int], *, unreserved: bool) -> None:
        if self._stopped_by and not self._progress.new_answers:
            self._caller.count_calls(0 if unreserved else -1)
            self._give_up(pack)
        elif len(pack) > 1:
            await self._ask_pack(pack, unreserved=unreserved)
        elif _may_be_general(end := await self._ask_alone(pack[0], unreserved=unreserved)):
            await self._anything_works([])
        elif end.failure in OF_THE_SERVER:
            self._lose(end)

    def _how_to_ask_pack(self, pack: Sequence[int]) -> dict[str, Any]:
        wanted = self._return_type
        own = list(map(self._job.wanted, pack)) if wanted and wanted.has_quotes else ()
        return {
            "schema": packing.structured(wanted),
            "lines": packing.reply_lines(len(pack), wanted),
            "read": partial(unpacking.unpack, count=len(pack), return_type=wanted, own=own),
            "records": len(pack),
        }

    async def _ask_pack(self, pack: Sequence[int], *, unreserved: bool) -> None:
        def take(call: str, found: dict[int, Answer]) -> None:
            self._answer(call, {pack[nth]: answer for nth, answer in found.items()})

        messages = [Message("user", self._prompt(pack))]
        result = await self._call(
            pack, messages, take=take, unreserved=unreserved, **self._how_to_ask_pack(pack)
        )
        answered = result.value or ()
        left = [position for nth, position in enumerate(pack) if nth not in answered]
        # A timeout is the pack's fault only if the server is known to be answering.
        hangs = result.end.failure == "timeout" and self._progress.new_answers and not result.failed_alone
        if result.end.failure in _SMALLER_PACKS_CANNOT_HELP or result.overthought or hangs:
            self._fail(left, result.end)
            self._lose(result.end)
        elif _may_be_general(result.end) and not await self._anything_works(left):
            self._give_up(left)
        else:
            size = (len(pack) + 1) // 2
            if left:
                self._splits.append(result.end)
            await background.together(
                self._ask(left[at : at + size], unreserved=True) for at in range(0, len(left), size)
            )

    def _lose(self, end: ev.CallEnded) -> None:
        """Count a call that failed whole. After several, a map that has no answer yet stops."""
        self._lost += 1
        if self._lost >= _PROBES and end.failure != "budget":
            self._stopped_by = end, "none of its first calls got an answer"

    async def _anything_works(self, left: list[int]) -> bool:
        """Until one record is answered, try a few alone, so that a map that cannot succeed does not try them all.

        They are drawn from `left` and from the packs that wait, as the first records may be the only bad ones.
        """
        async with self._probing:
            chance = random.Random(f"{self._progress.attempt} {self._probes}")
            while not self._progress.new_answers and not self._stopped_by and (left or self._waiting):
                nth = chance.randrange(-1 if left else 0, len(self._waiting))
                pack = left if nth < 0 else list(self._waiting[nth])
                position = pack.pop(chance.randrange(len(pack)))
                is_used_up = nth >= 0 and not pack  # Then the call that was reserved for that pack serves.
                if is_used_up:
                    del self._waiting[nth]
                elif nth >= 0:
                    self._waiting[nth] = pack
                end = await self._ask_alone(position, unreserved=not is_used_up)
                self._probes += 1
                if self._probes == _PROBES:
                    self._stopped_by = end, "none of the records that it tried alone got an answer"
        return self._progress.new_answers > 0

    def _give_up(self, pack: Sequence[int]) -> None:
        if pack and self._stopped_by:
            end, why = self._stopped_by
            reason = f"The map stopped, as {why}. {end.error}"
            self._progress.fail(pack, end.failure or "error", reason)


def _may_be_general(end: ev.CallEnded) -> bool:
    """Whether a call failed in a way that every other might."""
    return end.failure not in (None, "overflow", "unreadable", *_SMALLER_PACKS_CANNOT_HELP)
