"""The loop: what the model is told, what runs, and how a run ends."""

import os
from dataclasses import dataclass
from typing import Literal

import pytest

from loopback import Say, Status, repl
from rlm_kernel import RunError, Scripted, rlm


def test_output_goes_back_to_the_model_until_it_returns(server):
    server.script(
        "A look first.\n" + repl("words = context.split()\nlen(words)"), repl("RETURN(sorted(words))")
    )
    assert rlm("Sort the words.", "pear fig apple") == ["apple", "fig", "pear"]
    assert "gave:\n3" in server.turns[1].prompt
    run = rlm.last
    assert (run.status, run.error, run.query) == ("returned", None, "Sort the words.")
    assert run.variables == {"words": ["pear", "fig", "apple"]}
    assert run.iterations[0].reply.startswith("A look first.")
    assert [iteration.messages for iteration in run.iterations] == [
        seen.body["messages"] for seen in server.turns
    ]


@pytest.mark.parametrize("value", [None, object(), lambda: 1])
def test_the_answer_is_the_object_itself(server, value):
    server.script(repl("RETURN(context[0])"))
    assert rlm("Give it back.", [value]) is value


def test_history_only_grows_at_its_end(server):
    server.script(*[repl(f"print({n})") for n in range(4)], repl("RETURN(n := 0)"))
    rlm("Count.")
    for before, after in zip(server.turns, server.turns[1:], strict=False):
        assert after.texts[: len(before.texts)] == before.texts


def test_the_model_is_told_names_and_types_but_no_values(server):
    server.script(repl("RETURN(secret)"))
    context = "start " + "middle " * 10_000 + "NEEDLE" + " middle" * 10_000
    assert rlm("Read it.", context, namespace={"secret": "swordfish"}) == "swordfish"
    told = "\n".join(server.turns[0].texts)
    assert (
        "secret (str)" in told
        and "140,012 characters" in told
        and "depth 0" in told
        and "1,000 sub-calls" in told
    )
    assert "swordfish" not in told and "NEEDLE" not in told


def test_blocks_stop_at_the_first_error(server):
    server.script(repl("a = 1", "1 / 0", "a = 2"), repl("RETURN(a)"))
    assert rlm("Go.") == 1
    told = server.turns[1].prompt
    assert "ZeroDivisionError" in told and "1 block after that did not run" in told
    assert "rlm_kernel" not in told


def test_python_blocks_run_only_until_a_repl_fence_is_seen(server):
    server.script("```python\na = 1\n```", repl("a += 1"), "```python\na = 99\n```", repl("RETURN(a)"))
    assert rlm("Go.") == 2


def test_a_literal_returned_before_the_output_was_seen_is_held(server):
    server.script(repl("print(len(context))", "RETURN(5)"), repl("RETURN(3)"))
    assert rlm("How long?", "abc") == 3
    assert "held" in server.turns[1].prompt and "3" in server.turns[1].prompt


def test_a_computed_value_in_a_later_block_is_not_held(server):
    server.script(repl("n = len(context); print(n)", "RETURN(n)"))
    assert rlm("How long?", "abc") == 3


def test_three_replies_without_code_fail_the_run(server):
    server.script("The answer is 4.", "FINAL(4)", Say(""))
    with pytest.raises(RunError, match="no code") as raised:
        rlm("Go.")
    assert (raised.value.run.status, raised.value.run.value) == ("failed", None)
    assert raised.value.run is rlm.last


def test_the_last_iteration_is_announced_and_no_answer_is_made_up(server):
    server.turn = repl("print(42)")
    run = rlm.run("Go.", max_iterations=2)
    assert (run.status, run.value, len(server.requests)) == ("max_iterations", None, 2)
    assert ["last iteration" in seen.prompt for seen in server.turns] == [False, True]


def test_reasoning_and_cut_off_code_never_run(server):
    server.script(
        Say("", reasoning=repl("RETURN('thought')")),
        Say("```repl\nRETURN('cut')", finish="length"),
        repl("RETURN('said')"),
    )
    assert rlm("Go.") == "said"
    assert "cut off" in server.turns[2].prompt


@dataclass
class Point:
    x: int
    y: int


@pytest.mark.parametrize(
    ("returns", "wrong", "right", "expected"),
    [
        (int, "'3'", "3", 3),
        (int, "True", "3", 3),
        (Literal["a", "b"], "'c'", "'a'", "a"),
        (list[str], "[1]", "['x']", ["x"]),
        (list[str], "['x'.upper]", "['x']", ["x"]),
        (list, "[Failure(0, 'empty', '')]", "[]", []),
        (Point, "{'x': 1}", "{'x': 1, 'y': 2}", Point(1, 2)),
        ({"type": "integer", "minimum": 5}, "4", "5", 5),
    ],
)
def test_a_value_that_does_not_fit_goes_back_with_the_reason(server, returns, wrong, right, expected):
    server.script(repl(f"RETURN({wrong})"), repl(f"RETURN({right})"))
    assert rlm("Go.", returns=returns) == expected
    assert "RETURN was refused" in server.turns[1].prompt


