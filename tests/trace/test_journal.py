"""The journal: what it holds, what it survives, and how runs are found again."""

import json
import os
import random
import signal
import stat
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from helpers import BIN, another_process, sized, until
from loopback import HANG, Say, repl
from rlm_kernel import Scripted, TraceError, rlm

FIXTURES = Path(__file__).parents[1] / "fixtures"
BLOCKS = [
    "print(context)",
    "llm_batch([context + '.', 'b'])",
    "llm(' ')",
    "1 / 0",
    "x = [context]",
    "llm_map('m', 'ab'.split('a'))",
]


def answered(value="1", **keywords):
    return rlm.run("Go.", model=Scripted([repl(f"RETURN({value})")]), **keywords)


def listed(run):
    """Its events. A live one may hold as a range what a loaded one holds as a list."""
    return [
        replace(each, slots=list(each.slots)) if getattr(each, "slots", None) else each for each in run.events
    ]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.sampled_from(BLOCKS), max_size=3), max_size=4), st.text(), st.text())
def test_a_live_run_and_a_loaded_one_have_equal_events(turns, context, prose):
    script = [f"Note: {prose}\n{repl(*blocks)}" for blocks in turns] + [repl("RETURN(context)")]
    run = rlm.run("Go.", context, model=Scripted(script), sub_model=Scripted(str.upper))
    for source in (run.id, run.path, run.path / "trace.ipynb"):
        loaded = rlm.load(source)
        assert listed(loaded) == listed(run) and loaded.summary() == run.summary()


def test_a_loaded_run_says_what_it_does_not_hold(monkeypatch):
    loaded = rlm.load(answered("{1, 2}").id)
    another_process(monkeypatch)
    for use in (lambda: loaded.value, lambda: loaded.variables, loaded.undo):
        with pytest.raises(TraceError, match="replay"):
            use()
    assert loaded.replay().value == {1, 2}


def test_a_result_is_in_the_journal_before_code_sees_it(server):
    code = "import glob\nllm('a')\nRETURN('echo a' in open(glob.glob('.rlm/*/events.jsonl')[0]).read())"
    server.script(repl(code))
    assert rlm("Go.") is True


def test_a_journal_cut_at_any_point_loads_and_resumes(server):
    server.turn = lambda seen: [repl("a = llm_batch('x y'.split())"), repl("RETURN(a)")][seen.iteration - 1]
    run = rlm.run("Go.")
    data = (run.path / "events.jsonl").read_bytes()
    ends = [at + 1 for at, byte in enumerate(data) if byte == 10]
    for cut in [end + extra for end in ends[1:-1] for extra in (0, 9)]:
        (run.path / "events.jsonl").write_bytes(data[:cut])
        loaded = rlm.load(run.id)
        assert loaded.status == "crashed"
        assert loaded.resume(trace_dir=None).value == ["echo x", "echo y"]


@pytest.mark.full_size
def test_a_run_killed_at_any_moment_resumes_and_no_journalled_call_is_sent_again(server):
    chance = random.Random(0)
    server.sub = lambda seen: Say(str(2 * int(seen.prompt)), delay=chance.random() / 100)
    turns = [
        repl(f"{name} = llm_batch(map(str, range({at}, {at + 200})))") for name, at in (("a", 0), ("b", 200))
    ]
    server.turn = lambda seen: [*turns, repl("RETURN(sum(map(int, a + b)))")][seen.iteration - 1]
    last_turn, cut_short = server.turn, 0
    kills = sized(quick=4, full=20)
    for attempt in range(kills):
        server.requests.clear()
        server.turn = lambda seen: HANG if seen.iteration == 3 else last_turn(seen)
        moment = chance.randrange(1, 403)
        process = subprocess.Popen(
            [BIN / "rlm", "Sum.", "--trace-dir", str(attempt), "--quiet"], stdin=subprocess.DEVNULL
        )
        until(lambda: len(server.requests) >= moment)  # noqa: B023
        process.send_signal(signal.SIGKILL)
        process.wait()
        until(lambda: not server.in_flight)
        crashed = rlm.load(next(Path(str(attempt)).glob("2*")))
        paid = {call.prompt for call in crashed.calls if call.status == "done"}
        server.requests.clear()
        server.turn = last_turn
        assert (crashed.status, crashed.resume().value) == ("crashed", 159_600)
        unpaid, asked = set(map(str, range(400))) - paid, {seen.prompt for seen in server.subs}
        assert (
            asked <= unpaid and len(unpaid - asked) <= 1
        )  # The store gets an answer just before the journal.
        cut_short += 0 < len(paid) < 400
    assert cut_short >= kills / 2


