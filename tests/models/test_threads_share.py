"""Threads that make their first calls at the same moment still share one limit."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from loopback import Say
from rlm_kernel import llm, rlm
from rlm_kernel.models.scheduler import Scheduler


def test_first_calls_at_the_same_moment_keep_to_the_concurrency(server, monkeypatch):
    both, start = threading.Barrier(2, timeout=0.5), Scheduler.__init__

    def wait_for_the_other_thread(self):
        with suppress(threading.BrokenBarrierError):  # It is rightly kept out.
            both.wait()
        start(self)

    monkeypatch.setattr(Scheduler, "__init__", wait_for_the_other_thread)
    server.sub = Say("fine", delay=0.2)
    rlm.configure(concurrency=1)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(llm, "ab")) == ["fine"] * 2
    assert server.most_in_flight == 1
