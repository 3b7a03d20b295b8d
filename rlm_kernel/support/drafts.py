"""Writes a file in one step, so that a reader never finds half of it and a failure leaves nothing behind."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Give an empty file to write, which takes the place of `path` unless the body raises."""
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        draft.touch(mode)
        yield draft
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
