"""`audit` and `counts` correct a model's counts. All replies are scripted."""

import enum
import json
import pickle
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import pytest

from helpers import ROOT, by_record, sent, sized
from loopback import Status, repl
from rlm_kernel import CallError, ConfigError, Scripted, llm_map, rlm
from rlm_kernel.audit import counts, intervals

Label = Literal["a", "b", "c"]
ESTIMATES = ["estimate", "low", "high"]


def population(*cells):
    """Records that name their true label and the model's: each cell is (truth, said, how many)."""
    rows = [(truth, said) for truth, said, count in cells for _ in range(count)]
    random.Random(0).shuffle(rows)
    frame = pd.DataFrame(rows, columns=["truth", "said"], index=range(1000, 1000 + len(rows)))
    return frame.assign(text=[f"{truth} {said} {at}" for at, (truth, said) in enumerate(rows)])


NOISY = population(("a", "a", 90), ("a", "b", 10), ("b", "b", 810), ("b", "a", 90))


@pytest.fixture
def label(server):
    server.sub = by_record(lambda text: text.split()[1])
    rlm.configure(quiet=True)
    return lambda frame=NOISY, **options: llm_map("Label.", frame.text, returns=Label, **options)


def holds(found, truth):
    return all(found.low[name] <= truth.get(name, 0) <= found.high[name] for name in found.index)


def test_with_no_audit_there_are_only_the_labels(label):
    found = label().counts()
    assert list(found) == ["labelled", *ESTIMATES] and found.labelled.to_dict() == {
        "a": 180,
        "b": 820,
        "c": 0,
    }
    assert found[ESTIMATES].isna().all(axis=None) and found.attrs["rests_on"] == "none checked"


def test_an_audit_corrects_the_counts_and_says_whose_word_they_rest_on(label):
    labels = label()
    audit, found = labels.audit(300, judge=NOISY.truth), labels.counts()
    assert holds(found, {"a": 100, "b": 900}) and found.high["a"] < 180 == found.labelled["a"]
    assert found.estimate.sum() == pytest.approx(1000) and audit.checked == 300
    assert audit.accuracy.low < 0.9 < audit.accuracy.high
    wrong = audit.disagreements
    assert audit.accuracy.estimate == 1 - len(wrong) / 300 == np.trace(audit.confusion()) / 300
    assert wrong.values.tolist() == NOISY.loc[wrong.index, ["text", "said", "truth"]].values.tolist()
    assert audit.confusion().loc["b", "a"] == (wrong.verdict == "b").sum()
    assert all("checked by known answers" in repr(each) for each in (found, audit, wrong, audit.confusion()))
    assert labels == list(NOISY.said)
    assert labels.counts(confidence=0.5).high["a"] < found.high["a"]


def test_checking_every_record_gives_the_exact_count(label):
    labels = label()
    audit = labels.audit(5000, judge=NOISY.truth.to_dict())
    assert labels.counts()[ESTIMATES].values.tolist() == [[100] * 3, [900] * 3, [0] * 3]
    assert (audit.checked, *audit.accuracy) == (1000, 0.9, 0.9, 0.9)


def test_a_larger_audit_extends_the_same_sample(label):
    labels, seen = label(), []

    def judge(text):
        seen.append(text)
        return text[0]

    assert (labels.audit(20, judge=judge).checked, labels.audit(50, judge=judge).checked) == (20, 50)
    first, seen = seen, []
    label().audit(50, judge=judge)
    assert seen == first and len(set(first)) == 50
    assert labels.audit(50, judge=judge, seed=1).checked == 50 and seen[50:] != first
    assert labels.audit(10, judge=lambda _: "c").confusion().loc["c"].sum() == 10
    assert labels.audit(10, judge=lambda _: "a").confusion().loc["a"].sum() == 10


def test_a_label_that_the_model_never_gave_is_found(label):
    frame = population(("c", "a", 200), ("a", "a", 400), ("b", "b", 400))
    (labels := label(frame)).audit(200, judge=frame.truth)
    assert holds(found := labels.counts(), {"a": 400, "b": 400, "c": 200}) and found.low["c"] > 100


def test_groups_have_their_own_error_rates(label):
    frame = pd.concat([population(("a", "a", 500)), population(("b", "a", 500))], ignore_index=True)
    month = pd.Series(["jan"] * 500 + ["feb"] * 499 + [None], name="month")
    (labels := label(frame)).audit(200, judge=frame.truth)
    found = labels.counts(by=month.sample(frac=1))
    assert found.index.names == ["month", "label"] and found.labelled.sum() == 1000
    assert found.estimate["jan"].tolist() == [500, 0, 0] and found.estimate["feb"].tolist() == [0, 499, 0]
    assert found.estimate.sum() == pytest.approx(1000)
    assert labels.counts(by=list(month)).values.tolist() == found.values.tolist()
    assert len(labels.counts(by=pd.DataFrame({"month": month, "odd": frame.index % 2}))) == 15


