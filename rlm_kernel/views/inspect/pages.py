"""Answers the widget's requests for a variable: has a part of it read where it lives, checks that, and draws it."""

from __future__ import annotations

import re
import secrets
from typing import Any

from pydantic import ValidationError

from ...errors import RLMError
from ...repl.protocol import Crashed
from ...run.loop import namespaces
from ...support.masking import mask_json
from ...support.text import plural
from ...trace.run_span import RunSpan
from ...trace.spans import Cell
from ...trace.trace import Trace
from ..html import table
from ..html.markup import Content, Html, block, button, faint, join, marked, tag, text_box
from ..tables.sheet import PartialSheet, Query, phrase
from . import parts, rows
from .reader import read

_NOT_HERE = "The variables of this run are not in this process. replay() rebuilds them."
_NOW = "This is the value as it is now"
_CHANGED = f"{_NOW}. It has changed since you opened it."


def answer(trace: Trace, message: dict[str, Any]) -> Html | None:
    """The HTML of an opened variable, or of one page of a table or a text in it."""
    target = parts.Target.model_validate_json(message["id"].removeprefix(rows.PREFIX))
    target.opening = target.opening or secrets.token_hex(8)
    span, query = trace.spans[target.span], Query(**message.get("query", {}))
    run: RunSpan = span if isinstance(span, RunSpan) else span.enclosing.enclosing
    reading = _fetch(run, parts.Request(**dict(target), query=query, busy=_is_busy(trace)))
    part = reading.part
    if message["ask"] == "rows":
        has_changed = target.digest != reading.digest and not isinstance(part, parts.Problem)
        return join([_page(part, query), tag("p.faint", _CHANGED) if has_changed else None])
    target.digest = reading.digest
    if target.path or target.between:
        return join(_draw(part, target))
    with trace.lock:
        age = "" if isinstance(part, parts.Problem) else _age(run, span, target.name, reading)
    again = button("Refresh", "refresh", "button.plain", aria_label=f"Read {target.name} again")
    return join([tag("p.faint.age", age, " ", again) if age else None, _draw(part, target)])


def _is_busy(trace: Trace) -> bool:
    with trace.lock:
        run = trace.run
        return bool(run and run.ended is None and _is_in_a_block(run))


def _is_in_a_block(run: RunSpan) -> bool:
    """Whether model code is running. A block that waits for its children is not at work itself."""
    if not any(cell.ended is None for cell in run.cells()[-1:]):
        return False
    children = [child for child in run.children if child.ended is None]
    return not children or any(map(_is_in_a_block, children))


def _fetch(run: RunSpan, request: parts.Request) -> parts.Reading:
    try:
        if (place := namespaces.find(run)) is None:
            raise Crashed(_NOT_HERE)
        return parts.Reading.model_validate(mask_json(place.look(read, request.model_dump())))
    except (ValidationError, RecursionError):
        why = "Its kernel sent something other than one page of a value."
    except (Crashed, RLMError) as gone:
        why = str(gone)
    return parts.Reading(part=parts.Problem(text=why[:1000]))


def _age(run: RunSpan, span: RunSpan | Cell, name: str, reading: parts.Reading) -> str:
    """How the value stands to the cell under which it was opened. Nothing, if it is what that cell left."""
    cells, place = run.cells(), namespaces.find(run)
    if place and place.has_only_copies:
        return "The run's kernel has ended. This is a copy of what you gave it, or of what it left."
    then = place.digests.get(span.id, {}).get(name) if place else None
    if then and then == reading.digest:
        return ""
    if isinstance(span, RunSpan) or span.ended is None:
        return f"{_NOW}."
    later = [cell for cell in cells[cells.index(span) + 1 :] if cell.status != "skipped"]
    left = next((each for each in span.variables if each["name"] == name), None)
    if then or (left and left["size"] and left["size"] != reading.size):
        return f"{_NOW}, not as this block left it.{_last_change(later, name)}"
    only_looked = all(cell.console and cell.ended and not cell.changed + cell.maybe_changed for cell in later)
    if run.ended is None and only_looked:
        return ""
    return f"{_NOW}. It may have changed since this block.{_last_change(later, name)}"


