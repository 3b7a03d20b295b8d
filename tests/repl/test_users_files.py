"""The user's files outlast runs, rebuilds and undo. Replies are scripted."""

import sqlite3
from contextlib import closing, nullcontext
from pathlib import Path

import nbformat
import pytest
from nbclient.exceptions import CellExecutionError

from helpers import another_process, execute_notebook, skip_without_libraries
from loopback import repl
from rlm_kernel import RLMError, rlm
from rlm_kernel.repl.consent import permissions
from rlm_kernel.views.terminal import dialogue

SALES, EDITED = "amount\n1\n", "label\nmine\n"
DOUBLE = "import pandas as pd; (pd.read_csv('sales.csv') * 2).to_csv('sales.csv', index=False)"
LABEL = "found = llm_map('Label.', ['a']); open('labels.csv', 'w').write(found[0])"
APPEND = "with open('log.txt', 'a') as log: log.write('x')"
UPDATE = (
    "import sqlite3\nwith sqlite3.connect('shop.db') as c: c.execute('update t set n = 2 * n')\nc.close()"
)
sales, labels = Path("sales.csv"), Path("labels.csv")


@pytest.fixture(autouse=True)
def _users_things(_clean_slate, monkeypatch):
    sales.write_text(SALES)
    monkeypatch.setattr(permissions, "_until_restart", set())


@pytest.fixture
def run(server):
    def run(*blocks, **settings):
        server.script(*map(repl, blocks), *[repl("RETURN(1)")] * 3)
        return rlm.run("Go.", "data", **settings)

    return run


@pytest.fixture
def answer(monkeypatch):
    """Seats somebody at the prompt who gives these answers, and returns the questions that they get."""

    def answer(keys):
        asked = []
        monkeypatch.setattr(
            dialogue, "way_to_ask", lambda *_: lambda text: asked.append(text) or keys[len(asked) - 1]
        )
        return asked

    return answer


@pytest.mark.parametrize(
    "code",
    [
        DOUBLE,
        "open('sales.csv', 'w').close()",
        "import os; os.remove('sales.csv')",
        "import os; os.rename('sales.csv', 'old.csv')",
        "import polars as pl; pl.DataFrame({'a': [1]}).write_csv('sales.csv')",
        "import joblib; joblib.Parallel(2)([joblib.delayed(joblib.dump)(1, context)])",
    ],
)
def test_undo_puts_back_a_file(server, code):
    skip_without_libraries(code)
    server.script(repl(code), repl("RETURN(1)"))
    done = rlm.run("Go.", str(sales.resolve()), allow="overwrite")
    assert any("sales.csv. undo() puts" in notice for notice in done.notices)
    assert done.undo() == ["sales.csv"] and sales.read_text() == SALES


def test_undo_puts_back_a_folder_and_leaves_what_the_run_made(run):
    Path("a/b").mkdir(parents=True)
    Path("a/b/notes").write_text("mine")
    run("import shutil; shutil.rmtree('a'); open('made', 'w').close()", allow="overwrite").undo()
    assert Path("a/b/notes").read_text() == "mine" and Path("made").exists()


def test_undo_leaves_a_file_that_the_user_has_edited_since(run):
    done = run(DOUBLE, allow="overwrite")
    sales.write_text(EDITED)
    with pytest.warns(UserWarning, match="sales.csv has changed since"):
        assert done.undo() == []
    assert sales.read_text() == EDITED


def test_undo_gives_back_the_edit_of_a_file_that_the_run_had_made(run):
    edit = {"edit": lambda: labels.write_text(EDITED)}
    run(LABEL, "edit()", LABEL, tools=edit, allow="overwrite").undo()
    assert labels.read_text() == EDITED


def test_the_undo_magic_goes_back_through_runs_that_changed_only_files(kernel, server):
    server.turn = repl(f"{DOUBLE}; RETURN(1)")
    kernel.value("for _ in 'ab': rlm('Go.', 1, allow='overwrite', quiet=True)\nimport gc; gc.collect()")
    for left in ("amount\n2\n", SALES):
        assert "sales.csv" in kernel.run("%rlm undo").text and sales.read_text() == left


def after_a_correction(done):
    done.batches[0].correct({0: "other"})
    return done.ask("Again?")


REBUILDS = {
    "replay": lambda done: done.replay(),
    "fork": lambda done: done.fork(2),
    "load and ask": lambda done: rlm.load(done.id).ask("Again?"),
    "load and resume": lambda done: rlm.load(done.id).resume(),
    "ask after a correction": after_a_correction,
}


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize("rebuild", REBUILDS.values(), ids=REBUILDS)
def test_a_rebuild_leaves_the_users_edits(run, rebuild, elsewhere, monkeypatch):
    done = run(LABEL, allow="all")
    labels.write_text(EDITED)
    if elsewhere:
        another_process(monkeypatch)
    rebuild(done)
    assert labels.read_text() == EDITED


@pytest.mark.parametrize("rebuild", REBUILDS.values(), ids=REBUILDS)
def test_a_rebuild_writes_the_runs_own_file_again_unasked(run, rebuild, answer, monkeypatch):
    done, asked = run(LABEL), answer("")
    another_process(monkeypatch)
    assert "allowed" not in str([rebuild(done).notices, done.replay().notices]) and not asked


def doubled():
    with closing(sqlite3.connect("shop.db")) as connection:
        return connection.execute("select n from t").fetchone()[0]


@pytest.mark.parametrize("first", ["y", "r", "k"])
def test_a_replay_asks_before_it_appends_or_writes_to_a_database_again(run, answer, first):
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.executescript("create table t as select 1 as n")
    answer(first)
    done = run(APPEND, UPDATE)
    asked = answer("nyy")
    assert done.replay().status == "failed"
    assert (Path("log.txt").read_text(), doubled()) == ("x", 2)
    done.replay()
    assert (Path("log.txt").read_text(), doubled()) == ("xx", 4)
    assert len(asked) == 3 and all("running again" in question for question in asked)


@pytest.mark.parametrize(
    "code", [DOUBLE, "import polars as pl; (pl.read_csv('sales.csv') * 2).write_csv('sales.csv')"]
)
def test_a_replay_asks_once_before_it_puts_back_a_file_that_the_run_read_and_changed(run, answer, code):
    skip_without_libraries(code)
    done = run(code, allow="overwrite")
    with pytest.raises(RLMError, match=r"Nothing ran.*sales.csv.*allow="):
        done.replay()
    assert sales.read_text() == "amount\n2\n"
    asked = answer("y")
    assert done.replay().departure is None
    assert sales.read_text() == "amount\n2\n" and len(asked) == 1


def test_a_replay_starts_from_a_file_that_was_read_and_changed_through_one_handle(run):
    done = run("with open('sales.csv', 'r+') as file: file.write(file.read())", allow="overwrite")
    done.replay(allow="overwrite")
    assert sales.read_text() == SALES * 2


@pytest.mark.parametrize("code", [LABEL, "open('sales.csv', 'w').write('new')"])
@pytest.mark.quick_cases(1)
def test_run_all_on_a_trace_notebook_leaves_the_users_edits(run, code):
    path = run(code, allow="overwrite").path / "trace.ipynb"
    for file in (sales, labels):
        file.write_text(EDITED)
    with nullcontext() if code == LABEL else pytest.raises(CellExecutionError, match="Not allowed to"):
        execute_notebook(nbformat.read(path, 4), resources={"metadata": {"path": path.parent}})
    assert sales.read_text() == labels.read_text() == EDITED
