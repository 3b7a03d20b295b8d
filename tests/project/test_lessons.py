"""The lessons, top to bottom in a real kernel: with no key, and with a learner's model on loopback."""

import ast
import csv
import json
import random
import re
import shutil
from collections import Counter
from datetime import date
from pathlib import Path

import nbformat
import pytest
from providers import PROFILES

from helpers import ROOT, Notebook, execute_notebook
from loopback import repl

FOLDER = ROOT / "notebooks"
LESSONS = {int(path.name[:2]): path for path in sorted(FOLDER.glob("*.ipynb"))}
TICKETS = list(csv.DictReader((FOLDER / "tickets.csv").read_text().splitlines()))
LABELS = [row["topic"] for row in csv.DictReader((FOLDER / "labels.csv").read_text().splitlines())]
WEEKDAYS = Counter(date.fromisoformat(ticket["date"]).isoweekday() for ticket in TICKETS)
IN_MARCH = [ticket["date"].startswith("2025-03") for ticket in TICKETS]
STAND_IN, YOURS = "Scripted stand-in", "Your model: endpoint/scripted"
RECORDING = "a recording of a real classifier's answers."

each_lesson = pytest.mark.parametrize("number", LESSONS)


@pytest.fixture(autouse=True)
def _copied_out(tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))


def take(number, expression, then=()):
    """Run a lesson and `then` more cells. Give the text of the outputs, and the last value of `expression`."""
    notebook = nbformat.read(LESSONS[number], 4)
    notebook.cells += map(nbformat.v4.new_code_cell, then)
    notebook.cells.append(nbformat.v4.new_code_cell(f"print(ascii(({expression})))"))
    execute_notebook(notebook)
    value = ast.literal_eval(text_of([notebook.cells.pop()]))
    return text_of(notebook.cells), value


def cell_with(number, words):
    cells = nbformat.read(LESSONS[number], 4).cells
    return next(cell.source for cell in cells if cell.cell_type == "code" and words in cell.source)


def text_of(cells):
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    return "".join(output.get("text") or output.data.get("text/plain", "") + "\n" for output in outputs)


def test_there_are_nine_lessons_and_the_quickstart_is_first():
    assert list(LESSONS) == [1, 2, 3, 4, 5, 6, 7, 8, 9]
    assert LESSONS[1].name == "01-quickstart.ipynb"


