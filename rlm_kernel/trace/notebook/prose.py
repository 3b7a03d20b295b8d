"""The Markdown of a trace notebook: the summary on top, and what is said around each cell."""

from __future__ import annotations

import time
from itertools import islice

from ...answers.quotes import traced, wording
from ...audit.basis import Basis
from ...inputs.context import first_line
from ...records import readable
from ...support.text import clip, head, plural
from ...views import format
from ...views.audit import chart
from .. import events as ev
from ..run_span import RunSpan
from ..spans import BatchSpan, Call, Cell, Iteration, Totals
from . import markdown
from .markdown import block, folded, literal

_MOST_CALLS = 20  # How many of a batch's calls are shown. The packed journal holds them all.
_MOST_CHILDREN = 50
_MOST_RECORDS = 30
_MOST_LABELS = 30
_PROMPT, _REPLY = "<div><b>Prompt</b></div>", "<br><div><b>Reply</b></div>"


def summary(run: RunSpan, *, data: bool, lacks: list[str]) -> str:
    """The notebook's top cell. `lacks` has a sentence on each input that the file does not hold."""
    usage, start = run.usage, run.start
    rows = [
        ("Status", f"{run.status}, after {plural(len(run.iterations), 'iteration')} and {run.seconds:.1f} s"),
        ("Model", run.model if run.model == run.sub_model else f"{run.model}; sub-calls {run.sub_model}"),
        ("Root", _used(usage.root)),
        ("Sub-calls", _used(usage.sub)),
        ("Cost", format.money(usage.total.cost)),
        ("Context", first_line(start.context)),
        ("Run", f"{run.id}, {time.strftime('%Y-%m-%d %H:%M UTC', time.gmtime(run.started))}"),
    ]
    if start.origin:
        rows.append(("Origin", format.origin(run)))
    remarks = [*format.remarks(run), readable.late_changes_and_advice(run)]
    if any(each.start.settings.get("sandbox") for each in run.chain()):
        remarks.append(
            "Warning: this run was sandboxed, and Run All is not. It runs this code with your privileges."
        )
    holds = "the question, code, counts and the answer"
    if data:
        holds = "your data: the context, outputs and the text of sub-calls"
        if lacks or start.exports:
            holds = "outputs and the text of sub-calls, which may quote your data"
    said = [f"This notebook holds {holds}.", *lacks]
    if run.stored_value and "kind" not in run.stored_value:
        said.append("Of the answer it holds only the preview above.")
    closing = " ".join([*said, "Look through it before you share it."])
    parts = [
        _title("#", run.query),
        _answer(run),
        "| | |\n|:--|:--|\n" + "\n".join(f"| {name} | {literal(text)} |" for name, text in rows),
        *(f"> {literal(remark)}" for remark in remarks if remark),
        f"*{literal(closing)}*",
    ]
    return "\n\n".join(parts)


def question(run: RunSpan, position: int) -> str:
    return f"{_title('##', ('Follow-up: ' if position else '') + run.query)}\n\n{_answer(run)}"


def _title(level: str, query: str) -> str:
    first = head(query.strip().partition("\n")[0], 150)
    return f"{level} {literal(first)}" + ("" if first == query.strip() else f"\n\n{block(query)}")


def _answer(run: RunSpan) -> str:
    stored = run.stored_value
    if stored is None:
        return f"**No answer.** {literal(run.error or '')}"
    basis = Basis.of(run)
    shown = _value("Answer (estimate)" if basis.samples else "Answer", stored)
    parts = [shown, _quotes(stored), literal(basis.sentence()), *map(_corrected, chart.of_run(run))]
    return "\n\n".join(filter(None, parts))


def _corrected(found: chart.Chart) -> str:
    rows, title = found.cells(), f"**Corrected figures, with 95% intervals:** {literal(found.question)}"
    table = markdown.table(ev.TablePreview(columns=chart.COLUMNS, rows=rows[:100], shape=[len(rows), 4]))
    return f"{title}\n\n{table}\n\n{literal(found.caption())}"


def _quotes(stored: ev.Value) -> str:
    quotes, rest = wording.first(stored, _MOST_RECORDS)
    return "".join(map(_quote, quotes)) + (f"<p>{literal(rest)}</p>" if rest else "")


def _quote(quote: ev.StoredQuote, label: str = "") -> str:
    before, text, after = map(literal, wording.parts(quote))
    return (
        f"<p>{literal(label + wording.place(quote))}</p><pre>{before}<mark><b>{text}</b></mark>{after}</pre>"
    )


def _value(title: str, stored: ev.Value) -> str:
    if "table" in stored:
        return f"**{title}**\n\n{markdown.table(stored['table'])}"
    text = stored["preview"]
    if stored["type"] == "str" and len(text) > 80:
        return f"**{title}**\n\n{markdown.prose(text)}"
    return f"**{title}**\n\n{block(text)}" if "\n" in text else f"**{title}:** <code>{literal(text)}</code>"


def _used(totals: Totals) -> str:
    reused = f"; {totals.reused:,} reused at no cost" if totals.reused else ""
    return f"{plural(totals.calls, 'call')}, {format.tokens(totals)}{reused}"


