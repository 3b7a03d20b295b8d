"""`Batch.audit`: has a judge check a random sample, or starts the user's review of one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import takewhile
from typing import Any

from .. import values
from ..answers.failure import Failure
from ..errors import CallError, ConfigError, ReturnTypeError, RLMError
from ..models.model import Model
from ..records import amend, indexes
from ..records.ledger import Ledger
from ..records.recall import record_key
from ..repl import scope
from ..views import show
from . import audit as audits
from .audit import Audit, Findings, Review
from .labelling import Labelling

# Takes records and a model, and gives its answers.
AskModel = Callable[[Findings, list[Any], Any], list[Any]]


def audit(ask_model: AskModel, ledger: Ledger, size: int, judge: Any, field: str | None, seed: int) -> Audit:
    scope.refuse_in_model_code("audit")
    for name, number, least in (("n", size, 1), ("seed", seed, 0)):
        if isinstance(number, bool) or not hasattr(number, "__index__") or number < least:
            raise ConfigError(f"{name} must be a whole number of at least {least}, not {number!r}.")
    labelling = Labelling(ledger.return_type, field)
    if (batch := ledger.span) is None or (table := batch.table) is None:
        raise ConfigError(
            "This batch has no trace to keep an audit in: it is empty, a copy, or was never sent."
        )
    amend.refresh(batch.trace)
    store, name, size, seed = (
        partial(amend.add, batch, notebook=False),
        _judge_name(judge),
        int(size),
        int(seed),
    )
    if judge is None:
        show.require_reviewer()
    before = table.audits.find(field, name, seed)
    # Two functions may share a name, and known answers may have been edited. A model's name says who it is.
    anew = before is not None and not isinstance(judge, str | None) and before.asked is not judge
    findings = Findings(batch, audits.begin(batch, field, name, seed, store, anew=anew), labelling)
    findings.checks.asked, review = judge, None
    try:
        if judge is None:
            review = Review(findings, size, store)
        else:
            _ask(judge, findings, audits.draw(table, findings.checks, size), ledger, store, ask_model)
        return Audit(findings, ledger.index, show.audit(findings, review))
    finally:
        amend.write_notebook(batch.trace)


def _is_known_answers(judge: Any) -> bool:
    return isinstance(judge, Mapping) or values.is_pandas(judge, "Series")


def _judge_name(judge: Any) -> str:
    if judge is None:
        return ""
    if isinstance(judge, Model):
        caveat = f" ({judge.info.caveat.rstrip('.')})" if judge.info.caveat else ""
        return f"the model {judge.info.name}{caveat}"
    if isinstance(judge, str):
        return f"the model {judge}"
    if _is_known_answers(judge):
        return "known answers"
    if callable(judge):
        return f"the function {getattr(judge, '__name__', type(judge).__name__)}"
    raise ConfigError(
        "judge takes a model, a function of the record, or a Series or mapping of known answers, "
        f"not {values.preview(judge, 60)}."
    )


def _ask(
    judge: Any, findings: Findings, slots: list[int], ledger: Ledger, store: audits.Store, ask_model: AskModel
) -> None:
    """Get the judge's verdicts, and store them up to the first that is missing: those are still a random sample."""
    table, labelling = findings.table, findings.labelling
    if _is_known_answers(judge):
        slots = [*findings.checks.verdicts, *slots]
        answers: Any = _look_up(judge, ledger, slots)
    elif isinstance(judge, str | Model):
        records = [table.records[slot] for slot in slots]
        answers = _model_answers(partial(ask_model, findings, records, judge), findings, records)
    else:
        answers = (judge(table.records[slot]) for slot in slots)
    codes: dict[int, int] = {}
    try:
        for slot, answer in zip(slots, answers, strict=True):
            codes[slot] = _code(answer, labelling, table.label(slot))
    finally:
        if codes:
            store([audits.checked(findings, codes)])


def _model_answers(ask: Callable[[], list[Any]], findings: Findings, records: list[Any]) -> Iterator[Any]:
    """A model's answers. If it is stopped, those that it has given so far come before the error."""
    try:
        answers = ask() if records else []
    except (KeyboardInterrupt, RLMError):
        known = findings.checks.answers
        yield from map(known.get, takewhile(known.__contains__, map(record_key, records)))
        raise
    yield from answers


def _look_up(known: Any, ledger: Ledger, slots: list[int]) -> list[Any]:
    labels = slots if ledger.index is None else ledger.index.take(slots).tolist()
    is_series = values.is_pandas(known)
    if is_series and ledger.index is None:
        indexes.require_positions(known.index, len(ledger.records), "judge")
    if is_series and (ledger.index is None or known.index.equals(ledger.index)):
        return list(known.iloc[slots])
    if len(set(labels)) < len(labels) or (is_series and not known.index.is_unique):
        raise ConfigError(
            "Known answers go by the records' index, and a label is repeated there or in theirs."
        )
    if lacking := [label for label in labels if label not in known]:
        raise ConfigError(
            f"The known answers lack {len(lacking):,} of the {len(labels):,} records that were drawn, such as "
            f"{lacking[0]!r}. Only a random sample can correct counts, so they must cover it. For others use correct()."
        )
    return [known.loc[label] if is_series else known[label] for label in labels]


def _code(answer: Any, labelling: Labelling, label: Any) -> int:
    """The number of the label in a judge's answer, which is the label alone or a whole answer that has it."""
    if isinstance(answer, Failure):
        raise CallError(
            f"The judge gave no verdict on record {label!r} ({answer.kind}): {answer.message} "
            "Call audit again to go on.",
            answer.kind,
        )
    try:
        is_whole = labelling.field and isinstance(values.jsonable(answer), dict)
        return labelling.of_answer(answer) if is_whole else labelling.code(values.native(answer))
    except ReturnTypeError as mismatch:
        raise ConfigError(
            f"The judge's verdict on record {label!r}, {values.preview(answer, 60)}, does not fit: {mismatch}."
        ) from None
