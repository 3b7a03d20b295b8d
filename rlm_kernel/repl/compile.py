"""Compiles a block and runs it as an IPython cell, without the history, events and `_` of a real one."""

from __future__ import annotations

import ast
import asyncio
import inspect
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from ..support.text import digest
from . import idioms
from .compat import outside_event_loop
from .consent import native_libraries
from .consent.callers import runs_model_code
from .frames import CELL_PREFIX
from .names import global_names, mentioned_names, own_steps
from .rewriting import rethrow_stops

_BY_TEXT = {"eval", "exec", "globals", "locals", "vars"}  # With these, code can find a variable by a string.


def _names_in_queries(tree: ast.AST, *, duckdb: bool) -> set[str]:
    """The variables that pandas (`@limit`) and DuckDB (`SELECT * FROM sales`) look up from inside a string."""
    found: set[str] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Attribute(attr="query" | "eval"), args=[query, *_]):
                found.update(re.findall(r"@(\w+)", ast.unparse(query)))
            case ast.Constant(value=str(text)) if duckdb and re.match(r"(?i)\s*(select|from|with)\b", text):
                found.update(re.findall(r'(?i)\b(?:from|join)\s+"?(\w+)', text))
    return found


class Compiled:
    """A block's statements, and its last expression apart so that its value can be shown."""

    def __init__(self, code: str, shell: Any) -> None:
        self._shell, self._code = shell, code
        self._magic = False
        name = f"{CELL_PREFIX}{digest(code)[:6]}>"
        source = code
        try:
            tree = ast.parse(source, name)
        except SyntaxError:
            source, self._magic = shell.input_transformer_manager.transform_cell(code), True
            tree = None
        tree = tree or ast.parse(source, name)  # Outside `except`, or its error would show the first too.
        linecache.cache[name] = (len(source), None, [f"{line}\n" for line in source.split("\n")], name)
        if "except" in source or "with" in source:
            rethrow_stops(tree)
        self._queried = _names_in_queries(tree, duckdb="duckdb" in sys.modules or "duckdb" in source)
        idioms.adapt(tree)
        native_libraries.Rewriter().visit(tree)
        last = tree.body[-1] if tree.body and not source.rstrip().endswith(";") else None
        parts: list[tuple[Any, str]] = [(tree, "exec")]
        if isinstance(last, ast.Expr):
            tree.body.pop()
            parts.append((ast.Expression(last.value), "eval"))
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._parts: list[CodeType] = [
            compile(part, name, mode, flags, dont_inherit=True) for part, mode in parts
        ]

    @runs_model_code
    def run(
        self, namespace: dict[str, Any], runner: asyncio.Runner, restore_builtins: Callable[[], None]
    ) -> Any:
        """Give the last expression's value. The block may rebind builtins, so restore them before we use any."""
        with outside_event_loop(), self._as_users(namespace):
            for code in self._parts:
                try:
                    value = eval(code, namespace)
                finally:
                    restore_builtins()
                if code.co_flags & inspect.CO_COROUTINE:
                    loop = runner.get_loop()
                    value = loop.run_until_complete(loop.create_task(value))
        return value

    @contextmanager
    def _as_users(self, namespace: dict[str, Any]) -> Iterator[None]:
        """Make `namespace` the shell's for a while, since magics look for variables there."""
        users = self._shell.user_ns
        if self._magic and users is not namespace:
            self._shell.user_ns = namespace
        try:
            yield
        finally:
            if self._shell.user_ns is not users and self._magic:
                self._shell.user_ns = users

    def uses(self) -> tuple[list[str], set[str]]:
        """The names that the block may look up, and those of them that it does not bind first."""
        used = sorted(self._queried.union(*map(global_names, self._parts)))
        if self._magic or not _BY_TEXT.isdisjoint(used):
            used = sorted(set(re.findall(r"\w+", self._code)))
            read, bound = self.names(set(used))
            return used, read | set(used) - bound
        return used, self.names(set(used))[0]

    def mentions(self) -> set[str]:
        return set(self.uses()[0]).union(*map(mentioned_names, self._parts))

    def names(self, among: set[str]) -> tuple[set[str], set[str]]:
        """Those of the names that the block reads before it binds them, and those that it binds."""
        read: set[str] = set()
        bound: set[str] = set()
        codes = list(self._parts)
        for code in codes:
            codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
            for step in own_steps(code):
                if step.opname in ("LOAD_NAME", "LOAD_GLOBAL") and step.argval not in bound:
                    read.add(step.argval)
                elif step.opname == "STORE_NAME" and code in self._parts:
                    bound.add(step.argval)
        return (read | self._queried - bound) & among, bound & among
