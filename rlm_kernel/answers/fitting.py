"""Brings a model's JSON into the form that a schema asks for, as far as that takes no guess.

Labels are matched and quoted numbers are read. What merely does not fit is left for the validator, which has
the better words and may be the user's own. What a validator would take and misread is refused here.
"""

from __future__ import annotations

import datetime
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

from ..errors import ReturnTypeError
from ..support.text import head
from . import schemas
from .json_reply import FULL_STOPS, Number
from .schemas import KIND, MEMBERS, OTHER_KEYS, QUOTE, Schema

_NUMERAL = re.compile(r"\s*+[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+\s*+")
_TRUTH = dict.fromkeys(("1", "on", "t", "true", "y", "yes"), True)
_TRUTH |= dict.fromkeys(("0", "off", "f", "false", "n", "no"), False)
_MOST_DIGITS = 4000  # Python refuses to write much longer integers.
_MOST_DECORATION = 20  # Characters of quotes and emphasis around a label.
_PLAIN_MARKS = str.maketrans(
    dict.fromkeys("‘’‚‛ʼ´", "'") | dict.fromkeys("“”„‟«»「」『』", '"') | dict.fromkeys("‐‑‒–—―−", "-")  # noqa: RUF001
)


class Distance(IntEnum):
    """How far data is from a schema. A union takes its nearest branch."""

    LABEL = 0
    SAME = 1
    ROUNDED = 2
    RESPELLED = 3  # A label in another case, in quotes or by its other name.
    CONVERTED = 4
    MISFIT = 5
    UNREAD = 6  # An object whose fields would take their defaults, because it has other keys or none.
    MISLEADING = 7


class Fitted(NamedTuple):
    """Data in the form that a schema asks for, and how far it was from that. `path` leads to a fault."""

    distance: Distance
    value: Any  # If it is unread or misleading, the reason.
    path: tuple[Any, ...] = ()

    def at_least(self, distance: Distance) -> Fitted:
        return self._replace(distance=max(self.distance, distance))


