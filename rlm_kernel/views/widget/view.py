"""What a widget shows and does, apart from how its messages travel."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from ...run.tree import Tree
from ..html.markup import Html

Message = dict[str, Any]  # From the scripts in widgets/.


class View(ABC):
    """It needs no kernel or comm. A `ViewWidget` carries its HTML to the page, and the page's messages to it."""

    trees: Sequence[Tree] = ()  # The work under way that it follows. It is drawn again at their events.
    is_deaf = False  # Whether clicks cannot reach it for now, so that the page should offer none.
    # The view calls this when it has something new to show. With True, its saved output is replaced at once,
    # as after a click, which belongs to no cell. With False, that waits for the end of the cell.
    on_change: Callable[[bool], None] = staticmethod(lambda save_now: None)

    @abstractmethod
    def sections(self) -> dict[str, Html]:
        """The live HTML from top to bottom, in named parts."""

    @abstractmethod
    def gone_notice(self) -> Html:
        """What the page says once the kernel is gone."""

    @abstractmethod
    def snapshot(self) -> str:
        """The HTML that a notebook saves."""

    @abstractmethod
    def text(self) -> str:
        """The plain text that a notebook saves."""

    @abstractmethod
    def act(self, message: Message) -> None:
        """Carry out a click. One that does not apply any more is ignored."""

    def answer(self, message: Message) -> object:
        """What the page asked for. Raises `LookupError` if there is no such thing."""
        raise LookupError(message["ask"])

    def finished(self) -> View:
        """The view that takes this one's place once its `trees` have ended."""
        return self
