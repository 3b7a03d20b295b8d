"""Runs a batch of sub-calls, so that every slot ends with an answer or a `Failure`."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile
from typing import Any

from ..answers import schemas
from ..answers.returns import Answer, ReturnType
from ..audit import agreement
from ..errors import BudgetError, ConfigError
from ..inputs.images import marks
from ..models.caller import Caller, CallResult, CallSpec
from ..models.model import FATAL, Message
from ..models.route import Route
from ..support import background
from ..support.masking import mask
from ..support.text import digest
from ..trace import events as ev
from ..trace.spans import Cell, Iteration
from ..trace.trace import copies_of
from . import keys, lines, people
from .chunks import UNSTORED, compact
from .estimate import CostEstimate, estimate, next_call
from .job import Job, Wanted
from .prefixes import Prefixes
from .progress import BatchProgress
from .request import STORED, BatchRequest, Fill
from .stages import Cache, Reused
from .store import Asked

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
        repeat = caller.settings.repeat if request.repeat is None else request.repeat
        afresh = request.afresh or not route.is_cached
        self._job = Job(request, return_type, route.info.stored(), options, max_tokens, repeat, afresh)
        schema = return_type.shown if return_type else None
        # A schema means nothing to a small model, so it is asked for a bare yes or no. Other labels stay in JSON:
        # held to a bare one, it picks the wrong one far more often.
        self._is_yes_or_no = route.info.compact and schema == {"type": "boolean"}
        self._how_to_answer = "" if schema is None else schemas.instruction(schema)
        if self._is_yes_or_no:
            self._how_to_answer = "Answer yes or no."
        self._waiting: deque[Sequence[int]] = deque()
        self._prefixes = Prefixes(route.info.prompt_cache, request.system)
        self._has_begun, self._distinct = False, len(request.items)

    def run(self, parent: str | None, fill: Fill) -> None:
        """Fill every slot.

        All but the calls happens on the caller's thread, where the user can be asked and can interrupt.
        """
        request, tree = self._request, self._caller.tree
        tree.check_caller()
        start = self._start(parent)
        self._cache = self._open_cache(start)
        with (
            BatchProgress(tree, start, request.place, fill, self._job.read) as self._progress,
            ExitStack() as self._until_end,
        ):
            self._has_begun = True
            reused = self._admit(start)
            try:
                if request.images:
                    tree.emit(ev.ImagesAdded(parent=start.id, ids=request.images))
                self._add_records()
                self._fill(reused)
                self._progress.deliver_the_rest()
                tree.check()
                if not self._progress.span.mends and (score := agreement.with_people(self._progress.table)):
                    tree.notify(score)
            finally:
                self._caller.count_calls(-len(self._waiting))
        if tree.store and self._progress.new_answers > 1:
            tree.store.update_index()

    def _admit(self, start: ev.BatchStarted) -> Reused:
        """Find what can be reused, plan the calls for the rest, and take those from the budget."""
        tree, source, progress = self._caller.tree, self._caller.source, self._progress
        self._placed = placed = source.next_batch(start)
        self._wanted, progress.twins = self._want(progress)
        self._known = self._labels()
        reused = Reused(self._job, self._wanted, [partial(source.find, placed), self._cache])
        if self._route.model is None:
            self._leave_out_labelled()
        packs = self._plan(self._wanted.pieces())
        first = self._first_calls(packs)
        # The calls of earlier attempts count, so that a resume meets the limit where its run would have.
        calls = len(first) + reused.calls
        if start.parent:
            # So does a batch that the cache serves whole, or code that loops over one would never end.
            calls = max(calls, min(start.total, 1))
        taken = calls if self._caller.counts_calls else min(calls, 1)
        with tree.admitting:
            if not (source.exact and placed):
                tree.budget.check_calls(taken)
            self._check_cost(packs, reused.records)
            tree.budget.count_calls(taken)
        self._waiting += first
        return reused

    def _open_cache(self, start: ev.BatchStarted) -> Cache:
        return Cache(self._caller.tree, start, self._route.address)

    def _first_calls(self, packs: list[Sequence[int]]) -> list[Sequence[int]]:
        """Those that are taken from the budget before the batch starts."""
        return packs

    def _fill(self, reused: Reused) -> None:
        tree = self._caller.tree

        async def fill() -> None:
            await reused.settle(tree, self._progress, self._prompt)
            await self._carry_out()

        tree.wait(fill())

    def _want(self, progress: BatchProgress | None) -> tuple[Wanted, dict[int, list[int]]]:
        """The positions that need an answer, and with `dedupe`, the others that will share each one's."""
        job, positions = self._job, self._readable()
        if progress and progress.span.mends:
            # A retry may come from a copy of the batch that is behind its trace.
            results = progress.table.results
            positions = [
                at for at in positions if not isinstance(results[progress.slots[at]], ev.RecordsAnswered)
            ]
        if job.request.dedupe:
            groups = keys.twins(partial(job.items.keyed, positions))
            self._distinct = len(job.items) - sum(len(group) - 1 for group in groups)
            wanted = Wanted(job, positions, {})
            wanted.settle([position for _, *others in groups for position in others])
            return wanted, {first: others for first, *others in groups}
        return Wanted(job, positions, self._before(progress)), {}

    def _before(self, progress: BatchProgress | None) -> dict[int, int]:
        """By position, how many identical records the whole batch has before it. For `llm`, the run's calls count."""
        items, place = self._job.items, self._request.place
        if progress and self._request.kind == "llm":
            return {0: progress.span.nth}
        retried = copies_of(place.mends, self._job.task)  # It may lie in the trace of another run.
        if progress and progress.span.mends:
            retried = [progress.span.mends]
        if not (retried and (table := retried[0].table) and (slots := place.slots)):
            return keys.twins_before(partial(items.keyed, range(len(items))))
        known = [at for at, slot in enumerate(slots) if table.records[slot] is not UNSTORED]
        if items.keys(known) != table.records.keys([slots[at] for at in known]):
            raise ConfigError("The request is malformed: it retries other records than its batch has.")
        new = sorted(set(range(len(slots))).difference(known))

        def keyed() -> Iterator[tuple[Sequence[int], list[str]]]:
            yield from table.keyed(as_sent=True)
            yield from (([slots[at] for at in some], found) for some, found in items.keyed(new))

        before = keys.twins_before(keyed)
        return {at: before[slot] for at, slot in enumerate(slots) if slot in before}

    def _labels(self) -> list[ev.Label]:
        """All labels of the batch's question. They are read before any call, so that a damaged file wastes none."""
        batch = self._progress.batch
        if not people.takes_labels(batch):
            return []
        return [*chain(*people.stored(batch), self._caller.source.labels(keys.question(batch.start)))]

    def _leave_out_labelled(self) -> None:
        """With no model at hand, a person's label does for an answer. Format 2 did not ask about such records."""
        labelled = {label["record"] for label in self._known if "judge" not in label and "field" not in label}
        for chunk in self._wanted.chunks() if labelled else ():
            self._wanted.settle([at for key, at in chunk.items() if key.partition(".")[0] in labelled])

    def _add_records(self) -> None:
        """Put the records into the trace with their labels, and settle those that will not be asked for."""
        request, progress, tree = self._request, self._progress, self._caller.tree
        if request.notice and progress.table.records[progress.slots[-1]] is UNSTORED:
            tree.notify(request.notice)
        progress.add(self._job.items, request.layouts)
        if people.takes_labels(progress.batch):
            for event in people.lacking(progress.batch, self._known, late=False):
                tree.emit(event)
            for notice in people.notices(progress.batch, self._known) if not progress.span.mends else ():
                tree.notify(notice)
        start = progress.span.start
        wording, is_new = keys.wording(start), request.kind != "llm" and start.since is None
        tree.note_use(self._cache.jobs, wording if is_new else None)
        if start.name and tree.store and wording not in tree.store.noted_after(keys.tried(start)):
            tree.store.note(tree.job, keys.tried(start) + wording)
        by_reason: dict[str, list[int]] = {}
        for position, reason in request.unreadable:
            by_reason.setdefault(reason, []).append(position)
        for reason, positions in by_reason.items():
            progress.fail(positions, "unreadable", reason)

    async def _carry_out(self) -> None:
        """Make the calls that wait."""
        progress, tree = self._progress, self._caller.tree
        self._route.give_up(None)
        self._prefixes.expect(self._starts(self._waiting))
        workers = min(len(self._waiting), self._caller.settings.concurrency)
        await background.together(map(self._work, range(workers)))
        # Only now, since the calls that were in flight are paid for.
        for kind in sorted(FATAL & progress.causes.keys()):
            tree.cannot_call(kind, progress.causes[kind])

    def estimate(self, cell: str | None) -> CostEstimate:
        """What the request would cost. It sends nothing.

        Code in a `cell` that runs again gets the same figures, or its run would take another course and pay for that.
        """
        job, tree = self._job, self._caller.tree
        key, turn = digest("estimate", job.task, len(job.items)), _turn(tree.trace.spans.get(cell))
        asked = Asked(key, self._route.address)
        where = digest(self._caller.place, turn and turn.key)
        where = keys.numbered(where, tree.trace.samples.take((where, key)))
        figures = self._caller.source.estimate(key)
        if not figures and tree.store and turn and turn.source == "cached":
            figures = next(iter(tree.store.find(asked, [where]).values), None)
        if not figures:
            wanted, twins = self._want(None)
            Reused(job, wanted, [self._open_cache(self._start(None))])
            packs = self._plan(wanted.pieces())
            asking = sum(1 + len(twins.get(at, ())) for pack in packs for at in pack)
            figures = vars(self._estimate(packs, len(self._readable()) - asking))
            if turn:
                tree.keep(asked, [where], [figures])
        tree.emit(ev.CostEstimated(parent=cell, key=key, figures=figures))
        return CostEstimate(**figures)

    def _estimate(self, packs: Sequence[Sequence[int]], reused: int) -> CostEstimate:
        starts = self._starts(packs)
        shared = next(
            (text for text, _ in starts.most_common(1) if self._prefixes.is_kept(text, starts[text])), None
        )
        return estimate(self._job, packs, self._prompt, self._route, reused, shared)

    def _sure_share(self, packs: Sequence[Sequence[int]]) -> float:
        """The share of these packs that is sure to be paid for."""
        return 1

    def _ways_to_spend_less(self, packs: Sequence[Sequence[int]]) -> str:
        return "fewer records or llm_map's sample="

    def _check_cost(self, packs: list[Sequence[int]], reused: int) -> None:
        """Refuse a batch that is estimated not to fit. Consent to its cost raises its `max_cost`."""
        tree, kind = self._caller.tree, self._request.kind
        budget, threshold = tree.budget, tree.settings.confirm_cost
        is_limited = budget.max_tokens is not None or (budget.max_cost is not None and self._route.is_paid)
        if not packs or (threshold is None and (kind == "llm" or not is_limited)):
            return
        found = self._estimate(packs, reused)
        text, cost, sure = f"This {kind} would cost {found}", found.cost or 0, self._sure_share(packs)
        outcome = "it stopped" if self._progress.span.calls else "nothing was sent"
        ways = f"so {outcome}. Ask for less, as with {self._ways_to_spend_less(packs)}, or raise"
        if (tokens := sure * (found.input_tokens + found.output_tokens)) > budget.tokens_left:
            raise BudgetError(
                f"{text}, and max_total_tokens leaves {max(budget.tokens_left, 0):,}, {ways} "
                f"max_total_tokens to {math.ceil(budget.spent.tokens + _MARGIN * tokens):,}."
            )
        allowed = math.ceil(100 * _MARGIN * cost) / 100
        is_over = sure * cost > max(budget.cost_left, 0)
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
        everything, unreadable = range(len(self._job.items)), dict(self._request.unreadable)
        return [at for at in everything if at not in unreadable] if unreadable else everything

    def _start(self, parent: str | None) -> ev.BatchStarted:
        request, job, tree = self._request, self._job, self._caller.tree
        start = ev.BatchStarted(
            parent=parent,
            id=tree.new_id(),
            total=len(job.items),
            key=keys.batch_key(job.task, request.kind, len(job.items), job.items[:20]),
            task=job.task,
            model=job.model,
            options=job.options,
            schema=self._return_type.marked if self._return_type else None,
            repeat=job.repeat,
            **{name: getattr(request, name) for name in STORED},
        )
        if tree.store and request.kind != "llm":
            wording = keys.wording(start)
            others = tree.store.noted_after(keys.tried(start)) - {wording} if start.name else ()
            return replace(start, since=tree.store.first_noted(wording), wordings=len(others) + 1)
        return start

    def _plan(self, pieces: Iterable[Sequence[int]]) -> list[Sequence[int]]:
        """The positions of the items in each call."""
        return [[position] for piece in pieces for position in piece]

    def _starts(self, packs: Collection[Sequence[int]]) -> Counter[str]:
        """How the prompts of these calls start alike, with how many calls have each start."""
        if not (self._route.info.prompt_cache and packs):
            return Counter()
        common = ""
        if len(packs) > 1:  # What the first and the last in sorted order share, all do.
            first, last = (
                each(self._text(pack[0]) for pack in packs).splitlines(True) for each in (min, max)
            )
            common = "".join(
                line for line, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
            )
        return Counter({common: len(packs)})

    def _text(self, position: int) -> str:
        return str(self._job.items[position])

    def _prompt(self, pack: Sequence[int]) -> str:
        text, gap = self._text(pack[0]), " " if self._is_yes_or_no else "\n\n"
        return f"{text}{gap}{self._how_to_answer}" if self._how_to_answer else text

    async def _work(self, worker: int) -> None:
        while self._waiting:
            pack = self._waiting.popleft()
            if fault := self._route.given_up:
                self._caller.count_calls(-1)
                self._progress.fail(pack, fault.kind, mask(fault.message))
            else:
                await self._ask(pack, unreserved=False)

    async def _ask(self, pack: Sequence[int], *, unreserved: bool) -> None:
        await self._ask_alone(pack[0], unreserved=unreserved)

    def _how_to_ask(self, position: int) -> dict[str, Any]:
        """The fields of a `CallSpec` for one item."""
        wanted = self._job.wanted(position)
        return {
            "index": self._progress.slots[position],
            "schema": schemas.structured(wanted.shown or {}) if wanted else None,
            "choices": ("Yes", "No") if self._is_yes_or_no else (),
            "is_free_text": wanted is None,
            "read": wanted.read if wanted else lambda text, _: Answer(text, text),
        }

    async def _ask_alone(self, position: int, *, unreserved: bool) -> ev.CallEnded:
        """Fill one slot. A reply that does not fit the type is asked for once more, with the reason."""
        wanted, messages = self._job.wanted(position), [Message("user", self._prompt([position]))]
        details = self._how_to_ask(position) | {
            "take": lambda call, answer: self._answer(call, {position: answer})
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

    async def _call(self, pack: Sequence[int], messages: list[Message], **details: Any) -> CallResult:
        system = [Message("system", self._request.system)] if self._request.system else []
        may_think = self._request.max_tokens is None  # A limit that the call itself gave is kept to.
        stored = lines.left_out(messages[-1].content, self._job.items.at(pack), self._progress.slots_at(pack))
        details |= {"images": self._images, "options": self._job.options, "stored": stored}
        if self._request.kind != "llm":
            prompt, earlier = "\n".join(each.content for each in messages), self._progress.span.calls
            details["expected"] = partial(next_call, self._job, pack, prompt, self._route, earlier)
        spec = CallSpec(self._route, system + messages, self._job.max_tokens, may_think=may_think, **details)
        async with self._prefixes.turn(messages[0].content) as spec.shared:
            return await self._caller.call(self._progress.id, spec)

    def _answer(self, call: str, answers: dict[int, Answer]) -> None:
        self._keep(answers)
        self._deliver(call, answers)

    def _keep(self, answers: dict[int, Answer]) -> None:
        # An answer about a mark that was only text must never be reused for its image.
        if self._images.issuperset(marks.ids(repr(self._job.items.at(positions := compact(list(answers)))))):
            self._cache.add(self._job, self._wanted, positions, [each.data for each in answers.values()])

    def _deliver(self, call: str, answers: dict[int, Answer]) -> None:
        data, values = [each.data for each in answers.values()], [each.value for each in answers.values()]
        self._progress.answer(compact(list(answers)), data, values, call)

    def _fail(self, positions: Sequence[int], end: ev.CallEnded) -> None:
        self._progress.fail(positions, end.failure or "error", end.error or "", end.parent)


def _turn(cell: Cell | None) -> ev.CallStarted | None:
    """The call whose reply had this cell."""
    iteration = cell.enclosing if cell else None
    return iteration.call.start if isinstance(iteration, Iteration) and iteration.call else None
