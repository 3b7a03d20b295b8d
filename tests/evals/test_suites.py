"""Where tasks come from: S-NIAH, Oolong, labelled files and the user's own. Inline rows are model-written."""

import ast
import csv
import json
import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import shared
from rlm_kernel import ConfigError
from rlm_kernel.evals import Task, counting, evaluate, load_tasks, oolong_real, oolong_synth, sniah
from rlm_kernel.evals.labelled import read_labelled
from rlm_kernel.evals.tasks import load
from rlm_kernel.inputs import tables

OWN = [
    {"query": "Which café?", "context": "Café Größe\nis open", "answer": "Größe"},
    {"query": "How many?", "context": ["a", "b"], "answer": 2},
]
LABELLED = {"fruit": ["a pear", "the crème apple, ripe"], "tool": ["a saw", 'the 3" nail']}
SYNTH = [
    {
        "id": at,
        "dataset": dataset,
        "context_len": length,
        "context_window_text": f"Instance: {dataset} {length}",
        "context_window_text_with_labels": f"Instance: {dataset} {length} || Label: GOLD",
        "question": "How many? Give your final answer in the form 'Answer: number'.",
        "answer": f"[{at}]",
        "answer_type": "ANSWER_TYPE.NUMERIC",
    }
    for at, (dataset, length) in enumerate(
        [("spam", 1024), ("trec_coarse", 1024), *[("trec_coarse", 131072)] * 2]
    )
]


def jsonl(items):
    return "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in items)


