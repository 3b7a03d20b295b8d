"""Reads from bytecode which variables, attributes and modules some code names."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

MODULE = "import "  # Before a module's name, where it stands among the names of variables.


@lru_cache(maxsize=32)
def own_steps(code: CodeType) -> list[dis.Instruction]:
    """The instructions that name something. Cached, as disassembling is most of the cost of a short block."""
    steps = dis.get_instructions(code) if code.co_names else ()
    return [step for step in steps if step.opcode in dis.hasname]


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from own_steps(code)
    for constant in code.co_consts:
        yield from _steps(constant) if isinstance(constant, CodeType) else ()


@lru_cache(maxsize=256)
def global_names(code: CodeType) -> frozenset[str]:
    """The global variables that some code, or a function inside it, looks up."""
    return frozenset(step.argval for step in _steps(code) if step.opname in ("LOAD_NAME", "LOAD_GLOBAL"))


@lru_cache(maxsize=256)
def rebound_names(code: CodeType) -> frozenset[str]:
    """The global variables that a function binds or deletes."""
    return frozenset(s.argval for s in _steps(code) if s.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"))


@lru_cache(maxsize=256)
def mentioned_names(code: CodeType) -> frozenset[str]:
    """The global variables, attributes and imports in some code. A call of `.values()` is a dict's, and is left out."""
    found = set()
    for step in _steps(code):
        if step.opname == "IMPORT_NAME":
            found |= {MODULE + step.argval, MODULE + step.argval.partition(".")[0]}
        elif step.argval != "values" or not (step.opname == "LOAD_METHOD" or "self" in step.argrepr):
            found.add(step.argval)
    return frozenset(found)
