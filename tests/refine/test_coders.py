"""Several people label the same records, from a review or a spreadsheet. Their labels here are made up."""

import io
import math
import random
from contextlib import closing
from pathlib import Path
from typing import Literal

import pandas as pd
import pytest
from person import Session

from rlm_kernel import Batch, CallError, ConfigError, Failure, Scripted

Stars = Literal[1, 2, 3]
TEXTS = pd.Series([f"review {n}" for n in range(60)], index=range(100, 160))


def rated(seed, right=0.7, blank=0.0):
    chance = random.Random(seed)
    stars = [n % 3 + 1 if chance.random() < right else chance.randint(1, 3) for n in range(60)]
    return pd.Series([None if chance.random() < blank else each for each in stars], TEXTS.index)


def batch(values=None, **options):
    values = rated("model") if values is None else values
    return Batch.from_labels(TEXTS, values, **{"returns": Stars, "name": "stars"} | options)


def test_a_second_coder_replaces_nobody_and_disputes_are_listed_until_settled():
    labels, ann, bob = batch(), rated("ann"), rated("bob")
    first, second = labels.audit(30, judge=ann, coder="ann"), labels.audit(30, judge=bob, coder="bob")
    drawn = first.verdicts.index
    assert len(drawn) == 30 and first.verdicts.equals(ann[drawn]) and second.verdicts.equals(bob[drawn])
    disputed = [at for at in drawn if ann[at] != bob[at]]
    assert [TEXTS.index[each.index] for each in batch().failures] == disputed
    assert (
        f"{len(disputed)} disputes to settle" in str(second)
        and f"ann gave {ann[disputed[0]]}" in second._repr_html_()
    )
    with pytest.raises(CallError, match=rf"index {disputed[0]} .*correct\({{{disputed[0]}: "):
        labels.counts()
    before = labels.agreement()
    labels.correct(ann[disputed])
    assert labels.counts().attrs["rests_on"] == "30 records checked by ann and bob"
    assert "dispute" not in str(second) and labels.agreement().iloc[:1].equals(before.iloc[:1])


def test_a_second_coder_reviews_the_same_sample_and_sees_nothing_of_the_first():
    seen = batch().audit(8, judge=rated("ann", right=0), coder="ann").verdicts.index
    waiting = batch().audit(8, judge={}, coder="bob")
    assert waiting.checked == 0 and waiting.disagreements.empty and "review " not in str(waiting)
    assert sorted(waiting.unchecked.index) == list(seen)
    shown = []
    with closing(Session(coder="bob")) as bob:
        bob.run("texts = [f'review {n}' for n in range(60)]")
        bob.run(f"said = {rated('model').tolist()}")
        bob.run("labels = Batch.from_labels(texts, said, returns=Literal[1, 2, 3], name='stars')")
        assert bob.run("result = labels.audit(8).checked", lambda text: shown.append(text) or 1) == 8
    assert sorted(shown) == sorted(TEXTS[seen])
    assert batch().agreement().iloc[0, :3].tolist() == ["ann", "bob", 8]


@pytest.mark.parametrize("seed", range(4))
def test_kappa_and_alpha_are_those_of_scikit_learn_and_krippendorff(seed):
    metrics, krippendorff = pytest.importorskip("sklearn.metrics"), pytest.importorskip("krippendorff")
    given = pd.DataFrame({name: rated(f"{name}{seed}", blank=seed / 5) for name in ("ann", "bob", "cy")})
    labels = batch()
    for name in given:
        labels.audit(60, judge=given[name], coder=name)
    found, everyone = labels.agreement(), given.assign(model=rated("model"))
    assert len(found) == 6 and list(found.columns) == ["a", "b", "records", "agreement", "kappa", "alpha"]
    for row in found.itertuples():
        pair = everyone[[row.a, row.b]]
        a, b = pair.dropna().to_numpy().T
        assert (row.records, row.agreement) == (len(a), pytest.approx((a == b).mean()))
        assert row.kappa == pytest.approx(metrics.cohen_kappa_score(a, b))
        assert row.alpha == pytest.approx(krippendorff.alpha(pair.T, level_of_measurement="nominal"))
    assert found.attrs["alpha"] == pytest.approx(krippendorff.alpha(given.T, level_of_measurement="nominal"))


def test_agreement_that_cannot_be_told_from_chance_is_missing():
    labels = batch([1] * 60)
    assert labels.agreement().empty
    labels.audit(5, judge=dict.fromkeys(TEXTS.index, 1), coder="ann")
    (row,) = labels.agreement().itertuples()
    assert row.agreement == 1 and math.isnan(row.kappa) and math.isnan(row.alpha)


def test_precision_and_recall_are_exact_once_all_is_checked_and_else_have_room():
    metrics, truth = pytest.importorskip("sklearn.metrics"), rated("ann", right=1)
    some, found = batch().audit(30, judge=truth).by_label(), batch().audit(60, judge=truth).by_label()
    precision, recall, _, _ = metrics.precision_recall_fscore_support(truth, rated("model"))
    for name, true in (("precision", precision), ("recall", recall)):
        for end in ("", "_low", "_high"):
            assert list(found[name + end]) == pytest.approx(true)
        assert (some[f"{name}_low"] <= some[name]).all() and (some[name] <= some[f"{name}_high"]).all()
        assert (some[f"{name}_low"] < some[f"{name}_high"]).all()


