"""The tables of a report, each worked out from results."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import combinations, product
from pathlib import Path

from ..errors import ConfigError, TraceError
from ..support.text import plural
from ..trace import store
from ..views import format
from ..views.text_table import FileLink, TextTable
from . import statistics
from .results import Result, Results

BANDS = ("0", "0 to ¼", "¼ to ½", "½ to ¾", "¾ to 1", "1")
_EXACT_LENGTHS = 12  # With more lengths than this, tasks are grouped by powers of two.
_LISTED = 10  # Failures of each cause.

Row = list[str | FileLink]
Groups = dict[str, list[Result]]  # By strategy, and by file where there are two.


def _interval(estimate: statistics.Estimate, sign: str = "") -> list[str]:
    return [f"{estimate.mean:{sign}.3f}", f"{estimate.low:{sign}.3f} to {estimate.high:{sign}.3f}"]


def _share(part: int, whole: int) -> str:
    return f"{part:,} ({part / whole:.0%})"


def score(groups: Groups, remarks: list[str]) -> TextTable:
    rows: list[Row] = []
    for name, group in groups.items():
        estimate = statistics.mean([each.score for each in group])
        failed = sum(each.cause is not None for each in group)
        wrong = sum(each.cause is None and each.score == 0 for each in group)
        rows.append([name, f"{len(group):,}", *_interval(estimate), f"{failed:,}", f"{wrong:,}"])
    columns = ["Strategy", "Tasks", "Mean score", "95% interval", "Errors", "Wrong answers"]
    return TextTable("Score", columns, rows, "Both kinds of failure score zero and are in the mean.", remarks)


def band(score: float) -> str:
    return BANDS[0] if score == 0 else BANDS[1 + int(score * 4)]


def distribution(groups: Groups) -> TextTable:
    counts = {name: Counter(band(each.score) for each in group) for name, group in groups.items()}
    rows: list[Row] = [[name, *(f"{found[each]:,}" for each in BANDS)] for name, found in counts.items()]
    return TextTable("Score distribution", ["Strategy", *BANDS], rows)


def by_length(groups: Groups) -> tuple[bool, dict[str, dict[int, list[float]]]]:
    """Whether lengths are rounded up, and the scores of each group at each length."""
    rounded = len({each.length for group in groups.values() for each in group}) > _EXACT_LENGTHS
    found: dict[str, dict[int, list[float]]] = {name: {} for name in groups}
    for name, group in groups.items():
        for each in sorted(group, key=lambda each: each.length):
            size = 1 << max(each.length - 1, 0).bit_length() if rounded else each.length
            found[name].setdefault(size, []).append(each.score)
    return rounded, found


def length(groups: Groups, unit: str) -> TextTable:
    rounded, found = by_length(groups)
    rows: list[Row] = []
    for size in sorted({size for sizes in found.values() for size in sizes}):
        scores = (sizes.get(size) for sizes in found.values())
        cells = (f"{statistics.mean(each).mean:.3f} ({len(each):,})" if each else "" for each in scores)
        rows.append([f"{'up to ' if rounded else ''}{size:,}", *cells])
    note = "The mean score, and in brackets the number of tasks."
    return TextTable("Score by context length", [unit.capitalize(), *groups], rows, note, prose=())


def effort(groups: Groups) -> TextTable:
    measures: dict[str, tuple[str, Callable[[float], str]]] = {
        "Iterations": ("iterations", lambda number: f"{round(number, 1):,g}"),
        "Time": ("seconds", format.duration),
        "Root tokens": ("root_tokens", format.count),
        "Sub tokens": ("sub_tokens", format.count),
        "Total tokens": ("tokens", format.count),
        "Cost": ("cost", format.money),
    }
    rows: list[Row] = []
    for (title, (field, write)), (name, group) in product(measures.items(), groups.items()):
        known = [number for each in group if (number := getattr(each, field)) is not None]
        if known:
            percentiles = (statistics.percentile(known, percent) for percent in (50, 90, 99, 100))
            cells = [write(number) for number in (sum(known) / len(known), *percentiles, sum(known))]
        else:
            cells = [""] * 6
        rows.append([title, name, *cells, f"{len(group) - len(known) or ''}"])
    columns = ["Per task", "Strategy", "Mean", "Median", "90%", "99%", "Most", "Sum", "Unknown"]
    if not any(row[-1] for row in rows):
        columns, rows = columns[:-1], [row[:-1] for row in rows]
    return TextTable("Iterations, time, tokens and cost", columns, rows, prose=(0, 1))


def behaviour(groups: Groups) -> TextTable:
    habits: dict[str, Callable[[Result], bool]] = {
        "Returned at once": lambda each: each.status == "returned" and each.iterations <= 1,
        "Hit an error": lambda each: each.errors > 0,
        "Recovered from it": lambda each: each.status == "returned" and each.errors > 0,
        "Made sub-calls": lambda each: each.sub_calls > 0,
        "Recursed": lambda each: each.children > 0,
    }
    rows: list[Row] = [
        [name, *(_share(sum(map(test, group)), len(group)) for test in habits.values())]
        for name, group in groups.items()
    ]
    return TextTable("What the runs did", ["Strategy", *habits], rows)


def failures(groups: Groups, folders: dict[str, Path], shown_from: Path, *, served: bool) -> TextTable:
    """The tasks that scored zero, by cause, with links to their traces that are relative to `shown_from`.

    `folders` has the folder of each group's results file.
    If the table is `served` by Jupyter, a trace that Jupyter would refuse is linked by a copy.
    """
    places: dict[str, None] = {}
    rows: list[Row] = []
    cut = False
    for name, group in groups.items():
        causes: Groups = {}
        for each in group:
            if each.cause or each.score == 0:
                causes.setdefault(each.cause or "wrong answer", []).append(each)
        for cause, failed in sorted(causes.items(), key=lambda item: -len(item[1])):
            cut |= len(failed) > _LISTED
            for at, each in enumerate(failed[:_LISTED]):
                start = ["", "", ""] if at else [name, cause, f"{len(failed):,}"]
                link: str | FileLink = ""
                if each.trace is not None:
                    trace = folders[name] / each.trace
                    places[_relative(trace.parent, shown_from)] = None
                    link = _link(trace, shown_from, served)
                rows.append([*start, each.task, _what_happened(each), link])
    note = "" if rows else "There were none."
    if cut:
        note += f"The first {_LISTED} of each cause are listed. "
    if places:
        note += f"Traces are in {' and '.join(places)}"
    columns = ["Strategy", "Cause", "Tasks", "Task", "What happened", "Trace"]
    return TextTable("Failures by cause", columns, rows, note, prose=(0, 1, 3, 4, 5))


def _what_happened(result: Result) -> str:
    answer, expected = (format.line(repr(each), 40) for each in (result.answer, result.expected))
    return format.line(result.error, 90) if result.error else f"{answer}, not {expected}"


def _link(trace: Path, shown_from: Path, served: bool) -> str | FileLink:
    notebook = trace / store.NOTEBOOK
    if served:
        try:
            notebook = store.notebook_within_reach(trace, shown_from)
        except TraceError as error:
            return f"{trace.name}: {error}" if trace.exists() else f"{trace.name} (deleted)"
    return FileLink(trace.name, _relative(notebook, shown_from))


def _relative(path: Path, start: Path) -> str:
    return Path(os.path.relpath(path, start)).as_posix()


def pairs(first: Results, second: Results | None) -> list[tuple[str, str]]:
    """Which groups are set against each other: a file's strategies, or the same strategy in two files."""
    ours = list(first.groups())
    if second is None:
        return list(combinations(ours, 2))
    theirs = list(second.groups())
    matched = [(name, name) for name in ours if name in theirs] or product(ours, theirs)
    return [(f"A {one}", f"B {other}") for one, other in matched]


