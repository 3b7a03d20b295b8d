"""Tells from the stack whether model code is acting, or a tool, an import or a library's own machinery."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Mapping
from types import CodeType, FrameType, FunctionType
from typing import Any, Literal, TypeVar

from ... import kernels, models, settings, support
from ...settings import Action
from .. import state
from ..frames import INSTALLED, PACKAGE, is_in_block, outward
from ..state.snapshot import WRAPPERS, wrapped_by
from .attempts import Function

F = TypeVar("F", bound=Callable[..., Any])

_marked: dict[CodeType, bool] = {}  # Functions of ours, each with whether all that it calls is model code.
_looked_through: set[str] = set()
# Any other code of ours that reads a secret was given it by the block, as in `llm(os.environ)`.
_READS_FOR_ITSELF = tuple(f"{each.__name__}." for each in (kernels, models, settings, state, support))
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
_MACHINERY_BY_ACTION = {"shell": ("matplotlib.animation.",), "secrets": ("urllib.request.getproxies",)}


def runs_model_code(function: F) -> F:
    """Mark a function of ours as one that calls model code, which may have no frame, as `os.remove` has none."""
    _marked[function.__code__] = True
    return function


def needs_no_consent(function: F) -> F:
    """Mark a function of ours as one that acts for itself, even when it reads a secret."""
    _marked[function.__code__] = False
    return function


def look_through(*modules: str) -> None:
    """Mark modules of ours as hooks: they stand between some code and what it called, and that code is judged."""
    _looked_through.update(modules)


def function_of(code: CodeType) -> Function:
    return code.co_filename, code.co_firstlineno, code.co_name


def functions_of(tools: Mapping[str, object]) -> set[Function]:
    """The functions of which one is on the stack for as long as a call of one of the tools lasts."""
    found: list[Any] = []
    for tool in tools.values():
        found += [tool, type(tool).__call__, inspect.getattr_static(tool, "__init__")]
    for each in found:
        if isinstance(each, WRAPPERS):
            found += wrapped_by(each)
    return {function_of(each.__code__) for each in found if isinstance(each, FunctionType)}


def is_model_code(
    tools: Container[Function], action: Action | Literal["effect", "import"], caller: FrameType | None
) -> bool | None:
    """Whether model code is behind an action. The innermost frame that tells decides. None if no frame does."""
    machinery = _MACHINERY + _MACHINERY_BY_ACTION.get(action, ())
    # An installed library is free as it is imported. No module's effect is taken back, as it may not recur.
    import_is_free = action != "import"
    for frame in outward(caller):
        code, module = frame.f_code, frame.f_globals.get("__name__")
        name = f"{module}.{code.co_name}"
        if is_in_block(frame):
            return True
        if function_of(code) in tools or name.startswith(machinery):
            return False
        if code.co_name == "<module>" and not code.co_filename.startswith((*INSTALLED, "<")):
            import_is_free = action == "effect"
        if import_is_free and code.co_filename.startswith("<frozen importlib"):
            return False
        if name.startswith(f"{PACKAGE}."):
            if code in _marked:
                return _marked[code]
            reads_for_block = action == "secrets" and not name.startswith(_READS_FOR_ITSELF)
            if not reads_for_block and module not in _looked_through:
                return False
    return None


def is_in_tool(tools: Container[Function]) -> bool:
    """Whether a tool is calling, so that a thread or task which it starts needs no consent either."""
    for frame in outward(inspect.currentframe()):
        if is_in_block(frame):
            return False
        if function_of(frame.f_code) in tools:
            return True
    return False
