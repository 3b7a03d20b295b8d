"""`mean`, `regress` and `methods`, and audits of lists and numbers. Labels are made up, and replies are scripted."""

import json
import pickle
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Literal

import fits
import numpy as np
import pandas as pd
import pytest

from helpers import by_record, shared, sized
from loopback import repl
from rlm_kernel import Batch, CallError, Codebook, ConfigError, llm_map, rlm
from rlm_kernel.audit import counts
from rlm_kernel.audit.intervals import NONE, Evidence
from rlm_kernel.views.html import snapshot

SIZE, chance = 1200, np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "text": [f"row {n}" for n in range(SIZE)],
        "pro": chance.random(SIZE) < 0.3,
        "rare": np.arange(SIZE) % 60 == 0,
        "age": chance.normal(40, 10, SIZE),
        "date": pd.date_range("2025-01-01", periods=SIZE, freq="D"),
        "region": chance.choice(["north", "south", "west"], SIZE),
    },
    index=np.arange(SIZE) * 3 + 7,
)
TRUTH = pd.Series(chance.random(SIZE) < 0.2 + 0.5 * ROWS.pro, ROWS.index)
SAID = TRUTH & ~(ROWS.pro & (chance.random(SIZE) < 0.7))  # It misses most of them, in one group alone.
AMOUNT = (ROWS.age + 30 * ROWS.pro).round()
Tag = Literal["late", "rude", "cost"]


def batch(said=SAID, returns=bool):
    return Batch.from_labels(ROWS.text, said, returns=returns)


def audited(n, said=SAID, truth=TRUTH, returns=bool):
    (made := batch(said, returns)).audit(n, judge=truth)
    return made


def holds(row, true):
    return row.low <= true <= row.high and row.low <= row.estimate <= row.high


def test_with_nothing_checked_there_is_only_the_labelled_figure():
    mean, fit = batch().mean(by=ROWS.pro), batch().regress(ROWS.pro)
    assert mean.labelled.tolist() == SAID.groupby(ROWS.pro).mean().tolist() and mean.index.name == "pro"
    assert list(fit.index) == ["intercept", "pro"]
    assert fit.labelled["pro"] == pytest.approx(mean.labelled.diff().iloc[1])
    for found in (mean, fit):
        assert type(found) is pd.DataFrame and list(found) == ["labelled", "estimate", "low", "high"]
        assert found.iloc[:, 1:].isna().all(axis=None)


def test_a_difference_that_the_model_hides_is_found():
    true, made = TRUTH.groupby(ROWS.pro).mean(), audited(300)
    row = made.regress(ROWS.pro.sample(frac=1)).loc["pro"]
    assert holds(row, true.diff().iloc[1]) and row.labelled < 0.1 < 0.3 < row.low
    mean = made.mean(by=ROWS.pro)
    assert all(holds(mean.loc[key], true[key]) for key in true.index)
    assert made.mean().estimate.item() * SIZE == pytest.approx(made.counts().estimate[True])
    assert made.mean(label=False).estimate.item() == pytest.approx(1 - made.mean().estimate.item())


