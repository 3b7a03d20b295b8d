"""Lets a click start a run that belongs to no cell. It draws nothing, and leaves `rlm.last` and its like alone."""

import weakref
from collections.abc import Callable
from contextvars import ContextVar

from ..run.tree import Tree

taker: ContextVar[Callable[[Tree], None] | None] = ContextVar("rlm_taker", default=None)
trees: weakref.WeakSet[Tree] = weakref.WeakSet()  # Those that were taken.