class Fitter:
    """Fits one value. `enums` are the members that the schema's marks stand for, if this process has them.

    Without `convert`, only labels are matched: code that returns "3" can be asked to return 3. `locate`
    finds a quote in its source, and without it a quote is any text.
    """

    def __init__(
        self,
        root: Schema,
        enums: list[list[Any]] | None = None,
        *,
        convert: bool = True,
        locate: Callable[[str, list[str]], str] | None = None,
    ) -> None:
        self._locate = locate
        self._row: list[str] = []  # The texts in the object that is being fitted.
        self._root, self._enums, self._convert = root, enums, convert
        # Set once the result must reach pydantic as Python data. As JSON, a member would be only a number,
        # and `datetime | str` would take "2024" for seconds since 1970.
        self.needs_python = False
        self._known: dict[tuple[int, int], Fitted] = {}  # Else nested unions would take exponential time.

    def fit(self, data: Any, node: Any) -> Fitted:
        if not isinstance(data, dict | list):
            return self._fit(data, node)
        if (key := (id(data), id(node))) not in self._known:
            self._known[key] = self._fit(data, node)
        return self._known[key]

    def _fit(self, data: Any, node: Any) -> Fitted:
        if node is False:
            return self._misfit(data)
        node = node if isinstance(node, dict) else {}
        if branches := schemas.alternatives(node, self._root):
            return _nearest([self.fit(data, branch) for branch in branches])
        if "enum" in node or "const" in node:
            return self._label(data, node)
        kinds = schemas.types(node)
        if isinstance(data, dict) and (not kinds or "object" in kinds):
            return self._object(data, node)
        if isinstance(data, list) and (not kinds or "array" in kinds):
            return self._array(data, node)
        if not kinds:
            return _float(data) if isinstance(data, Number) else Fitted(Distance.SAME, data)
        return _nearest([self._scalar(data, kind, node.get(KIND)) for kind in kinds])

    def _misfit(self, data: Any) -> Fitted:
        return self.fit(data, True).at_least(Distance.MISFIT)

    def _object(self, data: dict[str, Any], node: Schema) -> Fitted:
        fields = node.get("properties", {})
        patterns = node.get("patternProperties", {})
        others = node.get("additionalProperties", True)
        if patterns:  # They are not run here. pydantic writes one, for every key.
            others = next(iter(patterns.values())) if self._enums is not None else True
        keys = {name: self.fit(name, node.get("propertyNames", True)) for name in data}
        outer, self._row = self._row, [item for item in data.values() if isinstance(item, str)] or self._row
        parts = {name: self.fit(item, fields.get(name, others)) for name, item in data.items()}
        self._row = outer
        names = [
            key.value if self._enums is not None or isinstance(key.value, str) else name
            for name, key in keys.items()
        ]
        whole = dict(zip(names, (part.value for part in parts.values()), strict=True))
        fitted = _together(whole, [*keys.items(), *parts.items()])
        if len(whole) < len(data) and fitted.distance < Distance.UNREAD:
            return Fitted(Distance.MISLEADING, "two of its keys mean the same")
        if any(name not in data for name in node.get("required", ())):
            return fitted.at_least(Distance.MISFIT)
        return Fitted(Distance.UNREAD, reason) if (reason := _unread(data, node)) else fitted

    def _array(self, data: list[Any], node: Schema) -> Fitted:
        first, rest = node.get("prefixItems", []), node.get("items", True)
        if isinstance(rest, list):  # As drafts before 2020 wrote it.
            first, rest = rest, node.get("additionalItems", True)
        parts = [self.fit(item, first[at] if at < len(first) else rest) for at, item in enumerate(data)]
        return _together([part.value for part in parts], enumerate(parts))

    def _scalar(self, data: Any, kind: str, python: str | None) -> Fitted:
        if isinstance(data, dict | list):
            return self._misfit(data)
        if kind in ("integer", "number"):
            return self._number(data, kind)
        if kind == "string" and python == QUOTE:
            return self._quote(data)
        if kind == "string" and python:
            return self._spelled(data, python)
        if type(data) is {"string": str, "boolean": bool, "null": type(None)}.get(kind):
            return Fitted(Distance.SAME, data)
        if kind == "boolean" and self._convert and (word := spelling(data).lower()) in _TRUTH:
            return Fitted(Distance.CONVERTED, _TRUTH[word])
        return self._misfit(data)

    def _number(self, data: Any, kind: str) -> Fitted:
        if isinstance(data, bool):
            return _misleading(f"Input should be a valid {kind}", data)
        if isinstance(data, int) or (kind == "number" and isinstance(data, float)):
            return Fitted(Distance.SAME, data)
        if kind == "number" and isinstance(data, Number):
            return _float(data)
        if (exact := _decimal(data)) is None or not self._convert:
            with suppress(ValueError):
                if isinstance(data, str) and not math.isfinite(float(data)):
                    return _misleading("Input should be a finite number", data)
            return self._misfit(data)
        if kind == "number":
            fitted = _float(Number(spelling(data)))
            return fitted.at_least(Distance.CONVERTED)
        if exact.adjusted() < _MOST_DIGITS and exact == exact.to_integral_value():
            return Fitted(Distance.CONVERTED, int(exact))
        # A fraction that is too small for a float would pass for a whole number.
        whole = not math.isfinite(rounded := float(exact)) or rounded.is_integer()
        return _misleading("Input should be a valid integer", data) if whole else self._misfit(data)

    def _quote(self, data: Any) -> Fitted:
        is_number = self._convert and type(data) in (int, Number)
        if not (isinstance(data, str) or is_number):
            return self._misfit(data)
        try:
            found = self._locate(spelling(data), self._row) if self._locate else spelling(data)
        except ReturnTypeError as absent:
            return Fitted(Distance.MISLEADING, str(absent))
        self.needs_python |= self._locate is not None  # As JSON it would lose its place.
        return Fitted(Distance.CONVERTED if is_number else Distance.SAME, found)

    def _spelled(self, data: Any, kind: str) -> Fitted:
        """Data for a Decimal, a date or the like, which pydantic reads exactly only from a string."""
        if kind == "decimal" and isinstance(data, Number):
            return Fitted(Distance.SAME, data.text)
        if kind != "decimal" and (isinstance(data, bool) or _NUMERAL.fullmatch(spelling(data))):
            self.needs_python |= isinstance(data, str)
            return _misleading(f"Input should be a valid {kind} in ISO 8601 form, not a number", data)
        fits = isinstance(data, str) and spells(kind, data)
        return Fitted(Distance.SAME, data) if fits else self._misfit(data)

    def _label(self, data: Any, node: Schema) -> Fitted:
        options, by_name = schemas.members(node), schemas.goes_by_name(node)
        labels = [name if by_name and name else value for name, value in options]
        exact = [at for at, label in enumerate(labels) if _equal(data, label)]
        matches = exact[:1] or _respelled(data, options)
        if not matches:
            if isinstance(data, bool | Number) or any(isinstance(label, bool) for label in labels):
                # Python takes True for 1, and a float may round to a label.
                return _misleading(f"Input should be one of {', '.join(map(repr, labels))}", data)
            return self._misfit(data)
        distance, at = Distance.LABEL if exact else Distance.RESPELLED, matches[0]
        is_literal = "title" not in node  # pydantic gives a Literal its member only from Python data.
        if options[at][0] and self._enums is not None and (by_name or is_literal):
            self.needs_python = True
            return Fitted(distance, self._enums[node[MEMBERS]["of"]][at])
        return Fitted(distance, labels[at])


def spelling(data: Any) -> str:
    """A scalar as the model wrote it, without quotes."""
    if isinstance(data, Number):
        return data.text
    return data if isinstance(data, str) else json.dumps(data)


