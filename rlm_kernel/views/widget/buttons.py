"""Draws the widget's Stop, Pause and step buttons and its note box, and acts on their clicks."""

from __future__ import annotations

from typing import Any

from ...run.tree import Tree
from ...trace import events as ev
from ...trace.run_span import RunSpan
from .. import format
from ..html.markup import Html, button, spaced, tag, text_box
from ..html.renderer import RunRenderer
from ..inspect import console

INTERRUPT = tag("span.faint.passing", "To stop, interrupt the kernel.")


def buttons(tree: Tree) -> Html:
    if tree.halted:
        return tag("span.faint.passing", "Stopping…")
    shown = []
    if tree.steering.pause_is_on:
        shown.append(button("Continue", "proceed", "button.primary", data_key="pace"))
        if tree.trace.run and not tree.retrying:
            shown.append(button("Step", "step", title="Go on, and wait for me before each block"))
    elif not tree.trace.waiting:
        shown.append(button("Pause", "pause", data_key="pace", title="Start no further request or block"))
    return tag("span.buttons", spaced(*shown, button("Stop", "stop", data_key="stop")))


def consent(tree: Tree) -> dict[str, Html]:
    """The question about a cost or an action of model code, if one waits for the user."""
    if not (waiting := tree.trace.waiting) or waiting.reason != "consent":
        return {}
    choices = spaced(*(button(name, f"answer-{key}") for key, name in waiting.choices.items()))
    question = tag("p", format.printable(waiting.code), role="alert"), tag("div.line", choices)
    panel = tag("div.panel.review.consent", question, data_ticket=waiting.ticket)
    return {f"consent{waiting.ticket}": panel}


def panels(tree: Tree) -> dict[str, Html]:
    """The console, the block that waits for the user, and the place for a note."""
    waiting, run = tree.trace.waiting, tree.trace.run
    found = console.panel(tree, RunRenderer(tree.trace, live=True).console_line)
    if waiting and waiting.reason == "step":
        found[f"review{waiting.ticket}"] = _review(waiting, tree.trace.spans[waiting.parent].enclosing)
    if run and not run.start.plain and not tree.retrying and not tree.halted:
        queued = [tag("p.note", tag("b.passing", "For the next turn: "), note) for note in tree.trace.notes]
        entry = text_box("A note for the model's next turn", data_enter="note")
        form = tag("div.line", entry, button("Send", "note"), data_key="entry")
        found["notes"] = tag("div.panel", queued, form)
    return found


def _review(waiting: ev.Waiting, run: RunSpan) -> Html:
    whose = f"The child “{format.line(run.query, 60)}”" if run.depth else "The model"
    rows, label = min(waiting.code.count("\n") + 2, 24), "The block to run"
    editor = tag("textarea.editor", waiting.code, rows=rows, wrap="off", spellcheck="false", aria_label=label)
    choices = spaced(
        button("Run", "run", "button.primary", title="Shift+Enter"),
        button("Skip", "skip"),
        button("Run and stop asking", "finish"),
    )
    title = tag("p", f"{whose} wants to run this block. You can edit it first.")
    return tag("div.panel.review", title, editor, tag("div.line", choices), data_ticket=waiting.ticket)


def act(tree: Tree, message: dict[str, Any]) -> None:
    steering = tree.steering
    match message:
        case {"action": "stop"}:
            steering.stop()
        case {"action": "pause"}:
            steering.pause()
        case {"action": "proceed" | "step" as action}:
            if action == "step":
                steering.stepping = True
            steering.proceed()
        case {"action": "note", "text": str(text)}:
            steering.note(text)
        case {"action": "evaluate", "text": str(code)} if run := console.waiting_run(tree):
            steering.evaluate(run.id, code)
        case {"action": "cancel"}:
            steering.console.cancel()
        case {"action": "finish-block"}:
            steering.proceed(to_end_of_block=True)
        case {"action": "skip", "ticket": str(ticket)}:
            steering.decide(ticket, None)
        case {"action": str(action), "ticket": str(ticket)} if action.startswith("answer-"):
            steering.decide(ticket, action.removeprefix("answer-"))
        case {"action": "run" | "finish" as action, "ticket": str(ticket), "text": str(code)}:
            if action == "finish":
                steering.stepping = False
            steering.decide(ticket, code)
