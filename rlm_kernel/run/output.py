"""Puts a run's answer in the variable that `%%rlm -o NAME` asked for, whether it comes at once or later."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from ..repl.shell import users_shell
from ..repl.state.made import hand_over
from ..trace.run_span import UNSET

if TYPE_CHECKING:
    from .launch import Launch

_CLAIMS = "__rlm_outputs__"  # In the user's namespace: the latest `_Claim` on each name.


class _Claim(NamedTuple):
    """The ids of one question's runs, and the values that they may replace in its variable."""

    runs: set[str]
    values: list[Any]


@contextmanager
def delivered(launch: Launch) -> Iterator[None]:
    """Assign the answer to its variable when the run in this block ends.

    A resume or a Recompute leaves the variable alone if it has been put to another use since.
    """
    name, origin, shell = launch.plan.output, launch.plan.origin, users_shell()
    if name is None or shell is None:
        yield
        return
    namespace = shell.user_ns
    claims, before = namespace.setdefault(_CLAIMS, {}), namespace.get(name, UNSET)
    runs = {launch.plan.id}
    if origin and origin["kind"] != "ask":
        claim = claims.get(name)
        if claim and origin["run"] in claim.runs and any(before is value for value in claim.values):
            runs |= claim.runs
        elif before is not UNSET:
            notice = f"{name} holds something else by now, so the answer is only in .value."
            launch.tree.announcements.append(notice)
            yield
            return
    try:
        yield
    finally:
        run = launch.tree.trace.run
        if run and run.status == "returned":
            hand_over(namespace, name, run.value)
            claims[name] = _Claim(runs, [run.value])
        else:  # The run's code may have bound it, and undo() may yet put it back.
            claims[name] = _Claim(runs, [before, namespace.get(name, UNSET)])
