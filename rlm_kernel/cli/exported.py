"""The command `export`, and that of the module which it writes: `python FILE.py PATH`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import values
from ..answers.failure import refuse_failures
from ..errors import ConfigError
from ..inputs.documents import remarks
from ..run.rlm import rlm
from ..settings import configure
from .options import Command, conclude, given, put, read_inputs, setting_options, stdout_reserved
from .traces import find_run

if TYPE_CHECKING:
    from ..run.export.inputs import Form


@click.command(cls=Command)
@click.argument("words", nargs=-1, required=True, metavar="[RUN] FILE.py")
@click.option("--context", type=click.Path(exists=True, path_type=Path), help="If it is not in the trace.")
@setting_options
def export(words: tuple[str, ...], **keywords: Any) -> None:
    """Have the root write a run as a module with answer(context), and check it against the run's trace.

    RUN is an id, folder or notebook; by default the latest. `python FILE.py PATH` then prints a file's answer.
    """
    from ..run.export import plan

    if len(words) > 2:
        raise click.UsageError("Give the module's file, and before it at most one run.")
    found = find_run(words[0] if len(words) == 2 else None, keywords["trace_dir"])
    conclude(plan.export(found, Path(words[-1]), given(keywords), rlm), as_json=False)


def run(answer: Callable[[Any], Any], form: Form, checked_with: str | None, defaults: dict[str, Any]) -> None:
    from ..run.export import function, inputs

    module = inspect.getmodule(answer)

    @click.command(cls=Command, help=inspect.getdoc(module))
    @click.argument("paths", nargs=-1, metavar="[PATH]...")
    @setting_options
    def command(paths: tuple[str, ...], **keywords: Any) -> None:
        if (files := read_inputs(paths)) is None:
            raise ConfigError(f"Give the path of {inputs.FORMS[form.reads][1]}.")
        configure(given(keywords))
        with stdout_reserved():
            with remarks.collected() as made:
                context = form.read(files)
            for notice in made.take():
                click.echo(notice, err=True)
            value = function.wrap(answer, checked_with, defaults, command=True)(context)
            refuse_failures(value)
        put(values.as_text(value))

    command()
