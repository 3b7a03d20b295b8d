"""JSON Schemas: how they are stated to a model, and the marks that keep what a Python type knows beyond them.

A marked schema is all that another kernel or a loaded run needs to read a reply as the type would.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

KIND = "x-python-type"  # On a string that is a Decimal, date, datetime, time, timedelta or Quote.
MEMBERS = "x-python-members"  # On an enum: {"names": a name or None for each value, "of": its number}.
OTHER_KEYS = "x-python-keys"  # On an object: each other key that its class reads, with its field.
DEFINITIONS = "x-python-definitions"  # On the enum of a Codebook: what each of its labels means, in order.
# On an enum of the numbers of a record's candidates: by key, the label of each row that may be one.
ROWS = "x-python-rows"

Schema = dict[str, Any]

QUOTE = "quote"
QUOTE_RULE = "One unbroken passage, copied word for word from the given text."
QUOTE_SCHEMA: Schema = {"type": "string", "description": QUOTE_RULE, KIND: QUOTE}

_BRIEF_TYPES = frozenset({"boolean", "integer", "number", "null"})
_BARE = re.compile(r"(?![:=]|\W )\S(.*\S)?")  # What it starts with must not pass for the mark after an id.
_LIKE_JSON = re.compile(r"true|false|null|-?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)


def unmarked(schema: Any) -> Any:
    """The schema as pydantic writes it."""
    return _rewritten(schema, lambda node: node)


def shown(schema: Any, *, keep: tuple[str, ...] = ()) -> Any:
    """The schema for a model, in which members that have only numbers go by their names."""

    def by_name(node: Schema) -> Schema:
        if node.get(KIND) == QUOTE and QUOTE_RULE not in (said := str(node.get("description", ""))):
            return node | {"description": f"{said} {QUOTE_RULE}".strip()}
        if not goes_by_name(node):
            return node
        names = [name or value for name, value in members(node)]
        rest = {key: item for key, item in node.items() if key not in ("const", "type")}
        return rest | {"enum": names} | ({"type": "string"} if _all_text(names) else {})

    return _rewritten(schema, by_name, keep)


def _rewritten(node: Any, change: Callable[[Schema], Schema], keep: tuple[str, ...] = ()) -> Any:
    if isinstance(node, list):
        return [_rewritten(item, change, keep) for item in node]
    if not isinstance(node, dict):
        return node
    dropped = {KIND, MEMBERS, OTHER_KEYS, DEFINITIONS, ROWS}.difference(keep)
    changed = _with_definitions(change(node))
    result = {key: _rewritten(item, change, keep) for key, item in changed.items() if key not in dropped}
    if isinstance(branches := result.get("anyOf"), list) and branches != node["anyOf"]:
        result["anyOf"] = list({json.dumps(each): each for each in branches}.values())  # Only marks differed.
    return result


def _with_definitions(node: Schema) -> Schema:
    """Say what a Codebook's labels mean in its description, sorted, since their order is no part of a wording."""
    if DEFINITIONS not in node:
        return node
    listed = "".join(f"\n- {label}: {text}" for label, text in sorted(_defined(node).items()))
    return node | {"description": f"{node.get('description', '')} The labels mean:{listed}".lstrip()}


def _defined(node: Schema) -> dict[str, str]:
    return dict(zip(node.get("enum", ()), node.get(DEFINITIONS, ()), strict=False))


def has_quotes(schema: Any) -> bool:
    if isinstance(schema, dict):
        return schema.get(KIND) == QUOTE or (ROWS not in schema and any(map(has_quotes, schema.values())))
    return isinstance(schema, list) and any(map(has_quotes, schema))


def members(node: Schema) -> list[tuple[str | None, Any]]:
    """The name, if it has one, and the value of each option of an `enum` or a `const`."""
    options = [node["const"]] if "const" in node else node.get("enum", [])
    names = node[MEMBERS]["names"] if MEMBERS in node else [None] * len(options)
    return list(zip(names, options, strict=True))


def goes_by_name(node: Schema) -> bool:
    return MEMBERS in node and not _all_text([value for name, value in members(node) if name])


def _all_text(options: list[Any]) -> bool:
    return all(isinstance(option, str) for option in options)


def resolve(reference: str, root: Schema) -> Any:
    """What a `$ref` within the schema points to. Any other one is left for the validator to judge."""
    node: Any = root if reference == "#" or reference.startswith("#/") else True
    for step in reference.split("/")[1:]:
        node = node.get(step.replace("~1", "/").replace("~0", "~"), True) if isinstance(node, dict) else True
    return node


def alternatives(node: Schema, root: Schema) -> list[Any] | None:
    """The schemas that this one only chooses among or stands for."""
    if node.keys() & {"type", "enum", "const", "properties"} and not isinstance(node.get("type"), list):
        return None
    if "$ref" in node:
        return [resolve(node["$ref"], root)]
    if len(node.get("allOf", ())) == 1:
        return list(node["allOf"])
    return node.get("anyOf") or node.get("oneOf")


