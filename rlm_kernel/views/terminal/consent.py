"""Asks by a typed answer for consent: to what a batch would cost, or to an action of model code."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...run.steering import Steering
from ..format import printable
from . import step_prompt


@dataclass
class Consent:
    """A `Steering.asker`. `ask` shows a text and gives the line typed, or raises EOFError."""

    ask: Callable[[str], str] | None
    around: Callable[[], AbstractContextManager[None]] = nullcontext

    @classmethod
    def where_possible(cls, steering: Steering, kernel: Any, takes_input: bool) -> Consent:
        if kernel:
            return cls(kernel.raw_input if takes_input else None)
        # A script that runs unattended may still have a terminal, but nobody is reading its errors there.
        attended = sys.stderr is not None and sys.stderr.isatty() and step_prompt.has_terminal()
        return cls(partial(step_prompt.ask_on_terminal, steering) if attended else None)

    def __call__(self, _span: str | None, question: str, choices: dict[str, str]) -> str | None:
        """Ask until a choice's key or name is typed, and give its key. An empty line is no."""
        if self.ask is None:
            return None
        listed = ", ".join(f"[{key}] {name.lower()}" for key, name in choices.items())
        text = f"{question} Go on? [y/N] "
        if len(choices) > 2:
            text = f"{printable(question)}\nAllow it? {listed}: "
        known = {word: key for key, name in choices.items() for word in (key, name.lower())}
        known |= {"yes": "y", "no": "n", "": "n"}
        with self.around():
            try:
                # Outside the block's context, whose streams go to the model.
                while (typed := Context().run(self.ask, text).strip().lower()) not in known:
                    text = f"Type one of {listed}: "
            except EOFError:
                return "n"
        return known[typed]
