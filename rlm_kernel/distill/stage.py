"""The stage of the record path that `distill=` adds: it has the model asked in rounds, and predicts the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from ..answers import schemas
from ..audit.intervals import NONE
from ..audit.labelling import Labelling
from ..errors import BudgetError, CallError, ConfigError, require
from ..records import readable
from ..records.chunks import pieces
from ..records.job import Job, Wanted
from ..records.progress import BatchProgress
from ..records.table import RecordTable
from ..trace import events as ev
from ..trace.spans import BatchSpan
from .sizes import least_paid


def check(job: Job) -> None:
    """Raise unless this job can be distilled here."""
    schema = job.return_type and job.return_type.marked
    if not (schema and schemas.labels(schema)):
        raise ConfigError(
            "distill needs one label for each record: a bool, Literal, Enum or Codebook as returns."
        )
    if job.request.images:
        raise ConfigError("distill reads only text, and these records have images. Leave it out.")
    require("sklearn", "distill")


class Distiller:
    """`ask` has the model answer positions of the job, and raises if the budget does not allow that.

    It chooses among all the records of the batch, whichever have an answer already. So a rerun, a resume and a
    retry make the same choices, and find them paid for.
    """

    def __init__(
        self, job: Job, wanted: Wanted, progress: BatchProgress, ask: Callable[[list[int]], None]
    ) -> None:
        self._job, self._wanted, self._progress, self._ask = job, wanted, progress, ask
        self._table, self._labelling = progress.table, Labelling(job.return_type, None)
        is_whole = progress.slots == range(len(progress.slots))
        self._positions = None if is_whole else {slot: at for at, slot in enumerate(progress.slots)}
        self._first_twin = {twin: first for first, twins in progress.twins.items() for twin in twins}

    def run(self, earlier: Sequence[BatchSpan]) -> None:
        """`earlier` are the batches in this one's place, whose predictions a replay repeats."""
        found = next(filter(None, map(self._repeated, earlier)), None) or self._predicted()
        guesses, tested, left = found
        # Twins that a test or the model has answered are no longer open.
        left = [slot for slot in left if self._open(slot) is not None]
        read = cache(lambda code: self._job.read(0, self._labelling.labels[code]))
        of_test = {slot: read(guesses[slot]).data for slot in tested}
        for slots in pieces(left):
            asked = {at: read(guesses[slot]) for slot in slots if (at := self._open(slot)) is not None}
            self._wanted.settle(list(asked))
            if asked:
                data, values = zip(*((each.data, each.value) for each in asked.values()), strict=True)
                self._progress.answer(list(asked), data, values, None, tested=of_test)
                of_test = {}

    def _predicted(self) -> tuple[Any, Sequence[int], Sequence[int]]:
        from . import classifier

        numpy, table, target = require("numpy", "distill"), self._table, self._job.request.distill
        assert target
        slots = numpy.fromiter(table.in_order(), int)
        if len(slots) <= least_paid(target):
            return (), (), ()
        found = classifier.predict(
            (key for _, key in table.numbered_keys()),
            lambda records: list(map(readable.text, table.records.at(slots[records].tolist()))),
            lambda records: self._labels(slots[records].tolist()),
            target,
        )
        guesses = numpy.full(table.start.total, NONE)
        guesses[slots] = found.labels
        return guesses.tolist(), slots[found.tested].tolist(), sorted(slots[found.left].tolist())

    def _repeated(self, batch: BatchSpan) -> tuple[Any, Sequence[int], Sequence[int]] | None:
        """What was predicted for the same records, since another scikit-learn might want others labelled."""
        old = batch.table
        if not (old and old.tested and all(map(tuple.__eq__, _keys(old), _keys(self._table)))):
            return None
        left = [slot for slot, result in enumerate(old.results) if isinstance(result, ev.RecordsPredicted)]
        labels = {slot: old.answers[slot] for slot in left} | old.tested
        return {slot: self._labelling.code(label) for slot, label in labels.items()}, list(old.tested), left

    def _open(self, slot: int) -> int | None:
        """The position to ask for a slot that has no result yet."""
        at = slot if self._positions is None else self._positions.get(slot)
        at = at if at is None else self._first_twin.get(at, at)
        return at if at is not None and at in self._wanted else None

    def _labels(self, slots: list[int]) -> list[int]:
        """The model's own labels. People's are left out, so that a correction changes no later choice."""
        table = self._table
        if positions := sorted({at for slot in slots if (at := self._open(slot)) is not None}):
            self._ask(positions)
        failures = [each for slot in slots if isinstance(each := table.results[slot], ev.RecordsFailed)]
        if spent := next((each for each in failures if each.kind == "budget"), None):
            raise BudgetError(spent.message)
        if 2 * len(failures) > len(slots):
            raise CallError(
                f"distill stopped, as most of a round failed. {failures[0].message}", failures[0].kind
            )
        is_answered = (isinstance(table.results[slot], ev.RecordsAnswered) for slot in slots)
        return [
            self._labelling.code(table.answers[slot]) if has else NONE
            for slot, has in zip(slots, is_answered, strict=True)
        ]


def _keys(table: RecordTable) -> Iterator[tuple[int, str]]:
    yield table.stored, ""
    yield from table.numbered_keys()
