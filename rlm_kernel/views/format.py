"""Formats the statuses, durations, counts and remarks that all views show."""

from __future__ import annotations

import math
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from os.path import commonprefix
from pathlib import Path

from ..audit.basis import Basis
from ..audit.checks import Checks
from ..records import readable
from ..run.loop import reading
from ..support.text import encodable, head, plural
from ..trace import events as ev
from ..trace.run_span import RunSpan
from ..trace.spans import BatchSpan, Iteration, Totals
from ..trace.trace import Trace

STATUS = {
    "running": "Running",
    "returned": "Answered",
    "max_iterations": "Out of iterations",
    "budget": "Out of budget",
    "interrupted": "Stopped",
    "failed": "Failed",
    "crashed": "Crashed",
    "incomplete": "Incomplete",
    "unfinished": "Unfinished",
    "paused": "Paused",
    "step": "Waiting for you",
    "consent": "Waiting for you",
}
UNDER_WAY = ("running", "paused", "step", "consent")
_LABELS = 8
_SHARED_START = 32  # Characters. A narrow row shows little more of a child's question.
_SAMPLE = re.compile(r"(?m)^(?:All of it|It starts|Sample): (.*)")
_NOT_FOR_RETRY = ("unreadable", "disputed")
_CAUSES = 3  # Of one kind of failure.
_NUMBER = re.compile(r"(HTTP \d+)|\b[^\W\d]*+\d[\w.-]*")  # A word with a digit, unless it is a status code.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Code(str):
    """A part of a sentence that the user can run, and that HTML sets apart."""


def printable(text: str) -> str:
    """`text` with control characters and bidirectional overrides written as escape sequences."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], encodable(text).replace("\r\n", "\n"))


def line(text: str, limit: int = 120) -> str:
    """The start of `text`, on one line."""
    return head(" ".join(text[: 4 * limit + 400].split()), limit)


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def count(number: float | None) -> str:
    return "unknown" if number is None else f"{number:,.0f}"


def money(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:,.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def usage(used: Totals) -> str:
    """Tokens and cost, for a line in which no heading says what they are."""
    return f"{tokens(used)} · {'cost unknown' if used.cost is None else money(used.cost)}"


def tokens(used: Totals) -> str:
    if used.tokens is None:
        return "tokens unknown"
    cached = f" ({count(used.cached_tokens)} cached)" if used.cached_tokens else ""
    noun = "token" if used.input_tokens == 1 else "tokens"
    return f"{count(used.input_tokens)} {noun} in{cached}, {count(used.output_tokens)} out"


def state(run: RunSpan) -> str:
    """The run's status, or what it waits for, as a key of `STATUS`."""
    waiting = run.trace.waiting if run.status == "running" and run is run.trace.run else None
    return waiting.reason if waiting and waiting.reason else run.status


def lasting(state: str) -> str:
    """The state to show in saved output, which is read later and so never claims that anything is running."""
    return "unfinished" if state in UNDER_WAY else state


def result(run: RunSpan) -> str:
    if not run.stored_value:
        return run.error or ""
    return marked_estimate(run.stored_value.get("preview", ""), is_estimate(run))


def marked_estimate(answer: str, is_estimate: bool) -> str:
    # The mark comes first, since a long answer is cut.
    return f"(estimate) {answer}" if is_estimate else answer


def is_estimate(run: RunSpan) -> bool:
    return bool(Basis.of(run).samples)


def basis(run: RunSpan) -> str:
    """How many model labels the answer rests on, if there is an answer and it has any."""
    return Basis.of(run).sentence() if run.stored_value else ""


def earlier_verdicts(checks: Checks) -> str:
    """Why some verdicts do not count in an audit that has `tuned` ones."""
    return (
        f"{plural(len(checks.tuned), 'record')} had been checked before this wording was first used. Those verdicts "
        "are kept, but they may have shaped it, so they are no evidence of its accuracy."
    )


def skipped(records: int) -> str:
    return f"You skipped {plural(records, 'record')}. They may have any label, so the intervals are wider."


def asked(batch: BatchSpan) -> int:
    """How many of its records a batch is to answer."""
    return batch.total - batch.not_sampled


