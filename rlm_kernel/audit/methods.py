"""`Batch.methods`: how a batch's answers were got and checked, as Markdown for a report."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain

from ..answers import schemas
from ..records import keys, labels
from ..records.table import RecordTable
from ..support.text import fenced, plural
from ..trace import events as ev
from ..trace.spans import BatchSpan
from ..version import __version__
from . import agreement
from .checks import Audits, Checks
from .figures import Figures
from .labelling import auditable_fields, countable_fields

GIVEN = "given labels"  # In the place of a model's name, for `Batch.from_labels`.
_MARKUP = re.compile(r"[][\\`*<>&$|~#]|(?<![^\W_])_|_(?![^\W_])")
_OF_LABELS = (
    "Counts and shares are corrected by the rates of each label among the checked records that were given it and "
    "among the others, in each group on its own, with intervals from Jeffreys' posteriors."
)
_OF_A_SAMPLE = "They are carried from the sample to all records with Clopper and Pearson's bounds."
_OF_MATCHES = (
    "They come from Jeffreys' posteriors for matched and unmatched records, and take the checks to be right."
)
_OF_FITS = (
    "Any mean of numbers or linear fit uses a regression estimator, which predicts the checked value from the answer "
    "and the terms, with a small-sample sandwich variance; a fit's interval also has the sampling error of the records "
    "(HC3). A point estimate is shrunk toward the uncorrected figure where the correction lies within chance. The "
    "intervals take the checks to be right."
)


def write(batch: BatchSpan) -> str:
    table = batch.table
    assert table
    with batch.trace.lock:
        fields = auditable_fields(table.start.schema)
        audits = [checks for field in fields if (checks := Audits.of(table).latest(field))]
        parts = [*_origin(batch, table), _records(table)]
        parts += (_checks(table, checks) for checks in audits)
        parts.append(_corrections(table))
    if audits:
        said = ["**Intervals.**"]
        if any(checks.audit.field in countable_fields(table.start.schema) for checks in audits):
            said += [_OF_LABELS, _OF_A_SAMPLE] if table.stored < table.start.total else [_OF_LABELS]
        parts.append(" ".join([*said, _OF_FITS if table.rows is None else _OF_MATCHES]))
    else:
        is_partial = table.stored < table.start.total or table.predicted
        sample = "Intervals are for the answers that the model would give to all records, with its mistakes."
        parts.append(
            "**Checks.** No random sample of the answers has been checked under this wording, so their accuracy is "
            f"unknown and no figure is corrected for mistakes. {sample if is_partial else ''}"
        )
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def _literal(text: str) -> str:
    """With backslashes, where a notebook has entities, since people edit this text."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _of(field: str | None) -> str:
    return f" of {_literal(field)}" if field else ""


def _day(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d}"


def _days(times: list[float]) -> str:
    first, last = _day(min(times)), _day(max(times))
    return f"on {first}" if first == last else f"from {first} to {last}"


def _origin(batch: BatchSpan, table: RecordTable) -> Iterator[str]:
    """Where the answers came from, and to what question."""
    start = table.start
    if start.model is None or start.model["name"] == GIVEN:
        yield f"**Source.** The answers came from elsewhere, and were read in {_days([start.time])} (UTC)."
        yield from _system_and_type(start)
        return
    yield _model(batch, table, start.model)
    if start.instruction:
        yield f"**Instruction.**\n\n{fenced(start.instruction, 'text')}"
    else:
        yield "**Instruction.** Each record was a prompt of its own."
    yield from _system_and_type(start)
    yield _wordings(table)


def _model(batch: BatchSpan, table: RecordTable, model: ev.StoredModel) -> str:
    start = table.start
    answered = [each for each in table.results if type(each) is ev.RecordsAnswered]
    new = [each.time for each in answered if not each.reused]
    calls = [call for attempt in batch.attempts for call in attempt.calls if call.source == "live"]
    names = dict.fromkeys([model["name"], *(call.model for call in calls)])
    said = [
        f"**Model.** The model was {_literal(' and '.join(names))}.",
        _literal(model["caveat"]),
    ]
    if new:
        most = max(call.records for call in calls) if calls else 1
        packed = f"up to {most:,} records" if most > 1 else "one record"
        said.append(f"It gave {plural(len(new), 'answer')} {_days(new)} (UTC), {packed} to a request.")
    if reused := len(answered) - len(new):
        since = f" This wording was first used on {_day(start.since)}." if start.since else ""
        said.append(
            f"For {plural(reused, 'record')}, its earlier answer was reused {_days([start.time])}.{since}"
        )
    said.append(f"This account was written from the trace by rlm-kernel {__version__}.")
    return " ".join(filter(None, said))


def _system_and_type(start: ev.BatchStarted) -> Iterator[str]:
    if start.system:
        yield f"**System prompt.**\n\n{fenced(start.system, 'text')}"
    if start.schema is not None:
        yield from _type(start.schema)


def _wordings(table: RecordTable) -> str:
    start = table.start
    if not start.name:
        return "**Wordings.** The question has no name, so other wordings that were tried are not on record."
    given = (label.get("wording") for each in table.given.values() for label in each)
    tried = max(start.wordings, len({keys.wording(start), *filter(None, given)}))
    others = (
        f"At least {tried:,} wordings or types have" if tried > 1 else "No other wording is known to have"
    )
    return f"**Wordings.** {others} been tried under the name {_literal(repr(start.name))}."


