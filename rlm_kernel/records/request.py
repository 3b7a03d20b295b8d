"""What code asks of its run when it makes or retries a batch, and how the results come back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ..answers.quotes.records import RecordTexts
from ..answers.returns import ReturnType
from ..errors import ConfigError
from ..trace.events import IndexForm, Layout
from ..trace.spans import BatchSpan

# The fields of a request that `BatchStarted` has too.
STORED = ("kind", "system", "instruction", "max_tokens", "per_call", "dedupe")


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
    items: list[Any]
    instruction: str = ""
    system: str | None = None
    model: str | None = None
    max_tokens: int | None = None
    per_call: int | None = None
    dedupe: bool = False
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
        if self.layouts and len(self.layouts) != len(self.items):
            raise ConfigError("The request is malformed: it does not lay out each of its items.")
        if not isinstance(self.dedupe, bool):
            raise ConfigError(f"dedupe must be True or False, not {self.dedupe!r}.")

    def wanted(self, return_type: ReturnType, position: int) -> ReturnType:
        """The type for one item, in which its quotes must occur unless the type names other texts."""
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


Fill = Callable[[int, Any, Origin], None]  # Takes a position in the request, and its answer or Failure.