def unfinished(batch: BatchSpan) -> int:
    """How many slots have no answer only because the batch was stopped."""
    return batch.failures_left.get("interrupted", 0)


def failed(batch: BatchSpan) -> int:
    """How many slots have failed, and not been answered since. Being stopped or disputed is no failure."""
    return sum(batch.failures_left.values()) - unfinished(batch) - disputed(batch)


def disputed(batch: BatchSpan) -> int:
    """How many slots have no answer only because people's labels disagree."""
    return batch.failures_left.get("disputed", 0)


def from_cache(batch: BatchSpan) -> int:
    """How many slots the cache answered."""
    results = (each for attempt in batch.attempts for each in attempt.results)
    reused = (each for each in results if type(each) is ev.RecordsAnswered and each.reused)
    spans = batch.trace.spans
    return sum(len(each.slots) for each in reused if getattr(spans.get(each.call), "source", "") == "cached")


def calls_made(batches: Iterable[BatchSpan]) -> int:
    """How many calls these made, or replayed. What stands for answers from the cache is none."""
    return sum(call.source != "cached" for batch in batches for call in batch.calls)


def child_names(children: Sequence[RunSpan]) -> dict[str, str]:
    """A name for each child, by id: its slot, what tells it from others that begin alike, and its question."""
    groups: dict[str, list[RunSpan]] = {}
    for child in children:
        groups.setdefault(child.query[:_SHARED_START], []).append(child)
    names = {}
    for group in groups.values():
        for child, own in zip(group, _differences(group), strict=True):
            names[child.id] = " · ".join(filter(None, [_slot(child), own, line(child.query)]))
    return names


def _slot(child: RunSpan) -> str:
    if not (isinstance(batch := child.enclosing, BatchSpan) and batch.kind == "rlm_batch"):
        return ""
    if not batch.mends:
        return f"{child.start.index}"
    # A child's own index is its place in the retry. Its result names its slot.
    return next((f"{each.slots[0]}" for each in batch.results if each.call == child.id), "")


