"""Plans a run that builds on another: `ask`, `resume`, `replay` and `fork`.

Each repeats the run, after any that it follows up, from `RecordedTurns`. They differ in the namespace that
they use, and in what comes after the last recorded turn.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...answers.returns import ReturnType
from ...errors import ConfigError, TraceError
from ...inputs import context as contexts
from ...records import amend
from ...records.keys import numbered
from ...records.recorded_calls import RecordedLabels
from ...repl import scope
from ...settings import Settings
from ...support.text import digest
from ...trace import events as ev
from ...trace import store
from ...trace.run_span import UNSET, LiveObjects, RunSpan
from .. import routes
from ..cell_samples import of_this_cell
from ..launch import Launch, PlannedRun, plan_run
from ..loop.question import check_query
from ..loop.recorded_turns import RecordedTurns
from ..tree import Tree, new_run_id
from . import inputs, namespace


def ask(run: RunSpan, query: str, keywords: dict[str, Any]) -> Launch:
    """Repeat the run to its end, and then start a new one with its history and variables."""
    rerun = _Rerun(run, "ask", keywords)
    settings, given = inputs.settings(run, rerun.keywords), rerun.context
    place = namespace.for_follow_up(run, settings)
    recorded = inputs.recorded(run)
    same = given is not UNSET and contexts.matches(contexts.load_again(given, recorded), recorded)
    rebuilds = same or (place.cells_done is None and contexts.is_its_folder(given, recorded))
    rerun.repeat(settings, place, given if rebuilds else UNSET)
    before = rerun.plans[-1]
    stored: Any = None
    if given is UNSET:
        given = before.bindings.context
        if "context" not in place.changed:  # The earlier run holds it already.
            stored = {name: item for name, item in before.question.context.items() if name != "value"}
    elif same and place.cells_done is not None and "context" in run.objects.edited:
        place.changed = list(dict.fromkeys([*place.changed, "context"]))  # It is as it was before the run.
    tools = before.bindings.tools if rerun.tools is None else rerun.tools
    follow_up = plan_run(check_query(query), given, ReturnType.of(rerun.returns), tools, settings, stored)
    follow_up.changed, follow_up.source = place.changed or None, RecordedLabels(run.chain())
    rerun.plans.append(follow_up)
    return rerun.launch(place, routes.online(settings))


def resume(run: RunSpan, keywords: dict[str, Any]) -> Launch:
    """Repeat the run, and go on live from where it stopped. One that has its answer needs no model."""
    rerun, answered = _Rerun(run, "resume", keywords), run.status == "returned"
    settings = inputs.settings(run, rerun.keywords, offline=answered, same_model=True)
    settings = rerun.with_step_mode(settings)
    if run.objects.bindings and rerun.context is run.objects.bindings.context:
        rerun.context = UNSET  # The run may have changed it, and knows best what it was.
    supplied = list(rerun.variables)
    if rerun.context is not UNSET:
        contexts.accept(rerun.context, inputs.recorded(run))
        supplied.append("context")
    place = namespace.for_resume(run, settings, supplied)
    rerun.repeat_as_new_run(settings, place).stop_at_end = answered
    rerun.plans[-1].output = run.start.output
    tree = routes.offline(settings, run) if answered else routes.online(settings)
    if forks := _forks_behind(run):  # A fork may have stopped before it got a reply of its own.
        tree.unlike = f"resumed after {forks} forks"
    return rerun.launch(place, tree)


def replay(run: RunSpan, keywords: dict[str, Any]) -> Launch:
    """Repeat the run in a new namespace, with no model."""
    rerun, place = _Rerun(run, "replay", keywords), namespace.NewNamespace()
    settings = inputs.settings(run, rerun.keywords, offline=True)
    rerun.repeat_as_new_run(settings, place)
    return rerun.launch(place, routes.offline(settings, run))


def fork(run: RunSpan, at: int, code: str | None, note: str | None, keywords: dict[str, Any]) -> Launch:
    """Repeat the iterations before `at` in a new namespace, and go on live from there."""
    rerun, place = _Rerun(run, "fork", keywords), namespace.NewNamespace()
    settings = rerun.with_step_mode(inputs.settings(run, rerun.keywords))
    recorded = rerun.repeat_as_new_run(settings, place)
    most = len(recorded.turns) if run.status == "returned" else len(recorded.turns) + 1
    if isinstance(at, bool) or not isinstance(at, int) or not 1 <= at <= most:
        raise ConfigError(f"at must be an iteration of run {run.id}, from 1 to {most}, not {at!r}.")
    tree = routes.online(settings)
    asked = digest([turn.end.reply for turn in recorded.turns[:at]], code, note, _forks_behind(run))
    # Identical forks in one cell are samples, as identical uses of `llm` are.
    tree.unlike = numbered(asked, of_this_cell(tree.store).take(asked))
    recorded.branch(at, code, note)
    return rerun.launch(place, tree)


class _Rerun:
    """The arguments and steps that `ask`, `resume`, `replay` and `fork` share. `name` says which this is."""

    def __init__(self, run: RunSpan, name: Any, keywords: dict[str, Any]) -> None:
        scope.refuse_in_model_code(f"{name}()")
        if run.status == "running":
            raise TraceError(f"Run {run.id} is still going. Stop it, or wait for its end and load it again.")
        if origin := run.start.exports:
            raise TraceError(
                f"Run {run.id} is an export, which has no {name}(). Use run {origin}, or export() again."
            )
        if not (run.trace.keeps_data or run.history or run.objects.bindings):
            raise TraceError(
                f"Run {run.id} was made with trace_data=False, so its trace has no outputs or records for {name}(). "
                "Make its call again first: that reuses the answers that were paid for."
            )
        amend.refresh(run.trace)
        self.keywords = dict(keywords)
        self.context = self.keywords.pop("context", UNSET)
        self.returns = self.keywords.pop("returns", None)
        self.tools = self.keywords.pop("tools", None)
        self.variables = self.keywords.pop("namespace", None) or {}
        self._earlier = self.keywords.pop("earlier_contexts", ())
        self.plans: list[PlannedRun] = []
        self._run, self._origin = run, ev.Origin(kind=name, run=run.id)
        self._notices: list[str] = []

    def with_step_mode(self, settings: Settings) -> Settings:
        """The settings with the step mode of a run that was cut short, so that a block that waited waits again."""
        run = self._run
        modes = [event.on for event in run.trace.events if isinstance(event, ev.StepChanged)]
        if run.status == "returned" or "step" in self.keywords or not (run.start.step or modes):
            return settings
        return replace(settings, step=modes[-1] if modes else True)

    def repeat(self, settings: Settings, place: namespace.NewNamespace, context: Any) -> RecordedTurns:
        """Plan to repeat the run, after those that it follows up, and give its own turns.

        Unless `context` is `UNSET`, it takes the place of the run's context.
        """
        chains = [attempt.chain() for attempt in _attempts(self._run)]
        cells_done = place.cells_done or 0
        for position, run in enumerate(chains[0]):
            start = run.start
            wanted, tools = inputs.return_type(run), inputs.tools(run, self.tools)
            if context is UNSET or start.context["fingerprint"] != self._run.start.context["fingerprint"]:
                alive, replaced = place.cells_done is not None, context is not self.context
                given = inputs.context(run, self._run, alive=alive, earlier=self._earlier, replaced=replaced)
                plan = plan_run(run.query, given, wanted, tools, settings, inputs.recorded(run))
            elif contexts.stays_a_path(context, start.context):
                plan = plan_run(run.query, context, wanted, tools, settings, inputs.recorded(run))
            else:
                made = inputs.recorded(run).get("made", ())
                plan = plan_run(run.query, context, wanted, tools, settings, without=made)
            if plan.question.context["fingerprint"] != start.context["fingerprint"]:
                self._notices.append(
                    "This context is not the recorded one, so the recorded calls may not match."
                )
            described = start.tools | plan.question.tools
            question = replace(plan.question, returns=start.returns, schema=start.schema, tools=described)
            attempts = [chain[position] for chain in chains if position < len(chain)]
            recorded = RecordedTurns(attempts, stop_at_end=True, cells_done=cells_done)
            recorded.is_built_on = self._origin["kind"] != "replay"
            cells_done -= sum(cell.has_run for cell in recorded.original.cells())
            plan = replace(plan, question=question, id=run.id, source=recorded, plain=start.plain)
            plan.changed = start.changed
            plan.must_answer = recorded.original.status == "returned"
            self.plans.append(plan)
        return recorded

    def repeat_as_new_run(self, settings: Settings, place: namespace.NewNamespace) -> RecordedTurns:
        recorded = self.repeat(settings, place, self.context)
        last = self.plans[-1]
        last.id = new_run_id()
        last.bindings.return_type = ReturnType.of(self.returns) or last.bindings.return_type
        if self.returns is None and inputs.lost_its_class(self._run):
            self._notices.append(
                "A class is not in a trace, so the answer is plain data. Pass returns= to get the class."
            )
        return recorded

    def launch(self, place: namespace.NewNamespace, tree: Tree) -> Launch:
        run, last = self._run, self.plans[-1]
        cells = [cell for plan in self.plans for turn in plan.source.turns for cell in turn.cells]
        here, inherited = None, LiveObjects()
        if not tree.settings.elsewhere:  # Another kernel gets its own copy of the context, and no variables.
            here, inherited = place.open(run, cells, [plan.bindings for plan in self.plans], self.variables)
        last.origin, last.objects = self._origin, replace(inherited, resumed=run)
        piped = contexts.piped_in(self.context) or inputs.piped(run, last.bindings.context)
        tree.announcements += place.notices + self._notices
        return Launch(tree, self.plans, here, piped)


def _forks_behind(run: RunSpan | None) -> int:
    """How many forks led to a run. A fork of a fork is asked anew, even if the model has repeated itself."""
    forks = 0
    while run and (origin := run.start.origin):
        forks += origin["kind"] == "fork"
        run = run.objects.resumed
    return forks


def _attempts(run: RunSpan) -> list[RunSpan]:
    """The run, then those that it resumed: one that was cut short may not have repeated all their work."""
    attempts = [run]
    while (origin := attempts[-1].start.origin) and origin["kind"] == "resume" and run.status != "returned":
        try:
            earlier = attempts[-1].objects.resumed or store.load(origin["run"], run.path and run.path.parent)
        except TraceError:
            break
        if any(earlier.id == attempt.id for attempt in attempts):
            break
        attempts.append(earlier)
    return attempts
