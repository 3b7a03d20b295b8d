"""Measures the store of answers against the scripted loopback server: large maps, reruns and replays.

    python tests/benchmarks/store.py [--only million reruns replay parquet] [--rows 10000000]

Each step is a process of its own in one folder, as after a restart. `parquet` needs polars and duckdb.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import repeat
from pathlib import Path
from statistics import median
from typing import Literal
from urllib.request import urlopen

import subjects
from cases import measured
from run import HERE, row

TASK, Topic = "Label each ticket with its topic.", Literal["refund", "bug", "other"]


def label(records):
    from rlm_kernel import llm_map

    llm_map(TASK, ["one", "two"], returns=Topic)
    with measured() as figures:
        found = llm_map(TASK, records, returns=Topic)
    assert found.count("other") == len(found)
    return figures | {"records": len(found)}


def tickets(_, count):
    return label([f"Ticket {n} is about an order" for n in range(int(count))])


def scan(_, library):
    if library == "polars":
        import polars

        return label(polars.scan_parquet("tickets.parquet"))
    import duckdb

    return label(duckdb.read_parquet("tickets.parquet"))


def rerun(subject, count):
    """The CPU time of each of so many identical runs over 5,000 records."""
    code = f"found = llm_map({TASK!r}, context, returns={{'enum': ['refund', 'bug', 'other']}})"
    subject.repeats = repeat(1)
    context, times = [f"Ticket {n}" for n in range(5000)], []
    for _ in range(int(count)):
        with measured() as figures:
            assert subject.run([code], "len(found)", context) == "5000"
        times.append(figures["cpu"])
    return times


def replay(subject, count):
    from rlm_kernel import rlm

    subject.repeats = repeat(int(count))  # Or the turn of the step before would be served.
    subject.run([f"found = [llm(f'ECHO {{n}}') for n in range({count})]"], "len(found)")
    run = rlm.load(rlm.last.id)
    with measured() as figures:
        assert run.replay().value == int(count)
    return figures


class Bench:
    def __init__(self, address, folder):
        self.address, self.folder = address, Path(folder)

    def start(self, *step):
        env = {name: value for name, value in os.environ.items() if not name.startswith("RLM_")}
        words = [sys.executable, __file__, "step", self.address, *map(str, step)]
        return subprocess.Popen(words, cwd=self.folder, env=env, stdout=subprocess.PIPE, text=True)

    def step(self, *step):
        with self.start(*step) as process:
            return json.loads(process.stdout.read().splitlines()[-1])

    def megabytes(self):
        return sum(path.stat().st_size for path in self.folder.glob(".rlm/**/*")) / 1e6

    def sent(self):
        return json.load(urlopen(f"{self.address}/labelled"))

    def million(self, _):
        first, disk, sent = self.step("tickets", 10**6), self.megabytes(), self.sent()
        again = self.step("tickets", 10**6)
        assert self.sent() == sent
        row("A million records, s of CPU", first["cpu"], 12)
        row("  added MB", first["megabytes"], 250)
        row("  MB on disk", disk)
        row("Again from the cache, s of CPU", again["cpu"], first["cpu"] / 2)
        row("  added MB", again["megabytes"], first["megabytes"])
        row("  more MB on disk", self.megabytes() - disk, disk / 10)

    def reruns(self, _):
        times = self.step("rerun", 41)
        row("A run over 5,000 records, reruns 1 to 5, s of CPU", median(times[1:6]))
        row("  reruns 36 to 40", median(times[-5:]), 1.2 * median(times[1:6]))

    def replay(self, _):
        few, many = (self.step("replay", count)["cpu"] for count in (300, 3000))
        row("A replay of 3,000 llm() calls, s of CPU", many)
        row("  times 300", many / few, 12)

    def parquet(self, rows):
        """The first library's map is killed halfway and run again. The second's finds every answer in the cache."""
        import duckdb

        texts = f"select 'Ticket ' || range || ' is about an order' as text from range({rows})"
        duckdb.sql(texts).to_parquet(str(self.folder / "tickets.parquet"))
        before = self.sent()
        with self.start("scan", "polars") as process:
            while self.sent() - before < rows / 2 and process.poll() is None:
                time.sleep(0.5)
            process.kill()
        for library in ("polars", "duckdb"):
            found = self.step("scan", library)
            assert found["records"] == rows
            row(f"{rows:,} rows through {library}, peak MB", found["peak"], 1000)
            row("  s of CPU", found["cpu"])
        row("Records bought twice", self.sent() - before - rows - 2, subjects.CONCURRENCY * 90)


def main():
    groups = ["million", "reruns", "replay", "parquet"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--rows", type=int, default=10**7)
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}, Python {sys.version.split()[0]}")
    with subprocess.Popen([sys.executable, HERE / "server.py"], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = f"http://127.0.0.1:{int(server.stdout.readline())}"
            for group in options.only:
                with tempfile.TemporaryDirectory() as folder:
                    getattr(Bench(address, folder), group)(options.rows)
        finally:
            server.kill()


if __name__ == "__main__" and sys.argv[1:2] == ["step"]:
    (ours := subjects.Ours(sys.argv[2])).configure(quiet=True)
    print("\n" + json.dumps(globals()[sys.argv[3]](ours, *sys.argv[4:])))
elif __name__ == "__main__":
    main()
