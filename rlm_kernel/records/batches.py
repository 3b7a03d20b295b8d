"""Makes a `Batch`: a new one that its calls fill, or one for a batch that a trace holds."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from ..answers.failure import Failure, refuse_failures
from ..answers.returns import ReturnType
from ..audit import auditing
from ..audit.audit import Findings
from ..errors import BudgetError, CallError, ConfigError, Halt, RLMError, TraceError
from ..inputs.documents import remarks
from ..kernels.host import Host
from ..repl import scope
from ..settings import validate
from ..support.sampling import shuffled
from ..trace import events as ev
from ..trace.run_span import RunSpan
from ..trace.spans import BatchSpan
from ..views import unwatched
from . import amend, indexes, readable, rows, standalone
from .batch import NOT_SAMPLED, Batch, new_batch
from .batch_settings import BatchSettings
from .estimate import CostEstimate
from .ledger import Ledger
from .recall import record_key
from .request import STORED, BatchRequest, Fill, Origin, Placement
from .rows import Records
from .table import UNSTORED

# Takes the batch's ledger, where the items to ask for stand, a function that fills the nth of them, and for a
# retry the kinds of their failures.
Send = Callable[[Ledger, Placement, Fill, set[str]], None]

_ONLY_THE_VARIABLE = (
    "This batch is in a child's or the sandbox's kernel, so only the variable is corrected. "
    "For the cache and an export to have the correction, make it in the records table too."
)


def sender(request: BatchRequest, model: Any, kept: BatchSettings) -> Send:
    """What sends some records in a request like this: to the run whose code is calling, or to a tree of their own."""

    def send(ledger: Ledger, place: Placement, fill: Fill, causes: set[str]) -> None:
        part = _with_records(request, ledger.records, place)
        if (inside := scope.find()) is None:
            standalone.sub_calls(part, ledger, fill, model, kept, causes)
        else:
            part = replace(part, model=kept.enter(inside, model, causes))
            scope.waiting(lambda: inside.sub_calls(part, ledger.return_type, fill))

    return send


def _with_records(request: BatchRequest, records: Records, place: Placement) -> BatchRequest:
    items = records.at(place.slots)
    slots = range(len(records)) if place.slots is None else place.slots
    if any(item is UNSTORED for item in items):
        raise ConfigError(
            "The trace holds only the records that were sampled or sent. To ask for the rest, pass all the records "
            "to the same call again with cache=True, which pays only for those. retry(rest=False) mends a sample."
        )
    refuse_failures(items)  # Also as the text that the items have become.
    remarks.tell(request.kind, records.attachments.remarks())
    notices = [rows.missing(items)]
    if request.dedupe and place.index:
        notices.append(rows.apart_by_index(items, records.index_fields))
    return replace(
        request,
        place=place,
        items=items,
        unreadable=[
            (at, records.unreadable[slot]) for at, slot in enumerate(slots) if slot in records.unreadable
        ],
        notice=" ".join(filter(None, notices)),
        images=records.attachments.among(items),
        layouts=[records.layouts.get(slot) for slot in slots] if records.layouts else None,
    )


def _draw(count: int, sample: Any) -> list[int] | None:
    """The slots of a sample, or None if it is all of them."""
    if sample is not None and (isinstance(sample, bool) or not hasattr(sample, "__index__") or sample < 1):
        raise ConfigError(f"sample must be a number of records, at least 1, not {sample!r}.")
    return None if sample is None or sample >= count else sorted(islice(shuffled(count, "sample"), sample))


def estimate(request: BatchRequest, ledger: Ledger, model: Any, sample: int | None = None) -> CostEstimate:
    part = _with_records(request, ledger.records, Placement(_draw(len(ledger.records), sample)))
    if (inside := scope.find()) is None:
        return standalone.estimate(part, ledger, model)
    return scope.waiting(lambda: inside.estimate(replace(part, model=model), ledger.return_type))


def gather(ledger: Ledger, send: Send, sample: int | None = None) -> Batch:
    """Fill a new `Batch`."""
    inside = scope.find() if unwatched.trees else None
    is_unwatched = isinstance(inside, Host) and inside.caller.tree in unwatched.trees
    ledger.ask, ledger.store_corrections, ledger.audit = (
        _Asker(send, becomes_last=not is_unwatched),
        _store_corrections,
        _audit,
    )
    if slots := _draw(len(ledger.records), sample):
        ledger.origins = [Origin("not_sampled")] * len(ledger.records)
        for slot in slots:
            ledger.origins[slot] = None
    return new_batch(ledger).retry(rest=False)


def _request(start: ev.BatchStarted) -> BatchRequest:
    return BatchRequest(items=[], **{name: getattr(start, name) for name in STORED})


def _ask_judge(findings: Findings, records: list[Any], model: Any) -> list[Any]:
    """A model's answers, one record a call. What it has answered before a failure or a stop is not asked again."""
    start, kept, last = findings.batch.start, findings.checks.answers, scope.state.last_batch
    request = replace(_request(start), per_call=1)
    new = list({key: record for record in records if (key := record_key(record)) not in kept}.values())
    ledger = Ledger(
        start.kind, Records.of(new, findings.batch.trace.images.ids), None, findings.labelling.return_type
    )
    try:
        gather(ledger, sender(request, model, BatchSettings(calls_only=True, is_judge=True)))
    finally:
        batch, scope.state.last_batch = scope.state.last_batch, last
        found = dict(zip(map(record_key, new), batch, strict=True)) if batch and batch is not last else {}
        kept |= {key: answer for key, answer in found.items() if not isinstance(answer, Failure)}
    return [kept.get(key, found.get(key)) for key in map(record_key, records)]


