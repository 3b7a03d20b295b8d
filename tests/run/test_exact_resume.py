"""After a stop at any point, `resume()` gives what an unstopped run gives, or refuses before it runs anything."""

import importlib
import os
import random
import signal
import sqlite3
import sys
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from helpers import another_process, seconds_that_end_when, sized, until
from loopback import HANG, repl
from rlm_kernel import TraceError, rlm
from rlm_kernel.repl.state import history, snapshot

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")


class Stopper:
    """Answers each sub-call with its prompt, and interrupts this process at those whose numbers are in `at`."""

    def __init__(self, server):
        self.at, self.answered, self._count = set(), Counter(), 0
        server.sub = self

    def __call__(self, seen):
        self._count += 1
        if self._count in self.at:
            os.kill(os.getpid(), signal.SIGINT)
            return HANG
        self.answered[seen.prompt] += 1
        return seen.prompt


def stopped(server, blocks, *, at=1, context=None, **options):
    """A run of these blocks, one for each iteration, that was interrupted at a sub-call."""
    server.plays({"Go": [repl(block) for block in blocks]})
    Stopper(server).at = {at}
    with pytest.raises(KeyboardInterrupt):
        rlm("Go.", context, concurrency=1, **options)
    return rlm.last


@dataclass
class Ledger:
    total: int = 0
    lines: list = field(default_factory=list)


def users_data():
    frame = pd.DataFrame({"n": [1, 2, 3], "x": [1.5, np.nan, 4.0], "tags": [["a"], [], ["b"]]})
    array = np.arange(6.0)
    return {
        "df": frame,
        "tables": {"main": frame},
        "column": pd.Series([1, 2, 3], name="c"),
        "array": array,
        "view": array[2:],
        "items": [3, 1, 2],
        "nested": {"a": {"n": 1, "list": [1]}, "b": ({"n": 2},)},
        "seen": {1},
        "queue": deque([1, 2], maxlen=4),
        "ordered": OrderedDict(a=1, b=2),
        "ledger": Ledger(),
        "scale": 2,
    }


def plain(value):
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.to_csv() + str(value.dtypes)
    return repr(sorted(value) if isinstance(value, set) else value)


PRELUDE = """
import random, itertools
import numpy as np
random.seed(1); np.random.seed(1); rng = np.random.default_rng(1)
total, log, state = 0, [], {'k': 0}
ticks = (n for n in itertools.count())
def ask(n):
    state['k'] += 1
    return int(llm(f"{state['k']} {n}").split()[1])
def make():
    count = 0
    def bump():
        nonlocal count
        count += 1
        return count
    return bump
bump = make()
"""
EDITS = [
    "df['x'] = df['x'] / 100",
    "df.replace({1: 2, 2: 3}, inplace=True)",
    "df.loc[0, 'n'] += 5",
    "df.sort_values('n', ascending=False, inplace=True); df.reset_index(drop=True, inplace=True)",
    "df.at[1, 'tags'].append('t')",
    "df.index.name = f'{df.index.name}x'",
    "tables['main']['n'] *= 2",
    "df = df.assign(n=df['n'] + 1)",
    "context.drop(context.index[0], inplace=True)",
    "context['v'] *= 3",
    "column.iloc[0] += 1",
    "halve()",
    "eval('items').append(7)",
    "array *= 2",
    "view[0] += 1",
    "items.append(len(items)); items.reverse()",
    "items.sort(); items[0] += 10",
    "nested['a']['n'] *= 3; nested['a']['list'].append(0)",
    "nested['b'][0]['n'] += 1",
    "seen.add(len(seen) + 1)",
    "queue.appendleft(queue[-1] + 1)",
    "ordered.move_to_end(next(iter(ordered)))",
    "ledger.total += 1; ledger.lines.append(ledger.total)",
    "scale *= scale",
    "total += random.randrange(99) + int(np.random.randint(99)) + int(rng.integers(99))",
    "total += bump()",
    "total += next(ticks)",
]
CALLS = [
    "total += ask(scale)",
    "for n in items[:2]:\n    log.append(ask(n)); total += log[-1]",
    "state['k'] += 1\ndf['said'] = llm_batch([f\"{state['k']} {at} {n}\" for at, n in enumerate(df['n'])]).to_pandas()",
    "for at in range(2):\n    array[at] += ask(at + 1)",
]
ANSWER = (
    "RETURN([total, log, df.to_csv(), context.to_csv(), array.tolist(), items, scale, bump(), next(ticks)])"
)


