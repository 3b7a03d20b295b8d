"""A person's label belongs to a question and a record, and lives in a file that git merges. Replies are scripted."""

import getpass
import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, chdir, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd
import pytest
from click.testing import CliRunner
from person import Session

from helpers import by_record, sent
from loopback import repl
from rlm_kernel import CallError, ConfigError, llm_map, rlm
from rlm_kernel.cli.traces import clean

Topic = Literal["a", "b", "c"]
ROWS = ["one", "two", "three"]
FILE = Path("rlm-labels/topic.jsonl")


@pytest.fixture(autouse=True)
def _always_a(server):
    server.sub = by_record(lambda _: "a")


def label(rows=ROWS, instruction="Topic?", **options):
    return llm_map(instruction, rows, **{"returns": Topic, "name": "topic"} | options)


def lines():
    return list(map(json.loads, FILE.read_text().splitlines()))


@pytest.mark.parametrize(
    "change",
    [
        {"instruction": "Which topic?"},
        {"returns": Literal["c", "b", "a"]},
        {"returns": Literal["a", "b", "c", "d"]},
        {"returns": str},
        {"model": "endpoint/other"},
        {"system": "Be brief."},
        {"cache": False},
        {"repeat": 2},
    ],
)
def test_under_a_name_a_label_outlives_any_change_and_the_model_is_still_asked(server, change):
    label().correct({1: "b"})
    server.requests.clear()
    again = label(["new", "two", "three", "one"], **change)
    assert again == ["a", "b", "a", "a"] and again.table().status[1] == "corrected"
    assert ("two" in sent(server)) == (change != {"returns": Literal["c", "b", "a"]})


def test_without_a_name_the_question_is_the_instruction_and_a_batch_says_how_to_take_labels_up(capsys):
    label(name=None).correct({1: "b"})
    assert label(name=None, instruction=" Topic?\n") == ["a", "b", "a"]
    label(["other"], name=None, instruction="Mood?"), label(name=None, returns=Literal["a"], instruction="A?")
    assert "name=" not in capsys.readouterr().err
    assert label(name=None, instruction="Which topic?") == ["a"] * 3
    name = capsys.readouterr().err.split("name='")[1].split("'")[0]
    assert label(name=name, instruction="Which topic?") == ["a", "b", "a"]


@pytest.mark.parametrize("name", ["Topic", "topic?", "../topic", "тема"])
def test_a_question_of_a_similar_name_has_its_own_labels(name):
    label().correct({0: "b"}), label(name=name).correct({1: "c"})
    assert (label(), label(name=name)) == (["b", "a", "a"], ["a", "c", "a"])
    assert len(list(FILE.parent.glob("*.jsonl"))) == 2


def test_a_label_that_no_longer_fits_is_kept_and_brings_back_none_that_it_replaced():
    label().correct({0: "b"}).correct({0: "c"})
    assert label(returns=Literal["a", "b"])[0] == "a" and label()[0] == "c"


def test_a_colleagues_label_that_no_longer_fits_does_not_hide_a_new_one():
    label(coder="ann").correct({0: "c"})
    label(returns=Literal["a", "b"], coder="bo").correct({0: "b"})
    assert label(returns=Literal["a", "b"])[0] == "b"


def test_identical_records_share_a_label_and_correct_says_how_many_rows_it_changed(capsys):
    rows = pd.Series(["twin", "one", "twin"], index=[7, 8, 9])
    assert label(rows).correct({7: "b"}) == ["b", "a", "b"] == label(rows[::-1])
    assert "Corrected 2 rows" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="records 7 and 9 are identical"):
        label(rows).correct({8: "c", 7: "a", 9: "c"})
    assert label(rows) == ["b", "a", "b"]


def test_a_line_has_the_hash_value_coder_time_and_how_and_the_file_only_grows():
    batch = label().correct({2: "b"})
    before = FILE.read_bytes()
    batch.correct({2: "c"}), label(coder="ann").correct({0: "c"})
    assert FILE.read_bytes().startswith(before) and b"three" not in before
    assert lines()[0].keys() == {
        "question",
        "record",
        "value",
        "coder",
        "time",
        "how",
        "wording",
        "choices",
        "row",
        "call",
    }
    assert [(each["value"], each["coder"], each["how"]) for each in lines()[1:]] == [
        ("c", getpass.getuser(), "picked"),
        ("c", "ann", "picked"),
    ]


