"""Decides how a map is put to the model: in packs of which size, and with `distill`, for which of its records."""

from __future__ import annotations

import random
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from .. import values
from ..answers import schemas
from ..answers.returns import Answer, ReturnType
from ..distill import stage as distilling
from ..distill.sizes import least_paid
from ..errors import BudgetError, CallError, SetupError
from ..models.caller import Caller
from ..models.model import FATAL, OF_THE_SERVER, Message
from ..models.scripted import Scripted
from ..support import background
from ..support.text import plural
from ..trace import events as ev
from . import keys, pack_check, packing
from .batch_runner import BatchRunner
from .estimate import CostEstimate, estimate
from .mapping import MapRunner
from .request import BatchRequest
from .stages import Cache, Reused
from .store import Asked

Packs = Sequence[Sequence[int]]


def runner(caller: Caller, request: BatchRequest, return_type: ReturnType | None) -> BatchRunner:
    """What carries out a request of any kind."""
    if request.kind != "llm_map":
        return BatchRunner(caller, request, return_type)
    gives_labels = return_type and return_type.shown and schemas.labels(return_type.shown)
    if request.distill:
        distilling.check(request, return_type)
    return (LabelRunner if gives_labels else MapRunner)(caller, request, return_type)


class LabelRunner(MapRunner):
    """A map whose answers are labels, and so can be compared and learned."""

    def __init__(self, caller: Caller, request: BatchRequest, return_type: ReturnType | None) -> None:
        super().__init__(caller, request, return_type)
        question, route = keys.question_of(request.name, request.system, request.instruction), self._route
        # Kept by the question, to outlive a rewording, and by the wording, whose answers any name may reuse.
        self._about_packs = [
            Asked.of(f"packs {each}", route.info.name, self._job.options, 1, route.address)
            for each in (question, self._job.task)
        ]
        # What a check found: the most records for a pack, and on how many records alone that rests.
        self._size, self._tried = packing.MOST, 0
        if not request.per_call and (store := caller.tree.store):
            found = (each for asked in self._about_packs for each in store.find(asked, ["size"]).values)
            self._size, self._tried = next(found, (packing.MOST, 0))
        self._distills = bool(request.distill)
        self._planned: list[Sequence[int]] = []  # For all that is not reused, whether or not it is sent.

    @property
    def _needs_small_packs(self) -> bool:
        return self._size < packing.MOST

    def _open_cache(self, start: ev.BatchStarted) -> Cache:
        """Once large packs are known to do harm, no answer from before that is served."""
        return Cache(
            self._caller.tree, start, self._route.address, self._size if self._needs_small_packs else None
        )

    def _plan(self, pieces: Iterable[Sequence[int]], most: int = packing.MOST) -> list[Sequence[int]]:
        return super()._plan(pieces, min(self._size, most))

    def _first_calls(self, packs: list[Sequence[int]]) -> list[Sequence[int]]:
        # A retry leaves a finished classifier's rows alone, and asks the model for the rest.
        self._distills &= bool(packs) and not self._progress.table.tested
        self._planned = packs
        return [] if self._distills else packs

    def _sure_share(self, packs: Packs) -> float:
        if not (self._distills and self._request.distill):
            return 1
        wanted = sum(map(len, packs))
        answered = self._distinct - wanted + (self._progress.table.answered if self._has_begun else 0)
        return min(max(least_paid(self._request.distill) - answered, 0) / max(wanted, 1), 1)

    def _ways_to_spend_less(self, packs: Packs) -> str:
        could_distill = not (
            self._distills or self._images or (self._return_type and self._return_type.rows)
        ) and sum(map(len, packs)) > 3 * least_paid(0.95)
        ways = super()._ways_to_spend_less(packs)
        return f"{ways}, label every row for less with distill=0.95" if could_distill else ways

    def _estimate(self, packs: Packs, reused: int) -> CostEstimate:
        found = super()._estimate(packs, reused)
        if self._distills and found.cost is not None:
            found = replace(found, least_cost=found.cost * self._sure_share(packs))
        if not (calls := self._calls_to_check(packs)):
            return found
        more = super()._estimate([[packs[0][0]]] * round(calls * pack_check.FIRST_SHARE), 0)
        return replace(
            found,
            calls=found.calls + more.calls,
            input_tokens=found.input_tokens + more.input_tokens,
            output_tokens=found.output_tokens + more.output_tokens,
            cost=found.cost and found.cost + (more.cost or 0),
        )

    def _fill(self, reused: Reused) -> None:
        """Once it has spent, a map that meets a limit leaves failures, which a replay repeats and a retry mends."""
        tree, progress, packs = self._caller.tree, self._progress, self._planned
        if packs and self._needs_small_packs:
            self._tell_of_small_packs("Large packs have changed its answers before.")
        calls = self._calls_to_check(packs)
        if calls and self._caller.counts_calls and tree.budget.max_calls is not None:
            calls = min(calls, tree.budget.max_calls - tree.budget.spent.calls)
            if calls < pack_check.FEWEST_CALLS:
                tree.notify(
                    "max_calls leaves no room to check that packing changes no answers, so that is not checked."
                )
                calls = 0
        if calls and self._packs_do_harm(packs, calls):
            self._caller.count_calls(-len(self._waiting))
            self._waiting.clear()
            self._cache, (self._wanted, _) = self._open_cache(progress.span.start), self._want(progress)
            reused = Reused(self._job, self._wanted, [self._cache])
        super()._fill(reused)
        try:
            if self._distills:
                # Another model or another target needs another classifier.
                earlier = self._placed if self._caller.source.exact else []
                distilling.Distiller(self._job, self._wanted, progress, self._ask_for).run(earlier)
            if calls and self._needs_small_packs and not self._distills:
                self._check_cost(self._plan(self._wanted.pieces()), 0)
            if self._distills or (calls and self._needs_small_packs):
                self._ask_for(list(chain(*self._wanted.pieces())))
        except SetupError:
            raise
        except (BudgetError, CallError) as error:
            tree.notify(str(error))
            progress.fail(list(chain(*self._wanted.pieces())), getattr(error, "kind", "budget"), str(error))

    def _ask_for(self, positions: list[int]) -> None:
        """Have the model answer these positions now. With none, it only lets a stop take effect."""
        packs, caller = self._plan([positions]), self._caller
        try:
            caller.tree.budget.take_calls(len(packs) if caller.counts_calls else 0)
        except BudgetError:
            raise BudgetError(
                f"The map stopped, as max_calls does not leave its next {plural(len(packs), 'call')}."
            ) from None
        self._wanted.settle(positions)
        self._waiting += packs
        caller.tree.wait(self._carry_out())

    def _calls_to_check(self, packs: Packs) -> int:
        """How many calls of one record the check of these packs may make. 0 if they are not to be checked."""
        model, records = self._route.model, self._distinct
        if (
            self._request.per_call
            or model is None
            or isinstance(model, Scripted)
            or self._caller.source.exact
        ):
            return 0
        if self._needs_small_packs or self._tried >= pack_check.ENOUGH_RECORDS:
            return 0
        if records < pack_check.LEAST_RECORDS or len(packs) < 2 or len(packs[0]) < 2:
            return 0
        some = [[pack[0]] for pack in values.evenly_spaced(packs, 10)]
        whole, alone = super()._estimate(packs, 0), estimate(self._job, some, self._prompt, self._route, 0)
        ratio = (whole.input_tokens + whole.output_tokens) / (alone.input_tokens + alone.output_tokens)
        ratio = whole.cost / alone.cost if whole.cost and alone.cost else ratio
        paid_for = min(least_paid(self._request.distill), records) if self._request.distill else records
        calls = int(pack_check.SHARE * ratio * len(some) * paid_for / sum(map(len, packs)))
        fewest = max(pack_check.FEWEST_CALLS, 3 * self._tried)  # A weak check is not just repeated.
        return min(calls, pack_check.MOST_CALLS) if calls >= fewest else 0

    def _packs_do_harm(self, packs: list[Sequence[int]], calls: int) -> bool:
        """Try a few of the packs, and some of their records alone. Only answers that pass reach the batch."""
        tree, size = self._caller.tree, max(map(len, packs))
        count = min(-(-calls // size), len(packs))
        tried = [packs[len(packs) * at // count] for at in range(count)]
        self._prefixes.expect(self._starts(packs) + self._starts([[0]] * calls))
        held: dict[str, dict[int, Answer]] = {}

        async def try_first(pack: Sequence[int]) -> None:
            if not self._distills:
                self._waiting.remove(pack)
            end, answers = await self._try(pack, unreserved=self._distills)
            if answers and end.parent:
                self._keep(held.setdefault(end.parent, answers))
            if end.failure in (*OF_THE_SERVER, *FATAL):
                self._wanted.settle(pack)
                self._fail(pack, end)
            elif not self._distills and (left := [at for at in pack if at not in answers]):
                self._caller.count_calls(1)
                self._waiting.append(left)

        async def ask(pack: Sequence[int]) -> dict[int, object]:
            return {at: answer.data for at, answer in (await self._try(pack, unreserved=True))[1].items()}

        began = time.monotonic()
        tree.wait(background.together(map(try_first, tried)))
        patience = 3 + 3 * (time.monotonic() - began)
        packed = [(at, answer.data) for answers in held.values() for at, answer in answers.items()]
        random.Random(0).shuffle(packed := sorted(packed))
        found = tree.wait(pack_check.check(dict(packed), size, calls, ask, patience))
        self._size, self._tried = found.size if found.harm else packing.MOST, found.tried
        for asked in self._about_packs:
            tree.keep(asked, ["size"], [[self._size, self._tried]])
        if found.harm:
            stay = (
                " Run the map again to replace those that it had before."
                if self._progress.table.answered
                else ""
            )
            self._tell_of_small_packs(f"Packs of {size} changed about {found.harm:.0%} of its answers.{stay}")
            return True
        for call, answers in held.items():
            self._wanted.settle(list(answers))
            self._deliver(call, answers)
        return False

    async def _try(self, pack: Sequence[int], *, unreserved: bool) -> tuple[ev.CallEnded, dict[int, Answer]]:
        """Make one call, and leave the slots of its records as they are."""
        how = self._how_to_ask(pack[0]) if len(pack) == 1 else self._how_to_ask_pack(pack)
        result = await self._call(pack, [Message("user", self._prompt(pack))], unreserved=unreserved, **how)
        found = {0: result.value} if isinstance(result.value, Answer) else result.value or {}
        return result.end, {pack[nth]: answer for nth, answer in found.items()}

    def _tell_of_small_packs(self, why: str) -> None:
        self._caller.tree.notify(
            f"For this question {self._route.info.name} gets {plural(self._size, 'record')} a call, which costs "
            f"more, and no answer from a larger pack is reused. {why} per_call overrules this."
        )