def generated(seed):
    chance = random.Random(seed)
    blocks = [[*chance.choices(EDITS, k=5), chance.choice(CALLS)] for _ in range(3)]
    for block in blocks:
        chance.shuffle(block)
    return [PRELUDE, *map("\n".join, blocks), ANSWER]


@pytest.mark.parametrize("seed", sorted({*range(sized(quick=2, full=12)), 45, 73}))
@pytest.mark.quick_cases(2)
def test_a_run_stopped_at_every_call_in_turn_resumes_to_what_an_unstopped_one_gives(server, seed):
    server.plays({"Go": [repl(block) for block in generated(seed)]})

    def play(*stops):
        data, context, stopper = users_data(), pd.DataFrame({"v": range(20)}), Stopper(server)
        namespace, stopper.at = dict(data), set(stops)
        exec("def halve():\n    df['x'] /= 2", namespace)
        go = partial(rlm.run, "Go.", context, namespace=namespace, concurrency=1, trace_dir=None, cache=False)
        for _ in stops:
            with pytest.raises(KeyboardInterrupt):
                go()
            go = rlm.last.resume
        run = go()
        assert {cell.status for each in run.iterations for cell in each.cells} == {"ok", "returned"}
        left = {name: (plain(data[name]), plain(namespace[name])) for name in data}
        result = repr(run.value), left, plain(context), stopper.answered
        replayed = run.replay()
        assert (run.departure, replayed.departure, repr(replayed.value)) == (None, None, result[0])
        assert {name: (plain(data[name]), plain(namespace[name])) for name in data} == left
        run.undo()
        assert all(namespace[name] is data[name] for name in data)
        assert list(map(plain, data.values())) == list(map(plain, users_data().values()))
        assert context["v"].tolist() == list(range(20))
        return result

    unstopped = play()
    calls = unstopped[-1].total()
    for at in range(1, calls + 1):
        assert play(at) == unstopped, at
    assert play(1, 2, calls + 2) == unstopped


AMOUNTS = ["df['amount'] = df['amount'] / 100", "df['refund'] = llm_batch(['a', 'b']).to_pandas()"]
AMOUNTS += ["RETURN(float(df['amount'].sum()))"]


def amounts():
    return pd.DataFrame({"amount": [100_000, 67_000]})


def test_a_column_is_divided_once(server):
    frame = amounts()
    resumed = stopped(server, AMOUNTS, at=2, namespace={"df": frame}).resume()
    assert resumed.value == 1670.0 and frame.to_dict("list") == {"amount": [1000, 670], "refund": ["a", "b"]}


@pytest.mark.full_size
def test_a_block_stopped_by_max_seconds_edits_once(server, monkeypatch):
    frame, server.sub = pd.DataFrame({"n": [1, 2]}), HANG
    server.script(repl("df.replace({1: 2, 2: 3}, inplace=True); llm('a'); RETURN(df['n'].tolist())"))
    seconds = seconds_that_end_when(lambda: server.subs, monkeypatch)
    run = rlm.run("Go.", namespace={"df": frame}, max_seconds=seconds)
    server.sub = "fine"
    assert run.resume(max_seconds=None).value == frame["n"].tolist() == [2, 3]


def test_resuming_the_same_run_again_goes_on_from_where_it_got_to(server):
    frame = amounts()
    run = stopped(server, AMOUNTS, at=2, namespace={"df": frame})
    assert run.resume(max_seconds=0).status == "budget"
    assert run.resume(max_seconds=None).value == run.resume().value == frame["amount"].sum() == 1670.0
    assert len(server.subs) == 3