def opening(iteration: Iteration, inline_reasoning: str) -> str:
    call = iteration.call
    source = ""
    if call and call.source != "live":
        source = " (written by the user)" if call.source == "user" else f" ({call.source})"
    parts = [f"### Iteration {iteration.number}{literal(source)}"]
    parts += [f"> A note from the user: {literal(note)}" for note in iteration.notes]
    if reasoning := ((call and call.reasoning) or inline_reasoning).strip():
        parts.append(folded("Reasoning", block(reasoning)))
    if call and call.error:
        parts.append(f"> {literal(call.error)}")
    return "\n\n".join(parts)


def before(cell: Cell) -> str:
    if cell.console:
        stopped = ", and stopped it" if cell.is_stopped_line else ""
        return f"The user ran this in the console{stopped}:"
    if cell.status == "skipped":
        return "The user skipped this block:"
    if cell.proposed is None:
        return ""
    return folded("The user edited this block. The model wrote:", block(cell.proposed))


def after(cell: Cell) -> str:
    remark = None if cell.finished else "This block was cut short."
    if cell.status in ("held", "rejected"):
        remark = cell.error
    return "\n\n".join(filter(None, [batches(cell.batches), remark and f"> {literal(remark)}"]))


def batches(found: list[BatchSpan]) -> str:
    """A collapsed section for each batch. All the single `llm` calls share one, and a retry that of its batch."""
    singles = [call for batch in found if batch.kind == "llm" for call in batch.calls]
    parts = [folded(f"llm: {plural(len(singles), 'call')}", _calls(singles))] if singles else []
    here = set(found)
    others = [batch for batch in found if batch.kind != "llm" and batch.mends not in here]
    parts += map(_batch, others[:_MOST_CHILDREN])
    return "".join(parts) + _more(len(others) - _MOST_CHILDREN)


def _batch(batch: BatchSpan) -> str:
    calls = [call for attempt in batch.attempts for call in attempt.calls]
    children = [child for attempt in batch.attempts for child in attempt.children]
    title = f"{batch.kind}{' retry' if batch.mends else ''}: {format.progress(batch, timed=False)}"
    if made := format.calls_made(batch.attempts):
        title += f", in {plural(made, 'call')}"
    if batch.mends:
        body = "<p>Its answers are with the batch that it mends.</p>"
    elif readable.reads_as_records(batch):
        body = _records(batch)
    else:
        body = _calls(calls) + "".join(map(_child, children[:_MOST_CHILDREN]))
        body += _more(len(children) - _MOST_CHILDREN)
    return folded(literal(title), literal(f"Refused: {batch.refusal}" if batch.refusal else "") + body)


def _records(batch: BatchSpan) -> str:
    """The instruction, the label counts, the causes of failures, and some records beside their answers."""
    table, fields, slots = batch.table, readable.fields(batch), readable.excerpt(batch, _MOST_RECORDS)
    assert table
    parts = [block(clip(batch.start.instruction, 1000))] if batch.start.instruction else []
    if not table.stored:  # It was stopped while it waited for consent.
        return "".join(parts)
    for field, counts in readable.label_counts(batch):
        labels = sorted(counts, key=lambda label: -counts[label])
        rows = [[label, f"{counts[label]:,}"] for label in labels[:_MOST_LABELS]]
        if rest := labels[_MOST_LABELS:]:
            rows.append([f"({plural(len(rest), 'more label')})", f"{sum(counts[each] for each in rest):,}"])
        parts.append(markdown.rows([field.name, "count"], rows))
    parts += [f"<p>{literal(cause)}</p>" for cause in format.causes(batch)]
    rows = []
    for slot in slots:
        answer = readable.answer(table, slot)
        cells = [
            table.label(slot),
            readable.beside_index(table, slot),
            *(field.of(answer) for field in fields),
        ]
        rows.append([*(head(readable.text(cell), 300) for cell in cells), readable.note(batch, slot)])
    parts.append(markdown.rows(["index", "record", *(field.name for field in fields), ""], rows))
    quotes = ((slot, quote) for slot in slots for quote in traced.of_record(table, slot))
    parts += (
        _quote(quote, f"Record {head(readable.text(table.label(slot)), 100)}: ")
        for slot, quote in islice(quotes, _MOST_RECORDS)
    )
    return "".join(parts) + _more(format.asked(batch) - len(slots))


def _more(count: int) -> str:
    return f"<p>{count:,} more are in the journal: <code>rlm.load(this_file)</code>.</p>" if count > 0 else ""


def _calls(calls: list[Call]) -> str:
    parts = []
    for call in sorted(calls, key=lambda call: not call.failure)[:_MOST_CALLS]:
        result = f"failed ({call.failure}): {call.error or ''}" if call.failure else call.reply or ""
        title = ("" if call.source == "live" else f"[{call.source}] ") + head(" ".join(result.split()), 100)
        body = _PROMPT + block(clip(call.prompt, 1000)) + _REPLY + block(clip(result, 1000))
        parts.append(folded(literal(title or "(text left out)"), body))
    return "".join(parts) + _more(len(calls) - _MOST_CALLS)


def _child(run: RunSpan) -> str:
    result = run.stored_value.get("preview", "") if run.stored_value else run.error or ""
    parts = [batches(run.own_batches)]
    for cell in run.cells():
        output = block(clip(cell.output, 1000)) if cell.outputs else ""
        parts += [block(cell.code), output, batches(cell.batches)]
    parts.append(f"<p>{literal(run.status)}</p>{block(clip(result, 1000))}")
    return folded(literal(f"Child: {head(run.query, 100)} → {head(result, 60)}"), "".join(parts))
