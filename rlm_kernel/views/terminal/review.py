"""The user's review of one record at a time, by keys or typed answers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TextIO

from ...audit.audit import Review
from ...errors import ReturnTypeError
from ...records import readable
from ...support.text import clip
from .. import format
from ..audit import report
from .dialogue import TTY

_KEYS = 9  # With more labels than this, they are typed.
_RECORD_CHARS = 4000
_WANTED = {
    "label": "A label or part of one",
    "labels": "A label to tick, or Enter when done",
    "number": "A number",
    "match": "The number of its match",
}


def on_terminal(session: Review) -> None:
    """Ask for a verdict on each record, until the last or until the user quits. Each is stored at once."""
    labelling = session.findings.labelling
    names = labelling.names
    with open(TTY, "w", errors="replace") as screen, open(TTY, errors="replace") as keys:
        say = partial(_say, file=screen)

        def ask(text: str) -> str:
            say(text, end="")
            return keys.readline() or "/q"

        if labelling.kind == "label" and len(names) <= _KEYS:
            with _single_keys(keys):
                _go_through(session, partial(_pressed, names, keys, say), say)
        else:
            _go_through(session, partial(_typed, session, ask, say), say)
        say(f"\n{report.text(session.findings)}")
        if session.skipped:
            say(format.skipped(session.skipped))


def in_input_box(session: Review) -> None:
    """The same in the input box of a front end that draws no widget."""
    _go_through(session, partial(_typed, session, input, _say), _say)


def _say(text: str, end: str = "\n", file: TextIO | None = None) -> None:
    print(format.printable(text), end=end, file=file, flush=True)


def _go_through(session: Review, choose: Callable[[], int | str], say: Callable[..., None]) -> None:
    findings, names = session.findings, session.findings.labelling.names
    say(f"{findings.batch.start.instruction}\nThe model's answers are hidden. Each verdict is saved at once.")
    for name, definition in findings.labelling.definitions.items():
        say(f"  {name}: {definition}")
    with suppress(EOFError, KeyboardInterrupt):
        while (slot := session.slot) is not None:
            before = "" if (code := session.verdict()) is None else f", where you said {names[code]}"
            say(f"\n--- Record {session.at + 1:,} of {len(session.slots):,}{before}")
            say(clip(readable.text(findings.table.subject(slot)), _RECORD_CHARS))
            if isinstance(choice := choose(), int):
                session.give(choice)
                say(names[choice])  # A running score would give away what the model said.
            elif choice == "b":
                session.back()
            else:
                session.skip()


@contextmanager
def _single_keys(keys: TextIO) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import termios
    import tty

    before = termios.tcgetattr(keys)
    tty.setcbreak(keys, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(keys, termios.TCSANOW, before)


def _pressed(names: list[str], keys: TextIO, say: Callable[..., None]) -> int | str:
    say("  ".join(f"[{at}] {name}" for at, name in enumerate(names, 1)) + "  [b]ack [s]kip [q]uit: ", end="")
    while (key := _key(keys)) not in ("", "q", "\x04"):
        if key in ("b", "s"):
            say("back" if key == "b" else "skipped")
            return key
        if key in "123456789"[: len(names)]:
            return int(key) - 1
    raise EOFError


def _key(keys: TextIO) -> str:
    """Read one key. An arrow or an editing key comes as a sequence of characters, which is passed over."""
    if (key := keys.read(1)) != "\x1b":
        return key.lower()
    if (kind := keys.read(1)) in ("[", "O"):
        while (part := keys.read(1)) and (part < "@" or kind + part == "[["):
            pass
    return "escape"


def _typed(session: Review, ask: Callable[[str], str], say: Callable[..., None]) -> int | str:
    """Ask for a number, or for labels by name. Part of a name lists those that have it, to be chosen by number."""
    labelling, choices, ticked = session.findings.labelling, session.choices(), list[int]()
    names = [name for _, name in choices]
    # Then each label keeps its number.
    is_numbered = labelling.kind == "match" or (labelling.kind == "labels" and len(names) <= _KEYS)
    listed = list(range(len(names))) if is_numbered else []
    if is_numbered:
        gap = "\n" if labelling.kind == "match" else "  "
        say(gap.join(f"[{at}] {format.line(name, 200)}" for at, name in enumerate(names, 1)))
    while True:
        text = ask(f"{_WANTED[labelling.kind]}; or /b back, /s skip, /q quit: ").strip().casefold()
        if text == "/q":
            raise EOFError
        if text in ("/b", "/s"):
            return text[1]
        if labelling.kind == "number" or (labelling.kind == "labels" and not text):
            try:
                return labelling.entered(ticked, text)
            except ReturnTypeError as mismatch:
                say(f"That does not fit: {str(mismatch).removeprefix('$: ')}.")
                continue
        if text.isdecimal() and 0 < int(text) <= len(listed):
            found = best = [listed[int(text) - 1]]
        else:
            words = text.replace("_", " ").split()
            found = [
                code for code, name in enumerate(names) if all(word in name.casefold() for word in words)
            ]
            best = [code for code in found if names[code].casefold() == text] or found
        if len(best) != 1:
            listed = listed if is_numbered else found
            lines = [f"  {at}. {names[code]}" for at, code in enumerate(listed, 1) if code in found]
            say("\n".join(lines) or "No label has that.")
        elif labelling.kind != "labels":
            return choices[best[0]][0]
        else:
            ticked = sorted(set(ticked) ^ set(best))
            say(f"So far: {', '.join(names[code] for code in ticked) or 'none'}")
