"""Makes a `Batch`: a new one that its calls fill, or one for a batch that a trace holds."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, islice, repeat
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
from . import amend, indexes, readable, reruns, rows, standalone
from .batch import Batch, ask_for, new_batch
from .batch_settings import BatchSettings
from .chunks import UNSTORED, assign
from .estimate import CostEstimate
from .ledger import Ledger
from .request import NOT_SAMPLED, OF_A_JUDGE, STOPPED, STORED, BatchRequest, Fill, Origin, Placement
from .rows import Records

# Takes the batch's ledger, where the items to ask for stand, a function that fills positions among them, and for a
# retry the kinds of their failures.
Send = Callable[[Ledger, Placement, Fill, set[str]], None]

_IN_A_RUN = ("cache", "repeat", "quiet")  # The settings that a batch may have of its own there.
_ONLY_THE_VARIABLE = (
    "This batch is in a child's or the sandbox's kernel, so only the variable is corrected. "
    "To keep the correction, make it in the records table too."
)


def sender(request: BatchRequest, model: Any, settings: dict[str, Any], kept: BatchSettings) -> Send:
    """What sends some records in a request like this: to the run whose code is calling, or to a tree of their own."""

    def send(ledger: Ledger, place: Placement, fill: Fill, causes: set[str]) -> None:
        part = _with_records(request, ledger.records, place)
        if (inside := scope.find()) is None:
            standalone.sub_calls(part, ledger, fill, _keywords(model, settings), kept, causes)
        else:
            _check_for_a_run(request, {} if causes else settings)
            part = replace(part, model=kept.enter(inside, model, causes))
            scope.waiting(lambda: inside.sub_calls(part, ledger.return_type, fill))

    return send


def _keywords(model: Any, settings: dict[str, Any]) -> dict[str, Any]:
    return settings if model is None else settings | {"sub_model": model}


def _check_for_a_run(request: BatchRequest, settings: dict[str, Any]) -> None:
    if others := settings.keys() - set(_IN_A_RUN):
        raise ConfigError(
            f"Inside a run, {request.kind} cannot set {min(others)}: the whole run shares it. "
            f"It may set {', '.join(_IN_A_RUN)}."
        )


def _with_records(request: BatchRequest, records: Records, place: Placement) -> BatchRequest:
    items = records.at(place.slots)
    slots = range(len(records)) if place.slots is None else place.slots
    for chunk in items.chunks.values():
        if any(map(operator.is_, chunk, repeat(UNSTORED))):
            raise ConfigError(
                "The trace holds only the records that were sampled or sent. To ask for the rest, pass all the records "
                "to the same call again, which pays only for those. retry(rest=False) mends a sample."
            )
        refuse_failures(chunk.load())  # Also as the text that the items have become.
    remarks.tell(request.kind, records.attachments.remarks())
    notices = [rows.missing(items)]
    if request.dedupe and place.index:
        notices.append(rows.apart_by_index(items, records.index_fields))
    return replace(
        request,
        place=place,
        items=items,
        afresh=request.afresh or place.anew,
        unreadable=[
            (at, records.unreadable[slot]) for at, slot in enumerate(slots) if slot in records.unreadable
        ]
        if records.unreadable
        else [],
        notice=" ".join(filter(None, notices)),
        images=records.attachments.among(items),
        layouts=[records.layouts.get(slot) for slot in slots] if records.layouts else None,
    )


def _draw(count: int, sample: Any) -> list[int] | None:
    """The slots of a sample, or None if it is all of them."""
    if sample is not None and (isinstance(sample, bool) or not hasattr(sample, "__index__") or sample < 1):
        raise ConfigError(f"sample must be a number of records, at least 1, not {sample!r}.")
    return None if sample is None or sample >= count else sorted(islice(shuffled(count, "sample"), sample))


def estimate(
    request: BatchRequest, ledger: Ledger, model: Any, settings: dict[str, Any], sample: int | None = None
) -> CostEstimate:
    part = _with_records(request, ledger.records, Placement(_draw(len(ledger.records), sample)))
    if (inside := scope.find()) is None:
        return standalone.estimate(part, ledger, _keywords(model, settings))
    _check_for_a_run(request, settings)
    part = replace(part, model=model)
    return scope.waiting(lambda: inside.estimate(part, ledger.return_type))


def gather(ledger: Ledger, send: Send, sample: int | None = None) -> Batch:
    """Fill a new `Batch`."""
    inside, count = scope.find() if unwatched.trees else None, len(ledger.records)
    is_unwatched = isinstance(inside, Host) and inside.caller.tree in unwatched.trees
    ledger.ask = _Asker(send, becomes_last=not is_unwatched)
    slots = _draw(count, sample)
    # Until they are asked for, the slots share one failure. Millions of their own would take too much memory.
    waiting = Failure(0, *STOPPED)
    results = [waiting] * count if slots is None else [Failure(slot, *NOT_SAMPLED) for slot in range(count)]
    for slot in slots or ():
        results[slot] = waiting
    return ask_for(new_batch(linked(ledger), results), ledger, slots or range(count))


def linked(ledger: Ledger) -> Ledger:
    """The ledger, with the functions by which its batch acts on a trace."""
    ledger.keep, ledger.refresh = _keep, _refresh
    ledger.audit, ledger.compare = partial(auditing.audit, _ask_judge), partial(auditing.compare, _ask_judge)
    return ledger


def _request(start: ev.BatchStarted) -> BatchRequest:
    return BatchRequest(items=[], repeat=start.repeat, **{name: getattr(start, name) for name in STORED})


def _ask_judge(findings: Findings, records: list[Any], model: Any) -> Iterator[Any]:
    """A model's answers, one record a call. If it is stopped, those that it has given come before the error."""
    start = findings.batch.start
    request = replace(_request(start), per_call=1, dedupe=True, distill=None, repeat=OF_A_JUDGE)
    records_of = Records.of(records, findings.batch.trace.images.ids)
    wanted = findings.labelling.return_type
    if wanted.rows is not None:  # An audit may offer more candidates than the batch did.
        most = max(len(record["candidates"]) for record in records)
        wanted = ReturnType(
            wanted.marked | {"enum": [*range(1, max(most + 1, len(wanted.marked["enum"]))), None]}
        )
    ledger = linked(Ledger(start.kind, records_of, None, wanted))
    ledger.ask = _Asker(sender(request, model, {}, BatchSettings(calls_only=True)), becomes_last=False)
    answers, stop = new_batch(ledger, [Failure(0, *STOPPED)] * len(records)), None
    try:
        ask_for(answers, ledger, range(len(records)))
    except (KeyboardInterrupt, RLMError) as error:
        stop = error
    if ledger.batch or not stop:
        yield from answers
    if stop:
        raise stop


