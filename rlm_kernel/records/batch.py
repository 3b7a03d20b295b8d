"""The result of a batch of calls: a list that knows its records."""

from __future__ import annotations

import copy
import operator
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from types import FrameType
from typing import TYPE_CHECKING, Any, Concatenate, Literal, NoReturn

from ..answers.failure import Failure as Failure
from ..answers.failure import refuse_failures
from ..answers.quotes.quote import Quote
from ..errors import CallError, ConfigError, require
from ..settings import LIMITS
from ..trace import events as ev
from . import indexes
from .table import UNSTORED

if TYPE_CHECKING:
    from ..audit.audit import Audit
    from .ledger import Ledger
    from .request import Fill, Origin

NOT_SAMPLED = "It is not in the sample. .counts() estimates from the sample."
_TABLE_LIBRARIES = ("pandas", "numpy")
_ONLY_A_COPY = (
    "This batch is a copy, such as a pickle, and {}. Take it from its run's .batches, or make the same call again "
    "with cache=True, which reuses the answers that trace_dir holds."
)
_MOST_READS = 16  # Of one exchange of items, such as `a[i], a[j] = a[j], a[i]`.


# Takes the batch, its ledger, the failures to ask for, and a function that puts a result in place of the nth.
# Its keywords are new limits.
Ask = Callable[Concatenate["Batch", "Ledger", list[Failure], "Fill", ...], None]


class _Use:
    """How a batch has been used. It is kept apart, so that reading a batch does not count as changing it.

    Labels and booleans are shared objects, so only the reads before it tell a swap from two assignments.
    """

    def __init__(self) -> None:
        # The latest slots that were read in a row, with their items.
        self._read: tuple[tuple[int, Any], ...] = ()
        self._copies: tuple[tuple[int, int], ...] | None = None  # From and to, of those assigned since.

    def read(self, slot: int, item: Any) -> None:
        earlier = self._read[-_MOST_READS:] if self._copies is None else ()
        self._read, self._copies = (*earlier, (slot, item)), None

    def completes_a_swap(self, slot: int, old: Any, new: Any) -> bool:
        copies = self._copies or ()
        sources = [at for at, item in self._read if item is new and new is not old]
        self._copies = (*copies, *((source, slot) for source in sources))[-(_MOST_READS**2) :]
        return any(source == slot for source, _ in copies) and any(target in sources for _, target in copies)


