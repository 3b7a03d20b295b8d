"""Which parts of a reply run. The cases are model-written."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlm_kernel.run.loop.replies import parse
from rlm_kernel.support.text import fenced

CASES = [
    json.loads(line) for line in (Path(__file__).parents[1] / "cases/replies.jsonl").read_text().splitlines()
]
FRAGMENTS = [
    "```",
    "````",
    "~~~",
    "repl",
    "python",
    "\n",
    "\r\n",
    " ",
    "x = 1",
    "<think>",
    "</think>",
    '"""',
    "> ",
    "1. ",
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_case(case):
    parsed = parse(case["reply"], case.get("finish_reason", "stop"))
    assert parsed.blocks == case["blocks"]
    assert parsed.blocks or parsed.notes


@given(st.lists(st.sampled_from(FRAGMENTS)).map("".join), st.sampled_from(["stop", "length"]))
def test_any_reply_gives_blocks_or_a_reason(reply, finish):
    parsed = parse(reply, finish)
    assert parsed.blocks or parsed.notes
    assert len(parsed.prose) == len(parsed.blocks) + 1


@given(st.lists(st.lists(st.sampled_from(FRAGMENTS)).map("".join), min_size=1, max_size=4))
def test_fenced_code_comes_back_whatever_its_strings_hold(texts):
    blocks = [f"text = {text!r}" for text in texts]
    assert parse("\nThen:\n".join(fenced(block, "repl") for block in blocks)).blocks == blocks


@pytest.mark.parametrize(
    ("piece", "times"), [("a line\n", 430_000), (" ", 16_000), ("`", 16_000), ("~ ", 8000), ("> ", 8000)]
)
def test_a_block_is_found_after_long_prose(piece, times):
    assert parse(f"So{piece * times}.\n```repl\nx = 1\n```").blocks == ["x = 1"]