@pytest.mark.parametrize(
    ("by", "said"),
    [("month", "a value for each record"), ([1, 2], "2 values"), (pd.Series(range(1000)), "index")],
)
def test_groups_that_do_not_fit_the_records_are_refused(label, by, said):
    with pytest.raises(ConfigError, match=said):
        label().counts(by=by)


@pytest.mark.parametrize("when", ["before", "after", "between"])
@pytest.mark.quick_cases(1)
def test_rows_that_the_user_picked_out_do_not_bias_the_estimate(label, when):
    rlm.configure(trace_dir=None)
    picked, estimates = NOISY.truth[(NOISY.truth == "b") & (NOISY.said == "a")][:60], []
    for seed in range(sized(quick=15, full=40)):
        labels = label()
        if when != "before":
            audit = labels.audit(100 if when == "between" else 200, judge=NOISY.truth, seed=seed)
        labels.correct(audit.disagreements.verdict if when == "between" else picked)
        labels.audit(200, judge=NOISY.truth, seed=seed)
        estimates.append(labels.counts().estimate["a"])
    assert np.mean(estimates) == pytest.approx(100, abs=6)


def test_a_sample_is_drawn_alike_and_the_rest_cannot_be_counted_by_mistake(label, server):
    labels = label(sample=100)
    assert len(set(sent(server))) == 100 and Counter(each.kind for each in labels.failures) == {
        "not_sampled": 900
    }
    assert Counter(labels.table().status) == {"answered": 100, "not_sampled": 900}
    assert labels.table().record.tolist() == NOISY.text.tolist()
    assert label(sample=100, cache=False).table().status.equals(labels.table().status)
    for use in (labels.to_pandas, lambda: labels.count("a")):
        with pytest.raises(CallError, match="not_sampled"):
            use()
    assert holds(found := labels.counts(), {"a": 180, "b": 820}) and found.labelled.sum() == 100
    server.requests.clear()
    assert labels.retry() == list(NOISY.said) and len(sent(server)) == 900
    assert labels.counts().estimate.isna().all()


def test_only_the_sample_is_rendered_or_stored(server):
    rendered = []

    class Row:
        def __repr__(self):
            rendered.append(self)
            return "row"

    server.sub = by_record(lambda _: True)
    llm_map("Go.", [Row() for _ in range(5000)], returns=bool, sample=20)
    assert len(set(rendered)) == 20
    server.script(
        repl("b = llm_map('Go.', [f'row {n}' for n in range(5000)], returns=bool, sample=20)", "RETURN(1)")
    )
    assert rlm.load(rlm.run("Go.").id).batches[0].table().record.notna().sum() == 20


def test_an_audit_of_a_sample_allows_for_both_draws(label):
    labels = label(sample=400)
    labels.audit(1000, judge=NOISY.truth)
    assert (
        holds(found := labels.counts(), {"a": 100, "b": 900}) and 20 < found.high["a"] - found.low["a"] < 70
    )
    assert "a sample of 400 of 1,000, 400 records checked" in found.attrs["rests_on"]
    assert labels.retry().audit(1000, judge=NOISY.truth).checked == 1000 == labels.counts().low.sum()


def test_a_real_failure_stops_the_count_and_can_be_mended_within_the_sample(label, server):
    bad = label(sample=50).table().query("status == 'answered'").record.iloc[0]
    server.sub = by_record(lambda text: None if text == bad else "a")
    labels = label(sample=50, repeat=2)
    with pytest.raises(CallError, match=r"retry\(rest=False\)"):
        labels.counts()
    server.sub, server.requests = by_record(lambda _: "a"), []
    assert labels.retry(rest=False).counts().labelled["a"] == 50 and sent(server) == [bad]