def write(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def hashes(suite):
    return [(task.id, load(task).hash) for task in suite]


@settings(max_examples=25)
@given(st.integers(2048, 50_000), st.integers())
def test_a_haystack_has_its_length_and_one_whole_needle(length, seed):
    (task,) = sniah(lengths=length, count=1, seed=seed)
    text = task.context()
    assert len(text) == length
    assert re.findall(r"\d+", text) == [task.answer]
    assert re.search(rf"(?m)^The special magic number for \S+ is {task.answer}\.$", text)


def test_the_default_haystacks_take_turns_from_8k_to_256k():
    assert [task.length // 1024 for task in sniah()][:7] == [8, 16, 32, 64, 128, 256, 8]


def test_generated_tasks_stay_the_same_so_that_old_results_resume():
    write("labelled.txt", "".join(f"{label} {text}\n" for label in LABELLED for text in LABELLED[label]))
    assert hashes(sniah(lengths="2K", count=1)) == [("2048-1", "46972dc62a209467ffe2b323")]
    assert hashes(counting("labelled.txt", lengths="2K", count=1)) == [("2048-1", "b44580136d8ede642a7649da")]
    assert hashes(sniah(lengths="2K", count=1, seed=1)) != hashes(sniah(lengths="2K", count=1))


@pytest.mark.full_size
def test_a_haystack_of_100_mb_is_made_only_when_it_is_needed():
    task = sniah(lengths="100M", count=1000)[0]
    assert len(task.context()) == 100 * 2**20


@pytest.mark.parametrize("options", [{"lengths": "101M"}, {"lengths": "8Q"}, {"lengths": []}, {"count": 0}])
def test_bad_haystack_options_are_refused(options):
    with pytest.raises(ConfigError):
        sniah(**options)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (jsonl(OWN), "utf-8-sig"),
        (jsonl(OWN).replace("\n", "\r\n"), "utf-16"),
        (jsonl(OWN), "cp1252"),
        ("\n" + jsonl(OWN).replace("\n", "\n \n").strip(), "utf-8"),
        (json.dumps(OWN, indent=2), "utf-8"),
        (jsonl(OWN).replace('"query"', '"Query"'), "utf-8"),
    ],
)
def test_own_tasks_are_the_same_however_they_were_saved(text, encoding):
    tasks = load_tasks(write("saved.jsonl", text, encoding))
    assert [(task.id, task.query, task.context, task.answer) for task in tasks] == [
        (str(number), *row.values()) for number, row in enumerate(OWN, 1)
    ]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"query": "q", "context": "c", "answer": }', "line 4 is not JSON"),
        ('{"question": "q", "context": "c", "answer": 1}', "line 4: it has no 'query', only question"),
        ('{"query": " ", "context": "c", "answer": 1}', "line 4: its 'query' is empty"),
        ('{"query": "q", "context": "c", "answer": null}', "line 4: its 'answer' is null"),
        (
            '{"query": "q", "context_file": "gone.txt", "answer": 1}',
            "line 4: its context_file .* does not exist",
        ),
        ('{"id": 1, "query": "q", "context": "c", "answer": 1}', "line 4: an earlier row has the id '1'"),
        ('"text"', "line 4: a row must be a JSON object"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(line, said):
    with pytest.raises(ConfigError, match=said):
        load_tasks(write("own.jsonl", f"{jsonl(OWN)}\n{line}\n"))


def test_a_context_file_is_found_from_the_task_file():
    Path("set").mkdir()
    write("set/book.txt", "Once")
    (task,) = load_tasks(write("set/own.csv", "query,context_file,answer\nq,book.txt,0\n"))
    assert (load(task).context, task.answer) == ("Once", "0")


CELL = st.text(st.characters(codec="utf-8", exclude_characters="\r\0"), max_size=20).map("x{}".format)


@settings(max_examples=40)
@given(
    st.lists(st.fixed_dictionaries({"a": CELL, "b": CELL}), min_size=1, max_size=4), st.sampled_from(",;\t")
)
def test_any_rows_come_back_from_jsonl_and_csv(tmp_path_factory, items, delimiter):
    folder = tmp_path_factory.mktemp("rows")
    write(folder / "t.jsonl", jsonl(items))
    with open(folder / "t.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [["a", "b"], *([item["a"], item["b"]] for item in items)]
        )
    for name in ("t.jsonl", "t.csv"):
        assert [row.cells for row in tables.read(folder / name, ["a", "b"]).rows] == items


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.txt", 'fruit a pear\n\ntool a saw\nFruit. the crème apple, ripe\ntool  the 3" nail'),
        ("l.tsv", 'fruit\ta pear\ntool\ta saw\nfruit\tthe crème apple, ripe\ntool\tthe 3" nail\n'),
        (
            "l.txt",
            '__label__fruit a pear\n__label__tool a saw\nfruit the crème apple, ripe\ntool the 3" nail',
        ),
        (
            "l.csv",
            "Things\n\nText;Label\na pear;fruit\n;\na saw;tool\n"
            'the crème apple, ripe;fruit\n"the 3"" nail";tool',
        ),
        ("l.tsv", 'text\tlabel\na pear\tfruit\na saw\ttool\nthe crème apple, ripe\tfruit\nthe 3" nail\ttool'),
        ("l.jsonl", jsonl({"text": text, "label": label} for label in LABELLED for text in LABELLED[label])),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_labelled_file_is_the_same_however_it_was_saved(name, text, encoding):
    assert read_labelled(Path(write(name, text.replace("\n", "\r\n"), encoding)), "text", "label") == LABELLED


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("l.csv", "body,kind\na,b\n", "no header with the columns label, text. The nearest is .*body"),
        ("l.csv", "text,label\na,b\nc,d,e\n", "line 3 has 3 cells"),
        ("l.csv", 'text,label\na,b\n"c,d\ne,f\n', "line 3: its quotes do not pair up"),
        ("l.csv", "text,label\na,b\nc,\n", "line 3: its 'label' is empty"),
        ("l.tsv", "text\tsentiment\ngood\tpos\nbad\tneg\n", "lacks label"),
        ("l.txt", "a one\nb\n", "line 2: it has no 'text'"),
        ("l.txt", "a one\na two\n", "two labels or more"),
        ("l.txt", "a one\nb:c two\n", "line 2: .* cannot read ':'"),
        ("l.txt", "".join(f"word{n} is no label\n" for n in range(60)), "line 51: .* more than 50 labels"),
    ],
    ids=lambda each: each[:20],
)
def test_a_bad_labelled_file_is_named_with_its_cause(name, text, said):
    with pytest.raises(ConfigError, match=said):
        counting(write(name, text))


def test_a_text_that_starts_with_a_quotation_mark_does_not_join_the_rows_of_a_tsv():
    write("l.tsv", 'text\tlabel\n"Best ever\tpos\nAwful\tneg\nOnly 13"\tneg\n')
    assert read_labelled(Path("l.tsv"), "text", "label") == {
        "neg": ["Awful", 'Only 13"'],
        "pos": ['"Best ever'],
    }


