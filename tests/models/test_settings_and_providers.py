"""Settings, the choice of a model, and litellm's real provider code against a loopback server."""

import socket

import pytest

from loopback import RESET, Say, Status, repl
from rlm_kernel import CallError, ConfigError, RunError, llm, llm_batch, rlm
from rlm_kernel.models.select import DEFAULTS, choose
from rlm_kernel.settings import resolve

KEY = "sk-dummy-0123456789abcdef"
ROUTED = [DEFAULTS["openai"], DEFAULTS["anthropic"], DEFAULTS["openrouter"]]


@pytest.fixture(params=ROUTED)
def provider(request, server):
    base = server.address if request.param.startswith("anthropic") else server.url
    rlm.configure(model=request.param, api_base=base, api_key=KEY, price=None, retries=0)
    return request.param


def test_a_run_goes_through_the_provider_with_usage_and_cost(provider, server):
    server.sub = lambda seen: '{"value": 4}'
    server.script(Say(repl("n = llm('Two and two?', returns=int)"), cached=100), repl("RETURN(n)"))
    assert rlm("Go.") == 4
    usage = rlm.last.usage
    assert (usage.root.calls, usage.sub.calls, usage.root.cached_tokens) == (2, 1, 100)
    assert usage.root.input_tokens > 1000 and usage.root.cost > usage.sub.cost > 0
    assert all(KEY in str(seen.headers) and "temperature" not in seen.body for seen in server.requests)
    assert str(server.turns[1].body).count("cache_control") == (2 if "claude" in provider else 0)


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (Status(429), "rate_limit"),
        (Status(529), "server"),
        (RESET, "connection"),
        (Status(400, "prompt is too long: 300000 tokens > 200000 maximum"), "overflow"),
        (Say("cut", finish="length"), "truncated"),
        (Say(""), "empty"),
    ],
)
def test_faults_keep_their_kind_and_litellm_adds_no_retry(provider, server, answer, kind):
    server.sub = answer
    assert [failure.kind for failure in llm_batch(["x"]).failures] == [kind]
    assert len(server.requests) == 1


def test_a_stream_that_dies_is_no_reply(provider, server):
    server.script(Say(repl("RETURN(1)") + " " * 100, dies=True))
    assert "broke" in rlm.run("Go.").error


@pytest.mark.parametrize(
    ("answer", "said"), [(Status(401), "set a valid one in api_key"), (Status(404), "check its name")]
)
def test_a_bad_key_or_name_is_one_sentence(provider, server, answer, said):
    server.script(answer)
    with pytest.raises(RunError, match=said):
        rlm("Go.")
    assert ". " not in rlm.last.error and "\n" not in rlm.last.error


@pytest.mark.parametrize("model", [*ROUTED, "endpoint/x"])
def test_a_dead_server_is_one_sentence(model):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        rlm.configure(model=model, api_base=f"http://127.0.0.1:{unanswered.getsockname()[1]}", retries=0)
        with pytest.raises(CallError, match=r"^Cannot reach .*check that the server is up"):
            llm("x")


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (DEFAULTS["anthropic"], "set ANTHROPIC_API_KEY"),
        ("nonsense", "no known provider"),
        ("endpoint/x", "needs api_base"),
    ],
)
def test_a_model_that_cannot_work_is_refused_before_a_run(model, said):
    with pytest.raises(ConfigError, match=said):
        rlm("Go.", model=model)


@pytest.mark.parametrize("model", [*ROUTED, "endpoint/x"])
def test_a_providers_key_never_goes_to_api_base(server, monkeypatch, model):
    for name in ("OPENAI", "ANTHROPIC", "OPENROUTER"):
        monkeypatch.setenv(f"{name}_API_KEY", KEY)
    rlm.configure(model=model)
    assert llm("x") == "echo x"
    assert KEY not in str(server.requests[0])


@pytest.mark.parametrize("name", DEFAULTS)
def test_the_provider_whose_key_is_set_is_chosen_and_its_default_has_a_price(monkeypatch, name):
    assert choose(resolve({}))[0].model == "local"
    monkeypatch.setenv(f"{name.upper()}_API_KEY", KEY)
    choice = choose(resolve({}))[0]
    assert choice.model == DEFAULTS[name] and f"{name.upper()}_API_KEY" in choice.reason
    assert all(choice.open().info.price)


def test_a_makers_name_goes_through_openrouter_with_only_its_key(tmp_path):
    (tmp_path / "key").write_text(f"{KEY}\r\n", encoding="utf-8-sig")
    choice = choose(resolve({"model": "anthropic/claude-sonnet-4", "api_key_file": "key"}))[0]
    assert (choice.model, choice.api_key) == ("openrouter/anthropic/claude-sonnet-4", KEY)
    assert "through OpenRouter" in choice.reason


def test_api_base_serves_the_sub_model_only_of_the_same_provider():
    given = {"model": "endpoint/a", "api_base": "http://127.0.0.1:1", "api_key": KEY}
    assert choose(resolve(given | {"sub_model": "endpoint/b"}))[1].api_key == KEY
    other = choose(resolve(given | {"sub_model": "openai/b"}))[1]
    assert (other.api_base, other.api_key) == (None, None)


def test_a_keyword_beats_configure_which_beats_the_environment(monkeypatch):
    monkeypatch.setenv("RLM_MAX_DEPTH", "1")
    assert rlm.configure()["max_depth"] == 1
    assert rlm.configure(max_depth=2)["max_depth"] == 2
    assert resolve({"max_depth": 0}).max_depth == 0
    assert KEY not in str(rlm.configure(api_key=KEY, model_options={"extra_headers": {"Authorization": KEY}}))


@pytest.mark.parametrize(
    "bad",
    [
        {"max_iteration": 3},
        {"concurrency": 0},
        {"max_cost": "lots"},
        {"price": 3},
        {"retries": True},
        {"model": 4},
    ],
)
def test_a_bad_setting_is_named_and_not_kept(bad):
    before = rlm.configure()
    with pytest.raises(ConfigError, match=next(iter(bad))):
        rlm.configure(max_depth=1, **bad)
    assert rlm.configure() == before


def test_a_bad_value_in_the_environment_is_named(monkeypatch):
    monkeypatch.setenv("RLM_MAX_COST", "free")
    with pytest.raises(ConfigError, match="RLM_MAX_COST"):
        rlm.configure()
