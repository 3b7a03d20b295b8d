"""Checks what another kernel sends, which may be hostile, and keeps only bounded, inert data of it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from .. import values
from ..errors import ConfigError
from ..inputs.images import prepare
from ..repl.capture import error_output, inert, output
from ..repl.protocol import BlockResult, Crashed
from ..support.text import clip, encodable, head
from ..trace import events as ev

_OUTPUT_WEIGHT = 10  # The least that an output counts for, so that their number is bounded too.


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def parse(kind: Any, data: Any) -> Any:
    try:
        return _adapter(kind).validate_python(data)
    except ValidationError as error:
        raise ConfigError(f"The request is malformed: {error.errors()[0]['msg']}.") from None


def outputs(given: Any, limit: int) -> list[ev.Output]:
    kept, room = [], 3 * limit + 10_000
    if not isinstance(given, list):
        return []
    for each in given:
        match each:
            case {"output_type": "stream", "name": "stdout" | "stderr" as name, "text": str(text)}:
                text = clip(text, room)
                clean = output(name, text)
            case {
                "output_type": "error",
                "ename": str(name),
                "evalue": str(message),
                "traceback": list(lines),
            }:
                text = encodable(clip("\n".join(map(str, lines)), room))
                clean = error_output(head(name, 100), head(message, 1001), text.split("\n"))
            case {"output_type": "display_data" | "execute_result" as kind, "data": dict(data)}:
                clean = output(kind, inert(data, room))
                text = clean["data"]["text/plain"]
            case _:
                continue
        kept.append(clean)
        if (room := room - max(len(text), _OUTPUT_WEIGHT)) <= 0:
            break
    return kept


def outcome(body: dict[str, Any], limit: int) -> BlockResult:
    try:
        given: BlockResult = parse(BlockResult, body)
    except ConfigError:
        raise Crashed("The kernel sent a malformed result.") from None
    if stored := given.stored:
        stored |= {
            "type": head(stored.get("type", ""), 100),
            "preview": head(stored.get("preview", ""), 8000),
        }
        if "data" not in stored:
            stored.pop("kind", None)
    elif given.status == "returned":
        raise Crashed("The kernel sent a malformed result.")
    made: Any = [{key: head(str(text), 400) for key, text in each.items()} for each in given.variables[:50]]
    error = given.error and head(given.error, 2000)
    return replace(
        given,
        outputs=outputs(given.outputs, limit),
        error=error,
        variables=made,
        needs={},
        fingerprints=None,
        value=None,
        notices=[head(text, 700) for text in given.notices[:100]],
        changed=[head(name, 100) for name in given.changed[:100]],
        maybe_changed=[head(name, 100) for name in given.maybe_changed[:100]],
        digests={head(name, 100): head(text, 100) for name, text in list(given.digests.items())[:200]},
    )


def image(data: bytes) -> bytes:
    if max(prepare.opened(data, "what the kernel sent").size) > prepare.LONGEST_SIDE:
        raise ConfigError("An image from the kernel is larger than any that it prepares.")
    return data


def value(stored: Any) -> Any:
    try:
        return values.restore(parse(ev.Value, stored))
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise ConfigError(f"A value from the kernel is malformed: {error}") from None


def variables(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        return {}
    found = {}
    for name, stored in given.items():
        with suppress(ConfigError):
            found[name] = value(stored)
    return found
