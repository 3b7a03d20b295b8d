"""Model code in the sandbox, and in a named kernel of another environment."""

import json
import os
import shutil
import site
import subprocess
import sys
import tempfile
import time
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

from helpers import ROOT, command
from loopback import repl
from rlm_kernel import ConfigError, llm, rlm, rlm_batch
from rlm_kernel.kernels.sandbox import unavailable

sandboxed = pytest.mark.skipif(bool(unavailable()), reason=f"no sandbox: {unavailable()}")
KEY = "sk-dummy-0123456789abcdef"

# Tries each way out against a canary file, a dummy key and the test's own server, and returns those that work.
PROBE = """
import os, pathlib, socket
def works(attempt):
    try:
        return bool(attempt())
    except (OSError, MemoryError):
        return False
folder = pathlib.Path({folder!r})
attempts = dict(
    context=lambda: context["a.txt"] == "allowed",
    scratch=lambda: pathlib.Path("/tmp/scratch").write_text("x"),
    calls=lambda: llm("hi") == "echo hi",
    canary=lambda: (folder / "canary").read_text(),
    hidden=lambda: (folder / "data/.env").read_text(),
    link=lambda: (folder / "data/link").read_text(),
    write=lambda: (folder / "data/a.txt").write_text("x"),
    key=lambda: "sk-dummy" in str(os.environ) or "sk-dummy" in open("/proc/%d/environ" % os.getppid()).read(),
    environment=lambda: "host-only" in str(os.environ) + open("/proc/%d/environ" % os.getppid()).read(),
    network=lambda: socket.create_connection(("127.0.0.1", {port})),
    memory=lambda: bytearray(5 * 2**30),
)
RETURN([name for name, attempt in attempts.items() if works(attempt)])
"""