@pytest.mark.parametrize("way", ["edited", "undone", "followed"])
def test_a_namespace_that_has_moved_on_is_rebuilt_from_the_data_as_it_was(server, way):
    frame = amounts()
    run = stopped(server, [block.replace("df", "context") for block in AMOUNTS], at=2, context=frame)
    if way == "edited":
        frame["mine"] = 1
    elif way == "undone":
        run.undo()
    elif way == "followed":
        server.plays(
            {"Go": list(map(repl, [b.replace("df", "context") for b in AMOUNTS])), "And": [repl("RETURN(1)")]}
        )
        run.ask("And?")
    before = frame.copy()
    assert run.resume().value == 1670.0 and frame.equals(before)


@pytest.mark.parametrize("first", [AMOUNTS[0], "df = df / 100"])
@pytest.mark.full_size
def test_a_run_loaded_in_the_same_kernel_starts_from_the_users_data_as_it_was(kernel, server, first):
    server.plays({"Go": list(map(repl, [first, *AMOUNTS[1:]]))})
    kernel.value("import pandas; df = pandas.DataFrame({'amount': [100_000, 67_000]})")
    kernel.value("run = rlm.run('Go.', max_iterations=1)")
    resumed = "rlm.load(run.id).resume(max_iterations=3).value"
    assert kernel.value(f"{resumed}, rlm.load(rlm.last.id).replay().value, float(df.amount.sum())") == str(
        (1670.0,) * 3
    )


def test_the_magics_variable_gets_the_answer_of_a_resume(kernel, server):
    server.plays({"Go": [repl("a = llm('a')"), repl("b = 1"), repl("RETURN(42)")]})
    server.sub = HANG
    request = kernel.start("%%rlm -o n\nGo.")
    until(lambda: server.subs)
    kernel.manager.interrupt_kernel()
    assert not kernel.finish(request).ok
    server.sub = "fine"
    assert kernel.value("rlm.last.resume(max_iterations=2); 'n' in globals()") == "False"
    assert kernel.value("rlm.last.resume(max_iterations=3); n") == "42"


SUM = "RETURN(sum(int(llm(str(n))) for n in {}))"


@pytest.mark.parametrize("name", ["rows", "context"])
def test_a_used_up_iterator_is_named_and_a_new_one_is_taken(server, name):
    def given():
        rows = (n for n in [1, 2, 3])
        return {"context": rows} if name == "context" else {"namespace": {"rows": rows}}

    run = stopped(server, [SUM.format(name)], at=2, **given())
    requests = len(server.requests)
    for again in (run.resume, run.replay):
        with pytest.raises(
            TraceError, match=f"{name}, a generator, which may be used up.*{next(iter(given()))}="
        ):
            again()
    assert len(server.requests) == requests and rlm.last is run
    assert run.resume(**given()).value == 6 and len(server.subs) == 4


def test_an_object_that_cannot_be_copied_is_named(server):
    connection = sqlite3.connect(":memory:")
    run = stopped(server, [SUM.format("db.execute('select 7').fetchone()")], namespace={"db": connection})
    with pytest.raises(
        TraceError, match=r"db, a Connection, which cannot be copied.*namespace={'db': \.\.\.}"
    ):
        run.resume()
    assert run.resume(namespace={"db": connection}).value == 7


def test_data_past_the_limit_stands_in_the_way_only_if_it_was_changed(server, monkeypatch):
    monkeypatch.setattr(snapshot, "LIMIT", 100_000)
    assert (
        stopped(server, [SUM.format("[int(big.sum())]")], namespace={"big": np.ones(20_000)}).resume().value
        == 20_000
    )
    block = "big *= 2; " + SUM.format("[int(big.sum())]")
    run = stopped(server, [block], namespace={"big": np.ones(20_000)}, cache=False)
    with pytest.raises(TraceError, match="big, a ndarray, which is too large to copy"):
        run.resume()
    assert run.resume(namespace={"big": np.ones(20_000)}).value == 40_000


