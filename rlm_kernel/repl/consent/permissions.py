"""Decides whether model code may overwrite a file, use the network, start a command or read a secret."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ...errors import Halt, NotAllowedError
from ...settings import Action
from ...support.masking import mask
from ...support.text import clip
from .attempts import IN_MEMORY, Attempt, Rules
from .own_files import OwnFiles

if TYPE_CHECKING:
    from ...run.steering import Steering
    from ...trace.run_span import RunSpan

# The user's answers, each by the key that gives it.
CHOICES = {"n": "No", "y": "Once", "r": "For this run", "k": "Until the kernel restarts"}
_WHAT_IT_ALLOWS = {
    "overwrite": "changing or deleting any file of yours",
    "network": "any connection",
    "shell": "any command, and a command can do all that you can",
    "secrets": "reading any key or password, which the model's provider may then see",
}
_MOST_NOTICES = 10
# Each with whether it was given to a rebuild, which has no share in what was given to new code.
_until_restart: set[tuple[Action, bool]] = set()


class Permissions:
    """What one tree may do, by its `allow`, the files that are its own, and what the user has answered."""

    def __init__(self, steering: Steering) -> None:
        self.files = OwnFiles()
        self.passed: set[str] = set()  # Paths that the user gave as context, which may be read.
        key_file = steering.tree.settings.api_key_file
        self.rules = Rules([], os.path.realpath(key_file) if key_file else "")
        # Called before a file is changed, with whether that is a file of the user's.
        self.keep_copy: Callable[[Attempt, bool], None] = lambda *_: None
        self._steering = steering
        self._for_run: set[Action] = set(steering.tree.settings.allow)
        # By cell, action and target: None for "once", or why not. With no cell, it holds for all of them.
        self._answers: dict[tuple[str | None, Action, str], str | None] = {}
        self._notices = 0

    def allowed(self, *, repeated: bool = False) -> set[Action]:
        return self._for_run | {action for action, rebuild in list(_until_restart) if rebuild == repeated}

    def refusal(self, attempt: Attempt, run: RunSpan | None, *, repeated: bool, ask: bool) -> str | None:
        """None if the attempt may go ahead, and otherwise what to tell the model.

        It is `repeated` if its cell has run before. Unless `ask` is set, the user is neither asked nor told.
        """
        repeated = repeated or (attempt.target == IN_MEMORY and self._is_in_stopped_block())
        if self._is_own(attempt, run.id if run else None, repeated):
            self.keep_copy(attempt, False)
            return None
        if attempt.verb in ("overwrite", "delete") and self.files.was_left_before(attempt.target):
            self.keep_copy(attempt, True)  # If it comes out otherwise, the user is told and can undo that.
            self.files.add(attempt.target, run.id if run else None)
            return None
        cells = run.cells() if run else []
        cell = cells[-1].id if cells else None
        key = cell, attempt.action, attempt.target
        if ask:
            with self._steering.turn(cell):  # Meanwhile the user may answer the same for another thread.
                if not self._is_granted(attempt, cell, repeated) and key not in self._answers:
                    self._answers[key] = self._decide(attempt, run, cell, repeated)
        if not self._is_granted(attempt, cell, repeated):
            return self._answers.get(key) or "The user has not been asked."
        if attempt.action == "overwrite":
            self.keep_copy(attempt, True)
            self.files.add_users(attempt.target, run.id if run else None)
        return None

    def require_for_rebuild(self, paths: Iterable[str]) -> None:
        """Get consent to put the user's files back as the earlier run found them, and to change them again."""
        for path in paths:
            attempt = Attempt("change", path)
            if self._is_granted(attempt, None, repeated=True):
                continue
            what = f"put {self.files.name(path)} back as it was before the run, and change it again"
            try:
                why = self._ask(attempt, f"Running the earlier code again would {what}.", None, repeated=True)
            except Halt:  # There is no run yet that could end as stopped.
                why = "It was stopped"
            if why:
                raise NotAllowedError(f"Nothing ran, since a rebuild must {what}. {why}.")
            self._answers[None, "overwrite", path] = None

    def next_cell(self) -> None:
        """For code outside any run, whose cells have no ids: forget the answers that held for one cell."""
        self.files.end_block(None)
        self._answers.clear()

    def _is_in_stopped_block(self) -> bool:
        """Whether the block under way is one that was stopped, and that a resume is running again."""
        run = self._steering.tree.trace.run
        if not (run and run.objects.resumed and run.cells()):
            return False
        code = run.cells()[-1].code
        return any(not cell.finished and cell.code == code for cell in run.objects.resumed.cells())

    def _is_own(self, attempt: Attempt, run: str | None, repeated: bool) -> bool:
        verb, path = attempt.verb, attempt.target
        if verb == "read":
            was_passed = any(map(Path(path).is_relative_to, self.passed))
            return was_passed or self.files.has(path, replaced=True, repeated=False)
        if path == IN_MEMORY:
            return not repeated
        if attempt.action != "overwrite":
            return False
        replaced = verb in ("overwrite", "delete")
        if verb == "create" or self.files.has(path, replaced=replaced, repeated=repeated):
            self.files.add(path, run)
            return True
        return False

    def _is_granted(self, attempt: Attempt, cell: str | None, repeated: bool) -> bool:
        keys = ((each, attempt.action, attempt.target) for each in (cell, None))
        once = any(self._answers.get(key, "unasked") is None for key in keys)
        return once or attempt.action in self.allowed(repeated=repeated)

    def _decide(self, attempt: Attempt, run: RunSpan | None, cell: str | None, repeated: bool) -> str | None:
        """None if the user agrees. Otherwise they get a notice, and this is what to tell the model."""
        what = mask(f"{attempt.verb} {clip(self.files.name(attempt.target), 2000)}")
        who = "The model's code"
        if repeated:
            who = "The earlier run's code, which is running again,"
        elif run and run.depth:
            who = "A child's code"
        if (why := self._ask(attempt, f"{who} wants to {what}", cell, repeated)) is None:
            return None
        if self._notices < _MOST_NOTICES:
            self._notices += 1
            self._steering.tree.notify(f"{who} was not allowed to {clip(what, 300)}. {why}.")
        instead = "Write to a new file instead" if attempt.action == "overwrite" else "Do without it"
        return f"Not allowed to {clip(what, 300)}. {why}. {instead}, and do not try another way to it."

    def _ask(self, attempt: Attempt, question: str, cell: str | None, repeated: bool) -> str | None:
        """None if the user agrees, and otherwise why not."""
        action = attempt.action
        answer = self._steering.ask(
            cell, f"{question}\nThe last two answers allow {_WHAT_IT_ALLOWS[action]}.", CHOICES
        )
        if answer is None:
            return f'Nobody can be asked, and the setting allow=["{action}"] (--allow {action}) is not given'
        if answer == "r":
            self._for_run.add(action)
        elif answer == "k":
            _until_restart.add((action, repeated))
        return "The user said no" if answer == "n" else None
