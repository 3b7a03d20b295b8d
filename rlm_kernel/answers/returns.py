"""What `returns=` asks for: turns a reply, a result in a pack or a returned object into that value."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property, wraps
from typing import Any, NamedTuple, NoReturn

from .. import values
from ..errors import ConfigError, ReturnTypeError
from ..support.text import head
from . import adapters, json_reply, reasoning, schemas
from .failure import find_failure
from .fitting import Distance, Fitted, Fitter, spelling
from .quotes.answers import texts_in, with_claims
from .quotes.quote import Quote
from .quotes.search import Texts

_WRAPPER = re.compile(r"""\{\s*+["']?value["']?\s*+:""")
_MOST_CACHED = 1000
_MAY_BE_CUT = 'it may be cut off, as the server gave no finish_reason. Write it as {"value": ...}'
_QUOTES = (
    "\nEach quote must be copied word for word from `context`, and is given its file and line. A str will do. "
    "If the words occur in several files, pass Quote(text, context[name])."
)


class Answer(NamedTuple):
    """A reply that was read: its `value`, and the plain JSON `data` from which the type makes that again."""

    data: Any
    value: Any


def _cached(read: Callable[..., Answer]) -> Callable[..., Answer]:
    """Cache a method's answers for labels and numbers, since a million records have only a handful."""

    @wraps(read)
    def cached_read(self: ReturnType, data: Any, *more: Any, **named: Any) -> Answer:
        if not (self.is_brief and isinstance(data, str | int)):
            return read(self, data, *more, **named)
        key = (read, type(data), data, *more, *named.values())
        if key in self._cache:
            return self._cache[key]
        answer = read(self, data, *more, **named)
        if isinstance(answer.value, str | int | Enum | None) and len(self._cache) < _MOST_CACHED:
            self._cache[key] = answer
        return answer

    return cached_read


def read_all(read: Callable[[Any], Answer], items: Sequence[Any]) -> list[Answer]:
    """The answer for each item. Where that is safe, equal items are read once and share theirs."""
    if set(map(type, items)) in ({str}, {bool}, {int}):
        distinct = {item: read(item) for item in set(items)}
        if all(isinstance(answer.value, str | int | float | Enum | None) for answer in distinct.values()):
            return list(map(distinct.__getitem__, items))
    return list(map(read, items))


class ReturnType:
    """A Python type or a JSON Schema.

    `marked` is the schema that replies are read by, and that crosses to other kernels and into traces.
    `schema` is the same without its marks, and `shown` is what a model is sent. All three are None for a type
    that JSON cannot express.
    """

    def __init__(self, returns: Any, *, label: str | None = None, patterns: bool = True) -> None:
        self.returns = returns
        self._adapter: Any = None
        self._enums: list[list[Any]] | None = None
        self.marked: Any
        self.is_frame = returns is getattr(sys.modules.get("pandas"), "DataFrame", object())
        if self.is_frame:
            self._adapter = adapters.adapter(returns)
            self.marked = {"type": "array", "items": {"type": "object"}}
        elif isinstance(returns, dict):
            self.marked = returns
        else:
            self._adapter = adapters.adapter(returns)
            self.marked, self._enums = adapters.marked_schema(self._adapter)
        self.schema: dict[str, Any] | None = schemas.unmarked(self.marked)
        if self._adapter is None:
            self._as_written = adapters.validator(self.schema or {}, patterns=patterns)
            fitted = schemas.shown(self.marked, keep=(schemas.KIND,))
            self._as_fitted = adapters.validator(fitted, patterns=patterns)
        self.shown: dict[str, Any] | None = schemas.shown(self.marked)
        self.label = label or self._default_label()
        leaves = schemas.leaves(self.marked or {})
        open_ended = [
            schemas.types(leaf) or ["string", "array"] for leaf in leaves if not schemas.members(leaf)
        ]
        self._takes_text = any("string" in kinds for kinds in open_ended)
        self._takes_brackets = any("array" in kinds or "object" in kinds for kinds in open_ended)
        labelled = [leaf for leaf in leaves if schemas.members(leaf)]
        self._labels = {"anyOf": labelled} if labelled else False
        self.is_brief = schemas.is_brief(self.marked or {})
        self._cache: dict[Any, Answer] = {}
        self.has_quotes = schemas.has_quotes(self.marked)
        self.texts: Texts | None = None
        # Of a choice among rows. Its data is a row's key, which outlives any order, and its value that row's label.
        self.rows: dict[str, Any] | None = (self.marked or {}).get(schemas.ROWS)
        self._candidates: Sequence[str] = ()
        if self.marked is None and self._adapter and adapters.holds_a_quote(self._adapter):
            self.require_json("What holds a Quote")

    def _default_label(self) -> str:
        if self._adapter:
            return adapters.type_name(self.returns)
        if self.marked == schemas.QUOTE_SCHEMA:
            return "Quote"
        return f"data that fits the JSON Schema {json.dumps(self.schema, ensure_ascii=False)}"

    def within(self, texts: Texts) -> ReturnType:
        """This type, with quotes that must occur in these texts."""
        return self._with(texts=texts) if self.has_quotes else self

    def among(self, candidates: Sequence[str]) -> ReturnType:
        """This choice among rows, for a record whose candidates have these keys."""
        return self._with(_candidates=candidates, _cache={})

    def _with(self, **changes: Any) -> ReturnType:
        changed = object.__new__(ReturnType)  # `copy` would build it anew, by `__reduce__`.
        vars(changed).update(vars(self), **changes)
        return changed

    @cached_property
    def _keys(self) -> dict[Any, str]:
        """The key of each row, by its label. Identical rows are one."""
        return {label: key.partition(".")[0] for key, label in (self.rows or {}).items()}

    def of_row(self, label: Any) -> Answer:
        """The answer that names the row with this label, or with a missing value, none."""
        if values.is_blank(label):
            return Answer(None, None)
        if not isinstance(label, int | float | str) or isinstance(label, bool) or label not in self._keys:
            raise ReturnTypeError(
                "it is no label of the index of the rows to match with, nor None (in a sheet, -)"
            )
        return self.answer(self._keys[label])

    def _chosen(self, data: Any) -> Answer:
        assert self.rows is not None
        if not (isinstance(data, str) and data in self.rows):
            if (number := self._read(data, convert=True)) is None:
                return Answer(None, None)
            if number > len(self._candidates):
                raise ReturnTypeError(f"it has no candidate {number}")
            data = self._candidates[number - 1]
        return Answer(data, self.rows[data])

    @property
    def _locate(self) -> Callable[..., Quote] | None:
        return self.texts.locate if self.texts else None

    @classmethod
    def of(cls, returns: Any) -> ReturnType | None:
        return returns if returns is None or isinstance(returns, ReturnType) else cls(returns)

    def __reduce__(self) -> tuple[Any, ...]:
        return ReturnType, (self.returns,), {"label": self.label}

    def require_json(self, what: str) -> None:
        if self.schema is None:
            raise ConfigError(f"{what} is JSON data, which cannot express returns={self.label}.")

    @property
    def description(self) -> str:
        """The label, with the fields of a class, which its name does not give away."""
        text, schema = self.label, json.dumps(self.schema, ensure_ascii=False)
        if self._adapter and not self.is_frame and "properties" in schema:
            text += f" (a dict will do), with the JSON Schema {schema}"
        return text + _QUOTES if self.has_quotes else text

    def parse(self, text: str, ended: bool = True) -> Any:
        return self.read(text, ended).value

    @_cached
    def read(self, text: str, ended: bool = True) -> Answer:
        """A model's whole reply as a value. `ended` says that the reply is known to have ended by itself."""
        text = text if self._takes_text else reasoning.data_in(text)
        answer = self._read_text(text, ended)
        if not ended and not json_reply.has_an_end(text) and self._may_go_on(text, answer.data):
            raise ReturnTypeError(_MAY_BE_CUT)
        return answer

    def _may_go_on(self, text: str, data: Any) -> bool:
        """Whether a reply could be the start of another answer, as 12 is of 12500 and "bug" of "bug report"."""
        if isinstance(data, dict | list):
            return False
        if self._takes_text or (type(data) in (int, float) and schemas.labels(self.marked) is None):
            return True
        start, options = text.strip().casefold(), map(schemas.members, schemas.leaves(self.marked))
        labels = (
            spelling(word).casefold() for members in options for option in members for word in option if word
        )
        return any(label != start and label.startswith(start) for label in labels)

    def _read_text(self, text: str, ended: bool) -> Answer:
        bare = json_reply.unfenced(text)
        if self._is_label(bare):
            return self.answer(bare)
        if not ended:
            json_reply.refuse_unclosed(text)
        try:
            data = json_reply.read_json(
                text, ended=ended, in_prose=self._takes_brackets or not self._takes_text
            )
        except ReturnTypeError:
            was_json = self._takes_brackets and any(bracket in bare for bracket in "{[")
            if _WRAPPER.match(bare) or (was_json and (bare[0] in "{[" or not self._takes_text)):
                raise
            if bare.endswith(tuple(json_reply.FULL_STOPS)) and not self._fits(bare):  # As after a date.
                with suppress(ReturnTypeError):
                    return self.answer(bare[:-1])
            return self.answer(bare)
        if schemas.is_wrapped(self.marked) and isinstance(data, dict) and data.keys() == {"value"}:
            # The type itself may have one field of that name.
            return self.read_value(
                data if self._fits(data) and not self._fits(data["value"]) else data["value"]
            )
        if self._takes_text and not isinstance(data, str | dict | list) and not self._fits(data):
            return self.answer(bare)
        return self.read_value(data)

    @_cached
    def read_value(self, data: Any) -> Answer:
        """One value in a reply, such as a record's in a pack. It may be spelled as a whole reply may."""
        if not isinstance(data, dict | list) and data is not None and not self._fits(data):
            with suppress(ReturnTypeError):
                if isinstance(data, str):
                    return self._read_text(data, ended=False)
                if self._takes_text:
                    return self.answer(spelling(data))
        return self.answer(data)

    @_cached
    def answer(self, data: Any) -> Answer:
        """JSON data that needs no more reading, such as a trace holds."""
        if self.rows is not None:
            return self._chosen(data)
        value = self.convert(data)
        fitted = Fitter(self.marked, locate=self._locate).fit(data, self.marked).value
        return Answer(values.jsonable(fitted) if self.texts else fitted, value)

    def convert(self, data: Any) -> Any:
        """JSON data as the value that was asked for."""
        return self._read(data, convert=True) if self.rows is None else self.of_row(data).value

    def check(self, value: Any) -> Any:
        """The returned `value`, converted only where nothing is lost (a dict to a dataclass, a NumPy int)."""
        if (failure := find_failure(value)) is not None:
            raise ReturnTypeError(f"it holds a failed call: {failure!r}")
        if self.has_quotes:  # pydantic would not look into an instance of a class.
            return self._read(with_claims(_as_json(value), value), convert=False)
        if self._adapter is None:
            data = _as_json(value)
            fitted = self._read(data, convert=False)
            return value if self._as_written.is_valid(data) else fitted
        try:
            checked = self._adapter.validate_python(value, strict=True)
        except Exception as error:
            reason = _reason(error)
        else:
            if isinstance(value, bool) and not isinstance(checked, bool):  # Literal[1] takes True.
                return self._read(value, convert=False)
            if _unchanged(value, checked):
                return value
            self._refuse_unread_keys(value)
            return checked
        if self.schema is None or self.is_frame:
            raise ReturnTypeError(reason)
        if isinstance(data := _as_json(value), str) and not isinstance(values.native(value), str):
            raise ReturnTypeError(reason)
        return self._read(data, convert=False)

    def _refuse_unread_keys(self, value: Any) -> None:
        """Refuse a dict with the wrong keys, from which pydantic would make an instance with its defaults."""
        if self.marked and not self.is_frame:
            fitted = Fitter(self.marked, convert=False).fit(values.summarised(value), self.marked)
            if fitted.distance is Distance.UNREAD:
                raise _refusal(fitted)

    def _read(self, data: Any, *, convert: bool) -> Any:
        value = self._validated(data, convert=convert)
        if self.texts is None:
            return value
        # A validator of the user's, or a key of a dict, may have made a quote anew from plain text.
        for _, quote in texts_in(value, Quote):
            if quote.line is None:
                if (found := self.texts.locate(quote)) != quote:
                    raise ReturnTypeError(f"the quote must have its source's spacing: {head(found, 200)!r}")
                vars(quote).update(vars(found))
        return value

    def _validated(self, data: Any, *, convert: bool) -> Any:
        fitter = Fitter(self.marked, self._enums, convert=convert, locate=self._locate)
        try:
            distance, fitted, _ = found = fitter.fit(data, self.marked)
            if distance >= Distance.UNREAD:
                raise _refusal(found)
            if self._adapter is None:
                return _valid(self._as_fitted, fitted)
            if fitter.needs_python:
                strict = not convert and distance is Distance.MISFIT
                return self._adapter.validate_python(fitted, strict=strict)
            if not self.is_frame:
                return self._adapter.validate_json(json.dumps(fitted), strict=not convert)
            if not (isinstance(fitted, list) and all(isinstance(row, dict) for row in fitted)):
                raise ReturnTypeError("a table is an array of objects, one for each row")
            return self.returns(fitted)
        except ReturnTypeError:
            raise
        except Exception as error:  # A validator of the user's may raise anything, and fails only this value.
            raise ReturnTypeError(_reason(error)) from None

    def _fits(self, data: Any) -> bool:
        try:
            return Fitter(self.marked).fit(data, self.marked).distance < Distance.MISFIT
        except RecursionError:
            return False

    def _is_label(self, text: str) -> bool:
        """Whether the text names a label, and is not the exact JSON of another value that the type takes."""
        if Fitter(self.marked).fit(text, self._labels).distance >= Distance.MISFIT:
            return False
        with suppress(ValueError):
            return Fitter(self.marked).fit(json_reply.loads(text), self.marked).distance > Distance.ROUNDED
        return True


def _refusal(fitted: Fitted) -> ReturnTypeError:
    return ReturnTypeError(f"{'.'.join(map(str, fitted.path)) or 'value'}: {fitted.value}")


def _valid(validator: Any, data: Any) -> Any:
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    try:
        error = best_match(validator.iter_errors(data))
    except Unresolvable as missing:
        raise ReturnTypeError(f"the schema refers outside itself: {missing}") from None
    if error is not None:
        raise ReturnTypeError(head(f"{error.json_path}: {error.message}", 500))
    return data


def _unchanged(value: Any, checked: Any) -> bool:
    """Whether checking only copied the value. Then the original is the answer, which may be a `Counter`."""
    if value is checked:
        return True
    if isinstance(value, dict) and type(checked) is dict:
        return _unchanged([*value.items()], [*checked.items()])
    if type(checked) in (list, tuple) and isinstance(value, type(checked)):
        return len(value) == len(checked) and all(map(_unchanged, value, checked))
    return type(value) is type(checked) and isinstance(value, str | int | float | set) and value == checked


def _as_json(value: Any) -> Any:
    def refuse(item: Any) -> NoReturn:
        raise ReturnTypeError(f"it holds a {type(item).__name__}, which is not data")

    try:
        return values.jsonable(value, refuse, lossy=_refuse_loss)
    except RecursionError:
        raise ReturnTypeError("it holds itself, or is nested too deeply to be data") from None


def _refuse_loss(value: Any) -> Any:
    if isinstance(value, Mapping):
        raise ReturnTypeError("two of its keys, such as 1 and '1', are the same as text")
    return list(value) if isinstance(value, tuple) else values.jsonable(value)


def _reason(error: Exception) -> str:
    from pydantic import ValidationError

    if not isinstance(error, ValidationError):
        return head(f"checking it raised {type(error).__name__}: {error}", 500)
    problems = (
        f"{'.'.join(map(str, each['loc'])) or 'value'}: {each['msg']} (got {values.preview(each['input'], 60)})"
        for each in error.errors()[:3]
    )
    return "; ".join(problems)
