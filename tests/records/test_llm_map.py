"""`llm_map` gives one result for every record, whatever the model does to the ids. And `partition`."""

import json
import random
from collections import Counter
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import shared
from loopback import Say, Status, repl
from rlm_kernel import ConfigError, llm_map, partition, rlm
from rlm_kernel.records import packing


def answering(judge, spoil=lambda entries: entries):
    """A scripted model that applies `judge` to each record of a pack, or to the one record of a plain call."""

    def answer(seen):
        if not seen.records:
            return str(judge(seen.texts[0].split("\n\n")[1]))
        return json.dumps(
            {"results": spoil([{"id": id, "value": judge(text)} for id, text in seen.records.items()])}
        )

    return answer


def test_many_records_go_in_one_call(server):
    server.sub = answering(len)
    assert llm_map("How long?", ("x" * n for n in range(1, 201)), returns=int) == list(range(1, 201))
    assert len(server.requests) == 3


def test_per_call_and_the_window_bound_a_pack(server):
    server.sub = answering(len)
    llm_map("How long?", ["ab"] * 10, per_call=4, returns=int)
    assert sorted(len(seen.records) for seen in server.requests) == [2, 4, 4]
    rlm.configure(context_window=4000)
    assert llm_map("How long?", ["x" * 1000] * 40, returns=int) == [1000] * 40
    assert max(len(seen.prompt) for seen in server.requests) < 3 * 2000


def test_only_missing_doubled_and_invalid_records_are_asked_again(server):
    def spoil(entries):
        if len(entries) < 8:
            return entries
        entries[2]["value"] = "not a number"
        return [entries[1], *entries[1:], {"id": 99999, "value": 0}][::-1]

    server.sub = answering(len, spoil)
    records = ["x" * n for n in range(1, 9)]
    assert llm_map("How long?", records, returns=int) == list(range(1, 9))
    assert list(server.requests[1].records.values()) == records[:3] and len(server.requests) == 2


def test_a_model_that_cannot_keep_ids_gets_one_record_a_call(server):
    server.sub = lambda seen: "I see a list." if seen.records else seen.prompt.split("\n\n")[1].upper()
    assert llm_map("Shout.", list("abcde")) == list("ABCDE")


def test_a_cut_off_pack_is_never_mended(server):
    plain = answering(len)
    server.sub = lambda seen: (
        Say('{"results":[{"id":103,"value":9', "length") if len(seen.records) > 2 else plain(seen)
    )
    assert llm_map("How long?", ["abc"] * 8, returns=int) == [3] * 8


def test_a_poisoned_record_fails_alone(server):
    plain = answering(len)
    server.sub = lambda seen: Say("", "content_filter") if "poison" in seen.prompt else plain(seen)
    batch = llm_map("How long?", ["a", "bb", "poison", "dddd"], returns=int)
    assert [(failure.index, failure.kind) for failure in batch.failures] == [(2, "refusal")]
    server.sub = plain
    assert batch.retry() == [1, 2, 6, 4]


def test_a_dataframe_goes_by_row_and_keeps_its_index(server):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": [1, 2], "b": ["x", None]}, index=[10, 20])
    server.sub = answering(lambda row: {"twice": row["a"] * 2, "blank": row["b"] is None})
    schema = {"type": "object", "properties": {"twice": {"type": "integer"}}}
    found = llm_map("Judge.", frame, returns=schema).to_pandas()
    assert found.to_dict("index") == {10: {"twice": 2, "blank": False}, 20: {"twice": 4, "blank": True}}


@pytest.mark.parametrize("arguments", [(["a"], "Go."), ("Go.", "one text"), ("Go.", {"a": "b"})])
def test_wrong_arguments_are_named(server, arguments):
    with pytest.raises(ConfigError):
        llm_map(*arguments)


@given(st.lists(st.text() | st.sampled_from(["a\n110 b", "\u2028110 b", '"\n']), min_size=2, max_size=12))
def test_a_record_cannot_pose_as_another(records):
    lines = packing.prompt("Go.", records, None).splitlines()[-len(records) :]
    expected = [(str(packing.record_id(at)), record) for at, record in enumerate(records)]
    assert [(line.split(" ", 1)[0], json.loads(line.split(" ", 1)[1])) for line in lines] == expected


def test_trec_counts_are_exact_against_a_server_that_spoils_ids_and_fails(server):
    """The labels are Li and Roth's. The scripted model looks them up, so this measures only our accounting."""
    rows = [line.split(" ", 1) for line in shared("trec-train.label").read_text("latin-1").splitlines()]
    gold = dict(list({question: label.partition(":")[0] for label, question in rows}.items())[:2433])
    chance = random.Random(0)

    def spoil(entries):
        spoiled = []
        for entry in entries:
            fate = chance.choice(["drop", "double", "move", "garble"]) if chance.random() < 0.1 else "keep"
            if fate == "garble":
                digits = list(str(entry["id"]))
                at = chance.randrange(len(digits))
                digits[at] = chance.choice("0123456789x".replace(digits[at], ""))
                entry = entry | {"id": "".join(digits)}
            if fate == "double":
                spoiled.append(entry | {"value": chance.choice(["HUM", "LOC"])})
            if fate != "drop":
                spoiled.insert(0 if fate == "move" else len(spoiled), entry)
        return spoiled

    faulty = answering(gold.get, spoil)
    server.sub = lambda seen: Status(500) if chance.random() < 0.1 else faulty(seen)
    labels = llm_map(
        "Classify.", list(gold), returns=Literal["ABBR", "DESC", "ENTY", "HUM", "LOC", "NUM"]
    ).retry()
    assert labels == list(gold.values()) and Counter(labels) == Counter(gold.values())
    assert len(server.requests) > 28


@given(st.text("ab\n;"), st.integers(1, 12), st.sampled_from(["\n", ";", "\n\n", "ab"]))
def test_partition_is_lossless_and_bounded(text, most, separator):
    pieces = partition(text, most, separator=separator)
    assert "".join(pieces) == text and all(0 < len(piece) <= most for piece in pieces)
    assert all(piece.endswith(separator) or separator not in piece for piece in pieces[:-1])


def test_a_server_that_fails_every_call_is_not_asked_for_each_record(server):
    server.sub = Status(400, "unsupported parameter")
    batch = llm_map("Go.", map(str, range(2000)), returns=int)
    assert {failure.kind for failure in batch.failures} == {"rejected"} and len(batch.failures) == 2000
    assert len(server.requests) < 50


def test_a_map_that_costs_many_times_its_plan_says_so(server):
    server.sub = lambda seen: "I cannot do lists." if seen.records else "true"
    server.script(repl("RETURN(sum(llm_map('Is it?', context, returns=bool)))"))
    run = rlm.run("How many?", [f"record {n}" for n in range(40)])
    assert run.value == 40
    assert [notice for notice in run.notices if "planned as 1 call had to split" in notice]
