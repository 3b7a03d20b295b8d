"""Keeps a widget's output up to date in the notebook, also in a page that was reloaded.

A reloaded page has forgotten its display ids, and ignores updates. So each version of the output is numbered
in its metadata, and widgets/output.js asks for the latest when its notebook holds an earlier one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from IPython.display import DisplayHandle

from ..front_end import draws_widgets


class SavedOutput:
    """A widget's output in its cell. `picture` is the widget's id on the page, and `send` reaches its script."""

    def __init__(self, picture: str, send: Callable[[dict[str, Any]], None]) -> None:
        self._picture, self._send, self._handle = picture, send, DisplayHandle()
        self._latest: tuple[int, dict[str, Any]] = (0, {})

    def display(self, bundle: dict[str, Any]) -> None:
        self._handle.display(bundle, raw=True, metadata=self._next_version(bundle))

    def update(self, bundle: dict[str, Any]) -> None:
        metadata = self._next_version(bundle)
        self._handle.update(bundle, raw=True, metadata=metadata)
        if draws_widgets():
            self._send({"version": metadata["rlm"]["version"]})

    def offer(self, bundle: dict[str, Any]) -> None:
        """Update the output only in a page that can adopt it, for a kernel too busy to hear whether this one can."""
        self._next_version(bundle)
        self.resend(0)

    def resend(self, known: int) -> None:
        """Answer a page whose notebook holds the `known` version."""
        version, bundle = self._latest
        if version > known:
            output = {"output_type": "display_data", "data": bundle, "metadata": self._metadata(version)}
            self._send({"version": version, "output": output})

    def _next_version(self, bundle: dict[str, Any]) -> dict[str, Any]:
        version = self._latest[0] + 1
        self._latest = (version, bundle)
        return self._metadata(version)

    def _metadata(self, version: int) -> dict[str, Any]:
        return {"rlm": {"picture": self._picture, "version": version}}
