"""The protocol of a model: a request goes in, and a reply or a fault comes out."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from ..trace.events import StoredModel

FATAL = frozenset({"auth", "unknown_model", "option"})
OUTAGE = frozenset({"server", "connection", "unreachable", "broken_stream"})
OF_THE_SERVER = OUTAGE | {"rate_limit"}  # Faults that say nothing of the request.
TRANSIENT = OF_THE_SERVER | {"timeout"}
_GAVE_UP_WAITING = (408, 504, 524)  # A gateway's own timeouts. The last is Cloudflare's.

UNSTATED = "unstated"  # The finish of a reply whose server does not say why it ended.

OnText = Callable[[str, str], None]  # Takes a piece of the reply and a piece of the reasoning.


@dataclass(frozen=True)
class Message:
    role: str
    content: str
    aside: str = ""

    @staticmethod
    def wire(messages: Iterable[Message]) -> list[dict[str, str]]:
        """Chat messages whose roles alternate, as some providers insist."""
        merged: list[dict[str, str]] = []
        for message in messages:
            text = f"{message.content}\n\n{message.aside}" if message.aside else message.content
            if merged and merged[-1]["role"] == message.role:
                merged[-1]["content"] += f"\n\n{text}"
            else:
                merged.append({"role": message.role, "content": text})
        return merged


@dataclass(frozen=True)
class Lines:
    """A reply that has a line for each id, in order: the id, a space, and one of `labels` or a number."""

    ids: tuple[int, ...]
    labels: tuple[str, ...]
    integers: bool = False
    fractions: bool = False


@dataclass(frozen=True)
class Request:
    messages: list[dict[str, str]]
    max_tokens: int
    schema: dict[str, Any] | None = None  # For structured output. The prompt states it too.
    options: dict[str, Any] = field(default_factory=dict)
    root: bool = False  # A turn of a run, whose history is worth caching.
    lines: Lines | None = None  # For a model that can be held to them. The prompt asks for them too.
    images: dict[str, bytes] = field(default_factory=dict)  # PNG or JPEG, by the id in their marks.
    limit_name: str = "max_tokens"  # What the server calls `max_tokens`.
    choices: tuple[str, ...] = ()  # The whole reply is one of these, for a model that can be held to them.
    # If other calls will start as this one does: what they share after the system prompt, which may be nothing.
    shared: str | None = None


@dataclass(frozen=True)
class PromptCache:
    """A provider's cache, which keeps a marked start of `least` tokens or more. Prices are multiples of input's."""

    rules: Literal["claude", "openai"]
    least: int
    write: float
    read: float


@dataclass(frozen=True)
class RateLimit:
    """What a server's headers say of one limit. `reset` is the seconds until all of it is available again."""

    unit: str  # requests, tokens, input-tokens or output-tokens.
    limit: float
    remaining: float
    reset: float


@dataclass(frozen=True)
class Reply:
    text: str
    finish: str = "stop"  # stop, length, refusal, UNSTATED, or the provider's word for an early end.
    reasoning: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cost: float | None = None  # Where the route knows better than the plain price.
    reasoning_tokens: int = 0  # Those of the `output_tokens` that are known to be reasoning.
    limits: tuple[RateLimit, ...] = ()
    prompt_was_cut: bool = False  # The server read only part of the prompt, and gave no error.


@dataclass(eq=False)
class Fault(Exception):
    """A request got no reply. `kind` becomes that of the `Failure`."""

    kind: str
    message: str
    retry_after: float | None = None
    status: int | None = None  # Of the HTTP response, if it was a server's error.
    window: int | None = None  # The model's limits, where the error states them.
    max_output: int | None = None
    counts_the_reply: bool = False  # Whether `max_tokens` is part of what did not fit.
    limit_name: str | None = None  # The name for `max_tokens` that the server asks for.
    limits: tuple[RateLimit, ...] = ()
    lasting: bool = False  # It will not pass, though others of its kind do.

    def __str__(self) -> str:
        return self.message

    @property
    def may_be_billed(self) -> bool:
        """Whether the request got through and only its reply was lost, so that the model may have done the work."""
        return self.kind in ("timeout", "broken_stream", "connection") or self.status in _GAVE_UP_WAITING


@dataclass(frozen=True)
class ModelInfo:
    name: str
    window: int | None = None
    max_output: int | None = None
    price: tuple[float, float] | None = None  # USD per million input and output tokens.
    caveat: str = ""  # Shown beside every result.
    notice: str = ""  # Announced before the first request.
    takes_schema: bool = True  # Whether to try structured output.
    compact: bool = False  # It gets the prompt for small models.
    concurrency: int | None = None  # The most that it serves at once. More would queue against call_timeout.
    pack_size: int | None = None  # The most records that `llm_map` gives it at once, unless `per_call` says.
    address: str = ""  # That of its server, or what tells its weights apart if it runs here.
    server: str = ""  # A hash of its server and key. Models with the same one share a scheduler.
    key_name: str = "api_key"  # The setting or variable in which the user would set another key.
    takes_images: bool | None = None  # None if that is not known.
    reports_cost: bool = False  # Each reply says what it cost, so `max_cost` can be held with no price.
    prompt_cache: PromptCache | None = None

    @property
    def is_paid(self) -> bool:
        return any(self.price) if self.price else self.reports_cost

    def stored(self) -> StoredModel:
        return StoredModel(name=self.name, caveat=self.caveat, window=self.window, max_output=self.max_output)


@runtime_checkable
class Model(Protocol):
    info: ModelInfo

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        """Make one attempt, streaming if `on_text` is given. Raises `Fault`."""