def test_a_run_whose_copies_are_freed_refuses(server):
    run = stopped(server, AMOUNTS, namespace={"df": amounts()})
    server.turn = repl("RETURN(1)")
    for _ in range(history.KEPT_RUNS):
        rlm("Other.")
    with pytest.raises(TraceError, match=r"df, .* in place.* freed"):
        run.resume()


def test_what_cannot_be_taken_back_is_said(server):
    sent = []
    block = "import subprocess; subprocess.run('true'); send(1); RETURN(llm('a'))"
    resumed = stopped(server, [block], tools={"send": sent.append}, allow="shell").resume(allow="shell")
    assert "called the tool send, started processes" in resumed.notices[0] and sent == [1, 1]


def test_an_input_that_the_user_changed_meanwhile_is_used_and_named(server):
    rows = [1, 2]
    run = stopped(server, ["n = len(rows)", "llm('a'); RETURN(sum(rows))"], namespace={"rows": rows})
    rows.append(4)
    resumed = run.resume()
    assert resumed.value == 7 and "You have changed rows since the run stopped" in resumed.notices[0]


def test_a_resume_names_the_undo_that_came_between(server):
    run = stopped(server, AMOUNTS, namespace={"df": amounts()})
    run.undo()
    assert "undo() has put back df" in run.resume().notices[0]


def go_on(run, way, **settings):
    """Resume from the stopped block, or from the start in a new namespace."""
    if way == "rebuilt":
        run.objects.namespace["ticks"] = None  # As if the user had put the variable to another use.
    return run.resume(**settings)


# With this, the stopped block uses an iterator of the run's, so that the whole run is taken back.
WAYS = {"block": "pass", "whole run": "next(ticks)", "rebuilt": "pass"}
TICKS = "import os, shutil, sys; from pathlib import Path; ticks = (n for n in range(9))"


@pytest.mark.parametrize("way", WAYS)
def test_the_folder_the_environment_and_the_import_path_are_as_the_block_found_them(server, monkeypatch, way):
    monkeypatch.setenv("MARKS", "")
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("a/b").mkdir(parents=True)
    edit = "os.chdir('{0}'); os.environ['MARKS'] += '{0}'; sys.path.append('nowhere')"
    answer = "RETURN([os.getcwd(), os.environ['MARKS'], sys.path.count('nowhere')])"
    blocks = [f"{TICKS}; {edit.format('a')}", f"{WAYS[way]}; {edit.format('b')}; llm('a'); {answer}"]
    home, run = Path.cwd(), stopped(server, blocks)
    assert go_on(run, way).value == [str(home / "a/b"), "ab", 2] and Path.cwd() == home


def test_a_working_folder_that_is_gone_is_named(server):
    Path("out").mkdir()
    run = stopped(server, ["import os; os.chdir('out')", "RETURN(llm('a'))"])
    Path("out").rmdir()
    with pytest.raises(TraceError, match="out, which is gone"):
        run.resume()


DOUBLE = "text = open('data/n').read(); open('data/n', 'w').write(text * 2)"
LISTING = "RETURN({str(p): p.read_text() for p in Path().glob('[dm]*/*')})"


def data_file():
    Path("data").mkdir()
    Path("data/n").write_text("1")
    return Path("data/n")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("code", "files"),
    [
        (DOUBLE, {"data/n": "11"}),
        (
            "open('data/n', 'a').write('2'); open('data/new', 'x').write('3')",
            {"data/n": "12", "data/new": "3"},
        ),
        ("os.mkdir('more'); os.rename('data/n', 'more/n')", {"more/n": "1"}),
        ("os.rename('data', 'moved')", {"moved/n": "1"}),
        ("text = open('data/n').read(); os.remove('data/n')", {}),
        ("shutil.rmtree('data')", {}),
        (
            "from concurrent.futures import ThreadPoolExecutor as Pool\n"
            "Pool().submit(lambda: open('data/n', 'a').write('2')).result()",
            {"data/n": "12"},
        ),
    ],
)
def test_a_file_is_changed_once(server, code, files, way):
    data_file()
    run = stopped(server, [TICKS, f"{WAYS[way]}\n{code}\nllm('a'); {LISTING}"], allow="overwrite")
    resumed = go_on(run, way, allow="overwrite")
    assert resumed.value == files and {cell.status for cell in resumed.cells()} == {"ok", "returned"}


