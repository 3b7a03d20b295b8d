"""Measures how often the intervals of `regress` hold the true slope, beside PPI++ and the checked records alone.

    python tests/benchmarks/findings.py --shared FOLDER [--draws 1000]

It needs `pip install ppi-python`. The labels are GPT-4o's and people's, from the Stanford Politeness Corpus
(Danescu-Niculescu-Mizil et al., 2013) and CEBaB (Abraham et al., 2022), and made-up ones with a trend.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd

from rlm_kernel import rlm

sys.path.append(str(Path(__file__).parents[1] / "support"))
import fits


def ppi(truth, said, terms, drawn):
    from ppi_py import ppi_ols_ci

    low, high = ppi_ols_ci(terms[drawn], truth[drawn], said[drawn], terms[~drawn], said[~drawn], alpha=0.05)
    return (low[1] + high[1]) / 2, low[1], high[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    rlm.configure(trace_dir=None)
    for checked in (100, 300):
        sets = fits.read(options.shared).items()
        found = pd.DataFrame(
            {title: fits.simulate(*each, checked, options.draws, [ppi]) for title, each in sets}
        ).T
        for name in ("ppi width", "checked_alone width"):
            found[name] /= found.width
        for name in ("raw error", "ppi error", "checked_alone error"):
            found[name] /= found.error
        print(f"{checked} checked. Other methods' widths and errors are multiples of those of regress.")
        print(pd.concat([found, found.agg(["mean", "min", "max"])]).round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
