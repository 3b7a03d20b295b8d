"""Finds the kernel that this code runs in, and says what its front end can show."""

import sys
from typing import Any


def current_kernel() -> Any:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return getattr(shell, "kernel", None)


def hears_clicks() -> bool:
    """Whether clicks reach this kernel while it is busy."""
    return getattr(current_kernel(), "urgent", None) is not None


def draws_widgets() -> bool:
    """Whether the front end can show our widgets, which is so everywhere but on Colab.

    Colab keeps each cell's output in a frame of its own, and fetches a widget's code from other sites. A widget
    could neither adopt its saved picture there nor hear a click during a cell.
    """
    return not any(kind.__module__.startswith("google.colab.") for kind in type(current_kernel()).__mro__)
