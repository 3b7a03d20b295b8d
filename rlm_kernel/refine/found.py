"""A codebook that `llm_codebook` found, which displays with each label's share of the sample and examples."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any

from ..answers.codebook import Codebook
from ..answers.failure import Failure
from ..records.batch import Batch
from ..support.text import head, plural
from ..views.format import printable
from ..views.html import table
from ..views.html.markup import framed, tag

_EXAMPLES = 3
_EXAMPLE_CHARS = 75  # So that all of a label's examples fit into a table's cell.


class FoundCodebook(Codebook):
    """`labels` are the model's for the sampled `texts`, which were drawn from `total` records."""

    def __init__(
        self, book: Codebook, labels: Batch, texts: list[str], total: int, remarks: list[str]
    ) -> None:
        super().__init__(book)
        groups: dict[str, list[str]] = {label: [] for label in book}
        for label, text in zip(labels, texts, strict=True):
            if not isinstance(label, Failure):
                groups[label].append(text)
        answered = sum(map(len, groups.values()))
        shares = {label: f"{len(each) / answered:.1%}" if answered else "?" for label, each in groups.items()}
        self._rows = [(label, shares[label], book[label], _examples(groups[label])) for label in book]
        read = "all" if answered == total else f"{answered:,} of"
        self._title = (
            f"{plural(len(book), 'label')}, with their shares of {read} {plural(total, 'record')}. "
            f"{shares['other']} fell into other."
        )
        self._remarks = list(remarks)
        if failed := labels.failures:
            self._remarks.append(
                f"{plural(len(failed), 'sampled record')} failed, and count in no share. {failed[0].message}"
            )
        span = labels._ledger and labels._ledger.span  # In another kernel there is none, and the run says it.
        if span and span.model and span.model["caveat"]:
            self._remarks.append(span.model["caveat"])

    def __str__(self) -> str:
        lines = [self._title]
        for label, share, definition, examples in self._rows:
            lines += [f"{label} ({share}): {definition}", *(f"  - {each}" for each in examples)]
        return printable("\n".join([*lines, *self._remarks]))

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        cells = [(*row, "\n".join(f"• {each}" for each in examples)) for *row, examples in self._rows]
        caption = "print(repr(codebook)) gives it as code to paste and edit."
        shown = table.of_cells(["label", "share", "definition", "examples"], cells, caption)
        remarks = (tag("p.remark", remark) for remark in self._remarks)
        sheet = tag("div.sheet.codebook", tag("p", tag("b", self._title)), shown, remarks)
        return framed(sheet, "lanes", "table")


def _examples(texts: Iterable[str]) -> list[str]:
    distinct = dict.fromkeys(" ".join(head(text, _EXAMPLE_CHARS).split()) for text in texts)
    return list(islice(distinct, _EXAMPLES))
