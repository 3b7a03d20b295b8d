"""Shows an audit in a notebook: a review as a widget whose saved output follows it, and any other as HTML."""

from __future__ import annotations

import secrets
import threading
from collections import deque
from functools import partial
from typing import Any, ClassVar

import anywidget
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display

from ...audit.audit import Findings, Review
from ...records import amend
from ...trace import events as ev
from .. import thumbnails
from ..html import gone
from ..redraw import Afterwards
from ..terminal import audit as on_terminal
from ..widget import assets, cell_output
from ..widget.saved_output import SavedOutput
from . import report
from .reviewer import Reviewer

_KEPT = 20  # Reviews that stay open. Older ones are closed, which leaves their saved output on the page.


def show_findings(findings: Findings) -> None:
    display({"text/plain": on_terminal.report(findings), "text/html": report.saved(findings)}, raw=True)


class ReviewWidget(anywidget.AnyWidget):
    """It is displayed as soon as it is made. Like a run's widget, it adopts its own saved output."""

    _esm = assets.SCRIPT
    _css = assets.STYLE
    opened: ClassVar[deque[ReviewWidget]] = deque()
    picture = traitlets.Unicode().tag(sync=True)

    def __init__(self, review: Review) -> None:
        super().__init__(picture=secrets.token_hex(8))
        self._reviewer, trace = Reviewer(review), review.findings.batch.trace
        self._output = SavedOutput(self.picture, self.send)
        self._kernel = getattr(get_ipython(), "kernel")  # noqa: B009
        self._adopts = False
        self._shown_by: object = None  # The request of the cell that displayed it last.
        self._sending = threading.Lock()
        self._afterwards = Afterwards(self._catch_up)
        self._notebook = Afterwards(partial(amend.write_notebook, trace))
        self._watcher = self._notice  # A trace holds it weakly.
        self.on_msg(lambda _, message, __: self._receive(message))
        # So that the review goes on while another cell runs.
        self._urgent: dict[str, Any] = (
            {} if (taken := getattr(self._kernel, "urgent", None)) is None else taken
        )
        self._urgent[self.model_id] = self._receive
        self.opened.append(self)
        if len(self.opened) > _KEPT:
            self.opened.popleft().close()
        self.show()
        with trace.lock:
            trace.watchers.add(self._watcher)

    def show(self) -> None:
        """Display it, once in a cell."""
        request = self._kernel.get_parent().get("header", {}).get("msg_id")
        if self.comm is None:
            show_findings(self._reviewer.review.findings)
        elif request != self._shown_by:
            self._shown_by = request
            self._output.display(self._bundle())

    def close(self) -> None:
        if self.comm is not None:
            self._urgent.pop(self.model_id, None)
        super().close()

    def _bundle(self) -> dict[str, Any]:
        review, remark = self._reviewer.review, ""
        if review.slot is not None:
            remark = (
                f"The review stands at record {review.at + 1:,} of {len(review.slots):,}. audit() goes on."
            )
        html = f'<rlm-run data-picture="{self.picture}">{report.saved(review.findings, remark)}</rlm-run>'
        bundle: dict[str, Any] = {"text/plain": on_terminal.report(review.findings), "text/html": html}
        return bundle if self._adopts else bundle | cell_output.reference(self)

    def _notice(self, event: ev.Event) -> None:
        if isinstance(event, ev.RecordsEvent) and self.comm is not None:
            self._afterwards.request()

    def _catch_up(self) -> None:
        self._frame()
        self._output.update(self._bundle())
        cell_output.save_changed()

    def _frame(self) -> None:
        with self._sending:
            sections = self._reviewer.sections()
            last_words = gone.of_review(self._reviewer.review)
            self.send(assets.frame(self.model_id, sections, sections, last_words))

    def _receive(self, message: dict[str, Any]) -> None:
        if message.get("action") == "hello":
            if message.get("adopts") is True and not self._adopts:
                self._adopts = True
                self._afterwards.request()
        elif message.get("action") == "output":
            self._output.resend(message["version"])
        elif message.get("ask") == "image":
            image = thumbnails.in_full(self._reviewer.review.findings.batch.trace.images, message["id"])
            self.send({"request": message["request"], "answer": image})
        elif "review" in message:
            self._reviewer.act(message)
            self._afterwards.request()
            self._notebook.request()
        self._frame()
