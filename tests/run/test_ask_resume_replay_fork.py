"""Building on a run: replay, resume, fork, follow up and the cache."""

import itertools
import json
import os
import signal
from pathlib import Path

import pytest

from helpers import another_process, seconds_that_end_when
from loopback import HANG, Say, Status, repl
from rlm_kernel import ConfigError, Scripted, TraceError, llm_batch, rlm
from rlm_kernel.views.terminal import dialogue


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
    assert run.replay().departure == "Iteration 2, cell 1: it printed '2' where the earlier run printed '1'"


def test_replay_stops_at_a_call_that_is_not_in_the_record(run, server):
    again = run.replay(context="a c")
    assert again.status == "failed" and "'c' was not recorded" in again.departure and not server.requests


def test_identical_prompts_stay_separate_samples_and_failures_recur_in_a_replay(server):
    numbers = itertools.count()
    server.sub = lambda _: Status(400) if (n := next(numbers)) == 1 else str(n)
    server.script(repl("b = llm_batch(['same'] * 3); failed = len(b.failures); RETURN([failed, *b.retry()])"))
    run = rlm.run("Go.", concurrency=1)
    assert run.value == rlm.load(run.id).replay().value == [1, "0", "3", "2"]


def test_a_rebuild_never_overwrites_todays_work_and_finds_the_users_variables(server):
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
def test_resume_goes_on_after_a_spent_limit(server, monkeypatch, load, runs):
    server.script(repl("a = llm('a')\n!printf x >> ran"), repl("RETURN(a)"))
    run = rlm.run("Go.", max_iterations=1, allow="shell")
    another_process(monkeypatch)
    resumed = (rlm.load(run.id) if load else run).resume(max_iterations=30, allow="shell")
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
    first = rlm.run("Go.")
    second = rlm.run("Go.", namespace={"new": 1}, max_cost=4)
    assert second.value == first.value and len(set(first.value)) == 2 and len(server.requests) == 4
    assert second.usage.total.cost == 0 and {call.source for call in second.calls} == {"cached"}
    assert rlm("Go.", model_options={"temperature": 1}) != first.value
    assert rlm("Go.", cache=False) != first.value


def test_the_cache_serves_batches_outside_a_run_and_never_a_failure(server):
    rlm.configure(cache=True)
    server.sub = lambda seen: Say("Cut o", "length") if seen.prompt == "b" else "first"
    llm_batch(["a", "b"])
    server.sub = "second"
    assert llm_batch(["a", "b"]) == llm_batch(["a", "b"]) == ["first", "second"]
    assert len(server.requests) == 3 and rlm.runs() == []


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (
            "import heapq; heap = list(range(500))",
            "total = heapq.heappushpop(heap, 9); [llm(str(n)) for n in context]",
            0,
        ),
        ("rows = iter(context)", "total = sum(int(llm(str(n))) for n in rows)", 10),
        (
            "seen = {'n': 0}\ndef add(n): seen['n'] += int(llm(str(n)))",
            "[add(n) for n in context]; total = seen['n']",
            10,
        ),
        (
            "pass",
            "context[:] = [2 * n for n in context]; total = sum(int(llm(str(n // 2))) for n in context)",
            10,
        ),
        (
            "prices = [100 * p for p in prices]; out = []",
            "for n in context: out.append(llm(str(n)))\ntotal = prices[0] + len(out)",
            104,
        ),
        (
            "rows = [{'n': 0}]",
            "for n in context:\n    for row in rows: row['n'] += int(llm(str(n)))\ntotal = rows[0]['n']",
            10,
        ),
    ],
)
def test_resume_counts_nothing_twice_whatever_the_cut_cell_had_changed(server, first, second, expected):
    def interrupting(seen):
        if len(server.subs) == 3:
            os.kill(os.getpid(), signal.SIGINT)
            return HANG
        return seen.prompt

    server.sub = interrupting
    server.script(repl(first), repl(f"{second}\nRETURN(total)"))
    with pytest.raises(KeyboardInterrupt):
        rlm("Go.", [1, 2, 3, 4], namespace={"prices": [1]})
    assert rlm.last.resume().value == expected and len(server.subs) == 5


