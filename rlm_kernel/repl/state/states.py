"""For each kind of mutable object: how to copy its own state, see that it changed, and put it back in place.

A state holds the object's parts by reference. `snapshot.py` goes on into those that are mutable themselves.
"""

from __future__ import annotations

import copy
import operator
import pickle
import sys
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from types import CellType, ModuleType
from typing import Any, ClassVar, NamedTuple

from ... import values
from ...values.contents import filled_slots
from ...values.digest import digest_of_pickle

# Through these attributes, code can write to a table's data without pandas copying it first.
RAW_ACCESS = frozenset({"array", "values", "_values", "to_numpy", "asarray", "asanyarray", "__array__"})


class State:
    """One object as it was. `restore` changes the object itself, so every reference to it sees that."""

    __slots__ = ("saved", "subject")  # A snapshot may have a million of these.

    def __init__(self, subject: Any) -> None:
        self.subject, self.saved = subject, self.read(subject)

    @staticmethod
    def size(subject: Any) -> int:
        """About how many bytes a state of it takes."""
        return sys.getsizeof(subject)

    def read(self, subject: Any) -> Any:
        raise NotImplementedError

    def parts(self) -> Iterable[Any]:
        return ()

    def has_changed(self) -> bool:
        """Whether the object differs from this state, or cannot be shown not to."""
        try:
            return self._differs()
        except Exception:  # Comparing may run code of the user's.
            return True

    @property
    def shows_edits(self) -> bool:
        """Whether a change means that the object was edited, and not merely used."""
        return True

    def _differs(self) -> bool:
        return bool(self.saved != self.read(self.subject))

    def restore(self) -> None:
        raise NotImplementedError


def _identical(one: Collection[Any], other: Collection[Any]) -> bool:
    # Not by equality, which would run the items' own code, and which a Failure refuses.
    return len(one) == len(other) and all(map(operator.is_, one, other))


class Items(State):
    """A list, a deque or a set."""

    __slots__ = ()

    def read(self, subject: Any) -> Any:
        return list(subject)

    def parts(self) -> Any:
        return self.saved

    def _differs(self) -> bool:
        return not _identical(self.saved, self.subject)

    def restore(self) -> None:
        # The methods of the base class, since a subclass may do more in its own.
        base: Any = next(kind for kind in (list, deque, set) if isinstance(self.subject, kind))
        base.clear(self.subject)
        (set.update if base is set else base.extend)(self.subject, self.saved)


class Members(Items):
    """A set, whose order is no part of its state."""

    __slots__ = ()

    def _differs(self) -> bool:
        return len(self.saved) != len(self.subject) or not self.subject.issuperset(self.saved)


class Entries(State):
    """A dict of any kind."""

    __slots__ = ()

    def read(self, subject: Any) -> Any:
        return dict(subject)

    def parts(self) -> Any:
        return self.saved.values()

    def _differs(self) -> bool:
        now = self.read(self.subject)
        return not (_identical(self.saved, now) and _identical(self.saved.values(), now.values()))

    def restore(self) -> None:
        self.subject.clear()
        for key, item in self.saved.items():
            self.subject[key] = item


class Attributes(Entries):
    """An instance, a class or a function of the user's or the model's."""

    __slots__ = ()

    @staticmethod
    def size(subject: Any) -> int:
        return sys.getsizeof(getattr(subject, "__dict__", subject))

    def read(self, subject: Any) -> Any:
        found = dict(getattr(subject, "__dict__", ()))
        if isinstance(subject, type):  # Python and its libraries keep caches under names with an underscore.
            return {name: item for name, item in found.items() if name[0] != "_" or callable(item)}
        return found | filled_slots(subject)

    def restore(self) -> None:
        # The methods of the base class, since a frozen or validating class overrides its own.
        base: Any = type if isinstance(self.subject, type) else object
        for name in self.read(self.subject).keys() - self.saved.keys():
            base.__delattr__(self.subject, name)
        for name, item in self.saved.items():
            base.__setattr__(self.subject, name, item)


class Closure(Attributes):
    """A variable that a nested function can rebind."""

    def read(self, subject: CellType) -> Any:
        with suppress(ValueError):  # It is unbound.
            return {"cell_contents": subject.cell_contents}
        return {}