_audit = partial(auditing.audit, _ask_judge)


def _store_corrections(batch: BatchSpan | None, data: dict[int, Any]) -> list[int]:
    """Store the user's corrections, and give the slots to set. A run's own code makes its own whenever it runs."""
    if batch is None:  # Its trace is in another process.
        if scope.is_console_line():
            print(_ONLY_THE_VARIABLE, file=sys.stderr)
        return list(data)
    inside = scope.find() if scope.is_model_code() else None
    line = inside.console_line if isinstance(inside, Host) else None
    if line == "typed" or not scope.is_model_code():
        amend.correct(batch, data)
    elif line == "repeated" and (table := batch.table):
        # It was stored when it was typed, and the user may have changed it since.
        return [slot for slot in data if slot not in table.corrections and slot not in table.withdrawn]
    return list(data)


class _Asker:
    """A ledger's `ask`: sends the records of some failures, and puts the results in their place.

    Without `becomes_last`, as in a Recompute, its batch never takes the place of `rlm.last_batch`.
    """

    def __init__(self, send: Send, *, asked: bool = False, becomes_last: bool = True) -> None:
        self._send, self._asked, self._becomes_last = send, asked, becomes_last

    def __call__(self, batch: Batch, ledger: Ledger, wanted: list[Failure], put: Fill, **limits: Any) -> None:
        if limits:
            scope.refuse_in_model_code("retry() with a limit")
            ledger.limits.update(validate(limits))
        causes = {failure.kind for failure in wanted} if self._asked else set()
        self._asked = True
        slots, first = [failure.index for failure in wanted], ledger.span
        whole = ledger.batch is None and slots == list(range(len(ledger.records)))
        labels = indexes.labels(ledger.index, slots)
        # A failure that the user put in an answer's place asks for a new answer, and so for a new batch.
        anew = not all(failure.asker for failure in wanted)
        sampled = _has_unsampled(batch.failures) and not _has_unsampled(wanted)
        total = len(ledger.records) if sampled and ledger.batch is None else None
        mends = None if anew else ledger.batch
        place = Placement(
            None if whole else slots, mends, indexes.form(ledger.index), labels, total, sampled, anew
        )
        began = False
        unfilled, retry_elsewhere = bytearray([1]) * len(slots), None

        def fill(nth: int, result: Any, origin: Origin) -> None:
            nonlocal began, retry_elsewhere
            began = True
            put(nth, result, origin)
            unfilled[nth] = isinstance(result, Failure) and result.kind == "interrupted"
            is_elsewhere = first and origin.span and first.id not in origin.span.trace.spans
            retry_elsewhere = origin.span if is_elsewhere else None

        before = scope.state.last_batch
        if self._becomes_last:
            scope.state.last_batch = batch
        try:
            self._send(ledger, place, fill, causes)
        except (RLMError, Halt) as error:
            kind = getattr(error, "status", getattr(error, "kind", "error"))
            if isinstance(error, ConfigError) and not began and kind != "auth":
                scope.state.last_batch = before  # A mistyped call must not push out paid work.
                if causes and not isinstance(error, CallError):
                    raise  # Nothing was asked, so the failures keep their causes.
            kind = "budget" if isinstance(error, BudgetError) else kind
            message = getattr(error, "message", str(error))
            # Records that were refused as a whole stay outside the sample.
            for nth, is_open in enumerate(unfilled):
                if is_open and (began or wanted[nth].kind != "not_sampled"):
                    put(nth, Failure(nth, kind, message), Origin("failed"))
            raise
        finally:
            if first and retry_elsewhere and ledger.kind != "rlm_batch":
                _copy_to_first_trace(first, retry_elsewhere, slots)


