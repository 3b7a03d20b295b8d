"""`distill=`: a classifier labels what it can. The texts are made up or BANKING77's, and replies are scripted."""

import subprocess
import sys
from pathlib import Path
from typing import Literal

import distilling
import pandas as pd
import pytest

from helpers import by_record, sent, shared, until
from loopback import HANG, repl
from rlm_kernel import BudgetError, ConfigError, llm_map, rlm
from rlm_kernel.views.html import snapshot

pytest.importorskip("sklearn")
Topic = Literal["card", "transfer", "refund"]
LABELS = distilling.made_up(5000)
TEXTS, KNOWN = list(LABELS.index), LABELS.to_dict()


@pytest.fixture(autouse=True)
def _labeller(server):
    server.sub = by_record(KNOWN.get)


def distilled(texts=TEXTS, **options):
    return llm_map("Topic?", texts, **{"returns": Topic, "distill": 0.95, "per_call": 90, **options})


def agreement(batch, texts=TEXTS):
    return sum(KNOWN[text] == label for text, label in zip(texts, batch, strict=True)) / len(batch)


def test_most_rows_are_predicted_and_only_those_are_paid_for_later(server):
    batch = distilled()
    status, paid = batch.table().status, len(sent(server))
    assert (
        agreement(batch) >= 0.95
        and paid == (status == "answered").sum() == 5000 - (status == "predicted").sum()
    )
    assert paid < 2000 and batch.retry() is batch
    found, true = batch.counts(), LABELS.value_counts()
    assert (
        (found.low <= true[found.index]) & (true[found.index] <= found.high) & (found.low < found.high)
    ).all()
    assert "predictions of a classifier" in found.attrs["rests_on"] and "linear classifier" in batch.methods()
    assert batch.regress([len(text) for text in TEXTS], label="card").notna().all(axis=None)
    assert distilled() == batch == distilled(TEXTS[::-1])[::-1] and len(sent(server)) == paid
    assert agreement(llm_map("Topic?", TEXTS, returns=Topic, per_call=90)) == 1 and len(sent(server)) == 5000
    assert set(distilled().table().status) == {"reused"}


def test_a_rerun_does_not_check_its_packs_again(server):
    distilled(per_call=None)
    assert any(not seen.records for seen in server.requests)
    server.requests = []
    assert not distilled(per_call=None).failures and not server.requests


def test_new_rows_cost_little(server):
    distilled(TEXTS[:4900])
    before = len(sent(server))
    assert agreement(distilled()) >= 0.95 and len(sent(server)) - before < 200


def test_predicted_rows_are_corrected_and_audited_and_that_buys_nothing(server):
    batch = distilled()
    paid, at = len(sent(server)), batch.table().query("status == 'predicted' and value == 'card'").index[0]
    batch.correct({at: "refund"})
    assert batch.audit(300, judge=KNOWN.get).accuracy.high >= agreement(batch)
    assert distilled().table().status[at] == "corrected" and len(sent(server)) == paid


def test_labels_that_cannot_be_learned_are_all_the_models(server):
    server.sub = by_record(lambda text: hash(text) % 2 == 0)
    batch = distilled(TEXTS[:2000], returns=bool, distill=0.99)
    assert set(batch.table().status) == {"answered"} and len(sent(server)) == 2000


def test_one_label_failures_twins_and_a_pilot(server):
    server.sub = by_record(lambda text: None if text.startswith("why why") else "card")
    batch = distilled(TEXTS[:3000] * 2, dedupe=True, sample=50).retry()
    table = batch.table()
    assert set(table.value.dropna()) == {"card"} and (table.status == "predicted").sum() > 3000
    assert list(table.status[:3000] == "predicted") == list(table.status[3000:] == "predicted")
    assert all(text.startswith("why why") for text in table.record[table.status == "failed"])


