"""Chooses how a tree is shown while it runs, and a run afterwards."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..core import events as ev
from ..core.errors import ConfigError
from ..core.run import Run
from ..core.tree import Tree


@contextmanager
def watch(tree: Tree, *, progress: bool = False) -> Iterator[None]:
    """Show `tree` from before its first event until after its last."""
    if tree.settings.step:
        raise ConfigError("step=True needs a front end that can review blocks, and there is none.")
    notices: list[str] = []
    tree.views.append(lambda event: notices.append(event.text) if isinstance(event, ev.Notice) else None)
    try:
        yield
    finally:
        for notice in notices:
            print(notice, file=sys.stderr)


def display(run: Run) -> None:
    from IPython.display import display as show

    from .html import render

    show({"text/plain": repr(run), "text/html": render(run)}, raw=True)
