"""Takes an attempt of model code to its run, from this process or a worker, and raises if it is refused."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from types import FrameType
from typing import Any

from ...errors import NotAllowedError, RLMError
from ...settings import Action
from .. import running, scope, shell_commands
from .attempts import Attempt, Rules
from .callers import is_model_code, needs_no_consent


class Gate:
    """Where the code of one REPL gets consent. `address` gives the socket on which its workers reach it."""

    def __init__(self, run: scope.Scope | None, address: Callable[[], str], rules: Rules) -> None:
        self.rules = rules
        self.read: set[str] = set()  # Files that were read. To overwrite one may be to add to it.
        self.looked_up: set[tuple[str, str]] = set()  # The names and ports that the block was allowed.
        self.tables: set[str] = set()  # The tables in DuckDB's memory that this REPL has made.
        self._run, self._address, self._pid = run, address, os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (self._address(), self.rules)

    def allows(self, attempt: Attempt) -> bool:
        """Whether it may go ahead with no question to the user."""
        return self.refusal(attempt, ask=False) is None

    def require(self, attempt: Attempt) -> None:
        if not self.allows(attempt) and (refusal := self.refusal(attempt, ask=True)):
            raise NotAllowedError(refusal)

    @needs_no_consent
    def refusal(self, attempt: Attempt, *, ask: bool) -> str | None:
        try:
            if self._run is None or os.getpid() != self._pid:
                request = {"command": "consent", "attempt": asdict(attempt), "ask": ask}
                return shell_commands.send(request, self._address()) or None
            decide = partial(self._run.refusal, attempt, ask)
            if ask:
                return scope.waiting(decide)
            # With the clock running, and also while a stop unwinds the block.
            with running.acting_as(running.USER):
                return decide()
        except RLMError:
            if attempt.verb == "create":
                return None
            return f"Not allowed to {attempt.verb} {attempt.target} from here. Do it in the block itself."


def _in_worker(address: str, rules: Rules) -> Gate:
    return Gate(None, lambda: address, rules)


def gate_for(action: Action, frame: FrameType | None) -> Gate | None:
    """The gate that the code in `frame` has to pass for this action, if any."""
    if gate := scope.gate():
        return gate if is_model_code(gate.rules.tools, action, frame) is not False else None
    if action == "secrets" and (gate := scope.gate_waited_for()):  # As for `llm(Path(".env"))`.
        return gate if is_model_code(gate.rules.tools, action, frame) else None
    return None