class Batch(list[Any]):
    """Results in input order. A slot with no answer holds a `Failure`."""

    _ledger: Ledger | None = None
    _index: Any = None
    # What belongs to each record. It follows assignments and nothing else, so that any other change to the
    # list shows as a difference, even one that C code made.
    _by_record: list[Any] | None = None
    _use: _Use | None = None
    _exchanged = False  # Whether assignments have moved answers between slots.

    def _open(self, ledger: Ledger, results: Iterable[tuple[Any, Origin]]) -> None:
        stopped = "The batch was stopped before this item."
        for at, origin in enumerate(ledger.origins):
            kind, message = ("not_sampled", NOT_SAMPLED) if origin else ("interrupted", stopped)
            self.append(Failure(at, kind, message, ledger.ask))
        vars(self).update(_ledger=ledger, _index=ledger.index, _by_record=list(self), _use=_Use())
        for record, (result, origin) in enumerate(results):
            self._put(record, [record], result, origin)
        self._follow()

    def _put(self, record: int, slots: Iterable[int], result: Any, origin: Origin) -> None:
        ledger, by_record = self._ledger, self._by_record
        assert ledger and by_record
        if isinstance(result, Failure):
            result = Failure(record, result.kind, result.message, ledger.ask)
        by_record[record], ledger.origins[record] = result, origin
        for slot in slots:
            list.__setitem__(self, slot, result)

    def _follow(self) -> None:
        """Take the corrections that reach the trace in another way: from the widget, or through `Run.batches`."""
        if (ledger := self._ledger) and ledger.span and ledger.span.table:
            ledger.span.table.followers.append(weakref.WeakMethod(self._take_corrections))

    def _take_corrections(self, event: ev.RecordsCorrected) -> None:
        assert self._ledger
        self._set(dict(zip(event.slots, map(self._ledger.read, event.slots, event.values), strict=True)))

    def _set(self, corrections: dict[int, Any]) -> None:
        assert self._ledger and self._by_record
        for record, value in corrections.items():
            in_place = record < len(self) and super().__getitem__(record) is self._by_record[record]
            self._put(record, [record] if in_place else [], value, self._ledger.corrected(record))

    @property
    def failures(self) -> list[Failure]:
        return [item for item in self if isinstance(item, Failure)]

    def retry(self, *, rest: bool = True, **limits: float | None) -> Batch:
        """Ask again for the failed slots, with the batch's own model, fill them in place and give this batch.

        After `sample=` that takes in all the other records too, unless `rest` is False. A batch and its retries
        share one budget, which `limits` such as `max_cost=20` raise.
        """
        if others := limits.keys() - {*LIMITS, "confirm_cost"}:
            raise ConfigError(f"retry() takes {', '.join(LIMITS)} and confirm_cost, not {min(others)}.")
        with self._ledger.asking if self._ledger else nullcontext():
            if wanted := [each for each in self.failures if rest or each.kind != "not_sampled"]:
                self._ask_for(wanted, limits)
        return self

    def _ask_for(self, wanted: list[Failure], limits: dict[str, float | None]) -> None:
        ledger, by_record = self._ledger, self._by_record
        if ledger is None or ledger.ask is None or by_record is None:
            raise ConfigError(_ONLY_A_COPY.format("no longer knows its prompts, so it cannot retry"))
        moved = self._moved_failures(ledger.ask, len(by_record))
        wanted = list({failure.index: failure for failure in wanted}.values()) if moved else wanted

        def put(nth: int, result: Any, origin: Origin) -> None:
            if origin.batch and ledger.batch is None:
                ledger.attach(origin)
                self._follow()
            record = wanted[nth].index
            slots = moved.get(record, [record])
            # The user may correct a record while it is being asked for.
            if origin.status == "corrected" or isinstance(list.__getitem__(self, slots[0]), Failure):
                self._put(record, slots, result, origin)

        ledger.ask(self, ledger, wanted, put, **limits)

    def _moved_failures(self, ask: Ask, records: int) -> dict[int, list[int]]:
        """The slots of each record's failure, unless each is in its own."""
        moved = False
        for slot, failure in enumerate(self):
            if isinstance(failure, Failure):
                asker, moved = failure.asker, moved or failure.index != slot
                if asker is not ask and (asker or not failure.index == slot < records):
                    raise ConfigError(
                        f"The failure in slot {slot} comes from another batch, so this one does not know its "
                        "prompt. Call .retry() on each batch before you join them."
                    )
        if not moved:
            return {}
        slots: dict[int, list[int]] = {}
        for slot, failure in enumerate(self):
            if isinstance(failure, Failure):
                slots.setdefault(failure.index, []).append(slot)
        return slots

    def correct(self, corrections: Mapping[Any, Any]) -> Batch:
        """Set answers by the records' index label, or by position where they have none, and give this batch.

        They must fit `returns`. The trace keeps them, and a replay, a resume or the cache applies them.

        >>> labels.correct({1234: "refund"})
        """
        ledger = self._lined_up()
        refuse_failures(corrections)
        answers = ledger.check(corrections)
        if answers and ledger.store_corrections:
            kept = ledger.store_corrections(
                ledger.span, {record: answer.data for record, answer in answers.items()}
            )
            answers = {record: answers[record] for record in kept}
        self._set({record: answer.value for record, answer in answers.items()})
        return self

    def table(self) -> Any:
        """A DataFrame with the records' index, and the columns `record`, `value`, `status` and `call`.

        `status` is answered, reused, corrected, failed or not_sampled. `call` is the `id` of the call that answered.
        """
        pandas, ledger = require("pandas", "tables"), self._lined_up()
        failed, origins = [isinstance(item, Failure) for item in self], ledger.origins
        status = [_status(item, origin) for item, origin in zip(self, origins, strict=True)]
        columns: dict[str, list[Any]] = {
            "record": [None if record is UNSTORED else record for record in ledger.records.at()],
            "value": [None if bad else item for bad, item in zip(failed, self, strict=True)],
            "status": status,
            "call": [origin.call if origin else None for origin in origins],
        }
        # Without dtype=object, pandas would turn whole numbers beside a missing value into floats.
        series = {name: pandas.Series(list(column), dtype=object) for name, column in columns.items()}
        table = pandas.DataFrame({name: _narrowed(column) for name, column in series.items()})
        return table if self._index is None else table.set_axis(self._index)

    def audit(self, n: int = 100, *, judge: Any = None, field: str | None = None, seed: int = 0) -> Audit:
        """Check a random sample of `n` records, so that `counts` can correct the model's mistakes.

        With no `judge` you review them yourself, and your verdicts are corrections too. A judge is a model, a
        function of the record, or a Series or mapping of known answers by index. A larger `n` extends the sample.

        >>> labels.audit(200)
        """
        ledger = self._lined_up()
        if ledger.audit is None:
            raise ConfigError(_ONLY_A_COPY.format("no longer knows its trace, so it cannot be audited"))
        return ledger.audit(ledger, n, judge, field, seed)

    def counts(self, by: Any = None, *, field: str | None = None, confidence: float = 0.95) -> Any:
        """A DataFrame by label, and by group with `by`, of `labelled`, `estimate`, `low` and `high`.

        `labelled` counts the answers. The others are the true count as the latest audit, or a `sample=`, gives it,
        and are missing with neither. `by` has a value for each record, as a column of their frame does.

        >>> labels.counts(by=tickets.month)
        """
        ledger = self._lined_up()
        if failures := [each for each in self.failures if each.kind != "not_sampled"]:
            first = failures[0]
            retry = self._how_to_retry("rest=False" if len(failures) < len(self.failures) else "")
            raise CallError(
                f"{len(failures):,} of these records have no answer, the first being item {first.index} "
                f"({first.kind}): {first.message} Call {retry}, or .correct() them.",
                first.kind,
            )
        return ledger.counts(list(self), by, field, confidence)

    def _how_to_retry(self, arguments: str = "") -> str:
        """For an error's advice. A copy cannot retry."""
        can_retry = self._ledger and self._ledger.ask
        return f".retry({arguments})" if can_retry else "llm_map or llm_batch again with cache=True"

    def _lined_up(self) -> Ledger:
        if self._ledger is None:
            raise ConfigError(_ONLY_A_COPY.format("no longer knows its records"))
        self._require_order(len(self) == len(self._ledger.records))
        return self._ledger

    def _require_order(self, same_length: bool = True) -> None:
        if not (same_length and self._is_in_order()):
            raise ConfigError(
                "This batch was reordered or resized in place, so its answers no longer line up with its records. "
                "Call .to_pandas() first and sort or filter that. pandas.Series(batch) gives the values alone."
            )

    def __getitem__(self, at: Any) -> Any:
        item = super().__getitem__(at)
        if isinstance(at, slice):
            # A plain list would take its failures into pandas unnoticed.
            return Batch(item) if any(isinstance(each, Failure) for each in item) else item
        if self._use:
            self._use.read(operator.index(at) % len(self), item)
        return item

    def __setitem__(self, at: Any, given: Any) -> None:
        """An assignment sets a record's answer in this list alone, unless it only moves the answers about."""
        old, length = super().__getitem__(at), len(self)
        super().__setitem__(at, given)
        if not isinstance(at, slice):
            slot = operator.index(at) % length
            if self._use and self._use.completes_a_swap(slot, old, given):
                self._exchanged = True
            self._assign(slot, old, given)
        elif len(self) == length and sorted(map(id, new := super().__getitem__(at))) != sorted(map(id, old)):
            for slot, before, after in zip(range(length)[at], old, new, strict=True):
                self._assign(slot, before, after)

    def _assign(self, slot: int, old: Any, new: Any) -> None:
        if self._by_record and slot < len(self._by_record) and self._by_record[slot] is old:
            self._by_record[slot] = new
            if self._ledger and new is not old:
                self._ledger.origins[slot] = self._ledger.corrected(slot)

    def _is_in_order(self) -> bool:
        """Whether each slot still holds its record's answer. With no index, the end may grow or shrink."""
        if self._by_record is None:
            return True
        fits = self._index is None or len(self) == len(self._index)
        return fits and not self._exchanged and all(map(operator.is_, self, self._by_record))

    def __iter__(self) -> Iterator[Any]:
        if _is_table_code(sys._getframe().f_back):
            self._refuse_to_be_a_column()
        return super().__iter__()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name == "__array__":  # NumPy asks for this first. Having none leaves the conversion as it is.
                self._refuse_to_be_a_column()
            raise AttributeError(f"'Batch' object has no attribute {name!r}", name=name, obj=self)

    def _refuse_to_be_a_column(self) -> None:
        if failures := self.failures:
            first = failures[0]
            raise CallError(
                f"{len(failures):,} of {len(self):,} in this batch have no answer, and pandas or NumPy would count "
                f"them as values. The first is item {first.index} ({first.kind}): {first.message} "
                f"Call {self._how_to_retry()}, or convert with .to_pandas(errors='na').",
                first.kind,
            )

    def to_pandas(self, errors: Literal["raise", "na"] = "raise") -> Any:
        """A Series, or a DataFrame when the results have fields, with the index of the records.

        A failure raises, unless `errors="na"` turns it into a missing value.
        """
        from dataclasses import is_dataclass

        if errors not in ("raise", "na"):
            raise ConfigError(f"errors must be 'raise' or 'na', not {errors!r}.")
        self._require_order()
        indexes.require_known(self._index)
        if errors == "raise" and (failures := self.failures):
            first = failures[0]
            if all(each.kind == "not_sampled" for each in failures):
                raise CallError(
                    f"{len(failures):,} of {len(self):,} records are not in the sample (not_sampled). Use .counts() "
                    "for estimates, .to_pandas(errors='na').dropna() for the sample, or "
                    f"{self._how_to_retry()} to ask for the rest.",
                    first.kind,
                )
            raise CallError(
                f"{len(failures)} of {len(self)} failed. Item {first.index} has no answer ({first.kind}): "
                f"{first.message} Call {self._how_to_retry()}, or pass errors='na'.",
                first.kind,
            )
        pandas = require("pandas", "tables")
        items = [None if isinstance(item, Failure) else item for item in self]
        answers = [item for item in items if item is not None]
        if answers and all(
            isinstance(a, dict) or is_dataclass(a) or hasattr(a, "model_dump") for a in answers
        ):
            rows = [
                {} if item is None else item if isinstance(item, dict) else _fields(item) for item in items
            ]
            frame = _with_any_text(pandas.DataFrame, rows, self._index)
            # In a column of text, a quote would lose its place.
            for name in {name for row in rows for name, cell in row.items() if isinstance(cell, Quote)}:
                frame[name] = pandas.Series([row.get(name) for row in rows], index=frame.index, dtype=object)
            return frame
        if answers and len(answers) < len(items) and all(isinstance(answer, int) for answer in answers):
            return pandas.Series(pandas.array(items), index=self._index)  # Stays int or bool beside NA.
        has_quotes = any(isinstance(answer, Quote) for answer in answers)
        return _with_any_text(pandas.Series, items, self._index, object if has_quotes else None)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"_index": self._index, "_exchanged": not self._is_in_order()}
        return Batch, (list(self),), state | {"_ledger": copy.copy(self._ledger)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _by_record=list(self), _use=_Use())


