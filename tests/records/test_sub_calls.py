"""Sub-calls: typed results, failures that cannot pass for answers, and faults."""

import asyncio
import copy
import json
import random
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import until
from loopback import HANG, RESET, Say, Status, repl
from rlm_kernel import Batch, CallError, ConfigError, Failure, llm, llm_batch, llm_map, rlm
from rlm_kernel.answers.json_reply import read_json
from rlm_kernel.errors import ReturnTypeError


def in_turn(*answers):
    remaining = iter(answers)
    return lambda _: next(remaining)


def test_a_batch_keeps_input_order_and_its_concurrency(server):
    async def shuffled(seen):
        while server.most_in_flight < 8:
            await asyncio.sleep(0.01)
        return Say(seen.prompt, delay=random.Random(seen.prompt).random() / 50)

    server.sub = shuffled
    rlm.configure(concurrency=8)
    batch = llm_batch(str(n) for n in range(50))
    assert isinstance(batch, Batch) and batch == [str(n) for n in range(50)]
    assert server.most_in_flight == 8 and rlm.last_batch is batch


def test_items_and_options_reach_the_server(server):
    rlm.configure(model_options={"temperature": 0.3})
    llm_batch([{"prompt": "Judge.", "input": {"a": 1}}], system="Be fair.", max_tokens=9)
    body = server.requests[0].body
    assert server.requests[0].texts == ["Be fair.", 'Judge.\n\n{"a": 1}']
    assert (body["max_tokens"], body["temperature"]) == (9, 0.3)


@pytest.mark.parametrize("prompts", ["a string", b"bytes", {"a": "b"}, 5, ["fine", None], [{"promt": "x"}]])
def test_what_is_no_list_of_prompts_is_refused_before_any_call(server, prompts):
    with pytest.raises(ConfigError):
        llm_batch(prompts)
    assert llm_batch([]) == [] and not server.requests


@dataclass
class Verdict:
    spam: bool
    reasons: list[str]


class Person(pydantic.BaseModel):
    name: str
    age: int


@pytest.mark.parametrize(
    ("returns", "reply", "expected"),
    [
        (int, "42", 42),
        (int, '{"value": 42}', 42),
        (float, "```json\n1.5\n```", 1.5),
        (bool, "Yes.", True),
        (Literal["yes", "no"] | None, "no", "no"),
        (str | None, "2024", "2024"),
        (str | None, "null", None),
        (str, "plain words", "plain words"),
        (Literal["bug", "billing"], "**Bug**", "bug"),
        (list[str], "Here you are: ['a', 'b',]", ["a", "b"]),
        (list[int], "<think>[1]</think>[2]", [2]),
        (Verdict, '{"spam": true, "reasons": []}', Verdict(True, [])),
        (Person, '```\n{name: "Ada", "age": 36}\n```', Person(name="Ada", age=36)),
        ({"type": "array", "items": {"type": "integer"}}, "[1]", [1]),
    ],
)
def test_typed_replies(server, returns, reply, expected):
    server.sub = reply
    assert llm("Go.", returns=returns) == expected
    assert server.requests[0].body["response_format"]["json_schema"]["schema"]["type"] == "object"


def test_an_invalid_reply_is_asked_again_with_the_error(server):
    server.sub = in_turn("many", "7")
    assert llm("How many?", returns=int) == 7
    assert "valid integer" in server.requests[1].prompt and server.requests[1].texts[1] == "many"


