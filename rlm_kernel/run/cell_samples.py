"""Numbers the identical calls that the user makes outside a run."""

from __future__ import annotations

from ..repl.shell import users_shell
from ..trace.samples import Samples

_by_cell: dict[tuple[int | None, object], Samples] = {}


def of_this_cell(store: object) -> Samples:
    """The calls to one store that the user's cell or script has made. A cell that runs again starts from 0."""
    shell = users_shell()
    cell = shell and shell.execution_count
    for earlier, its_store in _by_cell.copy():
        if cell and earlier and earlier < cell:
            _by_cell.pop((earlier, its_store), None)  # Another thread may have been first.
    return _by_cell.setdefault((cell, store), Samples())
