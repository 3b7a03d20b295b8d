"""Passes a job's records through the stages that need no call, and puts what they find into the trace.

chunks of records → keys → replay → cache → model → store → people's labels on top → Batch
"""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import Any

from ..answers.returns import read_all
from ..errors import ReturnTypeError, SetupError
from ..models.model import FATAL
from ..run.tree import Tree
from ..trace import events as ev
from . import keys, lines
from .chunks import compact
from .job import Found, Job, Stage, Wanted
from .progress import BatchProgress
from .store import Asked

_data, _value = attrgetter("data"), attrgetter("value")


class Cache:
    """The stage that serves answers from the store, and that stores those of the model."""

    def __init__(self, tree: Tree, start: ev.BatchStarted, server: str, pack_size: int | None = None) -> None:
        assert start.model
        self._tree, self.jobs = tree, set[str]()
        wording = (
            keys.wording(start) if pack_size is None else f"{keys.wording(start)} in packs of {pack_size}"
        )
        self._asked = Asked.of(wording, start.model["name"], start.options, start.repeat, server)

    def __call__(self, job: Job, wanted: Wanted) -> Iterator[Found]:
        if (store := self._tree.store) is None or job.afresh:
            return
        for chunk in wanted.chunks():
            hits = store.find(self._asked, list(chunk))
            self.jobs |= hits.jobs
            if hits.keys:
                found = dict(zip(map(chunk.__getitem__, hits.keys), hits.values, strict=True))
                yield Found("cached", list(found), list(found.values()))

    def add(self, job: Job, wanted: Wanted, positions: Sequence[int], data: list[Any]) -> None:
        self._tree.keep(self._asked, wanted.numbered(job.items.keys(positions), positions), data)


class Reused:
    """What the `stages` have for a job. It is held back until `settle`, as the job may yet be refused.

    Stored data that a validator refuses today is left out, and so is asked for anew.
    """

    def __init__(self, job: Job, wanted: Wanted, stages: Iterable[Stage]) -> None:
        self._job = job
        self._found: list[tuple[Found, Sequence[Any]]] = []  # Each with the values that code gets.
        for stage in stages:
            for found in stage(job, wanted):
                values: Sequence[Any] = ()
                if found.values:
                    found, values = self._read(found)
                wanted.settle(found.positions)
                if found.positions or found.call:
                    self._found.append((found, values))

    def _read(self, found: Found) -> tuple[Found, Sequence[Any]]:
        job, found = self._job, found._replace(positions=compact(found.positions))
        if job.return_type is None:
            return found, found.values
        if not job.return_type.has_quotes:
            with suppress(ReturnTypeError):
                answers = read_all(job.return_type.answer, found.values)
                return found._replace(values=list(map(_data, answers))), list(map(_value, answers))
        fitting = {}
        for position, data in zip(found.positions, found.values, strict=True):
            with suppress(ReturnTypeError):
                fitting[position] = job.read(position, data)
        answers = list(fitting.values())
        return found._replace(positions=list(fitting), values=list(map(_data, answers))), list(
            map(_value, answers)
        )

    @property
    def records(self) -> int:
        return sum(len(found.positions) for found, _ in self._found)

    @property
    def calls(self) -> int:
        """How many calls the earlier attempts at this run had made for them."""
        return len({found.call[0].id for found, _ in self._found if found.call and found.source != "cached"})

    async def settle(
        self, tree: Tree, progress: BatchProgress, prompt: Callable[[Sequence[int]], str]
    ) -> None:
        """Put it all into the trace and the batch. `prompt` words the call for one record."""
        shown: dict[str, str] = {}  # The new id of each recorded call.
        for found, values in self._found:
            for part, its_values in self._by_call(found, values):
                await asyncio.sleep(0)  # Lets an interrupt into a long stretch of reused calls.
                await tree.steering.unpaused()
                start, end = part.call or self._stand_in(part, prompt)
                if not (part.call and start.id in shown):
                    shown[start.id] = _show(tree, progress, replace(start, source=part.source), end)
                if part.failure:
                    progress.fail(part.positions, part.failure.kind, part.failure.message, shown[start.id])
                elif part.positions:
                    progress.answer(part.positions, part.values, its_values, shown[start.id], reused=True)
        for found, _ in self._found:
            if found.failure and found.failure.kind in FATAL:
                raise SetupError(found.failure.message, found.failure.kind)

    def _by_call(self, found: Found, values: Sequence[Any]) -> Iterator[tuple[Found, Sequence[Any]]]:
        """Prompts read best as a call each. A map's records share one."""
        if found.call or self._job.request.kind == "llm_map":
            yield found, values
            return
        for nth in range(len(found.positions)):
            one = slice(nth, nth + 1)
            yield found._replace(positions=found.positions[one], values=found.values[one]), values[one]

    def _stand_in(
        self, found: Found, prompt: Callable[[Sequence[int]], str]
    ) -> tuple[ev.CallStarted, ev.CallEnded]:
        """A call to show for answers whose own calls are not kept. That of one record has a prompt and a reply."""
        job, count = self._job, len(found.positions)
        start = ev.CallStarted(
            parent=None, id="", model=job.model["name"], key="", options=job.options, records=count
        )
        end = ev.CallEnded(parent=None, reply="")
        if found.failure:
            end = ev.CallEnded(parent=None, failure=found.failure.kind, error=found.failure.message)
        elif count == 1:
            data = found.values[0]
            end = replace(end, reply=data if isinstance(data, str) else json.dumps(data, ensure_ascii=False))
        if count == 1:
            stored = lines.left_out(prompt(found.positions), job.items.at(found.positions), found.positions)
            start = replace(start, index=found.positions[0], **stored)
        return start, end


def _show(tree: Tree, progress: BatchProgress, start: ev.CallStarted, end: ev.CallEnded) -> str:
    """Put a call that costs nothing into the trace, and give its new id."""
    slots = start.slots and progress.slots_at(start.slots)
    index = None if start.index is None else progress.slots[start.index]
    start = replace(start, parent=progress.id, id=tree.new_id(), slots=slots, index=index, time=time.time())
    tree.emit(start)
    tree.emit(ev.repeated(end, start.id))
    return start.id
