"""Whichever way a user goes on with a run, it is that run, and nothing that happened in between is lost."""

import gc
import re

import nbformat
import numpy as np
import pandas as pd
import pytest
from traitlets.config import Configurable

from helpers import another_process, until
from loopback import HANG, repl
from rlm_kernel import RunError, Scripted, TraceError, rlm
from rlm_kernel.magics import RLMMagics
from rlm_kernel.repl.state import history
from rlm_kernel.run.launch import prepare
from rlm_kernel.run.rlm import perform
from rlm_kernel.trace import events as ev
from rlm_kernel.views import format
from rlm_kernel.views.terminal import dialogue


class Model(Scripted):
    """Replies with these blocks in turn."""

    def __init__(self, *blocks):
        super().__init__([repl(block) for block in blocks])


def sales():
    return pd.DataFrame({"amt": [1.0, 2.5]})


def told(run):
    """The variables that a follow-up's model was warned of."""
    said = re.search(r"may no longer hold[^:]*: (.*)\.", run.iterations[0].messages[-1]["content"])
    return said[1].split(", ") if said else []


def polars_frame():
    return pytest.importorskip("polars").DataFrame({"amt": [1.0, 2.0]})


EDITS = {
    "pandas": (sales, "x['amt'] *= 100"),
    "large pandas": (lambda: pd.DataFrame({"amt": np.ones(130_000)}), "x.loc[123_457, 'amt'] += 1"),
    "polars": (polars_frame, "x[0, 'amt'] += 1"),
    "numpy": (lambda: np.ones(3), "x[1] += 1"),
    "large numpy": (lambda: np.ones(130_000), "x[123_457] += 1"),
    "nested": (lambda: {"a": [{"b": sales()}]}, "x['a'][0]['b']['amt'] *= 2"),
    "many records": (lambda: [{"n": 1} for _ in range(4000)], "x[7]['n'] += 1"),
}


@pytest.mark.parametrize("name", ["x", "context"])
@pytest.mark.parametrize("since", ["nothing", "undo", "edit"])
@pytest.mark.parametrize(("make", "edit"), EDITS.values(), ids=EDITS)
def test_a_follow_up_is_told_of_data_that_is_not_as_the_run_left_it(make, edit, since, name):
    value = make()
    given = {"context": value} if name == "context" else {"namespace": {"x": value}}
    run = rlm.run("Go.", model=Model(edit.replace("x", name, 1) + "; RETURN(1)"), trace_dir=None, **given)
    if since == "undo":
        assert run.undo() == [name]
    elif since == "edit":
        exec(edit, {"x": value})
    followed = run.ask("And?", model=Model("RETURN(2)"))
    assert told(followed) == ([] if since == "nothing" else [name])
    is_unchanged = "is unchanged" in followed.iterations[0].messages[-1]["content"]
    assert is_unchanged == (since == "nothing" or name != "context")


def test_it_is_told_of_what_any_earlier_question_made_or_only_read():
    namespace = {"read": [1], "swapped": [1], "unrelated": [1]}
    run = rlm.run("Go.", namespace=namespace, model=Model("made = read + swapped; kept = [0]; RETURN(1)"))
    run = run.ask("And?", model=Model("RETURN(2)"))
    for name in ("read", "made", "unrelated"):
        namespace[name].append(2)
    namespace["swapped"] = [3]
    followed = run.ask("Now?", model=Model("RETURN(3)"))
    assert sorted(told(followed)) == ["made", "read", "swapped"]
    assert told(followed.ask("Again?", model=Model("RETURN(4)"))) == []


def test_it_is_told_of_a_context_that_is_passed_again_as_it_was():
    run = rlm.run("Go.", sales(), model=Model("context['amt'] *= 100; RETURN(1)"))
    assert told(run.ask("And?", context=sales(), model=Model("RETURN(2)"))) == ["context"]


def test_a_run_whose_copies_are_gone_vouches_for_nothing():
    run = rlm.run("Go.", namespace={"x": [1]}, model=Model("RETURN(len(x))"))
    for _ in range(history.KEPT_RUNS):
        rlm("Other.", model=Model("RETURN(0)"), trace_dir=None)
    assert "x" in told(run.ask("And?", model=Model("RETURN(2)")))


