"""The labels of a batch's answers, or of one field of them, each under a number."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .. import values
from ..answers import schemas
from ..answers.fitting import spelling
from ..answers.returns import ReturnType
from ..errors import ConfigError, ReturnTypeError
from .intervals import NONE


def countable_fields(schema: dict[str, Any] | None) -> list[str | None]:
    """The fields that hold labels; None alone if the whole answer is one."""
    if schema is not None and schemas.labels(schema):
        return [None]
    return [name for name, node in schemas.fields(schema or {}).items() if schemas.labels(node)]


class Labelling:
    """Numbers the labels of a type. `labels` are JSON, as the trace holds them, and `names` are those as text."""

    def __init__(self, return_type: ReturnType | None, field: str | None) -> None:
        schema = return_type.marked if return_type else None
        if return_type is None or schema is None or field not in (fields := countable_fields(schema)):
            raise ConfigError(_why_uncountable(return_type, field))
        self.return_type, self.field = return_type, field
        node = schema if fields == [None] else schemas.fields(schema)[field or ""]
        self.definitions = schemas.definitions(node)
        self._default = node.get("default")
        self.labels: list[Any] = schemas.labels(node) or []
        if field and any(schemas.types(leaf) == ["null"] for leaf in schemas.leaves(schema)):
            node = {"anyOf": [node, {"type": "null"}]} | {k: node[k] for k in ("$defs",) if k in node}
            if None not in self.labels:
                self.labels.append(None)  # For an answer that is None as a whole.
        self.label_type = ReturnType(node, patterns=False)
        self.names = list(map(spelling, self.labels))
        self._codes = {json.dumps(label): code for code, label in enumerate(self.labels)}
        self._known: dict[tuple[type, Any], int] = {}

    def code(self, label: Any) -> int:
        """The number of a label, as a value or as JSON. Raises `ReturnTypeError`."""
        if isinstance(label, dict | list):
            return self._codes[json.dumps(self.label_type.answer(label).data)]
        if (key := (type(label), label)) not in self._known:
            data = self.label_type.answer(values.jsonable(label)).data
            self._known[key] = self._codes.get(json.dumps(data), NONE)
        return self._known[key]

    def of_answer(self, answer: Any) -> int:
        """The number of an answer's label. The answer may be a value, or JSON."""
        if self.field is None or answer is None:
            return self.code(answer)
        fields = answer if isinstance(answer, dict) else values.jsonable(answer)
        if not isinstance(fields, dict):
            raise ReturnTypeError(f"it has no field {self.field!r}")
        return self.code(fields.get(self.field, self._default))

    def put(self, answer: Any, code: int) -> Any:
        """The JSON of an answer, with this label in the place of its own."""
        return self.labels[code] if self.field is None else answer | {self.field: self.labels[code]}

    def shown(self, answers: Iterable[Any]) -> list[Any]:
        """The labels as the batch's own values, such as members of its Enum. `answers` are JSON."""
        example = next((each for each in answers if isinstance(each, dict)), None) if self.field else None
        found = list(self.labels)
        if self.field and not example:
            return found
        for code in range(len(found)):
            with suppress(ReturnTypeError):  # A validator may refuse this label beside the other fields.
                value = self.return_type.answer(self.put(example, code)).value
                if not self.field:
                    found[code] = value
                elif isinstance(value, dict):
                    found[code] = value[self.field]
                else:
                    found[code] = getattr(value, self.field, found[code])
        return found


def _why_uncountable(return_type: ReturnType | None, field: str | None) -> str:
    fields = [name for name in countable_fields(return_type.marked if return_type else None) if name]
    if field is not None and fields:
        return f"The answers have no field {field!r} of labels. They have: {', '.join(fields)}."
    if fields:
        return f"The answers have fields. Say which one is meant: field={' or '.join(map(repr, fields))}."
    if field is not None and return_type and countable_fields(return_type.marked):
        return f"The answers are labels, with no field {field!r}. Leave out field."
    return (
        "Only bool, Literal and Enum answers can be counted or audited, or one such field of them. "
        f"This batch has returns={return_type.label if return_type else None}."
    )
