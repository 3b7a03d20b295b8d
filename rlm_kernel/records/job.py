"""A request as its stages see it: what is asked of which model, and which of its records still want an answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

from ..answers.returns import Answer, ReturnType
from ..trace import events as ev
from ..trace import upgrade
from . import keys
from .chunks import Chunked, assign, compact, pieces
from .request import BatchRequest


@dataclass(frozen=True)
class Job:
    """A request, with the model that is to answer it. `max_tokens` and `repeat` are those in force.

    If it is `afresh`, it wants answers that no other batch has had.
    """

    request: BatchRequest
    return_type: ReturnType | None
    model: ev.StoredModel
    options: str
    max_tokens: int
    repeat: int
    afresh: bool

    @cached_property
    def items(self) -> Chunked:
        return Chunked.of(self.request.items)

    @cached_property
    def task(self) -> str:
        shown = self.return_type.shown if self.return_type else None
        return keys.task_key(self.request.system, self.request.instruction, shown, self.repeat)

    def wanted(self, position: int) -> ReturnType | None:
        """The type that this item's answer must have."""
        return self.request.wanted(self.return_type, position) if self.return_type else None

    def read(self, position: int, data: Any) -> Answer:
        """Stored data as the value that was asked for. Raises `ReturnTypeError`."""
        wanted = self.wanted(position)
        return wanted.answer(data) if wanted else Answer(data, data)

    def is_answered_by(self, model: str, options: str) -> bool:
        return (model, options) == (self.model["name"], self.options)


class Wanted:
    """The positions in a job that no stage has settled yet.

    Identical records each have an answer of their own, so `before` says how many of its kind came before one.
    """

    def __init__(self, job: Job, positions: Sequence[int], before: dict[int, int]) -> None:
        self._job, self._before = job, before
        self._is_open = bytearray(len(job.items))
        assign(self._is_open, positions, b"\1" * len(positions))

    def __contains__(self, position: int) -> bool:
        return bool(self._is_open[position])

    def settle(self, positions: Sequence[int]) -> None:
        assign(self._is_open, positions, bytes(len(positions)))

    def pieces(self) -> Iterator[Sequence[int]]:
        for piece in pieces(range(len(self._is_open))):
            flags = self._is_open[piece[0] : piece[-1] + 1]
            if 1 in flags:
                yield compact(list(compress(piece, flags))) if 0 in flags else piece

    def chunks(self) -> Iterator[dict[str, int]]:
        """The positions by the key of their answer, a chunk at a time."""
        items, index = self._job.items, self._job.request.place.index
        for positions in self.pieces():
            chunk: dict[str, int] = {}
            for found in (*upgrade.former_keys(index, items, positions), items.keys(positions)):
                chunk.update(zip(self.numbered(found, positions), positions, strict=True))
            yield chunk

    def numbered(self, found: list[str], positions: Sequence[int]) -> list[str]:
        """The keys of the answers at these positions, from those of their records."""
        if not self._before:
            return found
        return [keys.numbered(key, self._before.get(at, 0)) for key, at in zip(found, positions, strict=True)]


class Found(NamedTuple):
    """What a stage has for some positions: their `values` as JSON, or a `failure`.

    `call` is the recorded call that gave them, if it gave no others. Its `slots` are positions in the job.
    """

    source: ev.CallSource
    positions: Sequence[int]
    values: Sequence[Any] = ()
    failure: ev.RecordsFailed | None = None
    call: tuple[ev.CallStarted, ev.CallEnded] | None = None


# Gives what it can for positions that are wanted, with no call. Whatever the last stage leaves goes to the model.
Stage = Callable[[Job, Wanted], Iterable[Found]]
