"""A notebook that gives labels can run again, whatever has happened since. Replies are scripted."""

from pathlib import Path
from typing import Literal

import pandas as pd
import pytest

from helpers import by_record
from rlm_kernel import ConfigError, llm_map, rlm

ROWS = [f"{'abc'[n % 3]} {n}" for n in range(60)]  # Each starts with its true label.
FILE = Path("rlm-labels/topic.jsonl")


@pytest.fixture(autouse=True)
def _always_a(server):
    server.sub = by_record(lambda _: "a")


def label(rows=ROWS, coder="kim"):
    rlm.configure(coder=coder)
    return llm_map("Topic?", rows, returns=Literal["a", "b", "c"], name="topic")


def corrected(batch):
    table = batch.table()
    return dict(table[table.status == "corrected"][["record", "value"]].values)


def test_it_settles_no_dispute_until_its_coder_insists(capsys):
    label().correct({1: "c"}).audit(60, judge={1: "b"}, coder="ann")
    stored = FILE.read_text()
    again = label().correct({1: "c"})
    assert again.failures[0].kind == "disputed" and FILE.read_text() == stored
    assert "insist=True" in capsys.readouterr().err
    assert again.correct({1: "c"}, insist=True)[1] == "c"
    label(coder="ann").correct({1: "b"}, insist=True)
    assert label().correct({1: "c"}, insist=True)[1] == "b"


def test_an_old_change_of_mind_overrules_no_colleague():
    def notebook():
        return label().correct({1: "b"}).correct({1: "c"})

    assert notebook()[1] == notebook()[1] == "c"
    label(coder="bob").correct({1: "b"})
    assert notebook()[1] == "b"


def test_it_leaves_a_later_verdict_of_its_own_coder():
    label().correct({1: "c"}).audit(60, judge={1: "b"}, coder="kim")
    assert label().correct({1: "c"})[1] == "b"


def test_a_coder_may_change_their_mind_back():
    assert label().correct({1: "b"}).correct({1: "c"}).correct({1: "b"})[1] == "b"


def test_an_edited_cell_labels_no_other_record_after_a_sort():
    label().correct({1: "b", 2: "b"})
    assert corrected(label(ROWS[::-1]).correct({1: "b", 2: "c"})) == {"b 1": "b", "c 2": "b"}


def test_a_key_that_was_brought_up_to_date_is_safe_from_the_next_sort():
    label().correct({1: "b"})
    label(ROWS[::-1]).correct({58: "b"})
    assert corrected(label(sorted(ROWS)).correct({58: "b"})) == {"b 1": "b"}


def sheet(size):
    return label().audit(size, judge={}, coder="cy").unchecked.record.str[0].to_dict()


@pytest.mark.parametrize("size", [15, 60])
def test_a_sheet_that_is_read_again_after_a_sort_changes_nothing(capsys, size):
    label().audit(size, judge=(filled := sheet(size)), coder="cy")
    stored = FILE.read_text()
    assert label(sorted(ROWS)).audit(size, judge=filled, coder="cy").checked == size
    assert FILE.read_text() == stored and "now mean other records" in capsys.readouterr().err


def test_a_sheet_that_first_comes_back_after_a_sort_is_refused():
    filled = sheet(15)
    with pytest.raises(ConfigError, match="go by position"):
        label(sorted(ROWS)).audit(15, judge=filled, coder="cy")
    assert not FILE.exists() and label().audit(15, judge=filled, coder="cy").checked == 15


def test_labels_that_were_sorted_with_their_records_are_taken():
    for rows, size in ((ROWS, 20), (sorted(ROWS), 40)):
        audit = label(rows).audit(size, judge={at: row[0] for at, row in enumerate(rows)}, coder="cy")
        assert audit.checked == size and all(rows[at][0] == said for at, said in audit.verdicts.items())


def test_a_label_that_an_edit_has_left_behind_is_reported(capsys):
    rows = pd.Series(ROWS[:3], pd.Index([1001, 1002, 1003], name="id"))
    label(rows).correct({1002: "b", 1003: "c"})
    label(rows[:2])
    assert "changed" not in capsys.readouterr().err
    assert corrected(label(rows.replace("c 2", "c two"))) == {"b 1": "b"}
    assert "1 record of these changed, such as 1003" in capsys.readouterr().err
