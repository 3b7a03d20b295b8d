"""Keeps the keys and passwords in the environment from model code, since reading them is no audit event.

To read one by its name needs consent. A listing of the environment leaves them out unless that is given.
"""

from __future__ import annotations

import inspect
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from ...errors import NotAllowedError
from ...support.masking import is_secret_variable, known
from .. import hooks
from ..frames import is_in_block
from .attempts import Attempt
from .gate import Gate, gate_for

_ALL_SECRETS = Attempt("read", "all the keys and passwords in the environment")
_OUR_KEYS = re.compile(r"(?s)rlm_kernel.*\b(settings|masking|api_key)\b|\.objects\.keywords")
_Environ = type(os.environ)
_original_get, _original_iter = _Environ.__getitem__, _Environ.__iter__


def install(stack: ExitStack) -> None:
    for name, hook in {
        "__getitem__": _get,
        "__contains__": _has,
        "__iter__": _list,
        "__repr__": _show,
    }.items():
        hooks.replace(stack, _Environ, name, hook)


def check_source(gate: Gate, code: str) -> None:
    """Ask before a block that names our own settings, since reading the keys in them raises no audit event."""
    if known() and _OUR_KEYS.search(code):
        gate.require(Attempt("read", "the settings of rlm-kernel, which hold keys"))


def _is_secret(environment: Any, name: Any) -> bool:
    return is_secret_variable(os.fsdecode(name), os.fsdecode(_original_get(environment, name)))


def _get(environment: Any, name: Any) -> Any:
    value = _original_get(environment, name)
    gate = gate_for("secrets", inspect.currentframe())
    if gate and _is_secret(environment, name) and not gate.allows(_ALL_SECRETS):
        gate.require(Attempt("read", f"${os.fsdecode(name)}"))
    return value


def _has(environment: Any, name: Any) -> bool:
    try:
        _original_get(environment, name)
    except KeyError:
        return False
    return True


def _list(environment: Any) -> Iterator[Any]:
    gate = gate_for("secrets", inspect.currentframe())
    return iter(_listed(environment, gate) if gate else list(_original_iter(environment)))


def _listed(environment: Any, gate: Gate | None) -> list[Any]:
    names = list(_original_iter(environment))
    harmless = [name for name in names if not _is_secret(environment, name)]
    return names if gate and harmless != names and _may_list(gate) else harmless


def _may_list(gate: Gate) -> bool:
    """Whether a listing may have the secrets. The user is asked only if the block lists them, not a library."""
    frame: Any = inspect.currentframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "os", "collections.abc"):
        frame = frame.f_back
    if not is_in_block(frame):
        return gate.allows(_ALL_SECRETS)
    try:
        gate.require(_ALL_SECRETS)
    except NotAllowedError as refusal:
        print(f"Note: They are left out of os.environ. {refusal}", file=sys.stderr)
        return False
    return True


def _show(environment: Any) -> str:
    """The repr of `os.environ`. With no gate it may be our preview of a variable, so that has no secrets either."""
    shown = _listed(environment, gate_for("secrets", inspect.currentframe()))
    return f"environ({ {name: _original_get(environment, name) for name in shown}!r})"
