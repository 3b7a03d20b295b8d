"""What a run's answer rests on: how many model labels, whether any were checked, and whether it is an estimate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..answers import schemas
from ..run.flow import maker, used_batches
from ..support.text import plural
from ..trace.spans import BatchSpan
from .checks import Audits, Checks
from .labelling import auditable_fields, countable_fields

if TYPE_CHECKING:
    from ..trace.run_span import RunSpan


@dataclass(frozen=True)
class Basis:
    """The batches behind a run's answer: its own, its children's and those of the runs that it follows up.

    `used` are all of them but pilots. Of those, `labelled` gave labels, and `samples` left records unasked.
    """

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

    def audits(self) -> list[tuple[BatchSpan, Checks]]:
        """The audit that counts, for each batch and field that has one."""
        return [
            (batch, checks)
            for batch in self.labelled
            if batch.table and batch.table.given
            for field in auditable_fields(batch.start.schema)
            if (checks := Audits.of(batch.table).latest(field))
        ]

    @property
    def checked(self) -> dict[str, int]:
        """How many records each judge has checked, in the audits that count."""
        found: dict[str, int] = {}
        for batch in self.labelled:
            assert batch.table
            for checks in Audits.of(batch.table).all()[:1]:
                found[checks.whose] = found.get(checks.whose, 0) + len(checks.verdicts)
        return found

    def sentence(self) -> str:
        """Says how many labels the answer rests on, and who checked them. Empty if there are none."""
        if not self.labels:
            return ""
        checks = " and ".join(f"{count:,} checked by {whose}" for whose, count in self.checked.items())
        predicted = sum(batch.predicted for batch in self.labelled)
        labels = plural(self.labels - predicted, "model label")
        labels += f" and {predicted:,} that a classifier predicted from them" if predicted else ""
        return f"It rests on {labels}, {checks or 'none checked'}."

    def failures(self) -> str:
        """A warning of the child runs and records that never got an answer. Empty if there are none."""
        parts = []
        for noun, kinds in (("child run", ("rlm", "rlm_batch")), ("record", ("llm_map", "llm_batch"))):
            batches = [batch for batch in self.used if batch.kind in kinds]
            if failed := sum(sum(batch.failures_left.values()) for batch in batches):
                parts.append(f"{failed:,} of {plural(sum(each.answered for each in batches) + failed, noun)}")
        return f"{' and '.join(parts)} failed, so this answer may be incomplete." if parts else ""

    def estimate(self) -> str:
        """A notice that the answer comes from a sample. Empty if it does not."""
        if not self.samples:
            return ""
        total = sum(batch.total for batch in self.samples)
        asked = total - sum(map(_left_out, self.samples))
        return f"This answer is an estimate: the run read a random sample of {asked:,} of {total:,} records."


def _own_batches(run: RunSpan) -> list[BatchSpan]:
    return [batch for each in run.chain() for batch in each.batch_spans()]


def _batches(run: RunSpan) -> list[BatchSpan]:
    """The batches of a run, of the runs that it follows up and of their children, without pilots."""
    made: list[BatchSpan] = []
    for batch in _own_batches(run):
        if not batch.mends and not batch.refused:
            made.append(batch)
        for child in batch.children:
            made += _batches(child)
    made = list(dict.fromkeys(made))
    return [batch for at, batch in enumerate(made) if not _is_pilot(batch, made[at + 1 :], run)]


def _has_labels(batch: BatchSpan) -> bool:
    """A number counts as one where it is of a record. That of a prompt may as well be a count in a long text."""
    fields = auditable_fields if batch.kind == "llm_map" else countable_fields
    return batch.table is not None and bool(fields(batch.start.schema))


def _left_out(batch: BatchSpan) -> int:
    """How many records it had not sampled when code took it. What the user asks for later changes no answer."""
    retried = any(
        not retry.is_late and not retry.refused and retry.start.sample is None for retry in batch.retries
    )
    return batch.total - batch.start.sample if batch.start.sample and not retried else 0


def _asked(batch: BatchSpan) -> int:
    return batch.total - _left_out(batch)


def _is_pilot(batch: BatchSpan, later: list[BatchSpan], run: RunSpan) -> bool:
    """Whether a batch is a sample that later ones replaced, so that it does not make the answer an estimate."""
    if maker(batch) == "llm_codebook":
        return any(
            _has_labels(each) or schemas.definitions(each.start.schema)
            for each in later
            if maker(each) != "llm_codebook"
        )
    if not _left_out(batch):
        return False
    larger = [each for each in later if _asked(each) > _asked(batch)]
    if any(each.start.task == batch.start.task for each in larger):
        return True
    if not _gives_figures(batch):  # Free text serves to find the categories.
        return sum(each.total for each in later) >= batch.total
    # The same records and type under other words may be the same question, or a second one.
    is_reworded = any((each.total, each.start.schema) == (batch.total, batch.start.schema) for each in larger)
    return is_reworded and batch in _own_batches(run) and batch not in used_batches(run)


def _gives_figures(batch: BatchSpan) -> bool:
    """Whether its answers can be counted or added up, as free text cannot."""
    if (schema := batch.start.schema) is None:
        return False
    parts = [schema, *schemas.fields(schema).values()]
    types = [leaf.get("type") for part in parts for leaf in schemas.leaves(part)]
    return bool(countable_fields(schema)) or "number" in types or "integer" in types
