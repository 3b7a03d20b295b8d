"""Puts a batch's records, label counts and late changes into words, for the views and the trace notebook."""

from __future__ import annotations

import re
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from ..answers import schemas
from ..answers.quotes.records import file_names
from ..support.text import plural
from ..trace import events as ev
from ..trace.run_span import RunSpan
from ..trace.spans import BatchSpan
from . import labels
from .chunks import UNSTORED
from .table import RecordTable

ABSENT: Any = UNSTORED  # Stands for an answer, or a field of one, that is not there.
# The kinds of `Failure` in which nothing went wrong with a call, and what the views call them.
APART = {"interrupted": "not finished", "disputed": "disputed"}
_BATCH = re.compile(r"(\w+) *=.*\b(?:llm_map|llm_batch|retry)\(")


def text(data: Any, *, inner: bool = False) -> str:
    """JSON data with no quotes and no escapes, so that a phrase of the user's can be found in it."""
    if type(data) is str:
        return data
    if type(data) is dict:
        pairs = [
            f"{key}: {item if type(item) is str else text(item, inner=True)}" for key, item in data.items()
        ]
        return f"{{{', '.join(pairs)}}}" if inner or not pairs else " · ".join(pairs)
    if type(data) is list:
        items = ", ".join([text(item, inner=True) for item in data])
        return f"[{items}]" if inner or not data else items
    return "" if data is ABSENT else str(data)


class Field(NamedTuple):
    """A column of answers: a field of them, or with no `key` the whole. `labels` are its values, if they are few."""

    key: str | None
    labels: list[Any] | None

    @property
    def name(self) -> str:
        return "answer" if self.key is None else self.key

    def of(self, answer: Any) -> Any:
        if self.key is None:
            return answer
        return answer.get(self.key, ABSENT) if type(answer) is dict else ABSENT


def fields(batch: BatchSpan) -> list[Field]:
    if (schema := batch.start.schema) is None:
        return [Field(None, None)]
    found = [Field(key, schemas.labels(each)) for key, each in schemas.fields(schema).items()]
    only_objects = all("properties" in leaf or leaf.get("type") == "null" for leaf in schemas.leaves(schema))
    return found if found and only_objects else [Field(None, schemas.labels(schema))]


def reads_as_records(batch: BatchSpan) -> bool:
    """Whether a table says more of it than its calls do. Free replies to prompts read best as calls."""
    typed = batch.kind == "llm_batch" and batch.start.schema is not None
    return bool(batch.table and not batch.mends and not batch.refused and (typed or batch.kind == "llm_map"))


def listed_batches(run: RunSpan) -> list[BatchSpan]:
    """Those that `Run.batches` gives."""
    spans = (span for span in run.batch_spans() if span.kind not in ("llm", "rlm"))
    return [span for span in spans if not span.mends and not span.refused]


def beside_index(table: RecordTable, slot: int) -> Any:
    """A record for a table: after the name of its file, and without the fields that only repeat the index."""
    return all_beside_index(table, slice(slot, slot + 1))[0]


def all_beside_index(table: RecordTable, slots: slice = slice(None)) -> list[Any]:
    records: list[Any] = table.records[slots]
    if table.rows is not None:
        records = [record if record is ABSENT else record["record"] for record in records]
    names = table.start.index["names"] if table.start.index else []
    for level, name in enumerate(names):
        plain = "index" if name is None else str(name)
        renamed = f"{plain} (index {level})"
        for at, (record, label) in enumerate(zip(records, (table.labels or [])[slots], strict=True)):
            if type(record) is dict and len(record) > 1:
                key = renamed if renamed in record else plain
                if record.get(key, ABSENT) == (label[level] if len(names) > 1 else label):
                    records[at] = rest = record.copy()
                    del rest[key]
    if table.layouts:
        for at, slot in enumerate(range(len(table.records))[slots]):
            if named := file_names(table.layouts.get(slot)):
                records[at] = f"{named} · {text(records[at])}"
    return records


def answer(table: RecordTable, slot: int) -> Any:
    return (
        ABSENT
        if table.status(slot) in ("failed", "waiting", "not_sampled")
        else shown(table, slot, table.value(slot))
    )


def shown(table: RecordTable, slot: int, data: Any) -> Any:
    """An answer for a person. A match is stored as a key, and shows as its row's label and text."""
    if table.rows is None or not isinstance(data, str):
        return data
    row = table.candidates(slot).get(data, "(not among the candidates)")
    return f"{table.rows[data]}: {text(row)}"


def candidates(table: RecordTable, slot: int) -> list[str]:
    """Those of a match, each with its row's label."""
    if table.rows is None or table.records[slot] is ABSENT:
        return []
    return [f"{table.rows[key]}: {text(row)}" for key, row in table.candidates(slot).items()]


def note(batch: BatchSpan, slot: int) -> str:
    """What is unusual about a slot, in a word or two."""
    assert batch.table
    status, result = batch.table.status(slot), batch.table.failure(slot)
    if status == "waiting" and batch.ended is not None:  # Its process died.
        return "not finished"
    if result:
        return APART.get(result.kind, f"failed: {result.kind}")
    return "" if status in ("answered", "reused") else status.replace("_", " ")


