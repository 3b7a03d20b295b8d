"""Measures how long `rlm.runs()` takes to list 2,000 runs and draw the first page of its browser.

    python tests/benchmarks/run_list.py [--runs N]

The journals are those of tests/fixtures/015ea49/runs, repeated under new ids. They have format 1, and a follow-up
and a killed run are among them. Each figure is the median of five rounds in new processes, after imports, with the
files in the page cache.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASED = sorted(Path(__file__).parents[1].glob("fixtures/015ea49/runs/*/events.jsonl"))
TIMED = """
import sys, time
from rlm_kernel import rlm
from rlm_kernel.views.runs import rows, run_list
start, cpu = time.perf_counter(), time.process_time()
runs = rlm.runs()
{then}
assert len(runs) == int(sys.argv[1])
print(time.perf_counter() - start, time.process_time() - cpu)
"""
DRAW = "found = rows.newest_first(runs); rows.picture(found); rows.browser(found); repr(run_list.Runs(runs[-20:]))"


def write(folder, count):
    for number in range(count):
        source = RELEASED[number % len(RELEASED)]
        name = f"20261225-000000-{number:06x}"
        (folder / ".rlm" / name).mkdir(parents=True)
        (folder / ".rlm" / name / source.name).write_text(
            source.read_text().replace(source.parent.name, name)
        )


def measure(folder, count, then, *, first):
    rounds = []
    for _ in range(5):
        for listing in folder.glob(".rlm/*/listing.json") if first else ():
            listing.unlink()
        words = [sys.executable, "-c", TIMED.format(then=then), str(count)]
        rounds.append([*map(float, subprocess.check_output(words, cwd=folder).split())])
    return "{:.2f} s, {:.2f} s of CPU".format(*map(statistics.median, zip(*rounds, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=2000)
    count = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as name:
        write(folder := Path(name), count)
        print("Journals alone, the first time:", measure(folder, count, DRAW, first=True))
        print("With the listing that a run writes at its end:", measure(folder, count, DRAW, first=False))


if __name__ == "__main__":
    main()
