"""A run's history with its model: it grows at the end, and is shortened only near the window."""

from __future__ import annotations

import base64
from contextlib import suppress

from ...errors import CallError, ConfigError, Halt
from ...inputs.images import prepare
from ...models.caller import Caller, CallSpec
from ...models.route import Route
from ...support.masking import mask
from ...support.text import byte_length, clip, comparable, digest, without_addresses
from ...trace import events as ev
from ...trace.run_span import RunSpan
from ...trace.spans import Iteration
from . import prompt
from .question import Question
from .replies import Parsed

_STUB = 300  # How many characters are left of a shortened message.
_PLOTS_AT_ONCE, _PLOTS_IN_ALL = 4, 12  # Each is paid for again in every later turn.
_SHORTENED = "[Shortened to fit the window. The variables are still there.]\n"


class Conversation:
    """The messages between a run and its model. A follow-up continues the `earlier` conversation."""

    def __init__(
        self, caller: Caller, route: Route, run: RunSpan, earlier: Conversation | None = None
    ) -> None:
        self.caller, self.route, self.run, self.history = caller, route, run, run.history
        self.key: str = earlier.key if earlier else ""  # A hash of the history, for the cache.
        # The positions of the system prompt and the questions, which are never shortened.
        self.kept: set[int] = earlier.kept if earlier else set()
        self.plots: list[str] = earlier.plots if earlier else []  # The ids of those shown to the model.
        self._notes: list[str] = []  # On the latest reply.

    def open(self, question: Question) -> str:
        """Add the system prompt if the history is new, and return the message that asks the question."""
        run, settings, info = self.run, self.caller.settings, self.route.info
        if not self.history:
            for message in prompt.preamble(settings, run.depth, info, self.caller.tree.sub_route.info):
                self.add(message.role, message.content, keep=True)
            if not info.compact:
                self.key = prompt.preamble_key(settings, run.depth)
        return prompt.question(question, run, settings, info)

    def add(self, role: str, content: str, aside: str = "", *, keep: bool = False) -> None:
        """Append a message. Its `aside` is sent too, but is no part of the cache's key."""
        if keep:
            self.kept.add(len(self.history))
        self.caller.tree.emit(ev.MessageAdded(parent=self.run.id, role=role, content=content, aside=aside))
        paragraphs = comparable(self.history[-1].content).split("\n\n")
        self.key = digest(self.key, role, [each for each in paragraphs if each and each not in self._notes])

    def add_reply(self, reply: Parsed) -> None:
        """Append a turn. The key has its code, and neither its prose nor our notes on that.

        With `trace_data=False` the store keeps only the code, which must lead to the same next turn.
        """
        key, self._notes = self.key, reply.notes
        self.add("assistant", reply.text or "(no reply)")
        self.key = digest(key, [without_addresses(mask(block)) for block in reply.blocks])

    def add_plots(self, iteration: Iteration) -> str:
        """Show the model the iteration's plots, if it takes images. Returns the text to add to its report."""
        if not self.route.info.takes_images:
            return ""
        shown = (output.get("data", {}) for cell in iteration.cells for output in cell.outputs)
        drawn = [data for each in shown if (data := each.get("image/png") or each.get("image/jpeg"))]
        prepared = []
        for data in drawn[-_PLOTS_AT_ONCE:]:
            with suppress(ConfigError, ValueError):  # Code can display any bytes as an image.
                prepared.append(prepare.of_bytes(base64.b64decode(data), "a plot"))
        if not prepared:
            return ""
        ids = [each.id for each in prepared]
        self.plots += ids
        self.caller.tree.emit(ev.ImagesAdded(parent=iteration.id, ids=ids))
        part = f" (only {len(prepared)} of {len(drawn)}, from the end)" if len(prepared) < len(drawn) else ""
        return "\n".join([f"\n\nThe images that were displayed{part}:", *(each.mark for each in prepared)])

    def ask_model(self, iteration: str) -> None:
        """Get the model's next reply into the iteration, or raise."""
        route, max_tokens, is_child = self.route, self.caller.settings.max_tokens, self.run.depth > 0
        if route.window is not None:
            room = (route.window - min(max_tokens, route.window // 4)) * 3
            if self._size() > room:
                # Well below, so that the provider's cache holds for a while.
                self._shorten(room * 2 // 3, room)
        while True:
            history, images = list(self.history), set(self.plots[-_PLOTS_IN_ALL:])
            spec = CallSpec(
                route, history, max_tokens, self.key, root=True, unreserved=is_child, images=images
            )
            end = self.caller.tree.wait(self.caller.call(iteration, spec)).end
            if end.reply is not None:
                return
            if end.failure == "budget":
                raise Halt("budget", "max_calls is spent.")
            if end.failure != "overflow" or not self._shorten(self._size() // 2):
                raise CallError(end.error or "", end.failure or "error")

    def _size(self) -> int:
        return sum(byte_length(message.content) + len(message.aside) for message in self.history)

    def _shorten(self, target: int, most: int = 0) -> bool:
        """Shorten the history to `target` bytes, and return whether it shrank.

        Old outputs are cut first, then old replies. The latest output is cut only if more than `most` remain.
        """
        history, before = self.history, self._size()
        free = [at for at in range(len(history)) if at not in self.kept]
        latest = len(history) - 1
        for at in sorted(free, key=lambda at: (at == latest, history[at].role != "user", at)):
            limit = max(most, target) if at == latest else target
            excess = self._size() - limit
            if excess <= 0:
                break
            content = history[at].content
            length = max(len(content) - excess, _STUB) if at == latest else _STUB
            short = _SHORTENED + clip(content, length)
            if len(short) < len(content) - 20:
                self.caller.tree.emit(ev.MessageShortened(parent=self.run.id, index=at, content=short))
        return self._size() < before
