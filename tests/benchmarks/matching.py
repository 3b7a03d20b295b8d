"""Measures `llm_match`, `llm_dedupe` and `llm_top` with scripted replies, so the method and no model.

    python tests/benchmarks/matching.py --shared FOLDER [--only match audit dedupe top shortlist] [--draws 100]

The tables are Abt-Buy and Amazon-Google (Köpcke, Thor and Rahm, 2010).
"""

import argparse
import os
import random
import resource
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from rlm_kernel import llm_match

sys.path.append(str(Path(__file__).parents[1] / "support"))
import choosers

from loopback import Server


def match(server, options):
    for name in ("abt-buy", "amazon-google"):
        for accuracy in (1.0, 0.9):
            tables = choosers.read(options.data, name)
            precision, recall = choosers.scores(
                choosers.match(server, *tables, accuracy, cache=False), *tables
            )
            score = 2 / (1 / precision + 1 / recall)
            print(f"{name}, right {accuracy:.0%}: F1 {score:.3f}, {choosers.tokens(server):,} tokens")


def audit(server, options):
    for title, accuracy, crippled in (("right 90%", 0.9, False), ("crippled", 1.0, True)):
        print(
            title,
            choosers.coverage(
                server, *choosers.read(options.data, "abt-buy"), accuracy, crippled, options.draws
            ),
        )


def dedupe(server, options):
    things = choosers.as_one_table(*choosers.read(options.data, "abt-buy"))
    for accuracy in (1.0, 0.9):
        score = choosers.dedupe(server, things, accuracy, cache=False)
        print(f"right {accuracy:.0%}: pairwise F1 {score:.3f}, {choosers.tokens(server):,} tokens")


def top(server, options):
    found = np.array([choosers.top(server, seed) for seed in range(10)])
    print(f"found {found[:, 0].tolist()} of 20, for {found[:, 1].mean():.2f} times the tokens of one map")


def shortlist(server, options):
    """Made-up names of three to five words from the products' own."""
    words, chance = " ".join(choosers.read(options.data, "amazon-google")[1]).split(), random.Random(0)
    right = [" ".join(chance.choices(words, k=chance.randint(3, 5))) for _ in range(100_000)]
    left, began = [text[:5] + text[6:] for text in right], time.process_time()
    llm_match.estimate("The same?", left, right)
    print(
        f"{time.process_time() - began:.0f} s of CPU, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
    )


def main():
    parts = {each.__name__: each for each in (shortlist, match, audit, dedupe, top)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=list(parts))
    parser.add_argument("--draws", type=int, default=100)
    options = parser.parse_args()
    options.data = options.shared / "data" / "matching"
    with tempfile.TemporaryDirectory() as folder, closing(Server()) as server:
        os.environ.update(server.environment, RLM_TRACE_DIR=folder, RLM_QUIET="1", RLM_MAX_COST="1000")
        for name in options.only:
            parts[name](server, options)


if __name__ == "__main__":
    main()
