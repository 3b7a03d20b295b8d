"""`llm_match`, `llm_dedupe` and `llm_top`. The names are made up, and replies are scripted."""

import random
from pathlib import Path

import choosers
import pandas as pd
import pytest

from helpers import shared
from loopback import repl
from rlm_kernel import CallError, ConfigError, Scripted, llm_dedupe, llm_match, llm_top, rlm
from rlm_kernel.audit.audit import Findings, Review
from rlm_kernel.audit.checks import AuditName
from rlm_kernel.audit.labelling import labelling_of
from rlm_kernel.views.audit.reviewer import Reviewer
from rlm_kernel.views.tables import records

pytest.importorskip("sklearn")
chance = random.Random(0)
NAMES = [
    "".join(chance.choices("bcdfgklmnprst", k=3)) + "".join(chance.choices("aeiou", k=2)) + f"ron {n}"
    for n in range(130)
]
RIGHT = pd.Series([f"{name.upper()} Ltd." for name in NAMES[:100]], [f"r{n}" for n in range(100)])
LEFT = pd.Series([f"{name} limited" for name in NAMES[20:]], range(500, 610))
TRUTH = pd.Series([f"r{n}" if n < 100 else None for n in range(20, 130)], LEFT.index, dtype=object)


def is_same(one, other):
    return one.split()[1] == other.split()[1]


@pytest.fixture(autouse=True)
def _chooser(server):
    choosers.script(server, choosers.chooser(is_same))


def matched(left=LEFT, right=RIGHT, **options):
    return llm_match("The same firm?", left, right, **options)


def test_each_row_gets_the_label_of_its_match_from_shuffled_candidates(server):
    guess, found = llm_match.estimate("The same firm?", LEFT, RIGHT), matched()
    assert (
        found == TRUTH.tolist()
        and found.to_pandas().index.equals(LEFT.index)
        and guess.calls == len(server.requests)
    )
    asked = [record for seen in server.requests for record in seen.records.values()]
    assert [each["record"] for each in asked] == LEFT.tolist() and list(asked[0]["candidates"]) == list(
        map(str, range(1, 11))
    )
    assert len(set(map(choosers.chooser(is_same), asked))) == 11


def test_the_second_day_costs_little_and_a_correction_follows_its_rows(server):
    right = RIGHT.reset_index(drop=True)
    assert matched(right=right).correct({500: 99, 501: None})[:3] == [99, None, 22]
    server.requests = []
    backwards = right[::-1].reset_index(drop=True)
    assert matched(LEFT[::-1], backwards)[::-1][:3] == [0, None, 77] and not server.requests
    more = pd.concat([pd.Series([NAMES[20] + "0 Ltd."]), right], ignore_index=True)
    assert (
        matched(right=more)[:3] == [100, None, 23] and sum(len(seen.records) for seen in server.requests) < 40
    )
    with pytest.raises(ConfigError, match="no label of the index"):
        matched().correct({500: 3})


def test_no_match_holds_for_the_rows_of_its_day_and_for_no_other_job(capsys):
    matched(name="firms").correct({500: None, 501: None})
    assert llm_dedupe(
        "The same firm?", [LEFT[500], LEFT[501], LEFT[501] + "!", None, None], name="firms"
    ) == [0, 1, 1, 3, 4]
    assert "other choices" not in capsys.readouterr().err
    assert matched(right=RIGHT[1:], name="firms")[0] is None and "other choices" in capsys.readouterr().err


def test_a_sheet_has_the_candidates_labels_and_a_dash_for_none():
    found = matched(right=RIGHT.reset_index(drop=True))
    sheet = found.audit(110, judge={}, coder="cy").unchecked
    assert sheet.record[500] == LEFT[500] and f"20: {RIGHT['r20']}" in sheet.candidates[500].split("\n")
    audit = found.audit(110, judge=TRUTH.str[1:].fillna("-"), coder="cy")
    assert audit.checked == 110 and audit.precision == (1, 1, 1) and audit.recall.estimate == 1


