"""How objects cross between kernels: pickled where the sender is trusted, and otherwise only as data."""

from __future__ import annotations

import inspect
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle

from .. import values
from ..answers.returns import ReturnType
from ..errors import ConfigError, ReturnTypeError
from ..inputs.files import locate
from ..repl import scope
from ..run.loop.question import Bindings
from ..trace.events import Value


def dumps(value: Any, what: str) -> bytes:
    try:
        data: bytes = cloudpickle.dumps(value)
    except Exception as error:  # An object's own __reduce__ may raise anything.
        raise ConfigError(f"{what} cannot be copied to another kernel: {error}.") from None
    return data


def loads(data: bytes, what: str) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise ConfigError(
            f"{what} cannot be rebuilt in this kernel: {type(error).__name__}: {error}."
        ) from None


def pickle_bindings(bindings: Bindings, whose: str, *, sandboxed: bool) -> bytes:
    """Pickle a run's context, tools and return type. From a sandbox the answer is data, which the host converts."""
    return_type = bindings.return_type
    if sandboxed:
        bindings = replace(bindings, context=_located(bindings.context))
    if sandboxed and return_type:
        return_type.require_json("What leaves the sandbox")
        if not return_type.is_frame:
            bindings = replace(bindings, return_type=ReturnType(return_type.marked, label=return_type.label))
    try:
        return dumps(bindings, whose)
    except ConfigError:
        dumps(bindings.context, f"{whose}: its context")
        for name, tool in bindings.tools.items():
            dumps(tool, f"{whose}: the tool {name}")
        raise


def _located(context: Any) -> Any:
    """The context with absolute paths, as the sandbox has another working folder."""

    def absolute(item: Any) -> Any:
        return locate(item) if isinstance(item, Path) else item

    if type(context) is dict:
        return {name: absolute(item) for name, item in context.items()}
    return type(context)(map(absolute, context)) if type(context) in (list, tuple) else context


def as_data(value: Any) -> Value:
    stored = values.whole(data := _with_lists(value))
    if "kind" not in stored:
        raise ReturnTypeError(
            f"only JSON data (with str keys) and tables of up to {values.VALUE_LIMIT // 10**6} MB can leave the sandbox, "
            f"and this {stored['type']} is neither"
        )
    return stored | values.described(data)


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    return [_with_lists(item) for item in value] if isinstance(value, list | tuple) else value


class HostTool:
    """Stands for a function of the user's in another kernel."""

    def __init__(self, name: str, tool: Any) -> None:
        self.__name__, self.__doc__ = name, inspect.getdoc(tool)
        self.key = f"{name}.{id(tool)}"
        self._awaited = inspect.iscoroutinefunction(tool)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        inside: Any = scope.find()
        result = inside.tool(self.key, arguments, options)  # Its time counts, as it would in the host.

        async def ready() -> Any:
            return result

        return ready() if self._awaited else result
