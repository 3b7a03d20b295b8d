"""Runs that a release stored over documents go on reading them as it did."""

import shutil
from contextlib import nullcontext
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from helpers import ROOT
from loopback import repl
from rlm_kernel import Scripted, rlm

pytest.importorskip("markitdown")
PATHS = {"File.": "files/b.docx", "Folder.": "files", "Child.": "files/c.xlsx"}
THEN = r"order\_id 7"


@pytest.fixture(autouse=True)
def _stored_files(monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures/015ea49-documents", "stored")
    monkeypatch.chdir("stored")
    monkeypatch.setenv("RLM_TRACE_DIR", "runs")


def stored(query):
    return next(run for run in rlm.runs() if run.query == query)


@pytest.mark.parametrize("by_path", [False, True])
@pytest.mark.parametrize("query", PATHS)
def test_a_stored_run_replays_and_resumes_and_so_does_its_replay(query, by_path):
    run, given = stored(query), {"context": Path(PATHS[query])} if by_path else {}
    assert THEN.upper() in "".join(run.value)
    replayed = run.replay(**given)
    for again in (replayed, run.resume(**given), rlm.load(replayed.path).replay(**given)):
        assert (again.value, again.departure) == (run.value, None)


@pytest.mark.parametrize("given", [{}, {"context": Path("files")}])
def test_a_follow_up_keeps_the_old_text(given):
    model = Scripted([repl("RETURN(str(context['b.docx']))")])
    follow_up = stored("Folder.").ask("And?", model=model, sub_model=model, **given)
    assert follow_up.value == rlm.load(follow_up.path).replay().value == THEN


def test_a_new_run_has_the_new_text_even_when_saved_without_data():
    run = rlm.run("Go.", Path("files/b.docx"), model=Scripted([repl("RETURN('INV-0042' in context)")]))
    assert (
        run.value is rlm.load(run.save("bare", data=False)).replay(context=Path("files/b.docx")).value is True
    )


@pytest.mark.parametrize("query", ["Folder.", "Child."])
def test_the_notebook_of_a_stored_run_runs(query):
    with pytest.warns(UserWarning, match="not stand alone") if query == "Folder." else nullcontext():
        notebook = nbformat.read(stored(query).save("trace.ipynb"), 4)
    supply = next(cell for cell in notebook.cells if cell.id == "supply")
    supply.source += f"\nfrom pathlib import Path\ncontext = Path({PATHS[query]!r})"
    NotebookClient(notebook, timeout=120).execute()
    assert "ORDER" in str([cell.outputs for cell in notebook.cells if cell.cell_type == "code"])
