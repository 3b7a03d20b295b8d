"""What the views say of reused answers, disputed labels and older verdicts. Replies are scripted."""

import json
import re
from pathlib import Path

import pytest
from test_records_view import TICKETS, TOPIC, Widget, rows, topics, words

from helpers import by_record
from loopback import repl

REUSED = "were reused, at no cost. To ask afresh, pass cache=False."
MAP = TOPIC + "topics = llm_map({!r}, {}, returns=Topic, name='topic')\n"
COUNT = repl(MAP.format("Topic?", "context") + "RETURN(topics.count('refund'))")


@pytest.fixture(autouse=True)
def _scripted(server):
    server.turn, server.sub = lambda seen: COUNT, topics


def is_calm(html):
    return re.search(f'class="rlm-calm">[^<]*{re.escape(REUSED)}', html) and "rlm-remark" not in html


def disagree(**changes):
    """Add what git would merge in: the last label once more, by someone who had not seen it."""
    (path,) = Path("rlm-labels").glob("*.jsonl")
    text = path.read_text()
    path.write_text(text + json.dumps(json.loads(text.splitlines()[-1]) | {"coder": "bob"} | changes) + "\n")


def test_a_map_says_calmly_which_answers_were_reused(kernel):
    first = Widget(kernel, MAP.format("Topic?", TICKETS[:90]))
    assert "cache" not in words(first.html)
    again = Widget(kernel, MAP.format("Topic?", TICKETS))
    assert is_calm(again.html)
    assert "100 of 100 records answered, 90 from the cache" in words(again.html)
    assert "Nothing was sent" in words(again.page(opened=3))
    assert "Prompt" in words(again.page(page=9, opened=95))
    assert re.search("90 records .* Nothing was sent", words(again.ask("call", of="grid", position=0)))


@pytest.mark.parametrize(
    "code", ["_ = [llm_map('Topic?', [x], quiet=True) for x in 'abc']", "_ = llm('Topic?')"]
)
def test_with_no_picture_the_news_of_reuse_is_given_once_and_not_as_an_error(kernel, code):
    assert not kernel.run(code).of("stream", "display_data")
    again = kernel.run(code)
    assert str(again.of("display_data")).count(REUSED) == 1
    assert not again.of("stream")


def test_a_run_from_the_cache_claims_no_call_in_its_picture_or_its_notebook(kernel, server):
    code = f"run = rlm.run('Refunds?', {TICKETS}, namespace={{}})"
    kernel.run(code)
    paid, again = len(server.requests), Widget(kernel, code)
    assert len(server.requests) == paid
    assert is_calm(again.html)
    assert re.findall(r'class="rlm-badge[^>]*>([^<]*)', again.html) == ["cached"]
    assert kernel.run("run.save('again.ipynb')").ok
    assert "100 of 100 records answered, 100 from the cache<" in Path("again.ipynb").read_text()


def test_a_disputed_record_is_no_failed_call_and_a_choice_settles_it(kernel):
    code = MAP.format("Topic?", TICKETS)
    kernel.run(code + "topics.correct({41: 'refund'})")
    disagree(value="other")
    table = Widget(kernel, code)
    said = words(table.html)
    assert "99 of 100 records answered, 1 disputed" in said
    assert "Only failed (0)" in said and "Only disputed (1)" in said
    assert "retry" not in said + kernel.run("topics[41] == 'other'").reply["evalue"]
    page = table.page(only="disputed", opened=41)
    assert rows(page) == [41] and rows(table.page(only="failed")) == []
    assert re.search("Disputed .* gave 'refund' and bob gave 'other'.* Model said other", words(page))
    assert table.ask("correct", row=41, column=2, choice=1) == ""
    assert "disputed" not in table.shows("100 of 100 records answered")
    assert kernel.run("print(topics[41], topics.failures)").text.strip() == "other []"


def test_a_dispute_over_whole_answers_is_settled_field_by_field(kernel, server):
    server.sub = by_record(lambda text: {"topic": "other", "urgent": False})
    code = TOPIC + "Both = typing.TypedDict('Both', {'topic': Topic, 'urgent': bool})\n"
    code += "topics = llm_map('Topic?', ['a', 'b'], returns=Both)\n"
    kernel.run(code + "topics.correct({1: {'topic': 'refund', 'urgent': True}})")
    disagree(value={"topic": "other", "urgent": False})
    table = Widget(kernel, code)
    table.ask("correct", row=1, column=2, choice=0)
    assert rows(table.page(only="disputed")) == [1]
    table.ask("correct", row=1, column=3, choice=0)
    assert rows(table.page(only="disputed")) == []
    assert kernel.run("print(topics[1]['topic'])").text.strip() == "refund"


def review(card, records):
    for _ in range(records):
        card.send(review="give", code=1, turn=(turn := re.search('data-turn="(.*?)"', card.html)[1]))
        while turn in card.html:
            card.receive()


def test_a_review_says_what_became_of_the_verdicts_on_an_earlier_wording(kernel, server):
    review(Widget(kernel, MAP.format("Topic?", TICKETS) + "audit = topics.audit(3)"), 3)
    said = "3 records had been checked before this wording was first used. Those verdicts are kept"
    card = Widget(kernel, MAP.format("Which topic?", TICKETS) + "audit = topics.audit(3)")
    assert "Record 1 of 3" in card.shows(said)
    assert said in kernel.run("print(audit)").text
    assert said in kernel.run("print(audit._repr_html_())").text
    server.turn = lambda seen: COUNT.replace("Topic?", "Which topic?")
    assert f"none checked. {said}" in words(Widget(kernel, f"run = rlm.run('Refunds?', {TICKETS})").html)


def test_an_audit_says_that_new_rows_are_unchecked_and_asks_for_just_those(kernel):
    review(Widget(kernel, MAP.format("Topic?", TICKETS[:20]) + "audit = topics.audit(20)"), 20)
    card = Widget(kernel, MAP.format("Topic?", TICKETS[:23]) + "audit = topics.audit(23)")
    assert re.search("Record 21 of 23 .* 20 records checked by kim.*new or", words(card.html))
    review(card, 3)
    assert "It rests on 23 records checked by kim." in card.shows("Review finished")
