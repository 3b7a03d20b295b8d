"""Lists the records behind a run's answer under their labels, for `rlm --records`."""

from __future__ import annotations

from collections.abc import Iterator

from ...audit.basis import Basis
from ...records import readable
from ...support.text import plural
from ...trace.run_span import RunSpan
from .. import format

_MOST = 20  # Records for each label.


def lines(run: RunSpan) -> Iterator[str]:
    """For a question of yes or no, only the records that got a yes."""
    found = [
        (batch, field) for batch in Basis.of(run).labelled for field in readable.fields(batch) if field.labels
    ]
    if not found:
        yield "The answer rests on no labelled records."
    for batch, field in found:
        assert batch.table and field.labels
        table, slots = batch.table, sorted(batch.table.in_order())
        labels = [True] if list(map(repr, field.labels)) == ["True", "False"] else field.labels
        yield format.line(" · ".join(filter(None, [field.key, batch.start.instruction])), 200)
        for label in labels:
            own = [slot for slot in slots if field.of(readable.answer(table, slot)) == label]
            yield f"{format.line(readable.text(label), 60)}: {len(own):,} of {plural(len(slots), 'record')}"
            yield from (f"  {format.line(readable.text(table.records[slot]), 110)}" for slot in own[:_MOST])
            if own[_MOST:]:
                yield f"  and {len(own) - _MOST:,} more"
