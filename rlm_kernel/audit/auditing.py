"""`Batch.audit` and `Batch.compare`: has a judge check a random sample, or starts the user's review of one."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, islice
from typing import Any

from .. import values
from ..answers.failure import Failure
from ..errors import CallError, ConfigError, ReturnTypeError, whole_number
from ..models.model import Model
from ..records import amend, indexes, labels, people, reruns
from ..records.ledger import Ledger
from ..records.rows import as_candidates
from ..repl import scope
from ..support.text import plural
from ..views import show
from . import matches
from .audit import Audit, AuditView, Findings, Review
from .checks import AuditName, Audits
from .comparison import Comparison
from .differences import Differences, pair_of, refuse_shared_answers
from .labelling import Labelling, auditable_fields

# Takes records and a model, and gives its answers.
AskModel = Callable[[Findings, list[Any], Any], Iterable[Any]]

_OLD_ORDER = (
    "These labels of {} go by keys that now mean other records, as after a sort, so none was read again. "
    "Those that were read before stay with their records."
)


def audit(
    ask_model: AskModel,
    ledger: Ledger,
    size: int,
    judge: Any,
    field: str | None,
    seed: int,
    coder: str | None,
) -> Audit:
    scope.refuse_in_model_code("audit")
    size, seed = whole_number("n", size, 1), whole_number("seed", seed, 0)
    labelling, (batch, table) = Labelling(ledger.return_type, field), ledger.traced()
    if coder is not None and not (isinstance(coder, str) and coder.strip()):
        raise ConfigError(f"coder must be a person's name, not {coder!r}.")
    if coder and isinstance(judge, str | Model):
        raise ConfigError("coder names a person, and this judge is a model. Leave out one of them.")
    name, before = AuditName(field, _judge_name(judge), seed), 0
    if coder or judge is None:
        name = AuditName(field, "", seed, coder=coder or people.coder(batch))
    else:
        name, before = _audit_of(judge, name, Audits.of(table))
    findings, size = Findings(batch, name, labelling), max(size, before)
    if ledger.search and not name.sees_all:
        _look_wider(findings, size, ledger.search)
    return Audit(findings, ledger.index, _check(judge, findings, size, ledger, ask_model), size)


def compare(
    ask_model: AskModel, new: Ledger, old: Ledger, size: int, judge: Any, field: str | None
) -> Comparison:
    scope.refuse_in_model_code("compare")
    size, (batch, table), (_, old_table) = whole_number("n", size, 0), new.traced(), old.traced()
    refuse_shared_answers(table, old_table)
    name = AuditName(field, _judge_name(judge), pair=pair_of(table, old_table))
    if judge is None:
        name = name._replace(coder=people.coder(batch))
    else:
        name, _ = _audit_of(judge, name, Audits.of(table))
    # The old batch may have had this label for its whole answer.
    old_field = None if old.return_type and auditable_fields(old.return_type.marked) == [None] else field
    labelling, old_labelling = Labelling(new.return_type, field), Labelling(old.return_type, old_field)
    found = Differences(batch, name, labelling, old=old_table, old_labelling=old_labelling)
    return Comparison(found, new.index, _check(judge, found, size, new, ask_model))


def _look_wider(findings: Findings, size: int, search: Callable[[list[Any]], list[Any]]) -> None:
    """For a judge who sees only candidates: look for more for the first records of the sample that got no match."""
    table = findings.table
    drawn = islice(Audits.of(table).order(findings.checks), size)
    unmatched = [slot for slot in drawn if table.answers[slot] is None and not table.failure(slot)]
    if slots := [slot for slot in unmatched[: matches.SEARCHED] if slot not in table.wider]:
        print(f"Looking beyond the candidates for {plural(len(slots), 'unmatched record')}.", file=sys.stderr)
        last = scope.state.last_batch
        table.wider.update(zip(slots, search([table.subject(slot) for slot in slots]), strict=True))
        scope.state.last_batch = last


def _check(judge: Any, findings: Findings, size: int, ledger: Ledger, ask_model: AskModel) -> AuditView:
    """Get a judge's verdicts, or start the user's review, and give the view of what they show."""
    try:
        if judge is None:
            review = Review(findings, size)
            return show.audit(findings, review if review.slots and size else None)
        if findings.audit.coder and _is_known_answers(judge):
            _take_sheet(judge, findings, size, ledger)
        else:
            _ask(judge, findings, size, ledger, ask_model)
        return show.audit(findings, None)
    finally:
        amend.write_notebook(findings.batch.trace)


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
    if values.is_pandas(judge, "DataFrame"):
        raise ConfigError(f"judge takes one column, and this is a table of {list(judge.columns)}. Pick one.")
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
        records = table.records.at(slots)
        if table.rows is not None:
            offers = (matches.offered(table, slot).values() for slot in slots)
            records = [each | as_candidates(rows) for each, rows in zip(records, offers, strict=True)]
        answers = ask_model(findings, records, judge)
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
            "Make the same call again to go on.",
            failure.kind,
        )


def _look_up(known: Any, ledger: Ledger, slots: list[int]) -> list[Any]:
    found = indexes.look_up(known, ledger.index, len(ledger.records), slots, "judge")
    if lacking := [slot for slot in slots if slot not in found]:
        label = lacking[0] if ledger.index is None else ledger.index.take(lacking[:1]).tolist()[0]
        raise ConfigError(
            f"The known answers lack {len(lacking):,} of the {len(slots):,} records that were drawn, such as "
            f"{label!r}. Only a random sample can correct counts, so they must cover it. For others use correct()."
        )
    return [found[slot] for slot in slots]


def _take_sheet(sheet: Any, findings: Findings, size: int, ledger: Ledger) -> None:
    """Store a person's labels for the sample. A blank is a record that they skipped, and an edit a change of mind."""
    table, labelling, checks = findings.table, findings.labelling, findings.checks
    # As read_csv numbers its rows. They are the records' own numbers only if the sheet can be of them all.
    is_numbered = values.is_pandas(sheet) and len(sheet) and indexes.is_positions(sheet.index)
    is_of_all = indexes.is_positions(ledger.index) and max(size, len(sheet)) >= table.stored
    if is_numbered and not is_of_all and not sheet.index.equals(ledger.index):
        raise ConfigError(
            f"The judge's index only numbers its {plural(len(sheet), 'row')}, so it does not say which records they "
            "are. Read the sheet with index_col=0. If those numbers are the records' own, pass its .to_dict()."
        )
    given = indexes.look_up(sheet, ledger.index, len(ledger.records), list(table.in_order()), "judge")
    if len(sheet) and not given:
        raise ConfigError("The judge has no label of the records' index, so none of its labels has a record.")
    codes = {
        slot: _code(answer, labelling, table.label(slot))
        for slot, answer in given.items()
        if not values.is_blank(answer) or (answer is None and labelling.takes_none)
    }
    findings.begin(size)
    coder = findings.audit.coder
    if reruns.is_of_an_earlier_order(
        table, coder, {slot: labelling.labels[code] for slot, code in codes.items()}
    ):
        print(_OLD_ORDER.format(coder), file=sys.stderr)
        return
    _refuse_other_numbering(codes, findings, size, ledger)
    order = islice(chain(Audits.of(table).order(checks), checks.tuned), size)
    drawn = [slot for slot in order if slot in codes]
    key_of, changed = dict(zip(drawn, table.keys_of(drawn), strict=True)), set()
    for slot in drawn:
        last = findings.last_label(slot, drawn=True)
        if last is None or labelling.code(last["value"]) != codes[slot]:
            changed.add(key_of[slot])
    # Identical records go together, so that two labels for them are refused.
    findings.store({slot: codes[slot] for slot in drawn if key_of[slot] in changed}, size)
    if left := sum(findings.last_label(slot, drawn=True) is None for slot in codes):
        print(
            f"{plural(left, 'label')} of {findings.audit.coder} lie outside this sample of {size:,}, and were not "
            f"taken. n={table.stored} takes them all.",
            file=sys.stderr,
        )


