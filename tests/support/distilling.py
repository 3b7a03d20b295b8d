"""Distils known labels through the public names. Replies are scripted to repeat those labels."""

import random
from typing import Literal

import pandas as pd

from helpers import by_record
from rlm_kernel import llm_map

_TOPICS = {
    "card": "card pin contactless plastic chip",
    "transfer": "transfer wire payee iban sending",
    "refund": "refund reimburse returned merchant",
}
_FILLER = "the my a is was not please why how when help today again account app money bank still".split()  # noqa: SIM905


def made_up(count, seed=0):
    """Distinct texts with their labels. One in twenty says nothing of its own."""
    chance, found = random.Random(seed), {}
    while len(found) < count:
        [label] = chance.choices(list(_TOPICS), [60, 37, 3])
        words = chance.choices(_FILLER, k=9) + chance.choices(
            _TOPICS[label].split(), k=int(chance.random() > 0.05)
        )
        found[" ".join(chance.sample(words, len(words)))] = label
    return pd.Series(found)


def read(data):
    """By title, labels by distinct text."""
    files = (pd.read_csv(data / f"banking77-{part}.csv") for part in ("train", "test"))
    intents = pd.concat(files).drop_duplicates("text").set_index("text").category
    requests = pd.read_csv(data / "politeness.csv").drop_duplicates("Text").set_index("Text")
    return {
        "card or not": intents.str.contains("card").map({True: "card", False: "other"}),
        "refunds": intents.str.contains("efund").map({True: "refund", False: "other"}),
        "77 intents": intents,
        "politeness": requests["Prediction_gpt-4o"],
    }


def measure(server, labels, seed):
    """The draw goes by the hash of a record, so each text gets the seed as a last word."""
    known = {f"{text} #{seed}": label for text, label in labels.items()}
    server.sub, server.requests = by_record(known.get), []
    returns = Literal[tuple(sorted(set(labels)))]
    batch = llm_map(
        "Topic?", list(known), returns=returns, distill=0.95, per_call=90, cache=False, quiet=True
    )
    same, true = pd.Series(list(batch), labels.index) == labels, labels.value_counts()
    found = batch.counts().reindex(true.index)
    is_covered = ((found.low <= true) & (true <= found.high)) | (found.low.isna() & (found.labelled == true))
    return {
        "paid": sum(len(seen.records) or 1 for seen in server.requests) / len(labels),
        "agreement": same.mean(),
        "kept of the rarest": same[labels == true.idxmin()].mean(),
        "counts cover": is_covered.mean(),
    }
