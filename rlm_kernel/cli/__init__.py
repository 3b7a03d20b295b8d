"""The commands: `rlm` (`ask`), `rlm-kernel` (`main`) and, for shell blocks, `RETURN` (`give`).

Every command loads this whole folder, so slow imports are made inside the commands that need them.
"""

from __future__ import annotations

import click

from ..version import __version__
from . import audit, doctor, exported, measure, setup, traces
from .asking import ask, give, llm
from .options import Group

__all__ = ["ask", "give", "main"]


@click.group(cls=Group)
@click.version_option(__version__, prog_name="rlm-kernel")
def main() -> None:
    """Set up the RLM kernel, work with traces and measure. To ask a question, use the `rlm` command."""


for _command in (
    *(setup.install, setup.lab, doctor.doctor, llm),
    *(traces.runs, traces.show, traces.resume, traces.replay, exported.export, audit.audit, traces.clean),
    *(measure.compare, measure.eval_command, measure.analyze),
):
    main.add_command(_command)
