"""`estimate` and `confirm_cost`. All replies are scripted, and the server counts a token for four characters."""

import csv
import inspect
from typing import Literal

import pytest

from helpers import by_record, sent, shared
from loopback import repl
from rlm_kernel import BudgetError, ConfigError, llm, llm_batch, llm_map, rlm

ROWS = [f"This is the text of row number {n}." for n in range(500)]


def test_an_estimate_sends_nothing_and_follows_the_arguments(server):
    found = llm_map.estimate("Long?", ROWS, returns=bool)
    assert (found.calls, found.reused) == (6, 0)
    assert found.cost == pytest.approx((found.input_tokens + 2 * found.output_tokens) / 1e6)
    assert llm_map.estimate("Long?", ROWS, returns=bool, sample=50).input_tokens < found.input_tokens / 5
    assert llm_map.estimate("Long?", ROWS * 3, returns=bool, dedupe=True) == found
    assert llm_batch.estimate(ROWS).calls == llm_map.estimate("Long?", ROWS, per_call=1).calls == 500
    assert llm_map.estimate("Long?", []).cost == 0 and not server.requests
    assert inspect.signature(llm_map.estimate).parameters == inspect.signature(llm_map).parameters
    with pytest.raises(ConfigError, match="instruction first"):
        llm_map.estimate(ROWS, "Long?")
    rlm.configure(price=None)
    assert llm_batch.estimate(ROWS).cost is None


def test_an_estimate_counts_what_the_cache_has_and_uses_none_of_it_up(server):
    server.sub = by_record(lambda _: True)
    rlm.configure(cache=True)
    llm_map("Long?", ROWS[:450], returns=bool)
    ask = "('Long?', context, returns=bool)"
    server.script(repl(f"e = llm_map.estimate{ask}; llm_map{ask}", "RETURN([e.calls, e.reused])"))
    server.requests.clear()
    assert rlm("Go.", ROWS) == [1, 450] and sent(server) == ROWS[450:]


@pytest.mark.parametrize("elsewhere", [{}, {"kernel": "rlm"}])
def test_code_that_branches_on_an_estimate_replays_as_it_went(server, elsewhere):
    server.script(repl("cost = llm_batch.estimate(context).cost", "RETURN('dear' if cost > 0 else 'free')"))
    run = rlm.run("Go.", ROWS, **elsewhere)
    assert run.value == rlm.load(run.id).replay().value == "dear"
    assert "Sub-calls cost $1 for a million tokens in and $2 out." in server.turns[0].prompt


def tokens(text):
    """By cl100k_base, which litellm ships."""
    from rlm_kernel.models.litellm import _litellm

    return _litellm.token_counter(text=text)


def real_labels(name):
    if name == "banking77":
        with shared("banking77-test.csv").open(encoding="utf-8", newline="") as file:
            return dict(list(csv.reader(file))[1:])
    rows = (line.split(" ", 1) for line in shared("trec-train.label").read_text("latin-1").splitlines())
    return {question: label.partition(":")[0] for label, question in rows}


@pytest.mark.parametrize("name", ["trec", "banking77"])
def test_an_estimate_is_within_a_quarter_of_a_real_tokenizers_count(server, name):
    """The labels are those of Li and Roth, and of Casanueva et al. The scripted model looks them up."""
    gold = real_labels(name)
    arguments = {
        "instruction": "What is it about?",
        "records": list(gold),
        "returns": Literal[*set(gold.values())],
    }
    server.sub = by_record(gold.get)
    found = llm_map.estimate(**arguments)
    llm_map(**arguments)
    assert found.calls == len(server.requests)
    assert found.input_tokens == pytest.approx(sum(tokens(seen.prompt) for seen in server.requests), rel=0.25)
    used = sum(tokens(server.sub(seen)) for seen in server.requests)
    assert found.output_tokens == pytest.approx(used, rel=0.25)


def test_where_nobody_can_be_asked_a_dear_batch_is_refused_with_its_estimate(server):
    server.sub = by_record(lambda _: True)
    rlm.configure(confirm_cost=0.005)
    with pytest.raises(BudgetError, match=r"would cost about \$0\.0\d+ \(6 calls.*Nobody can be asked"):
        llm_map("Long?", ROWS, returns=bool)
    with pytest.raises(BudgetError, match="Nobody can be asked"):
        llm("word " * 10_000)
    assert not server.requests
    pilot = llm_map("Long?", ROWS, returns=bool, sample=30)
    with pytest.raises(BudgetError):
        pilot.retry()
    assert pilot.counts().estimate[True] == 500
    rlm.configure(confirm_cost=1)
    assert pilot.retry() == [True] * 500


def test_what_is_reused_needs_no_consent_and_a_refusal_replays(server):
    server.sub = by_record(lambda _: True)
    dear, cheap = (f"b = llm_map('Long?', context, returns=bool{more})" for more in ("", ", sample=20"))
    server.script(repl(dear), repl(cheap, "RETURN(int(b.counts().labelled.sum()))"))
    run = rlm.run("Go.", ROWS, confirm_cost=0.005)
    assert run.value == 20 and "confirm_cost is 0.005" in server.turns[1].prompt
    assert (run.replay().value, run.replay().departure) == (20, None)
    llm_map("Long?", ROWS, returns=bool)
    rlm.configure(cache=True, confirm_cost=0)
    assert llm_map("Long?", ROWS, returns=bool) == [True] * 500


def test_the_system_prompt_has_at_most_1500_tokens(server):
    server.script(repl("RETURN(1)"))
    rlm("Go.")
    assert 500 < tokens(server.turns[0].texts[0]) <= 1500