@each_lesson
def test_a_lesson_is_saved_with_its_outputs_and_ends_with_an_exercise(number):
    notebook = nbformat.read(LESSONS[number], 4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert notebook.metadata.kernelspec.name == "rlm"
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert (RECORDING if number >= 8 else STAND_IN) in text_of(code[:1])
    assert "scripted" in text_of(code[1:]).lower() or number == 8
    assert "error" not in {output.output_type for cell in code for output in cell.outputs}
    assert re.findall(r"^## (.*)", notebook.cells[-1].source, re.MULTILINE)[-1] == "Exercise"


@each_lesson
def test_a_saved_lesson_is_small_and_needs_nothing_outside_its_folder(number):
    saved = LESSONS[number].read_text(encoding="utf-8")
    assert len(saved.encode()) < 150_000
    assert not re.findall(r"/(?:tmp|home|root|work|Users|var|opt)/\S*|site-packages|widget-view", saved)
    prose = [cell.source for cell in nbformat.reads(saved, 4).cells if cell.cell_type == "markdown"]
    assert [link for link in re.findall(r"\]\((.*?)\)", "\n".join(prose)) if not Path(link).exists()] == []


def test_the_quickstart_counts_the_labels_that_its_sub_calls_gave():
    text, (n, by_month, longest, topics) = take(1, "n, by_month, longest, topics")
    refunds = [ticket for ticket, topic in zip(TICKETS, topics, strict=True) if topic == "refund"]
    assert n == len(refunds) > 0
    assert by_month == Counter(ticket["date"][:7] for ticket in refunds)
    assert longest == max(Path("tickets.csv").read_text().splitlines(), key=len)
    assert STAND_IN in text


@pytest.mark.full_size
def test_the_quickstart_s_answers_follow_the_data():
    rows = [
        "id,date,text",
        "1,2030-05-01,A refund please.",
        "2,2030-06-01,Is it blue?",
        "3,2030-07-01,Refund me.",
    ]
    Path("tickets.csv").write_text("\n".join(rows))
    assert take(1, "n, by_month")[1] == (2, {"2030-05": 1, "2030-07": 1})


@pytest.mark.full_size
def test_the_quickstart_s_follow_up_runs_again_after_its_exercise():
    Path("mine.txt").write_text("a\nlongest\nb")
    exercise = cell_with(1, "my_file =").replace("tickets.csv", "mine.txt")
    follow_up = cell_with(1, "in each month")
    then = [exercise, "rlm.last", "first = by_month", follow_up, follow_up]
    _, (longest, first, again, is_new) = take(1, "longest, first, by_month, first is not by_month", then)
    assert (longest, again, is_new) == ("longest", first, True)


def test_the_learner_the_small_loop_and_the_real_one_agree():
    _, (source, *answers) = take(2, "context, raised.most_common(1)[0][0], answer, run.value")
    raises = [node.exc for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Raise) and node.exc]
    commonest = Counter(ast.unparse(getattr(each, "func", each)) for each in raises).most_common(1)[0][0]
    assert answers == [commonest] * 3
    loop = next(cell.source for cell in nbformat.read(LESSONS[2], 4).cells if "def tiny_rlm" in cell.source)
    assert len(loop[loop.index("def tiny_rlm") :].splitlines()) <= 20


def test_failures_on_purpose_refuse_to_be_counted_until_they_are_retried():
    text, (topics, patchy) = take(3, "topics, patchy")
    failed = [at for at, ticket in enumerate(TICKETS[:20]) if "order" in ticket["text"]]
    assert [int(at) for at in re.findall(r"Failure\(index=(\d+)", text)] == failed
    assert f"Item {failed[0]} has no answer (empty)" in text
    assert patchy == topics[:20]
    assert text.count("should be") == sum(a != b for a, b in zip(topics, LABELS, strict=True)) > 0


def test_undo_restores_the_tickets_and_the_check_catches_the_planted_mistake():
    text, (n, topics, tickets) = take(4, "run.value, topics, tickets")
    assert n == topics.count("refund") > 0
    assert f"Before: {sum(IN_MARCH)} tickets. Rebound: ['tickets']" in text
    assert tickets == TICKETS
    assert WEEKDAYS[6] > 0
    assert f"The run says {WEEKDAYS[7]}. The check says {WEEKDAYS[6] + WEEKDAYS[7]}." in text


@pytest.mark.full_size
def test_undo_restores_all_the_tickets_after_the_rebinding_cell_ran_twice():
    rebind = cell_with(4, "Rebind my variable")
    assert take(4, "tickets", [rebind, rebind, cell_with(4, "undo()")])[1] == TICKETS


@pytest.mark.full_size
def test_the_exported_function_counts_other_tickets_with_no_root_call():
    then = ["before = rlm.last", "new = answer([{'text': 'Refund me.'}, {'text': 'Is it blue?'}])"]
    then.append(cell_with(5, "run.export("))
    text, (new, no_run) = take(5, "new, rlm.last is before", then)
    assert (new, no_run) == ({"refund": 1, "product": 1}, True)
    assert re.findall(r"Saved (\w+\.py)", text) == ["by_topic.py", "by_topic_2.py"]