def test_the_warning_outlasts_a_stop_and_keeps_the_cache_from_answering(server):
    scale = repl("x['amt'] *= 100; RETURN(1)")
    server.turn = lambda seen: (
        repl(f"RETURN({'no longer' in seen.prompt})") if "And?" in seen.prompt else scale
    )
    assert rlm.run("Go.", namespace={"x": sales()}, cache=True).ask("And?").value is False
    run = rlm.run("Go.", namespace={"x": sales()}, cache=True)
    run.undo()
    assert run.ask("And?", max_cost=0).resume(max_cost=1).value is True


def test_a_rebuild_does_not_pass_over_what_the_user_did_between_two_questions(monkeypatch):
    scale = "context['amt'] *= 100"
    run = rlm.run("Go.", sales(), model=Model(f"{scale}; RETURN(1)"))
    run.undo()
    followed = run.ask("And?", model=Model(scale), max_iterations=1)
    another_process(monkeypatch)
    with pytest.raises(TraceError, match="context had been changed"):
        rlm.load(followed.id).resume(model=Model("RETURN(2)"), max_iterations=2)
    assert "may differ" in " ".join(rlm.load(followed.id).replay().notices)


class Shell(Configurable):
    """As much of a notebook as the magic needs. Its user has a frame."""

    def __init__(self):
        super().__init__()
        self.user_ns = {"sales": sales()}
        self.magic = RLMMagics(self).rlm

    def set_hook(self, *_, **__):
        pass


@pytest.fixture
def notebook(monkeypatch):
    shell = Shell()
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)
    return shell


def stop_half_way(notebook, line="-o total", name="sales"):
    blocks = [f"{name}['amt'] *= 100", f"{name}['done'] = True; RETURN(float({name}.amt.sum()))"]
    notebook.user_ns["model"] = model = Model(*blocks)
    with pytest.raises(RunError):
        notebook.magic(f"{line} --model model --max-iterations 1", "Go.")
    return rlm.last.id, model


FINDS = {
    "id": rlm.load,
    "list": lambda id: next(run for run in rlm.runs() if run.id == id),
    "another path": lambda id: rlm.load(f".rlm/../.rlm/{id}/trace.ipynb"),
}


@pytest.mark.parametrize("find", FINDS.values(), ids=FINDS)
def test_a_run_that_is_found_again_in_its_kernel_finishes_the_users_frame(notebook, find):
    id, _ = stop_half_way(notebook)
    rlm("Something else.", model=Model("RETURN(0)"))
    gc.collect()
    assert find(id).resume(max_iterations=2).value == notebook.user_ns["total"] == 350
    assert notebook.user_ns["sales"].to_dict("list") == {"amt": [100, 250], "done": [True, True]}
    assert find(id).resume().value == 350
    assert find(rlm.last.id).undo() == ["sales"] and notebook.user_ns["sales"].equals(sales())


def test_a_loaded_run_is_followed_up_in_its_own_namespace_and_forked_with_its_own_objects():
    namespace = {"x": sales()}
    id = rlm.run(
        "Go.", namespace=namespace, model=Model("x['amt'] *= 2; RETURN(1)", "x['b'] = 1; RETURN(2)")
    ).id
    rlm("Something else.", model=Model("RETURN(0)"))
    gc.collect()
    assert rlm.load(id).ask("And?").value == 2 and namespace["x"].to_dict("list") == {
        "amt": [2, 5],
        "b": [1, 1],
    }
    assert rlm.load(id).fork(1, code="RETURN(3)").value == 3  # A scripted model is in no trace.


@pytest.mark.parametrize(("line", "name"), [("-o total", "sales"), ("sales -o total", "context")])
@pytest.mark.parametrize("since", ["edit", "undo", "restart"])
def test_a_resume_that_rebuilds_has_the_finished_frame_and_sets_the_variable(
    notebook, monkeypatch, line, name, since
):
    id, model = stop_half_way(notebook, line, name)
    if since == "edit":
        notebook.user_ns["sales"]["mine"] = 1
    elif since == "undo":
        rlm.last.undo()
    else:
        another_process(monkeypatch)
        notebook.user_ns = {"sales": sales()}
    before = notebook.user_ns["sales"].copy()
    resumed = rlm.load(id).resume(max_iterations=2, model=model)
    assert notebook.user_ns["total"] == 350 and notebook.user_ns["sales"].equals(before)
    for each in {name, name if since == "restart" else "sales"}:
        assert resumed.variables[each].to_dict("list") == {"amt": [100, 250], "done": [True, True]}
    assert ".variables" in " ".join(resumed.notices)


