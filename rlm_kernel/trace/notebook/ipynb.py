"""Writes a run as a notebook that reads as an analysis and that Run All re-executes, and reads it back."""

from __future__ import annotations

import base64
import json
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from ...errors import TraceError
from ...inputs import files
from ...inputs.context import STORED_LIMIT, first_line
from ...inputs.images import contexts as image_contexts
from ...inputs.images.store import ImageStore
from ...run.loop import reading
from ...support.masking import mask_json
from ...support.text import head
from .. import events as ev
from .. import journal
from ..redact import Redactor
from ..run_span import RunSpan
from ..spans import Cell, Iteration
from ..trace import Trace
from . import disk, markdown, prose

_PACKED = re.compile(r"""playback\(\s*["']([A-Za-z0-9+/=]*)["']""")
_LIVE_MEANS = "# True sends calls that were not recorded to a model."
KERNEL = {"name": "rlm", "display_name": "RLM", "language": "python"}


def save(run: RunSpan, path: Path, *, data: bool) -> Path:
    path = path if path.suffix == ".ipynb" else Path(f"{path}.ipynb")
    try:
        TRACE.write(notebook(run, data=data, images=True), files.locate(path))
    except disk.NotReplaced as refusal:
        raise TraceError(f"{refusal} Choose another name, or delete it first.") from None
    except OSError as error:
        raise TraceError(f"Cannot write {path}: {error.strerror}.") from None
    if data:
        for lacking in _lacking(run):
            warnings.warn(f"{path.name} does not stand alone. {lacking}", stacklevel=3)
    return path


def notebook(run: RunSpan, *, data: bool, images: bool = False) -> disk.Notebook:
    """A run as a notebook. `images` embeds them, for a file that is not saved beside its journal."""
    recorded = [event for each in run.chain()[:-1] for event in each.events if run is not run.trace.run]
    recorded += run.events
    for at, event in enumerate(recorded):
        if isinstance(event, ev.RunStarted):  # A stored address may hold a password.
            recorded[at] = replace(event, settings=mask_json(event.settings))
    if not data:
        recorded = Redactor()(recorded)
        run = Trace(recorded, crashed=True).run or run
    elif images:
        recorded = _with_images(recorded, run.trace.images)
    metadata = {"kernelspec": KERNEL, "language_info": {"name": "python"}, "rlm": {"format": ev.FORMAT}}
    cells = list(_cells(run, journal.pack(recorded), data, _embedded(recorded)))
    return {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}


def _with_images(events: list[ev.Event], images: ImageStore) -> list[ev.Event]:
    """The events with as many images embedded as fit. A context's come first, and a replay needs only them."""
    room, seen, found = image_contexts.LIMIT, set(), []
    for event in events:
        if isinstance(event, ev.ImagesAdded):
            event = replace(event, data={})
            for id in (id for id in event.ids if id not in seen):
                seen.add(id)
                if room >= 0 and (data := images.read(id)):
                    room -= len(data)
                    if room >= 0:
                        event.data[id] = base64.b64encode(data).decode()
        found.append(event)
    if lacking := len(seen) - sum(len(each.data) for each in found if isinstance(each, ev.ImagesAdded)):
        limit = f"{image_contexts.LIMIT // 10**6} MB"
        warnings.warn(
            f"A notebook holds {limit} of images, so {lacking:,} of {len(seen):,} are left out.", stacklevel=5
        )
    return found


def _embedded(events: list[ev.Event]) -> set[str]:
    return {id for event in events if isinstance(event, ev.ImagesAdded) for id in event.data}


TRACE = disk.Kind("trace", is_renewed_unasked=True)


def events(data: bytes, path: Path) -> list[ev.Event]:
    try:
        packed = _packed(json.loads(files.decode(data) or ""))
    except (ValueError, KeyError, TypeError):
        raise TraceError(f"{path} is not a notebook.") from None
    if packed is None:
        raise TraceError(f"{path} is not a trace: no cell of it holds a journal.")
    return journal.unpack(packed, path)


def _packed(found: disk.Notebook) -> str | None:
    sources = ["".join(cell["source"]) for cell in found["cells"] if cell["cell_type"] == "code"]
    return next((match[1] for match in map(_PACKED.search, sources) if match), None)


