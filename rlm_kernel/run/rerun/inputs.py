"""Finds again what a run was given: its settings, context, tools, `returns` and the user's variables."""

from __future__ import annotations

import importlib
import io
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from ...answers.returns import ReturnType
from ...errors import ConfigError, TraceError, require
from ...inputs import context as contexts
from ...repl.consent.own_files import written
from ...repl.shell import users_shell
from ...repl.state import history
from ...settings import OF_A_MODEL, OF_THE_SUB_MODEL, Settings, prefix, resolve, validate
from ...trace.events import Context, module_of
from ...trace.notebook import ipynb
from ...trace.run_span import RunSpan
from ...trace.spans import Cell
from ..loop.question import Tools, name_tools

_CONFIGURE = "or set it with rlm_kernel.rlm.configure()."  # A trace notebook has no call to pass it to.


def settings(
    run: RunSpan,
    keywords: dict[str, Any],
    *,
    offline: bool = False,
    same_model: bool = False,
) -> Settings:
    """The settings of a rerun: `keywords`, then those of the run's own call, today's, and those in its trace.

    If `offline` is set, no model will be asked. If `same_model` is set, the run keeps its models.
    """
    asked, today, recorded = validate(keywords), resolve({}).given, run.start.settings
    call_keywords, from_trace = dict(run.objects.keywords), run.objects.traced
    if offline:
        call_keywords.pop("step", None)
    kept = {
        name: value for name, value in recorded.items() if from_trace and name not in today
    } | call_keywords
    kept.pop("allow", None)  # Consent is never inherited.
    if same_model:  # Or no recorded call would match.
        names = ("model", "sub_model", "model_options", "sub_model_options")
        kept |= {name: recorded[name] for name in names if name in recorded}
    for role, model_settings in (("model", OF_A_MODEL), ("sub_model", OF_THE_SUB_MODEL)):
        model = prefix(asked.get(role, kept.get(role, today.get(role))))
        if role in recorded and model != prefix(recorded[role]):
            kept = {name: value for name, value in kept.items() if name not in model_settings}
        elif role in recorded and role in today and model != prefix(today[role]):
            kept = {name: recorded.get(name) for name in model_settings} | kept
    if recorded.get("sandbox"):
        if asked.get("sandbox") is False:
            raise ConfigError(f"Run {run.id} was sandboxed, so its code runs again only in the sandbox.")
        kept["sandbox"] = True
    if not run.trace.keeps_data:
        kept["trace_data"] = False
    if run.path:
        kept["trace_dir"] = run.path.parent
    call_keywords = {name: value for name, value in call_keywords.items() if name in kept} | asked
    found = replace(resolve(kept | asked), keywords=call_keywords, traced=from_trace)
    # A trace may come from anyone, and must not be able to name the server that gets the user's key.
    routes = [("api_base", "api_key"), ("sub_api_base", "sub_api_key")]
    if not found.sub_api_base:  # Then the sub-model's key goes to the model's server.
        routes.append(("api_base", "sub_api_key"))
    if offline or not from_trace:
        routes = []
    for base, key in routes:
        if kept.get(base) and getattr(found, key) and not call_keywords.keys() & {base, key}:
            raise ConfigError(
                f"Run {run.id} used the server {kept[base]}. To send your {key} there, pass {base}, {_CONFIGURE}"
            )
    if not offline and run.model == "scripted" and found.model is None:
        raise ConfigError(f"The replies of a scripted model are not in its trace: pass model=, {_CONFIGURE}")
    return found


def context(
    run: RunSpan, last: RunSpan, *, alive: bool, earlier: Sequence[Any] = (), replaced: bool = False
) -> Any:
    """The context of `run`, which is `last` or one that it follows up.

    It is the object itself if its namespace is `alive`, or if it can be had as it was before these runs.
    Otherwise it comes from the user's `earlier` contexts, the trace or its path. `replaced` says that
    `context=` is taken, by the data for a follow-up.
    """
    if not isinstance(earlier, list | tuple):
        raise ConfigError(f"earlier_contexts takes a list of contexts, not a {type(earlier).__name__}.")
    stored = recorded(holder(run))
    hint = "Supply it as context=."
    if replaced or stored["fingerprint"] != last.start.context["fingerprint"]:
        hint = f"Run {run.id} needs its own to rebuild its variables. Supply it as earlier_contexts=[...]."
    if bindings := run.objects.bindings:
        if alive:
            return bindings.context
        made = history.of_runs(last.chain())
        lost = [why for each in made if (why := each.lost(each.edits.values(), exact=False).get("context"))]
        with history.as_before(made):
            if not lost and contexts.matches(bindings.context, stored):
                return bindings.context
        if lost:
            hint = f"The run used context, {lost[0]}, so it is needed as it was before the run. {hint}"
    for given in earlier:
        found = contexts.load_again(given, stored)
        if contexts.matches(found, stored):
            return found
    if earlier:
        hint += " None of those given has its fingerprint."
    lone = run.trace.lone_file
    return stored_context(run, [lone.parent] if lone else [], hint)