def test_a_late_answer_does_not_replace_what_the_variable_has_been_given_since(notebook):
    notebook.user_ns["total"] = "the last answer"
    stop_half_way(notebook)
    first = rlm.last
    assert first.resume(max_iterations=2).value == notebook.user_ns["total"]
    notebook.user_ns["total"] = "mine"
    assert "total holds something else" in " ".join(rlm.last.resume().notices)
    assert notebook.user_ns["total"] == "mine"


def test_recompute_gives_the_variable_the_new_answer_and_a_replay_does_not(notebook, server):
    server.script(repl("RETURN(llm_batch(['a', 'b']).count('yes'))"))
    server.sub = "no"
    notebook.magic("-o n", "Go.")
    run = rlm.last
    for slot in range(2):
        run.batches[0].correct({slot: "yes"})
        assert (run.replay().value, notebook.user_ns["n"]) == (slot + 1, slot)
        assert run.recompute().value == notebook.user_ns["n"] == slot + 1
    server.script(repl("RETURN(7)"))
    notebook.magic("-o n --continue", "Another question.")
    assert run.recompute().value == 2 and notebook.user_ns["n"] == 7


def steered(server, act, **settings):
    """A run of two blocks in which the user does `act` with the steering, as soon as the first has run."""
    server.plays({"Go": [repl("ran.append(1)", "ran.append(2)"), repl("RETURN(ran)")]})
    launch = prepare("Go.", None, settings, namespace={"ran": []})
    launch.tree.views.append(lambda event: act(launch.tree.steering, event))
    return perform(launch)


def step_then_stop(steering, event):
    if isinstance(event, ev.CellEnded):
        steering.stepping = True
    elif isinstance(event, ev.Waiting) and event.reason == "step":
        steering.stop()


@pytest.fixture
def answers(monkeypatch):
    """What the user will type at the prompts of step mode."""
    waiting = []
    monkeypatch.setattr(dialogue, "way_to_ask", lambda *_: lambda _: waiting.pop(0))
    return waiting


@pytest.mark.parametrize("way", ["resume", "another process", "fork"])
@pytest.mark.parametrize("stop", ["button", "quit"])
def test_a_block_that_waited_at_the_stop_waits_again(server, monkeypatch, answers, way, stop):
    if stop == "button":
        run = steered(server, step_then_stop)
    else:
        answers += ["r", "q"]
        run = steered(server, lambda *_: None, step=True)
    given = {}
    if way == "another process":
        another_process(monkeypatch)
        run, given = rlm.load(run.id), {"namespace": {"ran": []}}
    answers += ["q", "s", "r"]
    again = run.fork(2) if way == "fork" else run.resume(**given)
    assert again.status == "interrupted" and len(again.cells()) == 1
    assert again.resume().value == [1] and not answers


def test_step_mode_that_the_user_ended_stays_ended(server, answers):
    answers.append("c")
    run = steered(server, lambda *_: None, step=True, max_iterations=1)
    assert run.resume(max_iterations=2).value == [1, 2]


def test_the_mode_in_which_a_run_was_resumed_is_not_handed_to_its_follow_ups(server, answers):
    rlm.configure(step=True)
    answers += ["c", "q"]
    resumed = steered(server, lambda *_: None, max_iterations=1).resume(max_iterations=2)
    assert resumed.ask("And?", model=Model("RETURN(1)")).status == "interrupted" and not answers


