"""Draws where a run's time went: one row for each iteration and each child."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from ...trace.run_span import RunSpan
from ...trace.spans import Span
from .. import format
from .markup import Html, spaced, tag

_Bar = tuple[str, float, float]  # Its kind, start and end.
_KINDS = {"model": "the model's reply", "python": "code", "sub": "sub-calls and children"}


def draw(run: RunSpan, most: int) -> Html:
    whole = max(run.seconds, 1e-6)

    def bar(kind: str, start: float, end: float) -> Html:
        left, width = 100 * (start - run.started) / whole, 100 * (end - start) / whole
        what = _KINDS.get(kind, "the child, with its start and its waits")
        title = f"{what}: {format.duration(end - start)}"
        return tag(f"i.bar.{kind}", style=f"left:{left:.2f}%;width:{width:.2f}%", title=title)

    found = list(islice(_rows(run), most + 1))
    rows = []
    for label, depth, span, bars in found[:most]:
        name = tag("span.gist", label, title=label, style=f"padding-left:{depth - run.depth}em")
        track = tag("span.track", (bar(*each) for each in bars[:60]))
        rows.append(tag("div.stretch", spaced(name, track, tag("span.faint", format.duration(span.seconds)))))
    spent = dict.fromkeys(_KINDS, 0.0)
    for kind, start, end in _bars(run):
        spent[kind] += end - start
    spent["python"] = max(spent["python"] - spent["sub"], 0)
    keys = (tag("span", tag(f"i.bar.{k}"), f"{format.duration(spent[k])} {_KINDS[k]}") for k in _KINDS)
    more = tag("p.faint", f"These are the first {most} rows.") if len(found) > most else None
    return tag("div.timeline", rows, more, tag("div.legend", spaced(*keys)))


def _rows(run: RunSpan) -> Iterator[tuple[str, int, Span, list[_Bar]]]:
    for iteration in run.iterations:
        yield f"Iteration {iteration.number}", run.depth, iteration, _bars(run, iteration.number)
        for cell in iteration.all_cells:
            yield from _child_rows([child for batch in cell.batches for child in batch.children])


def _child_rows(children: list[RunSpan]) -> Iterator[tuple[str, int, Span, list[_Bar]]]:
    names = format.child_names(children)
    for child in children:
        alive = ("alive", child.started, child.started + child.seconds)
        yield names[child.id], child.depth, child, [alive, *_bars(child)]
        yield from _child_rows(child.children)


def _bars(run: RunSpan, number: int | None = None) -> list[_Bar]:
    iterations = [each for each in run.iterations if number in (None, each.number)]
    cells = [cell for iteration in iterations for cell in iteration.all_cells]
    spans: dict[str, list[Span]] = {
        "model": [*run.own_batches, *(call for iteration in iterations for call in iteration.attempts)],
        "python": [*cells],
        "sub": [batch for cell in cells for batch in cell.batches],
    }
    bars: list[_Bar] = []
    for kind, each in spans.items():
        for span in each:
            start, end = span.started, span.started + span.seconds
            # Batches made by threads overlap, and those of a loop follow too closely to be told apart.
            if bars and bars[-1][0] == kind == "sub" and start - bars[-1][2] < run.seconds / 1000:
                _, start, earlier = bars.pop()
                end = max(end, earlier)
            bars.append((kind, start, end))
    return bars