def _has_unsampled(failures: list[Failure]) -> bool:
    return any(failure.kind == "not_sampled" for failure in failures)


def _copy_to_first_trace(first: BatchSpan, retry: BatchSpan, slots: list[int]) -> None:
    """Give the `first` batch the answers of a retry that was made in another run, and so lies in that run's trace."""
    answers = (event for event in retry.results if isinstance(event, ev.RecordsAnswered))
    id = f"{retry.id}.copy"
    events: list[ev.Event] = [replace(retry.start, id=id, parent=first.id, mends=first.id, index=None)]
    assert first.table and retry.table
    if new := [at for at, slot in enumerate(slots) if first.table.records[slot] is UNSTORED]:
        records, labels = retry.table.records, retry.table.labels
        found: dict[str, Any] = {
            "records": [records[at] for at in new],
            "labels": [labels[at] for at in new] if labels else None,
            "layouts": [retry.table.layouts.get(at) for at in new] if retry.table.layouts else None,
        }
        events.append(ev.RecordsAdded(parent=id, slots=[slots[at] for at in new], **found))
    events += (
        replace(each, parent=id, slots=[slots[at] for at in each.slots], call=None) for each in answers
    )
    amend.add(first, [*events, ev.BatchEnded(parent=id, answered=retry.answered)])


def of_run(run: RunSpan) -> list[Batch]:
    amend.refresh(run.trace)
    return list(map(of_span, readable.listed_batches(run)))


def of_span(span: BatchSpan) -> Batch:
    """A new `Batch` with what the trace holds. Where the run's process is gone, a class's values are plain data."""
    if (table := span.table) is None:
        raise TraceError(
            "This trace holds calls and no records, as one that was saved with data=False does. "
            "Load the run from its folder, or save() it with its data."
        )
    with span.trace.lock:
        ledger = replace(table.ledger or _ledger(span), origins=[], batch=span.id, span=span)
        results = [_result(span, ledger, slot) for slot in range(span.total)]
    return new_batch(ledger, results)


def _ledger(span: BatchSpan) -> Ledger:
    start, table = span.start, span.table
    assert table is not None
    index = indexes.rebuild(start.index, table.labels or []) if start.index else None
    records = Records.of(list(table.records), span.trace.images.ids, table.layouts)
    return_type = None if start.schema is None else ReturnType(start.schema, patterns=False)
    ledger = Ledger(
        span.kind,
        records,
        index,
        return_type,
        store_corrections=_store_corrections,
        audit=_audit,
        system=start.system,
    )
    if start.kind != "rlm_batch" and span.model:
        failed = (each for each in span.results if isinstance(each, ev.RecordsFailed))
        records.unreadable = {
            slot: each.message for each in failed if each.kind == "unreadable" for slot in each.slots
        }
        kept = BatchSettings(calls_only=True, recorded=span.model["name"], run=span.trace.run)
        ledger.ask = _Asker(sender(_request(start), None, kept), asked=True)
    return ledger


def _result(span: BatchSpan, ledger: Ledger, slot: int) -> tuple[Any, Origin]:
    assert span.table is not None
    status, result = span.table.status(slot), span.table.results[slot]
    origin = Origin(status, result.call if result else None)
    if status == "not_sampled":
        return Failure(slot, status, NOT_SAMPLED), origin
    if status == "waiting":
        return Failure(slot, "interrupted", "The batch was stopped before this item."), origin
    if status == "failed" and isinstance(result, ev.RecordsFailed):
        return Failure(slot, result.kind, result.message), origin
    try:
        if span.kind == "rlm_batch":
            return span.trace.spans[origin.call].value, origin
        return ledger.read(slot, span.table.value(slot)), origin
    except TraceError as lost:
        return Failure(slot, "unreadable", str(lost)), origin
