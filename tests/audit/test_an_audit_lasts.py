"""A person's audit outlives a sort, new rows and a new wording, and says what it still shows. Replies are scripted."""

import json
import shutil
from contextlib import closing
from pathlib import Path
from typing import Literal

import pytest
from changing_data import simulate
from person import Session

from helpers import ROOT, by_record
from loopback import repl
from rlm_kernel import llm_map, rlm

ROWS = [f"{'ab'[n % 4 == 0]} {n}" for n in range(200)]  # Each starts with its true label.


def truth(row):
    return row[0]


@pytest.fixture(autouse=True)
def _always_a(server):
    server.sub = by_record(lambda _: "a")


def label(rows=ROWS, instruction="Topic?", **options):
    return llm_map(instruction, rows, returns=Literal["a", "b"], name="topic", **options)


@pytest.fixture
def review():
    """Has a person review in a process of their own, and gives the records that they were shown."""
    with closing(Session()) as user:

        def review(n, rows=ROWS, instruction="Topic?", skips=()):
            def press(row):
                shown.append(row)
                return "s" if row in skips else "ab".index(truth(row)) + 1

            shown = []
            Path("rows.json").write_text(json.dumps(rows))
            user.run("import json, pathlib; rows = json.loads(pathlib.Path('rows.json').read_text())")
            user.run(
                f"llm_map({instruction!r}, rows, returns=Literal['a', 'b'], name='topic').audit({n})", press
            )
            return shown

        yield review


def rests_on(batch):
    return batch.counts().attrs["rests_on"]


def test_it_stands_after_a_sort_another_model_and_a_deleted_folder_of_traces(review):
    shown, found = review(30), label().counts()
    assert found.attrs["rests_on"] == "30 records checked by kim"
    assert label(sorted(ROWS)).counts().equals(found) and label(model="endpoint/other").counts().equals(found)
    shutil.rmtree(".rlm")
    assert label().counts().equals(found) and review(30, sorted(ROWS)) == []
    assert not set(shown) & set(more := review(35, ROWS[::-1])) and len(more) == 5
    verdicts = map(json.loads, Path("rlm-labels/topic.jsonl").read_text().splitlines())
    assert {each["how"] for each in verdicts} == {"drawn"}


def test_a_records_place_in_the_draw_depends_on_no_other_record():
    def drawn(rows, **options):
        seen = []
        label(rows).audit(len(rows), judge=lambda row: seen.append(row) or truth(row), **options)
        return seen

    everything = drawn(ROWS)
    assert drawn(ROWS[:50][::-1]) == [row for row in everything if row in ROWS[:50]]
    assert drawn(ROWS, seed=1) != everything


def test_rows_that_came_later_are_unchecked_until_the_audit_is_extended_to_them(review):
    review(30)
    grown = ROWS + [f"b new {n}" for n in range(200)]
    found = label(grown).counts()
    assert "new or skipped" in found.attrs["rests_on"]
    assert found.low["b"] < 50 and found.high["b"] >= 250
    shown = review(40, grown)
    assert shown and all("new" in row for row in shown)
    narrower = label(grown).counts()
    assert 150 < narrower.low["b"] <= 250 <= narrower.high["b"]


def test_skipping_the_hard_records_does_not_flatter_the_model(review):
    review(40, skips=[row for row in ROWS if truth(row) == "b"])
    assert label().counts().high["b"] >= 50


def test_verdicts_from_before_a_wording_are_known_rows_and_no_evidence_for_it(review, server):
    first = review(30)
    server.sub = by_record(lambda row: truth(row) if row in first else "a")
    tuned = label(instruction="Better.")
    assert rests_on(tuned) == "none checked" and tuned.counts().estimate.isna().all()
    assert not set(fresh := review(30, instruction="Better.")) & set(first) and len(fresh) == 30
    assert rests_on(tuned) == "30 records checked by kim"
    assert rests_on(label()) == "60 records checked by kim"


