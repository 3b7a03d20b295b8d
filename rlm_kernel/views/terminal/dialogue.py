"""Asks the user by typed answers, where no widget can be clicked: about a block in step mode, or for consent."""

from __future__ import annotations

import os
import select
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...run.loop import reading
from ...run.steering import Steering
from ...support.text import clip
from ...trace.spans import Cell, Iteration
from ...trace.trace import Trace
from ..format import printable
from ..front_end import current_kernel

_CHOICES = "[Enter] run, [e]dit, [s]kip, [n]ote, [c]ontinue without asking, [q]uit: "
TTY = "CON" if os.name == "nt" else "/dev/tty"
Ask = Callable[[str], str]  # Shows a text and gives the line typed, or raises EOFError.


@dataclass
class Dialogue:
    """The questions of one tree. `around` makes room for each on the screen."""

    steering: Steering
    ask: Ask
    around: Callable[[], AbstractContextManager[None]] = nullcontext

    def review(self, code: str) -> str | None:
        """A `Steering.prompt`: gives the code to run, or None to skip the block."""
        with self.around(), suppress(EOFError):
            # Outside any block's context: a child is reviewed while its parent's code holds the streams.
            return Context().run(self._review, code)
        self.steering.stop()
        return None

    def choose(self, _span: str | None, question: str, choices: dict[str, str]) -> str:
        """A `Steering.asker`: asks until a choice's key or name is typed, and gives its key. An empty line is no."""
        listed = ", ".join(f"[{key}] {name.lower()}" for key, name in choices.items())
        text = f"{question} Go on? [y/N] "
        if len(choices) > 2:
            text = f"{printable(question)}\nAllow it? {listed}: "
        known = {word: key for key, name in choices.items() for word in (key, name.lower())}
        known |= {"yes": "y", "no": "n", "": "n"}
        with self.around(), suppress(EOFError):
            # Outside the block's context, whose streams go to the model.
            while (typed := Context().run(self.ask, text).strip().lower()) not in known:
                text = f"Type one of {listed}: "
            return known[typed]
        return "n"

    def _review(self, code: str) -> str | None:
        latest = printable(_latest(self.steering.tree.trace))
        while True:
            match self.ask(f"{latest}\n{printable(code)}\n\n{_CHOICES}").strip().lower():
                case "" | "r" | "run" | "y":
                    return code
                case "e" | "edit":
                    code = self._retype(code) if current_kernel() else _edit(code)
                case "s" | "skip":
                    return None
                case "n" | "note":
                    self.steering.note(self.ask("A note for the model's next turn: "))
                case "c" | "continue":
                    self.steering.stepping = False
                    return code
                case "q" | "quit":
                    raise EOFError

    def _retype(self, code: str) -> str:
        lines: list[str] = []
        while text := self.ask("… " if lines else "The code to run instead; an empty line ends it: "):
            lines.append(text)
        return "\n".join(lines) or code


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


def way_to_ask(steering: Steering, takes_input: Callable[[Any], bool]) -> Ask | None:
    """A front end's input box, or the terminal itself, as stdin may be the context. None if nobody is there."""
    if kernel := current_kernel():
        return kernel.raw_input if takes_input(kernel) else None
    # A script that runs unattended may still have a terminal, but nobody is reading its errors there.
    is_attended = steering.stepping or (sys.stderr is not None and sys.stderr.isatty())
    return partial(_ask_on_terminal, steering) if is_attended and has_terminal() else None


def has_terminal() -> bool:
    try:
        os.close(os.open(TTY, os.O_RDONLY))
    except OSError:
        return False
    return True


def _ask_on_terminal(steering: Steering, text: str) -> str:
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
