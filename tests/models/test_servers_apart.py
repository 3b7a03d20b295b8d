"""Stored answers belong to a server, and not to a key. Every reply is scripted."""

from pathlib import Path

import pytest

from loopback import Server, repl
from rlm_kernel import llm_batch, rlm

KEYS = ("sk-first-0123456789abcdef", "sk-second-0123456789abcdef")


@pytest.fixture
def servers():
    """Two servers, each of which answers with its own name."""
    both = {"one": Server(), "two": Server()}
    for name, server in both.items():
        server.sub = lambda _, name=name: name
        server.turn = lambda _, name=name: repl(f"RETURN({name!r})")
    yield both
    for server in both.values():
        server.close()


def stored():
    return b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("model", "variable"),
    [
        ("endpoint/m", None),
        ("openai/m", None),
        ("openai/m", "OPENAI_BASE_URL"),
        ("openrouter/a/m", "OPENROUTER_API_BASE"),
        ("hosted_vllm/m", "HOSTED_VLLM_API_BASE"),
        ("litellm_proxy/m", "LITELLM_PROXY_API_BASE"),
        ("azure/m", None),
        ("azure/m", "AZURE_API_BASE"),
    ],
)
def test_two_servers_share_no_answer_and_two_keys_do(servers, monkeypatch, model, variable):
    def ask(name, key):
        settings = {"model": model, "api_key": key, "price": (0, 0)}
        if variable:
            monkeypatch.setenv(variable, servers[name].url)
        else:
            settings["api_base"] = servers[name].url
        return llm_batch(["Who?"], **settings)[0], rlm("Who?", **settings)

    for key in KEYS:
        for name, server in servers.items():
            assert ask(name, key) == (name, name) and len(server.requests) == 2
    assert not any(key.encode() in stored() for key in KEYS)


def test_a_key_in_an_address_or_a_header_may_change_and_is_never_stored(servers):
    server = servers["one"]
    for key in KEYS:
        server.sub = lambda _, key=key: f"It is {key}."
        address = server.url.replace("//", f"//me:{key}@")
        batch = llm_batch([f"Is it {key}?"], model="endpoint/m", api_base=address)
        batch.correct({0: f"No, {address}"})
        options = {"extra_headers": {"X-Api-Key": key}}
        llm_batch(["Who?"], model="openai/m", api_base=server.url, model_options=options, price=(0, 0))
    assert len(server.requests) == 2 and b"No, http" in stored()
    assert not any(key.encode() in stored() for key in KEYS)
