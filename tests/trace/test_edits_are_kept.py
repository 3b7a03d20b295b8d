"""No notebook that a user edited is overwritten, and a trace survives its folder and its process."""

import copy
import pickle
import shutil
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_markdown_cell, new_notebook

from helpers import ROOT, command
from loopback import repl
from rlm_kernel import ConfigError, Scripted, TraceError, rlm
from rlm_kernel.evals import Task, analyze, evaluate
from rlm_kernel.trace import store

UNSTAMPED = ROOT / "tests/fixtures/015ea49/labels.ipynb"
EDITS = {
    "a new cell": lambda notebook: notebook.cells.append(new_markdown_cell("My note.")),
    "a changed cell": lambda notebook: notebook.cells[0].update(source="Mine."),
    "a deleted cell": lambda notebook: notebook.cells.pop(),
    "a moved cell": lambda notebook: notebook.cells.append(notebook.cells.pop(0)),
    "a tag": lambda notebook: notebook.cells[0].metadata.update(tags=["mine"]),
    "an author": lambda notebook: notebook.metadata.update(authors=[{"name": "Me"}]),
    "a cell that was run": lambda notebook: notebook.cells[1].update(execution_count=1),
}


def change(path, edit=EDITS["a new cell"]):
    notebook = nbformat.read(path, 4)
    edit(notebook)
    nbformat.write(notebook, path)
    return Path(path).read_bytes()


def open_and_save(notebook):
    notebook.metadata.language_info = {"name": "python", "version": "3.11.7"}
    notebook.cells[1].metadata.update(collapsed=False)


def answered(*blocks, **settings):
    return rlm.run("Go.", model=Scripted([repl(*blocks, "print('é\\r\\n2')"), repl("RETURN(1)")]), **settings)


@pytest.fixture
def results():
    tasks = [Task(id="one", query="Go.", context="data", answer=1)]
    return evaluate(tasks, model=Scripted([repl("RETURN(1)")]), strategies=["direct"], output="r.jsonl")


@pytest.mark.parametrize("edit", EDITS)
def test_save_refuses_an_edited_trace(edit):
    run = answered()
    run.save("x.ipynb")
    edited = change("x.ipynb", EDITS[edit])
    with pytest.raises(TraceError, match=r"x\.ipynb .* left alone\. Choose another name"):
        run.save("x")
    assert Path("x.ipynb").read_bytes() == edited and not list(Path().glob(".*.draft"))


def test_save_refuses_a_trace_that_has_no_stamp():
    shutil.copyfile(UNSTAMPED, "x.ipynb")
    with pytest.raises(TraceError, match="left alone"):
        answered().save("x")
    assert Path("x.ipynb").read_bytes() == UNSTAMPED.read_bytes()


def test_save_replaces_a_trace_that_was_only_opened_and_saved():
    answered().save("x.ipynb", data=False)
    change("x.ipynb", open_and_save)
    run = answered()
    assert rlm.load(run.save("x.ipynb")).id == run.id


def test_a_runs_notebook_goes_beside_one_that_the_user_put_there():
    def annotate():
        nbformat.write(new_notebook(), next(Path(".rlm").glob("2*")) / "trace.ipynb")

    run = answered("annotate()", tools=[annotate])
    assert nbformat.read(run.path / "trace.ipynb", 4).cells == []
    assert "beside it, in trace-2.ipynb" in run.notices[-1]
    assert rlm.load(run.path / "trace-2.ipynb").value == 1


def test_a_workers_trace_goes_beside_an_edited_one():
    folder = answered().path
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    edited = change(folder / "trace.ipynb")
    assert "trace-2.ipynb" in store.receive(files, folder)
    assert (folder / "trace.ipynb").read_bytes() == edited


def test_clean_keeps_a_run_whose_notebook_was_edited():
    edited, untouched = answered().path, answered().path
    change(edited / "trace.ipynb")
    said = command("rlm-kernel", "clean", "--yes").stderr
    assert f"Kept {edited}" in said and "Deleted 1 trace" in said
    assert edited.exists() and not untouched.exists()


@pytest.mark.parametrize("stamped", [True, False])
def test_a_report_replaces_only_an_untouched_report(results, stamped):
    report = analyze(results)
    for edit in [open_and_save, *EDITS.values()]:
        path = report.save("report.ipynb")
        change(path, lambda notebook: stamped or notebook.metadata.pop("rlm_written"))
        edited = change(path, edit)
        if edit is not open_and_save or not stamped:
            with pytest.raises(ConfigError, match="left alone"):
                report.save(path)
            assert path.read_bytes() == edited
            path.unlink()
    with pytest.raises(ConfigError, match="is not a report"):
        report.save(answered().save("trace.ipynb"))


@pytest.mark.full_size
def test_analyze_writes_beside_an_edited_report_and_refuses_a_named_notebook(results):
    edited = change(analyze(results).save("r.report.ipynb"))
    assert "beside it, in r.report-2.ipynb" in command("rlm-kernel", "analyze").stderr
    done = command("rlm-kernel", "analyze", "-o", "r.report.ipynb")
    assert done.returncode and "left alone" in done.stderr
    assert Path("r.report.ipynb").read_bytes() == edited
    nbformat.validate(nbformat.read("r.report-2.ipynb", 4))


@pytest.mark.parametrize("code", ["shutil.rmtree('.rlm')", "shutil.move('.rlm', 'trash')"])
def test_a_trace_that_is_deleted_in_mid_run_is_written_again(code):
    run = answered(f"import shutil; {code}", allow=["overwrite"])
    assert any("was deleted or moved" in notice for notice in run.notices)
    assert rlm.load(run.id).events == run.events and (run.path / ".gitignore").exists()


def test_a_trace_that_cannot_be_written_again_gives_a_warning():
    run = answered("import shutil; shutil.rmtree('.rlm'); open('.rlm', 'w').close()", allow=["overwrite"])
    assert run.value == 1 and any("Cannot write the trace" in notice for notice in run.notices)


@pytest.mark.parametrize(
    "again",
    [
        copy.copy,
        copy.deepcopy,
        lambda run: pickle.loads(pickle.dumps(run)),
        lambda run: rlm.load(copy.copy(run).save("x.ipynb")),
        lambda run: rlm.load(run.save("x.ipynb", data=False)),
    ],
)
def test_a_crashed_run_stays_crashed(again):
    journal = answered().path / "events.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-2]))
    crashed = rlm.load(journal)
    assert (again(crashed).status, again(crashed).error) == ("crashed", crashed.error)
