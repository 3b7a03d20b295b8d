"""A small table of text, drawn as HTML for a notebook or with rich for a terminal."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import quote

from rich import box
from rich.console import Console, Group
from rich.style import Style
from rich.table import Table as RichTable
from rich.text import Text

from .format import printable
from .html.markup import Content, Html, faint, framed, tag

_PIPE_WIDTH = 200  # Wide, because a reader of a pipe can wrap long lines but cannot rejoin wrapped ones.


class FileLink(NamedTuple):
    """A link to a file. `path` is relative to the folder in which the table is shown."""

    text: str
    path: str


@dataclass
class TextTable:
    """A titled table. `prose` lists the left-aligned columns. `note` and the highlighted `remarks` go below."""

    title: str
    columns: list[str]
    rows: Sequence[Sequence[str | FileLink]]
    note: str = ""
    remarks: list[str] = field(default_factory=list)
    prose: Sequence[int] = (0,)

    def markup(self, buttons: Content = None) -> Html:
        def cell(name: str, at: int, content: str | FileLink) -> Html:
            if isinstance(content, FileLink):
                content = tag("a", content.text, href=f"./{quote(content.path)}")
            return tag(f"{name}.left" if at in self.prose else name, content)

        names = tag("thead", tag("tr", (cell("th", *each) for each in enumerate(self.columns))))
        rows = tag("tbody", (tag("tr", (cell("td", *each) for each in enumerate(row))) for row in self.rows))
        return tag(
            "div.sheet",
            tag("div.line", tag("b.gist", self.title), buttons),
            tag("div.scroll", tag("table", names, rows)) if self.rows else None,
            faint(self.note),
            (tag("p.remark", remark) for remark in self.remarks),
        )

    def _repr_html_(self) -> str:
        return framed(self.markup(), "lanes")

    def __rich__(self) -> Group:
        table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for at, name in enumerate(self.columns):
            table.add_column(_text(name), justify="left" if at in self.prose else "right", overflow="fold")
        for row in self.rows:
            table.add_row(*map(_text, row))
        return Group(
            _text(self.title, "bold"),
            *([table] if self.rows else []),
            *([_text(self.note, "dim")] if self.note else []),
            *(_text(remark, "yellow") for remark in self.remarks),
        )

    def __repr__(self) -> str:
        console(page := io.StringIO()).print(self)
        return "\n".join(line.rstrip() for line in page.getvalue().splitlines())


def _text(text: str | FileLink, look: str = "") -> Text:
    if isinstance(text, FileLink):
        return Text(printable(text.text), Style(link=Path(text.path).absolute().as_uri()))
    return Text(printable(text), look)  # `Text` reads no markup.


def console(file: IO[str], *, quiet: bool = False) -> Console:
    """A console that writes text even in a notebook, where rich would draw widgets that cannot be saved."""
    terminal = file.isatty()
    width = None if terminal else _PIPE_WIDTH
    return Console(file=file, force_jupyter=False, force_terminal=terminal, width=width, quiet=quiet)
