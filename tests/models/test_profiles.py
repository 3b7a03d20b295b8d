"""The loopback server's profiles are faithful: litellm itself reads them, and they refuse what providers refuse."""

import asyncio
import json
import time
import urllib.error
import urllib.request

import pytest
from provider_errors import go_duration
from providers import PROFILES
from rate_limits import Limiter

from loopback import Say, Server, Status

# These are about litellm's own types.

HOSTED = ["openai", "azure", "anthropic", "gemini", "openrouter"]
NAMED = [name for name in PROFILES if name != "plain"]
ROUTES = [*NAMED, "ollama_generate"]
LITELLM_PREFIX = {"vllm": "hosted_vllm/", "lmstudio": "lm_studio/", "llamacpp": "openai/"}
HELLO = [{"role": "user", "content": "Hello."}]


def closed(**fields):
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def response_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}


@pytest.fixture(scope="module")
def litellm():
    """Imported through the product, which keeps it from fetching its lists."""
    import rlm_kernel.models.litellm  # noqa: F401

    return pytest.importorskip("litellm")


@pytest.fixture(scope="module")
def runner(litellm):
    with asyncio.Runner() as runner:
        yield runner
        runner.run(litellm.close_litellm_async_clients())


@pytest.fixture
def serve(monkeypatch):
    servers = []

    def start(route, **habits):
        habits |= {"model": "ollama/qwen3"} if route == "ollama_generate" else {}
        servers.append(server := Server(route.partition("_")[0], **habits))
        server.route = route
        monkeypatch.setenv("OLLAMA_API_BASE", server.address)  # Keeps litellm away from a real Ollama.
        return server

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def ask(litellm, runner):
    """Calls litellm, and gives the text, the finish reason and the usage."""

    async def call(server, messages=HELLO, stream=False, **options):
        where = {"api_key": "none", "max_tokens": 100} | server.settings | options
        where["model"] = where["model"].replace("endpoint/", LITELLM_PREFIX.get(server.route, ""))
        where.pop("price", None)
        where |= {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        reply = await litellm.acompletion(messages=messages, max_retries=0, **where)
        if not stream:
            return reply.choices[0].message.content or "", reply.choices[0].finish_reason, reply.usage
        chunks = [chunk async for chunk in reply]
        choices = [choice for chunk in chunks for choice in chunk.choices]
        finish = [choice.finish_reason for choice in choices if choice.finish_reason][-1]
        return "".join(choice.delta.content or "" for choice in choices), finish, chunks[-1].usage

    return lambda *args, **options: runner.run(call(*args, **options))


def post(server, headers=None, **fields):
    """Sends a small valid request with these fields changed. Gives the status, the headers and the body."""
    key, model = server.profile.key or "", server.profile.model.partition("/")[2]
    path, sent = "/chat/completions", {"Authorization": f"Bearer {key}"}
    body = {"model": model, "messages": HELLO}
    if server.route == "anthropic":
        path, sent = "/v1/messages", {"x-api-key": key, "anthropic-version": "2023-06-01"}
        body["max_tokens"] = 100
    elif server.route == "gemini":
        path, sent = f"/models/{model}:generateContent", {"x-goog-api-key": key}
        body = {"contents": [{"parts": [{"text": "Hello."}]}]}
    elif server.route == "azure":
        path, sent = f"/openai/deployments/{model}/chat/completions?api-version=1", {"api-key": key}
    elif server.route == "ollama":
        path, body = "/api/chat", body | {"stream": False}
    data = json.dumps(body | fields).encode()
    request = urllib.request.Request(server.settings["api_base"] + path, data, headers or sent)
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read().decode()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ROUTES)
def test_litellm_reads_the_reply_and_its_usage(serve, ask, route, stream):
    server = serve(route)
    server.sub = server.turn = Say("Forty-two, I think.", thinks=30, reasoning="Hm.")
    earlier = [("system", "Be brief."), ("user", "One."), ("assistant", "Two."), ("user", '101 "pear"')]
    messages = [{"role": role, "content": text} for role, text in earlier]
    text, finish, usage = ask(server, messages, stream)
    (seen,) = server.requests
    assert (text, finish) == ("Forty-two, I think.", "stop")
    assert (usage.prompt_tokens, usage.completion_tokens) == (seen.input_tokens, 35)
    assert seen.texts[-3:] == ["One.", "Two.", '101 "pear"'] and "Be brief." in (seen.system, seen.texts[0])
    assert (seen.is_turn, seen.max_tokens, seen.records, seen.schema) == (stream, 100, {101: "pear"}, None)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", HOSTED)
def test_litellm_reads_cached_and_reasoning_tokens(serve, ask, route, stream):
    server = serve(route)
    server.sub = server.turn = Say("Yes.", thinks=30, cached=60, cache_written=20)
    usage = ask(server, [{"role": "user", "content": "x" * 399}], stream)[2]
    assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens) == (100, 60)
    assert usage.completion_tokens_details.reasoning_tokens == 30


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", NAMED)
def test_reasoning_can_use_up_the_limit(serve, ask, route, stream):
    server = serve(route)
    server.sub = server.turn = Say("Yes.", thinks=500)
    text, finish, usage = ask(server, stream=stream)
    assert (text, finish, usage.completion_tokens) == ("", "length", 100)


