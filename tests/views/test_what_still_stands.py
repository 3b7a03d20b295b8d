"""The widget, the terminal and the notebook show the failures that still stand, and no others. Replies are scripted."""

import re

import nbformat
import pytest
from test_honest_pictures import shown

from loopback import Status, repl
from rlm_kernel import Scripted, rlm
from rlm_kernel.records import amend
from rlm_kernel.views.audit.reviewer import Reviewer
from rlm_kernel.views.terminal import log
from rlm_kernel.views.terminal.screen import Branch, Console, add_iteration

ASK = "found = llm_batch([str(n) for n in range(30)], returns=int)"
# A row of a batch that code left behind still reads "failed: rejected", since that batch holds a Failure.
FAILURE = re.compile(
    r"\d+ (records? |prompts? )?(failed|rejected)(?! \d+ mended|: rej)|nothing was sent|Refused"
)


def views(run):
    """Without the legend and the list of calls, which are the history of each request."""
    html = re.sub(r'<div class="rlm-legend">.*?</div>|<span>\d+ calls.*?</span>', "", run._repr_html_())
    branch, console = Branch(""), Console(width=200)
    for iteration in run.iterations:
        add_iteration(branch, iteration)
    with console.capture() as terminal:
        console.print(branch)
    cells = nbformat.read(run.path / "trace.ipynb", 4).cells
    notebook = " ".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return {"widget": shown(html), "terminal": terminal.get(), "notebook": notebook, "text": repr(run)}


def saying_that_it_failed(run):
    return {name: found[0] for name, text in views(run).items() if (found := FAILURE.search(text))}


def fail_at_first(server, times):
    def sub(seen):
        # What is rejected is sent once more without its schema.
        tries = sum(each.prompt == seen.prompt for each in server.requests) / 2
        return Status(400, "No.") if int(re.search(r"\d+", seen.prompt)[0]) < 22 and tries <= times else "1"

    server.sub = sub


@pytest.mark.parametrize(
    ("times", "later"),
    [
        (1, ["found.retry()"]),
        (2, ["found.retry()", "found.retry()"]),
        (1, [ASK]),
        (1, [ASK.replace("30", "22")]),
        (2, ["found.retry()", ASK]),
    ],
)
def test_failures_that_a_later_attempt_answered_are_not_shown(server, times, later):
    fail_at_first(server, times)
    server.script(*map(repl, [ASK, *later, "RETURN(len(found))"]))
    assert not saying_that_it_failed(rlm.run("Go.", retries=0))


def test_failures_stand_until_they_are_corrected_whatever_else_is_answered(server):
    fail_at_first(server, 9)
    server.script(*map(repl, [ASK, "found.retry()", ASK.replace("(30", "(30, 60"), "RETURN(len(found))"]))
    run = rlm.run("Go.", retries=0)
    assert {"widget", "terminal", "notebook"} <= saying_that_it_failed(run).keys()
    run.batches[0].correct(dict.fromkeys(range(22), 1))
    assert not saying_that_it_failed(run)


def test_a_refused_retry_is_shown_until_another_has_run(server, capsys):
    fail_at_first(server, 1)
    server.script(*map(repl, [ASK, "try: found.retry()\nexcept Exception: pass", "RETURN(len(found))"]))
    run = rlm.run("Go.", retries=0, max_calls=40, namespace=(names := {}))
    assert all("Refused" in views(run)[name] for name in ("widget", "notebook"))
    names["found"].retry(max_calls=100)
    assert not saying_that_it_failed(run) and not saying_that_it_failed(rlm.load(run.id))


@pytest.mark.parametrize(
    ("later", "said"),
    [
        ("pass", "1 of 2 child runs failed"),
        ("rlm('Sum it up', 'West')", "1 of 3 child runs failed"),
        ("rlm('Sum it up', 'South')", None),
        ("parts.retry()", None),
    ],
)
def test_a_failed_child_is_mentioned_with_the_answer_until_it_is_run_again(server, later, said):
    first = "parts = rlm_batch([('Sum it up', 'North'), ('Sum it up', 'South')])"
    server.script(repl(first), repl(later, "RETURN(len(parts))"))
    server.sub = lambda seen: Status(400, "No.") if "South" in seen.prompt and not server.turns[1:] else "ok"
    found = views(run := rlm.run("Go.", max_depth=1))
    for text in (found["widget"], found["notebook"], log.summary(run.trace, run)):
        assert said in text if said else "runs failed" not in text


def test_nothing_that_is_saved_calls_its_reader_you():
    turns = Scripted([repl("found = llm_batch(['a', 'b'], returns=bool)\nRETURN(sum(found))")])
    run = rlm.run("Go.", model=turns, sub_model=Scripted(lambda _: "true"))
    Reviewer.of(run.batch_spans()[0], None).review.give(0)
    amend.add_note(run, "Mind the gap.")
    found = views(run)
    assert "1 checked by kim" in found["widget"] and "was not delivered" in found["widget"]
    assert not re.search(r"(?i)\byour?\b", found["widget"])
    assert "Mind the gap." in rlm.load(run.id).notices[-1]


@pytest.mark.full_size
def test_the_saved_picture_of_a_comparison_follows_a_correction(server, kernel):
    server.turn = repl("RETURN(sum(llm_batch(context.split(), returns=bool)))")
    server.sub = "true"
    (output,) = kernel.run("lanes = rlm.compare('How many?', 'a b', max_iterations=1)").of("display_data")
    (saved,) = kernel.run("lanes['rlm'].batches[0].correct({0: False})").of("update_display_data")
    assert saved["transient"] == output["transient"] and saved["data"]["text/html"].count("<rlm-run") == 4
    assert "1 correction came after" in shown(saved["data"]["text/html"])


def test_the_last_output_stays_open_while_the_run_has_no_answer():
    turns = Scripted([repl("print(1)"), repl("print(2)"), "I must think.", repl("x = 3"), "Hmm."])
    html = rlm.run("Go.", model=turns, max_iterations=5)._repr_html_()
    assert re.findall(r'<details[^>]* open[^>]*data-number="(\d)"', html) == ["2", "4", "5"]
