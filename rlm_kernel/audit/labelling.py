"""The labels of a batch's answers, or of one field of them, each under a number."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

from .. import values
from ..answers import schemas
from ..answers.fitting import spelling
from ..answers.returns import ReturnType
from ..errors import ConfigError, ReturnTypeError, require
from ..records.table import RecordTable
from .intervals import NONE

# What an answer is: one label, any number of them, a number, or a row of another table.
Kind = Literal["label", "labels", "number", "match"]


def _kind(schema: dict[str, Any]) -> Kind | None:
    if schemas.ROWS in schema:
        return "match"
    if schemas.labels(schema):
        return "label"
    if schemas.listed_labels(schema):
        return "labels"
    kinds = {kind for leaf in schemas.leaves(schema) for kind in schemas.types(leaf) or ["any"]}
    return "number" if kinds and kinds - {"null"} <= {"integer", "number"} else None


def _fields_of(schema: dict[str, Any] | None, *kinds: Kind) -> list[str | None]:
    if schema is not None and _kind(schema) in kinds:
        return [None]
    return [name for name, node in schemas.fields(schema or {}).items() if _kind(node) in kinds]


def countable_fields(schema: dict[str, Any] | None) -> list[str | None]:
    """The fields that hold a label or a list of labels; None alone if the whole answer does."""
    return _fields_of(schema, "label", "labels")


def auditable_fields(schema: dict[str, Any] | None) -> list[str | None]:
    """Those, and then the fields that hold a number or a match."""
    return countable_fields(schema) + _fields_of(schema, "number", "match")


class Labelling:
    """Numbers the answers of a type. `labels` are JSON, as the trace holds them, and `names` are those as text.

    `options` are what a person chooses from. Where an answer is one of them, they are the labels too. A list of
    them, in any order, or a number is added to the labels when it is first met.
    """

    def __init__(self, return_type: ReturnType | None, field: str | None) -> None:
        schema = return_type.marked if return_type else None
        if return_type is None or schema is None or field not in (fields := auditable_fields(schema)):
            raise ConfigError(_why_uncountable(return_type, field))
        self.return_type, self.field = return_type, field
        node = schema if fields == [None] else schemas.fields(schema)[field or ""]
        self.kind: Kind = _kind(node) or "label"
        self.definitions = schemas.definitions(node)
        self._default = node.get("default")
        self.options: list[Any] = schemas.labels(node) or schemas.listed_labels(node) or []
        if field and any(schemas.types(leaf) == ["null"] for leaf in schemas.leaves(schema)):
            node = {"anyOf": [node, {"type": "null"}]} | {k: node[k] for k in ("$defs",) if k in node}
            if self.kind == "label" and None not in self.options:
                self.options.append(None)  # For an answer that is None as a whole.
        self.label_type = ReturnType(node, patterns=False)
        self.takes_none = (
            self.kind == "match"
            or None in self.options
            or any("null" in schemas.types(leaf) for leaf in schemas.leaves(node))
        )
        self.option_names = list(map(spelling, self.options))
        self.labels = list(self.options) if self.kind == "label" else []
        self.names = list(map(spelling, self.labels))
        self._codes = {json.dumps(label): code for code, label in enumerate(self.labels)}
        self._known: dict[tuple[type, Any], int] = {}
        self._adding = threading.Lock()  # A view draws on a thread of its own.

    def code(self, label: Any) -> int:
        """The number of a label, as a value or as JSON. Raises `ReturnTypeError`."""
        if (rows := self.label_type.rows) is not None:
            is_key = isinstance(label, str) and label in rows
            return self._number(label if is_key else self.label_type.of_row(label).data)
        is_plain = not isinstance(label, dict | list | set | frozenset | tuple)
        key = (type(label), label if is_plain else json.dumps(values.jsonable(label)))
        if key not in self._known:
            self._known[key] = self._number(self.label_type.answer(values.jsonable(label)).data)
        return self._known[key]

    def find(self, data: Any) -> int:
        """The number of the label that is exactly this JSON, or NONE."""
        return self._codes.get(json.dumps(data), NONE)

    def _number(self, data: Any) -> int:
        if self.kind == "label":
            return self.find(data)
        name = spelling((self.label_type.rows or {}).get(data) if self.kind == "match" else data)
        if isinstance(data, list):
            data = [option for option in self.options if option in data]
            name = ", ".join(map(spelling, data)) or "(none)"
        elif isinstance(data, float) and data.is_integer():
            data = int(data)
        with self._adding:
            if (text := json.dumps(data)) not in self._codes:
                self._codes[text] = len(self.labels)
                self.labels.append(data)
                self.names.append(name)
            return self._codes[text]

    def of_answer(self, answer: Any) -> int:
        """The number of an answer's label. The answer may be a value, or JSON."""
        if self.field is None or answer is None:
            return self.code(answer)
        fields = answer if isinstance(answer, dict) else values.jsonable(answer)
        if not isinstance(fields, dict):
            raise ReturnTypeError(f"it has no field {self.field!r}")
        return self.code(fields.get(self.field, self._default))

    @cached_property
    def _rows_as_written(self) -> dict[str, Any]:
        return {"-": None} | {str(label): label for label in (self.label_type.rows or {}).values()}

    def written(self, cell: Any) -> int:
        """The number of a label as a spreadsheet has it: a list as `a, b` or `[]`, and a bool as 1 or 0."""
        if self.kind == "labels" and isinstance(cell, str):
            parts = [cell] if cell in self.options else re.split("[,;]", cell.strip("[] "))
            return self.code([part.strip("'\" ") for part in parts if part.strip()])
        if self.kind == "match" and isinstance(cell, str):  # A dash makes texts of a column's numbers.
            return self.code(self._rows_as_written.get(cell.strip(), cell))
        if (
            any(option is True for option in self.options)
            and isinstance(cell, int | float)
            and cell in (0, 1)
        ):
            return self.code(bool(cell))
        return self.code(cell)

    def entered(self, ticked: Iterable[int], text: str) -> int:
        """The number of the list of `ticked` options, or of a number that a person typed. Raises `ReturnTypeError`."""
        if self.kind != "number":
            return self.code([self.options[at] for at in ticked])
        if not (text.strip() or self.takes_none):
            raise ReturnTypeError("it is empty")
        return self.code(text.strip() or None)

    def has(self, code: int, option: int) -> bool:
        """Whether an answer is this one of the `options`, or lists it."""
        return self.options[option] in (self.labels[code] or ()) if self.kind == "labels" else code == option

    def numbers(self, option: int | None = None) -> Any:
        """For `Evidence.recoded`: each label as a float, or with an `option`, 1 if it has that."""
        found = (
            self.labels if option is None else [self.has(code, option) for code in range(len(self.labels))]
        )
        return require("numpy", "tables").array([*found, None], dtype=float)

    def shown(self, answers: Iterable[Any]) -> list[Any]:
        """The labels as the batch's own values, such as members of its Enum. `answers` are JSON."""
        return list(self.labels) if self.kind == "number" else self._as_values(list(self.labels), answers)

    def shown_options(self, answers: Iterable[Any]) -> list[Any]:
        if self.kind == "label":
            return self.shown(answers)
        listed = self._as_values([[option] for option in self.options], answers)
        return [next(iter(each)) for each in listed]

    def _as_values(self, found: list[Any], answers: Iterable[Any]) -> list[Any]:
        example = next((each for each in answers if isinstance(each, dict)), {}) if self.field else {}
        if self.field and not example:
            return found
        for at, label in enumerate(found):
            with suppress(ReturnTypeError):  # A validator may refuse this label beside the other fields.
                value = self.return_type.answer(example | {self.field: label} if self.field else label).value
                if not self.field:
                    found[at] = value
                elif isinstance(value, dict):
                    found[at] = value[self.field]
                else:
                    found[at] = getattr(value, self.field, label)
        return found


def labelling_of(table: RecordTable, field: str | None) -> Labelling:
    """The labels of a batch. They have the batch's own type if this process has it, and else its stored schema."""
    ledger, schema = table.ledger, table.start.schema
    wanted = ledger.return_type if ledger else schema and ReturnType(schema, patterns=False)
    return Labelling(wanted or None, field)


def _why_uncountable(return_type: ReturnType | None, field: str | None) -> str:
    fields = [name for name in auditable_fields(return_type.marked if return_type else None) if name]
    if field is not None and fields:
        return f"The answers have no field {field!r} of labels or numbers. They have: {', '.join(fields)}."
    if fields:
        return f"The answers have fields. Say which one is meant: field={' or '.join(map(repr, fields))}."
    if field is not None and return_type and auditable_fields(return_type.marked):
        return f"The answers have no field {field!r}. Leave out field."
    return (
        "Only bool, Literal and Enum answers, lists of those and numbers can be counted or audited, or one such "
        f"field of them. This batch has returns={return_type.label if return_type else None}."
    )
