"""`rlm.runs()` reads little, and says of each run what its whole journal says. Every reply here is scripted."""

import json
import os
import pickle
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from helpers import ROOT, command
from loopback import repl
from rlm_kernel import Run, Scripted, TraceError, rlm
from rlm_kernel.trace import listing, store
from rlm_kernel.views.runs import rows

RELEASED = ROOT / "tests/fixtures/015ea49/runs"
TEXTS = st.lists(st.sampled_from(['\n"', "é\\", "long " * 1000]), max_size=3).map("".join)
ENDS = ["RETURN(context)", "RETURN({1, 2})", "RETURN(None)", "raise KeyboardInterrupt", "print('not yet')"]


def answered(question="Go.", value="1", **keywords):
    return rlm.run(question, model=Scripted([repl(f"RETURN({value})")]), **keywords)


def agrees(folder):
    """Both when the journal has to be read, and when its summary is stored."""
    whole = store.load(folder, None)
    for _ in range(2):
        (listed,) = [run for run in rlm.runs() if run.path == folder]
        assert listing.Summary.of(listed) == listing.Summary.of(whole)
    assert listed.summary() == whole.summary()


@pytest.mark.filterwarnings("ignore:A run is left out")
@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    TEXTS,
    st.sampled_from(ENDS),
    st.lists(st.sampled_from(["ask", "resume", "replay", "correct", "retry"]), max_size=3),
    st.lists(st.floats(0, 1), min_size=3, max_size=3),
)
@example("", ENDS[3], ["resume", "ask", "correct"], [0.1, 0.5, 0.999])
@example("", ENDS[0], ["retry", "ask", "replay"], [0.3, 0.6, 0.9])
def test_a_listed_run_agrees_with_its_whole_journal(tmp_path, text, end, steps, cuts):
    home = Path(tempfile.mkdtemp(dir=tmp_path))
    replies = iter(["", "", *["fine"] * 100])
    rlm.configure(model=Scripted([]), sub_model=Scripted(lambda _: next(replies)), trace_dir=home)
    turns = [repl("found = llm_batch(['a', 'b', 'c' + context])"), repl(end)]
    try:
        run = rlm.run(f"Go.{text}", text, model=Scripted(turns), price=(1, 2), max_iterations=2)
    except KeyboardInterrupt:
        run = rlm.last
    for step in steps:
        more = {"model": Scripted(lambda _: repl("RETURN(llm('d'))")), "max_iterations": 5}
        if step == "correct":
            run.chain()[0].batches[0].correct({2: f"mine{text}"})
        elif step == "retry":
            run.chain()[0].batches[0].retry()
        elif step == "replay" and run.status == "returned":
            run = run.replay()
        elif step in ("ask", "resume"):
            run = run.ask(f"More.{text}", **more) if run.status == "returned" else run.resume(**more)

    for folder in store.folders(home):
        agrees(folder)
        data = (folder / "events.jsonl").read_bytes()
        for cut in sorted((int(len(data) * share) for share in cuts), reverse=True):
            for size in (data.find(b"\n", cut) + 1 or cut, data.find(b"\n", cut) % len(data), cut):
                (folder / "events.jsonl").write_bytes(data[:size])
                try:
                    store.load(folder, None)
                except TraceError:
                    assert folder not in [run.path for run in rlm.runs()]
                else:
                    agrees(folder)


def test_a_run_with_no_summary_is_read_once_and_gets_one(monkeypatch):
    shutil.copytree(RELEASED, ".rlm")
    read, whole = [], store.read
    monkeypatch.setattr(store, "read", lambda path: read.append(path) or whole(path))
    first, runs = rlm.runs(), rlm.runs()
    assert len(rows.matching(rows.newest_first(runs), "crashed")) == 1
    assert (repr(runs), runs._repr_html_()) == (repr(first), first._repr_html_())
    assert len(read) == len(runs) == 8
    for run in runs:
        agrees(run.path)


def test_it_is_a_list_of_runs_oldest_first():
    made = [answered(value=number) for number in range(4)]
    runs = rlm.runs()
    assert isinstance(runs, list) and all(isinstance(run, Run) for run in runs)
    assert [run.id for run in runs] == [run.id for run in made]
    assert pickle.loads(pickle.dumps(runs[0])).value == 0
    assert runs[1].replay().value == 1 and runs[2].iterations[0].enclosing is runs[2]
    assert runs[3].events == made[3].events


def test_a_damaged_journal_is_left_out_with_a_warning_and_no_older_run_stands_in_for_it():
    _, damaged = answered("Sound."), answered("Damaged.").path / "events.jsonl"
    damaged.write_text(damaged.read_text().replace('"CellStarted"', "?"))
    with pytest.warns(UserWarning, match="is damaged"):
        assert [run.query for run in rlm.runs()] == ["Sound."]
    assert "is damaged" in command("rlm-kernel", "replay").stderr
    done = command("rlm-kernel", "runs", "--json")
    assert json.loads(done.stdout)["query"] == "Sound." and "is damaged" in done.stderr


def test_a_question_and_an_answer_stay_text_and_are_searched_as_they_read():
    answered('<img src=x> the "Pro" plan', "'<script>É'")
    answered("Another.")
    html, found = rlm.runs()._repr_html_(), rows.newest_first(rlm.runs())
    assert "<img" not in html and "<script" not in html and html.index("Another.") < html.index("plan")
    assert [row.key for row in rows.matching(found, '"pro" é')] == [0]


@pytest.mark.full_size
def test_the_latest_run_is_the_latest_begun_and_never_an_export(server):
    def latest():
        return json.loads(command("rlm-kernel", "show", "--json").stdout)["id"]

    server.script(
        repl("llm_batch(['a']); RETURN(len(context))"), repl("RETURN(2)"), repl("RETURN(len(context))")
    )
    first, second = rlm.run("First.", "abc"), rlm.run("Second.")
    follow_up = first.ask("Third.")
    first.batches[0].correct({0: "b"})
    os.utime(second.path / "events.jsonl")
    assert latest() == follow_up.id

    server.script(repl("def answer(context):\n    return len(context)\n\nRETURN(answer(context))"))
    follow_up.export("weekly.py")
    assert latest() == follow_up.id
    assert f"export of {follow_up.id[-6:]}" in repr(rlm.runs()) and ">export<" in rlm.runs()._repr_html_()
    assert "Deleted 2" in command("rlm-kernel", "clean", "--keep", 1, "-y").stderr
    assert rlm.runs()[0].id == follow_up.id
