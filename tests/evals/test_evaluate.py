"""`evaluate` and `rlm-kernel eval`, with real kernels and a loopback server whose replies are scripted."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import BIN, command, shared, until
from loopback import HANG, Status, repl
from rlm_kernel import CallError, ConfigError, Scripted, rlm
from rlm_kernel.evals import Task, evaluate, load_results, oolong_real, sniah
from rlm_kernel.evals.results import Results, Setup
from rlm_kernel.evals.total_budget import Amount, BudgetRequest, TotalBudget

FIND = repl("import re\nRETURN(re.search(r'\\d{7}', context)[0])")
LENGTH = repl("RETURN(len(context))")
OWN = ["eval", "own.jsonl", "-o", "out.jsonl"]


def tasks(count):
    return [Task(f"t{n}", f"Length {n}?", "x" * n, n) for n in range(1, count + 1)]


def own(count):
    rows = ({"query": task.query, "context": task.context, "answer": task.answer} for task in tasks(count))
    Path("own.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_each_strategy_is_scored_and_has_its_own_trace(server):
    server.turn, server.sub = FIND, lambda seen: f"It is {re.search(r'[0-9]{7}', seen.prompt)[0]}."
    results = evaluate(sniah(lengths="4K", count=2), strategies="all", parallel=2)
    assert results.scores == {"direct": 1, "code": 1, "rlm": 1}
    runs = [rlm.load(results.path.parent / result.trace) for result in results]
    assert len({run.id for run in runs}) == 6
    assert [run.value for run in runs] == [result.answer for result in results]
    assert all((result.sub_calls, result.sub_tokens) == (0, 0) for result in results)
    assert results.spent == (sum(each.tokens for each in results), pytest.approx(results.cost))
    assert list(load_results(results.path)) == list(results)
    assert not rlm.runs()


def test_a_task_sees_nothing_of_the_one_before_nor_of_the_gold(server):
    look = "import gc\nseen = 'mark' in dir()\nmark = 1\n"
    look += "kinds = {type(each).__module__ for each in gc.get_objects()}\n"
    server.turn = repl(f"{look}RETURN([seen, 'rlm_kernel.evals.tasks' in kinds])")
    results = evaluate([Task(name, "Look", "text", "GOLDEN") for name in "ab"], parallel=1)
    assert [result.answer for result in results] == [[False, False]] * 2
    assert not any("GOLDEN" in json.dumps(seen.body) for seen in server.requests)
    assert not any(b"GOLDEN" in path.read_bytes() for path in results.path.parent.glob("*.traces/*/*"))


def test_failures_score_zero_and_stay_in_the_mean(server):
    server.plays(
        {
            "Length 1": [repl("1 / 0"), LENGTH],
            "Length 2": [Status(400, "no such thing")],
            "Length 3": [repl("pass")] * 3,
            "Length 4": [repl("import os; os._exit(3)")],
            "Length 5": ["Five."] * 3,
            "Length 6": [repl("raise KeyboardInterrupt")] * 3,
            "Length 7": [repl("loop = []; loop.append(loop); RETURN(loop)")],
            "Length 8": [LENGTH],
        }
    )
    broken = Task("t8", "Length 8?", "x", 1, scorer=lambda *_: 1 / 0)
    results = evaluate([*tasks(7), broken], max_iterations=3, parallel=2)
    found = {result.task: result for result in results}
    assert results.scores == {"rlm": 1 / 8}
    assert (found["t1"].errors, found["t1"].iterations, found["t1"].cause) == (1, 2, None)
    assert [found[f"t{n}"].cause for n in (3, 4, 5, 8)] == ["max_iterations", "crashed", "no_code", "scorer"]
    assert "no such thing" in found["t2"].error


def test_a_quiet_evaluation_says_why_every_run_failed(server, capsys):
    server.turn, server.sub = Status(400, "no such thing"), "1"
    for _ in range(2):  # The second call has nothing left to run.
        results = evaluate(tasks(2), strategies="direct,rlm", quiet=True)
        (notice,) = capsys.readouterr().err.splitlines()
        assert notice.startswith("Every rlm run failed") and "no such thing" in notice
        assert notice in repr(results)


@pytest.mark.full_size
def test_the_same_call_resumes_and_may_widen(server):
    server.turn, server.sub = LENGTH, "1"
    first = evaluate(tasks(3), limit=2)
    with first.path.open("a") as file:
        file.write('{"kind": "result", "task": "t3", "stra')
    second = evaluate(tasks(3), strategies=["rlm", "direct"], concurrency=3)
    assert (second.path, len(second), len(server.requests)) == (first.path, 6, 6)
    assert list(evaluate(tasks(3))) == list(second) == list(load_results(first.path))
    assert len(server.requests) == 6
    assert evaluate(tasks(3), limit=1, max_iterations=2).path != first.path


def test_a_resume_refuses_what_has_changed(server):
    server.sub = "1"
    how = {"strategies": "direct", "output": "out.jsonl"}
    evaluate(tasks(2), **how)
    for changed, options, said in [
        ([*tasks(1), Task("t2", "Length 2?", "xy", 2)], {}, "Task 't2' of tasks has changed"),
        ([*tasks(1), Task("t2", "Length 2?", "xx", 3)], {}, "Task 't2' of tasks has changed"),
        (tasks(1), {}, "Task 't2' of tasks is gone"),
        (
            tasks(2),
            {"model": "endpoint/other"},
            "model is 'endpoint/scripted', and now it is 'endpoint/other'",
        ),
        (tasks(2), {"max_depth": 1}, "max_depth is not set, and now it is 1"),
    ]:
        with pytest.raises(ConfigError, match=said):
            evaluate(changed, **how, **options)
    assert len(server.requests) == 2


def test_another_file_is_never_written_over(server):
    Path("notes.txt").write_text("mine")
    with pytest.raises(Exception, match="not a results file"):
        evaluate(tasks(1), output="notes.txt")
    assert Path("notes.txt").read_text() == "mine"


@pytest.mark.parametrize("strategy", ["direct", "rlm"])
def test_a_bad_key_stops_the_evaluation_and_records_no_zero(server, strategy):
    server.turn = server.sub = Status(401, "bad key")
    with pytest.raises(CallError):
        evaluate(tasks(9), strategies=strategy, parallel=2, output="out.jsonl")
    assert len(server.requests) <= 2
    assert not load_results("out.jsonl")


def test_a_dead_server_does_too(server):
    server.close()
    server.close = lambda: None
    with pytest.raises(CallError):
        evaluate(tasks(2), strategies="direct", retries=0, output="out.jsonl")
    assert not load_results("out.jsonl")


def billed(server):
    """The tokens of the requests that the server saw, each with the one-token reply of these tests."""
    return sum(sum(map(len, seen.texts)) // 4 + 2 for seen in server.requests)


@pytest.mark.parametrize("budget", [{"budget": 0.006}, {"budget_tokens": 6000}])
@pytest.mark.quick_cases(1)
def test_the_total_budget_holds_across_resumes_and_cuts_no_score(server, budget):
    server.sub = "1"
    many = [Task(f"t{n}", "One?", "x" * 2000, 1) for n in range(20)]
    how = {"strategies": "direct", "max_tokens": 10, "parallel": 8}
    for _ in range(2):
        results = evaluate(many, **how, **budget)
        assert 3500 < billed(server) <= 6000
        assert "total budget" in results.stopped
        assert (len(results), results.scores) == (len(server.requests), {"direct": 1})
    results = evaluate(many, **how, budget=1)
    assert (results.stopped, len(results), len(server.requests)) == (None, 20, 20)


def test_the_total_budget_stops_a_batch_midway(server):
    server.turn, server.sub = repl("RETURN(llm_batch(['x' * 4000] * 100))"), "1"
    results = evaluate(tasks(2), budget_tokens=30_000, max_tokens=100, sub_max_tokens=10)
    assert 20_000 < billed(server) <= results.spent[0] <= 30_000
    assert not results


def test_a_budget_in_usd_needs_a_price(server):
    with pytest.raises(ConfigError, match="no listed price"):
        evaluate(tasks(1), budget=1, price=None)
    assert not server.requests


class Ledger:
    def __init__(self):
        self.results = Results(
            Path(), Setup(suite="", options={}, unit="", model="", sub_model="", settings={})
        )
        self.append = self.results._apply


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 3), st.sampled_from(["call"] * 3 + ["reply", "die", "crash"]), st.integers(1, 40)
        )
    )
)
def test_no_order_of_calls_deaths_and_resumes_overspends(steps):
    ledger, bill, runs = Ledger(), 0, {}
    total_budget = TotalBudget(ledger, None, 100)
    for number, (slot, action, size) in enumerate(steps):
        run = runs.setdefault(slot, {"id": str(number), "spent": 0, "calls": []})
        if action == "call":
            request = BudgetRequest(run["id"], Amount(run["spent"]), Amount(sum(run["calls"])), Amount(size))
            if total_budget.ask(request) == "go":
                run["calls"].append(size)
                bill += size
        elif action == "reply" and run["calls"]:
            used = min(worst := run["calls"].pop(), size)
            run["spent"], bill = run["spent"] + used, bill - worst + used
        elif action == "die":
            del runs[slot]
        elif action == "crash":
            total_budget, runs = TotalBudget(ledger, None, 100), {}
        assert bill <= min(100, ledger.results.spent[0])


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.full_size
def test_a_stopped_command_keeps_its_results_and_its_spending(server, how):
    own(3)
    server.plays({"Length 1": [LENGTH], "Length": [HANG]})
    process = subprocess.Popen([BIN / "rlm-kernel", *OWN, "--parallel", "1"], stderr=subprocess.DEVNULL)
    try:
        until(lambda: len(server.requests) == 2)
        assert "Another evaluation is writing" in command("rlm-kernel", *OWN).stderr
        process.send_signal(how)
        assert process.wait() == (130 if how == signal.SIGINT else -how)
    finally:
        process.kill()
    results = load_results("out.jsonl")
    assert len(results) == 1
    assert results.spent[0] > 16384  # The reply that was lost may have been as long as was allowed.
    server.turn = LENGTH
    done = command("rlm-kernel", *OWN)
    assert (done.returncode, len(server.requests)) == (0, 4)
    assert "[3/3]" in done.stderr
    assert re.search(r"rlm +3 +1\.000", done.stdout)


@pytest.mark.full_size
def test_the_command_fails_when_the_budget_runs_out(server):
    own(2)
    done = command("rlm-kernel", *OWN, "--strategies", "direct", "--budget", "0")
    assert (done.returncode, server.requests) == (1, [])
    assert "Stopped with 2 runs to do" in done.stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("snaih", "Did you mean sniah"),
        ("sniah --subset x", "--subset does not apply to sniah, which takes --lengths"),
        ("counting", "give --file"),
        ("sniah --strategies rml", "no strategy named 'rml'"),
        ("sniah --limit 0", "limit must be"),
        ("sniah --budget nan", "budget must be"),
        ("sniah --trace-dir none", "Give an output"),
    ],
)
def test_a_mistaken_command_gets_one_line(server, words, said):
    from click.testing import CliRunner

    from rlm_kernel.cli import main

    done = CliRunner().invoke(main, ["eval", *words.split()])
    assert (done.exit_code, done.stderr.count("\n")) == (1, 1)
    assert said in done.stderr


def test_scripted_results_are_marked(capsys):
    results = evaluate(tasks(1), strategies="direct", model=Scripted(["1"]))
    for text in (repr(results), capsys.readouterr().err, results.path.read_text()):
        assert "no model wrote them" in text


def test_a_key_stays_out_of_the_results(server):
    key = "sk-0123456789abcdefghij"
    server.sub = key
    results = evaluate(tasks(1), strategies="direct", api_key=key, model_options={"x_token": key[::-1]})
    assert len(results) == 1
    assert not re.search(f"{key}|{key[::-1]}", results.path.read_text())


def test_the_real_oolong_row_goes_through_all_three_strategies(server):
    """The replies are scripted, so the scores test the scoring and say nothing of any model."""
    pieces = repl("RETURN(sum(llm_batch(partition(context, 50_000), returns=int)))")
    server.turn = lambda seen: pieces if "llm_batch" in seen.texts[0] else repl("RETURN(113)")
    server.sub = lambda seen: "So \\boxed{114}." if len(seen.prompt) > 188_658 else "28"
    results = evaluate(oolong_real(shared("oolong-real-row.jsonl")), strategies="all")
    assert results.scores == {"direct": 1, "code": 0.75, "rlm": 0.75**2}


def test_sets_score_in_any_order_and_a_changed_scorer_is_refused(server):
    server.turn = repl("RETURN({8, 0})")
    assert evaluate([Task(0, "Go.", "c", {0, 8}, scorer="exact")], output="r.jsonl").scores == {"rlm": 1}
    with pytest.raises(ConfigError, match="has changed"):
        evaluate([Task(0, "Go.", "c", {0, 8}, scorer="f1")], output="r.jsonl")


def test_a_binary_context_fails_only_the_direct_strategy(server, tmp_path):
    (tmp_path / "b.bin").write_bytes(b"\0\1")
    server.turn = repl("RETURN(context.stat().st_size)")
    results = evaluate([Task(0, "Go.", tmp_path / "b.bin", 2)], strategies="direct,code")
    assert results.scores == {"direct": 0, "code": 1}
