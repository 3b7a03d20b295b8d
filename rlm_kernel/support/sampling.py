"""A seeded random order that is the same in every release of Python, and costs only what is drawn."""

from __future__ import annotations

import random
from collections.abc import Iterator


def shuffled(count: int, seed: str) -> Iterator[int]:
    """The numbers below `count`, each once. Of `Random`'s methods, only `random` is promised never to change."""
    chance, moved = random.Random(seed), dict[int, int]()
    for at in range(count):
        drawn = at + int(chance.random() * (count - at))
        yield moved.get(drawn, drawn)
        moved[drawn] = moved.pop(at, at)
