"""A recursive language model that works in your notebook's namespace. Start with `rlm?`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .answers.codebook import Codebook
from .answers.failure import Failure
from .answers.quotes.quote import Quote
from .errors import BudgetError, CallError, ConfigError, RLMError, TraceError
from .inputs.passage import partition
from .models.scripted import Scripted
from .operators.functions import llm_dedupe, llm_match, llm_top
from .records.batch import Batch
from .records.llm import llm, llm_batch, llm_map
from .refine.discovery import llm_codebook
from .run.builtins import RETURN
from .run.children import rlm_batch
from .run.rlm import rlm
from .run.run import Run, RunError
from .version import __version__ as __version__

__all__ = [
    "RETURN",
    "Batch",
    "BudgetError",
    "CallError",
    "Codebook",
    "ConfigError",
    "Failure",
    "Quote",
    "RLMError",
    "Run",
    "RunError",
    "Scripted",
    "TraceError",
    "command_line",
    "exported",
    "llm",
    "llm_batch",
    "llm_codebook",
    "llm_dedupe",
    "llm_map",
    "llm_match",
    "llm_top",
    "partition",
    "playback",
    "rlm",
    "rlm_batch",
]


def playback(record: str, *, live: bool = False) -> None:
    """Make this kernel serve a trace notebook's recorded calls. Its second cell calls this."""
    from .run.rerun.playback import start

    start(record, live=live)


def exported(
    answer: Callable[..., Any], *, checked_with: str | None = None, **settings: Any
) -> Callable[..., Any]:
    """`answer`, with these settings and one budget for each call. A module that `Run.export` wrote uses this."""
    from .run.export.function import wrap

    return wrap(answer, checked_with, settings)


def command_line(
    answer: Callable[[Any], Any],
    *,
    reads: str = "files",
    columns: Mapping[str, str] | None = None,
    index: Sequence[str] = (),
    sheet: str | None = None,
    all_rows: bool = False,
    depth: int | None = None,
    checked_with: str | None = None,
    **settings: Any,
) -> None:
    """Print `answer` of the command's PATH, and exit. A module that `Run.export` wrote ends by calling this."""
    from .cli.exported import run
    from .run.export.inputs import Form

    run(answer, Form(reads, columns or {}, index, sheet, all_rows, depth), checked_with, settings)


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext rlm_kernel`: add the magics, and make this package's names builtins."""
    import builtins

    from .magics import RLMMagics, complete_builtins

    names = [name for name in __all__ if name not in ("command_line", "exported", "playback")]
    vars(builtins).update({name: globals()[name] for name in names})
    shell.register_magics(RLMMagics)
    complete_builtins(shell, names)
