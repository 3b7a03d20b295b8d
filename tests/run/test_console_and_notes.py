"""What the user types into a run that waits: console lines and notes. Replies are scripted."""

import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import nbformat
import pytest

from helpers import by_record, execute_notebook, until
from loopback import HANG, repl
from rlm_kernel import rlm
from rlm_kernel.kernels.sandbox import unavailable
from rlm_kernel.run.launch import prepare


class User:
    """Does what the widget's buttons do."""

    def __init__(self, tree, ended):
        self.tree, self.steering, self.ended = tree, tree.steering, ended

    def step(self):
        return until(lambda: (waiting := self.tree.trace.waiting) and waiting.reason == "step" and waiting)

    def run_block(self):
        waiting = self.step()
        self.steering.decide(waiting.ticket, waiting.code)
        until(lambda: self.tree.trace.waiting is not waiting)

    def start_line(self, code):
        run = self.tree.trace.run
        before = len(run.cells())
        self.steering.evaluate(run.id, code)
        return until(lambda: [cell for cell in run.cells()[before:] if cell.console])[0]

    def type(self, code):
        cell = self.start_line(code)
        until(lambda: cell.ended)
        return cell


@contextmanager
def running(context=None, namespace=None, **settings):
    launch = prepare("Go.", context, settings, namespace=namespace)
    with ThreadPoolExecutor() as pool:
        try:
            yield User(launch.tree, pool.submit(launch.run, rlm).result)
        finally:
            launch.tree.steering.stop()


def last_message(server):
    return server.turns[-1].texts[-1]


def test_the_model_is_told_of_changes_only_and_the_lines_replay_everywhere(server, tmp_path):
    server.script(
        repl("rows = [1, 2]\nstream = (n for n in rows)", "print(rows)"), repl("RETURN([rows, context])")
    )
    mine = {"prices": {"tea": 1}}
    with running(["a"], mine, step=True) as user:
        user.run_block()
        user.step()
        assert user.type("sum(rows) * 111").output == "333\n"
        for code in ("rows = rows", "rows.sort()", "stream", "nothing", "RETURN(0)", "1 +"):
            assert not (cell := user.type(code)).changed + cell.maybe_changed
        assert "run's own context again" in user.type("context = 5").output
        assert user.type("next(stream)").maybe_changed == ["stream"]
        assert user.type("rows[0] = llm('secret'); context.append('b')").changed == ["context", "rows"]
        user.run_block()
        user.step()
        told = last_message(server)
        user.run_block()
        run = user.ended()
    assert told.index("Block 1") < told.index("the user changed context, rows") < told.index("Block 2")
    assert told.count("the user") == 2 and "111" not in told
    assert run.value == [["echo secret", 2], ["a", "b"]] and len(run.iterations[0].cells) == 2

    again = rlm.load(run.id).replay()
    assert (again.value, again.departure) == (run.value, None)
    assert run.fork(2, code="RETURN(rows)", step=False).value == ["echo secret", 2]
    notebook = nbformat.read(run.save(tmp_path / "trace.ipynb"), 4)
    execute_notebook(notebook, kernel_name="rlm")
    assert "[['echo secret', 2], ['a', 'b']]" in notebook.cells[-1].outputs[-1].data["text/plain"]
    assert len(server.subs) == 1

    bare = rlm.load(run.save(tmp_path / "bare.ipynb", data=False))
    lines = {(cell.code, cell.output) for cell in bare.cells() if cell.console}
    assert lines == {("# A line of the user's. Left out, with the data.", "")}


def test_a_correction_in_the_console_is_stored_once_and_an_export_has_it(server):
    server.sub = by_record(lambda record: False)
    label = "labels = llm_map('Is it?', context, returns=bool)"
    server.script(
        repl(label, "RETURN(sum(labels))"), repl(f"def answer(context):\n    {label}\n    return sum(labels)")
    )
    with running(["a", "b"], step=True) as user:
        user.run_block()
        user.step()
        assert user.type("labels.table()").changed == []
        assert user.type("labels.correct({1: True})").changed == ["labels"]
        user.run_block()
        run = user.ended()
    assert run.value == 1 and rlm.load(run.id).batches[0] == [False, True]
    assert run.export("count.py").exists() and not rlm.runs()[-1].notices
    again = rlm.load(run.id).replay()
    assert (again.value, again.departure, again.late_changes()) == (1, None, 0)
    run.batches[0].correct({0: True})
    assert rlm.load(run.id).replay().value == 2
    run.batches[0].correct({1: False})
    assert rlm.load(run.id).replay().value == 1


