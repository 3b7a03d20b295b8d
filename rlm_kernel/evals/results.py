"""The results file of an evaluation: its lines, and how they are read.

It is stored data that every later release must open (docs/evaluation.md): add fields only with defaults.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..errors import TraceError, require
from ..support.text import head, plural

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The file's first line. An evaluation may add to the file only if its own setup is the same."""

    format: int = FORMAT
    suite: str
    options: dict[str, Any]
    unit: str
    model: str
    sub_model: str
    settings: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What one start or resume set out to do."""

    tasks: int
    strategies: list[str]
    revision: str | None = None
    version: str = ""
    time: float = 0


@dataclass(frozen=True, kw_only=True)
class Spend:
    """An upper bound on what one attempt at a task has used. A later line for the attempt replaces it."""

    attempt: str
    tokens: int
    cost: float


@dataclass(frozen=True, kw_only=True)
class Result:
    """One task under one strategy. `cause` is None if it gave an answer that could be scored.

    Tokens and cost are as the provider reported them, and None where it did not. `trace` is a folder,
    relative to that of the results file. `caveats` must be shown wherever the score is.
    """

    task: str
    strategy: str
    hash: str
    length: int
    score: float
    status: str
    cause: str | None = None
    error: str | None = None
    answer: Any = None
    expected: Any = None
    iterations: int = 0
    errors: int = 0  # Cells of the root that raised.
    sub_calls: int = 0
    children: int = 0
    seconds: float | None = None
    root_tokens: int | None = None
    sub_tokens: int | None = None
    tokens: int | None = None
    cost: float | None = None
    model: str = ""
    caveats: list[str] = field(default_factory=list)
    trace: str | None = None


Line = Setup | Plan | Spend | Result
_KINDS: dict[str, Any] = {kind.__name__.lower(): TypeAdapter(kind) for kind in (Setup, Plan, Spend, Result)}


class Results:
    """The results in one file, in the order in which they ended: a sequence of `Result`.

    `stopped` says why `evaluate` ended early, if the total budget ran out.
    """

    def __init__(self, path: Path, setup: Setup) -> None:
        self.path, self.setup = path, setup
        self.stopped: str | None = None
        self._plans: list[Plan] = []
        self._spent: dict[str, Spend] = {}
        self._results: dict[tuple[str, str], Result] = {}

    def _apply(self, line: Line) -> None:
        match line:
            case Plan():
                self._plans.append(line)
            case Spend():
                self._spent[line.attempt] = line
            case Result():
                self._results.setdefault((line.task, line.strategy), line)

    def __iter__(self) -> Iterator[Result]:
        return iter(self._results.values())

    def __len__(self) -> int:
        return len(self._results)

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    @property
    def planned(self) -> dict[str, int]:
        """How many tasks were asked for under each strategy."""
        planned: dict[str, int] = {}
        for plan in self._plans:
            planned |= {name: max(plan.tasks, planned.get(name, 0)) for name in plan.strategies}
        return planned

    @property
    def scores(self) -> dict[str, float]:
        """The mean score of each strategy. Failures count as zero."""
        return {name: sum(each.score for each in group) / len(group) for name, group in self.groups().items()}

    @property
    def cost(self) -> float | None:
        """The USD that providers reported for these results, or None if that is not known for one."""
        costs = [result.cost for result in self if result.cost is not None]
        return sum(costs) if len(costs) == len(self) else None

    @property
    def spent(self) -> tuple[int, float]:
        """The tokens and USD that count against the total budget, with lost calls at their worst case."""
        spends = list(self._spent.values())
        return sum(each.tokens for each in spends), sum(each.cost for each in spends)

    @property
    def caveats(self) -> list[str]:
        """What a reader of these scores must know, such as that the replies were scripted."""
        return list(dict.fromkeys(caveat for result in self for caveat in result.caveats))

    @property
    def notices(self) -> list[str]:
        """For each strategy whose runs all failed, the commonest cause and one of its errors."""
        notices = []
        for name, group in self.groups().items():
            causes = Counter(each.cause for each in group)
            if None not in causes:
                first = max(group, key=lambda each: causes[each.cause])
                error = head(first.error or "", 400)
                notices.append(f"Every {name} run failed. Task {first.task!r} ({first.cause}): {error}")
        return notices

    def revisions(self) -> list[str]:
        return list(dict.fromkeys(plan.revision for plan in self._plans if plan.revision))

    def groups(self) -> dict[str, list[Result]]:
        groups: dict[str, list[Result]] = {name: [] for name in self.planned}
        for result in self:
            groups.setdefault(result.strategy, []).append(result)
        return {name: group for name, group in groups.items() if group}

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each result."""
        return require("pandas", "tables").DataFrame(map(asdict, self))

    def __repr__(self) -> str:
        scores = ", ".join(f"{name} {score:.3f}" for name, score in self.scores.items()) or "none yet"
        count = plural(len(self), "run")
        remarks = "".join(f" | {text}" for text in (self.stopped, *self.notices, *self.caveats) if text)
        return f"<Results of {self.setup.model} on {self.setup.suite}, {count}: {scores}{remarks}>"


def load_results(path: str | Path) -> Results:
    """Open a results file of this or an earlier release. It may still be growing."""
    path = Path(path).expanduser()
    try:
        data = path.read_bytes()
    except OSError as error:
        raise TraceError(f"Cannot read the results in {path}: {error.strerror}.") from None
    lines = [(number, text) for number, text in enumerate(whole_lines(data).split(b"\n"), 1) if text.strip()]
    results = Results(path.absolute(), _setup(path, lines[0][1] if lines else b""))
    for number, text in lines[1:]:
        try:
            fields = json.loads(text)
            if kind := _KINDS.get(fields["kind"]):  # A later release may add kinds that can be skipped.
                results._apply(kind.validate_python(fields))
        except (ValueError, KeyError, TypeError) as error:
            problem = f"{path}, line {number} is damaged ({_reason(error)}). Mend or delete that line."
            raise TraceError(problem) from None
    return results


def whole_lines(data: bytes) -> bytes:
    """`data` without an incomplete last line, which a writer that was killed may have left."""
    last = data.rpartition(b"\n")[2]
    try:
        json.loads(last)
    except ValueError:
        return data[: len(data) - len(last)]
    return data + b"\n"


def _setup(path: Path, text: bytes) -> Setup:
    try:
        fields = json.loads(text)
        if fields["kind"] == "setup" and fields["format"] > FORMAT:
            raise TraceError(
                f"{path} has results format {fields['format']}, and this rlm-kernel reads up to format "
                f"{FORMAT}. Upgrade it: pip install -U rlm-kernel"
            )
        setup: Setup = _KINDS["setup"].validate_python(fields)
    except (ValueError, KeyError, TypeError):
        raise TraceError(f"{path} is not a results file of `rlm-kernel eval`.") from None
    return setup


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return head(repr(error), 120)