def test_a_dataframe_can_be_asked_for(server):
    pandas = pytest.importorskip("pandas")
    server.script(repl("RETURN([1])"), repl("RETURN(context[context.a > 1])"))
    found = rlm("Filter.", pandas.DataFrame({"a": [1, 2]}), returns=pandas.DataFrame)
    assert found.a.tolist() == [2]
    pandas.testing.assert_frame_equal(rlm.load(rlm.last.id).value, found)


def test_tools_are_described_and_callable(server):
    def rate(currency: str, day: int = 1) -> float:
        """Euros for one unit."""
        return 0.5

    server.script(repl("RETURN(rate('X') * 4)"))
    assert rlm("Convert.", tools=[rate]) == 2
    assert "rate(currency: str, day: int = 1) -> float`: Euros for one unit." in server.turns[0].prompt


def test_every_block_starts_with_the_true_names_and_the_user_gets_theirs_back(server):
    namespace = {"llm": "the user's", "context": "also the user's"}
    server.script(repl("context = llm = RETURN = None"), repl("RETURN([context, llm('hi')])"))
    assert rlm("Go.", "data", namespace=namespace) == ["data", "echo hi"]
    assert (namespace["llm"], namespace["context"]) == ("the user's", "also the user's")
    assert "RETURN" not in namespace and rlm.last.rebound == []


def test_undo_puts_back_what_was_rebound_or_deleted(server):
    namespace = {"a": 1, "b": 2, "kept": [3]}
    server.script(repl("a = 10; del b; kept.append(4); new = 5; RETURN(new)"))
    run = rlm.run("Go.", namespace=namespace)
    assert run.rebound == ["a", "b"] and run.undo() == ["a", "b", "kept"]
    assert [namespace[name] for name in ("a", "b", "kept", "new")] == [1, 2, [3], 5]


@pytest.mark.parametrize("end", ["FINAL(both)", "SUBMIT(both)", "SUBMIT(answer=both)"])
def test_the_names_of_other_rlms_work_and_are_not_taught(server, end):
    server.script(repl(f"both = [llm_query('a'), *llm_query_batched(['b'])]\n{end}"))
    assert rlm("Go.") == ["echo a", "echo b"]
    assert not any(name in server.turns[0].texts[0] for name in ("llm_query", "FINAL", "SUBMIT"))


@pytest.mark.parametrize(
    ("settings", "absent"), [({"max_calls": 0}, "llm"), ({"max_depth": 1}, "rlm"), ({}, "sandbox")]
)
def test_the_prompt_describes_only_what_the_run_can_use(server, settings, absent):
    server.script(repl("RETURN(1)"))
    rlm("Go.", **settings)
    assert absent not in server.turns[0].texts[0]


def test_instructions_come_from_text_or_markdown_files(server, tmp_path):
    (tmp_path / "house.md").write_text("Use metric units.", encoding="utf-16")
    server.script(repl("RETURN(1)"))
    rlm("Go.", instructions=["Be brief.", "house.md"])
    assert "Be brief.\n\nUse metric units." in server.turns[0].prompt


def test_old_outputs_are_shortened_near_the_window(server):
    server.script(*[repl(f"v{n} = '{n}' * 6000; print(v{n})") for n in range(6)], repl("RETURN(len(v0))"))
    assert rlm("Go on.", context_window=8000) == 6000
    assert max(len("".join(seen.texts)) for seen in server.turns) < 8000 * 3
    last = "\n".join(server.turns[-1].texts)
    assert "Shortened" in last and "Question: Go on." in last and "5" * 6000 in last


def test_a_history_that_overflows_is_shortened_and_the_run_goes_on(server):
    overflow = Status(400, "prompt is too long")
    server.script(repl("print('x' * 15000)"), repl("print(1)"), overflow, repl("RETURN(2)"))
    assert rlm("Go.") == 2
    assert len("".join(server.turns[3].texts)) < len("".join(server.turns[2].texts)) / 2


def test_usage_is_split_and_unknown_is_not_zero(server, monkeypatch):
    server.script(Say(repl("RETURN(llm_batch(['a', 'b']))"), cached=7))
    usage = rlm.run("Go.").usage
    assert (usage.root.calls, usage.sub.calls, usage.total.calls, usage.root.cached_tokens) == (1, 2, 3, 7)
    assert usage.total.cost == pytest.approx((usage.total.input_tokens + 2 * usage.total.output_tokens) / 1e6)
    server.script(Say(repl("RETURN(1)"), usage=False))
    total = rlm.run("Go on.").usage.total
    assert (total.calls, total.input_tokens, total.cost) == (1, None, None)


def test_scripted_replies_are_marked_and_no_trace_dir_writes_nothing():
    run = rlm.run("Go.", model=Scripted([repl("RETURN(1)")]), trace_dir=None)
    assert run.value == 1 and "Scripted" in repr(run) and "Scripted" in run._repr_html_()
    assert run.path is None and not os.path.exists(".rlm")
