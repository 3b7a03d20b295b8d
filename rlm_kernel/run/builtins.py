"""The names that every block starts with: `RETURN`, our functions, and those that other RLMs have taught models."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NoReturn

from .. import values
from ..answers.failure import Failure
from ..inputs.passage import partition
from ..operators.functions import llm_dedupe, llm_match, llm_top
from ..records.batch import Batch
from ..records.llm import llm, llm_batch, llm_map
from ..refine.discovery import llm_codebook
from ..repl.guard import Stop
from ..repl.running import current_repl
from ..repl.shell import users_shell
from .children import rlm_batch


def llm_query(prompt: str, model: str | None = None, **options: Any) -> Any:
    return llm(prompt, model=model, **options)


def llm_query_batched(prompts: Iterable[str], model: str | None = None, **options: Any) -> Batch:
    return llm_batch(prompts, model=model, **options)


def SUBMIT(*values: Any, **fields: Any) -> None:
    """DSPy names the answer, as in `SUBMIT(answer=3)`. Several fields become a dict."""
    named = [fields] if len(fields) > 1 else fields.values()
    RETURN(*values, *named)


def for_blocks(rlm: object, *, calls: bool) -> dict[str, Any]:
    """The names for a block's namespace. Without `calls`, there are none that would call a model."""
    names: dict[str, Any] = {"RETURN": RETURN, "FINAL": RETURN, "SUBMIT": SUBMIT, "partition": partition}
    if calls:
        names |= {"llm": llm, "llm_batch": llm_batch, "llm_map": llm_map, "Failure": Failure}
        names |= {"rlm": rlm, "rlm_batch": rlm_batch, "rlm_query": rlm, "rlm_query_batched": rlm_batch}
        names.update(llm_match=llm_match, llm_dedupe=llm_dedupe, llm_top=llm_top)
        names.update(llm_codebook=llm_codebook, llm_query=llm_query, llm_query_batched=llm_query_batched)
    return names


class _Shown(BaseException):
    """Ends a cell of the user's that called `RETURN`."""


def RETURN(value: Any) -> NoReturn:
    """Stop the cell and end the run with `value`, which may be any object.

    Outside a run it stops the cell, with no error, and shows the value. In a script it prints it and exits.
    """
    if repl := current_repl():
        if repl.is_open:
            repl.set_answer(value)
            repl.guard.check()
        raise Stop
    if (shell := users_shell()) is None:
        print(values.as_text(value))
        raise SystemExit(0)
    handled = (shell.custom_exceptions, shell.CustomTB)

    def pass_as_success(result: Any) -> None:
        shell.events.unregister("post_run_cell", pass_as_success)
        shell.custom_exceptions, shell.CustomTB = handled
        if result is not None and isinstance(result.error_in_exec, _Shown):
            result.error_in_exec, shell.last_execution_succeeded = None, True

    if _Shown not in shell.custom_exceptions:
        shell.set_custom_exc((_Shown,), lambda *_, **__: None)
        shell.events.register("post_run_cell", pass_as_success)
    if value is None:
        print(None)
    else:
        shell.displayhook(value)
    raise _Shown
