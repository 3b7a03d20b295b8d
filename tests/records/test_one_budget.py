"""A batch is checked against its budget before it spends, and shares it with its retries. Replies are scripted."""

import random

import pytest
from exchange import tokens_in

from helpers import by_record, sent, sized
from loopback import HANG, Say, Status, repl
from rlm_kernel import BudgetError, ConfigError, llm_batch, llm_map, rlm, rlm_batch
from rlm_kernel.views.terminal import dialogue

ROWS = [f"This is the text of row number {n}." for n in range(900)]
PROMPTS = [str(n) for n in range(40)]
WORDY = "word " * 160  # Ten times what an estimate expects.
TRUE = by_record(lambda _: True)


def billed(server):
    """In USD, at the server's price of 1 and 2 for a million tokens."""
    replies = (server.sub(seen) if callable(server.sub) else server.sub for seen in server.subs)
    return (sum(seen.input_tokens for seen in server.subs) + 2 * sum(map(tokens_in, replies))) / 1e6


@pytest.fixture
def agreeing(monkeypatch):
    """A user who says yes. Gives the questions."""
    asked = []
    monkeypatch.setattr(dialogue, "way_to_ask", lambda *_: lambda text: asked.append(text) or "y")
    return asked


def test_a_retry_spends_nothing_until_the_limit_is_raised(server):
    server.sub = WORDY
    rlm.configure(max_cost=0.008)
    with pytest.raises(BudgetError, match=r"retry\(max_cost="):
        llm_batch(PROMPTS)
    batch = rlm.last_batch
    for _ in range(2):
        with pytest.raises(BudgetError):
            batch.retry()
    assert 0.007 < billed(server) <= 0.008 and {each.kind for each in batch.failures} == {"budget"}
    with pytest.raises(BudgetError):
        batch.retry(max_cost=0.012)
    assert 0.011 < billed(server) <= 0.012
    assert batch.retry(max_cost=0.02) == [WORDY] * 40 and len(server.subs) == 40


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("by_keyword", [False, True])
def test_what_a_batch_spent_in_its_run_counts_against_a_later_retry(server, loaded, by_keyword):
    server.sub = WORDY
    server.script(repl("llm_batch(context)"))
    rlm.configure(max_tokens=100)
    rlm.configure(max_cost=5 if by_keyword else 0.012)
    run = rlm.run("Go.", PROMPTS, **({"max_cost": 0.012} if by_keyword else {}))
    batch = (rlm.load(run.path) if loaded else run).batches[0]
    with pytest.raises(BudgetError):
        batch.retry()
    assert run.status == "budget" and billed(server) <= 0.012
    assert not batch.retry(max_cost=1).failures


@pytest.mark.parametrize("loaded", [False, True])
def test_a_runs_max_calls_holds_for_a_later_retry_and_the_advice_names_it(server, loaded):
    server.sub = Say("")
    server.script(repl("llm_batch(['a', 'b', 'c'])", "RETURN(1)"))
    run = rlm.run("Go.", max_calls=5)
    batch = (rlm.load(run.path) if loaded else run).batches[0]
    server.sub = "fine"
    with pytest.raises(BudgetError, match=r"leaves 2 of 5.*retry\(max_calls=...\)"):
        batch.retry()
    assert batch.retry(max_calls=6) == ["fine"] * 3


def test_calls_that_met_an_outage_do_not_count_against_a_later_retry(server):
    server.sub = Status(503)
    server.script(repl("llm_batch(['a', 'b', 'c'])", "RETURN(1)"))
    run = rlm.run("Go.", max_calls=3, retries=0)
    server.sub = "fine"
    assert run.batches[0].retry() == ["fine"] * 3


def test_the_default_max_calls_allows_a_retry_of_the_largest_batch(server):
    server.sub = lambda seen: Say("" if seen.prompt == "7" else "fine")
    batch = llm_batch(map(str, range(1000)))
    server.sub = "fine"
    assert len(batch.failures) == 1 and batch.retry() == ["fine"] * 1000


def test_a_batch_keeps_the_higher_limit_of_its_run(server):
    server.sub = lambda seen: Status(400) if seen.prompt == "7" else WORDY
    server.script(repl("llm_batch(context)", "RETURN(1)"))
    rlm.configure(max_cost=0.001)
    run = rlm.run("Go.", PROMPTS, max_cost=1)
    server.sub = WORDY
    assert not run.batches[0].retry().failures


def test_retries_share_calls_and_time(server):
    server.sub = Say("")
    rlm.configure(max_calls=5)
    batch = llm_batch(["a", "b"]).retry()
    with pytest.raises(BudgetError, match="leaves 1 of 5"):
        batch.retry()
    server.sub = HANG
    with pytest.raises(BudgetError, match="max_seconds"):
        batch.retry(max_calls=9, max_seconds=0.3)
    server.sub = "fine"
    with pytest.raises(BudgetError, match="max_seconds"):
        batch.retry()
    assert batch.retry(max_seconds=None) == ["fine"] * 2


def test_a_batch_of_children_shares_its_budget_too(server):
    server.sub = Say("")
    batch = rlm_batch(["a", "b"], max_depth=0, max_calls=3)
    with pytest.raises(BudgetError):
        batch.retry()
    server.sub = "fine"
    assert batch.retry(max_calls=4) == ["fine"] * 2


def test_only_the_user_gives_retry_a_limit_and_only_a_good_one(server):
    server.sub = Say("")
    server.script(repl("llm_batch(['a']).retry(max_cost=99)"), repl("RETURN(1)"))
    assert "Model code cannot" in rlm.run("Go.").iterations[0].cells[0].error
    batch = llm_batch(["a"])
    for bad in ({"max_cost": -1}, {"model": "other"}):
        with pytest.raises(ConfigError, match=next(iter(bad))):
            batch.retry(**bad)
    server.sub = "fine"
    assert batch.retry() == ["fine"]


