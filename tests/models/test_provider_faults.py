"""Habits of providers, gateways and proxies that must not end a job. Every server is on loopback."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from provider_errors import GeminiErrors, OllamaErrors, OpenRouterErrors

from helpers import by_record
from loopback import Say, Status, repl
from rlm_kernel import CallError, ConfigError, llm, llm_batch, llm_map, rlm
from rlm_kernel.models.tokens import tokens

TEXTS = {
    "Russian": "Я заказал новую карту две недели назад, но она до сих пор не пришла. Подскажите, что мне делать? ",
    "Arabic": "طلبت بطاقة جديدة قبل أسبوعين ولكنها لم تصل حتى الآن. هل يمكنكم إخباري بما يجب أن أفعله؟ ",
    "Hindi": "मैंने दो हफ्ते पहले नया कार्ड मंगवाया था, लेकिन वह अभी तक नहीं आया। कृपया बताइए कि मुझे क्या करना चाहिए। ",
    "Vietnamese": "Tôi đã đặt thẻ mới cách đây hai tuần nhưng đến nay vẫn chưa nhận được. Tôi nên làm gì? ",
}
O200K_TOKENS = {"Russian": 26, "Arabic": 27, "Hindi": 33, "Vietnamese": 23}  # Counted by tiktoken.


def run_with_a_sub_call(server, **settings):
    server.script(repl("RETURN(llm('a'))"))
    assert rlm("Go.", **settings) == "echo a"
    assert [seen.is_turn for seen in server.requests] == [True, False]


@pytest.mark.parametrize("language", TEXTS)
def test_other_scripts_are_estimated_well_and_answered_on_ollama(provider, language):
    provider("ollama").sub = "fine"
    text = TEXTS[language] * 32
    assert llm(text) == "fine"
    assert tokens(text) == pytest.approx(32 * O200K_TOKENS[language], rel=0.25)


@pytest.mark.parametrize(
    ("profile", "refusal"),
    [
        ("openrouter", OpenRouterErrors.guardrail),
        ("vllm", Status(403, "Forbidden")),
        ("azure", Status(403, "<html><h1>Access Denied</h1>You don't have permission to access it.</html>")),
    ],
)
def test_a_403_for_one_record_is_one_failure(provider, profile, refusal):
    answer = by_record(lambda _: True)
    provider(profile).sub = lambda seen: refusal if "attack" in seen.prompt else answer(seen)
    found = llm_map("Is it?", ["attack", *map(str, range(7))], returns=bool)
    assert [(failure.index, failure.kind) for failure in found.failures] == [(0, "refusal")]


def test_a_map_whose_every_request_gets_a_403_stops_early(server):
    server.sub = Status(403, "Forbidden")
    found = llm_map("Is it?", range(2000), returns=bool)
    assert len(found.failures) == 2000 and len(server.requests) < 50


@pytest.mark.parametrize(
    "said",
    [
        "Your API key does not have permission to use the specified resource.",
        "Project `p` does not have access to model `m`",
        "The security token included in the request is invalid.",
    ],
)
def test_a_403_about_the_account_ends_the_batch(server, said):
    server.sub = Status(403, said)
    with pytest.raises(CallError) as raised:
        llm_batch(["x"] * 200)
    assert raised.value.kind == "auth"


@pytest.mark.parametrize(
    ("profile", "refusal"), [("gemini", GeminiErrors.invalid_argument), ("ollama", OllamaErrors.bad_schema)]
)
def test_a_schema_that_may_be_the_cause_is_left_out(provider, profile, refusal):
    server = provider(profile)
    server.sub = lambda seen: refusal if seen.schema else "2"
    rlm.configure(concurrency=1)
    assert llm_batch(["a", "b"], returns=int) == [2, 2]
    assert [bool(seen.schema) for seen in server.requests] == [True, False, False]


def test_a_schema_is_kept_if_the_record_was_the_cause(provider):
    server = provider("gemini")
    server.sub = lambda seen: GeminiErrors.invalid_argument if "odd one" in seen.prompt else '{"value": 2}'
    rlm.configure(concurrency=1)
    assert llm_batch(["odd one", "b"], returns=int)[1] == 2 and server.requests[-1].schema


def test_a_stream_may_outlast_call_timeout(server):
    server.script(Say("Let me think. " * 40 + "\n" + repl("RETURN(1)"), pace=0.05))
    assert rlm("Go.", call_timeout=1) == 1 and len(server.requests) == 1


def test_a_stream_that_falls_silent_times_out(server):
    server.script(Say(repl("RETURN(1)"), pace=3600))
    assert "call_timeout" in rlm.run("Go.", call_timeout=0.2, retries=0).error


class AsksForALogin(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_error(407)

    do_CONNECT = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def proxy():
    """One for all tests, as litellm remembers the proxy of a host."""
    with ThreadingHTTPServer(("127.0.0.1", 0), AsksForALogin) as started:
        threading.Thread(target=started.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{started.server_port}"
        started.shutdown()


@pytest.fixture
def proxied(monkeypatch):
    """Gives a server's address in a spelling that is not exempt from proxies."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    return lambda server: server.settings["api_base"].replace("127.0.0.1", "[::ffff:127.0.0.1]")


