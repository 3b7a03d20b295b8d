"""The errors that users catch, and the signal that ends a tree of runs."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .trace.events import Status


class RLMError(Exception):
    """The base of every error of this package."""


class CallError(RLMError):
    """A model call failed, or a failure was used as an answer. `.kind` is that of the `Failure`."""

    def __init__(self, message: str, kind: str = "error") -> None:
        super().__init__(message)
        self.kind = kind


class BudgetError(RLMError):
    """Work was refused because it does not fit a limit."""


class ConfigError(RLMError):
    """A setting, an argument or an input cannot be used."""


class TraceError(RLMError):
    """A trace cannot be read, or does not hold what was asked for."""


class NotAllowedError(RLMError, PermissionError):
    """Model code attempted what needs the user's consent, and did not get it."""


class SetupError(CallError, ConfigError):
    """No call to this model can succeed: its key or its name is wrong."""


class ReturnTypeError(ValueError):
    """A reply or a value does not fit `returns`. The message is written for the model."""


class Halt(BaseException):
    """Unwinds every run of a tree. It is no `Exception`, so that model code does not catch it."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message


def require(module: str, extra: str) -> Any:
    """Import a module that an extra provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(f"This needs {module}: pip install 'rlm-kernel[{extra}]' ({error})") from error


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    close = difflib.get_close_matches(name, list(known), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]}?" if close else ""


def whole_number(name: str, number: Any, least: int) -> int:
    """An argument as an int, which may have been NumPy's."""
    if isinstance(number, bool) or not hasattr(number, "__index__") or number < least:
        raise ConfigError(f"{name} must be a whole number of at least {least}, not {number!r}.")
    return int(number)
