"""Shows an audit in a notebook: a review as a widget whose saved output follows it, and any other as HTML."""

from __future__ import annotations

from functools import partial
from typing import Any

from IPython.display import display

from ...audit.audit import Findings, Review
from ...records import amend
from ...trace import events as ev
from .. import thumbnails
from ..front_end import current_kernel
from ..html import gone
from ..html.markup import Html
from ..redraw import Redrawer
from ..widget import cell_output
from ..widget.transport import ViewWidget
from ..widget.view import Message, View
from . import report
from .reviewer import Reviewer


def show_findings(findings: Findings) -> None:
    display({"text/plain": report.text(findings), "text/html": report.saved(findings)}, raw=True)


class ReviewView(View):
    """The user's review, apart from any run's widget."""

    def __init__(self, review: Review) -> None:
        self._review, self._reviewer = review, Reviewer(review)
        self._trace = review.findings.batch.trace
        self._notebook = Redrawer(partial(amend.write_notebook, self._trace))
        with self._trace.lock:
            self._trace.watchers.add(self)

    def __call__(self, event: ev.Event) -> None:
        if isinstance(event, ev.RecordsEvent):
            self.on_change(True)

    def sections(self) -> dict[str, Html]:
        return self._reviewer.sections()

    def gone_notice(self) -> Html:
        return gone.of_review(self._review)

    def snapshot(self) -> str:
        review = self._review
        call = "compare" if review.findings.audit.pair else "audit"
        remark = f"The review stands at record {review.at + 1:,} of {len(review.slots):,}. {call}() goes on."
        return report.saved(review.findings, "" if review.slot is None else remark)

    def text(self) -> str:
        return report.text(self._review.findings)

    def act(self, message: Message) -> None:
        if "review" in message:
            self._reviewer.act(message)
            self.on_change(True)
            self._notebook.request()

    def answer(self, message: Message) -> object:
        return thumbnails.in_full(self._trace.images, message["id"])  # A review asks for nothing else.


class ReviewOutput:
    """A review as a cell's output, displayed at once. It names the widget until the page can adopt its HTML."""

    def __init__(self, review: Review) -> None:
        self._findings = review.findings
        self._shown_by: object = None  # The request of the cell that displayed it last.
        self._is_adopted = False
        self._widget = widget = ViewWidget(ReviewView(review))
        self.show()
        widget.replace_output = lambda: widget.output.update(self._bundle())
        widget.after_frame = self._check_adopted

    def show(self) -> None:
        """Display it, once in a cell."""
        request = current_kernel().get_parent().get("header", {}).get("msg_id")
        if self._widget.comm is None:
            show_findings(self._findings)
        elif request != self._shown_by:
            self._shown_by = request
            self._widget.output.display(self._bundle())

    def _bundle(self) -> dict[str, Any]:
        bundle = self._widget.bundle()
        return bundle if self._is_adopted else bundle | cell_output.reference(self._widget)

    def _check_adopted(self) -> None:
        if self._widget.adopts and not self._is_adopted:
            self._is_adopted = True
            self._widget.view.on_change(True)
