"""No answered record is bought again, and a correction holds wherever its record comes back. Replies are scripted."""

import random
import shutil
import subprocess
import sys
from collections import Counter
from itertools import count
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from helpers import by_record, command, records_in, sent
from loopback import Say, Status, repl
from rlm_kernel import ConfigError, Failure, llm_batch, llm_map, rlm

WORDS = ["ant", "bee", "cat", "ant"]
COUNTING = ["labels = llm_map('Length?', context, returns=int)", "total = sum(labels)", "RETURN(total)"]


def numbering():
    """Never the same answer twice, so that a test can tell whose answer it has."""
    numbers = count(1)
    return by_record(lambda _: next(numbers))


@pytest.fixture
def run(server):
    server.sub = by_record(len)
    server.script(*map(repl, COUNTING))
    made = rlm.run("Sum.", WORDS)
    server.requests.clear()
    return made


def test_the_cache_finds_records_whatever_their_order_and_packs(server):
    server.sub, rows = numbering(), [f"row {n}" for n in range(900)]
    known = dict(zip(rows, llm_map("Go.", rows, returns=int), strict=True))
    server.requests.clear()
    assert llm_map("Go.", rows[::-1], returns=int, per_call=7) == [known[row] for row in rows[::-1]]
    grown = llm_map("Go.", ["new", *rows], returns=int)
    assert grown == [901, *known.values()] and sent(server) == ["new"]
    assert Counter(grown.table().status) == {"answered": 1, "reused": 900}


def test_identical_records_stay_separate_samples(server):
    server.sub = numbering()
    assert llm_map("Go.", ["a", "a"], returns=int) == [1, 2]
    assert llm_map("Go.", ["b", "a", "a", "a"], returns=int) == [3, 1, 2, 4]
    assert llm_map("Go.", ["a", "a", "b"], returns=int, dedupe=True) == [1, 1, 3]


@pytest.mark.parametrize(
    "other",
    [{"instruction": "Stop."}, {"returns": float}, {"system": "Be brief."}, {"model": "endpoint/other"}],
)
def test_another_question_is_not_served_from_the_cache(server, other):
    server.sub, asked = numbering(), {"instruction": "Go.", "records": ["a", "b"], "returns": int}
    assert (llm_map(**asked), llm_map(**asked | other), llm_map(**asked)) == ([1, 2], [3, 4], [1, 2])


def test_a_reused_pack_shows_no_record_of_another_job(server):
    server.sub = by_record(len)
    llm_map("Length?", ["private", *WORDS], returns=int)
    server.script(*map(repl, COUNTING))
    run = rlm.run("Sum.", WORDS)
    assert (run.value, [call.source for call in run.calls]) == (12, ["cached"])
    assert "private" not in repr(run.events) and list(run.batches[0].table().record) == WORDS


def test_a_correction_beats_the_answer_of_any_model_and_the_latest_wins(server):
    server.sub = numbering()
    first = llm_map("Go.", WORDS, returns=int).correct({2: 40})
    other = llm_map("Go.", WORDS, returns=int, model="endpoint/other")
    assert other == [5, 6, 40, 8] and other.table().status[2] == "corrected"
    other.correct({2: 41})
    assert llm_map("Go.", WORDS, returns=int) == [1, 2, 41, 4]
    first.correct({2: 42})
    assert llm_map("Go.", WORDS, returns=int) == [1, 2, 42, 4]


def test_a_replay_applies_corrections_and_says_so(server, run):
    rlm.load(run.id).batches[0].correct({1: 103})
    assert run.variables["labels"] == run.batches[0] == [3, 103, 3, 3] and run.value == 12
    for source in (run, rlm.load(run.id), rlm.load(shutil.copy(run.path / "trace.ipynb", "copy.ipynb"))):
        again = source.replay()
        assert again.value == 112 and "1 answer that you corrected" in again.departure
    assert (again.replay().value, again.replay().departure, server.requests) == (112, None, [])


@pytest.mark.full_size
def test_a_correction_from_another_process_reaches_a_run_in_this_one(run):
    code = f"import rlm_kernel; rlm_kernel.rlm.load({run.id!r}).batches[0].correct({{1: 0}})"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert run.replay().value == 9