@pytest.mark.full_size
def test_a_second_pass_leaves_the_notebook_that_the_learner_ran_and_the_module_that_they_edited():
    first = take(5, "counts", ["counts = answer(tickets)"])[1]
    nbformat.write(execute_notebook(nbformat.read("by-topic.ipynb", 4)), "by-topic.ipynb")
    Path("by_topic.py").write_text("answer = None  # Mine.")
    theirs = {path: path.read_bytes() for path in Path().glob("by?topic.*")}
    text, second = take(5, "counts", ["counts = answer(tickets)"])
    assert second == first
    assert "Saved by-topic_2.ipynb" in text
    assert [path.read_bytes() == data for path, data in theirs.items()] == [True, True]


def test_replay_fork_and_resume_pay_only_for_what_is_new():
    text, (topics, first, runs) = take(
        5,
        "run.variables['topics'], run.iterations[0].cells[0].status, "
        "[(each.value, each.usage.total.calls) for each in (run, again, march, short, finished)]",
    )
    counts = Counter(topics)
    march = Counter(topic for topic, kept in zip(topics, IN_MARCH, strict=True) if kept)
    assert counts.total() == len(TICKETS)
    assert first == "error"
    assert runs == [(counts, 4), (counts, 0), (march, 1), (None, 3), (counts, 1)]
    assert "max_iterations: None" in text
    assert nbformat.read("by-topic.ipynb", 4).metadata.rlm


@pytest.mark.full_size
def test_children_account_for_every_note_of_the_three_modules():
    _, (answer, depths, size, read, comments) = take(
        6,
        "run.value, [child.depth for child in run.children], size, read, "
        "{name: [line.partition('#')[2] for text in files.values() for line in text.split('\\n') if '#' in line]"
        " for name, files in library.items()}",
    )
    notes = Counter(
        name
        for name, texts in comments.items()
        for text in texts
        if {"XXX", "TODO", "FIXME"} & set(re.split(r"\W", text))
    )
    assert {name: sum(kinds.values()) for name, kinds in answer.items()} == dict(notes.most_common(3))
    assert depths == [1, 1, 1]
    assert size > 5_000_000 > 500 * read


@pytest.mark.full_size
def test_the_stand_in_favours_no_strategy_and_its_scores_are_marked():
    text, (answers, scores, causes) = take(
        7, "[each.value for each in lanes.values()], results.scores, [each.cause for each in results]"
    )
    assert answers == [answers[0]] * 3
    assert answers[0] > 0
    assert scores == dict.fromkeys(("direct", "code", "rlm"), scores["rlm"])
    assert causes == [None] * 12
    score, _, difference = text.partition("Mean score")[2].partition("Paired difference")
    assert "Scripted replies" in score
    assert "Scripted replies" in difference


@pytest.mark.full_size
def test_the_evaluation_says_why_a_changed_question_was_refused():
    notebook = nbformat.read(LESSONS[7], 4)
    sources = [cell_with(7, "course.start("), "question = 'How many are late?'", cell_with(7, "evaluate(")]
    notebook.cells = list(map(nbformat.v4.new_code_cell, sources))
    text = text_of(execute_notebook(notebook).cells[-1:])
    assert "it knows only the lessons' own questions" in text
    assert 'rlm.configure(model="local")' in text


@pytest.mark.full_size
def test_four_times_the_tasks_halve_the_interval_as_the_exercise_says():
    cell = cell_with(7, "evaluate(").replace("at + 15", "at + 4").replace("60, 15", "60, 4")
    text, tasks = take(7, "len(tasks)", [cell.replace("quiet=True", "quiet=True, output='fifteen.jsonl'")])
    rows = re.findall(r"^rlm +(\d+) +[\d.]+ +([\d.]+) to ([\d.]+)", text, re.MULTILINE)
    width = {int(count): float(high) - float(low) for count, low, high in rows}
    assert tasks == 15
    assert 0.4 < width[15] / width[4] < 0.65


