"""Prints an evaluation's progress to stderr, with a line for each result."""

from __future__ import annotations

import sys

from ..views.format import money, printable
from ..views.text_table import console
from .results import Result, Results


class Progress:
    def __init__(self, results: Results, done: int, total: int, quiet: bool) -> None:
        self._results, self._done, self._total = results, done, total
        self._console = console(sys.stderr, quiet=quiet)
        self._said: set[str] = set()

    def say(self, text: str) -> None:
        if text and text not in self._said:
            self._said.add(text)
            self._console.out(printable(text), highlight=False)

    def add(self, result: Result) -> None:
        self._done += 1
        for caveat in result.caveats:
            self.say(caveat)
        cause = f" ({result.cause})" if result.cause else ""
        self.say(
            f"[{self._done}/{self._total}] {result.task} {result.strategy}: {result.score:.2f}{cause} | "
            f"mean {self._results.scores[result.strategy]:.3f}, cost {money(self._results.cost)}"
        )
