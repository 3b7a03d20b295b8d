"""The `.aio` forms leave the event loop free, and stop when they are cancelled. Replies are scripted."""

import asyncio

import pytest

from helpers import by_record, until
from loopback import HANG, repl
from rlm_kernel import ConfigError, llm, llm_batch, llm_map, rlm


def test_they_give_what_the_plain_forms_give(server):
    server.sub = by_record(lambda _: 7)
    server.script(repl("RETURN(await llm.aio(context, returns=int))"))

    async def main():
        with pytest.raises(ConfigError, match="instruction first"):
            await llm_map.aio(["a"], "So?")
        return await asyncio.gather(
            llm.aio("So?\n\nx", returns=int),
            llm_batch.aio(["So?\n\ny"], returns=int),
            llm_map.aio("So?", ["a", "b"], returns=int),
            rlm.aio("So?", "So?\n\nz"),
        )

    assert asyncio.run(main()) == [7, [7], [7, 7], 7]


@pytest.mark.parametrize("form", ["llm", "llm_map", "rlm"])
def test_a_cancelled_call_stops_its_requests_and_keeps_its_answers(server, form):
    records, answer = list("abcdefghij"), by_record(str.upper)
    server.sub = lambda seen: answer(seen) if len(server.requests) < 3 and form != "llm" else HANG
    server.script(repl("RETURN(llm_map('So?', context, per_call=1))"))
    start = {
        "llm": lambda: llm.aio("So?"),
        "llm_map": lambda: llm_map.aio("So?", records, per_call=1, concurrency=1),
        "rlm": lambda: rlm.aio("So?", records, concurrency=1),
    }[form]
    sent = 1 if form == "llm" else 3

    async def main():
        task = asyncio.create_task(start())
        await asyncio.to_thread(until, lambda: len(server.requests) == sent)  # The loop is free meanwhile.
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    until(lambda: not server.in_flight)
    assert len(server.requests) == sent
    server.sub = answer
    if form == "llm_map":
        assert rlm.last_batch.retry() == list("ABCDEFGHIJ") and len(server.requests) == 11
    elif form == "rlm":
        assert rlm.last.status == "interrupted" and rlm.last.resume().value == list("ABCDEFGHIJ")


def test_a_notebook_awaits_a_run_in_its_own_namespace(kernel, server):
    server.script(repl("print('seen')\ndoubled = 2 * mine\nRETURN(doubled)"))
    assert kernel.value("mine = 4\nawait rlm.aio('So?', 'text'), doubled") == "(8, 8)"
    assert "seen" in kernel.value("rlm.last.iterations[0].cells[0].output")
