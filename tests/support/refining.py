"""Simulates the refining of a question through its public names. Replies are scripted, and a lookup plays the person."""

import io
import json
from collections import Counter
from contextlib import redirect_stderr
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd

from helpers import by_record
from rlm_kernel import Batch, llm_map
from rlm_kernel.audit import intervals


def from_confusions(cells):
    """The true labels and a labeller's, from rows of `[true label, label given, records]`."""
    return np.array([(truth, said) for truth, said, count in cells for _ in range(count)]).T


def reworded(truth, said, seed=0):
    """A made-up second labeller, which mends half of the mistakes and makes a quarter as many new ones."""
    chance, wrong = np.random.default_rng(seed), truth != said
    better = np.where(wrong & (chance.random(len(said)) < 0.5), truth, said)
    spoilt = ~wrong & (chance.random(len(said)) < wrong.mean() / 4)
    return np.where(spoilt, chance.permutation(said), better)


def gain(truth, old, new, draws, checks=100):
    """The share that differs, how often `gain` held the truth, and its width over that of as many uniform checks."""
    gains = (new == truth).astype(int) - (old == truth)
    records, returns = (
        list(map(str, range(len(truth)))),
        Literal[tuple(np.unique([truth, old, new]).tolist())],
    )
    chance, found, uniform = np.random.default_rng(0), [], []
    for draw in range(draws):  # Each name has a draw of its own.
        name = f"draw-{chance.integers(2**60)}-{draw}"
        first, second = (
            Batch.from_labels(records, each.tolist(), returns=returns, name=name) for each in (old, new)
        )
        found.append(second.compare(first, checks, judge=dict(enumerate(truth.tolist()))).gain)
        sample = Counter(chance.choice(gains, checks, replace=False).tolist())
        uniform.append(intervals.net_gain(sample, 0, [], len(gains)))
    (_, low, high), (_, widest_low, widest_high) = np.transpose(found), np.transpose(uniform) / len(gains)
    true = round(gains.mean(), 12)
    covered = np.mean((low.round(12) <= true) & (true <= high.round(12)))
    return np.mean(old != new), covered, np.mean(high - low) / np.mean(widest_high - widest_low)


def after_pasting(server, truth, said, draws, checks=100):
    """Audit, paste each disagreement into the prompt, which mends those records and no others, and audit again.

    Gives how often the accuracy's interval held that of the records which were not tuned on and that of all, and
    how often the intervals of the counts, and of precision and recall, held theirs.
    """
    records, labels = [f"record {at}" for at in range(len(truth))], np.unique([truth, said]).tolist()
    known, pasted, held = dict(enumerate(truth.tolist())), set(), []

    def answer(record):
        at = int(record.split()[1])
        return (truth if at in pasted else said)[at].item()

    server.sub = by_record(answer)
    for draw in range(draws):
        options = {"returns": Literal[tuple(labels)], "name": f"pasted-{len(truth)}-{draw}", "quiet": True}
        pasted.clear()
        with redirect_stderr(io.StringIO()):
            first = llm_map("Label.", records, **options).audit(checks, judge=known, coder="script")
            pasted.update(first.disagreements.index)
            batch = llm_map(f"Label. Examples: {first.disagreements.to_csv()} ({draw})", records, **options)
            second = batch.audit(checks, judge=known, coder="script")
        fresh = np.ones(len(truth), bool)
        fresh[first.verdicts.index] = False
        assert fresh[second.verdicts.index].all()
        right, (_, low, high) = truth == said, second.accuracy
        counts, by_label = batch.counts(), second.by_label()
        true = np.array([(truth == label).sum() for label in labels])
        hits, given, having = (
            np.array([(fresh & chosen & (column == label)).sum() for label in labels])
            for chosen, column in ((right, said), (True, said), (True, truth))
        )
        held.append(
            [
                low <= right[fresh].mean() <= high,
                low <= (right.sum() + len(pasted)) / len(truth) <= high,
                np.mean((counts.low <= true) & (true <= counts.high)),
                *(
                    np.mean((by_label[f"{name}_low"] <= share) & (share <= by_label[f"{name}_high"]))
                    for name, share in (("precision", hits / given), ("recall", hits / having))
                ),
            ]
        )
    return np.mean(held, axis=0)


def read(shared):
    """People's and models' stars; by title, the true labels with two labellers'; and the same with one's."""
    people, models = (
        pd.DataFrame(json.loads((shared / f"data/coders/{name}_annotations.json").read_text()))
        for name in ("human", "llm")
    )
    models = models.loc[people.index]
    stars = people.quantile(0.5, axis=1, interpolation="lower").astype(int).to_numpy()
    requests = pd.read_csv(shared / "data/politeness.csv")
    polite, said = (
        requests.Prediction_human.to_numpy() == 1,
        (requests["Prediction_gpt-4o"] == "polite").to_numpy(),
    )
    pairs = {
        f"stars, {a} and {b}": (stars, models[a].to_numpy(), models[b].to_numpy())
        for a, b in combinations(models, 2)
    }
    sure = said & (requests["Confidence_gpt-4o"] > 0.85).to_numpy()
    pairs["politeness, GPT-4o and GPT-4o where it is sure"] = (polite, said, sure)
    singles = {"stars, gpt-4o": (stars, models["gpt-4o"].to_numpy()), "politeness": (polite, said)}
    for name, cells in json.loads((shared / "cases/confusions.json").read_text()).items():
        truth, given = singles[name] = from_confusions(cells)
        pairs[f"{name}, a classifier and a made-up rewording"] = (
            truth,
            given,
            reworded(truth, given),
        )
    return people, models, pairs, singles
