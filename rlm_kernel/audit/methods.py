"""`Batch.methods`: how a batch's answers were got and checked, as Markdown for a report."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from ..answers import schemas
from ..records import keys, labels
from ..records.table import RecordTable
from ..support.text import plural
from ..trace import events as ev
from ..trace.spans import BatchSpan
from ..version import __version__
from . import agreement
from .checks import Audits, Checks
from .counts import Labelled
from .figures import Figures
from .labelling import auditable_fields, labelling_of

GIVEN = "given labels"  # In the place of a model's name, for `Batch.from_labels`.
_MARKUP = re.compile(r"[][\\`*<>&$|~#]|(?<![^\W_])_|_(?![^\W_])")
_INTERVALS = (
    "Counts and shares are corrected by the rates of each label among the checked records that were given it and "
    "among the others, in each group on its own, with intervals from Jeffreys' posteriors. Means of numbers and linear "
    "fits use a regression estimator, which predicts the checked value from the answer and the terms, with a "
    "small-sample sandwich variance; a fit's interval also has the sampling error of the records (HC3). A point "
    "estimate is shrunk toward the uncorrected figure where the correction lies within chance. The intervals take "
    "the checks to be right."
)


def write(batch: BatchSpan) -> str:
    table = batch.table
    assert table
    with batch.trace.lock:
        fields = auditable_fields(table.start.schema)
        audits = [checks for field in fields if (checks := Audits.of(table).latest(field))]
        parts = [*_source(batch, table), *_question(table), _records(table)]
        parts += (_checks(table, checks) for checks in audits)
        parts.append(_corrections(table))
    if audits:
        parts.append(f"**Intervals.** {_INTERVALS}")
    else:
        sample = (
            "Intervals from the sample cover its sampling error alone, and not the mistakes in its answers."
        )
        parts.append(
            "**Checks.** No random sample of the answers has been checked under this wording, so their accuracy is "
            f"unknown and no figure is corrected for mistakes. {sample if table.stored < table.start.total else ''}"
        )
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def _literal(text: str) -> str:
    """With backslashes, where a notebook has entities, since people edit this text."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _block(text: str) -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}text\n{text}\n{fence}"


def _day(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d}"


def _days(times: list[float]) -> str:
    first, last = _day(min(times)), _day(max(times))
    return f"on {first}" if first == last else f"from {first} to {last}"


def _source(batch: BatchSpan, table: RecordTable) -> Iterator[str]:
    start = table.start
    if start.model is None or start.model["name"] == GIVEN:
        yield f"**Source.** The answers came from elsewhere, and were read in {_days([start.time])} (UTC)."
        return
    answered = [each for each in table.results if isinstance(each, ev.RecordsAnswered)]
    new = [each.time for each in answered if not each.reused]
    calls = [call for attempt in batch.attempts for call in attempt.calls if call.source == "live"]
    names = dict.fromkeys([start.model["name"], *(call.model for call in calls)])
    said = [
        f"**Model.** The answers are those of {_literal(' and '.join(names))}.",
        _literal(start.model["caveat"]),
    ]
    if new:
        most = max(call.records for call in calls) if calls else 1
        packed = f"up to {most:,} records" if most > 1 else "one record"
        said.append(f"It gave {plural(len(new), 'answer')} {_days(new)} (UTC), {packed} to a request.")
    if reused := len(answered) - len(new):
        since = f", the first of them on {_day(start.since)} or later" if start.since else ""
        said.append(
            f"{plural(reused, 'answer')} it had given earlier{since}, and those were reused {_days([start.time])}."
        )
    said.append(f"This account was written from the trace by rlm-kernel {__version__}.")
    yield " ".join(filter(None, said))


