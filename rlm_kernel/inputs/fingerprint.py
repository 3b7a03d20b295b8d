"""Hashes a context, so that a stored run can tell whether it has the same one again."""

import hashlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from .. import values
from .folder import Folder

_SAMPLE = 10_000


def fingerprint(value: Any, contents: Callable[[Any], Any] = lambda _: None) -> str:
    """A hash of all of a text, of a folder's names and sizes, and of a sample of a large collection.

    Any other object counts by its preview, unless `contents` gives data to stand for it.
    """
    hashed = hashlib.sha256()
    for piece in islice(_pieces(value, 0, contents), 20 * _SAMPLE):
        hashed.update(piece if isinstance(piece, bytes) else piece.encode("utf-8", "replace"))
    return hashed.hexdigest()[:16]


def _pieces(value: Any, depth: int, contents: Callable[[Any], Any]) -> Iterator[str | bytes]:
    if isinstance(value, str | bytes):
        yield f"{len(value)}:"
        yield from (value[start : start + 2**18] for start in range(0, len(value), 2**18))
    elif isinstance(value, Folder):
        yield repr(value.ordinary_sizes)
    elif isinstance(value, Path):
        yield f"{value.name} {value.is_file() and value.stat().st_size}"
    elif values.is_pandas(value):
        frame = value.to_frame() if value.ndim == 1 else value
        yield f"{frame.shape}" + frame.iloc[:: max(frame.size // _SAMPLE, 1)].to_csv(lineterminator="\n")
        for _, column in frame.select_dtypes("number", exclude=["complex", "timedelta"]).items():
            for start in range(0, len(column), 2**18):
                yield column.iloc[start : start + 2**18].to_numpy("<f8", na_value=0).tobytes()
    elif isinstance(value, list | tuple | dict) and depth < 8:
        yield f"[{len(value)}"
        for item in values.evenly_spaced(value.items() if isinstance(value, dict) else value, _SAMPLE):
            yield from _pieces(item, depth + 1, contents)
    elif isinstance(value, set | frozenset):
        yield f"set {len(value)}"  # Its order differs between processes.
        yield from sorted(map(values.preview, value)) if len(value) <= 10 * _SAMPLE else ()
    elif depth < 8 and (inside := contents(value)) is not None:
        yield from _pieces(inside, depth + 1, contents)
    else:
        yield values.preview(value) + ","
