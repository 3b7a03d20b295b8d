"""Results files and their reports. The fixture was written by `evaluate`, with scripted replies."""

import json
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import ROOT, command, execute_notebook
from loopback import repl
from rlm_kernel import ConfigError, TraceError
from rlm_kernel.evals import Task, analyze, evaluate, load_results
from rlm_kernel.evals.results import Plan, Result, Setup
from rlm_kernel.evals.results_writer import writing

FIXTURE = ROOT / "tests/fixtures/results-format-1.jsonl"
SETUP = Setup(suite="made", options={}, unit="characters", model="m", sub_model="m", settings={})


def made(name, *results, planned=None):
    """A results file from the fields in which its results differ from a right answer."""
    with writing(Path(name), SETUP) as writer:
        writer.append(Plan(tasks=planned or len(results), strategies=["rlm"]))
        for number, fields in enumerate(results):
            usual = {"task": f"t{number}", "strategy": "rlm", "hash": "h", "length": 10, "status": "returned"}
            writer.append(Result(**usual | {"score": 1} | fields))
    return name


def test_format_1_opens():
    results = load_results(FIXTURE)
    assert results.scores == {"direct": 0.5, "rlm": 0.5}
    assert [(each.task, each.cause) for each in results if each.strategy == "rlm"] == [
        ("a", None),
        ("b", "max_iterations"),
    ]
    assert "no model wrote them" in repr(analyze(results))


def test_format_1_resumes():
    from rlm_kernel import Scripted

    tasks = [
        Task(id, "How long?", text, len(text)) for id, text in zip("abc", ["café", ["x"], "z"], strict=True)
    ]
    output = shutil.copy(FIXTURE, "old.jsonl")
    results = evaluate(tasks, strategies="direct", output=output, model=Scripted(["1"]), max_iterations=1)
    assert (len(results), results[-1].task, results[-1].score) == (5, "c", 1)


def test_a_newer_format_is_refused_by_name():
    Path("new.jsonl").write_text('{"kind": "setup", "format": 2, "all": "else differs"}\n')
    with pytest.raises(TraceError, match=r"format 2, .* reads up to format 1"):
        load_results("new.jsonl")


def test_fields_and_kinds_that_a_later_release_adds_are_skipped():
    text = FIXTURE.read_text().replace('{"kind"', '{"later": 1, "kind"') + '{"kind": "later"}\n'
    Path("later.jsonl").write_bytes(text.replace("\n", "\r\n").encode())
    assert list(load_results("later.jsonl")) == list(load_results(FIXTURE))


@settings(max_examples=60)
@given(st.data())
def test_a_file_torn_anywhere_keeps_its_whole_lines_and_can_grow(tmp_path_factory, data):
    whole, path = FIXTURE.read_bytes(), tmp_path_factory.mktemp("torn") / "torn.jsonl"
    path.write_bytes(kept := whole[: data.draw(st.integers(whole.index(b"\n"), len(whole)))])
    count = sum(b'"kind": "result"' in line and line in whole.split(b"\n") for line in kept.split(b"\n"))
    before = load_results(path)
    assert list(before) == load_results(FIXTURE)[:count]
    with writing(path, before.setup) as writer:
        writer.append(
            added := Result(task="new", strategy="rlm", hash="", length=0, score=0, status="failed")
        )
    assert list(load_results(path)) == [*before, added]


@pytest.mark.parametrize("damage", ["{", "[]", '{"kind": "result", "task": "t"}'])
def test_a_damaged_line_is_named(damage):
    lines = FIXTURE.read_text().splitlines()
    Path("bad.jsonl").write_text("\n".join([*lines[:2], damage, *lines[2:]]))
    with pytest.raises(TraceError, match="line 3 is damaged"):
        load_results("bad.jsonl")


