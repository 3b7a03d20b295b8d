"""Puts calls to our own functions into a block's syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from .running import current_repl

_CATCHES_STOPS = {"BaseException", "KeyboardInterrupt", "SystemExit"}


def parsed(code: str, near: ast.AST) -> ast.expr:
    """An expression that tracebacks show at the place of `near`."""
    expression = ast.parse(code, mode="eval").body
    for part in ast.walk(expression):
        ast.copy_location(part, near)
    return expression


def call(function: Callable[..., Any], near: ast.AST, *arguments: ast.expr) -> ast.Call:
    """A call that imports `function`, so that it needs no name in the user's namespace."""
    found = parsed(f"__import__({function.__module__!r}, fromlist='_').{function.__name__}", near)
    return ast.copy_location(ast.Call(found, list(arguments), []), near)


def rethrow_stops(tree: ast.Module) -> None:
    """Keep `except:` and `suppress(BaseException)` from swallowing a stop."""

    def check(near: ast.AST) -> ast.stmt:
        return ast.copy_location(ast.Expr(call(raise_pending_stop, near)), near)

    for node in list(ast.walk(tree)):
        if isinstance(node, ast.ExceptHandler) and _catches_stops(node.type):
            node.body.insert(0, check(node))
        bodies = [getattr(node, part, None) for part in ("body", "orelse", "finalbody")]
        for body in [each for each in bodies if isinstance(each, list)]:
            for at, statement in reversed(list(enumerate(body))):
                if isinstance(statement, ast.With | ast.AsyncWith) and any(
                    map(_catches_stops, statement.items)
                ):
                    body.insert(at + 1, check(statement))


def _catches_stops(node: ast.AST | None) -> bool:
    return node is None or any(getattr(part, "id", None) in _CATCHES_STOPS for part in ast.walk(node))


def raise_pending_stop() -> None:
    if repl := current_repl():
        repl.guard.check()
