"""What the commands share: settings as flags, inputs, errors as one line, and a stdout for the answer alone."""

from __future__ import annotations

import json
import os
import select
import shlex
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from .. import values
from ..errors import ConfigError, RLMError
from ..inputs.context import Inputs, Piped, Redirected, spool
from ..inputs.files import locate, why_too_large
from ..run.run import Run, perform
from ..settings import FLAGS, HELP, Settings
from ..support.masking import mask
from ..support.text import encodable
from ..views.format import printable

F = TypeVar("F", bound=Callable[..., Any])


class Command(click.Command):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except RLMError as error:
            raise click.ClickException(printable(str(error))) from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            raise SystemExit(130) from None


class Group(Command, click.Group):
    pass


def setting_options(command: F) -> F:
    """Add every setting as a flag. Pass what the command receives through `given`."""
    for name, text in reversed(HELP.items()):
        flag, default = name.replace("_", "-"), getattr(Settings, name)
        if name in FLAGS:
            command = click.option(f"--{flag}/--no-{flag}", default=None, help=text)(command)
        else:
            shown = text if default is None else f"{text}  [default: {default}]"
            repeats = name == "instructions"
            command = click.option(f"--{flag}", metavar="VALUE", multiple=repeats, help=shown)(command)
    return command


def given(keywords: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value not in (None, ())}


def read_inputs(paths: Sequence[str | Path]) -> Any:
    """The context from PATH arguments and stdin. Several inputs become a dict by name."""
    names = list(map(str, paths))
    inputs = Inputs({name: Path(name) for name in names if name != "-"})
    for name, path in inputs.items():
        if not os.path.exists(locate(path)):
            hint = " The question goes first, in quotes." if " " in name else ""
            raise ConfigError(f"There is no file or folder {name!r}.{hint}")
    if ("-" in names or _is_piped(wait=not names)) and (piped := _stdin()).stat().st_size:
        inputs["stdin"] = piped
    return inputs.as_context()


def _stdin() -> Piped:
    """A file with what is on stdin. After `< file`, a large one is used where it lies."""
    named = Redirected(os.path.realpath("/dev/stdin"))
    if named.is_file() and why_too_large(named.stat().st_size) and sys.stdin.buffer.tell() == 0:
        return named
    return spool(sys.stdin.buffer)


def _is_piped(*, wait: bool) -> bool:
    """Whether to read stdin. Unless `wait` is set a silent pipe is skipped, as its writer may never close it."""
    if sys.stdin is None or sys.stdin.isatty():
        return False
    if wait or stat.S_ISREG(os.fstat(0).st_mode):
        return True
    if os.name == "posix" and select.select([0], [], [], 0.5)[0]:
        return True
    click.echo("Nothing has come on stdin, so it is not read. To wait for it, give - as a path.", err=True)
    return False


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Send stdout to stderr at the level of the descriptor, where C libraries write too."""
    sys.stdout.flush()
    real = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(real, 1)
        os.close(real)


def put(text: str) -> None:
    if sys.stdout.isatty():
        text = printable(text)
    click.echo(encodable(text).encode(), nl=not text.endswith("\n"))


def put_json(data: object) -> None:
    put(json.dumps(data, ensure_ascii=False, indent=2))


def conclude(launch: Any, *, as_json: bool) -> Run:
    """Run with progress on stderr, then print the answer. Without one, fail."""
    os.environ.setdefault("MPLBACKEND", "agg")
    launch.keep_no_copies()
    try:
        with stdout_reserved():
            run = perform(launch, progress=True)
    except KeyboardInterrupt:
        if (path := launch.tree.trace.path) and launch.resumable:
            # A trace's own word is not enough to send a key to its servers.
            servers = {name: launch.tree.settings.keywords.get(name) for name in ("api_base", "sub_api_base")}
            flags = [f"--{name.replace('_', '-')}={mask(base)}" for name, base in servers.items() if base]
            click.echo(f"To go on: rlm-kernel resume {shlex.join([str(path), *flags])}", err=True)
        raise
    finally:
        if launch.tree.trace.path and not launch.tree.settings.quiet:
            click.echo(f"Trace: {launch.tree.trace.path / 'trace.ipynb'}", err=True)
    if as_json:
        put_json(run.summary())
    answer = run.require_answer()
    if not as_json:
        put(values.as_text(answer))
    return run
