"""A text file that is too large to load reaches the model as its Path."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from helpers import BIN
from loopback import repl
from rlm_kernel import rlm
from rlm_kernel.kernels import sandbox

FIRST_LINE = repl("RETURN(context.open().readline().strip())")


def sparse(size):
    with Path("big.csv").open("wb") as file:
        file.write(b"id,total\n" + b"1,5\n" * 5000)
        file.seek(size)
        file.write(b"2,7\n" * 5000 + b"last,9\n")
    yield Path("big.csv")
    Path("big.csv").unlink()


@pytest.fixture
def big():
    yield from sparse(5 * 10**9)


@pytest.fixture
def medium():
    yield from sparse(20 * 10**6)


@pytest.mark.parametrize("sandboxed", [False, True])
def test_a_large_file_is_a_path_with_a_sample_and_a_notice(server, big, sandboxed):
    if sandboxed and (reason := sandbox.unavailable()):
        pytest.skip(reason)
    server.turn = FIRST_LINE
    run = rlm.run("Go.", big, sandbox=sandboxed)
    assert run.value == "id,total" and "over 250 MB" in run.notices[0]
    assert "id,total" in server.turns[0].prompt and "last,9" in server.turns[0].prompt
    assert rlm.load(run.path).replay().value == "id,total"


def test_a_large_file_on_stdin_is_used_where_it_lies(server, big):
    server.turn = repl("%%bash\nRETURN $(head -1 $RLM_INPUT)")
    with big.open("rb") as file:
        done = subprocess.run(
            [BIN / "rlm", "Go.", "--allow=shell"], stdin=file, capture_output=True, text=True
        )
    assert done.stdout == "id,total\n" and "over 250 MB" in done.stderr
    assert (
        not (rlm.runs()[0].path / "input").exists()
        and rlm.runs()[0].replay(allow="shell").value == "id,total"
    )


def test_a_file_is_text_whatever_memory_is_free(server, medium, monkeypatch):
    server.turn = repl("RETURN(type(context).__name__)")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=50 * 10**6))
    assert rlm("Go.", medium) == "str"


def test_a_file_that_its_run_got_as_a_path_is_one_in_a_replay(server, medium, monkeypatch):
    server.turn = FIRST_LINE
    with monkeypatch.context() as patch:
        patch.setattr("rlm_kernel.inputs.files.LARGEST_TEXT", 10**6)
        run = rlm.run("Go.", medium)
    assert rlm.load(run.path).replay().value == rlm.load(run.path).replay(context=medium).value == "id,total"
