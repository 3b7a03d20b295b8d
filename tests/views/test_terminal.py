"""What a script shows on a terminal and in a log, and step mode there. Replies are scripted."""

import os
import subprocess
import sys

import pytest

from helpers import BIN, command
from loopback import HANG, repl
from rlm_kernel import rlm
from rlm_kernel.trace.trace import Trace
from rlm_kernel.views.terminal import log

pexpect = pytest.importorskip("pexpect", reason="needs a pseudo-terminal")

ASK = "from rlm_kernel import *\nprint(rlm('Count them'{}))"
BATCH = repl("print('from the block')\nfound = llm_batch(['a', 'b', 'c'])")


def script(code):
    """Runs with pipes for its streams, and with no terminal at all."""
    words = [sys.executable, "-c", code]
    return subprocess.run(words, input="", capture_output=True, text=True, start_new_session=True)


def terminal(line, **env):
    env = os.environ | {"TERM": "xterm", "NO_COLOR": "1"} | env
    return pexpect.spawn("sh", ["-c", line], env=env, encoding="utf-8", timeout=120, dimensions=(40, 120))


def test_a_script_shows_nothing_and_loads_no_view(server):
    server.script(BATCH, repl("RETURN(len(found))"))
    done = script(ASK.format("") + "\nimport sys\nprint({'rich', 'anywidget'} & set(sys.modules))")
    assert (done.stdout, done.stderr) == ("3\nset()\n", "")


def test_a_caveat_goes_to_stderr_unless_quiet():
    model = f", model=Scripted([{repl('RETURN(3)')!r}])"
    done, quiet = script(ASK.format(model)), script(ASK.format(model + ", quiet=True"))
    assert done.stdout == quiet.stdout == "3\n"
    assert "scripted" in done.stderr.lower()
    assert (done.stderr.count("\n"), quiet.stderr) == (1, "")


def test_a_notice_is_shown_even_when_quiet(server):
    server.script(repl("RETURN(3)"))
    assert "no listed price" in script(ASK.format(", price=None, quiet=True")).stderr


def test_the_command_logs_progress_that_the_model_never_sees(server):
    server.script(BATCH, repl("RETURN(len(found))"))
    done = command("rlm", "Count them")
    assert done.stdout == "3\n"
    assert "llm_batch: 3 of 3 prompts answered" in done.stderr
    assert "Answered: 2 iterations, 3 sub-calls" in done.stderr
    assert "\x1b" not in done.stderr
    assert "from the block" in server.turns[1].prompt
    assert "prompts answered" not in server.turns[1].prompt


def test_a_terminal_shows_the_tree_while_it_grows_and_gets_its_cursor_back(server, tmp_path):
    server.script(BATCH)
    server.sub = lambda seen: HANG if seen.prompt == "c" else "fine"
    child = terminal(f"exec {BIN}/rlm 'Count them' > answer")
    child.expect("2 of 3 prompts answered")
    child.sendintr()
    child.expect_exact("\x1b[?25h")
    child.expect("Stopped")
    child.expect(pexpect.EOF)
    assert (tmp_path / "answer").read_text() == ""


def test_a_notice_reaches_a_terminal_once_and_before_the_end(server, monkeypatch):
    monkeypatch.delenv("RLM_PRICE")
    server.script(HANG)
    child = terminal(f"exec {BIN}/rlm 'Count them'")
    child.expect("no listed price")
    child.expect("Running")
    between = child.before
    child.sendintr()
    assert "no listed price" not in between + child.read()


def test_the_log_has_a_slow_batchs_last_line_once(server, monkeypatch, capsys):
    monkeypatch.setattr(log, "_PROGRESS_EVERY", 0)
    server.script(BATCH, repl("RETURN(1)"))
    trace = Trace()
    lines = log.Lines(trace, "progress")
    for event in rlm.run("Count them").events:
        trace.apply(event)
        lines(event)
    said = capsys.readouterr().err
    assert "1 of 3 prompts answered" in said and said.count("3 of 3 prompts answered") == 1


@pytest.mark.parametrize("flag", ["--no-quiet", "--quiet"])
@pytest.mark.quick_cases(1)
def test_a_replay_says_once_where_it_departs(server, flag):
    server.script(repl("import os\nRETURN(os.urandom(8).hex())"))
    rlm.run("Vary")
    done = command("rlm-kernel", "replay", flag)
    assert done.returncode == 1 and done.stderr.count("where the earlier run returned") == 1


def test_escapes_and_rich_markup_stay_text(server):
    server.script("[bold]loud[/bold] \x1b]0;title\x07\n" + repl("RETURN(1)"))
    shown = terminal(f"{BIN}/rlm 'Count them'").read()
    assert r"[bold]loud[/bold] \x1b]0;title\x07" in shown
    assert "\x1b]" not in shown


def test_step_mode_asks_on_the_terminal_while_stdin_is_the_context(server, tmp_path):
    server.script(repl("x = 'old'"), repl("x = 'skipped'"), repl("RETURN(x + context)"))
    child = terminal(f"printf ' data' | {BIN}/rlm --step Step > answer", VISUAL="sed -i.bak s/old/new/")
    for shown, typed in [("'old'", "e"), ("'new'", ""), ("'skipped'", "n"), ("", "mind it"), ("", "s")]:
        child.expect(rf"(?s){shown}.*?(\[q\]uit|next turn): ")
        child.sendline(typed)
    child.expect(r"\[q\]uit: ")
    child.sendline("")
    child.expect(pexpect.EOF)
    assert (tmp_path / "answer").read_text() == "new data\n"
    assert "mind it" in server.turns[2].prompt


def test_the_end_of_input_stops_a_stepped_run(server):
    server.script(repl("open('ran', 'w')"))
    child = terminal(f"{BIN}/rlm --step Step")
    child.expect(r"\[q\]uit: ")
    child.sendeof()
    assert "Stopped" in child.read()
    assert not os.path.exists("ran")


def test_step_mode_fails_at_once_without_a_terminal(server):
    assert "no terminal to ask on" in script(ASK.format(", step=True")).stderr
    assert not server.requests


def test_terminal_ipython_displays_a_run_as_text(server):
    server.script(repl("RETURN(6 * 7)"))
    done = command("ipython", "-c", "from rlm_kernel import rlm; display(rlm.run('Which?'))")
    assert "Answered: Which?\n42\n" in done.stdout
