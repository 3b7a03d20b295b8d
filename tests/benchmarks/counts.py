"""Measures how often the intervals of `counts` hold the true count, how near `estimate` is, and what `sample=` costs.

    python tests/benchmarks/counts.py [--only coverage designs changes tokens million] [--draws 1000]

`coverage` needs `pip install ppi-python`. Replies are scripted: they repeat a classifier's recorded labels, or
look up the published ones of TREC (Li and Roth, 2002) and BANKING77 (Casanueva et al., 2020).
"""

import argparse
import csv
import io
import json
import sys
import tempfile
import time
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Literal

import numpy as np
import pandas as pd

from rlm_kernel import llm_map, rlm
from rlm_kernel.audit import counts
from rlm_kernel.audit.intervals import NONE, Evidence

sys.path.append(str(Path(__file__).parents[1] / "support"))
import changing_data
from cases import measured

from helpers import by_record
from loopback import Server

Z = NormalDist().inv_cdf(0.975)
PUBLIC_DRAWS = 3  # That are also made through `llm_map`, `audit` and `counts`, and must come out the same.
GROUP_SHARES = {"right": [0.55, 0.3, 0.12, 0.03], "wrong": [0.25, 0.25, 0.3, 0.2]}


@dataclass
class Design:
    """What the user does. `picked` is when they correct half of the model's mistakes: before or after the audit."""

    checked: int = 0
    sample: int | None = None
    grouped: bool = False
    picked: str | None = None


DESIGNS = {
    "by= four groups, 200 checked": Design(200, grouped=True),
    "sample=500": Design(sample=500),
    "sample=1000, 200 checked": Design(200, sample=1000),
    "corrected, then 200 checked": Design(200, picked="before"),
    "200 checked, then corrected": Design(200, picked="after"),
}


def population(cells, design):
    """A row for each record, with labels as numbers. The smaller a group, the more the model errs in it."""
    names, chance = sorted({name for cell in cells for name in cell[:2]}), np.random.default_rng(0)
    rows = [(names.index(truth), names.index(said)) for truth, said, count in cells for _ in range(count)]
    records = pd.DataFrame(rows, columns=["truth", "said"])
    wrong = records.truth != records.said
    if_right, if_wrong = (chance.choice(4, len(rows), p=shares) for shares in GROUP_SHARES.values())
    records["group"] = np.where(wrong, if_wrong, if_right) * design.grouped
    records["picked"] = wrong & (chance.random(len(rows)) < 0.5) & bool(design.picked)
    return records, len(names)


def through_public_names(records, labels, design):
    """The estimates and bounds, and which records were sampled and which checked."""
    texts, drawn = [f"{said} {at}" for at, said in enumerate(records.said)], np.zeros(len(records), bool)
    kinds, corrections = Literal[tuple(map(str, range(labels)))], records.truth[records.picked].astype(str)

    def judge(text):
        drawn[at := int(text.split()[1])] = True
        return str(records.truth[at])

    batch = llm_map("Label.", texts, returns=kinds, sample=design.sample, cache=False)
    sampled = (batch.table().status != "not_sampled").to_numpy()
    if design.picked == "before":
        batch.correct(corrections)
    if design.checked:
        batch.audit(design.checked, judge=judge)
    if design.picked == "after":
        batch.correct(corrections)
    found = batch.counts(by=records.group if design.grouped else None)
    return found[["estimate", "low", "high"]].to_numpy().T, sampled, drawn


def directly(records, labels, design, sampled, drawn):
    """The same figures, with no calls."""
    truth, picked = records.truth.to_numpy(), records.picked.to_numpy()
    said = np.where(sampled, records.said, NONE)
    labelled = counts.Labelled(np.where(picked, truth, said), said, sampled)
    known, none = np.where(drawn | picked, truth, NONE), np.zeros(len(truth), bool)
    evidence = Evidence(said, known, drawn, settled=none, missing=none) if design.checked else None
    groups = [np.flatnonzero(records.group == group) for group in range(records.group.max() + 1)]
    found = counts.count(labelled, evidence, labels, groups, 0.95)
    return np.array([found.estimate.ravel(), found.low.ravel(), found.high.ravel()])


def wilson(records, labels, drawn):
    checked = drawn.sum()
    share = np.bincount(records.truth[drawn], minlength=labels) / checked
    middle = share + Z**2 / (2 * checked)
    half = Z * np.sqrt(share * (1 - share) / checked + Z**2 / (4 * checked**2))
    low, high = np.array([middle - half, middle + half]) / (1 + Z**2 / checked)
    return np.array([share, low, high]) * len(records)


def ppi(records, labels, drawn):
    """PPI++, tuned for each label on its own."""
    from ppi_py import ppi_mean_ci

    truth, said, bounds = records.truth.to_numpy(), records.said.to_numpy(), []
    for label in range(labels):
        columns = (1.0 * (each == label) for each in (truth[drawn], said[drawn], said[~drawn]))
        bounds.append(np.ravel(ppi_mean_ci(*columns, alpha=0.05)))
    low, high = np.transpose(bounds)
    return np.array([(low + high) / 2, low.clip(0, 1), high.clip(0, 1)]) * len(records)