def test_a_replay_starts_from_the_file_as_it_was_and_never_destroys_a_later_edit(server):
    file = data_file()
    server.script(repl(f"{DOUBLE}; RETURN(text)"))
    rlm.configure(allow="overwrite")
    run = rlm.run("Go.")
    assert run.replay().replay().value == run.replay().value == "1" and file.read_text() == "11"
    file.write_text("mine")
    with pytest.raises(TraceError, match="data/n, which has changed since"):
        run.replay()
    assert file.read_text() == "mine"


def test_a_file_past_the_limit_is_named_and_taken_once_it_is_as_it_was(server, monkeypatch):
    monkeypatch.setattr(snapshot, "LIMIT", 100_000)
    (file := data_file()).write_text("1" * 200_000)
    run = stopped(server, [f"{DOUBLE}; llm('a'); RETURN(len(text))"], allow="overwrite")
    with pytest.raises(TraceError, match="data/n, of which no copy is kept"):
        run.resume()
    file.write_text("1" * 200_000)
    assert run.resume(allow="overwrite").value == 200_000


def payer():
    """A namespace with a tool that pays each invoice once, and counts its calls."""
    namespace = {"paid": set(), "calls": 0}
    exec(
        "def pay(n):\n    global calls\n    calls += 1\n"
        "    if n not in paid:\n        paid.add(n)\n        with open('paid', 'a') as file: file.write(str(n))",
        namespace,
    )
    return namespace


@pytest.mark.parametrize("way", WAYS)
def test_what_a_tool_remembers_stays_with_what_it_did(server, way):
    namespace = payer()
    blocks = [TICKS, f"{WAYS[way]}; pay(7); RETURN(llm('a'))"]
    run = stopped(server, blocks, tools=[namespace["pay"]], namespace=namespace)
    resumed = go_on(run, way, tools=[namespace["pay"]])
    assert resumed.undo() == [] and "pay" in resumed.notices[-1]
    assert (Path("paid").read_text(), namespace["paid"], namespace["calls"]) == ("7", {7}, 2)


def test_what_both_a_tool_and_the_block_may_have_changed_is_named(server):
    namespace = payer()
    run = stopped(
        server, ["pay(7); llm('a'); RETURN(len(paid))"], tools=[namespace["pay"]], namespace=namespace
    )
    with pytest.raises(TraceError, match=r"paid, which the tool pay may have changed too.*namespace={'paid'"):
        run.resume()
    assert run.resume(namespace={"paid": namespace["paid"]}).value == 1 and Path("paid").read_text() == "7"


def test_a_file_that_both_a_tool_and_the_block_wrote_to_is_not_put_back(server):
    run = stopped(server, ["open('paid', 'a').write('x'); pay(7); llm('a')"], tools=[payer()["pay"]])
    with pytest.raises(TraceError, match="paid, of which no copy is kept"):
        run.resume()
    assert Path("paid").read_text() == "x7"


@pytest.mark.parametrize(
    ("column", "code", "value"),
    [
        (["a"], "df['c'].values[0] += '!'", "a!"),
        (pd.array([400], dtype="Int64"), "df['c'].values[0] //= 2", 200),
        ([400.0], "halve(df)", 200),
    ],
)
def test_a_write_through_a_tables_array_is_made_once(server, column, code, value):
    frame = pd.DataFrame({"c": column})
    blocks = ["def halve(t): t['c'].array[0] /= 2", f"{code}; llm('a'); llm('b'); RETURN(df.at[0, 'c'])"]
    run = stopped(server, blocks, namespace={"df": frame})
    server.sub.at = {3}
    with pytest.raises(KeyboardInterrupt):
        run.resume()
    resumed = run.resume()
    assert resumed.value == value and resumed.undo() == ["df"] and frame["c"].tolist() == list(column)


