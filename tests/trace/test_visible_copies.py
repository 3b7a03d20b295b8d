"""The copy of a run's notebook that Jupyter can serve, and the links to it. Every reply here is scripted."""

import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import nbformat
import pytest

from helpers import command, execute_notebook
from loopback import repl
from rlm_kernel import Scripted, TraceError, rlm
from rlm_kernel.evals import Task, analyze, evaluate
from rlm_kernel.trace import store


def labelled(**settings):
    turns = Scripted([repl("found = llm_batch(['a', 'b'])"), repl("RETURN(open('beside.txt').read())")])
    Path("beside.txt").write_text("found")
    return rlm.run("Go.", model=turns, sub_model=Scripted(str.upper), **settings)


def reach(run):
    return store.notebook_within_reach(run.path, Path.cwd())


def edit(path):
    notebook = nbformat.read(path, 4)
    notebook.cells.append(nbformat.v4.new_markdown_cell("Mine."))
    nbformat.write(notebook, path)
    return path.read_bytes()


def test_only_a_notebook_that_jupyter_would_refuse_is_copied():
    assert reach(run := labelled(trace_dir="traces")) == run.path / "trace.ipynb"
    assert not Path("rlm-traces").exists()
    assert reach(run := labelled()) == Path.cwd() / f"rlm-traces/{run.id}/{run.id}.ipynb"
    assert (
        Path("rlm-traces/.gitignore").read_text().startswith("*\n")
        and Path("rlm-traces").stat().st_mode & 0o77 == 0
    )


def test_a_copy_follows_corrections_until_it_is_edited_and_is_then_never_overwritten():
    copy = reach(run := labelled())
    run.batches[0].correct({0: "first"})
    loaded = rlm.load(copy)
    assert loaded.batches[0][0] == "first"

    mine = edit(copy)
    assert reach(run) == copy
    with pytest.warns(UserWarning, match=f"not written to {copy.name}"):
        run.batches[0].correct({0: "second"})
    assert reach(run) == copy.with_stem(f"{run.id}-2") and rlm.load(reach(run)).batches[0][0] == "second"
    assert "was edited or run" in command("rlm-kernel", "clean", "-y").stderr
    assert copy.read_bytes() == mine and run.path.exists()


@pytest.mark.parametrize("trace_dir", [".rlm", "traces"])
def test_a_notebook_that_jupyter_has_opened_never_changes_under_it_and_misses_no_correction(trace_dir):
    opened = reach(run := labelled(trace_dir=trace_dir))
    (checkpoints := opened.with_name(".ipynb_checkpoints")).mkdir()
    shutil.copy(opened, checkpoints / f"{opened.stem}-checkpoint.ipynb")
    before = opened.read_bytes()
    run.batches[0].correct({0: "first"})
    run.batches[0].correct({1: "second"})
    assert opened.read_bytes() == before and reach(run) == opened.with_stem(f"{opened.stem}-2")
    assert len(list(opened.parent.glob("*.ipynb"))) == 2
    shared = shutil.copy(reach(run), "shared.ipynb")
    assert rlm.load(opened).batches[0] == rlm.load(shared).batches[0] == ["first", "second"]
    assert "Deleted 1" in command("rlm-kernel", "clean", "-y", "--trace-dir", trace_dir).stderr
    assert not opened.parent.exists()


def test_clean_deletes_untouched_copies_and_nothing_beside_them():
    one, two = reach(labelled()), reach(labelled())
    two.with_name("notes.txt").write_text("Mine.")
    assert "Deleted 2" in command("rlm-kernel", "clean", "-y").stderr
    assert not one.parent.exists() and not two.exists() and two.with_name("notes.txt").exists()


@pytest.mark.full_size
def test_run_all_in_a_copy_works_where_the_run_did():
    copy = reach(labelled())
    done = execute_notebook(nbformat.read(copy, 4), resources={"metadata": {"path": copy.parent}})
    assert done.cells[-1].outputs[-1].data["text/plain"] == "'found'"


def test_a_killed_run_gets_its_notebook_when_it_is_opened():
    journal = labelled().path / "events.jsonl"
    journal.write_text(journal.read_text().partition('{"event": "CellEnded"')[0])
    journal.with_name("trace.ipynb").unlink()
    assert rlm.load(reach(rlm.runs()[0])).status == "crashed"


def test_a_copy_that_cannot_be_made_says_why():
    Path("rlm-traces").write_text("Mine.")
    with pytest.raises(TraceError, match=r"Cannot copy .*trace.ipynb to .*rlm-traces: File exists"):
        reach(labelled())
    assert Path("rlm-traces").read_text() == "Mine."


@pytest.mark.parametrize("output", [None, "results.jsonl"])
def test_a_report_counts_its_failures_and_links_only_to_what_is_served(output):
    tasks = [Task(f"t{number}", "How many?", "x", number) for number in range(5)]
    results = evaluate(tasks, strategies="direct", model=Scripted(lambda _: "0"), output=output)
    shutil.rmtree(results.path.parent / next(each.trace for each in results if each.task == "t4"))
    report = analyze(results)
    score = dict(zip(report.tables["score"].columns, report.tables["score"].rows[0], strict=True))
    assert (score["Errors"], score["Wrong answers"], len(report.tables["failures"].rows)) == ("0", "4", 4)

    html = nbformat.read(report.save("reports/one.ipynb"), 4).cells[-1].outputs[0].data["text/html"]
    links = [Path("reports", unquote(href)) for href in re.findall(r'href="([^"]+)"', html)]
    assert len(links) == 3 and "(deleted)" in html
    assert all(rlm.load(link).value == "0" and "/." not in str(link) for link in links)