def _last_change(later: list[Cell], name: str) -> str:
    for cell in reversed(later):
        if name in cell.changed or any(each["name"] == name for each in cell.variables):
            who = "Your console line" if cell.console else "A block"
            return f" {who} in iteration {getattr(cell.enclosing, 'number', '')} set or changed it."
    return ""


def _draw(part: parts.Part, target: parts.Target) -> Content:
    id = rows.PREFIX + target.model_dump_json()
    match part:
        case parts.Rows():
            whole = target.model_dump(include={"span", "name", "path"}) | {"between": (0, part.size)}
            return [
                table.live(_PageSheet(part), id),
                faint(part.remark),
                rows.row("As a tree", "", "", whole) if part.is_list and part.size else None,
            ]
        case parts.Text() if part.length > 500:
            tools = tag("div.tools", text_box(f"Search {plural(part.length, 'character')}", "search"))
            attributes = {"data_table": id, "data_version": "fixed", "data_choices": "{}"}
            first = tag("div.page", _page(part, Query()))
            return tag("div.table", tools, first, data_key=f"table{id}", **attributes)
        case parts.Text():
            return block(part.text) if part.text else tag("p.faint", "It is empty.")
        case parts.Tree():
            return [_draw(part.head, target), _tree(part, target)]
        case parts.Words():
            return [block(part.text) if part.text else None, faint(part.remark)]
        case parts.Picture():
            return tag("img", src=f"data:image/png;base64,{part.png}", alt=f"A picture of {target.name}")
    return tag("p.problem", part.text)


def _page(part: parts.Part, query: Query) -> Html:
    match part:
        case parts.Rows():
            names = zip(part.columns, part.opened, strict=False)
            opened = tag("div.call", tag("dl", (table.entry(name or "index", cell) for name, cell in names)))
            return table.page(
                _PageSheet(part), query, [row for row, _ in part.rows], part.found, lambda _: opened
            )
        case parts.Text():
            return _text(part, query)
        case parts.Problem():
            return tag("p.problem", part.text)
    return tag("p.problem", "It is another kind of value by now. Open it anew.")


def _text(part: parts.Text, query: Query) -> Html:
    place = f"{part.start + 1:,}–{part.start + len(part.text):,} of {part.length:,}"  # noqa: RUF001
    if query.text:
        count = f"{part.pages:,} or more" if part.has_more else f"{part.pages:,}"
        place = f"Match {part.page + 1:,} of {count}" if part.pages else "0 found"
    said = f"Line {part.line:,} · {place}" if part.pages else place
    found = re.finditer(phrase(query.text), part.text, re.IGNORECASE) if query.text else ()
    text = marked(part.text, (each.span() for each in found if each.start() >= part.match))
    shown = tag(
        "pre.text.long",
        text,
        tabindex=0,
        data_key=f"at{part.start + part.match}",
        data_lm_suppress_shortcuts=True,
    )
    return join([table.pager(said, part.page, max(part.pages - 1, 0)), shown if part.pages else None])


def _tree(part: parts.Tree, target: parts.Target) -> Html:
    """A container's entries. Many are split into ranges, and those again, so that each is a few clicks away."""
    place = target.model_dump(include={"span", "name", "path"})
    if (count := part.stop - part.start) > parts.ENTRIES:
        step = parts.ENTRIES
        while count > step * 20:
            step *= 20 if step == parts.ENTRIES else 10
        ranges = ((at, min(at + step, part.stop)) for at in range(part.start, part.stop, step))
        shown = [rows.row(f"{a:,} … {b - 1:,}", "", "", place | {"between": (a, b)}) for a, b in ranges]
    else:
        shown = [
            rows.row(
                each.label,
                each.about,
                each.preview,
                place | {"path": [*target.path, (each.position, each.label)]} if each.opens else None,
            )
            for each in part.entries
        ]
    return tag("div.values", shown) if shown else tag("p.faint", "It is empty.")


class _PageSheet(PartialSheet):
    def __init__(self, part: parts.Rows) -> None:
        super().__init__(part.columns, dict(part.rows), part.size, part.noun)
        self._failed = part.failed

    def statuses(self) -> dict[str, int]:
        return {"failed": self._failed} if self._failed else {}
