"""Applies carriage returns and cursor movements to a block's latest lines, so that a progress bar is kept once.

It differs from a terminal in two ways, so that no line is a blend of two texts: each stream has a cursor of
its own, and writing in a line ends it there.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any

Piece = tuple[str, Any, int]  # A stream's name and text, or an output type and its data; then its size.

_HEIGHT = 100  # Lines that the cursor can reach.
_WIDTH = 2000  # The longest line that is waited for as a progress bar.
_CHUNK = 2**16  # Characters that are read at a time, and the most that stay on the screen.
_CONTROL = re.compile(r"(\r(?!\n)|\x08|\x1b\[[0-9;?]{0,64}[A-Za-z])")
_UNFINISHED = re.compile(r"(?:\r|\x1b(?:\[[0-9;?]{0,64})?)\Z")
_PLAIN_RETURN = "\ufdd0"  # Stands for a "\r" that is data. Unicode reserves it for such use inside a program.


def as_printed(text: str) -> str:
    """Protect each "\\r" that is data, so that it hides no text. A progress bar begins its write with one."""
    return text if text.startswith(("\r", "\b", "\x1b")) else text.replace("\r", _PLAIN_RETURN)


@dataclass(eq=False, slots=True)
class _Line:
    name: str
    text: str = ""
    end: str = ""
    redrawn: bool = False
    display: Piece | None = None

    def piece(self) -> Piece:
        text = (self.text.rstrip(" ") if self.redrawn else self.text) + self.end  # Bars erase with spaces.
        return self.display or (self.name, text.replace(_PLAIN_RETURN, "\r"), len(text))


@dataclass
class _Cursor:
    """A stream's lines and its place in them. `row` is one past the last line until the next is written."""

    lines: list[_Line] = field(default_factory=list)
    row: int = 0
    column: int = 0
    unfinished: str = ""  # The start of a control sequence, or a "\r" that "\n" may follow.

    @property
    def line(self) -> _Line | None:
        return self.lines[self.row] if self.row < len(self.lines) else None

    def go(self, row: int, column: int) -> None:
        self.row, self.column = max(row, len(self.lines) - _HEIGHT, 0), max(column, 0)
        if line := self.line:
            line.redrawn = True


class Screen:
    """The latest lines of output, which can still be redrawn. What scrolls out of reach goes to `keep`, in order."""

    def __init__(self, keep: Callable[[Piece], None]) -> None:
        self._keep = keep
        self._lines: list[_Line] = []
        self._cursors: defaultdict[str, _Cursor] = defaultdict(_Cursor)
        self._unread: list[tuple[str, str]] = []  # Reading many small writes at once is much faster.
        self._unread_size = 0

    def write(self, name: str, text: str) -> None:
        if len(text) > _CHUNK:
            for start in range(0, len(text), _CHUNK):
                self.write(name, text[start : start + _CHUNK])
            return
        self._unread.append((name, text))
        self._unread_size += len(text)
        if self._unread_size >= _CHUNK:
            self._catch_up()

    def show(self, display: Piece) -> None:
        self._catch_up()
        self._lines.append(_Line(display[0], display=display))

    def take_last_display(self) -> Piece | None:
        """Remove the latest output, if that is a display."""
        self._catch_up()
        return self._lines.pop().display if self._lines and self._lines[-1].display else None

    def visible(self) -> list[Piece]:
        self._catch_up()
        return [line.piece() for line in self._lines]

    def _catch_up(self) -> None:
        unread, self._unread, self._unread_size = self._unread, [], 0
        for name, writes in groupby(unread, itemgetter(0)):
            cursor = self._cursors[name]
            text = cursor.unfinished + "".join(map(itemgetter(1), writes))
            cursor.unfinished = found[0] if (found := _UNFINISHED.search(text[-70:])) else ""
            text = text.removesuffix(cursor.unfinished)
            parts = _CONTROL.split(text) if any(char in text for char in "\r\b\x1b") else [text]
            for at, part in enumerate(parts):
                if at % 2:
                    _apply_control(cursor, part)
                elif part:
                    self._print(name, cursor, part)
        self._scroll()

    def _print(self, name: str, cursor: _Cursor, text: str) -> None:
        # Lines that would scroll out of reach at once stay in one piece.
        *whole, last = (
            text.rsplit("\n", _HEIGHT + 1) if cursor.row + 1 >= len(cursor.lines) else text.split("\n")
        )
        for part in whole:
            line = self._put(name, cursor, part.removesuffix("\r"))
            line.end = "\r\n" if part.endswith("\r") else "\n"
            cursor.row, cursor.column = cursor.row + 1, 0
        if last:
            self._put(name, cursor, last)

    def _put(self, name: str, cursor: _Cursor, text: str) -> _Line:
        line = cursor.line
        if line and not (line.redrawn or line.end) and line is not self._lines[-1]:
            # Other output came in the middle of a plain line, and keeps its place.
            line, cursor.row, cursor.column = None, len(cursor.lines), 0
        if line is None:
            line = _Line(name)
            cursor.lines.append(line)
            self._lines.append(line)
        if text:
            line.text = line.text[: cursor.column].ljust(cursor.column) + text
            cursor.column = len(line.text)
        return line

    def _scroll(self) -> None:
        staying, size = set(), 0
        for line in reversed(self._lines[-_HEIGHT:]):
            if (size := size + len(line.text)) > _CHUNK:
                break
            staying.add(line)
        if len(staying) == len(self._lines):
            return
        for cursor in self._cursors.values():
            if (here := cursor.line) and here.redrawn:  # A bar stays, however much the other stream prints.
                staying.update(
                    each for each in cursor.lines[cursor.row :][:_HEIGHT] if len(each.text) <= _WIDTH
                )
            if here and here not in staying:
                cursor.column = 0
            cursor.row = sum(each in staying for each in cursor.lines[: cursor.row])
            cursor.lines = [each for each in cursor.lines if each in staying]
        for line in self._lines:
            if line not in staying:
                self._keep(line.piece())
        self._lines = [line for line in self._lines if line in staying]


def _apply_control(cursor: _Cursor, control: str) -> None:
    """Move or erase as progress bars do. Colours and all other sequences are dropped."""
    count = int(control[2:-1]) if control[2:-1].isdigit() else 0
    match control[-1]:
        case "\r":
            cursor.go(cursor.row, 0)
        case "\b":
            cursor.go(cursor.row, cursor.column - 1)
        case "A":
            cursor.go(cursor.row - (count or 1), cursor.column)
        case "K" if line := cursor.line:
            line.text = "" if count else line.text[: cursor.column]
