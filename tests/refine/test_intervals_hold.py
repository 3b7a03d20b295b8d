"""A quick, seeded version of tests/benchmarks/refine.py, on made-up labels. Replies are scripted."""

import refining

from helpers import sized

CELLS = [["a", "a", 400], ["a", "b", 50], ["b", "b", 250], ["b", "a", 90], ["c", "c", 80], ["c", "a", 130]]


def test_the_gain_holds_the_truth_and_is_narrower_than_with_uniform_checks():
    truth, said = refining.from_confusions(CELLS)
    differ, covered, width = refining.gain(
        truth, said, refining.reworded(truth, said), sized(quick=25, full=150)
    )
    assert 0.1 < differ < 1 / 3 and covered >= 0.92 and width <= 0.6


def test_an_audit_holds_the_truth_after_its_mistakes_were_pasted_into_the_prompt(server):
    held = refining.after_pasting(server, *refining.from_confusions(CELLS), sized(quick=10, full=60))
    assert min(held) >= sized(quick=0.8, full=0.9)
