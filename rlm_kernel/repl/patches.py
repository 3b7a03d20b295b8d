"""Reroutes, while a run lasts, what would let model code print elsewhere, block or end the kernel.

Each hook acts only for model code, and calls the original for everyone else. Streams are hooked on the
object, not replaced, so that logging handlers made earlier are caught too, in any kernel or script.
"""

from __future__ import annotations

import builtins
import getpass
import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from typing import Any

from . import hooks
from .capture import bundle_of
from .consent import callers
from .consent.native_libraries import Rewriter
from .ownership.subprocesses import POSIX
from .running import RunningRepl, current_repl

_BASH = "/bin/bash" if os.path.exists("/bin/bash") else None

callers.look_through(__name__)


def active() -> RunningRepl | None:
    repl = current_repl()
    return repl if repl is not None and repl.is_open else None


def install(shell: Any, stack: ExitStack) -> None:
    wanted: list[tuple[Any, str, hooks.Hook]] = [
        (builtins, "input", _no_input),
        (getpass, "getpass", _no_input),
        (sys.stdin, "read", _no_input),
        (sys.stdin, "readline", _no_input),
        (sys.stdin, "close", _do_nothing),
        (sys, "breakpointhook", _no_input),
        (shell, "ask_exit", _exit),
        (shell, "showtraceback", _reraise),
        (shell, "transform_ast", _rewrite),
        (shell.display_formatter, "format", _format),
        (shell.display_pub, "publish", _publish),
        (shell.display_pub, "clear_output", _clear_output),
        (shell.hooks, "show_in_pager", _page),
    ]
    if POSIX:
        wanted += [
            (os, "system", _system),
            (shell, "system", _shell_escape),
            (shell, "run_cell_magic", _script),
        ]
        wanted.append((shell, "getoutput", _shell_escape_output))
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        wanted += [
            (stream, "write", partial(_write, name)),
            (stream, "flush", _do_nothing),
            (stream, "close", _do_nothing),
        ]
        wanted.append((getattr(stream, "buffer", None), "write", partial(_write_bytes, name)))
    for target, name, hook in wanted:
        if hasattr(target, name) and hasattr(target, "__dict__"):
            wrap = partial(hooks.wrap, target=target, name=name, hook=hook, whom=active)
            stack.enter_context(hooks.shared((id(target), name), wrap))


def _do_nothing(*_: Any, **__: Any) -> None:
    pass


def _rewrite(_: RunningRepl, original: Any, tree: Any) -> Any:
    """`%time` and the like compile a part of the block themselves."""
    return Rewriter().visit(original(tree))


def _no_input(*_: Any, **__: Any) -> None:
    raise EOFError("Nobody can type an answer during a run. Work from `context`.")


def _exit(*_: Any) -> None:
    raise SystemExit


def _reraise(*_: Any, **__: Any) -> None:
    """Magics such as %time show an error and go on; in a block it must count as the block's error."""
    if (error := sys.exception()) is not None:
        raise error


def _write(name: str, repl: RunningRepl, _: Any, text: str) -> int:
    if not isinstance(text, str):
        raise TypeError(f"write() argument must be str, not {type(text).__name__}")
    repl.write(name, text)
    return len(text)


def _write_bytes(name: str, repl: RunningRepl, _: Any, data: bytes) -> int:
    repl.write(name, str(data, "utf-8", "replace"))
    return len(data)


def _page(repl: RunningRepl, _: Any, data: Any, **__: Any) -> None:
    repl.write("stdout", f"{data['text/plain'] if isinstance(data, dict) else data}\n")


def _format(repl: RunningRepl, original: Any, value: Any, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    return bundle_of(value, repl.capture.limit, original), {}


def _publish(repl: RunningRepl, _: Any, data: dict[str, Any], *__: Any, **___: Any) -> None:
    repl.processes.drain()
    repl.capture.display(data)


def _clear_output(repl: RunningRepl, *_: Any, **__: Any) -> None:
    repl.capture.was_cleared = True


def _system(_: RunningRepl, __: Any, command: str) -> int:
    code = subprocess.call(command, shell=True)
    return code << 8 if code >= 0 else -code


def _shell_escape(repl: RunningRepl, _: Any, command: str) -> None:
    """`!command` without IPython's pseudo-terminal, which swallows interrupts and keeps all output."""
    code = subprocess.call(repl.shell.var_expand(command, depth=2), shell=True, executable=_BASH)
    repl.namespace["_exit_code"] = code
    if code and repl.guard.pending is None:
        repl.write("stderr", f"[exit status {code}]\n")


def _shell_escape_output(repl: RunningRepl, _: Any, command: str, split: bool = True, depth: int = 0) -> Any:
    """`lines = !command` likewise. Colab's own also prints the output, and asks the front end for an input box."""
    from IPython.utils.text import LSString, SList

    command = repl.shell.var_expand(command, depth=depth + 2)
    done = subprocess.run(
        command, shell=True, executable=_BASH, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    text = done.stdout.decode(errors="replace")
    return SList(text.splitlines()) if split else LSString(text)


def _script(repl: RunningRepl, original: Any, name: str, line: str, cell: str) -> Any:
    """IPython feeds `%%bash` its script on stdin, where a command such as `rlm` would read the rest of it."""
    if name not in ("bash", "sh") or line.strip():
        return original(name, line, cell)
    if (code := subprocess.call([name, "-c", cell])) and repl.guard.pending is None:
        raise subprocess.CalledProcessError(code, f"%%{name}")
    return None


def _before_fork() -> None:
    """The new process needs a way to print, and a way to ask for consent."""
    if repl := active():
        repl.processes.open_pipes()
        repl.commands.address()


if POSIX:
    os.register_at_fork(before=_before_fork)
