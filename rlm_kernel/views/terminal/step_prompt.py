"""Asks the user about each block in step mode, by typed answers, where no widget can be clicked."""

from __future__ import annotations

import os
import select
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...errors import ConfigError
from ...run.loop import reading
from ...run.steering import Steering
from ...support.text import clip
from ...trace.spans import Cell, Iteration
from ...trace.trace import Trace
from ..format import printable

_CHOICES = "[Enter] run, [e]dit, [s]kip, [n]ote, [c]ontinue without asking, [q]uit: "
TTY = "CON" if os.name == "nt" else "/dev/tty"


@dataclass
class Dialogue:
    """A `Steering.prompt`. `ask` shows a text and gives the line typed, or raises EOFError."""

    steering: Steering
    ask: Callable[[str], str]
    edit: Callable[[str], str]
    around: Callable[[], AbstractContextManager[None]] = nullcontext

    def __call__(self, code: str) -> str | None:
        with self.around():
            try:
                # Outside any block's context: a child is reviewed while its parent's code holds the streams.
                return Context().run(self._review, code)
            except EOFError:
                self.steering.stop()
                return None

    def _review(self, code: str) -> str | None:
        latest = printable(_latest(self.steering.tree.trace))
        while True:
            match self.ask(f"{latest}\n{printable(code)}\n\n{_CHOICES}").strip().lower():
                case "" | "r" | "run" | "y":
                    return code
                case "e" | "edit":
                    code = self.edit(code)
                case "s" | "skip":
                    return None
                case "n" | "note":
                    self.steering.note(self.ask("A note for the model's next turn: "))
                case "c" | "continue":
                    self.steering.stepping = False
                    return code
                case "q" | "quit":
                    raise EOFError


def _latest(trace: Trace) -> str:
    """What the user needs in order to judge a block: the latest output, and what the model said to it."""
    spans = list(trace.spans.values())
    cell = next((span for span in reversed(spans) if isinstance(span, Cell) and span.ended), None)
    iteration = next((span for span in reversed(spans) if isinstance(span, Iteration)), None)
    parts = [f"\nThe last block gave:\n{clip(cell.output.rstrip(), 2000)}\n"] if cell and cell.outputs else []
    if iteration and not iteration.cells:
        said = reading.of(iteration).prose[0].strip()
        parts.append(f"\nIteration {iteration.number}. {clip(said, 1000)}".rstrip())
    return "".join(parts)


def in_kernel(steering: Steering, kernel: Any, takes_input: bool) -> Dialogue:
    """Asks through the front end's input box."""
    if not takes_input:
        raise ConfigError(
            "step=True waits for you before each block, but this front end takes no input, "
            "as when a notebook is executed unattended. Run it in JupyterLab, or leave out step."
        )

    def edit(code: str) -> str:
        lines: list[str] = []
        while text := kernel.raw_input("… " if lines else "The code to run instead; an empty line ends it: "):
            lines.append(text)
        return "\n".join(lines) or code

    return Dialogue(steering, kernel.raw_input, edit)


def has_terminal() -> bool:
    try:
        os.close(os.open(TTY, os.O_RDONLY))
    except OSError:
        return False
    return True


def on_terminal(steering: Steering) -> Dialogue:
    """Asks on the controlling terminal, as stdin may be the context and stdout the answer."""
    if not has_terminal():
        raise ConfigError(
            "step=True waits for you before each block, but this process has no terminal to ask on. "
            "Run it in a terminal or in JupyterLab, or leave out step."
        )
    return Dialogue(steering, partial(ask_on_terminal, steering), _edit)


def ask_on_terminal(steering: Steering, text: str) -> str:
    with open(TTY, "w", errors="replace") as screen, open(TTY, errors="replace") as keys:
        print(text, end="", file=screen, flush=True)
        while os.name == "posix" and not select.select([keys], [], [], 0.1)[0]:
            steering.tree.check()  # A child asks on a thread that no signal reaches.
        if not (typed := keys.readline()):
            raise EOFError
        return typed.rstrip("\n")


def _edit(code: str) -> str:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory() as folder, open(TTY, "r+b", buffering=0) as terminal:
        path = Path(folder, "block.py")
        path.write_text(f"{code}\n", "utf-8")
        command = f"{editor} {shlex.quote(str(path))}"
        failed = subprocess.call(command, shell=True, stdin=terminal, stdout=terminal, stderr=terminal)
        return code if failed else path.read_text("utf-8").rstrip("\n")
