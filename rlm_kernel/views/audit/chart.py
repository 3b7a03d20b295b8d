"""An audit's corrected counts, or its corrected mean, as a chart and as text, alone or under a run's answer."""

from __future__ import annotations

import math
import weakref
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

from ...audit.basis import Basis
from ...audit.checks import Checks
from ...audit.counts import rests_on
from ...audit.figures import Figures
from ...audit.means import Outcome
from ...errors import ConfigError, require
from ...records.table import RecordTable
from ...trace.run_span import RunSpan
from .. import format
from ..html.markup import Html, faint, join
from . import bars
from .bars import Look, Row

_IN_ORDER = 12  # With more labels than this, the commonest come first.
_MOST_AUDITS = 8
# Each frame of a widget asks for them. They are kept by field, with the audit that they are of.
_under_answers: weakref.WeakKeyDictionary[RecordTable, dict[str | None, tuple[Checks, Chart]]]
_under_answers = weakref.WeakKeyDictionary()


class Chart(NamedTuple):
    """Each of the `rows` has the model's own figure as `labelled`. `top` is the most that a figure can be."""

    question: str
    agreement: str
    rests_on: str
    look: Look
    rows: list[Row]
    top: int

    @classmethod
    def of(cls, figures: Figures) -> Chart:
        labelling, labelled, table = figures.labelling, figures.labelled, figures.table
        assert table
        look, top = Look("Count", "count"), len(labelled.said)
        if labelling.kind == "match":
            both = zip(("precision", "recall"), figures.of_matches(), strict=True)
            look, rows, top = Look("Share", "share"), [Row(name, math.nan, *each) for name, each in both], 0
        elif labelling.kind == "number":
            numpy, outcome = require("numpy", "tables"), Outcome(figures)
            said = [each for each in labelling.numbers()[labelled.said] if not math.isnan(each)]
            _, *corrected = outcome.mean_of(numpy.arange(top), 0.95, 1)
            look, rows, top = Look("Mean", "mean"), [Row("mean", fmean(said or [math.nan]), *corrected)], 0
        else:
            found = figures.count_of_all()
            columns = (figures.raw(), found.estimate[0], found.low[0], found.high[0])
            rows = [Row(*row) for row in zip(labelling.option_names, *columns, strict=True)]
        if len(rows) > _IN_ORDER:
            rows.sort(key=lambda row: -row.estimate)
        question = " · ".join(filter(None, [labelling.field, format.line(table.start.instruction, 120)]))
        return cls(question, figures.agreement(), rests_on(labelled, figures.checks), look, rows, top)

    def draw(self, *, with_raw: bool = True) -> Html:
        """`with_raw` shows the model's own figures, which would sway someone who is still judging."""
        rows = self.rows if with_raw else [row._replace(labelled=math.nan) for row in self.rows]
        headings = ("Label", "Model's count", "Corrected") if self.top else ("", "Model's mean", "Estimate")
        more = "The rest are in counts()." if len(rows) > bars.MOST_ROWS else ""
        return join([bars.draw(rows, self.look, headings, top=self.top), faint(more)])

    def cells(self) -> list[list[str]]:
        """The rows as text, under `COLUMNS`."""
        return [[row.name, *(self.look.number(each, row) for each in row[1:])] for row in self.rows]

    def caption(self) -> str:
        return f"{self.agreement} It rests on {self.rests_on}."


COLUMNS = ["label", "model", "estimate", "low", "high"]


def of_run(run: RunSpan) -> list[Chart]:
    """The corrected figures of the batches that a run's answer rests on."""
    found = []
    for batch, checks in Basis.of(run).audits()[:_MOST_AUDITS] if run.stored_value else ():
        assert batch.table
        known, field = _under_answers.setdefault(batch.table, {}), checks.audit.field
        with suppress(ConfigError):  # They need NumPy and pandas.
            if field not in known or known[field][0] is not checks:
                known[field] = checks, Chart.of(Figures.of_audit(batch.table, checks))
            found.append(known[field][1])
    return found


def lines(run: RunSpan) -> list[str]:
    """Those figures as plain text."""
    found = []
    for chart in of_run(run):
        found.append(f"{chart.question} {chart.agreement} Corrected, with 95% intervals:")
        found += (
            f"  {format.line(name, 60)}: {estimate} ({low} to {high})"
            + (f"; the model has {raw}" if raw else "")
            for name, raw, estimate, low, high in chart.cells()[:_IN_ORDER]
            if estimate
        )
    return found
