"""The command `export`, and that of the module which it writes: `python FILE.py PATH`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from ..core.data import values
from ..core.data.documents import remarks
from ..core.errors import ConfigError
from ..core.failure import refuse_failures
from ..core.settings import OF_A_MODEL, OF_THE_SUB_MODEL, configure, resolve
from .options import Command, conclude, given, put, read_inputs, setting_options, stdout_reserved
from .traces import find_run

_NAMES_A_MODEL = {"model", "sub_model", "api_base", "sub_api_base"}


@click.command(cls=Command)
@click.argument("words", nargs=-1, required=True, metavar="[RUN] FILE.py")
@click.option("--context", type=click.Path(exists=True, path_type=Path), help="If it is not in the trace.")
@setting_options
def export(words: tuple[str, ...], **keywords: Any) -> None:
    """Have the root write a run as a module with answer(context), and check it against the run's trace.

    RUN is an id, folder or notebook; by default the latest. `python FILE.py PATH` then prints a file's answer.
    """
    from ..api.export import plan

    if len(words) > 2:
        raise click.UsageError("Give the module's file, and before it at most one run.")
    found = find_run(words[0] if len(words) == 2 else None, keywords["trace_dir"])
    conclude(plan.export(found, Path(words[-1]), given(keywords)), as_json=False)


def run(
    answer: Callable[[Any], Any],
    reads: str,
    columns: Mapping[str, str],
    index: Sequence[str],
    checked_with: str | None,
    defaults: dict[str, Any],
) -> None:
    from ..api.export import inputs
    from ..models.select import choose_sub

    module = inspect.getmodule(answer)

    @click.command(cls=Command, help=inspect.getdoc(module))
    @click.argument("paths", nargs=-1, metavar="[PATH]...")
    @setting_options
    def command(paths: tuple[str, ...], **keywords: Any) -> None:
        if (files := read_inputs(paths)) is None:
            raise ConfigError(f"Give the path of {inputs.FORMS[reads][1]}.")
        settings = configure(_in_force(defaults, given(keywords), Path(inspect.getfile(answer)).parent))
        if checked_with and (model := choose_sub(settings).open(None).info.name) != checked_with:
            click.echo(f"This function's run used {checked_with}, and now it uses {model}.", err=True)
        with stdout_reserved():
            with remarks.collected() as made:
                context = inputs.read(files, reads, columns, list(index))
            for notice in made.take():
                click.echo(notice, err=True)
            refuse_failures(value := answer(context))
        put(values.as_text(value))

    command()


def _in_force(defaults: dict[str, Any], flags: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Flags and the environment beat the module's settings. If they name a model, none of its own is used."""
    users = resolve(flags).given.keys()
    dropped = {
        *users,
        *(["model", "sub_model", *OF_A_MODEL, *OF_THE_SUB_MODEL] if users & _NAMES_A_MODEL else []),
    }
    kept = {name: value for name, value in defaults.items() if name not in dropped}
    if kept.get("trace_dir"):  # A scheduler starts it in any folder, and the cache must be the same.
        kept["trace_dir"] = folder / kept["trace_dir"]
    return kept | flags
