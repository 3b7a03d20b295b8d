"""Draws what a run's answer rests on, and the button that starts a review of its labels."""

from __future__ import annotations

from ...audit.basis import Basis
from ...audit.checks import AuditName, Audits
from ...audit.labelling import auditable_fields
from ...trace.run_span import RunSpan
from ...trace.spans import BatchSpan
from .. import format
from ..audit import chart
from .markup import Html, button, faint, join, spaced, tag

REVIEWED = 100
_MOST_CHOICES = 200


def choices(run: RunSpan) -> dict[str, tuple[BatchSpan, str | None]]:
    """The batches and fields that can be reviewed, under the keys that the page sends back."""
    largest = sorted(Basis.of(run).labelled, key=lambda batch: -batch.answered)[:_MOST_CHOICES]
    return {
        f"{batch.id} {at}": (batch, field)
        for batch in largest
        for at, field in enumerate(auditable_fields(batch.start.schema))
    }


def corrected(run: RunSpan) -> Html:
    """The corrected figures of the batches that it used."""

    def one(found: chart.Chart) -> Html:
        title = spaced(tag("b", "Corrected figures"), tag("span.faint", found.question))
        return tag("div.corrected", tag("p", title), found.draw(), faint(found.caption()))

    return join(map(one, chart.of_run(run)))


def draw(run: RunSpan, *, offer: bool) -> Html | None:
    if not (sentence := format.basis(run)):
        return None
    sentence = " ".join([sentence, *_earlier_verdicts(run)])
    return tag("div.basis.line", spaced(tag("span.faint", sentence), _offer(run) if offer else None))


def _earlier_verdicts(run: RunSpan) -> list[str]:
    """What became of verdicts from an earlier wording, while there are no others to show."""
    tables = ((batch.table, field) for batch, field in choices(run).values())
    found = [Audits.of(table).get(AuditName(field)) for table, field in tables if table and table.given]
    return [format.earlier_verdicts(checks) for checks in found if checks.tuned and not checks.verdicts][:1]


def _offer(run: RunSpan) -> Html:
    found = choices(run)
    numbers = {batch: at for at, batch in enumerate(Basis.of(run).labelled, 1)}

    def option(key: str, batch: BatchSpan, field: str | None) -> Html:
        name = (
            f"{numbers[batch]}. {format.line(batch.start.instruction or batch.kind, 50)} ({batch.answered:,})"
        )
        return tag("option", " · ".join(filter(None, [name if len(numbers) > 1 else None, field])), value=key)

    options = (option(key, *each) for key, each in found.items())
    chooser = tag("select", options, aria_label="The labels to review", hidden=len(found) == 1)
    title = f"Check {REVIEWED} random records, for counts with error bars"
    return spaced(chooser, button("Review some", "review", title=title))