def test_a_server_without_structured_output_gets_the_schema_in_the_prompt(server):
    server.sub = lambda seen: (
        Status(400, "response_format is not supported") if "response_format" in seen.body else "[1]"
    )
    assert llm("Go.", returns=list[int]) == [1]
    assert '"integer"' in server.requests[-1].prompt


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (Say('["a", "b', finish="length"), "truncated"),
        (Say('["a"]', finish="length"), "truncated"),
        (Say(""), "empty"),
        (Say(None), "empty"),
        (Say("", reasoning="hmm"), "empty"),
        (Say("<think>only this</think>"), "empty"),
        (Say("No.", finish="content_filter"), "refusal"),
        (Say("I cannot tell."), "invalid"),
        (Status(500), "server"),
        (Status(529), "server"),
        (Status(429), "rate_limit"),
        (Status(400), "rejected"),
        (Status(400, "maximum context length is 4096 tokens"), "overflow"),
        (RESET, "connection"),
        (HANG, "timeout"),
    ],
)
def test_one_bad_item_costs_the_others_nothing(server, answer, kind):
    rlm.configure(retries=0, call_timeout=2 if answer is HANG else 60)
    server.sub = lambda seen: answer if seen.prompt.startswith("bad") else '["ok"]'
    for _ in range(2):
        batch = llm_batch(["a", "bad", "c"], returns=list[str])
        assert [(failure.index, failure.kind) for failure in batch.failures] == [(1, kind)]
        assert batch[0] == batch[2] == ["ok"]
    with pytest.raises(CallError) as raised:
        llm("bad", returns=list[str])
    assert raised.value.kind == kind
    server.sub, sent = '["mended"]', len(server.requests)
    assert batch.retry() is batch and batch == [["ok"], ["mended"], ["ok"]]
    assert len(server.requests) == sent + 1


@pytest.mark.parametrize(
    "use",
    [
        bool,
        hash,
        str,
        list,
        len,
        int,
        "{}".format,
        lambda f: f == "x",
        lambda f: f.strip(),
        lambda f: "x" in f,
        lambda f: sum([1, f]),
        lambda f: Counter([f]),
        lambda f: ["a", f].count("b"),
        lambda f: sorted([f, "a"]),
    ],
)
def test_a_failure_cannot_be_used_as_an_answer(use):
    failure = Failure(3, "timeout", "It hung.")
    with pytest.raises(CallError, match=r"Item 3 .*timeout.*It hung"):
        use(copy.deepcopy(failure))
    assert repr(failure) == "Failure(index=3, kind='timeout', message='It hung.')"


def test_the_model_is_told_how_many_failed_and_why(server):
    server.sub = lambda seen: Say("cut", finish="length") if seen.prompt < "2" else "fine"
    server.script(
        repl("found = llm_batch(['0', '1', '2'])"), repl("RETURN(found[0])"), repl("RETURN(found[2])")
    )
    assert rlm("Go.") == "fine"
    assert (
        "2 of 3" in server.turns[1].prompt and "2 truncated: The reply was cut off" in server.turns[1].prompt
    )
    assert "RETURN was refused" in server.turns[2].prompt


@pytest.mark.parametrize("fault", [Status(500), Status(529), Status(429), RESET])
def test_a_passing_fault_is_retried(server, fault):
    server.sub = in_turn(fault, "fine")
    assert llm("Go.") == "fine"


def test_retries_are_one_layer(server):
    server.sub = Status(500)
    rlm.configure(retries=2)
    assert llm_batch(["a"]).failures and len(server.requests) == 3


def test_a_stream_that_dies_midway_is_asked_again_and_never_runs(server):
    server.script(Say(repl("RETURN('half')") + " " * 100, dies=True), repl("RETURN('whole')"))
    assert rlm("Go.") == "whole"
    assert len(rlm.last.iterations[0].call.retries) == 1


def test_retry_after_is_honoured(server):
    server.sub = in_turn(Status(429, headers={"Retry-After": "1.2"}), "fine")
    llm("Go.")
    assert server.requests[1].time - server.requests[0].time >= 1.2


@pytest.mark.full_size
def test_concurrency_falls_under_429s_and_recovers(server):
    working, peaks = [0], []

    async def limited(seen):
        limit = 4 if len(peaks) < 100 else 99
        if working[0] >= limit:
            return Status(429)
        working[0] += 1
        peaks.append(working[0])
        await asyncio.sleep(0.05)
        working[0] -= 1
        return "fine"

    server.sub = limited
    assert not llm_batch(["x"] * 400).failures
    assert len(server.requests) < 500 and max(peaks[100:]) > 8