@pytest.mark.parametrize("settings", [{}, {"trace_dir": None}, {"trace_dir": "elsewhere"}])
def test_the_advice_under_a_stopped_lane_resumes_that_lane(server, settings):
    rlm("Something else.", model=Model("RETURN(0)"))
    server.sub = "direct"
    server.turn = lambda seen: repl("RETURN('rlm')" if "llm_batch" in seen.texts[0] else "RETURN('code')")
    lanes = rlm.compare("Which?", "text", max_total_tokens=1, **settings)
    for name, lane in lanes.items():
        advice = re.search(r"rlm\.[^ ]*\.resume", "".join(format.how_to_continue(lane)))[0]
        assert eval(advice)(max_total_tokens=None).value == name


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("stops", [False, True])
def test_a_note_that_the_run_never_sent_goes_with_the_follow_up_once(server, monkeypatch, loaded, stops):
    def act(steering, event):
        if isinstance(event, ev.CellStarted) and ("2" if stops else "RETURN") in event.code:
            steering.note("Mind the gap.")
            if stops:
                steering.stop()

    run, given = steered(server, act), {}
    assert "not delivered" in run.notices[-1]
    if loaded:
        another_process(monkeypatch)
        run, given = rlm.load(run.id), {"namespace": {"ran": []}}
    followed = run.ask("And?", model=Model("RETURN(1)", "RETURN(2)"), **given)
    assert "Mind the gap." in followed.iterations[0].messages[-1]["content"]
    assert "not delivered" not in " ".join(followed.notices)
    assert str(followed.ask("More?").iterations[0].messages).count("Mind the gap.") == 1


def table():
    kinds = pd.Categorical(["a", "b", "a"])
    frame = pd.DataFrame({"kind": kinds, "n": [1, 2, 3]}, index=pd.date_range("2024-01-01", periods=3))
    frame.attrs = {"unit": "kg", "sources": ["one"]}
    return frame


def described(value):
    if isinstance(value, np.ndarray):
        return repr(value), value.flags.writeable, value.dtype.descr
    frame = value.to_frame() if value.ndim == 1 else value
    dtypes = [*frame.dtypes, *(axis.dtype for axis in value.axes)]
    return repr((value, value.axes, [axis.names for axis in value.axes], value.attrs, value.flags, dtypes))


@pytest.mark.parametrize(
    ("make", "code"),
    [
        (table, "x['kind'] = x['kind'].cat.reorder_categories(['b', 'a'])"),
        (table, "x['kind'] = x['kind'].cat.as_ordered()"),
        (table, "x['n'] = x['n'].astype('int32')"),
        (table, "x.attrs['unit'] = 'g'"),
        (table, "x.attrs['sources'].append('two')"),
        (table, "x.attrs = {}"),
        (table, "x.index.name = 'day'"),
        (table, "x.columns.name = 'field'"),
        (table, "x.index.freq = None"),
        (table, "x.flags.allows_duplicate_labels = False"),
        (lambda: table().set_flags(allows_duplicate_labels=False), "x['n'] += 1"),
        (lambda: table().set_index("kind"), "x.index = x.index.reorder_categories(['b', 'a'])"),
        (lambda: table().set_index(["kind", "n"]), "x.index.names = ['k', 'm']"),
        (lambda: table()["n"], "x.name = None"),
        (lambda: table()["n"], "x.attrs['unit'] = 'g'"),
        (lambda: np.arange(4), "x.dtype = 'float64'"),
        (lambda: np.arange(4), "x.dtype = 'int32'"),
        (lambda: np.arange(4), "x[0] = 9; x.flags.writeable = False"),
        (lambda: np.zeros(2, [("a", int)]), "x.dtype.names = ('b',)"),
        (lambda: np.ma.array([1, 2], mask=[False, True]), "x.mask = [True, False]"),
    ],
)
def test_undo_puts_back_what_describes_the_data(make, code):
    namespace = {"x": make()}
    looked = rlm.run("Go.", namespace=namespace, model=Model("repr(x); RETURN(1)"), trace_dir=None)
    run = rlm.run("Go.", namespace=namespace, model=Model(f"{code}; RETURN(1)"), trace_dir=None)
    assert described(namespace["x"]) != described(make())
    assert (looked.variables, run.undo()) == ({}, ["x"]) and described(namespace["x"]) == described(make())


