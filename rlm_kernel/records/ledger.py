"""What a `Batch` remembers beside its answers: its records, their type, and where each answer came from."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from .. import values
from ..answers.failure import Failure
from ..answers.quotes.records import RecordTexts
from ..answers.returns import Answer, ReturnType
from ..audit import agreement, methods
from ..audit.figures import Figures
from ..audit.labelling import Labelling
from ..errors import ConfigError, ReturnTypeError, TraceError
from . import indexes
from .request import MISFIT, NOT_SAMPLED, STOPPED, Origin
from .rows import Records

if TYPE_CHECKING:
    from ..audit.audit import Audit
    from ..audit.comparison import Comparison
    from ..trace.spans import BatchSpan
    from .batch import Ask
    from .table import RecordTable


@dataclass(eq=False)
class Ledger:
    """The records and type of one batch, with the functions by which its `Batch` acts on a trace.

    `ask` makes its calls, `keep` stores the user's corrections, `refresh` takes in those of others, and `audit` and
    `compare` start those. `span` is the batch in its trace, whose table says where each answer came from. `batch` is that
    span's id, which is all that code in another kernel knows of it. `origins` stand in where the table cannot say.
    """

    kind: str
    records: Records
    index: Any = None
    return_type: ReturnType | None = None
    ask: Ask | None = None
    limits: dict[str, Any] = field(default_factory=dict)  # Those that were given to `retry`.
    keep: Callable[[BatchSpan | None, dict[int, Any], bool, bool], list[int]] | None = None
    refresh: Callable[[BatchSpan], None] | None = None
    audit: Callable[..., Audit] | None = None
    compare: Callable[..., Comparison] | None = None
    origins: dict[int, Origin] = field(default_factory=dict)
    batch: str | None = None
    # So that two retries never buy one record.
    asking: threading.RLock = field(default_factory=threading.RLock)
    span: BatchSpan | None = None
    system: str | None = None
    search: Callable[[Sequence[Any]], list[Any]] | None = None  # For matches: looks beyond the candidates.

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has no trace and no model. Its type is a schema, since a class may have no pickle."""
        plain = cache(Origin)
        origins = [plain(*self.origin(slot)[:2]) for slot in range(len(self.records))]
        marked = self.return_type.marked if self.return_type else None
        return _copy, (self.kind, self.records, self.index, marked, origins, self.system)

    def note(self, slots: Sequence[int], origin: Origin) -> None:
        """Note where some results came from. The first links this ledger and the batch's span to each other."""
        if origin.batch and self.batch is None:
            self.batch, self.span = origin.batch, origin.span
            # A trace must not keep the contexts of children alive, which their `ask` holds.
            if origin.span and origin.span.table and self.kind in ("llm_batch", "llm_map"):
                origin.span.table.ledger = self
        if origin.span is None or origin.span is not self.span:
            self.origins |= dict.fromkeys(slots, origin)
        elif self.origins:
            for slot in slots:
                self.origins.pop(slot, None)

    def traced(self) -> tuple[BatchSpan, RecordTable]:
        if self.span is None or self.span.table is None:
            raise ConfigError(
                "This batch has no trace to keep verdicts in: it is empty, a copy, or was never sent."
            )
        return self.span, self.span.table

    def origin(self, slot: int) -> Origin:
        if slot in self.origins or not (self.span and (table := self.span.table)):
            return self.origins.get(slot, Origin("not_sampled"))
        result = table.results[slot]
        return Origin(table.status(slot), result.call if result else None)

    def result(self, slot: int) -> Any:
        """What the trace has for a slot, as an answer or a `Failure`."""
        assert self.span and self.span.table
        table = self.span.table
        if failure := table.failure(slot):
            return Failure(slot, failure.kind, failure.message)
        if (status := table.status(slot)) in ("not_sampled", "waiting"):
            return Failure(slot, *(NOT_SAMPLED if status == "not_sampled" else STOPPED))
        try:
            if self.kind == "rlm_batch":
                return self.span.trace.spans[self.origin(slot).call].value
            wanted = self._wanted(slot)
            return wanted.answer(table.value(slot)).value if wanted else table.value(slot)
        except TraceError as lost:
            return Failure(slot, "unreadable", str(lost))
        except ReturnTypeError as mismatch:
            if status != "corrected":  # A type that is known only by its schema may be too strict.
                return table.value(slot)
            return Failure(slot, "invalid", f"{MISFIT} {mismatch}.")

    def check(self, corrections: Any, *, positions: bool = False) -> dict[int, Answer]:
        """The corrections by slot, if every one names a record and fits the type."""
        if self.kind == "rlm_batch":
            raise ConfigError("A child's answer cannot be corrected. Correct the child's own .batches.")
        if not isinstance(corrections, Mapping) and not values.is_pandas(corrections, "Series"):
            raise ConfigError(f"correct takes {{index: value}}, not {values.preview(corrections, 80)}.")
        checked = {}
        for label, value in corrections.items():
            slot = indexes.position(None if positions else self.index, len(self.records), label)
            if self.origin(slot).status == "not_sampled":
                raise ConfigError(f"Nothing was corrected, since {label!r} is not in the sample.")
            try:
                checked[slot] = self.fitted(slot, value)
            except ReturnTypeError as mismatch:
                raise ConfigError(
                    f"Nothing was corrected, since {values.preview(value, 80)} for {label!r} does not fit: {mismatch}."
                ) from None
        return checked

    def figures(self, answers: list[Any], field_name: str | None) -> Figures:
        return Figures.of(
            answers, self.return_type, self.span.table if self.span else None, self.index, field_name
        )

    def _wanted(self, slot: int) -> ReturnType | None:
        if not (self.return_type and self.return_type.has_quotes):
            return self.return_type
        record, layout = self.records.at([slot])[0], self.records.layouts.get(slot)
        return self.return_type.within(RecordTexts(self.kind, record, layout, self.system))

    def agreement(self, field_name: str | None) -> Any:
        batch, table = self.traced()
        with batch.trace.lock:
            return agreement.frame(table, Labelling(self.return_type, field_name))

    def methods(self) -> str:
        return methods.write(self.traced()[0])

    def fitted(self, slot: int, value: Any, *, spelled: bool = False) -> Answer:
        """The user's value as an answer. If it may be `spelled` as in a file, "3" is taken for 3."""
        value = values.native(value)
        if (wanted := self._wanted(slot)) is None:
            if not isinstance(value, str):
                raise ReturnTypeError("this batch has no `returns`, so its answers are str")
            return Answer(value, value)
        if wanted.rows is not None:
            return wanted.of_row(value)
        if spelled and isinstance(value, str | int | float) and not values.is_blank(value):
            return wanted.answer(values.jsonable(value))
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
    return Ledger(
        kind,
        records,
        index,
        ReturnType.of(marked),
        origins={slot: each for slot, each in enumerate(origins) if each},
        system=system,
    )
