"""A reply counts only if it answers what was asked. All replies are scripted."""

import json
import random
from dataclasses import dataclass
from typing import Literal

import pytest
from pydantic import AliasChoices, BaseModel, Field

from helpers import by_record, records_in
from loopback import Say, repl
from rlm_kernel import RLMError, llm, llm_batch, llm_map, rlm


def skipped(ids, answers, at):
    return zip(ids, answers[:at] + answers[at + 1 :], strict=False)


def skipped_and_filled(ids, answers, at):
    return zip(ids, [*answers[:at], *answers[at + 1 :], "N/A"], strict=True)


def skipped_and_back_in_step(ids, answers, at):
    back = (at + len(ids)) // 2
    return zip(ids[:back] + ids[back + 1 :], answers[:at] + answers[at + 1 :], strict=True)


def split_in_two(ids, answers, at):
    return zip([*ids, 999], answers[: at + 1] + answers[at:], strict=True)


@pytest.mark.parametrize("in_json", [False, True])
@pytest.mark.parametrize("slip", [skipped, skipped_and_filled, skipped_and_back_in_step, split_in_two])
def test_a_pack_in_which_the_model_lost_count_is_asked_again(server, slip, in_json):
    chance = random.Random(0)

    def answer(seen):
        ids, answers = list(seen.records), list(map(int, records_in(seen)))
        if len(ids) < 20:
            return by_record(int)(seen)
        pairs = slip(ids, answers, chance.randrange(len(ids) - 1))
        if in_json:
            return json.dumps({"results": [{"id": id, "value": value} for id, value in pairs]})
        return "\n".join(f"{id} {value}" for id, value in pairs)

    server.sub = answer
    assert llm_map("Number?", map(str, range(180)), returns=int) == list(range(180))


@pytest.mark.parametrize("spare", ["\n29", "\n- 29", "\n?: 29\nDone.", ",29]}", ',{"value":29}]}'])
def test_a_spare_answer_with_no_id_shows_that_the_model_lost_count(server, spare):
    def answer(seen):
        if len(seen.records) < 30:
            return by_record(int)(seen)
        pairs = list(zip(seen.records, [0, 1, 2, 3, *range(3, 29)], strict=True))
        if "]" in spare:
            return json.dumps({"results": [{"id": id, "value": value} for id, value in pairs]})[:-2] + spare
        return "\n".join(f"{id} {value}" for id, value in pairs) + spare

    server.sub = answer
    assert llm_map("Number?", map(str, range(30)), returns=int) == list(range(30))


def test_a_remark_after_the_answers_costs_no_call(server):
    server.sub = lambda seen: "".join(f"{id} 1\n" for id in seen.records) + "\nThose are all 3 records."
    assert llm_map("Number?", ["a", "b", "c"], returns=int) == [1, 1, 1] and len(server.requests) == 1


def test_a_model_that_always_drops_the_last_id_costs_under_two_calls_a_record(server):
    def answer(seen):
        pairs = list(zip(seen.records, records_in(seen), strict=False))
        return "\n".join(f"{id} {value}" for id, value in pairs[:-1]) if pairs else by_record(int)(seen)

    server.sub = answer
    assert llm_map("Number?", map(str, range(30)), returns=int) == list(range(30))
    assert len(server.requests) < 60


@pytest.mark.parametrize("returns", [str, str | None])
@pytest.mark.parametrize("reply", ['{"name":"Ana"}', '```json\n["Ana"]\n```'])
def test_an_object_or_a_list_is_no_text(server, returns, reply):
    server.sub = reply
    assert llm_batch(["Who?"], returns=returns)[0].kind == "invalid"
    server.sub = json.dumps({"value": reply})
    assert llm("Write JSON.", returns=returns) == reply


class Person(BaseModel):
    name: str | None = None
    town: str | None = None


@dataclass
class Visitor:
    name: str = ""
    town: str = ""


class Bill(BaseModel):
    overdue: bool = Field(False, alias="Is overdue")