def test_after_a_new_wording_checking_all_records_is_exact_whoever_checked_some_before():
    label().audit(50, judge=lambda row: "a")
    (batch := label(instruction="Better.")).audit(200, judge=truth)
    assert batch.counts()[["low", "high"]].values.tolist() == [[150, 150], [50, 50]]


def test_a_notebook_that_runs_again_and_again_keeps_its_two_audits_apart_and_its_trace_small(server):
    def run_all():
        first, second = [], []
        label().audit(20, judge=lambda row: first.append(row) or truth(row))
        label(instruction="Better.").audit(20, judge=lambda row: second.append(row) or truth(row))
        return first, second

    first, second = run_all()
    assert not set(first) & set(second) and all(run_all() == (first, second) for _ in range(3))
    server.script(repl("llm_map('Topic?', context, returns={'enum': ['a', 'b']}, name='topic')", "RETURN(1)"))
    assert (rlm.run("Label.", ROWS).path / "events.jsonl").read_text().count('"drawn"') == 2 * 40


def test_the_audited_answers_are_the_ones_that_are_reused(server):
    label(cache=False)
    server.sub = by_record(truth)
    (audited := label(cache=False)).audit(30, judge=truth)
    assert label() == audited and label().counts().equals(audited.counts())


def test_a_row_that_is_set_back_after_its_verdict_changes_the_verdict_too(review):
    assert review(2, ROWS[:2]) and (batch := label(ROWS[:2])) == ["b", "a"]
    assert batch.correct({0: "a"}).counts().estimate.tolist() == [2, 0]
    assert batch.table().status[0] != "corrected" and label(ROWS[:2]).counts().high.tolist() == [2, 0]


def test_a_released_audit_counts_identical_records_as_often_as_it_drew_them():
    shutil.copytree(ROOT / "tests/fixtures/12349a3/reviewed", ".rlm")
    rlm.configure(labels_dir="labels")
    label(["Any call carries the labels over."])
    verdicts = [
        json.loads(line) for file in Path("labels").glob("*.jsonl") for line in file.read_text().splitlines()
    ]
    assert {(each["size"], each["rows"]) for each in verdicts if "among" in each} == {(7, 1), (8, 1), (8, 2)}


@pytest.mark.full_size
def test_intervals_cover_after_a_sort_new_rows_and_a_tuned_wording_and_with_identical_records(server):
    """A quick form of the benchmark. Its few draws show a broken method in one case, and a slight fault in all."""
    found = simulate(server, draws=12, records=200, checked=50)
    coverage = {title: figures[:4].mean() for title, figures in found.items()}
    assert min(coverage.values()) >= 0.8, coverage
    assert sum(coverage.values()) / len(coverage) >= 0.93
    assert found["100% new, extended"][4] < 0.2 < 0.4 < found["100% new"][4]


def test_after_new_rows_the_same_audit_leaves_none_waiting():
    for added in range(5, 40, 3):
        rows = [*ROWS, *(f"a new {n}" for n in range(added))]
        options = {"returns": Literal["a", "b"], "name": f"topic {added}"}
        llm_map("Topic?", ROWS, **options).audit(150, judge=truth, coder="ann")
        grown = llm_map("Topic?", rows, **options)
        grown.audit(150, judge=truth, coder="ann")
        assert "wait for audit()" not in grown.counts().attrs["rests_on"]


def test_corrections_that_all_go_one_way_do_not_push_the_estimate_off(server):
    """The model takes 150 of each label for the other, so its count is right until one kind of mistake is mended."""
    rows = [f"{'ab'[n % 2]} {n}" for n in range(2000)]
    server.sub = by_record(lambda row: "ab"[(row[0] == "b") != (int(row[2:]) < 300)])
    batch = label(rows).correct(dict.fromkeys(range(0, 300, 2), "a"))
    batch.audit(400, judge=truth)
    found = batch.counts().loc["a"]
    assert found.labelled == 1150 and found.low <= 1000 <= found.high and abs(found.estimate - 1000) < 50
