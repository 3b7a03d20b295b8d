"""Rate limits and outages are waited out, by one scheduler for each server and key."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from provider_errors import go_duration

from helpers import seconds_that_end_when, sized, until
from loopback import HANG, RESET, Say, Status, once, repl
from rlm_kernel import BudgetError, CallError, llm, llm_batch, llm_map, rlm
from rlm_kernel.models import rate_limits
from rlm_kernel.run import routes
from rlm_kernel.support import background
from rlm_kernel.views.html.renderer import RunRenderer


def labels(seen):
    return "\n".join(f"{id} yes" for id in seen.records) or "yes"


def label_all(packs):
    return llm_map(
        "Is it?", [f"record {n}" for n in range(5 * packs)], returns=Literal["yes", "no"], per_call=5
    )


def failing_after(server, answers, fault, seconds):
    """Answer so many calls, then give `fault` for so long, and then answer again."""
    began = []

    def sub(seen):
        if len(server.subs) > answers and not began:
            began.append(seen.time)
        return fault if began and seen.time < began[0] + seconds else labels(seen)

    server.sub = sub


@pytest.mark.parametrize("hints", [True, False])
@pytest.mark.parametrize("kind", ["fixed", "sliding", "bucket"])
@pytest.mark.parametrize("limit", [{"requests": 40}, {"tokens": 4000}])
@pytest.mark.quick_cases(2)
def test_no_item_fails_under_a_rate_limit(server, limit, kind, hints):
    server.limit(**limit, window=0.6, kind=kind, hints=hints)
    server.sub = Say("fine", delay=0.02)
    assert llm_batch(["word " * 80] * 100) == ["fine"] * 100
    assert len(server.requests) < 250


@pytest.mark.parametrize("profile", ["openai", "azure", "anthropic", "gemini", "openrouter"])
@pytest.mark.quick_cases(1)
def test_each_providers_limit_is_waited_out_by_calls_and_turns(provider, profile):
    server = provider(profile)
    server.script(repl("found = llm_batch(['a'] * 5)"), repl("RETURN(len(found.failures))"))
    llm("warm")
    server.limit(requests=3, window=1)
    assert rlm("Go.", retries=1) == 0


@pytest.mark.full_size
def test_headers_pace_the_requests_so_that_few_are_refused(server):
    server.limit(requests=40, window=1, kind="bucket")
    assert not llm_batch(["x"] * 120).failures
    assert len(server.requests) < 130


def test_geminis_wait_is_read_from_the_body(provider):
    server = provider("gemini")
    server.sub = lambda seen: server.errors.per_minute(wait=1.4) if len(server.requests) == 1 else "fine"
    llm("x")
    assert server.requests[1].time - server.requests[0].time >= 1.39


@pytest.mark.parametrize("fault", [Status(503), Status(500), Status(529), RESET])
@pytest.mark.quick_cases(1)
def test_an_outage_is_waited_out_in_whole_packs(server, fault):
    failing_after(server, 30, fault, sized(quick=2, full=4))
    rlm.configure(max_calls=100, retries=1)
    assert label_all(100) == ["yes"] * 500
    assert len(server.requests) <= 150 and {len(seen.records) for seen in server.requests} == {5}


@pytest.mark.full_size
def test_a_turn_waits_out_an_outage_of_a_server_that_had_answered(server):
    server.script(repl("down()"), repl("RETURN(1)"))
    assert rlm("Go.", tools={"down": lambda: server.outage(3)}, retries=1) == 1


@pytest.mark.parametrize("fault", [Status(503), Status(429)])
@pytest.mark.quick_cases(1)
def test_after_max_wait_the_rest_fail_unsent_and_can_be_retried_within_max_calls(server, fault):
    failing_after(server, 30, fault, 3600)
    code = "found = label_all(100)\nfirst = found.failures[0].message\nup()\nRETURN([first, found.retry()])"
    server.script(repl(code))
    tools = {"label_all": label_all, "up": lambda: setattr(server, "sub", labels)}
    message, found = rlm("Go.", tools=tools, max_calls=100, max_wait=1)
    assert "max_wait=1 s" in message and found == ["yes"] * 500
    assert len(server.subs) < 200


def test_a_wait_above_max_wait_is_not_begun_or_held_against_later_calls(server):
    server.sub = Status(429, headers={"Retry-After": "3600"})
    assert "3,600 s, which is above max_wait=120 s" in llm_batch(["x"] * 100).failures[-1].message
    assert len(server.requests) <= 32
    server.sub = "fine"
    assert llm("x") == "fine"


@pytest.mark.parametrize(("settings", "sent"), [({"retries": 0}, 1), ({"max_wait": 0, "retries": 1}, 2)])
@pytest.mark.parametrize("fault", [Status(503), Status(429)])
def test_waiting_can_be_turned_off(server, settings, sent, fault):
    llm("warm")
    server.sub = fault
    rlm.configure(**settings)
    assert len(llm_batch(["x"] * 5).failures) == 5 and len(server.requests) == 1 + 5 * sent


def test_a_server_that_never_answered_is_not_waited_for_and_a_map_stops_early(server):
    server.sub = Status(503)
    rlm.configure(retries=1)
    assert {failure.kind for failure in label_all(100).failures} == {"server"}
    assert len(server.requests) <= 20 and {len(seen.records) for seen in server.requests} == {5}


def test_a_request_that_alone_breaks_the_server_uses_up_its_retries(server):
    llm("warm")
    server.sub = lambda seen: Status(500) if seen.prompt == "bad" else "fine"
    rlm.configure(retries=2)
    assert [failure.index for failure in llm_batch(["bad", *"abcdefgh"]).failures] == [0]
    assert sum(seen.prompt == "bad" for seen in server.requests) == 3


def test_packs_are_not_split_while_the_server_hangs(server):
    # The first four to be sent, not to arrive: an answer to a later pack would show that the server is up.
    early = {f"record {n}" for n in range(20)}
    server.sub = lambda seen: labels if early.issuperset(seen.records.values()) else HANG
    rlm.configure(call_timeout=1, retries=0)
    assert len(label_all(12).failures) == 40 and len(server.requests) == 12


def test_packs_that_are_too_slow_are_split(server):
    server.sub = lambda seen: HANG if len(seen.records) > 3 else labels(seen)
    rlm.configure(call_timeout=1, retries=0)
    assert label_all(2) == ["yes"] * 10


def test_batches_on_threads_share_the_concurrency(server):
    server.sub = once(lambda: server.most_in_flight >= 4, Say("fine", delay=0.05))
    rlm.configure(concurrency=4)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(llm_batch, [["x"] * 12] * 3)) == [["fine"] * 12] * 3
    assert server.most_in_flight == 4


@pytest.mark.full_size
def test_a_wait_holds_for_other_batches_with_that_key_only(server, trees):
    server.sub = Status(429, headers={"Retry-After": "100"})
    server.script(repl("RETURN(1)"))
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(llm, "first")
        until(lambda: trees and trees[0].trace.delay)
        assert rlm("With another key.", api_key="another") == 1
        second = pool.submit(llm, "same key")
        until(lambda: len(trees) == 3 and trees[2].trace.delay)
        assert not first.done() and not second.done()
        trees[0].steering.stop()
        trees[2].steering.stop()
    assert [seen.prompt for seen in server.subs] == ["first"]


@pytest.fixture
def trees(monkeypatch):
    """The trees that are made from now on, as a view gets them."""
    made, tree = [], routes.Tree
    monkeypatch.setattr(routes, "Tree", lambda *arguments: made.append(tree(*arguments)) or made[-1])
    return made


def test_a_paused_or_stopped_batch_keeps_no_place_from_another(server, trees):
    server.sub = Say("fine", delay=0.1)
    rlm.configure(concurrency=2)
    thread = threading.Thread(target=llm_batch, args=[["paused"] * 200])
    thread.start()
    until(lambda: server.requests)
    trees[0].steering.pause()
    assert llm_batch(["x"] * 4) == ["fine"] * 4
    trees[0].steering.stop()
    thread.join()
    until(lambda: not server.in_flight)
    server.most_in_flight = 0
    server.sub = once(lambda: server.most_in_flight >= 2, Say("fine", delay=0.1))
    assert llm_batch(["y"] * 4) == ["fine"] * 4 and server.most_in_flight == 2


def test_the_wait_and_its_reason_are_shown_and_it_can_be_stopped(server, trees, capsys):
    server.sub = Status(429, "Slow down, <b>please</b>.", {"Retry-After": "50"})
    server.script(repl("llm_batch(['x'] * 9)"))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(rlm.run, "Go.")
        trace = until(lambda: trees and trees[0].trace.delay and trees[0].trace)
        with trace.lock:
            shown = RunRenderer(trace, live=True).sections(trace.run)["result"]
        trees[0].steering.stop()
        assert running.result().status == "interrupted"
    assert "Waiting " in shown and "rate limited: Slow down, &lt;b&gt;" in shown
    assert capsys.readouterr().err.count("Waiting 50 s. endpoint/scripted is rate limited: Slow down") == 1


def test_a_single_call_says_why_it_waits(server, capsys):
    server.sub = Status(429, headers={"Retry-After": "1.5"})
    rlm.configure(max_wait=2)
    with pytest.raises(CallError, match="max_wait=2 s"):
        llm("x")
    assert "Waiting 2 s. endpoint/scripted is rate limited" in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.full_size
def test_under_random_faults_each_item_is_answered_once_and_no_place_is_lost(server, seed, monkeypatch):
    chance, answered = random.Random(seed), []
    faults = [Status(429), Status(429, headers={"retry-after-ms": "30"}), Status(500), Status(503), RESET]

    def sub(seen):
        if chance.random() < 0.15:
            return chance.choice(faults)
        answered.append(seen.prompt)
        return Say(seen.prompt, delay=chance.random() / 50)

    server.sub = sub
    server.limit(requests=150, window=0.5, kind=chance.choice(["fixed", "sliding"]), hints=seed % 2)
    rlm.configure(concurrency=8, retries=8)
    jobs = [[f"{job} {n}" for n in range(50)] for job in "abc"]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(llm_batch, jobs)) == jobs
    assert sorted(answered) == sorted(item for job in jobs for item in job) and server.most_in_flight <= 8
    server.limit()
    server.sub = HANG
    rlm.configure(max_seconds=seconds_that_end_when(lambda: server.in_flight >= 8, monkeypatch))
    with pytest.raises(BudgetError):
        llm_batch(["last"] * 20)
    assert sum(seen.prompt == "last" for seen in server.requests) == 8


@given(st.floats(0.01, 90_000))
def test_a_wait_is_read_in_each_form_that_providers_use(seconds):
    moment = time.time() + seconds
    forms = [
        ({"retry-after": f"{seconds:f}"}, ""),
        ({"retry-after-ms": f"{seconds * 1000:f}", "retry-after": "7"}, ""),
        ({"retry-after": formatdate(moment + 1, usegmt=True)}, ""),
        ({}, f"Please try again in {go_duration(seconds)}. Visit"),
        ({}, f'Please retry in {seconds:f}s.", "retryDelay": "{int(seconds)}s"'),
        ({}, f"Please retry after {int(seconds) + 1} seconds."),
        ({}, f'"X-RateLimit-Reset":"{int(moment * 1000) + 500}"'),
    ]
    for headers, body in forms:
        assert rate_limits.retry_after(headers, body) == pytest.approx(seconds, abs=1.5)


@given(st.lists(st.text("0123456789.-+:smhTZe nai", max_size=12), min_size=4, max_size=4))
def test_no_header_breaks_a_reply(texts):
    names = [*(f"x-ratelimit-{each}-tokens" for each in ("limit", "remaining", "reset")), "retry-after"]
    headers = dict(zip(names, texts, strict=True))
    assert all(0 <= each.remaining <= each.limit and each.reset >= 0 for each in rate_limits.read(headers))
    assert (rate_limits.retry_after(headers, f"retry in {texts[0]}") or 0) >= 0


def test_an_interrupt_just_as_a_call_starts_leaves_no_request_to_hold_up_later_ones(server, monkeypatch):
    rlm.configure(concurrency=1)
    server.sub, soon = HANG, background.soon

    def interrupted(*arguments):
        monkeypatch.setattr(background, "soon", soon)
        soon(*arguments)
        until(lambda: server.in_flight)
        raise KeyboardInterrupt

    monkeypatch.setattr(background, "soon", interrupted)
    with pytest.raises(KeyboardInterrupt):
        llm("Hello.")
    until(lambda: not server.in_flight)
    server.sub = "fine"
    assert llm("Hello.") == "fine"