@pytest.mark.parametrize("returns", [Person, Visitor, Person | None])
@pytest.mark.parametrize(
    "reply",
    [{"properties": {"name": "Ana"}}, {"error": "I cannot tell"}, {"name": "Ana", "city": "Lyon"}, {}],
)
def test_a_reply_with_other_keys_makes_no_instance_of_defaults(server, returns, reply):
    server.sub = by_record(lambda _: reply)
    assert [each.kind for each in llm_map("Who?", ["a", "b"], returns=returns).failures] == ["invalid"] * 2


def test_fields_may_be_left_out_or_go_by_any_key_that_the_class_reads(server):
    class Place(BaseModel):
        town: str = Field("", validation_alias=AliasChoices("town", "city"))

    server.sub = lambda seen: '{"name": "Ana"}' if "Who" in seen.prompt else '{"city": "Lyon"}'
    assert llm("Who?", returns=Person) == Person(name="Ana")
    assert llm("Where?", returns=Place).town == "Lyon"


def test_a_correction_or_a_return_with_a_key_that_is_not_read_is_refused(server):
    server.sub = by_record(lambda _: {"Is overdue": False})
    with pytest.raises(RLMError, match="Is overdue"):
        llm_map("Read it.", ["May", "June"], returns=Bill).correct({0: {"overdue": True}})
    server.script(repl("RETURN({'overdue': True})"), repl("RETURN({'Is overdue': True})"))
    assert rlm("Read it.", returns=Bill).overdue


@pytest.mark.parametrize(
    ("label", "reply"),
    [
        ("Don\u2019t know", "Don't know"),
        ("18\u201324", "18-24"),
        ("No\u00a0idea", "no idea"),
        ("Caf\u00e9", "Cafe\u0301"),
        ("正面", "正面。"),
        ("正面", "「正面」"),
        ("हाँ", "हाँ।"),
    ],
)
def test_typography_does_not_hide_the_only_label_that_fits(server, label, reply):
    server.sub = by_record(lambda _: reply)
    assert llm_map("Code it.", ["a", "b"], returns=Literal["other", label]) == [label] * 2
    assert len(server.requests) == 1


def test_the_root_reads_a_type_in_its_own_letters(server):
    class Mood(BaseModel):
        情绪: Literal["满意", "生气"] = Field(description="顾客的态度")

    server.script(repl("RETURN({'情绪': '满意'})"))
    assert rlm("Judge it.", returns=Mood).情绪 == "满意"
    assert "顾客的态度" in json.dumps(server.turns[0].body, ensure_ascii=False)


@pytest.mark.parametrize(
    ("returns", "reply"),
    [(int, "12"), (float, "12."), (None, "12"), (str, "Tallow L"), (Literal["bug", "bug report"], "bug")],
)
def test_a_value_that_may_be_cut_off_fails_if_the_server_gives_no_reason(server, returns, reply):
    server.sub = Say(reply, None)
    assert "finish_reason" in llm_batch(["Go."], returns=returns)[0].message


def test_a_value_that_shows_its_end_needs_no_reason(server):
    replies = iter(["12", '{"value": 12500}', "bug"])
    server.sub = Say("It is whole.", None)
    assert llm("Whole?") == "It is whole."
    server.sub = lambda seen: Say(next(replies), None)
    assert llm("Total?", returns=int) == 12500
    assert llm("Topic?", returns=Literal["bug", "refund"]) == "bug"


@pytest.mark.parametrize("reply", ["a</think>\nDone", "The tag is </think>\nDone", "x = 1</think>\n\nDone"])
def test_a_closing_tag_in_a_text_loses_none_of_it(server, reply):
    server.sub = reply
    assert llm("Go.") == reply


def test_a_closing_tag_ends_reasoning_unless_it_is_copied_from_the_prompt(server):
    server.sub = reply = "I wonder.\n</think>\nDone"
    assert llm("Go.") == "Done"
    assert llm(f"Repeat this log: {reply}") == reply
    server.sub = "maybe 3</think>\n4"
    assert llm("How many?", returns=int) == 4
