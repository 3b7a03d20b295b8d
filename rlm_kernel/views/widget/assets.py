"""The script and the styles that the widgets share, and the message by which they draw."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...core.support.resources import resource_folder
from ..html import snapshot

_SCRIPTS = ("morph", "grid", "table", "review", "inspect", "view", "kernel", "main")


def _script() -> str:
    """anywidget loads one module, so ours are joined and their imports of each other dropped."""
    text = "\n".join((resource_folder("widgets") / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    return re.sub(r"(?m)^import .*\n", "", text)


def frame(
    comm: str, order: Iterable[str], changed: Mapping[str, str], last_words: str, *, deaf: bool = False
) -> dict[str, Any]:
    """For widgets/main.js, which shows the `last_words` once the kernel no longer has this `comm`."""
    return {"order": list(order), "sections": changed, "deaf": deaf, "comm": comm, "gone": last_words}


SCRIPT = _script()
STYLE = snapshot.style("frame", "run", "calls", "table", "controls", "audit", "review")
