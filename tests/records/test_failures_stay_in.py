"""A failure reaches no model and no answer, as itself or as text."""

import json
import pickle
import pprint
import shutil
import textwrap

import pytest

from helpers import command
from loopback import RESET, Say, Status, repl
from rlm_kernel import BudgetError, CallError, ConfigError, llm, llm_batch, llm_map, rlm, rlm_batch

np = pytest.importorskip("numpy")
pd = pytest.importorskip("pandas")


@pytest.fixture
def batch(server):
    server.sub = lambda seen: Status(400, "It broke.") if seen.prompt == "bad" else seen.prompt
    found = llm_batch(["a", "bad", "b"])
    server.requests.clear()
    return found


TEXTS = [
    str,
    ascii,
    "{}".format,
    pprint.pformat,
    lambda b: json.dumps(b, default=repr),
    lambda b: json.dumps(json.dumps({"all": [b]}, default=repr)),
    lambda b: "\n".join(map(repr, b)),
    lambda b: str({"parts": (list(b),)}),
    lambda b: textwrap.fill(str(b), 25),
    lambda b: str(b)[:45],
    lambda b: str(pickle.loads(pickle.dumps(b))),
    lambda b: pd.DataFrame({"x": list(b)}).to_json(),
    lambda b: pd.DataFrame({"x": list(b)}).to_csv(),
    lambda b: pd.DataFrame({"x": list(b)}).to_string(),
    lambda b: str(np.array(list(b))),
]
SENDS = [
    llm,
    lambda text: llm("Go.", system=text),
    lambda text: llm_batch(["fine", {"prompt": "Go.", "input": {"deep": [text]}}]),
    lambda text: llm_map(text, ["a"]),
    lambda text: llm_map("Go.", [{text: 1}]),
    lambda text: llm_map("Go.", pd.DataFrame({"x": [text]})),
    rlm,
    lambda text: rlm("Go.", text),
    lambda text: rlm("Go.", {"notes": text}),
    lambda text: rlm("Go.", instructions=text),
    lambda text: rlm_batch([text]),
    lambda text: rlm_batch([("Go.", {"notes": [text]})]),
    lambda text: rlm_batch(["Go."], instructions=text),
]


@pytest.mark.parametrize("write", TEXTS)
def test_text_made_from_a_failure_is_not_sent(server, batch, write):
    for send in SENDS:
        with pytest.raises(CallError, match=r"Item 1 .*It broke"):
            send(f"Combine: {write(batch)}")
    assert not server.requests and rlm.last_batch is batch


def test_a_record_that_holds_a_failure_is_not_sent(server, batch):
    class Hidden:
        def __init__(self):
            self.held = batch

    with pytest.raises(CallError, match="It broke"):
        llm_map("Go.", [Hidden()])


def test_data_that_quotes_some_other_failure_is_sent(server, batch):
    print(batch)
    log = "Failure(index=987654, kind='timeout', message='It hung.')"
    report = f"{batch.failures[0].kind}: {batch.failures[0].message}"
    assert [llm(log), llm(report)] == [log, report]


def test_the_root_reads_printed_failures_and_cannot_give_them_to_a_child(server, batch):
    blocks = ["print(b)\nb.failures", "rlm('Go.', b)", "rlm('Go.', str(b), max_depth=1)", "rlm(f'Go {b}')"]
    server.script(*map(repl, ["b = llm_batch(['a', 'bad'])\n" + blocks[0], *blocks[1:], "RETURN(b[0])"]))
    assert rlm("Go.") == "a" and not rlm.last.children
    assert server.turns[1].prompt.count("Failure(index=1, kind='rejected'") == 2
    assert all("CallError: Item 1 has no answer" in turn.prompt for turn in server.turns[2:])


SETUP = """
import collections, dataclasses, types, numpy as np, pandas as pd, pydantic
b = list(llm_batch(['a', 'bad']))
Slotted = dataclasses.make_dataclass('Slotted', ['x'], slots=True)
class Model(pydantic.BaseModel, extra='allow'):
    x: list
class Own:
    def __init__(self, x): self.x = x
class Private:
    def __init__(self, x): self._x = x
deep = b
for _ in range(50): deep = [deep]
loop = [b]; loop.insert(0, loop)
"""
ANSWERS = [
    "rlm.last_batch",
    "{'all': (b,)}",
    "Slotted(b)",
    "Model(x=b)",
    "Model(x=[], more=b)",
    "{Own(b)}",
    "{Own(b): 1}",
    "{repr(b[1]): 1}",
    "collections.deque(b)",
    "collections.UserDict(x=b)",
    "types.SimpleNamespace(x=b)",
    "{1: b}.values()",
    "np.array(b)",
    "np.array([str(b)])",
    "pd.Series(b)",
    "pd.DataFrame({'x': [b]})",
    "pd.DataFrame({'x': [str(b)]})",
    "pd.Series(b).value_counts()",
    "f'Found {b}'",
    "iter(b)",
    "(each for each in b)",
    "Private(b)",
    "deep",
    "loop",
]


