"""`distill=`: chooses the records that the model labels, and has a classifier label the rest.

Each choice follows from the records' hashes and the model's answers, so a rerun asks for the same records.
docs/cost.md explains the method.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy
from scipy import sparse, stats
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.svm import LinearSVC

from ..audit.intervals import NONE
from ..support.text import encodable
from .sizes import FIRST, tested_for

# The most records whose features are held. Any others are read once, by the finished classifier.
_POOL = 20_000
_CHUNK, _CHARS = 2000, 1000
_STEP, _GROWTH = 150, 0.15  # A round has at least so many records, and this share of those that are paid for.
_LOST = 0.05  # Rounds go on while the last one found this share of any label's records to be mislabelled.
_COUNTS = {"n_features": 2**16, "alternate_sign": False, "norm": None, "dtype": numpy.float32}
_WORDS = HashingVectorizer(ngram_range=(1, 2), **_COUNTS)
_LETTERS = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 4), **_COUNTS)

Read = Callable[[Sequence[int]], list[str]]  # Gives the texts of some records.
Ask = Callable[[Sequence[int]], list[int]]  # Gives the numbers of the model's labels, or NONE for a failure.


class Prediction(NamedTuple):
    """The classifier's `labels` for all records. It is trusted with those that are `left`, as the `tested` showed."""

    labels: Any
    left: Any
    tested: Any


class _Classifier:
    """A linear SVM on the words and letters of a pool of records."""

    def __init__(self, read: Read, pool: Any) -> None:
        self._read, self._weights = read, TfidfTransformer(sublinear_tf=True)
        counts = sparse.vstack(
            [self._counts(pool[at : at + _CHUNK]) for at in range(0, len(pool), _CHUNK)], "csr"
        )
        self.pool = self._weights.fit(counts).transform(counts, copy=False)

    def _counts(self, records: Any) -> Any:
        texts = [encodable(text[:_CHARS]) for text in self._read(records.tolist())]
        return sparse.hstack([_WORDS.transform(texts), _LETTERS.transform(texts)], "csr")

    def features(self, records: Any) -> Any:
        return self._weights.transform(self._counts(records), copy=False)

    def learn(self, places: Any, labels: Any) -> None:
        """From the records at these places in the pool."""
        self._only = None if len(set(labels)) > 1 else max(labels, default=0)
        if self._only is None:
            self._svm = LinearSVC(C=1, class_weight="balanced", dual=True, tol=1e-2, random_state=0).fit(
                self.pool[places], labels
            )

    def guess(self, features: Any) -> tuple[Any, Any]:
        """Each record's label, and by what margin."""
        if self._only is not None:
            return numpy.full(features.shape[0], self._only), numpy.zeros(features.shape[0])
        scores = self._svm.decision_function(features)
        scores = numpy.column_stack([-scores, scores]) if scores.ndim == 1 else scores
        second, first = numpy.partition(scores, -2)[:, -2:].T
        return self._svm.classes_[scores.argmax(1)], first - second


def _hashes(keys: Iterable[str]) -> Any:
    """Two random numbers for each record."""
    found = (blake2b(key.encode(), digest_size=16).digest() for key in keys)
    return numpy.fromiter(found, "V16").view(">u8").reshape(-1, 2)


def predict(keys: Iterable[str], read: Read, ask: Ask, target: float) -> Prediction:
    """Records are numbers from 0, in the order of their `keys`."""
    hashes = _hashes(keys)
    pool = hashes[:, 0].argsort()[:_POOL]
    ask(pool[: FIRST + tested_for(target)].tolist())  # All that is sure to be needed, at once.
    classifier, taught = _Classifier(read, pool), numpy.full(len(pool), NONE)

    def retrained(places: Any, labels: Any) -> tuple[Any, Any]:
        taught[places] = labels
        classifier.learn(known := numpy.flatnonzero(taught != NONE), taught[known])
        return classifier.guess(classifier.pool)

    found = _rounds(
        numpy.arange(FIRST), len(pool), lambda places: ask(pool[places].tolist()), retrained, target
    )
    labels, margins = numpy.full(len(hashes), NONE), numpy.zeros(len(hashes))
    if len(pool) == len(hashes):
        labels[pool] = found.labels
        return Prediction(labels, pool[found.left], pool[found.tested])
    for at in range(0, len(hashes), _CHUNK):
        chunk = numpy.arange(at, min(at + _CHUNK, len(hashes)))
        labels[chunk], margins[chunk] = classifier.guess(classifier.features(chunk))
    # The pool has lost its hard records, so the test needs an order of its own.
    order = hashes[:, 1].argsort()
    paid = numpy.flatnonzero(numpy.isin(order, numpy.delete(pool, found.left)))
    guesses = labels[order], margins[order]
    found = _rounds(paid, len(order), lambda places: ask(order[places].tolist()), lambda *_: guesses, target)
    return Prediction(labels, order[found.left], order[found.tested])


def _rounds(
    new: Any,
    total: int,
    ask: Callable[[Any], list[int]],
    guess: Callable[[Any, Any], tuple[Any, Any]],
    target: float,
) -> Prediction:
    """Pay for the `new` records and then for the least sure, until the rest are shown to be right often enough.

    Records are places in a random order. So the first that are left are a random sample of those, and the test.
    """
    is_left, size = numpy.ones(total, bool), tested_for(target)
    # Each round is another chance to pass by luck, so they share the 5%.
    chance = 0.05 / (1 + math.log(max(total / len(new), 1)) / math.log(1 + _GROWTH))
    labels = None
    while True:
        said = numpy.array(ask(new))
        is_left[new] = False
        is_losing = labels is None or _loses_a_label(labels, labels[new], said)
        labels, margins = guess(new, said)
        left = numpy.flatnonzero(is_left)
        tested, left = left[:size], left[size:]
        wrong = int((numpy.array(ask(tested)) != labels[tested]).sum())
        worst_rate = stats.beta.ppf(1 - chance, wrong + 1, max(len(tested) - wrong, 1e-9))
        most_mistakes = worst_rate * (len(left) + size) - wrong  # The tested keep the model's labels.
        if not len(left) or (most_mistakes <= (1 - target) * total and not is_losing):
            return Prediction(labels, left, tested)
        step = max(_STEP, total // 100, math.ceil(_GROWTH * (total - is_left.sum())))
        new = numpy.flatnonzero(is_left)[margins[is_left].argsort(kind="stable")[:step]]


def _loses_a_label(labels: Any, guessed: Any, said: Any) -> bool:
    """Overall agreement can be high while a rare label is half lost. Its records then turn up among the unsure."""
    sizes, missed = Counter(labels.tolist()), Counter(said[(said != guessed) & (said != NONE)].tolist())
    by_chance = math.sqrt(2 * len(missed))  # Among many labels, some have a few misses in any round.
    return any(count > max(_LOST * sizes[label], by_chance) for label, count in missed.items())
