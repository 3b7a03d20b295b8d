"""Draws the report on an audit or a comparison, as HTML or as text."""

from __future__ import annotations

from collections import Counter
from itertools import islice
from typing import Any

from ...audit.audit import Findings
from ...records import readable
from .. import format
from ..html.markup import Html, faint, fold, framed, join, spaced, tag
from ..html.table import of_cells
from ..text_table import TextTable
from . import chart, contents

_WHOLE_MATRIX = 12  # With more labels than this, the matrix has only those that were confused.
_MOST_IN_MATRIX = 80
_COMMONEST = 8
_MOST_ROWS, _MOST_ROWS_AS_TEXT = 200, 20
_CONFUSED = ["Model", "Verdict", "Records"]


def saved(findings: Findings, remark: str = "") -> str:
    """The report as HTML that needs no script or kernel."""
    body = join([draw(findings), tag("p.audit-note.faint", remark) if remark else None])
    return framed(body, "table", "audit", "bars")


def draw(findings: Findings) -> Html:
    found = contents.of(findings)
    question = tag("span.faint", format.line(findings.batch.start.instruction, 300))
    listings = (
        fold("aside", each.title, of_cells(*_listed(findings, each, _MOST_ROWS)), open=True, data_key=key)
        for key, each in found.listings.items()
    )
    return tag(
        "div.audit",
        tag("p", spaced(tag("b", found.title), field(findings), question)),
        tag("p.accuracy", found.result),
        faint(" ".join(found.remarks)),
        found.chart.draw() if found.chart else None,
        _matrix(findings, found.confusion),
        listings,
    )


def text(findings: Findings) -> str:
    found = contents.of(findings)
    parts = [format.printable(" ".join([f"{found.title}: {found.result}", *found.remarks]))]
    if found.chart:
        parts.append(repr(TextTable("Corrected, with 95% intervals", chart.COLUMNS, found.chart.cells())))
    if confused := _commonest(findings, found.confusion):
        parts.append(repr(TextTable("Commonest confusions", _CONFUSED, confused, prose=(0, 1))))
    for listing in found.listings.values():
        columns, rows, note = _listed(findings, listing, _MOST_ROWS_AS_TEXT)
        for row in rows:
            row[1] = format.line(readable.text(row[1]), 80)
        parts.append(repr(TextTable(listing.title, columns, rows, note, prose=range(len(columns)))))
    return "\n\n".join(parts)


def field(findings: Findings) -> Html | None:
    return tag("code", name) if (name := findings.labelling.field) else None


def _listed(
    findings: Findings, listing: contents.Listing, most: int
) -> tuple[list[str], list[list[Any]], str]:
    """The columns, the first rows and the caption of a listing."""
    table = findings.table
    rows = [
        [readable.text(table.label(slot)), readable.beside_index(table, slot), *cells]
        for slot, cells in islice(listing.cells.items(), most)
    ]
    cut = f"These are the first {most}. " if len(listing.cells) > most else ""
    return ["Index", "Record", *listing.columns], rows, cut + listing.note


def _commonest(findings: Findings, cells: Counter[tuple[int, int]]) -> list[list[str]]:
    names = findings.labelling.names
    rows = [
        [names[said], names[truth], f"{n:,}"] for (truth, said), n in cells.most_common() if truth != said
    ]
    return rows[:_COMMONEST]


def _matrix(findings: Findings, cells: Counter[tuple[int, int]]) -> Html | None:
    if findings.labelling.kind != "label" or not cells:
        return None
    names, whose = findings.labelling.names, findings.checks.whose
    codes, above = list(range(len(names))), None
    if is_large := len(names) > _WHOLE_MATRIX:
        wrong = [pair for pair, _ in cells.most_common() if pair[0] != pair[1]]
        # In this order, labels that are taken for each other stand together.
        codes = [*dict.fromkeys(code for pair in wrong for code in pair)][:_MOST_IN_MATRIX]
        if not codes:
            return None
        shown = f"The matrix has the {len(codes):,} most confused of {len(names):,} labels."
        above = of_cells(_CONFUSED, _commonest(findings, cells), shown)
    most = max(cells.values())

    def cell(truth: int, said: int) -> Html:
        if not (count := cells[truth, said]):
            return tag("td")
        title = f"Verdict {format.line(names[truth], 60)}, model {format.line(names[said], 60)}"
        selector = "td.agreed" if truth == said else "td.confused"
        return tag(selector, f"{count:,}", title=title, style=f"--weight:{15 + 40 * count // most}%")

    def name(code: int, scope: str) -> Html:
        return tag(
            "th", tag("span", format.line(names[code], 32)), scope=scope, title=format.line(names[code])
        )

    top = tag("tr", tag("th.faint", "Verdict ↓ Model →"), (name(code, "col") for code in codes))
    lines = (tag("tr", name(truth, "row"), (cell(truth, said) for said in codes)) for truth in codes)
    is_dense = is_large or sum(len(names[code]) for code in codes) > 70
    matrix = tag(
        "div.matrix.dense" if is_dense else "div.matrix", tag("table", tag("thead", top), tag("tbody", lines))
    )
    return fold(
        "aside", f"Confusion matrix · verdicts by {whose}", above, matrix, open=True, data_key="matrix"
    )
