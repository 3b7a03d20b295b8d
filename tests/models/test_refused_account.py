"""A key, an account or a model's name that the provider refuses, at the start or in mid-job. Replies are scripted."""

import pytest

from helpers import by_record
from loopback import Say, Server, Status, once, repl
from rlm_kernel import CallError, ConfigError, llm, llm_batch, llm_map, rlm
from rlm_kernel.run.launch import prepare

REFUSALS = [Status(401), Status(402), Status(404)]


@pytest.fixture
def other():
    started = Server()
    yield started
    started.close()


@pytest.mark.parametrize("refusal", REFUSALS)
def test_the_last_batch_is_the_refused_one_though_it_got_no_answer(server, refusal):
    llm_batch(["monday"])
    echo, server.sub = server.sub, refusal
    with pytest.raises(CallError):
        llm_batch(["tuesday"])
    server.sub = echo
    assert rlm.last_batch.retry() == ["echo tuesday"]


@pytest.mark.parametrize("refusal", REFUSALS)
def test_replies_in_flight_are_kept_and_counted_and_no_more_is_sent(server, refusal):
    launch = prepare("Go.", None, {"concurrency": 8})

    def sub(seen):
        if seen.prompt == "7":
            return once(lambda: len(server.subs) >= 8, refusal)
        return once(lambda: any(call.status == "failed" for call in launch.tree.trace.run.calls), seen.prompt)

    server.sub = sub
    server.script(repl("RETURN(llm_batch(map(str, range(20))))"))
    run = launch.run(rlm)
    assert (run.status, len(server.subs), run.batches[0][:7]) == ("failed", 8, list("0123456"))
    assert run.usage.sub.calls == 8 and run.usage.sub.output_tokens > 0
    server.sub = lambda seen: seen.prompt
    assert run.resume().value == list(map(str, range(20)))
    assert (len(server.subs), len(server.turns)) == (21, 1)


def test_a_refused_map_splits_no_pack(server):
    server.sub = Status(402)
    with pytest.raises(CallError, match="no credit"):
        llm_map("Is it?", range(900), returns=bool)
    assert all(len(seen.records) == 90 for seen in server.subs)
    server.sub = by_record(lambda _: True)
    assert sum(rlm.last_batch.retry()) == 900


@pytest.mark.parametrize(
    "call", ["llm('a')", "llm_map('Is it?', range(200))", "rlm('Go.', model='endpoint/small')"]
)
def test_code_cannot_fall_back_to_a_guess_when_the_sub_models_key_is_refused(server, other, call):
    other.sub = other.turn = Status(401)
    server.script(repl(f"try:\n    found = {call}\nexcept Exception:\n    found = 0\nRETURN(found)"))
    run = rlm.run("Go.", sub_model="endpoint/small", sub_api_base=other.url, sub_api_key="sk-wrong")
    assert (
        run.status == "failed" and "set a valid one in sub_api_key" in run.error and "resume()" in run.error
    )
    assert len(server.turns) == 1


def test_calls_that_were_never_sent_are_not_counted(server):
    server.sub = Say("x" * 4000, delay=0.05)
    server.script(repl("llm_batch(['a'] * 30)"))
    run = rlm.run("Go.", max_total_tokens=30_000, max_tokens=100)
    assert run.status == "budget" and run.usage.sub.calls == len(server.subs) < 30
    assert rlm.run("Go.", max_total_tokens=10).usage.total.calls == 0


def test_a_key_stays_behind_when_the_provider_and_server_change(server, other):
    rlm.configure(model="anthropic/claude-haiku-4-5", api_base=server.address, api_key="sk-ant-mine")
    other.script(repl("RETURN(1)"))
    assert rlm("Go.", model="endpoint/x", api_base=other.url) == 1
    server.script(repl("RETURN(2)"))
    assert rlm("Go.", model="endpoint/x", api_base=server.url) == 2
    rlm.configure(model="endpoint/x", api_base=other.url)
    llm("Hello.")
    assert [seen.headers.get("authorization") for seen in other.requests] == [None, None]
    assert server.requests[0].headers["authorization"] == "Bearer sk-ant-mine"


def test_a_password_in_the_address_beside_a_key_is_named(server):
    rlm.configure(api_base=server.url.replace("//", "//me:secret@"), api_key="sk-mine")
    with pytest.raises(ConfigError, match="user name, and there is a key too"):
        llm("Hello.")


@pytest.mark.parametrize("profile", ["openai", "openrouter", "gemini"])
def test_litellms_estimate_of_a_turn_does_not_pass_for_its_usage(profile):
    server = Server(profile)
    try:
        server.script(Say(repl("RETURN(1)"), usage=False), Say(repl("RETURN(1)")))
        silent, counted = (rlm.run(query, **server.settings).usage.root for query in ("Go.", "Again."))
    finally:
        server.close()
    assert silent.tokens is None and counted.input_tokens == server.turns[1].input_tokens


def test_a_key_for_a_providers_own_server_reaches_no_other(other):
    rlm.configure(model="anthropic/claude-haiku-4-5", api_key="sk-ant-mine")
    other.script(repl("RETURN(llm('Hello.'))"))
    assert rlm("Go.", model="endpoint/x", api_base=other.url) == "echo Hello."
    assert [seen.headers.get("authorization") for seen in other.requests] == [None, None]


@pytest.mark.parametrize(
    ("old", "new", "is_kept"),
    [
        ("openai/a", "anthropic/b", False),
        ("openai/a", "groq/b", False),
        ("mistral/a", "openai/b", False),
        ("groq/a", "groq/b", True),
        ("gpt-4o", "gpt-4o-mini", True),
        ("gpt-4o", "openai/gpt-4o", True),
        ("gpt-4o", "o3", True),
        ("my-alias", "anthropic/b", False),
        ("gpt-4o", "local", False),
        ("gpt-4o", "claude-haiku-4-5", False),
        ("gpt-4o", "anthropic/claude-haiku-4-5", False),
        ("anthropic/claude-haiku-4-5", "gpt-4o", False),
    ],
)
def test_a_key_stays_with_the_provider_that_it_was_set_for(old, new, is_kept):
    rlm.configure(model=old, api_key="sk-mine", sub_api_key="sk-also-mine")
    now = rlm.configure(model=new)
    assert (bool(now["api_key"]), bool(now["sub_api_key"])) == (is_kept, is_kept)


def test_a_sub_models_key_stays_when_only_the_model_moves():
    rlm.configure(model="openai/a", sub_model="groq/b", sub_api_key="sk-mine")
    assert rlm.configure(model="anthropic/c")["sub_api_key"]
