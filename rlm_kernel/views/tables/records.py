"""A batch's records as a sheet: index, record and answer, with a column for each field of the answer."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from ...answers.quotes import traced
from ...answers.returns import ReturnType
from ...records import readable
from ...records.readable import ABSENT, APART
from ...records.table import RecordTable
from ...trace import events as ev
from ...trace.spans import BatchSpan
from .sheet import UNLISTED, Sheet

FIRST_FIELD = 2  # The column after the index and the record.


class RecordSheet(Sheet):
    def __init__(self, batch: BatchSpan) -> None:
        self.batch: BatchSpan = weakref.proxy(batch)  # A sheet lives as long as its batch, and no longer.
        self.fields, self.images = readable.fields(batch), batch.trace.images
        names = batch.start.index["names"] if batch.start.index else []
        index = ", ".join(readable.text(name) for name in names if name is not None)
        noun = "record" if batch.kind == "llm_map" else "prompt"
        answers = (
            [field.name for field in self.fields] if self.table.rows is None else ["match", "candidates"]
        )
        super().__init__([index or "index", noun, *answers], batch.total, noun)

    @property
    def table(self) -> RecordTable:
        assert self.batch.table
        return self.batch.table

    @property
    def version(self) -> str:
        return str(self.table.version)

    def listed(self) -> Sequence[int]:
        return sorted(self.table.in_order()) if self.table.stored < self.size else range(self.size)

    def cell(self, row: int, column: int) -> Any:
        if column < FIRST_FIELD:
            if self.status(row) == "not_sampled" and self.table.labels:
                return ABSENT  # The trace has not even its index label.
            return readable.beside_index(self.table, row) if column else self.table.label(row)
        if column == FIRST_FIELD + len(self.fields):
            return " · ".join(readable.candidates(self.table, row))
        return self.fields[column - FIRST_FIELD].of(readable.answer(self.table, row))

    def column(self, column: int) -> Sequence[Any]:
        table = self.table
        if column < FIRST_FIELD:
            return readable.all_beside_index(table) if column else table.labels or range(self.size)
        if table.rows is not None:
            return [self.cell(row, column) for row in range(self.size)]
        answers = table.answers.copy()
        if table.answered < self.size:
            pairs = zip(answers, table.results, strict=True)
            answers = [
                answer if isinstance(result, ev.RecordsAnswered) else ABSENT for answer, result in pairs
            ]
        for slot, value in (table.corrections | dict.fromkeys(list(table.disputes), ABSENT)).items():
            answers[slot] = value
        field = self.fields[column - FIRST_FIELD]
        if (key := field.key) is None:
            return answers
        return [answer.get(key, ABSENT) if type(answer) is dict else ABSENT for answer in answers]

    def quotes(self, row: int) -> dict[int, list[ev.StoredQuote]]:
        columns = {field.key: at for at, field in enumerate(self.fields, FIRST_FIELD)}
        found: dict[int, list[ev.StoredQuote]] = {}
        for quote in traced.of_record(self.table, row):
            key = str(quote["path"][0]) if quote["path"] else None
            found.setdefault(columns.get(key, FIRST_FIELD), []).append(quote)
        return found

    def statuses(self) -> dict[str, int]:
        apart = {APART[kind]: count for kind, count in self.batch.failures.items() if kind in APART}
        counts = {"failed": self.batch.failed - sum(apart.values()), "corrected": len(self.table.corrections)}
        counts |= apart
        if self.table.predicted:
            overruled = (self.table.results[slot] for slot in (*self.table.corrections, *self.table.disputes))
            counts["predicted"] = self.table.predicted - sum(
                isinstance(each, ev.RecordsPredicted) for each in overruled
            )
        if self.batch.not_sampled:
            counts[UNLISTED] = self.batch.not_sampled
        return counts

    def status(self, row: int) -> str:
        failure = self.table.failure(row)
        return APART.get(failure.kind, "failed") if failure else self.table.status(row)

    def note(self, row: int) -> str:
        return readable.note(self.batch, row)

    def choices(self) -> dict[int, list[str]]:
        numbered = enumerate(self.fields, FIRST_FIELD)
        return {at: list(map(readable.text, field.labels)) for at, field in numbered if field.labels}

    def chosen(self, column: int, choice: int) -> Any:
        return (self.fields[column - FIRST_FIELD].labels or [])[choice] if choice >= 0 else ABSENT

    def can_change(self, row: int) -> bool:
        """Whether a row's labels can be changed. To change one field of an answer, there must be an answer."""
        if self.fields[0].key is None:
            return self.status(row) not in ("waiting", "not_sampled")
        return type(self.table.value(row)) is dict

    def changed(self, row: int, column: int, choice: int) -> dict[str, Any]:
        """The label for another choice in one column. Raises `ReturnTypeError` if the type refuses it."""
        field, ledger = self.fields[column - FIRST_FIELD], self.table.ledger
        value = self.chosen(column, choice)
        wanted = ledger.return_type if ledger else ReturnType(self.batch.start.schema, patterns=False)
        wanted.answer(value if field.key is None else self.table.value(row) | {field.key: value})
        return {"value": value, "how": "picked"} | ({} if field.key is None else {"field": field.key})


_sheets: weakref.WeakKeyDictionary[BatchSpan, RecordSheet] = weakref.WeakKeyDictionary()


def of_batch(batch: BatchSpan) -> RecordSheet:
    return _sheets.get(batch) or _sheets.setdefault(batch, RecordSheet(batch))
