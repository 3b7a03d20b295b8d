"""The hashes by which records and questions are known again."""

from __future__ import annotations

import json
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from hashlib import blake2b
from typing import Any

from ..answers import schemas
from ..support.masking import mask, mask_json, may_be_in
from ..support.text import digest
from ..trace.events import BatchStarted

LENGTH = 24  # Of a record's key, in hex digits.
_IN_ANY_ORDER = ("enum", "required", "anyOf", "oneOf", "type")
_sorted_json = json.JSONEncoder(sort_keys=True).encode

Chunks = Callable[[], Iterable[tuple[Iterable[int], list[str]]]]


def record_text(record: Any) -> str:
    """The text that identical records share. The order of a row's columns is no part of it.

    3.0 counts as 3, since one missing cell turns all of a column's whole numbers into floats.
    """
    if isinstance(record, str) and not record.startswith("\0"):
        return record
    text = _sorted_json(record)
    if ".0" in text:
        text = json.dumps(json.loads(text, parse_float=_number))
    return "\0" + text


def _number(text: str) -> float:
    return int(text[:-2]) if text.endswith(".0") else float(text)


def record_keys(records: list[Any]) -> list[str]:
    """The hash of each record, as a trace holds it: with secrets masked. Stored labels go by these."""
    written = "\n".join(records) if set(map(type, records)) == {str} else None
    # Texts are the usual records, and looking through them all at once takes half the time.
    if may_be_in(json.dumps(records)) if written is None else mask(written) != written:
        records = mask_json(records)
    texts = map(record_text, records) if written is None or "\0" in written else records
    return [
        blake2b(text.encode("utf-8", "surrogatepass"), digest_size=LENGTH // 2).hexdigest() for text in texts
    ]


def numbered(key: str, nth: int) -> str:
    """The key of one of several identical records or calls, each of which has an answer of its own."""
    return f"{key}.{nth}" if nth else key


def twins(chunks: Chunks) -> list[list[int]]:
    """The slots of each record that occurs more than once. `chunks` gives slots and their keys, and is called twice.

    A set of ten million keys would take a gigabyte, so the first pass only finds which may be repeated.
    """
    buckets: dict[int, array[int]] = defaultdict(lambda: array("q"))
    for _, keys in chunks():
        for number in map(hash, keys):
            buckets[number & 255].append(number)
    repeated: set[int] = set()
    for bucket in buckets.values():
        if len(set(bucket)) < len(bucket):
            repeated.update(number for number, count in Counter(bucket).items() if count > 1)
    groups = defaultdict(list)
    for slots, keys in chunks() if repeated else ():
        for slot, key in zip(slots, keys, strict=True):
            if hash(key) in repeated:
                groups[key].append(slot)
    return [group for group in groups.values() if len(group) > 1]


def twins_before(chunks: Chunks) -> dict[int, int]:
    """For each slot that repeats an earlier record, how many identical records came before it."""
    return {slot: nth for group in twins(chunks) for nth, slot in enumerate(group) if nth}


def all_numbered(keys: list[str]) -> list[str]:
    """These keys, each `numbered` by how many like it came before."""
    before = twins_before(lambda: [(range(len(keys)), keys)])
    return [numbered(key, before.get(at, 0)) for at, key in enumerate(keys)]


def task_key(system: str | None, instruction: str, schema: dict[str, Any] | None, repeat: int = 1) -> str:
    """A hash of exactly what is asked about each record of a batch. A replay goes by it."""
    task = digest("records", [system and mask(system), mask(instruction)], schema)
    return task if repeat == 1 else digest(task, repeat)


def batch_key(task: str, kind: str, total: int, first: list[Any]) -> str:
    """A hash by which a replay knows a batch again, from its `first` twenty items."""
    # Records from a set come in another order in each process, so they are no part of the key.
    return digest(task, kind, total, None if kind == "llm_map" else mask_json(first))


def wording(start: BatchStarted) -> str:
    """A hash of what a batch asks. The instruction's spacing and the order of labels and fields are no part of it."""
    schema = _sorted_json(_in_one_order(schemas.shown(start.schema)))
    return digest(start.system and mask(start.system), _spaced(start.instruction), schema)


def choices(start: BatchStarted) -> dict[str, str]:
    """A hash of the labels to choose from, for each field that has some. The whole answer's has no name."""
    if start.schema and schemas.ROWS in start.schema:
        return {"": digest(sorted(start.schema[schemas.ROWS]))[:8]}
    parts = {"": start.schema, **schemas.fields(start.schema)} if start.schema else {}
    listed = {field: schemas.labels(schema) for field, schema in parts.items()}
    return {field: digest(sorted(map(_sorted_json, each)))[:8] for field, each in listed.items() if each}


def _in_one_order(node: Any, name: str = "") -> Any:
    if isinstance(node, dict):
        return {key: _in_one_order(item, key) for key, item in node.items()}
    if isinstance(node, list):
        items = list(map(_in_one_order, node))
        return sorted(items, key=_sorted_json) if name in _IN_ANY_ORDER else items
    return node


def _spaced(text: str) -> str:
    return " ".join(mask(text).split())


def question(start: BatchStarted) -> str:
    """The name under which people's labels for a batch are kept. A `system` may hold all that is asked, so it counts."""
    return question_of(start.name, start.system, start.instruction)


def question_of(name: str | None, system: str | None, instruction: str) -> str:
    return name or f"question-{digest(_spaced(system or ''), _spaced(instruction))[:12]}"


def tried(start: BatchStarted) -> str:
    """What comes before a wording in the store's note that it was used for this question."""
    return f"{digest(question(start))[:16]} "
