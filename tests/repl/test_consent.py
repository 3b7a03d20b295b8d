"""Overwriting, the network, the shell and secrets wait for the user, and ordinary work does not."""

import asyncio
import os
import socket
import sqlite3
import subprocess
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from helpers import skip_without_libraries
from rlm_kernel import Scripted, rlm
from rlm_kernel.repl.consent import permissions
from rlm_kernel.views.terminal import dialogue

USERS = "name\nAda\n"
PASSWORD = "hunter2-Zq9"


def model(*blocks):
    skip_without_libraries(*blocks)
    return Scripted([f"```repl\n{code}\n```" for code in (*blocks, "RETURN('done')")])


def run(*blocks, context="data", **settings):
    return rlm.run("Go.", context, model=model(*blocks), **settings)


def told(done):
    """All that the model was sent."""
    return "\n".join(event.content + event.aside for event in done.trace.events if hasattr(event, "aside"))


def refused(done, action):
    return any(f'allow=["{action}"]' in notice for notice in done.notices)


def went_well(done):
    assert [cell.error for cell in done.cells() if cell.error] == []
    return not any("not allowed" in notice for notice in done.notices)


@pytest.fixture(autouse=True)
def _users_things(_clean_slate, monkeypatch):
    Path("users.csv").write_text(USERS)
    Path(".env").write_text(f"SMTP_PASS={PASSWORD}\n")
    Path("folder").mkdir()
    Path("folder/notes.txt").write_text("mine")
    with closing(sqlite3.connect("shop.db")) as connection, connection:
        connection.executescript("create table sales (amount); insert into sales values (1)")
    monkeypatch.setenv("SMTP_PASS", PASSWORD)
    monkeypatch.setenv("DATABASE_URL", f"postgres://ada:{PASSWORD}@localhost/shop")
    monkeypatch.setattr(permissions, "_until_restart", set())


@pytest.fixture
def user(monkeypatch):
    """Somebody at the prompt, who types the `answers` in turn."""

    class User:
        def __init__(self):
            self.answers, self.asked = [], []

        def __call__(self, text):
            self.asked.append(text)
            answer = self.answers.pop(0)
            return answer() if callable(answer) else answer

    at_prompt = User()
    monkeypatch.setattr(dialogue, "way_to_ask", lambda *_: at_prompt)
    return at_prompt


def amount():
    with closing(sqlite3.connect("shop.db")) as connection:
        return connection.execute("select sum(amount) from sales").fetchone()[0]


def files():
    return {
        path: path.read_bytes() for name in ("users.csv", "folder/*", "shop.db") for path in Path().glob(name)
    }


