"""A checksum of what a pickler writes, which keeps none of it."""

import pickle
import zlib
from typing import Any


class Checksum:
    """A file to pickle into. It raises `OverflowError` once it has been given more than `most` bytes."""

    def __init__(self, most: int) -> None:
        self.size = self.value = 0
        self._most = most

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        self.size += view.nbytes
        if self.size > self._most:
            raise OverflowError
        self.value = zlib.crc32(view, self.value)
