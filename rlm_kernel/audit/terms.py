"""Turns what a user fits on into the columns of a linear fit."""

from __future__ import annotations

from typing import Any, NamedTuple

from .. import values
from ..errors import ConfigError, require
from ..support.text import plural

_MOST = 100
_YEAR = 365.25  # Days.


class Terms(NamedTuple):
    """The `columns` of a fit, an array that starts with the intercept's, for the `rows` that have every value."""

    names: list[Any]
    columns: Any
    rows: Any
    notes: list[str]


def read(on: Any, among: Any) -> Terms:
    """`on` is a DataFrame with a row for each record, of which those `among` the answered are fitted."""
    pandas, numpy = require("pandas", "tables"), require("numpy", "tables")
    rows, notes = among & on.notna().all(axis=1).to_numpy(), []
    if left_out := int(among.sum() - rows.sum()):
        notes.append(f"{plural(left_out, 'record')} with a missing value in `on` left out.")
    if not rows.any():
        raise ConfigError("There are 0 records with a value in each column of `on`.")
    names, columns = ["intercept"], [numpy.ones(rows.sum())]
    for name, column in on[rows].infer_objects().items():
        if isinstance(column.dtype, pandas.PeriodDtype):
            column = column.dt.to_timestamp()
        kind = pandas.api.types.infer_dtype(column)
        if kind in ("date", "datetime", "datetime64"):
            times = pandas.to_datetime(column)
            notes.append(f"{name} is in years since {times.min():%Y-%m-%d}.")
            found = {name: (times - times.min()) / pandas.Timedelta(days=_YEAR)}
        elif kind in ("string", "categorical"):
            first, *others = column.astype("category").cat.remove_unused_categories().cat.categories
            if len(names) + len(others) > _MOST:
                raise ConfigError(
                    f"{name!r} has {len(others) + 1:,} different values, each of which would be a term, and a fit "
                    f"takes at most {_MOST}. If they are dates or numbers, convert them. Else join the rare ones."
                )
            notes.append(f"Each {name} is compared with {first}.")
            found = {f"{name}[{each}]": column == each for each in others} or {name: column == first}
        elif kind in ("boolean", "integer", "floating", "mixed-integer-float", "decimal"):
            found = {name: column}
        else:
            raise ConfigError(
                f"{name!r} must hold numbers, dates, bools or names of groups, not {values.preview(column.iloc[0], 60)}."
            )
        names += found
        columns += (each.to_numpy(float) for each in found.values())
    terms = Terms(names, numpy.column_stack(columns), rows, notes)
    _check(terms)
    return terms


def _check(terms: Terms) -> None:
    numpy, (records, count) = require("numpy", "tables"), terms.columns.shape
    if count > _MOST or records <= count:
        raise ConfigError(
            f"A fit takes at most {_MOST} terms, and more records than terms. This has {plural(count, 'term')}, "
            f"and {plural(records, 'record')} with a value for each."
        )
    for name, column in zip(terms.names, terms.columns.T, strict=True):
        if not numpy.isfinite(column).all():
            raise ConfigError(f"{name!r} has an infinite value, as the logarithm of 0 is.")
        if terms.names.count(name) > 1:
            raise ConfigError(
                f"Two terms have the name {name!r}. Rename one. The intercept is added for you."
            )
    own = abs(numpy.linalg.qr(terms.columns, mode="r").diagonal())
    if (follows := own <= 1e-9 * numpy.linalg.norm(terms.columns, axis=0)).any():
        raise ConfigError(
            f"{terms.names[follows.argmax()]!r} is the same for all records, or follows from the terms before "
            "it, so it has no "
            "effect of its own. Leave it out. The intercept is added for you."
        )
