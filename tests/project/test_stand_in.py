"""The lessons' stand-in answers what it was written for, and otherwise says how to get a model."""

import importlib
import re
import sys
from typing import Literal

import nbformat
import pytest

from helpers import ROOT
from loopback import Server, repl
from rlm_kernel import (
    CallError,
    Codebook,
    ConfigError,
    RunError,
    Scripted,
    llm,
    llm_codebook,
    llm_map,
    rlm,
    settings,
)
from rlm_kernel.models import select

FOLDER = ROOT / "notebooks"
REFUNDS = "How many of these tickets ask for a refund?"
MONTHS = "And how many in each month?"
TOPICS = "Count the tickets by topic: refund, delivery, account or product."
MARCH = "Count only the tickets of March."
WEEKEND = "How many tickets came in on a Saturday or a Sunday?"
ABOUT = "What is this ticket about?"
Topic = Literal["refund", "delivery", "account", "product"]
LOCAL = 'rlm.configure(model="local")'

each_change = pytest.mark.parametrize(
    "change",
    [
        lambda text: f"{text} Count only those from January.",
        lambda text: f"{text}\n\nCount only those from January.",
        lambda text: f"Leave out January. {text}",
        lambda text: f"Leave out January.\n\n{text}",
        lambda text: text.replace(" ", " not ", 1),
    ],
    ids=["after", "paragraph after", "before", "paragraph before", "word"],
)