@pytest.mark.parametrize("route", ROUTES)
def test_the_schema_is_found_in_each_protocol(serve, ask, route):
    server, schema = serve(route), closed(value={"type": "integer"})
    server.sub = '{"value": 3}'
    assert json.loads(ask(server, response_format=response_format(schema))[0]) == {"value": 3}
    assert server.requests[0].schema == schema


def test_claude_can_write_nothing_in_an_object_that_litellm_has_closed(serve, ask):
    server = serve("anthropic")
    server.sub = '{"value": {"pears": 3}}'
    schema = closed(value={"type": "object", "additionalProperties": {"type": "integer"}})
    assert ask(server, response_format=response_format(schema))[0] == '{"value": {}}'


@pytest.mark.parametrize("byok", [False, True])
def test_openrouter_reports_the_cost(serve, ask, byok):
    server = serve("openrouter", byok=byok, price=(1e6, 2e6))
    server.sub = "Yes."
    usage = ask(server)[2]
    assert (usage.cost, usage.cost_details["upstream_inference_cost"]) == (0 if byok else 6, 6)


@pytest.mark.parametrize("route", ["openai", "anthropic", "gemini", "openrouter"])
def test_litellm_raises_an_error_that_comes_inside_a_stream(serve, ask, route):
    server = serve(route)
    server.turn = Say("Half a", error=Status(529, "Overloaded"))
    with pytest.raises(Exception, match="Overloaded"):
        ask(server, stream=True)
    assert server.requests[0].status == 200


@pytest.mark.parametrize("route", [name for name in NAMED if name != "ollama"])
def test_a_prompt_beyond_the_context_is_refused(serve, route):
    server, long = serve(route, context=1000), "x" * 8000
    fields = {"messages": [{"role": "user", "content": long}]}
    status, _, body = post(
        server, **({"contents": [{"parts": [{"text": long}]}]} if route == "gemini" else fields)
    )
    assert status == 400 and "1000" in body


@pytest.mark.parametrize("route", ["ollama", "ollama_generate"])
def test_ollama_silently_cuts_a_prompt_beyond_num_ctx(serve, ask, route):
    server, long = serve(route), [{"role": "user", "content": "x" * 39_999}]
    assert [ask(server, long, **more)[2].prompt_tokens for more in ({}, {"num_ctx": 16_384})] == [
        2050,
        10_000,
    ]
    assert [seen.cut for seen in server.requests] == [True, False]


def test_ollama_refuses_a_long_prompt_when_told_not_to_truncate(serve, ask):
    with pytest.raises(
        Exception, match=r"request \(10000 tokens\) exceeds the available context size \(4096"
    ):
        ask(serve("ollama"), [{"role": "user", "content": "x" * 39_999}], extra_body={"truncate": False})


