"""Builds a tree: opens its models, or stands in for those of a stored run."""

from __future__ import annotations

from collections.abc import Sequence

from ..answers.failure import refuse_failures
from ..models.model import ModelInfo
from ..models.route import Route
from ..models.select import Choice, choose, choose_sub
from ..records.cache import Cache
from ..repl.guard import HAS_ALARM
from ..settings import Settings, exported_call
from ..trace.events import StoredModel
from ..trace.run_span import RunSpan
from .tree import Tree


class OpenRoute(Route):
    """A route that remembers how its model was reached, so that a batch can reach it again."""

    def __init__(self, choice: Choice, settings: Settings) -> None:
        model = choice.open(settings.context_window, settings.model_options)
        super().__init__(model, model.info, settings)
        self.choice = choice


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
    tree.cache = cache = Cache(settings.trace_dir) if settings.cache and settings.trace_dir else None
    notices = [
        *(choice.reason for choice in choices),
        *(route.info.notice for route in routes),
        tree.budget.notice,
        cache.notice if cache else "",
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
