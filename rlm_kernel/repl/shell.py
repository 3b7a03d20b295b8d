"""Finds the IPython shell that blocks use: the user's, or in a script one of our own."""

import builtins
import sys
import threading
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from typing import Any

from ..answers.codebook import Codebook
from ..answers.quotes.quote import Quote
from . import compat, hooks
from .running import current_repl

_creating = threading.Lock()


def users_shell() -> Any:
    """The IPython shell that the user types in, if there is one."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return None if hasattr(shell, "serves_a_script") else shell


def get_shell() -> Any:
    """The running shell. In a script it is one of our own, which `get_ipython()` gives only to model code."""
    from IPython.core.interactiveshell import InteractiveShell

    with _creating:
        if InteractiveShell.initialized():
            return InteractiveShell.instance()
        compat.answer_for_shell(InteractiveShell, lambda: repl.shell if (repl := current_repl()) else None)
        return _script_shell()


@cache
def _script_shell() -> Any:
    """A shell that leaves the interpreter as it is."""
    from IPython.core.builtin_trap import BuiltinTrap
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    def init_builtins(shell: Any) -> None:
        """IPython's own also sets `__IPYTHON__` and `display`, by which libraries detect a notebook."""
        shell.builtin_trap = BuiltinTrap(shell=shell)

    untouched = ["init_sys_modules", "init_virtualenv", "init_prompts", "restore_sys_module_state"]
    untouched += ["enable_gui", "ask_exit"]
    members: dict[str, Any] = dict.fromkeys(untouched, lambda *_, **__: None)
    members |= {"serves_a_script": True, "init_builtins": init_builtins}
    kind: Any = type("ScriptShell", (InteractiveShell,), members)
    return kind(config=Config({"HistoryManager": {"enabled": False}}))


def block_builtins() -> AbstractContextManager[None]:
    """Makes `display`, `Quote` and `Codebook` builtins while a run lasts, so that code can redefine them."""
    from IPython.display import display

    def install(stack: ExitStack) -> None:
        for name, value in {"display": display, "Quote": Quote, "Codebook": Codebook}.items():
            if not hasattr(builtins, name):
                hooks.replace(stack, builtins, name, value)

    return hooks.shared(__name__, install)
