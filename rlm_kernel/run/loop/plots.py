"""Shows a run's model the plots that its blocks drew, if it is known to take images."""

from __future__ import annotations

import base64
from contextlib import suppress

from ...errors import ConfigError
from ...inputs.images import prepare
from ...models.route import Route
from ...trace import events as ev
from ...trace.spans import Iteration
from ..tree import Tree

_MOST_AT_ONCE, _MOST_IN_ALL = 4, 12  # Each is paid for again in every later turn.


class Plots:
    """The plots that have been shown in one conversation."""

    def __init__(self, tree: Tree, route: Route) -> None:
        self._tree, self._wanted = tree, route.info.takes_images
        self._ids: list[str] = []

    def latest(self) -> set[str]:
        return set(self._ids[-_MOST_IN_ALL:])

    def drawn_in(self, iteration: Iteration) -> str:
        """What to add to the message that reports the iteration's output."""
        if not self._wanted:
            return ""
        shown = (output.get("data", {}) for cell in iteration.cells for output in cell.outputs)
        drawn = [data for each in shown if (data := each.get("image/png") or each.get("image/jpeg"))]
        prepared = []
        for data in drawn[-_MOST_AT_ONCE:]:
            with suppress(ConfigError, ValueError):  # Code can display any bytes as an image.
                prepared.append(prepare.of_bytes(base64.b64decode(data), "a plot"))
        if not prepared:
            return ""
        ids = [each.id for each in prepared]
        self._ids += ids
        self._tree.emit(ev.ImagesAdded(parent=iteration.id, ids=ids))
        part = f" (only {len(prepared)} of {len(drawn)}, from the end)" if len(prepared) < len(drawn) else ""
        return "\n".join([f"\n\nThe images that were displayed{part}:", *(each.mark for each in prepared)])
