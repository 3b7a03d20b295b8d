"""`llm`, `llm_batch` and `llm_map`: checks their arguments, sends them to the run or a tree of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from inspect import signature
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, cast

from .. import values
from ..answers.failure import Failure, refuse_failures
from ..answers.returns import ReturnType
from ..errors import BudgetError, CallError, ConfigError
from ..inputs.images.prepare import is_image
from ..models.model import Model
from ..settings import validate
from ..support.awaiting import awaitable
from .batch import Batch

if TYPE_CHECKING:
    from ..inputs.images.attachments import Attachments
    from .estimate import CostEstimate
    from .ledger import Ledger
    from .request import BatchRequest
    from .rows import Records

P = ParamSpec("P")
T_co = TypeVar("T_co", covariant=True)


class Estimable(Protocol[P, T_co]):
    def __call__(self, *arguments: P.args, **options: P.kwargs) -> T_co: ...
    def estimate(self, *arguments: P.args, **options: P.kwargs) -> CostEstimate: ...
    async def aio(self, *arguments: P.args, **options: P.kwargs) -> T_co: ...


class Plan(Protocol[T_co]):
    """Work whose arguments have been checked, and of which nothing has been sent."""

    def run(self) -> T_co: ...
    def estimate(self) -> CostEstimate: ...


class WithAio(Protocol[P]):
    def __call__(self, *arguments: P.args, **options: P.kwargs) -> Any: ...
    async def aio(self, *arguments: P.args, **options: P.kwargs) -> Any: ...


def _with_aio(function: Callable[P, Any]) -> WithAio[P]:
    vars(function)["aio"] = awaitable(function)
    return cast("WithAio[P]", function)


@dataclass
class _BatchPlan:
    """A batch whose arguments have been checked. `request` has all but its records."""

    request: BatchRequest
    ledger: Ledger
    model: Any
    settings: dict[str, Any]
    sample: int | None = None

    def run(self) -> Batch:
        from . import batches
        from .batch_settings import BatchSettings

        send = batches.sender(self.request, self.model, self.settings, BatchSettings(calls_only=True))
        return batches.gather(self.ledger, send, self.sample)

    def estimate(self) -> CostEstimate:
        from . import batches

        return batches.estimate(self.request, self.ledger, self.model, self.settings, self.sample)


def estimable(plan: Callable[P, Plan[T_co]]) -> Estimable[P, T_co]:
    """Makes the function that carries out a plan, with an `estimate` that takes the same arguments."""

    @wraps(plan)
    def carry_out(*arguments: P.args, **options: P.kwargs) -> T_co:
        return plan(*arguments, **options).run()

    def estimate(*arguments: P.args, **options: P.kwargs) -> CostEstimate:
        """With the same arguments, send nothing and give `.calls`, `.input_tokens`, `.output_tokens` and `.cost`.

        `.reused` is how many records the cache has answers to. `.cost` is None for a model with no price.
        """
        return plan(*arguments, **options).estimate()

    # Help shows what the caller gets, which for a `Plan[Batch]` is a `Batch`.
    result = signature(plan).return_annotation.removeprefix("Plan[").removesuffix("]")
    for function, gives in ((carry_out, result), (estimate, "CostEstimate")):
        vars(function)["__signature__"] = signature(plan).replace(return_annotation=gives)
    vars(carry_out)["estimate"], estimate.__qualname__ = estimate, f"{plan.__name__}.estimate"
    return cast("Estimable[P, T_co]", _with_aio(carry_out))


@_with_aio
def llm(
    prompt: Any,
    *,
    returns: Any = None,
    system: str | None = None,
    model: str | Model | None = None,
    max_tokens: int | None = None,
    **settings: Any,
) -> Any:
    """Make one call to `sub_model` and give its reply. Raises `CallError` if there is none.

    The prompt is a str, an image (PIL, a figure or a file's `Path`), the `Path` of a PDF, or a list of those.
    `returns` is a type (`int`, `Literal["a", "b"]`, `list[str]`, a dataclass, a pydantic model) or a JSON
    Schema. The reply is checked against it, and asked for once more if it does not fit. Any setting
    may be a keyword. Identical calls in one cell, script or run are separate samples, and a rerun reuses them.

    >>> llm("Is this a complaint? " + ticket, returns=bool)
    """
    from .batch_settings import BatchSettings
    from .batches import sender
    from .request import Placement

    refuse_failures(prompt)
    results: list[Any] = []
    returns = ReturnType.of(returns)
    records = _prompts([prompt], lambda _: "The prompt", returns)
    made = _plan("llm", records, None, returns, model, settings, system=system, max_tokens=max_tokens)
    send = sender(made.request, model, made.settings, BatchSettings(calls_only=True))
    send(made.ledger, Placement(), lambda _, given, __: results.extend(given), set())
    if isinstance(result := results[-1], Failure):
        raise (
            BudgetError(result.message) if result.kind == "budget" else CallError(result.message, result.kind)
        )
    return result


@estimable
def llm_batch(
    prompts: Iterable[Any],
    *,
    returns: Any = None,
    system: str | None = None,
    model: str | Model | None = None,
    max_tokens: int | None = None,
    name: str | None = None,
    **settings: Any,
) -> Plan[Batch]:
    """Make many calls at once, and give a `Batch` of their replies in input order.

    An item is a prompt, or `{"prompt": ..., "input": ...}`. The options are those of `llm`. A call that
    fails leaves a `Failure`, which raises if it is used as an answer: see `.failures` and `.retry()`.

    >>> llm_batch(["Summarise: " + piece for piece in partition(text, 20_000)])
    """
    from . import rows

    given = rows.read(prompts, "prompts")
    returns = ReturnType.of(returns)
    records = _prompts(given.items(), "Item {} of prompts".format, returns)
    return _plan(
        "llm_batch",
        records,
        given.index,
        returns,
        model,
        settings,
        system=system,
        max_tokens=max_tokens,
        name=name,
    )


@estimable
def llm_map(
    instruction: str,
    records: Iterable[Any],
    *,
    per_call: int | None = None,
    sample: int | None = None,
    dedupe: bool = False,
    distill: float | None = None,
    returns: Any = None,
    system: str | None = None,
    model: str | Model | None = None,
    max_tokens: int | None = None,
    name: str | None = None,
    **settings: Any,
) -> Plan[Batch]:
    """Apply `instruction` to every record, many records a call, and give a `Batch` with one result for each.

    `records` is any iterable, a Series, or by row a frame of pandas, polars, Arrow, Dask or DuckDB. Records
    travel under ids, and those that come back missing, doubled or invalid are asked for again in smaller
    packs. `per_call` is the most in one call. With `dedupe`, identical records are asked once and share the
    answer. With `sample`, only so many random records are asked, and `.retry()` asks for the rest. With
    `distill=0.95`, a local classifier labels what it can, so that 95% of all get the model's own label. Under a
    `name` for the question, people's labels outlive a new wording. The other options are those of `llm`.
    See `.table()`, `.audit()` and `.counts()` of the result, and `llm_map.estimate`.

    >>> llm_map("What is this ticket about?", df.text, returns=Literal["billing", "bug", "other"])
    """
    from . import rows

    require_instruction("llm_map", instruction)
    given = rows.read(records, "records", by_row=True)
    details = {"instruction": instruction, "per_call": per_call, "system": system, "max_tokens": max_tokens}
    returns = ReturnType.of(returns)
    read = rows.Records(given, at_once=sample is None, quoted=bool(returns and returns.has_quotes))
    return replace(
        _plan(
            "llm_map",
            read,
            given.index,
            returns,
            model,
            settings,
            dedupe=True if distill else dedupe,
            distill=distill or None,
            name=name,
            **details,
        ),
        sample=sample,
    )


def require_instruction(function: str, instruction: object) -> None:
    refuse_failures(instruction)
    if not isinstance(instruction, str) or not instruction.strip():
        raise ConfigError(
            f"{function} takes the instruction first, as a str, not {values.preview(instruction, 60)}."
        )


def from_labels(records: Iterable[Any], values: Any, *, returns: Any, name: str | None = None) -> Batch:
    """A `Batch` of labels that came from anywhere, to correct, audit, compare and count.

    `values` has one for each record: in their order, or as a Series or mapping by their index. A blank leaves a
    `Failure`. `records`, `returns` and `name` are as for `llm_map`.

    >>> Batch.from_labels(df.text, df.old_topic, returns=Topic, name="topic")
    """
    from .from_labels import batch

    return batch(records, values, returns, name)


Batch.from_labels = staticmethod(from_labels)


def _prompts(items: list[Any], name: Callable[[int], str], wanted: ReturnType | None) -> Records:
    from .rows import Records, Rows

    for at, item in enumerate(items):
        is_pair = isinstance(item, Mapping) and "prompt" in item and item.keys() <= {"prompt", "input"}
        if not _is_prompt(item["prompt"] if is_pair else item):
            raise ConfigError(
                f"{name(at)} must be a str, an image, a list of those or {{'prompt': ..., 'input': ...}}, "
                f"not {values.preview(item, 80)}."
            )
    return Records(Rows.of(items), at_once=True, render=_text, quoted=bool(wanted and wanted.has_quotes))


def _is_prompt(value: Any) -> bool:
    parts = value if isinstance(value, list) and value else [value]
    return all(isinstance(part, str | PurePath) or is_image(part) for part in parts)


def _text(item: Any, attachments: Attachments) -> str:
    if type(item) is str:
        return item
    prompt, given = (item["prompt"], item.get("input")) if isinstance(item, Mapping) else (item, None)
    parts = [attachments.convert(part) for part in (prompt if isinstance(prompt, list) else [prompt])]
    return "\n\n".join(parts if given is None else [*parts, attachments.text(given)])


def _plan(
    kind: Any,
    records: Records,
    index: Any,
    returns: Any,
    model: Any,
    settings: dict[str, Any],
    **details: Any,
) -> _BatchPlan:
    from .ledger import Ledger
    from .request import BatchRequest

    refuse_failures(details)
    return_type = ReturnType.of(returns)
    if return_type:
        return_type.require_json("A model's reply")
    checked = validate(settings)
    request = BatchRequest(
        kind, [], repeat=checked.get("repeat"), afresh=not checked.get("cache", True), **details
    )
    return _BatchPlan(
        request, Ledger(kind, records, index, return_type, system=request.system), model, settings
    )