def test_fork_resume_ask_and_the_cache_apply_corrections(server, run):
    run.variables["labels"].correct({1: 103})
    assert run.fork(3, code="RETURN(total + 1)").value == 113
    assert run.resume().value == 112
    server.script(repl("RETURN([total, llm_map('Length?', context, returns=int)[1]])"))
    assert run.ask("Again?").value == [112, 103] and not sent(server)
    server.requests.clear()
    assert rlm("Sum.", WORDS) == 112 and not server.requests


PILOTS = {
    "none": [COUNTING[0]],
    "slice": ["llm_map('Length?', context[:2], returns=int)", COUNTING[0]],
    "sample": ["llm_map('Length?', context, returns=int, sample=3)", COUNTING[0]],
    "retried": ["labels = llm_map('Length?', context, returns=int, sample=3)", "labels.retry()"],
}


@pytest.mark.parametrize("then", PILOTS)
@pytest.mark.parametrize("now", PILOTS)
def test_a_correction_holds_whichever_run_had_a_pilot(server, then, now):
    server.sub, words = by_record(len), ["ant", "bee", "cat", "dog"]
    server.script(repl(*PILOTS[then], "RETURN(0)"))
    first = rlm.run("First.", words)
    first.batches[-1].correct({0: 10, 1: 11, 2: 12})
    for ask in (first.ask, lambda query: rlm.run(query, words)):
        server.script(repl(*PILOTS[now], "RETURN(list(labels))"))
        assert ask("Second.").value == [10, 11, 12, 3]


@pytest.mark.parametrize("pilot", PILOTS)
@pytest.mark.parametrize("slot", [0, 1, 4])
def test_a_replay_has_just_the_corrections_of_its_table(server, pilot, slot):
    server.sub = by_record(len)
    server.script(repl(*PILOTS[pilot], "RETURN(list(labels))"))
    run = rlm.run("First.", ["ant", "bee"] * 3)
    assert run.batches[-1].correct({slot: 10}) == run.replay().value != run.value


def test_a_fork_that_drops_the_pilot_keeps_the_corrections(server):
    server.sub = by_record(len)
    server.script(*map(repl, [*PILOTS["slice"], "RETURN(sum(labels))"]))
    run = rlm.run("Sum.", WORDS)
    run.batches[-1].correct({1: 103})
    server.script(repl(COUNTING[0], "RETURN(sum(labels))"))
    assert run.fork(1, code="pass").value == 112


def test_a_stopped_run_resumes_with_corrections_and_changes_the_users_data_once(server):
    server.sub, mine = by_record(len), {"seen": [1]}
    server.script(repl("seen.append(2)", *COUNTING[:2]))
    stopped = rlm.run("Sum.", WORDS, namespace=mine, max_iterations=1)
    mine["labels"].correct({1: 0})
    server.script(repl("RETURN(total)"))
    assert (stopped.resume(max_iterations=2).value, mine["seen"], mine["total"]) == (9, [1, 2], 9)
    assert len(server.subs) == 1


def test_a_correction_reaches_a_follow_up_that_holds_the_batch(server, run):
    server.script(repl("RETURN(total * 2)"))
    follow_up = run.ask("Twice?")
    run.variables["labels"].correct({1: 0})
    assert rlm.load(follow_up.id).replay().value == 18


def test_a_childs_correction_changes_the_parents_replay(server):
    server.sub = by_record(len)
    server.plays({"Root": [repl("RETURN(rlm_batch([('Sum.', context)])[0])")], "Sum": [repl(*COUNTING)]})
    run = rlm.run("Root", WORDS)
    run.children[0].batches[0].correct({1: 0})
    assert (again := run.replay()).value == 9 and "corrected" in again.departure


def test_what_a_runs_own_code_corrects_is_not_taken_for_the_users(server):
    server.sub = by_record(len)
    server.script(repl(COUNTING[0], "print(labels)", "labels.correct({0: 0})"), repl("RETURN(sum(labels))"))
    again = rlm.run("Sum.", WORDS).replay()
    assert (again.value, again.departure) == (9, None)
    assert llm_map("Length?", WORDS, returns=int) == [3] * 4


def run_all(path, edit=lambda cells: None):
    notebook = nbformat.read(path, 4)
    edit(cells := [cell for cell in notebook.cells if cell.cell_type == "code"])
    NotebookClient(notebook).execute()
    return cells[-1].outputs[-1].data["text/plain"]


def test_run_all_applies_corrections(server, run):
    run.batches[0].correct({1: 103})
    assert run_all(run.save("t.ipynb")) == "112" and not server.requests


