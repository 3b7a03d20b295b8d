"""Limits are hard, across threads and depths."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers import until
from loopback import HANG, Say, Status, repl
from rlm_kernel import BudgetError, ConfigError, llm_batch, rlm
from rlm_kernel.run.launch import prepare

LONG = Say("word " * 80, delay=0.01)


def test_a_batch_that_cannot_fit_is_refused_whole_and_the_model_plans_around_it(server):
    server.script(repl("llm_batch(['x'] * 11)"), repl("RETURN(len(llm_batch(['x'] * 10)))"))
    assert rlm("Go.", max_calls=10) == len(server.subs) == 10
    assert "needs 11 calls" in server.turns[1].prompt and "leaves 10" in server.turns[1].prompt


def test_max_calls_holds_across_threads(server):
    code = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(16) as pool:
    futures = [pool.submit(llm, str(n)) for n in range(60)]
RETURN(sum(future.exception() is None for future in futures))"""
    server.script(repl(code))
    assert rlm("Go.", max_calls=25) == len(server.subs) == 25


@pytest.mark.parametrize(
    ("limit", "most", "field"), [("max_total_tokens", 12_000, "tokens"), ("max_cost", 0.03, "cost")]
)
def test_a_spent_limit_ends_the_run_and_keeps_its_work(server, limit, most, field):
    server.sub = LONG
    server.script(repl("try: found = llm_batch(map(str, range(300)))\nexcept: pass\nRETURN(len(found))"))
    run = rlm.run("Go.", max_tokens=200, sub_max_tokens=120, **{limit: most})
    assert run.status == "budget" and limit in run.error
    assert 0.9 * most < getattr(run.usage.total, field) <= most
    assert run.resume(**{limit: None}).value == len(server.subs) == 300


def test_max_seconds_ends_a_run_that_waits_or_computes(server):
    server.sub = HANG
    for code in ("llm('x')", "while True: pass"):
        server.turn = repl(code)
        run = rlm.run("Go.", max_seconds=0.5)
        assert run.status == "budget" and "max_seconds" in run.error


def test_outside_a_run_each_batch_has_the_limits_to_itself(server):
    server.sub = LONG
    rlm.configure(max_calls=30, cache=False)
    assert len(llm_batch(["x"] * 30) + llm_batch(["x"] * 30)) == 60
    with pytest.raises(BudgetError, match="needs 31 calls"):
        llm_batch(["x"] * 31)
    rlm.configure(max_total_tokens=2200, sub_max_tokens=120)
    with pytest.raises(BudgetError, match="last_batch"):
        llm_batch(["x"] * 30)
    assert {failure.kind for failure in rlm.last_batch.failures} == {"budget"}
    with pytest.raises(BudgetError, match="max_total_tokens"):
        rlm.last_batch.retry()
    rlm.configure(max_total_tokens=5000)
    assert not rlm.last_batch.retry().failures and len(server.requests) == 90


def test_an_unpriced_model_gets_a_token_cap_or_an_error(server):
    server.script(repl("RETURN(1)"))
    run = rlm.run("Go.", price=None)
    assert "5,000,000 tokens" in run.notices[0] and run.usage.total.cost is None
    with pytest.raises(ConfigError, match="price"):
        rlm("Go.", price=None, max_cost=1)


@pytest.mark.parametrize(
    "code",
    [
        "rlm.configure(max_calls=10**6)",
        "rlm('x', max_calls=10**6)",
        "rlm('x', max_iterations=99)",
        "rlm('x', max_depth=9)",
        "rlm('x', api_base='http://127.0.0.1:1')",
        "rlm('x', model='endpoint/other')",
        "rlm_batch(['x'], max_cost=99)",
        "llm('x', model='endpoint/other')",
        "rlm.compare('x', 'y')",
        "rlm.runs()[0].replay()",
    ],
)
def test_model_code_cannot_loosen_the_run(server, code):
    server.script(repl(code), repl("RETURN(None)"))
    assert rlm.run("Go.").iterations[0].cells[0].error.startswith("ConfigError")
    assert len(server.requests) == 2


def test_pause_holds_retries_and_calls_that_wait_for_the_budget(server):
    launch = prepare("Go.", None, {"max_total_tokens": 30_000, "max_tokens": 100})

    def pausing(_):
        if len(server.subs) == 1:
            launch.tree.steering.pause()
            return Status(500)
        return "fine"

    server.sub = pausing
    server.script(repl("RETURN(len(set(llm_batch(['x'] * 30))))"))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(launch.run, rlm)
        until(lambda: server.subs)
        time.sleep(1)
        sent = len(server.subs)
        launch.tree.steering.proceed()
        assert running.result().value == 1 and sent <= 7


def test_a_run_and_a_batch_say_that_their_cost_leaves_out_a_request_that_was_cut_off(server, capsys):
    rlm.configure(price=(1, 1), call_timeout=1)
    replies = iter([HANG, "ok", HANG, "ok"])
    server.script(repl("RETURN(llm('a'))"))
    server.sub = lambda _: next(replies)
    run = rlm.run("Go.", quiet=True)
    assert run.value == "ok" and "leaves out 1 request cut off in flight" in run.notices[-1]
    capsys.readouterr()
    assert llm_batch(["b"]) == ["ok"] and "leaves out 1 request" in capsys.readouterr().err
