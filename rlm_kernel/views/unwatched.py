"""Lets a click start a run that belongs to no cell. It draws nothing, and leaves `rlm.last` and its like alone."""

import weakref
from collections.abc import Callable
from contextvars import ContextVar

from ..run.tree import Tree

# While it is set, a new tree is handed to this function in place of being shown.
on_start: ContextVar[Callable[[Tree], None] | None] = ContextVar("rlm_taker", default=None)
trees: weakref.WeakSet[Tree] = weakref.WeakSet()  # Those that were handed over.
