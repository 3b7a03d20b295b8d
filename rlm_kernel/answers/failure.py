"""`Failure`, which cannot be mistaken for an answer, and the search for one in a value."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NoReturn

from ..errors import CallError
from ..values.contents import walk

# A failure must stay printable, so it cannot refuse `repr`. Instead its text is known again wherever it turns
# up. Only that of a failure which this process has written counts, as a user's data may quote any other.
_written: dict[tuple[str, str], str] = {}  # The message, by index and kind.
_AS_TEXT = re.compile(r"\(index=(\d+),\s*kind=\W+(\w+)")
NEED_A_PERSON = ("disputed", "unlabelled")  # No retry mends these kinds, and their messages say what does.
_IN_TEXT = " Text was made from it, which must be made again without it."
_UNPRINTABLE = "<unprintable Failure object>"  # What polars writes when `str` raises.


class _AttributeOfFailure(CallError, AttributeError):
    """Names the cause for `failure.strip()`, and still lets `hasattr` say no."""


class Failure:
    """A slot of a batch that has no answer. Any use of it as one raises `CallError` with the cause."""

    __slots__ = ("index", "kind", "message")

    def __init__(self, index: int, kind: str, message: str) -> None:
        self.index, self.kind, self.message = index, kind, message

    def __repr__(self) -> str:
        self._note_written()
        return f"Failure(index={self.index}, kind={self.kind!r}, message={self.message!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        self._note_written()  # Another process may send it back as text.
        return Failure, (self.index, self.kind, self.message)

    def _note_written(self) -> None:
        _written[str(self.index), self.kind] = self.message

    def _explain(self) -> str:
        said = f"Item {self.index} has no answer ({self.kind}): {self.message}"
        if self.kind in NEED_A_PERSON:
            return said
        return f"{said} Call .retry() on the batch, or set aside its .failures."

    def __str__(self) -> NoReturn:
        _written["", ""] = self._explain()
        self._refuse()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise CallError(self._explain(), self.kind)

    def __getattr__(self, name: str) -> Any:
        if name == "toDict":  # For pandas's `to_json`, which swallows errors and would write the bare fields.
            return lambda: {"failed": repr(self)}
        if name.startswith("_"):
            raise AttributeError(name)
        raise _AttributeOfFailure(self._explain(), self.kind)

    __bool__ = __eq__ = __ne__ = __hash__ = __format__ = __iter__ = __len__ = _refuse
    __contains__ = __getitem__ = __lt__ = __le__ = __gt__ = __ge__ = __int__ = __float__ = __index__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse


def find_failure(value: Any) -> Failure | None:
    """A failure that lies anywhere in a value, as itself or as text."""
    for item in walk(value, text=bool(_written)):
        if isinstance(item, Failure):
            return item
        if isinstance(item, str) and (found := _failure_in_text(item)) is not None:
            return found
    return None


def _failure_in_text(text: str) -> Failure | None:
    if _UNPRINTABLE in text and ("", "") in _written:
        return Failure(0, "invalid", f"It has {_UNPRINTABLE} in the place of an answer.{_IN_TEXT}")
    if not _written or "(index=" not in text:
        return None
    for found in _AS_TEXT.finditer(text):
        if (message := _written.get((found[1], found[2]))) is not None:
            return Failure(int(found[1]), found[2], message.removesuffix(_IN_TEXT) + _IN_TEXT)
    return None


def refuse_failures(value: Any) -> None:
    if (failure := find_failure(value)) is not None:
        failure._refuse()


def refuse_failures_as_text(items: Iterable[Any]) -> None:
    """As `refuse_failures`, for the strings among `items` alone. It is quick on data of any size."""
    if _written:
        refuse_failures([item for item in items if isinstance(item, str) and "(index=" in item])
