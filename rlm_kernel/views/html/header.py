"""Draws the top of a run's HTML: status, question, figures, remarks and the slider."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ...support.text import clip
from ...trace import events as ev
from ...trace.run_span import RunSpan
from ...trace.spans import BatchSpan, Totals
from ...trace.trace import Trace
from .. import format
from .markup import Content, Html, join, spaced, tag

_REUSED = "Calls that an earlier run or the cache had answered"
_UNITS: dict[str, Callable[[Any], str]] = {"Cost": format.money, "Time": format.duration}


def _status(state: str, live: bool, run: RunSpan | None = None) -> Html:
    state = state if live else format.lasting(state)
    said = format.status(run, state) if run else format.STATUS[state]
    return tag("span.status", said, data_state=state, role="status")


def _figure(name: str, used: float | None, limit: float | None = None, hint: str | None = None) -> Html:
    """An amount, with a meter if it has a limit. A paid map may pass `max_calls`, and consent `max_cost`."""
    if name in ("Sub-calls", "Cost") and limit and (used or 0) > limit:
        limit = None
    write: Callable[[Any], str] = _UNITS.get(name, format.count)
    amount: Content = write(used)
    if used is not None and limit:
        meter = tag("progress", value=f"{min(used / limit, 1):.3f}", aria_label=f"{name}, of its limit")
        amount = [spaced(amount, tag("span.faint", f"of {write(limit)}")), meter]
    return tag("div", tag("dt", name), tag("dd", amount), title=hint)


def of_run(run: RunSpan, buttons: Content = None, *, live: bool) -> Html:
    usage, limits = run.usage, {} if run.depth else run.start.limits
    models = run.model if run.sub_model == run.model else f"{run.model}, sub-calls to {run.sub_model}"
    most = run.start.limits.get("max_iterations")
    figures = [
        None if run.start.plain else _figure("Iteration", len(run.iterations), most),
        _figure("Time", run.seconds, limits.get("max_seconds")),
        _figure("Sub-calls", usage.sub.calls, limits.get("max_calls")),
        _figure("Reused", usage.total.reused, hint=_REUSED) if usage.total.reused else None,
        _figure("Root tokens", usage.root.tokens, hint=format.tokens(usage.root)),
        _figure("Sub tokens", usage.sub.tokens, hint=format.tokens(usage.sub)),
        _figure("Tokens", usage.total.tokens, cap) if (cap := limits.get("max_total_tokens")) else None,
        _figure("Cost", usage.total.cost, limits.get("max_cost")),
    ]
    top = spaced(_status(format.state(run), live, run), tag("span.gist.faint", models, title=models), buttons)
    query = tag("p.query", clip(run.query, 2000))
    return tag("div.head", tag("div.line", top), query, tag("dl.figures", figures))


def batches_state(trace: Trace, only: BatchSpan | None) -> str:
    batches = format.lone_batches(trace, only)
    if not batches or any(attempt.ended is None for batch in batches for attempt in batch.attempts):
        return trace.waiting.reason if trace.waiting and trace.waiting.reason else "running"
    if any(map(format.unfinished, batches)):
        return "interrupted"
    return "incomplete" if any(batch.failed or batch.refusal for batch in batches) else "returned"


def of_batches(trace: Trace, only: BatchSpan | None, buttons: Content = None, *, live: bool) -> Html:
    """The header of batches outside a run. If `only` one is retried, the figures are those of its late retries."""
    batches, used = format.lone_batches(trace, only), trace.usage
    if only:
        used = sum((call.usage for each in only.retries if each.is_late for call in each.calls), Totals())
    mark = _status(batches_state(trace, only), live)
    names = [batch.model["name"] for batch in batches if batch.model]
    models = ", ".join(dict.fromkeys(names + [child.model for batch in batches for child in batch.children]))
    facts = f"{models} · {format.usage(used)}" if models else ""
    facts = f"Retry · {facts}" if only and facts else facts
    return tag("div.head", tag("div.line", spaced(mark, tag("span.gist.faint", facts, title=facts), buttons)))


def remarks(texts: Iterable[str], delays: Iterable[str] = ()) -> Html:
    waits = (tag("p.remark.passing", text) for text in delays)
    shown = (
        tag("p.calm" if text == ev.REUSED else "p.remark", clip(text, 2000)) for text in list(texts)[:20]
    )
    return join([waits, shown])


def slider(run: RunSpan) -> Html:
    """Chooses the iteration to show. It is radio buttons and CSS, so it works with no kernel and no script."""
    numbers = range(1, len(run.iterations) + 1)
    stops = []
    for at in (0, *numbers):
        radio = tag("input", type="radio", name="at", value=at, checked=not at)
        stops.append(tag("label", radio, tag("span", f"{at or 'All'}")))
    chosen = ",".join(f'.rlm-slider:has([value="{at}"]:checked)~[data-number="{at}"]' for at in numbers)
    rules = f"{chosen}{{--rlm-shown:block;&::details-content{{content-visibility:visible}}}}"
    parts = [tag("span.faint", "Iteration"), spaced(*stops), tag("style", Html(rules))]
    return tag("form.slider", parts, role="radiogroup", aria_label="Iteration")
