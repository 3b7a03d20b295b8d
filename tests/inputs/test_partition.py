"""`partition`: its pieces, their overlap and their places."""

import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopback import repl
from rlm_kernel import ConfigError, Scripted, llm_map, partition, rlm

texts, separators = st.text("ab \né", max_size=80), st.sampled_from(["\n", "\n\n", "ab", "aa", " "])


@given(texts, st.integers(1, 20), separators)
def test_pieces_join_back_and_end_at_the_last_separator(text, size, separator):
    pieces = partition(text, size, separator=separator)
    assert "".join(pieces) == text
    for piece in pieces[:-1]:
        room = text[piece.start : piece.start + size]
        assert piece == ("".join(room.rpartition(separator)[:2]) or room)


@given(texts, st.integers(1, 20), st.integers(0, 19), separators)
def test_overlapping_pieces_lose_nothing_and_always_advance(text, size, overlap, separator):
    overlap, start, end = overlap % size, -1, 0
    for piece in partition(text, size, separator=separator, overlap=overlap):
        assert len(piece) <= size and text.startswith(piece, piece.start)
        assert start < piece.start and end - overlap <= piece.start <= end < piece.start + len(piece)
        assert piece.line == text.count("\n", 0, piece.start) + 1
        start, end = piece.start, piece.start + len(piece)
    assert end == len(text)


@given(texts, st.integers(3, 20))
def test_a_piece_of_a_piece_has_its_place_in_the_whole_even_after_pickling(text, size):
    for piece in pickle.loads(pickle.dumps(partition(text, size))):
        for part in partition(piece, 3, overlap=1):
            assert text.startswith(part, part.start) and part.line == text.count("\n", 0, part.start) + 1


def test_pieces_are_str_in_json_stored_values_and_the_cache():
    pieces = partition("a\nb\n", 2)
    assert json.dumps(pieces) == json.dumps(["a\n", "b\n"])
    run = rlm.run("Cut.", "a\nb\n", model=Scripted([repl("first = partition(context, 2)[0]\nRETURN(first)")]))
    assert run.stored_value["type"] == "str" and type(rlm.load(run.path).value) is str
    rlm.configure(model=Scripted(["x", "y"]), cache=True)
    assert llm_map("Say.", ["a\n", "b\n"], per_call=1) == llm_map("Say.", pieces, per_call=1)


@pytest.mark.parametrize("overlap", [-1, 5, 0.5, True, None])
def test_an_overlap_that_cannot_advance_is_refused(overlap):
    with pytest.raises(ConfigError, match="overlap must be"):
        partition("text", 5, overlap=overlap)