@pytest.mark.full_size
def test_a_colleague_with_another_model_pays_only_for_what_they_add(server, run, monkeypatch):
    def edit(cells):
        cells[0].source = cells[0].source.replace("live = False", "live = True")
        cells[2].source = "labels = llm_map('Length?', ['horse', *context], returns=int)"

    monkeypatch.setenv("RLM_MODEL", "endpoint/colleague")
    assert run_all(run.save("t.ipynb"), edit) == "17" and sent(server) == ["horse"]


def failing_once(judge, bad, instruction=True):
    """Has no answer for the `bad` records until they have been sent alone."""
    bad = set(bad)

    def answer(seen):
        reply = by_record(lambda text: None if text in bad else judge(text), instruction)(seen)
        if not seen.records:
            bad.difference_update(records_in(seen, instruction))
        return reply

    return answer


@pytest.mark.parametrize("sandbox", [{}, {"kernel": "rlm"}])
@pytest.mark.quick_cases(1)
def test_a_retry_in_a_run_mends_its_batch_and_replays_as_it_went(server, sandbox):
    server.sub = failing_once(len, ["bee"])
    server.script(repl(COUNTING[0], "print(len(labels.failures))"), repl("RETURN(sum(labels.retry()))"))
    run = rlm.run("Sum.", WORDS, **sandbox)
    assert run.iterations[0].cells[1].output == "1\n" and rlm.load(run.id).batches == [[3] * 4]
    server.requests.clear()
    again = run.replay()
    assert (again.value, again.departure, server.requests) == (12, None, [])
    assert [call.reply for call in again.calls] == [call.reply for call in run.calls]
    assert run_all(run.save("t.ipynb")) == "12"


@pytest.mark.parametrize("holder", ["variable", "batches", "loaded", "later run"])
def test_a_retry_after_the_run_mends_its_trace(server, holder):
    server.sub = failing_once(str.upper, ["bee"], instruction=False)
    server.script(repl("labels = llm_batch(context)", "RETURN(len(labels.failures))"))
    run = rlm.run("Go.", WORDS)
    labels = run.variables["labels"]
    if holder == "later run":
        server.script(repl("labels.retry(); RETURN(0)"))
        rlm("Mend.", namespace={"labels": labels})
    else:
        {"variable": labels, "batches": run.batches[0], "loaded": rlm.load(run.id).batches[0]}[holder].retry()
    loaded = rlm.load(run.path / "trace.ipynb")
    assert loaded.batches == [["ANT", "BEE", "CAT", "ANT"]] == [labels.retry()] and len(server.subs) == 5
    assert loaded.usage.sub.calls == (4 if holder == "later run" else 5)
    assert (run.value, loaded.replay().value, len(server.subs)) == (1, 0, 5)


def test_a_loaded_batch_is_not_retried_with_another_model(server):
    server.sub = ""
    server.script(repl("labels = llm_batch(context)", "RETURN(0)"))
    loaded = rlm.load(rlm.run("Go.", WORDS, sub_model="endpoint/other").id)
    with pytest.raises(ConfigError, match="made with endpoint/other"):
        loaded.batches[0].retry()


def test_a_failure_put_in_an_answers_place_asks_for_a_new_one(server):
    server.sub = numbering()
    labels = llm_map("Go.", ["a", "b"], returns=int)
    labels[0] = Failure(0, "invalid", "Ask again.")
    assert labels.retry() == [3, 2]


def test_with_no_trace_dir_nothing_is_written_and_the_process_still_pays_once(server):
    rlm.configure(trace_dir=None)
    assert llm_batch(["a"]).correct({0: "b"}) == ["b"]
    assert llm_batch(["a"]) == ["echo a"] and len(server.requests) == 1 and not list(Path().iterdir())


def test_an_index_that_is_gone_or_has_any_page_zeroed_is_built_again(server):
    server.sub, rows = numbering(), [f"row {n}" for n in range(300)]
    answers = list(llm_map("Go.", rows, returns=int))
    assert llm_map("Go.", rows, returns=int) == answers
    [index] = Path(".rlm/index").glob("*.sqlite3")
    whole = index.read_bytes()
    server.requests.clear()
    for at in range(0, len(whole), 4096):
        index.write_bytes(whole[:at] + bytes(4096) + whole[at + 4096 :])
        assert llm_map("Go.", rows, returns=int) == answers
    index.unlink()
    assert llm_map("Go.", rows, returns=int) == answers and not server.requests
    assert command("rlm-kernel", "clean", "--yes").returncode == 0 and not index.exists()