def simulate(title, cells, design, draws, peers):
    """Each draw puts the records in a new random order, so that the product's fixed seeds pick other ones."""
    records, labels = population(cells, design)
    target = records.truth if design.checked else records.said
    true = np.bincount(records.group * labels + target)
    chance, found = np.random.default_rng(1), {"counts": []} | {peer.__name__: [] for peer in peers}
    for draw in range(draws):
        shuffled = records.sample(frac=1, random_state=chance, ignore_index=True)
        if draw < PUBLIC_DRAWS:
            public, sampled, drawn = through_public_names(shuffled, labels, design)
        found["counts"].append(directly(shuffled, labels, design, sampled, drawn))
        if draw < PUBLIC_DRAWS:
            np.testing.assert_array_equal(found["counts"][-1], public)
        for peer, most in peers.items():
            if draw < most:
                found[peer.__name__].append(peer(shuffled, labels, drawn))
    for method, rows in found.items():
        estimate, low, high = np.transpose(rows, (1, 0, 2))
        covered, bias = ((low <= true) & (true <= high)).mean(0), estimate.mean(0) - true
        at = abs(bias).argmax()
        print(
            f"{title}, {method}, {len(rows)} draws: coverage {covered.mean():.3f}, worst {covered.min():.3f}, "
            f"width {(high - low).mean():.0f}, largest bias {bias[at]:+.1f} "
            f"(standard error {estimate[:, at].std() / len(rows) ** 0.5:.1f}) on {true[at]}",
            flush=True,
        )


def confusions(server, options):
    server.sub = by_record(lambda text: text.split()[0])
    return json.loads((options.shared / "cases" / "confusions.json").read_text())


def coverage(server, options):
    for name, cells in confusions(server, options).items():
        # PPI++ takes a pass over all the records for each label, which is slow with 77.
        peers = {wilson: options.draws, ppi: 100 if name == "banking77" else options.draws}
        for checked in (50, 200) if name in options.sets else ():
            simulate(f"{name}, {checked} checked", cells, Design(checked), options.draws, peers)


def designs(server, options):
    for name, cells in confusions(server, options).items():
        for title, design in DESIGNS.items() if name in options.sets and name != "banking77" else ():
            simulate(f"{name}, {title}", cells, design, options.draws, {})


def changes(server, options):
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):  # Each map tells of reuse.
        rlm.configure(trace_dir=folder)
        found = changing_data.simulate(server, options.draws, records=1000, checked=200)
        rlm.configure(trace_dir=None)
    for title, (*labels, accuracy, width) in found.items():
        print(
            f"{title}, {options.draws} draws: coverage {np.mean(labels):.3f}, worst {min(labels):.3f}, "
            f"of accuracy {accuracy:.3f}, width {100 * width:.1f} points"
        )


def tokens(server, options):
    """By cl100k_base, which litellm bundles, with the 7 tokens that OpenAI's chat format adds to one message."""
    import litellm

    lines = (options.shared / "data" / "trec-train.label").read_text("latin-1").splitlines()
    trec = [(line.partition(" ")[2], line.partition(":")[0]) for line in lines]
    with (options.shared / "data" / "banking77-test.csv").open(encoding="utf-8", newline="") as file:
        banking = list(csv.reader(file))[1:]
    for name, rows in {"TREC": trec, "BANKING77": banking}.items():
        asked = ("What is this question about?", [text for text, _ in rows])
        kinds = Literal[tuple(sorted({label for _, label in rows}))]
        server.sub, server.requests = by_record(dict(rows).get), []
        guess = llm_map.estimate(*asked, returns=kinds)
        assert not llm_map(*asked, returns=kinds).failures
        read = sum(litellm.token_counter(messages=seen.body["messages"]) for seen in server.requests)
        written = sum(len(litellm.encode(text=server.sub(seen))) for seen in server.requests)
        print(
            f"{name}, {len(rows):,} questions: {guess.calls} calls estimated and {len(server.requests)} made; "
            f"in {guess.input_tokens:,} for {read:,} ({guess.input_tokens / read - 1:+.0%}); "
            f"out {guess.output_tokens:,} for {written:,} ({guess.output_tokens / written - 1:+.0%})"
        )


def million(server, _):
    kinds = Literal["a", "b", "c", "d"]
    said = np.random.default_rng(0).choice(list("abcd"), 10**6, p=[0.5, 0.3, 0.19, 0.01])
    records = [f"{label} is the label of record {at}" for at, label in enumerate(said)]
    server.sub = by_record(lambda text: text[0])
    llm_map("Warm up.", records[:10], returns=kinds).counts()
    with tempfile.TemporaryDirectory() as folder:
        rlm.configure(trace_dir=folder)
        began = time.process_time()
        with measured() as mapping:
            batch = llm_map("Label.", records, returns=kinds, sample=2000)
        between = time.process_time()
        with measured() as counting:
            found = batch.counts()
        spent = {"llm_map": (mapping, between - began), "counts": (counting, time.process_time() - between)}
        sizes = {path.name: path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()}
        rlm.configure(trace_dir=None)
    for name, (figures, processor) in spent.items():
        print(f"{name}: {figures['seconds']:.2f} s, {processor:.2f} s of CPU, {figures['megabytes']:.0f} MB")
    print(f"Bytes stored: {sizes}. Shares in points:")
    shares = found.assign(true=pd.Series(said).value_counts(), width=found.high - found.low) / 10**4
    print(shares.drop(columns="labelled").round(2).to_string())


def main():
    parts = {part.__name__: part for part in (million, tokens, coverage, designs, changes)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sets", nargs="+", default=["trec", "banking77", "refunds"])
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--shared", type=Path, default=Path(__file__).resolve().parents[3] / "shared")
    options = parser.parse_args()
    if not options.shared.is_dir():
        parser.error(f"{options.shared} is missing: give the folder of cases/ and data/ with --shared")
    server = Server()
    rlm.configure(**server.settings, trace_dir=None, quiet=True)
    for name in options.only:
        parts[name](server, options)
    server.close()


if __name__ == "__main__":
    main()
