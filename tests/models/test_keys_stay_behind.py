"""The password of a URL is masked, and a key follows no redirect. Every server is on loopback."""

import base64
import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
from click.testing import CliRunner

from helpers import another_process
from loopback import Status, repl
from rlm_kernel import ConfigError, RLMError, llm, rlm
from rlm_kernel.cli import main
from rlm_kernel.evals import Task, evaluate
from rlm_kernel.models.http import refused_redirect
from rlm_kernel.support import masking
from rlm_kernel.support.masking import MASK, mask
from rlm_kernel.trace import journal


@pytest.fixture(autouse=True)
def _no_known_urls(monkeypatch):
    monkeypatch.setattr(masking, "_known_in_urls", {})


def all_files():
    """The text of every file here, with the journals that notebooks have packed."""
    text = "".join(path.read_text(errors="replace") for path in Path().rglob("*") if path.is_file())
    return text + str([journal.unpack(each, "") for each in re.findall(r'playback\(\\"([^\\]+)', text)])


def with_login(server, password):
    return server.url.replace("://", f"://ann:{password}@")


@pytest.mark.parametrize(
    "text",
    [
        "postgres://app:<pw>@db:5432/shop",
        "redis://:<p%40ss>@cache",
        "s3://ann:<x#1/é,y>@bucket/@2020,ann@example.org",
        "create_engine('mysql+pymysql://me@corp:<a@b!>@[::1]/x')",
        "https://<ghp_0123456789abcdefghij>@example.org/a.git",
        "https://example.org/v1?api-version=1&api_key=<k>&page=2",
        "GET /v1/models?key=<AIza0123456789abcdef> HTTP/1.1",
    ],
)
def test_the_secret_of_any_url_is_masked_and_the_rest_stays(text):
    masked = re.sub("<.*>", MASK, text)
    assert mask(re.sub("[<>]", "", text)) == mask(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        'f"postgres://{user}:{password}@{host}/x?api_key={key}"',
        '"https://%s:%s@host?password=%s" % login',
        "curl https://ann:$PASSWORD@host?api_key=$KEY",
        r're.compile(r"://(\w+):(\w+)@")',
        "http://example.org:8080,ann@example.org",
        "https://example.org:443/@ann?key=name&token=2&to=a@b.c",
        "docker://alpine:3.20@sha256:0a1b",
        "ssh://git@example.org:22/a.git",
    ],
)
def test_code_and_urls_with_no_secret_stay_as_they_are(text):
    assert mask(text) == text


@pytest.mark.parametrize("password", ["Zq7", "Zq7%2Fx%40y", "Zq7,(x);y", "Zq7-long-enough-to-be-a-key"])
def test_the_password_in_api_base_is_sent_to_its_server_and_kept_nowhere(server, password):
    shown = rlm.configure(api_base=with_login(server, password))
    server.script(repl("RETURN(llm('Hello.'))"))
    run = rlm.run("Greet.", "text")
    run.save("shared.ipynb")
    login = base64.b64encode(f"ann:{unquote(password)}".encode()).decode()
    assert {seen.headers["authorization"] for seen in server.requests} == {f"Basic {login}"}
    doctor = CliRunner().invoke(main, ["doctor", f"--api-base={with_login(server, password)}"]).output
    assert not re.search(r"ann:Zq7|Zq7[%,/-]", all_files() + str(shown) + str(run.summary()) + doctor)


def test_a_short_key_in_the_query_is_masked_only_there(server):
    server.script(repl("RETURN(context + ' ' + llm('the cat'))"))
    run = rlm.run("Greet.", "cat", api_base=f"{server.url}?code=cat&api-version=1")
    assert rlm.load(run.id).value == "cat echo the cat" and server.requests[0].query["code"] == "cat"
    assert "code=cat" not in all_files() and "api-version=1" in all_files()


def test_a_url_that_a_block_prints_or_returns_in_a_table_is_masked(server):
    pandas = pytest.importorskip("pandas")
    urls = ["https://a.org?password=hunter2", "http://b.org:80", "ann@c.org", "ftp://bob:hunter2@d.org"]
    server.script(repl("print(context.url.tolist())"), repl("RETURN(context)"))
    run = rlm.run("Look.", pandas.DataFrame({"url": urls}))
    stored = rlm.load(run.id).value.url.tolist()
    assert stored[1:3] == urls[1:3]
    assert "hunter2" not in all_files() + json.dumps([stored, [seen.body for seen in server.requests]])


