"""Puts calls to our own functions into a block's syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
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


def call_statement(function: Callable[..., Any], near: ast.AST, *arguments: ast.expr) -> ast.stmt:
    return ast.copy_location(ast.Expr(call(function, near, *arguments)), near)


def statements(tree: ast.AST) -> Iterator[tuple[list[ast.stmt], int, ast.stmt]]:
    """Each statement with its list and its position there, last first, so that the caller may insert others."""
    for node in list(ast.walk(tree)):
        for part in ("body", "orelse", "finalbody"):
            body = getattr(node, part, None)
            if isinstance(body, list):
                for at in reversed(range(len(body))):
                    yield body, at, body[at]


def rethrow_stops(tree: ast.Module) -> None:
    """Keep `except:` and `suppress(BaseException)` from swallowing a stop."""
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.ExceptHandler) and _catches_stops(node.type):
            node.body.insert(0, call_statement(raise_pending_stop, node))
    for body, at, statement in statements(tree):
        if isinstance(statement, ast.With | ast.AsyncWith) and any(map(_catches_stops, statement.items)):
            body.insert(at + 1, call_statement(raise_pending_stop, statement))


def _catches_stops(node: ast.AST | None) -> bool:
    return node is None or any(getattr(part, "id", None) in _CATCHES_STOPS for part in ast.walk(node))


def raise_pending_stop() -> None:
    if repl := current_repl():
        repl.guard.check()
