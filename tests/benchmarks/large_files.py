"""Measures the time and memory that large text files take. It needs Linux, 5 GB of disk and 3 GB of memory.

    python tests/benchmarks/large_files.py [--folder DIR]

The root's one reply is scripted, on a loopback server, and its code computes the count. Each figure comes from
a new process, and memory is its peak resident size. The files have just been written, so they are in the page cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from helpers import BIN, Notebook
from loopback import Server, repl

ROWS = "".join(f"{n},{'open' if n % 7 else 'late'},{n % 997}.50,{'a note ' * 25}\n" for n in range(5000))
COUNT = repl(
    "with context.open('rb') as file:\n    RETURN(sum(row.split(b',', 2)[1] == b'late' for row in file))"
)
PEAK = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) * 1024"
LOAD = f"""
import sys, time
from pathlib import Path
from rlm_kernel.inputs import context, files
before, start = {PEAK}, time.perf_counter()
value = files.read(Path(sys.argv[1]))
if isinstance(value, Path):
    context.store(value, keep=True)
print(time.perf_counter() - start, {PEAK} - before, sys.getsizeof(value))
"""


def write(path, size, rows=ROWS, end="0,open,0,😀\n"):
    """Gives the number of late rows."""
    block = rows.encode()
    with path.open("wb") as file:
        file.write(b"id,status,total,note\n")
        file.writelines([block] * (copies := size // len(block) + 1))
        file.write(end.encode())
    return copies * rows.count(",late,")


def loading(label, path):
    done = subprocess.run([sys.executable, "-c", LOAD, path], capture_output=True, check=True)
    seconds, grown, size = map(float, done.stdout.split())
    print(f"{label}: {seconds:.3f} s, {grown / 1e6:.0f} MB more memory, for a value of {size / 1e6:.0f} MB")


def by_command(label, line, expected):
    """The shell's usage includes that of the processes that it waited for."""
    start = time.perf_counter()
    process = subprocess.Popen(line, shell=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    answer, log = process.stdout.read(), process.stderr.read()
    usage = os.wait4(process.pid, 0)[2]
    assert answer == f"{expected}\n" and "over 250 MB" in log, log
    print(f"{label}: {time.perf_counter() - start:.1f} s, peak {usage.ru_maxrss * 1024 / 1e6:.0f} MB")


def in_a_kernel(expected):
    kernel = Notebook()
    try:
        start = time.perf_counter()
        answer = kernel.value("from pathlib import Path\nrlm('How many are late?', Path('big.csv'))")
        seconds = time.perf_counter() - start
        assert answer == str(expected), answer
        print(f"Count in a kernel: {seconds:.1f} s, peak {int(kernel.value(PEAK)) / 1e6:.0f} MB")
    finally:
        kernel.close()


def measure():
    for label, rows, end in [
        ("ASCII", ROWS, ""),
        ("ASCII with CRLF", ROWS.replace("\n", "\r\n"), ""),
        ("one emoji at the end, CRLF", ROWS.replace("\n", "\r\n"), "😀"),
        ("a euro sign early, one emoji at the end", "€" + ROWS, "😀"),
    ]:
        write(Path("medium.csv"), 200 * 10**6, rows, end)
        loading(f"200 MB, {label}", "medium.csv")
    expected = write(Path("big.csv"), 2 * 10**9)
    loading("2 GB, to its Path and sample", "big.csv")
    server = Server()
    server.turn = COUNT
    os.environ.update(
        server.environment, RLM_API_KEY_FILE="none", PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}"
    )
    by_command("Count by rlm Q big.csv", "rlm 'How many are late?' big.csv < /dev/null", expected)
    by_command("Count by rlm Q < big.csv", "rlm 'How many are late?' < big.csv", expected)
    by_command("Count by cat big.csv | rlm Q", "cat big.csv | rlm 'How many are late?'", expected)
    in_a_kernel(expected)
    server.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="Where to write the files, which are deleted afterwards.")
    with tempfile.TemporaryDirectory(dir=parser.parse_args().folder) as folder:
        os.chdir(folder)
        measure()