@pytest.mark.skipif(bool(unavailable()), reason="no sandbox")
@pytest.mark.full_size
def test_a_correction_in_the_sandboxs_console_says_that_it_is_not_stored(server):
    server.sub = by_record(lambda record: False)
    label = "labels = llm_map('Is it?', context, returns=bool).correct({0: True})"
    server.script(repl(label, "RETURN(sum(labels))"))
    with running(["a", "b"], step=True, sandbox=True) as user:
        user.run_block()
        user.step()
        assert "only the variable is corrected" in user.type("labels.correct({1: True})").output
        user.run_block()
        run = user.ended()
    assert (run.value, run.cells()[0].output, run.batches[0]) == (2, "", [False, False])
    assert run.replay(step=False).value == 2


def test_a_replay_without_a_line_that_changed_something_says_so(server, tmp_path):
    server.script(repl("n = 1", "RETURN(n > 0)"))
    with running(step=True) as user:
        user.run_block()
        user.step()
        user.type("n = 77")
        user.run_block()
        run = user.ended()
    bare = rlm.load(run.save(tmp_path / "bare.ipynb", data=False))
    assert "it changed nothing, and in the earlier run n" in bare.replay(context=None, step=False).departure


def test_a_line_that_never_gets_its_turn_is_reported(server):
    server.script(repl("RETURN(llm('a'))"))
    typed = threading.Event()
    server.sub = lambda seen: typed.wait(60) and seen.prompt
    with running() as user:
        until(lambda: (run := user.tree.trace.run) and run.cells())
        user.steering.evaluate(user.tree.trace.run.id, "late = 1")
        typed.set()
        [notice] = user.ended().notices
        assert "'late = 1' did not run" in notice


def test_a_stopped_line_is_taken_back_and_undo_covers_the_others(server, tmp_path):
    server.script(repl("RETURN(prices)"))
    mine = {"prices": {"tea": 1}}
    with running(None, mine, step=True, cell_timeout=30) as user:
        user.step()
        cell = user.start_line(
            "open('made', 'w').close(); prices['tea'] = new = 0; [0 for _ in iter(int, 1)]"
        )
        until(lambda: "new" in mine)
        user.steering.console.cancel()
        until(lambda: cell.ended)
        assert (cell.status, cell.changed, mine["prices"], "new" in mine) == (
            "skipped",
            [],
            {"tea": 1},
            False,
        )
        assert not (tmp_path / "made").exists()
        user.type("prices['tea'] += 1")
        user.start_line("prices['tea'] = late = 50\nwhile True: pass")
        until(lambda: "late" in mine)
        user.steering.stop()
        run = user.ended().resume(step=False)
    assert run.value == run.replay().value == {"tea": 2}
    assert run.undo() == ["prices"] and mine["prices"] == {"tea": 1}


@pytest.mark.parametrize(
    "sandbox", [False, pytest.param(True, marks=pytest.mark.skipif(bool(unavailable()), reason="no sandbox"))]
)
@pytest.mark.quick_cases(1)
def test_stopping_a_line_stops_its_calls_and_children_and_the_run_goes_on(server, sandbox):
    server.plays({"Go.": [repl("RETURN(llm('fine'))")], "Child.": [HANG]})
    server.sub = lambda seen: "yes" if seen.prompt == "fine" else HANG
    with running(step=True, sandbox=sandbox, concurrency=2) as user:
        user.step()
        lines = {"got = llm_batch([str(n) for n in range(500)])": 2, "got = rlm('Child.', 'abc')": 1}
        for code, requests in lines.items():
            cell = user.start_line(code)
            until(lambda: server.in_flight == requests)  # noqa: B023
            user.steering.console.cancel()
            until(lambda: cell.ended and not server.in_flight)  # noqa: B023
            assert (cell.status, cell.changed) == ("skipped", [])
        user.run_block()
        run = user.ended()
    assert run.value == run.replay(step=False).value == "yes" and len(server.subs) <= 3


