"""`rlm-kernel audit`: checks a random sample of a stored run's labels."""

from __future__ import annotations

import sys

import click

from ..errors import ConfigError, TraceError
from ..settings import configure
from ..support.text import plural
from ..trace.spans import BatchSpan
from ..views.format import line
from .options import Command, given, put, setting_options
from .traces import find_run


@click.command(cls=Command)
@click.argument("run", required=False)
@click.option(
    "-n", "--n", "size", type=click.IntRange(1), default=100, show_default=True, help="Records to check."
)
@click.option("--batch", "number", type=click.IntRange(1), help="Which batch of labels, counted from 1.")
@click.option("--field", help="The field to check, where answers have several.")
@click.option("--judge", metavar="MODEL", help="A model that checks in your place.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Of the random sample.")
@setting_options
def audit(
    run: str | None,
    size: int,
    number: int | None,
    field: str | None,
    judge: str | None,
    seed: int,
    **keywords: str | None,
) -> None:
    """Check a random sample of a run's labels, and print the corrected counts. It goes on where you left off."""
    from ..audit.basis import Basis
    from ..audit.labelling import auditable_fields, countable_fields
    from ..records.batches import of_span

    configure(given(keywords))
    found = find_run(run, keywords["trace_dir"])
    if found.path is None:
        raise TraceError("Verdicts go into a run's journal, and a lone notebook has none. Replay it first.")
    span = _chosen(Basis.of(found).labelled, number)
    fields = countable_fields(span.start.schema) or auditable_fields(span.start.schema)
    field = fields[0] if field is None and len(fields) == 1 else field
    made = of_span(span).audit(size, judge=judge, field=field, seed=seed)
    if judge or not sys.stdout.isatty():  # A review ends with it on the screen.
        put(str(made))
    if late_changes := found.late_changes():
        click.echo(
            f"{plural(late_changes, 'correction')} came after its answer. rlm-kernel replay {found.id} applies them.",
            err=True,
        )


def _chosen(batches: list[BatchSpan], number: int | None) -> BatchSpan:
    if not batches:
        raise TraceError(
            "This run has no labels to check: no batch of it has records with labels or numbers as answers."
        )
    if (number or 1) > len(batches) or (number is None and len(batches) > 1):
        listed = (
            f"\n  {at}. {line(each.start.instruction or each.kind, 80)} ({each.answered:,})"
            for at, each in enumerate(batches, 1)
        )
        raise ConfigError(f"Say with --batch which of these to check:{''.join(listed)}")
    return batches[(number or 1) - 1]