class Global:
    """A variable of a module. There is one such object for each, since states go by identity."""

    _known: ClassVar[weakref.WeakValueDictionary[tuple[int, str], Global]] = weakref.WeakValueDictionary()

    def __init__(self, module_globals: dict[str, Any], name: str) -> None:
        self.module_globals, self.name = module_globals, name

    @classmethod
    def of(cls, module_globals: dict[str, Any], name: str) -> Global:
        return cls._known.setdefault((id(module_globals), name), cls(module_globals, name))


class Binding(Entries):
    """What a `Global` is bound to. A module counts as nothing, since a second import would not bind it again."""

    def read(self, subject: Global) -> Any:
        variables, name = subject.module_globals, subject.name
        is_bound = name in variables and not isinstance(variables[name], ModuleType)
        return {name: variables[name]} if is_bound else {}

    def restore(self) -> None:
        self.subject.module_globals.update(self.saved)
        if not self.saved:
            self.subject.module_globals.pop(self.subject.name, None)


class Bytes(State):
    """A bytearray or an `array.array`."""

    def read(self, subject: Any) -> Any:
        return subject[:]

    def _differs(self) -> bool:
        return bytes(self.saved) != bytes(self.subject)

    def restore(self) -> None:
        self.subject[:] = self.saved


class Array(State):
    """A NumPy array."""

    def __init__(self, subject: Any) -> None:
        super().__init__(subject)
        self.dtype = copy.deepcopy(subject.dtype)  # A copy shares it, and its fields can be renamed in place.

    @staticmethod
    def size(subject: Any) -> int:
        return int(subject.nbytes)

    def read(self, subject: Any) -> Any:
        return subject.copy()

    def parts(self) -> Any:
        return self.saved.ravel() if self.saved.dtype == object else ()

    def _differs(self) -> bool:
        then, now = self.saved, self.subject
        if self.dtype != now.dtype or then.shape != now.shape or not now.flags.writeable:
            return True
        # By its bytes, in which NaN equals NaN and objects are compared by identity.
        return bool(then.tobytes() != now.tobytes())

    def restore(self) -> None:
        self.subject.flags.writeable = True
        if self.subject.dtype != self.dtype:
            self.subject.dtype = self.saved.dtype = copy.deepcopy(self.dtype)
        if self.subject.shape != self.saved.shape:
            self.subject.resize(self.saved.shape, refcheck=False)
        self.subject[...] = self.saved

    @property
    def buffer(self) -> int:
        """The id of what owns its memory, which views have in common."""
        return id(self.subject if self.subject.base is None else self.subject.base)


class Pandas(State):
    """A DataFrame or a Series. Where pandas copies on write, a state shares its data and costs nothing."""

    def __init__(self, subject: Any) -> None:
        super().__init__(subject)
        self.shares = _copies_on_write()
        self.labels, self.attrs = _labels(subject), dict(subject.attrs)

    def full_size(self) -> int:
        return 8 * int(self.saved.size)

    def unshare(self) -> None:
        self.saved, self.shares = self.saved.copy(), False

    @staticmethod
    def size(subject: Any) -> int:
        return 1000 if _copies_on_write() else 8 * int(subject.size)

    def read(self, subject: Any) -> Any:
        return subject.copy(deep=not _copies_on_write())

    def parts(self) -> Iterator[Any]:
        yield from self.attrs.values()
        infer = sys.modules["pandas"].api.types.infer_dtype
        for column in object_columns(self.saved).values():
            if infer(column) != "string":  # Far quicker than looking at each cell.
                yield from column

    def _differs(self) -> bool:
        then, now = self.saved, self.subject
        if self.labels != _labels(now) or not _identical(self.attrs.values(), now.attrs.values()):
            return True
        if not all(one.equals(other) for one, other in zip(then.axes, now.axes, strict=True)):
            return True
        if not (objects := object_columns(then)):
            return not then.equals(now)
        plain = [at for at in range(len(_frame(then).columns)) if at not in objects]
        same = all(map(_identical, objects.values(), object_columns(now).values()))
        return not (same and _frame(then).iloc[:, plain].equals(_frame(now).iloc[:, plain]))

    def restore(self) -> None:
        # The constructor is the one public way to give an existing object other data.
        base = values.loaded("pandas", "Series" if self.saved.ndim == 1 else "DataFrame")
        base.__init__(self.subject, self.saved.copy(deep=not self.shares))
        self.subject.attrs = dict(self.attrs)
        self.subject.flags.allows_duplicate_labels = self.saved.flags.allows_duplicate_labels
        for axis, frequency in zip(self.subject.axes, self.labels.frequencies, strict=True):
            if getattr(axis, "freq", None) != frequency:  # A copy shares it.
                axis.freq = frequency


