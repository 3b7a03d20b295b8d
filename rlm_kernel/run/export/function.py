"""Calls an exported function with its module's settings, on one budget, whether imported or run as a command."""

from __future__ import annotations

import inspect
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial, wraps
from pathlib import Path
from typing import Any

from ...errors import BudgetError
from ...models.spending import Spending
from ...repl import hooks, scope
from ...settings import OF_A_MODEL, OF_THE_SUB_MODEL, ExportedCall, exported_call, prefix, validate
from ...support.masking import mask

OF_THE_MODELS = ("model", "sub_model", *OF_A_MODEL, *OF_THE_SUB_MODEL)
_SERVERS = (("model", "api_base", "api_key"), ("sub_model", "sub_api_base", "sub_api_key"))


def wrap(
    answer: Callable[..., Any], checked_with: str | None, settings: dict[str, Any], *, command: bool = False
) -> Callable[..., Any]:
    """`answer`, with these settings and one budget for each call.

    If another exported function calls it, it is on that one's budget, and in a run it is on the run's.
    """
    own = validate(settings)
    # A scheduler starts it in any folder, and it must find the same answers and labels.
    for name in ("trace_dir", "labels_dir"):
        if own.get(name):
            module = Path(inspect.getfile(inspect.unwrap(answer))).absolute()
            own[name] = module.parent / os.path.expanduser(own[name])

    @wraps(answer)
    def call(*arguments: Any, **options: Any) -> Any:
        if scope.find():
            return answer(*arguments, **options)
        combine, spending, is_command, _ = exported_call.get() or ExportedCall(dict, Spending(), command)
        inner = ExportedCall(
            lambda users: _combine(own, combine(users), is_command), spending, is_command, checked_with
        )
        spending.start_clock()
        with hooks.shared(__name__, _follow_threads):
            value = _as_part_of(inner, answer, *arguments, **options)
        if spending.refusal:  # The function caught the error, so its answer lacks some of the work.
            raise BudgetError(spending.refusal)
        return value

    return call


def _combine(own: dict[str, Any], users: dict[str, Any], is_command: bool) -> dict[str, Any]:
    """The module's `own` settings under the user's. Only in a command do the user's models replace its models."""
    if not any(_names_another(own, users, model, base) for model, base, _ in _SERVERS):
        return own | users
    if is_command or not own.keys() & {"model", "sub_model"}:
        return {name: value for name, value in own.items() if name not in OF_THE_MODELS} | users
    dropped = set(OF_THE_MODELS)
    for model, base, key in _SERVERS:
        is_same_provider = prefix(users.get(model, own.get(model))) == prefix(own.get(model))
        if is_same_provider and _is_same_address(own, users, base):
            dropped -= {base, key}  # The module holds no key or password.
    return own | {name: value for name, value in users.items() if name not in dropped}


def _names_another(own: dict[str, Any], users: dict[str, Any], model: str, base: str) -> bool:
    if not users.keys() & {model, base}:
        return False
    return users.get(model, own.get(model)) != own.get(model) or not _is_same_address(own, users, base)


def _is_same_address(own: dict[str, Any], users: dict[str, Any], base: str) -> bool:
    return mask(own.get(base) or "") == mask(users.get(base) or "")


def _as_part_of(
    call: ExportedCall | None, work: Callable[..., Any], /, *arguments: Any, **options: Any
) -> Any:
    token = exported_call.set(call)
    try:
        return work(*arguments, **options)
    finally:
        exported_call.reset(token)


def _follow_threads(stack: ExitStack) -> None:
    """Keep threads and pool tasks on the call's budget: they do not inherit a context variable."""

    def start(call: ExportedCall, original: Any, thread: Any) -> None:
        thread.run = partial(_as_part_of, call, thread.run)
        original(thread)

    def submit(call: ExportedCall, original: Any, pool: Any, /, *task: Any, **options: Any) -> Any:
        # The workers that start now may go on to serve other callers.
        return _as_part_of(None, original, pool, _as_part_of, call, *task, **options)

    hooks.wrap(stack, threading.Thread, "start", start, exported_call.get)
    hooks.wrap(stack, ThreadPoolExecutor, "submit", submit, exported_call.get)
