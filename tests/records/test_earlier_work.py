"""A batch says when it goes without the earlier work of the user, or dedupe saves less. Replies are scripted."""

from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from helpers import by_record, sent
from loopback import repl
from rlm_kernel import TraceError, llm_map, rlm
from rlm_kernel.cli.traces import clean

NOTICE = "cache=True) applies them"
CODE = repl("RETURN(sum(llm_map('Odd?', context, returns=bool)))")


@pytest.fixture
def said(server, capsys):
    """What a map prints on stderr."""
    server.sub = by_record(lambda _: False)

    def said(records=("a", "b"), instruction="Odd?", **options):
        capsys.readouterr()
        llm_map(instruction, records, returns=bool, **options)
        return capsys.readouterr().err

    return said


def test_a_map_with_no_cache_tells_of_corrections_to_its_records_until_they_are_cleaned(said):
    assert NOTICE not in said()
    rlm.last_batch.correct({0: True})
    assert said().count(NOTICE) == 1 and rlm.last_batch == [False, False]
    assert NOTICE not in said(["b", "c"]) + said(instruction="Even?")
    rlm.configure(cache=True)
    assert NOTICE not in said() and rlm.last_batch == [True, False]
    rlm.configure(cache=False)
    assert CliRunner().invoke(clean, ["--yes"]).exit_code == 0
    assert NOTICE not in said() and not list(Path(".rlm/corrected").glob("*/*"))


def test_a_new_run_is_told_of_corrections_and_neither_a_replay_nor_a_judge_is(said, server, capsys):
    server.script(CODE, CODE)
    (first := rlm.run("How many?", ["a", "b"])).batches[0].correct({0: True})
    again = first.replay()
    first.batches[0].audit(2, judge="endpoint/wise")
    assert again.value == 1 and NOTICE not in capsys.readouterr().err
    (first.path / "events.jsonl").unlink()  # The replay has the correction too.
    assert NOTICE in "".join(rlm.run("How many?", ["a", "b"]).notices)


def test_loading_the_folder_of_a_lone_batch_says_how_to_get_its_answers(said):
    said()
    with pytest.raises(TraceError, match=r"journal of an llm_map that was made outside one.*cache=True"):
        rlm.load(next(Path(".rlm/calls").glob("*/")))


@pytest.mark.parametrize("keys", [["id"], ["id", "shop"]])
def test_dedupe_says_when_only_the_index_sets_rows_apart(said, server, keys):
    frame = pd.DataFrame({"id": [1, 2, 3], "shop": "x", "text": ["a", "a", "b"]}).set_index(keys)
    assert "dedupe" not in said(frame) + said(frame[1:], dedupe=True)
    notice = said(frame, dedupe=True)
    assert "dedupe missed 1 row" in notice
    server.requests.clear()
    advised = eval(notice[notice.index("frame.reset_index") : notice.index("True)") + 5])
    assert "dedupe" not in said(advised, dedupe=True) and len(sent(server)) == 2
