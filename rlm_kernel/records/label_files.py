"""The files of labels: one for each question, with a line of JSON for each label, which git can merge."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import ConfigError
from ..inputs.files import locate
from ..settings import Settings
from ..support.append_only import AppendOnly
from ..support.per_process import PerProcess
from ..support.text import digest
from ..trace.events import Label
from ..trace.private import make_folder
from . import labels

VERDICTS = "verdicts"  # In `trace_dir`, for the labels of judges who are not people.
_LEFT_BY_GIT = ("<<<<<<<", "=======", ">>>>>>>", "|||||||")


class LabelFile(AppendOnly):
    """The labels of one question."""

    def __init__(self, path: Path, make_folder: Callable[[], object], mode: int = 0o600) -> None:
        super().__init__(path, make_folder, mode)
        self._cached: tuple[object, list[Label]] = (None, [])
        # By line, so that a new label does not have all others parsed again.
        self._parsed: dict[str, Label] = {}

    def read(self) -> list[Label]:
        """Every label, with those that wait to be written. It is the same list until the file changes."""
        self.flush()
        state: object = len(self.held)
        with suppress(FileNotFoundError, NotADirectoryError):
            found = self.path.stat()
            state = (found.st_ino, found.st_size, found.st_mtime_ns, len(self.held))
        if state != self._cached[0]:
            # An editor may put a byte order mark before the first line, and a merge may move that line.
            lines = (line.lstrip("\ufeff").strip() for line in self.text().split("\n"))
            self._parsed = {
                line: self._parsed.get(line) or self._parse(number, line)
                for number, line in enumerate(lines, 1)
                if line and not line.startswith(_LEFT_BY_GIT)
            }
            self._cached = state, list(self._parsed.values())
        return self._cached[1]

    def _parse(self, number: int, line: str) -> Label:
        try:
            label: Any = json.loads(line)
            if not all(isinstance(label[name], str) for name in ("question", "record", "coder", "how")):
                raise TypeError("a field is not text")
            checked: Label = label | {"value": label["value"], "time": labels.stamp(labels.seconds(label))}
            return checked
        except (ValueError, LookupError, TypeError) as error:
            raise ConfigError(
                f"Line {number} of {self.path} is not a label ({type(error).__name__}: {error}). "
                "Mend that line or delete it, so that no label is left out unnoticed."
            ) from None

    def add(self, new: list[Label]) -> str | None:
        """Store labels. Gives a warning if they cannot be written yet."""
        self.append("\n".join(map(json.dumps, new)))
        if error := self.flush():
            return (
                f"Cannot write labels to {self.path}: {error.strerror}. They are held in memory and written once "
                "that is mended, so do not stop this process before."
            )
        return None


class LabelFolders(NamedTuple):
    """Where the labels of `people` are kept, and the verdicts of other `judges`."""

    people: Path | None = None
    judges: Path | None = None

    @classmethod
    def of(cls, settings: Settings) -> LabelFolders:
        people, traces = settings.labels_folder, settings.trace_dir
        return cls(people and locate(people), traces and locate(traces) / VERDICTS)

    def file(self, question: str, *, of_judges: bool = False) -> LabelFile | None:
        folder = self.judges if of_judges else self.people
        name = re.sub(r"[^a-z0-9_-]+", "-", question.lower()).strip("-")[:60]
        if name != question:  # Other names may have the same letters, or differ only in case.
            name = f"{name}-{digest(question)[:8]}".lstrip("-")
        return _file(folder / f"{name}.jsonl", of_judges) if folder else None

    def peoples_files(self) -> list[LabelFile]:
        paths = sorted(self.people.glob("*.jsonl")) if self.people else []
        return [_file(path, False) for path in paths]


@PerProcess
def _file(path: Path, of_judges: bool) -> LabelFile:
    if of_judges:
        return LabelFile(path, partial(make_folder, path.parents[1], path.parent.name))
    return LabelFile(path, partial(_make_shared_folder, path.parent), 0o666)


def _make_shared_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".gitattributes").open("a") as file:
        if not file.tell():  # It is new, or a full disk left it empty.
            file.write("*.jsonl merge=union\n")
