"""Loads Oolong's tasks, from Hugging Face or from local files with the same columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ..errors import ConfigError, require
from ..inputs import tables
from ..inputs.tables import Row
from ..support.text import head
from . import oolong_rules
from .tasks import Lengths, Suite, Task, parse_lengths

# `context_window_text_with_labels` holds the gold of every question, so it is never even read.
_SYNTH_COLUMNS = ["id", "dataset", "context_len", "context_window_text", "question", "answer", "answer_type"]
_REAL_COLUMNS = ["id", "context_window_text", "question", "answer"]
# Each filter as a test of a column, by which Parquet's row groups that cannot match are not downloaded.
_PARQUET_TESTS = {
    "subset": ("dataset", "in"),
    "lengths": ("context_len", "in"),
    "min_length": ("context_len", ">="),
    "max_length": ("context_len", "<="),
}

Filter = dict[str, Any]  # The filters that were given, by keyword.


def oolong_synth(
    file: str | Path | None = None,
    *,
    subset: str | Iterable[str] = (),
    lengths: Lengths = (),
    min_length: int | str | None = None,
    max_length: int | str | None = None,
    split: str = "validation",
    revision: str | None = None,
) -> Suite:
    """Oolong-synth, from Hugging Face, or from `file`: a file with its columns, or a copy of its repository.

    `subset` filters on the `dataset` column, and the lengths on `context_len`, which is in tokens.
    """
    wanted = _filter(subset, lengths, min_length, max_length)
    tests = [(*_PARQUET_TESTS[name], value) for name, value in wanted.items()]
    load_options = {"split": split, "streaming": True, "columns": _SYNTH_COLUMNS, "filters": tests or None}
    found, revision = _rows("oolong-synth", file, _SYNTH_COLUMNS, revision, load_options)
    tasks = _select(found, wanted, "dataset", _synth_task, f"{file or 'Oolong-synth'}, split {split}")
    options = wanted | {"split": split} | ({"file": Path(file).name} if file else {})
    return Suite("oolong-synth", tasks, options, revision, unit="tokens")


def oolong_real(
    file: str | Path | None = None,
    *,
    subset: str | Iterable[str] = (),
    min_length: int | str | None = None,
    max_length: int | str | None = None,
    config: str = "dnd",
    split: str = "test",
    revision: str | None = None,
) -> Suite:
    """Oolong-real, from Hugging Face, or from `file`: a file with its columns, or a copy of its repository.

    `subset` filters on the `question_type` column, and the lengths on the context's characters.
    """
    wanted = _filter(subset, (), min_length, max_length)
    # It is JSONL, which no filter can skip through: so it is downloaded once, and not at every resume.
    found, revision = _rows("oolong-real", file, _REAL_COLUMNS, revision, {"name": config, "split": split})
    tasks = _select(found, wanted, "question_type", _real_task, f"{file or 'Oolong-real'}, split {split}")
    options = wanted | {"config": config, "split": split} | ({"file": Path(file).name} if file else {})
    return Suite("oolong-real", tasks, options, revision)


def _filter(
    subset: str | Iterable[str], lengths: Lengths, least: Lengths | None, most: Lengths | None
) -> Filter:
    names = subset.split(",") if isinstance(subset, str) else subset
    given = {
        "subset": sorted({name.strip() for name in names}),
        "lengths": lengths and parse_lengths(lengths),
        "min_length": least and parse_lengths(least)[0],
        "max_length": most and parse_lengths(most)[0],
    }
    return {name: value for name, value in given.items() if value}


def _keeps(wanted: Filter, subset: str, length: int) -> bool:
    listed = subset in wanted.get("subset", [subset]) and length in wanted.get("lengths", [length])
    return listed and wanted.get("min_length", 0) <= length <= wanted.get("max_length", length)


def _synth_task(row: Row, context: str) -> Task:
    question, answer = row.text("question"), row.need("answer")
    answer = repr(answer) if isinstance(answer, list) else row.text("answer").strip()
    try:
        oolong_rules.synth_gold(answer)
    except ValueError as error:
        raise row.error(f"its answer {head(answer, 60)!r} cannot be read: {error}") from None
    if not (length := row.text("context_len").strip().removesuffix(".0")).isdecimal():
        raise row.error(f"its context_len {head(length, 60)!r} is no whole number")
    scorer = oolong_rules.Synth(question, row.text("answer_type").strip())
    return Task(row.text("id"), question, context, answer, scorer=scorer, length=int(length))


def _real_task(row: Row, context: str) -> Task:
    question, answer = row.text("question"), str(row.need("answer"))
    return Task(row.text("id"), question, context, answer, scorer="oolong-real", length=len(context))


def _select(
    found: Iterable[Row], wanted: Filter, column: str, make: Callable[[Row, str], Task], source: str
) -> list[Task]:
    tasks, seen = [], set()
    contexts: dict[str, str] = {}  # Many questions share each context, which is then in memory once.
    for row in found:
        text, subset = row.text("context_window_text"), str(row.get(column) or "").strip()
        task = make(row, contexts.get(text, text))
        seen.add((subset, task.length or 0))
        if _keeps(wanted, subset, task.length or 0):
            contexts.setdefault(text, text)
            tasks.append(task)
    if not tasks:
        asked = ", ".join(f"{name}={value}" for name, value in wanted.items())
        there = "Check the filter and split."
        if seen:
            columns = (sorted(set(values)) for values in zip(*seen, strict=True))
            subsets, lengths = (head(", ".join(map(str, values)), 200) for values in columns)
            there = f"It has the subsets {subsets} and the lengths {lengths}."
        raise ConfigError(f"No row of {source} matches {asked or 'at all'}. {there}")
    return tasks


def _rows(
    name: str, file: str | Path | None, columns: list[str], revision: str | None, load_options: dict[str, Any]
) -> tuple[Iterable[Row], str | None]:
    """The rows, and the commit that they are from if that is known."""
    if file is not None:
        if revision is not None:
            raise ConfigError("A revision is one on Hugging Face: give that or a file, not both.")
        path = Path(file).expanduser()
        if path.is_dir():
            return _streamed(str(path.absolute()), load_options), None
        return tables.read(path, columns).rows, None
    repository, hub = f"oolongbench/{name}", require("huggingface_hub", "eval")
    require("datasets", "eval")
    try:
        commit = hub.dataset_info(repository, revision=revision, timeout=30).sha
    except Exception as error:  # Its errors share no base class.
        raise _unreadable(repository, error) from error
    return _streamed(repository, load_options | {"revision": commit}), commit


def _streamed(repository: str, load_options: dict[str, Any]) -> Iterator[Row]:
    datasets = require("datasets", "eval")
    try:
        for number, cells in enumerate(datasets.load_dataset(repository, **load_options), 1):
            yield Row(f"{repository}, row {number}", cells)
    except Exception as error:
        raise _unreadable(repository, error) from error


def _unreadable(repository: str, error: Exception) -> ConfigError:
    said = head(" ".join(str(error).split()), 300)
    return ConfigError(
        f"Cannot load {repository} ({said}). A local file with its columns can be given instead."
    )
