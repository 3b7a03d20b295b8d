"""`compare` tells which of two batches is right more often, from where they differ. Replies are scripted."""

import math
import pickle
import re
from contextlib import closing
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Literal

import pandas as pd
import pytest
from person import Session

from helpers import by_record
from rlm_kernel import Batch, ConfigError, Scripted, llm_map

Topic = Literal["a", "b", "c"]
# A row is its true label, the old wording's, the new wording's and a number. The new fixes 60 and breaks 20.
KINDS = ["aaa"] * 280 + ["bbb"] * 20 + ["baa"] * 10 + ["bab"] * 60 + ["aab"] * 20 + ["cab"] * 10
ROWS = pd.Series([f"{kind} {n}" for n, kind in enumerate(KINDS)], index=range(1000, 1400))
TRUTH = ROWS.str[0]


@pytest.fixture(autouse=True)
def _by_wording(server):
    server.sub = lambda seen: by_record(lambda row: row[2 if "Better" in seen.prompt else 1])(seen)


def old(rows=ROWS, **options):
    return llm_map("Topic?", rows, **{"returns": Topic, "name": "topic"} | options)


def new(rows=ROWS, **options):
    return llm_map("Better topic?", rows, **{"returns": Topic, "name": "topic"} | options)


def test_with_every_difference_checked_the_gain_is_exact():
    found = new().compare(old(), judge=TRUTH)
    assert (found.fixed, found.broken, tuple(found.gain)) == (60, 20, (0.1, 0.1, 0.1))
    assert list(found.changed.columns) == ["record", "old", "new", "verdict"]
    assert list(found.changed.index) == list(range(1310, 1400))
    assert list(found.changed.loc[1399]) == ["cab 399", "a", "b", "c"]
    assert "is better" in repr(found) and "+10.0 points" in repr(found)
    assert tuple(old().compare(new(), judge=TRUTH).gain) == (-0.1, -0.1, -0.1)


def test_it_asks_only_where_they_differ_and_a_larger_n_goes_on():
    asked, first, second = [], old(), new()

    def judge(row):
        asked.append(row)
        return row[0]

    narrow = second.compare(first, 30, judge=judge).gain
    assert len(asked) == 30 and all(row[1] != row[2] for row in asked)
    found = second.compare(first, 70, judge=judge)
    assert len(asked) == len(set(asked)) == 70 and found.changed.verdict.isna().sum() == 20
    assert found.gain.low < found.gain.estimate < found.gain.high
    assert found.gain.high - found.gain.low < narrow.high - narrow.low


def test_records_are_matched_whatever_their_order_and_new_rows_are_left_out():
    more = pd.concat([ROWS[::-1], pd.Series(["bab new"], index=[7])])
    found = new(more).compare(old(), judge=more.str[0])
    assert found.gain.estimate == 0.1 and "Left out: 1 record" in " ".join(str(found).split())


def test_verdicts_that_were_tuned_on_count_only_for_their_own_records(capsys):
    first = old()
    seen = first.audit(200, judge=TRUTH, coder="ann").verdicts.index
    second, known = new(), ROWS[seen].str[:3].value_counts()
    right = known[["aaa", "bbb", "bab"]].sum()
    said = " ".join(capsys.readouterr().err.split())
    assert f"the model agrees on {right} " in said and "200 of them were seen while tuning" in said
    found = second.compare(first, 0)
    assert (found.fixed, found.broken) == (known["bab"], known["aab"])
    net, unknown = known["bab"] - known["aab"], 90 - known[["bab", "aab", "cab"]].sum()
    assert math.isnan(found.gain.estimate) and found.gain[1:] == (
        (net - unknown) / 400,
        (net + unknown) / 400,
    )
    asked = []
    assert second.compare(first, judge=lambda row: asked.append(row) or row[0]).gain.estimate == 0.1
    assert len(asked) == unknown and not set(asked) & set(ROWS[seen])


def test_an_audit_is_evidence_about_two_models_under_its_wording(server):
    server.sub = lambda seen: by_record(lambda row: row[2 if "other" in seen.body["model"] else 1])(seen)
    first = old()
    first.audit(200, judge=TRUTH, coder="ann")
    found = old(model="endpoint/other").compare(first, 0)
    estimate, low, high = found.gain
    assert estimate == pytest.approx((found.fixed - found.broken) / found.changed.verdict.count() * 90 / 400)
    assert estimate - 0.05 < low < estimate < high < estimate + 0.05