def test_a_model_judges_one_record_a_call_and_is_never_asked_twice(label, server):
    labels, asked = label(), []
    plain = by_record(lambda text: asked.append(text) or text[0])
    server.sub = lambda seen: (
        Status(403, "Flagged.") if len(asked) == 7 and not asked.append(None) else plain(seen)
    )
    rlm.configure(concurrency=1)
    with pytest.raises(CallError, match="same call again"):
        labels.audit(30, judge="endpoint/wise")
    audit = labels.audit(30, judge="endpoint/wise")
    assert audit.checked == 30 == len(asked) - 1 and not any(seen.records for seen in server.requests[-31:])
    assert "checked by the model endpoint/wise" in repr(audit) and labels == list(NOISY.said)
    assert rlm.last_batch is labels
    assert "Scripted" in repr(labels.audit(5, judge=Scripted(lambda prompt: "a")))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"judge": NOISY.truth[:500]}, "known answers lack"),
        ({"judge": lambda _: "z"}, "'z', does not fit"),
        ({"judge": NOISY.truth.where(NOISY.truth == "a")}, "does not fit"),
        ({"judge": ["a"]}, "judge takes"),
        ({"judge": NOISY.truth, "n": 0}, "n must be"),
        ({"judge": NOISY.truth, "field": "topic"}, "Leave out field"),
        ({}, "needs you"),
    ],
)
def test_an_audit_that_cannot_be_fair_is_refused(label, options, said):
    with pytest.raises(ConfigError, match=said):
        label().audit(**options)


class Mood(enum.Enum):
    GLAD = enum.auto()
    SAD = enum.auto()


@dataclass
class Reading:
    mood: Mood
    note: str
    urgent: bool = False


def test_one_field_of_a_structured_answer_is_audited(server):
    server.sub = by_record(lambda text: {"mood": "GLAD", "note": text})
    found = llm_map("Read.", list("wxyz"), returns=Reading)
    with pytest.raises(ConfigError, match="field='mood' or 'urgent'"):
        found.counts()
    audit = found.audit(judge=lambda text: Mood.SAD if text == "w" else Reading(Mood.GLAD, ""), field="mood")
    assert audit.disagreements.verdict.to_dict() == {0: Mood.SAD}
    assert found.counts(field="mood").estimate.to_dict() == {Mood.GLAD: 3, Mood.SAD: 1}
    assert found.counts(field="urgent").labelled.to_dict() == {True: 0, False: 4}
    assert found.counts(field="urgent").estimate.isna().all()
    server.sub = "text"
    with pytest.raises(ConfigError, match="Only bool, Literal and Enum"):
        llm_map("Read.", ["w"]).counts()


CODE = "from typing import Literal\nlabels = llm_map('Label.', context, returns=Literal['a', 'b', 'c']%s)"


def test_an_audit_is_kept_by_the_trace_a_replay_and_the_cache(label, server):
    server.script(repl(CODE % "", "RETURN(labels.count('a'))"))
    run = rlm.run("How many?", NOISY.text)
    assert run.summary()["labels"]["text"] == "It rests on 1,000 model labels, none checked."
    run.batches[0].audit(100, judge=NOISY.truth)
    found = run.variables["labels"].counts()
    for other in (
        rlm.load(run.id),
        rlm.load(run.save("t.ipynb")),
        pickle.loads(pickle.dumps(run)),
        run.replay(),
    ):
        pd.testing.assert_frame_equal(other.batches[0].counts(), found)
        assert (
            other.summary()["labels"]["checked"] == {"known answers": 100} and not other.summary()["estimate"]
        )
    pd.testing.assert_frame_equal(label().counts(), found)


def test_a_replay_with_a_correction_draws_the_same_sample(label, server):
    server.script(repl(CODE % "", "RETURN(1)"))
    (run := rlm.run("How many?", NOISY.text)).batches[0].correct({1000: "c"})
    samples = [[], []]
    for copy, seen in zip((run.replay(), run), samples, strict=True):
        copy.batches[0].audit(50, judge=lambda text, seen=seen: seen.append(text) or text[0])
    assert samples[0] == samples[1] and len(samples[0]) == 50


@pytest.mark.parametrize("model", [None, "endpoint/other"])
@pytest.mark.full_size
def test_corrections_from_an_audit_of_other_data_do_not_bias_a_new_one(label, model):
    """The data differ in one record, so the same draw meets all the records that were corrected."""
    changed, estimates = NOISY.assign(text=[*NOISY.text[:-1], NOISY.text.iloc[-1] + "!"]), []
    for seed in range(sized(quick=6, full=12)):
        rlm.configure(trace_dir=f"traces{seed}")
        (labels := label()).correct(labels.audit(300, judge=NOISY.truth, seed=seed).disagreements.verdict)
        (labels := label(changed, model=model)).audit(300, judge=NOISY.truth, seed=seed)
        estimates.append(labels.counts().estimate["a"])
    assert np.mean(estimates) == pytest.approx(100, abs=9)  # With that bias, it is about 155.


def test_two_functions_of_one_name_on_two_copies_are_not_mixed(label):
    first, second = label(), label()
    first.audit(30, judge=lambda _: "a"), second.audit(10, judge=lambda _: "c")
    assert label().counts().attrs["rests_on"] == "10 records checked by the function <lambda>"


