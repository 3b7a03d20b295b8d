"""Draws a run as HTML without script."""

from html import escape

from ..core.run import Run


def render(run: Run) -> str:
    return f"<pre>{escape(repr(run))}</pre>"
