"""Plans the run in which the root writes a module. Its blocks are proved where another run's are executed."""

from __future__ import annotations

from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from ... import values
from ...errors import Halt, TraceError
from ...inputs import context as contexts
from ...inputs.description import describe
from ...inputs.files import locate
from ...repl import scope
from ...repl.protocol import Block, BlockResult, Crashed, OnOutput, Read
from ...settings import Settings
from ...support.text import comparable, digest, head
from ...trace import events as ev
from ...trace import store
from ...trace.run_span import UNSET, LiveObjects, RunSpan
from .. import routes
from ..launch import Launch, PlannedRun, plan_run
from ..loop import prompt
from ..rerun import inputs
from ..source import Source
from ..tree import Tree
from . import file
from .inputs import form_of
from .module import Module, Refused
from .proof import Proof

_TURNS = 4  # The first, and one after each of three refusals.


def export(run: RunSpan, path: Path, keywords: dict[str, Any], rlm: object) -> Launch:
    """Everything that can be refused without the model is refused here. `rlm` is as for `Launch.run`."""
    scope.refuse_in_model_code("export()")
    while origin := run.start.exports:
        run = run.objects.resumed or store.load(origin, run.path and run.path.parent)
    _require_exportable(run)
    file.require_free(path := locate(path))
    keywords = dict(keywords)
    context, tools = keywords.pop("context", UNSET), keywords.pop("tools", None)
    supplied = keywords.pop("namespace", None) or {}
    settings = inputs.settings(run, keywords)
    proof = Proof(run, inputs.settings(run, keywords, offline=True), context, tools, supplied, rlm)
    tree = routes.online(replace(settings, max_iterations=_TURNS, step=bool(keywords.get("step"))))
    stored = inputs.recorded(run)
    stored.pop("value", None)
    stored.pop("remarks", None)
    plan = plan_run(f"Write this as a function: {run.query}", None, None, None, settings, stored)
    plan.origin, plan.objects = ev.Origin(kind="export", run=run.id), LiveObjects(resumed=run)
    plan.history, plan.brief, plan.source = run.history, _brief(proof), _Turns(path, run)
    plan.repl = _Prover(tree, path, run, proof, settings)
    tree.unlike = _name_of_try(tree, plan)
    return Launch(tree, [plan], None, None)


def _name_of_try(tree: Tree, plan: PlannedRun) -> str:
    """What this try's turns are stored under. One that saved its module is repeated, and one that failed is not."""
    asked = digest([comparable(message.content) for message in plan.history], plan.brief)
    names = (f"export {asked} {number}" for number in count())
    return next(name for name in names if not (tree.store and tree.store.first_noted(f"failed {name}")))


def _require_exportable(run: RunSpan) -> None:
    if run.status != "returned":
        raise TraceError(
            f"Run {run.id} has no answer ({run.status}), so there is nothing to export. resume() it."
        )
    if not run.cells():
        raise TraceError(f"Run {run.id} was one plain call with no code, so there is nothing to export.")
    if any(batch.table is None for each in run.chain() for batch in each.batch_spans()):
        raise TraceError(
            f"The trace of run {run.id} holds no records to check a function against, as one that was "
            "saved with data=False does not. Load the run from its folder, and export that. If it was made "
            "with trace_data=False, make its call again."
        )


def _brief(proof: Proof) -> str:
    lines = [prompt.template("export.md").rstrip()]
    if len(proof.data) == 1:
        lines.append(
            f"- The data was the user's variable `{proof.data[0]}`. That is what `answer` gets as `context`."
        )
    elif proof.data:
        lines.append(
            f"- The data was the user's variables. `answer` gets them as a dict with the keys {proof.data}."
        )
    if proof.offered:
        lines.append(
            f"- These are the user's, and will not be there: {', '.join(proof.offered)}. Copy in a small constant. "
            f"Take anything else as an argument of that name, as in `def answer(context, *, {proof.offered[0]})`."
        )
    return "\n".join(lines) + "\n"


class _Turns(Source):
    def __init__(self, path: Path, exported: RunSpan) -> None:
        cells = (cell for each in exported.chain() for cell in each.cells())
        self._path, self._typed = path, [cell.code for cell in cells if cell.console and cell.changed]

    def ending(self, run: RunSpan, limit: int) -> tuple[ev.Status, str]:
        why = next((cell.error for cell in reversed(run.cells()) if cell.error), "There was no code.")
        said = f"{self._path.name} was not saved, after {limit} tries. {head(why, 1000)}"
        if self._typed:
            said += (
                f" Your console line {head(self._typed[-1], 100)!r} changed the run, and may be the cause."
            )
        return "failed", said


class _Prover:
    """Stands where a REPL does. A block that passes is saved, and that ends the run."""

    def __init__(self, tree: Tree, path: Path, run: RunSpan, proof: Proof, settings: Settings) -> None:
        self._tree, self._path, self._run, self._proof, self._settings = tree, path, run, proof, settings

    def open(self) -> dict[str, str]:
        return {}

    def execute(self, block: Block, on_output: OnOutput) -> BlockResult:
        path, run, proof, settings = self._path, self._run, self._proof, self._settings
        try:
            module = Module.of(block.code, proof.offered)
            tried = proof.check(module)
        except Refused as why:
            self._tree.check()
            return BlockResult("rejected", error=f"The module was refused. {why}")
        form = form_of(proof.context, from_files="source" in run.start.context)
        takes = (
            describe(proof.context).partition("\n")[0]
            if proof.data
            else contexts.first_line(run.start.context)
        )
        writer = self._tree.route.info.name
        file.save(path, file.text(path, module, run, tried, settings, form, takes, writer))
        if left_out := proof.left_out:
            self._tree.notify(
                f"The answers that you corrected or retried after the run ({left_out:,}) are not in its answer, so the "
                "check left them out. The function does use your corrections."
            )
        said = f"Saved {path.name}. {file.checked(tried, settings)}"
        return BlockResult("returned", value=said, stored=values.store(said))

    def stop(self, reason: Halt) -> None:
        self._proof.stop(reason)

    def cancel(self) -> None:
        """An export never waits for the user, so it has no console."""

    def look(self, read: Read, request: dict[str, Any]) -> dict[str, Any]:
        raise Crashed("An export keeps no variables.")

    def close(self, objects: LiveObjects) -> None:
        objects.variables, tree = {}, self._tree
        if tree.store and objects.stored is None:
            tree.store.note(tree.job, f"failed {tree.unlike}")
