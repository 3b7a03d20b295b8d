"""Builds a tree: opens its models, or stands in for those of a stored run."""

from __future__ import annotations

from collections.abc import Sequence

from ..answers.failure import refuse_failures
from ..models.model import ModelInfo
from ..models.route import Route
from ..models.scripted import Scripted
from ..models.select import Choice, choose, choose_sub
from ..records.store import ANY_SERVER, Store
from ..repl.guard import HAS_ALARM
from ..settings import Settings, exported_call
from ..trace.carry_over import carry_over
from ..trace.events import StoredModel
from ..trace.run_span import RunSpan
from .tree import Tree


class OpenRoute(Route):
    """A route that remembers how its model was reached, so that a batch can reach it again."""

    def __init__(self, choice: Choice, settings: Settings) -> None:
        model = choice.open(settings.context_window, settings.model_options)
        super().__init__(model, model.info, settings)
        self.choice = choice
        if isinstance(model, Scripted):
            # It costs nothing, and may have been edited under the same name. A list is used up in order, too.
            is_asked_for = settings.given.get("cache", False)
            self.is_cached = is_asked_for or (settings.cache and model.is_function)
            self.address = ANY_SERVER if is_asked_for else model.identity


def online(settings: Settings, *, calls_only: bool = False, choices: Sequence[Choice] = ()) -> Tree:
    """A tree with its models open. If `choices` are given, they replace the models that the settings name."""
    if not calls_only:
        refuse_failures(settings.instructions)
    choices = choices or ((choose_sub(settings),) if calls_only else choose(settings))
    for_sub = settings.for_sub_model()
    routes = [OpenRoute(choices[0], for_sub if calls_only else settings)]
    if not calls_only and (choices[0] is not choices[-1] or for_sub != settings):
        routes.append(OpenRoute(choices[-1], for_sub))
    tree = Tree(settings, routes[0], routes[-1])
    if settings.cache or settings.trace_dir:
        tree.store = Store.of(settings.trace_dir)
        carry_over(settings)
    notices = [
        *(choice.reason for choice in choices),
        *(route.info.notice for route in routes),
        tree.budget.notice,
    ]
    call, name = exported_call.get(), tree.sub_route.info.name
    if call and call.checked_with not in (None, name) and "sub_model" not in settings.keywords:
        notices.append(f"This function's run used {call.checked_with}, and now it uses {name}.")
    if not HAS_ALARM and not calls_only:
        notices.append(
            "On Windows, cell_timeout cannot stop a block that sleeps or waits, and there is no sandbox."
        )
    tree.announcements += dict.fromkeys(filter(None, notices))
    return tree


def offline(settings: Settings, run: RunSpan) -> Tree:
    """A tree with no models, which can serve only recorded calls."""

    def route(model: StoredModel, settings: Settings) -> Route:
        return Route(None, ModelInfo(price=(0, 0), **model), settings)

    sub_route = route(run.start.sub_model, settings.for_sub_model())
    return Tree(settings, route(run.start.model, settings), sub_route)
