"""Building on a run: replay, resume, fork, follow up and the cache."""

import itertools
from pathlib import Path

import pytest

from loopback import Say, Status, repl
from rlm_kernel import ConfigError, Scripted, TraceError, llm_batch, rlm


@pytest.fixture
def run(server):
    server.script(
        repl("words = llm_batch(context.split())"),
        repl("n = len(words); print(n)"),
        repl("RETURN(words[0] * n)"),
    )
    made = rlm.run("Go.", "a b")
    server.requests.clear()
    return made


@pytest.mark.parametrize(
    "source", [lambda run: run, lambda run: rlm.load(run.id), lambda run: rlm.load(run.save("x.ipynb"))]
)
def test_replay_makes_no_call_and_costs_nothing(run, server, source):
    again = source(run).replay()
    assert (again.value, again.departure, again.variables["n"]) == ("echo aecho a", None, 2)
    assert not server.requests and again.id != run.id and rlm.last is again
    assert (again.usage.total.cost, again.usage.total.calls, again.usage.sub.reused) == (0, 0, 2)
    assert {call.source for call in again.calls} == {"replayed"}


def test_replay_reports_the_first_departure(server):
    Path("n").write_text("1")
    server.script(repl("print('same')"), repl("n = open('n').read(); print(n)"), repl("RETURN(n)"))
    run = rlm.run("Go.")
    Path("n").write_text("2")
    assert run.replay().departure == "Iteration 2, cell 1: it printed '2' where the record has '1'"


def test_replay_stops_at_a_call_that_is_not_in_the_record(run, server):
    again = run.replay(context="a c")
    assert again.status == "failed" and "'c' is not in the record" in again.departure and not server.requests


def test_identical_prompts_stay_separate_samples_and_failures_recur_in_a_replay(server):
    numbers = itertools.count()
    server.sub = lambda _: Status(400) if (n := next(numbers)) == 1 else str(n)
    server.script(repl("b = llm_batch(['same'] * 3); failed = len(b.failures); RETURN([failed, *b.retry()])"))
    run = rlm.run("Go.", concurrency=1)
    assert run.value == rlm.load(run.id).replay().value == [1, "0", "3", "2"]


def test_a_rebuild_never_overwrites_todays_work_and_finds_the_users_variables(server):
    import json

    namespace = {"factor": 3, "json": json}
    server.script(repl("total = json.loads('2') * factor; RETURN(total)"))
    run = rlm.run("Go.", namespace=namespace)
    namespace.update(total="today", factor=100)
    assert run.replay().replay().variables["total"] == 6 and namespace["total"] == "today"
    with pytest.raises(TraceError, match=r"factor \(int\)"):
        rlm.load(run.id).replay()
    assert rlm.load(run.id).replay(namespace={"factor": 3}).value == 6


def test_a_large_context_is_found_by_path_or_checked_when_supplied(server):
    server.turn = repl("RETURN(len(context))")
    text = "line\n" * 300_000
    Path("big.txt").write_text(text)
    by_path, by_value = rlm.load(rlm.run("Go.", Path("big.txt")).id), rlm.load(rlm.run("Go.", text).id)
    assert by_path.replay().value == by_value.replay(context=text).value == len(text)
    Path("big.txt").write_text(text + "more")
    for rebuild, said in (
        (by_path.replay, "fingerprint"),
        (by_value.replay, "context="),
        (lambda: by_value.resume(context="x"), "fingerprint"),
    ):
        with pytest.raises(TraceError, match=said):
            rebuild()


def test_a_context_that_the_run_changed_in_place_is_replayed_as_it_was(server):
    server.script(repl("RETURN(context.pop())"))
    assert rlm.run("Go.", [1, 2]).replay().value == 2


def test_a_loaded_run_asks_for_its_tools(server):
    server.script(repl("RETURN(double(2))"))
    tools = {"double": lambda n: 2 * n}
    loaded = rlm.load(rlm.run("Go.", tools=tools).id)
    with pytest.raises(TraceError, match="tool double"):
        loaded.replay()
    assert loaded.replay(tools=tools).value == 4


@pytest.mark.parametrize(("load", "runs"), [(False, "x"), (True, "xx")])
def test_resume_goes_on_after_a_spent_limit(server, load, runs):
    server.script(repl("a = llm('a'); open('ran', 'a').write('x');"), repl("RETURN(a)"))
    run = rlm.run("Go.", max_iterations=1)
    resumed = (rlm.load(run.id) if load else run).resume(max_iterations=30)
    assert (resumed.value, resumed.variables["a"], len(resumed.iterations)) == ("echo a", "echo a", 2)
    assert (len(server.requests), resumed.usage.total.calls, Path("ran").read_text()) == (3, 1, runs)


def test_fork_keeps_earlier_iterations_and_takes_code_a_note_or_a_model(run, server):
    forked = run.fork(2, code="RETURN(words[::-1])")
    assert forked.value == ["echo b", "echo a"] and not server.requests
    assert rlm.load(forked.id).replay().value == forked.value and "n" not in forked.variables
    server.script(repl("RETURN(-n)"))
    assert run.fork(3, note="Make it negative.").value == -2
    assert "Make it negative." in server.turns[0].prompt and len(server.requests) == 1
    assert run.fork(3, model=Scripted([repl("RETURN(words)")])).value == ["echo a", "echo b"]
    for at in (0, 4, "1"):
        with pytest.raises(ConfigError, match="from 1 to 3"):
            run.fork(at)


@pytest.mark.parametrize("load", [False, True])
def test_ask_has_the_history_and_the_variables(run, server, load):
    server.script(repl("m = n + 1; RETURN(m)"), repl("RETURN([m, context])"))
    second = (rlm.load(run.id) if load else run).ask("One more?", returns=int)
    assert (second.value, second.query, len(second.iterations), second.usage.total.calls) == (
        3,
        "One more?",
        1,
        1,
    )
    assert "n = len(words)" in "".join(server.turns[0].texts) and not server.subs
    third = second.ask("With new data?", context="z")
    assert third.value == rlm.load(third.id).replay().value == [3, "z"]


def test_the_cache_makes_a_second_run_free_whatever_variables_the_user_has(server):
    numbers = itertools.count()
    server.sub = lambda _: str(next(numbers))
    server.turn = lambda seen: [repl("a = llm_batch(['x', 'x']); print(a)"), repl("RETURN(a)")][
        seen.iteration - 1
    ]
    first = rlm.run("Go.", cache=True)
    second = rlm.run("Go.", cache=True, namespace={"new": 1}, max_cost=4)
    assert second.value == first.value and len(set(first.value)) == 2 and len(server.requests) == 4
    assert second.usage.total.cost == 0 and {call.source for call in second.calls} == {"cached"}
    assert rlm("Go.", cache=True, model_options={"temperature": 1}) != first.value
    assert rlm("Go.") != first.value


def test_the_cache_serves_batches_outside_a_run_and_never_a_failure(server):
    rlm.configure(cache=True)
    server.sub = lambda seen: Say("", "length") if seen.prompt == "b" else "first"
    llm_batch(["a", "b"])
    server.sub = "second"
    assert llm_batch(["a", "b"]) == llm_batch(["a", "b"]) == ["first", "second"]
    assert len(server.requests) == 3 and rlm.runs() == []
