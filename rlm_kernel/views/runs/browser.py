"""The widget behind a list of runs: it searches, turns pages, and opens a run or its notebook."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import traitlets

from ...errors import TraceError
from ...trace import store, visible
from ...trace.run_span import RunSpan
from ..html.markup import Html, join, spaced, tag
from ..widget.run_view import StoredView
from ..widget.transport import ASSETS, ViewWidget, Widget, script
from ..widget.view import Message
from . import links, rows


class RunBrowser(Widget):
    """The live list. It takes the place of the saved one, so that a saved notebook has no dead widget."""

    _esm = script(ASSETS / name for name in ("kernel.js", "links.js", "runs/runs.js"))
    opening = traitlets.Unicode().tag(sync=True)  # So that it shows even if the kernel is busy by then.

    def __init__(self, runs: Iterable[RunSpan]) -> None:
        self._runs = list(runs)
        self._rows = rows.newest_first(self._runs)
        super().__init__(opening=rows.browser(self._rows))
        self._keep_open(RunBrowser)

    def html(self) -> str:
        return f'<rlm-runs data-picture="{self.picture}">{rows.picture(self._rows)}</rlm-runs>'

    def _receive(self, message: Message) -> None:
        answer: dict[str, str] = {}
        try:
            answer = self._answer(message)
        except TraceError as error:
            answer = {"html": tag("p.problem", str(error), role="alert")}
        finally:  # The page waits for an answer.
            self.send({"request": message.get("request"), "comm": self.model_id, **answer})

    def _answer(self, message: Message) -> dict[str, str]:
        match message:
            case {"ask": "page", "search": str(search), "start": int(start)}:
                return {"html": rows.page(self._rows, search, start)}
            case {"ask": "run", "key": int(key)}:
                return {"html": _explorer(self._folder(key))}
            case {"ask": "notebook", "key": int(key)}:
                start_folder = visible.notebook_folder() or Path.cwd()
                path = store.notebook_within_reach(self._folder(key), start_folder)
                return {
                    "href": links.href(path, start_folder),
                    "html": tag("p", "Its notebook is ", tag("code", str(path))),
                }
        return {}

    def _folder(self, key: int) -> Path:
        if (folder := self._runs[key].path) is None:
            raise TraceError(f"Run {self._runs[key].id} has no folder: save() it to get a notebook.")
        return folder


def _explorer(folder: Path) -> Html:
    """The run as it is now, which may be further than the list says."""
    run = store.load(folder, None)
    line = tag("p.faint", spaced("In code:", tag("code", f"rlm.load({run.id!r})")))
    return join([line, Html(ViewWidget(StoredView(run.trace, run)).html())])