def for_claude(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


TREE = closed(top={"$ref": "#/$defs/Tree"}) | {"$defs": {"Tree": closed(child={"$ref": "#/$defs/Tree"})}}


@pytest.mark.parametrize(
    ("route", "fields", "said"),
    [
        ("openai", {"max_tokens": 5}, "Use 'max_completion_tokens'"),
        ("azure", {"max_tokens": 5}, "Use 'max_completion_tokens'"),
        ("openai", {"temperature": 0}, "Only the default"),
        ("openai", {"usage": {}}, "Unrecognized request argument"),
        ("openai", {"max_completion_tokens": 200_000}, "at most 128000"),
        ("openai", {"model": "openai/gpt"}, "model_not_found"),
        ("openai", {"response_format": response_format(closed(a={"type": "object"}))}, "to be false"),
        ("openai", {"response_format": response_format(closed(a={}))}, "'type' key"),
        ("openrouter", {"response_format": response_format(TREE | {"required": []})}, "Missing 'top'"),
        ("anthropic", {"stream_options": {}}, "Extra inputs"),
        ("anthropic", {"messages": [{"role": "user", "content": ""}]}, "non-empty"),
        ("anthropic", {"messages": [*HELLO, {"role": "assistant", "content": "Hi"}]}, "prefill"),
        ("anthropic", {"output_format": {"schema": closed()}}, "deprecated"),
        ("anthropic", for_claude({"type": "object"}), "explicitly set to false"),
        ("anthropic", for_claude(closed(a={"type": "integer", "minimum": 0})), "'minimum'"),
        ("anthropic", for_claude(TREE), "Circular"),
        ("gemini", {"generationConfig": {"maxOutputTokens": 70_000}}, "65537 (exclusive)"),
        ("vllm", {"max_tokens": 40_000}, "max_model_len"),
        ("vllm", {"max_tokens": 32_768}, "at least 1 input tokens"),
        ("lmstudio", {"response_format": {"type": "json_object"}}, "'json_schema' or 'text'"),
    ],
)
def test_a_request_that_the_provider_refuses(serve, route, fields, said):
    server = serve(route)
    status, _, body = post(server, **fields)
    assert status in (400, 404) and said in body
    assert post(server)[0] == 200


@pytest.mark.parametrize("route", [*HOSTED, "vllm"])
def test_the_key_must_be_in_the_providers_own_header(serve, route):
    server = serve(route)
    status, _, body = post(server, {"key": server.profile.key})
    assert (status, json.loads(body)) == (server.errors.bad_key.code, server.errors.bad_key.body)


@pytest.mark.parametrize("route", NAMED)
def test_every_error_of_the_catalogue_is_sent_whole(serve, route):
    server = serve(route)
    entries = [getattr(server.errors, name) for name in vars(server.errors) if name[0] != "_"]
    assert entries
    for entry in entries:
        server.sub = error = entry() if callable(entry) else entry
        status, headers, body = post(server)
        assert status == error.code and all(headers[name] == value for name, value in error.headers.items())
        assert json.loads(body) == error.body if error.body else error.message in body


@pytest.mark.parametrize(
    ("kind", "waits"),
    [("fixed", [0, 0, 2, 0, 0]), ("sliding", [0, 0, 6, 3, 0]), ("bucket", [0, 0, 1, 0, 0])],
)
def test_each_kind_of_limit_says_how_long_to_wait(kind, waits):
    limiter = Limiter(0, requests=2, tokens=None, window=10, kind=kind)
    assert [limiter.admit(1, now)[0].wait for now in (4, 4, 8, 11, 14)] == pytest.approx(waits)


@pytest.mark.parametrize("kind", ["fixed", "sliding", "bucket"])
def test_waiting_as_told_gets_in_and_keeps_to_the_limit(kind):
    limiter, now, sizes = (
        Limiter(0, requests=8, tokens=1024, window=8, kind=kind),
        0,
        [64, 512, 128, 256] * 25,
    )
    for size in sizes:
        if wait := max(reading.wait for reading in limiter.admit(size, now)):
            now += wait
            assert not any(reading.wait for reading in limiter.admit(size, now))
    assert 1024 * 0.8 < sum(sizes) / (now / 8 + 1) <= 1024


@pytest.mark.parametrize(("counts_refused", "wait"), [(False, 0), (True, 10)])
def test_refused_requests_can_count_against_the_limit(counts_refused, wait):
    limiter = Limiter(0, 1, None, 10, "sliding", counts_refused)
    assert [limiter.admit(1, now)[0].wait for now in (0, 5, 10)][-1] == wait


@pytest.mark.parametrize(
    ("route", "header", "hint"),
    [
        ("plain", "x-ratelimit-remaining-requests", "retry-after"),
        ("openai", "x-ratelimit-remaining-requests", "Please try again in 59m"),
        ("azure", "x-ratelimit-remaining-requests", "Please retry after 3"),
        ("anthropic", "anthropic-ratelimit-requests-remaining", "retry-after"),
        ("gemini", None, "retryDelay"),
        ("openrouter", None, "X-RateLimit-Reset"),
    ],
)
@pytest.mark.parametrize("hints", [True, False])
def test_a_limit_answers_in_the_providers_form(serve, route, header, hint, hints):
    server = serve(route)
    server.limit(requests=2, window=3599, hints=hints)
    first, _, last = (post(server) for _ in range(3))
    assert [seen.status for seen in server.requests] == [200, 200, 429]
    assert first[1].get(header or "x-ratelimit-remaining-requests") == ("1" if header and hints else None)
    assert (hint in f"{last[1]}{last[2]}") == hints


@pytest.mark.parametrize(
    ("route", "charged"), [("openai", 100), ("azure", 102), ("anthropic", 2), ("gemini", 2)]
)
def test_only_some_providers_reserve_max_tokens(serve, ask, route, charged):
    server = serve(route)
    server.limit(tokens=1000)
    ask(server)
    assert server.requests[0].charged == charged


def test_openai_names_a_request_above_the_whole_limit(serve):
    server = serve("openai")
    server.limit(tokens=1000)
    status, _, body = post(server, max_completion_tokens=4096)
    assert status == 429 and "Request too large" in body and "Limit 1000, Requested 4096" in body


def test_openrouter_gives_its_reset_in_milliseconds_since_the_epoch(serve):
    server, before = serve("openrouter"), time.time()
    server.limit(requests=1, window=3600)
    reset = int([post(server) for _ in range(2)][1][1]["X-RateLimit-Reset"]) / 1000
    assert before + 3599 < reset < time.time() + 3601


def test_durations_are_written_as_go_writes_them():
    assert [go_duration(seconds) for seconds in (0, 0.012, 1.5, 360)] == ["0s", "12ms", "1.5s", "6m0s"]


@pytest.mark.parametrize("route", PROFILES)
def test_an_outage_uses_up_no_scripted_answer(serve, route):
    server, answers = serve(route), iter(["First."])
    server.sub = lambda seen: next(answers)
    server.outage(3600)
    assert post(server)[0] == 503
    server.outage(0)
    assert "First." in post(server)[2]
