"""Wherever a long text is cut for show, no part of a key is left."""

import pytest

from rlm_kernel import values
from rlm_kernel.answers.quotes import quote
from rlm_kernel.inputs.description import describe
from rlm_kernel.repl.capture import bundle_of
from rlm_kernel.support import masking
from rlm_kernel.support.text import clip, head

KEY = "sk-" + "QZ" * 50


def around_a_quote(text):
    found = quote.cut(f"{text}said{text}", len(text), len(text) + 4)
    return found.before + found.after


CUTS = {
    "head": lambda text: head(text, 1000),
    "clip": lambda text: clip(text, 2000),
    "preview": lambda text: values.preview(text, 1000),
    "description": describe,
    "result": lambda text: bundle_of(text, 3000, None)["text/plain"],
    "quote": around_a_quote,
}


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_a_text_full_of_keys_shows_none_in_part(monkeypatch, cut):
    monkeypatch.setattr(masking, "_known", (KEY,))
    for space in range(1, 40):
        assert "QZ" not in cut(f"{KEY}{' ' * space}" * 500)


def test_a_text_with_no_key_is_cut_at_the_limit():
    for length in (9, 10, 11, 10 + masking.LONGEST, 11 + masking.LONGEST, 5000):
        text = "".join(chr(97 + at % 26) for at in range(length))
        assert head(text, 10) == (text if length <= 10 else text[:10] + "…")
        assert (masking.start_of(text, 10), masking.end_of(text, 10)) == (text[:10], text[-10:])