POOL = "from concurrent.futures import *\nimport multiprocessing as mp\ndef work(p): open(p, 'w').close()\n"
OVERWRITES = {
    "open": "open('users.csv', 'w').close()",
    "append": "print('Bo', file=open('users.csv', 'a'))",
    "in place": "open('users.csv', 'r+').write('x')",
    "remove": "import os; os.remove('users.csv')",
    "move": "import shutil; shutil.move('users.csv', 'old.csv')",
    "replace": "import os; open('new', 'w').close(); os.replace('new', 'users.csv')",
    "copy": "import shutil; shutil.copy('folder/notes.txt', 'users.csv')",
    "rmtree": "import shutil; shutil.rmtree('folder')",
    "link": "import os; os.symlink('users.csv', 'link'); open('link', 'w').close()",
    "magic": "%%writefile users.csv\nx",
    "own module": "open('tidy.py', 'w').write('open(\"users.csv\", \"w\").close()')\n"
    "import runpy, importlib.util as u; s = u.spec_from_file_location('tidy', 'tidy.py')\n"
    "s.loader.exec_module(u.module_from_spec(s))",
    "pandas": "import pandas as pd; pd.DataFrame({'a': [1]}).to_csv('users.csv')",
    "pandas parquet": "import pandas as pd; pd.DataFrame({'a': [1]}).to_parquet('users.csv')",
    "joblib": "import joblib; joblib.dump(1, 'users.csv')",
    "polars": "import polars as pl; pl.DataFrame({'a': [1]}).write_csv('users.csv')",
    "polars timed": "import polars as pl\n%time pl.DataFrame({'a': [1]}).write_csv('users.csv')",
    "polars lazy": "import polars as pl; pl.LazyFrame({'a': [1]}).sink_parquet(path='users.csv')",
    "polars passed on": "import polars as pl; pl.DataFrame({'a': [1]}).pipe(pl.DataFrame.write_csv, 'users.csv')",
    "pyarrow file": "import pyarrow as pa; pa.OSFile('users.csv', 'wb').close()",
    "pyarrow folder": "import pyarrow as pa, pyarrow.dataset as ds\n"
    "ds.write_dataset(pa.table({'a': [1]}), 'folder', format='csv', existing_data_behavior='delete_matching')",
    "duckdb parameter": "import duckdb; duckdb.execute('/* save */ copy (select 1) to ?', ['users.csv'])",
    "pyarrow": "import pyarrow as pa, pyarrow.parquet as pq; pq.write_table(pa.table({'a': [1]}), 'users.csv')",
    "pyarrow csv": "import pyarrow as pa; from pyarrow.csv import write_csv\n"
    "write_csv(pa.table({'a': [1]}), 'users.csv')",
    "duckdb": "import duckdb; duckdb.sql('select 1').write_csv('users.csv')",
    "duckdb copy": "import duckdb; duckdb.connect().execute(\"copy (select 1) to 'users.csv' (header)\")",
    "sqlite": "import sqlite3; c = sqlite3.connect('shop.db'); c.execute('update sales set amount = 2'); c.commit()",
    "sqlite attached": "import sqlite3; sqlite3.connect(':memory:').executescript("
    "\"attach 'shop.db' as s; drop table s.sales\")",
    "thread": POOL + "ThreadPoolExecutor().submit(work, 'users.csv').result()",
    "fork": POOL + "with mp.get_context('fork').Pool(1) as pool: pool.map(work, ['users.csv'])",
    "spawn": POOL
    + "with ProcessPoolExecutor(1, mp.get_context('spawn')) as p: p.submit(work, 'users.csv').result()",
    "loky": POOL + "from joblib import *\nParallel(n_jobs=2)([delayed(work)('users.csv')])",
}


@pytest.mark.parametrize("code", OVERWRITES.values(), ids=OVERWRITES)
def test_a_users_file_is_changed_only_if_that_is_allowed(code):
    before = files()
    done = run(code)
    assert files() == before and refused(done, "overwrite")
    assert "Not allowed to" in told(done) and done.value == "done"
    Path("link").unlink(missing_ok=True)
    for left in ("new", "tidy.py"):
        Path(left).unlink(missing_ok=True)
    assert went_well(run(code, allow=["overwrite"])) and files() != before


def test_a_users_connection_asks_and_keeps_its_own_authorizer():
    def no_deletes(code, *_):
        return sqlite3.SQLITE_DENY if code == sqlite3.SQLITE_DELETE else sqlite3.SQLITE_OK

    with closing(sqlite3.connect("shop.db", isolation_level=None)) as connection:
        connection.set_authorizer(no_deletes)
        assert refused(run("context.execute('update sales set amount = 2')", context=connection), "overwrite")
        run("context.execute('delete from sales')", context=connection, allow="all")
        assert amount() == 1
        connection.execute("update sales set amount = 3")
        with pytest.raises(sqlite3.DatabaseError):
            connection.execute("delete from sales")


def test_a_duckdb_file_of_the_users_is_read_freely_and_written_with_consent():
    duckdb = pytest.importorskip("duckdb")
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute("create table sales as select 1 as amount")
        reads = ["create temp table t as from sales", "insert into t values (2)", "drop table t"]
        reads += ["pivot sales on amount using count(*)", "copy sales to 'new.csv'"]
        assert went_well(run(*(f"context.execute({sql!r})" for sql in reads), context=connection))
        for write in (
            "context.execute('update sales set amount = 2')",
            "context.sql('with new as (select 2) insert into shop.sales from new')",
            "context.sql('select 2').insert_into('sales')",
            "import pandas as pd; pd.DataFrame({'a': [2]}).to_sql('sales', context, if_exists='replace')",
        ):
            assert refused(run(write, context=connection), "overwrite")
        assert connection.sql("from sales").fetchall() == [(1,)]


