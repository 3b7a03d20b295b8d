"""`llm_match`, `llm_dedupe` and `llm_top` as the user calls them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..records.batch import Batch
from ..records.llm import Plan, estimable


@estimable
def llm_match(
    instruction: str, left: Iterable[Any], right: Iterable[Any], *, candidates: int = 10, **options: Any
) -> Plan[Batch]:
    """A `Batch` with a slot for each row of `left`: the index label of its match in `right`, or None.

    Code finds the `candidates` that are spelled most alike, and the model chooses. A correction may name any row
    of `right`, and an audit gives `.precision` and `.recall`. The other keywords are those of `llm_map`.

    >>> ours["match"] = llm_match("The same product?", ours.name, theirs.title).to_pandas()
    """
    from .matching import Matching

    return Matching(instruction, left, right, candidates, options)


@estimable
def llm_dedupe(
    instruction: str, records: Iterable[Any], *, candidates: int = 10, **options: Any
) -> Plan[Batch]:
    """For each record, the index label of the first record that is the same thing. The keywords are `llm_map`'s.

    >>> df["company"] = llm_dedupe("The same company?", df.name).to_pandas()
    """
    from .duplicates import Deduplication

    return Deduplication(instruction, records, candidates, options)


@estimable
def llm_top(instruction: str, records: Iterable[Any], k: int, **options: Any) -> Plan[list[Any]]:
    """The index labels of the best `k` records, best first. The keywords are those of `llm_map`.

    >>> df.loc[llm_top("The most severe ticket.", df.text, 20)]
    """
    from .ranking import Ranking

    return Ranking(instruction, records, k, options)