def test_a_change_to_a_librarys_object_is_said_to_be_beyond_undo():
    namespace = {"x": pd.Categorical(["a", "b"])}
    assert "undone" not in str(rlm.run("Go.", namespace=namespace, model=Model("RETURN(len(x))")).notices)
    run = rlm.run("Go.", namespace=namespace, model=Model("x[0] = 'b'; RETURN(1)"))
    assert "your x in place, and that cannot be undone" in run.notices[-1]


@pytest.mark.parametrize("mine", [{}, {"rows": [0]}])
def test_stops_add_nothing_to_what_a_run_is_said_to_have_changed(mine):
    namespace = dict(mine)
    blocks = ["rows = [1]; n = 1000", "rows.append(2); n += 1", "seen = rows * 2", "RETURN(len(seen) + n)"]
    for _ in range(2):  # The second time, the variables are an earlier run's.
        run = rlm.run("Go.", namespace=namespace, model=Model(*blocks), max_iterations=1)
        for limit in range(2, 5):
            run = run.resume(max_iterations=limit)
            assert run.rebound == list(mine)
        assert run.value == 1005


@pytest.mark.parametrize(
    "code",
    [
        "RETURN(len(sales))",
        "def count():\n    return len(sales)\nRETURN(count())",
        "sales = sales.head(); RETURN(1)",
    ],
)
def test_a_saved_run_names_the_variable_that_it_does_not_hold(notebook, code):
    run = rlm.run("Go.", model=Model(code))
    with pytest.warns(UserWarning, match=r"does not stand alone.*sales \(DataFrame\)"):
        top = nbformat.read(run.save("t.ipynb"), 4).cells[0].source
    assert "does not hold these of your own: sales" in top and "holds your data" not in top


@pytest.mark.parametrize(
    ("code", "needs"),
    [
        ("RETURN(len(sales.query('amt > @least')))", ["least", "sales"]),
        ("least = 2; RETURN(len(sales.query(f'amt > @least * {1}')))", ["sales"]),
        ("import duckdb; RETURN(len(duckdb.sql('select * from sales where amt > 2').fetchall()))", ["sales"]),
        ("RETURN(len(['Count @least from sales.']))", []),
    ],
)
def test_a_variable_that_a_query_names_counts_as_read(code, needs):
    pytest.importorskip("duckdb")
    run = rlm.run("Go.", namespace={"sales": sales(), "least": 2}, model=Model(code))
    assert list(run.cells()[0].needs) == needs and run.replay().value == 1


def test_in_a_kernel_two_stops_a_load_an_undo_and_a_follow_up_all_keep_track(kernel, server):
    blocks = [
        "sales['amt'] *= 100; n = 1000",
        "n += 1; llm('a')",
        "n += 1; llm('b'); RETURN(int(sales.amt.sum()))",
    ]
    server.plays({"Go": list(map(repl, blocks)), "And": [repl("RETURN(0)")]})
    kernel.value("import pandas; sales = pandas.DataFrame({'amt': [1, 2]})")
    for prompt, cell in [("a", "%%rlm -o total\nGo."), ("b", "rlm.load(rlm.last.id).resume()")]:
        server.sub = lambda seen, prompt=prompt: HANG if seen.prompt == prompt else "yes"
        request = kernel.start(cell)
        until(lambda prompt=prompt: server.subs and server.subs[-1].prompt == prompt)
        kernel.manager.interrupt_kernel()
        assert not kernel.finish(request).ok
    server.sub = "yes"
    assert kernel.value("rlm.load(rlm.last.id).resume().rebound") == "[]"
    assert kernel.value("total, n, sales.amt.tolist()") == "(300, 1002, [100, 200])"
    assert "Put back: sales." in kernel.run("%rlm undo").text
    assert kernel.run("%%rlm --continue\nAnd?").ok
    assert re.search(r"may no longer hold[^:]*: sales\.", server.requests[-1].prompt)


def test_the_magic_with_a_variable_starts_a_child_when_a_block_calls_it(notebook, server):
    magic = "notebook.magic('-o n --max-depth 1', 'Inner.')"
    server.script(repl(magic, "RETURN(1)"))
    run = rlm.run("Go.", namespace={"notebook": notebook}, max_depth=1)
    assert len(run.children) == 1 and notebook.user_ns["n"] == run.children[0].value