@pytest.mark.parametrize("model", ["endpoint/x", "openai/gpt-4o", "anthropic/claude-sonnet-5-5", "ollama/x"])
def test_no_error_shows_the_password(provider, model):
    server = provider("plain")
    server.sub = Status(404, f"Nothing at {with_login(server, 'hunter2')}")
    for address in (with_login(server, "hunter2"), "ann:hunter2@127.0.0.1/v1"):
        with pytest.raises(RLMError) as raised:
            rlm.configure(model=model, api_base=address, retries=0, max_wait=0)
            llm("Hello.")
        assert "hunter2" not in str(raised.value) + all_files()


def test_a_stored_run_asks_for_the_password_and_never_sends_the_mask(server, monkeypatch):
    monkeypatch.delenv("RLM_API_BASE")
    server.script(repl("x = 1"), Status(400), repl("RETURN(x)"))
    with pytest.raises(RLMError):
        rlm("Go.", "text", api_base=with_login(server, "hunter2"))
    another_process(monkeypatch)
    stored, sent = rlm.load(rlm.last.id), len(server.requests)
    with pytest.raises(ConfigError, match="without its password"):
        stored.resume()
    assert len(server.requests) == sent
    done = stored.resume(api_base=with_login(server, "hunter2"))
    assert done.value == rlm.load(done.id).replay().value == 1


def test_a_stored_run_never_sends_the_mask_as_a_header(server, monkeypatch):
    server.turn = repl("RETURN(1)")
    run = rlm.run("Go.", "text", model_options={"user_token": "0123456789abcdef-of-ann"})
    another_process(monkeypatch)
    with pytest.raises(ConfigError, match="model_options"):
        rlm.load(run.id).ask("Again.")


def test_neither_an_exported_module_nor_eval_results_have_the_password(server, monkeypatch):
    rlm.configure(api_base=with_login(server, "hunter2"))
    module = "def answer(context):\n    return llm(context)\n\nRETURN(answer(context))"
    server.script(repl("RETURN(llm(context))"), repl(module), repl("RETURN(1)"))
    rlm.run("Greet.", "text").export("weekly.py")
    evaluate([Task("one", "Say 1.", "text", 1)], output="results.jsonl", parallel=1)
    assert len(server.turns) == 3 and "hunter2" not in all_files()
    monkeypatch.delenv("RLM_API_BASE")
    monkeypatch.delenv("RLM_MODEL")
    sent = len(server.requests)
    done = subprocess.run([sys.executable, "weekly.py"], input="text", capture_output=True, text=True)
    assert "without its password" in done.stderr and len(server.requests) == sent


@pytest.mark.parametrize("status", [307, 308])
@pytest.mark.parametrize("route", ["call", "stream", "call with headers"])
@pytest.mark.parametrize(
    "profile", ["plain", "openai", "azure", "anthropic", "gemini", "openrouter", "ollama"]
)
def test_nothing_follows_a_redirect_to_another_server(provider, profile, route, status):
    first, second = provider(profile), provider(profile)
    first.sub = first.turn = lambda seen: Status(status, headers={"Location": second.address + seen.path})
    if route == "call with headers":
        rlm.configure(model_options={"extra_headers": {"X-Gateway-Pass": "hunter2"}})
    with pytest.raises(RLMError, match=f"another server, {second.address}"):
        rlm("Go.", "text", quiet=False) if route == "stream" else llm("Hello.")
    assert first.requests and not second.requests


@pytest.mark.parametrize("options", [{}, {"extra_headers": {"X-Team": "a"}}])
def test_a_redirect_within_the_server_is_followed(provider, options):
    server = provider("anthropic")
    server.sub = lambda seen: "Hi." if seen.query else Status(307, headers={"Location": f"{seen.path}?to=1"})
    rlm.configure(model_options=options)
    assert llm("Hello.") == "Hi."


@pytest.mark.parametrize(
    ("url", "location", "is_followed"),
    [
        ("http://a.test/v1", "https://a.test/v1", True),
        ("https://a.test/v1", "https://A.test:443/v2", True),
        ("https://a.test/v1", "http://a.test/v1", False),
        ("https://a.test/v1", "//b.a.test/v1", False),
        ("https://a.test/v1", "https://a.test@b.test/v1", False),
    ],
)
def test_only_the_step_up_to_https_may_change_the_origin(url, location, is_followed):
    assert (refused_redirect(url, location) is None) is is_followed
