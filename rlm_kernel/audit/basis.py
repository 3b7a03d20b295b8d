"""What a run's answer rests on: how many model labels, whether any were checked, and whether it is an estimate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..answers import schemas
from ..run import flow
from ..support.text import plural
from ..trace.spans import BatchSpan
from .labelling import countable_fields

if TYPE_CHECKING:
    from ..trace.run_span import RunSpan


@dataclass(frozen=True)
class Basis:
    """`labelled` are the batches of labels in the run, its children and the runs that it follows up."""

    labelled: list[BatchSpan]
    samples: list[BatchSpan]
    used: list[BatchSpan]

    @classmethod
    def of(cls, run: RunSpan) -> Basis:
        used = _batches(run)
        labelled = [batch for batch in used if batch.answered and _has_labels(batch)]
        return cls(labelled, [batch for batch in used if _left_out(batch)], used)

    @property
    def labels(self) -> int:
        return sum(batch.answered for batch in self.labelled)

    @property
    def checked(self) -> dict[str, int]:
        """How many records each judge has checked, in the audits that count."""
        found: dict[str, int] = {}
        for batch in self.labelled:
            for checks in batch.table.audits.all()[:1] if batch.table else ():
                found[checks.whose] = found.get(checks.whose, 0) + len(checks.verdicts)
        return found

    def sentence(self) -> str:
        """Empty if the run had no model label anything."""
        checks = " and ".join(f"{count:,} checked by {whose}" for whose, count in self.checked.items())
        return f"It rests on {plural(self.labels, 'model label')}, {checks or 'none checked'}." * bool(
            self.labels
        )

    def failures(self) -> str:
        """Empty unless a child run or a record got no answer, even later. Code may have counted its `Failure`."""
        parts = []
        for noun, kinds in (("child run", ("rlm", "rlm_batch")), ("record", ("llm_map", "llm_batch"))):
            batches = [batch for batch in self.used if batch.kind in kinds]
            if failed := sum(sum(batch.failures_left.values()) for batch in batches):
                parts.append(f"{failed:,} of {plural(sum(each.answered for each in batches) + failed, noun)}")
        return f"{' and '.join(parts)} failed, so this answer may be incomplete." if parts else ""

    def estimate(self) -> str:
        """Empty unless the answer comes from a sample."""
        total = sum(batch.total for batch in self.samples)
        asked = total - sum(map(_left_out, self.samples))
        return (
            f"This answer is an estimate: the run read a random sample of {asked:,} of {total:,} records."
            * bool(total)
        )


def _batches(run: RunSpan) -> list[BatchSpan]:
    """Those of a run, of the runs that it follows up and of their children, without pilots."""
    own = [batch for each in run.chain() for batch in each.batch_spans()]
    origins: dict[BatchSpan, BatchSpan] = {}  # For each, the run's own batch that it is or lies in.
    for batch in own:
        if not batch.mends and not batch.refused:
            origins[batch] = batch
        origins |= {each: batch.mends or batch for child in batch.children for each in _batches(child)}
    made = list(origins)
    if not any(map(_left_out, made[:-1])):
        return made
    answer, kept = flow.Ingredients.of(run), []
    for at, batch in enumerate(made):
        if _left_out(batch):
            later = made[at + 1 :]
            figures = answer.figures and answer.figures - _printed_since(run, later)
            if _is_pilot(batch, later, is_used=origins[batch] in answer.batches, figures=figures):
                continue
        kept.append(batch)
    return kept


def _has_labels(batch: BatchSpan) -> bool:
    return batch.table is not None and bool(countable_fields(batch.start.schema))


def _left_out(batch: BatchSpan) -> int:
    """How many records it had not sampled when code took it. What the user asks for later changes no answer."""
    retried = any(
        not retry.is_late and not retry.refused and retry.start.sample is None for retry in batch.retries
    )
    return batch.total - batch.start.sample if batch.start.sample and not retried else 0


def _asked(batch: BatchSpan) -> int:
    return batch.total - _left_out(batch)


def _is_pilot(sample: BatchSpan, later: list[BatchSpan], *, is_used: bool, figures: set[str]) -> bool:
    """Whether larger work took this sample's place, so that it only tried a question or found the categories.

    `is_used` says that code put it into the answer. `figures` are those that the model typed into the answer,
    and had not read in the output of that work.
    """
    larger = [each for each in later if _asked(each) > _asked(sample)]
    if any(each.start.task == sample.start.task for each in larger):
        return True
    if is_used:
        return False
    if any((each.total, each.start.schema) == (sample.total, sample.start.schema) for each in larger):
        return True
    return sum(map(_asked, later)) > _asked(sample) and not (figures and _gives_figures(sample))


def _gives_figures(batch: BatchSpan) -> bool:
    """Whether its answers can be counted or added up, as free text cannot."""
    if (schema := batch.start.schema) is None:
        return False
    parts = [schema, *schemas.fields(schema).values()]
    types = [leaf.get("type") for part in parts for leaf in schemas.leaves(part)]
    return bool(countable_fields(schema)) or "number" in types or "integer" in types


def _printed_since(run: RunSpan, batches: list[BatchSpan]) -> set[str]:
    """The figures in the run's output, from the cell that made the largest of these batches on."""
    since = max(batches, key=_asked).started if batches else 0
    cells = [cell for each in run.chain() for cell in each.cells() if (cell.ended or since) >= since]
    return {figure for cell in cells for figure in flow.figures_in(cell.output)}
