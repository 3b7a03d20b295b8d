"""Reads what a user gives as records, and renders each as JSON data or finds that it has no faithful text."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from .. import values
from ..answers.failure import refuse_failures
from ..answers.quotes.records import layout
from ..errors import ConfigError, require
from ..inputs.faithful import NOT_SENT, Unreadable
from ..inputs.images.attachments import Attachments
from ..inputs.images.prepare import is_image
from ..support.text import head, plural
from ..trace.events import Layout
from .chunks import SIZE, UNSTORED, Chunked, pieces
from .keys import record_text

_PLAIN = ("builtins", "collections", "itertools", "numpy", "pandas", "rlm_kernel")

Render = Callable[[Any, Attachments], Any]
Take = Callable[[Sequence[int] | None], list[Any]]  # Gives the items at these positions, or all.


@dataclass
class Rows:
    """Items as the user gave them, which are read only as they are taken.

    `index_fields` are the fields that a frame's index adds to its rows.
    """

    count: int
    take: Take
    index: Any = None
    index_fields: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, items: list[Any]) -> Rows:
        return cls(len(items), lambda slots: items if slots is None else [items[slot] for slot in slots])

    def items(self, slots: Sequence[int] | None = None) -> list[Any]:
        refuse_failures(
            items := self.take(None if slots is None or slots == range(self.count) else list(slots))
        )
        return items


def read(given: Any, name: str, *, by_row: bool = False) -> Rows:
    """The items of an iterable or a column, or with `by_row` the rows of a frame. `name` is for errors."""
    if isinstance(given, str | bytes):
        raise ConfigError(
            f"{name} is one {type(given).__name__}, not a list. Pass [it], its lines, or partition(it, n)."
        )
    if isinstance(given, Mapping):
        raise ConfigError(f"{name} is a mapping. Say which you mean: its .keys(), .values() or .items().")
    found, is_frame = _in_memory(given, name)
    if is_frame and not by_row:
        raise ConfigError(f"{name} cannot be a DataFrame. Pass one column, or use llm_map for rows.")
    if values.is_pandas(found):
        # A copy, since the user may edit theirs before the rest is asked for.
        return _from_pandas(found.copy(), name, by_row)
    if not isinstance(found, Rows | Iterable):
        raise ConfigError(f"{name} must be a list or another iterable, not a {type(given).__name__}.")
    return found if isinstance(found, Rows) else Rows.of(_listed(found, name))


def _listed(given: Iterable[Any], name: str) -> list[Any]:
    """The items as a list. Pillow's frames, or a figure that is drawn again and again, are one object and refused."""
    items: list[Any] = values.as_written(list(given), given)
    for item in (one for one, other in pairwise(items) if one is other and type(one) is not str):
        is_drawn = is_image(item) and not isinstance(item, Path)
        if is_drawn and (not isinstance(given, Sequence) or getattr(item, "is_animated", False)):
            raise ConfigError(
                f"{name} gives the same image object again and again, so only its last state would be sent. "
                "Pass a copy of each, as in [page.copy() for page in pages], or a new figure for each."
            )
    return items


def _in_memory(given: Any, name: str) -> tuple[Any, bool]:
    """Another library's table as pandas or as `Rows`, and whether it is a frame."""
    library = type(given).__module__.partition(".")[0]
    if library in _PLAIN or values.is_pandas(given):
        return given, values.is_pandas(given, "DataFrame")
    if isinstance(given, values.loaded("dask.dataframe", "Series")):
        return given.compute(), False
    if isinstance(given, values.loaded("dask.dataframe", "DataFrame")):
        return given.compute(), True
    if library == "pyarrow" and hasattr(given, "to_pylist"):
        is_frame = hasattr(given, "column_names")
        _refuse_repeats(given.column_names if is_frame else (), name)
        return _rows_of(given, lambda at: (given if at is None else given.take(at)).to_pylist()), is_frame
    if (parts := _streamed(given, name)) is not None:
        spooled = Chunked.of(chain.from_iterable(part.items() for part in parts))
        return Rows(len(spooled), lambda slots: list(spooled) if slots is None else spooled.at(slots)), True
    import narwhals.stable.v2 as narwhals

    frame = narwhals.from_native(given, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame):
        return given, False
    try:
        frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    except narwhals.exceptions.DuplicateError as error:
        raise ConfigError(f"{name} has two columns of the same name. Rename one. {error}") from None
    if values.is_pandas(native := frame.to_native()):
        return native, True
    own = frame.clone()
    return _rows_of(own, lambda at: (own if at is None else own[list(at)]).rows(named=True)), True


