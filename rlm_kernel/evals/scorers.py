"""Scores an answer against the expected one, from 0 to 1."""

from __future__ import annotations

import json
import math
import pkgutil
import re
import runpy
import unicodedata
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

from .. import values
from ..errors import ConfigError, suggestion
from ..support.text import head
from . import oolong_rules

Scorer = Callable[[Any, Any], float]  # Takes the answer and the expected answer.

_NUMBER = re.compile(
    r"(?<![\w.])-?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:e[-+]?\d{1,3})?", re.I
)
_NEEDLE_CHARS = 1000


def _plain(value: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", values.as_text(value)).casefold().split())


def _last_number(value: Any) -> Decimal | None:
    found = _NUMBER.findall(values.as_text(value).replace("\N{MINUS SIGN}", "-"))
    return Decimal(found[-1].replace(",", "")) if found else None


def exact(answer: Any, expected: Any) -> float:
    """The same JSON data, or the same text but for case and spacing."""
    answer, expected = values.jsonable(answer), values.jsonable(expected)
    if isinstance(answer, str) and not isinstance(expected, str):
        with suppress(ValueError, RecursionError):  # The direct strategy can only write its data out.
            answer = json.loads(answer)
    return float(answer == expected or _plain(answer) == _plain(expected))


def contains(answer: Any, expected: Any) -> float:
    """The expected text is in the answer, as whole words and in any case."""
    if not (wanted := _plain(expected)):
        return exact(answer, expected)
    # Only scripts that put spaces between words have word edges.
    return float(bool(re.search(rf"(?<![0-9a-zà-ž]){re.escape(wanted)}(?![0-9a-zà-ž])", _plain(answer))))


def number(answer: Any, expected: Any) -> float:
    """The last number in the answer is the expected one."""
    found, wanted = _last_number(answer), _last_number(expected)
    if wanted is None:
        raise ValueError(f"the expected answer {values.preview(expected, 60)} is no number")
    if found is None or found == found.to_integral_value():  # Only fractions carry rounding errors.
        return float(found == wanted)
    return float(math.isclose(found, wanted, rel_tol=1e-12))


def f1(answer: Any, expected: Any) -> float:
    """The F1 of their words."""
    found, wanted = (Counter(re.findall(r"\w+", _plain(each))) for each in (answer, expected))
    total = found.total() + wanted.total()
    return 2 * (found & wanted).total() / total if total else exact(answer, expected)


def auto(answer: Any, expected: Any) -> float:
    """`exact`, except that prose may state the answer among other words, as a direct reply does."""
    expected = values.jsonable(expected)
    if exact(answer, expected):
        return 1.0
    if isinstance(answer, str | int | float) and _NUMBER.fullmatch(_plain(expected)):
        return number(answer, expected)
    return contains(answer, expected) if isinstance(answer, str) and isinstance(expected, str) else 0.0


def needle(answer: Any, expected: Any) -> float:
    """`contains`, for an answer short enough not to be the haystack itself."""
    return contains(answer, expected) if len(values.as_text(answer)) <= _NEEDLE_CHARS else 0.0


SCORERS: dict[str, Scorer] = {
    "auto": auto,
    "exact": exact,
    "contains": contains,
    "number": number,
    "f1": f1,
    "needle": needle,
    "oolong-real": oolong_rules.real,
}


def find(scorer: str | Scorer) -> Scorer:
    """A function as it is, one of `SCORERS` by name, or `module:function` or `file.py:function` loaded."""
    if callable(scorer):
        return scorer
    if scorer in SCORERS:
        return SCORERS[scorer]
    where, _, name = str(scorer).rpartition(":")
    if not where:
        raise ConfigError(
            f"There is no scorer named {scorer!r}.{suggestion(name, SCORERS)} "
            f"Choose from {', '.join(SCORERS)}, or give file.py:function."
        )
    try:
        found = runpy.run_path(where).get(name) if where.endswith(".py") else pkgutil.resolve_name(scorer)
    except Exception as error:
        raise ConfigError(f"Cannot load the scorer {scorer}: {error!r}.") from error
    if not callable(found):
        raise ConfigError(f"{where} has no function named {name!r} to score with.")
    function: Scorer = found
    return function


def name_of(scorer: str | Scorer) -> str:
    return scorer if isinstance(scorer, str) else getattr(scorer, "__name__", type(scorer).__name__)


def judge(scorer: Scorer, answer: Any, expected: Any) -> tuple[float, str | None]:
    """The score and None, or zero and the reason if the scorer fails. It never raises, so the answer is kept."""
    try:
        score = values.native(scorer(answer, expected))
    except Exception as error:
        return 0.0, f"The scorer raised {head(repr(error), 300)}."
    if not isinstance(score, Real) or not 0 <= float(score) <= 1:
        return 0.0, f"The scorer gave {values.preview(score, 60)}, not a number from 0 to 1."
    return float(score), None
