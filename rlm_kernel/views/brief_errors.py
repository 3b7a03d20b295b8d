"""Makes IPython show an error by its message alone."""

from functools import partial
from typing import TypeVar

Error = TypeVar("Error", bound=BaseException)


def without_traceback(error: Error) -> Error:
    """Hide the traceback of an error, where that would hold nothing that the user wrote."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    error._render_traceback_ = partial(list, [text])  # type: ignore[attr-defined]
    return error