def test_none_of_these_says_nothing_of_later_candidates(server):
    far = pd.Series(["qqq 3"], [7])
    right = pd.concat([RIGHT.str.replace(" 3 ", " three "), pd.Series({"z": "zzz 3x"})])
    choosers.script(server, choosers.chooser(lambda _, row: " three " in row))
    matched(far, right, candidates=1).audit(1, judge={7: None}, coder="cy")
    assert matched(far, right, candidates=1) == [None] and matched(far, right, candidates=101) == ["r3"]


def test_known_answers_may_have_a_missing_value_or_name_an_identical_row():
    right = pd.concat([RIGHT, RIGHT], ignore_index=True)
    found = matched(right=right)
    assert found.audit(110, judge=found.to_pandas() + 100).precision == (1, 1, 1)


def test_two_matches_are_compared(server):
    old = matched(name="firms")
    choosers.script(server, lambda _: None)
    compared = matched(name="firms", repeat=2).compare(old, 110, judge=TRUTH)
    assert compared.broken == 80 and "r20" in str(compared)


def test_the_table_has_a_row_beside_its_match_and_its_candidates():
    span = matched()._ledger.span
    sheet, match = records.of_batch(span), f"r20: {RIGHT['r20']}"
    assert [sheet.cell(0, column) for column in range(3)] == [500, LEFT[500], match]
    assert match in sheet.cell(0, 3) == sheet.column(3)[0] and sheet.column(2)[-1] is None


def test_a_number_that_is_no_candidate_is_a_failure(server):
    choosers.script(server, lambda asked: 3)
    assert [each.kind for each in matched(LEFT[:2], RIGHT[:2]).failures] == ["invalid"] * 2


def test_known_answers_give_precision_and_recall(server):
    choosers.script(server, choosers.chooser(is_same, 0.8))
    found = matched()
    right = sum(one == other is not None for one, other in zip(found, TRUTH, strict=True))
    audit = found.audit(110, judge=TRUTH)
    assert list(audit.precision) == pytest.approx([right / sum(each is not None for each in found)] * 3)
    assert list(audit.recall) == pytest.approx([right / 80] * 3) and "Recall is" in found.methods()
    assert (
        audit.verdicts.fillna("").tolist() == TRUTH.fillna("").tolist() and "precision" in audit._repr_html_()
    )
    with pytest.raises(ConfigError, match="no counts"):
        found.counts()


def test_a_shortlist_that_misses_shows_as_low_recall_to_a_judge_who_sees_only_candidates(server):
    foreign = LEFT.where(
        LEFT.index % 2 == 0,
        LEFT.map(lambda text: "фирма " + "".join("абвгдежзик"[int(each)] for each in text.split()[1])),
    )

    def is_same_abroad(one, other):
        return one.split()[1].translate(str.maketrans("абвгдежзик", "0123456789")) == other.split()[1]

    choosers.script(server, choosers.chooser(is_same_abroad))
    found = matched(foreign)
    assert sum(each is not None for each in found) == 40
    audit = found.audit(60, judge="endpoint/scripted")
    assert (
        audit.precision.estimate == 1
        and audit.recall.low <= 0.5 <= audit.recall.high < 0.8
        and rlm.last_batch is found
    )


def test_the_review_offers_a_records_candidates_and_stores_the_row():
    span = (found := matched())._ledger.span
    reviewer = Reviewer(
        review := Review(Findings(span, AuditName(None, coder="kim"), labelling_of(span.table, None)), 9)
    )
    slot, card, names = review.slot, reviewer.sections()["card"], [name for _, name in review.choices()]
    assert all(name in card for name in names) and LEFT.iloc[slot] in card and names[-1] == "none of these"
    reviewer.act({"review": "give", "code": 4, "turn": card.split('data-turn="')[1][:8]})
    assert RIGHT[found[slot]] == names[4]