def _refresh(batch: BatchSpan) -> None:
    if not scope.is_model_code():  # A run's code must see the same when it runs again.
        amend.refresh(batch.trace, batch)


def _keep(batch: BatchSpan | None, data: dict[int, Any], positions: bool, insist: bool) -> list[int]:
    """Store the user's corrections, and give the slots that are only to be set in the list.

    A run's own code is no person, and makes its corrections again whenever it runs.
    """
    if batch is None or batch.table is None:  # Its trace is in another process.
        if scope.is_console_line():
            print(_ONLY_THE_VARIABLE, file=sys.stderr)
        return list(data)
    inside = scope.find() if scope.is_model_code() else None
    line = inside.console_line if isinstance(inside, Host) else None
    if line == "repeated":  # It was stored when it was typed, and the user may have changed it since.
        return [slot for slot in data if slot not in batch.table.given]
    if scope.is_model_code() and line != "typed":
        return list(data)
    given, notices = reruns.new_corrections(batch, data, positions=positions, insist=insist)
    for notice in notices:
        print(notice, file=sys.stderr)
    if len(rows := scope.waiting(lambda: amend.label(batch, given))) > len(given):
        print(f"Corrected {len(rows):,} rows, as identical records share a label.", file=sys.stderr)
    return []


class _Asker:
    """A ledger's `ask`: sends the records of some slots, and puts the results in their place.

    Without `becomes_last`, as in a Recompute, its batch never takes the place of `rlm.last_batch`.
    """

    def __init__(self, send: Send, *, asked: bool = False, becomes_last: bool = True) -> None:
        self._send, self._asked, self._becomes_last = send, asked, becomes_last

    def __call__(self, batch: Batch, ledger: Ledger, slots: Sequence[int], put: Fill, **limits: Any) -> None:
        if limits:
            scope.refuse_in_model_code("retry() with a limit")
            ledger.limits.update(validate(limits))
        causes = {batch[slot].kind for slot in slots} if self._asked else set()
        self._asked, first = True, ledger.span
        place = _placement(batch, ledger, slots, causes)
        began = False
        unfilled, retry_elsewhere = bytearray([1]) * len(slots), None

        def fill(positions: Sequence[int], results: Sequence[Any], origin: Origin) -> None:
            nonlocal began, retry_elsewhere
            began, own = True, positions if place.slots is None else [slots[at] for at in positions]
            is_stopped = origin.status == "failed" and results[0].kind == "interrupted"
            if Failure in set(map(type, results)):
                results = [_at(slot, each) for slot, each in zip(own, results, strict=True)]
            put(own, results, origin)
            assign(unfilled, positions, bytes([is_stopped]) * len(positions))
            is_elsewhere = first and origin.span and first.id not in origin.span.trace.spans
            retry_elsewhere = origin.span if is_elsewhere else None

        before = scope.state.last_batch
        if self._becomes_last:
            scope.state.last_batch = batch
        try:
            self._send(ledger, place, fill, causes)
        except BaseException as error:
            kind, message = _cause(error)
            if isinstance(error, ConfigError) and not began and kind != "auth":
                if scope.state.last_batch is batch:  # A mistyped call must not push out paid work.
                    scope.state.last_batch = before
                if causes and not isinstance(error, CallError):
                    raise  # Nothing was asked, so the failures keep their causes.
            # Records that were refused as a whole stay outside the sample.
            left = [slot for slot in compress(slots, unfilled) if began or batch[slot].kind != "not_sampled"]
            put(
                left,
                [Failure(slot, kind, message) for slot in left],
                Origin("failed", None, ledger.batch, ledger.span),
            )
            raise
        finally:
            if first and retry_elsewhere and ledger.kind != "rlm_batch":
                _copy_to_first_trace(first, retry_elsewhere, slots)


