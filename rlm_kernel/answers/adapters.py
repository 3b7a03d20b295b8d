"""Builds what checks a value: pydantic's adapter for a Python type, and a validator for a JSON Schema."""

from __future__ import annotations

import dataclasses
import json
import re
import sys
import threading
import types
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from functools import partial
from typing import Any

import typing_extensions

from ..errors import ConfigError
from . import fitting
from .codebook import Codebook
from .schemas import KIND, MEMBERS, OTHER_KEYS, QUOTE, Schema, has_quotes

_HOOK = "__get_pydantic_core_schema__"
_hooking = threading.RLock()


def type_name(returns: Any) -> str:
    if isinstance(returns, type):
        return returns.__name__
    text, waiting = repr(returns), [returns]
    for each in waiting:
        waiting += typing.get_args(each)
        if isinstance(each, Codebook):  # By its own name, a model would take the answer for a Codebook.
            literal = f"Literal{list(each)}"
            text = text.replace(repr(each), f"list[{literal}]" if each.multiple else literal)
    return re.sub(r"\b(typing|__main__|rlm_kernel[\w.]*)\.", "", text)


def adapter(returns: Any) -> Any:
    from pydantic import ConfigDict, PydanticUserError, TypeAdapter

    if not (
        isinstance(returns, type | Codebook)
        or hasattr(returns, "__origin__")
        or type(returns).__module__ in ("typing", "types")
    ):
        raise ConfigError(
            f"returns must be a type or a JSON Schema, such as int or list[str], not {returns!r}."
        )
    with _typed_dicts_accepted(returns):
        with suppress(PydanticUserError):
            return TypeAdapter(returns)
        try:
            return TypeAdapter(returns, config=ConfigDict(arbitrary_types_allowed=True))
        except PydanticUserError as error:
            raise ConfigError(f"returns={type_name(returns)} cannot be checked: {error.message}") from None


@contextmanager
def _typed_dicts_accepted(returns: Any) -> Iterator[None]:
    """Let pydantic read each `typing.TypedDict` as a `typing_extensions` one, as it must before Python 3.12."""
    with _hooking:
        found = {} if sys.version_info >= (3, 12) else _classes(returns, {})
        old = [cls for cls in found if typing.is_typeddict(cls) and not hasattr(cls, _HOOK)]
        try:
            for cls in old:
                setattr(cls, _HOOK, _hook(cls, found[cls]))
            yield
        finally:
            for cls in old:
                delattr(cls, _HOOK)


def _classes(annotation: Any, found: dict[Any, dict[str, Any]]) -> dict[Any, dict[str, Any]]:
    """The classes with fields that lie anywhere in a type, each with the types of its fields."""
    cls, inner = typing.get_origin(annotation) or annotation, list(typing.get_args(annotation))
    has_fields = isinstance(cls, type) and (issubclass(cls, dict | tuple) or dataclasses.is_dataclass(cls))
    if has_fields and cls not in found:
        with suppress(NameError):  # pydantic says which name it is.
            found[cls] = typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
            inner += found[cls].values()
    for each in inner:
        _classes(each, found)
    return found


def _hook(cls: Any, hints: dict[str, Any]) -> Any:
    fields = {
        name: hint
        if name in cls.__required_keys__ or typing.get_origin(hint) is typing.NotRequired
        else typing.NotRequired[hint]
        for name, hint in hints.items()
    }
    body = {"__annotations__": fields, "__module__": cls.__module__, "__doc__": cls.__doc__}
    generic: Any = typing.Generic
    parameters = getattr(cls, "__parameters__", ())
    bases = (typing_extensions.TypedDict, *([generic[parameters]] if parameters else []))
    twin: Any = types.new_class(cls.__name__, bases, exec_body=lambda namespace: namespace.update(body))
    if hasattr(cls, "__pydantic_config__"):
        twin.__pydantic_config__ = cls.__pydantic_config__
    return staticmethod(
        lambda source, handler: handler.generate_schema(
            twin[arguments] if (arguments := typing.get_args(source)) else twin
        )
    )