def new_batch(ledger: Ledger, results: Iterable[tuple[Any, Origin]] = ()) -> Batch:
    """A batch whose slots hold a `Failure` until their results come. One with an origin is not in the sample."""
    batch = Batch()
    batch._open(ledger, results)
    return batch


def _status(item: Any, origin: Origin | None) -> str:
    if isinstance(item, Failure):
        return "not_sampled" if item.kind == "not_sampled" else "failed"
    return origin.status if origin else "corrected"


def _narrowed(column: Any) -> Any:
    """A column of one plain type as that type."""
    kinds = set(map(type, column))
    if len(kinds) == 1 and kinds <= {str, bool, int, float}:
        return _with_any_text(type(column), column.tolist(), None)
    return column


def _with_any_text(kind: Any, data: list[Any], index: Any, dtype: Any = None) -> Any:
    """A Series or a DataFrame. pandas's own type for text cannot hold half of an emoji, as a cut text may have."""
    with suppress(UnicodeEncodeError):
        return kind(data, index=index, dtype=dtype)
    return kind(data, index=index, dtype=object)


def _is_table_code(frame: FrameType | None) -> bool:
    return frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in _TABLE_LIBRARIES


def _fields(item: Any) -> dict[str, Any]:
    from dataclasses import asdict

    return dict(item) if hasattr(item, "model_dump") else asdict(item)
