"""Finds the quotes in a run's answer, and stores them with places that are true of its context."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from ... import values
from ...trace.events import StoredQuote, Value
from .quote import Quote, any_made, stored
from .search import Texts

Location = list[str | int]  # The keys and positions that lead to a part of a value.

MOST_SHOWN = 100  # Later ones are stored without their surroundings.
_FLAT = frozenset({str, int, float, bool, type(None)})


def texts_in(value: Any, kind: type[str]) -> Iterator[tuple[Location, Any]]:
    """Each text of this kind in a value, in order. A cell of a frame goes by its row's and column's number."""
    skipped: dict[int, Any] = {}  # Those that are being visited, or hold none. Kept, so no id is used twice.
    passed = _FLAT - {kind}

    def visit(item: Any, path: Location) -> Iterator[tuple[Location, Any]]:
        if isinstance(item, kind):
            yield path, item
        elif type(item) in (list, tuple, dict) and passed.issuperset(map(type, _items(item))):
            return
        elif id(item) not in skipped and len(path) < 100:
            skipped[id(item)], holds_any = item, False
            for steps, part in _parts(item, kind):
                if type(part) not in passed:
                    for found in visit(part, [*path, *steps]):
                        holds_any = True
                        yield found
            if holds_any:
                del skipped[id(item)]

    return visit(value, []) if kind is not Quote or any_made() else iter(())


def _items(container: Any) -> Iterable[Any]:
    return chain(container, container.values()) if isinstance(container, dict) else container


def _parts(value: Any, kind: type[str]) -> Iterator[tuple[Sequence[str | int], Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            if isinstance(key, Quote):
                yield [], key
            yield [str(key)], item
    elif isinstance(value, list | tuple | set | frozenset | deque):
        yield from (([nth], item) for nth, item in enumerate(value))
    elif values.is_pandas(value):
        frame = value.to_frame() if value.ndim == 1 else value
        # Only a column of objects can hold a `Quote` as itself.
        columns = [
            nth
            for nth, dtype in enumerate(frame.dtypes)
            if dtype.kind in "OU" and (kind is str or getattr(dtype, "storage", "python") == "python")
            if not (_FLAT - {kind}).issuperset(map(type, frame.iloc[:, nth].to_numpy(object)))
        ]
        for row, cells in enumerate(frame.iloc[:, columns].itertuples(index=False, name=None)):
            yield from (([row, column], cell) for column, cell in zip(columns, cells, strict=True))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from (([each.name], getattr(value, each.name, None)) for each in dataclasses.fields(value))
    elif isinstance(value, values.loaded("pydantic", "BaseModel")):
        yield from (([name], item) for name, item in value)
    elif kind is str and type(value).__module__.startswith(("pyarrow", "polars")):
        yield [], values.jsonable(value)


def with_claims(data: Any, value: Any) -> Any:
    """`data`, the JSON form of `value`, with the quotes that pydantic has written as plain text put back."""
    if isinstance(value, str):
        return value if value == data else data
    if isinstance(value, values.loaded("pydantic", "BaseModel")):
        fields = type(value).model_fields.items()
        value = {field.serialization_alias or name: getattr(value, name) for name, field in fields}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(data, dict) and isinstance(value, dict):
        return {key: with_claims(item, value.get(key)) for key, item in data.items()}
    if isinstance(data, list) and isinstance(value, set | frozenset):
        own = {each: each for each in value if isinstance(each, str)}
        return [own.get(item, item) if isinstance(item, str) else item for item in data]
    if isinstance(data, list) and isinstance(value, list | tuple) and len(data) == len(value):
        return list(map(with_claims, data, value))
    return data


def store(value: Any, context: Texts, describe: Callable[[Any], Value] = values.described) -> Value:
    """An answer as a trace holds it."""
    kept = values.store(value, describe=describe)
    add(kept, [placed_in_context(quote, context) | {"path": path} for path, quote in texts_in(value, Quote)])
    return kept


def add(kept: Value, quotes: list[StoredQuote]) -> None:
    if quotes:
        kept["quotes"] = [*kept.get("quotes", ()), *quotes]
        for quote in kept["quotes"][MOST_SHOWN:]:
            quote["before"] = quote["after"] = ""


def placed_in_context(quote: Quote, context: Texts) -> StoredQuote:
    """A quote with its place in the context. With no context, it keeps its place in its sub-call's text."""
    if context.is_absent:
        return stored(quote)
    if found := context.find(quote):
        return stored(found)
    return stored(quote) | {"start": None, "line": None, "source": None, "page": None, "part": ""}
