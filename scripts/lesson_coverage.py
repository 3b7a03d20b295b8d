"""Measures how often lesson 8's interval holds the true count: `python scripts/lesson_coverage.py [SEEDS]`."""

import statistics
import sys
from pathlib import Path
from typing import Literal

from rlm_kernel import llm_map, rlm

CHECKED = 300


def main(seeds):
    sys.path.insert(0, str(Path(__file__).parents[1] / "notebooks"))
    import banking

    rlm.configure(trace_dir=None, quiet=True)
    true = sum(banking.truth[question] == "refund" for question in banking.questions)
    found = []
    for seed in range(seeds):
        labels = llm_map(
            "What is this question about?",
            banking.questions,
            returns=Literal["refund", "other"],
            model=banking.labeller,
        )
        labels.audit(CHECKED, judge=banking.truth.get, seed=seed)
        found.append(labels.counts().loc["refund"])
    print(f"{sum(each.low <= true <= each.high for each in found)} of {seeds} intervals hold {true}.")
    print(f"Mean estimate {statistics.mean(each.estimate for each in found):.1f}")
    print(f"Mean width {statistics.mean(each.high - each.low for each in found):.1f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