def _question(table: RecordTable) -> Iterator[str]:
    start = table.start
    is_given = start.model is None or start.model["name"] == GIVEN
    if start.instruction and not is_given:
        yield f"**Instruction.**\n\n{_block(start.instruction)}"
    elif not is_given:
        yield "**Instruction.** Each record was a prompt of its own."
    if start.system:
        yield f"**System prompt.**\n\n{_block(start.system)}"
    if start.schema is not None:
        yield from _type(start.schema)
    given = (label.get("wording") for each in table.given.values() for label in each)
    tried = max(start.wordings, len({keys.wording(start), *filter(None, given)}))
    if start.name and not is_given:
        others = (
            f"At least {tried:,} wordings or types have" if tried > 1 else "No other wording is known to have"
        )
        yield f"**Wordings.** {others} been tried under the name {_literal(repr(start.name))}."
    elif not is_given:
        yield "**Wordings.** The question has no name, so other wordings that were tried are not on record."


def _type(schema: dict[str, object]) -> Iterator[str]:
    if one := schemas.labels(schema) or schemas.listed_labels(schema):
        how_many = "one" if schemas.labels(schema) else "any number"
        yield f"**Answers.** Each is {how_many} of: {_literal(', '.join(map(str, one)))}."
    else:
        shown = json.dumps(schemas.shown(schema), ensure_ascii=False)
        yield f"**Answers.** Each fits this JSON Schema:\n\n{_block(shown)}"
    for field, node in (schemas.fields(schema) or {"": schema}).items():
        if defined := schemas.definitions(node):
            listed = "\n".join(f"- {_literal(label)}: {_literal(text)}" for label, text in defined.items())
            yield f"**Codebook{_literal(f' of {field}') if field else ''}.**\n\n{listed}"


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
    if table.start.dedupe:
        said.append("Identical records were asked about once.")
    return " ".join(said)


def _checks(table: RecordTable, checks: Checks) -> str:
    audit = checks.audit
    labelling = labelling_of(table, audit.field)
    figures = Figures(labelling, Labelled.in_table(table, labelling), table, checks)
    drawn = (label for slot in checks.verdicts for label in table.given[slot] if audit.has(label))
    said = [
        f"**Checks{_literal(f' of {audit.field}') if audit.field else ''}.** A simple random sample of "
        f"{plural(len(checks.sample), 'record')} was drawn, with seed {audit.seed}, and "
        f"{len(checks.sample) - len(checks.missing):,} of them were checked by {_literal(checks.whose)} "
        f"{_days(list(map(labels.seconds, drawn)))}."
    ]
    if checks.missing:
        said.append(
            f"The other {len(checks.missing):,} were skipped or came later, and the intervals allow for any answer there."
        )
    if audit.judge.startswith("the model"):
        said.append("The judge was a model, and no person. Mistakes that the two models share are not seen.")
    if checks.tuned:
        said.append(
            f"Left out of the draw: {plural(len(checks.tuned), 'record')} checked before this wording was first used, "
            "which may have shaped it."
        )
    said.append(figures.agreement("95% interval "))
    for a, b, records, share, kappa, alpha in agreement.frame(table, labelling).itertuples(index=False):
        if records and not (b == "model" and audit.judge):
            by_chance = (
                "" if math.isnan(kappa) else f" (Cohen's kappa {kappa:.2f}, Krippendorff's alpha {alpha:.2f})"
            )
            pair = _literal(f"{a} and {'the model' if b == 'model' else b}")
            said.append(
                f"Agreement of {pair} on {plural(records, 'distinct record')} is {share:.1%}{by_chance}."
            )
    return " ".join(said)


def _corrections(table: RecordTable) -> str:
    if not table.corrections:
        return ""
    last = [labels.standing(table.given[slot])[-1] for slot in table.corrections]
    picked = Counter(label["how"] == "picked" for label in last)[True]
    coders = " and ".join(sorted({label["coder"] or "an unnamed coder" for label in last}))
    return (
        f"**Corrections.** Labels by {_literal(coders)} take the place of {plural(len(last), 'answer')}. "
        f"Of those, {picked:,} were picked out and not drawn at random."
    )