def test_the_report_counts_what_happened():
    failed = {"score": 0, "status": "failed", "cause": "timeout", "error": "Too slow.", "trace": "t/a b"}
    file = made(
        "r.jsonl",
        {"iterations": 1, "cost": 1.0},
        {"iterations": 3, "cost": 3.0, "errors": 1, "sub_calls": 5, "score": 0.75, "length": 20},
        {"iterations": 2, "cost": 2.0, "children": 1, "score": 0, "answer": 4, "expected": 5, "length": 20},
        {"iterations": 9, "errors": 2, **failed},
        planned=6,
    )
    tables = analyze(file).tables
    assert tables["score"].rows == [["rlm", "4", "0.438", "0.120 to 0.817", "1", "1"]]
    assert "no result yet for 2 of 6 tasks" in tables["score"].remarks[0]
    assert tables["distribution"].rows == [["rlm", "2", "0", "0", "0", "1", "1"]]
    assert tables["length"].rows == [["10", "0.500 (2)"], ["20", "0.375 (2)"]]
    assert tables["effort"].rows[0] == ["Iterations", "rlm", "3.8", "2", "9", "9", "9", "15", ""]
    assert tables["effort"].rows[-1] == [
        "Cost",
        "rlm",
        "$2.00",
        "$2.00",
        "$3.00",
        "$3.00",
        "$3.00",
        "$6.00",
        "1",
    ]
    assert tables["behaviour"].rows == [["rlm", "1 (25%)", "2 (50%)", "1 (25%)", "1 (25%)", "1 (25%)"]]
    assert [row[1:5] for row in tables["failures"].rows] == [
        ["wrong answer", "1", "t2", "4, not 5"],
        ["timeout", "1", "t3", "Too slow."],
    ]
    assert 'href="./t/a%20b/trace.ipynb"' in tables["failures"]._repr_html_()


def test_many_lengths_are_grouped():
    report = analyze(made("r.jsonl", *({"length": length} for length in range(1010, 1030))))
    assert report.tables["length"].rows == [["up to 1,024", "1.000 (15)"], ["up to 2,048", "1.000 (5)"]]


def test_two_files_are_paired_on_the_tasks_that_they_share():
    first = made("a.jsonl", {"score": 0}, {"score": 0.5}, {}, {"score": 0})
    table = analyze(first, made("b.jsonl", {}, {}, {}, {"hash": "changed"})).tables["difference"]
    ((name, pairs, mean, _, *tally),) = table.rows
    assert (name, pairs, mean, tally) == ("B rlm minus A rlm", "3", "+0.500", ["2", "0", "1"])
    assert "2 results had no pair" in table.remarks[0]
    with pytest.raises(ConfigError, match="no task in common"):
        analyze(first, made("c.jsonl", {"hash": "other"}))


def test_there_is_nothing_to_analyze_at_first():
    with pytest.raises(TraceError, match="no results under"):
        analyze()
    with pytest.raises(TraceError, match="no result yet"):
        analyze(made("empty.jsonl"))


def test_text_from_data_and_models_stays_text():
    pytest.importorskip("matplotlib")
    odd = "<script>$\\nope{$[red]\x1b[2J"
    report = analyze(made("it's.jsonl", {"task": odd, "score": 0, "error": odd, "caveats": [odd[:-4]]}))
    cells = nbformat.read(report.save("report.ipynb"), 4).cells
    assert "[red]" in repr(report)
    assert "\x1b" not in repr(report)
    assert "<script" not in report._repr_html_()
    assert not any("nope" in cell.source for cell in cells)


@pytest.mark.full_size
def test_the_command_saves_a_notebook_of_the_latest_results_that_runs_again(server):
    pytest.importorskip("matplotlib")

    server.turn = server.sub = repl("RETURN(1)")
    evaluate([Task("first", "One?", "x", 1)], strategies="direct")
    evaluate([Task("second", "Two?", "x", 2)], strategies="direct,rlm", output="sets/out.jsonl")
    done = command("rlm-kernel", "analyze")
    assert re.search(
        r"rlm +wrong answer +1 +second +1, not 2 +\d{8}-\S+ *\nTraces are in sets/out.traces", done.stdout
    )
    assert "rlm minus direct" in done.stdout

    nbformat.validate(nbformat.read("out.report.ipynb", 4))

    notebook = nbformat.read(analyze().save("sets/report.ipynb"), 4)
    links = re.findall(r'href=\\"(.*?)\\"', json.dumps(notebook))
    assert [Path("sets", link).exists() for link in links] == [True, True]

    def shown():
        data = [output.data for cell in notebook.cells for output in cell.get("outputs", ())]
        return ["plot" if "image/png" in each else each["text/html"] for each in data]

    saved = shown()
    execute_notebook(notebook, resources={"metadata": {"path": "sets"}})
    assert (shown(), saved.count("plot")) == (saved, 3)
