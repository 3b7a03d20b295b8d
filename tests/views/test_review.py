"""Reviews, audits, samples and consent in a notebook, by the messages of a real kernel. Replies are scripted."""

import re
from pathlib import Path
from typing import Literal

import pytest
from test_records_view import COUNT, MAP, TICKETS, TOPIC, Widget, rows, topics, words

from helpers import by_record, until
from loopback import repl
from rlm_kernel import llm_map, rlm

LABELS = f"context = {TICKETS}\n{MAP}"
SAMPLE = repl(TOPIC + "t = llm_map('Topic?', context, returns=Topic, sample=20)\nRETURN(25)")


class Page(Widget):
    saved = ""

    def receive(self):
        while True:
            content = self.kernel.client.get_iopub_msg(timeout=60)["content"]
            if "transient" in content:
                self.saved = content["data"].get("text/html", "")
                return {}
            if content.get("comm_id") == self.comm:
                message = content["data"]["content"]
                if "order" in message:
                    self.sections = {
                        key: (self.sections | message["sections"])[key] for key in message["order"]
                    }
                return message

    @property
    def turn(self):
        return re.search('data-turn="(.*?)"', self.html)[1]

    def press(self, review, code=0):
        self.send(review=review, code=code, turn=(turn := self.turn))
        while self.turn == turn:
            self.receive()
        return words(self.html)

    def judge(self, count):
        return [self.press("give", int("refund the" not in self.sections["card"])) for _ in range(count)][-1]


@pytest.fixture(autouse=True)
def _labeller(server):
    server.sub = topics


@pytest.mark.parametrize("code", ["topics.audit(8)", "a = topics.audit(8)", "a = topics.audit(8)\na"])
@pytest.mark.quick_cases(1)
def test_a_review_shows_at_once_and_only_once(kernel, code):
    kernel.run(LABELS)
    page = Page(kernel, code)
    assert len(page.done.of("display_data")) == 1 and not page.done.of("execute_result")
    assert "Record 1 of 8" in page.shows("1 refund 2 other")


@pytest.mark.full_size
def test_a_second_press_does_not_judge_the_next_record(kernel):
    page = Page(kernel, LABELS + "a = topics.audit(8)")
    page.send(review="give", code=0, turn=page.turn)
    page.press("give")
    assert kernel.value("a.checked") == "1"


def test_the_models_answers_stay_hidden_until_the_end_and_the_saved_output_follows(kernel):
    page = Page(kernel, LABELS + "a = topics.audit(8)")
    page.press("give", int("refund the" in page.sections["card"]))
    during = page.judge(5)
    assert "95% interval" in during and "Model's count" not in during and "disagreement" not in during
    assert "agrees" not in page.press("back") and 'aria-pressed="true"' in page.html
    page.press("skip"), page.press("skip")
    assert "You skipped 1 record" in (end := page.judge(1)) and "1 disagreement" in end
    while "7 records checked by kim" not in page.saved:
        page.receive()
    assert "Confusion matrix" in page.saved and "<script" not in page.saved
    assert len(kernel.run("a").of("display_data")) == 1


@pytest.mark.full_size
def test_a_review_under_an_answer_keeps_its_basis_and_its_notebook_current(kernel, server):
    server.script(COUNT)
    page = Page(kernel, f"run = rlm.run('Refunds?', {TICKETS})")
    page.shows("It rests on 100 model labels, none checked.")
    page.send(action="review", text=re.search('<option value="(.*?)"', page.html)[1])
    page.shows("Record 1 of 100")
    assert not rows(page.html)
    assert "100 model labels, 3 checked by kim" in page.judge(3)
    while "3 checked by kim" not in page.saved:
        page.receive()
    until(lambda: "3 checked by kim" in next(Path(".rlm").glob("*/trace.ipynb")).read_text())
    page.send(action="close-review")
    assert "refund 25" in page.shows("Review some")
    assert "95% interval" in words(page.ask("findings", of='ask="findings" data-id'))


@pytest.mark.full_size
def test_a_verdict_that_is_taken_back_leaves_no_correction(kernel, server):
    server.script(COUNT)
    page = Page(kernel, f"run = rlm.run('Refunds?', {TICKETS}, quiet=True)\na = topics.audit(8)")
    page.press("give", int("refund the" in page.sections["card"]))
    assert kernel.value("run.replay(quiet=True).value != 25") == "True"
    page.press("back"), page.judge(1)
    kernel.value(f"context = {TICKETS}\nrlm.configure(quiet=True)\nfirst = topics\n{MAP}")
    for batch in ("first", "rlm.load(run.id).batches[0]", "topics"):
        assert (
            kernel.value(f"'corrected' in set({batch}.table().status), {batch}.count('refund')")
            == "(False, 25)"
        )
    assert kernel.value("run.late_changes(), a.checked") == "(0, 1)"


