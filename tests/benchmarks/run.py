"""Measures rlm-kernel beside rlms, dspy, LOTUS, bare litellm and bare aiohttp, against a scripted loopback server.

    python tests/benchmarks/run.py [--rounds 5] [--only fan_out] [--trec trec-train.label]
        [--banking77 banking77-test.csv] [--lotus PYTHON]

The peers are installed into .venv-peers on first use. LOTUS brings PyTorch, so it is measured only if
--lotus names the Python of an environment that has lotus-ai and psutil. Subjects take turns, and each figure is a median.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from statistics import median

HERE = Path(__file__).absolute().parent
PEERS = ["rlms==0.1.3", "dspy==3.5.1", "psutil"]
IDEAL = 1.6  # 1,000 calls of 100 ms, 64 at a time, are 16 rounds.


def peers_python(folder):
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", *PEERS], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


class Bench:
    def __init__(self, address, options):
        self.address, self.options = address, options

    def once(self, subject, *case):
        python = peers_python(self.options.peers) if subject in ("Rlms", "Dspy") else sys.executable
        python = self.options.lotus if subject == "Lotus" else python
        env = {name: value for name, value in os.environ.items() if not name.startswith("RLM_")}
        with tempfile.TemporaryDirectory() as folder:
            words = [python, HERE / "cases.py", self.address, subject, *map(str, case)]
            done = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{subject} {case} failed:\n{done.stderr[-3000:]}")
        return json.loads(done.stdout.splitlines()[-1])

    def medians(self, *cases):
        rounds = [[self.once(*case) for case in cases] for _ in range(self.options.rounds)]
        return [
            {name: median(each[name] for each in same) for name in same[0]}
            for same in zip(*rounds, strict=True)
        ]

    def start(self):
        ours, stock = self.medians(("Ours", "start", "rlm"), ("Ours", "start", "python3"))
        row("Kernel start, s", ours["seconds"])
        row("  times stock ipykernel", ours["seconds"] / stock["seconds"], 1.2)

    def iteration(self):
        ours, rlms, dspy = (
            1000 * each["seconds"]
            for each in self.medians(*((s, "iteration") for s in ("Ours", "Rlms", "Dspy")))
        )
        row("Overhead per iteration, ms", ours, rlms)
        row("  rlms", rlms)
        row("  dspy", dspy)

    def context(self):
        for kind, found in zip(
            ("100 MB str", "Million-row DataFrame"),
            self.medians(("Ours", "context", "text"), ("Ours", "context", "frame")),
            strict=True,
        ):
            row(f"{kind} as context, s", found["seconds"], 0.3)
            row("  added MB", found["megabytes"], 30)

    def flood(self):
        [found] = self.medians(("Ours", "flood"))
        row("1 GB print loop, added MB", found["megabytes"], 100)
        row("  s", found["seconds"])

    def fan_out(self):
        names = ("Ours", "OursOnLitellm", "BareLitellm", "BareAiohttp", "Rlms", "Dspy")
        *found, many = self.medians(*((name, "fan_out", 1000) for name in names), ("Ours", "fan_out", 10_000))
        seconds = {name: each["seconds"] for name, each in zip(names, found, strict=True)}
        for name in names:
            row(
                f"1,000 calls, {name}, times the ideal 1.6 s",
                seconds[name] / IDEAL,
                1.15 if name == "Ours" else None,
            )
        row("  on litellm, times bare litellm", seconds["OursOnLitellm"] / seconds["BareLitellm"], 1.15)
        row("10,000 calls, times 1,000", many["seconds"] / seconds["Ours"], 11)
        row("  added MB", many["megabytes"], 100)

    def hosted(self):
        providers = ("openai", "openrouter", "anthropic", "gemini")
        for prompt, reply, ideal, target in (
            ("PING", "100 ms", IDEAL, 1.3),
            ("SLOW", "1 s", 10 * IDEAL, 1.05),
        ):
            found = self.medians(*(("Ours", "hosted", name, prompt) for name in providers))
            for name, each in zip(providers, found, strict=True):
                row(f"1,000 calls of {reply} on {name}/, times the ideal", each["seconds"] / ideal, target)

    def cost(self):
        for name in ("trec", "banking77"):
            if not (path := getattr(self.options, name)):
                print(f"Cost of {name}: skipped; pass its file as --{name}")
                continue
            for subject in ("Ours", "Lotus") if self.options.lotus else ("Ours",):
                found = self.once(subject, name, path.absolute())
                title = f"{found['records']:,} of {name}, {subject}, cost over the floor"
                row(title, found["ratio"], 2 if subject == "Ours" else None)
                print(f"  {found['calls']:,} calls")
                row("  input tokens a record", found["input"])
                row("  output tokens a record", found["output"])
                row("  the floor, in input tokens a record", found["floor"])

    def cached(self):
        for stored, title in (("batch", "in one batch"), ("single", "one by one")):
            few, many = self.medians(*(("Ours", "cached", count, stored) for count in (100, 10_000)))
            row(f"Cached llm(), 100 calls stored {title}, ms of CPU", 1000 * few["seconds"])
            row("  10,000 stored, ms", 1000 * many["seconds"])
            row("  times 100 stored", many["seconds"] / few["seconds"], 1.2)
            row("  the first, 100 stored, ms", 1000 * few["first"])
            row("  the first, 10,000 stored, ms", 1000 * many["first"])

    def trace(self):
        few, many = self.medians(("Ours", "trace", 1000), ("Ours", "trace", 10_000))
        for name, unit in (("save", "save, s"), ("load", "load, s"), ("megabytes", "notebook, MB")):
            row(f"10,000-call trace, {unit}", many[name], None if name == "megabytes" else 2)
            row("  times 1,000 calls", many[name] / few[name])

    def interrupt(self):
        [found] = self.medians(("Ours", "interrupt"))
        row("Interrupt to 64 requests closed, s", found["seconds"], 0.2)

    def children(self):
        [found] = self.medians(("Ours", "children"))
        row("16 children of 1 s, 4 at a time, times the ideal 4 s", found["seconds"] / 4, 1.25)


def row(name, figure, target=None):
    verdict = "" if target is None else f"{'within' if figure <= target else 'MISSES'} {target:.3g}"
    print(f"{name:<58}{figure:>9.3g}  {verdict}", flush=True)


def main():
    groups = [
        "start",
        "iteration",
        "context",
        "flood",
        "fan_out",
        "hosted",
        "interrupt",
        "cost",
        "cached",
        "trace",
        "children",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--trec", type=Path, help="the TREC training file")
    parser.add_argument("--banking77", type=Path, help="the BANKING77 test file")
    parser.add_argument("--lotus", type=os.path.abspath, help="a Python that has lotus-ai")
    parser.add_argument(
        "--peers", type=lambda text: Path(text).absolute(), default=HERE.parents[1] / ".venv-peers"
    )
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}, Python {sys.version.split()[0]}")
    with subprocess.Popen([sys.executable, HERE / "server.py"], stdout=subprocess.PIPE, text=True) as server:
        try:
            bench = Bench(f"http://127.0.0.1:{int(server.stdout.readline())}", options)
            for group in options.only:
                getattr(bench, group)()
        finally:
            server.kill()


if __name__ == "__main__":
    main()