@pytest.mark.parametrize(("variable", "scheme"), [("HTTP_PROXY", ""), ("ALL_PROXY", "http://")])
def test_sub_calls_go_through_the_proxy(provider, proxied, monkeypatch, variable, scheme):
    server, gateway = provider("vllm"), provider("vllm")
    monkeypatch.setenv(variable, scheme + gateway.address.removeprefix("http://"))
    rlm.configure(api_base=proxied(server), api_key=server.profile.key)
    assert llm("a") == "echo a" and not server.requests


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("profile", ["vllm", "anthropic", "openai"])
def test_a_proxy_that_wants_a_login_is_named(provider, proxy, proxied, monkeypatch, profile, scheme):
    server = provider(profile)
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"ann:hunter2@{proxy}")
    rlm.configure(api_base=proxied(server).replace("http", scheme), api_key=server.profile.key)
    with pytest.raises(CallError) as raised:
        llm("a")
    for said in (str(raised.value), rlm.run("Go.").error):
        assert f"proxy http://{proxy}" in said and "407" in said and "hunter2" not in said


def test_a_socks_proxy_is_not_bypassed(provider, proxy, proxied, monkeypatch):
    server = provider("vllm")
    monkeypatch.setenv("ALL_PROXY", f"socks5://{proxy}")
    rlm.configure(api_base=proxied(server))
    with pytest.raises(ConfigError, match="socks5"):
        llm("a")


def test_bedrock_is_signed_and_its_key_stays_behind(server, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_BEARER_TOKEN_BEDROCK"):
        monkeypatch.setenv(name, f"made-up-{name}")
    monkeypatch.setenv("AWS_REGION_NAME", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server.sub = Status(400)  # The server does not speak Converse.
    rlm.configure(model="bedrock/amazon.nova-lite-v1:0", api_base=server.address)
    llm_batch(["a"])
    assert server.requests[0].headers["authorization"].startswith("AWS4-HMAC-SHA256 ")


@pytest.mark.parametrize("by_variable", [True, False])
def test_azure_is_signed_in_to_and_its_key_stays_behind(provider, monkeypatch, by_variable):
    server = provider("azure", key="a-token-from-entra")
    monkeypatch.setenv("AZURE_API_KEY", "key-of-another-server")
    if by_variable:
        monkeypatch.setenv("AZURE_AD_TOKEN", server.profile.key)
    rlm.configure(api_key=None, model_options=None if by_variable else {"azure_ad_token": server.profile.key})
    run_with_a_sub_call(server)
    assert "key-of-another-server" not in str([seen.headers for seen in server.requests])


@pytest.mark.parametrize(
    ("profile", "model"),
    [("ollama", "ollama_chat/mine"), ("vllm", "hosted_vllm/mine"), ("azure", "azure/mine")],
)
def test_an_unlisted_model_gets_a_schema(provider, profile, model):
    server = provider(profile, model=model)
    server.sub = '{"value": 2}'
    assert llm("a", returns=int) == 2 and server.requests[-1].schema


@pytest.mark.parametrize("profile", ["azure", "openai"])
def test_an_unlisted_model_gets_its_reasoning_effort(provider, profile):
    server = provider(profile, model=f"{profile}/mine", reasons=False)
    run_with_a_sub_call(server, model_options={"reasoning_effort": "low"})
    assert [seen.body["reasoning_effort"] for seen in server.requests] == ["low", "low"]


def test_googles_variable_for_the_address_is_honoured(provider, monkeypatch):
    server = provider("gemini")
    monkeypatch.setenv("GEMINI_API_KEY", server.profile.key)
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.address + "/")
    rlm.configure(api_base=None, api_key=None)
    from rlm_kernel.models.hosted import Hosted

    # Checked first, so that a fault here sends nothing to Google.
    assert Hosted(server.profile.model, None, None, None).info.address == server.settings["api_base"]
    run_with_a_sub_call(server)


def test_anthropics_variable_for_headers_is_honoured(provider, monkeypatch):
    server = provider("anthropic")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: a\nX-Route: b:c")
    run_with_a_sub_call(server, model_options={"extra_headers": {"x-more": "d"}})
    llm("direct")
    assert [(seen.headers["x-team"], seen.headers["x-route"]) for seen in server.requests] == [
        ("a", "b:c")
    ] * 3
    assert server.requests[0].headers["x-more"] == "d"


def test_an_endpoint_gets_extra_headers_as_headers_and_extra_body_as_fields(server):
    options = {"extra_headers": {"X-Team": "a"}, "extra_body": {"top_k": 5}}
    run_with_a_sub_call(server, model_options=options)
    for seen in server.requests:
        assert (seen.headers["x-team"], seen.body["top_k"]) == ("a", 5) and not seen.body.keys() & options