def _streamed(given: Any, name: str) -> Iterator[Rows] | None:
    """The parts of a polars scan or a DuckDB relation, which may not fit into memory. None for any other table."""
    if isinstance(given, values.loaded("polars", "LazyFrame")) and hasattr(given, "collect_batches"):
        parts = given.collect_batches(chunk_size=SIZE)
    elif isinstance(given, values.loaded("duckdb", "DuckDBPyRelation")):
        parts = require("pyarrow", "tables").RecordBatchReader.from_stream(given)
        parts = (part.slice(at, SIZE) for part in parts for at in range(0, len(part), SIZE))
    else:
        return None
    return (_in_memory(part, name)[0] for part in parts)


def _rows_of(table: Any, take: Take, index: Any = None) -> Rows:
    return Rows(len(table), lambda slots: values.as_written(take(slots), table), index)


def _refuse_repeats(columns: Sequence[Any], name: str) -> None:
    if len(set(columns)) < len(columns):
        raise ConfigError(f"{name} has two columns of the same name. Rename one.")


def _from_pandas(table: Any, name: str, by_row: bool) -> Rows:
    index = table.index
    # Whole numbers with no name are positions, such as a filter leaves. Any other label says what its row is.
    titles = {
        level: "index" if title is None else title
        for level, title in enumerate(index.names)
        if title is not None or index.get_level_values(level).inferred_type != "integer"
    }
    if table.ndim == 1 and not (by_row and titles and _needs_its_keys(table)):
        return _rows_of(table, lambda at: list(table if at is None else table.iloc[at]), index)
    frame = table if table.ndim == 2 else table.to_frame("value" if table.name is None else table.name)
    _refuse_repeats(frame.columns, name)
    levels: dict[Any, int] = {}
    for level, title in titles.items():
        if title not in frame.columns or index.get_level_values(level).tolist() != frame[title].tolist():
            levels[f"{title} (index {level})" if title in frame.columns or title in levels else title] = level

    def take(slots: Sequence[int] | None) -> list[Any]:
        part = frame if slots is None else frame.iloc[slots]
        cells = part.to_dict("records") if len(part.columns) else [{} for _ in part.index]
        rows: list[Any] = values.as_written(cells, part)
        if not levels:
            return rows
        labels = map(part.index.get_level_values, levels.values())
        keys = zip(*(values.as_written(each.tolist(), each) for each in labels), strict=True)
        return [dict(zip(levels, key, strict=True)) | row for row, key in zip(rows, keys, strict=True)]

    if table.ndim == 1:
        return Rows(len(frame), take, index)
    return Rows(len(frame), take, index, list(values.jsonable(dict.fromkeys(levels))))


def _needs_its_keys(column: Any) -> bool:
    """Whether a column must be sent with its index. Numbers, dates and lists must; texts, images and files need not."""
    if column.dtype.kind in "biufcmM":
        return True
    return not all(isinstance(item, str | os.PathLike) or is_image(item) for item in column.dropna().tolist())


