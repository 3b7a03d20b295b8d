"""Applies carriage returns and cursor movements to a block's latest text, so that a progress bar is kept once.

It differs from a terminal in two ways, so that no line is a blend of two texts: each stream has a cursor of
its own, and what is written at the cursor replaces all that followed it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import groupby
from operator import itemgetter
from typing import Any

Piece = tuple[str, Any, int]  # A stream's name and text, or an output type and its data; then its size.

_HEIGHT = 100  # Lines that the cursor can go up at once.
_REACH = 2**14  # Characters that can still be redrawn.
_CHUNK = 2**16  # Characters that are read at a time.
_CONTROL = re.compile(r"(\r(?!\n)|\x08|\x1b\[[0-9;?]{0,64}[A-Za-z])")
_UNFINISHED = re.compile(r"(?:\r|\x1b(?:\[[0-9;?]{0,64})?)\Z")
_PLAIN_RETURN = "\ufdd0"  # Stands for a "\r" that is data. Unicode reserves it for such use inside a program.


def as_printed(text: str) -> str:
    """Protect each "\\r" that is data, so that it hides no text. A progress bar begins its write with one."""
    return text if text.startswith(("\r", "\b", "\x1b")) else text.replace("\r", _PLAIN_RETURN)


class _Stream:
    """The text of one stream that can still be redrawn, and the cursor's place in it."""

    def __init__(self) -> None:
        self.text = ""
        self._cursor = 0
        self._in_bar = False  # Whether the cursor has moved back since it last began a line.
        self._unfinished = ""  # The start of a control sequence, or a "\r" that "\n" may follow.

    def write(self, text: str) -> None:
        text = self._unfinished + text
        self._unfinished = found[0] if (found := _UNFINISHED.search(text[-70:])) else ""
        text = text.removesuffix(self._unfinished)
        parts = _CONTROL.split(text) if any(char in text for char in "\r\b\x1b") else [text]
        for at, part in enumerate(parts):
            if at % 2:
                self._apply(part)
            elif part:
                self._print(part)

    def visible(self) -> str:
        return self.text.rstrip(" ") if self._in_bar else self.text  # Bars erase with spaces.

    def bar_start(self) -> int:
        """Where the line that is being redrawn starts, or the end of the text if there is none."""
        return self._line_start() if self._in_bar or self._unfinished else len(self.text)

    def scroll(self, count: int) -> str:
        """Put the first `count` characters out of reach, and give them."""
        gone, self.text, self._cursor = self.text[:count], self.text[count:], max(self._cursor - count, 0)
        return gone

    def _line_start(self) -> int:
        return self.text.rfind("\n", 0, self._cursor) + 1

    def _print(self, text: str) -> None:
        line, newline, rest = text.partition("\n")
        if line in ("", "\r"):  # To leave a line does not erase it.
            line = self.text[self._cursor :].partition("\n")[0] + line
        self.text = self.text[: self._cursor] + line
        if newline:
            self.text, self._in_bar = self.visible() + newline + rest, False
        self._cursor = len(self.text)

    def _apply(self, control: str) -> None:
        """Move or erase as progress bars do. Colours and all other sequences are dropped."""
        count = int(control[2:-1]) if control[2:-1].isdigit() else 0
        match control[-1]:
            case "\r":
                self._go(self._line_start())
            case "\b":
                self._go(max(self._cursor - 1, self._line_start()))
            case "A":
                for _ in range(min(count or 1, _HEIGHT)):
                    self._go(max(self._line_start() - 1, 0))
                self._go(self._line_start())
            case "K":
                if count:
                    self._go(self._line_start())
                self.text = self.text[: self._cursor]

    def _go(self, place: int) -> None:
        self._cursor, self._in_bar = place, True


class Screen:
    """The latest output, which can still be redrawn. What goes out of reach is passed to `keep`, in order.

    When other output comes, only a stream's progress bar stays, and so is seen after that output.
    """

    def __init__(self, keep: Callable[[Piece], None]) -> None:
        self._keep = keep
        self._streams: defaultdict[str, _Stream] = defaultdict(_Stream)
        self._latest = "stdout"  # The stream that was written to last.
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
        self._scroll(self._streams[self._latest].bar_start())
        self._keep(display)

    def visible(self) -> list[Piece]:
        self._catch_up()
        names = dict.fromkeys([self._latest, *self._streams])
        return [_piece(name, text) for name in names if (text := self._streams[name].visible())]

    def _catch_up(self) -> None:
        unread, self._unread, self._unread_size = self._unread, [], 0
        for name, writes in groupby(unread, itemgetter(0)):
            if name != self._latest:
                self._scroll(self._streams[self._latest].bar_start())
            self._latest, stream = name, self._streams[name]
            stream.write("".join(map(itemgetter(1), writes)))
            self._scroll(len(stream.text) - _REACH)

    def _scroll(self, count: int) -> None:
        if count > 0:
            self._keep(_piece(self._latest, self._streams[self._latest].scroll(count)))


def _piece(name: str, text: str) -> Piece:
    return name, text.replace(_PLAIN_RETURN, "\r"), len(text)
