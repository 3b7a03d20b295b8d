"""Reads code to find what a result depends on, and above all on which model calls."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..audit.labelling import countable_fields
from ..trace.spans import BatchSpan, Cell
from .loop.replies import syntax

if TYPE_CHECKING:
    from ..trace.run_span import RunSpan

KINDS = {kind: kind for kind in ("llm", "llm_batch", "llm_map", "llm_codebook", "rlm", "rlm_batch")}
KINDS |= dict.fromkeys(("llm_match", "llm_dedupe", "llm_top"), "llm_map")
KINDS |= {"llm_query": "llm", "llm_query_batched": "llm_batch"}
KINDS |= {"rlm_query": "rlm", "rlm_query_batched": "rlm_batch"}
DISCOVERY = "llm_codebook-"  # How the names of that function's batches start.
ENDS_A_RUN = ("RETURN", "FINAL", "SUBMIT")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SHOWS = ("print", "display")


def called(node: ast.AST) -> str:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""


def returns_literal(code: str) -> bool:
    """Whether a block's only RETURN is unconditional and of a value that was written out."""
    tree = syntax(code) or ast.Module([], [])
    calls = [node for node in ast.walk(tree) if called(node) in ENDS_A_RUN]
    unconditional = [each.value for each in tree.body if isinstance(each, ast.Expr)]
    if len(calls) != 1 or calls[0] not in unconditional:
        return False
    return sum(isinstance(node, ast.Name) for node in ast.walk(calls[0])) == 1  # Only RETURN itself.


def maker(batch: BatchSpan) -> str:
    """The function that code called to make a batch."""
    return "llm_codebook" if (batch.start.name or "").startswith(DISCOVERY) else batch.kind


def _nodes(node: ast.AST, *, prompts: bool = True) -> Iterator[ast.AST]:
    """The nodes that a statement's result depends on. Without `prompts`, what only words a call is left out."""
    yield node
    inside: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if isinstance(node, ast.Call) and called(node) in KINDS and not prompts:
        records = [
            *node.args[1:3],
            *(each.value for each in node.keywords if each.arg in ("records", "left", "right")),
        ]
        inside = records if KINDS[called(node)] in ("llm_map", "llm_codebook") else ()
    for child in inside:
        yield from _nodes(child, prompts=prompts)


def _root(node: ast.AST) -> set[str]:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return {node.id} if isinstance(node, ast.Name) else set()


def _changed(statement: ast.stmt) -> set[str]:
    """The variables that a statement may bind, or change in place."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    found: set[str] = set()
    for node in ast.walk(statement):
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            found |= _root(node)
        elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            if isinstance(call.func, ast.Attribute):
                found |= _root(call.func)
            elif called(call) not in _SHOWS:
                found |= {each.id for each in call.args if isinstance(each, ast.Name)}
    loops = (node for node in ast.walk(statement) if isinstance(node, ast.For))
    # `for row in rows: row["topic"] = ...` changes `rows`.
    for loop in loops:
        if _names(loop.target) & set().union(*map(_changed, loop.body)):
            found |= _names(loop.iter)
    return found - _comprehension_variables(statement)


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _comprehension_variables(statement: ast.stmt) -> set[str]:
    targets = [node.target for node in ast.walk(statement) if isinstance(node, ast.comprehension)]
    return set().union(*map(_names, targets)) - _replaced(statement)


def _replaced(statement: ast.stmt) -> set[str]:
    """The variables that hold nothing of their old value afterwards, unless the statement read them."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    parts = (part for each in targets for part in (each.elts if isinstance(each, ast.Tuple) else [each]))
    return {part.id for part in parts if isinstance(part, ast.Name)}


@dataclass
class Slice:
    """What some `statements` and the earlier ones that feed them use: variables from outside, and model calls."""

    statements: set[ast.stmt] = field(default_factory=set)
    inputs: set[str] = field(default_factory=set)
    calls: set[ast.AST] = field(default_factory=set)


