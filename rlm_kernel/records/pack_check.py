"""Finds out whether a model answers differently in a pack than it does for one record alone."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from math import comb
from typing import Any, NamedTuple

LEAST_RECORDS = 1000  # A smaller map is not checked.
SHARE = 0.045  # Of a map's estimated cost, so that with the estimate's error it stays under a twentieth.
FEWEST_CALLS, MOST_CALLS = 12, 130
ENOUGH_RECORDS = 50  # With fewer, a check that found nothing gives way to a much larger one.
FIRST_SHARE = 0.8  # Of the calls. The others are for asking a second time.
_BY_CHANCE, _LEAST_HARM = 0.035, 0.05
_SMALLER = (20, 5)

# Asks about some records in one call, and gives the answers that it got, by position.
Ask = Callable[[Sequence[int]], Awaitable[dict[int, Any]]]


class Found(NamedTuple):
    """The most records to send at once, the share of answers that packing changed, and how many were `tried` alone."""

    size: int
    harm: float
    tried: int


async def check(packed: Mapping[int, Any], size: int, calls: int, ask: Ask, patience: float) -> Found:
    """Compare answers from packs of `size` with those of at most so many `calls` for one record.

    `packed` are answers from the packs, in a random order. Where a record alone gets another, it is asked alone again.
    A model that is merely noisy then sides with the pack as often as with itself.
    """

    async def in_packs(positions: Sequence[int], most: int) -> dict[int, Any]:
        packs = (positions[at : at + most] for at in range(0, len(positions), most))
        return {at: each for found in await asyncio.gather(*map(ask, packs)) for at, each in found.items()}

    tried = list(packed)[: round(calls * FIRST_SHARE)]
    alone: dict[int, Any] = {}
    # A server that reads only packs gets one such call, and is waited for no longer than `patience` in seconds.
    with suppress(TimeoutError):
        alone = await asyncio.wait_for(in_packs(tried[:1], 1), patience)
    if alone:
        alone |= await in_packs(tried[1:], 1)
    differing = [at for at in alone if alone[at] != packed[at]]
    again = await in_packs(differing[: calls - len(tried)], 1)
    changed = [at for at in again if again[at] == alone[at]]
    noise = sum(again[at] == packed[at] for at in again)
    sides = len(changed) + noise
    by_chance = sum(comb(sides, count) for count in range(noise + 1)) / 2**sides
    harm = (len(changed) - noise) / max(len(again), 1) * len(differing) / max(len(alone), 1)
    if by_chance > _BY_CHANCE or harm < _LEAST_HARM:
        return Found(size, 0.0, len(alone))
    for smaller in (each for each in _SMALLER if each < size):
        found = await in_packs(list(alone), smaller)
        # What is left must be little more than the noise, which makes two answers differ in either direction.
        left = sum(found.get(at, packed[at]) != alone[at] for at in alone) / len(alone)
        if left <= len(differing) / len(alone) - 0.75 * harm:
            return Found(smaller, harm, len(alone))
    return Found(1, harm, len(alone))