def spells(kind: str, text: str) -> bool:
    """Whether the text is a valid Decimal, date, datetime, time or timedelta."""
    try:
        _reader(kind).validate_python(text)
    except ValueError:
        return False
    return True


@cache
def _reader(kind: str) -> Any:
    from pydantic import TypeAdapter

    kinds = (Decimal, datetime.date, datetime.datetime, datetime.time, datetime.timedelta)
    return TypeAdapter({each.__name__.lower(): each for each in kinds}[kind])


def _decimal(data: Any) -> Decimal | None:
    """The exact value of a number, quoted or not."""
    if isinstance(data, str | int | float | Number) and _NUMERAL.fullmatch(text := spelling(data)):
        with suppress(ArithmeticError):
            return Decimal(text.strip())
    return None


def _float(number: Number) -> Fitted:
    value = float(number.text)
    if not math.isfinite(value) or (value == 0 and _decimal(number) != 0):
        return _misleading("Input should be a number that a float can hold", number)
    return Fitted(Distance.ROUNDED, value)


def _equal(data: Any, label: Any) -> bool:
    if isinstance(data, Number | float) or type(label) is float:
        return not isinstance(data, str) and type(label) in (int, float) and _decimal(data) == _decimal(label)
    return type(data) is type(label) and bool(data == label)


def _respelled(data: Any, options: list[tuple[str | None, Any]]) -> list[int]:
    """The one option that the data names in another way, if there is just one."""
    if isinstance(data, dict | list):
        return [at for at, (_, value) in enumerate(options) if data == value][:1]
    if same := [at for at, (_, value) in enumerate(options) if _equal(data, value)]:
        return same[:1]
    text, spelled = spelling(data), [spelling(value) for _, value in options]
    names = [name or word for (name, _), word in zip(options, spelled, strict=True)]
    if len(text) > max(map(len, spelled + names), default=0) + _MOST_DECORATION:
        return []
    for normal in (str, str.casefold, _undecorated):
        for words in (spelled, names):
            wanted = normal(text)
            if matches := [at for at, word in enumerate(words) if wanted and normal(word) == wanted]:
                return matches if len({spelled[at] for at in matches}) == 1 else []
    return []


def _undecorated(text: str) -> str:
    """A label without decoration: `**Bug**.` is bug, in any quotes, dashes and spaces. But `.5` is not 5, nor `A*` A."""
    text = " ".join(unicodedata.normalize("NFKC", text.translate(_PLAIN_MARKS)).split()).rstrip(FULL_STOPS)
    while len(text) > 2 and text[0] == text[-1] and text[0] in "'\"*`":
        text = text[1:-1].strip().rstrip(FULL_STOPS)
    return text.casefold()


def _unread(data: dict[str, Any], node: Schema) -> str:
    """Why an object does not answer for its fields, or nothing. A stray key may be one that is left out, misspelt."""
    fields, other_keys = node.get("properties", {}), node.get(OTHER_KEYS, {})
    given = {other_keys.get(key, key) for key in data}
    stray = [key for key in data if key not in fields and key not in other_keys]
    left_out = fields.keys() - given
    has_none, is_class = len(left_out) == len(fields), "title" in node
    takes_any_key = node.get("additionalProperties") or "patternProperties" in node
    if left_out and stray and (has_none or is_class) and not takes_any_key:
        return f"it has the key {head(stray[0], 60)!r}, but its fields are {', '.join(map(repr, fields))}"
    if has_none and any(isinstance(field, dict) and "default" in field for field in fields.values()):
        return f"it has none of its fields, which are {', '.join(map(repr, fields))}"
    return ""


def _misleading(expected: str, data: Any) -> Fitted:
    if isinstance(data, dict | list):
        got = "…"
    elif isinstance(data, str):
        got = repr(data)
    else:
        got = spelling(data)
    return Fitted(Distance.MISLEADING, f"{expected} (got {head(got, 60)})")


def _together(whole: Any, parts: Iterable[tuple[Any, Fitted]]) -> Fitted:
    distance = Distance.SAME
    for place, part in parts:
        if part.distance >= Distance.UNREAD:
            return part._replace(path=(place, *part.path))
        distance = max(distance, part.distance)
    return Fitted(distance, whole)


def _nearest(branches: list[Fitted]) -> Fitted:
    best = min(branches, key=lambda each: each.distance)
    if best.distance is Distance.MISFIT:  # The validator would try the branch that misreads it.
        return max(branches, key=lambda each: each.distance)
    if best.distance is Distance.RESPELLED and not isinstance(best.value, dict | list):
        rivals = [each.value for each in branches if each.distance is best.distance]
        if any(type(rival) is not type(best.value) or rival != best.value for rival in rivals):
            return Fitted(Distance.MISLEADING, f"it may mean any of {rivals}: give the exact name")
    return best
