"""Tries the configured models with a few tiny calls, for `doctor --live`."""

from __future__ import annotations

import platform
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any, Literal

from ..answers.failure import Failure
from ..answers.returns import ReturnType
from ..errors import CallError, Halt, RLMError
from ..models.caller import Caller, CallSpec
from ..models.model import Message
from ..models.route import Route
from ..records import map_plan
from ..records.request import BatchRequest
from ..run import routes
from ..run.tree import Tree
from ..settings import Settings, resolve
from ..support.masking import MASK, is_secret, mask
from ..support.text import head, plural
from ..trace import events as ev
from ..trace.spans import Call
from ..version import __version__
from ..views import format
from ..views.terminal.log import Waits

_PROMPT_TOKENS, _REPLY_TOKENS = 2000, 2048  # The most for one call. Reasoning needs the room.
_SUB_CALLS = 3
_THOUGHT_LONG = "Not checked: {} was still reasoning at the limit. Real jobs get more room: try --{} 20000."
_WORDS = {"tiger": "animal", "tulip": "plant", "salmon": "animal"}


@dataclass(frozen=True)
class Check:
    name: str
    state: Literal["ok", "note", "FAILED"]
    detail: str


def report(keywords: dict[str, Any], say: Callable[[str], None]) -> bool:
    """Say what the calls may cost, make them, and say what came of it. Gives whether nothing failed."""
    tree = routes.online(resolve({"max_wait": 20} | keywords | {"cache": False, "confirm_cost": None}))
    say(f"\n{_limit_spending(tree)}\n\nThis report holds no key, and can be attached to a bug:\n```")
    for line in _environment(tree.settings):
        say(line)
    tree.views.append(Waits(tree.trace))
    worked = True
    for check in checks(tree):
        worked &= check.state != "FAILED"
        say(_without_secrets(f"{check.state:<7}{check.name:<11}{check.detail}", tree.settings))
    say("```")
    return worked


def _reply_tokens(tree: Tree, setting: str) -> int:
    return int(tree.settings.given.get(setting, _REPLY_TOKENS))


def _limit_spending(tree: Tree) -> str:
    """Set the tree's budget to what the checks need, and give that in words."""
    budget = tree.budget
    used = [
        (tree.route, _reply_tokens(tree, "max_tokens")),
        *[(tree.sub_route, _reply_tokens(tree, "sub_max_tokens"))] * _SUB_CALLS,
    ]
    tokens = sum(_PROMPT_TOKENS + room for _, room in used)
    budget.max_tokens = min(tokens, budget.max_tokens or tokens)
    costs = [route.cost(_PROMPT_TOKENS, room) for route, room in used]
    text = f"Making about {plural(len(used), 'tiny call')}, of at most {budget.max_tokens:,} tokens in all"
    if None in costs:
        return f"{text}. No price is listed, so their cost is not known beforehand."
    if not (most := sum(filter(None, costs))):
        return f"{text}. They cost nothing."
    budget.max_cost = most if budget.max_cost is None else min(most, budget.max_cost)
    return f"{text}. They cost at most {format.money(budget.max_cost)}."


def _environment(settings: Settings) -> Iterator[str]:
    yield f"rlm-kernel {__version__}, litellm {version('litellm')}, aiohttp {version('aiohttp')}"
    yield f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    for name, value in settings.given.items():
        if name.endswith("model_options") and value:
            # Headers and the like may hold a key under any name.
            value = {
                key: MASK if is_secret(key) or isinstance(item, dict) else item for key, item in value.items()
            }
        if name.endswith(("model", "api_base", "model_options", "price", "context_window")):
            yield _without_secrets(f"{name}={value}", settings)


def _without_secrets(text: str, settings: Settings) -> str:
    """Masks keys of any length and what a server repeats of one, and drops the login and query of an address."""
    options = (settings.model_options or {}, settings.sub_model_options or {})
    headers = (str(value) for each in options for value in (each.get("extra_headers") or {}).values())
    for key in filter(None, (settings.api_key, settings.sub_api_key, *headers)):
        text = re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", MASK, text)
    text = re.sub(r"(https?://)(?:[^/@\s]*@)?([^?\s]*)\S*", r"\1\2", text)
    return format.printable(re.sub(r"\bsk-[\w*.-]{6,}", MASK, mask(text)))