@pytest.mark.parametrize(("answer", "said"), [(Status(401), "key"), (Status(404), "does not know the model")])
def test_a_bad_key_or_model_raises_for_the_whole_batch_at_once(server, answer, said):
    server.sub = answer
    with pytest.raises(CallError, match=said):
        llm_batch(["x"] * 500)
    assert len(server.requests) <= 32


def test_an_oversized_prompt_fails_with_both_sizes_and_is_not_sent(server):
    rlm.configure(context_window=1000)
    with pytest.raises(CallError, match=r"50,000 characters.*1,000 tokens.*partition"):
        llm("x" * 50_000)
    assert not server.requests


def test_to_pandas_keeps_the_index_and_refuses_failures(server):
    pandas = pytest.importorskip("pandas")
    server.sub = lambda seen: seen.prompt.split()[0]
    batch = llm_batch(pandas.Series(["1", "x"], index=["a", "b"]), returns=int)
    with pytest.raises(CallError, match="1 of 2 failed"):
        batch.to_pandas()
    series = batch.to_pandas(errors="na")
    assert (series["a"], series.isna().tolist(), series.sum()) == (1, [False, True], 1)


def test_a_thread_that_outlives_its_run_spends_no_more(server):
    server.sub = HANG
    code = "import threading, time\nthreading.Thread(target=llm_batch, args=[['x'] * 99]).start()\nready()\nRETURN(ready)"
    server.script(repl(code))
    rlm("Go.", tools={"ready": lambda: until(lambda: len(server.subs) == 32)})
    until(lambda: server.in_flight == 0)
    time.sleep(0.2)
    assert len(server.subs) == 32


@pytest.mark.parametrize(
    ("returns", "reply"),
    [
        (int, '{"value": 12 500}'),
        (int, '{"value": 1,234}'),
        (float, '{"value": 1.5 million}'),
        (dict[str, float], '{"amount": 3 + 4}'),
        (list[str], "I cannot tell [no text was given]."),
        (list[int], "I cannot tell, see [1]."),
        (list[str], '["a", "b", ...]'),
        (list[str], '["a", "b'),
        (list[int], "```\n[1]\n```\nNo, rather:\n```\n[1, 2]\n```"),
        (list[int], "[1]\n[2]"),
        (dict[str, int], '{"a": 1, "a": 2, "b": 3}'),
        (float, "NaN"),
        (list[float], "[1e400]"),
        (list[int], "[1,000, 2,500]"),
        (list[int], "[3,,5]"),
        (list[int], "[true, 2]"),
        (str, '{"value": null}'),
    ],
)
def test_mending_never_invents_an_answer(server, returns, reply):
    server.sub = reply
    assert [failure.kind for failure in llm_batch(["Go."], returns=returns).failures] == ["invalid"]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("ab ,:]"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", min_size=1), inner, max_size=3),
)


@given(
    st.lists(JSON, min_size=1),
    st.sampled_from([json.dumps, repr]),
    st.sampled_from(["{}", "So: {}.", "```\n{}\n```"]),
)
def test_mending_gives_the_data_that_was_meant_or_nothing(data, spell, frame):
    with suppress(ReturnTypeError):
        assert read_json(frame.format(spell(data)[:-1] + ",]")) == data
    assert read_json(frame.format(json.dumps(data))) == data


def test_a_failure_is_never_sent_on_as_data(server):
    pandas = pytest.importorskip("pandas")
    holed = ["fine", Failure(1, "timeout", "It hung.")]
    for send in (
        lambda: llm({"prompt": "Merge.", "input": holed}),
        lambda: llm_batch([{"prompt": "Merge.", "input": holed}]),
        lambda: llm_map("Judge.", pandas.DataFrame({"label": holed})),
    ):
        with pytest.raises(CallError, match="It hung"):
            send()
    assert not server.requests
