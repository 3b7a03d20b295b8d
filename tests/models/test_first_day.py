"""What each provider does on an ordinary first day, played by the loopback server's profiles."""

import json
import re
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from typing import Literal

import provider_errors as errors
import pytest
from providers import PROFILES
from pydantic import BaseModel

from loopback import Say, Status, repl
from rlm_kernel import BudgetError, CallError, llm, llm_batch, llm_map, rlm
from rlm_kernel.models.select import DEFAULTS, choose
from rlm_kernel.settings import resolve

REAL = [name for name in PROFILES if name != "plain"]
UNLISTED = "openrouter/someone/new-model"


def labels(seen):
    return "\n".join(f"{id} yes" for id in seen.records) or "yes"


def label_all(count, **options):
    return llm_map("Is it?", [f"record {n}" for n in range(count)], returns=Literal["yes", "no"], **options)


def errors_named(*names):
    """Each profile that has one of these errors, with its name."""
    return [(each, name) for each in REAL for name in names if hasattr(PROFILES[each].errors, name)]


def error(server, name):
    found = getattr(server.errors, name)
    return found() if callable(found) else found


@pytest.mark.parametrize("profile", REAL)
@pytest.mark.parametrize(
    ("returns", "value"), [(dict[str, int], {"a": 1}), (list[dict], [{"a": 1}]), (dict, {"a": {"b": 2}})]
)
def test_an_open_object_keeps_its_fields(provider, profile, returns, value):
    server = provider(profile)
    server.sub = lambda seen: json.dumps(
        {"value": value} if seen.schema and isinstance(value, list) else value
    )
    assert llm("Go.", returns=returns) == value


def test_claude_is_sent_closed_schemas_in_the_current_field(provider):
    server = provider("anthropic", takes_output_format=False)
    server.sub = '{"value": 4}'
    assert llm("Go.", returns=int) == 4
    assert [bool(seen.schema) for seen in server.requests] == [True]


def test_a_reply_that_claude_could_not_hold_to_its_schema_is_a_failure(provider):
    provider("anthropic").sub = Say('{"value": 12', finish="schema_enforcement_failed")
    assert [failure.kind for failure in llm_batch(["Go."], returns=int).failures] == ["truncated"]


@pytest.mark.parametrize(
    ("profile", "name"),
    errors_named("no_credit", "credit_exhausted", "spend_limit", "spend_cap", "per_day", "budget", "bad_key"),
)
def test_what_no_wait_can_mend_ends_the_batch_at_once(provider, profile, name):
    server = provider(profile)
    server.sub = error(server, name)
    with pytest.raises(CallError) as raised:
        llm_batch(["x"] * 200)
    assert raised.value.kind == "auth" and len(server.requests) <= 32
    assert ("set a valid one" in str(raised.value)) == (name == "bad_key")


@pytest.mark.parametrize(("profile", "name"), errors_named("region", "data_policy"))
def test_a_refusal_for_the_region_or_a_policy_is_given_in_its_own_words(provider, profile, name):
    server = provider(profile)
    server.sub = server.turn = refusal = error(server, name)
    with pytest.raises(CallError) as raised:
        llm("x")
    for text in (str(raised.value), rlm.run("Go.").error):
        assert refusal.body["error"]["message"][:40] in text
        assert "valid one" not in text and "does not know" not in text


@pytest.mark.parametrize(("profile", "name"), errors_named("unknown_model", "overflow", "unavailable"))
def test_each_providers_error_has_its_kind_for_calls_and_for_turns(provider, profile, name):
    server = provider(profile)
    rlm.configure(retries=0)
    server.sub = server.turn = error(server, name)
    with pytest.raises(CallError) as raised:
        llm("x")
    kinds = raised.value.kind, rlm.run("Go.").iterations[0].call.failure
    assert kinds == ({"unavailable": "server"}.get(name, name),) * 2