@pytest.mark.parametrize("where", ["here", "typed", "child", "sandbox"])
def test_an_answer_that_holds_a_failure_goes_back_to_the_model(server, batch, where):
    if where == "sandbox" and not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    server.script(repl(SETUP), *(repl(f"RETURN({answer})") for answer in ANSWERS), repl("RETURN(b[0])"))
    options = {
        "max_iterations": 40,
        "sandbox": where == "sandbox",
        "returns": str if where == "typed" else None,
    }
    assert (rlm_batch(["Go."], **options)[0] if where == "child" else rlm("Go.", **options)) == "a"
    for answer, turn in zip(ANSWERS, server.turns[2:], strict=True):
        assert "the answer holds a failed call. Item 1" in turn.prompt and ".retry()" in turn.prompt, answer


def test_the_command_answers_once_the_model_has_retried(server):
    replies = iter([Say(""), "fine"])
    server.sub = lambda seen: next(replies)
    server.script(repl("b = llm_batch(['a'])\nRETURN(b)"), repl("RETURN(b.retry())"))
    done = command("rlm", "Go.")
    assert (done.returncode, done.stdout) == (0, '["fine"]\n')


CONVERSIONS = [
    "df['x'] = b",
    "df.loc[:, 'x'] = b",
    "df.assign(x=b)",
    "df.copy().insert(0, 'x', b)",
    "pd.Series(b)",
    "pd.Index(b)",
    "pd.DataFrame({'x': b})",
    "pd.DataFrame(b)",
    "np.array(b)",
    "np.asarray(b, dtype=object)",
]


@pytest.mark.parametrize("code", CONVERSIONS)
def test_a_batch_with_failures_cannot_become_a_column(batch, code):
    names = {"np": np, "pd": pd, "df": pd.DataFrame({"n": [1, 2, 3]})}
    for broken in (batch, batch[:]):
        with pytest.raises(CallError, match=r"1 of 3 .* It broke.*errors='na'"):
            exec(code, names | {"b": broken})
    exec(code, names | {"b": llm_batch(["a", "b", "c"])})
    assert batch.to_pandas(errors="na").count() == 2


def test_what_the_manual_says_cannot_notice_a_failure(batch):
    column, groups = pd.Series(list(batch)), [0, 1, 1]
    assert len(batch) == column.size == column.count() == column.notna().sum() == len(column.dropna()) == 3
    assert not column.isna().any() and column.fillna("z")[1] is batch[1]
    assert column.groupby(groups).count().tolist() == [1, 2] and column.groupby(groups).first()[1] is batch[1]
    assert column.value_counts().tolist() == [1, 1, 1] and not column.duplicated().any()
    assert column.isin(["a", "b"]).tolist() == [True, False, True]
    assert pd.isna(column.str.upper()[1]) and pd.isna(column.str.contains("a")[1])


@pytest.mark.parametrize("mend", ["", ".retry()"])
@pytest.mark.quick_cases(1)
def test_a_run_says_that_its_count_may_hold_a_failure(server, mend):
    replies = iter(["yes", Say(""), "yes"])
    server.sub = lambda seen: next(replies)
    count = "RETURN(int(pandas.Series(list(b)).count()))"
    server.script(repl(f"import pandas\nb = llm_batch(['a', 'b']){mend}\n{count}"))
    done = command("rlm", "Go.")
    assert done.stdout == "2\n"
    assert ("1 of 2 records failed, so this answer may be incomplete" in done.stderr) == (not mend)


def test_retry_refuses_an_unknown_limit_even_with_nothing_to_ask(server):
    server.sub = "fine"
    with pytest.raises(ConfigError, match="not max_cots"):
        llm_batch(["a"]).retry(max_cots=3)


@pytest.mark.full_size
def test_the_model_reads_why_a_batch_is_no_column(server, batch):
    convert = repl("import pandas; column = pandas.Series(llm_batch(['bad']))")
    server.script(convert, convert, repl("RETURN(1)"))
    assert command("rlm", "Go.").returncode == 0
    assert all("would count them as values" in turn.prompt for turn in server.turns[1:])


@pytest.mark.parametrize("model", ["endpoint/scripted", "openai/scripted", "anthropic/scripted"])
@pytest.mark.parametrize(
    ("fault", "charged"),
    [(Status(504), True), (Status(524), True), (Status(408), True), (RESET, True), (Status(503), False)],
)
def test_a_request_whose_reply_was_lost_is_charged_at_its_worst(server, model, fault, charged):
    server.sub = fault
    rlm.configure(model=model, retries=0, concurrency=1, max_total_tokens=3000, sub_max_tokens=1000)
    if charged:
        with pytest.raises(BudgetError, match="3,000 of max_total_tokens=3,000 are spent"):
            llm_batch(["x"] * 5)
    else:
        llm_batch(["x"] * 5)
    assert len(server.requests) == (3 if charged else 5)
