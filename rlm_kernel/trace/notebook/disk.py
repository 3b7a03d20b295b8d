"""The one way that a notebook reaches the disk. It replaces only a notebook of ours that nobody has changed.

Each is stamped with a digest of its contents, from which is left out what Jupyter rewrites when it saves.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path
from typing import Any

from ...support.drafts import replacing
from ...support.text import encodable

Notebook = dict[str, Any]

_STAMP = "rlm_written"
_JUPYTERS_OWN = {"kernelspec", "language_info", "widgets", "signature", "orig_nbformat"}
_JUPYTERS_OWN |= {"collapsed", "scrolled", "jupyter", "trusted", "transient", "execution"}  # In a cell.


class NotReplaced(Exception):
    """A file was not replaced. The message says which and why."""


@dataclass(frozen=True)
class Kind:
    """A kind of notebook that we write: a trace or a report."""

    name: str
    is_renewed_unasked: bool = False  # Whether we rewrite it on our own, as a trace after a correction.

    def write(self, notebook: Notebook, path: Path) -> None:
        """Stamp and write a notebook. Raises `NotReplaced` if that would lose someone's work."""
        stamp = {"kind": self.name, "digest": digest(notebook)}
        stamped = notebook | {"metadata": notebook["metadata"] | {_STAMP: stamp}}
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            # Not nbformat: importing it takes longer than most runs' own overhead.
            draft.write_text(encodable(json.dumps(stamped, ensure_ascii=False, indent=1)) + "\n", "utf-8")
            if reason := self.reason_to_keep(path):
                raise NotReplaced(f"{path} {reason}, so it is left alone.")

    def write_or_beside(self, notebook: Notebook, path: Path) -> tuple[Path, str | None]:
        """Take the first of NAME, NAME-2, ... that may be written. Gives it, and a notice if one was kept."""
        names, kept = _names(path), None
        while True:
            if self._may_be_open(name := next(names)):
                if _stamped_digest(name) == digest(notebook):
                    return name, None
                continue
            try:
                self.write(notebook, name)
            except NotReplaced as refusal:
                kept = kept or str(refusal)
            else:
                return name, kept and f"{kept} The {self.name} is beside it, in {name.name}."

    def copy(self, notebook: Notebook, path: Path) -> tuple[Path, bool]:
        """As `write_or_beside`, but a file that began as this very notebook serves as it is, edits and all.

        Gives the file, and whether it was written now.
        """
        wanted, names = digest(notebook), _names(path)
        while _stamped_digest(name := next(names)) != wanted:
            if not self._may_be_open(name):
                with suppress(NotReplaced):
                    self.write(notebook, name)
                    return name, True
        return name, False

    def _may_be_open(self, path: Path) -> bool:
        """Whether Jupyter may have the file open, going by the checkpoint that it makes of each notebook.

        If the file changed under an open tab, that tab's next save would offer to put its older text back.
        """
        checkpoint = path.parent / ".ipynb_checkpoints" / f"{path.stem}-checkpoint.ipynb"
        return self.is_renewed_unasked and path.exists() and checkpoint.exists()

    def reason_to_keep(self, path: Path) -> str | None:
        """Why the file at `path` must not be replaced, or None if it may be."""
        data = path.read_bytes() if path.exists() else b""
        if not data:
            return None
        try:
            notebook = json.loads(data)
            stamp = notebook["metadata"].get(_STAMP)
            if stamp and stamp["kind"] == self.name:
                return (
                    None if stamp["digest"] == digest(notebook) else "was edited or run since it was written"
                )
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        return f"is not a {self.name}, or is one from a release that kept no record of whether it was edited"


def _stamped_digest(path: Path) -> str | None:
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        return str(json.loads(path.read_bytes())["metadata"][_STAMP]["digest"])
    return None


def _names(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))


def digest(notebook: Notebook) -> str:
    cells = [
        [
            cell["cell_type"],
            "".join(cell["source"]),
            _users_metadata(cell["metadata"]),
            cell.get("attachments") or None,
            cell.get("execution_count"),
            _outputs(cell.get("outputs", [])),
        ]
        for cell in notebook["cells"]
    ]
    text = json.dumps([_users_metadata(notebook["metadata"]), cells], ensure_ascii=False, sort_keys=True)
    return hashlib.sha256(encodable(text).encode()).hexdigest()


def _users_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    return {key: item for key, item in metadata.items() if key not in {*_JUPYTERS_OWN, _STAMP, "rlm"}}


def _outputs(outputs: list[dict[str, Any]]) -> list[Any]:
    """Outputs in a form that a save leaves unchanged: Jupyter splits lines and joins a stream's outputs."""
    found: list[Any] = []
    for stream, group in groupby(outputs, lambda each: each.get("name")):
        if stream:
            found.append([stream, "".join("".join(each["text"]) for each in group).replace("\r\n", "\n")])
        else:
            for each in group:
                data = {form: "".join(item) for form, item in each.get("data", {}).items()}
                found.append([each["output_type"], data, each.get("traceback")])
    return found
