"""Describes a tree in lines of plain text, for logs, pipes and front ends without HTML."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextvars import Context
from functools import lru_cache
from typing import Any, Literal, TextIO

from ...answers.quotes import wording
from ...records import readable
from ...support.text import head, plural
from ...trace import events as ev
from ...trace.run_span import RunSpan
from ...trace.spans import BatchSpan, Span
from ...trace.trace import Trace
from .. import format
from ..audit import chart
from ..front_end import current_kernel

_PROGRESS_EVERY = 5  # Seconds between two lines about one batch.


def figures(run: RunSpan) -> str:
    usage = run.usage
    parts = [
        plural(len(run.iterations), "iteration"),
        plural(usage.sub.calls, "sub-call"),
        f"{usage.total.reused:,} reused" if usage.total.reused else "",
        f"{format.count(usage.root.tokens)} root and {format.count(usage.sub.tokens)} sub tokens",
        f"cost {format.money(usage.total.cost)}",
        format.duration(run.seconds),
    ]
    return ", ".join(filter(None, parts))


def batch_line(batch: BatchSpan, *, timed: bool = False) -> str:
    causes = "".join(f" ({format.line(cause, 140)})" for cause in format.causes(batch))
    counts = "".join(f"; {text}" for text in format.label_counts(batch))
    refusal = batch.refusal if batch.refused else None
    return f"{batch.kind}: {refusal or format.progress(batch, timed=timed)}{causes}{counts}"


def grounds(run: RunSpan) -> list[str]:
    """What stands under an answer: its quotes, the labels that it rests on, and their corrected figures."""
    return list(filter(None, [*wording.lines(run.stored_value), format.basis(run), *chart.lines(run)]))


def summary(trace: Trace, run: RunSpan | None, only: BatchSpan | None = None) -> str:
    if run is None:
        batches = map(batch_line, format.lone_batches(trace, only))
        return format.printable("\n".join([*batches, *format.batch_remarks(trace, only)]))
    lines = [
        f"{format.status(run, format.lasting(run.status))}: {format.line(run.query)}",
        head(format.result(run), 2000),
        *grounds(run),
        readable.late_changes_and_advice(run),
    ]
    lines.append("".join(format.under_way(run) if run.ended is None else format.how_to_continue(run)))
    for each in run.iterations[-30:]:
        tables = [batch for cell in each.cells for batch in cell.batches if readable.reads_as_records(batch)]
        lines += [
            f"  {each.number}. {format.gist(each)}",
            *(f"     {batch_line(batch)}" for batch in tables[:5]),
        ]
    lines += [f"{run.model}: {figures(run)}", *format.remarks(run), format.origin(run)]
    lines.append(f"Trace: {format.place(run.path)}" if run.path else "")
    return format.printable("\n".join(filter(None, lines)))


class Waits:
    """A view that says on stderr why nothing is happening, once a wait for a server is long enough to wonder."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._said = trace, 0.0

    def __call__(self, event: ev.Event) -> None:
        if isinstance(event, ev.Delayed) and event.until - event.time >= 1 and event.time >= self._said + 15:
            self._said = event.time
            for text in format.delay(self._trace):
                write(text)


class Lines:
    """A view that writes to stderr. Each `level` includes those before it: notices, caveats, progress."""

    def __init__(self, trace: Trace, level: Literal["notices", "caveats", "progress"]) -> None:
        self._trace, self._level = trace, level
        self._reported = time.time()
        self._waits = Waits(trace)
        self._said: dict[str, object] = {}

    def __call__(self, event: ev.Event) -> None:
        if self._level != "notices":
            self._waits(event)
        for text in self._remarks(event):
            # Checked and added in one step, because the lanes of a comparison call from several threads.
            if text and self._said.setdefault(text, first := object()) is first:
                write(text)
        if self._level == "progress" and (text := self._progress(event)):
            span = self._trace.spans.get(event.id if isinstance(event, ev.Started) else event.parent)
            write("  " * _depth(span) + text)

    def _remarks(self, event: ev.Event) -> Iterator[str]:
        if isinstance(event, ev.Notice):
            yield event.text
        elif self._level == "notices":
            return
        elif isinstance(event, ev.RunStarted):
            yield from (event.model["caveat"], event.sub_model["caveat"])
        elif isinstance(event, ev.BatchStarted) and event.model:
            yield event.model["caveat"]
        elif isinstance(event, ev.RunEnded) and self._level == "progress":
            run = self._trace.spans[event.parent]
            yield from format.remarks(run)
            if run.depth == 0:
                yield from grounds(run)

    def _progress(self, event: ev.Event) -> str:
        span: Any = self._trace.spans.get(event.parent)
        match event:
            case ev.RunStarted():
                return f"{'Child' if event.depth else event.model['name']}: {format.line(event.query)}"
            case ev.CellStarted():
                mark = f" ({span.call.source})" if span.call and span.call.source != "live" else ""
                return f"Iteration {span.number}{mark}: {format.line(event.code)}"
            case ev.CellEnded() if event.status not in ("ok", "returned"):
                return f"  {event.status}: {format.line(event.error or '')}".rstrip(": ")
            case ev.RecordsEvent() if event.time - max(self._reported, span.started) >= _PROGRESS_EVERY:
                if span.answered + span.failed < format.asked(span):  # Or its end is about to say the same.
                    self._reported = event.time
                    return f"  {batch_line(span.mends or span, timed=True)}"
            case ev.BatchEnded() if span.kind not in ("llm", "rlm") or span.failed:
                return f"  {batch_line(span if span.refused else span.mends or span)}"
            case ev.RunEnded():
                return f"{format.status(span, event.status)}: {figures(span)}"
        return ""


def _depth(span: Span | None) -> int:
    while span is not None and not isinstance(span, RunSpan):
        span = span.enclosing
    return 2 * span.depth if span else 0


def write(text: str) -> None:
    """Write a line to stderr, outside any block's context, or it would count as the output of model code."""
    if text == ev.REUSED:
        kernel = current_kernel()
        _say_reused(sys.stderr, kernel and kernel.shell.execution_count)
    else:
        Context().run(print, format.printable(text), file=sys.stderr, flush=True)


@lru_cache(maxsize=1)
def _say_reused(log: TextIO, cell: int | None) -> None:
    """It is said once in a log or a cell, since a loop of batches would repeat it."""
    if cell is None:
        Context().run(print, ev.REUSED, file=log, flush=True)
    else:
        from IPython.display import display  # A notebook paints stderr red.

        Context().run(display, {"text/plain": ev.REUSED}, raw=True)