def test_the_estimate_is_a_range_and_a_map_that_does_not_fit_is_told_of_it(server):
    guess = llm_map.estimate("Topic?", TEXTS, returns=Topic, distill=0.95)
    assert guess.least_cost == pytest.approx(guess.cost / 5, rel=0.05) and " to $" in str(guess)
    with pytest.raises(BudgetError, match=r"distill=0\.95"):
        distilled(distill=None, max_cost=guess.cost * 0.6)
    with pytest.raises(BudgetError):
        distilled(max_cost=guess.cost / 10)
    assert not server.requests and not distilled(max_cost=guess.cost * 0.6).failures


def test_after_a_spent_budget_a_retry_goes_on(server):
    whole = distilled(repeat=2)
    paid, server.requests = len(sent(server)), []
    assert {each.kind for each in distilled(max_calls=13).failures} == {"budget"}
    assert rlm.last_batch.retry(max_calls=100) == whole and len(sent(server)) == paid


@pytest.mark.full_size
def test_it_resumes_after_a_kill(server):
    answer = server.sub
    server.sub = lambda seen: HANG if len(server.requests) > 12 else answer(seen)
    code = "import sys, typing, rlm_kernel; rlm_kernel.llm_map('Topic?', sys.stdin.read().splitlines(), "
    code += "returns=typing.Literal['card', 'transfer', 'refund'], distill=0.95, per_call=90)"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, text=True) as process:
        process.stdin.write("\n".join(TEXTS))
        process.stdin.close()
        until(lambda: len(server.requests) > 12)
        process.kill()
    server.sub, server.requests = answer, []
    status = distilled().table().status
    assert (status == "reused").sum() == 1000 and (status == "answered").sum() == len(sent(server)) < 1000


@pytest.mark.parametrize("kernel_name", [None, "python3"])
def test_a_run_says_how_many_were_predicted_and_replays_without_the_classifier(
    server, monkeypatch, kernel_name
):
    code = "import typing\nTopic = typing.Literal['card', 'transfer', 'refund']\n"
    code += "b = llm_map('Topic?', context, returns=Topic, distill=0.95)"
    server.script(repl(f"{code}\nRETURN([b.count('card'), int((b.table().status == 'predicted').sum())])"))
    run = rlm.run("Cards?", TEXTS, kernel=kernel_name)
    said = f"{run.value[1]:,} that a classifier predicted"
    assert said in run.summary()["labels"]["text"] and said in (Path(run.path) / "trace.ipynb").read_text()
    assert f"{run.value[1]:,} predicted" in snapshot.render(run)
    monkeypatch.setattr("rlm_kernel.distill.classifier.predict", None)
    again = rlm.load(run.path / "trace.ipynb").replay()
    assert again.value == run.value and again.batches[0].counts().equals(run.batches[0].counts())


def test_records_that_cannot_be_answered_fail_alone(server):
    odd = [f"zzz {n} qqq" for n in range(150)]
    batch = distilled(TEXTS[:3000] + odd)
    assert {each.index for each in batch.failures} <= set(range(3000, 3150)) and agreement(
        batch[:3000], TEXTS[:3000]
    ) > 0.95


def test_more_records_than_the_pool_holds(server, monkeypatch):
    monkeypatch.setattr("rlm_kernel.distill.classifier._POOL", 2500)
    batch = distilled()
    assert agreement(batch) >= 0.95 and (batch.table().status == "predicted").sum() > 2000


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"distill": 95}, "from 0.5"),
        ({"distill": True}, "from 0.5"),
        ({"returns": str}, "one label"),
        ({"returns": list[Topic]}, "one label"),
    ],
)
def test_what_cannot_be_distilled_is_refused(server, options, said):
    with pytest.raises(ConfigError, match=said):
        distilled(**options)
    assert not server.requests


@pytest.mark.full_size
def test_on_real_labels(server):
    sets = distilling.read(shared("politeness.csv").parent)
    found = pd.DataFrame(
        {title: distilling.measure(server, sets[title], 0) for title in ("card or not", "refunds")}
    ).T
    assert (
        (found.agreement >= 0.95).all()
        and (found.paid <= 0.2).all()
        and (found["kept of the rarest"] >= 0.9).all()
    )
