"""Measures how often the intervals of `compare`, and of an audit after tuning, hold the truth.

    python tests/benchmarks/refine.py --shared FOLDER [--only gain pasting agreement] [--draws 300]

The labels are real models' and people's, from CEBaB (Abraham et al., 2022) and the Stanford Politeness Corpus
(Danescu-Niculescu-Mizil et al., 2013), and a classifier's on TREC and BANKING77. Replies are scripted to repeat them.
"""

import argparse
import io
import os
import sys
import tempfile
from contextlib import closing, redirect_stderr
from pathlib import Path
from typing import Literal

import numpy as np

from rlm_kernel import Batch

sys.path.append(str(Path(__file__).parents[1] / "support"))
import refining

from loopback import Server


def agreement(people, models):
    import krippendorff
    from sklearn.metrics import cohen_kappa_score

    batch = Batch.from_labels(
        people.index.to_series(), models["gpt-4o"], returns=Literal[1, 2, 3, 4, 5], name="stars"
    )
    for name in people:
        batch.audit(len(batch), judge=people[name], coder=name)
    found, everyone = batch.agreement(), people.assign(model=models["gpt-4o"])
    gaps = [found.attrs["alpha"] - krippendorff.alpha(people.T, level_of_measurement="nominal")]
    for row in found[found.records > 0].itertuples():
        pair = everyone[[row.a, row.b]]
        gaps.append(row.kappa - cohen_kappa_score(*pair.dropna().to_numpy().T))
        gaps.append(row.alpha - krippendorff.alpha(pair.T, level_of_measurement="nominal"))
    print(
        f"{len(found)} pairs, {people.isna().mean(axis=None):.0%} missing: largest gap {np.abs(gaps).max():.1e}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=["gain", "pasting", "agreement"])
    parser.add_argument("--draws", type=int, default=300)
    options = parser.parse_args()
    people, models, pairs, singles = refining.read(options.shared)
    with tempfile.TemporaryDirectory() as folder, closing(Server()) as server, redirect_stderr(io.StringIO()):
        os.environ.update(server.environment, RLM_TRACE_DIR=folder)
        if "agreement" in options.only:
            agreement(people, models)
        for title, labels in pairs.items() if "gain" in options.only else ():
            differ, covered, width = refining.gain(*labels, options.draws)
            print(f"{title}: {differ:.0%} differ, coverage {covered:.3f}, width {width:.2f}", flush=True)
        for title, labels in singles.items() if "pasting" in options.only else ():
            held = refining.after_pasting(server, *labels, options.draws)
            names = ("accuracy", "accuracy of all", "counts", "precision", "recall")
            print(
                title,
                *(f"{name} {each:.3f}" for name, each in zip(names, held, strict=True)),
                sep=", ",
                flush=True,
            )


if __name__ == "__main__":
    main()