def checks(tree: Tree) -> Iterator[Check]:
    """Make the calls. They test the route and not the model, so a reply that fits but is wrong is only a note."""
    caller = Caller(tree, tree.settings)
    kind = Literal["animal", "plant"]
    pack = BatchRequest("llm_map", [*_WORDS], instruction="What is this?", per_call=len(_WORDS))
    counts = BatchRequest("llm", ["Anna is 30 and Ben is 40. Give each person's age by name."])
    trials = {
        "streaming": partial(_stream, caller),
        "typed": partial(_ask, caller, BatchRequest("llm", ["What is 2 + 3?"]), int, [5]),
        "dict": partial(_ask, caller, counts, dict[str, int], [{"Anna": 30, "Ben": 40}]),
        "pack": partial(_ask, caller, pack, kind, [*_WORDS.values()]),
    }
    for name, trial in trials.items():
        began, route = time.monotonic(), tree.route if name == "streaming" else tree.sub_route
        try:
            remark = trial()
        except (RLMError, Halt) as error:
            setting = "max_tokens" if name == "streaming" else "sub_max_tokens"
            overthought = getattr(error, "kind", None) == "truncated" and "on reasoning" in str(error)
            if overthought and setting not in tree.settings.given:
                yield Check(name, "note", _THOUGHT_LONG.format(route.info.name, setting.replace("_", "-")))
            else:
                yield Check(name, "FAILED", getattr(error, "message", str(error)))
        else:
            took = f"{route.info.name}, {format.duration(time.monotonic() - began)}"
            yield Check(name, "note" if remark else "ok", f"{took}. {remark}" if remark else took)
    calls = [span for span in tree.trace.spans.values() if isinstance(span, Call) and span.reply is not None]
    for route in {route.info.name: route for route in (tree.route, tree.sub_route)}.values():
        if ends := [call.end for call in calls if call.model == route.info.name and call.end]:
            yield from _usage_and_price(route, ends)


def _stream(caller: Caller) -> str:
    tree, pieces = caller.tree, []
    tree.views.append(lambda event: pieces.append(event) if isinstance(event, ev.ReplyStreamed) else None)
    messages = [
        Message("system", "You answer in one line."),
        *(Message("user", "Count from 1 to 3."), Message("assistant", "1 2 3")),
        Message("user", "Count from 1 to 20."),
    ]
    spec = CallSpec(
        tree.route, messages, _reply_tokens(tree, "max_tokens"), root=True, unreserved=False, may_think=False
    )
    if (end := tree.wait(caller.call(None, spec)).end).failure:
        raise CallError(end.error or "", end.failure)
    return "" if len(pieces) > 1 else "The reply came in one piece, so turns will appear all at once."


def _ask(caller: Caller, request: BatchRequest, returns: Any, expected: list[Any]) -> str:
    results: dict[int, Any] = {}
    request = replace(request, max_tokens=_reply_tokens(caller.tree, "sub_max_tokens"))
    before = caller.tree.trace.usage.calls
    runner = map_plan.runner(caller, request, ReturnType(returns))
    runner.run(None, lambda positions, given, _: results.update(zip(positions, given, strict=True)))
    answers = [results[at] for at in sorted(results)]
    for answer in answers:
        if isinstance(answer, Failure):
            raise CallError(answer.message, answer.kind)
    if answers != expected:
        return f"The answers fit their type, but are {head(str(answers), 200)} for {expected}."
    calls = caller.tree.trace.usage.calls - before
    return f"It took {calls} calls, as the first reply did not fit." if calls > 1 else ""


def _usage_and_price(route: Route, ends: list[ev.CallEnded]) -> Iterator[Check]:
    name = route.info.name
    if silent := sum(end.input_tokens is None or end.output_tokens is None for end in ends):
        text = f"{name} reported none for {silent} of {plural(len(ends), 'call')}, so budgets use the worst case."
        yield Check("usage", "note", text)
    else:
        read = sum(end.input_tokens or 0 for end in ends)
        written = sum(end.output_tokens or 0 for end in ends)
        yield Check("usage", "ok", f"{name}, {read:,} tokens in and {written:,} out")
    spent = sum(end.cost or 0 for end in ends)
    if price := route.info.price:
        rates = f"${price[0]:g} in and ${price[1]:g} out for a million tokens"
        yield Check("price", "ok", f"{name}, {rates}" + ("" if silent else f"; spent ${spent:.5f}"))
    elif route.info.reports_cost:
        yield Check("price", "ok", f"{name} reports the cost of each call; spent ${spent:.5f}")
    else:
        yield Check(
            "price", "note", f"{name} has none listed. Set price or sub_price, so that max_cost holds."
        )
