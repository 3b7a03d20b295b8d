"""A batch keeps the records and the settings that made it, whatever happens to it afterwards."""

import copy
import heapq
import pickle
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopback import Say, Server, Status, repl
from rlm_kernel import CallError, ConfigError, Scripted, llm_batch, rlm, rlm_batch

pd = pytest.importorskip("pandas")
PROMPTS = pd.Series(["c", "a", "d", "b"], index=[10, 20, 30, 40])
CHANGES = [
    "b.sort(key=repr)",
    "b.reverse()",
    "list.reverse(b)",
    "b.insert(0, b.pop())",
    "b.pop(0)",
    "del b[1]",
    "del b[:2]",
    "b[:] = b[::-1]",
    "b[1:3] = b[2:0:-1]",
    "b[:1] = []",
    "b += ['E']",
    "__import__('random').Random(1).shuffle(b)",
]


def shouting(prompts, fails=""):
    """Each prompt in `fails` gets an empty reply the first time."""
    waiting = set(fails)
    model = Scripted(lambda prompt: waiting.remove(prompt) if prompt in waiting else prompt.upper())
    return llm_batch(prompts, model=model)


@pytest.mark.parametrize("prompts", [PROMPTS, list(PROMPTS)])
@pytest.mark.parametrize("change", [*CHANGES, "heapq.heapify(b)", "b.sort(); b[0] = 'x'"])
def test_answers_that_left_their_rows_are_not_put_on_others(prompts, change):
    batch = shouting(prompts)
    exec(change, {"b": batch, "heapq": heapq})
    for each in (batch, copy.copy(batch), copy.deepcopy(batch), pickle.loads(pickle.dumps(batch))):
        with pytest.raises(ConfigError, match="no longer line up"):
            each.to_pandas()


def test_corrections_and_copies_keep_their_rows():
    batch = llm_batch(PROMPTS, returns=bool, model=Scripted(lambda prompt: str(prompt[0] in "cd").lower()))
    batch[0], batch[1] = False, True
    batch[3] = batch[2]
    assert batch.to_pandas().to_dict() == {10: False, 20: True, 30: True, 40: True}
    for at in range(4):
        batch[at] = not batch[at]
    batch[:] = [int(answer) for answer in batch]
    assert copy.deepcopy(batch).to_pandas().to_dict() == {10: 1, 20: 0, 30: 0, 40: 0}


def test_an_assignment_sets_that_slot_in_this_list_alone_whatever_was_read_before():
    batch = shouting(PROMPTS)
    print(batch[0], batch[1])
    batch[0], batch[1] = "A", "C"
    assert batch.table().value.to_dict() == {10: "A", 20: "C", 30: "D", 40: "B"}
    assert shouting(PROMPTS) == ["C", "A", "D", "B"] and not Path("rlm-labels").exists()


@pytest.mark.parametrize(
    "method", ["to_pandas()", "table()", "counts()", "audit()", "retry()", "correct({10: 'x'})"]
)
@pytest.mark.parametrize("change", ["b.reverse()", "b.append('E')"])
def test_once_it_is_sorted_or_resized_every_method_that_needs_its_records_raises(change, method):
    with pytest.raises(ConfigError, match="no longer line up"):
        exec(f"{change}; b.{method}", {"b": shouting(PROMPTS, fails="a")})


@given(st.lists(st.sampled_from([*CHANGES, "b *= 2"]), max_size=3), st.sets(st.sampled_from("abcd")))
def test_after_any_changes_a_retry_gives_the_right_rows_or_is_refused(changes, fails):
    batch = shouting(PROMPTS, fails)
    for change in changes:
        with suppress(IndexError):
            exec(change, {"b": batch})
    try:
        rows = batch.retry().to_pandas().to_dict()
    except ConfigError:
        assert changes
    else:
        assert rows == PROMPTS.str.upper().to_dict()


def test_a_failure_that_is_put_in_a_slot_is_retried_with_the_prompt_of_that_slot():
    first, second = shouting(["a", "b"]), shouting(["x", "y"], "y")
    first[0] = second[1]
    assert first.retry() == ["A", "B"]