@pytest.mark.parametrize(
    ("settings", "folder"),
    [({}, "rlm-labels"), ({"trace_dir": "mine"}, "mine/labels"), ({"labels_dir": "team"}, "team")],
)
def test_labels_live_in_their_folder_which_clean_never_touches(settings, folder):
    rlm.configure(**settings)
    label().correct({0: "b"})
    before = Path(folder, FILE.name).read_bytes()
    assert "1 other batch" in CliRunner().invoke(clean, ["--yes"]).output
    assert Path(folder, FILE.name).read_bytes() == before and label() == ["b", "a", "a"]


SAVED = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "no last newline": bytes.rstrip,
    "blank lines and indents": lambda data: data.replace(b"\n", b" \n\n  "),
    "lines in another order": lambda data: b"".join(data.splitlines(keepends=True)[::-1]),
    "two copies joined": lambda data: (b"\xef\xbb\xbf" + data) * 2,
}


@pytest.mark.parametrize("saved", SAVED)
def test_a_file_that_an_editor_saved_is_read_and_added_to(saved):
    label().correct({0: "c"}).correct({0: "b"})
    FILE.write_bytes(SAVED[saved](FILE.read_bytes()))
    assert label().correct({2: "c"}) == ["b", "a", "c"] == label()


@pytest.mark.parametrize("line", ["one,b", '{"record": "x"}', "[]", '{"question": "topic", "rec'])
def test_a_line_that_is_no_label_is_named_before_anything_is_bought(server, line):
    label().correct({0: "b"})
    FILE.write_text(f"{FILE.read_text()}{line}\n")
    server.requests.clear()
    with pytest.raises(ConfigError, match=r"Line 2 of .*topic.jsonl is not a label"):
        label(["new"])
    assert not server.requests and label(name=None) == ["a"] * 3


def test_a_label_from_a_clock_that_is_ahead_can_still_be_overruled():
    for coder in ("ann", "bo"):
        label(coder="ann").correct({0: "b"})
        FILE.write_text(json.dumps(lines()[-1] | {"time": "2200-01-01T00:00:00Z"}))
        assert label(coder=coder).correct({0: "c"})[0] == "c" == label()[0]


def git(*words, check=True):
    names = ["-c", "user.name=Coder", "-c", "user.email=coder@example.com"]
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", *names, *words], check=check, capture_output=True, env=environment)


def commit():
    git("add", "--all"), git("commit", "-m", "Label", "--allow-empty")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize(
    "start", ["no file", "a shared file", "no attributes", *list(SAVED)[:1], "bom", "no last newline"]
)
def test_git_merges_two_coders_files_and_where_they_differ_the_slot_is_disputed_until_corrected(start):
    rows, trouble = [*ROWS, "four", "five"], SAVED.get(start)
    git("init", "ann")
    with chdir("ann"):
        if start != "no file":
            label(["old"], coder="ann").correct({0: "c"})
        if start == "no attributes":
            FILE.with_name(".gitattributes").write_text("# Git leaves its markers of a conflict.\n")
        commit()
    git("clone", "ann", "bo")
    for coder, given in {"bo": {1: "c", 2: "b", 3: "c"}, "ann": {0: "b", 2: "b", 3: "b"}}.items():
        with chdir(coder):
            batch = label(rows, coder=coder).correct(given)
            if trouble and coder == "bo":
                FILE.write_bytes(trouble(FILE.read_bytes()))
            commit()
    with chdir("ann"):
        git("pull", "--no-rebase", "--no-edit", "../bo", check=start != "no attributes")
        with pytest.raises(CallError, match=r"disputed.*bo gave 'c' and ann gave 'b'"):
            batch.counts()
        for each in (batch.retry(), label(rows)):
            assert each[:3] == ["b", "c", "b"] and [(lost.index, lost.kind) for lost in each.failures] == [
                (3, "disputed")
            ]
        assert batch.correct({3: "a"}) == ["b", "c", "b", "a", "a"]
        commit()
    with chdir("bo"):
        git("pull", "--no-rebase", "--no-edit")
        assert label(rows) == ["b", "c", "b", "a", "a"]


def test_a_label_that_a_coder_has_seen_is_overruled_and_one_that_they_have_not_is_disputed():
    early = label(coder="bo")
    label(coder="ann").correct({0: "b", 1: "b"})
    assert early.correct({0: "c"})[0].kind == "disputed"
    assert early.correct({0: "c", 1: "c"}, insist=True) == ["c", "c", "a"] == label()


@dataclass
class Reading:
    topic: Topic
    note: str


