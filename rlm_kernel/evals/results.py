"""The results file of an evaluation: its lines, how they are read, and how they are appended.

It is stored data that every later release must open (docs/evaluation.md): add fields only with defaults.
"""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ..core import masking
from ..core.errors import ConfigError, TraceError, require
from ..core.text import head
from ..views import store

FORMAT = 1
_FOLDER = "evals"


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The first line: what must stay the same for results to share a mean."""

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
    """The most that one attempt at a task has used. Its latest line stands."""

    attempt: str
    tokens: int
    cost: float


@dataclass(frozen=True, kw_only=True)
class Result:
    """One task under one strategy. `cause` is None if it gave an answer that could be scored.

    Tokens and cost are as the provider reported them, and None where it did not. `trace` is a folder,
    from that of the results file. `caveats` must be shown wherever the score is.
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
_KINDS: dict[str, Any] = {"setup": Setup, "plan": Plan, "spend": Spend, "result": Result}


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
        return {
            name: sum(each.score for each in group) / len(group) for name, group in self._groups().items()
        }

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

    def _groups(self) -> dict[str, list[Result]]:
        groups: dict[str, list[Result]] = {name: [] for name in self.planned}
        for result in self:
            groups.setdefault(result.strategy, []).append(result)
        return {name: group for name, group in groups.items() if group}

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each result."""
        return require("pandas", "tables").DataFrame(map(asdict, self))

    def __repr__(self) -> str:
        scores = ", ".join(f"{name} {score:.3f}" for name, score in self.scores.items()) or "none yet"
        remarks = "".join(f" | {text}" for text in (self.stopped, *self.caveats) if text)
        return f"<Results of {self.setup.model} on {self.setup.suite}, {len(self):,} runs: {scores}{remarks}>"


def folder_in(trace_dir: Path) -> Path:
    """Where results go by default. It is made as a run's folder is: private, and hidden from git."""
    try:
        return store._make(trace_dir, _FOLDER)
    except OSError as error:
        raise _unwritable(trace_dir, error) from None


def mark_latest(path: Path, trace_dir: Path | None) -> None:
    """Note where the latest results lie, as `output` may be anywhere. They do not depend on this note."""
    if trace_dir:
        with suppress(OSError, ConfigError):
            folder = folder_in(trace_dir)
            (folder / "latest").write_bytes(os.fsencode(os.path.relpath(path, folder)))


def latest(trace_dir: Path | None) -> Path:
    if trace_dir:
        with suppress(OSError):
            folder = trace_dir.expanduser() / _FOLDER
            return Path(os.path.abspath(folder / os.fsdecode((folder / "latest").read_bytes())))
    raise TraceError(
        f"There are no results under {trace_dir}. Run `rlm-kernel eval`, or name a results file."
    )


def load_results(path: str | Path) -> Results:
    """Open a results file of this or an earlier release. It may still be growing."""
    path = Path(path).expanduser()
    try:
        data = path.read_bytes()
    except OSError as error:
        raise TraceError(f"Cannot read the results in {path}: {error.strerror}.") from None
    lines = [(number, text) for number, text in enumerate(_whole(data).split(b"\n"), 1) if text.strip()]
    results = Results(path.absolute(), _setup(path, lines[0][1] if lines else b""))
    for number, text in lines[1:]:
        try:
            fields = json.loads(text)
            if kind := _KINDS.get(fields["kind"]):  # A later release may add kinds that can be skipped.
                results._apply(_adapter(kind).validate_python(fields))
        except (ValueError, KeyError, TypeError) as error:
            raise TraceError(
                f"{path}, line {number} is damaged ({_reason(error)}). Mend or delete that line."
            ) from None
    return results


def _whole(data: bytes) -> bytes:
    """`data` up to and with its last whole line. A writer that was killed may have left part of one."""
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
        setup: Setup = _adapter(Setup).validate_python(fields)
    except (ValueError, KeyError, TypeError):
        raise TraceError(f"{path} is not a results file of `rlm-kernel eval`.") from None
    return setup


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _reason(error: Exception) -> str:
    if hasattr(error, "errors"):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return head(repr(error), 120)


def _encode(line: Line) -> bytes:
    fields = {"kind": type(line).__name__.lower(), **asdict(line)}
    return json.dumps(masking.mask_json(fields)).encode() + b"\n"


class Writer:
    """Appends to a results file from any thread, and keeps `results` in step with it."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self._lock = threading.Lock()

    def append(self, line: Line) -> None:
        with self._lock:
            try:
                with self.results.path.open("ab") as file:
                    file.write(_encode(line))
                    file.flush()
                    os.fsync(file.fileno())  # Money is spent on the strength of a `Spend` line.
            except OSError as error:
                raise _unwritable(self.results.path, error) from None
            self.results._apply(line)


def _unwritable(path: Path, error: OSError) -> ConfigError:
    return ConfigError(f"Cannot write results to {path}: {error.strerror}.")


@contextmanager
def writing(path: Path, setup: Setup) -> Iterator[Writer]:
    """Start the file, or take it up where it ended. One process at a time may."""
    from filelock import FileLock, Timeout

    lock = FileLock(path.with_name(f".{path.name}.lock"), blocking=False)
    try:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            if not path.exists() or not path.read_bytes():
                path.write_bytes(_encode(setup))
            results = load_results(path)
            _check_same(results, setup)
            with path.open("r+b") as file:
                file.seek(len(_whole(file.read())) - 1)
                file.write(b"\n")
                file.truncate()
        except Timeout:
            raise ConfigError(
                f"Another evaluation is writing {path}. Wait, or give another output."
            ) from None
        except OSError as error:
            raise _unwritable(path, error) from None
        yield Writer(results)
    finally:
        lock.release()


def _check_same(results: Results, setup: Setup) -> None:
    def flat(each: Setup) -> dict[str, Any]:
        named = {"suite": each.suite, "model": each.model, "sub_model": each.sub_model}
        return dict(masking.mask_json(json.loads(json.dumps(named | each.options | each.settings))))

    then, now = flat(results.setup), flat(setup)
    for name in then | now:
        if then.get(name) != now.get(name):
            was, wanted = (head(repr(side[name]), 80) if name in side else "not set" for side in (then, now))
            raise ConfigError(
                f"In {results.path}, {name} is {was}, and now it is {wanted}. "
                "Their results cannot share a mean: give another output."
            )