@pytest.fixture
def other():
    """A second server, whose first sub-call gets an empty reply."""
    started = Server()
    started.sub = lambda seen: Say("") if len(started.subs) == 1 else "mended"
    yield started
    started.close()


def own(other):
    models = {"model": "endpoint/big", "sub_model": "endpoint/small"}
    return models | {"api_base": other.url, "api_key": "sk-its-own", "model_options": {"seed": 7}}


def asked(seen):
    return seen.body["model"], seen.headers["authorization"], seen.body["seed"]


@pytest.mark.parametrize(("choice", "model"), [(None, "small"), ("endpoint/big", "big")])
def test_a_retry_after_a_run_asks_that_runs_model(server, other, choice, model):
    other.script(repl(f"llm_batch(['a'], model={choice!r})\nRETURN(1)"))
    rlm("Go.", **own(other))
    assert rlm.last_batch.retry() == ["mended"] and not server.requests
    assert asked(other.subs[1]) == (model, "Bearer sk-its-own", 7)


def test_a_retry_keeps_its_model_and_price_and_follows_new_limits(server, other):
    rlm.configure(**own(other))
    batch = llm_batch(["a"])
    rlm.configure(
        **server.settings | {"price": (1e6, 1e6)}, sub_model=None, api_key="sk-new", model_options={}
    )
    rlm.configure(sub_max_tokens=9000)
    assert batch.retry() == ["mended"] and not server.requests
    assert (*asked(other.subs[1]), other.subs[1].body["max_tokens"]) == (
        "small",
        "Bearer sk-its-own",
        7,
        9000,
    )


def test_a_batch_that_a_runs_limit_refused_can_be_finished_afterwards(server):
    server.script(repl("llm_batch(['a', 'b'])"), repl("RETURN(1)"))
    rlm("Go.", max_calls=1)
    assert rlm.last_batch.retry(max_calls=2) == ["echo a", "echo b"]


def test_a_key_that_ran_out_can_be_replaced(server):
    server.sub = lambda seen: (
        Status(402) if seen.prompt + seen.headers["authorization"][-3:] == "bold" else "ok"
    )
    rlm.configure(api_key="sk-the-old", concurrency=1)
    with pytest.raises(CallError, match="no credit"):
        llm_batch(["a", "b"])
    rlm.configure(api_key="sk-the-new")
    assert rlm.last_batch.retry() == ["ok", "ok"]


@pytest.mark.parametrize("in_run", [True, False])
def test_children_are_retried_with_their_own_models(server, other, in_run):
    if in_run:
        other.script(repl("rlm_batch(['a'], max_depth=1)\nRETURN(1)"))
        rlm("Go.", **own(other))
    else:
        rlm.configure(**own(other))
        rlm_batch(["a"], max_depth=1)
        rlm.configure(**server.settings, sub_model=None)
    assert rlm.last_batch.retry() == ["mended"] and not server.requests
    assert asked(other.subs[1]) == ("big", "Bearer sk-its-own", 7)


@pytest.mark.parametrize("make", ["llm_batch(['a'])", "rlm_batch(['a'], max_depth=1)"])
def test_a_retry_in_a_later_run_counts_against_it_or_is_refused(server, other, make):
    other.script(repl(f"RETURN(len({make}))"))
    rlm("Go.", **own(other))
    batch = rlm.last_batch
    for change in ({"api_base": server.url}, {"api_key": "sk-another"}, {"model_options": {}}):
        for each in (server, other):
            each.script(repl("context.retry()"), repl("RETURN(1)"))
        run = rlm.run("Go.", batch, **own(other) | change)
        assert "Retry it outside the run" in run.iterations[0].cells[0].output
    assert batch.failures[0].kind == "empty" and not server.subs
    other.script(repl("RETURN(list(context.retry()))"))
    run = rlm.run("Go.", batch, **own(other))
    assert (run.value, run.usage.sub.calls) == (["mended"], 1)


def test_a_replayed_batch_is_not_retried_with_another_model(server, other):
    other.script(repl("RETURN(len(llm_batch(['a'])))"))
    rlm.run("Go.", **own(other)).replay()
    with pytest.raises(ConfigError, match="endpoint/small"):
        rlm.last_batch.retry()
    rlm.configure(**own(other))
    assert rlm.last_batch.retry() == ["mended"] and not server.requests
