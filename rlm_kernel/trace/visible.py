"""Copies a run's notebook to where Jupyter serves it: neither in a hidden folder nor outside its root.

A copy lies in `rlm-traces/RUN/`, beside the notebook that links to it. It and the run's folder each have a
note of the other, so that a copy follows corrections, finds the run's files, and is cleaned up with it.
"""

from __future__ import annotations

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from .notebook import ipynb
from .private import make_folder

FOLDER = "rlm-traces"
_ORIGINAL = ".original"  # In a copy's folder: the path to the run's.
_COPIES = "copies.txt"  # In the run's folder: the path to each copy's, one a line.


def notebook_folder() -> Path | None:
    """The folder of the notebook that a Jupyter server started this process for. No `chdir` changes it."""
    session = Path(os.environ.get("JPY_SESSION_NAME", ""))
    return session.parent if session.is_absolute() else None


def notebook_in(folder: Path) -> Path | None:
    """A run's notebook. If the user has edited that, a later one may lie beside it."""
    found = ((re.fullmatch(r"trace(?:-(\d+))?", path.stem), path) for path in folder.glob("trace*.ipynb"))
    numbered = {int(match[1] or 1): path for match, path in found if match}
    return numbered[max(numbered)] if numbered else None


def is_served(path: Path, start: Path) -> bool:
    """Whether a server that serves the folder `start` is sure to serve `path`."""
    return not any(part.startswith(".") for part in Path(os.path.relpath(path, start)).parts)


def reach(notebook: Path, start: Path) -> Path:
    """A run's notebook or a copy of it, for a link from a notebook in `start`. Raises `OSError`."""
    if is_served(notebook, start):
        return notebook
    folder = notebook.parent
    place = (start.parent if original(start) else start / FOLDER) / folder.name
    if original(place) != folder.resolve():
        make_folder(place.parent, place.name)
        (place / _ORIGINAL).write_bytes(_relative_path(place, folder))
    if place.resolve() not in copies(folder):
        with suppress(OSError), (folder / _COPIES).open("ab") as file:  # The run's folder may be read-only.
            file.write(_relative_path(folder, place) + b"\n")
    return _copy(notebook, place)


def refresh(notebook: Path) -> None:
    """Bring the copies of a run's notebook up to date."""
    for place in copies(notebook.parent):
        with suppress(OSError):
            _copy(notebook, place)


def original(place: Path) -> Path | None:
    """The run's folder, if `place` is that of a copy."""
    with suppress(OSError, ValueError):
        folder = (place / os.fsdecode((place / _ORIGINAL).read_bytes())).resolve()
        return folder if folder.name == place.name else None
    return None


def copies(folder: Path) -> list[Path]:
    """The folders of a run's copies. Each must name the run too, since they get written to and deleted."""
    with suppress(OSError, ValueError):
        lines = (folder / _COPIES).read_bytes().splitlines()
        places = dict.fromkeys((folder / os.fsdecode(line)).resolve() for line in lines)
        return [each for each in places if each.parent.name == FOLDER and original(each) == folder.resolve()]
    return []


def delete_copies(folder: Path) -> None:
    """Delete a run's copies, which the caller has found unedited. Other files that the user put beside one stay."""
    for place in copies(folder):
        shutil.rmtree(place / ".ipynb_checkpoints", ignore_errors=True)
        for path in [*place.glob("*.ipynb"), place / _ORIGINAL]:
            path.unlink()
        if [path.name for path in place.iterdir()] == [".gitignore"]:
            shutil.rmtree(place)


def _relative_path(start: Path, end: Path) -> bytes:
    """A path to store, which still holds when the project is moved."""
    return os.fsencode(os.path.relpath(end.resolve(), start.resolve()))


def _copy(notebook: Path, place: Path) -> Path:
    path = place / f"{place.name}.ipynb"
    written = notebook.stat().st_mtime_ns
    for each in place.glob("*.ipynb"):
        if each.stat().st_mtime_ns == written:  # A widget asks at each frame.
            return each
    try:
        copy, fresh = ipynb.TRACE.copy(json.loads(notebook.read_bytes()), path)
    except (ValueError, LookupError, TypeError):
        raise OSError(0, "it is not a notebook", str(notebook)) from None
    if fresh:
        os.utime(copy, ns=(written, written))
    return copy