def test_past_the_limit_only_a_write_through_the_array_stands_in_the_way(server, monkeypatch):
    monkeypatch.setattr(snapshot, "LIMIT", 100_000)

    def run(code):
        frame = pd.DataFrame({"c": np.ones(20_000)})
        return stopped(
            server, [f"{code}; llm('a'); RETURN(df.at[0, 'c'])"], namespace={"df": frame}, cache=False
        )

    assert run("df['c'] = df['c'].values * 2").resume().value == 2
    with pytest.raises(TraceError, match=r"df, .*too large to copy"):
        run("df['c'].array[0] *= 2").resume()


@pytest.fixture
def rates(monkeypatch):
    """The name of a module of the user's that is not yet imported."""
    Path("rates.py").write_text("RATES = {'eur': 1}\nN = 1\ndef bump():\n    global N\n    N *= 2\n")
    monkeypatch.syspath_prepend(Path.cwd())
    yield "rates"
    sys.modules.pop("rates", None)


BUMP = "rates.RATES['eur'] *= 2; rates.bump(); llm('a'); RETURN([rates.RATES['eur'], rates.N])"


@pytest.mark.parametrize("first", ["pass", "import rates"])
def test_data_in_the_users_module_is_changed_once_and_undone(server, rates, first):
    module = importlib.import_module(rates)
    resumed = stopped(
        server, [f"{first}; {BUMP}"], namespace={rates: module} if first == "pass" else {}
    ).resume()
    assert resumed.value == resumed.replay().value == [module.RATES["eur"], module.N] == [2, 2]
    assert resumed.undo() == [rates] and (module.RATES, module.N) == ({"eur": 1}, 1)


def test_a_module_that_the_stopped_block_imported_first_is_imported_again(server, rates):
    assert stopped(server, [f"import {rates}; {BUMP}"]).resume().value == [2, 2]


def in_a_new_process(run, monkeypatch):
    another_process(monkeypatch)
    return rlm.load(run.id)


@pytest.mark.parametrize(
    ("make", "code"),
    [
        (amounts, "x['amount'] /= 100"),
        (amounts, "x = x / 100"),
        (lambda: {"a": np.zeros(5000)}, "x['a'][2500] += 1"),
        (lambda: Ledger(lines=[0] * 500), "x.lines[-1] += 1"),
    ],
)
def test_a_new_process_refuses_a_variable_that_the_run_had_changed(server, monkeypatch, make, code):
    namespace = {"x": make()}
    loaded = in_a_new_process(stopped(server, [code, "RETURN(llm('a'))"], namespace=namespace), monkeypatch)
    with pytest.raises(TraceError, match=r"x, which is not what it was.*namespace={'x': \.\.\.}"):
        loaded.resume(namespace={"x": namespace["x"]})
    assert "not the recorded ones" in loaded.replay(namespace={"x": namespace["x"]}).notices[0]
    assert loaded.resume(namespace={"x": make()}).value == "a"


def test_a_variable_that_was_changed_through_another_name_before_it_was_read_is_taken(server, monkeypatch):
    def given():
        array, rows = np.ones(3), [1]
        return {"array": array, "view": array[1:], "nested": [rows], "rows": rows}

    blocks = ["array *= 2; nested[0].append(2)", "llm('a'); RETURN(int(view.sum()) + sum(rows))"]
    loaded = in_a_new_process(stopped(server, blocks, namespace=given()), monkeypatch)
    assert loaded.resume(namespace=given()).value == 7


def test_a_new_process_refuses_a_file_that_the_run_had_changed(server, monkeypatch):
    file = data_file()
    run = stopped(server, [DOUBLE, "llm('a'); RETURN(text)"], allow="overwrite")
    loaded = in_a_new_process(run, monkeypatch)
    with pytest.raises(TraceError, match="data/n, of which no copy is kept"):
        loaded.resume()
    file.write_text("1")
    assert loaded.resume(allow="overwrite").value == "1" and file.read_text() == "11"
