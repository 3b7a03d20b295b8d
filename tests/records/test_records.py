"""A batch knows its records: what is sent for them, its table, and corrections. All replies are scripted."""

import datetime
import enum
import json
import pickle
from collections import Counter
from decimal import Decimal
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pydantic import BaseModel

from helpers import by_record, sent
from loopback import Say, repl
from rlm_kernel import ConfigError, TraceError, llm_batch, llm_map, rlm

Topic = Literal["refund", "bug", "other"]
TICKETS = pd.Series(["refund it", "a bug", "hello", "a bug"], pd.Index([11, 12, 13, 14], name="ticket"))


def topic(text):
    return next((label for label in ("refund", "bug") if label in text), "other")


@pytest.fixture
def labels(server):
    server.sub = by_record(topic)
    return llm_map("Topic?", TICKETS, returns=Topic)


def test_the_table_has_every_record_beside_its_answer_and_its_call(server):
    server.sub = by_record(lambda text: None if text == "hello" else topic(text))
    server.script(repl("b = llm_map('Topic?', context, returns={'enum': ['refund', 'bug']})", "RETURN(1)"))
    run = rlm.run("Go.", TICKETS, retries=0)
    table = run.variables["b"].table()
    assert list(table) == ["record", "value", "status", "call"] and table.index.equals(TICKETS.index)
    assert table.record.tolist() == TICKETS.tolist()
    assert table.value.tolist() == ["refund", "bug", None, "bug"]
    assert table.status.tolist() == ["answered", "answered", "failed", "answered"]
    calls = {call.id: call for call in run.calls}
    assert all(row.record in calls[row.call].prompt for row in table.itertuples())
    for other in (run, rlm.load(run.id), rlm.load(run.save("t.ipynb")), pickle.loads(pickle.dumps(run))):
        pd.testing.assert_frame_equal(other.batches[0].table(), table)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["a", "b"]),
        pd.RangeIndex(5, 7),
        pd.date_range("2024-03-01", periods=2, tz="Europe/Paris", name="day"),
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.MultiIndex.from_arrays(
            [["x", "y"], pd.to_datetime(["2024-01-01", "2024-01-02"])], names=["k", None]
        ),
        pd.Index([1.5, np.nan]),
        pd.Index([datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)]),
    ],
)
def test_a_loaded_batch_has_its_index_and_is_corrected_by_it(server, index):
    server.sub = by_record(str.upper)
    server.script(repl("b = llm_map('Shout.', context)", "RETURN(1)"))
    batch = rlm.load(rlm.run("Go.", pd.Series(["p", "q"], index)).id).batches[0]
    assert batch.table().index.equals(index) and batch.table().index.names == index.names
    assert batch.correct({index[1]: "mine"}) == ["P", "mine"]


def test_a_correction_goes_by_label_or_else_by_position(labels):
    assert labels.correct({13: "bug", 11: "Other"}) is labels
    assert labels == ["other", "bug", "bug", "bug"] and labels.to_pandas()[13] == "bug"
    assert labels.table().status.tolist() == ["corrected", "answered", "corrected", "answered"]
    assert llm_map("Topic?", list(TICKETS), returns=Topic).correct({np.int64(0): "bug"})[0] == "bug"
    assert labels.correct(pd.Series({12: "refund"}))[1] == "refund"


@pytest.mark.parametrize(
    ("corrections", "said"),
    [
        ({12: "other", 0: "bug"}, "No record has the label 0"),
        ({12: "other", 11: "spam"}, "'spam' for 11 does not fit"),
        (["bug"], "takes {index: value}"),
    ],
)
def test_a_bad_correction_changes_nothing(labels, corrections, said):
    with pytest.raises(ConfigError, match=said):
        labels.correct(corrections)
    assert labels == list(map(topic, TICKETS))


def test_a_repeated_label_or_a_sorted_batch_cannot_be_corrected(labels):
    with pytest.raises(ConfigError, match="2 records have the label 1"):
        llm_map("Topic?", pd.Series(["a", "b"], [1, 1]), returns=Topic).correct({1: "bug"})
    labels.sort()
    for use in (labels.table, lambda: labels.correct({11: "bug"})):
        with pytest.raises(ConfigError, match="reordered"):
            use()


class Size(enum.Enum):
    SMALL = enum.auto()
    LARGE = enum.auto()


class Order(BaseModel):
    size: Size
    total: Decimal
    day: datetime.date


def test_a_structured_correction_comes_back_from_the_cache_as_its_class(server):
    server.sub = by_record(lambda _: {"size": "SMALL", "total": 0.1, "day": "2024-01-02"})
    rlm.configure(cache=True)
    mine = Order(size=Size.LARGE, total=Decimal("12345678901234567.89"), day=datetime.date(2020, 1, 1))
    first = llm_map("Read.", ["a", "b", "c"], returns=Order).correct({0: mine, 2: dict(mine)})
    assert first[0] == first[2] == mine and first[1].total == Decimal("0.1")
    assert llm_map("Read.", ["a", "b", "c"], returns=Order) == first and len(server.requests) == 1


