"""Draws any sheet as a table: some of its rows for a snapshot, or one page with its controls for the widget."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence

from ...inputs.images import marks
from ...records.readable import text
from ...support.text import clip, head, plural
from ...trace.events import TablePreview
from .. import quotes, thumbnails
from ..tables.sheet import COLUMNS, PAGE, PartialSheet, Query, Sheet, phrase
from .markup import Content, Html, badge, faint, isolated, join, tag, text_box

_CELL_CHARS = 240
_SHORT = 24  # A column of texts no longer than this does not wrap.
_WHOLE_CHARS = 200_000
_NUMBER = re.compile(r"[-+]?(\d[\d,]*\.?\d*(e[-+]?\d+)?|inf)|nan|None|<NA>|")
_TONES = {
    "failed": "bad",
    "disputed": "warn",
    "predicted": "plain",
    "corrected": "yours",
    "waiting": "plain.passing",
}

Detail = Callable[[int], Html]  # Draws the row that the user opened.


def preview(data: TablePreview) -> Html:
    height, width = data["shape"]
    cut = len(data["rows"]) < height or len(data["columns"]) <= width
    size = f"The start of {plural(height, 'row')} and {plural(width, 'column')}"
    return of_cells(data["columns"], data["rows"], size if cut else "")


def of_cells(columns: list[str], rows: Sequence[Sequence[object]], caption: str = "") -> Html:
    return static(PartialSheet(columns, dict(enumerate(rows)), len(rows)), range(len(rows)), caption)


def static(sheet: Sheet, rows: Sequence[int], caption: str) -> Html:
    return tag("div.table", _rows(sheet, rows, None), faint(caption))


def live(sheet: Sheet, id: str, above: Content = None) -> Html:
    """The first page, which widgets/table.js replaces once the user asks for anything else."""
    listed = sheet.listed()
    search = text_box(f"Search {plural(len(listed), sheet.noun)}", "search")
    only = [
        tag("label", tag("input", type="checkbox", data_only=name), f"Only {name} ({count:,})", data_key=name)
        for name, count in sheet.statuses().items()
    ]
    tools = tag("div.tools", search, only) if sheet.size > PAGE or only else None
    first = tag("div.page", page(sheet, Query(), listed[:PAGE], len(listed)))
    said = tag("p.said", role="status", data_own=True) if sheet.choices() else None
    choices = json.dumps(sheet.choices())
    attributes = {"data_table": id, "data_version": sheet.version, "data_choices": choices}
    return tag("div.table", above, tools, first, said, data_key=f"table{id}", **attributes)


def page(sheet: Sheet, query: Query, rows: Sequence[int], found: int, detail: Detail | None = None) -> Html:
    """The `rows` on the query's page, of so many that were `found` for it."""
    number, last = query.page_among(found), max(found - 1, 0) // PAGE
    place = f"{number * PAGE + 1:,}–{number * PAGE + len(rows):,} of " if last else ""  # noqa: RUF001
    count = plural(found, sheet.noun) if found == len(sheet.listed()) else f"{found:,} found"
    if is_wide := len(sheet.columns) > COLUMNS + 1:
        count += f" · {COLUMNS} of {len(sheet.columns) - 1:,} columns; a row opens with all"
    turner = pager(place + count, number, last)
    shown = _rows(sheet, rows, query, detail or (lambda row: whole_row(sheet, row)))
    # The pager comes first, so that it stays under the pointer when the rows change in height.
    return join([turner if sheet.size > PAGE or sheet.statuses() or is_wide else None, shown])


def pager(said: str, number: int, last: int) -> Html:
    turns = {"First": ("«", 0), "Previous": ("‹", number - 1), "Next": ("›", number + 1), "Last": ("»", last)}  # noqa: RUF001
    buttons = (
        _control(sign, data_page=to, aria_label=f"{name} page", disabled=to == number or not 0 <= to <= last)
        for name, (sign, to) in turns.items()
    )
    return tag("div.pager", tag("span.faint", said, role="status"), buttons if last else None)


def whole_row(sheet: Sheet, row: int) -> Html:
    cells = ((name, text(sheet.cell(row, at))) for at, name in enumerate(sheet.columns))
    return tag("div.call", tag("dl", (entry(name or "index", value) for name, value in cells)))