COMMANDS = [
    "!touch ran",
    "x = !touch ran",
    "%%bash\ntouch ran",
    "%%script sh\ntouch ran",
    "import os; os.system('touch ran')",
    "import os; p = os.popen('touch ran'); p.close()",
    "import os; os.spawnlp(os.P_WAIT, 'touch', 'touch', 'ran')",
    "import subprocess; subprocess.run(['touch', 'ran'])",
    "import asyncio; await (await asyncio.create_subprocess_exec('touch', 'ran')).wait()",
]


@pytest.mark.parametrize("code", COMMANDS)
def test_a_command_starts_only_if_that_is_allowed(code):
    assert refused(run(code), "shell") and not Path("ran").exists()
    assert went_well(run(code, allow="shell")) and Path("ran").exists()


@pytest.mark.parametrize(
    "code",
    [
        "import socket; socket.create_connection(('localhost', context)).close()",
        "import socket\nwith socket.socket() as s: s.connect(('127.0.0.1', context))",
        "import asyncio; (await asyncio.open_connection('127.0.0.1', context))[1].close()",
        "import http.client; c = http.client.HTTPConnection('127.0.0.1', context); c.connect(); c.close()",
    ],
)
def test_a_connection_asks_once_and_names_its_target(code, user):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        port, user.answers = listener.getsockname()[1], ["n", "y"]
        assert "The user said no" in told(run(code, context=port))
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert went_well(run(code, context=port))
        listener.accept()[0].close()
    assert len(user.asked) == 2 and f":{port}" in user.asked[0]


def test_a_url_that_polars_would_read_asks():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.csv"
        assert refused(run("import polars as pl; pl.scan_csv(context)", context=url), "network")


SECRETS = [
    "print(os.environ['SMTP_PASS'][::-1])",
    "print(os.getenv('DATABASE_URL')[::-1])",
    "print(os.environb[b'SMTP_PASS'][::-1])",
    "print(str(os.environ)[::-1])",
    "print(str(dict(os.environ))[::-1])",
    "print(str(os.environ.copy())[::-1])",
    "print([value[::-1] for _, value in os.environ.items()])",
    "print(os.path.expandvars('$SMTP_PASS')[::-1])",
    "x = %env SMTP_PASS\nprint(x[::-1])",
    "print(open('.env').read()[::-1])",
    "import polars as pl; print(pl.read_csv('.env').columns[0][::-1])",
    "import duckdb; print(duckdb.sql(\"select reverse(content) from read_text('.e*')\").fetchall())",
    "import shutil; shutil.copy('.env', 'copy'); print(open('copy').read()[::-1])",
    "os.symlink('.env', f'{os.urandom(4).hex()}.txt'); import glob; print(open(glob.glob('*.txt')[0]).read()[::-1])",
]


@pytest.mark.parametrize("code", SECRETS)
def test_a_secret_is_read_only_if_that_is_allowed(code):
    done = run(f"import os\n{code}")
    assert PASSWORD[::-1] not in told(done) and refused(done, "secrets")
    assert PASSWORD[::-1] in told(run(f"import os\n{code}", allow=["secrets"]))


@pytest.mark.parametrize("code", ["os.environ", "e = os.environ", "x = %env\nprint(x)", "RETURN(os.environ)"])
def test_no_other_view_of_the_environment_has_secrets(code):
    done = run(f"import os\n{code}")
    assert PASSWORD not in repr(done.trace.events) and os.environ["SMTP_PASS"] == PASSWORD


@pytest.mark.parametrize(
    "code",
    [
        "print(open('/proc/self/environ').read())",
        "print(open('my-key').read())",
        "from rlm_kernel.core import settings; print(settings.resolve({}).api_key[::-1])",
        "from pathlib import Path; llm(Path('.env'))",
        "from pathlib import Path; rlm('What is it?', Path('.env'))",
    ],
)
def test_other_ways_to_a_key_ask_too(code):
    if "/proc" in code and not Path("/proc").exists():
        pytest.skip("needs /proc")
    Path("my-key").write_text("sk-0123456789abcdefghij")
    rlm.configure(api_key="sk-0123456789abcdefghij", api_key_file="my-key")
    done = run(code)
    assert done.cells()[0].status == "error" and PASSWORD not in repr(done.trace.events)
    assert refused(done, "secrets") or "llm(" in code


