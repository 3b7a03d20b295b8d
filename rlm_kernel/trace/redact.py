"""Takes the user's data out of a trace, and leaves its code, counts and answer."""

from __future__ import annotations

import re
from typing import Any, cast

from ..inputs.context import first_line
from ..models.model import UNSTATED
from ..support.text import fenced
from . import events as ev
from .spans import Iteration
from .trace import Trace

_LEFT_OUT = "Left out, with the data."
_COPIED_SETTINGS = ("model", "sandbox", "kernel", "price", "cell_timeout", "context_window")
_FINISHES = ("stop", "length", "refusal", UNSTATED)
# The fields that are copied, beside an event's place and time: numbers, our own words, models' names and the
# user's notes. No other event or field gets through, unless `_rewritten` makes it anew.
_COPIED_FIELDS: dict[type[ev.Event], str] = {
    ev.RunStarted: "depth model sub_model limits index origin plain",
    ev.RunEnded: "status",
    ev.Notice: "of_files",
    ev.IterationStarted: "number",
    ev.NoteQueued: "text",
    ev.NoteAdded: "text queued",
    ev.CellStarted: "console",
    ev.CellEnded: "status",
    ev.BatchStarted: "kind total model mends sample",
    ev.BatchEnded: "answered failures",
    ev.CallStarted: "model options index records source",
    ev.CallRetried: "delay",
    ev.CallEnded: "failure input_tokens output_tokens cached_tokens cost sent",
}


def without_data(events: list[ev.Event], trace: Trace) -> list[ev.Event]:
    """These events with the data taken out.

    Only the user's own runs keep their question, code and answer. A child's are made from the data.
    """
    own = [each for each in events if isinstance(each, ev.RunStarted) and each.parent == events[0].parent]
    runs = [trace.spans[start.id] for start in own]
    cells = [cell for run in runs for cell in run.cells() if not cell.console]
    shown = {span.id for span in (*runs, *cells)}
    words = {word for cell in cells for word in re.findall(r"\w+", cell.code)}
    kept = []
    for event in events:
        if type(event) in _COPIED_FIELDS:
            names = ["parent", "time", "id", *_COPIED_FIELDS[type(event)].split()]
            fields = {name: item for name, item in vars(event).items() if name in names}
            fields |= _rewritten(event, trace.spans.get(event.parent), shown, words)
            kept.append(type(event)(**fields))
    return kept


def _rewritten(event: ev.Event, span: Any, shown: set[str], words: set[str]) -> dict[str, Any]:
    """The fields of an event that are made anew, with no data in them.

    `shown` has the ids of the runs and cells whose text stays, and `words` the words of that code.
    """
    match event:
        case ev.RunStarted():
            return _start(event, event.id in shown)
        case ev.RunEnded():
            value = _without_surroundings(event.value) if event.value and event.parent in shown else None
            return {
                "value": value,
                "error": event.error and _LEFT_OUT,
                "rebound": _names(event.rebound, words),
            }
        case ev.Notice():
            return {"text": f"A notice{' about a file' if event.of_files else ''}. {_LEFT_OUT}"}
        case ev.CellStarted() if event.id in shown:
            return {"code": event.code, "proposed": event.proposed}
        case ev.CellStarted():  # Like a correction, what the user types in the console quotes the data.
            whose = "A line of the user's" if event.console else "A child's code"
            return {"code": f"# {whose}. {_LEFT_OUT}"}
        case ev.CellEnded():
            return {
                "error": event.error and _LEFT_OUT,
                "needs": {name: kind for name, kind in event.needs.items() if name in words},
                "changed": event.changed and _names(event.changed, words),
                "maybe_changed": event.maybe_changed and _names(event.maybe_changed, words),
            }
        case ev.BatchEnded():
            return {
                "causes": dict.fromkeys(event.failures, _LEFT_OUT),
                "refused": event.refused and _LEFT_OUT,
            }
        case ev.CallStarted():
            return {"key": ""}  # With no key it is never served as an answer.
        case ev.CallRetried():
            return {"reason": _LEFT_OUT}
        case ev.CallEnded():
            # A model's prose quotes the data, so of its turn only the code that ran is kept.
            reply = None
            if isinstance(turn := span.enclosing, Iteration) and event.reply is not None:
                cells = (cell for cell in turn.cells if cell.id in shown)
                reply = "\n".join(fenced(cell.proposed or cell.code, "repl") for cell in cells)
            finish = event.finish if event.finish in _FINISHES else "other"
            return {"reply": reply, "error": event.error and _LEFT_OUT, "finish": finish}
    return {}


def _names(variables: list[str], words: set[str]) -> list[str]:
    """The names of variables that the code spells out. Any other may have been named after a value."""
    return list(dict.fromkeys(name if name in words else "unnamed" for name in variables))


def _without_surroundings(value: ev.Value) -> ev.Value:
    """An answer without the file, key or row around each of its quotes, which are data too."""
    bare = []
    for quote in value.get("quotes", ()):
        place = {
            name: item for name, item in quote.items() if name in ("text", "start", "line", "page", "path")
        }
        bare.append(cast(ev.StoredQuote, place | {"source": None, "part": "", "before": "", "after": ""}))
    return value | {"quotes": bare} if bare else value


def _start(event: ev.RunStarted, is_own: bool) -> dict[str, Any]:
    brief = ev.Context(description=first_line(event.context), fingerprint=event.context["fingerprint"])
    kept = (
        name
        for name in event.settings
        if name.removeprefix("sub_") in _COPIED_SETTINGS or name.startswith("max_")
    )
    found: dict[str, Any] = {"context": brief, "settings": {name: event.settings[name] for name in kept}}
    asked = {name: getattr(event, name) for name in ("query", "key", "returns", "schema", "tools")}
    return found | (asked if is_own and not event.depth else {"query": _LEFT_OUT})
