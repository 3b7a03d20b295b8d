"""A trace says truly what it holds, and its errors can be followed as worded. Every reply here is scripted."""

import datetime
import re
import shutil
from pathlib import Path

import nbformat
import pandas
import pytest

from loopback import repl
from rlm_kernel import Scripted, TraceError, rlm

LARGE = "x" * 2_000_000


def measured(context, code="RETURN(len(context))", **keywords):
    return rlm.run("How long?", context, model=Scripted([repl(code)]), **keywords)


def saved(run, name="t.ipynb"):
    with pytest.warns(UserWarning, match="does not stand alone. It does not hold"):
        return run.save(name)


def code_cells(path):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def sentence(done):
    """The error of a cell, which must be one short sentence."""
    assert not done.ok
    (text,) = done.reply["traceback"]
    assert len(text) < 300 and "\n" not in text and not re.search(r"\. [A-Z]", text), text
    return text


@pytest.mark.parametrize("context", [LARGE, {"due": datetime.date(2026, 1, 2)}], ids=["large", "date"])
def test_save_and_the_top_say_that_the_context_is_not_held(context):
    top = nbformat.read(saved(measured(context)), 4).cells[0].source
    assert "does not hold the context" in top and "the context, outputs" not in top
    assert "the context, outputs" in nbformat.read(measured("x").save("small.ipynb"), 4).cells[0].source


def test_a_file_of_the_contexts_name_beside_a_trace_is_found(kernel):
    Path("data").mkdir()
    Path("data/big.txt").write_text(LARGE)
    first, record, block = code_cells(saved(measured(Path("data/big.txt"))))
    shutil.move("data", "moved")
    assert kernel.run(first).ok
    assert "put big.txt as it was then beside this notebook" in sentence(kernel.run(record))
    shutil.move("moved/big.txt", "big.txt")
    assert kernel.run(record).ok and kernel.value(block) == "2000000"
    assert rlm.load("t.ipynb").replay().value == 2_000_000


def test_each_error_of_the_record_cell_is_one_sentence_that_leads_on(kernel):
    def half(n):
        return n // 2

    run = measured(LARGE, "RETURN(half(len(context)) + offset)", tools=[half], namespace={"offset": 1})
    first, record, block = code_cells(saved(run))
    assert "set context in the first code cell" in sentence(kernel.run(record))
    for supplied, said in [
        ("", "set context in the first code cell"),
        ("context = 'y'", "lacks the fingerprint"),
        ("from pathlib import Path; context = Path('nowhere.txt')", "nowhere.txt"),
        ("context = 'x' * 2_000_000", "the tool half, so define it"),
        ("half = lambda n: n // 2", "offset (int), so define each"),
    ]:
        first += f"\n{supplied}"
        assert kernel.run(first).ok and said in sentence(kernel.run(record))
    assert kernel.run(f"{first}\noffset = 1").ok
    assert "is damaged" in sentence(kernel.run(record.replace('playback("', 'playback("AAAA')))
    assert kernel.run(record).ok and kernel.value(block) == "1000001"


@pytest.mark.full_size
def test_live_takes_effect_without_the_record_cell_and_keeps_the_context(kernel, server):
    server.script(repl("RETURN(llm('a'))"))
    first, record, block = code_cells(saved(rlm.run("Go.", LARGE)))
    Path("big.txt").write_text(LARGE)
    first += "\nfrom pathlib import Path; context = Path('big.txt')"
    assert all(kernel.run(code).ok for code in (first, record, block))
    new = "llm(str(len(context)))"
    assert "set live=True in the first code cell, and run that cell" in sentence(kernel.run(new))
    assert len(server.subs) == 1
    assert kernel.run(first.replace("live = False", "live = True")).ok
    assert kernel.value(new) == "'echo 2000000'"
    assert kernel.run(first).ok and "not recorded" in sentence(kernel.run("llm('b')"))
    assert kernel.run(f"{first}\ncontext = 'y'").ok and "fingerprint" in sentence(kernel.run(record))


def test_a_calls_prompt_and_reply_are_labelled():
    run = measured("x", "RETURN(llm('asked'))", sub_model=Scripted(["said"]))
    assert re.search("(?s)Prompt.*asked.*Reply.*said", nbformat.read(run.save("t.ipynb"), 4).cells[-1].source)


@pytest.mark.parametrize(
    "table",
    [
        "context.topic.value_counts()",
        "context.groupby(['topic', 'n']).size()",
        "pd.crosstab(context.topic, context.n)",
        "pd.crosstab(context.n, context.topic.astype('category'))",
        "pd.crosstab(context.topic, pd.cut(context.n, 2))",
        "context.groupby('topic').agg({'n': ['sum', 'max']})",
        "context.iloc[0:0]",
        "pd.crosstab(context.topic, context.n > 1)",
        "pd.crosstab(context.topic, context.day.dt.date)",
        "pd.crosstab(context.topic, context.day.dt.to_period('M'))",
        "pd.crosstab(context.n, [context.n > 1, context.n], margins=True)",
        "pd.cut(context.n, 2).value_counts()",
        "context.assign(band=pd.cut(context.n, [1, 2, 3]))",
        "context.n.rename(('a', 'b'))",
    ],
)
def test_a_dict_of_tables_is_saved_and_loaded(table):
    rows = pandas.DataFrame({"topic": [*"aab"], "n": [1, 2, 2], "day": pandas.date_range("2026", periods=3)})
    code = f"import pandas as pd\nRETURN({{'rows': context, 'more': [1, {table}], 'total': context.n.sum()}})"
    run = measured(rows, code)
    value = rlm.load(run.save("t.ipynb")).value
    assert list(value) == ["rows", "more", "total"] and (value["more"][0], value["total"]) == (1, 5)
    pandas.testing.assert_frame_equal(value["rows"], rows)
    made, loaded = run.value["more"][1], value["more"][1]
    (pandas.testing.assert_frame_equal if made.ndim == 2 else pandas.testing.assert_series_equal)(
        loaded, made
    )
    assert rlm.load(run.save("bare.ipynb", data=False)).value["rows"].equals(rows)


def test_a_dict_of_tables_as_the_context_replays_from_the_trace():
    context = {"rows": pandas.DataFrame({"n": [1, 2]}), "name": "x"}
    again = rlm.load(measured(context, "RETURN(int(context['rows'].n.sum()))").save("t.ipynb")).replay()
    assert (again.value, again.departure) == (3, None)


def test_a_follow_up_with_new_data_asks_for_the_large_old_context_by_another_name():
    loaded = rlm.load(saved(measured(LARGE, "old = len(context); RETURN(old)")))
    given = {"context": "new", "model": Scripted([repl("RETURN([old, context])")])}
    with pytest.raises(TraceError, match=r"Supply it as earlier_contexts=\[...\]"):
        loaded.ask("And now?", **given)
    assert loaded.ask("And now?", earlier_contexts=[LARGE], **given).value == [2_000_000, "new"]
