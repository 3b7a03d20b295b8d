"""What model code is about to do, in the form in which consent is asked for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ...settings import Action

Verb = Literal[
    "create", "overwrite", "change", "delete", "write to the database", "connect to", "run", "read"
]
# Its file, line and name. Unlike its code, this can be sent to another process.
Function = tuple[str, int, str]
_ACTIONS: dict[Verb, Action] = {"connect to": "network", "run": "shell", "read": "secrets"}
IN_MEMORY = "in DuckDB's memory"  # As a target. Its tables outlast a run, and cannot be put back.


@dataclass(frozen=True)
class Attempt:
    """What model code is about to do. The target is an absolute path, an address, a command or a name."""

    verb: Verb
    target: str
    # For a change to a file from another process, which no block's listener hears: what that would have noted.
    unheard: Verb | None = None
    was_read: bool = False

    @property
    def action(self) -> Action:
        return _ACTIONS.get(self.verb, "overwrite")


@dataclass
class Rules:
    """What a REPL must know to tell which of its code's actions are attempts."""

    tools: list[Function]  # The user's, which need no consent.
    key_file: str  # It holds credentials, whatever its name.