def _type(schema: dict[str, object]) -> Iterator[str]:
    if isinstance(rows := schema.get(schemas.ROWS), dict) and isinstance(numbers := schema["enum"], list):
        yield (
            f"**Answers.** Each is one of {plural(len(rows), 'row')} of another table, or none. The model chose among "
            f"the {len(numbers) - 1:,} spelled most like the record, in a random order."
        )
    elif one := schemas.labels(schema) or schemas.listed_labels(schema):
        how_many = "one" if schemas.labels(schema) else "any number"
        yield f"**Answers.** Each is {how_many} of: {_literal(', '.join(map(str, one)))}."
    else:
        shown = json.dumps(schemas.shown(schema), ensure_ascii=False)
        yield f"**Answers.** Each fits this JSON Schema:\n\n{fenced(shown, 'text')}"
    for field, node in (schemas.fields(schema) or {"": schema}).items():
        if defined := schemas.definitions(node):
            listed = "\n".join(f"- {_literal(label)}: {_literal(text)}" for label, text in defined.items())
            yield f"**Codebook{_of(field)}.**\n\n{listed}"


def _records(table: RecordTable) -> str:
    total = table.start.total
    said = [f"**Records.** There are {plural(total, 'record')}."]
    if table.start.sample and table.stored < total:
        said.append(f"A simple random sample of {table.stored:,} was put to the model.")
    said.append(f"{table.answered:,} have an answer.")
    if failures := +table.failures:
        said.append(
            f"{failures.total():,} have none ({', '.join(f'{n:,} {kind}' for kind, n in failures.items())})."
        )
    if table.predicted:
        agreed = sum(table.answers[slot] == guess for slot, guess in table.tested.items())
        said.append(
            f"For {table.predicted:,} the answer is not the model's, but that of a linear classifier trained on the "
            f"model's answers. It agreed with the model on {agreed:,} of {len(table.tested):,} random ones like them."
        )
    if table.start.dedupe:
        said.append("Identical records were asked about once.")
    return " ".join(said)


def _checks(table: RecordTable, checks: Checks) -> str:
    audit, figures = checks.audit, Figures.of_audit(table, checks)
    drawn = (label for slot in checks.verdicts for label in table.given[slot] if audit.has(label))
    whose = "comparison with known answers" if audit.judge == "known answers" else _literal(checks.whose)
    said = [
        f"**Checks{_of(audit.field)}.** "
        f"The figures rest on a simple random sample of {plural(len(checks.sample), 'record')} (seed {audit.seed}), "
        f"checked by {whose} {_days(list(map(labels.seconds, drawn)))}."
    ]
    if checks.missing:
        said.append(
            f"For {len(checks.missing):,} of them there is no verdict, as they are disputed, were skipped or came "
            "later. The intervals allow for any answer there."
        )
    same_field = (each.audit for each in Audits.of(table).all() if each.audit.field == audit.field)
    if others := len({(each.judge, each.seed) for each in same_field}) - 1:
        said.append(f"They do not use {plural(others, 'other audit')}, with another judge or seed.")
    if audit.is_by_model:
        said.append("The judge was a model, and no person. Mistakes that the two models share are not seen.")
    if checks.tuned:
        said.append(
            f"Left out of the draw: {plural(len(checks.tuned), 'record')} checked before this wording was first used, "
            "which may have shaped it."
        )
    said.append(figures.agreement("95% interval "))
    for a, b, records, share, kappa, alpha in agreement.frame(table, figures.labelling).itertuples(
        index=False
    ):
        if records and not (b == "model" and audit.judge):
            by_chance = (
                ""
                if math.isnan(kappa)
                else f" (Cohen's kappa {kappa:.2f}, Krippendorff's nominal alpha {alpha:.2f})"
            )
            pair = _literal(f"{a} and {'the model' if b == 'model' else b}")
            said.append(
                f"Agreement of {pair} on {plural(records, 'distinct record')} is {share:.1%}{by_chance}."
            )
    return " ".join(said)


def _corrections(table: RecordTable) -> str:
    standing = {slot: labels.standing(given) for slot, given in table.given.items()}

    def coders(found: Iterable[ev.Label]) -> str:
        return _literal(" and ".join(sorted({label["coder"] or "an unnamed coder" for label in found})))

    said = []
    if corrected := [standing[slot] for slot in table.corrections]:
        said.append(
            f"Labels by {coders(chain(*corrected))} take the place of {plural(len(corrected), 'answer')}."
        )
    drawn = {
        slot
        for slot in table.corrections
        if any(each["how"] == "drawn" and "judge" not in each for each in table.given[slot])
    }
    if picked := len(table.corrections.keys() - drawn):
        said.append(f"That includes {picked:,} picked out and not drawn at random.")
    if overruling := [each[-1] for each in standing.values() if each and "overrules" in each[-1]]:
        said.append(f"On {plural(len(overruling), 'record')}, {coders(overruling)} overruled another coder.")
    return " ".join(["**Corrections.**", *said]) if said else ""