def test_a_replay_does_not_give_a_block_the_answer_that_a_stopped_line_got(server):
    server.script(repl("skipped = 1", "RETURN(llm('Pick one.'))"))
    server.sub = lambda _: f"pick {len(server.subs)}"
    mine = {}
    with running(None, mine, step=True, cell_timeout=30) as user:
        user.step()
        cell = user.start_line("got = llm('Pick one.')\nwhile True: pass")
        until(lambda: "got" in mine)
        user.steering.console.cancel()
        until(lambda: cell.ended)
        user.steering.decide((waiting := user.step()).ticket, None)
        until(lambda: user.tree.trace.waiting is not waiting)
        user.run_block()
        run = user.ended()
    again = run.replay(step=False)
    assert (run.value, again.value, again.departure) == ("pick 2", "pick 2", None)


@pytest.mark.parametrize("seed", range(8))
def test_a_run_with_lines_resumes_and_replays_as_if_it_had_never_stopped(server, seed):
    draw = random.Random(seed)
    turns = [[f"log.append({turn}{at})" for at in range(draw.randint(1, 3))] for turn in range(1, 4)]
    turns[0].insert(0, "log = []")
    server.plays({"Go.": [*(repl(*blocks) for blocks in turns), repl("RETURN(log)")]})
    blocks, expected = [block for blocks in turns for block in blocks], {}
    stop = draw.randint(2, len(blocks))
    with running(step=True) as user:
        for at, block in enumerate([*blocks, ""]):
            if at <= stop:
                user.step()
            for n in range(draw.randint(0, 2) if 0 < at <= stop else 0):
                line = draw.choice([f"log.append('{at}.{n}')", "len(log)", "log = log[::-1]"])
                user.type(line)
                exec(line, expected)
            if at < stop:
                user.run_block()
            exec(block, expected)
        user.steering.stop()
        run = user.ended()
    copied = rlm.load(shutil.copytree(run.path, f"elsewhere/{run.id}"))
    rebuilt, resumed = copied.resume(step=False), run.resume(step=False)
    again = resumed.replay()
    assert rebuilt.value == resumed.value == again.value == expected["log"]
    assert rebuilt.departure is resumed.departure is again.departure is None
    assert [m.content for m in rebuilt.history] == [m.content for m in resumed.history]


def test_a_line_waits_for_the_end_of_a_block_and_a_note_for_the_very_next_request(server):
    server.script(repl("got = llm('a') + llm('b')"), repl("RETURN(got)"))
    users = []
    server.sub = lambda seen: (seen.prompt == "a" and until(lambda: users)[0].steering.pause()) or seen.prompt
    with running() as user:
        users.append(user)
        until(lambda: user.steering.paused)
        user.steering.evaluate(user.tree.trace.run.id, "got += llm('c')")
        user.steering.proceed(to_end_of_block=True)
        until(lambda: user.tree.trace.run.cells()[-1].changed)
        assert user.steering.paused and len(server.turns) == 1
        user.steering.note("Mind the gap.")
        user.steering.proceed()
        run = user.ended()
    assert "the user changed got" in last_message(server) and "Mind the gap." in last_message(server)
    assert run.value == run.replay().value == "abc" and not run.notices


def test_a_note_survives_two_stops_and_a_crash_or_is_shown_as_not_delivered(server, tmp_path):
    server.script(repl("x = 1"), HANG)
    with running(step=True) as user:
        user.step()
        user.steering.note("First.")
        shutil.copytree(user.tree.trace.path, crashed := tmp_path / "crashed")
        user.steering.stop()
        run = user.ended()
    for each in (run, rlm.load(run.id), rlm.load(crashed)):
        assert "“First.” was not delivered" in each.notices[-1] and "resume() sends it" in each.notices[-1]
    cut_again = rlm.load(run.id).resume(step=False, max_iterations=1)
    assert "“First.” was not delivered" in cut_again.notices[-1]
    for each in (rlm.load(cut_again.id), rlm.load(crashed)):
        server.script(repl("RETURN(x)"))
        done = each.resume(step=False, max_iterations=5)
        assert last_message(server).count("First.") == 1 and not done.notices
        assert done.replay().iterations[1].notes == ["First."]

    server.script(repl("RETURN(1)"))
    with running(step=True, cache=False) as user:
        user.step()
        user.steering.note("Too late.")
        user.run_block()
        assert "“Too late.” was not delivered" in user.ended().notices[-1]


def test_a_line_needs_no_consent_until_it_is_replayed(server, tmp_path):
    (log := tmp_path / "log").write_text("")
    server.script(repl("RETURN(1)"))
    with running(step=True) as user:
        user.step()
        assert user.type("!printf x >> log").status == "ok"
        user.run_block()
        run = user.ended()
    assert "not allowed to run printf" in str(run.replay(step=False).notices) and log.read_text() == "x"
