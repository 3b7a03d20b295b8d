"""The `doctor` command, which checks an installation."""

from __future__ import annotations

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from ..errors import RLMError
from ..models.select import Choice, choose
from ..settings import resolve
from ..version import __version__
from .options import Command, given, setting_options

_EXTRAS = {"lab": "jupyterlab", "local": "xllamacpp", "documents": "pypdfium2", "tables": "pyarrow"}
_EXTRAS |= {"eval": "datasets", "dask": "distributed"}


@click.command(cls=Command)
@click.option("--live", is_flag=True, help="Also make a few tiny calls to the models, and report on them.")
@setting_options
def doctor(live: bool, **keywords: Any) -> None:
    """Say which model would be used and why, and what is usable here. It calls no model without --live."""
    from ..kernels.sandbox import unavailable

    report = {"rlm-kernel": f"{__version__}, on Python {sys.version.split()[0]} at {sys.executable}"}
    report |= _models(given(keywords))
    report |= {"kernelspec": _kernelspec(), "widget": _widget()}
    report["sandbox"] = f"not usable: {reason}" if (reason := unavailable()) else "usable"
    missing = ",".join(extra for extra, module in _EXTRAS.items() if not find_spec(module))
    report["extras"] = f"not installed: pip install 'rlm-kernel[{missing}]'" if missing else "all installed"
    for name, text in report.items():
        click.echo(f"{name:<11} {text}")
    if live:
        from . import live_check

        if not live_check.report(given(keywords), click.echo):
            raise SystemExit(1)


def _models(keywords: dict[str, Any]) -> dict[str, str]:
    def describe(choice: Choice, setting: str) -> str:
        source = "by its flag" if setting in keywords else f"in RLM_{setting.upper()}"
        text = f"{choice.model}. {choice.reason or f'It is set {source}.'}"
        try:
            if choice.model == "local":
                from ..models.local import model as local

                return f"{text} {local.describe()}"
            if not str(choice.model).startswith("local/"):
                choice.open()
        except RLMError as error:
            return f"{text} Not usable: {error}"
        return text

    model, sub_model = choose(resolve(keywords))
    return {
        "model": describe(model, "model"),
        "sub_model": "the same" if sub_model is model else describe(sub_model, "sub_model"),
    }


def _kernelspec() -> str:
    from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel

    try:
        spec = KernelSpecManager().get_kernel_spec("rlm")
    except NoSuchKernel:
        return "not found: run rlm-kernel install"
    if spec.argv[0] != "python" and not shutil.which(spec.argv[0]):
        return f"not usable: {spec.argv[0]} is gone. Run rlm-kernel install"
    return f"usable, in {spec.resource_dir}"


def _widget() -> str:
    from ipykernel.kernelbase import Kernel
    from jupyter_core.paths import jupyter_path

    for name in ("anywidget", "@jupyter-widgets/jupyterlab-manager"):
        if not any(Path(folder, name).exists() for folder in jupyter_path("labextensions")):
            return f"not usable: {name} is missing. Run pip install anywidget where the Jupyter server is"
    if not hasattr(Kernel, "shell_channel_thread_main"):
        return "usable, but Stop, Pause and step need ipykernel 7"
    return "usable. A server in another environment needs anywidget there too"
