"""Sub-calls that we send ourselves, against the same calls through litellm."""

import random
from dataclasses import replace

import pytest

from loopback import RESET, Say, Status
from rlm_kernel import llm, rlm
from rlm_kernel.models.hosted import Hosted
from rlm_kernel.models.litellm import litellm
from rlm_kernel.models.model import Fault, Reply, Request
from rlm_kernel.support import background

PROVIDERS = ["openai", "openrouter", "anthropic", "gemini"]
OTHER_MODELS = {
    "openai": "gpt-4o-mini",
    "openrouter": "anthropic/claude-sonnet-5-5",
    "anthropic": "claude-haiku-4-5",
    "gemini": "gemini-2.5-flash",
}
TEXTS = ["Hello.", 'A "quote",\na line and 例 😀', "  spaces  ", "x" * 3000]
MARK, IMAGES = f"<image 1x1 {24 * 'a'}>", {24 * "a": b"\x89PNG\r\n\x1a\n"}
SCHEMAS = [
    None,
    {"type": "object", "properties": {"value": {"type": "integer", "minimum": 1}}, "required": ["value"]},
    {"type": "object", "additionalProperties": {"type": "integer"}},
    {
        "type": "object",
        "properties": {"value": {"type": "array", "items": {"$ref": "#/$defs/Kind"}, "maxItems": 3}},
        "required": ["value"],
        "additionalProperties": False,
        "$defs": {"Kind": {"enum": ["a", "b"], "type": "string"}},
    },
]
OPTIONS = [
    {},
    {},
    {"reasoning_effort": "low"},
    {"temperature": 0.5},
    {"stop": ["END"], "top_p": 0.9},
    {"seed": 1},
]
REPLIES = [
    Say("Fine."),
    Say("Fine.", reasoning="Hm.", thinks=40),
    Say("Fine.", cached=1, cache_written=1),
    Say("Fine.", usage=False),
    Say("Fi", finish="length"),
    Say("", thinks=10**6),
    Say("", finish="content_filter"),
    Say("Fi", finish="a_new_reason"),
    RESET,
    Status(500),
]


def through_litellm(seen):
    return "aiohttp" not in seen.headers["user-agent"]


def both(server, name, request, monkeypatch):
    """What each path gives, and what it sent."""
    model = Hosted(name, server.settings["api_base"], server.settings["api_key"], None)
    outcomes, before = [], len(server.requests)
    for callbacks in ([], [lambda *_: None]):
        with monkeypatch.context() as patch:
            for setting in ("success_callback", "_async_success_callback"):
                patch.setattr(litellm, setting, list(callbacks))
            try:
                reply = background.Pending(model.complete(request, None)).result()
                limits = [(each.unit, each.limit) for each in reply.limits]
                outcomes.append(replace(reply, cost=reply.cost and round(reply.cost, 12), limits=limits))
            except Fault as fault:
                if fault.kind == "truncated":  # The retrier makes this reply of it.
                    outcomes.append(Reply("", "length", limits=[]))
                    continue
                wait = fault.retry_after and round(fault.retry_after, -1)
                said = None if fault.kind == "connection" else fault.message
                outcomes.append(
                    vars(fault) | {"retry_after": wait, "message": said, "limits": len(fault.limits)}
                )
    return outcomes, server.requests[before:]


@pytest.mark.parametrize("profile", PROVIDERS)
@pytest.mark.quick_cases(2)
def test_both_send_the_same_and_read_the_same(provider, profile, monkeypatch):
    server = provider(profile, other_models=[OTHER_MODELS[profile]])
    server.limit(requests=10_000, tokens=10**9)
    chance, compared = random.Random(profile), 0
    for nth in range(60):
        roles = ["system"] * chance.randrange(2) + ["user"] + ["assistant", "user"] * chance.randrange(2)
        messages = [{"role": role, "content": chance.choice(TEXTS)} for role in roles]
        messages[-1]["content"] += chance.choice(["", "", f"\n\n{MARK}", f"{MARK}\n{MARK} and?"])
        request = Request(
            messages,
            chance.choice([2000, 4096]),
            chance.choice(SCHEMAS),
            chance.choice(OPTIONS),
            images=IMAGES,
        )
        name = chance.choice([server.settings["model"], f"{profile}/{OTHER_MODELS[profile]}"])
        server.sub = REPLIES[nth % len(REPLIES)]
        if profile == "gemini" and server.sub == Say("Fine.", usage=False):
            continue  # Gemini always reports it, and litellm cannot do without.
        (ours, theirs), sent = both(server, name, request, monkeypatch)
        assert ours == theirs, (name, request)
        if sent:
            assert [through_litellm(seen) for seen in sent] == [False, True]
            assert (sent[0].path, sent[0].body) == (sent[1].path, sent[1].body)
            compared += 1
    assert compared >= 25


@pytest.mark.parametrize("profile", PROVIDERS)
def test_both_read_every_error_alike(provider, profile, monkeypatch):
    server = provider(profile)
    request = Request([{"role": "user", "content": "Go."}], 100)
    catalogue = [getattr(server.errors, name) for name in vars(server.errors) if not name.startswith("_")]
    assert len(catalogue) > 10
    for each in catalogue:
        server.sub = each() if callable(each) else each
        (ours, theirs), _ = both(server, server.settings["model"], request, monkeypatch)
        assert ours == theirs


@pytest.mark.parametrize("profile", PROVIDERS)
def test_a_long_prompt_costs_the_same_on_both(provider, profile, monkeypatch):
    server = provider(profile)
    server.sub = Say("Fine.", cached=1000)
    request = Request([{"role": "user", "content": "word" * 300_000}], 100)
    (ours, theirs), _ = both(server, server.settings["model"], request, monkeypatch)
    assert ours == theirs and ours.cost > 0.2


def test_what_only_litellm_knows_goes_through_it(provider, monkeypatch):
    server = provider("openai")
    llm("ours")
    rlm.configure(model_options={"extra_headers": {"x-team": "a"}})
    llm("an option")
    rlm.configure(model_options=None)
    with monkeypatch.context() as patch:
        patch.setenv("OPENAI_ORGANIZATION", "org-a")
        llm("a variable")
    with monkeypatch.context() as patch:
        patch.setattr(litellm, "headers", {"x-team": "b"})
        llm("a setting")
    assert [through_litellm(seen) for seen in server.requests] == [False, True, True, True]
    assert server.requests[1].headers["x-team"] == "a"
    assert server.requests[2].headers["openai-organization"] == "org-a"