class Program:
    """Statements in the order in which they ran. The `unsure` ones may not have."""

    def __init__(self, statements: Sequence[ast.stmt], unsure: Iterable[ast.stmt] = ()) -> None:
        self._statements, self._unsure = statements, set(unsure)

    def reach(self, statement: ast.stmt, *, prompts: bool = True) -> list[ast.AST]:
        """The nodes that run with a statement: its own, and those of the functions that it names."""
        earlier = self._statements[: self._statements.index(statement)]
        functions = {each.name: each for each in earlier if isinstance(each, _DEFINITIONS)}
        nodes = [] if isinstance(statement, _DEFINITIONS) else list(_nodes(statement, prompts=prompts))
        for node in nodes:
            if isinstance(node, ast.Name) and (function := functions.pop(node.id, None)):
                nodes += _nodes(function, prompts=prompts)
        return nodes

    def slice(self, results: Sequence[ast.stmt], *, prompts: bool = True) -> Slice:
        found = Slice()
        for statement in reversed(self._statements):
            nodes = self.reach(statement, prompts=prompts)
            # A function that is called for its effect changes what its body changes.
            bodies = [each for node in nodes if isinstance(node, _DEFINITIONS) for each in node.body]
            effects = bodies if isinstance(statement, ast.Expr | ast.For | ast.While) else []
            if statement in results or found.inputs & _changed(statement).union(*map(_changed, effects)):
                found.statements.add(statement)
                if statement not in self._unsure:
                    found.inputs -= _replaced(statement)
                read = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
                found.inputs |= read - _comprehension_variables(statement)
                found.calls |= {node for node in nodes if called(node) in KINDS}
        return found

    def batches(self, cell: Cell, code: list[ast.stmt]) -> Iterator[tuple[BatchSpan, list[ast.AST]]]:
        """Each batch of a cell, with the places in its `code` that may have made it."""
        sites = [site for statement in code for site in self.reach(statement) if called(site) in KINDS]
        for kind in dict.fromkeys(KINDS.values()):
            batches = [batch for batch in cell.batches if maker(batch) == kind and not batch.mends]
            places = [site for site in sites if KINDS[called(site)] == kind]
            for at, batch in enumerate(batches):
                yield batch, [places[at]] if len(places) == len(batches) else places


def _read(run: RunSpan) -> tuple[Program, dict[Cell, list[ast.stmt]]]:
    """The code of a run and of those that it follows up, as a whole and by cell."""
    cells = [cell for each in run.chain() for cell in each.cells() if cell.status != "skipped"]
    code = {cell: module.body if (module := syntax(cell.code)) else [] for cell in cells}
    failed = (each for cell in cells if cell.status in ("error", "interrupted") for each in code[cell])
    return Program([each for cell in cells for each in code[cell]], failed), code


def _ends(program: Program, statements: list[ast.stmt]) -> list[ast.stmt]:
    return [each for each in statements if any(called(node) in ENDS_A_RUN for node in program.reach(each))]


def used_batches(run: RunSpan) -> list[BatchSpan]:
    """The batches that a run's answer rests on, in the runs that it follows up too.

    A pilot is not among them, nor a batch that only found the wording for another, as its categories.
    """
    program, code = _read(run)
    cells, results = list(code), _results(program, code)
    direct, every = program.slice(results, prompts=False), program.slice(results)
    used = []
    for cell in cells:
        for batch, its_sites in program.batches(cell, code[cell]):
            # Labels are about the data, wherever they go. Any other reply may be a finding, kept as a constant.
            is_labels = countable_fields(batch.start.schema) and maker(batch) not in ("llm", "llm_codebook")
            needed = every if is_labels else direct
            unseen = not its_sites and (cell is cells[-1] or needed.statements.intersection(code[cell]))
            if batch.answered and (unseen or needed.calls.intersection(its_sites)):
                used.append(batch)
    return used


def _results(program: Program, code: dict[Cell, list[ast.stmt]]) -> list[ast.stmt]:
    """The statements that give the answer. One that was typed out was read in the latest output."""
    *earlier, last = code
    ends = _ends(program, code[last])
    found = program.slice(ends)
    data = {"context", *(name for cell in code for name in cell.needs)}
    if found.calls or found.inputs & data:
        return ends
    return ends + next((code[cell] for cell in reversed(earlier) if cell.outputs), [])
