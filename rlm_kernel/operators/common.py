"""What the operators share: a table that is read once, and the forms in which each can be called."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar, cast

from ..answers import schemas
from ..answers.returns import ReturnType
from ..errors import CallError, ConfigError
from ..records import keys, rows
from ..records.batch import Batch
from ..records.estimate import CostEstimate
from ..records.llm import require_instruction
from ..support.text import digest
from .shortlist import spelled

T = TypeVar("T")


class Table:
    """Records as they are sent. Identical ones have one key, and `distinct` has the position of the first of each."""

    def __init__(self, given: Any, name: str) -> None:
        read = rows.read(given, name, by_row=True)
        rendered = rows.Records(read, at_once=True)
        self.records, self.index, self._skipped = list(rendered.rendered), read.index, read.index_fields
        if rendered.unreadable:
            slot, reason = min(rendered.unreadable.items())
            raise ConfigError(f"Record {slot} of {name} cannot be sent. {reason}")
        if rendered.attachments.ids:
            raise ConfigError(f"{name} has images, and only text can be matched or ranked.")
        self.keys, first = keys.record_keys(self.records), dict[str, int]()
        for at, key in enumerate(self.keys):
            first.setdefault(key, at)
        # By key, so that the order of the rows is of no account.
        self.distinct = [at for _, at in sorted(first.items())]
        self.labels = list(range(read.count)) if self.index is None else self.index.tolist()
        self._name = name

    def require_unique_labels(self) -> None:
        if len(set(self.labels)) < len(self.labels):
            raise ConfigError(
                f"The answer is labels of the index of {self._name}, and some are repeated. Call .reset_index()."
            )

    @cached_property
    def texts(self) -> list[str]:
        return [spelled(record, self._skipped) for record in self.records]

    def row_type(self, candidates: int, labels: Sequence[Any]) -> ReturnType:
        """The type of a choice among so many of these rows, whose value is that row's entry in `labels`."""
        named = dict(zip(keys.all_numbered(self.keys), labels, strict=True))
        return ReturnType({"enum": [*range(1, candidates + 1), None], schemas.ROWS: named})

    def offer(self, record: Any, positions: Iterable[int]) -> dict[str, Any]:
        """A record with these rows as its candidates. Models favour the first, so the order is by a hash."""
        [own] = keys.record_keys([record])
        shuffled = sorted(positions, key=lambda at: digest(own, self.keys[at]))
        return {"record": record} | rows.as_candidates(self.records[at] for at in shuffled)


def check(function: str, instruction: Any, options: dict[str, Any], *refused: str) -> None:
    require_instruction(function, instruction)
    if name := min(options.keys() & {"returns", "distill", *refused}, default=None):
        raise ConfigError(f"{function} takes the keywords of llm_map but for {name}.")


def renamed(options: dict[str, Any], step: str) -> dict[str, Any]:
    """The keywords for a step that asks another question, to which people's labels under the `name` do not apply."""
    return options | {"name": f"{name} ({step})"} if isinstance(name := options.get("name"), str) else options


def answers(batch: Batch, function: str) -> list[Any]:
    """All the answers of a step on which later ones build."""
    if batch.failures and (failures := batch.retry().failures):
        raise CallError(
            f"{function} stopped, as {len(failures):,} of its questions got no answer ({failures[0].kind}): "
            f"{failures[0].message} The same call goes on from here.",
            failures[0].kind,
        )
    return list(batch)


def on_one_budget(work: Callable[[], T]) -> T:
    """Do work whose batches share one budget, as those of an exported function do."""
    from ..run.export.function import wrap

    return cast("T", wrap(work, None, {})())


def scaled(first: CostEstimate, factor: float) -> CostEstimate:
    """The estimate of a job of several steps, from that of its `first`."""
    calls, read, written = (
        round(factor * each) for each in (first.calls, first.input_tokens, first.output_tokens)
    )
    return CostEstimate(
        calls, read, written, first.cost and factor * first.cost, first.reused, least_cost=first.cost
    )