def entry(name: str, written: str, data: object = None) -> Content:
    return [tag("dt", name), tag("dd", prose(clip(written, _WHOLE_CHARS), data))]


def prose(written: str, data: object) -> Html:
    return tag("pre.prose", isolated(written.rstrip("\n"), data))


def _control(label: Content, **attributes: object) -> Html:
    return tag("button.plain", label, type="button", **attributes)


def _rows(sheet: Sheet, rows: Sequence[int], query: Query | None, detail: Detail | None = None) -> Html:
    """The table of these rows. With no `query` it has nothing to click."""
    columns = range(min(len(sheet.columns), COLUMNS + 1))
    data = {row: [sheet.cell(row, at) for at in columns] for row in rows}
    texts = [list(map(text, data[row])) for row in rows]
    choices = sheet.choices() if query else {}
    styles = [".brief" if at in choices else _style([cells[at] for cells in texts]) for at in columns]
    quoted = {row: sheet.quotes(row) for row in rows}
    styles = [".words" if any(at in each for each in quoted.values()) else styles[at] for at in columns]
    noted = any(map(sheet.note, rows))
    wanted = query.text if query else ""

    def line(row: int, cells: list[str]) -> Iterator[Html]:
        shown: list[Content] = [_excerpt(*each, wanted) for each in zip(cells, data[row], strict=True)]
        for at in columns:
            if pictures := thumbnails.in_text(sheet.images, cells[at]):
                words = marks.MARK.sub("", cells[at]).strip()
                shown[at] = [pictures, _excerpt(words, data[row][at], wanted)]
        for at, found in quoted[row].items():
            if at in columns:
                shown[at] = quotes.in_cell(found, data[row][at], shown[at])
        is_open = query is not None and query.opened == row
        if query:
            shown[0] = _control(shown[0], aria_expanded=str(is_open).lower(), title="Open this row")
        editable = choices.keys() & columns if sheet.can_change(row) else set()
        for at in editable:
            name = f"{sheet.columns[at]} of {head(cells[0], 60)}"
            shown[at] = tag("select", data_column=at, data_value=cells[at], aria_label=name, data_own=True)
        tags = (tag(f"{'td' if at else 'th'}{styles[at]}", cell) for at, cell in enumerate(shown))
        note = badge(said, _TONES.get(sheet.status(row), "plain")) if (said := sheet.note(row)) else None
        keys = {"data_key": row, "data_row": row} if query else {}
        yield tag("tr", tags, tag("td.status-note", note) if noted else None, **keys)
        if is_open and detail:
            yield tag("tr.opened", tag("td", detail(row), colspan=len(cells) + noted), data_key=f"open{row}")

    names = [_heading(sheet.columns[at], at, styles[at], query) for at in columns]
    top = tag("thead", tag("tr", names, tag("th.status-note") if noted else None))
    return tag("div.rows", tag("table", top, tag("tbody", map(line, rows, texts))))


def _style(texts: list[str]) -> str:
    """A column's class: numbers are aligned right and words left, and only long texts wrap."""
    if any(texts) and all(len(each) <= _SHORT and _NUMBER.fullmatch(each) for each in texts):
        return ""
    return ".brief" if all(len(each) <= _SHORT for each in texts) else ".words"


def _heading(name: str, column: int, style: str, query: Query | None) -> Html:
    if query is None:
        return tag(f"th{style}", head(name, 100))
    order = "descending" if query.descending else "ascending"
    control = _control(head(name, 100), data_sort=column, aria_label=f"Sort by {head(name, 100) or 'index'}")
    return tag(f"th{style}", control, aria_sort=order if query.sort == column else None)


def _excerpt(whole: str, data: object, wanted: str) -> Html:
    """The start of a cell, or the part where the search found something, with that marked."""
    pattern = re.compile(phrase(wanted), re.IGNORECASE)
    first = pattern.search(whole) if wanted else None
    if first and first.end() > _CELL_CHARS:
        # The key mask must see a whole key, so the cut comes after it.
        masked = head(whole, first.end() + _CELL_CHARS)
        start = found.start() if (found := pattern.search(masked)) else 0
        whole = "…" + masked[max(start - _CELL_CHARS // 3, 0) :]
    shown = head(whole, _CELL_CHARS)
    return isolated(shown, data, [each.span() for each in pattern.finditer(shown)] if first else [])
