"""Measures LOTUS's `sem_join` beside `llm_match`, and BARGAIN on the labels of distill.py. No model is used.

    python tests/benchmarks/peers.py --shared FOLDER [--only join cascade] [--seeds 5]

Use a separate environment that has this package, aiohttp and scikit-learn, since LOTUS wants older pandas:

    pip install bargain==0.1.3 backoff faiss-cpu litellm pillow 'numpy<2' 'pandas<3'
    pip install --no-deps lotus-ai==1.2.4

The join is LOTUS's default, a call for each pair. Its optional cascade needs embeddings and is not measured.
"""

import argparse
import os
import re
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

sys.path.append(str(Path(__file__).parents[1] / "support"))
import choosers
import distilling

from loopback import Server


def join(options):
    """30 random left names, by 40 right ones that include their matches. Both judges are perfect."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    sys.modules["torch"] = sys.modules["sentence_transformers"] = MagicMock()  # Imported, but not used.
    import litellm
    import lotus

    litellm.suppress_debug_info = True
    left, right, truth = choosers.read(options.shared / "data" / "matching", "abt-buy")
    left = left[list(truth)].sample(30, random_state=0)
    truth = {at: truth[at] for at in left.index}
    wanted = sorted(set().union(*truth.values()))
    others = right.drop(wanted).sample(40 - len(wanted), random_state=0)
    right = pd.concat([right[wanted], others]).sort_index()
    is_same = choosers.same_texts(left, right, truth)
    with tempfile.TemporaryDirectory() as folder, closing(Server()) as server:

        def report(title, pairs):
            true = sum(is_same(*pair) for pair in pairs)
            print(f"{title}: {len(server.requests):,} calls, {choosers.tokens(server):,} tokens")
            print(f"  {true} true and {len(pairs) - true} false pairs, of {len(wanted)} to find")

        os.environ.update(server.environment, RLM_TRACE_DIR=folder, RLM_QUIET="1")
        found = zip(left, choosers.match(server, left, right, truth, cache=False), strict=True)
        report("llm_match", [(text, right[at]) for text, at in found if at is not None])
        server.requests = []
        server.sub = lambda seen: f"Answer: {is_same(*re.findall('«(.*?)»', seen.prompt))}"
        model = lotus.models.LM("openai/gpt-4o-mini", api_base=server.url, api_key="none")
        lotus.settings.configure(lm=model)
        found = left.to_frame("abt").sem_join(right.to_frame("buy"), "{abt} and {buy} are the same product")
        report("sem_join", list(zip(found.abt, found.buy, strict=True)))


def bargain(labels, features, seed, taught=1000):
    """The target is 0.95 of the untaught records, and then 0.95 of all, which is what `distill` promises."""
    from BARGAIN import BARGAIN_A, Oracle, Proxy

    first, rest = np.split(np.random.default_rng(seed).permutation(len(labels)), [taught])
    svm = LinearSVC(random_state=seed).fit(features[first], labels[first])
    said, margins = svm.predict(features), svm.decision_function(features)
    sure = abs(margins) if margins.ndim == 1 else np.diff(np.sort(margins)[:, -2:]).ravel()
    proxy, oracle = Proxy(verbose=False, max_workers=1), Oracle(verbose=False, max_workers=1)
    proxy.proxy_func = lambda at: (said[at], sure[at])
    oracle.oracle_func = lambda at, guess: (guess == labels[at], labels[at])
    for scope, target in (("the rest", 0.95), ("all", 1 - 0.05 * len(labels) / len(rest))):
        found = BARGAIN_A(proxy, oracle, target=target, delta=0.05, verbose=False, seed=seed).process(rest)
        paid, agreed = taught + oracle.get_number_preds(), taught + (labels[rest] == found).sum()
        yield {"0.95 of": scope, "paid": paid / len(labels), "agreement": agreed / len(labels)}


def cascade(options):
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    tasks = distilling.read(options.shared / "data")
    features = make_union(words, letters).fit_transform(tasks["77 intents"].index)
    for title in ("card or not", "77 intents"):
        labels = tasks[title].to_numpy(str)
        found = pd.DataFrame(row for seed in range(options.seeds) for row in bargain(labels, features, seed))
        print(f"BARGAIN, {title}, {len(labels):,} records")
        print(found.groupby("0.95 of").agg(["mean", "min", "max"]).round(4).to_string(), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=["join", "cascade"])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    for name in options.only:
        {"join": join, "cascade": cascade}[name](options)


if __name__ == "__main__":
    main()
