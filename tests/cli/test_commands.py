"""The `rlm` and `rlm-kernel` commands, as processes."""

import json
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from helpers import BIN, command, until
from loopback import HANG, Status, repl
from rlm_kernel import rlm
from rlm_kernel.settings import HELP


@pytest.mark.parametrize(
    ("value", "printed"),
    [("'plain é'", "plain é\n"), ("{'a': [1, None]}", '{"a": [1, null]}\n'), ("None", "null\n")],
)
@pytest.mark.quick_cases(1)
def test_only_the_answer_goes_to_stdout(server, value, printed):
    server.script(
        repl("import os; print('noise'); os.write(1, b'raw noise')\n!echo shell noise"),
        repl(f"RETURN({value})"),
    )
    done = command("rlm", "Go.", "--allow", "shell")
    assert (done.returncode, done.stdout) == (0, printed)
    assert Path(done.stderr.rpartition("Trace: ")[2].strip()).is_file()


def test_with_no_answer_stdout_is_empty_and_the_status_is_not_zero(server):
    server.turn = repl("print(1)")
    done = command("rlm", "Go.", "--max-iterations", 1)
    assert (done.returncode, done.stdout) == (1, "") and "max_iterations" in done.stderr
    done = command("rlm", "Go.", "--max-iterations", 1, "--json")
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "max_iterations")


def test_several_inputs_become_a_dict(server):
    Path("a.txt").write_text("from a file")
    server.script(repl("RETURN(context)"))
    summary = json.loads(command("rlm", "Go.", "a.txt", "--json", stdin=b"piped").stdout)
    assert (
        summary["value"] == {"a.txt": "from a file", "stdin": "piped"}
        and summary["usage"]["root"]["calls"] == 1
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["nope.txt"], "no file or folder 'nope.txt'"),
        (["--max-cost", "x"], "max_cost"),
        (["--returns", "?"], "--returns"),
    ],
)
def test_a_mistake_is_one_line_and_no_call(server, arguments, said):
    done = command("rlm", "Go.", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n"), server.requests) == (1, "", 1, [])
    assert said in done.stderr


def test_a_refused_key_has_no_traceback(server):
    server.script(Status(401))
    done = command("rlm", "Go.")
    assert done.returncode == 1 and "set a valid one" in done.stderr and "Traceback" not in done.stderr


def test_every_setting_is_a_flag():
    shown = command("rlm", "--help").stdout
    assert all(f"--{name.replace('_', '-')}" in shown for name in HELP)


def test_llm_is_one_plain_call_with_stdin_appended(server):
    assert command("rlm-kernel", "llm", "Say:", stdin=b"this").stdout == "echo Say:\n\nthis\n"
    assert len(server.requests) == 1


def test_ctrl_c_then_runs_show_resume_replay_and_clean(server):
    server.sub = lambda seen: HANG if seen.prompt == "b" else seen.prompt
    server.script(repl("RETURN(llm(context[0]) + llm('b') + str(len(context)))"))
    Path("big").write_text("a" * 2_000_000)
    with open("big") as piped:
        process = subprocess.Popen([BIN / "rlm", "My question."], stdin=piped, stdout=subprocess.PIPE)
    until(lambda: len(server.subs) == 2)
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[0], process.returncode) == (b"", 130)
    assert "interrupted" in command("rlm-kernel", "runs").stdout
    server.sub = "B"
    assert command("rlm-kernel", "resume").stdout == "aB2000000\n"
    assert "llm('b')" in command("rlm-kernel", "show", rlm.runs()[-1].id[-6:]).stdout
    assert command("rlm-kernel", "replay").stdout == "aB2000000\n" and len(server.requests) == 4
    Path(".rlm/other").mkdir()
    Path(".rlm/other/events.jsonl").write_text("another program's")
    assert command("rlm-kernel", "clean", stdin=b"n\n").returncode == 1
    assert "Deleted 0" in command("rlm-kernel", "clean", "--older-than", 1, "-y").stderr
    assert "Deleted 2" in command("rlm-kernel", "clean", "--keep", 1, "-y").stderr
    assert Path(".rlm/other").exists() and command("rlm-kernel", "replay").stdout == "aB2000000\n"


@pytest.mark.full_size
def test_the_command_that_ctrl_c_prints_goes_on(server, monkeypatch):
    monkeypatch.delenv("RLM_API_BASE")
    monkeypatch.setenv("RLM_API_KEY", "sk-mine")
    server.sub = HANG
    server.script(repl("RETURN(llm('b'))"))
    words = [BIN / "rlm", "Go.", "--api-base", server.url]
    process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    until(lambda: server.subs)
    process.send_signal(signal.SIGINT)
    printed = process.communicate()[1].partition("To go on: ")[2].splitlines()[0]
    server.sub = "B"
    assert command(*shlex.split(printed)).stdout == "B\n"


@pytest.mark.full_size
def test_doctor_names_the_model_and_why():
    said = command("rlm-kernel", "doctor", env={"ANTHROPIC_API_KEY": "sk-dummy-0123456789abcdef"}).stdout
    assert "anthropic/claude" in said and "ANTHROPIC_API_KEY has a key" in said and "sk-dummy" not in said
    assert all(f"\n{name}" in said for name in ("kernelspec  usable", "widget", "sandbox"))
