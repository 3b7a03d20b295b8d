"""Runs a batch of sub-calls, so that every slot ends with an answer or a `Failure`."""

from __future__ import annotations

import json
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from ..answers import schemas
from ..answers.returns import Answer, ReturnType
from ..errors import BudgetError, ConfigError
from ..inputs.images import marks
from ..models.caller import Caller, CallResult, CallSpec
from ..models.model import FATAL, Message
from ..models.route import Route
from ..support import background
from ..support.masking import mask
from ..support.text import digest
from ..trace import events as ev
from .estimate import CostEstimate, estimate, next_call
from .progress import BatchProgress
from .recall import Job, Lookup, Recalled, batch_key
from .request import STORED, BatchRequest, Fill
from .reuse import Reuse, share
from .table import UNSTORED

_MARGIN = 1.25  # A batch may cost this much more than its estimate.


class BatchRunner:
    """Carries out one request, with a call for each item. `llm_map` has a subclass that packs them."""

    def __init__(
        self,
        caller: Caller,
        request: BatchRequest,
        return_type: ReturnType | None,
        route: Route | None = None,
    ) -> None:
        self._caller, self._request, self._return_type = caller, request, return_type
        self._route = route = route or caller.tree.choose(request.model, caller.tree.sub_route)
        max_tokens = request.max_tokens or caller.settings.sub_max_tokens
        if request.images and route.info.takes_images is False:
            raise ConfigError(
                f"{route.info.name} takes no images, so nothing was sent. Set a sub_model that does, or pass text."
            )
        self._images, options = frozenset(request.images), route.options_key
        if self._images and caller.settings.sandbox:  # Its word for an image's id must not serve other runs.
            options = digest(options, "sandbox")
        self._job = Job(request, return_type, route.info.stored(), options, max_tokens)
        schema = return_type.shown if return_type else None
        # A schema means nothing to a small model, so it is asked for a bare yes or no. Other labels stay in JSON:
        # held to a bare one, it picks the wrong one far more often.
        self._is_yes_or_no = route.info.compact and schema == {"type": "boolean"}
        self._how_to_answer = "" if schema is None else schemas.instruction(schema)
        if self._is_yes_or_no:
            self._how_to_answer = "Answer yes or no."
        self._twins: dict[int, list[int]] = {}  # With `dedupe`, the positions that share the answer of each.
        self._waiting: deque[list[int]] = deque()

    def run(self, parent: str | None, fill: Fill) -> None:
        """Fill every slot.

        All but the calls happens on the caller's thread, where the user can be asked and can interrupt.
        """
        request, tree = self._request, self._caller.tree
        tree.check_caller()
        start = self._start(parent)
        with (
            BatchProgress(tree, start, request.place, fill) as self._progress,
            ExitStack() as self._until_end,
        ):
            reuse = Reuse(self._caller, self._job, self._progress, self._prompt, self._reply)
            spare = self._admit(start, reuse)
            try:
                if request.images:
                    tree.emit(ev.ImagesAdded(parent=start.id, ids=request.images))
                tree.wait(self._carry_out(reuse, spare))
                tree.check()
            finally:
                self._caller.count_calls(-len(self._waiting))

    def _admit(self, start: ev.BatchStarted, reuse: Reuse) -> int:
        """Plan the calls and take them from the budget. Gives how many fewer they are thanks to `reuse`."""
        tree, wanted = self._caller.tree, self._unanswered()
        # The limit is held against the whole batch, so that code does the same whatever can be reused.
        packs = self._plan(self._distinct(wanted))
        calls = len(packs) if self._caller.counts_calls else min(len(packs), 1)
        with tree.admitting:
            self._caller.source.admit(tree, start, calls)
            tree.budget.count_calls(calls)
            try:
                left = reuse.find(wanted, self._twins.values())
                needed = packs if len(left) == len(wanted) else self._plan(self._distinct(left))
                self._check_cost(needed, len(wanted) - len(left))
                self._waiting += needed
            except BudgetError:
                reuse.recalled.undo()
                raise
            finally:
                self._caller.count_calls(len(self._waiting) - len(packs))
        return max(len(packs) - len(self._waiting), 0)

    async def _carry_out(self, reuse: Reuse, spare: int) -> None:
        request, progress, tree = self._request, self._progress, self._caller.tree
        if request.notice and progress.table.records[progress.slots[-1]] is UNSTORED:
            tree.notify(request.notice)
        progress.add(request.items, request.layouts)
        await reuse.settle()
        self._caller.count_calls(min(reuse.calls, spare))
        self._route.give_up(None)
        workers = min(len(self._waiting), self._caller.settings.concurrency)
        await background.together(map(self._work, range(workers)))
        # Only now, since the calls that were in flight are paid for.
        for kind in sorted(FATAL & progress.causes.keys()):
            tree.cannot_call(kind, progress.causes[kind])

    def estimate(self, cell: str | None) -> CostEstimate:
        """What the request would cost. It sends nothing, and uses up nothing of the cache.

        Code in a `cell` that runs again gets the same figures.
        """
        job, tree, recalled = self._job, self._caller.tree, Recalled()
        key = digest("estimate", job.task, len(job.request.items))
        if figures := self._caller.source.estimate(key):
            found = CostEstimate(**figures)
        else:
            wanted = self._readable()
            self._distinct(wanted)
            if tree.cache:
                with tree.admitting:
                    tree.cache.recall(Lookup(job, range(len(job.request.items))), recalled)
                    recalled.undo()
                share(recalled, self._twins.values())
            left = [at for at in wanted if at not in recalled.answers and at not in recalled.corrections]
            found = estimate(
                job, self._plan(self._distinct(left)), self._prompt, self._route, len(wanted) - len(left)
            )
        tree.emit(ev.CostEstimated(parent=cell, key=key, figures=vars(found)))
        return found

    def _check_cost(self, packs: list[list[int]], reused: int) -> None:
        """Refuse a batch that is estimated not to fit. Consent to its cost raises its `max_cost`."""
        tree, kind = self._caller.tree, self._request.kind
        budget, threshold = tree.budget, tree.settings.confirm_cost
        is_limited = budget.max_tokens is not None or (budget.max_cost is not None and self._route.is_paid)
        if not packs or (threshold is None and (kind == "llm" or not is_limited)):
            return
        found = estimate(self._job, packs, self._prompt, self._route, reused)
        text, cost = f"This {kind} would cost {found}", found.cost or 0
        ways = "so nothing was sent. Ask for less, as with sample=, or raise"
        if (tokens := found.input_tokens + found.output_tokens) > budget.tokens_left:
            raise BudgetError(
                f"{text}, and max_total_tokens leaves {max(budget.tokens_left, 0):,}, {ways} "
                f"max_total_tokens to {math.ceil(budget.spent.tokens + _MARGIN * tokens):,}."
            )
        allowed = math.ceil(100 * _MARGIN * cost) / 100
        is_over = cost > max(budget.cost_left, 0)
        if is_over:
            digits = 2 if cost >= 0.1 else 4
            text += f", and max_cost leaves ${max(budget.cost_left, 0):.{digits}f}"
        if threshold is None or (found.cost is not None and cost <= threshold):
            if is_over:
                raise BudgetError(f"{text}, {ways} max_cost to {budget.spent.cost + allowed:.2f}.")
            return
        text += f", and confirm_cost is {threshold:g}."
        offer = f" If you go on, it may spend up to ${allowed:.2f}." if is_over else ""
        agreed = tree.steering.confirm(self._progress.id, text + offer)
        if not agreed:
            why = "Nobody can be asked here" if agreed is None else "The user declined"
            raise BudgetError(f"{text} {why}, {ways} confirm_cost{' and max_cost' if is_over else ''}.")
        if is_over:
            self._until_end.enter_context(budget.raised_for(allowed))

    def _readable(self) -> Sequence[int]:
        everything, unreadable = range(len(self._request.items)), dict(self._request.unreadable)
        return [at for at in everything if at not in unreadable] if unreadable else everything

    def _start(self, parent: str | None) -> ev.BatchStarted:
        request, job = self._request, self._job
        return ev.BatchStarted(
            parent=parent,
            id=self._caller.tree.new_id(),
            total=len(request.items),
            key=batch_key(job.task, request.kind, request.items),
            task=job.task,
            model=job.model,
            options=job.options,
            schema=self._return_type.marked if self._return_type else None,
            **{name: getattr(request, name) for name in STORED},
        )

    def _unanswered(self) -> Sequence[int]:
        """The positions to ask for. A retry may come from a copy of the batch that is behind its trace."""
        progress, items = self._progress, self._request.items
        if not progress.span.mends:
            return self._readable()
        for position, slot in enumerate(progress.slots):
            if (record := progress.table.records[slot]) is not UNSTORED:
                items[position] = record  # Another kernel could pass off one record's answer as another's.
        unanswered = ("failed", "waiting", "not_sampled")
        return [at for at in self._readable() if progress.table.status(progress.slots[at]) in unanswered]

    def _distinct(self, positions: Sequence[int]) -> Sequence[int]:
        """With `dedupe`, the first position of each group of identical records. The groups are kept."""
        if not self._request.dedupe:
            return positions
        same = defaultdict(list)
        for position in positions:
            same[self._job.keys[position]].append(position)
        self._twins = {twins[0]: twins for twins in same.values()}
        return list(self._twins)

    def _with_twins(self, positions: Iterable[int]) -> list[int]:
        return [twin for position in positions for twin in self._twins.get(position, (position,))]

    def _plan(self, positions: Sequence[int]) -> list[list[int]]:
        """The positions of the items in each call."""
        return [[position] for position in positions]

    def _text(self, position: int) -> str:
        return str(self._request.items[position])

    def _prompt(self, pack: Sequence[int]) -> str:
        text, gap = self._text(pack[0]), " " if self._is_yes_or_no else "\n\n"
        return f"{text}{gap}{self._how_to_answer}" if self._how_to_answer else text

    def _reply(self, answers: Sequence[Any]) -> str:
        """A reply that would give these answers."""
        return answers[0] if isinstance(answers[0], str) else json.dumps(answers[0], ensure_ascii=False)

    async def _work(self, worker: int) -> None:
        while self._waiting:
            pack = self._waiting.popleft()
            if fault := self._route.given_up:
                self._caller.count_calls(-1)
                self._progress.fail(self._with_twins(pack), fault.kind, mask(fault.message))
            else:
                await self._ask(pack, unreserved=False)

    async def _ask(self, pack: list[int], *, unreserved: bool) -> None:
        await self._ask_alone(pack[0], unreserved=unreserved)

    async def _ask_alone(self, position: int, *, unreserved: bool) -> ev.CallEnded:
        """Fill one slot. A reply that does not fit the type is asked for once more, with the reason."""
        wanted, messages = self._job.wanted(position), [Message("user", self._prompt([position]))]
        details: dict[str, Any] = {
            "index": self._progress.slots[position],
            "schema": schemas.structured(wanted.shown or {}) if wanted else None,
            "choices": ("Yes", "No") if self._is_yes_or_no else (),
            "is_free_text": wanted is None,
            "read": wanted.read if wanted else lambda text, _: Answer(text, text),
            "take": lambda call, answer: self._answer(call, {position: answer}),
        }
        end = (await self._call([position], messages, unreserved=unreserved, **details)).end
        if wanted and end.failure == "invalid" and self._caller.settings.retries:
            correction = f"{end.error} {self._how_to_answer}"
            messages += [Message("assistant", end.reply or ""), Message("user", correction)]
            again = (await self._call([position], messages, **details)).end
            end = end if again.failure == "budget" else again
        if end.failure:
            self._fail([position], end)
        return end

    async def _call(self, pack: list[int], messages: list[Message], **details: Any) -> CallResult:
        system = [Message("system", self._request.system)] if self._request.system else []
        may_think = self._request.max_tokens is None  # A limit that the call itself gave is kept to.
        # An answer about a mark that was only text must never be reused for its image.
        is_whole = self._images.issuperset(marks.ids(messages[0].content))
        details |= {"images": self._images, "options": self._job.options if is_whole else digest("marks")}
        if self._request.kind != "llm":
            prompt, earlier = "\n".join(each.content for each in messages), self._progress.span.calls
            details["expected"] = partial(next_call, self._job, pack, prompt, self._route, earlier)
        spec = CallSpec(self._route, system + messages, self._job.max_tokens, may_think=may_think, **details)
        return await self._caller.call(self._progress.id, spec)

    def _answer(self, call: str, answers: dict[int, Answer]) -> None:
        if self._twins:
            for first in list(answers):
                # Each gets a value of its own, which may be a list that code goes on to change.
                for twin in self._twins[first][1:]:
                    answers[twin] = self._job.read(twin, answers[first].data)
        self._progress.answer(answers, call)

    def _fail(self, positions: Sequence[int], end: ev.CallEnded) -> None:
        self._progress.fail(self._with_twins(positions), end.failure or "error", end.error or "", end.parent)
