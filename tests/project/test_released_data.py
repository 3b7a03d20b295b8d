"""What users stored with a release still loads, replays, resumes and serves as a cache."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal

import nbformat
import pandas
import pytest

from helpers import ROOT, by_record, command, execute_notebook, sent
from loopback import repl
from rlm_kernel import Batch, CallError, Failure, Run, RunError, TraceError, llm, llm_batch, llm_map, rlm
from rlm_kernel.evals import analyze

TICKETS = [
    "Please refund my order.",
    "The app crashes.",
    "I want my money back.",
    "Where is the café?",
    "Saving fails.",
    "I was charged twice.",
    "Thank you!",
]
TOPICS = ["refund", "bug", "refund", "other", "bug", "refund", "other"]
ANSWERS = {
    "Label the tickets.": {"rows": TOPICS, "refunds": 3},
    "Triage the tickets.": [["refund", 4, "REFUND"], ["bug", 3, "BUG"], ["refund", 5, "REFUND"]],
    "Sort the tickets.": [["REFUND", "money"], ["BUG", None], ["REFUND", "money"]],
    "Delegate.": ["PLEASE REFUND MY ORDER.", 3, 5],
    "Shout the words.": ["ONE", "TWO", "ONE"],
    "And once more?": "ONE TWO ONE AGAIN",
}
REVIEWED = ["refund", "bug", "refund", "other", "bug", "bug", "bug"]
STOPPED, KILLED = "Count the refunds.", "Shout until killed."


def only(release):
    return pytest.mark.parametrize("release", [release], indirect=True)


@pytest.fixture(autouse=True, params=["015ea49", "12349a3"])
def release(request, server, monkeypatch):
    """Work on a copy, since a replay writes beside its run. Any request would reach `server`."""
    shutil.copytree(ROOT / "tests/fixtures" / request.param, "stored")
    monkeypatch.chdir("stored")
    monkeypatch.setenv("RLM_TRACE_DIR", "runs")


def stored(query):
    return next(run for run in rlm.runs() if run.query == query)


def statuses(run):
    return [[cell.status for cell in iteration.cells] for iteration in run.iterations]


def counts(totals):
    return totals.calls, totals.input_tokens, totals.output_tokens


def unpickled(name):
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


def test_every_run_is_listed_in_order_with_its_status_and_answer():
    assert [(run.query, run.status, run.value) for run in rlm.runs()] == [
        *((query, "returned", answer) for query, answer in ANSWERS.items()),
        (STOPPED, "interrupted", None),
        (KILLED, "crashed", None),
    ]


@only("015ea49")
@pytest.mark.parametrize(
    ("query", "cells", "root", "sub", "cost"),
    [
        ("Label the tickets.", [["ok"], ["ok", "returned"]], (2, 1779, 83), (5, 396, 118), 0.002577),
        ("Triage the tickets.", [["ok", "ok", "ok"], ["returned"]], (2, 1839, 159), (4, 438, 79), 0.002753),
        ("Sort the tickets.", [["ok", "ok", "ok"], ["returned"]], (2, 1836, 155), (4, 210, 43), 0.002442),
        ("Delegate.", [["ok", "ok"], ["returned"]], (2, 1726, 47), (4, 2547, 37), 0.004441),
        ("Shout the words.", [["ok"], ["returned"]], (2, 1692, 20), (3, 3, 3), 0.001741),
        ("And once more?", [["returned"]], (1, 937, 13), (1, 2, 2), 0.000969),
        (STOPPED, [["ok"], ["interrupted"]], (2, 1764, 46), (4, 158, 41), 0.002096),
        (KILLED, [["ok"], ["interrupted"]], (2, 1682, 21), (4, 6, 6), 0.001742),
    ],
)
def test_a_run_loads_with_its_cells_and_usage(query, cells, root, sub, cost):
    run = rlm.load(stored(query).id)
    assert statuses(run) == cells
    assert (counts(run.usage.root), counts(run.usage.sub)) == (root, sub)
    assert run.usage.total.cost == pytest.approx(cost)


@only("015ea49")
@pytest.mark.parametrize("source", ["folder", "notebook"])
def test_a_run_loads_with_its_messages_output_and_calls(source):
    run = rlm.load(stored("Label the tickets.").path if source == "folder" else "labels.ipynb")
    first, second = run.iterations
    assert run.value == ANSWERS[run.query] and counts(run.usage.total) == (7, 2175, 201)
    assert first.reply.startswith("Rows first.\n```repl\n") and first.cells[0].output == f"{TOPICS}\n"
    assert second.cells[0].code == "texts = llm_map('Topic?', list(context.text), returns=Topic, per_call=4)"
    assert [message["role"] for message in second.messages] == ["system", "user", "assistant", "user"]
    assert str(TOPICS) in second.messages[-1]["content"]
    pack, _, alone = first.calls
    assert '103 {"text": "Please refund my order.", "days": 1}' in pack.prompt
    assert [result["value"] for result in json.loads(pack.reply)["results"]] == TOPICS[:3]
    assert (alone.reply, alone.failure, alone.source, len(second.calls)) == ('"other"', None, "live", 2)


def test_children_load_in_order_with_their_own_calls():
    run = stored("Delegate.")
    assert [(child.query, child.value, child.depth, child.parent) for child in run.children] == [
        ("Shout it.", "PLEASE REFUND MY ORDER.", 1, run),
        ("Count its words.", 3, 1, run),
        ("Count its words.", 5, 1, run),
    ]
    assert [[call.prompt for call in child.calls] for child in run.children] == [[TICKETS[0]], [], []]


def test_a_follow_up_loads_with_the_run_before_it():
    earlier = stored("And once more?").earlier
    assert (earlier.query, earlier.value) == ("Shout the words.", ["ONE", "TWO", "ONE"])
    assert [call.prompt for call in earlier.calls] == ["one", "two", "one"]


@pytest.mark.parametrize("query", ANSWERS)
def test_a_finished_run_replays_with_no_departure_and_no_request(server, query):
    run = stored(query)
    again = run.replay()
    assert (again.status, again.value, again.departure) == ("returned", ANSWERS[query], None)
    assert [(call.reply, call.source) for call in again.calls] == [
        (call.reply, "replayed") for call in run.calls
    ]
    assert not any(other.departure for other in [*again.children, again.earlier] if other)
    assert (again.usage.total.calls, server.requests) == (0, [])


def test_a_replay_rebuilds_the_table_with_its_index():
    rows = stored("Label the tickets.").replay().variables["rows"]
    assert rows.to_pandas().to_dict() == dict(zip(range(101, 108), TOPICS, strict=True))


def test_a_stopped_run_resumes_with_only_its_unfinished_packs(server):
    def label(seen):
        results = [{"id": id, "value": TOPICS[TICKETS.index(text)]} for id, text in seen.records.items()]
        return json.dumps({"results": results} if results else "other")

    server.sub = label
    server.script(repl("RETURN(topics.count('refund'))"))
    run = stored(STOPPED)
    assert [call.failure for call in run.calls] == [None, None, None, "interrupted"]
    resumed = run.resume(cache=False)  # Another stored run has the answers that it lacks.
    assert (resumed.value, resumed.variables["topics"], resumed.variables["heading"]) == (
        3,
        TOPICS,
        "REFUNDS",
    )
    pack, alone, turn = server.requests
    assert list(pack.records.values()) == TICKETS[4:6]
    assert alone.prompt.startswith("Topic?\n\nThank you!\n")
    assert (turn.question, turn.iteration) == (STOPPED, 3)


def test_a_killed_run_resumes_with_only_its_unfinished_calls(server):
    server.sub = lambda seen: f"{seen.prompt}!"
    server.script(repl("piped = !cat $RLM_INPUT\nRETURN([heading, *loud, *piped])"))
    assert stored(KILLED).resume(allow="shell").value == [
        *("WORDS", "BLACK", "WHITE", "red!", "green!", "blue!"),
        "black white red green blue",
    ]
    assert [seen.prompt for seen in server.subs] == ["red", "green", "blue"]
    assert [(seen.question, seen.iteration) for seen in server.turns] == [(KILLED, 3)]


def test_a_stored_run_takes_a_follow_up_and_a_fork_without_paying_again(server):
    server.script(repl("RETURN(len(loud))"))
    assert stored("And once more?").ask("How many?").value == 3
    assert stored("Shout the words.").fork(2, code="RETURN(loud[:2])").value == ["ONE", "TWO"]
    assert [seen.question for seen in server.requests] == ["How many?"]


@pytest.mark.full_size
def test_the_command_replays_a_stored_run(server):
    done = command("rlm-kernel", "replay", stored("And once more?").id)
    assert (done.returncode, done.stdout, server.requests) == (0, "ONE TWO ONE AGAIN\n", []), done.stderr


@pytest.fixture
def _cache(monkeypatch):
    monkeypatch.setenv("RLM_TRACE_DIR", "cache")


@pytest.mark.usefixtures("_cache")
def test_the_cache_serves_calls_outside_a_run(server):
    assert llm("alone") == "ALONE"
    assert llm("briefly", system="Be brief.", max_tokens=50) == "BRIEFLY"
    assert llm_batch(["red", {"prompt": "green"}, "red"]) == ["RED", "GREEN", "RED"]
    assert llm_map("Topic?", TICKETS, returns=Literal["refund", "bug", "other"], per_call=3) == TOPICS
    assert llm_map("Topic?", TICKETS) == TOPICS
    assert not server.requests


@pytest.mark.usefixtures("_cache")
def test_the_cache_serves_the_sub_calls_of_a_new_run(server):
    server.script(repl("RETURN(list(llm_batch(['two', 'green', 'new'])))"))
    assert rlm("Another question.") == ["TWO", "GREEN", "echo new"]
    assert [seen.prompt for seen in server.subs] == ["new"]


@pytest.mark.quick_cases(1)
def test_the_notebook_passes_run_all_with_no_request(server):
    notebook = nbformat.read("labels.ipynb", 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in cells:
        cell.outputs = []
    Path("empty").mkdir()
    execute_notebook(notebook, resources={"metadata": {"path": "empty"}})
    assert "".join(cells[-1].outputs[-1].data["text/plain"].split()) == "".join(
        repr(ANSWERS["Label the tickets."]).split()
    )
    assert not server.requests


def test_a_pickled_run_opens_replays_and_saves(server):
    run = unpickled("run")
    assert type(run) is Run and (run.query, run.value) == ("Shout the words.", ["ONE", "TWO"])
    assert [(call.prompt, call.reply) for call in run.calls] == [("one", "ONE"), ("two", "TWO")]
    again = run.replay()
    assert (again.value, again.departure, server.requests) == (["ONE", "TWO"], None, [])
    for copy in (rlm.load(run.save("saved.ipynb")), pickle.loads(pickle.dumps(run))):
        assert (copy.id, copy.value, copy.usage) == (run.id, run.value, run.usage)


def test_a_pickled_batch_keeps_its_failure_and_its_index():
    batch = unpickled("batch")
    (failure,) = batch.failures
    assert (type(batch), type(failure), batch[::2]) == (Batch, Failure, ["ONE", "TWO"])
    assert (failure.index, failure.kind) == (1, "rejected")
    with pytest.raises(CallError, match="This prompt is refused"):
        batch.count("ONE")
    series = batch.to_pandas(errors="na")
    assert (series.index.name, series.dropna().to_dict()) == ("ticket", {10: "ONE", 30: "TWO"})


def test_a_pickled_error_keeps_a_run_that_resumes(server):
    error = unpickled("run-error")
    assert type(error) is RunError and error.run.status == "max_iterations"
    assert "no RETURN" in str(error)
    server.script(repl("RETURN(list(loud))"))
    assert error.run.resume(max_iterations=2).value == ["ONE", "TWO"]
    assert [seen.iteration for seen in server.requests] == [2]


@pytest.fixture
def reviewed(monkeypatch):
    monkeypatch.setenv("RLM_TRACE_DIR", "reviewed")
    return stored("How many refunds?")


@only("12349a3")
@pytest.mark.parametrize("source", ["folder", "notebook"])
def test_a_reviewed_run_keeps_its_records_corrections_and_verdicts(server, reviewed, source):
    run = rlm.load(reviewed.path if source == "folder" else "reviewed.ipynb")
    table = run.batches[0].table()
    assert (list(table.index), list(table.record), list(table.value)) == (
        [*range(101, 108)],
        TICKETS,
        REVIEWED,
    )
    assert list(table.status) == ["answered"] * 5 + ["corrected"] * 2
    assert list(run.summary()["labels"]["checked"].values()) == [7]
    assert (run.value, run.replay().value, server.requests) == (3, 2, [])


@only("12349a3")
def test_a_batch_outside_a_run_keeps_its_corrections_and_verdicts(server):
    rlm.configure(cache=True, trace_dir="reviewed")
    topics = llm_map("Subject?", [*TICKETS, TICKETS[0]], returns=Literal["refund", "bug", "other"])
    assert topics == ["refund", "bug", "refund", "bug", "bug", "bug", "other", "refund"]
    assert topics.counts().low.tolist() == [3, 4, 1] and not server.requests


def clean():
    done = command("rlm-kernel", "clean", "--yes")
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.fixture
def _in_the_usual_folder(server, monkeypatch):
    """The reviewed work lies in `.rlm`, and the model now calls everything "other"."""
    monkeypatch.delenv("RLM_TRACE_DIR")
    Path("reviewed").rename(".rlm")
    server.sub = by_record(lambda _: "other")


def labelled_again():
    table = pandas.DataFrame({"text": TICKETS, "days": range(1, 8)}, index=range(101, 108))
    in_the_run = llm_map("Topic?", table.text, returns=Literal["refund", "bug", "other"])
    outside = llm_map("Subject?", [*TICKETS, TICKETS[0]], returns=Literal["refund", "bug", "other"])
    return [(list(each), each.counts().attrs["rests_on"]) for each in (in_the_run, outside)]


LABELLED = [
    (REVIEWED, "7 records checked by a person"),
    (["refund", "bug", "refund", "bug", "bug", "bug", "other", "refund"], "8 records checked by a person"),
]


@only("12349a3")
@pytest.mark.usefixtures("_in_the_usual_folder")
@pytest.mark.parametrize("first", [clean, lambda: llm_map("Any call.", ["at all"])])
def test_corrections_and_verdicts_outlive_clean_and_a_deleted_folder_of_traces(server, first):
    first()
    shutil.rmtree(".rlm")
    assert labelled_again() == LABELLED and len(sent(server)) >= 15


@only("12349a3")
@pytest.mark.usefixtures("_in_the_usual_folder")
def test_clean_spares_a_journal_until_its_labels_are_copied_out():
    Path("rlm-labels").write_text("A file is in the way of the folder.")
    assert clean().count("could not be copied out") == 2
    Path("rlm-labels").unlink()
    clean()
    assert not list(Path(".rlm/calls").glob("*/")) and labelled_again() == LABELLED


@only("12349a3")
def test_the_journal_of_a_batch_outside_a_run_says_how_to_get_its_answers():
    with pytest.raises(TraceError, match=r"journal of an llm_map that was made outside one.*same call again"):
        rlm.load(next(Path("reviewed/calls").iterdir()))


@only("12349a3")
@pytest.mark.full_size
def test_an_exported_module_uses_the_stored_answers_and_corrections(server):
    pandas.DataFrame({"text": TICKETS, "days": range(7)}).to_csv("week.csv", index=False)
    environment = {name: value for name, value in os.environ.items() if name != "RLM_TRACE_DIR"}
    done = subprocess.run(
        [sys.executable, "weekly.py", "week.csv"], capture_output=True, text=True, env=environment
    )
    assert (done.returncode, done.stdout, server.requests) == (0, "2\n", []), done.stderr


@only("12349a3")
@pytest.mark.parametrize("source", ["images/20261230-002348-4467e9", "images.ipynb"])
def test_a_run_with_images_replays(server, source):
    again = rlm.load(source).replay()
    assert (again.value, again.departure, server.requests) == (["a colour"] * 2, None, [])


@only("12349a3")
def test_a_notebook_without_data_and_eval_results_open():
    run = rlm.load("no-data.ipynb")
    assert (run.value, statuses(run)) == (3, [["ok"], ["returned"]])
    assert "code" in str(analyze("results.jsonl"))