def difference(groups: Groups, compared: Iterable[tuple[str, str]], caveats: list[str]) -> TextTable:
    rows: list[Row] = []
    remarks = [*caveats]
    for one, other in compared:
        before = {(each.task, each.hash): each.score for each in groups[one]}
        after = (((each.task, each.hash), each.score) for each in groups[other])
        gains = [score - before[key] for key, score in after if key in before]
        if unpaired := len(groups[one]) + len(groups[other]) - 2 * len(gains):
            remarks.append(f"{other} and {one}: {plural(unpaired, 'result')} had no pair and stayed out.")
        if gains:
            tally = [sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains), gains.count(0)]
            estimate = _interval(statistics.difference(gains), "+")
            rows.append([f"{other} minus {one}", f"{len(gains):,}", *estimate, *(f"{n:,}" for n in tally)])
    columns = ["Scores of", "Pairs", "Difference", "95% interval", "Better", "Worse", "Same"]
    note = "Where the interval holds zero, the difference may be chance."
    return TextTable("Paired difference", columns, rows, note, remarks)


def check_pairable(first: Results, second: Results) -> None:
    if not {(each.task, each.hash) for each in first} & {(each.task, each.hash) for each in second}:
        raise ConfigError(
            f"{first.path} and {second.path} have no task in common, so nothing can be paired. "
            "Run both on the same tasks, with the same seed."
        )
