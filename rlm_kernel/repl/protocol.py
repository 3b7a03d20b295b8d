"""The protocol of a REPL: code goes in, and outputs come out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from ..errors import Halt
from ..trace import events as ev
from ..trace.run_span import LiveObjects

OnOutput = Callable[[list[ev.Output]], None]
# Takes a namespace and a request for a part of one variable, and gives that part. Both are JSON.
Read = Callable[[Mapping[str, Any], dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Block:
    code: str
    timeout: float | None
    max_chars: int
    console: bool = False  # The user's line. If cancelled or timed out, it is taken back and `skipped`.


@dataclass
class BlockResult:
    """What a block did. With `returned`, `value` is the answer and `stored` its form in a trace."""

    status: Literal["ok", "error", "returned", "rejected", "interrupted", "skipped"]
    outputs: list[ev.Output] = field(default_factory=list)
    error: str | None = None
    variables: list[ev.Variable] = field(default_factory=list)
    needs: dict[str, str] = field(default_factory=dict)
    fingerprints: dict[str, str] | None = None
    stored: ev.Value | None = None
    value: Any = None
    notices: list[str] = field(default_factory=list)  # About the files that it read.
    changed: list[str] = field(default_factory=list)
    maybe_changed: list[str] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)  # Of the variables that it made, changed or read.


class Crashed(Exception):
    """The REPL is gone, and its variables with it."""


class Repl(Protocol):
    def open(self) -> dict[str, str]:
        """Get ready, and give the names and types of the user's variables."""

    def execute(self, block: Block, on_output: OnOutput) -> BlockResult:
        """Run a block. An interrupt is an outcome, so that the output so far is kept."""

    def stop(self, reason: Halt) -> None:
        """Interrupt the block that is running, from any thread."""

    def cancel(self) -> None:
        """Stop the console line that is running, from any thread. The run goes on."""

    def look(self, read: Read, request: dict[str, Any]) -> dict[str, Any]:
        """Have `read` done where the variables are, from any thread. Raises `Crashed` if they are gone."""

    def close(self, objects: LiveObjects) -> None:
        """End what model code started, give the user's bindings back, and note the variables in `objects`."""
