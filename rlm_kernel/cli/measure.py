"""The commands that measure: `compare`, `eval` and `analyze`."""

from __future__ import annotations

import inspect
import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import BudgetError, ConfigError, RLMError, suggestion
from ..settings import resolve
from ..views.format import place, printable
from .asking import returns_option, returns_schema
from .options import given, put_json, read_inputs, setting_options

if TYPE_CHECKING:
    from ..evals.tasks import Suite
    from ..views.text_table import TextTable

_FILE = click.Path(path_type=Path)
_SCORER_HELP = "auto (the default), exact, contains, number, f1, oolong-real, or FILE.py:FUNCTION."
_TASK_OPTIONS = {
    "file": "The labelled file for counting, or a local copy of Oolong.",
    "lengths": "As 8K,1M: characters for sniah and counting, tokens for oolong-synth.",
    "count": "Tasks at each length, for sniah and counting.  [default: 5]",
    "seed": "For sniah and counting.  [default: 0]",
    "subset": "Oolong's data sets or question types, as trec_coarse,spam.",
    "min_length": "The shortest Oolong context to take.",
    "max_length": "The longest Oolong context to take.",
    "split": "Oolong's split.  [default: validation for synth, test for real]",
    "config": "Of oolong-real: dnd (the default) or toy_dnd.",
    "revision": "Of Oolong on Hugging Face.  [default: the latest]",
    "text_column": "Of the labelled file.  [default: text]",
    "label_column": "Of the labelled file.  [default: label]",
    "scorer": f"For your own tasks: {_SCORER_HELP}",
}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _task_options(command: Any) -> Any:
    for name, text in reversed(_TASK_OPTIONS.items()):
        kind = int if name in ("count", "seed") else str
        command = click.option(_flag(name), type=kind, help=text)(command)
    return command


def _print(*tables: TextTable) -> None:
    from ..views.text_table import console

    for at, table in enumerate(tables):
        if at:
            console(sys.stdout).print()
        console(sys.stdout).print(table)


@click.command()
@click.argument("query")
@click.argument("paths", nargs=-1)
@click.option("--expected", help="The right answer, as text or JSON, to score each lane against.")
@click.option("--scorer", default="auto", help=_SCORER_HELP)
@returns_option
@click.option("--json", "as_json", is_flag=True, help="Print the lanes as JSON.")
@setting_options
def compare(
    query: str,
    paths: tuple[str, ...],
    expected: Any,
    scorer: str,
    returns: str | None,
    as_json: bool,
    **keywords: Any,
) -> None:
    """Answer QUERY about PATHS or stdin three ways: direct, code only and RLM."""
    from ..evals.compare import run_lanes
    from ..run.rlm import rlm

    with suppress(ValueError):
        expected = expected and json.loads(expected)
    context, schema = read_inputs(paths), returns_schema(returns)
    lanes, interrupted = run_lanes(
        rlm, query, context, expected=expected, scorer=scorer, returns=schema, **given(keywords)
    )
    if as_json:
        put_json(lanes.summary())
    else:
        _print(lanes.table)
        for name, run in lanes.items():
            if run.path:
                click.echo(printable(f"Trace of {name}: {place(run.path / 'trace.ipynb')}"), err=True)
    if interrupted:
        raise KeyboardInterrupt
    if all(run.status != "returned" for run in lanes.values()):
        raise RLMError("No lane gave an answer.")


@click.command("eval")
@click.argument("tasks")
@_task_options
@click.option("--strategies", default="rlm", show_default=True, help="Any of direct,code,rlm, or all.")
@click.option("--limit", type=int, help="Take only the first so many tasks.")
@click.option("--parallel", type=int, help="Runs at once.  [default: 4, or the threads of the Dask workers]")
@click.option("--budget", type=float, help="USD for all the runs in the results file together.")
@click.option("--budget-tokens", type=int, help="Tokens for all of them together.")
@click.option("--output", "-o", type=_FILE, help="The results file.  [default: one under the trace folder]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster of this scheduler.")
@setting_options
def eval_command(tasks: str, **keywords: Any) -> None:
    """Score a model on TASKS. The same command again resumes.

    TASKS is sniah, oolong-synth, oolong-real, counting, or your own JSONL file of query, context and answer.
    The limits among the settings, such as --max-cost, hold for each run; --budget holds for all together.
    """
    from .. import evals

    suite = _suite(tasks, given({name: keywords.pop(name) for name in _TASK_OPTIONS}))
    results = evals.evaluate(suite, **given(keywords))
    if results:
        _print(evals.analyze(results).tables["score"])
    if results.stopped:
        raise BudgetError(results.stopped)


def _suite(tasks: str, options: dict[str, Any]) -> Suite:
    from .. import evals

    makers: dict[str, Any] = {
        "sniah": evals.sniah,
        "oolong-synth": evals.oolong_synth,
        "oolong-real": evals.oolong_real,
        "counting": evals.counting,
    }
    if tasks not in makers and not Path(tasks).exists():
        hint = suggestion(tasks, makers)
        raise ConfigError(f"{tasks} is no file, and not one of {', '.join(makers)}.{hint}")
    if tasks == "counting" and "file" not in options:
        raise ConfigError("counting makes its tasks from a file of labelled texts: give --file.")
    make, files = (makers[tasks], []) if tasks in makers else (evals.load_tasks, [tasks])
    known = list(inspect.signature(make).parameters)[len(files) :]
    if unknown := [name for name in options if name not in known]:
        flags = ", ".join(map(_flag, known))
        raise ConfigError(f"{_flag(unknown[0])} does not apply to {tasks}, which takes {flags}.")
    suite: Suite = make(*files, **options)
    return suite


@click.command()
@click.argument("results", required=False, type=_FILE)
@click.argument("other", required=False, type=_FILE)
@click.option("--output", "-o", type=_FILE, help="The notebook to write.  [default: NAME.report.ipynb, here]")
@click.option("--notebook/--no-notebook", default=True, help="Whether to write the notebook.")
@click.option("--trace-dir", metavar="VALUE", help="Where to look for the latest results.")
def analyze(
    results: Path | None, other: Path | None, output: Path | None, notebook: bool, **keywords: Any
) -> None:
    """Report on RESULTS, by default the latest. With OTHER, give their paired difference too."""
    from .. import evals
    from ..evals.results_writer import latest

    results = results or latest(resolve(given(keywords)).trace_dir)
    report = evals.analyze(results, other)
    _print(*report.tables.values())
    if notebook:
        name = f"{results.stem}-vs-{other.stem}" if other else results.stem
        # Not beside the results: JupyterLab does not show the hidden folder that they are usually in.
        saved, notice = report._save(output or f"{name}.report.ipynb", beside=output is None)
        if notice:
            click.echo(printable(notice), err=True)
        click.echo(printable(f"Notebook: {place(saved)}"), err=True)