def test_corrections_that_were_picked_out_are_no_sample():
    first, second = old(name=None), new(name=None)
    first.correct(TRUTH[ROWS.str.startswith("bab")][:30])
    found = second.compare(first, 0)
    assert found.fixed == 30 and math.isnan(found.gain.estimate) and found.gain.low == -30 / 400
    assert "no random sample" in repr(found)


def test_two_pack_sizes_need_answers_of_their_own(server):
    server.sub = lambda seen: by_record(lambda row: row[2 if seen.prompt.count('"\n') < 9 else 1])(seen)
    packed = old(per_call=50)
    with pytest.raises(ConfigError, match="repeat=2"):
        old(per_call=4).compare(packed, judge=TRUTH)
    assert old(per_call=4, repeat=2).compare(packed, judge=TRUTH).gain.estimate == 0.1


def test_a_model_as_judge_is_asked_about_the_differences_alone():
    asked = []
    judge = Scripted(lambda prompt: asked.append(prompt) or re.search(r"(\w)\w\w \d+", prompt)[1])
    found = new().compare(old(), 25, judge=judge)
    assert len(asked) == 25 == found.changed.verdict.notna().sum()
    assert not Path("rlm-labels").exists() and "scripted" in repr(found)


def test_a_field_is_compared_with_whole_labels_of_another_type():
    Kind = Enum("Kind", {"A": "a", "B": "b"})

    @dataclass
    class Note:
        kind: Kind

    first = Batch.from_labels(["x", "y", "z"], ["a", "gone", "b"], returns=Literal["a", "b", "gone"])
    second = Batch.from_labels(["x", "y", "z"], [Note(Kind.A)] * 3, returns=Note)
    found = second.compare(first, judge={1: "a", 2: "b"}, field="kind")
    assert found.changed.drop(columns="record").to_numpy().tolist() == [
        ["gone", Kind.A, Kind.A],
        ["b", Kind.A, Kind.B],
    ]
    assert (found.fixed, found.broken) == (1, 1) and "not in the new type" in " ".join(str(found).split())


def test_text_stays_text_and_records_with_no_verdict_are_not_shown():
    rows = ["<b>one</b>", "<i>two</i>"]
    first, second = (Batch.from_labels(rows, [each] * 2, returns=bool, name="q") for each in (True, False))
    page = second.correct({0: False}).compare(first, 0)._repr_html_()
    assert (
        "&lt;b&gt;one" in page
        and "<b>one" not in page
        and "two" not in page.partition("</style>")[2].replace("the two", "")
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: new().compare(list(old())), "Batch.from_labels"),
        (lambda: new().compare(old(), -1), "at least 0"),
        (lambda: new().compare(old(ROWS + "!")), "no record in common"),
        (lambda: new().compare(pickle.loads(pickle.dumps(old()))), "a copy"),
        (lambda: new().compare(old()), "needs you"),
    ],
)
def test_what_cannot_be_compared_is_refused(call, message):
    with pytest.raises(ConfigError, match=message):
        call()


def test_equal_batches_need_no_review():
    found = old().compare(old())
    assert tuple(found.gain) == (0, 0, 0) and found.changed.empty and "same label to all 400" in repr(found)


def test_a_persons_verdicts_outlive_a_restart_and_are_not_asked_for_again():
    setup = f"""rows = {list(ROWS[280:])!r}
old, new = (llm_map(each, rows, returns=Literal['a', 'b', 'c'], name='topic') for each in ('Topic?', 'Better topic?'))"""
    Path("setup.py").write_text(setup)
    shown = []

    def press(row):
        shown.append(row)
        return "abc".index(row[0]) + 1

    with closing(Session()) as user:
        user.run("exec(open('setup.py').read())")
        gain = user.run("result = tuple(new.compare(old, 20).gain)", press)
    assert len(shown) == 20 and all(row[1] != row[2] for row in shown)
    with closing(Session()) as user:
        user.run("exec(open('setup.py').read())")
        assert (
            user.value("tuple(new.compare(old, 20).gain)")
            == gain
            == user.value("tuple(new.compare(old, 0).gain)")
        )
        assert user.value("new.counts().attrs['rests_on']") == "none checked"
        assert user.run("result = new.audit(120).checked", press) == 120
    assert len(shown) == len(set(shown)) == 120


def test_what_a_comparison_showed_is_no_evidence_for_the_next_wording():
    seen = new().compare(old(), judge=TRUTH).changed.index
    audit = llm_map("Best topic?", ROWS, returns=Topic, name="topic").audit(100, judge=TRUTH)
    assert audit.checked == 100 and not set(seen) & set(audit.verdicts.index)