@pytest.mark.parametrize("limit", [{"max_cost": 0.01}, {"max_total_tokens": 9000}])
def test_a_map_that_is_estimated_not_to_fit_is_refused_and_its_advice_works(server, limit):
    server.sub, [name] = TRUE, limit
    rlm.configure(**limit)
    with pytest.raises(BudgetError, match=f"nothing was sent.*sample=.*raise {name} to") as refusal:
        llm_map("Long?", ROWS, returns=bool)
    assert not server.requests
    advised = str(refusal.value).partition(f"{name} to ")[2].split()[0].rstrip(".").replace(",", "")
    assert rlm.last_batch.retry(**{name: advised}) == [True] * 900


def test_a_runs_model_can_plan_around_the_refusal_and_the_run_replays(server):
    server.sub = TRUE
    whole, part = (f"b = llm_map('Long?', context, returns=bool{more})" for more in ("", ", sample=20"))
    server.script(repl(whole), repl(part, "RETURN(1)"))
    run = rlm.run("Go.", ROWS * 3, max_cost=0.03, max_tokens=100)
    assert "max_cost leaves" in server.turns[1].prompt and len(sent(server)) == 20
    assert (run.replay().value, run.replay().departure) == (1, None)


@pytest.mark.parametrize("seed", range(sized(quick=4, full=12)))
def test_a_map_whose_cost_fits_is_finished_with_no_call_cut_off(server, seed):
    chance = random.Random(seed)
    words = ["refund", "the", "invoice", "was", "late", "#1204", "and"]
    rows = [" ".join(chance.choices(words, k=chance.randint(3, 200))) for _ in range(chance.randint(1, 300))]
    arguments = ("Is it a complaint? " * chance.choice([1, 200]), rows)
    options = {"returns": bool, "per_call": chance.choice([None, None, 1, 7]), "cache": False}
    server.sub = TRUE
    llm_map(*arguments, **options)
    limit = 1.03 * max(billed(server), llm_map.estimate(*arguments, **options).cost)
    calls = len(server.subs)
    server.requests.clear()
    rlm.configure(max_cost=limit)
    assert llm_map(*arguments, **options) == [True] * len(rows)
    assert len(server.subs) == calls and billed(server) <= limit


def test_a_reply_that_outgrows_what_is_left_stops_at_the_limit(server):
    server.sub = lambda seen: Say(WORDY[: 4 * seen.max_tokens - 1], "length")
    rlm.configure(max_cost=0.0002)
    with pytest.raises(BudgetError, match="max_cost"):
        llm_batch(["a"])
    assert server.subs[0].max_tokens < 100
    server.sub = WORDY
    assert rlm.last_batch.retry(max_cost=1) == [WORDY]


def test_consent_raises_the_limit_of_that_batch_alone(server, agreeing):
    server.sub = TRUE
    rlm.configure(max_cost=0.005, confirm_cost=0.001)
    assert llm_map("Long?", ROWS, returns=bool) == [True] * 900
    assert len(agreeing) == 1 and "may spend up to $0.03" in agreeing[0]
    rlm.configure(confirm_cost=None)
    with pytest.raises(BudgetError, match="nothing was sent"):
        llm_map("Short?", ROWS, returns=bool)


def test_what_was_agreed_to_is_a_limit_too(server, agreeing):
    server.sub = WORDY
    rlm.configure(max_cost=0.001, confirm_cost=0.001)
    with pytest.raises(BudgetError):
        llm_batch(PROMPTS)
    assert "up to $0.01" in agreeing[0] and 0.009 < billed(server) <= 0.01


def test_after_an_agreed_batch_a_run_has_what_it_had_before(server, agreeing):
    server.sub = TRUE
    server.script(repl("b = llm_map('Long?', context, returns=bool)"), repl("RETURN(sum(b))"))
    assert rlm("Go.", ROWS * 4, max_cost=0.02, confirm_cost=0.01, max_tokens=100) == 3600
    assert billed(server) > 0.04 and "$0.02 (" in server.turns[1].prompt


@pytest.mark.full_size
def test_the_default_max_calls_leaves_a_paid_map_to_max_cost(server):
    server.sub = "true"
    server.script(repl("b = llm_map('Long?', context, returns=bool, per_call=1)", "llm('x'); RETURN(sum(b))"))
    run = rlm.run("Go.", list(range(1010)))
    assert run.value == rlm.load(run.id).replay().value == 1010


@pytest.mark.parametrize(
    "settings", [{"max_calls": 1000}, {"price": None}, {"price": (0, 0)}, {"max_cost": None}]
)
def test_a_map_that_no_cost_holds_or_the_users_max_calls_counts_every_call(server, settings):
    rlm.configure(**settings)
    with pytest.raises(BudgetError, match="needs 1,010 calls"):
        llm_map("Long?", range(1010), returns=bool, per_call=1)


@pytest.mark.parametrize(("cache", "requests"), [(False, 1000), (True, 998)])
def test_a_loop_of_maps_uses_up_max_calls_whether_they_are_paid_or_reused(server, cache, requests):
    server.sub = "true"
    loop = f"llm_batch(['x'] * 997)\nwhile True: llm_map('Long?', ['x'], returns=bool, cache={cache})"
    server.script(repl(loop), repl("RETURN(1)"))
    assert rlm("Go.") == 1 and len(server.subs) == requests
