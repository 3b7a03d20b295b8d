"""The views of a run, or of batches outside a run: one while it is under way, and one after its end."""

from __future__ import annotations

import weakref
from abc import abstractmethod
from collections.abc import Callable
from functools import partial

from ...records import amend
from ...run.tree import Tree
from ...trace import events as ev
from ...trace.run_span import RunSpan
from ...trace.spans import BatchSpan
from ...trace.trace import Trace
from ..audit.reviewer import Reviewer
from ..front_end import hears_clicks
from ..html import basis, gone, snapshot
from ..html.markup import Html, tag
from ..html.renderer import RunRenderer
from ..redraw import Redrawer
from ..terminal import log
from . import buttons, requests
from .recompute import Recomputer
from .view import Message, View

# A trace and its run. With no run: the one batch that is retried, or else None for all batches outside a run.
_Subject = tuple[Trace, RunSpan | None, BatchSpan | None]


class _TraceView(View):
    def __init__(self) -> None:
        self._recomputer = Recomputer(lambda: self.on_change(True))
        self._notebook = Redrawer(self._write_notebook)

    @abstractmethod
    def _subject(self) -> _Subject: ...

    @abstractmethod
    def __call__(self, event: ev.Event) -> None:
        """Take note of an event. The view is one of its trace's `watchers`, which are held weakly."""

    def gone_notice(self) -> Html:
        trace = self._subject()[0]
        with trace.lock:
            return gone.of_trace(trace)

    def snapshot(self) -> str:
        trace, run, only = self._subject()
        with trace.lock:
            return snapshot.draw(trace, run, only, self._recomputer.result)

    def text(self) -> str:
        trace, run, only = self._subject()
        with trace.lock:
            return log.summary(trace, run, only)

    def answer(self, message: Message) -> object:
        answer = requests.answer(self._subject()[0], self._recomputer.result, message)
        if message["ask"] == "correct":
            self._after_edit()
        return answer

    def _watch(self, trace: Trace) -> None:
        with trace.lock:
            trace.watchers.add(self)

    def _after_edit(self) -> None:
        self.on_change(True)
        self._notebook.request()

    def _write_notebook(self) -> None:
        amend.write_notebook(self._subject()[0])
        self.on_change(True)


class LiveView(_TraceView):
    """Follows a tree from before its first event. It has buttons if clicks reach a busy kernel."""

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self.trees, self.is_deaf = [tree], not hears_clicks()
        self._tree = tree
        self._renderer = RunRenderer(tree.trace, live=True, only=tree.retrying)
        self._watch(tree.trace)

    def _subject(self) -> _Subject:
        tree = self._tree
        return tree.trace, None if tree.retrying else tree.trace.run, tree.retrying

    def __call__(self, event: ev.Event) -> None:
        if isinstance(event, ev.RecordsLabelled):
            self._renderer.forget()
            self.on_change(False)
        elif _changes_earlier_batch(self._tree.trace.spans.get(event.parent)):
            self._renderer.forget()

    def sections(self) -> dict[str, Html]:
        tree = self._tree
        with tree.trace.lock:
            run = self._subject()[1]
            if self.is_deaf:
                return self._renderer.sections(run, buttons.INTERRUPT)
            if run and run.ended:
                return self._renderer.sections(run)
            sections = self._renderer.sections(run, buttons.buttons(tree))
            top = {"head": sections.pop("head")} | buttons.consent(tree)
            foot = {"foot": sections.pop("foot")} if run else {}
            panels = buttons.panels(tree)
            if run and run.start.exports:
                panels.pop("console", None)  # It has no namespace.
            return top | sections | panels | foot

    def act(self, message: Message) -> None:
        buttons.act(self._tree, message)

    def finished(self) -> StoredView:
        with self._tree.trace.lock:
            self._tree.trace.watchers.discard(self)
            return StoredView(*self._subject())


class StoredView(_TraceView):
    """Explores what has ended or was loaded, and lets the user correct, review and recompute it."""

    def __init__(self, trace: Trace, run: RunSpan | None, only: BatchSpan | None = None) -> None:
        super().__init__()
        self.run_id, self._only_id = run.id if run else None, only.id if only else None
        # A run holds its context and variables, which a view must not keep alive. Its events can rebuild it.
        self._trace: Callable[[], Trace | None] = weakref.ref(trace)
        crashed = run is not None and run.status == "crashed"
        self._rebuild = partial(Trace, trace.events, trace.path, crashed=crashed)
        self._reviewer: Reviewer | None = None
        self._watch(trace)

    def _subject(self) -> _Subject:
        trace = self._trace()
        if trace is None:
            trace = self._rebuild()
            self._trace = lambda: trace
            self._watch(trace)
        return trace, trace.spans[self.run_id], trace.spans.get(self._only_id)

    def __call__(self, event: ev.Event) -> None:
        self.on_change(False)

    def sections(self) -> dict[str, Html]:
        trace, run, only = self._subject()
        recomputed, reviewer = self._recomputer.result, self._reviewer
        renderer = RunRenderer(trace, live=True, only=only, recomputed=recomputed, offers_review=True)
        with trace.lock:
            sections = renderer.sections(run)
            if not (run and reviewer):
                return sections
            # The answer, its corrections and the iterations could all give a model's label away.
            rests_on = tag("div.result", basis.draw(run, offer=False))
            return {"head": sections["head"], "result": rests_on} | reviewer.sections()

    def answer(self, message: Message) -> object:
        amend.refresh(self._subject()[0])
        return super().answer(message)

    def act(self, message: Message) -> None:
        trace, run, _ = self._subject()
        match message:
            case {"action": "recompute"} if run:
                amend.refresh(trace)
                self._recomputer.start(run)
            case {"action": "stop-recompute"}:
                self._recomputer.stop()
            case {"action": "review", "text": str(key)} if run:
                amend.refresh(trace)
                if chosen := basis.choices(run).get(key):
                    self._reviewer = Reviewer.of(*chosen)
            case {"review": _} if self._reviewer:
                self._reviewer.act(message)
                self._after_edit()
            case {"action": "close-review"}:
                self._reviewer = None
            case {"action": "note", "text": str(text)} if run and text.strip():
                amend.add_note(run, text)
                self._notebook.request()


def _changes_earlier_batch(span: object) -> bool:
    return isinstance(span, BatchSpan) and bool(span.mends or (span.is_second_attempt and span.ended))