def leaves(schema: Schema) -> list[Schema]:
    """Every schema that a whole value may have, with references and unions followed."""
    waiting: list[Any] = [schema]
    found, seen = [], set()
    for node in waiting:
        if id(node) not in seen and node is not False:
            seen.add(id(node))
            node = node if isinstance(node, dict) else {}
            if branches := alternatives(node, schema):
                waiting += branches
            else:
                found.append(node)
    return found


def types(node: Schema) -> list[str]:
    """The JSON types that a schema allows; none if it does not say."""
    named = node.get("type", [])
    return [named] if isinstance(named, str) else list(named)


def is_brief(schema: Schema) -> bool:
    """Whether its values are labels, booleans or numbers that can be told apart when written bare on a line."""
    options: list[Any] = []
    for leaf in leaves(shown(schema)):
        if not members(leaf) and not _BRIEF_TYPES.issuperset(types(leaf) or ["string"]):
            return False
        options += [value for _, value in members(leaf)] or [None]
    texts = [option for option in options if isinstance(option, str)]
    if len(texts) < len(options) and any(_LIKE_JSON.fullmatch(text) for text in texts):
        return False
    scalars = bool(options) and not any(isinstance(option, dict | list) for option in options)
    return scalars and all(text.isprintable() and _BARE.fullmatch(text) for text in texts)


def labels(schema: Schema) -> list[Any] | None:
    """Every value that a schema allows, as a model writes them, or None if they cannot be listed."""
    found: list[Any] = []
    for leaf in () if ROWS in schema else leaves(shown(schema)):
        if options := members(leaf):
            found += [value for _, value in options]
        elif (kinds := types(leaf)) and set(kinds) <= {"boolean", "null"}:
            if "boolean" in kinds:
                found += [True, False]
            if "null" in kinds:
                found.append(None)
        else:
            return None
    return found if found and not any(isinstance(each, dict | list) for each in found) else None


def listed_labels(schema: Schema) -> list[Any] | None:
    """The labels that may be in the list, for a schema that allows only a list of labels, and perhaps None."""
    lists = [leaf for leaf in leaves(schema) if types(leaf) != ["null"]]
    if len(lists) != 1 or not isinstance(items := lists[0].get("items"), dict) or "prefixItems" in lists[0]:
        return None
    return labels(items | _referred_to(schema))


def fields(schema: Schema) -> dict[str, Schema]:
    """The fields of a schema for one kind of object, each with a schema that stands alone."""
    objects = [leaf for leaf in leaves(schema) if "properties" in leaf]
    if len(objects) != 1:
        return {}
    found = objects[0]["properties"].items()
    return {name: (node if isinstance(node, dict) else {}) | _referred_to(schema) for name, node in found}


def _referred_to(schema: Schema) -> Schema:
    """The part of a schema in which its references look."""
    return {name: schema[name] for name in ("$defs", "definitions") if name in schema}


def definitions(schema: Schema | None) -> dict[str, str]:
    """What each label means, for an answer or a field that is a Codebook's label or a list of them."""
    whole = leaves(schema := schema or {})
    items = [leaf["items"] for leaf in whole if isinstance(leaf.get("items"), dict)]
    inner = [leaf for each in items for leaf in leaves(each | _referred_to(schema))]
    return {label: text for leaf in whole + inner for label, text in _defined(leaf).items()}


def instruction(schema: Schema) -> str:
    """What a single call is told."""
    if (options := schema.get("enum")) and _all_text(options):
        meanings = f"{schema['description']}\n" if "description" in schema else ""
        return f"{meanings}Answer with exactly one of: {', '.join(options)}"
    return f"Answer with JSON only, to this JSON Schema: {json.dumps(schema, ensure_ascii=False)}"


def legend(schema: Schema) -> str:
    """Each Enum's members and each Codebook's definitions, for a model that writes code and may not have them."""
    enums: dict[str, None] = {}
    books: dict[str, None] = {}
    waiting: list[Any] = [schema]
    for node in waiting:
        if isinstance(node, dict) and MEMBERS in node:
            listed = ", ".join(f"{name} = {value!r}" for name, value in members(node) if name)
            enums[f"\n{node.get('title', 'An Enum')} has the members {listed}."] = None
        elif isinstance(node, dict) and DEFINITIONS in node:
            books[f"\n{_with_definitions(node)['description']}\n"] = None
        elif isinstance(node, dict | list):
            waiting += node.values() if isinstance(node, dict) else node
    named = f"{''.join(enums)} RETURN takes a member's name for it.\n" if enums else ""
    return named + "".join(books)


def is_wrapped(schema: Schema) -> bool:
    """Whether structured output, which must be an object, has the value under the key "value"."""
    return schema.get("type") != "object"


def structured(schema: Schema) -> Schema:
    return enclose(schema, lambda inner: closed(value=inner)) if is_wrapped(schema) else schema


def closed(**properties: Any) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def enclose(schema: Schema, around: Callable[[Schema], Schema]) -> Schema:
    """`around(schema)`, with the definitions moved up to the new root, where references look for them."""
    moved = _referred_to(schema)
    return around({name: item for name, item in schema.items() if name not in moved}) | moved
