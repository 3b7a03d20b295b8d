"""What polars, pyarrow and DuckDB do needs consent too, and is not done twice. Replies are scripted."""

import _thread
import socket
import threading
from pathlib import Path

import pytest

from rlm_kernel import Scripted, rlm
from rlm_kernel.views.terminal import dialogue

duckdb, pd = pytest.importorskip("duckdb"), pytest.importorskip("pandas")
pytest.importorskip("polars")
START = "import duckdb, os, shutil, pandas as pd, polars as pl; df = pd.DataFrame({'a': [7], 'g': ['x']})\n"
SHOP = "c = duckdb.connect('shop.duckdb')\nwith c: "
PARTS = "df.to_parquet('parts', partition_cols=['g'])"


def run(*blocks, **settings):
    return rlm.run(
        "Go.", model=Scripted([f"```repl\n{START}{code}\n```" for code in (*blocks, "RETURN(0)")]), **settings
    )


def refused(done, action="overwrite"):
    return any(f'allow=["{action}"]' in notice for notice in done.notices)


def stopped(*blocks):
    """A run that the user interrupts during its first sub-call."""
    calls, ended = [], threading.Event()

    def reply(_):
        calls.append(1)
        if len(calls) == 1:
            _thread.interrupt_main()
            ended.wait(20)
        return "x"

    with pytest.raises(KeyboardInterrupt):
        run(*blocks, sub_model=Scripted(reply))
    ended.set()
    return rlm.last


@pytest.fixture(autouse=True)
def _users_things(_clean_slate):
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute("create table t as select 1 as a, 'x' as g")
    Path(".env").write_text("SMTP_PASS=hunter2-Zq9\n")
    Path("mine/g=x").mkdir(parents=True)
    Path("mine/g=x/notes").write_text("mine")
    duckdb.sql("create table sales as select 3 as a")
    yield
    duckdb.execute("drop table sales; drop table if exists made")


@pytest.mark.parametrize(
    ("action", "code"),
    [
        ("overwrite", SHOP + "c.execute('from t').fetchone(); c.execute('delete from t')"),
        ("overwrite", SHOP + "c.append('t', df)"),
        ("overwrite", SHOP + "c.table('t').insert([5, 'k'])"),
        ("overwrite", SHOP + "c.table('t').update({'a': duckdb.ConstantExpression(0)})"),
        ("overwrite", SHOP + "c.sql('select 1').create_view('v')"),
        ("overwrite", SHOP + "c.execute('create temp table s as from t; insert into t from s')"),
        ("overwrite", "duckdb.connect().sql(\"attach 'shop.duckdb' as u; use u; delete from t\")"),
        ("overwrite", "pl.from_pandas(df).lazy().sink_parquet(pl.PartitionBy('mine', key='g'))"),
        (
            "overwrite",
            "from polars import DataFrame; from pyarrow.csv import write_csv as save\n"
            "save(DataFrame({'a': [1]}).to_arrow(), '.env')",
        ),
        ("secrets", "pl.scan_csv(['.env']).collect()"),
        ("secrets", "duckdb.execute('select ?, content from read_text(?)', [1, '.e*']).fetchall()"),
        ("secrets", "duckdb.execute('from read_text($p)', {'p': ['mine/g=x/notes', '.env']}).fetchall()"),
        ("secrets", "duckdb.sql(\"from read_text(['mine/g=x/notes', '.env'])\")"),
    ],
)
def test_a_native_call_asks(action, code):
    done = run(code)
    assert refused(done, action) and done.cells()[0].status == "error"
    assert run(code, allow=action).cells()[0].status == "ok"


@pytest.mark.parametrize(
    "code",
    [
        SHOP + 'c.execute(\'-- a\\ncreate temp table "my s" as from t; insert into "my s" from t\')',
        SHOP + "c.execute('create temp table s as from t'); c.append('s', df); c.table('s').insert([5, 'k'])",
        "duckdb.execute('select ? as link', ['http://127.0.0.1/a']).fetchall()",
        f"os.mkdir('out'); os.chdir('out'); {PARTS}; {PARTS}; os.chdir('..'); os.rename('out', 'o'); shutil.rmtree('o')",
        "duckdb.sql(\"copy df to 'o' (partition_by g)\"); shutil.rmtree('o')",
    ],
)
def test_ordinary_work_asks_nothing(code):
    assert run(code).cells()[0].status == "ok"


@pytest.mark.full_size
def test_a_table_in_memory_is_not_changed_twice_unasked():
    update = "duckdb.sql('update sales set a = a * 100')"
    assert refused(stopped(f"{update}; llm('q')").resume())
    assert duckdb.sql("from sales").fetchall() == [(300,)]
    assert refused(run(update).replay())
    assert refused(
        run("duckdb.sql('create or replace table sales as select a + 1 as a from sales')").replay()
    )
    assert duckdb.sql("from sales").fetchall() == [(30001,)]


def test_a_replay_makes_its_own_tables_again_unasked():
    done = run(
        "duckdb.sql('create or replace table made as from df')", "duckdb.sql('update made set a = a * 2')"
    )
    assert done.replay().departure is None and duckdb.sql("select a from made").fetchall() == [(14,)]


def test_parts_are_not_added_twice():
    done = stopped(f"{PARTS}; llm('q'); RETURN(len(pd.read_parquet('parts')))").resume()
    assert done.value == 1
    assert refused(done.replay()) and len(pd.read_parquet("parts")) == 1


@pytest.mark.parametrize("make", ["os.mkdir('parts')", PARTS])
def test_a_file_that_the_user_saves_in_a_new_folder_is_theirs(make):
    def user(_):
        return str(Path("parts/mine.csv").write_text("mine"))

    assert refused(run(f"{make}; llm('q'); shutil.rmtree('parts')", sub_model=Scripted(user)))
    assert Path("parts/mine.csv").exists()


def test_consent_to_one_host_is_none_to_another_with_the_same_port(monkeypatch):
    asked = []
    monkeypatch.setattr(
        dialogue, "way_to_ask", lambda *_: lambda text: asked.append(text) or "yn"[len(asked) - 1]
    )
    with socket.create_server(("127.0.0.1", 0)) as one:
        port = one.getsockname()[1]
        try:
            other = socket.create_server(("127.0.0.2", port))
        except OSError:
            pytest.skip("needs a second loopback address")
        with other:
            run(
                f"import socket; socket.create_connection(('localhost', {port})).close()\n"
                f"with socket.socket() as s: s.connect(('127.0.0.2', {port}))"
            )
    assert len(asked) == 2 and f"127.0.0.2:{port}" in asked[1]
