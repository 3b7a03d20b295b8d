"""Loads a context, stores what a trace holds of it, and finds it again for a stored run."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from .. import values
from ..errors import ConfigError, TraceError
from ..support import scratch
from ..trace.events import Context
from . import files
from .description import describe
from .documents import remarks
from .faithful import Unreadable
from .fingerprint import fingerprint
from .folder import Folder
from .images import contexts as image_contexts
from .images.attachments import Attachments
from .images.store import ImageStore

STORED_LIMIT = 1_000_000
PIPED = "input"  # The name of piped input in a run's folder.
_SUPPLY = "Supply it as context=."


class Piped(type(Path())):  # type: ignore[misc]
    """A temporary file with what came on stdin, of which a run keeps a copy in its folder."""


class Redirected(Piped):
    """The user's own file on stdin, which is too large to copy."""


class Inputs(dict[str, Any]):
    """Several inputs by name, of which each `Path` is read."""

    def as_context(self) -> Any:
        """The context for these inputs: a dict of several, the only one itself, or None."""
        return self if len(self) > 1 else next(iter(self.values()), None)


def load(given: Any, *, made: Iterable[str] = ()) -> tuple[Any, str | dict[str, str] | None]:
    """The context for what the user gave, and the paths that it came from. A folder leaves out what was `made`."""
    if isinstance(given, Path):
        path = files.locate(given)
        source = PIPED if type(given) is Piped else str(path)
        if path.is_dir():
            return Folder(path, made), source
        return files.read(path), source
    if isinstance(given, Inputs):
        loaded = {name: load(item, made=made) for name, item in given.items()}
        paths = {name: path for name, (_, path) in loaded.items() if isinstance(path, str)}
        return {name: item for name, (item, _) in loaded.items()}, paths if len(paths) == len(given) else None
    return given, None


def stays_a_path(given: Any, recorded: Context) -> bool:
    """Whether the stored run got this file as its `Path`. If it did not fit in memory then, it may now."""
    return isinstance(given, Path) and fingerprint(files.locate(given)) == recorded["fingerprint"]


def load_again(given: Any, recorded: Context) -> Any:
    """Load a context as a stored run did."""
    if stays_a_path(given, recorded):
        return files.locate(given)
    with remarks.collected():  # The run has made them already.
        return load(given, made=recorded.get("made", ()))[0]


def is_its_folder(given: Any, recorded: Context) -> bool:
    """Whether this is the path of the stored run's folder, which the user may go on with though it has changed."""
    source = recorded.get("source")
    if not isinstance(given, Path) or not isinstance(source, str):
        return False
    return given.is_dir() and given.resolve() == Path(source).resolve()


def accept(given: Any, recorded: Context) -> Any:
    """Load what the user supplies as a stored run's context, or raise if it is something else."""
    context = load_again(given, recorded)
    return context if is_its_folder(given, recorded) else verify(context, recorded)


def spool(stream: BinaryIO) -> Piped:
    folder = scratch.folder()
    try:
        with (path := Piped(folder, PIPED)).open("wb") as file:
            shutil.copyfileobj(stream, file)
    except OSError as error:
        raise ConfigError(
            f"Cannot keep the piped input in {folder}: {error.strerror}. Give its path, or set TMPDIR."
        ) from None
    return path


def rewrite_piped(given: Any, context: Any) -> None:
    """Write piped text back as the context has it, so that a shell block reads what Python code does."""
    pairs = (
        zip(given.values(), context.values(), strict=True)
        if isinstance(given, Inputs)
        else [(given, context)]
    )
    for path, text in pairs:
        if type(path) is Piped and isinstance(text, str):
            with path.open("w", encoding="utf-8", newline="") as file:
                file.writelines(text[start : start + 2**18] for start in range(0, len(text), 2**18))


def _items(context: Any) -> Iterable[Any]:
    if isinstance(context, dict):
        return context.values()
    return context if isinstance(context, list | tuple) else [context]


def piped_in(given: Any) -> Path | None:
    """The file with what came on stdin, if that is among the inputs."""
    inputs = given.values() if isinstance(given, Inputs) else [given]
    return next((item for item in inputs if isinstance(item, Piped)), None)


def files_in(context: Any) -> Iterator[Path]:
    """The files and folders that code needs in order to read a context."""
    for item in _items(context):
        if isinstance(item, Path):
            yield item
        elif isinstance(item, Folder):
            yield item.root
            if item.allows_secrets:
                paths = (item.root / name for name in item.withheld | (item.tracking.files or item).withheld)
                yield from (path.resolve() if path.is_symlink() else path for path in paths)