def test_a_resume_that_is_itself_killed_loses_nothing(server):
    server.script(repl("a = llm_batch(map(str, range(9)))"), Say("", "content_filter"))
    first = rlm.run("Go.", max_iterations=1)
    second = rlm.load(first.id).resume(max_iterations=1)
    lines = (second.path / "events.jsonl").read_text().splitlines(keepends=True)
    (second.path / "events.jsonl").write_text("".join(lines[:3]))
    server.script(repl("RETURN(len(a))"))
    assert rlm.load(second.id).resume(max_iterations=2).value == len(server.subs) == 9


def test_a_run_that_is_still_going_is_not_taken_for_crashed(server):
    server.script(repl("RETURN(peek())"))
    assert rlm("Go.", tools={"peek": lambda: rlm.runs()[0].status}) == "running"


def test_a_folder_that_cannot_be_written_warns_and_keeps_the_answer(capsys):
    Path("taken").write_text("a file")
    run = answered(trace_dir="taken/traces")
    assert (run.value, run.path) == (1, None) and "Cannot write the trace" in capsys.readouterr().err
    assert rlm.load(run.save("elsewhere.ipynb")).value == 1


def test_a_full_disk_warns_and_keeps_the_answer(server):
    server.script(repl("RETURN(len(llm_batch(['x'] * 200)))"))
    code = (
        "import resource, rlm_kernel; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000));"
        "print(rlm_kernel.rlm('Go.'))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "200\n" and "Cannot write the trace" in done.stderr
    assert rlm.runs()[0].status == "crashed"


def test_the_trace_dir_is_private_shared_and_ignored_by_git():
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda n: answered(str(n)), range(8)))
    assert Counter(run.value for run in rlm.runs()) == Counter(range(8))
    assert {stat.S_IMODE(os.stat(path).st_mode) for path in (".rlm", made[0].path)} == {0o700}
    assert Path(".rlm/.gitignore").read_text().split() == ["*", "!/labels/", "!/labels/*"]
    assert all(run.id in repr(rlm.runs()) and run.id in rlm.runs()._repr_html_() for run in made)


def test_a_folder_of_the_users_is_not_hidden_from_git():
    Path("mine.py").touch()
    answered(trace_dir=".")
    assert not Path(".gitignore").exists()


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda lines: [json.dumps({"format": 99}), *lines[1:]], "trace format 99"),
        (lambda lines: [*lines[:3], "{broken", *lines[3:]], "Line 4"),
        (lambda lines: ["hello"], "not a journal"),
    ],
)
def test_a_trace_that_cannot_be_read_is_refused_by_name(spoil, said):
    path = answered().path / "events.jsonl"
    path.write_text("\n".join(spoil(path.read_text().splitlines())) + "\n")
    with pytest.raises(TraceError, match=said):
        rlm.load(path)
    with pytest.warns(UserWarning, match=said):
        assert rlm.runs() == []


@pytest.mark.parametrize("name", ["format-1.jsonl", "format-1.ipynb"])
def test_format_1_opens_whole_and_replays(name):
    run = rlm.load(FIXTURES / name)
    assert (run.status, run.query, run.value) == ("returned", "And the longest?", "banana")
    first = run.earlier
    assert first.value == {"fruit": 2, "tool": 1} and first.children[0].value == 3
    assert [cell.status for iteration in first.iterations for cell in iteration.cells] == [
        "error",
        "ok",
        "returned",
    ]
    replayed = run.replay()
    assert (replayed.value, replayed.departure, replayed.earlier.departure) == ("banana", None, None)
