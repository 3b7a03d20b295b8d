"""A strong root with a cheap sub-model on another server."""

import pytest

from helpers import another_process
from loopback import Status, repl
from rlm_kernel import ConfigError, llm, llm_batch, rlm, settings

SUB_KEY = "sk-of-the-cheap-server-0123456789"


@pytest.fixture
def pair(provider):
    strong, cheap = provider("anthropic"), provider("vllm", key=SUB_KEY)
    rlm.configure(**{f"sub_{name}": value for name, value in cheap.settings.items()})
    strong.turn = repl("RETURN(llm_batch(['a', 'b']))")
    return strong, cheap


def test_each_model_gets_its_own_server_key_price_options_and_window(pair):
    strong, cheap = pair
    options = {"model_options": {"reasoning_effort": "high"}, "sub_model_options": {"temperature": 0}}
    run = rlm.run("Go.", sub_context_window=3000, **options)
    assert run.value == ["echo a", "echo b"] and (len(strong.requests), len(cheap.requests)) == (1, 2)
    assert SUB_KEY not in str(strong.requests) and strong.settings["api_key"] not in str(cheap.requests)
    assert cheap.requests[0].body["temperature"] == 0 and "reasoning_effort" not in cheap.requests[0].body
    assert cheap.requests[0].max_tokens <= 3000 and "under 6,000" in strong.turns[0].prompt
    sub = run.usage.sub
    assert sub.cost == pytest.approx((sub.input_tokens + 2 * sub.output_tokens) / 1e6)
    assert all(
        SUB_KEY.encode() not in path.read_bytes() for path in run.path.parent.glob("**/*.*") if path.is_file()
    )
    assert SUB_KEY not in str(rlm.configure())
    assert rlm.load(run.id).replay().value == run.value and len(cheap.requests) == 2


def test_two_endpoints_do_not_share_a_key(provider):
    strong, cheap = provider("vllm"), provider("llamacpp")
    rlm.configure(sub_model="endpoint/small", sub_api_base=cheap.url)
    assert llm("a") == "echo a" and "authorization" not in cheap.requests[0].headers
    assert llm("b", model=strong.settings["model"]) == "echo b" and len(strong.requests) == 1


def test_one_model_can_think_less_for_sub_calls(provider):
    server = provider("openai")
    server.turn = repl("RETURN(llm('a'))")
    for own, expected in (({"reasoning_effort": "low"}, "low"), ({}, None), (None, "high")):
        rlm("Go.", model_options={"reasoning_effort": "high"}, sub_model_options=own, cache=False)
        assert [seen.body.get("reasoning_effort") for seen in server.requests[-2:]] == ["high", expected]


def test_a_call_that_names_the_root_goes_to_the_roots_server(pair):
    strong, cheap = pair
    assert llm("a", model=strong.settings["model"]) == "echo a"
    assert SUB_KEY not in str(strong.requests) and not cheap.requests


def test_a_retry_asks_the_server_that_made_the_batch(pair):
    _, cheap = pair
    cheap.sub = Status(400)
    batch = llm_batch(["a"])
    rlm.configure(sub_model=None, sub_api_base=None, sub_api_key=None)
    cheap.sub = "mended"
    assert batch.retry() == ["mended"]


def test_a_loaded_trace_cannot_name_the_server_that_gets_the_key(pair, monkeypatch):
    run = rlm.run("Go.")
    base = rlm.configure()["sub_api_base"]
    another_process(monkeypatch)
    del settings._configured["sub_api_base"]
    with pytest.raises(ConfigError, match="To send your sub_api_key there, pass sub_api_base"):
        rlm.load(run.id).ask("More?")
    assert rlm.load(run.id).ask("More?", sub_api_base=base).value == ["echo a", "echo b"]


def test_a_server_for_no_model_is_an_error():
    with pytest.raises(ConfigError, match="sub_model is not"):
        rlm("Go.", sub_api_base="http://127.0.0.1:1")


def test_the_settings_come_from_the_environment_too(monkeypatch):
    monkeypatch.setenv("RLM_SUB_PRICE", "0.1,0.4")
    monkeypatch.setenv("RLM_SUB_MODEL_OPTIONS", '{"seed": 1}')
    found = rlm.configure()
    assert (found["sub_price"], found["sub_model_options"]) == ((0.1, 0.4), {"seed": 1})
