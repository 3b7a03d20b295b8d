"""Finds the header and the records among the lines of a CSV file or a sheet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ...errors import ConfigError
from ...support.text import head
from ...values import distinct_names
from ..documents import remarks
from .rows import Row, folded

TITLE_LINES = 50  # How far down a header may lie.

Line = tuple[int, list[Any]]  # Its number in the file, and its cells.


class NoHeader(ConfigError):
    """No line names all the columns."""


def filled(cells: Iterable[Any]) -> list[Any]:
    return [cell for cell in cells if not isinstance(cell, str) or cell.strip()]


def names(header: list[Any]) -> list[str]:
    """The column names. Empty and repeated ones are named as in pandas, since a run may know them so."""
    return distinct_names(str(cell) if filled([cell]) else f"Unnamed: {at}" for at, cell in enumerate(header))


def lacking(header: list[Any], columns: Sequence[str]) -> list[str]:
    present = set(map(folded, names(header)))
    return [name for name in columns if folded(name) not in present]


def find_header(lines: Iterable[Line], columns: Sequence[str]) -> Line | None:
    """The first line that names all of `columns`. A line of one cell may be a title, so it comes last."""
    found = [line for line in lines if filled(line[1]) and not lacking(line[1], columns)]
    return min(found, key=lambda line: len(filled(line[1])) == 1, default=None)


def no_header(path: Path, lines: Iterable[Line], columns: Sequence[str]) -> NoHeader:
    candidates = [cells for _, cells in lines if filled(cells)]
    if not candidates:
        return NoHeader(f"{path} is empty.")
    nearest = min(candidates, key=lambda cells: len(lacking(cells, columns)))
    return NoHeader(
        f"{path} has no header with the columns {', '.join(columns)}. "
        f"The nearest is {head(repr(nearest), 200)}, which lacks {', '.join(lacking(nearest, columns))}."
    )


def is_survey_heading(cells: Iterable[Any]) -> bool:
    """Whether this is the row of ids that Qualtrics puts under its header, after a row of questions."""
    return any(isinstance(cell, str) and cell.startswith('{"ImportId":') for cell in cells)


def records(
    path: Path, place: str, header: Line, body: list[Line], columns: Sequence[str], *, all_rows: bool
) -> list[Row]:
    """The rows under a header, without empty ones and headings. `place` and a number say where each is."""
    keys, heading = names(header[1]), [folded(str(cell)) for cell in header[1]]
    wanted = Counter(map(folded, columns))
    for name in columns:
        if heading.count(folded(name)) > wanted[folded(name)] + wanted[folded(f"{name}.1")] * len(heading):
            raise ConfigError(
                f"{place} {header[0]}: more than one column is called {name!r}. Rename the others."
            )
    # In a table of one column, a cell that is there and empty is a record.
    body = [line for line in body if filled(line[1]) or len(line[1]) == len(keys) == 1]
    if not all_rows:
        if ids := [at for at, (_, cells) in enumerate(body[:2]) if is_survey_heading(cells)]:
            del body[: ids[0] + 1]
            remarks.tell(
                path.name, {"survey headings": "the rows that Qualtrics puts under its header are left out."}
            )
        if len(filled(heading)) > 1:  # Files that were joined repeat their header.
            body = [line for line in body if not _repeats(line[1], heading)]
    return [
        Row(f"{place} {number}", dict(zip(keys, cells + [""] * (len(keys) - len(cells)), strict=False)))
        for number, cells in body
    ]


def _repeats(cells: list[Any], heading: list[str]) -> bool:
    pairs = zip(cells, heading, strict=False)
    return all(folded(str(cell)[:1000]) == name for cell, name in pairs) and len(filled(cells)) > 1
