"""Meets the habits that other RLMs have taught models: each works, or its error says what to write."""

from __future__ import annotations

import ast
import asyncio
import inspect
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from ..errors import ConfigError
from . import rewriting
from .running import current_repl

_KEPT = "What ran before this line is kept, so do not repeat its calls."
_NOT_READY = 'answer["ready"] does not end the run here. Call RETURN(value) with the answer itself.'
_HINTS = {
    "FINAL_VAR": f"Write RETURN(x), with the variable itself and not its name in quotes. {_KEPT}",
    "SHOW_VARS": f"Write print(dir()) to list the variables. {_KEPT}",
    "answer": f"Nothing is called that until you bind it. To end the run, call RETURN(value). {_KEPT}",
}
_TAKE_ONE = ("create_task", "ensure_future", "run", "run_until_complete", "shield", "wait_for")
_TAKE_A_LIST = ("as_completed", "wait")


def hint(error: BaseException) -> str:
    """What to write instead, if the error comes from a name that only other RLMs have."""
    return _HINTS.get(error.name or "", "") if isinstance(error, NameError) else ""


def adapt(tree: ast.Module, source: str) -> None:
    """Put calls to this module's functions into a block, where it awaits or fills `answer`."""
    if "await" in source or "asyncio" in source:
        for node in list(ast.walk(tree)):
            if isinstance(node, ast.Await):
                node.value = rewriting.call(awaitable, node.value, node.value)
            elif isinstance(node, ast.Call) and _name(node.func) in ("gather", *_TAKE_ONE, *_TAKE_A_LIST):
                node.func = rewriting.call(taking_values, node.func, node.func)
    if "answer" in source:
        _watch_answer(tree)


def awaitable(value: Any) -> Any:
    """Model calls give their answers at once. Awaiting one must not lose what was paid for."""

    async def ready() -> Any:
        return value

    # A function that was not called, or tasks that were not unpacked, are mistakes for Python to report.
    tasks = isinstance(value, list | tuple) and any(map(inspect.isawaitable, value))
    mistake = tasks or callable(value) or isinstance(value, Iterator | Future)
    return value if mistake or inspect.isawaitable(value) else ready()


def taking_values(function: Any) -> Any:
    """A function of asyncio's that also takes answers where it wants coroutines. Any other stays as it is."""
    if not inspect.isroutine(function) or not str(function.__module__).startswith("asyncio."):
        return function

    def call(*given: Any, **options: Any) -> Any:
        if function is asyncio.gather:
            return function(*map(awaitable, given), **options)
        if given and function in (asyncio.wait, asyncio.as_completed):
            given = ([awaitable(each) for each in given[0]], *given[1:])
        elif given and function.__name__ in _TAKE_ONE:
            given = (awaitable(given[0]), *given[1:])
        return function(*given, **options)

    return call


def before_filling(read: Callable[[], Any], bound_here: bool) -> None:
    """Stop `answer["content"] = llm(...)` before the call is paid for, unless the model made `answer`."""
    try:
        can_be_filled = hasattr(read(), "__setitem__")
    except NameError:
        can_be_filled = False
    if not can_be_filled:
        raise ConfigError(f"There is no answer dict here. Call RETURN(value) with the answer itself. {_KEPT}")
    if not bound_here and (repl := current_repl()) and "answer" in repl.users_variables:
        raise ConfigError(
            f"`answer` is the user's own variable. Call RETURN(value) with the answer itself. {_KEPT}"
        )


def after_ready() -> None:
    print(_NOT_READY, file=sys.stderr)


def _watch_answer(tree: ast.Module) -> None:
    nodes = list(ast.walk(tree))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    returns = any(name.id in ("RETURN", "FINAL", "SUBMIT") for name in names)
    bound = any(name.id == "answer" and isinstance(name.ctx, ast.Store) for name in names) or any(
        isinstance(node, ast.arg) and node.arg == "answer" for node in nodes
    )
    for body, at, statement in rewriting.statements(tree):
        keys, in_place = _keys_set(statement)
        if "ready" in keys and not returns:
            body.insert(at + 1, rewriting.call_statement(after_ready, statement))
        if in_place and keys & {"content", "ready"}:
            arguments = (rewriting.parsed(code, statement) for code in ("lambda: answer", repr(bound)))
            body.insert(at, rewriting.call_statement(before_filling, statement, *arguments))


def _keys_set(statement: ast.AST) -> tuple[set[Any], bool]:
    """The keys that a statement gives to `answer`, and whether it changes one that must already be there."""
    match statement:
        case ast.Assign(targets=[ast.Name("answer")], value=ast.Dict() as given):
            return _constants(given.keys), False
        case ast.Expr(ast.Call(ast.Attribute(ast.Name("answer"), "update"), arguments, keywords)):
            keys = [key for given in arguments if isinstance(given, ast.Dict) for key in given.keys]
            return _constants(keys) | {keyword.arg for keyword in keywords}, True
        case ast.Assign() | ast.AugAssign() | ast.AnnAssign():
            items = (node for node in ast.walk(statement) if isinstance(node, ast.Subscript))
            stored = (item for item in items if isinstance(item.ctx, ast.Store))
            return _constants([item.slice for item in stored if ast.unparse(item.value) == "answer"]), True
    return set(), False


def _constants(nodes: list[Any]) -> set[Any]:
    return {node.value for node in nodes if isinstance(node, ast.Constant)}


def _name(node: ast.expr) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")
