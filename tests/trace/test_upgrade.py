"""A run of format 1 gains its records as it is read, and its files stay as they were."""

import pickle
import shutil
from pathlib import Path

import pytest

from helpers import ROOT
from loopback import repl
from rlm_kernel import ConfigError, Failure, rlm

FIXTURES = ROOT / "tests/fixtures"
RECORDS = {
    "split-packs": ["a", "shy", "a", "b", "shy", "bad", "c", "a", "shy", "d", "a", "b"],
    "failed-pack": ["a", "b", "boom", "c", "d", "e", "f", "g", "a"],
    "repeats": ["a"] * 10,
    "typed-text": ["a", "b"],
    "blank-lines": ["a\n\nb", "a\n\nc"],
    "digits": ["1", "2"],
    "numbers": [1, {"n": 2}],
    "own-labels": ["a\n\nAnswer with exactly one of: A, B"],
    "mended-reply": ["1", "two", "bad"],
    "children": ["One?", "Two?"],
}


def stored(query):
    if not Path("runs").exists():
        shutil.copytree(FIXTURES / "015ea49/runs", "runs")
        rlm.configure(trace_dir="runs")
    return next(run for run in rlm.runs() if run.query == query)


@pytest.mark.parametrize("name", RECORDS)
def test_a_batch_has_the_records_and_results_that_its_code_had_and_replays(name):
    run = rlm.load(shutil.copy(FIXTURES / f"015ea49-batches/{name}.jsonl", "."))
    for copy in (run, rlm.load(run.save("saved")), pickle.loads(pickle.dumps(run))):
        (batch,) = copy.batches
        assert list(batch.table().record) == RECORDS[name]
        assert [each.kind if isinstance(each, Failure) else each for each in batch] == run.value
    again = run.replay()
    assert (again.value, again.departure, again.usage.total.calls) == (run.value, None, 0)
    assert "<" in run._repr_html_()


def test_a_run_exports_with_no_sub_call(server):
    function = "def answer(context):\n    return list(llm_batch(context.split()))"
    server.script(repl(f"from rlm_kernel import llm_batch\n{function}"))
    stored("Shout the words.").export("shout.py")
    assert function in Path("shout.py").read_text() and not server.subs


def test_a_pickled_run_has_its_batches():
    run = pickle.loads((FIXTURES / "015ea49/run.pickle").read_bytes())
    assert run.batches == [["ONE", "TWO"]]


def test_a_correction_is_appended_and_reaches_other_copies_and_a_replay():
    run = stored("Label the tickets.")
    other, journal = rlm.load(run.path), run.path / "events.jsonl"
    before = journal.read_bytes()
    assert run.batches[0].count("refund") == 3 and journal.read_bytes() == before
    notebook = (run.path / "trace.ipynb").read_bytes()
    with pytest.warns(UserWarning, match="trace-2.ipynb"):
        run.batches[0].correct({"record 1": "refund"})
    assert (run.path / "trace.ipynb").read_bytes() == notebook
    after = journal.read_bytes()
    assert after.startswith(before) and after.removeprefix(before).count(b"\n") == 1
    for copy in (other, rlm.load(run.path), rlm.load(run.path / "trace.ipynb")):
        assert copy.batches[0].count("refund") == 4
    assert rlm.load(run.path).replay().value["rows"][1] == "refund"


@pytest.mark.parametrize("query", ["Count the refunds.", "Shout until killed."])
def test_a_record_that_was_never_sent_is_a_failure_and_a_retry_says_what_to_pass(query):
    run = stored(query)
    (batch,) = run.batches
    assert {failure.kind for failure in batch.failures} == {"interrupted"}
    assert len(batch.table()) == len(batch) and "<" in run._repr_html_()
    assert rlm.load(run.save("saved")).batches[0][0] == batch[0]
    with pytest.raises(ConfigError, match="pass all the records"):
        batch.retry()


def test_a_model_that_judged_under_a_release_is_not_paid_again(server):
    runs = (ROOT / "tests/fixtures/12349a3-indexes/runs").glob("*/events.jsonl")
    source = min(each for each in runs if "the function <lambda>" in each.read_text())
    (folder := Path(".rlm", source.parent.name)).mkdir(parents=True)
    (folder / source.name).write_text(
        source.read_text().replace("the function <lambda>", "the model endpoint/wise")
    )
    assert (
        rlm.load(folder.name).batches[0].audit(3, judge="endpoint/wise").checked == 3 and not server.requests
    )
