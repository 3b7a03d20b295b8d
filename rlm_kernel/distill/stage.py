"""The stage of the record path that `distill=` adds: it has the model asked in rounds, and predicts the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from operator import eq
from typing import Any, NamedTuple

from ..answers import schemas
from ..answers.returns import ReturnType
from ..audit.intervals import NONE
from ..audit.labelling import Labelling
from ..errors import BudgetError, CallError, ConfigError, require
from ..models.model import OF_THE_SERVER
from ..records import readable
from ..records.chunks import pieces
from ..records.job import Job, Wanted
from ..records.progress import BatchProgress
from ..records.request import BatchRequest
from ..trace import events as ev
from ..trace.spans import BatchSpan
from .sizes import least_paid


class Guesses(NamedTuple):
    """The numbers of a classifier's `labels` by slot, the slots that `tested` it, and those that are `left` to it."""

    labels: Any = ()
    tested: Sequence[int] = ()
    left: Sequence[int] = ()


def check(request: BatchRequest, return_type: ReturnType | None) -> None:
    """Raise unless this request can be distilled here."""
    if not (return_type and return_type.marked and schemas.labels(return_type.marked)):
        raise ConfigError(
            "distill needs one label for each record: a bool, Literal, Enum or Codebook as returns."
        )
    if request.images:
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
        labels, tested, left = next(filter(None, map(self._repeated, earlier)), None) or self._predicted()
        read = cache(lambda code: self._job.read(0, self._labelling.labels[code]))
        positions = {at: slot for slot in left if (at := self._open(slot)) is not None}
        parts = list(pieces(list(positions)))
        for part in parts:
            data, values = zip(*(read(labels[positions[at]]) for at in part), strict=True)
            of_test = {slot: read(labels[slot]).data for slot in tested} if part is parts[-1] else {}
            self._wanted.settle(part)
            self._progress.predict(part, data, values, of_test)

    def _predicted(self) -> Guesses:
        from . import classifier

        numpy, table, target = require("numpy", "distill"), self._table, self._job.request.distill
        assert target
        slots, asked = numpy.fromiter(table.in_order(), int), set[int]()
        if len(slots) - len(self._first_twin) <= least_paid(target):
            return Guesses()

        def read(records: Sequence[int]) -> list[str]:
            self._ask([])
            return list(map(readable.text, table.records.at(slots[records].tolist())))

        def ask(records: Sequence[int]) -> list[int]:
            is_first, chosen = not asked, slots[records].tolist()
            asked.update(chosen)
            return self._labels(chosen, is_first=is_first)

        found = classifier.predict((key for _, key in table.numbered_keys()), read, ask, target)
        labels = numpy.full(table.start.total, NONE)
        labels[slots] = found.labels
        # The twins of an answered record are not predicted, so a tested one stands for the predicted only if alone.
        twins = Counter(map(self._position, asked))
        tested = [
            slot
            for slot in slots[found.tested].tolist()
            if (at := self._position(slot)) is None or twins[at] == 1
        ]
        return Guesses(labels.tolist(), tested, sorted(slots[found.left].tolist()))

    def _repeated(self, batch: BatchSpan) -> Guesses | None:
        """What was predicted for the same records, since another scikit-learn might want others labelled."""
        old, table = batch.table, self._table
        if not (
            old
            and old.tested
            and old.stored == table.stored
            and all(map(eq, old.numbered_keys(), table.numbered_keys()))
        ):
            return None
        left = [slot for slot, result in enumerate(old.results) if isinstance(result, ev.RecordsPredicted)]
        labels = {slot: old.answers[slot] for slot in left} | old.tested
        return Guesses(
            {slot: self._labelling.code(label) for slot, label in labels.items()}, list(old.tested), left
        )

    def _position(self, slot: int) -> int | None:
        """The position that is asked for a slot, if this request has it."""
        at = slot if self._positions is None else self._positions.get(slot)
        return at if at is None else self._first_twin.get(at, at)

    def _open(self, slot: int) -> int | None:
        return at if (at := self._position(slot)) is not None and at in self._wanted else None

    def _labels(self, slots: list[int], *, is_first: bool) -> list[int]:
        """The model's own labels. People's are left out, so that a correction changes no later choice."""
        table = self._table
        self._ask(sorted({at for slot in slots if (at := self._open(slot)) is not None}))
        failures = [each for slot in slots if isinstance(each := table.results[slot], ev.RecordsFailed)]
        if spent := next((each for each in failures if each.kind == "budget"), None):
            raise BudgetError(spent.message)
        # Later rounds are not random, and may well be made of the records that cannot be answered.
        general = [each for each in failures if is_first or each.kind in OF_THE_SERVER]
        if 2 * len(general) > len(slots):
            raise CallError(f"distill stopped, as most records failed. {general[0].message}", general[0].kind)
        return [
            self._labelling.code(table.answers[slot])
            if isinstance(table.results[slot], ev.RecordsAnswered)
            else NONE
            for slot in slots
        ]
