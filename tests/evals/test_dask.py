"""Evaluations on a real Dask scheduler with two worker processes on loopback. Replies are scripted."""

import asyncio
import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from helpers import BIN, command, until
from loopback import HANG, Status, repl
from rlm_kernel import CallError, rlm
from rlm_kernel.evals import Task, evaluate, load_results

distributed = pytest.importorskip("distributed")

TASKS = [Task(f"t{n}", f"Length {n}?", "x" * n, n) for n in range(1, 9)]
LENGTH = repl("RETURN(len(context))")


@pytest.fixture
def cluster(tmp_path):
    """A client and the workers' processes, which have folders of their own and none of our settings."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("RLM_")}
    options = {
        "n_workers": 0,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(**options) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        words = [
            BIN / "dask",
            "worker",
            local.scheduler_address,
            "--nthreads=1",
            "--no-nanny",
            "--no-dashboard",
        ]
        words += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
        (elsewhere := tmp_path / "elsewhere").mkdir()
        workers = [subprocess.Popen(words, cwd=elsewhere, env=env) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=120)
            yield client, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def billed(server, most):
    """The tokens that the server may have billed, if each reply was as long as `most`."""
    return sum(sum(map(len, seen.texts)) // 4 + 1 + most for seen in server.requests)


@pytest.mark.full_size
def test_a_worker_is_killed_midway(server, cluster):
    client, workers = cluster
    killed = threading.Event()

    async def turn(seen):
        while len(server.requests) > 2 and not killed.is_set():
            await asyncio.sleep(0.01)
        return LENGTH

    server.turn = turn
    how = {"scheduler": client, "max_tokens": 9, "output": "out.jsonl"}
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(evaluate, TASKS, budget_tokens=100_000, **how)
        until(lambda: running.done() or (len(server.requests) > 3 and server.in_flight == 2), 200)
        workers[0].kill()
        workers[0].wait()
        killed.set()
        results = running.result()
    lines = [json.loads(line) for line in results.path.read_text().splitlines()]
    assert sorted(line["task"] for line in lines if line["kind"] == "result") == [task.id for task in TASKS]
    assert (results.scores, len(server.requests)) == ({"rlm": 1}, 9)
    assert all(rlm.load(Path(result.trace)).value == result.answer for result in results)
    assert all((Path(result.trace) / "trace.ipynb").exists() for result in results)
    assert billed(server, 9) <= results.spent[0] <= 100_000
    assert not list(Path("elsewhere").rglob("events.jsonl"))


@pytest.mark.full_size
def test_a_trace_comes_back_with_its_images(server, cluster):
    server.sub = "red"
    task = Task("t", "Colour?", Image.new("RGB", (9, 9), "red"), "red")
    results = evaluate([task], strategies="direct", scheduler=cluster[0], output="out.jsonl")
    assert results.scores == {"direct": 1} and list(Path(results[0].trace, "images").iterdir())


@pytest.mark.full_size
def test_the_budget_holds_when_a_worker_dies_with_a_call_under_way(server, cluster, monkeypatch):
    monkeypatch.setattr("rlm_kernel.evals.total_budget._SILENCE", 3)
    client, workers = cluster
    killed = threading.Event()

    async def reply(seen):
        while not killed.is_set():
            await asyncio.sleep(0.01)
        return "1 " * 1999  # With this, a call uses nearly all that was reserved for it.

    server.sub = reply
    how = {"scheduler": client, "strategies": "direct", "max_tokens": 1000, "budget_tokens": 5000}
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(evaluate, TASKS, **how)
        until(lambda: running.done() or server.in_flight == 2, 200)
        workers[0].kill()
        workers[0].wait()
        killed.set()
        results = running.result()
    assert (len(server.requests), len(results)) == (4, 3)
    assert "total budget" in results.stopped
    assert len(evaluate(TASKS, **how)) == 3
    assert billed(server, 1000) <= load_results(results.path).spent[0] <= 5000


@pytest.mark.full_size
def test_the_command_takes_an_address_and_an_interrupt_reaches_the_workers(server, cluster):
    client, _ = cluster
    words = ["eval", "sniah", "--lengths=2K", "--count=2", "--strategies=direct"]
    words += ["--scheduler", client.scheduler.address]
    server.sub = HANG
    process = subprocess.Popen([BIN / "rlm-kernel", *words])
    try:
        until(lambda: server.in_flight == 2, 200)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    finally:
        process.kill()
    until(lambda: server.in_flight == 0)
    server.sub = lambda seen: "".join(filter(str.isdigit, seen.prompt))
    done = command("rlm-kernel", *words)
    assert (done.returncode, "1.000" in done.stdout) == (0, True), done.stderr
    server.sub = Status(401, "bad key")
    with pytest.raises(CallError, match="HTTP 401"):
        evaluate(TASKS, strategies="direct", scheduler=client)