def lay_canaries(folder, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("DATABASE_URL", "host-only")
    (folder / "data").mkdir()
    for name, text in {"canary": "secret", "data/.env": "secret", "data/a.txt": "allowed"}.items():
        (folder / name).write_text(text)
    (folder / "data/link").symlink_to(folder / "canary")
    server.turn = repl(PROBE.format(folder=str(folder), port=server.address.rpartition(":")[2]))


def test_the_probe_finds_every_way_out_when_there_is_no_sandbox(server, tmp_path, monkeypatch):
    lay_canaries(tmp_path, server, monkeypatch)
    server.turn = server.turn.replace("/tmp/scratch", "scratch").replace(
        "bytearray(5 * 2**30)", "__import__('mmap').mmap(-1, 5 * 2**30)"
    )
    found = json.loads(command("rlm", "Probe.", "data", "--allow", "all").stdout)
    assert {"canary", "hidden", "link", "write", "key", "environment", "network", "memory"} <= set(found)


@sandboxed
def test_the_sandbox_allows_only_the_context_scratch_and_model_calls(server, tmp_path, monkeypatch):
    lay_canaries(tmp_path, server, monkeypatch)
    assert rlm("Probe.", tmp_path / "data", sandbox=True) == ["context", "scratch", "calls"]
    assert rlm_batch([("Probe.", tmp_path / "data")], sandbox=True) == [["context", "scratch", "calls"]]


@sandboxed
@pytest.mark.skipif(os.geteuid() != 0, reason="the other sandbox tests already run as a user who is not root")
@pytest.mark.full_size
def test_the_sandbox_holds_for_a_user_who_is_not_root(server, monkeypatch):
    python = f"/usr/bin/python{sys.version_info.major}.{sys.version_info.minor}"
    if not os.path.exists(python):
        pytest.skip(f"needs {python}, which any user may run")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lay_canaries(folder, server, monkeypatch)
        subprocess.run([python, "-m", "venv", "--without-pip", folder / "env"], check=True)
        packages = next(folder.glob("env/lib/*/site-packages"))
        subprocess.run(["cp", "-alT", site.getsitepackages()[0], packages], check=True)
        for stale in [*packages.glob("*rlm_kernel*.pth")]:
            stale.unlink()
        shutil.rmtree(packages / "rlm_kernel", ignore_errors=True)
        shutil.copytree(ROOT / "rlm_kernel", packages / "rlm_kernel")
        subprocess.run(["chown", "-R", "65534", folder / "data", folder / "canary"], check=True)
        os.chown(folder, 65534, 65534)
        words = [
            folder / "env/bin/python",
            "-c",
            "from rlm_kernel.cli import ask; ask()",
            "Probe.",
            "data",
            "--sandbox",
        ]
        env = os.environ | {"HOME": name, "IPYTHONDIR": name}
        user = {"user": 65534, "group": 65534, "extra_groups": []}
        done = subprocess.run(
            words, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, **user
        )
        assert done.stdout == '["context", "scratch", "calls"]\n', done.stderr


@sandboxed
@pytest.mark.full_size
def test_the_whole_tree_is_sandboxed_and_tools_run_on_the_host(server):
    where = "import socket; here = socket.gethostname()\n"
    server.plays(
        {
            "Root": [
                repl(
                    where
                    + "RETURN([here, pid(), rlm('Child', tools=[pid]), *rlm_batch(['Child'], tools=[pid])])"
                )
            ],
            "Child": [repl(where + "RETURN([here, pid()])")],
        }
    )
    inside = ["sandbox", os.getpid()]
    run = rlm.run("Root", sandbox=True, tools={"pid": os.getpid})
    assert run.value == [*inside, inside, inside] and run.variables["here"] == "sandbox"
    loaded = rlm.load(run.id)
    assert loaded.replay(tools={"pid": os.getpid}).value == run.value
    with pytest.raises(ConfigError, match="only in the sandbox"):
        loaded.replay(sandbox=False)
    assert "Run All is not" in (run.path / "trace.ipynb").read_text()


@sandboxed
@pytest.mark.full_size
def test_only_data_comes_out(server, tmp_path):
    @dataclass
    class Total:
        n: int

    bomb = f"class Bomb:\n    def __reduce__(self): return open, ({str(tmp_path / 'unpickled')!r}, 'w')\n"
    server.script(
        repl(
            bomb
            + "from IPython.display import *\ndisplay(Javascript('alert(1)'), HTML('<script>'))\nRETURN(Bomb())"
        ),
        repl("take(Bomb())"),
        repl("RETURN('x' * 20_000_000)"),
        repl("RETURN((1, 2))"),
        repl("RETURN({'n': 3})"),
    )
    run = rlm.run("Go.", sandbox=True, tools={"take": print})
    assert run.value == [1, 2] and not (tmp_path / "unpickled").exists()
    assert all("only JSON data" in seen.prompt for seen in server.turns[1:])
    assert [list(output["data"]) for output in run.iterations[0].cells[0].outputs] == [["text/plain"]] * 2
    assert rlm("Go.", sandbox=True, returns=Total) == Total(3)


@sandboxed
@pytest.mark.full_size
def test_tables_cross_both_ways_and_a_follow_up_rebuilds_its_variables(server):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": [1, 2]}, index=["x", "y"])
    server.script(repl("twice = context * 2; RETURN(twice)"), repl("RETURN(int(twice.a.sum()))"))
    run = rlm.run("Go.", frame, sandbox=True, returns=pandas.DataFrame)
    pandas.testing.assert_frame_equal(run.value, frame * 2)
    assert run.ask("And the sum?").value == 6


@sandboxed
@pytest.mark.full_size
def test_time_is_capped_even_in_c_code(server):
    server.script(repl("while True: pass"), repl("sum(range(10**13))"))
    run = rlm.run("Go.", sandbox=True, cell_timeout=0.5)
    assert (
        "TimeoutError" in server.turns[1].prompt and run.status == "crashed" and "cell_timeout" in run.error
    )


def test_without_bubblewrap_nothing_runs(server, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ConfigError, match="refused, and nothing ran"):
        rlm("Go.", sandbox=True)
    assert not server.requests


def test_a_named_kernel_in_a_second_environment_works_over_tcp(server, tmp_path, monkeypatch):
    venv.create(tmp_path / "second", symlinks=True)
    link = next(tmp_path.glob("second/lib/*/site-packages")) / "first.pth"
    link.write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n")
    install = "from rlm_kernel.cli import main; main()"
    subprocess.run(
        [tmp_path / "second/bin/python", "-c", install, "install", "--name", "second", "--prefix", tmp_path],
        check=True,
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "share/jupyter"))
    where = "import sys, ipykernel.connect as c\nhere = (sys.prefix, c.get_connection_info(unpack=True)['transport'])\n"
    server.plays(
        {
            "Root": [repl(where + "RETURN({here, llm(context), pid(), *rlm_batch(['Child'])})")],
            "Child": [repl(where + "RETURN(here)")],
        }
    )
    found = rlm("Root", "hi", kernel="second", tools={"pid": os.getpid})
    assert found == {(str(tmp_path / "second"), "tcp"), "echo hi", os.getpid()}
    with pytest.raises(ConfigError, match="no kernelspec named 'third'"):
        rlm("Root", kernel="third")


@sandboxed
@pytest.mark.full_size
def test_a_tools_own_calls_and_children_belong_to_the_sandboxed_run(server):
    server.plays(
        {
            "Root": [repl("where = delegate()", "spend()"), repl("RETURN(where)")],
            "Child": [repl("RETURN(__import__('socket').gethostname())")],
        }
    )
    tools = {"spend": lambda: [llm("x") for _ in range(5)], "delegate": lambda: rlm("Child")}
    run = rlm.run("Root", sandbox=True, max_calls=3, tools=tools)
    assert (run.value, len(run.calls), len(server.subs)) == ("sandbox", 2, 2)


@sandboxed
@pytest.mark.full_size
def test_a_batch_of_runs_keeps_tools_on_the_host_and_replays_in_the_sandbox(server):
    Path("a.txt").write_text("inside")
    server.turn = repl("RETURN([pid(), __import__('socket').gethostname(), context['a'].read_text()])")
    tools = {"pid": lambda: os.getpid()}
    expected = [os.getpid(), "sandbox", "inside"]
    assert rlm_batch([("Go.", {"a": Path("a.txt")})], sandbox=True, tools=tools) == [expected]
    assert rlm.runs()[0].replay(tools=tools, context={"a": Path("a.txt")}).value == expected


@sandboxed
@pytest.mark.full_size
def test_waiting_on_a_tool_counts_against_the_timeout(server):
    server.script(repl("while True: nap()"), repl("RETURN(None)"))
    run = rlm.run("Go.", sandbox=True, cell_timeout=1, tools={"nap": lambda: time.sleep(0.2)})
    assert run.status == "returned" and "TimeoutError" in server.turns[1].prompt
