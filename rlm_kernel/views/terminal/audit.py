"""An audit on a terminal: the user's review of one record at a time, and the findings as text."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TextIO

from ...audit.audit import Findings, Review
from ...audit.differences import Differences
from ...records import readable
from ...support.text import clip, plural
from .. import format
from ..audit import changes
from ..text_table import TextTable
from .dialogue import TTY

_KEYS = 9  # With more labels than this, they are typed.
_RECORD_CHARS = 4000
_LISTED = 12


def review(session: Review) -> None:
    """Ask for a verdict on each record, until the last or until the user quits. Each is stored at once."""
    names = session.findings.labelling.names
    with open(TTY, "w", errors="replace") as screen, open(TTY, errors="replace") as keys:

        def say(text: str, end: str = "\n") -> None:
            print(format.printable(text), end=end, file=screen, flush=True)

        def ask(text: str) -> str:
            say(text, end="")
            return keys.readline() or "/q"

        if len(names) <= _KEYS:
            with _single_keys(keys):
                _go_through(session, partial(_pressed, names, keys, say), say)
        else:
            _go_through(session, partial(_typed, names, ask, say), say)
        say(f"\n{report(session.findings)}")
        if session.skipped:
            say(format.skipped(session.skipped))


def review_by_input(session: Review) -> None:
    """The same in the input box of a front end that draws no widget."""
    _go_through(session, partial(_typed, session.findings.labelling.names, input, print), print)


def _go_through(session: Review, choose: Callable[[], int | str], say: Callable[..., None]) -> None:
    findings, names = session.findings, session.findings.labelling.names
    say(f"{findings.batch.start.instruction}\nThe model's answers are hidden. Each verdict is saved at once.")
    for name, definition in findings.labelling.definitions.items():
        say(f"  {name}: {definition}")
    with suppress(EOFError):
        while (slot := session.slot) is not None:
            before = "" if (code := session.verdict()) is None else f", where you said {names[code]}"
            say(f"\n--- Record {session.at + 1:,} of {len(session.slots):,}{before}")
            say(clip(readable.text(findings.table.records[slot]), _RECORD_CHARS))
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


def _typed(names: list[str], ask: Callable[[str], str], say: Callable[..., None]) -> int | str:
    """Ask for a label by name. Part of one lists those that have it, to be chosen by number."""
    listed: list[int] = []
    while True:
        text = ask("A label or part of one; or /b back, /s skip, /q quit: ").strip().casefold()
        if text == "/q":
            raise EOFError
        if text in ("/b", "/s"):
            return text[1]
        if text.isdecimal() and 0 < int(text) <= len(listed):
            return listed[int(text) - 1]
        words = text.replace("_", " ").split()
        listed = [code for code, name in enumerate(names) if all(word in name.casefold() for word in words)]
        best = [code for code in listed if names[code].casefold() == text] or listed
        if len(best) == 1:
            return best[0]
        say("\n".join(f"  {at}. {names[code]}" for at, code in enumerate(listed, 1)) or "No label has that.")


def agreement(findings: Findings) -> str:
    if not findings.pairs():
        return "No answer of the model has been checked."
    estimate, low, high = findings.accuracy()
    return f"The model agrees on {estimate:.1%} ({low:.1%} to {high:.1%})."


def report(findings: Findings) -> str:
    if isinstance(findings, Differences):
        return changes.text(findings)
    names, pairs, table = findings.labelling.names, findings.pairs(), findings.table
    left_out = format.about_verdicts(findings.checks, findings.other_coders())
    title = f"Audit: {findings.rests_on()}. {agreement(findings)} {left_out}".strip()
    if not pairs:
        return title
    counts = findings.counts()
    columns = zip(findings.raw(), counts.estimate[0], counts.low[0], counts.high[0], strict=True)
    rows: list[list[Any]] = [
        [name, *(f"{number:,.0f}" for number in row)] for name, row in zip(names, columns, strict=True)
    ]
    tables = [TextTable(title, ["label", "model", "estimate", "low", "high"], rows, "The intervals are 95%.")]
    if wrong := [pair for pair in pairs if pair[1] != pair[2]]:
        cells = Counter(pair[1:] for pair in wrong).most_common(_LISTED)
        rows = [[names[said], names[truth], f"{count:,}"] for (said, truth), count in cells]
        tables.append(TextTable("Commonest confusions", ["model", "verdict", "records"], rows, prose=(0, 1)))
        rows = [
            [
                readable.text(table.label(slot)),
                format.line(readable.text(table.records[slot]), 80),
                names[said],
                names[truth],
            ]
            for slot, said, truth in wrong[:_LISTED]
        ]
        heading = plural(len(wrong), "disagreement") + (f", the first {_LISTED}" if wrong[_LISTED:] else "")
        tables.append(TextTable(heading, ["index", "record", "model", "verdict"], rows, prose=(0, 1, 2, 3)))
    if disputes := findings.disputes():
        rows = [[readable.text(table.label(slot)), said] for slot, said in list(disputes.items())[:_LISTED]]
        heading = f"{plural(len(disputes), 'dispute')} to settle"
        tables.append(TextTable(heading, ["index", "dispute"], rows, format.HOW_TO_SETTLE, prose=(0, 1)))
    return "\n\n".join(map(repr, tables))
