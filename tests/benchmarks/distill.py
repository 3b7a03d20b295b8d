"""Measures what `distill=0.95` pays for and keeps, and its time and memory for a million records.

    python tests/benchmarks/distill.py --shared FOLDER [--only quality million] [--seeds 20]

The labels are BANKING77's (Casanueva et al., 2020) and GPT-4o's on the Stanford Politeness Corpus
(Danescu-Niculescu-Mizil et al., 2013). Replies are scripted to repeat them.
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

import pandas as pd

from rlm_kernel import Scripted, llm_map

sys.path.append(str(Path(__file__).parents[1] / "support"))
import distilling

from loopback import Server


def quality(options):
    with closing(Server()) as server:
        os.environ.update(server.environment)
        for title, labels in distilling.read(options.shared / "data").items():
            found = pd.DataFrame([distilling.measure(server, labels, seed) for seed in range(options.seeds)])
            print(
                f"{title}, {len(labels):,} records: the promise held in {(found.agreement >= 0.95).sum()} of {len(found)}"
            )
            print(found.agg(["mean", "min", "max"]).round(3).to_string(), flush=True)


def million(options):
    """BANKING77's texts, each with a number, so this measures time and memory and nothing else."""
    labels, chance = distilling.read(options.shared / "data")["card or not"], random.Random(0)
    known, paid = (labels == "card").to_dict(), []
    texts = [f"{text} #{at}" for at, text in enumerate(chance.choices(list(known), k=1_000_000))]

    def answer(prompt):
        paid.append(len(lines := [line for line in prompt.split("\n") if line[:3].isdigit()]))
        return "\n".join(
            f"{line[:3]} {str(known[texts[int(line[line.rfind('#') + 1 : -1])].rpartition(' #')[0]]).lower()}"
            for line in lines
        )

    began = time.process_time()
    batch = llm_map(
        "Card?", texts, returns=bool, distill=0.95, model=Scripted(answer), max_calls=20_000, quiet=True
    )
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    agreed = sum(label == known[text.rpartition(" #")[0]] for text, label in zip(texts, batch, strict=True))
    print(
        f"{seconds:.0f} s of CPU, {peak:.0f} MB in all, {sum(paid):,} paid for, agreement {agreed / len(texts):.3f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=["million", "quality"])
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RLM_TRACE_DIR"] = folder
        for name in options.only:
            {"quality": quality, "million": million}[name](options)


if __name__ == "__main__":
    main()