def stored_context(run: RunSpan, beside: Iterable[Path], hint: str = "") -> Any:
    """A run's context from its trace or its path, or else from files of the same names in one of these folders."""
    stored = recorded(holder(run))
    try:
        return contexts.recover(stored, run.path, run.trace.images, hint)
    except TraceError:
        for folder in beside:
            paths = {name: str(folder / file) for name, file in ipynb.file_names(stored).items()}
            if paths and all(map(os.path.exists, paths.values())):
                moved = stored | {"source": paths.get("", paths)}
                return contexts.recover(moved, None, run.trace.images, hint)
        raise


def recorded(run: RunSpan) -> Context:
    """What the trace says of a run's context."""
    found = run.start.context.copy()
    if "source" in found and (made := _made(run)):
        found["made"] = sorted({*found.get("made", ()), *made})
    return found


def _made(run: RunSpan) -> set[str]:
    """The files that the trace's runs made after this run's context was read.

    Their paths are relative to where the run worked: today's working folder, or the parent of `trace_dir`.
    """
    events, start = run.trace.events, holder(run).start
    earlier = written(takewhile(lambda event: event is not start, events))
    names = [name for name, is_new in written(events).items() if is_new and name not in earlier]
    starts = [Path(), run.path.parent.parent] if run.path else [Path()]
    return {os.path.realpath(folder / name) for folder in starts for name in names}


def holder(run: RunSpan) -> RunSpan:
    """The first run of a chain with this context: a follow-up does not store it again."""
    wanted = run.start.context["fingerprint"]
    return next(each for each in run.chain() if each.start.context["fingerprint"] == wanted)


def piped(run: RunSpan, context: Any) -> Path | None:
    """The file for $RLM_INPUT: the one in the run's folder, or a new one if the trace was moved without it."""
    if not any("input" in each.start.context for each in run.chain()):
        return None
    if run.path and (run.path / contexts.PIPED).exists():
        return run.path / contexts.PIPED
    text = context.get("stdin") if isinstance(context, dict) else context
    if isinstance(text, Path):
        return contexts.Redirected(text)
    return contexts.spool(io.BytesIO(text.encode())) if isinstance(text, str) else None


def return_type(run: RunSpan) -> ReturnType | None:
    """The run's `returns`. A class is not in a trace, so a loaded run gets the class's schema."""
    start, bindings = run.start, run.objects.bindings
    if bindings:
        return bindings.return_type  # type: ignore[no-any-return]
    if start.returns == "DataFrame":
        return ReturnType(require("pandas", "tables").DataFrame)
    return None if start.schema is None else ReturnType(start.schema, label=start.returns)


def lost_its_class(run: RunSpan) -> bool:
    """Whether `returns` was a class with fields, of which only the schema is left."""
    start = run.start
    if run.objects.bindings or start.schema is None or "properties" not in json.dumps(start.schema):
        return False
    return start.returns != ReturnType(start.schema).label  # Which is what a schema of the user's own gives.


def tools(run: RunSpan, given: Any) -> Tools:
    """The run's tools, from those `given`, the live run or the user's session."""
    shell, bindings = users_shell(), run.objects.bindings
    known = (bindings.tools if bindings else {}) | name_tools(given)
    for name in run.start.tools.keys() - known.keys():
        if shell and callable(shell.user_ns.get(name)):
            known[name] = shell.user_ns[name]
        elif any(name in cell.code for cell in run.cells()):
            raise TraceError(f"The trace does not hold the tool {name}, so define it or supply it as tools=.")
    return known


def variables(cells: Iterable[Cell], sources: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The user's variables that the cells read. Modules are imported again."""
    found, missing = {}, []
    for name, kind in {name: kind for cell in cells for name, kind in cell.needs.items()}.items():
        if (source := next((source for source in sources if name in source), None)) is not None:
            found[name] = source[name]
        elif module := module_of(kind):
            try:
                found[name] = importlib.import_module(module)
            except ImportError:
                missing.append(f"{name} ({kind})")
        else:
            missing.append(f"{name} ({kind})")
    if missing:
        raise TraceError(
            f"The trace does not hold your variables {', '.join(missing)}, "
            "so define each or supply them as namespace={name: value}."
        )
    return found
