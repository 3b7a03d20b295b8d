"""Scorers, Oolong's rules, and the intervals of a report."""

import json
import random
from datetime import date, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import ROOT
from rlm_kernel import ConfigError
from rlm_kernel.evals import oolong_rules, scorers, statistics

CASES = [json.loads(line) for line in (ROOT / "tests/cases/oolong-scores.jsonl").read_text().splitlines()]
LABEL = "Give your final answer in the form 'Label: answer' with one of: description and abstract concept."
BEFORE = (
    "Give your final answer in the form 'Answer: ham is [X] before 2023-01-01', where [X] is 'more common'."
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['answer']}-{case['reply']}")
def test_a_reply_scores_as_under_the_official_evaluator(case):
    if case["set"] == "real":
        assert oolong_rules.score_real_reply(case["reply"], case["answer"]) == case["score"]
        formatted = oolong_rules.real(case["reply"], case["answer"])
    else:
        assert (
            oolong_rules.score_synth_reply(case["reply"], case["answer"], case["answer_type"])
            == case["score"]
        )
        formatted = oolong_rules.Synth("?", case["answer_type"])(case["reply"], case["answer"])
    assert formatted >= case["score"]


@pytest.mark.parametrize(
    ("value", "question", "kind", "gold", "score"),
    [
        (5, "", "NUMERIC", "[5]", 1),
        (6.0, "", "NUMERIC", "[5]", 0.75),
        (10**400, "", "NUMERIC", "[5]", 0),
        (["spam"], LABEL, "LABEL", "['spam']", 1),
        (["ham", "spam"], LABEL, "LABEL", "['spam']", 0),
        ("description and abstract concept", LABEL, "LABEL", "['description and abstract concept']", 1),
        ("Spam", LABEL, "LABEL", "['spam']", 0),
        ("more common than", BEFORE, "COMPARISON", "['more common']", 1),
        ("ham is less common than spam", "", "COMPARISON", "['less common than']", 1),
        (date(2023, 4, 9), "", "DATE", "[datetime.date(2023, 4, 9)]", 1),
        (datetime(2023, 4, 9), "", "DATE", "[datetime.date(2023, 4, 9)]", 1),
        (None, "", "NUMERIC", "[0]", 0),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_returned_value_is_put_in_the_form_that_synth_asks_for(value, question, kind, gold, score):
    assert oolong_rules.Synth(question, f"ANSWER_TYPE.{kind}")(value, gold) == score


@pytest.mark.parametrize(
    ("value", "gold", "score"),
    [(114, "114", 1), ("112", "114", 0.5625), (["Fly", "Bless"], "Bless, Fly", 1), (["Fly"], "fly", 1)],
)
def test_a_returned_value_is_boxed_for_real(value, gold, score):
    assert oolong_rules.real(value, gold) == score


@pytest.mark.parametrize(
    ("name", "answer", "expected", "score"),
    [
        ("auto", "Of the 300 tickets, **1,204**.", 1204, 1),
        ("auto", "12 or maybe 13", 12, 0),
        ("auto", 12.0, 12, 1),
        ("auto", 0.1 + 0.2, 0.3, 1),
        ("auto", 12, "12", 1),
        ("auto", "It is Paris.", "paris", 1),
        ("auto", "It is not known.", "no", 0),
        ("auto", "首都は東京です", "東京", 1),
        ("auto", "-12", "12", 0),
        ("auto", "It is 12.5", "12", 0),
        ("auto", {"ham": 3, "spam": 2}, "spam", 0),
        ("auto", '{"b": 2, "a": 1}', {"a": 1, "b": 2}, 1),
        ("auto", "", 0, 0),
        ("exact", " New  York\n", "new york", 1),
        ("exact", "It is Paris", "Paris", 0),
        ("number", "from 3 to -4.5", "-4.5", 1),
        ("number", "pages 3-4", 4, 1),
        ("number", 12345678901234567, 12345678901234568, 0),
        ("f1", "red green", "green blue", 0.5),
        ("needle", "It is 1234567.", "1234567", 1),
        ("needle", "hay " * 500 + "1234567", "1234567", 0),
    ],
    ids=lambda each: str(each)[:20],
)
def test_named_scorers(name, answer, expected, score):
    assert scorers.find(name)(answer, expected) == score


@given(JSON, JSON, st.sampled_from(["auto", "exact", "contains", "f1", "oolong-real"]))
def test_no_answer_breaks_a_scorer(answer, expected, name):
    assert scorers.judge(scorers.find(name), answer, expected)[1] is None


@given(JSON, st.sampled_from(["auto", "exact", "contains", "f1"]))
def test_the_expected_answer_itself_scores_one(value, name):
    assert scorers.find(name)(value, value) == 1


@given(JSON, st.sampled_from([case for case in CASES if case["set"] == "synth"]))
def test_no_answer_breaks_the_synth_scorer(answer, case):
    assert 0 <= oolong_rules.Synth(LABEL, case["answer_type"])(answer, case["answer"]) <= 1


def test_a_scorer_comes_from_a_file_or_a_module():
    Path("mine.py").write_text("def half(answer, expected):\n    return 0.5\n")
    assert scorers.find("mine.py:half")(1, 2) == 0.5
    assert scorers.find("operator:eq")(1, 1)
    for name, said in [
        ("exakt", "Did you mean exact"),
        ("mine.py:whole", "no function"),
        ("no.py:f", "Cannot"),
    ]:
        with pytest.raises(ConfigError, match=said):
            scorers.find(name)


@pytest.mark.parametrize("scorer", [lambda *_: 1 / 0, lambda *_: 7, lambda *_: None, lambda *_: float("nan")])
def test_a_faulty_scorer_gives_zero_and_the_reason(scorer):
    score, problem = scorers.judge(scorer, 1, 1)
    assert score == 0
    assert problem.startswith("The scorer")


def test_intervals_match_their_formulas():
    assert statistics.mean([1] * 8 + [0] * 2) == pytest.approx((0.8, 0.490, 0.943), abs=1e-3)
    assert statistics.mean([1] * 5) == pytest.approx((1, 0.566, 1), abs=1e-3)
    # With b = 6.5, c = 2.5 and n = 22: (b - c) / n, plus or minus 1.96 sqrt(b + c - (b - c)^2 / n) / n.
    assert statistics.difference([1] * 6 + [-1] * 2 + [0] * 12) == pytest.approx(
        (0.2, -0.074, 0.438), abs=1e-3
    )


@pytest.mark.parametrize("truth", [0.05, 0.5, 0.9])
def test_the_intervals_cover_the_truth_about_95_times_in_100(truth):
    chance = random.Random(1)
    samples = [[chance.random() < truth for _ in range(30)] for _ in range(1001)]
    means = [statistics.mean(sample) for sample in samples]
    gaps = [
        statistics.difference([a - b for a, b in zip(*samples[at : at + 2], strict=True)])
        for at in range(1000)
    ]
    assert sum(each.low <= truth <= each.high for each in means) > 920
    assert sum(each.low <= 0 <= each.high for each in gaps) > 920


def test_percentiles_are_values_that_were_seen():
    assert [statistics.percentile(range(10, 0, -1), percent) for percent in (1, 50, 90, 99)] == [1, 5, 9, 10]
