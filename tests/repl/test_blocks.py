"""Model code cannot wreck the kernel by accident, and all that it prints belongs to its block."""

import json

import pytest

from helpers import Notebook, is_gone, until
from loopback import Server, repl
from rlm_kernel import rlm


@pytest.fixture(scope="module", params=["script", "rlm", "python3"])
def observe(request, tmp_path_factory):
    """Runs a block in a script, in our kernel or in a stock one, and gives what the model was then told."""
    server = Server()
    notebook = None if request.param == "script" else Notebook(request.param)
    if notebook:
        notebook.value("%load_ext rlm_kernel\nimport logging; logging.basicConfig()")

    def observe(code, timeout=60, allow=()):
        server.script(repl("kept = 'still here'"), repl(code), repl("RETURN(kept)"))
        settings = server.settings | {
            "cell_timeout": timeout,
            "trace_dir": None,
            "quiet": True,
            "allow": allow,
        }
        query = f"Go on from {len(server.turns)}."  # The same question again would get the same blocks.
        if notebook:
            done = notebook.run(f"rlm({query!r}, 'data', **{settings!r})")
            assert done.ok and not done.text and not done.of("display_data")
            observe.answer = done.result.strip("'")
        else:
            observe.answer = rlm(query, "data", **settings)
        return server.turns[-1].prompt

    observe.where = request.param
    yield observe
    server.close()
    if notebook:
        notebook.close()


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "import time; time.sleep(1000)",
        "import re; re.match('(a+)+$', 'a' * 60 + 'b')",
        "while True:\n    try:\n        while True: pass\n    except: pass",
        "import asyncio\nawait asyncio.sleep(1000)",
        "import threading; threading.Event().wait()",
        "from concurrent.futures import ThreadPoolExecutor\ndef spin():\n    while True: pass\n"
        "with ThreadPoolExecutor() as pool: pool.submit(spin).result()",
    ],
)
@pytest.mark.quick_cases(4)
def test_a_block_that_never_ends_times_out(observe, code):
    assert "cell_timeout=0.3" in observe(code, 0.3)
    assert observe.answer == "still here"


@pytest.mark.parametrize(
    "code",
    [
        "import subprocess; subprocess.run('{}', shell=True)",
        "import os; os.system('{}')",
        "!{}",
        "%%bash\n{}",
        "%%script bash\n{}",
    ],
)
@pytest.mark.quick_cases(3)
def test_a_hung_process_is_killed_with_its_children(observe, code, tmp_path):
    told = observe(code.format(f"sleep 1000 & echo $! > {tmp_path}/pid; wait"), 2, allow="shell")
    assert "cell_timeout" in told and observe.answer == "still here"
    until(lambda: is_gone(int((tmp_path / "pid").read_text().split()[0])))


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("input('Name?')", "Nobody can type"),
        ("import getpass; getpass.getpass()", "Nobody can type"),
        ("breakpoint()", "Nobody can type"),
        ("exit()", "exit does not end the run"),
        ("quit()", "exit does not end the run"),
        ("import sys; sys.exit(3)", "exit does not end the run"),
        ("import builtins; builtins.len = builtins.isinstance = None", "printed nothing"),
        ("import sys, io; sys.stdout = io.StringIO()", "printed nothing"),
        ("def f(): f()\nf()", "RecursionError"),
        ("def (", "SyntaxError"),
        ("print('\\ud800')", "?"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
    ],
)
def test_an_accident_is_an_ordinary_observation(observe, code, told):
    assert told in observe(code)
    assert observe.answer == "still here"


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    RETURN('given')\nexcept:\n    RETURN('caught')",
        "import contextlib\nwith contextlib.suppress(BaseException): RETURN('given')\nRETURN('went on')",
        "import threading\nthreading.Thread(target=RETURN, args=['given']).start()\nwhile True: pass",
        "async def f(): RETURN('given')\nawait f()",
        "%time RETURN('given')",
        "%%bash\nRETURN given\nsleep 1000",
    ],
)
def test_return_survives_whatever_surrounds_it(observe, code):
    observe(code, allow="shell")
    assert observe.answer == "given"


@pytest.mark.parametrize(
    "code",
    [
        "'mark' + 'er'",
        "import subprocess; subprocess.run(['printf', 'mark%s', 'er']);",
        "import os; os.system('printf mark%s er >&2');",
        "end = 'er'\n!echo mark{end}",
        "%%bash\nprintf mark%s er",
        "import threading; t = threading.Thread(target=print, args=['mark' + 'er']); t.start(); t.join()",
        "import concurrent.futures as f; f.ThreadPoolExecutor().submit(print, 'mark' + 'er').result()",
        "import logging; log = logging.Logger('x'); log.warning('mark%s', 'er')",
        "import asyncio\nasync def f(): return 'mark' + 'er'\nprint(asyncio.run(f()))",
        "from IPython.display import display; display('mark' + 'er')",
        "%time print('mark' + 'er')",
    ],
)
def test_output_belongs_to_its_block(observe, code):
    assert "marker" in observe(code, allow="shell")


def test_a_flood_keeps_its_head_and_tail(observe):
    told = observe("print('first')\nfor _ in range(200): print('x' * 1_000_000)\nprint('last')")
    assert len(told) < 21_000 and "first" in told and "last" in told and "characters left out" in told


def test_a_plot_is_kept_with_its_cell(kernel, server):
    pytest.importorskip("matplotlib")
    server.script(
        repl("import matplotlib.pyplot as plt\nplt.plot([1, 2]);", "plt.bar([1], [2]); plt.show()"),
        repl("RETURN(1)"),
    )
    done = kernel.run("rlm('Plot.', quiet=True)")
    assert done.ok and not done.of("display_data")
    cells = "rlm.last.iterations[0].cells"
    assert (
        kernel.value(f"[sum('image/png' in o.get('data', ()) for o in c.outputs) for c in {cells}]")
        == "[1, 1]"
    )


def test_time_spent_waiting_on_models_does_not_count(server):
    import asyncio

    async def slow(_):
        await asyncio.sleep(1.5)
        return "late"

    server.sub = slow
    server.script(repl("RETURN(llm('a'))"))
    assert rlm("Go.", cell_timeout=1) == "late"


def test_a_background_process_ends_with_the_run(server):
    server.script(repl("import subprocess; RETURN(subprocess.Popen(['sleep', '1000']).pid)"))
    pid = rlm("Go.", allow="shell")
    until(lambda: is_gone(pid))


def test_keys_are_masked_for_the_model_and_in_the_trace(server, monkeypatch):
    key = "sk-dummy-0123456789abcdef"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.setenv("SORT_KEY", "customer_account_number")
    code = "import os; key = os.environ['OPENAI_API_KEY']; print(key, os.environ['SORT_KEY'])\n"
    code += "llm(key)\n!env | grep OPENAI"
    server.script(repl(code), repl("RETURN(key)"))
    run = rlm.run("Go.", allow="shell,secrets")
    assert "[key masked] customer_account_number" in server.turns[1].prompt
    assert key not in json.dumps([seen.body for seen in server.requests])
    assert key not in (run.path / "events.jsonl").read_text() + (run.path / "trace.ipynb").read_text()
    assert rlm.load(run.path / "trace.ipynb").value == "[key masked]"
