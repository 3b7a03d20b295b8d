"""Words everything that a run's model is told."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from importlib.resources import files

from ...audit.basis import Basis
from ...inputs.description import in_sandbox
from ...models.model import Message, ModelInfo
from ...settings import Action, Settings
from ...support.text import digest, head, plural
from ...trace.run_span import RunSpan
from ...trace.spans import Cell, Iteration
from .question import Question

_SECTION = re.compile(r"<!-- if (\w+) -->\n(.*?)<!-- end -->\n", re.DOTALL)
_TURN = re.compile(r"<!-- (user|assistant) -->\n")
_MOST_NAMES = 50
_COMPACT_LINE, _COMPACT_SAMPLE = 300, 60
_ACTIONS = {
    "overwrite": "changing or deleting files and databases that you did not make (new files are fine)",
    "network": "using the network (model calls are fine)",
    "shell": "shell commands (`!`, `%%bash`, subprocess)",
    "secrets": "reading keys, passwords and files of credentials",
}

HELD = (
    "RETURN was held: its value was written before you could see the output above. "
    "Check it against that output, then RETURN again."
)


@cache
def template(name: str) -> str:
    return files(__package__).joinpath("prompts", name).read_text(encoding="utf-8")


def preamble(settings: Settings, depth: int, model: ModelInfo, sub_model: ModelInfo) -> list[Message]:
    """What comes before the question. It describes only what this run can use."""
    calls = settings.max_calls != 0
    has = {"calls": calls, "no_calls": not calls, "children": calls and depth + 1 < settings.max_depth}
    has |= {"images": calls and sub_model.takes_images is not False, "plots": bool(model.takes_images)}
    # The worked turns first rename `context` after its type, which makes a small model pick fitting methods.
    source = template("compact.md" if model.compact else "system.md")
    whole = _SECTION.sub(lambda section: section[2] if has[section[1]] else "", source)
    text, *turns = (part.strip() for part in _TURN.split(whole))
    if settings.sandbox:
        text += "\n\nThe session is sandboxed: no network, and only /tmp is writable. "
        text += "RETURN only a str, number, list, dict or DataFrame."
    return [Message("system", text), *map(Message, turns[::2], turns[1::2])]


def preamble_key(settings: Settings, depth: int) -> str:
    """What stands for the full system prompt in a turn's key, so that rewording it empties nobody's cache."""
    calls = settings.max_calls != 0
    children = calls and depth + 1 < settings.max_depth
    return digest("system prompt", calls, children, settings.sandbox)


def question(question: Question, run: RunSpan, settings: Settings, model: ModelInfo) -> str:
    """The message that asks a run's question."""
    earlier, stale, parts = run.earlier, run.start.changed or [], []
    if run.depth and (root := run.trace.run):
        parts.append(
            f"Another agent gave you this part of its work on: {head(root.query, 500)}\n"
            "Answer only your part."
        )
    if earlier:
        parts.append("A follow-up question. Your variables are still there, and the limits start afresh.")
    if earlier and not model.compact and Basis.of(earlier).audits():
        parts.append(
            "The user has audited your labels, so their `.counts()`, `.mean()` and `.regress()` now give corrected "
            "figures with intervals. Call those again, and answer with them."
        )
    if stale:
        parts.append(changed(stale) + "Look at them again before you rely on them.")
    is_same = earlier and earlier.start.context["fingerprint"] == question.context["fingerprint"]
    unchanged = is_same and "context" not in stale
    described = _described(question, settings, model)
    parts.append(f"`context` is {'unchanged.' if unchanged else described}")
    if question.tools:
        parts.append(
            "You can also call these functions:\n"
            + "\n".join(f"- {tool}" for tool in question.tools.values())
        )
    if settings.instructions:
        parts.append(f"Instructions:\n{settings.instructions}")
    parts.append(f"Question: {question.query}")
    if question.returns:
        parts.append(f"RETURN must be given: {question.returns}")
    return "\n\n".join(parts)


def _described(question: Question, settings: Settings, model: ModelInfo) -> str:
    """The description of the context, as this model gets it.

    Given much of the data, a small model copies from it instead of writing code. So it gets keys and columns,
    no sample of a text, and only enough of a list to tell what its items are.
    """
    description = question.context["description"]
    if not model.compact:
        return in_sandbox(description) if settings.sandbox else description
    size, _, rest = description.partition("\n")
    detail = rest.partition("\n")[0]
    if size.startswith(("a str ", "a list ")):
        detail = head(detail, _COMPACT_SAMPLE) if detail.startswith("Sample:") else ""
    return "\n".join(head(line, _COMPACT_LINE) for line in (size, detail) if line)


