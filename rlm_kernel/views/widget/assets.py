"""The script and the styles that the widgets share, and the message by which they draw."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...support.resources import resource_folder
from ..html import snapshot

_FOLDER = resource_folder("widgets")
_BASE_STYLES = ("frame", "run", "calls", "table", "controls")  # In this order, and before all others.


def _script() -> str:
    """anywidget loads one module, so ours are joined and their imports of each other dropped.

    They share one scope, in the order of their names, so each may use the others only inside its functions.
    """
    text = "\n".join(path.read_text("utf-8") for path in sorted(_FOLDER.glob("*.js")))
    return re.sub(r"(?m)^import .*\n", "", text)


def frame(
    comm: str, order: Iterable[str], changed: Mapping[str, str], last_words: str, *, deaf: bool = False
) -> dict[str, Any]:
    """For widgets/main.js, which shows the `last_words` once the kernel no longer has this `comm`."""
    return {"order": list(order), "sections": changed, "deaf": deaf, "comm": comm, "gone": last_words}


SCRIPT = _script()
STYLE = snapshot.style(*dict.fromkeys([*_BASE_STYLES, *sorted(path.stem for path in _FOLDER.glob("*.css"))]))
