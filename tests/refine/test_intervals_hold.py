"""A quick, seeded version of tests/benchmarks/refine.py. Replies are scripted."""

from statistics import mean

import pytest
import refining

from helpers import shared, sized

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


@pytest.mark.full_size
def test_both_hold_on_real_models_labels(server):
    _, _, pairs, singles = refining.read(shared("coders").parents[1])
    found = [refining.gain(*labels, 5 if len(labels[0]) > 1000 else 15) for labels in pairs.values()]
    assert mean(covered for _, covered, _ in found) >= 0.93
    assert all(width <= 0.6 for differ, _, width in found if differ <= 1 / 3)
    held = [
        refining.after_pasting(server, *singles[name], 12) for name in ("stars, gpt-4o", "politeness", "trec")
    ]
    assert mean(accuracy for accuracy, *_ in held) >= 0.92
