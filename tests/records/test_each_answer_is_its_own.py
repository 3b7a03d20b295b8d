"""An answer or a label never turns up for another sample or another question. Replies are scripted."""

from itertools import count
from typing import Literal

from helpers import by_record
from loopback import repl
from rlm_kernel import Failure, llm_batch, llm_map, rlm


def numbering(fails=None):
    numbers = count()
    return lambda _: "" if (number := next(numbers)) == fails else f"s{number}"


def test_a_retry_in_another_run_takes_a_sample_of_its_own(server):
    rlm.configure(concurrency=1)
    server.sub = numbering(fails=2)
    samples = llm_batch(["p"] * 3)
    server.script(repl("samples.retry(); RETURN(0)"))
    rlm("Mend.", namespace={"samples": samples})
    assert samples == llm_batch(["p"] * 3) == ["s0", "s1", "s3"]


def test_a_sample_that_is_asked_anew_replaces_only_itself(server):
    rlm.configure(concurrency=1)
    server.sub = numbering()
    samples = llm_batch(["p"] * 3)
    samples[2] = Failure(2, "invalid", "Ask again.")
    assert samples.retry() == llm_batch(["p"] * 3) == ["s0", "s1", "s3"]


def test_a_label_for_another_type_hides_none_for_this_one(server):
    server.sub = by_record(lambda _: "bug")
    Topic = Literal["refund", "bug"]
    llm_map("Classify.", ["a"], returns=Topic).correct({0: "refund"})
    server.sub = by_record(lambda _: False)
    llm_map("Classify.", ["a"], returns=bool).correct({0: True})
    assert llm_map("Classify.", ["a"], returns=Topic) + llm_map("Classify.", ["a"], returns=bool) == [
        "refund",
        True,
    ]


def test_a_question_that_is_all_in_the_system_keeps_its_labels_to_itself(server):
    server.sub = "false"
    llm_map("Answer.", ["a"], returns=bool, system="Is it spam?").correct({0: True})
    assert llm_map("Answer.", ["a"], returns=bool, system="Is it urgent?") == [False]
    assert llm_map("Answer.", ["a"], returns=bool, system="Is it spam?") == [True]
