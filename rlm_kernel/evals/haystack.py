"""Generates S-NIAH tasks: one fact hidden in filler text of a given length."""

from __future__ import annotations

import random
from functools import partial

from ..errors import ConfigError, whole_number
from .tasks import Lengths, Suite, Task, parse_lengths

_SHORTEST, _LONGEST = 2048, 100 * 2**20
_QUALITIES = ("amber", "quiet", "northern", "broken", "narrow", "silver", "distant", "patient")
_THINGS = ("harbour", "lantern", "orchard", "compass", "granary", "bridge", "archive", "windmill")
_PEOPLE = ("The keeper", "A surveyor", "The clerk", "An apprentice", "The pilot", "A visitor")
_DEEDS = ("walked past", "wrote about", "asked after", "made a sketch of", "waited beside", "thought of")
_TIMES = ("at dawn", "before the rain", "in late autumn", "after the market", "on a holiday", "by lamplight")
_LINES = [
    f"{person} {deed} the {quality} {thing} {time}.\n"
    for person in _PEOPLE
    for deed in _DEEDS
    for quality in _QUALITIES
    for thing in _THINGS
    for time in _TIMES
]


def sniah(*, lengths: Lengths = "8K,16K,32K,64K,128K,256K", count: int = 5, seed: int = 0) -> Suite:
    """Single needle in a haystack: `count` tasks at each length in characters, up to 100M.

    Lengths take turns, so that a task limit still covers them all.
    """
    sizes, count = parse_lengths(lengths), whole_number("count", count, 1)
    if odd := [size for size in sizes if not _SHORTEST <= size <= _LONGEST]:
        raise ConfigError(f"A haystack has from 2K to 100M characters, not {odd[0]:,}.")
    tasks = [_task(f"{size}-{number}", size, seed) for number in range(1, count + 1) for size in sizes]
    return Suite("sniah", tasks, {"lengths": sizes, "count": count, "seed": seed})


def _task(id: str, length: int, seed: int) -> Task:
    rng = random.Random(f"needle {seed} {id}")
    key, value = f"{rng.choice(_QUALITIES)}-{rng.choice(_THINGS)}", rng.randrange(10**6, 10**7)
    needle = f"The special magic number for {key} is {value}.\n"
    context = partial(_haystack, f"hay {seed} {id}", length, needle, rng.random())
    query = f"What is the special magic number for {key} in the text?"
    return Task(id, query, context, str(value), scorer="needle", length=length)


def _haystack(seed: str, length: int, needle: str, depth: float) -> str:
    size = length - len(needle)
    hay = "".join(random.Random(seed).choices(_LINES, k=size // min(map(len, _LINES)) + 1))[:size]
    at = hay.rfind("\n", 0, int(size * depth)) + 1
    return "".join((hay[:at], needle, hay[at:]))
