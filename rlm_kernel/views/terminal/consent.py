"""Asks by a typed answer for consent: to what a batch would cost, or to an action of model code."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...core.runtime.steering import Steering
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
        """Anything but a choice's key or name is no."""
        if self.ask is None:
            return None
        listed = ", ".join(f"[{key}] {name.lower()}" for key, name in choices.items())
        text = (
            f"{printable(question)}\nAllow it? {listed}: "
            if len(choices) > 2
            else f"{question} Go on? [y/N] "
        )
        with self.around():
            try:
                # Outside the block's context, whose streams go to the model.
                typed = Context().run(self.ask, text).strip().lower()
            except EOFError:
                return "n"
        named = {name.lower(): key for key, name in choices.items()} | {"yes": "y"}
        return typed if typed in choices else named.get(typed, "n")
