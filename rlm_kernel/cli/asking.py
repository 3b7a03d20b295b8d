"""The commands `rlm`, `rlm-kernel llm` and `RETURN`. Called from a run's shell block, they act within that run."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

import click

from .. import values
from ..answers import schemas
from ..errors import ConfigError
from ..inputs import context
from ..records.llm import llm as call
from ..repl import shell_commands
from ..run.rlm import rlm
from ..version import __version__
from .options import Command, conclude, given, put, read_inputs, setting_options

_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_TYPES |= {"list": "array", "dict": "object"}

returns_option = click.option(
    "--returns",
    metavar="TYPE",
    help=f"The answer's type: {', '.join(_TYPES)}, Quote, list[TYPE], or a JSON Schema.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the run's summary instead of the answer."
)


def returns_schema(text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    if text in _TYPES:
        return {"type": _TYPES[text]}
    if text == "Quote":
        return dict(schemas.QUOTE_SCHEMA)
    if text.startswith("list[") and text.endswith("]"):
        return {"type": "array", "items": returns_schema(text[5:-1])}
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):
        known = ", ".join(_TYPES)
        raise ConfigError(
            f"--returns takes {known}, Quote, list[TYPE] or a JSON Schema, not {text!r}."
        ) from None


@click.command(cls=Command, options_metavar="[OPTIONS]")
@click.argument("query")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@returns_option
@json_option
@click.option(
    "--records", is_flag=True, help="After the answer, list the records under each label, on stderr."
)
@setting_options
@click.version_option(__version__, prog_name="rlm-kernel")
def ask(
    query: str, paths: tuple[str, ...], returns: str | None, as_json: bool, records: bool, **keywords: Any
) -> None:
    """Answer QUERY about files, folders or piped input, of any size.

    Only the answer goes to stdout: a string as it is, and anything else as JSON. With no answer the exit
    status is 1. The model's code runs with your privileges unless you pass --sandbox. Each setting can also
    be given as RLM_<NAME> in the environment.

    \b
      rlm "How many rows have a value over 1000?" < data.csv
      rlm "Where are retries handled?" src/ --max-cost 1
    """
    options = given(keywords) | {"returns": returns_schema(returns)}
    inputs = read_inputs(paths)
    if inputs is None and os.path.isfile(query):
        raise ConfigError(f'{query} is a file, and there is no question. Write: rlm "QUESTION" {query}')
    if shell_commands.ADDRESS not in os.environ:
        from ..run.launch import prepare
        from ..views.format import printable
        from ..views.terminal import labelled

        schema = options.pop("returns")
        run = conclude(prepare(query, inputs, options, returns=schema), as_json=as_json)
        if records:
            click.echo(printable("\n".join(labelled.lines(run))), err=True)
    elif as_json or records:
        raise ConfigError(f"{'--json' if as_json else '--records'} is not available inside a run.")
    else:
        named = inputs if isinstance(inputs, dict) else {"": inputs}
        located = {name: str(Path(path).absolute()) for name, path in named.items() if path is not None}
        put(shell_commands.send({"command": "rlm", "query": query, "paths": located, "options": options}))


@click.command(cls=Command)
@click.argument("prompt")
@click.option("--system", help="The system prompt.")
@returns_option
@setting_options
def llm(prompt: str, system: str | None, returns: str | None, **keywords: Any) -> None:
    """Make one plain model call, with stdin appended to PROMPT."""
    loaded, _ = context.load(read_inputs(()))
    piped, images = context.whole(loaded)
    if images and shell_commands.ADDRESS in os.environ:
        raise ConfigError("Inside a run, send an image from Python: llm([prompt, Path(file)]).")
    prompt = f"{prompt}\n\n{piped}" if piped and not images else prompt
    settings = given(keywords)
    max_tokens = settings.pop("max_tokens", None)
    if max_tokens is not None and not max_tokens.isdecimal():
        raise ConfigError(f"--max-tokens takes a whole number, not {max_tokens!r}.")
    schema = returns_schema(returns)
    options: dict[str, Any] = {
        "system": system,
        "returns": schema,
        "max_tokens": max_tokens and int(max_tokens),
    }
    if shell_commands.ADDRESS not in os.environ:
        rlm.configure(**settings | ({"sub_model": settings["model"]} if "model" in settings else {}))
        put(values.as_text(call([prompt, loaded] if images else prompt, **options)))
    elif shared := sorted(settings.keys() - {"model"}):
        raise ConfigError(f"Inside a run, {', '.join(shared)} cannot be set: the whole tree shares it.")
    else:
        put(shell_commands.send({"command": "llm", "prompt": prompt, "options": options | settings}))


@click.command(cls=Command, add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1)
def give(words: tuple[str, ...]) -> None:
    """End the run with the arguments as its answer, or with stdin if there are none."""
    value = " ".join(words) if words else sys.stdin.read().removesuffix("\n")
    shell_commands.send({"command": "RETURN", "value": value})