def holds_journal(code: str) -> bool:
    return bool(_PACKED.search(code))


def is_first_cell(code: str, cell_id: str | None) -> bool:
    """Whether this is the notebook's first code cell, by its id or, where none is given, by its comment."""
    return cell_id == "supply" or _LIVE_MEANS in code


def runnable(run: RunSpan) -> list[tuple[str, RunSpan, Cell]]:
    """The cells that became code cells, with their ids in the notebook."""
    return [(_id(cell), each, cell) for each in run.chain() for cell in each.cells() if _is_code(each, cell)]


def _is_code(run: RunSpan, cell: Cell) -> bool:
    """Whether a cell becomes a code cell. An interrupted one stops Run All, so only that of the last run does."""
    if cell.status == "skipped" or run.start.exports:
        return False
    return cell.finished or (run is run.trace.run and not cell.console)


def _id(cell: Cell) -> str:
    return "cell-" + re.sub(r"\W", "-", cell.id)[:50]


def wanted_contexts(run: RunSpan) -> dict[str, ev.Context]:
    """The contexts that the trace does not hold, by the variable in which to supply each."""
    first: dict[str, ev.Context] = {}  # A follow-up does not store its context again.
    for each in [] if run.start.exports else run.chain():
        first.setdefault(each.start.context["fingerprint"], each.start.context)
    missing = [context for context in first.values() if "value" not in context]
    return {f"context_{at}" if at > 1 else "context": context for at, context in enumerate(missing, 1)}


def file_names(context: ev.Context) -> dict[str, str]:
    """The names of the files that a context was read from, by input. A lone one is under the empty name."""
    source = context.get("source") or {}
    paths = {"": source} if isinstance(source, str) else source
    # It splits at either slash, and a trace may come from any system.
    return {name: PureWindowsPath(path).name for name, path in paths.items()}


def _lacking(run: RunSpan) -> list[str]:
    """What to say of each context, variable and tool that the trace does not hold."""
    why = f"only text, JSON data and tables of up to {STORED_LIMIT // 10**6} MB are stored"
    if run.depth:
        why = "a child's is not stored"
    said = []
    for variable, context in wanted_contexts(run).items():
        need = f"Set {variable} in the first code cell to run it."
        if names := " and ".join(file_names(context).values()):
            need = f"To run it elsewhere, put {names} beside it."
        said.append(f"It does not hold the context ({first_line(context).rstrip('.:')}): {why}. {need}")
    variables, tools = _users_own(run)
    if missing := [*(f"{name} ({kind})" for name, kind in variables.items()), *tools]:
        said.append(
            f"It does not hold these of your own: {', '.join(missing)}. Define each in the first code cell to run it."
        )
    return said


def _users_own(run: RunSpan) -> tuple[dict[str, str], dict[str, str]]:
    """The type of each of the user's variables that the code read, and the description of each tool."""
    needs = {name: kind for _, _, cell in runnable(run) for name, kind in cell.needs.items()}
    variables = {name: kind for name, kind in needs.items() if ev.module_of(kind) is None}
    return variables, {name: tool for each in run.chain() for name, tool in each.start.tools.items()}


def bundle(data: dict[str, Any]) -> dict[str, Any]:
    shown = {form: item for form, item in data.items() if form in ("text/plain", "image/png", "image/jpeg")}
    return shown | ({"text/html": markdown.table(data[ev.TABLE])} if ev.TABLE in data else {})


