"""Makes IPython show an error by its message alone."""

from functools import partial
from typing import TypeVar

Error = TypeVar("Error", bound=BaseException)


def without_traceback(error: Error) -> Error:
    """For an error whose traceback would hold nothing that its reader wrote."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    error._render_traceback_ = partial(list, [text])  # type: ignore[attr-defined]
    return error