@pytest.mark.parametrize("elsewhere", [{}, {"kernel": "rlm"}])
def test_an_answer_from_a_sample_is_marked_as_an_estimate(label, server, elsewhere):
    server.script(repl(CODE % ", sample=200", "RETURN(float(labels.counts().estimate['a']))"))
    run = rlm.run("About how many?", NOISY.text, **elsewhere)
    again, loaded = run.replay(), rlm.load(run.id)
    for each in (run, again, loaded):
        assert each.summary()[
            "estimate"
        ] and "an estimate: the run read a random sample of 200 of 1,000" in repr(each)
    assert (again.value, again.departure) == (run.value, None) and 130 < run.value < 230
    assert loaded.batches[0].counts(by=NOISY.truth).labelled.sum() == 200


@pytest.mark.parametrize("rest", ["labels.retry()", CODE.replace("Label.", "Label well.") % ""])
def test_an_answer_after_a_pilot_is_no_estimate(label, server, rest):
    server.script(repl(CODE % ", sample=30"), repl(rest, "RETURN(labels.count('a'))"))
    run = rlm.run("How many?", NOISY.text)
    assert (run.value, run.summary()["estimate"], run.summary()["labels"]["count"]) == (180, False, 1000)
    server.requests.clear()
    assert (run.replay().value, run.replay().departure, server.requests) == (180, None, [])


def test_a_sample_stays_an_estimate_beside_another_map_of_all_the_records(label, server):
    server.script(repl(CODE % ", sample=30", "notes = llm_map('Sum up.', context)", "RETURN(1)"))
    assert rlm.run("How many?", NOISY.text).summary()["estimate"]


def test_printed_counts_have_all_their_columns(label):
    (labels := label(sample=500)).audit(50, judge=Scripted(lambda prompt: "a"))
    with pd.option_context("display.max_columns", 0):
        assert "labelled estimate low high" in " ".join(repr(labels.counts(by=NOISY.truth)).split())


def test_a_sorted_column_is_not_guessed_at_for_records_with_no_index(label):
    frame = NOISY.reset_index(drop=True).sort_values("truth")
    labels = llm_map("Label.", list(frame.text), returns=Label)
    for use in (lambda: labels.audit(judge=frame.said), lambda: labels.counts(by=frame.said)):
        with pytest.raises(ConfigError, match="by its order or by its labels"):
            use()
    assert labels.audit(judge=frame.said.reset_index(drop=True)).accuracy.estimate == 1


def test_a_judge_that_is_stopped_leaves_the_verdicts_that_it_gave(label, server):
    labels, plain = label(), server.sub
    server.requests.clear()
    server.sub = lambda seen: Status(401) if len(server.requests) > 9 else plain(seen)
    rlm.configure(concurrency=1)
    with pytest.raises(ConfigError):
        labels.audit(30, judge="endpoint/wise")
    assert labels.counts().attrs["rests_on"] == "9 records checked by the model endpoint/wise"


def test_two_threads_that_retry_buy_each_record_once(label, server):
    labels = label(sample=10)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: labels.retry(), range(2)))
    assert labels == list(NOISY.said) and len(sent(server)) == 1000


def test_model_code_cannot_audit(label, server):
    server.script(repl(CODE % "", "labels.audit(judge=lambda _: 'a')"), repl("RETURN(0)"))
    assert "cannot call audit" in rlm.run("Go.", NOISY.text).iterations[0].cells[1].error


@pytest.mark.parametrize(("name", "checked"), [("trec", 50), ("trec", 200), ("refunds", 200)])
@pytest.mark.quick_cases(1)
def test_the_intervals_cover_the_true_counts(name, checked):
    """A quick form of the benchmark, on confusions of real labels."""
    if not (path := ROOT.parent / "shared/cases/confusions.json").exists():
        pytest.skip("needs ../shared/cases/confusions.json")
    cells = json.loads(path.read_text())[name]
    names = sorted({each for cell in cells for each in cell[:2]}, key=str)
    truth, said = (
        np.repeat([names.index(cell[at]) for cell in cells], [cell[2] for cell in cells]) for at in (0, 1)
    )
    nobody, chance, covered = np.zeros(len(truth), bool), np.random.default_rng(1), []
    for _ in range(150):
        drawn = np.isin(np.arange(len(truth)), chance.choice(len(truth), checked, replace=False))
        evidence = intervals.Evidence(said, np.where(drawn, truth, intervals.NONE), drawn, nobody, nobody)
        labelled = counts.Labelled(said, said, ~nobody)
        found = counts.count(labelled, evidence, len(names), [np.arange(len(truth))], 0.95)
        covered.append((found.low[0] <= np.bincount(truth)) & (np.bincount(truth) <= found.high[0]))
    assert np.mean(covered) >= 0.93 and np.mean(covered, axis=0).min() >= 0.88
