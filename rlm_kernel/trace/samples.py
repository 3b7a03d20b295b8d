"""Numbers identical calls, so that each is a sample of its own and a rerun finds each one's answer."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict


class Samples:
    """The nth identical call gets the number n. One that failed leaves its number to the next, which tries again."""

    def __init__(self) -> None:
        self._lock, self._taken = threading.Lock(), Counter[object]()
        self._failed: dict[object, list[int]] = defaultdict(list)

    def take(self, call: object) -> int:
        with self._lock:
            if self._failed.get(call):
                return self._failed[call].pop()
            self._taken[call] += 1
            return self._taken[call] - 1

    def release(self, call: object, number: int) -> None:
        with self._lock:
            self._failed[call].append(number)
