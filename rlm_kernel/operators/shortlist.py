"""Finds the texts that are spelled most like each of some others, in sparse form and a chunk at a time."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import require
from ..records import readable

_CHARS = 120  # Of a record. A long description after its name would drown that.
_CHUNK = 500
_WORK = 2**31  # About the most pairs of texts that share a sequence of letters to look at, in a square job.
_MARKS = re.compile(r"[^\w\s]|_")


def spelled(record: Any, skipped: Sequence[str] = ()) -> str:
    """A record's values as plain words, without the `skipped` fields, accents or marks."""
    cells = (
        [cell for name, cell in record.items() if name not in skipped]
        if isinstance(record, dict)
        else [record]
    )
    text = " ".join(readable.text(cell)[:_CHARS] for cell in cells if cell is not None)
    return _MARKS.sub("", unicodedata.normalize("NFKD", text.casefold()))[:_CHARS]


class Shortlist:
    """Texts as weighted sequences of three and four letters.

    The weights go in coarse steps, so that a new text changes few shortlists, each of which is paid for again.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        numpy, self._text = require("numpy", "distill"), require("sklearn.feature_extraction.text", "distill")
        counts, size = self._counts(texts), 2 ** len(texts).bit_length()
        self._found_in = numpy.bincount(counts.indices, minlength=counts.shape[1])
        self._weights = numpy.log2(2 * size) - numpy.floor(numpy.log2(self._found_in + 1))
        self._by_sequence, self._most_work = self._weighted(counts).T.tocsr(), _WORK // size

    def _counts(self, texts: Sequence[str]) -> Any:
        options = {"alternate_sign": False, "norm": None, "binary": True, "dtype": "float32"}
        return self._text.HashingVectorizer(analyzer="char_wb", ngram_range=(3, 4), **options).transform(
            texts
        )

    def _weighted(self, counts: Any) -> Any:
        counts.data *= self._weights[counts.indices]
        return require("sklearn.preprocessing", "distill").normalize(counts, copy=False)

    def nearest(self, texts: Sequence[str], count: int) -> Iterator[list[int]]:
        """For each text, the positions of at most `count` that share something with it, the most alike first."""
        numpy = require("numpy", "distill")
        for start in range(0, len(texts), _CHUNK):
            asked = self._weighted(self._counts(texts[start : start + _CHUNK]))
            for first, end in zip(asked.indptr[:-1], asked.indptr[1:], strict=True):
                # In a large table the commonest sequences say least and cost most, so those go.
                found_in = self._found_in[asked.indices[first:end]]
                order = found_in.argsort(kind="stable")
                asked.data[first + order[1:][found_in[order].cumsum()[1:] > self._most_work]] = 0
            asked.eliminate_zeros()
            scores = asked @ self._by_sequence
            for first, end in zip(scores.indptr[:-1], scores.indptr[1:], strict=True):
                alike, places = scores.data[first:end], scores.indices[first:end]
                if len(alike) > count:
                    kept = alike >= numpy.partition(alike, -count)[-count]
                    alike, places = alike[kept], places[kept]
                yield places[numpy.lexsort((places, -alike))[:count]].tolist()
