"""What the widget asks of a variable, and the parts that it gets. They are JSON, as they may cross from a sandbox."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from ..tables.sheet import COLUMNS, PAGE, Query

ENTRIES = 50  # In one page of a tree.
TEXT_CHARS = 5000
ROW_CHARS = 100_000  # Of an opened row.
CELL_CHARS = 1000
MOST_COLUMNS = 2000

Label = Annotated[str, Field(max_length=300)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Cells = Annotated[list[Annotated[str, Field(max_length=2 * CELL_CHARS)]], Field(max_length=COLUMNS + 1)]


class Target(BaseModel):
    """A variable of the run or cell `span`. Each step of `path` is an entry's position and its label."""

    span: str
    name: str
    path: list[tuple[int, str]] = []
    between: tuple[int, int] | None = None  # Only these entries of it.
    opening: str = ""  # The same for all the pages of a table, until it is opened anew.
    digest: str | None = None  # Of the variable, when it was opened.


class Request(Target):
    query: Query = Query()
    busy: bool = False  # Whether a block may be running.


class Words(BaseModel):
    kind: Literal["words"] = "words"
    text: Annotated[str, Field(max_length=2 * TEXT_CHARS)] = ""
    remark: Annotated[str, Field(max_length=1000)] = ""


class Text(BaseModel):
    """One page of a text. With a search, the `pages` are its matches."""

    kind: Literal["text"] = "text"
    text: Annotated[str, Field(max_length=TEXT_CHARS)]
    start: Count
    match: Count  # Where in `text` the chosen one starts.
    line: Count
    length: Count
    page: Count
    pages: Count
    has_more: bool = False  # The search was ended before its last match.


class Entry(BaseModel):
    position: Count
    label: Label
    about: Label
    preview: Label
    opens: bool


class Tree(BaseModel):
    """A range of a container's entries. It has no `entries` if there are more than fit in a page."""

    kind: Literal["tree"] = "tree"
    start: Count
    stop: Count
    entries: Annotated[list[Entry], Field(max_length=ENTRIES)]
    head: Words = Words()


class Rows(BaseModel):
    """One page of a table: the `rows` shown, of so many that were `found`."""

    kind: Literal["rows"] = "rows"
    columns: Annotated[list[Label], Field(min_length=1, max_length=MOST_COLUMNS + 1)]
    size: Count
    noun: Literal["row", "record"]
    found: Count
    rows: Annotated[list[tuple[Count, Cells]], Field(max_length=PAGE)]
    opened: Annotated[
        list[Annotated[str, Field(max_length=2 * ROW_CHARS)]], Field(max_length=MOST_COLUMNS + 1)
    ]
    failed: Count = 0
    remark: Label = ""
    is_list: bool = False  # Its entries can be opened as a tree too.


class Picture(BaseModel):
    kind: Literal["picture"] = "picture"
    png: Annotated[str, Field(max_length=8_000_000, pattern=r"^[A-Za-z0-9+/=]*$")]


class Problem(BaseModel):
    kind: Literal["problem"] = "problem"
    text: Annotated[str, Field(max_length=1000)]


Part = Words | Text | Tree | Rows | Picture | Problem


class Reading(BaseModel):
    """The answer to a `Request`. `size` and `digest` are those of the whole variable."""

    part: Annotated[Part, Field(discriminator="kind")]
    size: Label = ""
    digest: Label | None = None