def allow_secrets(context: Any, allowed: bool) -> None:
    """Say whether the folders of a context include their files of credentials and their links that lead out."""
    for item in _items(context):
        if isinstance(item, Folder):
            item.allow_secrets(allowed)


def pdfs_behind(recorded: Context) -> list[Path]:
    """The PDFs that a context was read from, whose scans code may send.

    A trace could name any file, so they count only if they still read as the recorded context.
    """
    paths = _sources(recorded, None)
    pdfs = [path for path in paths.values() if path.suffix.lower() == ".pdf"]
    with suppress(ConfigError, TraceError):
        if pdfs:
            _read_again(paths, recorded)
        return pdfs
    return []


def whole(context: Any) -> tuple[str, list[str]]:
    """All of a context as text for a prompt, and the ids of the images that it has marks for."""
    if values.is_pandas(context):
        return str(context.to_csv(lineterminator="\n")), []
    attachments = Attachments()
    try:
        text = "" if context is None else attachments.text(context)
    except Unreadable as why:
        raise ConfigError(str(why)) from None
    return text, list(attachments.ids)


def store(context: Any, *, keep: bool, source: str | dict[str, str] | None = None) -> Context:
    """What a trace holds of a context. A child's is not kept, since its parent's code rebuilds it."""
    hashed = fingerprint(context, image_contexts.pixels) if keep else fingerprint(context)
    found = Context(description=describe(context, source=source), fingerprint=hashed)
    if keep and "kind" in (stored := values.whole(context, STORED_LIMIT)) and _keeps_its_type(context):
        found["value"] = {"type": stored["type"], "kind": stored["kind"], "data": stored["data"]}
    elif keep and (with_images := image_contexts.stored(context, STORED_LIMIT)):
        found["value"] = with_images
    return found


def _keeps_its_type(value: Any) -> bool:
    """Whether a value comes back from a trace with its type. A Counter would come back as a dict."""
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return (type(value) is dict or isinstance(value, list)) and all(map(_keeps_its_type, items))


def recover(recorded: Context, folder: Path | None, images: ImageStore, hint: str = _SUPPLY) -> Any:
    """The context of a stored run, from the trace or from its path, which may be relative to `folder`."""
    if (value := recorded.get("value")) and value["kind"] != "images":
        return values.restore(value)
    if value and (restored := image_contexts.restore(value, images)) is not None:
        return restored
    paths = _sources(recorded, folder)
    if not paths or not all(path.exists() for path in paths.values()):
        where = f", and not at {', '.join(map(str, paths.values()))}" if paths else ""
        raise TraceError(f"The context is not in the trace{where}. {hint} {headline(recorded)}")
    return _read_again(paths, recorded, hint)


def _sources(recorded: Context, folder: Path | None) -> Inputs:
    """The paths that a context was read from, by name. A lone one has an empty name."""
    source = recorded.get("source") or {}
    named = {"": source} if isinstance(source, str) else source
    return Inputs({name: Path(folder or "", path) for name, path in named.items()})


def _read_again(paths: Inputs, recorded: Context, hint: str = _SUPPLY) -> Any:
    given = paths[""] if isinstance(recorded.get("source"), str) else paths
    return verify(load_again(given, recorded), recorded, hint)


def matches(context: Any, recorded: Context) -> bool:
    """Whether this is the context of the stored run."""
    return fingerprint(context, image_contexts.pixels) == recorded["fingerprint"]


def verify(context: Any, recorded: Context, hint: str = _SUPPLY) -> Any:
    """Return the context, or raise if it is not that of the stored run."""
    if matches(context, recorded):
        return context
    if isinstance(context, Folder) and is_its_folder(context.root, recorded):
        raise TraceError(
            f"This context is not the recorded one: files in {context.root} were added, removed or changed "
            f"since the run. To go on with the folder as it is now, pass context=Path({str(context.root)!r}) "
            "(--context)."
        )
    if "value" in recorded:
        advice = "The trace holds the recorded one, so pass none."
    elif "source" in recorded:
        advice = f"Its file has changed or now reads differently, so the text as it was is needed. {hint}"
    else:
        advice = hint
    raise TraceError(
        f"This context is not the recorded one: its fingerprint differs. {advice} "
        f"Only replay() and fork() take another context. {headline(recorded)}"
    )


def headline(recorded: Context) -> str:
    return f"The run's context was {first_line(recorded)}"


def first_line(recorded: Context) -> str:
    """The type and size of a stored context, without the sample of its data that follows."""
    return recorded["description"].partition("\n")[0]
