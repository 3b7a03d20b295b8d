"""What a `Batch` remembers beside its answers: its records, their type, and where each answer came from."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .. import values
from ..answers.failure import Failure
from ..answers.quotes.records import RecordTexts
from ..answers.returns import Answer, ReturnType
from ..audit import counts
from ..audit.counts import Labelled
from ..audit.intervals import NONE
from ..audit.labelling import Labelling
from ..errors import ConfigError, ReturnTypeError, require
from . import indexes
from .request import Origin
from .rows import Records

if TYPE_CHECKING:
    from ..audit.audit import Audit
    from ..trace.spans import BatchSpan
    from .batch import Ask


@dataclass(eq=False)
class Ledger:
    """The records and type of one batch, with the functions by which its `Batch` acts on a trace.

    `ask` makes its calls, `store_corrections` stores the user's corrections, and `audit` starts an audit.
    `span` is the batch in its trace. `batch` is that span's id, which is all that code in another kernel knows of it.
    """

    kind: str
    records: Records
    index: Any = None
    return_type: ReturnType | None = None
    ask: Ask | None = None
    limits: dict[str, Any] = field(default_factory=dict)  # Those that were given to `retry`.
    store_corrections: Callable[[BatchSpan | None, dict[int, Any]], list[int]] | None = None
    audit: Callable[..., Audit] | None = None
    origins: list[Origin | None] = field(default_factory=list)
    batch: str | None = None
    # So that two retries never buy one record.
    asking: threading.RLock = field(default_factory=threading.RLock)
    span: BatchSpan | None = None
    system: str | None = None

    def __post_init__(self) -> None:
        self.origins = self.origins or [None] * len(self.records)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has no trace and no model. Its type is a schema, since a class may have no pickle."""
        plain = {origin: Origin(origin.status, origin.call) for origin in set(self.origins) if origin}
        origins = [plain[origin] if origin else None for origin in self.origins]
        marked = self.return_type.marked if self.return_type else None
        return _copy, (self.kind, self.records, self.index, marked, origins, self.system)

    def attach(self, origin: Origin) -> None:
        """Link this ledger and the batch's span to each other, when the first result comes."""
        self.batch, self.span = origin.batch, origin.span
        # A trace must not keep the contexts of children alive, which their `ask` holds.
        if origin.span and origin.span.table and self.kind in ("llm_batch", "llm_map"):
            origin.span.table.ledger = self

    def corrected(self, slot: int) -> Origin:
        """The origin of a slot once it is corrected. It keeps the call that had answered."""
        table = self.span.table if self.span else None
        status = table.status(slot) if table and slot in table.restoring else "corrected"
        origin = self.origins[slot]
        return Origin(status, origin.call if origin else None)

    def read(self, slot: int, data: Any) -> Any:
        """The value for an answer in the trace. A type that is known only by its schema may be too strict."""
        if wanted := self._wanted(slot):
            with suppress(ReturnTypeError):
                return wanted.answer(data).value
        return data

    def check(self, corrections: Any) -> dict[int, Answer]:
        """The corrections by slot, if every one names a record and fits the type."""
        if self.kind == "rlm_batch":
            raise ConfigError("A child's answer cannot be corrected. Correct the child's own .batches.")
        if not isinstance(corrections, Mapping) and not values.is_pandas(corrections, "Series"):
            raise ConfigError(f"correct takes {{index: value}}, not {values.preview(corrections, 80)}.")
        checked = {}
        for label, value in corrections.items():
            slot = indexes.position(self.index, len(self.records), label)
            if (origin := self.origins[slot]) and origin.status == "not_sampled":
                raise ConfigError(f"Nothing was corrected, since {label!r} is not in the sample.")
            try:
                checked[slot] = self._fitted(slot, values.native(value))
            except ReturnTypeError as mismatch:
                raise ConfigError(
                    f"Nothing was corrected, since {values.preview(value, 80)} for {label!r} does not fit: {mismatch}."
                ) from None
        return checked

    def counts(self, answers: list[Any], by: Any, field_name: str | None, confidence: float) -> Any:
        """The frame of `Batch.counts`. `answers` has no failures but for records outside the sample."""
        if isinstance(confidence, bool) or not isinstance(confidence, float | int) or not 0 < confidence < 1:
            raise ConfigError(f"confidence must lie between 0 and 1, as 0.95 does, not {confidence!r}.")
        numpy, labelling = require("numpy", "tables"), Labelling(self.return_type, field_name)
        table = self.span.table if self.span else None
        checks = table.audits.latest(field_name) if table else None
        try:
            now = numpy.array(
                [NONE if isinstance(each, Failure) else labelling.of_answer(each) for each in answers],
                dtype=int,
            )
        except ReturnTypeError as mismatch:
            raise ConfigError(f"The batch holds a value that is none of its labels: {mismatch}.") from None
        labelled, evidence = Labelled(now, now, now != NONE, numpy.zeros(len(now), dtype=bool)), None
        if table and checks:
            corrected = numpy.array([bool(each and each.status == "corrected") for each in self.origins])
            labelled = Labelled(now, Labelled.in_table(table, labelling).said, now != NONE, corrected)
            evidence = labelled.evidence(table, checks, labelling)
        keys, groups = counts.grouped(by, self.index, labelled.sampled)
        found = counts.count(labelled, evidence, len(labelling.labels), groups, confidence)
        examples = (values.jsonable(each) for each in answers if not isinstance(each, Failure))
        labels = labelling.shown(examples)
        frame = counts.as_frame(found, labels, field_name or "label", keys, counts.caption(checks))
        frame.attrs["rests_on"] = counts.rests_on(labelled, checks)
        return frame

    def _wanted(self, slot: int) -> ReturnType | None:
        if not (self.return_type and self.return_type.has_quotes):
            return self.return_type
        record, layout = self.records.at([slot])[0], self.records.layouts.get(slot)
        return self.return_type.within(RecordTexts(self.kind, record, layout, self.system))

    def _fitted(self, slot: int, value: Any) -> Answer:
        if (wanted := self._wanted(slot)) is None:
            if not isinstance(value, str):
                raise ReturnTypeError("this batch has no `returns`, so its answers are str")
            return Answer(value, value)
        checked = wanted.check(value)
        return wanted.answer(values.jsonable(value if isinstance(value, dict) else checked))


def _copy(
    kind: str,
    records: Records,
    index: Any,
    marked: Any,
    origins: list[Origin | None],
    system: str | None = None,
) -> Ledger:
    return Ledger(kind, records, index, ReturnType.of(marked), origins=origins, system=system)
