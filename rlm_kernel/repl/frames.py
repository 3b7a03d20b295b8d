"""Tells whose code a file or a frame is: a block's, a library's, or ours."""

from __future__ import annotations

import site
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

CELL_PREFIX = "<cell "  # The start of the file name under which a block is compiled.
PACKAGE = __name__.partition(".")[0]
OURS = str(Path(__file__).parents[__name__.count(".") - 1])  # The package's folder.
INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), "<frozen ")


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    """A frame, its caller, and so on."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_in_block(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(CELL_PREFIX)
