"""Runs `llm_map`: sends records in packs, and asks again in smaller packs for those that get no result."""

from __future__ import annotations

import asyncio
import random
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..answers.returns import Answer, ReturnType
from ..models.caller import Caller
from ..models.model import FATAL, OF_THE_SERVER, Message
from ..support import background
from ..support.text import head, plural
from ..trace import events as ev
from . import lines, packing, unpacking
from .batch_runner import BatchRunner
from .request import BatchRequest

_SMALLER_PACKS_CANNOT_HELP = (*OF_THE_SERVER, *FATAL, "budget")
_PROBES = 6
_FIRST_PACKS = 4
_MANY_SPLITS = 20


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

    def _plan(self, pieces: Iterable[Sequence[int]], most: int = packing.MOST) -> list[Sequence[int]]:
        own = 1 if self._images else self._route.info.pack_size  # Models mix up the images of a pack.
        return list(packing.plan(self._job, pieces, min(own or most, most)))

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

    def _deliver(self, call: str, answers: dict[int, Answer]) -> None:
        super()._deliver(call, answers)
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
        own = (
            list(map(self._job.wanted, pack))
            if wanted and (wanted.has_quotes or wanted.rows is not None)
            else ()
        )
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