@pytest.fixture(autouse=True)
def course(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module = importlib.import_module("course")
    module.start()
    rlm.configure(quiet=True)
    return module


@pytest.fixture
def tickets(course):
    return course.tickets()


def refuses(run):
    return run.status == "failed" and run.value is None and LOCAL in run.error


@each_change
def test_it_refuses_every_question_with_a_change(tickets, change):
    scripts = importlib.import_module("stand_in").REPLIES["script"]
    questions = [script["question"] for script in scripts if "question" in script]
    assert len(questions) >= 10
    runs = [rlm.run(change(question), tickets) for question in questions]
    assert [run.query for run in runs if not refuses(run) or run.cells()] == []


@each_change
def test_it_refuses_a_changed_note_follow_up_or_comparison(tickets, change):
    assert refuses(rlm.run(TOPICS, tickets).fork(3, note=change(MARCH)))
    assert refuses(rlm.run(REFUNDS, tickets).ask(change(MONTHS)))
    assert all(map(refuses, rlm.compare(change(REFUNDS), tickets, returns=int).values()))


@each_change
@pytest.mark.parametrize("per_call", [1, 20])
def test_it_refuses_a_changed_instruction(tickets, change, per_call):
    topics = llm_map(change(ABOUT), [each["text"] for each in tickets], returns=Topic, per_call=per_call)
    assert len(topics.failures) == len(tickets)
    with pytest.raises(CallError, match=re.escape(LOCAL)):
        topics.count("refund")


@pytest.mark.parametrize("per_call", [1, 20])
@pytest.mark.parametrize(
    "changed",
    [
        {"returns": Literal["refund", "delivery", "account", "product", "billing"]},
        {"returns": Literal["refund", "product"]},
        {"returns": Codebook(dict.fromkeys(Topic.__args__, "Anything."))},
        {"returns": str},
        {"returns": bool},
        {"returns": Topic, "system": "Call everything a refund."},
    ],
)
def test_it_refuses_other_labels_and_a_system_prompt(changed, per_call):
    topics = llm_map(ABOUT, ["Refund me.", "Is it blue?"], per_call=per_call, **changed)
    assert [LOCAL in failure.message for failure in topics.failures] == [True, True]


def test_it_refuses_instructions_and_what_is_out_of_its_place(tickets):
    assert refuses(rlm.run(REFUNDS, tickets, instructions="Count only January."))
    assert refuses(rlm.run(MONTHS, tickets))
    assert refuses(rlm.run(WEEKEND, tickets).ask(MONTHS))
    assert refuses(rlm.run(REFUNDS, tickets).ask(MONTHS, context=tickets[30:]))
    assert refuses(rlm.run(REFUNDS, tickets).fork(3, note=MARCH))
    assert refuses(rlm.run(TOPICS, tickets).fork(1, note=MARCH))
    assert refuses(rlm.run(REFUNDS, tickets).fork(2, code="topics = ['refund']"))
    with pytest.raises(RunError, match=re.escape(LOCAL)):
        rlm.run(TOPICS, tickets).fork(3, note=MARCH).export("march.py")


def test_it_does_not_answer_from_the_variables_of_another_run(tickets):
    shared = {}
    first = rlm.run(REFUNDS, tickets, namespace=shared)
    assert first.value == 17
    assert refuses(rlm.run(REFUNDS, "These are no tickets.", namespace=shared))
    assert rlm.run(REFUNDS, tickets[:10], namespace=shared).value == 2
    assert refuses(first.ask(MONTHS))
    rlm.run(REFUNDS, tickets, namespace=shared)
    assert sum(first.ask(MONTHS).value.values()) == 17


def test_its_follow_up_counts_a_correction(tickets):
    run = rlm.run(REFUNDS, tickets)
    run.batches[0].correct({0: "refund"})
    assert sum(run.ask(MONTHS).value.values()) == 18


@pytest.mark.parametrize(
    ("report", "goes_on"),
    [
        (
            "The user changed this block to:\nweekend = context[:5]\n\nThe block ran and printed nothing.",
            True,
        ),
        (
            "The user changed this block to:\nmondays = context[:5]\n\nThe block ran and printed nothing.",
            False,
        ),
        ("The block was skipped by the user.", False),
    ],
)
def test_it_goes_on_after_an_edit_only_if_the_block_still_makes_its_variable(
    course, tickets, report, goes_on
):
    messages = [dict(message) for message in rlm.run(WEEKEND, tickets).iterations[1].messages]
    messages[-1]["content"] = f"{report}\n\n[Iteration 2 of 15, depth 0.]"
    if goes_on:
        assert "RETURN(len(weekend))" in course.reply(messages)
    else:
        with pytest.raises(ConfigError, match="cannot adapt"):
            course.reply(messages)


@each_change
def test_the_small_loop_is_refused_another_question_or_other_rules(change):
    cells = nbformat.read(FOLDER / "02-the-loop-by-hand.ipynb", 4).cells
    exec(next(cell.source for cell in cells if "def tiny_rlm" in cell.source), made := {"llm": llm, "re": re})
    question, source = "Which exception does this module raise most often?", "raise KeyError"
    assert made["tiny_rlm"](question, source)[0] == "KeyError"
    with pytest.raises(CallError, match=re.escape(LOCAL)):
        made["tiny_rlm"](change(question), source)
    made["RULES"] = change(made["RULES"])
    with pytest.raises(CallError, match=re.escape(LOCAL)):
        made["tiny_rlm"](question, source)


@pytest.mark.parametrize(
    ("instruction", "record"),
    [
        ("What is this question not about?", "Please stop my purchase."),
        ("What is this question about?", "Hi"),
    ],
)
def test_the_recording_refuses_what_it_does_not_hold(instruction, record):
    labeller = importlib.import_module("banking").labeller
    labels = llm_map(instruction, [record], returns=Literal["refund", "other"], model=labeller)
    assert "take model=labeller out" in labels.failures[0].message


@pytest.mark.parametrize("per_call", [1, 20])
@pytest.mark.full_size
def test_the_recording_of_topics_answers_only_for_its_own_codebooks(per_call):
    topics = importlib.import_module("topics")
    ask, questions = "What are these customers asking about?", topics.questions[:3]
    options = {"model": topics.recording, "per_call": per_call}
    codebook = llm_codebook(ask, questions, **options)
    assert llm_map(ask, questions, returns=codebook, **options) == [row["first"] for row in topics.ROWS[:3]]
    refused = [
        llm_map(ask, questions, returns=Codebook({**codebook, "card": "Anything."}), **options),
        llm_map(ask, questions, returns=Literal[tuple(codebook)], **options),
        llm_map(f"{ask} Be brief.", questions, returns=codebook, **options),
        llm_map(ask, ["Hi"], returns=codebook, **options),
    ]
    assert all("take model=recording out" in batch.failures[0].message for batch in refused)
    with pytest.raises(CallError, match="take model=recording out"):
        llm_codebook("What is the mood?", questions, **options)


def offered_lines(tickets):
    error = rlm.run("Who?", tickets).error
    assert error.startswith("The scripted stand-in is no model")
    lines = [line.partition(": ")[2] for line in error.splitlines()[1:]]
    quickstart = nbformat.read(FOLDER / "01-quickstart.ipynb", 4).cells[2].source
    assert all(f"`{line}`" in quickstart for line in lines)
    return lines


def test_the_offered_line_chooses_the_embedded_model(course, tickets):
    exec(offered_lines(tickets)[0], {"rlm": rlm})
    course.start()
    assert [choice.model for choice in select.choose(settings.resolve({}))] == ["local", "local"]


def test_the_offered_line_sends_the_question_with_the_pasted_key(course, tickets, monkeypatch):
    server = Server("anthropic")
    try:
        monkeypatch.setenv("ANTHROPIC_API_BASE", server.settings["api_base"])
        monkeypatch.setattr("getpass.getpass", lambda: server.settings["api_key"])
        server.script(repl("RETURN(len(context))"))
        exec(offered_lines(tickets)[1], {"rlm": rlm})
        course.start()
        assert rlm("Who?", tickets) == len(tickets)
        assert llm("Hello?", model=Scripted(["Hello."])) == "Hello."
    finally:
        server.close()
