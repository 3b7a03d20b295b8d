"""Meets the habits that other RLMs have taught models: each works, or its error says what to write."""

from __future__ import annotations

import ast
import asyncio
import inspect
import re
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from . import rewriting

_KEPT = "What ran before this line is kept, so do not repeat its calls."
_SETS_READY = re.compile(r"""\banswer\b.*\bready["']?\]?\s*[=:]\s*True""")
_HINTS = {
    "FINAL_VAR": f"Write RETURN(x), with the variable itself and not its name in quotes. {_KEPT}",
    "SHOW_VARS": f"Write print(dir()) to list the variables. {_KEPT}",
    "answer": f"Nothing is called that until you bind it. To end the run, call RETURN(value). {_KEPT}",
}


def hint(error: BaseException) -> str:
    """What to write instead, if the error comes from a name that only other RLMs have."""
    return _HINTS.get(error.name or "", "") if isinstance(error, NameError) else ""


def note_on_ready(code: str) -> str:
    """What to write instead, if a block tries to end the run through a dict called `answer`."""
    if not _SETS_READY.search(code):
        return ""
    return 'answer["ready"] does not end the run here. Call RETURN(value) with the answer itself.\n'


def adapt(tree: ast.Module) -> None:
    """Let a block await a model call, or give it to `asyncio.gather`."""
    for node in list(ast.walk(tree)):
        match node:
            case ast.Await(value):
                node.value = rewriting.call(awaitable, value, value)
            case ast.Call(ast.Name("gather") | ast.Attribute(attr="gather") as function):
                node.func = rewriting.call(taking_values, function, function)


def awaitable(value: Any) -> Any:
    """Model calls give their answers at once. Awaiting one must not lose what was paid for."""

    async def ready() -> Any:
        return value

    # A function that was not called, or tasks that were not unpacked, are mistakes for Python to report.
    tasks = isinstance(value, list | tuple) and any(map(inspect.isawaitable, value))
    mistake = tasks or callable(value) or isinstance(value, Iterator | Future)
    return value if mistake or inspect.isawaitable(value) else ready()


def taking_values(function: Any) -> Any:
    """`asyncio.gather`, made to take answers where it wants coroutines. Any other function stays as it is."""
    if function is not asyncio.gather:
        return function
    return lambda *given, **options: function(*map(awaitable, given), **options)