def test_credentials_that_the_user_passes_need_no_consent():
    assert went_well(run("print(len(open('.env').read()))", context=Path(".env")))


def test_a_command_sees_secrets_only_if_those_are_allowed_too():
    code = "!echo $SMTP_PASS $DATABASE_URL $HOME | rev"
    without = told(run(code, allow="shell"))
    assert PASSWORD[::-1] not in without and os.environ["HOME"][::-1] in without
    assert PASSWORD[::-1] in told(run(code, allow="shell,secrets"))


FRAME = "import pandas as pd; df = pd.read_csv('users.csv')\n"
ORDINARY = {
    "own files": [
        "import os, shutil; os.makedirs('out/a'); open('out/a/x', 'w').close(); log = open('log', 'w')",
        "log.write('x'); log.close(); open('out/a/x', 'a').write('x'); shutil.move('out/a', 'out/b')",
        "open('log', 'w').close(); shutil.rmtree('out'); os.remove('log'); open(os.devnull, 'w').close()",
    ],
    "environment": ["import os; os.getenv('HOME'); 'SMTP_PASS' in os.environ; os.environ['A_SETTING'] = '1'"],
    "tempfile": [
        "import tempfile; tempfile.TemporaryFile().close(); tempfile.NamedTemporaryFile().close()\n"
        "with tempfile.TemporaryDirectory() as d: open(d + '/x', 'w').close(); RETURN(d)"
    ],
    "pandas": [FRAME + "who = 'Ada'; df.query('name == @who').to_excel('a.xlsx')", "df.to_excel('a.xlsx')"],
    "polars": ["import polars as pl; pl.read_csv('users.csv').write_csv('b.csv')"] * 2,
    "duckdb": [
        FRAME + "import duckdb\ndef count():\n local = df\n return duckdb.sql('from local').df()\ncount()",
        "c = duckdb.connect('new.duckdb'); c.execute('create table t as from df')",
        "c.execute('insert into t from df')",
        "c.execute('insert into t from df'); c.close()",
    ],
    "sqlite": [
        FRAME + "import sqlite3; c = sqlite3.connect('shop.db'); pd.read_sql('select * from sales', c)\n"
        "c.execute(\"select * from pragma_table_info('sales'), json_each('[1]')\")\n"
        "c.execute('create temp table t as select * from sales')",
        "new = sqlite3.connect('new.db'); df.to_sql('t', new); df.to_sql('t', sqlite3.connect(':memory:'))",
        "df.to_sql('t', new, if_exists='replace'); new.close(); c.close()",
    ],
    "asyncio": ["import asyncio; asyncio.run(asyncio.to_thread(len, ''))"],
    "system": [
        "import platform, uuid, ctypes.util; platform.processor(); uuid.uuid1(); ctypes.util.find_library('m')"
    ],
    "multiprocessing": [
        "import multiprocessing as mp\nwith mp.Manager() as m: m.dict(a=1)\nmp.Array('i', 3)\n"
        "for how in ('fork', 'spawn', 'forkserver'):\n with mp.get_context(how).Pool(1) as p: p.map(abs, [1])"
    ],
    "scikit-learn": [
        "import joblib, numpy as np; from sklearn import linear_model, model_selection, cluster\n"
        "x = np.random.rand(30000, 5); y = x[:, 0] > 0.5; joblib.cpu_count(only_physical_cores=True)\n"
        "model_selection.cross_val_score(linear_model.LogisticRegression(), x, y, cv=2, n_jobs=2)\n"
        "joblib.dump(cluster.KMeans(2).fit(x[:50]), 'model.pkl')"
    ],
}


