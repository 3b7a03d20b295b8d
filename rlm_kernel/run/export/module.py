"""The code of an exported module: taken from the root's block, checked by reading it, and called."""

from __future__ import annotations

import ast
import builtins
import linecache
import symtable
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from ...repl.frames import CELL_PREFIX
from ...repl.rewriting import rethrow_stops
from ...support.text import digest
from ..flow import ENDS_A_RUN, KINDS, Program, called

_OURS = {"Failure", "Quote", "llm", "llm_batch", "llm_map", "partition", "rlm", "rlm_batch"}
_OURS |= {"Codebook", "llm_codebook", "llm_match", "llm_dedupe", "llm_top"}
# A kernel adds builtins that a script will not have.
_ADDED = {*_OURS, *ENDS_A_RUN, "display", "get_ipython", "Batch", "Run", "Scripted"}
_ADDED |= {"BudgetError", "CallError", "ConfigError", "RLMError", "RunError", "TraceError"}


class Refused(Exception):
    """Why a module is not saved. The message is written for the model."""


@dataclass(frozen=True)
class Module:
    """A module's checked `code`. `extras` are the parameters of `answer` after `context`."""

    code: str
    extras: list[str]

    @classmethod
    def of(cls, block: str, offered: Collection[str]) -> Module:
        """The module in a block. `offered` are the user's tools and variables, which `answer` may take."""
        try:
            code = _with_imports(_definitions(block))
            tree = ast.parse(code)
            compile(tree, "the module", "exec", dont_inherit=True)
        except SyntaxError as error:
            raise Refused(
                f"It is not plain Python: {error.msg}, in `{(error.text or '').strip()}`. "
                "A module has no magics and no !commands."
            ) from None
        functions = {each.name: each for each in tree.body if isinstance(each, ast.FunctionDef)}
        if (answer := functions.get("answer")) is None:
            raise Refused("It has no `def answer(context):`. Write the whole module in one block.")
        _check_names(code, offered)
        _check_flow(tree, answer)
        return cls(code, _extras(answer, offered))


def _definitions(block: str) -> str:
    """The block without a docstring, and without the lines that try the function out."""
    lines = block.split("\n")
    for statement in reversed(ast.parse(block).body):
        is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        is_main = isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)
        is_trial = not isinstance(statement, ast.FunctionDef | ast.ClassDef) and any(
            called(node) in ("answer", *ENDS_A_RUN) for node in ast.walk(statement)
        )
        if is_text or is_main or is_trial:
            del lines[statement.lineno - 1 : statement.end_lineno]
    return "\n".join(lines).strip("\n").rstrip()


def _with_imports(code: str) -> str:
    names = sorted(_undefined(code) & _OURS)
    return with_import(code, f"from rlm_kernel import {', '.join(names)}") if names else code


def with_import(code: str, line: str) -> str:
    """The code with one more line after its first imports."""
    lines, last = code.split("\n"), 0
    for statement in ast.parse(code).body:
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            break
        last = statement.end_lineno or 0
    parts = ["\n".join(lines[:last]), line]
    rest = "\n".join(lines[last:]).strip("\n")
    gap = "\n\n\n" if rest.startswith(("def ", "class ", "@")) else "\n\n"
    return "\n\n".join(filter(None, parts)) + gap + rest


def _undefined(code: str) -> set[str]:
    def symbols(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
        yield from (each for each in table.get_symbols() if each.is_global())
        for inner in table.get_children():
            yield from symbols(inner)

    found = list(symbols(symtable.symtable(code, "the module", "exec")))
    bound = {each.get_name() for each in found if each.is_assigned() or each.is_imported()}
    known = bound | (vars(builtins).keys() - _ADDED) | {"__file__"}
    return {each.get_name() for each in found if each.is_referenced()} - known


def _check_names(code: str, offered: Collection[str]) -> None:
    if not (missing := _undefined(code)):
        return
    advice = "The module runs in a new namespace, so import or define all that it uses."
    if missing.intersection(ENDS_A_RUN):
        advice = "The function gives its answer with `return`."
    elif "context" in missing:
        advice = "`context` is only the argument of `answer`, so pass it on to any helper."
    elif aliases := sorted(missing & KINDS.keys()):
        advice = f"Write {KINDS[aliases[0]]} for {aliases[0]}."
    elif users := sorted(missing.intersection(offered)):
        advice = f"Take what is the user's as an argument: `def answer(context, *, {', '.join(users)})`."
    raise Refused(f"It uses {', '.join(sorted(missing))}, which it does not define. {advice}")


def _extras(answer: ast.FunctionDef, offered: Collection[str]) -> list[str]:
    given = answer.args
    positional = [each.arg for each in [*given.posonlyargs, *given.args]]
    needed = positional[1 : len(positional) - len(given.defaults)]
    needed += [
        each.arg for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True) if not default
    ]
    if positional[:1] != ["context"] or not set(needed) <= set(offered):
        others = f" After it may come only the user's {', '.join(offered)}." if offered else ""
        raise Refused(f"`answer` must take `context` as its one argument.{others}")
    return needed


def _check_flow(tree: ast.Module, answer: ast.FunctionDef) -> None:
    outside = [each for each in tree.body if each is not answer]
    program = Program([*outside, *answer.body])
    if any(called(node) in KINDS for each in outside for node in program.reach(each)):
        raise Refused("It calls a model outside `answer`, so importing it would cost money.")
    if any(isinstance(node, ast.Attribute) and node.attr == "correct" for node in ast.walk(tree)):
        raise Refused(
            "It calls .correct(), which would store corrections of whatever records new data has there. "
            "Leave it out: the user's corrections are applied for you."
        )
    ends = [each for each in answer.body if any(isinstance(node, ast.Return) for node in _run_by(each))]
    used = program.slice(ends)
    if "context" not in used.inputs:
        raise Refused("What `answer` returns does not depend on its argument. Compute it from `context`.")
    for node in (node for each in answer.body for node in program.reach(each)):
        if called(node) in KINDS and node not in used.calls:
            raise Refused(
                f"What `answer` returns does not depend on `{ast.unparse(node)[:200]}`. "
                "Compute the answer from its results, or leave the call out if it was exploration."
            )


def _run_by(node: ast.AST) -> Iterator[ast.AST]:
    """A statement's nodes, without those of the functions that it defines."""
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _run_by(child)


def call(code: str, context: Any, extras: dict[str, Any]) -> Any:
    """Import a module's code and call its `answer`. A block does this, so it may be in the sandbox."""
    name, file = f"exported_{digest(code)[:6]}", f"{CELL_PREFIX}module>"
    linecache.cache[file] = (len(code), None, [f"{line}\n" for line in code.split("\n")], file)
    tree = ast.parse(code, file)
    rethrow_stops(tree)
    sys.modules[name] = module = ModuleType(name)  # Dataclasses and pydantic look their module up.
    try:
        exec(compile(tree, file, "exec", dont_inherit=True), vars(module))
        return module.answer(context, **extras)
    finally:
        del sys.modules[name]
