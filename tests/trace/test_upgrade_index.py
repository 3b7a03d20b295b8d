"""Records that are sent otherwise than when they were stored keep their answers and corrections, or say so."""

import pickle
import runpy
import shutil

import pandas as pd
import pytest

from helpers import ROOT
from rlm_kernel import CallError, ConfigError, Scripted, llm_map, rlm

FOLDER = ROOT / "tests/fixtures/12349a3-indexes"
WRITER = runpy.run_path(str(FOLDER / "write.py"))


def stored(query):
    shutil.copytree(FOLDER / "runs", "runs")
    rlm.configure(trace_dir="runs")
    return next(run for run in rlm.runs() if run.query == query)


@pytest.mark.parametrize("name", sorted(WRITER["RECORDS"].keys() - {"named-tuples"}))
def test_answers_corrections_and_audits_of_format_2_apply_at_no_cost(name):
    # In these two the index is no part of a record, so the last two are identical and share the correction.
    run, corrected = stored(name), [True, name in ("filtered", "texts"), True]
    for copy in (run, rlm.load(run.save("saved"))):
        again = copy.replay()
        assert (again.value, again.usage.total.calls) == (corrected, 0)
        assert "that you corrected" in again.departure and "goes without" not in str(again.notices)
        assert again.batches[0].counts().estimate[True] == 3
    names = {}
    exec(f"{WRITER['SETUP']}\nrecords = {WRITER['RECORDS'][name]}", names)
    rlm.configure(cache=True)  # Or a scripted model is not served from the store.
    assert llm_map(f"Seven? {name}", names["records"], returns=bool, model=Scripted([])) == corrected


def test_a_rebuild_says_that_it_goes_without_a_correction():
    root = Scripted(["~~~repl\nRETURN(list(x))\n~~~"])
    asked = stored("named-tuples").ask("Again?", model=root, sub_model=Scripted(WRITER["reply"]))
    assert asked.value == [True, False, False]
    assert "went without 1 correction" in asked.departure and "was given" not in asked.departure
    assert "goes without 1 correction" in str(asked.notices)


def test_a_batch_of_format_1_does_not_invent_an_index():
    run = rlm.load(shutil.copy(FOLDER.with_name("015ea49-batches") / "sorted-series.jsonl", "."))
    for copy in (run, rlm.load(run.save("saved"))):
        (batch,) = copy.batches
        assert batch == ["A", "B"] and list(batch.table().index) == ["record 0", "record 1"]
        with pytest.raises(ConfigError, match=r"replay\(\).batches"):
            batch.to_pandas()
        with pytest.raises(ConfigError, match=r"replay\(\).batches"):
            batch.correct({1: "Z"})
    with pytest.warns(UserWarning, match="not written"):
        run.batches[0].correct({"record 0": "Z"})
    assert run.replay().batches[0].to_pandas().to_dict() == {1: "Z", 0: "B"}


def test_a_pickled_batch_advises_only_what_works_for_it():
    sample = llm_map(
        "Seven?", pd.Series(list("7123")), returns=bool, sample=2, model=Scripted(WRITER["reply"])
    )
    copy = pickle.loads(pickle.dumps(sample))
    with pytest.raises(CallError, match="llm_map or llm_batch again"):
        copy.to_pandas()
    with pytest.raises(ConfigError, match="make the same call again"):
        copy.retry()
