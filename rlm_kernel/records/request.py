"""What code asks of its run when it makes or retries a batch, and how the results come back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ..answers.quotes.records import RecordTexts
from ..answers.returns import ReturnType
from ..errors import ConfigError
from ..trace.events import IndexForm, Layout
from ..trace.spans import BatchSpan
from .keys import record_keys

# The fields of a request that `BatchStarted` has too.
STORED = ("kind", "system", "instruction", "max_tokens", "per_call", "dedupe", "distill", "name")
# The kinds and messages of two failures, and the start of a third's.
NOT_SAMPLED = ("not_sampled", "It is not in the sample. .counts() estimates from the sample.")
STOPPED = ("interrupted", "The batch was stopped before this item.")
MISFIT = "With a person's label in it, the answer does not fit:"
OF_A_JUDGE = 0  # As `repeat`, it keeps a judge's answers apart from those that it judges.


@dataclass(frozen=True)
class Placement:
    """Where the items of a request stand. With no `slots`, they are a whole batch.

    A retry names the batch that it `mends`. The first request of a sample gives the batch's `total`, and any that
    stays within one says that it is `sampled`. `labels` are the items' own in the `index` of the records.
    """

    slots: list[int] | None = None
    mends: str | None = None
    index: IndexForm | None = None
    labels: list[Any] | None = None
    total: int | None = None
    sampled: bool = False
    anew: bool = False  # The user asks for other answers than those that there are.


@dataclass(frozen=True)
class BatchRequest:
    """A request for sub-calls as JSON, which can cross from another kernel. Items are prompts or records.

    `unreadable` has the position of each item that must not be sent, with the reason.
    """

    kind: Literal["llm", "llm_batch", "llm_map"]
    items: Sequence[Any]
    instruction: str = ""
    system: str | None = None
    model: str | None = None
    max_tokens: int | None = None
    per_call: int | None = None
    dedupe: bool = False
    distill: float | None = None
    name: str | None = None
    repeat: int | None = None  # Takes the place of the setting.
    afresh: bool = False  # It wants new answers, though the cache is on.
    place: Placement = Placement()
    unreadable: list[tuple[int, str]] = field(default_factory=list)
    notice: str = ""
    layouts: list[Layout | None] | None = None
    images: list[str] = field(default_factory=list)  # The ids of those that the items have marks for.

    def __post_init__(self) -> None:
        for name in ("max_tokens", "per_call"):
            if (value := getattr(self, name)) is not None and (type(value) is not int or value < 1):
                raise ConfigError(f"{name} must be a whole number of at least 1, not {value!r}.")
        if not isinstance(self.system, str | None):
            raise ConfigError(f"system must be a str, not a {type(self.system).__name__}.")
        if self.name is not None and not (isinstance(self.name, str) and self.name.strip()):
            raise ConfigError(f'name must be a word for the question, such as "topic", not {self.name!r}.')
        if self.layouts and len(self.layouts) != len(self.items):
            raise ConfigError("The request is malformed: it does not lay out each of its items.")
        if self.distill is not None and not (isinstance(self.distill, float) and 0.5 <= self.distill < 1):
            raise ConfigError(
                f"distill is the share of records that must get the model's own label, from 0.5 to below 1, as 0.95 "
                f"is, not {self.distill!r}."
            )
        if not isinstance(self.dedupe, bool):
            raise ConfigError(f"dedupe must be True or False, not {self.dedupe!r}.")

    def wanted(self, return_type: ReturnType, position: int) -> ReturnType:
        """The type for one item, in which its quotes must occur unless the type names other texts."""
        if return_type.rows is not None:
            return return_type.among(record_keys(list(self.items[position]["candidates"].values())))
        if not return_type.has_quotes or return_type.texts:
            return return_type
        layout = self.layouts[position] if self.layouts else None
        return return_type.within(RecordTexts(self.kind, self.items[position], layout, self.system))


class Origin(NamedTuple):
    """Where a result came from. Code in another kernel gets the id of the `batch`, and not its `span`."""

    status: str
    call: str | None = None
    batch: str | None = None
    span: BatchSpan | None = None


# Takes positions in the request, and the answer or Failure of each.
Fill = Callable[[Sequence[int], Sequence[Any], Origin], None]
