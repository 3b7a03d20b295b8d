"""`rlm.compare` and `rlm-kernel compare`, with real kernels and a loopback server. Replies are scripted."""

import asyncio
import json
import os
import re
from pathlib import Path

import pytest

from helpers import command, shared, until
from loopback import HANG, Status, repl
from rlm_kernel import ConfigError, Scripted, rlm

WIDGET = "application/vnd.jupyter.widget-view+json"
THREE = repl("RETURN(3)")
BATCH = repl("RETURN(llm_batch(context.split()).count('yes'))")


def by_lane(server, *, direct="There are 2.", code=THREE, rlm=BATCH):
    server.turn = lambda seen: rlm if "llm_batch" in seen.texts[0] else code
    server.sub = lambda seen: direct if "?" in seen.prompt else "yes" if seen.prompt < "c" else "no"


def test_one_task_is_answered_and_scored_three_ways(server):
    by_lane(server)
    lanes = rlm.compare("How many?", "a b c", expected=2)
    assert {name: run.value for name, run in lanes.items()} == {"direct": "There are 2.", "code": 3, "rlm": 2}
    assert lanes.scores == {"direct": 1, "code": 0, "rlm": 1}
    used = lanes["rlm"].usage
    figures = " +".join(f"{part.tokens:,}" for part in (used.root, used.sub, used.total))
    assert re.search(rf"rlm +Answered +2 +1\.00 +{figures} +\$0\.00", repr(lanes))
    assert lanes.summary()["direct"]["sub_tokens"] == 0
    assert len(rlm.runs()) == 3
    if pytest.importorskip("pandas"):
        assert list(lanes.to_pandas().score) == [1, 0, 1]


def test_lanes_run_at_once_in_kernels_of_their_own(server):
    code = repl("import os\ncontext.append(1)\nRETURN([os.getpid(), context, 'llm' in dir()])")

    async def together(seen):
        while len(server.requests) < 3:
            await asyncio.sleep(0.01)
        return code

    server.turn = server.sub = together
    context = [0]
    lanes = rlm.compare("Who?", context)
    (one, *seen), (other, *also) = lanes["code"].value, lanes["rlm"].value
    assert os.getpid() not in (one, other)
    assert (context, seen, also[0]) == ([0], [[0, 1], False], [0, 1])
    assert set(lanes.scores.values()) == {None}
    assert "Score" not in repr(lanes)


def test_the_code_lane_has_no_sub_calls(server):
    server.plays({"Try": [repl("llm('hello')"), repl("RETURN(1)")]})
    lanes = rlm.compare("Try", "text")
    first = lanes["code"].iterations[0]
    assert "NameError" in first.cells[0].output
    assert not re.search(r"\bllm|rlm\(", json.dumps(first.messages))
    assert (len(lanes["code"].calls), len(lanes["rlm"].calls)) == (0, 1)


def test_a_context_too_large_for_the_direct_lane_is_reported_and_never_cut(server):
    server.turn = repl("RETURN(len(context))")
    lanes = rlm.compare("How long?", "x" * 200_000, expected=200_000, context_window=8000)
    assert lanes.scores == {"direct": 0, "code": 1, "rlm": 1}
    assert not server.subs
    assert re.search(r"(?s)direct +Context too large.*8,000 tokens", repr(lanes))


def test_text_stays_text_and_scripted_replies_are_marked():
    odd = "<img src=x onerror=alert(1)> [bold] \x1b[2J"
    model = Scripted(lambda prompt: repl(f"RETURN({odd!r})") if "Iteration" in prompt else odd)
    lanes = rlm.compare(odd, "text", expected=odd, model=model)
    assert set(lanes.scores.values()) == {1}
    assert "<img" not in lanes._repr_html_()
    assert "\x1b" not in repr(lanes)
    assert "[bold]" in repr(lanes)
    assert all("no model wrote them" in text for text in (repr(lanes), lanes._repr_html_()))


@pytest.mark.parametrize("options", [{"scorer": "f1"}, {"expected": 1, "scorer": "f2"}, {"modle": "x"}])
def test_a_mistake_is_refused_before_any_request(server, options):
    with pytest.raises(ConfigError):
        rlm.compare("How many?", "a", **options)
    assert not server.requests


def test_the_real_oolong_row_is_scored_in_each_lane(server):
    """The replies are scripted, so the scores test the scoring and say nothing of any model."""
    row = json.loads(shared("oolong-real-row.jsonl").read_text())
    by_lane(server, direct="\\boxed{112}", code=repl("RETURN(114)"), rlm=repl("RETURN('113')"))
    lanes = rlm.compare(
        row["question"], row["context_window_text"], expected=row["answer"], scorer="oolong-real"
    )
    assert lanes.scores == {"direct": 0.5625, "code": 1, "rlm": 0.75}
    assert row["context_window_text"] in server.subs[0].prompt


def test_a_notebook_keeps_html_and_shows_the_table_once(server, kernel):
    by_lane(server)
    done = kernel.run("lanes = rlm.compare('How many?', 'a b c', expected=2)\nlanes")
    (shown,), last = done.of("display_data"), done.of("update_display_data")[-1]
    assert done.result is None
    assert (WIDGET in shown["data"], WIDGET in last["data"]) == (True, False)
    assert last["data"]["text/html"].count("<rlm-run") == 4
    assert "There are 2." in kernel.run("lanes").of("display_data")[0]["data"]["text/html"]


def test_an_interrupt_stops_every_lane(server, kernel):
    server.turn = server.sub = HANG
    request = kernel.start("rlm.compare('How many?', 'a b c')")
    until(lambda: server.in_flight == 3)
    kernel.manager.interrupt_kernel()
    done = kernel.finish(request)
    assert done.reply["ename"] == "KeyboardInterrupt"
    assert done.of("update_display_data")[-1]["data"]["text/plain"].count("Stopped") == 3
    until(lambda: server.in_flight == 0)


@pytest.mark.full_size
def test_the_command_reads_stdin_and_prints_a_table_or_json(server):
    by_lane(server)
    done = command("rlm-kernel", "compare", "How many?", "--expected", "2", stdin=b"a b c")
    assert re.findall(r"(?m)^(\w+) +Answered .* (\d)\.00 ", done.stdout) == [
        ("direct", "1"),
        ("code", "0"),
        ("rlm", "1"),
    ]
    assert done.stderr.count("trace.ipynb") == 3
    server.turn = server.sub = Status(400, "never")
    done = command("rlm-kernel", "compare", "How many?", "--json", stdin=b"a")
    assert done.returncode == 1
    assert [lane["status"] for lane in json.loads(done.stdout).values()] == ["failed"] * 3


def test_on_a_terminal_a_key_stops_one_lane_and_ctrl_c_the_rest(server):
    pexpect = pytest.importorskip("pexpect")
    server.turn = server.sub = HANG
    Path("data.txt").write_text("a b c")
    words, env = ["compare", "How many?", "data.txt"], os.environ | {"TERM": "xterm", "NO_COLOR": "1"}
    with pexpect.spawn(
        "rlm-kernel", words, env=env, encoding="utf-8", timeout=120, dimensions=(40, 120)
    ) as screen:
        screen.expect("Press a lane's number")
        until(lambda: screen.expect([r"(?s).+", pexpect.TIMEOUT], 0.05) < 2 and server.in_flight == 3)
        screen.send("2")
        screen.expect(r"(?s)direct +Running[^\n]*\ncode +Stopped[^\n]*\nrlm +Running")
        screen.sendintr()
        screen.expect(r"rlm +Stopped")
        screen.expect(pexpect.EOF)
        assert screen.wait() == 130