def test_a_sheet_is_stored_once_follows_its_edits_and_overrules_no_correction(capsys):
    sheet, file = rated("ann"), Path("rlm-labels/stars.jsonl")
    one, other = batch().audit(20, judge=sheet, coder="ann").verdicts.index[:2]
    assert "40 labels of ann lie outside this sample" in capsys.readouterr().err
    batch().audit(20, judge=sheet, coder="ann")
    assert len(file.read_text().splitlines()) == 20
    settled = sheet[other] % 3 + 1
    batch().correct({other: settled})
    sheet[one] = sheet[one] % 3 + 1
    labels = batch()
    labels.audit(20, judge=sheet, coder="ann")
    assert labels.to_pandas()[[one, other]].tolist() == [sheet[one], settled]
    assert len(file.read_text().splitlines()) == 22


def test_labels_as_a_spreadsheet_saves_them():
    sheet = pd.read_csv(
        io.StringIO("id,topic,stars,ok\n102,Refund ,3,TRUE\n100,,,\n101,bug,1,FALSE\n"), index_col="id"
    )
    texts = TEXTS[:3]
    for column, returns, values in (
        ("topic", Literal["bug", "refund"], ["bug", "refund"]),
        ("stars", Stars, [1, 3]),
        ("ok", bool, [False, True]),
    ):
        blank, *rest = labels = Batch.from_labels(texts, sheet[column], returns=returns)
        assert blank.kind == "unlabelled" and rest == values and type(rest[0]) is type(values[0])
        assert labels.audit(3, judge=sheet[column], coder="ann").verdicts.tolist() == values
        with pytest.raises(CallError, match="correct"):
            labels.counts()
        assert labels.correct({100: values[0]}).counts().labelled.sum() == 3


def test_unnamed_labels_of_the_same_records_are_separate_questions(capsys):
    Batch.from_labels(["x", "y"], [True, True], returns=bool).correct({0: False})
    assert Batch.from_labels(["y", "x"], [True, True], returns=bool) == [True, False]
    assert Batch.from_labels(["x", "y"], [True, False], returns=bool) == [True, False]
    assert "pass name=" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: batch([1, 2]), "2 values for 60 records"),
        (lambda: batch([1] * 59 + [7]), "7 of record 159 does not fit"),
        (lambda: batch(rated("x").reset_index(drop=True)), "no label of the records' index"),
        (lambda: batch(returns=None), "needs the type"),
        (lambda: batch([None] * 60).retry(), "no model to ask"),
        (lambda: batch().audit(judge=Scripted(["1"]), coder="ann"), "judge is a model"),
        (lambda: batch().audit(judge=rated("x"), coder=" "), "person's name"),
        (lambda: batch().audit(judge=rated("x") + 5, coder="ann"), "does not fit"),
        (lambda: batch().audit(judge={0: 1}, coder="ann"), "no label of the records' index"),
    ],
)
def test_bad_labels_are_refused_and_nothing_is_stored(call, message):
    with pytest.raises(ConfigError, match=message):
        call()
    assert not Path("rlm-labels").exists()


def test_a_failure_is_no_label():
    with pytest.raises(CallError, match="timeout"):
        batch([Failure(0, "timeout", "Too slow.")] * 60)


def test_labels_that_were_mended_where_the_audit_looked_are_checked_afresh():
    truth, said = rated("ann", right=1), rated("model", right=0.3)
    first = batch(said).audit(20, judge=truth, coder="ann")
    said.loc[first.disagreements.index] = truth[first.disagreements.index]
    second = batch(said).audit(20, judge=truth, coder="ann")
    assert not set(first.verdicts.index) & set(second.verdicts.index) and second.accuracy.high < 0.9


def test_a_coders_figures_give_nothing_of_anothers_away():
    def report(name):
        return batch(name=name).audit(3, judge=rated("bob"), coder="bob")

    alone = str(report("stars")).partition("label ")[2]
    batch().audit(60, judge=rated("bob"), coder="ann")
    assert str(report("stars")).partition("label ")[2] == alone != ""


@pytest.mark.parametrize(
    "records", [TEXTS, list(TEXTS), TEXTS.reset_index(drop=True)], ids=["ids", "list", "numbers"]
)
def test_the_sample_goes_out_as_a_sheet_and_comes_back(records):
    labels = Batch.from_labels(records, [n % 3 + 1 for n in range(60)], returns=Stars)
    sheet = labels.audit(20, judge={}, coder="cy").unchecked
    saved = sheet.assign(stars=[int(text.split()[1]) % 3 + 1 for text in sheet.record]).to_csv() + ",,\n,,\n"
    with pytest.raises(ConfigError, match="index_col=0"):
        labels.audit(20, judge=pd.read_csv(io.StringIO(saved)).stars, coder="cy")
    audit = labels.audit(20, judge=pd.read_csv(io.StringIO(saved), index_col=0).stars, coder="cy")
    assert (audit.checked, audit.accuracy.estimate, len(audit.unchecked)) == (20, 1, 0)


def test_identical_records_are_one_decision():
    labels = Batch.from_labels(["", "", "", "x"], [1] * 4, returns=Stars)
    labels.audit(4, judge=dict(enumerate([1, 1, 1, 2])), coder="ann")
    labels.audit(4, judge=dict(enumerate([3, 3, 3, 2])), coder="bob")
    assert labels.agreement().iloc[0, 2:4].tolist() == [2, 0.5]
    with pytest.raises(ConfigError, match="identical"):
        labels.audit(4, judge=dict(enumerate([1, 2, 1, 2])), coder="ann")


def test_a_sheet_of_chosen_records_leaves_room_for_all_the_others():
    truth = {n: n >= 200 for n in range(1000)}
    labels = Batch.from_labels(list(map(str, truth)), [True] * 1000, returns=bool)
    _, low, high = labels.audit(1000, judge={n: truth[n] for n in range(200)}, coder="ann").accuracy
    assert low <= 0.8 <= high and labels.counts().high[True] >= 800