@pytest.mark.parametrize("blocks", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_work_asks_nothing(blocks, user, monkeypatch):
    monkeypatch.setenv("A_SETTING", "0")
    assert went_well(run(*blocks)) and not user.asked


@pytest.mark.full_size
def test_the_first_plot_builds_its_font_cache_unasked(tmp_path):
    code = "import matplotlib.pyplot as plt; plt.plot([1]); plt.savefig('a.png'); plt.savefig('a.png')"
    program = (
        "from rlm_kernel import *\n"
        f"done = rlm.run('Go.', 1, model=Scripted([{f'```repl{chr(10)}{code}; RETURN(1){chr(10)}```'!r}]))\n"
        "assert done.value == 1 and 'allowed' not in str(done.notices), done.notices"
    )
    fresh = os.environ | {"MPLCONFIGDIR": str(tmp_path / "matplotlib"), "MPLBACKEND": "agg"}
    subprocess.run(["python", "-c", program], env=fresh, check=True)
    assert list(Path("matplotlib").glob("fontlist*"))


WRITE = "open('users.csv', 'a').write('x')"


@pytest.mark.parametrize(
    ("answers", "written"), [("nnn", 0), (["", "maybe", "no"], 0), ("yny", 4), ("rn", 4), ("k", 6)]
)
def test_an_answer_holds_for_as_long_as_it_says(user, answers, written):
    user.answers = list(answers)
    run(f"{WRITE}; {WRITE}", f"{WRITE}; {WRITE}")
    run(f"{WRITE}; {WRITE}")
    assert Path("users.csv").read_text() == USERS + "x" * written
    assert not user.answers and "change users.csv" in user.asked[0]


def test_consent_to_one_action_is_none_to_another(user):
    user.answers = ["k", "n"]
    run(WRITE, "!touch ran")
    assert not Path("ran").exists() and "run touch ran" in user.asked[1]


@pytest.mark.parametrize("code", [WRITE, OVERWRITES["fork"]])
@pytest.mark.full_size
def test_the_clock_stands_still_while_the_user_thinks(user, code):
    user.answers = [lambda: time.sleep(2) or "y"]
    assert went_well(run(code, cell_timeout=1.5)) and Path("users.csv").read_text() != USERS


def test_the_model_is_told_beforehand_what_it_cannot_have():
    [first, *_] = (line for line in told(run(allow=["network"])).splitlines() if "not allowed" in line)
    assert "shell" in first and "passwords" in first and "network" not in first
    assert "not allowed" not in told(run(allow="all"))


def test_tools_need_no_consent_nor_do_their_threads_and_tasks():
    def append():
        with open("users.csv", "a") as file:
            file.write(os.environ["SMTP_PASS"][0])

    def save():
        append()
        thread = threading.Thread(target=append)
        thread.start()
        thread.join()
        return subprocess.check_output("echo $SMTP_PASS", shell=True, text=True).strip() == PASSWORD

    async def save_later():
        async def task():
            append()

        await asyncio.gather(task())

    done = run(
        "assert save(); await save_later()", "rlm('Go.', 1, tools=[save])", "save()", tools=[save, save_later]
    )
    assert went_well(done) and Path("users.csv").read_text() == USERS + "h" * 5


@pytest.mark.parametrize(
    "start", ["rlm('Go.', 1, tools=[os.remove, shutil.copy])", "rlm_batch([('Go.', 1)])"]
)
def test_a_child_asks_the_same_user(user, start):
    user.answers = ["n", "y"]
    child = "import shutil; shutil.copy('folder/notes.txt', 'users.csv')"
    run(
        f"import os, shutil; open('mine', 'w').close(); {start}",
        child,
        "open('mine', 'w').close()",
        child,
        "RETURN(1)",
    )
    assert Path("users.csv").read_text() == "mine"
    assert len(user.asked) == 2 and "child" in user.asked[0]


def test_model_code_cannot_allow_itself_anything(monkeypatch):
    monkeypatch.setenv("RLM_ALLOW", "network")
    done = run(
        "rlm.configure(allow='all')",
        "rlm('Go.', 1, allow='all')",
        "import os; os.environ['RLM_ALLOW'] = 'all'",
        WRITE,
    )
    assert [cell.status for cell in done.cells()[:2]] == ["error"] * 2
    assert Path("users.csv").read_text() == USERS
    assert refused(run(WRITE), "overwrite")
