"""Draws what an audit shows: agreement, corrected counts, the confusion matrix and the disagreements."""

from __future__ import annotations

from collections import Counter

from ...audit.audit import Findings
from ...audit.differences import Differences
from ...records import readable
from ...support.text import plural
from .. import format
from ..html.markup import Content, Html, faint, fold, framed, join, spaced, tag
from ..html.table import of_cells
from . import changes, chart

_WHOLE_MATRIX = 12  # With more labels than this, the matrix has only those that were confused.
_MOST_IN_MATRIX = 80
_COMMONEST = 8
_MOST_DISAGREEMENTS = 200


def saved(findings: Findings, remark: str = "") -> str:
    """The report as HTML that needs no script or kernel."""
    body = join([draw(findings), tag("p.audit-note.faint", remark) if remark else None])
    return framed(body, "table", "audit", "bars")


def draw(findings: Findings) -> Html:
    if isinstance(findings, Differences):
        return changes.draw(findings)
    pairs, start = findings.pairs(), findings.batch.start
    about = spaced(tag("b", "Audit"), field(findings), tag("span.faint", format.line(start.instruction, 300)))
    parts: list[Content] = [tag("p", about), agreement(findings)]
    parts += [faint(format.about_verdicts(findings.checks, findings.other_coders())), _disputes(findings)]
    if findings.audit.is_by_model:
        parts.append(
            tag("p.faint", "Mistakes that the two models share stay unseen, and outside the intervals.")
        )
    if pairs:
        wrong = [pair for pair in pairs if pair[1] != pair[2]]
        parts += [
            chart.Chart.of(findings.figures()).draw(),
            _confusion(findings, Counter((truth, said) for _, said, truth in pairs)),
            _disagreements(findings, wrong) if wrong else tag("p.faint", "No disagreements."),
        ]
    return tag("div.audit", parts)


def field(findings: Findings) -> Html | None:
    return tag("code", name) if (name := findings.labelling.field) else None


def agreement(findings: Findings) -> Html:
    rests_on = f"It rests on {findings.rests_on()}."
    if not findings.pairs():
        return tag("p.faint", "No answer of the model has been checked.")
    estimate, low, high = (figures := findings.figures()).accuracy()
    figure = spaced(f"{figures.who} on", tag("b", f"{estimate:.1%}"), f"({low:.1%} to {high:.1%}).")
    return tag("p", spaced(tag("span.accuracy", figure), figures.how_far_off(), rests_on))


def _confusion(findings: Findings, cells: Counter[tuple[int, int]]) -> Html | None:
    """The confusion matrix, whose `cells` count the records by verdict and by the model's label."""
    if findings.labelling.kind != "label":
        return None
    names, whose = findings.labelling.names, findings.checks.whose
    codes, above = list(range(len(names))), list[Content]()
    if is_large := len(names) > _WHOLE_MATRIX:
        wrong = [(pair, count) for pair, count in cells.most_common() if pair[0] != pair[1]]
        # In this order, labels that are taken for each other stand together.
        codes = [*dict.fromkeys(code for pair, _ in wrong for code in pair)][:_MOST_IN_MATRIX]
        if not codes:
            return None
        rows = [[names[said], names[truth], f"{count:,}"] for (truth, said), count in wrong[:_COMMONEST]]
        shown = f"The matrix has the {len(codes):,} most confused of {len(names):,} labels."
        above = [of_cells(["Model", "Verdict", "Records"], rows, shown)]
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


def _disputes(findings: Findings) -> Html | None:
    if not (disputes := findings.disputes()):
        return None
    table, listed = findings.table, list(disputes.items())[:_MOST_DISAGREEMENTS]
    rows = [
        [readable.text(table.label(slot)), readable.beside_index(table, slot), said] for slot, said in listed
    ]
    shown = of_cells(["Index", "Record", "Dispute"], rows, format.HOW_TO_SETTLE)
    return fold(
        "aside", f"{plural(len(disputes), 'dispute')} to settle", shown, open=True, data_key="disputes"
    )


def _disagreements(findings: Findings, wrong: list[tuple[int, int, int]]) -> Html:
    names, table = findings.labelling.names, findings.table
    rows = [
        [readable.text(table.label(slot)), readable.beside_index(table, slot), names[said], names[truth]]
        for slot, said, truth in wrong[:_MOST_DISAGREEMENTS]
    ]
    rest = len(wrong) - len(rows)
    more = f"{rest:,} more are in .disagreements." if rest else ""
    shown = of_cells(["Index", "Record", "Model", "Verdict"], rows, more)
    return fold("aside", plural(len(wrong), "disagreement"), shown, open=True, data_key="wrong")