@pytest.mark.full_size
def test_several_kernels_share_the_index(server):
    code = "import sys, rlm_kernel\nfor n in range(25): rlm_kernel.llm_batch([f'{sys.argv[1]} {n}'])"
    kernels = [subprocess.Popen([sys.executable, "-c", code, name], stderr=subprocess.PIPE) for name in "abc"]
    assert [(each.communicate()[1].count(b"cache"), each.returncode) for each in kernels] == [(0, 0)] * 3
    prompts = [f"{name} {n}" for name in "abc" for n in range(25)]
    assert llm_batch(prompts) == [f"echo {each}" for each in prompts] and len(server.requests) == 75


class Unreliable:
    """Drops, doubles and garbles results, and fails whole calls. Each right answer is a new number."""

    def __init__(self, chance):
        self.chance, self.numbers, self.owner = chance, count(1), {}

    def value(self, record):
        self.owner[number := next(self.numbers)] = record
        return number

    def __call__(self, seen):
        chance = self.chance
        if chance.random() < 0.2:
            return chance.choice([Status(400), Say("103 1", "length"), "Hm.", Say("", "content_filter")])
        if not seen.records:
            return str(self.value(records_in(seen)[0]))
        lines = [f"{id} {self.value(record)}" for id, record in seen.records.items()]
        fates = [chance.choice([[], [line, line], [f"{line}x"], *[[line]] * 12]) for line in lines]
        return "\n".join(line for fate in fates for line in fate)


MESSY = """
import os, random
rows = random.Random(os.environ["ORDER"]).sample(context, len(context))
labels = llm_map("Number?", rows, returns=int, per_call=int(os.environ["ORDER"]) % 9 + 1)
while labels.failures:
    labels.retry()
"""


@pytest.mark.parametrize("seed", range(15))
def test_under_faults_kills_and_reorderings_no_answered_record_is_sent_again(server, monkeypatch, seed):
    chance = random.Random(seed)
    rows = [f"row {chance.randrange(30)}" for _ in range(40)]
    server.sub = model = Unreliable(chance)
    server.plays({"Go": [repl(MESSY), repl("RETURN([*zip(rows, labels)])")]})
    monkeypatch.setenv("ORDER", "5")
    rlm.configure(concurrency=3, retries=1)
    run, known = rlm.run("Go.", rows), set()
    for _ in range(3):
        journal = run.path / "events.jsonl"
        data = journal.read_bytes()
        start, end = data.index(b'"RecordsAdded"'), data.index(b'"CellEnded"')
        journal.write_bytes(data[: chance.randrange(start, end)])  # What a kill at that moment leaves.
        (run.path / "trace.ipynb").unlink()
        crashed = rlm.load(run.id)
        known |= {value for value in crashed.batches[0] if isinstance(value, int)}
        answered = Counter(model.owner[value] for value in known)
        monkeypatch.setenv("ORDER", str(chance.randrange(99)))
        server.requests.clear()
        run = crashed.resume(namespace={}) if chance.random() < 0.7 else crashed.resume()
        assert all(model.owner[value] == row for row, value in run.value)
        assert known <= {value for _, value in run.value} and len({value for _, value in run.value}) == len(
            rows
        )
        assert not [row for row in sent(server) if answered[row] == rows.count(row)]
    server.requests.clear()
    assert not llm_map("Number?", rows, returns=int).failures and not server.requests


def test_a_correction_to_a_lone_notebook_warns_that_it_must_be_saved(run):
    loaded = rlm.load(run.save("t.ipynb"))
    with pytest.warns(UserWarning, match="not written to t.ipynb"):
        loaded.batches[0].correct({1: 0})
    assert rlm.load(loaded.save("t.ipynb")).replay().value == 9


def test_a_column_that_a_missing_cell_turns_into_floats_keeps_its_answers_and_corrections(server):
    server.sub = by_record(lambda record: False)
    llm_map("Is it?", [{"n": 1, "x": 0.05}, {"n": 20}], returns=bool).correct({1: True})
    server.requests.clear()
    assert llm_map("Is it?", [{"n": 1.0, "x": 0.05}, {"n": 20.0}], returns=bool) == [False, True]
    assert not server.requests