@pytest.mark.parametrize(("profile", "name"), errors_named("content_filter", "moderation", "blocked_prompt"))
def test_a_filtered_prompt_fails_alone(provider, profile, name):
    server = provider(profile)
    server.sub = lambda seen: error(server, name) if "rude" in seen.prompt else "fine"
    batch = llm_batch(["kind", "rude: Invalid API key"])
    assert [(each.index, each.kind) for each in batch.failures] == [(1, "refusal")]


@pytest.mark.parametrize("profile", ["vllm", "openai", "anthropic"])
@pytest.mark.parametrize(
    "text",
    [
        "Invalid API key",
        "my credit balance is too low",
        "the model X200 was not found",
        "Hi,\nthe context length is 300 tokens",
        "unknown model, over my API usage limits",
    ],
)
def test_an_error_that_quotes_the_prompt_fails_only_that_item(provider, profile, text):
    server = provider(profile)
    server.sub = lambda seen: errors.VLLMErrors.echo(seen.prompt) if seen.prompt == text else "fine"
    batch = llm_batch([text, "a" * 5000])
    assert [(each.index, each.kind) for each in batch.failures] == [(0, "rejected")]


def test_openrouters_budget_in_flight_is_a_limit_on_concurrency(provider):
    server = provider("openrouter")
    server.sub = lambda seen: server.errors.in_flight() if server.in_flight > 4 else Say("fine", delay=0.02)
    assert llm_batch(["x"] * 40) == ["fine"] * 40


def test_a_reply_is_asked_for_within_the_credit_that_is_left(provider):
    server = provider("openrouter", affords=2666)
    assert llm_batch(["x"] * 3) == ["echo x"] * 3
    assert server.requests[-1].max_tokens == 2666
    server.profile.affords = 3
    with pytest.raises(CallError, match="no credit"):
        llm("y")


@pytest.mark.parametrize("profile", ["openai", "anthropic", "gemini", "openrouter", "vllm"])
def test_a_model_that_spends_its_limit_on_reasoning_gets_room_and_keeps_it(provider, profile):
    server = provider(profile)
    server.sub = lambda seen: Say(labels(seen), thinks=6000)
    rlm.configure(concurrency=1)
    assert label_all(270) == ["yes"] * 270
    assert [seen.max_tokens > 6000 for seen in server.requests] == [False, True, True, True]


def test_room_to_think_is_given_once_and_both_replies_are_counted(provider):
    server = provider("openai")
    server.sub = lambda seen: Say(labels(seen), thinks=10**6)
    server.script(
        repl("found = llm_map('Is it?', range(90), returns=bool)\nRETURN(found.failures[0].message)")
    )
    assert "reasoning effort in sub_model_options" in rlm("Go.")
    assert len(server.subs) == 2
    assert rlm.last.usage.sub.output_tokens == sum(seen.max_tokens for seen in server.subs)


def test_a_map_stops_early_for_a_model_that_never_stops_thinking(provider):
    server = provider("openai")
    server.sub = lambda seen: Say(labels(seen), thinks=10**6)
    assert len(label_all(9000).failures) == 9000 and len(server.requests) <= 16


def test_a_turn_gets_room_to_think_and_replays(provider):
    server = provider("openai")
    server.turn = Say(repl("RETURN(7)"), thinks=20_000)
    run = rlm.run("Go.")
    assert (run.value, len(run.iterations), len(server.turns)) == (7, 1, 2)
    assert run.replay().value == 7 and len(server.turns) == 2


def test_a_calls_own_limit_and_a_small_budget_get_no_more_room(provider):
    server = provider("openai")
    server.sub = Say("yes", thinks=6000)
    assert llm_batch(["x"], max_tokens=100).failures[0].kind == "truncated"
    rlm.configure(max_cost=0.1)
    assert llm_batch(["x"]).failures[0].kind == "truncated"
    assert [seen.max_tokens for seen in server.requests] == [100, 4096]


def test_openais_error_for_too_much_reasoning_gets_room_too(provider):
    server = provider("openai")
    server.sub = lambda seen: server.errors.thought_too_long if seen.max_tokens < 5000 else "fine"
    assert llm("x") == "fine"


