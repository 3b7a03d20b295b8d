"""With default settings, an answer that was paid for is not bought again. Replies are scripted."""

from contextlib import closing
from itertools import count
from typing import Literal

import pandas as pd
import pytest
from click.testing import CliRunner
from person import Session

from helpers import by_record, sent, until
from loopback import HANG, Server, repl
from rlm_kernel import llm, llm_batch, llm_map, rlm
from rlm_kernel.cli.traces import clean

ROWS = [f"row {n}" for n in range(20)]


@pytest.fixture(autouse=True)
def _numbering(server):
    """Never the same answer twice, so that a test can tell whose answer it has."""
    numbers = count(1)
    server.sub = lambda seen: by_record(lambda _: next(numbers), "\n\n" in seen.prompt)(seen)


def test_restart_and_run_all_sends_nothing_and_keeps_the_corrections(server):
    server.script(repl("RETURN(sum(llm_map('In a run.', context, returns=int)))"))
    cells = [
        f"labels = llm_map('Go.', {ROWS}, returns=int)",
        f"others = [rlm('Sum.', {ROWS}), list(llm_batch(['a', 'a'])), [llm('b') for _ in range(3)]]",
    ]
    with closing(Session()) as first:
        first.run("\n".join([*cells, "labels.correct(dict.fromkeys(range(5), 0))"]))
        before = first.value("list(labels), others")
    server.requests.clear()
    with closing(Session()) as second:
        second.run("\n".join(cells))
        assert second.value("list(labels), others") == before and not server.requests
    assert before[0] == [0] * 5 + [*range(6, 21)] and before[1][2] == ["43", "44", "45"]


def test_the_screen_says_that_answers_were_reused_and_how_to_ask_afresh(capsys):
    llm_map("Go.", ROWS, returns=int)
    assert "cache=False" not in capsys.readouterr().err
    llm_map("Go.", ROWS, returns=int)
    assert "reused" in (shown := capsys.readouterr().err) and "cache=False" in shown


def test_the_same_map_twice_in_one_run_is_paid_once_and_five_calls_are_five_samples(server):
    maps = "[list(llm_map('Go.', context, returns=int)) for _ in range(2)]"
    server.script(repl(f"RETURN([*{maps}, [llm('p') for _ in range(5)]])"))
    assert rlm("Twice.", ["a", "b"]) == [[1, 2], [1, 2], list("34567")]
    assert len({llm("q") for _ in range(5)}) == 5


def test_spacing_and_the_order_of_labels_fields_and_columns_are_no_part_of_a_question(server):
    server.sub = by_record(lambda _: {"kind": "x", "size": 1})
    frame, fields = pd.DataFrame({"a": [1, 2], "b": 3}), {"size": {"type": "integer"}}
    one = {"type": "object", "properties": {"kind": {"enum": ["x", "y"]}} | fields}
    other = {"type": "object", "properties": fields | {"kind": {"enum": ["y", "x"]}}}
    first = llm_map("Read it.", frame, returns=one)
    assert llm_map(" Read\n it. ", frame[["b", "a"]], returns=other) == first and len(server.requests) == 1


def test_other_options_and_another_server_of_the_same_model_name_are_asked():
    with closing(Server()) as other:
        other.sub = "elsewhere"
        assert llm_batch(["a"]) == ["1"] and llm_batch(["a"], api_base=other.url) == ["elsewhere"]
    assert llm_batch(["a"], model_options={"seed": 7}) == ["2"] and llm_batch(["a"]) == ["1"]


def test_a_repeat_is_stored_apart_and_a_fresh_answer_takes_the_place_of_the_old():
    def ask(**settings):
        return llm_map("Go.", ["a"], returns=int, **settings)[0]

    assert [ask(), ask(repeat=2), ask(), ask(repeat=2)] == [1, 2, 1, 2]
    assert [ask(cache=False), ask(), ask(repeat=2)] == [3, 3, 2]


def test_a_judge_is_not_served_the_answer_that_it_judges(server):
    server.sub = by_record(lambda _: "a")
    labels = llm_map("Go.", ROWS, returns=Literal["a", "b"], per_call=1, model="endpoint/same")
    server.sub = by_record(lambda _: "b")
    assert labels.audit(10, judge="endpoint/same").accuracy.estimate == 0 and len(server.requests) == 30
    assert llm_map("Go.", ROWS, returns=Literal["a", "b"], model="endpoint/same") == ["a"] * 20


@pytest.mark.parametrize("audit", ["", ".audit(20, judge='endpoint/wise')"])
def test_a_killed_map_or_audit_by_a_model_goes_on_where_it_was(server, audit):
    last, plain = 38 if audit else 18, by_record(lambda _: True)
    server.sub = lambda seen: HANG if len(server.requests) == last + 1 else plain(seen)
    line = f"llm_map('Go.', {ROWS}, returns=bool, per_call=1){audit}"
    with closing(Session(concurrency=1)) as killed:
        killed.start(line)
        until(lambda: len(server.requests) > last)
    server.requests.clear()
    eval(line)
    assert len(server.requests) == 2


def test_clean_keeps_the_answers_of_the_latest_batches(server):
    for row in ROWS[:3]:
        llm_map("Go.", [row], returns=int)
    assert CliRunner().invoke(clean, ["--yes", "--keep", "2"]).exit_code == 0
    server.requests.clear()
    assert llm_map("Go.", ROWS[:3], returns=int) == [4, 2, 3] and sent(server) == ROWS[:1]


def test_what_a_full_disk_held_back_is_written_once_there_is_room(server):
    server.script(repl("labels = llm_map('Go.', context, returns=int)", "RETURN(sum(labels))"))
    with closing(Session()) as user:
        user.run(f"room(3000); run = rlm.run('Sum.', {ROWS}); room(0); run.batches[0].correct({{0: 100}})")
        run_id = user.run("room(); run.batches[0].table(); result = run.id")
    server.requests.clear()
    corrected = [100, *range(2, 21)]
    assert rlm.load(run_id).batches == [corrected] and rlm.load(run_id).replay().value == sum(corrected)
    assert llm_map("Go.", ROWS, returns=int) == corrected and not server.requests
