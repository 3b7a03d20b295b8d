"""`Batch.audit`: has a judge check a random sample, or starts the user's review of one."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import values
from ..answers.failure import Failure
from ..errors import CallError, ConfigError, ReturnTypeError
from ..models.model import Model
from ..records import amend, indexes, labels
from ..records.ledger import Ledger
from ..repl import scope
from ..views import show
from .audit import Audit, Findings, Review
from .checks import AuditName, Audits
from .labelling import Labelling

# Takes records and a model, and gives its answers.
AskModel = Callable[[Findings, list[Any], Any], Iterable[Any]]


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
    size = int(size)
    if judge is None:
        show.require_reviewer()
    named, before = _audit_of(judge, AuditName(field, _judge_name(judge), int(seed)), Audits.of(table))
    findings, review = Findings(batch, named, labelling), None
    try:
        if judge is None:
            review = Review(findings, size)
        else:
            _ask(judge, findings, max(size, before), ledger, ask_model)
        return Audit(findings, ledger.index, show.audit(findings, review))
    finally:
        amend.write_notebook(batch.trace)


def _audit_of(judge: Any, name: AuditName, audits: Audits) -> tuple[AuditName, int]:
    """The audit that this judge goes on with or begins, and how many records it must check again.

    People and a model's name say who they are. Two functions may share a name, and known answers may be edited.
    """
    if isinstance(judge, str | None):
        return name, 0
    earlier = [
        each for each, asked in audits.judges.items() if asked is judge and each._replace(began="") == name
    ]
    if earlier and not _is_known_answers(judge):
        return earlier[-1], 0
    name = name._replace(began=labels.stamp(time.time()))
    audits.judges[name] = judge
    return name, len(audits.get(earlier[-1]).verdicts) if earlier else 0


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


def _ask(judge: Any, findings: Findings, size: int, ledger: Ledger, ask_model: AskModel) -> None:
    """Get the judge's verdicts. Those that it gave are stored, whatever stops it."""
    table, slots = findings.table, findings.begin(size)
    answers: Iterable[Any] = (judge(table.records[slot]) for slot in slots)
    if _is_known_answers(judge):
        answers = _look_up(judge, ledger, slots)
    elif slots and isinstance(judge, str | Model):
        answers = ask_model(findings, table.records.at(slots), judge)
    codes, failures = {}, {}
    try:
        for slot, answer in zip(slots, answers, strict=True):
            if isinstance(answer, Failure):
                failures[slot] = answer
            else:
                codes[slot] = _code(answer, findings.labelling, table.label(slot))
    finally:
        findings.store(codes, size)
    for slot, failure in failures.items():
        raise CallError(
            f"The judge gave no verdict on record {table.label(slot)!r} ({failure.kind}): {failure.message} "
            "Call audit again to go on.",
            failure.kind,
        )


def _look_up(known: Any, ledger: Ledger, slots: list[int]) -> list[Any]:
    wanted = slots if ledger.index is None else ledger.index.take(slots).tolist()
    is_series = values.is_pandas(known)
    if is_series and ledger.index is None:
        indexes.require_positions(known.index, len(ledger.records), "judge")
    if is_series and (ledger.index is None or known.index.equals(ledger.index)):
        return list(known.iloc[slots])
    if len(set(wanted)) < len(wanted) or (is_series and not known.index.is_unique):
        raise ConfigError(
            "Known answers go by the records' index, and a label is repeated there or in theirs."
        )
    if lacking := [label for label in wanted if label not in known]:
        raise ConfigError(
            f"The known answers lack {len(lacking):,} of the {len(wanted):,} records that were drawn, such as "
            f"{lacking[0]!r}. Only a random sample can correct counts, so they must cover it. For others use correct()."
        )
    return [known.loc[label] if is_series else known[label] for label in wanted]


def _code(answer: Any, labelling: Labelling, label: Any) -> int:
    """The number of the label in a judge's answer, which is the label alone or a whole answer that has it."""
    try:
        is_whole = labelling.field and isinstance(values.jsonable(answer), dict)
        return labelling.of_answer(answer) if is_whole else labelling.code(values.native(answer))
    except ReturnTypeError as mismatch:
        raise ConfigError(
            f"The judge's verdict on record {label!r}, {values.preview(answer, 60)}, does not fit: {mismatch}."
        ) from None
