"""The result of a batch of calls: a list that knows its records."""

from __future__ import annotations

import copy
import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from types import FrameType
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, Literal, NoReturn

from ..answers.failure import NEED_A_PERSON, refuse_failures
from ..answers.failure import Failure as Failure
from ..answers.quotes.quote import Quote
from ..audit.means import Outcome
from ..errors import CallError, ConfigError, require
from ..repl.guard import namespace_of_block
from ..settings import LIMITS
from . import indexes
from .chunks import UNSTORED, assign
from .request import Origin

if TYPE_CHECKING:
    from ..audit.audit import Audit
    from ..audit.comparison import Comparison
    from ..audit.figures import Figures
    from .ledger import Ledger
    from .request import Fill

_TABLE_LIBRARIES = ("pandas", "numpy")
_ONLY_A_COPY = (
    "This batch is a copy, such as a pickle, and {}. Take it from its run's .batches, or make the same call again, "
    "which reuses its answers."
)
_NO_MAP = (
    "These results come from several maps, so they have no table, audit or corrections. Use .to_pandas()."
)

# Takes the batch, its ledger, the slots to ask for, and a function that fills some of the batch's slots.
# Its keywords are new limits.
Ask = Callable[Concatenate["Batch", "Ledger", Sequence[int], "Fill", ...], None]


