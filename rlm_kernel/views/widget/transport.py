"""The widgets: they carry a view's HTML to the page as it changes, and the page's messages back."""

from __future__ import annotations

import re
import secrets
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from ...support import background
from ...support.resources import resource_folder
from ..front_end import current_kernel, draws_widgets, hears_clicks
from ..html.markup import Html, style
from ..inspect.rows import PREFIX as VARIABLE
from ..redraw import Redrawer, harmless
from .saved_output import SavedOutput
from .view import Message, View

ASSETS = resource_folder("widgets")
_BASE_STYLES = ("frame", "run", "calls", "table", "controls")  # In this order, and before all others.
_STYLES = dict.fromkeys([*_BASE_STYLES, *sorted(path.stem for path in ASSETS.glob("*.css"))])
_BYTES_A_SECOND = 1_000_000
_MOST_OPEN = 20
_saving = threading.Lock()  # Or an older snapshot could be published after a newer one.
_still_open: defaultdict[type, deque[Widget]] = defaultdict(deque)  # By the type of what they show.


def script(files: Iterable[Path]) -> str:
    """Join scripts and drop their imports of each other, since anywidget loads one module.

    They share one scope, so each may use the others only inside its functions.
    """
    return re.sub(r"(?m)^import .*\n", "", "\n".join(file.read_text("utf-8") for file in files))


class Widget(anywidget.AnyWidget):
    """A widget whose script finds its saved HTML on the page, by the id `picture`, and draws itself there."""

    picture = traitlets.Unicode().tag(sync=True)

    def __init__(self, **traits: object) -> None:
        super().__init__(picture=secrets.token_hex(8), **traits)
        self.on_msg(lambda _, message, __: self._receive(message))

    def _receive(self, message: Message) -> None:
        raise NotImplementedError

    def _keep_open(self, kind: type) -> None:
        """Only the latest of each kind stay open. A closed widget leaves its saved HTML on the page."""
        latest = _still_open[kind]
        latest.append(self)
        if len(latest) > _MOST_OPEN:
            latest.popleft().close()


class ViewWidget(Widget):
    """Shows a `View`. If that follows work under way, call `finish` when the work has ended."""

    _esm = script(sorted(ASSETS.glob("*.js")))
    _css = style(*_STYLES)

    def __init__(self, view: View) -> None:
        super().__init__()
        self.output = SavedOutput(self.picture, self.send)
        self.answered = threading.Event()  # Set once a front end has drawn the widget and said so.
        self.adopts = False  # Whether that front end lets the widget draw itself over a snapshot.
        self.after_frame: Callable[[], None] = lambda: None
        self.replace_output: Callable[[], None] = lambda: None  # The output may hold other widgets too.
        self._sent: dict[str, Html] = {}
        self._sending = threading.Lock()
        self._is_unsaved = self._save_now = False
        self.view = view
        self._redrawer = Redrawer(self._redraw, *view.trees)
        self._show(view)
        if hears_clicks():
            current_kernel().urgent[self.model_id] = self._receive
        if view.trees:
            _watched().add(self.model_id)

    def finish(self) -> None:
        """Draw the last frame, and let go of the trees."""
        if self.view.trees:
            _watched().discard(self.model_id)
            self._redrawer.close()
            self._show(self.view.finished())
            self._frame()

    def html(self) -> str:
        """The snapshot, marked so that this widget can find it on the page."""
        return f'<rlm-run data-picture="{self.picture}">{self.view.snapshot()}</rlm-run>'

    def bundle(self) -> dict[str, Any]:
        """What a notebook saves of it."""
        return {"text/plain": self.view.text(), "text/html": self.html()}

    def save(self) -> None:
        """Replace the saved output if it is out of date."""
        if self._is_unsaved:
            self._is_unsaved = False
            self.replace_output()

    def close(self) -> None:
        if hears_clicks() and self.comm is not None:
            current_kernel().urgent.pop(self.model_id, None)
        super().close()

    def _show(self, view: View) -> None:
        self.view, view.on_change = view, self._on_change
        if not view.trees:
            self._keep_open(type(view))

    def _on_change(self, save_now: bool) -> None:
        if self.view.trees:
            self._redrawer.request(at_once=True)
        elif self.comm is not None:
            self._is_unsaved = True
            self._save_now |= save_now
            self._redrawer.request()

    def _redraw(self) -> float:
        to_arrive = self._frame() if self.view.trees or self.answered.is_set() else 0
        if self._save_now:
            self._save_now = False
            save_changed()
        return to_arrive

    def _frame(self, *, whole: bool = False) -> float:
        """Send widgets/main.js the sections that changed, and give the seconds that they may take to arrive."""
        if not draws_widgets():
            self.after_frame()
            return 0
        with self._sending:
            view = self.view
            sections = view.sections()
            # Until the front end has answered, it may have missed any frame, so every section is sent.
            known = self._sent if self.answered.is_set() and not whole else {}
            changed = {key: text for key, text in sections.items() if known.get(key) != text}
            if (changed or list(sections) != list(known)) and self.comm is not None:
                frame = {"order": list(sections), "sections": changed, "deaf": view.is_deaf}
                self.send(frame | {"comm": self.model_id, "gone": view.gone_notice()})
            self._sent = sections
        self.after_frame()
        return sum(map(len, changed.values())) / _BYTES_A_SECOND

    def _receive(self, message: Message) -> None:
        match message:
            case {"action": "hello"}:
                self.adopts |= message.get("adopts") is True
                self.answered.set()
                self._frame(whole=True)
            case {"action": "output", "version": int(known)}:
                self.output.resend(known)
            case {"ask": str(), "id": str(id), "request": _} if id.startswith(VARIABLE):
                # Reading a variable may take any time, during which Stop must still be heard.
                background.spawn(partial(self._reply, message), "inspect")
            case {"ask": str(), "id": str(), "request": _}:
                self._reply(message)
            case _:
                self.view.act(message)
                if self.view.trees:
                    self._redrawer.request(at_once=True)
                else:
                    self._frame()

    def _reply(self, message: Message) -> None:
        answer = None
        try:
            with suppress(LookupError):
                answer = self.view.answer(message)
        finally:  # The page waits for an answer before it asks again.
            self.send({"request": message["request"], "answer": answer})


def _watched() -> set[str]:
    """The ids of the widgets that show work under way, for which our kernel answers a page that is reloaded."""
    return getattr(current_kernel(), "watched", set())


def save_changed() -> None:
    """Replace the saved output of every widget whose view has changed."""
    for widgets in tuple(_still_open.values()):
        for widget in tuple(widgets):
            if isinstance(widget, ViewWidget):
                with _saving, harmless():
                    widget.save()