@pytest.mark.full_size
def test_resume_runs_only_the_cut_cell_when_that_is_safe(server, monkeypatch):
    server.script(
        repl("open('ran', 'a').write('x'); pieces = ['a', 'b']"),
        repl("out = []\nout += llm_batch(pieces)\nRETURN(out)"),
    )
    server.sub = HANG
    run = rlm.run("Go.", max_seconds=seconds_that_end_when(lambda: len(server.subs) == 2, monkeypatch))
    server.sub = "fine"
    assert run.resume(max_seconds=None).value == ["fine"] * 2 and Path("ran").read_text() == "x"


def test_variables_that_a_later_run_took_over_are_not_trusted(server):
    namespace = {}
    server.script(repl("rows = [1] * 10"), repl("rows = [1]; RETURN(rows)"), *[repl("RETURN(len(rows))")] * 2)
    first = rlm.run("First.", namespace=namespace, max_iterations=1)
    rlm("Second.", namespace=namespace)
    assert first.resume(max_iterations=2).value == 10 and namespace["rows"] == [1]
    assert "rows" in first.ask("How many?").notices[0] and "may no longer hold" in server.turns[-1].prompt


def test_todays_settings_apply_and_a_trace_cannot_draw_your_key(run, server, monkeypatch):
    rlm.configure(max_cost=0)
    assert run.ask("More?").status == rlm.load(run.id).ask("More?").status == "budget"
    monkeypatch.delenv("RLM_API_BASE")
    another_process(monkeypatch)
    rlm.configure(api_key="sk-dummy-0123456789abcdef")
    with pytest.raises(ConfigError, match="pass api_base"):
        rlm.load(run.id).ask("More?")
    with pytest.raises(ConfigError, match="pass api_base"):
        rlm.load(run.id).replay().ask("More?")
    assert not server.requests


def test_records_that_come_in_another_order_find_their_packs_again(server):
    server.sub = lambda seen: json.dumps(
        {"results": [{"id": id, "value": text * 2} for id, text in seen.records.items()]}
    )
    Path("order").write_text("abcdef")
    server.script(
        repl("keys = open('order').read()\nRETURN(dict(zip(keys, llm_map('Go.', list(keys), per_call=3))))")
    )
    run = rlm.run("Go.")
    Path("order").write_text("fadbec")
    assert run.replay().replay().value == run.value == {key: key * 2 for key in "abcdef"}


def test_a_follow_up_owns_what_its_rebuild_cost_or_could_not_do(server, monkeypatch):
    Path("n").write_text("1")
    server.script(repl("RETURN(llm(open('n').read()))"), repl("RETURN(2)"))
    loaded = rlm.load(rlm.run("Go.").id)
    another_process(monkeypatch)
    Path("n").write_text("2")
    followed = loaded.ask("More?")
    assert followed.usage.total.calls == 2 and "In the earlier run" in followed.departure
    Path("n").unlink()
    assert "could not be rebuilt" in loaded.ask("More?").error


def test_a_replay_changes_none_of_the_users_data_in_place(server):
    namespace = {"log": []}
    server.script(repl("log.append(1); RETURN(None)"))
    rlm.run("Go.", namespace=namespace).replay()
    assert namespace["log"] == [1]


def test_undo_reaches_through_follow_ups_and_frees_pythons_builtins(server):
    namespace, folder = {"df": "mine"}, os.getcwd()
    server.script(repl("import os; os.chdir('..'); df = sum = 1; RETURN(df)"), repl("df = 2; RETURN(df)"))
    assert rlm.run("Go.", namespace=namespace).ask("More?").undo() == ["sum", "df"]
    assert namespace["df"] == "mine" and "sum" not in namespace and os.getcwd() == folder


def test_the_cache_serves_a_corrected_reply(server):
    server.sub = lambda seen: "7" if len(seen.texts) > 1 else "many"
    rlm.configure(cache=True)
    assert llm_batch(["Go."], returns=int) == llm_batch(["Go."], returns=int) == [7]
    assert len(server.requests) == 2


def test_resume_keeps_asking_before_each_block(server, monkeypatch):
    answers = iter(["s", "s", "r"])
    monkeypatch.setattr(dialogue, "way_to_ask", lambda *_: lambda _: next(answers))
    server.script(*[repl("open('unapproved', 'w')")] * 2, repl("RETURN(1)"))
    run = rlm.run("Go.", step=True, max_iterations=1)
    assert run.resume(max_iterations=3).value == 1 and not Path("unapproved").exists()
