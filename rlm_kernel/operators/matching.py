"""`llm_match`: code shortlists the rows of one table for each row of another, and the model chooses."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..audit.matches import Wider
from ..errors import ConfigError, whole_number
from ..records.batch import Batch, searchable
from ..records.llm import llm_map
from ..records.rows import Rows
from ..support.text import digest
from .common import Table, check
from .shortlist import Shortlist

_CHOOSE = "{}\n\nAnswer with the number of the one candidate that matches the record, or null if none does."
_WIDE, _REACH = 50, 1500  # A wider search takes so many candidates a time, and so many in all.


class Matching:
    def __init__(
        self, instruction: str, left: Any, right: Any, candidates: int, options: dict[str, Any]
    ) -> None:
        check("llm_match", instruction, options)
        self._instruction, self._options = _CHOOSE.format(instruction), options
        self._count = whole_number("candidates", candidates, 1)
        rows, self._right = Table(left, "left"), Table(right, "right")
        if not self._right.records:
            raise ConfigError("right has no rows to match with.")
        self._right.require_unique_labels()
        if odd := [label for label in self._right.labels if type(label) not in (int, str)]:
            raise ConfigError(
                f"The index of right must hold whole numbers or texts, not {odd[0]!r}. Call .reset_index()."
            )
        distinct = self._right.distinct
        nearest = Shortlist([self._right.texts[at] for at in distinct]).nearest(rows.texts, self._count)
        offers = [
            self._right.offer(
                record, distinct if len(distinct) <= self._count else [distinct[at] for at in found]
            )
            for record, found in zip(rows.records, nearest, strict=True)
        ]
        self._records = replace(Rows.of(offers), index=rows.index)

    def _map(self, function: Any) -> Any:
        returns = self._right.row_type(self._count, self._right.labels)
        return function(self._instruction, self._records, returns=returns, **self._options)

    def estimate(self) -> Any:
        return self._map(llm_map.estimate)

    def run(self) -> Batch:
        return searchable(self._map(llm_map), self._search)

    def _search(self, records: Sequence[Any]) -> list[Wider]:
        """Show the model all of `right` for these records, or if that is too long, a random part."""
        right = self._right
        reached = random.Random(0).sample(right.distinct, min(_REACH, len(right.distinct)))
        parts = [reached[at : at + _WIDE] for at in range(0, len(reached), _WIDE)]
        options = {name: item for name, item in self._options.items() if name not in ("sample", "per_call")}
        options["name"] = f"wider-{digest(self._instruction)[:8]}"  # So that no person's label applies.
        options["quiet"] = True  # Its table would show the reviewer which records got no match.
        asked = [right.offer(record, part) for record in records for part in parts]
        chosen: Sequence[Any] = llm_map(
            self._instruction, asked, returns=right.row_type(_WIDE, range(len(right.keys))), **options
        )
        found, chosen = [], list(chosen)
        for nth in range(len(records)):
            own = chosen[nth * len(parts) : (nth + 1) * len(parts)]
            seen = sum(len(part) for part, at in zip(parts, own, strict=True) if isinstance(at, int | None))
            found.append(
                Wider([right.records[at] for at in own if isinstance(at, int)], seen / len(right.distinct))
            )
        return found
