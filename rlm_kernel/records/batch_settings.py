"""Keeps the models and settings that made a batch, so that its retries ask the same ones, on the same budget."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..errors import ConfigError
from ..kernels.host import Host
from ..models.model import FATAL, OF_THE_SERVER
from ..models.route import Route
from ..models.select import Choice, choose, choose_sub
from ..models.spending import Spending
from ..repl.scope import Scope
from ..run import routes
from ..run.tree import Tree
from ..settings import CHILD_MAY_LOWER, LIMITS, OF_A_MODEL, OF_THE_SUB_MODEL, Settings, resolve, validate
from ..trace.run_span import RunSpan
from .ledger import Ledger

# These decide who answers. The others follow `rlm.configure`, so that a user can raise a limit and retry.
_FIXED_FOR_RETRIES = ("model", "sub_model", *OF_A_MODEL, *OF_THE_SUB_MODEL, "api_key_file", "instructions")


class BatchSettings:
    """The settings of one batch, noted when it is first sent. It has one model if `calls_only`, and otherwise two.

    A retry's `causes` are the kinds of its failures. After `auth`, another key for the same server is taken.
    """

    def __init__(
        self,
        *,
        calls_only: bool,
        recorded: str | None = None,
        run: RunSpan | None = None,
    ) -> None:
        """`recorded` is the model of a batch that is known only from a trace, and `run` is that trace's."""
        self._calls_only = calls_only
        self._settings: Settings | None = resolve({}) if recorded else None
        self._in_run, self._run_keywords = run is not None, _keywords_of(run)
        self._names: list[str] = [recorded] if recorded else []
        self._choices: list[Choice] = []  # A replay has none, as it knows its models only by name.
        self._spending = Spending(of_one_batch=True)

    def open(self, keywords: dict[str, Any], causes: set[str], ledger: Ledger) -> Tree:
        """A tree for the batch alone. `keywords` are the settings that its call gave."""
        if not self._choices and self._run_keywords.keys() & {"model", "sub_model"}:
            self._choose_again()
        made = self._settings
        if made and self._choices:
            settings = self._with_batch_spending(self._for_retry(made, ledger.limits), ledger)
            choices = self._with_new_key(made) if "auth" in causes else self._choices
            return routes.online(settings, calls_only=self._calls_only, choices=choices)
        settings = self._with_batch_spending(
            resolve(keywords | _recorded_limits(ledger) | ledger.limits), ledger
        )
        tree = routes.online(settings, calls_only=self._calls_only)
        if made is None:
            self._note(tree, None)
        elif [route.info.name for route in self._routes(tree, None)] != self._names:
            raise ConfigError(
                f"This batch comes from a trace and was made with {self._label}, which is not the model that is set. "
                "Set it with rlm.configure and retry again, or fork the run."
            )
        return tree

    def enter(self, inside: Scope, model: Any, causes: set[str]) -> Any:
        """The `model=` by which a run reaches the batch's model. Raises if that run does not have it."""
        if not isinstance(inside, Host):  # Another kernel serves one tree, and its batches end with that.
            return model
        tree = inside.caller.tree
        if self._settings is None:
            self._note(tree, model)
            self._in_run, self._run_keywords = True, _keywords_of(tree.trace.run)
            return model
        for name in (model, None, tree.route.info.name) if self._calls_only else (None,):
            with suppress(ConfigError):  # This run has no model of that name.
                if self._is_served_by(tree, self._routes(tree, name), any_key="auth" in causes):
                    return name
        raise ConfigError(
            f"This batch was made with {self._label}, and this run has another model, server, key, price, "
            "sandbox or options. Retry it outside the run, or make a new batch of the items that failed."
        )

    def for_children(self, keywords: dict[str, Any]) -> dict[str, Any]:
        """Those of `rlm_batch`'s keywords that are for each child. Outside a run the rest were for its tree."""
        if self._in_run or self._settings is None:
            return keywords
        own = (*CHILD_MAY_LOWER, "instructions")
        return {name: getattr(self._settings, name) for name in own if name in keywords}

    @property
    def _label(self) -> str:
        return " and ".join(dict.fromkeys(self._names))

    def _routes(self, tree: Tree, model: Any) -> list[Route]:
        return [tree.choose(model, tree.sub_route)] if self._calls_only else [tree.route, tree.sub_route]

    def _note(self, tree: Tree, model: Any) -> None:
        used = self._routes(tree, model)
        self._settings, self._names = tree.settings, [route.info.name for route in used]
        self._choices = [route.choice for route in used if isinstance(route, routes.OpenRoute)]

    def _choose_again(self) -> None:
        """For a batch that a rerun has repeated: take the models that the run was given, if they are the batch's."""
        with suppress(ConfigError):
            given = resolve(self._run_keywords)
            choices = [choose_sub(given)] if self._calls_only else list(choose(given))
            if [each.open(given.context_window).info.name for each in choices] == self._names:
                self._settings, self._choices = given, choices

    def _with_batch_spending(self, settings: Settings, ledger: Ledger) -> Settings:
        """These settings, with what the batch has spent. Its trace tells of a run's or another process's part."""
        self._spending = spent = settings.spending or self._spending
        if ledger.span and spent.of_one_batch:
            attempts = ledger.span.attempts
            calls = [call for each in attempts for call in each.calls]
            used = [call.usage for call in calls]
            used += (child.usage.total for each in attempts for child in each.children)
            given_back = sum(call.usage.calls for call in calls if call.failure in OF_THE_SERVER | FATAL)
            spent.calls = max(spent.calls, sum(each.calls for each in used) - given_back)
            spent.tokens = max(spent.tokens, sum(each.tokens or 0 for each in used))
            spent.cost = max(spent.cost, sum(each.cost or 0 for each in used))
        if spent.of_one_batch and "max_calls" not in settings.given:
            spent.calls = 0  # The default is for one attempt, which may have needed all of it.
        return replace(settings, spending=spent)

    def _for_retry(self, made: Settings, limits: dict[str, Any]) -> Settings:
        step = not self._in_run and made.keywords.get("step", False)  # Step mode ends with its run.
        now = resolve({**made.keywords, "step": step, **limits})
        kept = (*_FIXED_FOR_RETRIES, "sandbox", "kernel") if made.elsewhere else _FIXED_FOR_RETRIES
        given = {name: item for name, item in now.given.items() if name not in kept}
        given |= {name: item for name, item in made.given.items() if name in kept}
        return replace(now, **{name: getattr(made, name) for name in kept}, given=given, traced=made.traced)

    def _with_new_key(self, made: Settings) -> list[Choice]:
        keys = {}
        with suppress(ConfigError):  # What is set now has nothing to do with this batch.
            now = resolve(
                {name: item for name, item in made.keywords.items() if name in ("model", "sub_model")}
            )
            for choice in (choose_sub(now),) if now.model is None else choose(now):
                keys[_place(choice)] = choice.api_key
        return [replace(each, api_key=keys.get(_place(each)) or each.api_key) for each in self._choices]

    def _is_served_by(self, tree: Tree, offered: list[Route], *, any_key: bool) -> bool:
        made, now = self._settings, tree.settings
        assert made
        choices = [route.choice for route in offered if isinstance(route, routes.OpenRoute)]
        if not choices or not self._choices:
            return [route.info.name for route in offered] == self._names
        unconfined = not self._calls_only and made.elsewhere and not now.elsewhere
        return (
            not unconfined
            and _terms(made) == _terms(now)
            and all(
                _place(old) == _place(new) and (any_key or old.api_key == new.api_key)
                for old, new in zip(self._choices, choices, strict=True)
            )
        )


def _keywords_of(run: RunSpan | None) -> Mapping[str, Any]:
    """The settings that the user's call gave, and never a trace's. A replay is to ask no model, so it has none."""
    is_replay = run and run.start.origin and run.start.origin["kind"] == "replay"
    return {} if run is None or is_replay else run.objects.keywords


def _recorded_limits(ledger: Ledger) -> dict[str, Any]:
    """The limits of the batch's run. A trace may be anyone's, so it can only lower the user's."""
    run = ledger.span.trace.run if ledger.span else None
    usual = resolve({})
    recorded = validate({name: run.start.settings.get(name) for name in LIMITS}) if run else {}
    return {
        name: own
        for name, own in recorded.items()
        if own is not None and ((limit := getattr(usual, name)) is None or own < limit)
    }


def _terms(settings: Settings) -> list[object]:
    return [(each.model_options or {}, each.price) for each in (settings, settings.for_sub_model())]


def _place(choice: Choice) -> tuple[object, str | None]:
    return choice.model if isinstance(choice.model, str) else id(choice.model), choice.api_base