@pytest.mark.parametrize("limits", [{}, {"max_cost": 0.5}, {"max_total_tokens": 100_000}])
def test_a_sub_call_of_the_advised_size_takes_a_small_part_of_the_budget(provider, limits):
    server = provider("openai")
    server.script(repl("RETURN(1)"))
    rlm("Go.", **limits)
    advised = int(re.search(r"prompt under ([\d,]+)", server.turns[0].prompt)[1].replace(",", ""))
    assert 5000 < advised <= min(200_000, limits.get("max_total_tokens", 1e9) / 10)
    assert advised * 2e-6 <= limits.get("max_cost", 5) / 10


@pytest.mark.parametrize(("profile", "model"), [("openai", "endpoint/mine"), ("azure", "azure/mine")])
def test_a_server_that_refuses_max_tokens_is_sent_max_completion_tokens(provider, profile, model):
    server = provider(profile, model=model)
    server.script(repl("RETURN(llm_batch(['a', 'b']))"))
    assert rlm("Go.") == ["echo a", "echo b"]
    assert [seen.status for seen in server.requests] == [400, 200, 200, 200]
    rlm.configure(model_options={"max_completion_tokens": 500})
    assert llm("c") == "echo c"
    assert (server.requests[4].status, server.requests[4].max_tokens) == (200, 500)


@pytest.mark.parametrize("model", ["ollama_chat/qwen3", "ollama/qwen3"])
def test_ollama_is_told_its_window_and_a_cut_prompt_is_an_overflow(provider, model):
    server = provider("ollama", model=model)
    server.sub = "fine"
    assert llm("word " * 8000) == "fine" and not server.requests[0].cut
    assert server.requests[0].body["options"]["num_ctx"] == 16_384
    rlm.configure(context_window=6000, cache=False)
    assert llm_batch(["word " * 8000]).failures[0].kind == "overflow" and server.requests[1].status == 400
    rlm.configure(model_options={"extra_body": {}})  # As with a version that cannot be told not to cut.
    [failure] = llm_batch(["word " * 8000]).failures
    assert (
        server.requests[2].status == 200
        and failure.kind == "overflow"
        and "context_window" in failure.message
    )


@pytest.mark.parametrize(
    ("profile", "habits"),
    [
        ("vllm", {"context": 4096}),
        ("vllm", {"context": 16_384}),
        ("openrouter", {"context": 8192}),
        ("openai", {"max_output": 2000}),
        ("anthropic", {"max_output": 2000}),
        ("gemini", {"max_output": 2000}),
    ],
)
def test_a_reply_limit_that_is_too_high_is_lowered(provider, profile, habits):
    server = provider(profile, **habits)
    server.script(repl("RETURN(llm('a'))"))
    assert rlm("Go.") == "echo a"
    assert sum(seen.status != 200 for seen in server.requests) <= 2


def test_a_request_above_the_minutes_tokens_is_made_smaller_or_overflows(provider):
    server = provider("openai")
    server.sub = "fine"
    server.limit(tokens=3000, window=0.2)
    assert llm("x") == "fine"
    [failure] = llm_batch(["word " * 4000]).failures
    assert failure.kind == "overflow" and "3,000 tokens a minute" in failure.message
    assert len(server.requests) <= 8


@pytest.mark.parametrize("profile", ["lmstudio", "llamacpp", "vllm"])
def test_packs_shrink_to_a_small_servers_window(provider, profile):
    provider(profile, context=2048).sub = labels
    found = llm_map("Is it?", [f"{n} " + "word " * 60 for n in range(90)], returns=Literal["yes", "no"])
    assert found == ["yes"] * 90


@pytest.mark.parametrize("byok", [False, True])
@pytest.mark.parametrize("limit", [{}, {"max_cost": 2}])
@pytest.mark.quick_cases(1)
def test_max_cost_holds_for_a_model_whose_only_price_is_in_its_replies(provider, byok, limit):
    server = provider("openrouter", model=UNLISTED, byok=byok, price=(30, 150))
    server.sub = Say("fine", thinks=400)
    server.script(repl("llm_batch(['word ' * 2000] * 200)"))
    run = rlm.run("Go.", **limit)
    billed = sum(seen.input_tokens * 30 + 402 * 150 for seen in server.subs) / 1e6
    most = limit.get("max_cost", 5)
    assert run.status == "budget" and most / 4 < billed < run.usage.total.cost <= most