@pytest.mark.parametrize("kernel_name", [None, "python3"])
def test_a_run_matches_and_its_trace_shows_corrects_and_replays_that(server, kernel_name):
    server.script(repl("found = llm_match('The same firm?', *context)\nRETURN(list(found))"))
    run = rlm.run("Match them.", [LEFT, RIGHT], kernel=kernel_name)
    assert (
        run.value == TRUTH.tolist() and f"r20: {RIGHT['r20']}" in (Path(run.path) / "trace.ipynb").read_text()
    )
    loaded = rlm.load(run.path / "trace.ipynb").batches[0]
    assert loaded == run.value and run.batches[0].correct({500: "r3"})[0] == "r3"
    server.requests = []
    assert run.replay().value[:2] == ["r3", "r21"] and not server.requests


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: llm_match(LEFT, RIGHT, RIGHT), "instruction first"),
        (lambda: matched(right=[]), "no rows"),
        (lambda: matched(right=pd.concat([RIGHT, RIGHT])), "some are repeated"),
        (lambda: matched(right=RIGHT.set_axis(pd.date_range("2025", periods=100))), "whole numbers or texts"),
        (lambda: matched(candidates=0), "candidates"),
        (lambda: matched(returns=int), "but for returns"),
        (lambda: matched([object()]), "Record 0 of left"),
        (lambda: llm_dedupe("So?", LEFT, sample=5), "but for sample"),
        (lambda: llm_top("So?", LEFT, 0), "k must"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_sent(server, call, said):
    with pytest.raises(ConfigError, match=said):
        call()
    assert not server.requests


def variants(sizes):
    return {
        f"{NAMES[thing]} branch {chr(97 + n % 26) * 3}{n}": thing
        for thing, size in enumerate(sizes)
        for n in range(size)
    }


def test_duplicates_get_the_label_of_the_first_and_a_rerun_in_another_order_is_free(server):
    things = variants([45, 3, 1, 2, 14, 1])
    texts = pd.Series([*things, *list(things)[:2]]).sample(frac=1, random_state=0)
    found = llm_dedupe("The same firm?", texts)
    assert found.to_pandas().equals(texts.index.to_series().groupby(texts.map(things)).transform("first"))
    server.requests = []
    assert len(set(llm_dedupe("The same firm?", texts[::-1]))) == 6 and not server.requests
    assert llm_dedupe("So?", []) == [] and llm_dedupe("So?", ["a", "a"]) == [0, 0]


@pytest.mark.parametrize("seed", range(4))
def test_one_wrong_link_does_not_merge_two_large_groups(server, seed):
    things = variants([8, 8])
    traitor, right = list(things)[seed * 4], choosers.chooser(is_same)

    def choose(asked):
        others = [int(nth) for nth, row in asked["candidates"].items() if not is_same(traitor, row)]
        return others[0] if asked["record"] == traitor and others else right(asked)

    choosers.script(server, choose)
    found = dict(zip(things, llm_dedupe("The same firm?", list(things)), strict=True))
    assert choosers.pairwise_f1(list(found.values()), list(things.values())) > 0.75


def test_a_question_with_no_answer_stops_what_would_build_on_it():
    with pytest.raises(CallError, match="llm_top stopped"):
        llm_top("So?", ["a", "b"], 1, model=Scripted(lambda _: "Sorry."))


def test_the_top_is_found_through_ties_for_at_most_twice_a_map(server):
    found, cost = choosers.top(server, 0)
    assert found >= 18 and cost <= 2


@pytest.mark.parametrize("size", [0, 1, 2, 9, 40])
def test_the_top_of_a_few_is_in_order(server, size):
    def judge(asked):
        return (
            5
            if isinstance(asked, str)
            else sorted(map(int, asked["candidates"]), key=lambda nth: asked["candidates"][str(nth)])
        )

    choosers.script(server, judge)
    texts = pd.Series([f"text {n:02}" for n in range(size)], range(100, 100 + size)).sample(
        frac=1, random_state=0
    )
    assert llm_top("The first.", texts, 3) == [100, 101, 102][:size]


@pytest.mark.full_size
def test_on_real_tables(server):
    tables = choosers.read(shared("matching"), "abt-buy")
    assert min(choosers.scores(choosers.match(server, *tables), *tables)) >= 0.97
    assert choosers.dedupe(server, choosers.as_one_table(*tables)) >= 0.9