@pytest.mark.full_size
def test_verdicts_on_a_run_and_on_its_replay_add_up_whatever_the_model(kernel, server):
    server.script(COUNT)
    kernel.value(
        f"context = {TICKETS}\nrun = rlm.run('Refunds?', context, quiet=True)\ntopics.correct({{1: 'refund'}})"
    )
    kernel.value("again = run.replay(quiet=True)")
    first = Page(kernel, "a = run.batches[0].audit(20)")
    first.press("give", int("refund the" in first.sections["card"])), first.judge(10)
    second = Page(kernel, "b = again.batches[0].audit(20)")
    second.judge(3)
    kernel.value(f"rlm.configure(quiet=True)\n{MAP}")
    kernel.value("other = llm_map('Topic?', context, returns=Topic, model='endpoint/other')")
    for batch in ("topics", "other"):
        assert kernel.value(f"{batch}.counts().attrs['rests_on']") == "'14 records checked by kim'"


@pytest.mark.full_size
def test_each_widget_has_the_line_that_goes_on_without_its_kernel(kernel, server):
    def last_words(code):
        page = Page(kernel, code)
        page.send(action="hello")
        return words(until(lambda: page.receive().get("gone")))

    server.script(COUNT, repl("1"))
    lines = [
        last_words(f"run = rlm.run('Refunds?', {TICKETS})"),
        last_words("a = topics.audit(8, seed=2)"),
        last_words("cut = rlm.run('More?', max_iterations=1, trace_dir='elsewhere')"),
    ]
    run, cut = (kernel.value(f"{name}.id").strip("'") for name in ("run", "cut"))
    assert [line.partition(": ")[2] for line in lines] == [
        f"rlm.load('{run}')",
        f"rlm.load('{run}').batches[0].audit(8, seed=2)",
        f"rlm.load('elsewhere/{cut}').resume()",
    ]
    assert "run the cell again" in last_words(LABELS)


def test_an_audit_of_many_labels_is_small_and_its_text_stays_text(server):
    names = tuple(f"<b>{n}" for n in range(77))
    server.sub = by_record(lambda text: names[int(re.search(r"\d+", text)[0]) % 77])
    labels = llm_map("Which?", [f"<img> {n}" for n in range(300)], returns=Literal[names])
    html = labels.audit(200, judge=lambda text: names[int(text[6:]) % 78 % 77])._repr_html_()
    assert "checked by the function <lambda>" in words(html) and "of 77 labels" in html
    assert "<img" not in html and "<b>7<" not in html.partition("Confusion")[2] and len(html) < 300_000


def test_records_outside_a_sample_read_not_sampled(kernel, server):
    server.script(SAMPLE)
    page = Page(kernel, f"run = rlm.run('Refunds?', {TICKETS})")
    shown = page.shows("20 of 20 records answered, 80 not sampled")
    assert "Answer int estimate 25" in shown and "waiting" not in shown and "not finished" not in shown
    sampled = rows(page.html) + rows(page.page(page=1))
    assert str(sampled) == kernel.value("[n for n, each in enumerate(run.batches[0]) if type(each) is str]")
    assert rows(page.page(text=f"Ticket {sampled[-1]}:")) == sampled[-1:]
    outside = page.page(only="not sampled")
    assert (
        outside.count("not sampled") == 10 and "<select" not in outside and not {*rows(outside)} & {*sampled}
    )


def test_an_estimate_is_marked_wherever_the_answer_is_shown(server):
    server.script(SAMPLE)
    run = rlm.run("Refunds?", TICKETS)
    notebook = (run.path / "trace.ipynb").read_text()
    assert "Answer (estimate)" in notebook and "80 not sampled" in notebook and "20 model labels" in notebook
    assert "estimate 25 It rests on 20 model labels" in words(run._repr_html_())
    assert "(estimate) 25" in repr(rlm.runs())


@pytest.mark.parametrize(("action", "status"), [("answer-y", "ok"), ("answer-n", "error")])
def test_a_cost_is_agreed_to_or_declined_in_the_widget(kernel, server, action, status):
    kernel.run("rlm.configure(confirm_cost=1e-9)")
    page = Page.__new__(Page)
    # A front end that names its cell is waited for longer than a console.
    content = {"code": LABELS, "silent": False, "allow_stdin": True}
    message = kernel.client.session.msg("execute_request", content, metadata={"cellId": "1"})
    kernel.client.shell_channel.send(message)
    page.kernel, page.sections, request = kernel, {}, message["header"]["msg_id"]
    while "picture" not in (content := kernel.client.get_iopub_msg(timeout=60)["content"]).get(
        "data", {}
    ).get("state", {}):
        pass
    page.comm = content["comm_id"]
    while kernel.client.get_iopub_msg(timeout=60)["msg_type"] != "display_data":  # Only then is it listening.
        pass
    page.send(action="hello")
    assert "Waiting for you" in page.shows("Go on Decline") and not server.requests
    assert list(page.sections)[1].startswith("consent") and "<table" not in page.html
    page.send(action=action, ticket=re.search('data-ticket="(.*?)"', page.html)[1])
    assert (reply := kernel.finish(request).reply)["status"] == status
    assert [line[:12] for line in reply.get("traceback", [])] == ["BudgetError:"] * (action == "answer-n")
    assert bool(server.requests) == (action == "answer-y")
