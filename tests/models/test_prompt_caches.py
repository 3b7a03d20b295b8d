"""What a long instruction costs under OpenAI's and Anthropic's rules for their prompt caches. Replies are scripted."""

import random

import pytest
from exchange import tokens_in
from providers import PromptCache

from helpers import by_record
from loopback import repl
from rlm_kernel import llm, llm_batch, llm_map, rlm

WORDS = "the a card was late and my bank did not pay any fee for it so please help me with this order today".split()  # noqa: SIM905


def prose(words, seed):
    return " ".join(random.Random(seed).choices(WORDS, k=words)) + "."


@pytest.fixture(params=["openai", "anthropic"])
def billing(request, provider):
    server = provider(request.param, prompt_cache=PromptCache())
    server.sub = lambda seen: by_record(lambda _: True)(seen) if seen.records else "true"
    return server


@pytest.fixture
def rubric(request):
    """About 2,800 tokens, and another in each test, as the process remembers what it has sent."""
    return prose(2800, request.node.name)


@pytest.mark.parametrize("how", ["packs", "alone", "system", "prompts", "a loop"])
@pytest.mark.quick_cases(2)
def test_a_long_rubric_costs_little_more_than_the_best_case(billing, rubric, how):
    records = [prose(12, seed) for seed in range(900 if how == "packs" else 40)]
    function, arguments, options = llm_map, (rubric, records), {"per_call": 1} if how == "alone" else {}
    if how == "system":
        arguments, options = ("So?", records), {"system": rubric, "per_call": 4}
    elif how == "prompts":
        function, arguments = llm_batch, ([f"{rubric}\n\n{each}" for each in records],)
    guess = function.estimate(*arguments, returns=bool, **options)
    if how == "a loop":
        assert all(llm(each, system=rubric, returns=bool) for each in records)
    else:
        assert all(function(*arguments, returns=bool, **options))
    cache, shared, calls = billing.profile.prompt_cache, tokens_in(rubric), len(billing.requests)
    rest = sum(seen.input_tokens - shared for seen in billing.requests)
    best = rest + shared * (1.25 + 0.05 * (calls - 1))
    # The first of a loop's calls cannot know of the others.
    assert cache.billed <= 1.15 * best + (shared if how == "a loop" else 0) and cache.written < 1.1 * shared
    if how != "a loop":
        written = sum(tokens_in(billing.sub(seen)) for seen in billing.requests)
        assert guess.cost == pytest.approx((2 * cache.billed + 10 * written) / 1e6, rel=0.15)


def test_nothing_is_written_that_nothing_will_read(billing, rubric):
    llm_map("So?", [prose(40, seed) for seed in range(300)], returns=bool)
    llm_map(rubric, ["one", "two"], returns=bool)
    llm("So?", system=f"Another. {rubric}", returns=bool)
    assert len(billing.requests) == 6 and billing.profile.prompt_cache.written == 0


def test_a_follow_up_leaves_the_history_as_it_was(billing):
    billing.script(repl("print(1)"), *[repl("RETURN(1)")] * 3)
    namespace = {}
    run = rlm.run("One?", "text", namespace=namespace)
    for name in ("defined", "since"):
        namespace[name] = 1
        run = run.ask("And now?")
    texts = [seen.texts for seen in billing.requests]
    for earlier, later in zip(texts, texts[1:], strict=False):  # noqa: RUF007
        assert later[: len(earlier)] == earlier
    assert "since (int)" in texts[-1][-1] and billing.profile.prompt_cache.read > 3000
