"""The commands that set up an installation: `install` and `lab`."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click
from click.core import ParameterSource

from ..errors import ConfigError, require
from ..support.resources import resource_folder
from .options import Command

_LESSONS = "rlm-lessons"


@click.command(cls=Command)
@click.option("--name", default="rlm", show_default=True, help="The kernelspec's name.")
@click.option("--display-name", default="RLM", show_default=True)
@click.option(
    "--prefix", type=click.Path(), help="Install for the environment at this path, not for this user."
)
def install(name: str, display_name: str, prefix: str | None) -> None:
    """Register this interpreter's kernel, for a Jupyter server in another environment."""
    from jupyter_client.kernelspec import KernelSpecManager

    argv = [sys.executable, "-P", "-m", "rlm_kernel.kernel", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": display_name, "language": "python", "metadata": {"debugger": True}}
    spec["env"] = {"PYTHONHASHSEED": "0"}  # A set that prints in another order would make the next turn new.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        for logo in resource_folder("logos").iterdir():
            shutil.copyfile(logo, Path(folder, logo.name))
        Path(folder, "kernel.json").write_text(json.dumps(spec, indent=1))
        try:
            where = KernelSpecManager().install_kernel_spec(folder, name, user=prefix is None, prefix=prefix)
        except (OSError, ValueError) as error:
            raise ConfigError(f"Cannot install the kernelspec {name!r}: {error}") from None
    click.echo(f"Installed the kernelspec {name} in {where}")


@click.command(cls=Command, context_settings={"ignore_unknown_options": True})
@click.option(
    "--folder",
    type=click.Path(path_type=Path),
    default=_LESSONS,
    help=f"Where the lessons go. By default the folder of lessons that you are in, or else {_LESSONS}.",
)
@click.argument("options", nargs=-1, type=click.UNPROCESSED)
def lab(folder: Path, options: tuple[str, ...]) -> None:
    """Copy the lessons out and open JupyterLab on the quickstart. OPTIONS go to JupyterLab.

    The fresh copies are marked as trusted. Lessons that are already in the folder are left as they are,
    so name a new --folder to get a fresh set.
    """
    require("jupyterlab", "lab")
    if click.get_current_context().get_parameter_source("folder") is ParameterSource.DEFAULT:
        folder = _lessons_around() or folder
    source = resource_folder("notebooks")
    try:
        _copy_lessons(source, folder)
    except OSError as error:
        raise ConfigError(f"Cannot copy the lessons to {folder}: {error.strerror}.") from None
    quickstart = (folder / min(source.glob("*.ipynb")).name).absolute()
    root = Path.cwd() if quickstart.is_relative_to(Path.cwd()) else quickstart.parent
    words = [sys.executable, "-m", "jupyterlab", str(quickstart), f"--ServerApp.root_dir={root}"]
    words += ["--ContentsManager.allow_hidden=True", *options]  # Traces are in .rlm.
    if os.name == "posix":
        os.execv(sys.executable, words)
    raise SystemExit(subprocess.call(words))


def _lessons_around() -> Path | None:
    here = Path.cwd()
    if (here / "course.py").is_file() and (here / "replies.toml").is_file():
        return here
    return next((each for each in (here, *here.parents) if each.name == _LESSONS), None)


def _copy_lessons(source: Path, folder: Path) -> None:
    """Copy the files that `folder` lacks."""
    import nbformat
    from nbformat.sign import NotebookNotary

    folder.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        copy = folder / path.name
        if not path.is_file() or path.name.startswith(".") or copy.exists():
            continue
        shutil.copyfile(path, copy)
        if path.suffix == ".ipynb":  # Jupyter strips the styles from an untrusted notebook's HTML.
            NotebookNotary().sign(nbformat.read(copy, nbformat.NO_CONVERT))
