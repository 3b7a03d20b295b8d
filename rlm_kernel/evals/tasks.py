"""`Task` and `Suite`: questions with known answers, and the user's own from a file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import date, time
from pathlib import Path
from typing import Any

from .. import values
from ..errors import ConfigError
from ..inputs import context as contexts
from ..inputs import tables
from ..inputs.fingerprint import fingerprint
from ..inputs.folder import Folder
from ..run.loop.question import check_query
from ..support.text import digest
from . import scorers
from .scorers import Scorer

Lengths = int | str | Iterable[int | str]


@dataclass(frozen=True)
class Task:
    """A question with a known answer. Only `query` and `context` reach a model.

    `context` may be a function without arguments that makes it, so that it is in memory only while in use.
    `scorer` is a name, or a function of the answer and the expected answer that gives 0 to 1.
    `length` is what the report groups by; by default, the characters of the context.
    """

    id: str
    query: str
    context: Any = field(repr=False)
    answer: Any = field(repr=False)
    _: KW_ONLY
    scorer: str | Scorer = field(default="auto", repr=False)
    length: int | None = None

    def __post_init__(self) -> None:
        check_query(self.query)
        object.__setattr__(self, "id", str(self.id))


@dataclass(frozen=True)
class Suite(Sequence[Task]):
    """Tasks and where they came from. `options` say which tasks these are; a resume needs the same."""

    name: str
    tasks: list[Task] = field(repr=False)
    options: dict[str, Any] = field(default_factory=dict)
    revision: str | None = None
    unit: str = "characters"  # Of a task's length.
    caveat: str = ""  # Shown beside every result.

    def __post_init__(self) -> None:
        if not self.tasks:
            raise ConfigError(f"There are no tasks in {self.name}.")
        if odd := [task for task in self.tasks if not isinstance(task, Task)]:
            raise ConfigError(f"Each task must be a Task, not a {type(odd[0]).__name__}.")
        id, uses = Counter(task.id for task in self.tasks).most_common(1)[0]
        if uses > 1:
            raise ConfigError(f"{uses} tasks of {self.name} have the id {id!r}. Give each its own.")

    @classmethod
    def of(cls, tasks: Suite | Iterable[Task]) -> Suite:
        if isinstance(tasks, Suite):
            return tasks
        if isinstance(tasks, str | Path):
            raise ConfigError(f"evaluate takes tasks, such as sniah() or load_tasks({str(tasks)!r}).")
        listed = cls("tasks", list(tasks)).tasks
        # A list has no name, so its first task identifies it. Tasks can then be appended before a resume.
        return cls("tasks", listed, {"first": digest(listed[0].id, listed[0].query)})

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, index: Any) -> Any:
        return self.tasks[index]


@dataclass(frozen=True)
class Loaded:
    """A task's context, its length, and the hash by which a changed task is found out."""

    context: Any
    length: int
    hash: str


def load(task: Task) -> Loaded:
    context, _ = contexts.load(task.context() if callable(task.context) else task.context)
    whole: Any
    if isinstance(context, Folder):
        whole, length = context, sum(context.sizes.values())
    elif isinstance(context, Path):
        whole, length = context, context.stat().st_size
    else:
        whole = values.as_text(context)  # As text, since a fingerprint only samples a collection.
        length = len(whole)
    # So that a resume cannot mix two scorers.
    scorer = [] if task.scorer == "auto" else [scorers.name_of(task.scorer)]
    hashed = digest(task.query, fingerprint(whole), values.jsonable(task.answer), *scorer)
    return Loaded(context, length if task.length is None else task.length, hashed)


def parse_lengths(given: Lengths) -> list[int]:
    """Whole numbers, from numbers or from text such as `8K,1M`, where K is 1,024."""
    items = [given] if isinstance(given, int | str) else given
    lengths = []
    for word in ",".join(map(str, items)).split(","):
        if not (found := re.fullmatch(r"([1-9][\d_]*)([KM]?)B?", word.strip().upper())):
            raise ConfigError(f"{word!r} is no length, in {given!r}. Write it as 8192, 8K or 1M.")
        lengths.append(int(found[1].replace("_", "")) * {"": 1, "K": 2**10, "M": 2**20}[found[2]])
    return sorted(set(lengths))


def load_tasks(file: str | Path, *, scorer: str | Scorer = "auto") -> Suite:
    """The user's own tasks: a JSONL, CSV or Parquet file of `query`, `context` and `answer`.

    A row may have an `id`, and in place of `context` a `context_file`, a path from the file's own folder.
    """
    path, score = Path(file).expanduser(), scorers.find(scorer)
    tasks: dict[str, Task] = {}
    for number, row in enumerate(tables.read(path, ["query", "answer"]).rows, 1):
        id = str(number) if row.get("id") in (None, "") else row.text("id").strip()
        if id in tasks:
            raise row.error(f"an earlier row has the id {id!r} too. Give each its own")
        if isinstance(answer := row.need("answer"), str | date | time):
            answer = row.text("answer").strip()
        tasks[id] = Task(id, row.text("query"), _context(row, path.parent), answer, scorer=score)
    return Suite(path.name, list(tasks.values()), {"scorer": scorers.name_of(scorer)})


def _context(row: tables.Row, folder: Path) -> Any:
    if not row.get("context_file"):
        return row.need("context")
    if row.get("context"):
        raise row.error("it has both 'context' and 'context_file'. Keep one")
    path = (folder / Path(row.text("context_file").strip()).expanduser()).absolute()
    if not path.exists():
        raise row.error(f"its context_file {path} does not exist")
    return path
