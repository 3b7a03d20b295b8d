"""Tracks which variables in the user's namespace were made by runs, and so may be replaced with no notice.

One becomes the user's once they rebind it or change it in place.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...trace.run_span import UNSET, RunSpan
from .edits import Watch
from .snapshot import mutable

_WATCHES = "__rlm_made__"  # By name, a `Watch` of the value as the last run left it.


def by_runs(namespace: Mapping[str, Any], bindings: Mapping[str, Any]) -> list[str]:
    """The names of the variables that runs made, and whose values in `bindings` are still those."""
    made = namespace.get(_WATCHES, {})
    return [name for name, watch in made.items() if bindings.get(name, UNSET) is watch.value]


def note(namespace: dict[str, Any], names: Iterable[str], used: Mapping[str, Watch], run: RunSpan) -> None:
    """Record, as a run ends, the `names` that runs have made. `used` has new watches of those that it used."""
    earlier, made = namespace.get(_WATCHES, {}), {}
    for name in names:
        if name in namespace and not _is_answer(name, namespace[name], run):
            made[name] = used.get(name) or earlier.get(name) or Watch(namespace[name])
    namespace[_WATCHES] = made


def _is_answer(name: str, value: Any, run: RunSpan) -> bool:
    """Whether a variable holds the run's answer. That is the user's, as `clean = rlm(...)` would change nothing."""
    answer = run.objects.value
    if not mutable([value]):  # Equal numbers may be one object by chance.
        return value is answer and bool(re.search(rf"\(\s*{re.escape(name)}\s*\)", run.cells()[-1].code))
    return value is answer or (type(answer) is tuple and any(value is part for part in answer))


def hand_over_edited(namespace: dict[str, Any]) -> None:
    """Give the user the variables that were changed in place since the last run, as only they can have done it."""
    made = namespace.get(_WATCHES, {})
    for name in by_runs(namespace, namespace):
        if made[name].was_edited():
            made.pop(name, None)


def hand_over(namespace: dict[str, Any], name: str, value: Any) -> None:
    """Bind a variable that is the user's from now on, even if a run made its value."""
    namespace[name] = value
    namespace.get(_WATCHES, {}).pop(name, None)