def _cells(run: RunSpan, packed: str, data: bool, images: set[str]) -> Iterator[dict[str, Any]]:
    """The notebook's cells. `images` are those that the packed journal holds."""
    lacks = _lacking(run) if data else []
    if any(set(image_contexts.ids(each.start.context.get("value"))) - images for each in run.chain()):
        lacks.append("It does not hold all the images of the context, which are in the run's folder.")
    yield _markdown("summary", prose.summary(run, data=data, lacks=lacks))
    yield _code("supply", _supply(run, data))
    # It names no variable, since a NameError would print this line.
    call = f'__import__("rlm_kernel").playback("{packed}", live=globals().get("live", False))'
    source = f"# The journal of this run.\n{call}"
    yield _code("record", source, jupyter={"source_hidden": True}, transient={"remove_source": True})
    count = 0
    for position, each in enumerate(run.chain()):
        if run.earlier:
            yield _markdown(f"question-{position}", prose.question(each, position))
        if each.start.plain:
            yield _markdown(f"plain-{position}", prose.batches(each.own_batches))
        for iteration in each.iterations:
            for at, cell in enumerate(_iteration(each, iteration)):
                if cell["cell_type"] == "code":
                    count = cell["execution_count"] = count + 1
                    for output in cell["outputs"]:
                        if output["output_type"] == "execute_result":
                            output["execution_count"] = count
                yield cell | {"id": cell["id"] or f"text-{position}-{iteration.number}-{at}"}


def _iteration(run: RunSpan, iteration: Iteration) -> Iterator[dict[str, Any]]:
    parsed = reading.of(iteration)
    between = [*parsed.prose, *[""] * len(iteration.cells)]
    text = [prose.opening(iteration, parsed.reasoning)]
    for cell in iteration.all_cells:
        text += ["" if cell.console else markdown.prose(between.pop(0)), prose.before(cell)]
        if _is_code(run, cell):
            yield from _text(text)
            yield _code(_id(cell), cell.code, _outputs(run, cell))
            text = []
        else:
            text.append(markdown.block(cell.code))
        text.append(prose.after(cell))
    for code in parsed.blocks[len(iteration.cells) :]:
        unrun = markdown.folded("A block that did not run", markdown.block(code))
        text += [markdown.prose(between.pop(0)), unrun]
    yield from _text([*text, markdown.prose(between[0])])


def _text(pieces: list[str]) -> Iterator[dict[str, Any]]:
    if any(pieces):
        yield _markdown("", "\n\n".join(filter(None, pieces)))


def _outputs(run: RunSpan, cell: Cell) -> list[ev.Output]:
    outputs = [each | ({"data": bundle(each["data"])} if "data" in each else {}) for each in cell.outputs]
    if cell.status == "returned" and (stored := run.stored_value):
        data = {"text/plain": stored["preview"], **({ev.TABLE: stored["table"]} if "table" in stored else {})}
        outputs.append({"output_type": "execute_result", "data": bundle(data), "metadata": {}})
    return outputs


def _supply(run: RunSpan, data: bool) -> str:
    """The first code cell, in which the reader supplies what the trace does not hold."""
    lines = ["# Run All executes the code below again, and serves the recorded sub-calls."]
    if origin := run.start.exports:
        lines = [_comment(f"This is the record of an export of run {origin}. It has no code to run again.")]
    if not data:
        lines = ["# This trace was saved without its data, so its sub-calls can only be made anew."]
    lines.append("import rlm_kernel  # If this fails, install rlm-kernel for this notebook's kernel.")
    lines += ["", f"live = False  {_LIVE_MEANS}"]
    for name, context in wanted_contexts(run).items():
        lines += ["", _comment(f"The context is not in this file. It is {first_line(context)}")]
        if "source" in context:
            lines.append(_comment(f"With None it is read from {context['source']}."))
            lines.append("# If it is not there, it is looked for beside this notebook.")
        lines.append(f"{name} = None  # Supply the object, or a Path. Its fingerprint is checked.")
    variables, tools = _users_own(run)
    wanted = [f"{name} = ...  ({kind})" for name, kind in variables.items()]
    wanted += [f"the function {tool}" for tool in tools.values()]
    if wanted:
        lines += ["", "# Define these here. They were the user's own, and are not in this file:"]
        lines += [_comment(f"  {each}") for each in wanted]
    return "\n".join(lines)


def _comment(text: str) -> str:
    return "# " + head("".join(char if char.isprintable() else " " for char in text), 300)


def _markdown(id: str, source: str) -> dict[str, Any]:
    return {"cell_type": "markdown", "id": id, "metadata": {}, "source": source}


def _code(id: str, source: str, outputs: list[ev.Output] | None = None, **metadata: Any) -> dict[str, Any]:
    cell = {"cell_type": "code", "id": id, "metadata": metadata, "source": source}
    return cell | {"execution_count": None, "outputs": outputs or []}