@pytest.mark.parametrize(("said", "truth", "returns"), [(SAID, TRUTH, bool), (AMOUNT // 2, AMOUNT, float)])
def test_with_every_record_checked_it_is_statsmodels(said, truth, returns):
    api, on = pytest.importorskip("statsmodels.api"), ROWS[["pro", "age", "rare"]]
    theirs = api.OLS(truth.astype(float), api.add_constant(on.astype(float))).fit(cov_type="HC3")
    made = audited(SIZE, said, truth, returns)
    expected = np.column_stack([theirs.params, theirs.conf_int(0.1)])
    np.testing.assert_allclose(made.regress(on, confidence=0.9).iloc[:, 1:], expected, rtol=1e-7, atol=1e-10)
    np.testing.assert_allclose(made.mean().iloc[0, 1:], truth.mean())


@pytest.mark.parametrize("seed", range(3))
def test_a_refusal_says_how_many_more_to_check_and_that_is_enough(seed, capsys):
    (made := batch()).audit(40, judge=TRUTH, seed=seed)
    with pytest.raises(ConfigError, match=r"no estimate for 'rare'.*Check \d+ more: audit\(") as refusal:
        made.regress(ROWS[["pro", "rare"]])
    assert made.mean(by=ROWS.rare).estimate.isna().tolist() == [False, True]
    assert "no estimate for 1 of 2 groups" in capsys.readouterr().err
    size = int(str(refusal.value).split("audit(")[1].replace(")", ",").split(",")[0])
    made.audit(size, judge=TRUTH, seed=seed)
    assert size < SIZE / 2 and made.regress(ROWS[["pro", "rare"]]).notna().all(axis=None)
    assert made.mean(by=ROWS.rare).notna().all(axis=None)


def test_names_dates_and_missing_values_as_terms():
    on = ROWS[["region", "date"]].assign(age=ROWS.age.where(ROWS.age < 60))
    found = batch(pd.Series(np.arange(SIZE), ROWS.index), int).regress(on)
    assert list(found.index) == ["intercept", "region[south]", "region[west]", "date", "age"]
    assert found.labelled.round(6).tolist() == [0, 0, 0, 365.25, 0]
    assert f"{(ROWS.age >= 60).sum()} records with a missing value" in found.attrs["notes"]
    assert "years since 2025-01-01" in found._repr_html_()
    seconds = audited(200).regress(ROWS.date.astype("datetime64[s]").astype("int64")).iloc[1]
    np.testing.assert_allclose(seconds * 365.25 * 86_400, audited(200).regress(ROWS.date).iloc[1], rtol=1e-6)


@pytest.mark.parametrize(
    ("on", "said"),
    [
        ("pro", "on takes a value for each record"),
        (ROWS.text, "1,200 different values"),
        (ROWS[["age"]].assign(one=1), "'one' is the same for all"),
        (ROWS[["pro"]].assign(free=~ROWS.pro), "'free' .* follows from"),
        (ROWS.age.where(ROWS.age > 30, np.inf), "infinite"),
        (ROWS.age.rename("intercept"), "Two terms"),
        (ROWS.age.map(lambda age: [age]), "must hold numbers"),
        (ROWS.age * np.nan, "0 records"),
        (ROWS.region.where(ROWS.age < 0), "0 records"),
        (ROWS.age[:5], "one value for each label"),
    ],
)
def test_terms_that_cannot_be_fitted_are_named(on, said):
    with pytest.raises(ConfigError, match=said):
        batch().regress(on)


def test_what_to_average_must_be_clear():
    topics = batch(ROWS.region, Literal["north", "south", "west"])
    for label, said in ((None, "Say whose share"), ("east", "'east' is no label")):
        with pytest.raises(ConfigError, match=f"{said}.*'north', 'south', 'west'"):
            topics.mean(label=label)
    assert topics.mean(label="west").labelled.item() == (ROWS.region == "west").mean()
    stars = batch(1 + ROWS.pro * 4, Literal[1, 2, 3, 4, 5])
    assert stars.mean().labelled.item() == pytest.approx(1 + 4 * stars.mean(label=5).labelled.item())
    with pytest.raises(ConfigError, match=r"Call \.mean\(\)"):
        batch(AMOUNT, float).counts()
    with pytest.raises(CallError, match="no answer"):
        batch(AMOUNT.where(ROWS.pro), float).mean()


def test_numbers_are_audited_and_their_mean_is_corrected():
    made = batch(AMOUNT.where(~ROWS.pro, AMOUNT - 20), int)
    audit = made.audit(200, judge=AMOUNT)
    assert holds(made.mean().iloc[0], AMOUNT.mean()) and made.mean().low.item() > made.mean().labelled.item()
    assert holds(audit.accuracy, 1 - ROWS.pro.mean()) and "It is off by" in str(audit)
    assert set(audit.disagreements.verdict - audit.disagreements.model) == {20}
    assert audit.confusion().to_numpy().sum() == 200 and audit.verdicts.equals(
        AMOUNT[audit.verdicts.index].astype(int)
    )
    assert made.compare(batch(AMOUNT, int), SIZE, judge=AMOUNT).gain.estimate == pytest.approx(
        -ROWS.pro.mean()
    )


def test_a_mean_leaves_out_records_that_have_no_number():
    truth = [amount if pro else None for amount, pro in zip(AMOUNT, ROWS.pro, strict=True)]
    said = [0 if amount is None and at % 4 == 0 else amount for at, amount in enumerate(truth)]
    made = audited(400, said, dict(zip(ROWS.index, truth, strict=True)), float | None)
    row = made.mean().iloc[0]
    assert holds(row, AMOUNT[ROWS.pro].mean()) and row.labelled < row.low
    with pytest.raises(ConfigError, match="have None for a number"):
        made.regress(ROWS.age)


def test_a_huge_mistake_that_was_picked_out_is_gone_from_the_mean():
    made = batch(AMOUNT.where(ROWS.index != 7, 1e6), float)
    assert 7 not in made.audit(100, judge=AMOUNT).verdicts.index and made.mean().estimate.item() > 500
    row = made.correct({7: AMOUNT[7]}).mean().iloc[0]
    assert row.estimate == pytest.approx(AMOUNT.mean()) and row.high - row.low < 2


def test_skipped_records_may_have_any_value():
    whole = batch().audit(200, judge={}, coder="ann").unchecked.index
    hard = whole[(TRUTH != SAID)[whole]]
    (made := batch()).audit(200, judge=TRUTH[whole.difference(hard)], coder="ann")
    assert holds(made.regress(ROWS.pro).loc["pro"], TRUTH.groupby(ROWS.pro).mean().diff().iloc[1])


def test_lists_of_labels_are_counted_and_audited_in_any_order():
    truth = pd.Series([["late", "cost"] if each else [] for each in TRUTH], ROWS.index)
    said = pd.Series([["cost", "late", "cost"] if each else [] for each in SAID], ROWS.index)
    made = batch(said, list[Tag])
    audit = made.audit(300, judge=truth, coder="ann")
    found, alone = made.counts(), batch()
    assert list(found.index) == ["late", "rude", "cost"] and found.estimate["rude"] == 0
    assert holds(found.loc["late"], TRUTH.sum()) and found.labelled["late"] < found.low["late"]
    assert (
        len(audit.disagreements)
        == (made.table().status == "corrected").sum()
        == (TRUTH != SAID)[audit.verdicts.index].sum()
    )
    assert audit.by_label().precision["cost"] == 1 and audit.by_label().recall["cost"] < 0.7
    assert made.regress(ROWS.pro, label="late").low["pro"] > alone.regress(ROWS.pro).labelled["pro"]
    assert list(audit.confusion().index) == ["(none)", "late, cost"] and len(made.counts(by=ROWS.pro)) == 6
    assert made.mean(label="rude").labelled.item() == 0


class Mood(Enum):
    GLAD = 1
    SAD = 2


@dataclass
class Review:
    moods: set[Mood]
    stars: int


def test_fields_that_are_lists_or_numbers():
    said = [Review({Mood.SAD} if each else set(), 1 + each) for each in SAID.tolist()]
    made = batch(said, Review)
    assert made.counts(field="moods").labelled.to_dict() == {Mood.GLAD: 0, Mood.SAD: SAID.sum()}
    assert made.mean(field="moods", label=Mood.SAD).labelled.item() == SAID.mean()
    made.audit(400, field="stars", judge=TRUTH + 1)
    assert holds(made.mean(field="stars").iloc[0], TRUTH.mean() + 1)


@pytest.mark.parametrize("checked", [0, 200])
def test_a_sample_gives_means_and_fits_with_or_without_an_audit(server, checked):
    server.sub = by_record(dict(zip(ROWS.text, (AMOUNT - 10 * ROWS.pro).tolist(), strict=True)).get)
    made = llm_map("How much?", ROWS.text, returns=float, sample=400)
    if checked:
        made.audit(checked, judge=AMOUNT)
    true = AMOUNT if checked else AMOUNT - 10 * ROWS.pro
    assert holds(row := made.mean().iloc[0], true.mean()) and 1 < row.high - row.low < 4
    assert holds(made.regress(ROWS.pro).loc["pro"], true.groupby(ROWS.pro).mean().diff().iloc[1])
    with pytest.raises(ConfigError, match="sample="):
        made.regress(np.isin(range(SIZE), np.flatnonzero(made.table().status != "not_sampled")[:3]))


def test_a_samples_intervals_do_not_depend_on_where_zero_is(server):
    widths = []
    for shift in (0, 2000):
        server.sub = by_record(dict(zip(ROWS.text, (AMOUNT + shift).tolist(), strict=True)).get)
        made = llm_map(f"Plus {shift}?", ROWS.text, returns=float, sample=100)
        found = pd.concat([made.mean(), made.regress(ROWS.date)])
        widths.append(found.high - found.low)
    np.testing.assert_allclose(*widths)
    made.audit(100, judge=AMOUNT + 2000)  # That does not make a sample any larger.
    assert made.mean(by=ROWS.rare).estimate.isna().tolist() == [False, True]
    assert made.regress(ROWS.date).estimate.tolist() == pytest.approx(found.labelled[1:].tolist())


def test_only_checked_numbers_support_a_mean_and_a_corrected_none_is_a_number():
    few = dict(
        zip(
            ROWS.index,
            [amount if rare else None for amount, rare in zip(AMOUNT, ROWS.rare, strict=True)],
            strict=True,
        )
    )
    assert audited(60, few, few, float | None).mean().estimate.isna().all()
    made = audited(100, [None, *AMOUNT[1:]], AMOUNT, float | None).correct({7: AMOUNT[7]})
    assert holds(made.regress(ROWS.pro).loc["pro"], AMOUNT.groupby(ROWS.pro).mean().diff().iloc[1])


def test_a_group_in_which_the_model_errs_gets_its_whole_correction():
    rng, gaps = np.random.default_rng(0), []
    truth, group = rng.random(1000) < 0.35, rng.random(1000) < 0.5
    said = truth | (rng.random(1000) < np.where(group, 0.3, 0.05))
    for _ in range(40):
        given = evidence_of(truth * 1, said * 1, rng.permutation(1000) < 200)
        found = counts.count(*given, 2, [np.flatnonzero(group), np.flatnonzero(~group)], 0.95)
        gaps.append(found.estimate[0, 1] - truth[group].sum())
    assert abs(np.mean(gaps)) < 0.015 * group.sum()


def test_labels_from_elsewhere_keep_their_audit_when_records_come_and_go():
    def named(size, said=SAID):
        return Batch.from_labels(ROWS.text[:size], said[:size], returns=bool, name="so")

    named(1100).audit(200, judge=TRUTH, coder="ann")
    assert all(holds(named(size).mean().iloc[0], TRUTH[:size].mean()) for size in (SIZE, 1099))
    assert named(SIZE, ~SAID).mean().estimate.isna().all()


def test_the_audit_of_a_pilot_does_not_spoil_an_earlier_one(labeller):
    judge = dict(zip(ROWS.text, TRUTH.map({True: "yes", False: "no"}), strict=True)).get
    (first := llm_map("A?", ROWS.text, returns=BOOK, name="so")).audit(200, judge=judge)
    llm_map("B?", ROWS.text, returns=BOOK, name="so", sample=200).audit(100, judge=judge)
    pd.testing.assert_frame_equal(llm_map("A?", ROWS.text, returns=BOOK, name="so").counts(), first.counts())


@pytest.mark.parametrize(
    ("cell", "verdict"),
    [
        ("late, cost", ["late", "cost"]),
        ("['cost']", ["cost"]),
        ('["rude","late"]', ["late", "rude"]),
        ("[]", []),
        (1.0, True),
    ],
)
def test_verdicts_as_a_spreadsheet_has_them(cell, verdict):
    made = batch() if verdict is True else batch([["late"]] * SIZE, list[Tag])
    assert made.audit(3, judge=pd.Series(cell, ROWS.index), coder="cy").verdicts.tolist() == [verdict] * 3


def test_figures_show_as_a_chart_in_which_text_stays_text():
    found = audited(200).mean(by=ROWS.region.replace("west", "<script>w"))
    page = found._repr_html_()
    assert page.count('class="rlm-interval"') == 3 and "&lt;script&gt;w" in page and "known answers" in page
    for derived in (found.round(2), pickle.loads(pickle.dumps(found))):
        assert 'class="dataframe"' in derived._repr_html_()
    found["more"] = 1
    assert 'class="dataframe"' in found._repr_html_() and "NaN" not in batch().counts()._repr_html_()


def evidence_of(truth, said, drawn):
    none = np.zeros(len(truth), bool)
    return counts.Labelled(said, said, ~none), Evidence(said, np.where(drawn, truth, NONE), drawn, none, none)


def test_with_many_labels_and_a_good_labeller_the_estimate_is_no_worse_than_the_raw_count():
    rng, errors = np.random.default_rng(0), []
    truth = rng.integers(0, 77, 7000)
    said = np.where(rng.random(7000) < 0.05, rng.integers(0, 77, 7000), truth)
    for _ in range(10):
        drawn = rng.permutation(7000) < 100
        found = counts.count(*evidence_of(truth, said, drawn), 77, [np.arange(7000)], 0.95)
        errors.append(abs(found.estimate[0] - np.bincount(truth)).mean())
    assert np.mean(errors) <= abs(np.bincount(said) - np.bincount(truth)).mean() + 1e-6


@pytest.mark.parametrize("rare", [20, 52, 90])
def test_a_sample_covers_a_rare_label(rare):
    """The coverage is exact: each count in the sample has its hypergeometric chance."""
    from math import comb

    covered, sampled = 0, np.arange(2000) < 100
    for found in range(16):
        now = np.where(sampled, np.arange(2000) >= found, NONE)
        result = counts.count(counts.Labelled(now, now, sampled), None, 2, [np.arange(2000)], 0.95)
        if result.low[0, 0] <= rare <= result.high[0, 0]:
            covered += comb(rare, found) * comb(2000 - rare, 100 - found) / comb(2000, 100)
    assert covered >= 0.95


def test_a_planted_trend_is_covered_and_narrower_than_with_the_checked_records_alone():
    found = fits.simulate(*fits.planted_trend(), 100, 300)
    assert found["coverage"] >= 0.93 and found["width ratio"] < 0.9


@pytest.mark.full_size
@pytest.mark.parametrize("checked", [100, 300])
def test_fits_cover_on_real_labels(checked):
    sets = fits.read(shared("coders").parents[1]).values()
    found = pd.DataFrame([fits.simulate(*each, checked, sized(quick=20, full=100)) for each in sets])
    assert found.coverage[found.refused < 0.5].mean() >= 0.94 and found["width ratio"].mean() < 1.05
    assert checked == 100 or not found.refused[found.share >= 0.1].any()


BOOK = Codebook({"yes": "It *is* so.", "no": "It is <not>."})


@pytest.fixture
def labeller(server):
    server.sub = by_record(dict(zip(ROWS.text, SAID.map({True: "yes", False: "no"}), strict=True)).get)
    return server


def test_methods_say_what_happened_and_nothing_else(labeller):
    llm_map("So?", ROWS.text[:9], returns=BOOK, name="so")
    made = llm_map("Is it so? ```", ROWS.text, returns=BOOK, name="so", sample=600)
    text = made.methods()
    for part in (
        "````text\nIs it so? ```\n````",
        "At least 2 wordings",
        "random sample of 600",
        "No random sample of the answers",
    ):
        assert part in text
    assert (
        r"no: It is \<not\>." in text
        and "Jeffreys" not in text
        and "Corrections" not in text
        and "up to 90 records" in text
    )
    truth = TRUTH.map({True: "yes", False: "no"})
    accuracy = made.audit(50, judge=truth, coder="ann").accuracy
    made.audit(30, judge=truth, coder="bob")
    text = made.methods()
    for part in (
        "50 records (seed 0), checked by ann and bob",
        f"{accuracy.estimate:.1%}",
        "ann and bob on 30",
        "kappa 1.00",
    ):
        assert part in text
    assert "No random sample" not in text and "Jeffreys" in text and "picked" not in text
    again = llm_map("Is it so? ```", ROWS.text, returns=BOOK, name="so", sample=600).methods()
    assert "For 600 records, its earlier answer was reused" in again and "to a request" not in again


def test_methods_own_up_to_scripts_model_judges_failures_and_labels_from_elsewhere():
    from rlm_kernel import Scripted

    model = Scripted(lambda messages: "maybe" if "row 3" in str(messages) else "yes", history=True)
    made = llm_map("So?", ROWS.text[:8], returns=BOOK, per_call=1, model=model)
    assert "cripted" in made.methods() and "1 have none (1 invalid)" in made.methods()
    made.audit(5, judge=Scripted(lambda _: "no"))
    assert "The judge was a model" in made.methods() and "has no name" in made.methods()
    assert "came from elsewhere" in batch().methods() and "Instruction" not in batch().methods()


@pytest.mark.parametrize("truth", [TRUTH, SAID], ids=["with mistakes", "with none"])
def test_after_an_audit_a_runs_answer_has_the_corrected_figure(server, truth):
    server.sub = by_record(dict(zip(ROWS.text, SAID.tolist(), strict=True)).get)
    fit = "RETURN(so.regress(context.pro).reset_index())"
    server.script(repl(f"so = llm_map('So?', context.text, returns=bool)\n{fit}"), repl(fit))
    run = rlm.run("Do they differ?", ROWS)
    assert run.value.estimate.isna().all() and "Corrected figures" not in snapshot.render(run)
    (made := run.batches[0]).audit(200, judge=truth, coder="ann")
    expected, low = made.regress(ROWS.pro).reset_index(), made.counts().low[True]
    notebook = json.dumps(json.loads((Path(run.path) / "trace.ipynb").read_text())["cells"])
    for saved in (snapshot.render(run), snapshot.render(rlm.load(run.id)), notebook):
        assert "Corrected figures" in saved and f"{low:,.0f}" in saved and "The model agrees on" in saved
    assert "came after this answer" in snapshot.render(run)
    pd.testing.assert_frame_equal(run.recompute().value, expected)
    pd.testing.assert_frame_equal(run.ask("And now?").value, expected)
    assert "has audited your labels" in server.requests[-1].body["messages"][-1]["content"]
