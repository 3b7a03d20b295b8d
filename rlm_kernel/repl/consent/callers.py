"""Tells from the stack whether model code is acting, or a tool, an import or a library's own machinery."""

from __future__ import annotations

import inspect
import site
import sysconfig
from collections.abc import Container, Mapping
from pathlib import Path
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Literal

from ...settings import Action
from .. import scope
from ..guard import CELL_PREFIX
from ..state.snapshot import entry_points
from .permissions import Function

if TYPE_CHECKING:
    from .gate import Gate

INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), "<frozen ")
_OURS = Path(__file__).parents[2].name + "."
# Of our own functions, these run model code, and these only stand between it and the function that it called.
_RUNS_MODEL_CODE = {
    "repl.compile.run",
    *(f"repl.ownership.workers.{f}" for f in ("run", "__call__", "_in_worker")),
}
_PASSES_ON = (
    "repl.hooks.",
    "repl.patches.",
    "repl.ownership.",
    "repl.consent.native",
    "repl.consent.sqlite.",
)
# Any other code of ours that reads a secret was given it by the block, as in `llm(os.environ)`.
_READS_FOR_ITSELF = (
    "repl.state.",
    "repl.consent.gate.",
    "settings.",
    "support.",
    "models.",
    "kernels.",
)
# What libraries do to keep their own caches and workers going. Each is the start of `module.function`.
_MACHINERY = (
    "ctypes.util.",
    "joblib._memmapping_reducer.",
    "joblib._store_backends.",
    "joblib.disk.",
    "joblib.externals.loky.",
    "matplotlib._get_executable_info",
    "matplotlib.dviread.",
    "matplotlib.font_manager.",
    "matplotlib.texmanager.",
    "multiprocessing.connection.",
    "multiprocessing.forkserver.connect_to_new_process",
    "multiprocessing.spawn.prepare",
    "multiprocessing.util.",
    "numba.core.caching.",
    "platform.",
    "socket._fallback_socketpair",
    "socket.socketpair",
    "uuid.",
)
_ALSO_FOR = {"shell": ("matplotlib.animation.",), "secrets": ("urllib.request.getproxies",)}


def function_of(code: CodeType) -> Function:
    return code.co_filename, code.co_firstlineno, code.co_name


def functions_of(tools: Mapping[str, object]) -> set[Function]:
    return {function_of(code) for tool in tools.values() for code in entry_points(tool)}


def gate_for(action: Action, frame: FrameType | None) -> Gate | None:
    """The gate that the code in `frame` has to pass for this action, if any."""
    if gate := scope.gate():
        return gate if is_model_code(gate.rules.tools, action, frame) is not False else None
    if action == "secrets" and (gate := scope.gate_waited_for()):  # As for `llm(Path(".env"))`.
        return gate if is_model_code(gate.rules.tools, action, frame) else None
    return None


def is_model_code(
    tools: Container[Function], action: Action | Literal["effect", "import"], frame: FrameType | None
) -> bool | None:
    """The innermost frame that tells decides. None if no frame does."""
    machinery = _MACHINERY + _ALSO_FOR.get(action, ())
    # An installed library is free as it is imported. No module's effect is taken back, as it may not recur.
    import_is_free = action != "import"
    while frame is not None:
        code = frame.f_code
        name = f"{frame.f_globals.get('__name__')}.{code.co_name}"
        if code.co_filename.startswith(CELL_PREFIX):
            return True
        if function_of(code) in tools or name.startswith(machinery):
            return False
        if code.co_name == "<module>" and not code.co_filename.startswith((*INSTALLED, "<")):
            import_is_free = action == "effect"
        if import_is_free and code.co_filename.startswith("<frozen importlib"):
            return False
        if name.startswith(_OURS):
            name = name.removeprefix(_OURS)
            if name in _RUNS_MODEL_CODE:
                return True
            reads_for_block = action == "secrets" and not name.startswith(_READS_FOR_ITSELF)
            if not reads_for_block and not name.startswith(_PASSES_ON):
                return False
        frame = frame.f_back
    return None


def is_in_tool(gate: Gate) -> bool:
    """Whether a tool is calling, so that a thread or task which it starts needs no consent either."""
    frame = inspect.currentframe()
    while frame is not None and not frame.f_code.co_filename.startswith(CELL_PREFIX):
        if function_of(frame.f_code) in gate.rules.tools:
            return True
        frame = frame.f_back
    return False
