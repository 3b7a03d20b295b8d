"""Reads an iteration's reply once, for the loop and for all that show it."""

from __future__ import annotations

import weakref

from ...trace.run_span import RunSpan
from ...trace.spans import Call, Iteration
from . import replies

_read: weakref.WeakKeyDictionary[Call, replies.Parsed] = weakref.WeakKeyDictionary()


def of(iteration: Iteration) -> replies.Parsed:
    """The reply as the loop takes it. Of one that is still being written, an open block counts as a block."""
    if (call := iteration.call) is None:
        return replies.Parsed()
    if call.end is None:
        text = iteration.reply
        closed = f"{text.rstrip('`')}\n```" if text.count("```") % 2 else text
        return replies.parse(closed, repl_seen=_after_repl_block(iteration))
    if call not in _read:
        # What a trace says has run did run, whatever today's rules are.
        repl_seen = not iteration.cells and _after_repl_block(iteration)
        _read[call] = replies.parse(iteration.reply, call.end.finish, repl_seen=repl_seen)
    return _read[call]


def _after_repl_block(iteration: Iteration) -> bool:
    """Whether the model has written a `repl` block in this run. From then on, `python` ones are illustrations."""
    run = iteration.enclosing
    assert isinstance(run, RunSpan)
    earlier = run.iterations[: iteration.number - 1]
    return any(of(each).opened_repl for each in earlier if each.call and each.call.source != "user")