def excerpt(batch: BatchSpan, most: int) -> list[int]:
    """The slots to show where only some fit, in order: corrected and failed ones, and then the first."""
    table = batch.table
    assert table
    failed = (slot for _, slots in batch.failure_events() for slot in slots)
    unusual = [*islice(table.corrections, most // 3), *islice(failed, min(batch.failed, most // 3))]
    first = islice(table.in_order() if batch.not_sampled else range(batch.total), most)
    return sorted(islice(dict.fromkeys([*unusual, *first]), most))


class _Tally:
    """Counts the model's labels. It reads each event once, so a frame costs nothing for earlier records."""

    def __init__(self, batch: BatchSpan) -> None:
        self.labelled = [field for field in fields(batch) if field.labels]
        self._counts = [Counter[str]() for _ in self.labelled]
        self._read: Counter[str] = Counter()  # How many results of each attempt.
        self._answers = 0

    def counts(self, batch: BatchSpan, table: RecordTable) -> list[Counter[str]]:
        for attempt in batch.attempts:
            new, self._read[attempt.id] = attempt.results[self._read[attempt.id] :], len(attempt.results)
            self._add(
                [*chain.from_iterable(each.values for each in new if isinstance(each, ev.RecordsAnswered))]
            )
        overruled = [table.answers[slot] for slot in _answered(table, [*table.corrections, *table.disputes])]
        if self._answers - len(overruled) + len(table.corrections) != table.answered:
            # A slot was answered twice, as by retries of two copies of the batch.
            self._counts, self._answers = [Counter() for _ in self.labelled], 0
            self._add([table.answers[slot] for slot in _answered(table, range(batch.total))])
        corrected = list(table.corrections.values())
        return [
            counts + Counter(_labels(field, corrected)) - Counter(_labels(field, overruled))
            for field, counts in zip(self.labelled, self._counts, strict=True)
        ]

    def _add(self, answers: list[Any]) -> None:
        self._answers += len(answers)
        for field, counts in zip(self.labelled, self._counts, strict=True):
            counts.update(_labels(field, answers))


def _answered(table: RecordTable, slots: Iterable[int]) -> Iterator[int]:
    return (slot for slot in slots if isinstance(table.results[slot], ev.RecordsAnswered))


def _labels(field: Field, answers: list[Any]) -> Iterator[str]:
    return map(text, answers if field.key is None else map(field.of, answers))


_tallies: weakref.WeakKeyDictionary[BatchSpan, _Tally] = weakref.WeakKeyDictionary()


def label_counts(batch: BatchSpan) -> list[tuple[Field, dict[str, int]]]:
    """For each field that has labels, how many answers have each of them, corrections applied."""
    if not batch.table or batch.mends or batch.kind not in ("llm_map", "llm_batch"):
        return []
    with batch.trace.lock:
        if batch not in _tallies:
            _tallies[batch] = _Tally(batch)
        tally = _tallies[batch]
        counted = tally.counts(batch, batch.table) if tally.labelled else []
    return [
        (field, {label: counts[label] for label in map(text, field.labels or ())})
        for field, counts in zip(tally.labelled, counted, strict=True)
    ]


def late_changes_sentence(run: RunSpan) -> str:
    """A sentence on the corrections and retries that the run's code may not have seen, or nothing."""
    if run.ended is None:
        return ""
    total = sum(each.late_changes() for each in run.chain())
    made = [*chain(*map(_correction_times, run.chain()))]
    after = sum(time >= run.ended for time in made)
    late = [plural(after, "correction")] if after else []
    if total > len(made):
        late.append(f"{plural(total - len(made), 'answer')} from a retry")
    if not late and (verdicts := _late_verdicts(run)):
        late.append(plural(verdicts, "verdict"))
    end = "this answer" if run.status == "returned" else "the run's end"
    said = [f"{' and '.join(late)} came after {end}."] if late else []
    if during := len(made) - after:
        said.append(
            f"{plural(during, 'correction')} came during the run, maybe after its code had the answer."
        )
    return " ".join(said)


def _late_verdicts(run: RunSpan) -> int:
    """How many came after a run whose code asked for corrected figures. Those change even if no answer does."""
    runs, ended = run.chain(), labels.stamp(run.ended or 0)
    code = "\n".join(cell.code for each in runs for cell in each.cells())
    means = [f"{name}.mean(" for name in _BATCH.findall(code)]  # Any other is that of pandas.
    if run.status != "returned" or not any(call in code for call in (".counts(", ".regress(", *means)):
        return 0
    tables = {batch.table for each in runs for batch in each.batch_spans() if batch.table}
    given = (each for table in tables for each in list(table.given.values()))
    return sum(any(label["how"] == "drawn" and label["time"] > ended for label in each) for each in given)


def late_changes_and_advice(run: RunSpan) -> str:
    advice = "replay() computes it again" if run.status == "returned" else "resume() applies them"
    said = late_changes_sentence(run)
    return f"{said} {advice}, and pays for no answer twice." if said else ""


def _correction_times(run: RunSpan) -> Iterator[float]:
    for batch in (batch for cell in run.cells() if cell.finished for batch in cell.batches):
        yield from batch.changed_at
    for child in run.children:
        yield from _correction_times(child)
