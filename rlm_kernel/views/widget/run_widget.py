"""The widget of a run: sends its HTML to the front end as it changes, and answers clicks."""

from __future__ import annotations

import secrets
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import anywidget
import traitlets
from IPython.core.getipython import get_ipython

from ...records import amend
from ...run.tree import Tree
from ...trace import events as ev
from ...trace.run_span import RunSpan
from ...trace.spans import BatchSpan
from ...trace.trace import Trace
from ..audit.reviewer import Reviewer
from ..front_end import draws_widgets
from ..html import basis, gone, snapshot
from ..html.markup import Html, tag
from ..html.renderer import RunRenderer
from ..redraw import Afterwards, Redrawer
from ..terminal import log
from . import assets, buttons, requests
from .recompute import Recomputer
from .saved_output import SavedOutput

_BYTES_A_SECOND = 1_000_000
_KEPT = (
    20  # Finished widgets that stay open. Older ones are closed, which leaves their snapshots on the page.
)


class RunWidget(anywidget.AnyWidget):
    """Follows a `Tree` from before its first event until `finish`, or explores a `Run`."""

    _esm = assets.SCRIPT
    _css = assets.STYLE
    finished: ClassVar[deque[RunWidget]] = deque()
    picture = traitlets.Unicode().tag(sync=True)  # The id by which widgets/main.js finds its snapshots.

    def __init__(self, subject: Tree | RunSpan | None = None) -> None:
        super().__init__(picture=secrets.token_hex(8))
        self.answered = threading.Event()  # Set once a front end has drawn the widget and said so.
        self.drawable = draws_widgets()  # If not, it sends no frames, and only its snapshots are shown.
        self.adopts = False  # Whether that front end lets the widget draw itself over a snapshot.
        self.after_frame: Callable[[], None] = lambda: None
        self.output = SavedOutput(self.picture, self.send)
        self.replace_output: Callable[[], None] = lambda: None  # The output may hold other widgets too.
        kernel = getattr(get_ipython(), "kernel", None)
        self._urgent: dict[str, Any] | None = getattr(kernel, "urgent", None)
        self._watched: set[str] = getattr(kernel, "watched", set())
        self.steerable = self._urgent is not None  # Whether clicks reach this kernel while it is busy.
        self._tree: Tree | None = None
        self._sent: dict[str, Html] = {}
        self._renderer: RunRenderer | None = None
        self._sending = threading.Lock()
        self._run: str | None = None
        self._only: str | None = None  # The batch that a late retry mends, which is all that it shows.
        self._outdated = False  # Whether the trace has changed since the picture was saved.
        self._clicked = False  # Whether a click changed it, so that no cell will save the change.
        self._afterwards = Afterwards(self._catch_up)
        self._notebook = Afterwards(self._write_notebook)
        self._recomputer = Recomputer(self._after_click)
        self._reviewer: Reviewer | None = None
        self._watcher: Callable[[ev.Event], None] | None = self._notice  # A trace holds it weakly.
        self.on_msg(lambda _, message, __: self._receive(message))
        if self._urgent is not None:
            self._urgent[self.model_id] = self._receive
        if isinstance(subject, RunSpan):
            self._keep(subject.trace, subject)
        elif subject:
            self._tree, self._renderer = subject, RunRenderer(subject.trace, live=True, only=subject.retrying)
            self._only = subject.retrying.id if subject.retrying else None
            self._watch(subject.trace)
            self._redrawer = Redrawer(self._frame, subject)
            self._watched.add(self.model_id)

    def finish(self) -> None:
        """Draw the last frame, and let go of the tree."""
        if tree := self._tree:
            self._watched.discard(self.model_id)
            self._redrawer.close()
            with tree.lock:
                tree.views.remove(self._redrawer)
                self._keep(*self._subject()[:2])
                self._tree = None
            self._frame()
            self._renderer = None

    def shows(self, run: RunSpan) -> bool:
        return self._tree is None and not self._only and self._run == run.id

    def html(self) -> str:
        """The snapshot, marked so that this widget can find it on the page."""
        return f'<rlm-run data-picture="{self.picture}">{self._snapshot()}</rlm-run>'

    def bundle(self) -> dict[str, Any]:
        """What a notebook saves of it."""
        trace, run, only = self._subject()
        with trace.lock:
            return {"text/plain": log.summary(trace, run, only), "text/html": self.html()}

    def save(self) -> None:
        """Replace the saved picture if it is out of date."""
        if self._outdated:
            self._outdated = False
            self.replace_output()

    def _snapshot(self) -> str:
        trace, run, only = self._subject()
        with trace.lock:
            return snapshot.draw(trace, run, only, self._recomputer.result)

    def close(self) -> None:
        self._watcher = self._reviewer = None
        if self._urgent is not None and self.comm is not None:
            self._urgent.pop(self.model_id, None)
        super().close()

    def _keep(self, trace: Trace, run: RunSpan | None) -> None:
        # A run holds its context and variables, which a widget must not keep alive. Its events can rebuild it.
        self._trace: Callable[[], Trace | None] = weakref.ref(trace)
        self._refold = partial(_refold, trace.events, trace.path, bool(run and run.status == "crashed"))
        self._run = run.id if run else None
        self._watch(trace)
        self.finished.append(self)
        if len(self.finished) > _KEPT:
            self.finished.popleft().close()

    def _watch(self, trace: Trace) -> None:
        with trace.lock:
            if self._watcher:
                trace.watchers.add(self._watcher)

    def _notice(self, event: ev.Event) -> None:
        """Any event of the trace, also after the run's end."""
        if (tree := self._tree) is None:
            self._outdated = True
            self._afterwards.request()
        elif isinstance(event, ev.RecordsCorrected):
            self._redraw_finished()
            self._redrawer.wake()
        elif _changes_earlier_batch(tree.trace.spans.get(event.parent)):
            self._redraw_finished()

    def _redraw_finished(self) -> None:
        if self._renderer:
            self._renderer.forget()

    def _after_click(self) -> None:
        if self._tree is None:
            self._outdated = self._clicked = True
            self._afterwards.request()

    def _write_notebook(self) -> None:
        amend.write_notebook(self._subject()[0])
        self._after_click()

    def _catch_up(self) -> None:
        if self.answered.is_set():
            self._frame()
        if self._clicked:
            self._clicked = False
            self.save()

    def _subject(self) -> tuple[Trace, RunSpan | None, BatchSpan | None]:
        if tree := self._tree:
            return tree.trace, None if tree.retrying else tree.trace.run, tree.retrying
        if (trace := self._trace()) is None:
            trace = self._refold()
            self._trace = lambda: trace
            self._watch(trace)
        return trace, trace.spans[self._run], trace.spans.get(self._only)

    def _lock(self) -> Any:
        return self._subject()[0].lock

    def _sections(self) -> dict[str, Html]:
        trace, run, only = self._subject()
        tree, again = self._tree, self._recomputer.result
        renderer = (tree and self._renderer) or RunRenderer(trace, live=True, only=only, recomputed=again)
        if tree is None:
            renderer.offers_review = True
            sections = renderer.sections(run)
            if not (run and (reviewer := self._reviewer)):
                return sections
            # The answer, its corrections and the iterations could all give a model's label away.
            rests_on = tag("div.result", basis.draw(run, offer=False))
            return {"head": sections["head"], "result": rests_on} | reviewer.sections()
        if not self.steerable or (run and run.ended):
            return renderer.sections(run, None if self.steerable else buttons.INTERRUPT)
        sections = renderer.sections(run, buttons.buttons(tree))
        foot = {"foot": sections.pop("foot")} if run else {}
        top = {"head": sections.pop("head")} | buttons.consent(tree)
        panels = buttons.panels(tree)
        if run and run.start.exports:
            panels.pop("console", None)  # It has no namespace.
        return top | sections | panels | foot

    def _last_words(self) -> Html:
        return gone.of_trace(self._subject()[0])

    def _frame(self, *, whole: bool = False) -> float:
        """Send the sections that changed, and give the seconds that they may take to arrive."""
        if not self.drawable:
            self.after_frame()
            return 0
        with self._sending:
            with self._lock():
                sections, last_words = self._sections(), self._last_words()
            # Until the front end has answered, it may have missed any frame, so every section is sent.
            known = self._sent if self.answered.is_set() and not whole else {}
            changed = {key: text for key, text in sections.items() if known.get(key) != text}
            if changed or list(sections) != list(known):
                deaf = bool(self._tree) and not self.steerable
                self.send(assets.frame(self.model_id, sections, changed, last_words, deaf=deaf))
            self._sent = sections
        self.after_frame()
        return sum(map(len, changed.values())) / _BYTES_A_SECOND

    def _receive(self, message: dict[str, Any]) -> None:
        match message:
            case {"action": "hello"}:
                self.adopts |= message.get("adopts") is True
                self.answered.set()
                self._frame(whole=True)
            case {"action": "output", "version": int(known)}:
                self.output.resend(known)
            case {"ask": str(), "id": str(id), "request": _} if requests.is_for_a_variable(id):
                requests.answer_later(self._subject()[0], message, self.send)
            case {"ask": str(what), "id": str(), "request": request}:
                trace, answer = self._subject()[0], None
                try:
                    if self._tree is None:
                        amend.refresh(trace)
                    with suppress(LookupError):
                        answer = requests.answer(trace, self._recomputer.result, message)
                finally:  # The page waits for an answer before it asks again.
                    self.send({"request": request, "answer": answer})
                if what == "correct":
                    self._after_click()
                    self._notebook.request()
            case {"action": "recompute"} if self._tree is None and (run := self._subject()[1]):
                amend.refresh(run.trace)
                self._recomputer.start(run)
            case {"action": "review", "text": str(key)} if self._tree is None and (run := self._subject()[1]):
                amend.refresh(run.trace)
                if chosen := basis.choices(run).get(key):
                    self._reviewer = Reviewer.of(*chosen)
                    self._frame()
            case {"review": _} if self._reviewer:
                self._reviewer.act(message)
                self._frame()
                self._after_click()
                self._notebook.request()
            case {"action": "note", "text": str(text)} if self._tree is None and (run := self._subject()[1]):
                if text.strip():
                    amend.add_note(run, text)
                    self._notebook.request()
            case {"action": "close-review"}:
                self._reviewer = None
                self._frame()
            case {"action": "stop-recompute"}:
                self._recomputer.stop()
            case _ if tree := self._tree:
                buttons.act(tree, message)
                self._redrawer.wake()


def _changes_earlier_batch(span: object) -> bool:
    return isinstance(span, BatchSpan) and bool(span.mends or (span.is_second_attempt and span.ended))


def _refold(events: list[ev.Event], path: Path | None, crashed: bool) -> Trace:
    trace = Trace(events, path)
    if crashed:
        trace.mark_crashed()
    return trace
