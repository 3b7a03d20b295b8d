"""Runs that a release stored over documents which now read differently. Every reply is scripted."""

import shutil
from pathlib import Path

import pytest

from helpers import ROOT
from loopback import repl
from rlm_kernel import Scripted, TraceError, rlm

pytest.importorskip("mammoth")
THEN = r"order\_id 7"  # Today the text also has the page's header, INV-0042.
SHOUTING = {"model": Scripted(str.upper), "sub_model": Scripted(str.upper)}


@pytest.fixture(autouse=True)
def _stored_files(monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures/015ea49-documents", "stored")
    monkeypatch.chdir("stored")
    monkeypatch.setenv("RLM_TRACE_DIR", "runs")


def stored(query):
    return next(run for run in rlm.runs() if run.query == query)


def test_a_run_whose_trace_holds_the_text_replays_resumes_and_takes_a_follow_up():
    run = stored("File.")
    for again in (replayed := run.replay(), run.resume(), rlm.load(replayed.path).replay()):
        assert (again.value, again.departure) == (THEN.upper(), None)
    model = Scripted([repl("RETURN(context)")])
    assert run.ask("And?", model=model, sub_model=model).value == THEN


def test_a_resume_refuses_the_file_and_says_that_the_trace_holds_the_text():
    with pytest.raises(TraceError, match="pass none"):
        stored("File.").resume(context=Path("files/b.docx"))


def test_a_run_whose_trace_lacks_the_text_asks_for_it():
    run = stored("File.")
    del run.start.context["value"]  # As for a document that is too large to store.
    for rerun in (run.replay, run.resume):
        with pytest.raises(TraceError, match=r"reads differently.* context="):
            rerun()
        again = rerun(context=THEN)
        assert (again.value, again.departure) == (THEN.upper(), None)


@pytest.mark.parametrize("query", ["Folder.", "Child."])
def test_a_run_whose_code_read_the_documents_stops_and_can_be_forked(query):
    run = stored(query)
    assert THEN.upper() in "".join(run.value)
    for again in (run.replay(), run.resume()):
        assert again.status == "failed" and "fork" in again.error
    assert "INV-0042" in "".join(run.fork(1, code=run.iterations[0].cells[0].code, **SHOUTING).value)


def test_a_run_over_a_folder_replays_with_the_texts_as_they_were():
    run = stored("Folder.")
    texts = {str(number): call.prompt for number, call in enumerate(run.calls)}
    again = run.replay(context=texts)
    assert (again.value, again.departure) == (run.value, None)