class Batch(list[Any]):
    """Results in input order. A slot with no answer holds a `Failure`."""

    from_labels: ClassVar[Callable[..., Batch]]  # `records/llm.py` has it, with the other ways to make one.

    _ledger: Ledger | None = None
    _index: Any = None
    # What belongs to each record. It follows assignments and nothing else, so that any other change to the
    # list shows as a difference, even one that C code made.
    _by_record: list[Any] | None = None
    _is_copy = False
    _exchanged = False  # Whether it was out of order when it was copied.

    def _put(self, slots: Sequence[int], results: Sequence[Any], origin: Origin) -> None:
        ledger, by_record = self._ledger, self._by_record
        assert ledger and by_record is not None
        is_first = ledger.batch is None
        ledger.note(slots, origin)
        if is_first:
            self._follow()
        get, put = super().__getitem__, super().__setitem__
        part = slice(slots.start, slots.stop) if isinstance(slots, range) else None
        if part and len(self) == len(by_record) and all(map(operator.is_, get(part), by_record[part])):
            put(part, results)
        else:
            for slot, result in zip(slots, results, strict=True):
                if slot < len(self) and get(slot) is by_record[slot]:
                    put(slot, result)
        assign(by_record, slots, results)

    def _follow(self) -> None:
        """Take the labels that reach the trace in another way: from the widget, a file or `Run.batches`."""
        if (ledger := self._ledger) and ledger.span and ledger.span.table:
            table = ledger.span.table
            table.followers = [
                *(each for each in table.followers if each()),
                weakref.WeakMethod(self._read_again),
            ]

    def _read_again(self, slots: Sequence[int]) -> None:
        ledger = self._ledger
        assert ledger
        self._put(
            slots, list(map(ledger.result, slots)), Origin("corrected", None, ledger.batch, ledger.span)
        )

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
            kept = ("disputed",) if rest else ("disputed", "not_sampled")
            slots = [
                at for at, item in enumerate(self) if isinstance(item, Failure) and item.kind not in kept
            ]
            if slots and not (self._ledger and self._ledger.ask):
                raise ConfigError(_ONLY_A_COPY.format("no longer knows its prompts, so it cannot retry"))
            if slots and (ask := (ledger := self._lined_up()).ask):
                ask(self, ledger, slots, self._put, **limits)
        return self

    def correct(
        self, corrections: Mapping[Any, Any], *, positions: bool = False, insist: bool = False
    ) -> Batch:
        """Give your own labels, by the records' index label or else by position, and give this batch.

        They must fit `returns`. They are kept in `labels_dir`, and hold wherever this question meets these records.

        With `positions` the keys are positions whatever the index is, as for one with repeated labels.
        A correction that you have made before is left out if it has been overruled or disputed since, or if its key
        now means another record, so that a cell can safely run again. `insist` makes it anew.

        >>> labels.correct({1234: "refund"})
        """
        ledger = self._lined_up(refresh=False)  # A label that has not been seen is not overruled.
        refuse_failures(corrections)
        answers = ledger.check(corrections, positions=positions)
        data = {slot: answer.data for slot, answer in answers.items()}
        for slot in ledger.keep(ledger.span, data, positions, insist) if ledger.keep and data else data:
            self[slot] = answers[slot].value
        # An earlier assignment gives way, even where the trace has not changed.
        if table := ledger.span and ledger.span.table:
            self._read_again(
                [slot for slot in data if slot in table.given and table.value(slot) == data[slot]]
            )
        return self

    def table(self) -> Any:
        """A DataFrame with the records' index, and the columns `record`, `value`, `status` and `call`.

        `status` is answered, reused, predicted, corrected, failed or not_sampled. `call` is the `id` of the call that
        answered. A run's own code sees reused records as answered, and no `call`.
        """
        pandas, ledger = require("pandas", "tables"), self._lined_up()
        failed = [isinstance(item, Failure) for item in self]
        origins = list(map(ledger.origin, range(len(self))))
        columns: dict[str, list[Any]] = {
            "record": [None if record is UNSTORED else record for record in ledger.records.at()],
            "value": [None if bad else item for bad, item in zip(failed, self, strict=True)],
            "status": list(map(_status, self, origins)),
            "call": [origin.call for origin in origins],
        }
        if namespace_of_block(sys._getframe()) is not None:
            # What a rerun prints must not differ, or the model's next turn would be paid for again.
            columns["status"] = ["answered" if each == "reused" else each for each in columns["status"]]
            columns["call"] = [None] * len(self)
        # Without dtype=object, pandas would turn whole numbers beside a missing value into floats.
        series = {name: pandas.Series(list(column), dtype=object) for name, column in columns.items()}
        table = pandas.DataFrame({name: _narrowed(column) for name, column in series.items()})
        return table if self._index is None else table.set_axis(self._index)

    def audit(
        self,
        n: int = 100,
        *,
        judge: Any = None,
        field: str | None = None,
        seed: int = 0,
        coder: str | None = None,
    ) -> Audit:
        """Check a random sample of `n` records, so that `counts` can correct the model's mistakes.

        With no `judge` you review them yourself, and your verdicts are corrections too. A judge is a model, a
        function of the record, or a Series or mapping of known answers by index. A larger `n` extends the sample.
        `coder` says whose verdicts they are. With one, a Series or mapping is that person's labels.

        >>> labels.audit(200)
        """
        ledger = self._lined_up()
        if ledger.audit is None:
            raise ConfigError(_ONLY_A_COPY.format("no longer knows its trace, so it cannot be audited"))
        return ledger.audit(ledger, n, judge, field, seed, coder)

    def compare(self, old: Batch, n: int = 100, *, judge: Any = None, field: str | None = None) -> Comparison:
        """Find out whether this batch is right more often than `old`, from up to `n` records on which they differ.

        You review those without seeing which said what, unless there is a `judge`, as for `audit`. With `n=0`
        it asks nothing, and reports on the labels that people have given.

        >>> reworded.compare(labels).gain
        """
        if not isinstance(old, Batch):
            raise ConfigError(
                f"compare takes another Batch, not a {type(old).__name__}. Batch.from_labels makes one of any labels."
            )
        ledger = self._lined_up()
        if ledger.compare is None:
            raise ConfigError(_ONLY_A_COPY.format("no longer knows its trace, so it cannot be compared"))
        return ledger.compare(ledger, Batch._lined_up(old), n, judge, field)

    def agreement(self, field: str | None = None) -> Any:
        """A DataFrame of `a`, `b`, `records`, `agreement`, `kappa` and `alpha`.

        It has a row for each pair of coders, and for each coder and the model. `.attrs["alpha"]` is that of all coders.
        """
        return self._lined_up().agreement(field)

    def counts(self, by: Any = None, *, field: str | None = None, confidence: float = 0.95) -> Any:
        """A DataFrame by label, and by group with `by`, of `labelled`, `estimate`, `low` and `high`.

        `labelled` counts the answers. The others are the true count as the latest audit, or a `sample=`, gives it,
        and are missing with neither. `by` has a value for each record, as a column of their frame does.

        >>> labels.counts(by=tickets.month)
        """
        return self._figures(field, confidence).counts(by, confidence)

    def mean(
        self, by: Any = None, *, label: Any = None, field: str | None = None, confidence: float = 0.95
    ) -> Any:
        """The mean of a number, or the share of `label` or of True: a DataFrame as from `counts`, by group with `by`.

        A group with too few checked records has no estimate, and a message says how many more to check.

        >>> labels.mean(by=tickets.plan, label="refund")
        """
        return Outcome(self._figures(field, confidence), label).mean(by, confidence)

    def regress(
        self, on: Any, *, label: Any = None, field: str | None = None, confidence: float = 0.95
    ) -> Any:
        """A linear fit of what `mean` averages, on a Series or DataFrame, with a row for `intercept` and each term.

        On a bool or on names it gives differences between groups, and on dates a trend for each year. The intervals
        cover the model's mistakes and sampling error. It raises if too few records are checked to support a term.

        >>> labels.regress(tickets[["date", "plan"]], label="refund")
        """
        return Outcome(self._figures(field, confidence), label).regress(on, confidence)

    def methods(self) -> str:
        """Markdown for a report, on how these answers were got and checked. It states only what the trace holds."""
        return self._lined_up().methods()

    def _figures(self, field: str | None, confidence: float) -> Figures:
        if isinstance(confidence, bool) or not isinstance(confidence, float | int) or not 0 < confidence < 1:
            raise ConfigError(f"confidence must lie between 0 and 1, as 0.95 does, not {confidence!r}.")
        ledger = self._lined_up()
        if failures := [each for each in self.failures if each.kind != "not_sampled"]:
            first = failures[0]
            retry = self._how_to_retry("rest=False" if len(failures) < len(self.failures) else "")
            advice = "" if first.kind in NEED_A_PERSON else f" Call {retry}, or .correct() them."
            where = f"item {first.index}"
            if not indexes.is_positions(self._index):  # `correct` goes by that.
                where = f"the one with the index {self._index.take([first.index]).tolist()[0]!r}"
            raise CallError(
                f"{len(failures):,} of these records have no answer, the first being {where} "
                f"({first.kind}): {first.message}{advice}",
                first.kind,
            )
        return ledger.figures(list(self), field)

    def _retry_or(self, failure: Failure) -> str:
        """The start of an error's advice. No retry settles a dispute, whose own message says what does."""
        return "Or" if failure.kind in NEED_A_PERSON else f"Call {self._how_to_retry()}, or"

    def _how_to_retry(self, arguments: str = "") -> str:
        """For an error's advice. A copy cannot retry."""
        can_retry = self._ledger and self._ledger.ask
        return f".retry({arguments})" if can_retry else "llm_map or llm_batch again"

    def _lined_up(self, *, refresh: bool = True) -> Ledger:
        if (ledger := self._ledger) is None:
            raise ConfigError(
                _ONLY_A_COPY.format("no longer knows its records")
                if self._by_record is None or self._is_copy
                else _NO_MAP
            )
        self._require_order()
        if refresh and ledger.refresh and ledger.span:
            ledger.refresh(ledger.span)
        return ledger

    def _require_order(self) -> None:
        if not self._is_in_order():
            raise ConfigError(
                "This batch was reordered or resized in place, so its answers no longer line up with its records. "
                "Call .to_pandas() first and sort or filter that. pandas.Series(batch) gives the values alone."
            )

    def __getitem__(self, at: Any) -> Any:
        item = super().__getitem__(at)
        # A plain list would take its failures into pandas unnoticed.
        return (
            Batch(item) if isinstance(at, slice) and any(isinstance(each, Failure) for each in item) else item
        )

    def __setitem__(self, at: Any, given: Any) -> None:
        """An assignment sets a record's answer in this list alone. A slice that gets its own items back is a sort."""
        old, length = super().__getitem__(at), len(self)
        super().__setitem__(at, given)
        if _package_of(sys._getframe().f_back) == "random":  # Its shuffle reorders by assigning.
            return
        if not isinstance(at, slice):
            self._assign(operator.index(at) % length, old, given)
        elif len(self) == length and sorted(map(id, new := super().__getitem__(at))) != sorted(map(id, old)):
            for slot, before, after in zip(range(length)[at], old, new, strict=True):
                self._assign(slot, before, after)

    def _assign(self, slot: int, old: Any, new: Any) -> None:
        if self._by_record and slot < len(self._by_record) and self._by_record[slot] is old:
            self._by_record[slot] = new
            if (ledger := self._ledger) and new is not old:
                ledger.origins[slot] = Origin("corrected", ledger.origin(slot).call)

    def _is_in_order(self) -> bool:
        """Whether each slot still holds its record's answer."""
        if (by_record := self._by_record) is None:
            return True
        return len(self) == len(by_record) and not self._exchanged and all(map(operator.is_, self, by_record))

    def __iter__(self) -> Iterator[Any]:
        if _package_of(sys._getframe().f_back) in _TABLE_LIBRARIES:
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
                f"{self._retry_or(first)} convert with .to_pandas(errors='na').",
                first.kind,
            )

    def to_pandas(self, errors: Literal["raise", "na"] = "raise") -> Any:
        """A Series, or a DataFrame when the results have fields, with the index of the records.

        A failure raises, unless `errors="na"` turns it into a missing value.
        """
        from dataclasses import is_dataclass

        if errors not in ("raise", "na"):
            raise ConfigError(f"errors must be 'raise' or 'na', not {errors!r}.")
        if self._ledger:
            self._lined_up()
        else:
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
                f"{first.message} {self._retry_or(first)} pass errors='na'.",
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
        vars(self).update(state, _by_record=list(self), _is_copy=True)