@pytest.mark.parametrize("seed", range(5))
def test_counting_answers_agree_with_a_recount_of_the_context(seed):
    truth = {f"thing {n}": ["red", "green", "blue"][n % 3] for n in range(60)}
    suite = counting(
        write("l.txt", "".join(f"{truth[text]} {text}\n" for text in truth)), lengths="1K", seed=seed
    )
    assert "not the official" in suite.caveat
    for task in suite:
        user = "".join(re.findall(r"of user (\d+)", task.query)) or r"\d+"
        counts = Counter(
            truth[text] for text in re.findall(rf"User: {user} \|\| Instance: (.*)", task.context)
        )
        one, other = [*re.findall(r"'(red|green|blue)'", task.query), None, None][:2]
        if task.query.startswith("How many"):
            answer = counts[one]
        elif task.query.startswith("Which"):
            answer = (max if "most" in task.query else min)(set(truth.values()), key=counts.__getitem__)
        else:
            gap = counts[one] - counts[other]
            answer = "more common than" if gap > 0 else "less common than" if gap else "same frequency as"
        assert ast.literal_eval(task.answer) == [answer]
        assert task.scorer(answer, task.answer) == 1


def test_trec_gives_its_six_coarse_labels():
    texts = read_labelled(shared("trec-train.label"), "text", "label")
    assert sum(map(len, texts.values())) == 5452
    assert list(texts)[:2] == ["abbreviation", "description and abstract concept"]
    assert len(texts) == 6


@pytest.fixture(params=["jsonl", "parquet", "repository"])
def synth(request, monkeypatch):
    if request.param == "jsonl":
        return write("synth.jsonl", jsonl(SYNTH))
    pandas = pytest.importorskip("pandas")
    Path("copy/data").mkdir(parents=True)
    pandas.DataFrame(SYNTH).to_parquet(
        file := "copy/data/validation-00000-of-00001.parquet", row_group_size=2
    )
    if request.param == "parquet":
        return file
    monkeypatch.setenv("HF_HOME", str(Path("hf").absolute()))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    pytest.importorskip("datasets")
    # As on the hub, the card declares every column, of which only some are read.
    features = [
        {"name": name, "dtype": "int64" if type(cell) is int else "string"} for name, cell in SYNTH[0].items()
    ]
    write("copy/README.md", f"---\ndataset_info: {json.dumps({'features': features})}\n---\n")
    return "copy"


def test_synth_is_filtered_by_subset_and_length(synth):
    assert [task.id for task in oolong_synth(synth)] == ["0", "1", "2", "3"]
    assert [task.id for task in oolong_synth(synth, max_length="2K")] == ["0", "1"]
    first, second = oolong_synth(synth, subset="trec_coarse", lengths="128K")
    assert (first.id, first.length, first.context) == ("2", 131072, "Instance: trec_coarse 131072")
    assert first.context is second.context
    assert first.scorer(3, first.answer) == 0.75
    with pytest.raises(ConfigError, match=r"No row .* matches subset=\['trec'\]"):
        oolong_synth(synth, subset="trec")


def test_a_filter_that_matches_nothing_says_what_there_is():
    with pytest.raises(ConfigError, match="subsets spam, trec_coarse and the lengths 1024, 131072"):
        oolong_synth(write("synth.jsonl", jsonl(SYNTH)), lengths=131000)


def test_a_gold_that_cannot_be_read_is_refused_before_any_call():
    with pytest.raises(ConfigError, match="line 1: its answer 'spam' cannot be read"):
        oolong_synth(write("synth.jsonl", jsonl([SYNTH[0] | {"answer": "spam"}])))


def test_the_hub_is_read_at_the_commit_that_is_recorded(monkeypatch):
    datasets, hub = pytest.importorskip("datasets"), pytest.importorskip("huggingface_hub")
    asked = []
    monkeypatch.setattr(
        hub, "dataset_info", lambda repository, **_: hub.DatasetInfo(id=repository, sha="abc")
    )
    monkeypatch.setattr(datasets, "load_dataset", lambda path, **how: asked.append((path, how)) or SYNTH)
    assert oolong_synth().revision == "abc"
    ((path, how),) = asked
    assert (path, how["revision"], how["split"]) == ("oolongbench/oolong-synth", "abc", "validation")
    assert "context_window_text_with_labels" not in how["columns"]


def test_the_real_row_is_read_and_filtered():
    (task,) = oolong_real(shared("oolong-real-row.jsonl"), subset="singledoc_rolls", min_length="100K")
    assert (task.answer, task.length) == ("114", 188658)


@pytest.mark.parametrize(
    ("tasks", "said"),
    [
        ([], "no tasks"),
        ([Task("a", "q", "c", 1)] * 2, "have the id 'a'"),
        ([{}], "be a Task"),
        ("x", "takes tasks"),
    ],
)
def test_bad_task_lists_are_refused(tasks, said):
    with pytest.raises(ConfigError, match=said):
        evaluate(tasks)
