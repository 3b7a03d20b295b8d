"""`llm_top`: rates every record, and has the leaders ranked against each other, the better ones again and again."""

from __future__ import annotations

from itertools import combinations, pairwise
from typing import Any

from ..errors import require, whole_number
from ..records.estimate import CostEstimate
from ..records.llm import llm_map
from ..records.rows import as_candidates
from ..support.text import digest
from .common import Table, answers, check, on_one_budget, renamed, scaled

_RATE = "{}\n\nRate the record for this, from 1 to 10. Keep 9 and 10 for the few that stand out most."
_RANK = "{}\n\nRank the candidates for this. Answer with all their numbers, starting with the one that stands out most."
_RATING = {"type": "integer", "minimum": 1, "maximum": 10}
_WINDOW = 8  # Records that are ranked together.
_LEADERS, _KEPT = 0.2, 0.62  # The shares that go on after the rating, and after each round.
_FINALS = 8  # Rounds among the last few.
_USUAL_COST = 1.6  # In first passes.


class Ranking:
    def __init__(self, instruction: str, records: Any, k: int, options: dict[str, Any]) -> None:
        check("llm_top", instruction, options, "sample")
        self._instruction, self._options, self._k = instruction, options, whole_number("k", k, 1)
        self._table = Table(records, "records")
        self._table.require_unique_labels()

    def _rate(self, function: Any) -> Any:
        records = [self._table.records[at] for at in self._table.distinct]
        return function(_RATE.format(self._instruction), records, returns=_RATING, **self._options)

    def estimate(self) -> CostEstimate:
        return scaled(
            self._rate(llm_map.estimate),
            _USUAL_COST + _FINALS * 2 * self._k / max(len(self._table.distinct), 2 * self._k),
        )

    def run(self) -> list[Any]:
        table = self._table
        rank = {table.keys[at]: nth for nth, at in enumerate(on_one_budget(self._best))}
        ranked = sorted(
            (at for at, key in enumerate(table.keys) if key in rank), key=lambda at: rank[table.keys[at]]
        )
        return [table.labels[at] for at in ranked[: self._k]]

    def _best(self) -> list[int]:
        """The positions of the best distinct records, best first."""
        table, k = self._table, self._k
        ratings = dict(zip(table.distinct, answers(self._rate(llm_map), "llm_top"), strict=True))
        field = sorted(ratings, key=lambda at: -ratings[at])
        # All that tie with the kth go on, and as a rating is rough, some that come close.
        bar = ratings[field[:k][-1]] if field else 0
        close = min(sum(rating >= bar - 2 for rating in ratings.values()), round(_LEADERS * len(field)))
        field = field[: max(sum(rating >= bar for rating in ratings.values()), close, 3 * k)]
        wins: list[tuple[int, int]] = []
        finals = 0
        while len(field) > 1 and finals < _FINALS:
            is_final = len(field) <= max(2 * k, _WINDOW)
            # The last rounds put neighbours together, to settle their order.
            mixed = field if finals > 1 else sorted(field, key=lambda at: digest(len(wins), table.keys[at]))
            # Every other final starts with half a window, so that neighbours across a border meet.
            wins += self._compare(mixed, len(wins), first_window=_WINDOW // 2 if finals % 2 else _WINDOW)
            strength = _strengths(ratings, wins)
            field.sort(key=lambda at: -strength[at])
            if len(field) <= _WINDOW:
                break
            if is_final:
                finals += 1
            field = field[: max(round(_KEPT * len(field)), 2 * k, _WINDOW)]
        return field[:k]

    def _compare(self, field: list[int], seed: int, first_window: int) -> list[tuple[int, int]]:
        """Have windows of these records ranked, and give each pair with its better one first."""
        table = self._table
        starts = [0, *range(first_window, len(field) - 1, _WINDOW), len(field)]
        windows = [
            sorted(field[first:end], key=lambda at: digest("window", seed, table.keys[at]))
            for first, end in pairwise(starts)
        ]
        asked = [as_candidates(table.records[at] for at in each) for each in windows]
        options = renamed(self._options, "ranks")
        returns = {
            "type": "array",
            "items": {"type": "integer", "minimum": 1, "maximum": _WINDOW + 1},
            "minItems": 1,
            "uniqueItems": True,
        }
        orders = answers(
            llm_map(_RANK.format(self._instruction), asked, returns=returns, **options), "llm_top"
        )
        wins: list[tuple[int, int]] = []
        for window, order in zip(windows, orders, strict=True):
            named = [window[nth - 1] for nth in order if nth <= len(window)]
            wins += combinations(named, 2)
            wins += ((one, other) for one in named for other in window if other not in named)
        return wins


def _strengths(ratings: dict[int, int], wins: list[tuple[int, int]]) -> Any:
    """By position, Bradley and Terry's strengths. A rating counts as two even games against a record of that worth."""
    numpy, size = require("numpy", "tables"), max(ratings) + 1
    better, worse = numpy.reshape(wins, (-1, 2)).astype(int).T
    usual = numpy.ones(size)
    usual[list(ratings)] = 1.5 ** numpy.array(list(ratings.values()))
    strength, won = usual, numpy.bincount(better, minlength=size) + 1
    for _ in range(100):
        shares = 1 / (strength[better] + strength[worse])
        games = numpy.bincount(better, shares, size) + numpy.bincount(worse, shares, size)
        strength = won / (games + 2 / (strength + usual))
    return strength