def _at(slot: int, result: Any) -> Any:
    return Failure(slot, result.kind, result.message) if isinstance(result, Failure) else result


def _cause(error: BaseException) -> tuple[str, str]:
    """The kind and message for the slots that an error left with no result."""
    if not isinstance(error, RLMError | Halt):
        return STOPPED
    kind = (
        "budget"
        if isinstance(error, BudgetError)
        else getattr(error, "status", getattr(error, "kind", "error"))
    )
    return kind, getattr(error, "message", str(error))


def _placement(batch: Batch, ledger: Ledger, slots: Sequence[int], causes: set[str]) -> Placement:
    is_all, is_first = len(slots) == len(batch), ledger.batch is None
    # A failure that the user put in an answer's place asks for a new answer, and so for a new batch.
    anew = bool(ledger.origins) and any(ledger.origin(slot).status == "corrected" for slot in slots)
    sampled = (
        not is_all
        and "not_sampled" not in causes
        and any(each.kind == "not_sampled" for each in batch.failures)
    )
    return Placement(
        slots=None if is_all and is_first else list(slots),
        mends=ledger.batch,
        index=indexes.form(ledger.index),
        labels=indexes.labels(ledger.index, slots),
        total=len(batch) if sampled and is_first else None,
        sampled=sampled,
        anew=anew,
    )


def _copy_to_first_trace(first: BatchSpan, retry: BatchSpan, slots: Sequence[int]) -> None:
    """Give the `first` batch the answers of a retry that was made in another run, and so lies in that run's trace."""
    answers = (event for event in retry.results if isinstance(event, ev.RecordsAnswered))
    id = f"{retry.id}.copy"
    events: list[ev.Event] = [replace(retry.start, id=id, parent=first.id, mends=first.id, index=None)]
    assert first.table and retry.table
    if new := [at for at, slot in enumerate(slots) if first.table.records[slot] is UNSTORED]:
        records, labels = retry.table.records, retry.table.labels
        found: dict[str, Any] = {
            "records": records.at(new),
            "labels": [labels[at] for at in new] if labels else None,
            "layouts": [retry.table.layouts.get(at) for at in new] if retry.table.layouts else None,
        }
        events.append(ev.RecordsAdded(parent=id, slots=[slots[at] for at in new], **found))
    for each in answers:
        moved: dict[str, Any] = (
            {"tested": [slots[at] for at in each.tested]} if isinstance(each, ev.RecordsPredicted) else {}
        )
        events.append(replace(each, parent=id, slots=[slots[at] for at in each.slots], call=None, **moved))
    amend.add(first, [*events, ev.BatchEnded(parent=id, answered=retry.answered)])


def of_run(run: RunSpan) -> list[Batch]:
    amend.refresh(run.trace)
    return list(map(of_span, readable.listed_batches(run)))


def of_span(span: BatchSpan) -> Batch:
    """A new `Batch` with what the trace holds. Where the run's process is gone, a class's values are plain data."""
    if (table := span.table) is None:
        raise TraceError(
            "This trace holds calls and no records, as one that was saved with data=False does. "
            "Load the run from its folder, or if it was made with trace_data=False, make its call again."
        )
    with span.trace.lock:
        ledger = replace(table.ledger or _ledger(span), origins={}, batch=span.id, span=span)
        return new_batch(ledger, list(map(ledger.result, range(span.total))))


def _ledger(span: BatchSpan) -> Ledger:
    start, table = span.start, span.table
    assert table is not None
    index = indexes.rebuild(start.index, table.labels or []) if start.index else None
    records = Records.of(table.records, span.trace.images.ids, table.layouts)
    return_type = None if start.schema is None else ReturnType(start.schema, patterns=False)
    ledger = linked(Ledger(span.kind, records, index, return_type, system=start.system))
    if start.kind != "rlm_batch" and span.model:
        failed = (each for each in span.results if isinstance(each, ev.RecordsFailed))
        records.unreadable = {
            slot: each.message for each in failed if each.kind == "unreadable" for slot in each.slots
        }
        kept = BatchSettings(calls_only=True, recorded=span.model["name"], run=span.trace.run)
        ledger.ask = _Asker(sender(_request(start), None, {}, kept), asked=True)
    return ledger