def test_dedupe_asks_once_and_each_row_keeps_its_own_value(server):
    server.sub = by_record(lambda text: [text])
    found = llm_map("List.", ["a", "b", "a", "a"], returns=list[str], dedupe=True)
    assert found == [["a"], ["b"], ["a"], ["a"]] and sent(server) == ["a", "b"] and found[0] is not found[2]
    assert found.correct({2: []}) == [[], ["b"], [], []] and found[0] is not found[2]


def test_with_dedupe_twins_fail_and_are_mended_together(server):
    server.sub = by_record(lambda text: None if text == "a" else 1)
    found = llm_map("Count.", ["a", "b", "a"], returns=int, dedupe=True)
    assert [failure.index for failure in found.failures] == [0, 2]
    server.sub, server.requests = by_record(lambda _: 2), []
    assert found.retry() == [2, 1, 2] and sent(server) == ["a"]


def other_frames():
    import dask.dataframe
    import duckdb
    import polars

    frame = pd.DataFrame({"n": range(100), "text": [f"t{n}" for n in range(100)]})
    yield from (polars.from_pandas(frame), polars.from_pandas(frame).lazy(), duckdb.from_df(frame))
    yield from (pa.Table.from_pandas(frame), pa.RecordBatch.from_pandas(frame))
    yield dask.dataframe.from_pandas(frame, npartitions=3)


def test_any_frame_goes_by_row(server):
    for name in ("polars", "duckdb", "dask.dataframe"):
        pytest.importorskip(name)
    server.sub = by_record(lambda row: f"{row['n']}{row['text']}")
    for frame in other_frames():
        assert llm_map("Join.", frame) == [f"{n}t{n}" for n in range(100)], type(frame)
        with pytest.raises(ConfigError, match="cannot be a DataFrame"):
            llm_batch(frame)


SALES = pd.DataFrame({"town": ["Ayr", "Ely", "Ayr"], "sum": [1, 2, 3]})
MOMENTS = np.array(["2024-01-02T03:04:05", "2024-01-02T03:04:05.000000001", "NaT"], "datetime64[ns]")


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (SALES.groupby("town").sum(), [{"town": "Ayr", "sum": 4}, {"town": "Ely", "sum": 2}]),
        (SALES.groupby("town").size(), [{"town": "Ayr", "value": 2}, {"town": "Ely", "value": 1}]),
        (SALES[:2].set_index("town", drop=False), SALES[:2].to_dict("records")),
        (
            SALES[:2].rename_axis("sum"),
            [{"sum (index 0)": 0, "town": "Ayr", "sum": 1}, {"sum (index 0)": 1, "town": "Ely", "sum": 2}],
        ),
        (TICKETS[:2], ["refund it", "a bug"]),
        (MOMENTS, ["2024-01-02T03:04:05", "2024-01-02T03:04:05.000000001", None]),
        ([{"at": MOMENTS[:1]}, MOMENTS[0] - MOMENTS[0]], [{"at": ["2024-01-02T03:04:05"]}, "PT0S"]),
        (pa.array(["a", "b"]), ["a", "b"]),
        (pa.chunked_array([["a"], ["b"]]), ["a", "b"]),
        (list(pa.array(["a", "b"])), ["a", "b"]),
    ],
)
def test_a_record_is_sent_with_all_of_its_meaning(server, records, expected):
    server.sub = by_record(lambda _: "seen")
    llm_map("Look.", records)
    assert sent(server) == expected


def test_a_named_index_is_described_in_a_context(server):
    server.script(repl("RETURN(1)"))
    rlm("Go.", SALES.groupby("town").sum())
    assert "named ['town'], first labels: ['Ayr', 'Ely']" in server.turns[0].prompt


def test_a_record_with_no_faithful_text_is_never_sent(server):
    class Named:
        def __str__(self):
            return "Ada"

    loop = []
    loop.append(loop)
    server.sub = by_record(str)
    found = llm_map(
        "Look.", ["a", object(), b"\x00", {"photo": b"\x89PNG"}, loop, Named(), lambda: 0]
    ).retry()
    assert [(each.index, each.kind) for each in found.failures] == [(n, "unreadable") for n in range(1, 7)]
    assert len(server.requests) == 1 and "Pass its text" in found[5].message


def test_a_folders_damaged_file_is_unreadable(server):
    pytest.importorskip("mammoth")
    Path("docs").mkdir()
    Path("docs/a.txt").write_text("fine")
    Path("docs/refund.pdf").write_bytes(b"%PDF-1.4\x00\x01 broken")
    server.sub = by_record(str)
    code = "both = llm_map('Look.', context.values()), llm_map('Look.', context.items())"
    server.script(repl(code, "RETURN([[each.kind for each in b.failures] for b in both])"))
    assert rlm("Go.", Path("docs")) == [["unreadable"]] * 2
    assert not any("refund" in seen.prompt for seen in server.subs)


