"""Gets the functions and classes that a block defined to the workers of a process pool.

Pickle names them as members of `__main__`, which outside a notebook is not where blocks run. A worker that was
forked from the block has them already, and any other needs a copy.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import FunctionType
from typing import Any

from .. import hooks
from ..frames import CELL_PREFIX
from ..running import current_repl


def expose_in_main(stack: ExitStack) -> None:
    """For model code, and so for its forks, a name that `__main__` lacks is looked up in its namespace."""

    def find(name: str) -> Any:
        repl = current_repl()
        if repl is None or name not in repl.namespace:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        return repl.namespace[name]

    if "__getattr__" not in vars(main := sys.modules["__main__"]):
        hooks.replace(stack, main, "__getattr__", find)


def is_from_block(function: object) -> bool:
    if isinstance(function, partial):
        return any(map(is_from_block, [function.func, *function.args]))  # `Executor.map` wraps it so.
    return isinstance(function, FunctionType) and function.__code__.co_filename.startswith(CELL_PREFIX)


class Copy:
    """Unpickles as a copy of the function, with the globals that it reads."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(self._function),)