def test_a_proxy_that_reports_no_cost_cannot_pass_for_openrouter(server):
    rlm.configure(model=UNLISTED, price=None, max_cost=1)
    with pytest.raises(BudgetError, match="max_cost cannot be held"):
        llm_batch(["x"] * 50)
    assert len(server.requests) == 1


def test_only_the_schema_that_was_refused_goes_without(provider):
    class Odd(BaseModel):
        odd: int

    server = provider("openai")
    server.sub = lambda seen: (
        server.errors.schema() if "odd" in str(seen.schema) else '{"odd": 1}' if "odd" in seen.prompt else "2"
    )
    server.script(repl("RETURN([llm('a', returns=kind) for kind in (Odd, int, Odd)][1])"))
    assert rlm("Go.", tools={"Odd": Odd}) == 2
    assert [bool(seen.schema) for seen in server.subs] == [True, False, True, False]


@pytest.mark.parametrize("profile", ["openai", "anthropic", "gemini", "openrouter"])
def test_a_model_that_takes_no_schema_is_asked_without(provider, profile):
    provider(profile, takes_schema=False).sub = "2"
    assert llm("x", returns=int) == 2


def test_a_stop_says_when_the_spend_is_only_an_estimate(server):
    server.sub = Say("fine", usage=False)
    rlm.configure(max_cost=0.1)
    with pytest.raises(BudgetError, match=r"an estimate.*\d+ requests reported no usage"):
        llm_batch(["x"] * 100)


@pytest.mark.parametrize("profile", DEFAULTS)
def test_the_manuals_option_is_taken_and_one_that_is_not_is_named(provider, profile):
    server = provider(profile)
    server.script(repl("RETURN(llm('a'))"))
    assert rlm("Go.", model_options={"reasoning_effort": "low"}) == "echo a"
    assert all("'low'" in str(seen.body) for seen in server.requests)
    if profile != "openrouter":
        rlm.configure(model_options={"temperature": 0})
        with pytest.raises(CallError, match=r"does not take its model_options.*temperature"):
            llm_batch(["x"] * 50)
        assert "temperature" in rlm.run("Go.").error and len(server.requests) == 2


def test_googles_own_variable_chooses_gemini(provider, monkeypatch):
    server = provider("gemini")
    monkeypatch.setenv("GOOGLE_API_KEY", server.settings["api_key"])
    monkeypatch.setenv("GEMINI_API_BASE", server.settings["api_base"])
    rlm.configure(model=None, api_base=None, api_key=None)
    assert "GOOGLE_API_KEY" in choose(resolve({}))[0].reason
    server.script(repl("RETURN(llm('a'))"))
    assert rlm("Go.") == "echo a"


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
@pytest.mark.parametrize("model", ["endpoint/x", DEFAULTS["openai"], DEFAULTS["anthropic"]])
def test_a_bad_certificate_is_named_and_not_tried_again(model):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), check=True, capture_output=True)
    secure, handshakes = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    secure.load_cert_chain("cert.pem", "key.pem")

    def serve():
        with suppress(OSError):
            while True:
                connection = listener.accept()[0]
                handshakes.append(1)
                with suppress(OSError), connection:
                    secure.wrap_socket(connection, server_side=True).close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        rlm.configure(model=model, api_base=f"https://127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(CallError, match=r"certificate is not trusted.*self.signed"):
            llm("x")
        assert len(handshakes) == 1
        assert "certificate is not trusted" in rlm.run("Go.").error


def test_an_error_inside_a_reply_is_no_reply(provider):
    server = provider("openrouter")
    rlm.configure(retries=0)
    server.sub = Say("half", error=Status(502, "Provider disconnected"))
    assert llm_batch(["x"]).failures[0].kind in ("server", "broken_stream")