def holds_a_quote(adapter: Any) -> bool:
    """Whether there is a `Quote` in a type that has no JSON Schema as a whole."""
    from pydantic import PydanticUserError
    from pydantic.json_schema import GenerateJsonSchema

    class Partial(GenerateJsonSchema):
        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
            return {}

    with suppress(PydanticUserError):
        return has_quotes(adapter.json_schema(schema_generator=Partial))
    return False


def marked_schema(adapter: Any) -> tuple[Schema | None, list[list[Any]]]:
    """The type's JSON Schema if it has one, and the members of each Enum that is marked in it."""
    from pydantic import PydanticUserError
    from pydantic.json_schema import GenerateJsonSchema

    enums: list[list[Any]] = []

    class Marking(GenerateJsonSchema):
        def build_schema_type_to_method(self) -> Any:
            writers = super().build_schema_type_to_method()
            return {kind: partial(_marked, write, enums) for kind, write in writers.items()}

    try:
        return adapter.json_schema(schema_generator=Marking), enums
    except PydanticUserError:
        return None, []


def _marked(write: Callable[[Any], Schema], enums: list[list[Any]], core: Any) -> Schema:
    """What pydantic writes for one part of its core schema, with our marks."""
    node = write(core)
    match core:
        case {"type": "enum", "members": options} | {"type": "literal", "expected": options}:
            names = [option.name if isinstance(option, Enum) else None for option in options]
            if any(names):
                enums.append(options)
                return node | {MEMBERS: {"names": names, "of": len(enums) - 1}}
        case {"type": "decimal" | "date" | "datetime" | "time" | "timedelta" as kind}:
            return _with_kind(node, kind)
        case {"type": "model", "cls": model}:
            return _with_other_keys(node, model)
        case {"type": "function-before" | "function-wrap"}:
            return _read_by_user(node)
    return node


def _with_kind(node: Schema, kind: str) -> Schema:
    for branch in node.get("anyOf", [node]):
        if branch.get("type") == "string":
            branch[KIND] = kind
    return node


def _with_other_keys(node: Schema, model: Any) -> Schema:
    """Mark the keys that a model reads besides those in its schema: a field's name, or its other aliases."""
    by_name = model.model_config.get("populate_by_name") or model.model_config.get("validate_by_name")
    for name, field in model.model_fields.items():
        aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
        keys = [getattr(alias, "path", [alias])[0] for alias in aliases if alias]
        if by_name:
            keys.append(name)
        listed = next((key for key in (*keys, name) if key in node.get("properties", {})), None)
        if listed and (others := {key: listed for key in keys if key != listed}):
            node[OTHER_KEYS] = node.get(OTHER_KEYS, {}) | others
    return node


def _read_by_user(node: Schema) -> Schema:
    """Unmark a date, since the field's own validator sees it first, and may know what 20240102 means."""
    for branch in node.get("anyOf", [node]):
        if branch.get(KIND) not in ("decimal", QUOTE):
            branch.pop(KIND, None)
    return node


def validator(schema: Schema, *, patterns: bool) -> Any:
    from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
    from referencing import Registry

    def of_kind(_: Any, kind: str, data: Any, __: Any) -> Iterator[Any]:
        if isinstance(data, str) and kind != QUOTE and not fitting.spells(kind, data):
            yield ValidationError(f"{data!r} is not a valid {kind}")

    base = validators.validator_for(schema, Draft202012Validator)
    try:
        base.check_schema(schema)
        json.dumps(schema)
    except (SchemaError, TypeError) as error:
        raise ConfigError(f"returns is not a valid JSON Schema: {getattr(error, 'message', error)}") from None
    if schema and not schema.keys() & base.VALIDATORS.keys():
        raise ConfigError(
            f"returns={schema!r} has no JSON Schema keyword, so anything would fit. Give it a 'type'."
        )
    keywords: dict[str, Any] = {KIND: of_kind}
    if not patterns:
        # A regular expression from another kernel could freeze this one. That kernel checks it again.
        keywords |= dict.fromkeys(("pattern", "patternProperties"), lambda *_: iter(()))
    # An empty registry never fetches a remote $ref.
    return validators.extend(base, keywords)(schema, registry=Registry())