def test_a_verdict_on_one_field_outlives_a_new_answer_for_the_others(server):
    server.sub = by_record(lambda _: {"topic": "a", "note": "old"})
    with closing(Session()) as user:
        user.run("import dataclasses; fields = {'topic': Literal['a', 'b', 'c'], 'note': str}")
        user.run("Reading = dataclasses.make_dataclass('Reading', fields.items())")
        user.run(
            "llm_map('Topic?', ['one'], returns=Reading, name='topic').audit(field='topic')", lambda _: 2
        )
    server.sub = by_record(lambda _: {"topic": "c", "note": "new"})
    assert label(["one"], "Read.", returns=Reading) == [Reading("b", "new")]


CODE = "from typing import Literal\nlabels = llm_map('Topic?', context, returns=Literal['a', 'b', 'c'])"


def test_in_a_run_the_advice_is_a_follow_up_that_takes_the_labels_up(server):
    def obey(seen):
        name = re.search(r"name='[^']+'", seen.question)[0]
        return repl(f"{CODE[:-1]}, {name})", "RETURN(list(labels))")

    label(name=None, instruction="Which topic?").correct({1: "b"})
    server.script(repl(CODE, "RETURN(list(labels))"), obey)
    run = rlm.run("Label.", ROWS)
    advice = re.search(r'run\.ask\(".*"\)', "".join(run.notices))[0]
    assert (run.value, eval(advice).value) == (["a"] * 3, ["a", "b", "a"])


def test_three_processes_correct_one_run_and_each_sees_all(server):
    server.script(repl(CODE, "RETURN(1)"))
    run = rlm.run("Label.", [f"row {n}" for n in range(30)])
    with ExitStack() as stack:
        users = [stack.enter_context(closing(Session())) for _ in range(2)]
        for user in users:
            user.run(f"batch = rlm.load({run.id!r}).batches[0]")
        for first, user in enumerate(users, 1):
            user.start(f"for at in range({first}, 30, 3): batch.correct({{at: 'b'}})")
        for at in range(0, 30, 3):
            run.variables["labels"].correct({at: "b"})
        for user in users:
            user.finish()
        assert [user.value("batch.to_pandas().tolist()") for user in users] == [["b"] * 30] * 2
    saved = run.save("saved.ipynb")
    shutil.rmtree("rlm-labels"), shutil.rmtree(".rlm")
    assert rlm.load(saved).batches == [["b"] * 30]


NANOSECONDS = pd.to_datetime([1, 2, 3], unit="ns")
INDEXES = {
    "intervals": pd.interval_range(0, 3),
    "bins": pd.CategoricalIndex(pd.cut([1, 5, 9], 3)),
    "spans of time": pd.interval_range(pd.Timestamp("2024-01-01"), periods=3, closed="left"),
    "nanoseconds": NANOSECONDS,
    "nanoseconds in a zone": NANOSECONDS.tz_localize("Europe/Oslo"),
    "durations": pd.to_timedelta([1, 2, 3], "ns"),
    "two levels": pd.MultiIndex.from_arrays([list("xxy"), pd.interval_range(0, 3)]),
    "others repeated": pd.Index(["x", "y", "x"]),
}


def loaded(server, index):
    server.script(repl(CODE, "RETURN(1)"))
    return rlm.load(rlm.run("Label.", pd.Series(ROWS, index)).id).batches[0]


@pytest.mark.parametrize("kind", INDEXES)
def test_a_loaded_batch_is_corrected_by_the_labels_of_its_records_index(server, kind):
    index = INDEXES[kind]
    found = loaded(server, index).correct({index[1]: "b"}).to_pandas()
    assert list(found.items()) == list(zip(index, "aba", strict=True))


def test_a_label_that_the_index_repeats_is_corrected_by_position(server):
    batch = loaded(server, pd.Index([2, 2, 0]))
    with pytest.raises(ConfigError, match="such as 0 or 1, with positions=True"):
        batch.correct({2: "b"})
    assert batch.correct({1: "b"}, positions=True).correct({0: "c"}) == ["a", "b", "c"]


@pytest.mark.parametrize("positions", [False, True])
@pytest.mark.parametrize("rows", [ROWS[::-1], ["zero", *ROWS]])
def test_a_cell_of_corrections_that_runs_again_after_a_sort_labels_no_other_record(capsys, rows, positions):
    label().correct({0: "b"}, positions=positions)
    again = label(rows).correct({0: "b", rows.index("two"): "c"}, positions=positions)
    assert again == [{"one": "b", "two": "c"}.get(row, "a") for row in rows]
    assert "Left out 1 correction, such as that of 0" in capsys.readouterr().err
    assert again.correct({0: "b"}, positions=positions, insist=True)[0] == "b"


def test_the_same_key_corrects_a_record_of_other_data():
    label().correct({0: "b"})
    assert label(["four", "five"]).correct({0: "b"}) == ["b", "a"]
