"""A DataFrame or Series as a sheet."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...records.readable import text
from ...support.masking import mask
from .sheet import Query, Sheet


class FrameSheet(Sheet):
    def __init__(self, value: Any) -> None:
        self._frame = frame = value.to_frame() if value.ndim == 1 else value
        index = ", ".join(str(name) for name in frame.index.names if name is not None)
        super().__init__([mask(text(name)) for name in (index, *frame.columns)], len(frame))

    def cell(self, row: int, column: int) -> Any:
        return self._series(column).take([row]).tolist()[0]

    def column(self, column: int) -> Sequence[Any]:
        return list(self._series(column).tolist())

    def _series(self, column: int) -> Any:
        return self._frame.iloc[:, column - 1] if column else self._frame.index

    def _sorted(self, rows: Sequence[int], query: Query) -> Sequence[int]:
        """Sort with pandas, which knows the order of dates, durations and categories."""
        if query.sort is None:
            return rows
        series = self._series(query.sort)
        if series.dtype.name not in ("object", "str"):
            with suppress(TypeError, NotImplementedError):
                series = series if query.sort else series.to_series()
                chosen = series.reset_index(drop=True).take(rows)
                return list(chosen.sort_values(ascending=not query.descending, kind="stable").index)
        return super()._sorted(rows, query)
