"""`undo()` puts back what a run rebound or changed in place, and never what the user did since."""

import gc
import sys
import weakref
from collections import Counter, defaultdict
from types import ModuleType

import numpy as np
import pandas as pd
import pytest

from loopback import repl
from rlm_kernel import Scripted, TraceError, rlm
from rlm_kernel.repl.state import history, snapshot

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")


def run(code, context=None, **namespace):
    return in_namespace(namespace, code, context)


def in_namespace(namespace, code, context=None):
    done = rlm.run("Go.", context, namespace=namespace, model=Scripted([repl(f"{code}\nRETURN(1)")]))
    assert done.value == 1
    return done


def frame():
    return pd.DataFrame(
        {"v": [1.0, np.nan], "s": ["a", "b"], "o": [[1], None]}, index=pd.Index([5, 6], name="id")
    )


def shown(value):
    tabular = isinstance(value, pd.DataFrame | pd.Series)
    return (value.to_csv(), str(value.dtypes), value.attrs, value.axes[-1].name) if tabular else repr(value)


@pytest.mark.parametrize(
    ("make", "code"),
    [
        (frame, "x['v'] *= 100"),
        (frame, "x.drop(5, inplace=True)"),
        (frame, "x.iloc[0, 1] = 'z'"),
        (frame, "x.columns = ['a', 'b', 'c']"),
        (frame, "x.columns.name = 'kind'"),
        (frame, "x.index.name = None"),
        (frame, "x['v'] = x['v'].astype('float32')"),
        (frame, "x.attrs['unit'] = 'kg'"),
        (frame, "x.at[5, 'o'].append(2)"),
        (frame, "del x['s']"),
        (lambda: frame()["v"], "x.fillna(0, inplace=True)"),
        (lambda: frame()["v"], "x.name = 'other'"),
        (lambda: np.array([[3.0, np.nan], [1, 0]]), "x.sort()"),
        (lambda: np.arange(4), "x.resize((2, 2))"),
        (lambda: np.array([[1], None], dtype=object), "x[0].clear()"),
        (lambda: [[1], [2]], "y = x[1]; y[0] = 3"),
        (lambda: {"a": {"b": [1]}}, "x['a']['b'] += [2]"),
        (lambda: defaultdict(list), "x['new']"),
        (lambda: Counter(a=1), "x.update('aab')"),
        (lambda: {1, 2}, "x -= {1}"),
        (lambda: bytearray(b"ab"), "x[0] = 0"),
        (lambda: [1], "%time x.append(2)"),
        (lambda: [1], "globals()['x'].append(2)"),
        (lambda: [1], "import threading\nt = threading.Thread(target=lambda: x.pop()); t.start(); t.join()"),
    ],
)
def test_a_change_in_place_is_reported_and_undone(make, code):
    value = make()
    done = run(code, x=value)
    assert shown(value) != shown(make()) and done.rebound == []
    assert (
        "changed data of yours in place: x." in done.notices[-1] and done.notices == rlm.load(done.id).notices
    )
    assert done.undo() == ["x"] and shown(value) == shown(make()) and done.undo() == []


def test_a_polars_frame_is_put_back():
    polars = pytest.importorskip("polars")
    table = polars.DataFrame({"v": [1, 2]})
    assert run("x[0, 'v'] = 9; x.extend(x.head(1))", x=table).undo() == ["x"] and table["v"].to_list() == [
        1,
        2,
    ]


def test_the_context_is_put_back_under_the_users_name_for_it():
    table = frame()
    assert run("context.drop(5, inplace=True)", table, sales=table).undo() == ["sales"] and len(table) == 2
    script = rlm.run("Go.", table, model=Scripted([repl("context.pop('v'); RETURN(1)")]))
    assert script.undo() == ["context"] and shown(table) == shown(frame())


def test_reading_is_no_change():
    values = {
        "a": frame(),
        "b": np.array([np.nan]),
        "c": [float("nan")],
        "d": {"k": {1}},
        "e": frame().groupby("s"),
    }
    done = run("a.describe(); a.index.is_unique; b.sum(); sorted(c); dict(d); e.size()", **values)
    assert len(done.notices) == 1 and "Scripted" in done.notices[0] and done.undo() == []


def test_runs_are_undone_newest_first():
    rows, namespace = [1], {}
    namespace.update(rows=rows, n=1)
    first, second = (in_namespace(namespace, "rows.append(0); n *= 10") for _ in range(2))
    assert (
        second.rebound == ["n"] and second.undo() == ["rows", "n"] and (rows, namespace["n"]) == ([1, 0], 10)
    )
    in_namespace(namespace, "rows.clear(); n = 0")
    assert first.undo() == ["rows", "n"] and (rows, namespace["n"]) == ([1], 1)


@pytest.mark.parametrize(
    ("code", "mine"),
    [
        ("df['v'] *= 100", "df.loc[6, 'v'] = 7"),
        ("df = df.dropna()", "df = df.assign(w=1)"),
        ("df = df.dropna()", "df['w'] = 1"),
        ("df.at[5, 'o'].append({})", "df.at[5, 'o'][-1]['mine'] = 1"),
    ],
)
def test_what_the_user_changed_since_stays(code, mine):
    namespace = {"df": frame(), "other": 1}
    done = in_namespace(namespace, f"{code}; other = 2")
    exec(mine, namespace)
    before = shown(namespace["df"])
    with pytest.warns(UserWarning, match="df has changed since the run"):
        assert done.undo() == ["other"]
    assert shown(namespace["df"]) == before and namespace["other"] == 1