def test_missing_values_are_sent_with_a_notice(server, capsys):
    server.sub = by_record(json.dumps)
    assert llm_map("Look.", ["a", None, np.nan, pd.NA]) == ['"a"', "null", "null", "null"]
    assert "3 of 4 records had a missing value" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("returns", "reply", "expected"),
    [
        (Topic, '103 refund\n110 Bug.\n127 "other"', ["refund", "bug", "other"]),
        (Topic, "Here:\n```\n103: refund\n- 110 - bug\n127. **other**\n```", ["refund", "bug", "other"]),
        (Topic, '{"103": "refund", "110": "bug", "127": "other"}', ["refund", "bug", "other"]),
        (bool, "103 yes\r\n110 false\r\n127 True\r\n", [True, False, True]),
        (float | None, "103 -5\n110 .5\n127 null", [-5, 0.5, None]),
        (Size, "127 LARGE\n103 small\n110 SMALL", [Size.SMALL, Size.SMALL, Size.LARGE]),
    ],
)
def test_brief_answers_come_back_in_lines(server, returns, reply, expected):
    server.sub = reply
    assert llm_map("Go.", ["a", "b", "c"], returns=returns) == expected
    assert "one line for each id" in server.requests[0].prompt and len(server.requests) == 1


@pytest.mark.parametrize(
    ("reply", "finish"),
    [
        ("103 - 5\n110 1", "stop"),
        ("103 2\n103 3\n110 1", "stop"),
        ("103.5\n110 1", "stop"),
        ("110 1\n103 12", None),
    ],
)
def test_a_doubtful_line_is_asked_for_again(server, reply, finish):
    server.sub = lambda seen: Say(reply, finish) if seen.records else "7"
    assert llm_map("Go.", ["a", "b"], returns=int) == [7, 1]


@pytest.mark.parametrize("per_call", [None, 1])
def test_a_map_that_cannot_succeed_stops_early_and_names_the_cause(server, per_call):
    server.sub = "I would rather chat."
    server.script(repl(f"b = llm_map('Go.', context, returns=int, per_call={per_call})", "RETURN(1)"))
    run = rlm.run("Go.", list(map(str, range(5800))), max_calls=6000)
    assert Counter(failure.kind for failure in run.variables["b"].failures) == {"invalid": 5800}
    assert run.usage.sub.calls == len(server.subs) <= 20


def test_a_map_whose_first_records_are_all_bad_goes_on(server):
    server.sub = by_record(lambda text: None if int(text) < 20 else 1)
    rlm.configure(concurrency=1, retries=0)
    assert len(llm_map("Go.", map(str, range(400)), returns=int, per_call=10).failures) == 20


def test_calls_that_the_budget_refused_are_not_counted(server):
    server.sub = lambda seen: "1" if not seen.records else "no"
    server.script(repl("b = llm_map('Go.', context, returns=int)", "RETURN(1)"))
    run = rlm.run("Go.", list(map(str, range(300))), max_calls=30)
    assert run.usage.sub.calls == len(server.subs) == 30


def test_a_run_lists_its_batches_of_every_kind_in_order(server):
    server.sub = by_record(str.upper, instruction=False)
    server.plays(
        {
            "Go": [repl("llm('x'); llm_batch(['a', 'b']); rlm_batch([('Child', 'c')])"), repl("RETURN(1)")],
            "Child": [repl("RETURN([context])")],
        }
    )
    run = rlm.run("Go.")
    assert run.batches == rlm.load(run.id).batches == [["A", "B"], [["c"]]]
    assert run.batches[1].table().call.tolist() == [run.children[0].id]
    with pytest.raises(ConfigError, match="child's own"):
        run.batches[1].correct({0: []})


def test_no_record_gets_into_a_trace_that_is_saved_without_data(server):
    server.sub = by_record(lambda text: None if "3" in text else f"secret answer to {text}")
    server.script(repl("b = llm_map(context.name, context)", "RETURN(1)"))
    data = pd.Series(
        [f"secret {n}" for n in range(5)], [f"secret row {n}" for n in range(5)], name="secret ask"
    )
    run = rlm.run("Go.", data)
    run.batches[0].correct({"secret row 1": "secret correction"})
    server.sub = by_record(lambda _: "secret retry")
    run.batches[0].retry()
    loaded = rlm.load(run.save("bare.ipynb", data=False))
    assert "secret" not in repr(loaded.events) + Path("bare.ipynb").read_text()
    assert "5 of 5 records answered" in Path("bare.ipynb").read_text()
    with pytest.raises(TraceError, match="data=False"):
        _ = loaded.batches