def _refuse_other_numbering(codes: dict[int, int], findings: Findings, size: int, ledger: Ledger) -> None:
    """A sheet that was sent out has the start of the draw. If it has not, its numbers may be of another order."""
    table, checks = findings.table, findings.checks
    if not indexes.is_positions(ledger.index):
        return
    start = {*islice(Audits.of(table).order(checks), max(size, len(codes))), *checks.tuned}
    if 2 * (outside := len(codes.keys() - start)) > len(codes):
        raise ConfigError(
            f"Nothing was stored: {outside:,} of the judge's {plural(len(codes), 'label')} are not of this sample. The "
            "records go by position, so after a sort or a new row its numbers mean others: map them in the order that "
            f"they had. If its numbers are today's, pass n={table.stored}."
        )


def _code(answer: Any, labelling: Labelling, label: Any) -> int:
    """The number of the label in a judge's answer, which is the label alone or a whole answer that has it."""
    try:
        is_whole = labelling.field and isinstance(values.jsonable(answer), dict)
        return labelling.of_answer(answer) if is_whole else labelling.written(values.native(answer))
    except ReturnTypeError as mismatch:
        raise ConfigError(
            f"The judge's verdict on record {label!r}, {values.preview(answer, 60)}, does not fit: {mismatch}."
        ) from None
