"""Holds a batch's records in chunks, so that those of a large batch can wait on disk."""

from __future__ import annotations

import operator
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, groupby, islice, repeat
from typing import Any

from . import keys

SIZE = 10_000
UNSTORED: Any = object()  # Stands for a record that is not held, as one outside a sample.
_LOADED_AT_ONCE = 4


class _Spool:
    """A temporary file with no name, and the few objects that were last read from it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock, self._loaded = threading.Lock(), dict[int, Any]()

    def keep(self, value: Any) -> Callable[[], Any]:
        """A function that gives the value again. If the disk is full, it stays in memory."""
        data = pickle.dumps(value)
        with self._lock, suppress(OSError):
            start = self._file.seek(0, 2)
            if self._file.write(data) == len(data):
                return partial(self._load, start, len(data))
        return lambda: value

    def _load(self, start: int, size: int) -> Any:
        if (value := self._loaded.get(start)) is not None:
            return value
        with self._lock:
            if len(self._loaded) >= _LOADED_AT_ONCE:
                del self._loaded[next(iter(self._loaded))]
            self._file.seek(start)
            value = self._loaded[start] = pickle.loads(self._file.read(size))
            return value


class Chunk(Sequence[Any]):
    """Up to `SIZE` records, and their keys."""

    def __init__(self, records: list[Any], spool: _Spool | None = None) -> None:
        self._size, self._spool = len(records), spool
        self.load: Callable[[], list[Any]] = spool.keep(records) if spool else lambda: records
        self._keys: Callable[[], str] | None = None

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, at: Any) -> Any:
        return self.load()[at]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.load())

    def __eq__(self, other: object) -> bool:
        return self.load() == (other.load() if isinstance(other, Chunk) else other)

    def __repr__(self) -> str:
        return repr(self.load())

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.load(),)

    def keys(self, part: slice) -> list[str]:
        if self._keys is None:
            records = self.load()
            if any(map(operator.is_, records, repeat(UNSTORED))):
                records = [None if each is UNSTORED else each for each in records]
            joined = " ".join(keys.record_keys(records))
            self._keys = self._spool.keep(joined) if self._spool else lambda: joined
        return self._keys()[part.start * (keys.LENGTH + 1) : part.stop * (keys.LENGTH + 1)].split()


class Chunked(Sequence[Any]):
    """A list of records in chunks. It starts with `size` that are `UNSTORED`."""

    def __init__(self, size: int) -> None:
        self._size, self.chunks = size, dict[int, Chunk]()

    @classmethod
    def of(cls, records: Iterable[Any]) -> Chunked:
        """These records. All but the first chunk go to disk as they come."""
        if isinstance(records, Chunked):
            return records
        made, rest, spool = cls(0), iter(records), None
        while some := list(islice(rest, SIZE)):
            if made.chunks and spool is None:
                with suppress(OSError):
                    spool = _Spool()
            made.chunks[len(made.chunks)] = Chunk(some, spool)
            made._size += len(some)
        return made

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return self.at(range(self._size)[at])
        if not 0 <= at < self._size:
            raise IndexError(at)
        chunk = self.chunks.get(at // SIZE)
        return UNSTORED if chunk is None else chunk.load()[at % SIZE]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(self._chunk, range(-(-self._size // SIZE))))

    def _chunk(self, number: int) -> list[Any]:
        chunk = self.chunks.get(number)
        return [UNSTORED] * min(SIZE, self._size - number * SIZE) if chunk is None else chunk.load()

    def at(self, slots: Sequence[int]) -> list[Any]:
        return _pick(slots, lambda number, part: self._chunk(number)[part])

    def keys(self, slots: Sequence[int]) -> list[str]:
        """The keys of records that are held."""
        return _pick(slots, lambda number, part: self.chunks[number].keys(part))

    def keyed(self, slots: Sequence[int]) -> Iterator[tuple[Sequence[int], list[str]]]:
        """These slots with their keys, a chunk at a time."""
        return ((some, self.keys(some)) for some in pieces(slots))

    def put(self, slots: Sequence[int], records: Sequence[Any]) -> None:
        """Hold more records. A whole `Chunk` is shared, and not copied."""
        start = slots[0] if slots else 0
        whole = range(start, min(start + SIZE, self._size))
        if isinstance(records, Chunk) and not start % SIZE and slots == whole:
            self.chunks[start // SIZE] = records
            return
        for number, pairs in groupby(zip(slots, records, strict=True), lambda pair: pair[0] // SIZE):
            chunk = self._chunk(number).copy()
            for slot, record in pairs:
                chunk[slot % SIZE] = record
            self.chunks[number] = Chunk(chunk)


def _pick(slots: Sequence[int], read: Callable[[int, slice], list[Any]]) -> list[Any]:
    """What stands at these slots. `read` gives a part of the chunk with a number."""
    if _is_run(slots) and slots[0] // SIZE == slots[-1] // SIZE:
        return read(slots[0] // SIZE, slice(slots[0] % SIZE, slots[-1] % SIZE + 1))
    picked = []
    for number, same in groupby(slots, lambda slot: slot // SIZE):
        places = [slot % SIZE for slot in same]
        first = min(places)
        part = read(number, slice(first, max(places) + 1))
        picked += [part[place - first] for place in places]
    return picked


def _is_run(slots: Sequence[int]) -> bool:
    return isinstance(slots, range) and slots.step == 1 and len(slots) > 0


def assign(target: list[Any] | bytearray, slots: Sequence[int], values: Sequence[Any]) -> None:
    """Set each of these slots to its value."""
    if _is_run(slots):
        target[slots[0] : slots[-1] + 1] = values
    else:
        for slot, value in zip(slots, values, strict=True):
            target[slot] = value


def pieces(slots: Sequence[int]) -> Iterator[Sequence[int]]:
    """These slots, `SIZE` at a time."""
    return (slots[at : at + SIZE] for at in range(0, len(slots), SIZE))


def compact(slots: Sequence[int]) -> Sequence[int]:
    """The same slots, as a range if they follow one another. Ten million numbers take 400 MB in lists."""
    if isinstance(slots, list) and slots and slots[-1] - slots[0] == len(slots) - 1:
        run = range(slots[0], slots[-1] + 1)
        return run if slots == list(run) else slots
    return slots