def _copies_on_write() -> bool:
    pandas = sys.modules["pandas"]
    return int(pandas.__version__.partition(".")[0]) >= 3 or pandas.options.mode.copy_on_write is True


def _frame(table: Any) -> Any:
    return table.to_frame() if table.ndim == 1 else table


class _Labels(NamedTuple):
    """What `equals` overlooks in a table."""

    names: list[Any]
    dtypes: list[Any]
    frequencies: list[Any]
    allows_duplicates: bool


def _labels(table: Any) -> _Labels:
    names = [table.name if table.ndim == 1 else None, list(table.attrs)]
    dtypes = list(_frame(table).dtypes)
    for axis in table.axes:
        names.append(list(axis.names))
        dtypes += [level.dtype for level in getattr(axis, "levels", [axis])]
    # Two dtypes are equal if their categories differ only in order.
    dtypes += [list(kind.categories) for kind in dtypes if hasattr(kind, "categories")]
    frequencies = [getattr(axis, "freq", None) for axis in table.axes]
    return _Labels(names, dtypes, frequencies, table.flags.allows_duplicate_labels)


def object_columns(table: Any) -> dict[int, Any]:
    """The cells of the columns that hold Python objects, by position."""
    frame = _frame(table)
    return {at: frame.iloc[:, at].to_numpy() for at, kind in enumerate(frame.dtypes) if kind == object}  # noqa: E721


class Polars(State):
    """A polars DataFrame or Series, whose clones share their data until one is written to."""

    def read(self, subject: Any) -> Any:
        return subject.clone()

    def _differs(self) -> bool:
        then, now = (
            each.to_frame() if hasattr(each, "to_frame") else each for each in (self.saved, self.subject)
        )
        return bool(then.schema != now.schema or not then.equals(now))

    def restore(self) -> None:
        self.subject.__init__(self.saved.clone())


class Randomness(State):
    """A random number generator of Python's or NumPy's."""

    def read(self, subject: Any) -> Any:
        return getattr(subject, "bit_generator", subject).__getstate__()

    def _differs(self) -> bool:
        return pickle.dumps(self.saved) != pickle.dumps(self.read(self.subject))

    def restore(self) -> None:
        getattr(self.subject, "bit_generator", self.subject).__setstate__(self.saved)


class Uncopied(State):
    """An object that cannot be put back. A checksum of its pickle may still show that it has not changed."""

    memoize = True

    @staticmethod
    def size(subject: Any) -> int:
        return 2000  # For the time that it takes.

    def read(self, subject: Any) -> str | None:
        return digest_of_pickle(subject, memoize=self.memoize)

    @property
    def shows_edits(self) -> bool:
        kind = type(self.subject)
        # A groupby or a window holds no data of its own, and fills its caches when it is read.
        if kind.__module__.startswith("pandas") and not hasattr(kind, "__setitem__"):
            return False
        # A connection or a generator has no checksum.
        return self.saved is not None or isinstance(self, TooLarge)

    def _differs(self) -> bool:
        return self.saved is None or super()._differs()

    @property
    def is_data(self) -> bool:
        """Whether a change to it would change an answer, as against a connection's or a client's."""
        return isinstance(self.subject, Iterator)

    def describe(self) -> str:
        kind = type(self.subject).__name__
        return f"a {kind}, which {'may be used up' if isinstance(self.subject, Iterator) else 'cannot be copied'}"


class TooLarge(Uncopied):
    """An object that would take a snapshot past its limit."""

    memoize = False  # A memo would take as much memory as the copy that was avoided.

    @property
    def is_data(self) -> bool:
        return True

    def describe(self) -> str:
        return f"a {type(self.subject).__name__}, which is too large to copy"
