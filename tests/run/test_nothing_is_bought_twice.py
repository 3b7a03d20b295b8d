"""Asking again, with default settings, sends nothing. Replies are scripted, and no two are alike."""

import itertools
import runpy
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from helpers import Notebook, by_record, sent
from loopback import Say, Status, repl
from rlm_kernel import RunError, llm_map, rlm
from rlm_kernel.evals import Task, evaluate

MAP = "llm_map('Topic?', context.split())"
MODULE = f"def answer(context):\n    return list({MAP})"


@pytest.fixture
def plays(server):
    """Sets the blocks for each question, in which $N stands for a number that is new in each reply."""
    numbers = itertools.count()
    server.sub = by_record(lambda _: f"answer {next(numbers)}", instruction=False)

    def plays(**blocks):
        def turn(seen):
            code = blocks[seen.question.split()[0]][seen.iteration - 1]
            return repl(code.replace("$N", str(next(numbers))))

        server.turn = turn

    return plays


def script(code):
    done = subprocess.run(
        [sys.executable, "-c", f"from rlm_kernel import *\n{code}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "block",
    [
        f"got = {MAP}; print(got.table())",
        "got = llm_map('Topic?', context.split(), sample=2); print(got.table()); got.retry(); print(got)",
        "got = [llm('Draw.') for _ in range(5)]; print(got); assert len(set(got)) == 5",
        "got = llm_batch(['Draw.'] * 3); print(got.table()); assert len(set(got)) == 3",
        "for _ in 'ab': print(llm_map.estimate('Topic?', context.split())); got = " + MAP,
        "got = [rlm('Child', 'same') for _ in 'ab']; print(got); assert len(set(got)) == 2",
    ],
)
def test_the_same_question_is_free_whatever_its_code_prints(server, plays, block):
    pytest.importorskip("pandas")
    plays(Root=[block, "RETURN([$N, *got])"], Child=["RETURN($N)"])
    first = rlm.run("Root", "a b c d")
    paid = len(server.requests)

    second = rlm.run("Root", "a b c d")

    assert [cell.status for cell in first.cells()] == ["ok", "returned"]
    assert (second.value, len(server.requests)) == (first.value, paid)
    assert "cache=False" in "".join(second.notices) and first.replay().departure is None
    assert rlm("Root", "a b c d", cache=False) != first.value


def test_the_user_still_sees_which_records_were_reused(plays):
    pytest.importorskip("pandas")
    plays(Root=[f"RETURN(list({MAP}.table().status))"])
    rlm("Root", "a b")
    again = rlm.run("Root", "a b")
    table = again.batches[0].table()
    assert again.value == ["answered"] * 2 and list(table.status) == ["reused"] * 2 and table.call.all()


def test_children_each_get_their_own_replies_again_in_whatever_order_they_start(server, plays):
    # A child's model sees only the ends of its context, so these all send the same messages.
    contexts = "['x' * 9000 + mark + 'x' * 9000 for mark in 'aab']"
    plays(
        Root=[f"got = rlm_batch([('Child', each) for each in {contexts}]); print(got)", "RETURN(got)"],
        Child=["RETURN($N)"],
    )
    first = rlm("Root", max_children=3)
    assert len(set(first)) == 3
    assert rlm("Root", max_children=1) == first and len(server.requests) == 5


def test_a_child_after_a_resume_is_a_new_sample(server):
    server.script(repl("a = rlm('Child', 'x')"), repl("RETURN(1)"))
    stopped = rlm.run("Root", max_iterations=1)
    server.script(repl("RETURN([a, rlm('Child', 'x')])"), repl("RETURN(2)"))
    assert stopped.resume(max_iterations=2).value == [1, 2]


def test_a_whole_analysis_is_free_in_a_new_process(server, plays):
    plays(
        Root=[f"got = {MAP}; print(got)", "RETURN(list(got)) # $N"],
        Again=["RETURN([$N, llm('Draw.'), rlm('Child', 'x')])"],
        Child=["RETURN($N)"],
        Write=[MODULE],
    )
    analysis = """
run = rlm.run('Root', 'a b c')
forks = [run.fork(at=2).cells()[-1].code for _ in range(2)]
assert len({run.cells()[-1].code, *forks}) == 3
samples = [llm('Draw again.') for _ in range(5)]
assert len(set(samples)) == 5
print(run.value, run.ask('Again').value, forks, samples)
run.export('weekly.py')
"""
    first = script(analysis)
    paid = len(server.requests)
    Path("weekly.py").unlink()

    assert (script(analysis), len(server.requests)) == (first, paid)
    assert str(runpy.run_path("weekly.py")["answer"]("a b c")) in first and len(server.requests) == paid


def test_a_cell_of_samples_is_free_when_it_runs_again(server, plays, kernel):
    cell = "[llm('Draw.') for _ in range(5)]"
    first = kernel.value(cell)
    assert len(set(eval(first))) == 5
    again = kernel.run(cell)
    assert (again.result, len(server.requests)) == (first, 5)
    assert str(again.of("display_data", "stream")).count("cache=False") == 1
    assert kernel.value("[llm('Draw.') for _ in range(6)][:5]") == first and len(server.requests) == 6
    assert kernel.value("llm('Draw.', cache=False)") not in first


def test_a_fork_of_a_fork_is_asked_though_the_model_repeated_itself(server, kernel):
    server.script(*[repl("RETURN(1)")] * 2, repl("RETURN(2)"))
    kernel.value("run = rlm.run('Root', quiet=True)")
    assert [kernel.value("run = run.fork(at=1); run.value") for _ in range(2)] == ["1", "2"]


def test_a_guess_in_the_last_iteration_is_not_served_to_a_run_with_more(server):
    server.script(repl("print(1)"), repl("RETURN('guess')"), repl("RETURN('sure')"))
    assert [rlm("Root", max_iterations=most) for most in (2, 2, 5)] == ["guess", "guess", "sure"]


def test_a_fork_that_is_resumed_still_gets_a_new_reply(server):
    server.script(repl("RETURN(1)"), Status(400), repl("RETURN(2)"))
    fork = rlm.run("Root").fork(at=1)
    assert fork.status == "failed" and fork.resume().value == 2


@pytest.mark.parametrize("failure", [Say("Let me see", "length"), Say(""), Say("No.", "content_filter")])
def test_a_turn_that_failed_is_asked_again(server, failure):
    server.script(failure, repl("RETURN(1)"))
    assert rlm.run("Root", max_iterations=1).status != "returned"
    assert rlm("Root", max_iterations=1) == 1


def test_an_export_gets_new_tries_until_one_passes_and_is_then_free(server):
    server.sub = by_record(str.upper)
    server.script(repl(f"RETURN(list({MAP}))"))
    run = rlm.run("Root", "a b")
    server.script(*[repl("def answer(context): return 1")] * 5, repl(MODULE))
    with pytest.raises(RunError, match="was not saved"):
        run.export("weekly.py")
    run.export("weekly.py")
    run.export("other.py")
    assert len(server.turns) == 1 + 6 and MODULE in Path("other.py").read_text()


def exported(server, **settings):
    server.sub = by_record(lambda _: "theirs")
    server.script(repl(f"RETURN(list({MAP}))"), repl(MODULE))
    run = rlm.run("Root", "a b", **settings)
    run.export("jobs/weekly.py")
    server.requests.clear()
    return run


@pytest.mark.parametrize(
    "settings", [{}, {"labels_dir": "team/labels"}, {"trace_dir": "traces"}, {"repeat": 2}]
)
def test_a_module_finds_answers_and_labels_after_its_project_has_moved(server, monkeypatch, settings):
    (home := Path.cwd()).joinpath("project").mkdir()
    monkeypatch.chdir("project")
    exported(server, **settings).batches[0].correct({0: "mine"})
    monkeypatch.chdir(home)
    Path("project").rename("moved")

    module = runpy.run_path("moved/jobs/weekly.py")

    assert module["answer"]("c b a") == ["theirs", "theirs", "mine"] and sent(server) == ["c"]
    assert "pays only for records that have no answer" in " ".join(module["__doc__"].split())
    assert [path.name for path in home.iterdir() if path.name != ".ipython"] == ["moved"]


def test_a_module_keeps_the_cache_off_and_still_has_the_corrections(server):
    exported(server, cache=False).batches[0].correct({0: "mine"})
    module = runpy.run_path("jobs/weekly.py")
    assert module["answer"]("a b") == ["mine", "theirs"] and sent(server) == ["a", "b"]
    assert "pays for every record" in " ".join(module["__doc__"].split())


def test_the_module_of_a_run_that_wrote_nothing_writes_nothing(server):
    exported(server, trace_dir=None)
    assert runpy.run_path("jobs/weekly.py")["answer"]("a c") == ["theirs"] * 2
    assert {path.name for path in Path().iterdir()} <= {"jobs", ".ipython"}


def compared():
    return rlm.compare("Root", "a b")["rlm"].value


def evaluated():
    tasks, output = [Task("one", "Root", "a b", "")], f"results-{len(list(Path().iterdir()))}.jsonl"
    return evaluate(tasks, output=output)[0].answer


@pytest.mark.parametrize("measure", [compared, evaluated])
def test_what_is_measured_neither_reads_nor_writes_answers_and_labels(server, measure):
    rlm.configure(labels_dir="labels")
    server.turn = repl(f"got = {MAP}; got.correct({{1: 'coded'}}); RETURN(list(got))")
    server.sub = by_record(lambda _: "earlier", instruction=False)
    rlm("Root", "a b")
    llm_map("Topic?", ["a"]).correct({0: "mine"})

    def stored():
        paths = [*Path().rglob("answers.jsonl"), *Path().rglob("labels/*")]
        return {path: path.read_bytes() for path in paths}

    before, turns = stored(), len(server.turns)
    server.sub = by_record(lambda _: "new", instruction=False)

    assert measure() == ["new", "coded"]
    assert len(server.turns) > turns and stored() == before and len(before) >= 2


def test_an_evaluation_goes_on_for_another_coder(server):
    server.turn = repl("RETURN(1)")
    tasks = [Task("one", "Root", "a", 1)]
    first = evaluate(tasks, coder="ana")
    assert evaluate(tasks, coder="ben", labels_dir="team").path == first.path and len(server.turns) == 1


def test_a_progress_bar_does_not_make_the_next_turn_new(server, plays):
    bar = "import random, sys; print(f'100%|##| 9/9 [00:0{random.randrange(9)}<00:00, {random.random()*99:5.2f}it/s]')"
    plays(Bar=[bar, "RETURN($N)"])
    first = rlm.run("Bar")
    assert rlm("Bar") == first.value and len(server.turns) == 2
    assert first.replay().departure is None


WRITE = [
    "open('out.csv', 'w').write('head')",
    "with open('out.csv', 'a') as out: out.write(' row')",
    "RETURN($N)",
]


def test_the_same_run_writes_its_file_again(server, plays):
    plays(Save=WRITE)
    assert len({script("print(rlm('Save'))") for _ in range(3)}) == 1
    assert len(server.turns) == 3 and Path("out.csv").read_text() == "head row"


@pytest.mark.parametrize(
    ("edit", "question", "settings"),
    [
        ("mine", "Save", {}),
        (None, "Save it.", {}),
        (None, "Save", {"repeat": 2}),
        (None, "Save", {"cache": False}),
    ],
)
def test_an_edited_file_or_another_runs_is_not_written_again(plays, edit, question, settings):
    plays(Save=WRITE)
    rlm("Save")
    if edit:
        Path("out.csv").write_text(edit)
    again = rlm.run(question, **settings)
    assert [cell.status for cell in again.cells()] == ["error", "error", "returned"]
    assert Path("out.csv").read_text() == (edit or "head row")


def test_the_same_run_does_not_append_twice(plays):
    plays(Log=WRITE[1:])
    rlm("Log")
    assert rlm.run("Log").cells()[0].status == "error" and Path("out.csv").read_text() == " row"


@pytest.mark.parametrize("form", ["[10:30, {}/80]", "[10432, {} mg/dL]", "[09:15, {} m/s]"])
def test_data_that_looks_like_a_bars_times_tells_questions_apart(plays, form):
    plays(Judge=["RETURN($N)"])
    assert rlm(f"Judge {form.format(120)}") != rlm(f"Judge {form.format(190)}")


def test_a_file_that_the_same_run_writes_otherwise_is_reported_and_can_be_put_back(server, plays):
    plays(Count=["open('n.txt', 'w').write(str(context.count('X')))", "RETURN(1)"])
    rlm("Count", "XXX".center(40_000))
    assert not [text for text in rlm.run("Count", "XXX".center(40_000)).notices if "n.txt" in text]
    other = rlm.run("Count", "XYY".center(40_000))
    assert len(server.turns) == 2 and Path("n.txt").read_text() == "1" and "n.txt" in other.notices[-1]
    other.undo()
    assert Path("n.txt").read_text() == "3"


def test_a_set_prints_alike_in_each_new_kernel(server, plays):
    plays(Sets=["print(set('abcdefghijklmnop'))", "RETURN($N)"])
    for _ in range(2):
        with closing(Notebook()) as kernel:
            assert kernel.run("rlm('Sets', quiet=True)").ok
    assert len(server.turns) == 2
