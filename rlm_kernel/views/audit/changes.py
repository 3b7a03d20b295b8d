"""Shows a comparison: one sentence, what a reader must know beside it, and the records that have a verdict."""

from __future__ import annotations

from ...audit.differences import Differences
from ...audit.intervals import NONE
from ...records import readable
from ...support.text import plural
from .. import format
from ..html.markup import Html, faint, spaced, tag
from ..html.table import of_cells
from ..text_table import FileLink, TextTable

_COLUMNS = ["Index", "Record", "Old", "New", "Verdict", "Change"]
_WORDS = {-1: "broken", 1: "fixed", 0: "both wrong"}
_MOST_ROWS, _MOST_ON_TERMINAL = 200, 20


def draw(found: Differences) -> Html:
    rows, more = _rows(found, _MOST_ROWS)
    about = tag("span.faint", format.line(found.batch.start.instruction, 300))
    caption = f"{plural(len(rows), 'checked record')}, what broke first. {more}".strip()
    field = tag("code", name) if (name := found.labelling.field) else None
    return tag(
        "div.audit",
        tag("p", spaced(tag("b", "Comparison"), field, about)),
        tag("p.accuracy", found.sentence()),
        faint(_remarks(found)),
        of_cells(_COLUMNS, rows, caption) if rows else None,
    )


def text(found: Differences) -> str:
    rows, more = _rows(found, _MOST_ON_TERMINAL)
    title = f"{found.sentence()} {_remarks(found)}".strip()
    cut: list[list[str | FileLink]] = [[format.line(cell, 80) for cell in row] for row in rows]
    return repr(TextTable(title, _COLUMNS, cut, more, prose=tuple(range(len(_COLUMNS)))))


def _rows(found: Differences, most: int) -> tuple[list[list[str]], str]:
    """What broke comes first. A record with no verdict is left out, since someone may yet judge it blind."""
    table, names, truths, gains = found.table, found.labelling.names, found.truths(), found.gains()
    slots = sorted(gains, key=lambda slot: (list(_WORDS).index(gains[slot]), slot))[:most]
    rows = [
        [
            readable.text(table.label(slot)),
            readable.text(readable.beside_index(table, slot)),
            found.old_labelling.names[found.changes[slot].in_old_type],
            names[found.changes[slot].new],
            names[truths[slot]],
            _WORDS[gains[slot]],
        ]
        for slot in slots
    ]
    rest = len(found.changes) - len(rows)
    return rows, f"{rest:,} more are in .changed." if rest and rows else ""


def _remarks(found: Differences) -> str:
    remarks = []
    if tuned := len(found.tuned() & found.truths().keys()):
        remarks.append(
            f"Seen while tuning: {plural(tuned, 'verdict')}. Such a verdict counts for its own record and no others."
        )
    if found.left_out:
        remarks.append(
            f"Left out: {plural(found.left_out, 'record')} that one of the batches did not answer."
        )
    if lacking := sum(change.old == NONE for change in found.changes.values()):
        remarks.append(
            f"On {plural(lacking, 'record')} the old label is not in the new type, and so is wrong."
        )
    if found.audit.is_by_model:
        remarks.append("The judge was given the new wording, and may share the mistakes of either batch.")
    caveats = (start.model["caveat"] for start in (found.batch.start, found.old.start) if start.model)
    return " ".join([*remarks, *dict.fromkeys(filter(None, caveats))])