def new_batch(ledger: Ledger, results: list[Any]) -> Batch:
    batch = Batch(results)
    vars(batch).update(_ledger=ledger, _index=ledger.index, _by_record=results)
    batch._follow()
    return batch


def plain_batch(results: list[Any], index: Any) -> Batch:
    """Results that no one map gave, so that they have an index and no records."""
    batch = Batch(results)
    vars(batch).update(_index=index, _by_record=list(results))
    return batch


def searchable(batch: Batch, search: Callable[[Sequence[Any]], list[Any]]) -> Batch:
    """Give a batch of matches the means for its audit to look beyond the candidates."""
    vars(batch)["_ledger"].search = search
    return batch


def ask_for(batch: Batch, ledger: Ledger, slots: Sequence[int]) -> Batch:
    """Ask for these slots of a new batch."""
    if slots and ledger.ask:
        with ledger.asking:
            ledger.ask(batch, ledger, slots, batch._put)
    return batch


def _status(item: Any, origin: Origin) -> str:
    if isinstance(item, Failure):
        return "not_sampled" if item.kind == "not_sampled" else "failed"
    return origin.status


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


def _package_of(frame: FrameType | None) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0] if frame else ""


def _fields(item: Any) -> dict[str, Any]:
    from dataclasses import asdict

    return dict(item) if hasattr(item, "model_dump") else asdict(item)
