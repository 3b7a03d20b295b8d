"""Consent is asked where the user is: in a kernel's input box, or on the terminal. Replies are scripted."""

import os
import subprocess
from pathlib import Path

import pytest

from helpers import BIN, Notebook
from loopback import repl

WRITE = "open('users.csv', 'w').write('new')"
POOL = f"from concurrent.futures import *\ndef work(): {WRITE}\n"
users = Path("users.csv")


@pytest.fixture(autouse=True)
def _users_file(_clean_slate):
    users.write_text("mine")


def test_a_stock_kernel_asks_in_its_input_box_whoever_attempts_it(server):
    starts = [WRITE, "rlm('Child.', 1)", "rlm_batch([('Child.', 1)])"]
    starts += (f"{POOL}{kind}PoolExecutor(1).submit(work).result()" for kind in ("Thread", "Process"))
    notebook = Notebook("python3")
    try:
        notebook.value("%load_ext rlm_kernel")
        for start in starts:
            for answer, left in (("", "mine"), ("y", "new")):
                users.write_text("mine")
                server.plays(
                    {"Go": [repl(start), repl("RETURN(1)")], "Child": [repl(WRITE), repl("RETURN(1)")]}
                )
                request = notebook.start("rlm('Go.')", allow_stdin=True)
                question = notebook.client.get_stdin_msg(timeout=60)
                assert question["parent_header"]["msg_id"] == request
                assert "wants to overwrite users.csv" in question["content"]["prompt"]
                notebook.client.input(answer)
                assert notebook.finish(request).result == "1" and users.read_text() == left
    finally:
        notebook.close()


def test_an_interrupt_at_the_question_stops_the_run(kernel, server):
    server.turn = repl(f"try: {WRITE}\nexcept BaseException: pass\nRETURN(1)")
    request = kernel.start("rlm('Go.', quiet=True)", allow_stdin=True)
    kernel.client.get_stdin_msg(timeout=60)
    kernel.manager.interrupt_kernel()
    assert not kernel.finish(request).ok
    assert kernel.value("rlm.last.status") == "'interrupted'" and users.read_text() == "mine"


def test_a_notebook_that_runs_unattended_does_not_wait(kernel, server):
    server.script(repl(WRITE), repl("RETURN(1)"))
    assert 'allow=["overwrite"]' in kernel.value("rlm.run('Go.').notices") and users.read_text() == "mine"


@pytest.mark.parametrize(("answer", "left"), [("n", "mine"), ("y", "new")])
def test_a_terminal_asks_though_input_and_output_are_piped(server, answer, left):
    pexpect = pytest.importorskip("pexpect", reason="needs a pseudo-terminal")
    server.script(repl(WRITE), repl("RETURN(context)"))
    line = f"printf 'y\\ny\\n' | {BIN}/rlm Go. | cat > answer"
    child = pexpect.spawn(
        "sh", ["-c", line], env=os.environ | {"TERM": "xterm"}, encoding="utf-8", timeout=120
    )
    child.expect_exact("wants to overwrite users.csv")
    child.expect_exact("[n] no, [y] once, [r] for this run, [k] until the kernel restarts: ")
    child.sendline(answer)
    child.expect(pexpect.EOF)
    assert (users.read_text(), Path("answer").read_text().split()) == (left, ["y", "y"])
    assert "wait for the user's consent" in server.turns[0].prompt


def test_with_no_terminal_the_user_learns_the_setting_and_the_model_does_without(server):
    server.script(repl("!touch ran"), repl("RETURN(1)"))
    done = subprocess.run(
        [BIN / "rlm", "Go."], input="y\n", capture_output=True, text=True, start_new_session=True
    )
    assert done.stdout == "1\n" and "--allow shell" in done.stderr and not Path("ran").exists()
    assert "Do without it" in server.turns[1].prompt
