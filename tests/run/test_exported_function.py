"""An exported function has its run's models and one budget, imported or as a command. Replies are scripted."""

import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from pathlib import Path

import pytest

from helpers import by_record, sent
from loopback import Server, repl
from rlm_kernel import BudgetError, exported, llm, llm_batch, llm_map, rlm

LOOP = "sum(len(llm(line)) for line in context.splitlines())"
MAP = "sum(llm_map('Long?', context.splitlines(), returns=bool))"
ROWS = "\n".join(f"row {n}" for n in range(200))


def export(server, expression, export_settings=None, **settings):
    server.script(repl(f"RETURN({expression})"), repl(f"def answer(context):\n    return {expression}"))
    rlm.run("How much?", "a\nb", **settings).export("weekly.py", **(export_settings or {}))
    server.requests.clear()
    return runpy.run_path("weekly.py")["answer"]


def weekly(*flags):
    Path("week.txt").write_text(ROWS)
    return subprocess.run([sys.executable, "weekly.py", "week.txt", *flags], capture_output=True, text=True)


@pytest.mark.parametrize("released", [False, True])
def test_the_command_stops_at_its_limit(server, released):
    export(server, LOOP)
    if released:  # As 0.1.0 wrote it.
        Path("weekly.py").write_text(
            f"from rlm_kernel import command_line, llm\ndef answer(context): return {LOOP}\n"
            "command_line(answer, max_calls=50)"
        )
    done = weekly("--max-cost", "0.01", "--max-calls", "5")
    assert (done.returncode, done.stdout, len(server.requests)) == (1, "", 5)
    assert "max_calls" in done.stderr and "Traceback" not in done.stderr


def test_an_import_has_the_runs_sub_model_and_cache_from_any_folder(server, monkeypatch):
    server.sub = by_record(lambda _: True)
    answer = export(server, MAP, {"cache": True}, sub_model="endpoint/small")
    rlm.configure(model="endpoint/dear")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert answer("a\nb\nc") == answer("c\nb\na") == 3
    assert sent(server) == ["c"] and server.subs[0].body["model"] == "small"
    llm_map("Afterwards?", ["a"], returns=bool)
    assert server.subs[-1].body["model"] == "dear"


def test_a_command_keeps_the_sub_model_unless_another_model_is_named(server):
    server.sub = by_record(lambda _: True)
    export(server, MAP, sub_model="endpoint/small")
    assert weekly().stderr == "" and server.subs[-1].body["model"] == "small"
    assert "now it uses endpoint/other" in weekly("--model", "endpoint/other").stderr
    assert server.subs[-1].body["model"] == "other"


def test_each_call_has_a_new_budget_which_the_user_may_raise(server):
    answer = export(server, LOOP, max_calls=3)
    assert answer("c\nd\ne") == answer("f\ng\nh") == 18
    with pytest.raises(BudgetError, match="max_calls"):
        answer(ROWS)
    assert len(server.requests) == 9
    rlm.configure(max_calls=4)
    assert answer("i\nj\nk\nl") == 24


def test_llm_that_is_passed_by_name_has_the_budget_and_the_sub_model(server):
    answer = export(server, "len(list(map(llm, context.splitlines())))", sub_model="endpoint/small")
    rlm.configure(max_calls=3)
    with pytest.raises(BudgetError, match="max_calls"):
        answer(ROWS)
    assert [seen.body["model"] for seen in server.requests] == ["small"] * 3


def test_a_function_that_calls_no_model_needs_none(capsys):
    assert exported(lambda text: len(text), checked_with="endpoint/small")("abc") == 3
    assert not capsys.readouterr().err


def test_a_key_goes_only_to_the_server_that_it_was_set_for(server):
    answer = exported(lambda text: llm(text), model="endpoint/small", api_base=server.url)
    rlm.configure(api_key="sk-for-this-server")
    answer("a")
    rlm.configure(api_base=(other := Server()).url, api_key="sk-for-the-other")
    other.close()
    answer("b")
    keys = [seen.headers.get("authorization", "") for seen in server.requests]
    assert "sk-for-this-server" in keys[0] and "sk-" not in keys[1]


def swallowing(prompts):
    for prompt in prompts:
        try:
            llm(prompt)
        except Exception:
            continue


def in_an_executor(prompts):
    with ThreadPoolExecutor(4) as executor:
        return list(executor.map(llm, prompts))


def in_a_pool(prompts):
    with ThreadPool(4) as pool:
        return pool.map(llm, prompts)


@pytest.mark.parametrize(
    "answer",
    [
        swallowing,
        in_a_pool,
        in_an_executor,
        lambda prompts: [llm_batch([prompt]) for prompt in prompts],
        lambda prompts: [exported(lambda text: llm(text), max_calls=99)(prompt) for prompt in prompts],
    ],
)
def test_no_way_of_calling_escapes_the_budget(server, answer):
    with pytest.raises(BudgetError):
        exported(answer, max_calls=5, quiet=True)(ROWS.splitlines()[:20])
    assert len(server.requests) == 5


def test_runs_and_maps_add_to_the_same_cost(server):
    server.sub, server.turn = by_record(lambda _: True), repl("RETURN(1)")
    costs = []

    def answer(_):
        while True:
            costs.append(rlm.run("Go.", max_tokens=50).usage.total.cost)
            llm_map("Long?", ROWS.splitlines(), returns=bool)

    with pytest.raises(BudgetError, match="max_cost"):
        exported(answer, max_cost=0.02, cache=False)(None)
    assert len(costs) > 1 and sum(seen.input_tokens for seen in server.requests) < 20_000


def test_a_run_that_met_the_limit_is_not_passed_over(server):
    with pytest.raises(BudgetError, match="max_cost"):
        exported(lambda _: rlm.run("Go.").status, max_cost=0)(None)


def test_a_pool_that_outlives_a_call_is_the_users_again(server):
    with ThreadPoolExecutor(1) as pool:
        answer = exported(lambda text: pool.submit(llm, text).result(), max_calls=1)
        assert [answer("a"), answer("b"), pool.submit(llm, "c").result()] == ["echo a", "echo b", "echo c"]
