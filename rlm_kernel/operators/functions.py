"""`llm_match`, `llm_dedupe` and `llm_top` as the user calls them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, cast

from ..records.batch import Batch
from ..support.awaiting import awaitable

if TYPE_CHECKING:
    from ..records.estimate import CostEstimate
    from ..records.llm import Estimable

P = ParamSpec("P")
T_co = TypeVar("T_co", covariant=True)


class _Job(Protocol[T_co]):
    def run(self) -> T_co: ...
    def estimate(self) -> CostEstimate: ...


def _operator(prepare: Callable[P, _Job[T_co]]) -> Estimable[P, T_co]:
    @wraps(prepare)
    def run(*arguments: P.args, **options: P.kwargs) -> T_co:
        return prepare(*arguments, **options).run()

    def estimate(*arguments: P.args, **options: P.kwargs) -> CostEstimate:
        """With the same arguments, send nothing and give what it would cost, as `llm_map.estimate` does."""
        return prepare(*arguments, **options).estimate()

    vars(run).update(aio=awaitable(run), estimate=estimate)
    return cast("Estimable[P, T_co]", run)


@_operator
def llm_match(
    instruction: str, left: Iterable[Any], right: Iterable[Any], *, candidates: int = 10, **options: Any
) -> _Job[Batch]:
    """A `Batch` with a slot for each row of `left`: the index label of its match in `right`, or None.

    Code finds the `candidates` that are spelled most alike, and the model chooses. A correction may name any row
    of `right`, and an audit gives `.precision` and `.recall`. The other keywords are those of `llm_map`.

    >>> ours["match"] = llm_match("The same product?", ours.name, theirs.title).to_pandas()
    """
    from .matching import Matching

    return Matching(instruction, left, right, candidates, options)


@_operator
def llm_dedupe(
    instruction: str, records: Iterable[Any], *, candidates: int = 10, **options: Any
) -> _Job[Batch]:
    """For each record, the index label of the first record that is the same thing. The keywords are `llm_map`'s.

    >>> df["company"] = llm_dedupe("The same company?", df.name).to_pandas()
    """
    from .duplicates import Deduplication

    return Deduplication(instruction, records, candidates, options)


@_operator
def llm_top(instruction: str, records: Iterable[Any], k: int, **options: Any) -> _Job[list[Any]]:
    """The index labels of the best `k` records, best first. The keywords are those of `llm_map`.

    >>> df.loc[llm_top("The most severe ticket.", df.text, 20)]
    """
    from .ranking import Ranking

    return Ranking(instruction, records, k, options)
