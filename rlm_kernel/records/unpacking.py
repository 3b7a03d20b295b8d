"""Takes the results out of the reply to a pack, whether it has lines or JSON."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from ..answers import reasoning
from ..answers.fitting import spelling
from ..answers.json_reply import Number, read_json, unfenced
from ..answers.returns import Answer, ReturnType, read_all
from ..errors import ReturnTypeError
from .lines import record_id

# For each id in a reply, every value that came under it. A value with no id gets a made-up one.
Written = dict[str, list[Any]]

# A full stop or a dash after the id needs a space, or it would be part of a number.
_LINE = re.compile(
    r"[ \t]*+(?:[-*] )?+(\d++)(?:[ \t]*+[:=]|[.)]?[ \t]++(?:[-\u2013\u2014] (?=[^\d. ]))?+)(.*+)"
)
_PLAIN_LINES = re.compile(r"(?:\d++ \w[\w ./-]*+(?<=\w)(?:\n|\Z))++")
_ID_OF_A_LINE = re.compile(r"\n(\d+) ")
_NO_VALUE = object()


class _Line(NamedTuple):
    """A value on a line, which is read as a whole reply is. A last line is not always known to have `ended`."""

    text: str
    ended: bool = True


def unpack(
    reply: str, ended: bool, count: int, return_type: ReturnType | None, own: Sequence[ReturnType | None] = ()
) -> dict[int, Answer]:
    """The answers by position, of those ids that came back exactly once, in step, with a value that fits.

    `own` has the type as it holds for each record, whose quotes must occur in it.
    """
    types, reply = own or [return_type] * count, reasoning.data_in(reply)
    if ended and return_type and return_type.is_brief and (answers := _as_asked(reply, count, return_type)):
        return dict(enumerate(answers))
    written = in_json(reply, ended) if "{" in reply else {}
    if not written and return_type and return_type.is_brief:
        written = _in_lines(reply, ended)
    found, first = {}, _in_step_from(written, types)
    for position in range(first, count):
        if answer := sole_answer(written.get(str(record_id(position)), []), types[position]):
            found[position] = answer
    if not found:
        raise ReturnTypeError(_why_none(written, types))
    return found


def _as_asked(reply: str, count: int, return_type: ReturnType) -> list[Answer] | None:
    """The answers, if the reply has nothing but each id in turn, a space and a word that fits. Most do."""
    if not _PLAIN_LINES.fullmatch(reply):
        return None
    parts = _ID_OF_A_LINE.split(f"\n{reply.rstrip()}")
    with suppress(ReturnTypeError):
        return read_all(return_type.read, parts[2::2]) if parts[1::2] == _ids(count) else None
    return None


@lru_cache(maxsize=8)
def _ids(count: int) -> list[str]:
    return [str(record_id(position)) for position in range(count)]


def _in_step_from(written: Written, types: Sequence[ReturnType | None]) -> int:
    """The first position after the last sign that the model lost count.

    A model that skips a record, or splits one in two, puts the next answers under the wrong ids. That shows only
    later, where an id is left out, doubled or made up, an answer has none, or the last id gets a filler such
    as "N/A". So no answer before such a place can be trusted.
    """
    positions = {str(record_id(position)): position for position in range(len(types))}
    signs = [position for id, position in positions.items() if not _has_one_value(written.get(id, []))]
    reached = -1
    for id, given in written.items():
        reached = positions.get(id, reached)
        # What has no record's id and does not fit the type is only a remark.
        if id not in positions and any(sole_answer([value], types[reached]) for value in given):
            signs.append(reached)
    last = [
        _Line(value.text) if isinstance(value, _Line) else value
        for value in written.get(str(record_id(len(types) - 1)), [])
    ]
    return max(signs, default=-1) + 1 if sole_answer(last, types[-1]) else len(types)


def _has_one_value(given: list[Any]) -> bool:
    return len(given) == 1 and given[0] is not _NO_VALUE


def in_json(reply: str, ended: bool) -> Written:
    """The values of a reply in JSON by id, or none if it holds no JSON."""
    try:
        data = read_json(reply, ended=ended)
    except ReturnTypeError:
        return {}
    entries = data.get("results", data) if isinstance(data, dict) else data
    if isinstance(entries, dict):
        entries = [{"id": name, "value": value} for name, value in entries.items()]
    written = defaultdict(list)
    for nth, entry in enumerate(entries if isinstance(entries, list) else ()):
        if isinstance(entry, dict) and "id" in entry:
            written[str(entry["id"]).strip()].append(entry.get("value", _NO_VALUE))
        elif written:
            written[f"entry {nth}"].append(entry.get("value", entry) if isinstance(entry, dict) else entry)
    return written


def _in_lines(reply: str, ended: bool) -> Written:
    text = unfenced(reply)
    is_whole = ended or not reply.rstrip(" \t").endswith(text)  # A line break or a fence follows it.
    written = defaultdict(list)
    for nth, line in enumerate(lines := text.split("\n"), 1):
        if (found := _LINE.match(line)) and (value := found[2].strip()):
            written[found[1]].append(_Line(value, is_whole or nth < len(lines)))
        elif written and line.strip():  # A spare answer may stand alone, or after something like "-" or "?:".
            written[f"line {nth}"] += [_Line(line.strip()), _Line(line.split(maxsplit=1)[-1].strip())]
    return written


def sole_answer(given: list[Any], return_type: ReturnType | None) -> Answer | None:
    """The answer, if just one value was given and it fits."""
    match given:
        case [value] if return_type and value is not _NO_VALUE:
            try:
                return _read(value, return_type)
            except ReturnTypeError:
                return None
        case [str() | int() | Number() as value] if (text := spelling(value)).strip():
            return Answer(text, text)
    return None


def _read(value: Any, return_type: ReturnType) -> Answer:
    return return_type.read(*value) if isinstance(value, _Line) else return_type.read_value(value)


def _why_none(written: Written, types: Sequence[ReturnType | None]) -> str:
    for position, return_type in enumerate(types):
        match written.get(str(record_id(position))):
            case [value] if return_type and value is not _NO_VALUE:
                try:
                    _read(value, return_type)
                except ReturnTypeError as mismatch:
                    return f"no result fits, as in {mismatch}"
    if written:
        return "its ids do not match the records, so its answers may have slipped"
    return "no id came back with a result"
