import random

import pytest
from provider_wire import OpenAIWire

from loopback import repl
from rlm_kernel import BudgetError, llm_batch, rlm
from rlm_kernel.models.hosted import Hosted
from rlm_kernel.models.litellm import litellm
from rlm_kernel.models.prices import Prices
from rlm_kernel.models.select import DEFAULTS


@pytest.mark.parametrize("name", [*DEFAULTS.values(), "gemini/gemini-2.5-pro", "anthropic/claude-haiku-4-5"])
def test_a_call_costs_what_litellm_says_whatever_calls_came_before(name):
    chance, provider = random.Random(name), name.partition("/")[0]
    prices = Prices(Hosted(name, None, "unused", None).info, provider, {})
    for _ in range(300):
        read, written = int(10 ** chance.uniform(1, 5.8)), chance.randrange(3) * chance.randrange(2000)
        cached, stored, thought = (chance.choice([0, 0, 0, most // 3]) for most in (read, read, written))
        usage = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "prompt_tokens_details": {"cached_tokens": cached, "cache_creation_tokens": stored},
            "completion_tokens_details": {"reasoning_tokens": thought},
            "inference_geo": chance.choice([None, "global", "us"]),
        }
        theirs = litellm.cost_per_token(
            name, custom_llm_provider=provider, usage_object=litellm.Usage(**usage)
        )
        assert prices.cost(usage) == pytest.approx(sum(theirs))


def listed(name, tier):
    entry = litellm.model_cost.get(name) or litellm.model_cost[name.partition("/")[2]]
    return [entry[f"{side}_cost_per_token{'_' + tier if tier else ''}"] for side in ("input", "output")]


def assert_priced_as(tier, name, run):
    read, written = listed(name, tier)
    for used in (run.usage.root, run.usage.sub):
        assert used.cost == pytest.approx(used.input_tokens * read + used.output_tokens * written)


@pytest.mark.parametrize(
    ("profile", "asked", "tier"),
    [
        ("openai", "priority", "priority"),
        ("openai", "default", None),
        ("gemini", "flex", "flex"),
        ("gemini", "auto", "priority"),
    ],
)
def test_a_service_tier_has_its_price_in_turns_calls_and_estimates(provider, profile, asked, tier):
    server = provider(profile)
    rlm.configure(model_options={"service_tier": asked})
    server.script(repl("RETURN(llm('Hello?'))"))
    assert_priced_as(tier, name := server.settings["model"], rlm.run("Go."))
    found, (read, written) = llm_batch.estimate(["Hello?"] * 9), listed(name, tier)
    assert found.cost == pytest.approx(found.input_tokens * read + found.output_tokens * written)
    rlm.configure(max_cost=0.9 * found.cost)
    with pytest.raises(BudgetError, match="nothing was sent"):
        llm_batch(["Hello?"] * 9)


@pytest.mark.parametrize(
    ("options", "served", "tier"),
    [({}, "priority", "priority"), ({"service_tier": "priority"}, "default", None)],
)
def test_the_tier_that_served_a_call_decides_its_price(provider, monkeypatch, options, served, tier):
    """A project may have priority as its default, and a busy provider may serve a priority call as a plain one."""
    server = provider("openai")
    head = OpenAIWire._head
    monkeypatch.setattr(OpenAIWire, "_head", lambda *given: head(*given) | {"service_tier": served})
    server.script(repl("RETURN(llm('Hello?'))"))
    assert_priced_as(tier, server.settings["model"], rlm.run("Go.", model_options=options))


def test_claudes_fast_mode_has_its_price():
    plain, fast = (
        Hosted("anthropic/claude-opus-5", None, "unused", None, options=options).info.price
        for options in ({}, {"speed": "fast"})
    )
    assert fast == pytest.approx([2 * each for each in plain])
