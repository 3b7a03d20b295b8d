"""Draws batches as grids of their calls, and one call in full."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby, pairwise

from ...support.text import clip, plural
from ...trace import events as ev
from ...trace.run_span import RunSpan
from ...trace.spans import BatchSpan, Call
from .. import format, thumbnails
from .markup import Html, TextRange, badge, block, fold, join, marked, passing, spaced, tag

_SHOWN_APART = 4  # With more batches than this in a cell, those of one kind share a grid.
_UNDER_WAY = ("retrying", "running", "queued")
_STATES = ("done", "reused", "failed", "mended", "stopped", "unfinished", *_UNDER_WAY)
_CALL_CHARS = 200_000
# By a text's name, what finds the parts to mark in it.
Marks = Mapping[str, Callable[[str], list[TextRange]]]


@dataclass
class Grid:
    """Batches of one kind that are shown as one, each with its retries.

    If it is `lasting`, it is read later, and so says of calls under way only that they were unfinished.
    """

    batches: list[BatchSpan]
    lasting: bool = False

    @classmethod
    def of(cls, batches: list[BatchSpan], *, lasting: bool = False) -> list[Grid]:
        """Group batches so that a loop over `llm`, or over small batches, makes one grid and not hundreds."""
        grids: dict[str, Grid] = {}
        here = set(batches)
        batches = [batch for batch in batches if batch.mends not in here]
        for batch in batches:
            together = batch.kind in ("llm", "rlm") or len(batches) > _SHOWN_APART
            key = (batch.kind, bool(batch.mends)) if together else batch.id
            grids.setdefault(str(key), cls([], lasting)).batches.append(batch)
        return list(grids.values())

    @property
    def is_retry(self) -> bool:
        """Whether it retries batches of an earlier cell, whose own grids have its calls and children."""
        return self.batches[0].mends is not None

    @property
    def name(self) -> str:
        return self.batches[0].kind + (" retry" if self.is_retry else "")

    @property
    def attempts(self) -> list[BatchSpan]:
        return [attempt for batch in self.batches for attempt in batch.attempts]

    @property
    def children(self) -> list[RunSpan]:
        return [child for attempt in self.attempts for child in attempt.children]

    @property
    def id(self) -> str:
        return self.batches[0].id

    @property
    def calls(self) -> list[Call]:
        return [call for attempt in self.attempts for call in attempt.calls]

    def find(self, text: str) -> list[int]:
        """The positions of the calls whose prompt, reply or error holds `text`, in any case."""
        # Packs and replies hold text as JSON, in which quotes and line breaks are escaped.
        escaped = (json.dumps(text, ensure_ascii=ascii)[1:-1] for ascii in (False, True))
        forms = {form.lower() for form in (text, *escaped)}
        texts = (f"{call.prompt}\n{call.reply or ''}\n{call.error or ''}".lower() for call in self.calls)
        return [position for position, whole in enumerate(texts) if any(form in whole for form in forms)]

    def heading(self) -> Html:
        batches = self.batches
        settled, total = sum(b.answered + b.failed for b in batches), sum(map(format.asked, batches))
        running = not self.lasting and any(attempt.ended is None for attempt in self.attempts)
        seconds = max(batch.started + batch.seconds for batch in batches) - batches[0].started
        seconds += sum(retry.seconds for batch in batches for retry in batch.retries)
        problems = format.causes(*batches)
        problems += dict.fromkeys(f"Refused: {batch.refusal}" for batch in batches if batch.refusal)
        left = passing(format.time_left(batches[-1])) if running else None
        bar = tag("progress.passing", value=settled, max=total or 1, aria_label="Progress")
        title = spaced(
            tag("code", self.name),
            tag("span.grow", format.progress(*batches, timed=False), left),
            bar if running else None,
            tag("span.faint", format.duration(seconds)),
        )
        shown = (tag("p.problem", format.line(problem, 440)) for problem in problems[:12])
        return tag("div", tag("div.line", title), shown)

    def states(self, calls: list[Call] | None = None) -> list[str]:
        """The state of these `calls`, or of all. A failed one is mended once all its slots have answers."""
        mended = {call for batch in self.batches for call in _mended(batch)}
        return [self._shown_state(_state(call, mended)) for call in calls or self.calls]

    def _shown_state(self, state: str) -> str:
        return "unfinished" if self.lasting and state in _UNDER_WAY else state

    def stretches(self) -> list[tuple[str, int]]:
        """The states of the calls, run-length encoded as (state, count)."""
        found = [(name, len(list(same))) for name, same in groupby(self.states())]
        under_way = sum(number for name, number in found if name in ("running", "retrying", "unfinished"))
        unsettled = sum(
            format.asked(batch) - batch.answered - batch.failed
            for batch in self.batches
            if batch.ended is None and batch.kind in ("llm", "llm_batch")
        )
        return (
            [*found, (self._shown_state("queued"), unsettled - under_way)] if unsettled > under_way else found
        )

    def summary(self) -> Html:
        """The calls in a few words, for a fold that holds them."""
        pairs = zip(self.states(), self.calls, strict=False)
        counts = Counter(state for state, call in pairs if call.source != "cached")
        unusual = {name: f" · {counts[name]:,} {name}" for name in _STATES[1:] if counts[name]}
        parts = (passing(text) if name in _UNDER_WAY else text for name, text in unusual.items())
        return tag("span", plural(counts.total(), "call"), parts)

    def live(self, *, alone: bool = False) -> Html:
        """An empty element that widgets/grid.js fills with the rows in sight, and the legend.

        `alone` says that the batch is drawn without the others of its cell.
        """
        if not (stretches := self.stretches()):
            return Html()
        states = " ".join(f"{name}:{number}" for name, number in stretches)
        known = {"data_states": states, "data_slots": self._slots(), "data_alone": alone}
        return join([tag("div.calls", data_grid=self.id, data_own=True, **known), _legend(stretches)])

    def _slots(self) -> str:
        """The slots of the calls as stretches of `first:count`. Calls that have no slot have no `first`."""
        slots = enumerate(map(_slot, self.calls))
        groups = groupby(slots, lambda pair: None if pair[1] is None else pair[1] - pair[0])
        stretches = ([slot for _, slot in group] for _, group in groups)
        return " ".join(f"{'' if each[0] is None else each[0]}:{len(each)}" for each in stretches)

    def describe(self, call: Call, marks: Marks) -> Html:
        """One call in full, for the widget."""
        return _describe(call, self.states([call])[0], _CALL_CHARS, marks)

    def static(self, marks: int, details: int, chars: int, *, packs: bool = True) -> Html:
        """The grid for a snapshot: at most `marks` squares and `details` calls in full, failed ones first.

        Without `packs`, as beside a table of the records, only failed calls open, and without their prompts.
        """
        if not (calls := self.calls):
            return Html()
        states = self.states()
        ranked = sorted(range(len(calls)), key=lambda at: (states[at] != "failed", states[at] != "mended"))
        shown = tag("div.marks", _marks(states, sorted(ranked[:marks])) if marks else None)
        rows = []
        for at in ranked[:details]:
            call, state = calls[at], states[at]
            if packs or state == "failed":
                whole = _describe(call, state, chars, {}, prompt=packs)
                rows.append(fold("row", _row(at, call, state, packs), whole))
        if not packs:
            return join([shown, _legend(self.stretches()), rows])
        title = "Calls" if len(rows) == len(calls) else f"{len(rows):,} of {plural(len(calls), 'call')}"
        return join([shown, _legend(self.stretches()), fold("aside", title, rows) if rows else None])


def _state(call: Call, mended: set[str | None]) -> str:
    if call.ended is None:
        return "retrying" if call.retries else "running"
    if call.failure == "interrupted":
        return "stopped"
    if call.failure:
        return "mended" if call.id in mended else "failed"
    return "done" if call.source == "live" else "reused"


def _mended(batch: BatchSpan) -> set[str | None]:
    """The ids of calls whose failures a later attempt has made good."""
    if not (batch.retries or batch.answered_later):
        return set()
    events = [
        each for attempt in batch.attempts for each in attempt.results if type(each) is ev.RecordsFailed
    ]
    left = {slot for _, slots in batch.failure_events() for slot in slots}
    return {each.call for each in events} - {each.call for each in events if left.intersection(each.slots)}


def _slot(call: Call) -> int | None:
    """The position in its batch that a call answers. None for a pack, and for `llm`, which makes no list."""
    return None if getattr(call.enclosing, "kind", "llm") == "llm" else call.index


def _marks(states: list[str], drawn: list[int]) -> Iterator[Html]:
    """The marks at the `drawn` positions, and between them how many are left out."""
    for before, at in pairwise([-1, *drawn, len(states)]):
        if left_out := at - before - 1:
            yield tag("span.faint", f"+{left_out:,}", title=f"{plural(left_out, 'call')} not drawn")
        if at < len(states):
            yield tag(f"i.mark.{states[at]}")


def _legend(stretches: list[tuple[str, int]]) -> Html:
    counts: Counter[str] = Counter()
    for name, number in stretches:
        counts[name] += number
    keys = (
        tag("span.passing" if key in _UNDER_WAY else "span", tag(f"i.mark.{key}"), f"{counts[key]:,} {key}")
        for key in _STATES
        if counts[key]
    )
    return tag("div.legend", spaced(*keys))


def _row(position: int, call: Call, state: str, prompt: bool) -> Html:
    return spaced(
        tag(f"i.mark.{state}"),
        tag("span.faint", f"call {position + 1}" if (slot := _slot(call)) is None else f"slot {slot}"),
        tag(
            "span.gist",
            format.line(call.prompt, 80) if prompt and call.prompt else plural(call.records, "record"),
        ),
        tag("span.gist", "→ ", tag("bdi", format.line(call.error or call.reply or "", 60))),
    )


def _describe(call: Call, state: str, chars: int, marks: Marks, *, prompt: bool = True) -> Html:
    """A call's prompt, reply, tokens, time and retries."""

    def shown(name: str, whole: str) -> Html:
        text = clip(whole, chars)
        return tag("pre.text", marked(text, marks[name](text))) if name in marks else block(text)

    slot, facts = _slot(call), [call.model, format.duration(call.seconds)]
    if call.records > 1:
        facts.insert(0, plural(call.records, "record"))
    elif slot is not None:
        facts.insert(0, f"slot {slot}")
    if call.ended is not None and call.source == "live":
        facts.append(format.usage(call.usage))
    if call.retries:
        facts.append(f"{len(call.retries)} {'retry' if len(call.retries) == 1 else 'retries'}")
    texts = {
        "System": getattr(call.enclosing, "system", None),
        "Prompt": call.prompt if prompt else None,
        "Reasoning": call.reasoning,
        "Reply": call.reply,
        "Retries": "\n".join(format.retries(call.retries)),
        "Error": call.error,
    }
    if state == "failed":
        status = badge(call.failure or "", "bad")
    elif state in _UNDER_WAY:
        status = badge(state, "plain.passing")
    else:
        status = badge({"mended": "mended by a later retry", "reused": "done"}.get(state, state))
    source = None if call.source == "live" else badge(call.source)
    parts = ([tag("dt", name), tag("dd", shown(name, text))] for name, text in texts.items() if text)
    images = call.enclosing.trace.images if prompt and isinstance(call.enclosing, BatchSpan) else None
    pictures = thumbnails.in_text(images, call.prompt, thumbnails.LARGE if chars > 2000 else thumbnails.SMALL)
    top = spaced([status, source], tag("span.faint", " · ".join(facts)))
    return tag("div.call", tag("div.line", top), pictures, tag("dl", parts), no_prompt(call))


def no_prompt(call: Call) -> Html | None:
    """Why there is nothing to read of a call that only stands for answers from the cache."""
    if call.source == "cached" and not call.prompt:
        return tag("p.faint", "Nothing was sent. The cache keeps each record's answer, and not its call.")
    return None