def test_a_librarys_object_that_the_user_changed_since_stays():
    namespace = {"notes": 1}
    done = in_namespace(namespace, "import io; notes = io.StringIO()")
    namespace["notes"].write("by hand")
    with pytest.warns(UserWarning, match="notes has changed since the run"):
        assert done.undo() == []
    assert namespace["notes"].getvalue() == "by hand"


def test_a_follow_up_after_an_undo_has_nothing_to_report_or_undo(server):
    namespace = {"df": [1]}
    server.script(repl("df = [2]; RETURN(1)"), repl("RETURN(len(df))"))
    first = rlm.run("Go.", namespace=namespace)
    first.undo()
    namespace["df"] = [3, 4]
    second = first.ask("And?")
    assert (second.value, second.notices, second.rebound, second.undo()) == (2, [], [], [])
    assert namespace["df"] == [3, 4]


def test_what_an_earlier_run_made_is_not_the_users(server):
    namespace = {"mine": 1}
    server.turn = repl("labels = ['a']; n = 1; RETURN(len(labels))")
    rlm("One.", namespace=namespace)
    second = rlm.run("Two.", namespace=namespace)
    assert (second.rebound, second.notices) == ([], []) and "not overwrite: mine (int)." in server.turns[
        -1
    ].prompt
    namespace["labels"] = ["mine now"]
    assert rlm.run("Three.", namespace=namespace).rebound == ["labels"]


@pytest.mark.parametrize("size", [2, 200_000])
def test_a_variable_that_a_run_made_is_the_users_once_they_edit_it(size):
    namespace = {}
    for code in (f"labels = ['a'] * {size}", "labels[1] = 'b'", "labels.append('c')", "pass"):
        assert in_namespace(namespace, code).undo() == []
    namespace["labels"][0] = "by hand"
    done = in_namespace(namespace, "labels = ['x']")
    assert done.rebound == done.undo() == ["labels"] and namespace["labels"][:2] == ["by hand", "b"]


@pytest.mark.parametrize("answer", ["clean", "(clean, 2)"])
def test_an_answer_is_the_users(answer):
    namespace = {}
    rlm("Go.", namespace=namespace, model=Scripted([repl(f"clean = [1]; RETURN({answer})")]))
    assert in_namespace(namespace, "clean[0] *= 100").undo() == ["clean"] and namespace["clean"] == [1]


def test_a_write_through_a_tables_array_is_undone_though_an_earlier_block_read_it():
    table = frame()
    model = Scripted([repl("len(x)"), repl("x['v'].array[0] *= 100; RETURN(float(x.at[5, 'v']))")])
    done = rlm.run("Go.", namespace={"x": table}, model=model)
    assert done.replay().value == done.value == table.at[5, "v"] == 100
    assert done.undo() == ["x"] and shown(table) == shown(frame())


def test_the_magic_finds_the_newest_run_that_changed_something(kernel, server):
    server.plays({"Cut": [repl("df = df[1:]; RETURN(1)")], "Read": [repl("RETURN(len(df))")]})
    kernel.value("df = original = [1, 2, 3]")
    for question in ("Cut.", "Cut.", "Read."):
        kernel.value(f"%%rlm\n{question}")
    assert [kernel.run("%rlm undo").text for _ in range(3)] == [
        *["Put back: df.\n"] * 2,
        "Put back: nothing.\n",
    ]
    assert kernel.value("df is original") == "True"


def test_past_the_limit_it_says_that_it_cannot_be_undone(monkeypatch):
    monkeypatch.setattr(snapshot, "LIMIT", 100_000)
    big = [{"n": n} for n in range(1000)]
    assert len(run("len(big)", big=big).notices) == 1
    done = run("big[7]['n'] = 0; small.pop()", big=big, small=[1])
    assert "changed your big in place, and that cannot be undone" in done.notices[-1]
    with pytest.warns(UserWarning, match="big cannot be copied"):
        assert done.undo() == ["small"]


@pytest.mark.full_size
def test_copies_are_freed_after_ten_runs():
    namespace = {"array": np.zeros(3)}
    original, done = weakref.ref(namespace["array"]), in_namespace(namespace, "array = None")
    for _ in range(history.KEPT_RUNS):
        gc.collect()
        assert original() is not None
        run("pass")
    gc.collect()
    assert original() is None
    with pytest.raises(TraceError, match="kept for the last 10 runs"):
        done.undo()


def test_a_replay_of_a_replay_starts_from_the_data_as_it_was():
    table = frame()
    code = "x['v'] *= 10; x.at[5, 'o'].append(0); context['v'] += 1; RETURN([float(x.at[5, 'v']), x.at[5, 'o'][:]])"
    done = rlm.run("Go.", table, namespace={"x": table}, model=Scripted([repl(code)]))
    assert done.replay().replay().value == done.value == [table.at[5, "v"], table.at[5, "o"]] == [11, [1, 0]]


@pytest.mark.parametrize("name", ["numpy.random", "matplotlib._pylab_helpers", "pandas", "polars"])
def test_a_module_that_another_thread_is_still_importing_does_no_harm(server, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, ModuleType(name))
    server.script(repl("rows.append(2)", "RETURN(len(rows))"))
    run = rlm.run("Go.", namespace=(mine := {"rows": [1]}))
    assert run.value == 2
    run.undo()
    assert mine["rows"] == [1]