@pytest.mark.full_size
def test_an_accurate_labeller_misses_half_of_the_refunds_and_the_audit_covers_them(server):
    with open("banking.csv", encoding="utf-8", newline="") as file:
        pairs = Counter((row["truth"], row["labeller"]) for row in csv.DictReader(file))
    assert pairs == {("other", "other"): 1949, ("refund", "other"): 26, ("refund", "refund"): 25}
    then = [
        "first = found, audit.checked",
        cell_with(8, ".audit(").replace("300", "1000"),
        cell_with(8, "found ="),
    ]
    text, (checked, low, high, narrower) = take(
        8, "first[1], float(first[0].low), float(first[0].high), float(found.high - found.low)", then
    )
    assert "right on 98.7%" in text
    assert "It counts 25 refunds. There are 51." in text
    assert checked == 300
    assert low <= 51 <= high
    assert narrower < high - low
    assert server.requests == []


@pytest.mark.full_size
def test_the_rewording_gains_and_more_checks_settle_the_difference(server):
    with open("banking.csv", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    gain = sum((row["reworded"] == row["topic"]) - (row["first"] == row["topic"]) for row in rows) / len(rows)
    then = [
        "before = found",
        cell_with(9, ".regress(").replace("400", "1500"),
        cell_with(9, "found ="),
    ]
    text, (given, gained, before, after, true) = take(
        9,
        "list(zip(first, second)), [float(comparison.gain.low), float(comparison.gain.high)], "
        "before.to_dict(), found.to_dict(), float(shares[True] - shares[False])",
        then,
    )
    assert given == [(row["first"], row["reworded"]) for row in rows]
    assert 0 < gained[0] <= gain <= gained[1]
    assert before["estimate"] == pytest.approx(before["labelled"]) == pytest.approx(0.07, abs=0.005)
    assert before["low"] < 0 < after["low"] < true < after["high"] < before["high"]
    assert "At least 2 wordings" in text
    assert server.requests == []


# A learner's model. It answers in one turn, under names of its own, and its sub-calls know the labels.
READ = "seen = llm_map('Topic?', [each['text'] for each in context])\n"
REFUNDS = LABELS.count("refund")
TURNS = {
    "How many of these": READ + "RETURN(seen.count('refund'))",
    "And how many in each month": "RETURN({'all': seen.count('refund')})",
    "What is the longest line": "RETURN(sorted(context.split('\\n'), key=len)[-1])",
    "Which exception": "RETURN(context.split('raise ')[-1].split('(')[0])",
    "Label each ticket": READ + "topics = list(seen)\nRETURN(topics.count('refund'))",
    "Rebind my variable": "tickets = [each for each in context if '-03-' in each['date']]\nRETURN(len(tickets))",
    "How many tickets came in": "import time\n"
    "RETURN(sum(time.strptime(each['date'], '%Y-%m-%d').tm_wday >= 5 for each in context))",
    "Count the tickets": READ + "RETURN({each: seen.count(each) for each in seen})",
    "Write this as a function": "def answer(context):\n    "
    + READ
    + "    return {each: seen.count(each) for each in seen}\nRETURN(answer(context))",
    "The context maps": "RETURN({'json': {'plan': len(context['json'])}})",
}


def read_for_the_learner(seen):
    topic = {ticket["text"]: label for ticket, label in zip(TICKETS, LABELS, strict=True)}
    if seen.records:
        return json.dumps(
            {"results": [{"id": id, "value": topic[text]} for id, text in seen.records.items()]}
        )
    if "Which exception" in seen.prompt:
        return repl(TURNS["Which exception"])
    return str(sum(label == "refund" for text, label in topic.items() if text in seen.prompt))


@pytest.mark.parametrize(
    ("number", "expression", "expected"),
    [
        (1, "n, by_month", (REFUNDS, {"all": REFUNDS})),
        (2, "answer == run.value == context.split('raise ')[-1].split('(')[0]", True),
        (3, "topics", LABELS),
        (4, "run.value, len(tickets), at_weekend", (REFUNDS, 60, WEEKDAYS[6] + WEEKDAYS[7])),
        (5, "again.value, finished.value, march.status", (Counter(LABELS), Counter(LABELS), "returned")),
        (6, "list(run.value), run.children", (["json"], [])),
        (7, "lanes['direct'].value, results.scores['rlm'], len(results)", (REFUNDS, 1, 12)),
    ],
    ids=range(1, 8),
)
@pytest.mark.quick_cases(1)
def test_a_lesson_uses_the_learner_s_model(server, number, expression, expected):
    server.turn = lambda seen: repl(next(TURNS[start] for start in TURNS if seen.question.startswith(start)))
    server.sub = read_for_the_learner
    text, value = take(number, expression)
    assert value == expected
    assert server.requests
    assert YOURS in text
    assert STAND_IN not in text


@pytest.mark.parametrize("profile", [name for name in PROFILES if name != "plain"])
@pytest.mark.full_size
def test_the_quickstart_runs_against_each_provider(provider, profile, monkeypatch):
    server = provider(profile)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    server.turn = lambda seen: repl(next(TURNS[start] for start in TURNS if seen.question.startswith(start)))
    server.sub = read_for_the_learner
    text, value = take(1, "n, by_month, rlm.last.usage.total.cost is not None")
    assert value == (REFUNDS, {"all": REFUNDS}, True)
    assert server.subs and server.settings["model"] in text and "Warning" not in text


@pytest.mark.parametrize(
    ("environment", "before", "expected"),
    [
        ({"ANTHROPIC_API_KEY": "made-up"}, "", "Your model: the default for the key in ANTHROPIC"),
        ({"RLM_MODEL": "local"}, "", "Your model: local"),
        ({}, "rlm.configure(model='openai/mine')", "Your model: openai/mine"),
        ({}, "course.start(); rlm.configure(model='openai/later')", "Your model: openai/later"),
    ],
)
@pytest.mark.full_size
def test_the_stand_in_gives_way_to_a_key_or_a_chosen_model(environment, before, expected):
    kernel = Notebook(env=environment)
    try:
        said = kernel.run(f"import course\n{before}\ncourse.start()").text
    finally:
        kernel.close()
    assert said.splitlines()[-1].startswith(expected)


@pytest.mark.full_size
@pytest.mark.timeout(600)
def test_the_lessons_run_twice_in_one_folder_in_any_order():
    figures = {
        1: "n, by_month",
        2: "answer",
        3: "list(topics)",
        4: "run.value",
        5: "run.value, march.value, finished.value",
        6: "run.value",
        7: "results.scores",
        8: "found.to_dict()",
        9: "comparison.fixed, comparison.broken, found.to_dict()",
    }
    order = random.Random(0).sample([*LESSONS] * 2, 2 * len(LESSONS))
    first = {}
    for number in order:
        text, value = take(number, figures[number])
        assert value == first.setdefault(number, value), f"Lesson {number} in {order}"
        assert "Warning" not in text
        assert "Scripted" in text


@pytest.mark.full_size
def test_a_correction_stays_in_its_own_lesson():
    first = take(3, "topics[0]", ["_ = topics.correct({0: 'delivery'})"])[1]
    text, (again, patchy) = take(3, "topics[0], patchy[0]")
    assert (first, again, patchy) == ("delivery", "delivery", "product")
    assert "1 corrected" in text
    text, elsewhere = take(4, "topics[0]")
    assert elsewhere == "product"
    assert "corrected" not in text and "People have labelled" not in text


@pytest.mark.full_size
def test_labels_of_the_bank_s_questions_stay_in_their_own_lesson():
    take(8, "None", ["_ = labels.correct({0: 'refund'})"])
    text, topic = take(9, "second[0]", ["_ = second.correct({1: 'cash'})"])
    assert topic != "refund"
    assert "People have labelled" not in text
    assert take(8, "labels[0], labels[1]")[1] == ("refund", "other")
    assert take(9, "first[1], second[1]")[1] == ("cash", "cash")