def variables(names: dict[str, str]) -> str:
    if not names:
        return ""
    listed = ", ".join(f"{name} ({kind})" for name, kind in list(names.items())[-_MOST_NAMES:])
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    shown = head(listed, 3000) + more
    return f"The user's own variables, which you may read but should not overwrite: {shown}.\n"


def changed(names: Sequence[str]) -> str:
    if not names:
        return ""
    return (
        f"These variables may no longer hold what your code left in them: {head(', '.join(names), 1000)}.\n"
    )


def sizes(settings: Settings, longest_prompt: int | None, price: tuple[float, float] | None) -> str:
    text = f"A block's output is cut at {settings.max_output_chars:,} characters."
    if longest_prompt and settings.max_calls != 0:
        text += f" Keep a sub-call's prompt under {longest_prompt:,}."
    if price and any(price) and settings.max_calls != 0:
        text += f" Sub-calls cost ${price[0]:g} for a million tokens in and ${price[1]:g} out."
    if settings.confirm_cost is not None and settings.max_calls != 0:
        text += f" A batch above ${settings.confirm_cost:g} needs the user's consent."
    return f"{text}\n"


def consent(allowed: Collection[Action], *, attended: bool) -> str:
    """What the model's code cannot do, or not without troubling the user."""
    actions = "; ".join(words for action, words in _ACTIONS.items() if action not in allowed)
    if not actions:
        return ""
    if attended:
        return f"These wait for the user's consent, so use them only if the question needs them: {actions}.\n"
    return f"These are not allowed, and raise an error: {actions}.\n"


def status(number: int, settings: Settings, depth: int, left: list[str], model: ModelInfo) -> str:
    if model.compact:  # Its turns must look like the worked ones, and it cannot plan around a budget.
        return "This is your last iteration: call RETURN." if number == settings.max_iterations else ""
    text = f"Iteration {number} of {settings.max_iterations}, depth {depth}."
    text += f" Left: {', '.join(left)}." if left else ""
    if number == settings.max_iterations:
        text += " This is your last iteration: call RETURN now if the data supports an answer."
    return f"[{text}]"


def repeated(finished: Sequence[Iteration], model: ModelInfo) -> str:
    """A warning for a model that has run the same code twice, with the same output.

    A weak model prints its answer, states it in prose, and prints it again until its iterations run out.
    """
    last = [[(cell.code, cell.output, cell.status) for cell in each.cells] for each in finished[-2:]]
    if model.compact or len(last) < 2 or last[0] != last[1] or {status for *_, status in last[0]} != {"ok"}:
        return ""
    return (
        "That is the same code and output as before. Printing does not end the run: "
        "if you have the answer, write a block that calls RETURN(value).\n"
    )


def observation(cells: Sequence[Cell], proposed: int, notes: Sequence[str]) -> str:
    """The report on an iteration's cells, of which the model had `proposed` this many."""
    parts, ran = [], 0
    for cell in cells:
        if not cell.console:
            ran += 1
        name = f"Block {ran}" if proposed > 1 else "The block"
        parts.append(_report_line(cell) if cell.console else _report(cell, name))
    if ran < proposed:
        parts.append(f"The {plural(proposed - ran, 'block')} after that did not run.")
    return "\n\n".join([*filter(None, parts), *notes])


def _report_line(cell: Cell) -> str:
    """What the user's console line changed. The model is not told of a line that changed nothing."""
    effects = {"changed": cell.changed, "may have changed": cell.maybe_changed}
    said = " and ".join(f"{verb} {', '.join(names)}" for verb, names in effects.items() if names)
    if not said:
        return ""
    return f"At this point the user {said}, by running:\n{head(cell.code, 2000)}"


def _report(cell: Cell, name: str) -> str:
    if cell.status == "skipped":
        return f"{name} was skipped by the user."
    lines = [f"The user changed this block to:\n{cell.code}\n"] if cell.proposed is not None else []
    if output := cell.output.rstrip():
        lines.append(f"{name} gave:\n{output}")
    elif cell.status == "ok":
        lines.append(f"{name} ran and printed nothing.")
    batches = [batch for batch in cell.batches if not batch.is_late]
    ends = [batch.end for batch in batches if batch.end]
    failures: Counter[str] = sum((Counter(end.failures) for end in ends), Counter())
    if failures:
        causes = {kind: cause for end in ends for kind, cause in end.causes.items()}
        results = plural(sum(batch.total for batch in batches), "sub-call result")
        lines.append(f"{failures.total():,} of {results} failed, retries included:")
        lines += [f"- {count:,} {kind}: {causes[kind]}" for kind, count in sorted(failures.items())]
    if cell.status in ("held", "rejected", "returned"):
        lines.append(cell.error or "RETURN was accepted.")
    return "\n".join(lines)
