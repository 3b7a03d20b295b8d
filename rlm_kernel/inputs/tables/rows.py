"""A table's rows, each with the place that an error names."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

from ...errors import ConfigError
from ...support.text import head


@lru_cache(4096)
def folded(name: str) -> str:
    """What is compared of a column's name: not its case, its spacing or a byte order mark."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("\ufeff", "").casefold().split())


def as_text(cell: Any) -> str | None:
    if cell is None or isinstance(cell, list | dict | bytes):
        return None
    # A workbook has no dates without a time.
    return str(cell).removesuffix(" 00:00:00") if isinstance(cell, datetime) else str(cell)


@dataclass(frozen=True)
class NoValue:
    """A workbook's cell that cannot be read. That is an error only if the cell is used."""

    why: str


@dataclass(frozen=True, slots=True)
class Row:
    """A row's cells by column name, and `where` it is in its file."""

    where: str
    cells: dict[str, Any]

    def key(self, name: str) -> str | None:
        """The column's name as the file spells it."""
        if name in self.cells:
            return name
        return next((key for key in self.cells if folded(key) == folded(name)), None)

    def get(self, name: str) -> Any:
        cell = None if (key := self.key(name)) is None else self.cells[key]
        if isinstance(cell, NoValue):
            raise self.error(f"its {name!r} {cell.why}")
        return cell

    def need(self, name: str) -> Any:
        if self.key(name) is None:
            raise self.error(f"it has no {name!r}, only {head(', '.join(self.cells), 200) or 'nothing'}")
        if (cell := self.get(name)) is None:
            raise self.error(f"its {name!r} is null")
        return cell

    def text(self, name: str) -> str:
        cell = self.need(name)
        if (text := as_text(cell)) is None:
            raise self.error(f"its {name!r} is a {type(cell).__name__}, not text")
        if not text.strip():
            raise self.error(f"its {name!r} is empty")
        return text

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.where}: {problem}.")


@dataclass(frozen=True)
class Table:
    """A file's rows. `is_typed` is set for JSON and Parquet, which have a real null, so no word stands for one."""

    rows: Iterable[Row]
    is_typed: bool = False