def _differences(children: list[RunSpan]) -> list[str]:
    """What tells children apart: their questions, or else their contexts, from the first word that differs."""
    descriptions = (child.start.context.get("description", "") for child in children)
    samples = (found[1] if (found := _SAMPLE.search(text)) else text for text in descriptions)
    for each in ((child.query for child in children), samples):
        if len(set(texts := list(each))) > 1:
            start = commonprefix(texts).rfind(" ") + 1  # noqa: RUF071
            return [line(text if start < _SHARED_START // 2 else f"…{text[start:]}", 60) for text in texts]
    return [""] * len(children)


def gist(iteration: Iteration) -> str:
    """What an iteration is about: the model's first words, or else its first code."""
    parsed = reading.of(iteration)
    prose = parsed.prose[0].partition("```")[0].strip()
    code = "".join(parsed.blocks[:1])[:1000].strip().replace("\n", " ⏎ ")
    said = line(prose.replace("`", "") or code or ("Thinking…" if iteration.ended is None else ""))
    call = iteration.call
    if call and call.ended and call.reply is not None and iteration.ended and not iteration.cells:
        return f"({'cut off' if call.failure == 'truncated' else 'no code ran'}) {said}".strip()
    return said


def progress(*batches: BatchSpan, timed: bool = True) -> str:
    """How far batches of one kind have come, and how long the rest should take."""
    total = sum(map(asked, batches))
    answered, failures = sum(batch.answered for batch in batches), sum(map(failed, batches))
    noun = {"llm_map": "record", "rlm": "child run", "rlm_batch": "child run"}.get(batches[0].kind, "prompt")
    stopped, disputes, cached = (sum(map(each, batches)) for each in (unfinished, disputed, from_cache))
    postponed = sum(batch.failed for batch in batches) - failures - stopped - disputes
    left_out, changed = sum(batch.not_sampled for batch in batches), corrected(batches)
    parts = [
        f"{answered:,} of {plural(total, noun)} answered",
        f"{failures:,} failed" if failures else "",
        f"{disputes:,} disputed" if disputes else "",
        f"{postponed:,} left to a later attempt" if postponed else "",
        "left to a later attempt" if all(batch.was_tried_again for batch in batches) else "",
        f"{stopped:,} not finished" if stopped else "",
        f"{left_out:,} not sampled" if left_out else "",
        f"{changed:,} corrected" if changed else "",
        f"{guessed:,} predicted" if (guessed := predicted(batches)) else "",
        f"{cached:,} from the cache" if cached else "",
    ]
    return ", ".join(filter(None, parts)) + (time_left(batches[-1]) if timed else "")


def predicted(batches: Iterable[BatchSpan]) -> int:
    return sum(batch.predicted for batch in batches)


def corrected(batches: Iterable[BatchSpan]) -> int:
    """How many answers the user has corrected. A retry shares its records with the first attempt."""
    return sum(len(batch.table.corrections) for batch in batches if batch.table and not batch.mends)


def time_left(batch: BatchSpan) -> str:
    """The end of a line of progress that estimates the time left. Reused answers do not count for the pace."""
    if batch.ended is not None or (settled := batch.answered + batch.failed) >= asked(batch):
        return ""
    reused = sum(
        len(each.slots) for each in batch.results if type(each) is ev.RecordsAnswered and each.reused
    )
    if settled <= reused:
        return ""
    seconds = max(round(batch.seconds * (asked(batch) - settled) / (settled - reused)), 1)
    return f", about {duration(seconds).replace('.0 s', ' s')} left"


def retries(reasons: list[str]) -> list[str]:
    """Each reason once, with how often a call was retried for it."""
    alike = _merged((reason, 1) for reason in reasons)
    return [f"Retried {times:,} times: {why}" if times > 1 else f"Retried: {why}" for why, times in alike]


def causes(*batches: BatchSpan) -> list[str]:
    """Why slots have failed: a line for each cause, the commonest first. Being stopped is no failure."""
    by_kind: dict[str, list[tuple[str, int]]] = {}
    for kind, message, count in (each for batch in batches for each in _failures(batch)):
        if kind != "interrupted":
            by_kind.setdefault(kind, []).append((message, count))
    lines = []
    for kind, messages in by_kind.items():
        ranked = sorted(_merged(messages), key=lambda pair: -pair[1])
        lines += [f"{count:,} {kind}: {message}" for message, count in ranked[:_CAUSES]]
        if rest := sum(count for _, count in ranked[_CAUSES:]):
            lines.append(f"{rest:,} more {kind}, with other messages")
    return lines


def _failures(batch: BatchSpan) -> Iterator[tuple[str, str, int]]:
    """The kind and message of failures that still stand, and of how many slots."""
    if batch.table is None:  # Such a trace has only the first message of each kind.
        yield from ((kind, batch.causes.get(kind, ""), count) for kind, count in batch.failures_left.items())
    for event, slots in batch.failure_events():
        yield event.kind, event.message[:400], len(slots)


def _merged(counted: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
    """Add up messages that differ only in a wait, a request's id or the like. The first stands for them all."""
    first: dict[str, str] = {}
    totals: Counter[str] = Counter()
    for message, count in counted:
        totals[first.setdefault(_without_numbers(message), message)] += count
    return list(totals.items())


@lru_cache(maxsize=4096)
def _without_numbers(message: str) -> str:
    return _NUMBER.sub(lambda found: found[1] or "", message)


def delay(trace: Trace) -> list[str]:
    """The wait for a server, if one is under way."""
    if trace.delay is None or (left := trace.delay.until - time.time()) < -1:
        return []
    return [f"Waiting {max(math.ceil(left), 1):,} s. {line(trace.delay.reason, 300)}"]


def remarks(run: RunSpan) -> Iterator[str]:
    """The notices and warnings to show beside a run's result."""
    yield from dict.fromkeys(run.notices)
    if run.stored_value and (failures := Basis.of(run).failures()):
        yield failures
    if run.departure:
        yield f"It differs from the earlier run. {run.departure}"
    if run.rebound:
        yield f"It rebound or deleted variables of yours: {', '.join(run.rebound)}. undo() puts them back."


def status(run: RunSpan, state: str) -> str:
    return "Exported" if state == "returned" and run.start.exports else STATUS[state]


def how_to_continue(run: RunSpan) -> list[str]:
    """How to go on after a stop, a spent budget or an export that saved nothing. Other errors say it themselves."""
    if run.start.exports:
        return [] if run.status in ("running", "returned") else export_again(run)
    if run.status not in ("interrupted", "budget") or run.depth:
        return []
    start = "To go on with a new budget: " if run.status == "budget" else "To go on from here: "
    load = load_line(run) or f"rlm.load({run.id!r})"  # With no folder, this process still knows it by its id.
    return [start, Code(f"{load}.resume()"), ". The answers so far are kept."]


def export_again(run: RunSpan) -> list[str]:
    load = load_line(run, run.start.exports)
    whose = [Code(load)] if load else ["the run that has the answer"]
    return ["To try again, call ", Code("export()"), " on ", *whose, "."]


def under_way(run: RunSpan) -> list[str]:
    """What a saved picture says of a run that had not ended."""
    said = f"This picture was taken while the {'export' if run.start.exports else 'run'} was under way."
    if (load := load_line(run)) is None:
        return [said]
    way = (
        export_again(run)
        if run.start.exports
        else ["If it was cut off, its ", Code(".resume()"), " goes on."]
    )
    return [f"{said} ", Code(load), " shows the rest. ", *way]


def label_counts(batch: BatchSpan) -> list[str]:
    """A line of the commonest labels, for each field that has some."""
    lines = []
    for field, counts in readable.label_counts(batch):
        used = sorted(filter(counts.get, counts), key=lambda label: -counts[label])
        parts = [f"{line(label, 40)} {counts[label]:,}" for label in used[:_LABELS]]
        if len(used) > _LABELS:
            parts.append(plural(len(used) - _LABELS, "more label"))
        if used:
            prefix = "" if field.key is None else f"{line(field.name, 40)}: "
            lines.append(prefix + ", ".join(parts))
    return lines


def lone_batches(trace: Trace, only: BatchSpan | None) -> list[BatchSpan]:
    """What is shown in the place of a run: the one batch that is retried, or those made outside a run."""
    return [only] if only else [batch for batch in trace.batches if not batch.mends]


def batch_remarks(trace: Trace, only: BatchSpan | None = None) -> list[str]:
    """The notices and caveats to show beside the `lone_batches`."""
    batches = [attempt for batch in lone_batches(trace, only) for attempt in batch.attempts]
    since = batches[-1].started if only else 0
    found = [batch.model["caveat"] for batch in batches if batch.model]
    found += [text for batch in batches for child in batch.children for text in child.notices]
    found += [event.text for event in trace.events if isinstance(event, ev.Notice) and event.time >= since]
    if all(attempt.ended is not None for attempt in batches):
        failures = (batch.failures.items() for batch in lone_batches(trace, only))
        if failed := sum(number for each in failures for kind, number in each if kind not in _NOT_FOR_RETRY):
            # The call that was stopped may not have returned its batch.
            whose = "rlm.last_batch" if any(map(unfinished, lone_batches(trace, only))) else "The batch's "
            found.append(f"{whose}.retry() asks again for the {failed:,} with no answer, and keeps the rest.")
    return list(dict.fromkeys(filter(None, found)))


def load_line(run: RunSpan, beside: str | None = None) -> str | None:
    """The code that loads a run, or the one with the id `beside` that is stored next to it.

    It goes by the id only in the default folder, as a new kernel has forgotten any other.
    """
    if (path := run.path or run.trace.lone_file) is None:
        return None
    id = beside or run.id
    if beside and not (path := path.parent / beside).is_dir():
        return None
    where = place(path)
    return f"rlm.load({id if Path(where) == Path('.rlm', id) else where!r})"


def origin(run: RunSpan) -> str:
    if not (source := run.start.origin):
        return ""
    verbs = {"ask": "Follows", "resume": "Resumes", "replay": "Replays", "fork": "Forked from"}
    return f"{(verbs | {'export': 'Exports'})[source['kind']]} {source['run']}"


def place(path: Path) -> str:
    try:
        return str(path.relative_to(Path.cwd()))
    except (ValueError, FileNotFoundError):
        return str(path)
