"""Draws a run, or batches outside a run, as the HTML that both the widget and a saved notebook show."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ...audit.basis import Basis
from ...inputs.images import contexts as image_contexts
from ...records import readable
from ...run.loop import reading
from ...support.text import clip, plural
from ...trace import events as ev
from ...trace.run_span import RunSpan
from ...trace.spans import BatchSpan, Cell, Iteration
from ...trace.trace import Trace
from .. import format, thumbnails
from ..front_end import draws_widgets
from ..inspect import console
from ..inspect import rows as variables
from ..runs import links
from . import answer, basis, header, records, table, timeline
from .call_grid import Grid
from .markup import Content, Html, badge, block, button, fold, highlight, join, passing, spaced, tag

_CELL_BADGES = {
    "error": ("error", "bad"),
    "held": ("answer held", "warn"),
    "rejected": ("answer rejected", "warn"),
    "skipped": ("skipped", "warn"),
    "interrupted": ("interrupted", "warn"),
}


@dataclass
class SizeLimits:
    """How much a snapshot may hold. `calls`, `records`, `children` and `image_bytes` count down as it is drawn."""

    chars: int = 40_000
    marks: int = 600
    calls: int = 150
    records: int = 150
    children: int = 40
    iterations: int = 1000
    image_bytes: int = 500_000


@dataclass
class RunRenderer:
    """Draws the parts of a trace, for a snapshot unless `live` is set.

    Live HTML is for the widget, which fetches calls, messages and most children on demand. `only` is a batch to
    draw alone, as when the user retries it.
    """

    trace: Trace
    live: bool = False
    limits: SizeLimits = field(default_factory=SizeLimits)
    only: BatchSpan | None = None
    recomputed: answer.Recomputed | None = None
    offers_review: bool = False
    _finished: dict[tuple[str, object], Html] = field(default_factory=dict)

    def sections(self, run: RunSpan | None, buttons: Content = None) -> dict[str, Html]:
        """The HTML from top to bottom, in named parts, so that the widget can send only those that change."""
        if run is None:
            remarks = format.batch_remarks(self.trace, self.only)
            if not self.live and header.batches_state(self.trace, self.only) in format.UNDER_WAY:
                remarks.append("This picture was taken while the batch was under way.")
            return {
                "head": header.of_batches(self.trace, self.only, buttons, live=self.live),
                "result": tag("div.result", header.remarks(remarks, self._delay())),
                "batches": tag("div.body", self._batches(format.lone_batches(self.trace, self.only))),
            }
        remarks = list(format.remarks(run))
        rests_on = basis.draw(run, offer=self.live and self.offers_review)
        outcome = (
            answer.outcome(run, live=self.live),
            rests_on,
            basis.corrected(run),
            self._findings(run),
            answer.later_changes(run, self.recomputed, live=self.live),
            tag("p.remark", format.under_way(run)) if run.ended is None and not self.live else None,
        )
        parts = {
            "head": header.of_run(run, buttons, live=self.live),
            "result": tag("div.result", outcome, header.remarks(remarks, self._delay())),
        }
        if run.ended is not None and 1 < len(run.iterations) <= self.limits.iterations:
            parts["slider"] = header.slider(run)
        return parts | self._steps(run) | {"foot": self._foot(run)}

    def forget(self) -> None:
        """Draw finished parts again, since a correction or a retry has changed one."""
        self._finished.clear()

    def child(self, run: RunSpan) -> Html:
        """What a nested run shows once it is opened."""
        result = tag(
            "div.result", answer.outcome(run, live=self.live), header.remarks(self._own_remarks(run))
        )
        return tag("div.nested", header.of_run(run, live=self.live), result, self._steps(run).values())

    def messages(self, iteration: Iteration) -> Html:
        """Exactly what the model was sent. A snapshot leaves out what the previous iteration shows already."""
        run, messages, same = iteration.enclosing, iteration.messages, 0
        if not self.live and isinstance(run, RunSpan) and iteration.number > 1:
            before = run.iterations[iteration.number - 2].messages
            same = len(before) if messages[: len(before)] == before else 0
        shown = []
        for each in messages[same:]:
            content = each["content"] if self.live else self._cut(each["content"])
            shown += [tag("dt", each["role"]), tag("dd", block(content))]
        repeated = tag("p.faint", f"The {plural(same, 'message')} of the iteration before, and then:")
        return tag("div.call", repeated if same else None, tag("dl", shown))

    def console_line(self, cell: Cell) -> Html:
        return join(self._cell(cell))

    @property
    def _is_read_later(self) -> bool:
        """Whether to leave out waits and progress. They stay where no widget is drawn, as nothing else shows them."""
        return not self.live and draws_widgets()

    def _delay(self) -> list[str]:
        return [] if self._is_read_later else format.delay(self.trace)

    @property
    def _is_export(self) -> bool:
        return bool(self.trace.run and self.trace.run.start.exports)

    def _findings(self, run: RunSpan) -> Html | None:
        if not (self.live and self.offers_review and Basis.of(run).audits()):
            return None
        title = "What the checks show: where the model was wrong"
        return _on_demand("aside", title, "findings", run.id, self._version(run))

    def _cut(self, text: str) -> str:
        return clip(text, self.limits.chars)

    def _own_remarks(self, run: RunSpan) -> list[str]:
        above = self.trace.run.notices if self.trace.run else format.batch_remarks(self.trace)
        return [text for text in format.remarks(run) if text not in above]

    def _drawn_once(self, span: RunSpan | Iteration, variant: object, draw: Callable[[], Html]) -> Html:
        if span.ended is None:
            return draw()
        if (span.id, variant) not in self._finished:
            self._finished[span.id, variant] = draw()
        return self._finished[span.id, variant]

    def _steps(self, run: RunSpan) -> dict[str, Html]:
        steps = {"batches": tag("div.body", self._batches(run.own_batches))} if run.own_batches else {}
        if (left_out := len(run.iterations) - self.limits.iterations) > 0:
            text = f"{plural(left_out, 'iteration')} before these are in the trace."
            steps["left-out"] = tag("p.body.faint", text)
        in_view = _in_view(run)
        for each in run.iterations[-self.limits.iterations :]:
            opened = each in in_view and run.status != "returned"
            steps[each.id] = self._drawn_once(each, opened, lambda: self._iteration(each, opened))  # noqa: B023
        has_variables = self.live and run.iterations and not self._is_export
        return steps | ({"variables": variables.of_run(run)} if has_variables else {})

    def _iteration(self, iteration: Iteration, opened: bool) -> Html:
        call = iteration.call
        gist = format.gist(iteration)
        whole = iteration.reply.partition("```")[0].strip() == gist  # Then the body need not repeat it.
        summary = spaced(
            tag("span.index", f"{iteration.number}"),
            tag("span.gist.whole" if whole else "span.gist", gist if iteration.reply else passing(gist)),
            *_badges(iteration, self._is_export),
            tag("span.faint.time", format.duration(iteration.seconds)),
        )
        body: list[Content] = [
            tag("p.note", tag("b", "The user's note: "), tag("bdi", self._cut(n))) for n in iteration.notes
        ]
        if call:
            used = f" · {format.tokens(call.usage)}" if call.ended and call.source == "live" else ""
            title = f"Sent to the model · {plural(len(iteration.messages), 'message')}{used}"
            if call.source != "user" and self.live:
                body.append(_on_demand("aside", title, "messages", iteration.id, call.id))
            elif call.source != "user" and self.limits.marks:
                body.append(fold("aside", title, self.messages(iteration)))
            body += [tag("p.problem", text) for text in format.retries(call.retries)[-3:]]
            body += self._reply(iteration, gist if whole else "")
            tone = "p.faint" if call.failure == "interrupted" else "p.problem"
            body.append(tag(tone, self._cut(call.error)) if call.error else None)
        attributes = {"open": opened, "data_key": iteration.id, "data_number": iteration.number}
        return fold("iteration", summary, tag("div.body", body), **attributes)

    def _reply(self, iteration: Iteration, said: str) -> Iterator[Content]:
        call, parsed = iteration.call, reading.of(iteration)
        assert call
        if reasoning := "\n".join(filter(None, [call.reasoning, parsed.reasoning])):
            title = f"Reasoning · {plural(len(reasoning), 'character')}"
            yield fold("aside", title, block(self._cut(reasoning), "pre.prose"), data_key="reasoning")
        cells, waiting = iteration.cells, self.trace.waiting
        in_review = len(cells) if waiting and waiting.parent == iteration.id else None  # Shown in the editor.
        for at in range(max(len(parsed.blocks), len(cells)) + 1):
            if (prose := "".join(parsed.prose[at : at + 1])) and (at or prose != said):
                yield tag("p.prose", self._cut(prose), data_key=f"prose{at}")
            yield [console.line(each, self._cell(each)) for each in iteration.console_lines(at)]
            if at < len(cells):
                yield tag("div.cell", self._cell(cells[at]), data_key=f"cell{at}")
            elif at < len(parsed.blocks) and at != in_review:
                unrun = None if iteration.ended is None else tag("p.faint", "This block did not run.")
                yield tag("div.cell", self._code(parsed.blocks[at]), unrun, data_key=f"cell{at}")
        if call.reply is not None and call.ended is not None:
            yield [tag("p.faint", note) for note in parsed.notes]

    def _code(self, code: str) -> Html:
        copy = button("Copy", "copy", "button.copy", aria_label="Copy the code") if self.live else None
        return tag("div.code", highlight(self._cut(code)), copy)

    def _cell(self, cell: Cell) -> Iterator[Content]:
        yield self._code(cell.code)
        if cell.proposed is not None:
            yield fold("aside", "Edited by the user. The model's own code", self._code(cell.proposed))
        yield self._batches(cell.batches)
        if cell.outputs:
            yield tag("div.outputs", map(self._output, cell.outputs), data_key="outputs")
        if cell.status == "skipped" and not cell.console:
            yield tag("p.faint", "The user skipped this block.")
        elif cell.error and not any(output["output_type"] == "error" for output in cell.outputs):
            yield tag("p.problem", self._cut(cell.error))
        if not self._is_export:  # Its blocks are proved elsewhere, and leave no variables.
            yield variables.of_cell(cell, live=self.live, most=self.limits.chars // 100)

    def _output(self, output: ev.Output) -> Html:
        if output["output_type"] == "stream":
            selector = "pre.text.stderr" if output["name"] == "stderr" else "pre.text"
            return block(self._cut(output["text"]), selector)
        if output["output_type"] == "error":
            return block(self._cut("\n".join(output["traceback"])), "pre.text.stderr")
        data = output["data"]
        for form in ("image/png", "image/jpeg"):
            if image := data.get(form):
                if not self.live and len(image) > self.limits.image_bytes:
                    return tag("p.faint", "An image too large for a saved picture is in the trace.")
                self.limits.image_bytes -= len(image)
                return tag("img", src=f"data:{form};base64,{image}", alt=data.get("text/plain", "A plot"))
        if ev.TABLE in data and self.limits.marks:
            return table.preview(data[ev.TABLE])
        return block(self._cut(data.get("text/plain", "")))

    def _batches(self, batches: list[BatchSpan]) -> Iterator[Html]:
        limits = self.limits
        for grid in Grid.of(batches, lasting=self._is_read_later):
            if grid.is_retry:
                where = tag("p.faint", "Its answers and calls are with the batch that it mends.")
                yield tag("div.batch", grid.heading(), where, data_key=grid.id)
                continue
            calls, children = self._contents(grid), grid.children
            most = 1000 if self.live else limits.marks // 3 + 3
            rest = len(children) - most
            more = tag("p.faint", f"{rest:,} more are in .children.") if rest > 0 else None
            names = format.child_names(children[:most])
            rows = [self._child_row(child, names[child.id], at) for at, child in enumerate(children[:most])]
            yield tag("div.batch", grid.heading(), calls, rows, more, data_key=grid.id)

    def _contents(self, grid: Grid) -> Content:
        """A grid's records, if it has any, with its calls folded away below them; or else its calls."""
        limits, tables = self.limits, list(filter(readable.reads_as_records, grid.batches))
        if self.live:
            calls = grid.live(alone=self.only is not None and grid.id == self.only.id)
        else:
            packs = len(tables) < len(grid.batches)
            details = min(limits.calls, sum(packs or bool(call.failure) for call in grid.calls), 50)
            limits.calls -= details
            calls = grid.static(limits.marks, details, min(limits.chars, 2000), packs=packs)
        if not tables:
            return calls
        if len(grid.batches) > 1:
            most = 200 if self.live else limits.marks // 30
            more = tag("p.faint", f"{len(tables) - most:,} more are in .batches.") if tables[most:] else None
            return [calls, map(self._records_row, tables[:most]), more]
        folded = fold("aside", grid.summary(), tag("div.batch.inner", calls), data_key="calls")
        return [self._records(tables[0]), folded if calls else None]

    def _records(self, batch: BatchSpan) -> Html:
        if not (batch.table and batch.table.stored):  # It waits for consent, or was stopped while it did.
            return join(records.instruction(batch))
        if self.live:
            return records.live(batch)
        most = min(self.limits.records, batch.total, 50)
        self.limits.records -= most
        return records.static(batch, most) if self.limits.marks else Html()

    def _records_row(self, batch: BatchSpan) -> Html:
        left = None if self._is_read_later else passing(format.time_left(batch))
        summary = spaced(
            tag("span.gist", format.line(batch.start.instruction or batch.kind)),
            tag("span.faint", format.progress(batch, timed=False), left),
        )
        if self.live:
            return _on_demand("row", summary, "records", batch.id, self._version(batch))
        return fold("row", summary, tag("div", self._records(batch)))

    def _version(self, span: RunSpan | BatchSpan) -> int | None:
        """What tells the page to fetch a fold again after a correction or a retry. None while the span runs."""
        return None if span.ended is None else len(self.trace.events)

    def _child_row(self, run: RunSpan, name: str = "", position: int = 0) -> Html:
        def draw() -> Html:
            so_far = format.result(run) if run.ended else f"iteration {len(run.iterations)}"
            has_failed = run.ended and run.status not in ("returned", "interrupted")
            result = tag("span.gist.faint", "→ ", tag("bdi", format.line(so_far, 80)))
            state = run.status if self.live else format.lasting(run.status)
            summary = spaced(
                tag("span.status", data_state=state, title=format.STATUS[state], role="img"),
                tag("span.gist.name", _in_own_directions(name or format.line(run.query))),
                None if has_failed else result,
                tag("span.faint.time", format.duration(run.seconds)),
                tag("span.problem.reason", format.line(so_far, 600)) if has_failed else None,
            )
            if self._waits(run):
                return fold("row", summary, self.child(run), data_key=run.id, open=True)
            if self.live and position >= 8:
                return _on_demand("row", summary, "child", run.id, self._version(run))
            if not self.live:
                self.limits.children -= 1
                if self.limits.children < 0:
                    return tag("div.row.line", summary)
            return fold("row", summary, self.child(run), data_key=run.id)

        return self._drawn_once(run, name, draw)

    def _waits(self, run: RunSpan) -> bool:
        """Whether a block of this run, or of one below it, waits for the user."""
        span = self.trace.waiting and self.trace.spans.get(self.trace.waiting.parent)
        while span and span is not run:
            span = span.enclosing
        return span is run

    def _foot(self, run: RunSpan) -> Html:
        context = run.start.context.get("description")
        shown = image_contexts.ids(run.start.context.get("value"))
        pictures = thumbnails.draw(self.trace.images, shown, thumbnails.SMALL)
        earlier = [self._child_row(each) for each in run.chain()[:-1][-20:]]
        times = timeline.draw(run, self.limits.marks // 10) if run.iterations and self.limits.marks else None
        origin = format.origin(run)
        path = links.to_trace(run)
        about = fold("aside", "Context", block(self._cut(context or "")), pictures, data_key="context")
        return tag(
            "div.foot",
            fold("aside", "Timeline", times, data_key="timeline") if times else None,
            about if context else None,
            fold("aside", "Earlier questions", earlier, data_key="earlier") if earlier else None,
            tag("span.path.faint", spaced(origin, "·" if origin and path else None, path)),
        )


def _in_view(run: RunSpan) -> list[Iteration]:
    """The last iteration, and those with the last result and output, by which the next block is judged."""
    ran = [each for each in run.iterations if any(cell.finished for cell in each.cells)]
    printed = [each for each in ran if any(cell.finished and cell.outputs for cell in each.cells)]
    return [*run.iterations[-1:], *ran[-1:], *printed[-1:]]


def _in_own_directions(name: str) -> Html:
    """A child's name, whose parts keep their order whichever way each of them is written."""
    return Html(" · ".join(tag("bdi", part) for part in name.split(" · ")))


def _on_demand(selector: str, summary: Content, what: str, id: str, version: object) -> Html:
    """A fold that the widget fills when it is opened, and again at each frame while it has no `version`."""
    waiting = tag("div", tag("p.faint.passing", "This opens as soon as the kernel is free."), data_own=True)
    attributes = {"data_key": f"{what}{id}", "data_ask": what, "data_id": id, "data_version": version}
    return fold(selector, summary, waiting, **attributes)


def _badges(iteration: Iteration, is_export: bool) -> Iterator[Html]:
    call, cells = iteration.call, iteration.cells
    batches = [batch for cell in cells for batch in cell.batches]
    if call and call.source != "live":
        yield badge("the user's code" if call.source == "user" else call.source)
    if iteration.notes:
        yield badge("note", "yours")
    if any(cell.proposed is not None for cell in cells):
        yield badge("edited", "yours")
    if calls := format.calls_made(batches):
        yield badge(plural(calls, "call"))
    if children := sum(len(batch.children) for batch in batches):
        yield badge(plural(children, "child run"))
    if failed := sum(format.failed(batch) for batch in batches if not batch.mends):
        yield badge(f"{failed:,} failed", "bad")
    if disputed := sum(map(format.disputed, batches)):
        yield badge(f"{disputed:,} disputed", "warn")
    if predicted := format.predicted(batches):
        yield badge(f"{predicted:,} predicted")
    if corrected := format.corrected(batches):
        yield badge(f"{corrected:,} corrected", "yours")
    marks = _CELL_BADGES | ({"rejected": ("module refused", "warn")} if is_export else {})
    for mark in dict.fromkeys(marks[cell.status] for cell in cells if cell.status in marks):
        yield badge(*mark)
