"""Takes the user's data out of a trace, and leaves its code, counts and answer."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, cast

from ..inputs.context import first_line
from ..models.model import UNSTATED
from ..run.loop import replies
from ..support.text import fenced
from . import events as ev

LEFT_OUT = "Left out, with the data."
_COPIED_SETTINGS = ("model", "sandbox", "kernel", "price", "cell_timeout", "context_window", "trace_data")
_FINISHES = ("stop", "length", "refusal", UNSTATED)
_MESSAGES = ("error", "refused", "reason")  # These fields may quote the data, so only their presence is kept.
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
    ev.BatchEnded: "answered failures predicted",
    ev.CallStarted: "model options index records source",
    ev.CallRetried: "delay",
    ev.CallEnded: "failure input_tokens output_tokens cached_tokens cost sent",
}


class Redactor:
    """Takes the data out of the events of one trace, which it must be given in order.

    Only the user's own runs keep their question, code and answer. A child's are made from the data.
    """

    def __init__(self) -> None:
        self._batches: set[str] = set()
        self._shown: set[str | None] = set()  # The user's own runs, and their iterations, turns and blocks.
        self._words: set[str] = set()  # Those of these blocks.
        self._has_seen_repl = False

    def __call__(self, events: Iterable[ev.Event]) -> list[ev.Event]:
        kept = []
        for event in events:
            if type(event) in _COPIED_FIELDS:
                self._note(event)
                names = ["parent", "time", "id", *_COPIED_FIELDS[type(event)].split()]
                fields = {name: item for name, item in vars(event).items() if name in names}
                fields |= {name: text and LEFT_OUT for name, text in vars(event).items() if name in _MESSAGES}
                kept.append(type(event)(**fields | self._rewritten(event)))
        return kept

    def lines(self, encoded: str) -> str:
        """The same for lines of a journal. It is empty if none of them is kept."""
        return "\n".join(map(ev.encode, self(map(ev.decode, encoded.split("\n")))))

    def _note(self, event: ev.Event) -> None:
        match event:
            case ev.BatchStarted():
                self._batches.add(event.id)
            case ev.RunStarted() if event.parent not in self._batches:
                self._shown.add(event.id)
                self._has_seen_repl = False
            case ev.IterationStarted() | ev.CallStarted() if event.parent in self._shown:
                self._shown.add(event.id)
            case ev.CellStarted() if event.parent in self._shown and not event.console:
                self._shown.add(event.id)
                self._words.update(re.findall(r"\w+", event.code))

    def _rewritten(self, event: ev.Event) -> dict[str, Any]:
        """The fields of an event that are made anew, with no data in them."""
        shown, words = self._shown, self._words
        match event:
            case ev.RunStarted():
                return _start(event, event.id in shown)
            case ev.RunEnded():
                value = _without_surroundings(event.value) if event.value and event.parent in shown else None
                return {"value": value, "rebound": _names(event.rebound, words)}
            case ev.Notice():
                return {"text": f"A notice{' about a file' if event.of_files else ''}. {LEFT_OUT}"}
            case ev.CellStarted() if event.id in shown:
                return {"code": event.code, "proposed": event.proposed}
            case ev.CellStarted():  # Like a correction, what the user types in the console quotes the data.
                whose = "A line of the user's" if event.console else "A child's code"
                return {"code": f"# {whose}. {LEFT_OUT}"}
            case ev.CellEnded():
                return {
                    "needs": {name: kind for name, kind in event.needs.items() if name in words},
                    "changed": event.changed and _names(event.changed, words),
                    "maybe_changed": event.maybe_changed and _names(event.maybe_changed, words),
                }
            case ev.BatchEnded():
                return {"causes": dict.fromkeys(event.failures, LEFT_OUT)}
            case ev.CallStarted():
                return {"key": ""}  # With no key it is never served as an answer.
            case ev.CallEnded():
                reply = None
                if event.parent in shown and event.reply is not None:
                    parsed = replies.parse(event.reply, event.finish, repl_seen=self._has_seen_repl)
                    self._has_seen_repl |= parsed.opened_repl
                    reply = only_code(parsed)
                return {"reply": reply, "finish": known_finish(event)}
        return {}


def only_code(turn: replies.Parsed) -> str:
    """What is kept of a turn. A model's prose and reasoning quote the data."""
    return "\n".join(fenced(block, "repl") for block in turn.blocks) or LEFT_OUT


def known_finish(end: ev.CallEnded) -> str:
    return end.finish if end.finish in _FINISHES else "other"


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
    return found | (asked if is_own and not event.depth else {"query": LEFT_OUT})
