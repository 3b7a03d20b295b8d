"""Simulates `regress` on known labels: each draw takes the records anew, with replacement, and checks some."""

import io
from contextlib import redirect_stderr

import numpy as np
import pandas as pd
import refining

from rlm_kernel import Batch, ConfigError
from rlm_kernel.audit import intervals, linear

Z = 1.959964
PEER_DRAWS = 200  # PPI++ is slow.


def planted_trend(records=4000):
    """Made-up labels whose share rises by half a point a month, and a labeller that gets worse with time."""
    chance = np.random.default_rng(0)
    month = chance.integers(0, 24, records)
    truth = chance.random(records) < 0.05 + 0.005 * month
    return truth, truth ^ (chance.random(records) < 0.02 + 0.003 * month), month


def read(shared):
    """By title: the true values, a model's, and the term to fit them on."""
    requests, singles = pd.read_csv(shared / "data/politeness.csv"), refining.read(shared)[3]
    terms = {
        name: column for name, column in requests.filter(like="Feature").items() if column.mean() >= 0.02
    }
    terms |= {"length": requests.Text.str.len(), "log of length": np.log(requests.Text.str.len())}
    found = {name: (*singles["politeness"], column.to_numpy()) for name, column in terms.items()}
    people = refining.read(shared)[0]
    ids = people.index.str.partition("__").get_level_values(0)
    # CEBaB's ids end in 000000 for an original review, and otherwise the review is an edit of one.
    found["stars, on being an original"] = (*singles["stars, gpt-4o"], ids.str.endswith("000000"))
    found["stars, on the number of raters"] = (
        *singles["stars, gpt-4o"],
        people.notna().sum(axis=1).to_numpy(),
    )
    return found | {"a planted trend": planted_trend()}


def directly(truth, said, terms, drawn):
    """The slope's estimate and bounds as `regress` computes them, or NaN where it refuses."""
    none = np.zeros(len(truth), bool)
    evidence = intervals.Evidence(said, np.where(drawn, truth, np.nan), drawn, none, none)
    if linear.support(terms[drawn]).min() < linear.FEWEST:
        return [np.nan] * 3
    fit, labelled = linear.fit(terms, evidence), linear.weights(terms).T @ np.where(drawn, truth, said)
    return [each[1] for each in fit.figures(labelled, 0.95, 2)]


def through_public_names(truth, said, term, checked):
    """The same, and which records were checked. The checks are a person's, so they are corrections too."""
    name = f"fit-{hash(said.tobytes())}-{checked}"
    batch = Batch.from_labels(list(map(str, range(len(said)))), said.tolist(), returns=float, name=name)
    with redirect_stderr(io.StringIO()):
        slots = batch.audit(checked, judge=dict(enumerate(truth.tolist())), coder="ann").verdicts.index
    try:
        found = batch.regress(term).iloc[1, 1:].tolist()
    except ConfigError:
        found = [np.nan] * 3
    return found, np.isin(np.arange(len(said)), slots)


def checked_alone(truth, said, terms, drawn):
    """Least squares on the checked records, with HC3 errors."""
    weights = linear.weights(terms[drawn])
    fitted = weights.T @ truth[drawn]
    left = (truth[drawn] - terms[drawn] @ fitted) / (1 - (weights * terms[drawn]).sum(1)).clip(1e-6)
    half = Z * np.sqrt(left**2 @ weights[:, 1] ** 2)
    return fitted[1], fitted[1] - half, fitted[1] + half


def simulate(truth, said, term, checked, draws, peers=()):
    """Figures for the slope. All methods are judged on the draws that `regress` did not refuse."""
    truth, said, term = (np.asarray(each, float) for each in (truth, said, term))
    terms, chance = np.column_stack([np.ones(len(term)), term]), np.random.default_rng(checked)
    true, found = (
        linear.weights(terms)[:, 1] @ truth,
        {each: [] for each in (directly, checked_alone, *peers)},
    )
    raw = []
    for draw in range(draws):
        rows = chance.integers(0, len(truth), len(truth))
        if draw == 0:
            public, drawn = through_public_names(truth[rows], said[rows], term[rows], checked)
            np.testing.assert_allclose(
                directly(truth[rows], said[rows], terms[rows], drawn), public, atol=1e-9
            )
        own = directly(truth[rows], said[rows], terms[rows], drawn)
        for method, results in found.items() if not np.isnan(own[0]) else ():
            if method in peers and len(results) >= PEER_DRAWS:
                continue
            results.append(own if method is directly else method(truth[rows], said[rows], terms[rows], drawn))
        raw.append(np.polyfit(term[rows], said[rows], 1)[0])
    figures = {
        "share": term.mean() if set(term) == {0, 1} else np.nan,
        "refused": 1 - len(found[directly]) / draws,
    }
    if not found[directly]:
        return figures
    for method, results in found.items():
        estimate, low, high = np.transpose(results)
        name = "" if method is directly else f"{method.__name__} "
        figures[f"{name}coverage"], figures[f"{name}width"] = (
            np.mean((low <= true) & (true <= high)),
            np.mean(high - low),
        )
        figures[f"{name}error"] = np.mean(abs(estimate - true))
    # The checked records' intervals, all scaled by the least factor that gives them the same coverage.
    estimate, low, high = np.transpose(found[checked_alone])
    needed = np.sort(abs(estimate - true) / np.maximum((high - low) / 2, 1e-12))
    factor = needed[max(round(figures["coverage"] * len(needed)) - 1, 0)]
    return figures | {
        "width ratio": figures["width"] / (factor * figures["checked_alone width"]),
        "raw error": np.mean(abs(np.array(raw) - true)),
    }