class Records:
    """A batch's records as JSON data. Those of a sample are rendered as they are asked for, and the others at once."""

    def __init__(
        self, rows: Rows, *, at_once: bool, render: Render | None = None, quoted: bool = False
    ) -> None:
        self.layouts: dict[int, Layout] = {}  # By slot, for files and for records that are to be `quoted`.
        self._quoted = quoted
        self.attachments, self._render_one = Attachments(), render or _record
        self.index_fields = rows.index_fields
        self.rendered = Chunked(rows.count)
        self.unreadable: dict[int, str] = {}  # The reason, by slot.
        self._rows: Rows | None = None if at_once else rows
        if at_once:
            each = (self._render(rows.items(slots), slots) for slots in pieces(range(rows.count)))
            self.rendered = Chunked.of(chain.from_iterable(each))

    @classmethod
    def of(
        cls, rendered: Iterable[Any], images: Iterable[str] = (), layouts: Mapping[int, Layout] | None = None
    ) -> Records:
        records = cls(Rows.of([]), at_once=True)
        records.layouts = dict(layouts or {})
        records.rendered, records.attachments = Chunked.of(rendered), Attachments(images)
        return records

    def __len__(self) -> int:
        return len(self.rendered)

    def __reduce__(self) -> tuple[Any, ...]:
        return Records.of, (
            [None if record is UNSTORED else record for record in self.rendered],
            (),
            self.layouts,
        )

    def at(self, slots: Sequence[int] | None = None) -> Chunked:
        """Those at these slots, or all. One that a trace does not hold is `UNSTORED`."""
        for some in pieces(range(len(self)) if slots is None else slots) if self._rows else ():
            assert self._rows
            if new := [slot for slot in some if self.rendered[slot] is UNSTORED]:
                self.rendered.put(new, self._render(self._rows.items(new), new))
        if slots is None:
            return self.rendered
        return Chunked.of(chain.from_iterable(map(self.rendered.at, pieces(slots))))

    def _render(self, items: list[Any], slots: Sequence[int]) -> list[Any]:
        if not self._quoted and set(map(type, items)) == {str}:
            return items
        records, is_prompt, documents = [], self._render_one is not _record, self.attachments.documents
        for slot, item in zip(slots, items, strict=True):
            documents.clear()
            try:
                records.append(self._render_one(item, self.attachments))
                if self._quoted or documents:
                    found = layout(item, records[-1], is_prompt=is_prompt, documents=documents)
                    if found:
                        self.layouts[slot] = found
            except (Unreadable, RecursionError) as why:
                records.append(head(values.preview(item), 200))
                self.unreadable[slot] = (
                    str(why) if isinstance(why, Unreadable) else NOT_SENT.format("holds itself")
                )
        return records


def _record(item: Any, attachments: Attachments) -> Any:
    return item if type(item) is str else attachments.convert(item)


def missing(records: Sequence[Any]) -> str:
    """A notice of the missing values among rendered records, or nothing."""
    rows = (record for record in records if type(record) is not str)
    count = sum(row is None or (isinstance(row, dict) and None in row.values()) for row in rows)
    notice = f"{count:,} of {plural(len(records), 'record')} had a missing value, which was sent as null."
    return notice if count else ""


def apart_by_index(records: Sequence[Any], index_fields: list[str]) -> str:
    """For `dedupe`: a notice of the rows that repeat another but for their index, or nothing."""
    rows = [record for record in records if isinstance(record, dict)] if index_fields else []
    bare = ({name: item for name, item in row.items() if name not in index_fields} for row in rows)
    if not (count := len(set(map(record_text, rows))) - len(set(map(record_text, bare)))):
        return ""
    return (
        f"dedupe missed {plural(count, 'row')} that only the index ({', '.join(index_fields)}) sets apart from "
        "another, since the index is sent with each record. To share their answers, pass "
        "frame.reset_index(drop=True)."
    )


def as_candidates(rows: Iterable[Any]) -> dict[str, Any]:
    """The part of a record that offers these rows, each under the number by which a reply names it."""
    return {"candidates": {str(nth): row for nth, row in enumerate(rows, 1)}}
