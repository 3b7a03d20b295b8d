"""Takes the user's data out of a trace, and leaves its code, counts and answer."""

from __future__ import annotations

from typing import Any

from ..core import events as ev
from ..core.data.context import first_line
from ..core.spans import Iteration
from ..core.support.text import fenced
from ..core.trace import Trace

_LEFT_OUT = "Left out, with the data."
_KEPT_SETTINGS = ("model", "sandbox", "kernel", "price", "cell_timeout", "context_window")
# The fields that are copied, beside an event's place and time. No other event or field gets through, unless
# `_rewritten` makes it anew.
_KEPT: dict[type[ev.Event], str] = {
    ev.RunStarted: "depth model sub_model limits index origin plain",
    ev.RunEnded: "status rebound",
    ev.Notice: "text",
    ev.IterationStarted: "number",
    ev.NoteQueued: "text",
    ev.NoteAdded: "text queued",
    ev.CellStarted: "code proposed console",
    ev.CellEnded: "status needs changed maybe_changed",
    ev.BatchStarted: "kind total model mends sample",
    ev.BatchEnded: "answered failures refused",
    ev.CallStarted: "model options index records source",
    ev.CallRetried: "delay",
    ev.CallEnded: "finish failure input_tokens output_tokens cached_tokens cost sent",
}


def without_data(events: list[ev.Event], trace: Trace) -> list[ev.Event]:
    top, kept = events[0].parent, []
    for event in events:
        if (names := _KEPT.get(type(event))) is not None:
            copied = {
                name: item for name, item in vars(event).items() if name in f"parent time id {names}".split()
            }
            kept.append(type(event)(**copied | _rewritten(event, trace.spans.get(event.parent), top)))
    return kept


def _rewritten(event: ev.Event, span: Any, top: str | None) -> dict[str, Any]:
    match event:
        case ev.RunStarted():
            return _start(event, event.parent == top)
        case ev.RunEnded():
            return {
                "value": _without_surroundings(event.value)
                if event.value and span.start.parent == top
                else None,
                "error": event.error and _LEFT_OUT,
            }
        case ev.Notice(of_files=True):
            return {"text": f"A notice about a file. {_LEFT_OUT}"}
        case ev.CellStarted(console=True):  # Like a correction, what the user types there quotes the data.
            return {"code": f"# A line of the user's. {_LEFT_OUT}"}
        case ev.CellEnded():
            return {"error": event.error and _LEFT_OUT}
        case ev.BatchEnded():
            return {"causes": dict.fromkeys(event.failures, _LEFT_OUT)}
        case ev.CallStarted():
            return {"key": ""}  # With no key it is never served as an answer.
        case ev.CallRetried():
            return {"reason": _LEFT_OUT}
        case ev.CallEnded():
            # A model's prose quotes the data, so of its turn only the code that ran is kept.
            reply = None
            if isinstance(turn := span.enclosing, Iteration) and event.reply is not None:
                reply = "\n".join(fenced(cell.proposed or cell.code, "repl") for cell in turn.cells)
            return {"reply": reply, "error": event.error and _LEFT_OUT}
    return {}


def _without_surroundings(value: ev.Value) -> ev.Value:
    """The key or row that holds a quote is data too."""
    bare: list[ev.StoredQuote] = [
        each | {"part": "", "before": "", "after": ""} for each in value.get("quotes", ())
    ]
    return value | {"quotes": bare} if bare else value


def _start(event: ev.RunStarted, top: bool) -> dict[str, Any]:
    brief = ev.Context(description=first_line(event.context), fingerprint=event.context["fingerprint"])
    if "reading" in event.context:
        brief["reading"] = event.context["reading"]
    kept = (
        name
        for name in event.settings
        if name.removeprefix("sub_") in _KEPT_SETTINGS or name.startswith("max_")
    )
    found: dict[str, Any] = {"context": brief, "settings": {name: event.settings[name] for name in kept}}
    asked = {name: getattr(event, name) for name in ("query", "key", "returns", "schema", "tools")}
    return found | (asked if top else {"query": _LEFT_OUT})
